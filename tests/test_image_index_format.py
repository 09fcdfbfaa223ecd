"""A frozen image index, read as docs/formats/image-index.md describes it."""

import struct
import zlib
from pathlib import Path

import numpy as np
import pytest

import featpress as fp

FIXTURE = Path(__file__).parent / "fixtures" / "image-index-v1.fpi"
NAMES = ["a.jpg", "é/b.jpg"]


def make_features(seed):
    """The fixture's features, from a generator whose stream never changes."""
    rng = np.random.RandomState(seed)
    return rng.rand(40, 2) * (640, 480) - 100, (255 * rng.rand(40, 128) ** 4).astype(np.uint8)


def test_the_fixture_follows_the_documented_format():
    data = FIXTURE.read_bytes()
    assert struct.unpack_from("<4sBBbI", data) == (b"FPII", 1, 1, 0, 2)
    offset, records = 11, {}
    for _ in NAMES:
        number, left, top, cell_size, name_size = struct.unpack_from("<I3fH", data, offset)
        offset += 18 + name_size
        records[data[offset - name_size : offset].decode()] = number, (left, top), cell_size
    assert struct.unpack_from("<I", data, offset) == (zlib.crc32(data[:offset]),)
    index = fp.Index.from_bytes(data[offset + 4 :])

    for seed, name in enumerate(NAMES):
        xy, rows = make_features(seed)
        values = np.maximum(rows / rows.max(axis=1, keepdims=True), 1e-4)
        logarithms = -np.sort(-np.log(values))
        contrast = logarithms[:, :16].mean(axis=1) - logarithms[:, 16:48].mean(axis=1)
        expected = values ** (0.8 / contrast.clip(0.2, 3.2)[:, None]) * (rows > 0)
        expected /= np.linalg.norm(expected, axis=1, keepdims=True)
        ids = index.search(expected, k=1)[1][:, 0]
        assert np.square(index.reconstruct(ids) - expected).sum(axis=1).max() < 0.002
        number, origin, cell_size = records[name]
        assert (ids >> 22 == number).all()
        stored_xy = origin + np.c_[ids >> 2 & 1023, ids >> 12 & 1023] * cell_size
        assert np.abs(stored_xy - xy).max() <= 0.501 * cell_size


def test_the_fixture_answers_a_query():
    pytest.importorskip("cv2")
    index = fp.ImageIndex.load(FIXTURE)
    assert index.names == NAMES and index.to_bytes() == FIXTURE.read_bytes()
    xy, rows = make_features(1)
    (match,) = index.search((2 * xy, rows))
    assert (match.name, match.inlier_count) == (NAMES[1], 40)
    assert np.abs(match.image_xy - match.query_xy / 2).max() < 0.5


def test_new_rows_are_normalized_as_the_fixtures_were():
    index = fp.ImageIndex.load(FIXTURE)
    index.add("copy", *make_features(1))
    data = index.to_bytes()
    features = fp.Index.from_bytes(data[data.index(b"FPIX") :])
    _, old_rows, new_rows = np.split(features.reconstruct(np.sort(features.list_ids())), 3)
    assert np.square(new_rows - old_rows).sum(axis=1).max() < 0.002
