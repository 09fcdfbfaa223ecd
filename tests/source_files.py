"""Shared data and round trips for the tests of sources."""

import numpy as np

import featpress as fp
from store_files import unit_rows

ROWS = unit_rows(300, 16)
IDS = [f"doc-{index:03d}" for index in range(len(ROWS))]


def run_round_trip(source, destination, bytes_per_vector=None, **options):
    """Compress and restore `source`. Returns the archive's rows."""
    fp.compress(source, "archive.fpz", bytes_per_vector, overwrite=True, **options)
    fp.decompress("archive.fpz", destination, overwrite=True)
    with fp.Archive("archive.fpz") as archive:
        return archive[:]


def read_ids(path, id_column=None, **options):
    with fp.io.open_vectors(path, **options) as reader:
        return [value for _, ids in reader.chunks_with_ids(id_column) for value in ids.tolist()]


def assert_lossy(actual, expected):
    """`actual` has been through the codec, and is close to `expected`."""
    actual, expected = np.asarray(actual, "f8"), np.asarray(expected, "f8")
    assert actual.shape == expected.shape
    assert 0 < np.linalg.norm(actual - expected) < 0.2 * np.linalg.norm(expected)
