"""Dense vector files, against bytes laid out by hand and NumPy's own reader."""

import struct

import numpy as np
import pytest

import featpress as fp
from featpress.io import VectorFile, read_vectors, vector_writer, write_vectors

TYPES = {
    "fvecs": "<f4",
    "bvecs": "u1",
    "ivecs": "<i4",
    "fbin": "<f4",
    "u8bin": "u1",
    "i8bin": "i1",
    "ibin": "<i4",
}
ROWS = np.random.default_rng(0).integers(0, 128, (23, 5))


def laid_out(format, rows=ROWS):
    rows = rows.astype(TYPES[format])
    if format.endswith("vecs"):
        return b"".join(struct.pack("<i", len(row)) + row.tobytes() for row in rows)
    return struct.pack("<II", *rows.shape) + rows.tobytes()


@pytest.mark.parametrize("format", TYPES)
def test_layout(tmp_path, format):
    path = tmp_path / f"rows.{format.upper()}"
    write_vectors(path, ROWS)
    assert path.read_bytes() == laid_out(format)
    assert read_vectors(path).dtype == TYPES[format]
    np.testing.assert_array_equal(read_vectors(path, 4, -2), ROWS[4:-2])
    with VectorFile(path) as file:
        assert [len(chunk) for chunk in file.chunks(7)] == [7, 7, 7, 2]
        np.testing.assert_array_equal(np.concatenate(list(file.chunks(7))), ROWS)
        assert file.read(5, 5).shape == (0, 5)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", [">f4", "<f2", "f8", "i8", "u1", "?"])
def test_npy_as_people_make_it(tmp_path, dtype, order):
    rows = ROWS.astype(dtype, order=order)
    np.save(tmp_path / "in.npy", rows)
    read = read_vectors(tmp_path / "in.npy", 3, 20)
    assert read.flags.c_contiguous
    assert read.dtype.isnative
    np.testing.assert_array_equal(read, rows[3:20])
    write_vectors(tmp_path / "out.npy", rows)
    np.testing.assert_array_equal(np.load(tmp_path / "out.npy"), rows, strict=True)


@pytest.mark.parametrize("format", ["npy", "fbin"])
def test_no_rows(tmp_path, format):
    write_vectors(tmp_path / f"none.{format}", np.empty((0, 9)))
    assert read_vectors(tmp_path / f"none.{format}").shape == (0, 9)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.fbin", laid_out("fvecs"), "looks like fvecs"),
        ("a.fvecs", laid_out("fbin"), "looks like fbin"),
        ("a.fbin", laid_out("u8bin"), "looks like u8bin"),
        ("a.fvecs", laid_out("fvecs")[:-3], "row 22, at byte 528, is truncated"),
        ("a.u8bin", laid_out("u8bin")[:-1], "row 22, at byte 118, is truncated"),
        ("a.u8bin", laid_out("u8bin") + b"x", "take 123 bytes, but the file ends at byte 124"),
        ("a.fvecs", struct.pack("<i", 0) * 4, "length at byte 0 is 0"),
        ("a.bvecs", struct.pack("<i", -4) * 4, "length at byte 0 is -4"),
        ("a.bvecs", b"\1\0\0\0a\2\0\0\0b", "row 1, at byte 5, has length 2"),
        ("a.fvecs", b"", "ends at byte 0"),
        ("a.fbin", b"\xff" * 64, "4294967295 rows"),
        ("a.fvecs", b"\xff\xff\xff\x7f" * 4, "truncated"),
        ("a.npy", b"\x93NUMPY\2\0\xff\xff\xff\xff", "claims more than"),
        ("a.npy", laid_out("fvecs"), "looks like fvecs"),
        ("a.fvecs", b"\x93NUMPY\1\0", "looks like an npy file"),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else value,
)
def test_errors_give_the_offset_and_likely_format(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(fp.FormatError, match=message) as error:
        read_vectors(tmp_path / name)
    assert name in str(error.value)


@pytest.mark.parametrize("array", [np.array([[{}]]), np.zeros((2, 2), complex), np.zeros(3)])
def test_npy_that_is_not_vectors(tmp_path, array):
    np.save(tmp_path / "a.npy", array)
    with pytest.raises(fp.FormatError, match="it holds"):
        read_vectors(tmp_path / "a.npy")


@pytest.mark.parametrize(("name", "value"), [("a.bvecs", 256), ("a.u8bin", 0.5), ("a.fbin", 1e99)])
def test_values_are_not_lost_silently(tmp_path, name, value):
    with pytest.raises(ValueError, match="row 1 has a value"):
        write_vectors(tmp_path / name, [[1, 2], [3, value]])
    assert not list(tmp_path.iterdir())


def test_missing_rows_leave_no_file(tmp_path):
    with (
        pytest.raises(ValueError, match="expected 30 rows, got 23"),
        vector_writer(tmp_path / "a.npy", (30, 5), "f4") as writer,
    ):
        writer.write(ROWS)
    assert not list(tmp_path.iterdir())


def test_real_texmex_files(data):
    assert read_vectors(data / "formats/siftsmall_query.fvecs").shape == (100, 128)
    assert read_vectors(data / "formats/siftsmall_learn_256pts.fbin").shape == (256, 128)
    assert read_vectors(data / "formats/siftsmall_groundtruth.ivecs").max() < 10_000
