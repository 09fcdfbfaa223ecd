"""Binary vector files, safetensors and npz as sources, and the formats that `decompress` writes."""

import io
import struct
import zipfile
from pathlib import Path

import numpy as np
import pytest
from numpy.lib import format as npy

import featpress as fp
from featpress.io import read_vectors, write_vectors
from source_files import IDS, ROWS, assert_lossy, read_ids, run_round_trip
from store_files import write_colmap

pytestmark = pytest.mark.usefixtures("in_tmp_path")
SHAPE_HEADER = struct.pack("<II", *ROWS.shape)
NEIGHBORS = np.arange(ROWS.size, dtype="<i4").reshape(ROWS.shape)


def encode_npy(rows, version=None):
    file = io.BytesIO()
    npy.write_array(file, rows, version)
    return file.getvalue()


def encode_unpadded_npy():
    header = b"{'shape':(300,16),'fortran_order':False,'descr':'<f4'}\n"
    return b"\x93NUMPY\1\0" + struct.pack("<H", len(header)) + header + ROWS.tobytes()


BINARY_FILES = {
    "v2.npy": (encode_npy(ROWS, (2, 0)), ROWS),
    "unpadded.npy": (encode_unpadded_npy(), ROWS),
    "fortran.npy": (encode_npy(ROWS.astype(">f8", order="F")), ROWS),
    "bits.npy": (encode_npy(ROWS > 0), ROWS > 0),
    "nan.npy": (encode_npy(np.full((2, 5000), np.nan, "f4")), np.full((2, 5000), np.nan)),
    "empty.npy": (encode_npy(ROWS[:0]), ROWS[:0]),
    "x.f16bin": (SHAPE_HEADER + ROWS.astype("<f2").tobytes(), ROWS.astype("f2")),
    "base.1B.fbin.crop_nb_300": (SHAPE_HEADER + ROWS.tobytes(), ROWS),
    "raw.1B.fbin.crop_nb_300": (struct.pack("<II", 10**9, 16) + ROWS.tobytes(), ROWS),
    "truth.ibin": (SHAPE_HEADER + NEIGHBORS.tobytes() + ROWS.tobytes(), NEIGHBORS),
}


@pytest.mark.parametrize("name", BINARY_FILES)
def test_vector_files_are_restored_byte_for_byte(name):
    content, expected = BINARY_FILES[name]
    Path(name).write_bytes(content)
    np.testing.assert_array_equal(read_vectors(name), expected)
    np.testing.assert_array_equal(run_round_trip(name, f"restored.{name}"), expected)
    assert Path(f"restored.{name}").read_bytes() == content


def test_ground_truth_distances_can_be_selected():
    Path("truth.ibin").write_bytes(BINARY_FILES["truth.ibin"][0])
    assert_lossy(run_round_trip("truth.ibin", "restored.ibin", 8, column="distances"), ROWS)
    np.testing.assert_array_equal(read_vectors("restored.ibin"), NEIGHBORS)
    assert_lossy(read_vectors("restored.ibin", column="distances"), ROWS)


def test_a_bin_file_needs_its_dtype():
    Path("x.bin").write_bytes(content := SHAPE_HEADER + ROWS.tobytes())
    with pytest.raises(ValueError, match=r"--dtype .* float32 or int32"):
        read_vectors("x.bin")
    with pytest.raises(fp.FormatError, match="float64 take"):
        read_vectors("x.bin", dtype="float64")
    np.testing.assert_array_equal(run_round_trip("x.bin", "y.bin", dtype="float32"), ROWS)
    assert Path("y.bin").read_bytes() == content


@pytest.mark.parametrize(
    ("options", "message"),
    [({"column": "a"}, "no column named 'a'"), ({"dtype": "uint8"}, "holds float32")],
)
def test_options_that_do_not_apply_are_rejected(options, message):
    np.save("x.npy", ROWS)
    with pytest.raises(ValueError, match=message):
        read_vectors("x.npy", **options)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float32"])
def test_safetensors_keeps_other_tensors_and_metadata(dtype):
    pytest.importorskip("ml_dtypes")
    safetensors = pytest.importorskip("safetensors.numpy")
    rows = ROWS.astype(dtype)
    tensors = {"a_ids": np.arange(300) * 7, "embeddings": rows, "mask": ROWS > 0}
    safetensors.save_file(tensors, "x.safetensors", {"model": "é"})
    assert read_vectors("x.safetensors", 2, 9).tobytes() == rows[2:9].tobytes()
    assert read_ids("x.safetensors", "a_ids") == list(range(0, 2100, 7))
    run_round_trip("x.safetensors", "exact.safetensors")
    assert Path("exact.safetensors").read_bytes() == Path("x.safetensors").read_bytes()

    decoded = run_round_trip("x.safetensors", "lossy.safetensors", 8)
    restored = safetensors.load_file("lossy.safetensors")
    assert restored["embeddings"].dtype == dtype
    assert restored["embeddings"].tobytes() == decoded.astype(dtype).tobytes()
    assert_lossy(restored["embeddings"], rows)
    for name in ("a_ids", "mask"):
        np.testing.assert_array_equal(restored[name], tensors[name], strict=True)
    fp.decompress("archive.fpz", "rows.npy")
    assert_lossy(np.load("rows.npy"), rows)


@pytest.mark.parametrize("suffix", ["safetensors", "npz"])
def test_several_candidates_are_listed(suffix):
    arrays = {"image": ROWS, "text": -ROWS}
    if suffix == "npz":
        np.savez("x.npz", **arrays)
    else:
        pytest.importorskip("safetensors.numpy").save_file(arrays, "x.safetensors")
    with pytest.raises(ValueError, match=r"'image', 'text'; .*--column"):
        fp.compress(f"x.{suffix}", "archive.fpz")
    with pytest.raises(ValueError, match=r"named 'txt'; it has 'image', 'text'"):
        read_vectors(f"x.{suffix}", column="txt")
    assert_lossy(run_round_trip(f"x.{suffix}", f"y.{suffix}", 8, column="text"), -ROWS)
    np.testing.assert_array_equal(read_vectors(f"y.{suffix}", column="image"), ROWS)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npz_keeps_its_other_members(save, order):
    save("x.npz", ids=IDS, rows=np.asarray(ROWS, order=order), extra=np.array({"a": 1}))
    assert read_ids("x.npz", "ids") == IDS
    np.testing.assert_array_equal(run_round_trip("x.npz", "exact.npz"), ROWS)
    assert Path("exact.npz").read_bytes() == Path("x.npz").read_bytes()
    run_round_trip("x.npz", "lossy.npz", 8)
    with np.load("lossy.npz") as restored, zipfile.ZipFile("x.npz") as source:
        assert_lossy(restored["rows"], ROWS)
        assert restored.zip.read("extra.npy") == source.read("extra.npy")


def load_table(path):
    pytest.importorskip("pyarrow")
    pandas = pytest.importorskip("pandas")
    read = pandas.read_parquet if path.endswith("parquet") else pandas.read_feather
    return np.stack(read(path)["vectors"])


def load_hdf5(path):
    with pytest.importorskip("h5py").File(path) as file:
        return file["vectors"][()]


LOADERS = {
    "npy": np.load,
    "npz": lambda path: dict(np.load(path))["vectors"],
    "fvecs": lambda path: np.fromfile(path, "<f4").reshape(-1, 129)[:, 1:],
    "f16bin": lambda path: np.fromfile(path, "<f2", offset=8).reshape(-1, 128),
    "bin": lambda path: np.fromfile(path, "u1", offset=8).reshape(-1, 128),
    "csv": lambda path: np.loadtxt(path, delimiter=","),
    "tsv": lambda path: np.loadtxt(path, delimiter="\t"),
    "vec": lambda path: np.loadtxt(path, skiprows=1)[:, 1:],
    "parquet": load_table,
    "arrow": load_table,
    "h5": load_hdf5,
    "safetensors": lambda path: pytest.importorskip("safetensors.numpy").load_file(path)["vectors"],
}
EXTRAS = {"parquet": "pyarrow", "arrow": "pyarrow", "h5": "h5py", "safetensors": "safetensors"}


@pytest.mark.parametrize("suffix", LOADERS)
def test_decompress_writes_the_format_of_the_suffix(suffix):
    pytest.importorskip(EXTRAS.get(suffix, "numpy"))
    expected = np.concatenate(list(write_colmap("in.db", rows=20).values()))
    run_round_trip("in.db", f"rows.{suffix}")
    np.testing.assert_array_equal(LOADERS[suffix](f"rows.{suffix}"), expected)
    dtype = "uint8" if suffix == "bin" else None
    np.testing.assert_array_equal(read_vectors(f"rows.{suffix}", dtype=dtype), expected)


@pytest.mark.parametrize("name", ["rows.json", "rows.DB", "rows.pt", "rows.npy.gz"])
def test_other_suffixes_are_rejected_with_the_list(name):
    fp.compress(ROWS, "archive.fpz", 8)
    with pytest.raises(ValueError, match=r"must end in \.npy, .*\.parquet.*\.csv"):
        fp.decompress("archive.fpz", name)
    assert list(Path().iterdir()) == [Path("archive.fpz")]


def test_a_source_is_restored_under_its_own_suffix_or_none():
    write_colmap("in.backup", rows=8)
    for name in ("out.backup", "out", "out.sqlite"):
        run_round_trip("in.backup", name)
        assert Path(name).read_bytes().startswith(b"SQLite")


@pytest.mark.parametrize(("value", "name"), [(2**24 + 1, "x.fvecs"), (2049, "x.f16bin")])
def test_conversion_does_not_round_integers(value, name):
    fp.compress(np.array([[1, 2], [3, value]], "i4"), "archive.fpz")
    with pytest.raises(ValueError, match="row 1 has a value that float"):
        fp.decompress("archive.fpz", name)


@pytest.mark.parametrize("as_list", [False, True])
def test_masked_rows_are_not_written(as_list):
    masked = np.ma.masked_greater(ROWS, 0.5)
    vectors = list(masked) if as_list else masked
    with pytest.raises(ValueError, match="masked"):
        write_vectors("x.fvecs", vectors)
    with (
        pytest.raises(ValueError, match="masked"),
        fp.io.vector_writer("x.fvecs", ROWS.shape, "f4") as writer,
    ):
        writer.write(vectors)
    assert not list(Path().iterdir())


def test_an_npz_whose_first_member_lost_bytes_is_rejected(in_tmp_path):
    np.savez("whole.npz", ids=np.arange(2), rows=np.eye(2, 3, dtype="f4"))
    data = Path("whole.npz").read_bytes()
    Path("short.npz").write_bytes(data[:100] + data[110:])
    with pytest.raises(fp.FormatError, match=r"ids\.npy is corrupt"):
        fp.compress("short.npz", "archive.fpz")
