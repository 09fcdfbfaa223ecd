"""`compress` with no rate is exact."""

import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import featpress as fp
from featpress.io import write_vectors
from samples import sift_like
from store_files import NAMES, colmap_content, hdf5_content, write_colmap, write_hloc

pytestmark = pytest.mark.usefixtures("in_tmp_path")
DTYPES = ["?", "u1", "i1", "u2", ">i2", "u4", "i4", "u8", ">i8", "f2", "f4", ">f4", "f8"]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=20)
@given(st.sampled_from(DTYPES), st.integers(0, 300), st.sampled_from([1, 3, 17, 5000]), st.data())
def test_every_bit_pattern_of_every_dtype_comes_back(dtype, row_count, width, data):
    shape = (row_count if width < 100 else row_count // 50, width * np.dtype(dtype).itemsize)
    rng = np.random.default_rng(data.draw(st.integers(0, 99)))
    rows = rng.integers(0, 2 if dtype == "?" else 256, shape, np.uint8).view(dtype)
    np.save("rows.npy", np.asfortranarray(rows) if data.draw(st.booleans()) else rows)
    info = fp.compress("rows.npy", "a", overwrite=True)
    fp.decompress("a", "restored.npy", overwrite=True)
    assert Path("restored.npy").read_bytes() == Path("rows.npy").read_bytes()
    assert info.is_lossless and info.max_row_error == info.median_row_error == 0
    with fp.Archive("a") as archive:
        assert archive[:].astype(dtype).tobytes() == rows.tobytes()


@pytest.mark.parametrize("suffix", ["fvecs", "bvecs", "ivecs", "fbin", "u8bin", "ibin"])
def test_the_command_restores_vector_files_byte_for_byte(run, suffix):
    write_vectors(name := f"rows.{suffix}", sift_like(1500))
    assert "Lossless" in run("compress", name).stdout
    assert run("decompress", f"{name}.fpz", f"restored.{suffix}").exit_code == 0
    assert Path(f"restored.{suffix}").read_bytes() == Path(name).read_bytes()
    info = json.loads(run("info", f"{name}.fpz", "--json").stdout)
    assert info["total_bytes"] == Path(f"{name}.fpz").stat().st_size < 0.75 * 1500 * 128


def test_a_colmap_database_keeps_every_descriptor():
    written = write_colmap("in.db", kinds=(0, 0, 0))
    fp.compress("in.db", "a")
    fp.decompress("a", "out.db")
    assert colmap_content("out.db") == colmap_content("in.db")
    with fp.Archive("a") as archive:
        for name in NAMES:
            np.testing.assert_array_equal(archive.descriptors(name), written[name], strict=True)
        with pytest.raises(ValueError, match="no lossily coded rows"):
            _ = archive.codec


def test_an_hloc_file_keeps_every_dataset():
    pytest.importorskip("h5py")
    write_hloc("in.h5")
    fp.compress("in.h5", "a")
    fp.decompress("a", "out.h5")
    assert hdf5_content("out.h5") == hdf5_content("in.h5")


@pytest.mark.parametrize("rate", [None, 24])
def test_the_thread_count_changes_no_byte(rate):
    rows = sift_like(2100)
    for threads in (1, 3):
        fp.compress(rows, f"a{threads}", rate, threads=threads)
    assert Path("a1").read_bytes() == Path("a3").read_bytes()
