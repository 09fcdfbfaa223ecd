"""Stored version 2 archives keep their values, and a second decoder agrees with the first."""

import numpy as np
import pytest

import featpress as fp
import reference_archive
from fuzz_targets import FIXTURES, repair_archive_checksums

EXPECTED = dict(np.load(FIXTURES / "expected-archives-v2.npz"))


def assert_same_rows(actual, expected, step):
    """Lossy rows agree to rounding, which can move an integer by one."""
    assert actual.dtype == expected.dtype
    if step and actual.dtype.kind == "f":
        np.testing.assert_allclose(
            actual, expected, rtol=2e-3 * (actual.itemsize == 2), atol=step / 10
        )
        np.testing.assert_array_equal(actual.any(axis=1), expected.any(axis=1))
    else:
        np.testing.assert_allclose(actual, expected, rtol=0, atol=1 if step else 0)


@pytest.mark.parametrize("name", EXPECTED)
def test_fixtures_keep_their_values(instruction_set, name):
    with fp.Archive(FIXTURES / f"{name}.fpz") as archive:
        assert archive.info.version == 2 and not archive.verify()
        assert_same_rows(archive[::7], EXPECTED[name], archive.step)


def test_the_second_decoder_reads_every_fixture():
    flags = 0
    for name in EXPECTED:
        reference = reference_archive.Archive((path := FIXTURES / f"{name}.fpz").read_bytes())
        with fp.Archive(path) as archive:
            assert_same_rows(reference.read_rows(), archive[:], archive.step)
            assert reference.manifest["median_error"] == archive.info.median_row_error
            images = reference.read_images() if archive.images else {}
            assert list(images) == archive.images
            for image, (keypoints, descriptors) in images.items():
                assert_same_rows(descriptors, archive.descriptors(image), archive.step)
                if keypoints is not None:
                    np.testing.assert_array_equal(keypoints, archive.keypoints(image))
        flags |= reference.flags_seen
    assert flags == 31


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b"lims", b"newt", None),
        (b"lims", b"NEWT", "upgrade featpress"),
        (b"\n\2", b"\n\3", "version 3"),
    ],
)
def test_only_optional_extensions_are_skipped(tmp_path, old, new, message):
    data = (FIXTURES / "conditioned-v2.fpz").read_bytes().replace(old, new, 1)
    (path := tmp_path / "a").write_bytes(repair_archive_checksums(data))
    if message:
        with pytest.raises(fp.FormatError, match=message):
            fp.Archive(path)[0]
    else:
        with fp.Archive(path) as archive:
            assert_same_rows(archive[::7], EXPECTED["conditioned-v2"], archive.step)
