"""Small feature stores as their tools lay them out, and their content in comparable form."""

import sqlite3
from contextlib import closing

import numpy as np

from samples import clustered, sift_like

_COLMAP_SCHEMA = """
PRAGMA journal_mode = WAL;
PRAGMA user_version = 3900;
CREATE TABLE images (image_id INTEGER PRIMARY KEY AUTOINCREMENT NOT NULL, name TEXT NOT NULL UNIQUE,
  camera_id INTEGER NOT NULL, prior_qw REAL);
CREATE TABLE keypoints (image_id INTEGER PRIMARY KEY NOT NULL, rows INTEGER, cols INTEGER,
  data BLOB);
CREATE TABLE descriptors (image_id INTEGER PRIMARY KEY NOT NULL, {kind} rows INTEGER, cols INTEGER,
  data BLOB);
CREATE TABLE two_view_geometries (pair_id INTEGER PRIMARY KEY, rows INTEGER, cols INTEGER,
  data BLOB);
CREATE TABLE "odd ""name" (note, amount);
CREATE INDEX index_name ON images(name);
INSERT INTO "odd ""name" VALUES ('007', 9e999), (x'00ff', 0.1), (NULL, -9223372036854775808);
INSERT INTO images VALUES (99, 'deleted', 1, NULL);
DELETE FROM images;
"""
NAMES = ["a.jpg", "dir/é 'b\"; DROP TABLE images.jpg", "007", "no features.jpg"]


def unit_rows(count, width=128, seed=0):
    rows = clustered(count, width, seed)
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def write_colmap(path, rows=300, kinds=None):
    """`kinds` gives the first three images' descriptor types, as in COLMAP 4. Returns the rows."""
    written = {}
    with closing(sqlite3.connect(path)) as database, database:
        database.executescript(_COLMAP_SCHEMA.format(kind="type INTEGER," if kinds else ""))
        for key, name in enumerate(NAMES, 1):
            kind = kinds[key % 4 - 1] if kinds else 0
            values = written[name] = (unit_rows if kind else sift_like)(rows, seed=key // 3)[
                : rows * (key < 4)
            ]
            keypoints = np.random.default_rng(key).random((len(values), 6), "f4")
            database.execute("INSERT INTO images VALUES (?, ?, 1, ?)", (key, name, key / 7))
            database.execute(
                "INSERT INTO keypoints VALUES (?, ?, 6, ?)",
                (key, len(values), keypoints.tobytes() or None),
            )
            row = (
                key,
                *[kind] * bool(kinds),
                len(values),
                128 * values.itemsize,
                values.tobytes() or None,
            )
            database.execute(f"INSERT INTO descriptors VALUES ({', '.join('?' * len(row))})", row)
        inliers = np.repeat(np.arange(rows, dtype="<u4"), 2).tobytes()
        database.execute(
            "INSERT INTO two_view_geometries VALUES (?, ?, 2, ?)", (2147483647 + 2, rows, inliers)
        )
    return written


def colmap_content(path):
    """Everything but the descriptors' values, and those by image id."""
    with closing(sqlite3.connect(path)) as database:
        content = [
            line.partition("X'")[0] if line.startswith('INSERT INTO "descriptors"') else line
            for line in database.iterdump()
        ]
        content += [
            database.execute(f"PRAGMA {name}").fetchone()
            for name in ("user_version", "journal_mode", "page_size")
        ]
        return content, dict(database.execute("SELECT image_id, data FROM descriptors"))


def write_hloc(path, counts=(200, 64, 0), width=64):
    """Returns the rows by image. The second image has as many keypoints as dimensions."""
    import h5py

    written = {}
    with h5py.File(path, "w") as file:
        file.attrs["made by"] = "a test"
        for seed, (name, count) in enumerate(
            zip(["db/1.jpg", "db/deep/é.jpg", "empty.jpg"], counts, strict=True)
        ):
            group = file.create_group(name)
            written[name] = unit_rows(max(count, 1), width, seed)[:count].astype("f2")
            group["descriptors"] = written[name].T
            group["keypoints"] = np.arange(2 * count, dtype="f2").reshape(-1, 2)
            group["keypoints"].attrs["uncertainty"] = 2.0
            group.create_dataset("scores", data=np.linspace(0, 1, count + 1), compression="gzip")
            group["image_size"] = np.array([640, 480])
        file["only global.jpg/global_descriptor"] = unit_rows(1, 64)[0]
        file["other length.jpg/descriptors"] = unit_rows(3, 5).T
        file["words"] = ["one", "twö"]
        file["link"] = h5py.SoftLink("/db")
    return written


def hdf5_content(path):
    """{name: (attributes, type, shape, compression, values)} for every object."""
    import h5py

    def describe(name, node):
        attributes = {key: repr(value) for key, value in node.attrs.items()}
        is_dataset = isinstance(node, h5py.Dataset)
        content[name] = (
            (attributes, node.dtype, node.shape, node.compression, node[()].tolist())
            if is_dataset
            else (attributes, list(node))
        )

    content = {}
    with h5py.File(path) as file:
        describe("/", file)
        file.visititems(describe)
    return content
