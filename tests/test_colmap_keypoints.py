"""`pack_query` takes COLMAP's keypoints, from an array or from an archive."""

import contextlib
import sqlite3

import numpy as np
import pytest

import featpress as fp
from samples import sift_like
from store_files import write_colmap

RNG = np.random.default_rng(0)
ROWS = sift_like(400)
XY = RNG.uniform(0, 640, (400, 2))
SCALES, ORIENTATIONS = RNG.uniform(1, 20, 400), RNG.uniform(-np.pi, np.pi, 400)
COSINES, SINES = SCALES * np.cos(ORIENTATIONS), SCALES * np.sin(ORIENTATIONS)
SIMILARITY = np.c_[XY, SCALES, ORIENTATIONS].astype("f4")
AFFINE = np.c_[XY, COSINES, -SINES, SINES, COSINES].astype("f4")


@pytest.fixture(scope="module")
def codec():
    return fp.DescriptorCodec.pretrained("opencv-sift-1")


@pytest.mark.parametrize(
    ("keypoints", "keypoint_format"), [(SIMILARITY, "colmap"), (AFFINE, "colmap"), (AFFINE, None)]
)
def test_scale_and_orientation_become_size_and_angle(codec, keypoints, keypoint_format):
    packet, rows = codec.pack_query(
        keypoints,
        ROWS,
        1024,
        keypoint_format=keypoint_format,
        sizes=True,
        angles=True,
        return_rows=True,
    )
    query = codec.unpack_query(packet)
    assert np.linalg.norm(query.xy - XY[rows], axis=1).max() <= 2
    np.testing.assert_allclose(query.sizes, 2 * SCALES[rows], rtol=0.091)
    assert np.abs((query.angles - np.degrees(ORIENTATIONS[rows]) + 180) % 360 - 180).max() < 5.7


def test_orientation_does_not_rank_features(codec):
    first, second = (
        codec.pack_query(SIMILARITY * [1, 1, 1, sign], ROWS, 512, keypoint_format="colmap")
        for sign in (1, -1)
    )
    assert first == second


@pytest.mark.parametrize("keypoints", [XY.astype("f4"), SIMILARITY, AFFINE], ids=["2", "4", "6"])
def test_an_archives_keypoints_are_packed(codec, tmp_path, keypoints):
    write_colmap(tmp_path / "scene.db")
    with contextlib.closing(sqlite3.connect(tmp_path / "scene.db")) as database, database:
        image_id, name = database.execute("SELECT image_id, name FROM images").fetchone()
        for table, array in (("keypoints", keypoints), ("descriptors", ROWS)):
            database.execute(
                f"UPDATE {table} SET rows = ?, cols = ?, data = ? WHERE image_id = ?",
                (*array.shape, array.tobytes(), image_id),
            )
    fp.compress(tmp_path / "scene.db", tmp_path / "scene.fpz", 32, codec)
    with fp.Archive(tmp_path / "scene.fpz") as archive:
        packet, rows = codec.pack_query(
            archive.keypoints(name),
            archive.descriptors(name),
            1024,
            keypoint_format="colmap",
            return_rows=True,
        )
    assert len(rows) > 40
    assert np.linalg.norm(codec.unpack_query(packet).xy - XY[rows], axis=1).max() <= 2


@pytest.mark.parametrize(
    ("keypoints", "keypoint_format", "message"),
    [(AFFINE[:, :5], "colmap", "2, 4 or 6 columns"), (AFFINE, "sift", "keypoint_format")],
)
def test_other_layouts_are_rejected(codec, keypoints, keypoint_format, message):
    with pytest.raises(ValueError, match=message):
        codec.pack_query(keypoints, ROWS, 512, keypoint_format=keypoint_format)
