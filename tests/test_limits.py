"""Headers that claim enormous sizes are rejected at once, and enormous arrays work."""

import json
import subprocess
import sys

import numpy as np
import pytest

import enormous_headers
import featpress as fp

REQUIRED_MODULES = {
    "Parquet archives": ["pyarrow"],
    "HDF5 archives": ["h5py"],
    "safetensors": ["safetensors"],
    "images": ["cv2", "tifffile", "imagecodecs"],
}


@pytest.fixture
def read_under_memory_limit(in_tmp_path, monkeypatch):
    """read_under_memory_limit(group) maps each file of the group to its outcome."""
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")  # Each thread reserves address space.
    command = [sys.executable, enormous_headers.__file__]
    return lambda group: json.loads(subprocess.check_output([*command, group], timeout=120))


@pytest.mark.unsanitized
@pytest.mark.parametrize("group", enormous_headers.CLAIMS)
def test_enormous_claims_are_rejected_under_a_memory_limit(read_under_memory_limit, group):
    for module in REQUIRED_MODULES.get(group, []):
        pytest.importorskip(module)
    outcomes = read_under_memory_limit(group)
    assert outcomes
    for name, outcome in outcomes.items():
        assert outcome.startswith("ValueError" if group == "images" else "FormatError"), name
        assert "checksum" not in outcome, name


@pytest.mark.unsanitized
def test_a_large_number_at_any_offset_fits_the_memory_limit(read_under_memory_limit):
    for name, outcome in read_under_memory_limit("every offset").items():
        assert outcome.startswith(("accepted", "FormatError")), name


def test_an_empty_file_whose_rows_no_archive_can_hold_is_rejected(in_tmp_path):
    np.save("empty.npy", np.empty((0, 2**40), np.uint8))
    with pytest.raises(ValueError, match=r"at most 2\^29 bytes"):
        fp.compress("empty.npy", "empty.fpz")


@pytest.mark.unsanitized
def test_arrays_past_2_to_the_31_elements():
    # Pages of zeros take no memory until they are written.
    X = np.zeros((2**24 + 5, 128), np.uint8)
    X[-1] = np.arange(128)
    p = fp.OrthoProjection(128, 1)
    np.testing.assert_array_equal(p.transform(X)[-2:], p.transform(X[-2:]))
    assert fp.nearest(X[-1], X)[1].item() == len(X) - 1

    codec = fp.DescriptorCodec.fit(np.zeros((9, 128)))
    last = codec.decode(codec.encode(X, step=2), rows=[len(X) - 1])
    np.testing.assert_allclose(last[0], X[-1], atol=3)

    sketch = fp.HistogramSketch(p)
    sketch.add(X)
    np.testing.assert_allclose(sketch.value(), p.matrix() @ np.r_[X.size - 127, np.ones(127)])
