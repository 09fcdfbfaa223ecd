"""COLMAP databases as sources: concurrent writers, and descriptor types."""

import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

import featpress as fp
from source_files import ROWS, assert_lossy, run_round_trip
from store_files import NAMES, colmap_content, write_colmap

pytestmark = pytest.mark.usefixtures("in_tmp_path")

WRITER = """
import sqlite3
database = sqlite3.connect("in.db", timeout=0)
for table in ("images", "keypoints", "descriptors"):
    database.execute(f"DELETE FROM {table} WHERE image_id = 4")
database.execute("UPDATE keypoints SET data = zeroblob(length(data))")
database.commit()
database.close()
"""


def run_script(script):
    """True if `script` succeeds in another process, which has its own file locks."""
    return (
        subprocess.run([sys.executable, "-IS", "-c", script], capture_output=True).returncode == 0
    )


def write_database(journal_mode):
    write_colmap("in.db", rows=40)
    with closing(sqlite3.connect("in.db")) as database:
        database.execute(f"PRAGMA journal_mode = {journal_mode.split()[0]}")
    expected = colmap_content("in.db")[0]
    if journal_mode == "wal with a log":
        assert run_script(
            "import os, sqlite3; database = sqlite3.connect('in.db');"
            "database.execute('PRAGMA user_version = 3900'); os._exit(0)"
        )
    return expected


@pytest.mark.parametrize("drops_lock", [False, True])
@pytest.mark.parametrize("journal_mode", ["delete", "wal", "wal with a log"])
def test_a_concurrent_commit_gives_the_snapshot_or_an_error(journal_mode, drops_lock):
    expected, commits = write_database(journal_mode), []

    def commit_once(*_):
        if drops_lock:
            Path("in.db").read_bytes()
        if not commits:
            commits.append(run_script(WRITER))
        return lambda _: None

    is_locked = journal_mode != "wal" and not drops_lock
    try:
        fp.compress("in.db", "archive.fpz", 32, "opencv-sift-1", progress=commit_once)
    except OSError as error:
        assert "changed while" in str(error) and not is_locked
        assert not Path("archive.fpz").exists()
    else:
        fp.decompress("archive.fpz", "out.db")
        assert colmap_content("out.db")[0] == expected
    assert commits == [not (is_locked and journal_mode == "delete")]


def test_the_callers_own_lock_is_kept():
    write_database("delete")
    with closing(sqlite3.connect("in.db", autocommit=True)) as database:
        database.execute("BEGIN")
        database.execute("SELECT * FROM images").fetchall()
        fp.compress("in.db", "archive.fpz", 32, "opencv-sift-1")
        assert not run_script(WRITER)
    assert run_script(WRITER)


def write_typed_descriptors(type_code, rows):
    write_colmap("in.db", rows=len(rows), kinds=(0, 0, 0))
    with closing(sqlite3.connect("in.db")) as database, database:
        update = "UPDATE descriptors SET type = ?, cols = ?, data = ? WHERE image_id < 4"
        database.execute(update, (type_code, rows[0].nbytes, rows.tobytes()))


@pytest.mark.parametrize(("type_code", "n_features"), [(3, 256), (4, 128)])
def test_loma_descriptors_are_coded_as_floats_of_any_norm(type_code, n_features):
    rows = np.tile(ROWS, n_features // 16) * np.linspace(2, 3, len(ROWS), dtype="f4")[:, None]
    write_typed_descriptors(type_code, rows)
    fp.compress("in.db", "archive.fpz", 16)
    fp.decompress("archive.fpz", "out.db")
    with fp.Archive("archive.fpz") as archive:
        assert_lossy(decoded := archive.descriptors(NAMES[0]), rows)
    assert colmap_content("out.db")[0] == colmap_content("in.db")[0]
    assert colmap_content("out.db")[1][1] == decoded.tobytes()


@pytest.mark.parametrize("bytes_per_vector", [None, 8])
def test_descriptors_of_an_unknown_type_are_rows_that_stay_exact(bytes_per_vector):
    rows = np.arange(60 * 32).reshape(60, 32).astype("u1")
    write_typed_descriptors(-1, rows)
    decoded = run_round_trip("in.db", "out.db", bytes_per_vector)
    np.testing.assert_array_equal(decoded, np.tile(rows, (3, 1)))
    assert colmap_content("out.db") == colmap_content("in.db")
