"""Appending to an archive and updating it: unchanged codes, atomic commits and one writer."""

import resource
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule
from numpy.linalg import norm

import featpress as fp
import reference_archive
from fuzz_targets import FIXTURES
from samples import clustered, sift_like
from store_files import NAMES, colmap_content, write_colmap

pytestmark = pytest.mark.usefixtures("in_tmp_path")
WIDTH = 16
CODEC = fp.DescriptorCodec.fit(clustered(1000, WIDTH))


def read_rows(path="a"):
    with fp.Archive(path) as archive:
        return archive[:]


def read_stored_rows(path):
    """The rows of all blocks, including those that the row map omits."""
    archive = reference_archive.Archive(Path(path).read_bytes())
    return np.concatenate([archive.decode_block(*block) for block in archive.sections[1]])


def compute_row_errors(expected, actual):
    return norm(np.subtract(expected, actual, dtype=float), axis=1) / norm(expected, axis=1)


def add_image(path, key, rows):
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("INSERT INTO images VALUES (?, ?, 1, NULL)", (key, f"{key}.jpg"))
        row = (key, len(rows), rows.tobytes())
        database.execute("INSERT INTO descriptors VALUES (?, ?, 128, ?)", row)


def remove_image(path, key):
    with closing(sqlite3.connect(path)) as database, database:
        for table in ("images", "keypoints", "descriptors"):
            database.execute(f"DELETE FROM {table} WHERE image_id = ?", (key,))


def test_four_rounds_of_restore_add_and_update_keep_the_first_images(run):
    originals = list(write_colmap("in.db").values())
    step, first_rows = fp.compress("in.db", "a", 16).step, read_rows()
    for key in range(10, 14):
        fp.decompress("a", "work.db", overwrite=True)
        originals.append(sift_like(280 if key % 2 else 9, seed=key))
        add_image("work.db", key, originals[-1])
        assert "Row error" in run("update", "a", "work.db").stdout
    with fp.Archive("a") as archive:
        np.testing.assert_array_equal(archive[:900], first_rows)
        assert archive.images[-1] == "13.jpg" and archive.step == step and not archive.verify()
        errors, info = compute_row_errors(np.concatenate(originals), archive[:]), archive.info
    assert info.max_row_error == pytest.approx(errors.max())
    assert info.median_row_error == pytest.approx(np.median(errors), rel=0.005)
    fp.decompress("a", "out.db")
    assert colmap_content("out.db")[0] == colmap_content("work.db")[0]

    # The archive still recognizes the original images, and drops all the others.
    fp.update_archive("a", "in.db")
    np.testing.assert_array_equal(read_rows(), first_rows)


def test_removed_images_free_their_bytes_and_their_errors():
    written = write_colmap("in.db")
    before, rows = fp.compress("in.db", "a", 16), read_rows()
    remove_image("in.db", 2)
    info = fp.update_archive("a", "in.db")
    np.testing.assert_array_equal(read_rows(), np.r_[rows[:300], rows[600:]])
    assert info.code_bytes < 0.7 * before.code_bytes and info.images == 3
    errors = compute_row_errors(np.r_[written[NAMES[0]], written[NAMES[2]]], read_rows())
    assert info.max_row_error == pytest.approx(errors.max())
    assert info.median_row_error == pytest.approx(np.median(errors), rel=0.02)

    for key in (1, 3):
        remove_image("in.db", key)
    assert fp.update_archive("a", "in.db").code_bytes == 0
    add_image("in.db", 9, written[NAMES[0]])
    assert fp.update_archive("a", "in.db").step == before.step


@pytest.mark.parametrize(("row_count", "step"), [(40, 0.5), (250, 1e-3), (700, 0.5), (2100, 4)])
def test_removed_rows_leave_no_data_in_the_file(instruction_set, row_count, step):
    rows = clustered(row_count, WIDTH)
    rows[:, 2], rows[1::10, 5], rows[4::20] = np.arange(row_count), -9999, 0
    fp.compress(rows, "a", step=step, model=CODEC)
    fp.append_rows("a", 1e-3 * rows[:30])
    restored = read_rows()
    is_kept = np.random.default_rng(0).random(len(restored)) < 0.6
    is_zero = ~restored.any(axis=1)
    is_kept[is_zero] = False
    info = fp.update_archive("a", restored[is_kept])
    np.testing.assert_array_equal(read_rows(), restored[is_kept])
    with fp.Archive("a") as archive:
        np.testing.assert_array_equal(archive[::7], restored[is_kept][::7])
    assert info.exact_cells >= np.count_nonzero(restored[is_kept] == -9999)

    stored = read_stored_rows("a")
    np.testing.assert_allclose(stored[is_kept], restored[is_kept], rtol=1e-3, atol=1e-2)
    # One constant for each of the two blocks.
    assert len(np.unique(stored[~is_kept & ~is_zero].round(2), axis=0)) <= 2


def test_rows_removed_from_a_lossless_block_leave_no_data_in_the_file():
    fp.compress(clustered(500, WIDTH), "a", step=0.5, model=CODEC)
    new_rows = clustered(2, WIDTH, seed=1) * np.float32(1e9)
    assert fp.append_rows("a", new_rows).exact_rows == 2
    fp.update_archive("a", new_rows[1:])
    np.testing.assert_array_equal(read_stored_rows("a"), [np.zeros(WIDTH), new_rows[1]])


def test_an_append_writes_only_the_new_rows_and_the_header():
    fp.io.write_vectors("rows.fbin", clustered(20_000, WIDTH))
    before = fp.compress("rows.fbin", "a", step=0.5, model=CODEC)
    old_bytes, new_rows = Path("a").read_bytes(), clustered(100, WIDTH, seed=1)
    info = fp.append_rows("a", new_rows.tolist())
    assert Path("a").read_bytes()[52 : len(old_bytes)] == old_bytes[52:]
    assert info.total_bytes - before.total_bytes < 100 * info.bytes_per_vector + 1200
    fp.decompress("a", "restored.fbin")
    assert np.abs(fp.io.read_vectors("restored.fbin")[20_000:] - new_rows).max() < 1


def test_appended_rows_of_another_kind_are_protected_too():
    rows = clustered(600, WIDTH)
    worst = fp.compress(rows, "a", 6, CODEC).max_row_error
    marked = rows.copy()
    marked[::7, 2], marked[1] = -9999, 0
    info = fp.append_rows("a", np.r_[1e-4 * rows, 1e4 * rows, marked])
    assert info.max_row_error < 1.5 * worst
    np.testing.assert_array_equal(read_rows()[-600:] == -9999, marked == -9999)


@pytest.mark.parametrize(
    ("rate", "dtype", "rows", "message"),
    [
        (None, "f4", np.ones((2, 5)), r"shape \(rows, 16\)"),
        (None, "f4", np.full((2, WIDTH), 0.1), "row 0 .* float32 cannot hold"),
        (None, "u1", np.full((2, WIDTH), -1, "i1"), "row 0 .* uint8 cannot hold"),
        (None, "f8", np.full((2, WIDTH), 2**53 + 1), "row 0 .* float64 cannot hold"),
        (6, "u1", np.full((2, WIDTH), 300), "row 0 .* uint8 cannot hold"),
        (6, "f4", np.r_[np.ones((70_000, WIDTH)), [[np.nan] * WIDTH]], "row 70000 holds nan"),
    ],
)
def test_a_rejected_append_changes_nothing(rate, dtype, rows, message):
    fp.compress(sift_like(500, WIDTH).astype(dtype), "a", rate)
    before = Path("a").read_bytes()
    with pytest.raises(ValueError, match=message):
        fp.append_rows("a", rows)
    assert Path("a").read_bytes() == before


def test_sources_that_do_not_fit_the_archive_are_rejected():
    write_colmap("in.db")
    fp.compress("in.db", "a", 16)
    with pytest.raises(ValueError, match="update_archive"):
        fp.append_rows("a", sift_like(5))
    with pytest.raises(ValueError, match="128 uint8, but those of the array have 16 float32"):
        fp.update_archive("a", clustered(5, WIDTH))


def test_an_empty_archive_applies_its_rate_to_the_first_rows():
    fp.compress(np.empty((0, WIDTH), "f4"), "a", 6)
    assert 5.8 < fp.append_rows("a", clustered(2000, WIDTH)).bytes_per_vector <= 6


def test_version_1_archives_keep_their_values_when_they_are_changed():
    shutil.copy(FIXTURES / "vectors-v1.fpz", "a")
    rows = read_rows()
    info = fp.append_rows("a", 1.5 * rows[:5])
    assert (info.version, info.rows, info.max_row_error) == (2, len(rows) + 5, None)
    np.testing.assert_array_equal(read_rows()[:-5], rows)

    shutil.copy(FIXTURES / "colmap-v1.fpz", "b")
    rows = read_rows("b")
    fp.decompress("b", "restored.db")
    assert fp.update_archive("b", "restored.db").version == 2
    np.testing.assert_array_equal(read_rows("b"), rows)


def test_a_second_writer_gets_an_error_and_a_reader_does_not(run):
    rows = clustered(300, WIDTH)
    np.save("rows.npy", rows)
    fp.compress(rows, "a")
    stages = []

    def write_concurrently(stage, *_):
        with pytest.raises(BlockingIOError, match="another writer"):
            fp.append_rows("a", rows)
        for command in (("update", "a", "rows.npy"), ("compress", "rows.npy", "a", "--overwrite")):
            assert "locked by another writer" in run(*command).stderr
        stages.append(len(read_rows()))
        return lambda _: None

    fp.append_rows("a", rows, progress=write_concurrently)
    fp.update_archive("a", rows[:7], progress=write_concurrently)
    assert set(stages) == {300, 600} and len(read_rows()) == 7


def test_every_interrupted_commit_leaves_the_old_or_the_new_state():
    rows = np.arange(60, dtype="u1").reshape(20, 3)
    fp.compress(rows[:10], "a")
    old = Path("a").read_bytes()
    fp.append_rows("a", rows[10:15])
    new = Path("a").read_bytes()
    # The order of the writes: the tail, the backup slot (32 to 52), the primary slot (12 to 32).
    states = [old + new[len(old) : end] for end in range(len(old), len(new), 37)]
    states += [old[:32] + new[32:end] + old[end:52] + new[52:] for end in range(32, 53, 4)]
    states += [new[:end] + old[end:32] + new[32:] for end in range(12, 33, 4)]
    row_counts = set()
    for state in states:
        Path("a").write_bytes(state)
        row_counts.add(row_count := len(read_rows()))
        fp.append_rows("a", rows[row_count:])
        with fp.Archive("a") as archive:
            assert np.array_equal(archive[:], rows) and not archive.verify()
    assert row_counts == {10, 15}


def test_a_full_disk_leaves_the_previous_state():
    fp.compress(clustered(100, WIDTH), "a")
    before = Path("a").read_bytes()
    limit = len(before) + 5000
    np.save("rows.npy", clustered(1000, WIDTH))
    program = """
import numpy as np
import featpress as fp
fp.append_rows("a", np.load("rows.npy"))
"""
    result = subprocess.run(
        [sys.executable, "-B", "-c", program],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit)),
        capture_output=True,
    )
    assert b"File too large: 'a'" in result.stderr and Path("a").read_bytes() == before


# Each child of the fork server writes until it is killed. Cell i has the value √i.
WRITER_PROGRAM = """
import os, sys, time
import numpy as np
import featpress as fp

fp.append_rows  # Imports its module once, before the forks.
for delay in sys.stdin:
    if not (pid := os.fork()):
        while True:
            with fp.Archive("a") as archive:
                count = len(archive)
            rows = np.sqrt(np.arange(16.0 * (count + 50))).reshape(-1, 16)
            fp.append_rows("a", rows[count:]) if count % 150 else fp.update_archive("a", rows)
    time.sleep(float(delay))
    os.kill(pid, 9)
    print(os.waitpid(pid, 0)[1], flush=True)
"""


@pytest.mark.unsanitized
@pytest.mark.parametrize("step", [None, 0.01])
def test_a_kill_at_any_moment_leaves_a_whole_commit(step):
    model = CODEC if step else None
    info = fp.compress(
        np.sqrt(np.arange(200.0 * WIDTH)).reshape(-1, WIDTH), "a", step=step, model=model
    )
    assert info.is_lossless == (step is None)
    rng, kill_count, deadline = np.random.default_rng(0), 0, time.monotonic() + 60
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", WRITER_PROGRAM], **pipes) as server:
        while kill_count < 12 or len(read_rows()) < 550:
            assert time.monotonic() < deadline
            print(rng.uniform(0, 0.08 + kill_count / 200), file=server.stdin, flush=True)
            assert server.stdout.readline() == "9\n"
            kill_count += 1
            with fp.Archive("a") as archive:
                assert len(archive) % 50 == 0 and not archive.verify()
                expected = np.sqrt(np.arange(len(archive) * WIDTH))
                assert np.abs(archive[:].ravel() - expected).max() <= 2 * (step or 0)


class ArchiveMachine(RuleBasedStateMachine):
    """The model is the rows that were first given (`originals`), and their decoded values."""

    def __init__(self):
        super().__init__()
        self.directory = tempfile.TemporaryDirectory()
        self.path = Path(self.directory.name) / "a"
        self.readers, self.seed = [], 0

    def teardown(self):
        for reader, _ in self.readers:
            reader.close()
        self.directory.cleanup()

    def create_rows(self, count):
        self.seed += 1
        return clustered(count, WIDTH, self.seed)

    def expect_rows(self, originals, kept_rows, is_kept):
        self.originals, self.decoded = originals, read_rows(self.path)
        np.testing.assert_array_equal(self.decoded[is_kept], kept_rows[is_kept])

    @initialize(is_lossy=st.booleans())
    def compress(self, is_lossy):
        self.originals, self.is_lossy = self.create_rows(400), is_lossy
        fp.compress(
            self.originals, self.path, **({"step": 0.5, "model": CODEC} if is_lossy else {})
        )
        self.decoded = read_rows(self.path)

    @rule(count=st.sampled_from([0, 1, 70, 300]))
    def append(self, count):
        rows, old_count = self.create_rows(count), len(self.decoded)
        fp.append_rows(self.path, rows)
        self.expect_rows(np.r_[self.originals, rows], np.r_[self.decoded, rows], slice(old_count))

    @rule(data=st.data(), count=st.sampled_from([0, 3, 300]))
    def update_from_restored_rows(self, data, count):
        old_count, new_rows = len(self.decoded), self.create_rows(count)
        indices = np.arange(old_count)
        parts = [indices[data.draw(st.slices(old_count))] for _ in range(2)]
        order = np.r_[parts[0], old_count + np.arange(count), parts[1]]
        source = np.r_[self.decoded, new_rows][order]
        fp.update_archive(self.path, source)
        self.expect_rows(np.r_[self.originals, new_rows][order], source, order < old_count)

    @rule()
    def update_from_original_rows(self):
        fp.update_archive(self.path, self.originals)
        self.decoded = read_rows(self.path)

    @rule()
    def open_reader(self):
        self.readers.append((fp.Archive(self.path), self.decoded))

    @invariant()
    def check_readers_keep_their_view(self):
        for reader, expected in self.readers:
            np.testing.assert_array_equal(reader[:], expected)

    @invariant()
    def check_error_is_that_of_one_coding(self):
        with fp.Archive(self.path) as archive:
            assert not archive.verify()
            np.testing.assert_array_equal(list(archive), list(self.decoded))
            errors = compute_row_errors(self.originals, self.decoded)
            assert errors.max(initial=0) <= archive.info.max_row_error * (1 + 1e-6)
        assert np.abs(self.decoded - self.originals).max(initial=0) <= 0.8 * self.is_lossy


ArchiveMachine.TestCase.settings = settings(max_examples=12, stateful_step_count=8)
TestArchiveMachine = ArchiveMachine.TestCase
