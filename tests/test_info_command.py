"""`featpress info` names every kind of file that featpress writes or reads."""

import json
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse

import featpress as fp
from fuzz_targets import FIXTURES
from samples import sift_like

pytestmark = pytest.mark.usefixtures("in_tmp_path")


@pytest.fixture
def describe(run):
    return lambda *arguments: json.loads(run("info", *arguments, "--json").stdout)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("model-v1.fpm", {"format": "model"}),
        ("blob-v1-fine.bin", {"format": "blob"}),
        ("tree-v1.bin", {"format": "partition tree"}),
        ("words-v1.bin", {"format": "visual words", "words": 2, "columns": 3}),
        ("sketch-v1.bin", {"format": "histogram sketch"}),
        ("projected-v1.npz", {"format": "projected", "rows": 2, "n_features": 300}),
        ("opencv-sift-1.fpq", {"format": "packet", "model": "opencv-sift-1", "columns": 128}),
        ("packet-v1.fpq", {"format": "packet"}),
        ("colmap-v1.fpz", {"format": "colmap", "version": 1, "max_row_error": None}),
    ],
)
def test_stored_objects(describe, name, expected):
    assert expected.items() <= describe(FIXTURES / name).items()


def test_a_packet_is_read_with_its_model(describe, run):
    model = FIXTURES / "model-v1.fpm"
    Path("query").write_bytes(packet := (FIXTURES / "packet-v1.fpq").read_bytes())
    query = fp.DescriptorCodec.load(model).unpack_query(packet)
    assert describe("query", "--model", model)["features"] == len(query)
    assert "model" in run("info", "query", "--model", "opencv-sift-1").stderr


def test_a_quantizer_and_an_index(describe):
    fp.Quantizer(20, 8).save("quantizer")
    index = fp.Index(20, 8, "ip")
    index.add(np.eye(3, 20))
    index.save("index")
    assert {"format": "quantizer", "columns": 20}.items() <= describe("quantizer").items()
    assert {"format": "index", "rows": 3, "metric": "ip"}.items() <= describe("index").items()


def test_an_image_index(describe):
    index = fp.ImageIndex.fit(descriptors := sift_like(200))
    index.add("a.jpg", np.random.default_rng(0).uniform(0, 99, (200, 2)), descriptors)
    index.save("images")
    assert {"format": "image index", "images": 1}.items() <= describe("images").items()


def test_dense_and_sparse_inputs(describe):
    np.savez("dense.npz", first=np.ones((5, 3), "f2"), second=np.ones((4, 2)))
    scipy.sparse.save_npz("sparse.npz", scipy.sparse.eye_array(7, 9).tocsr())
    Path("rows.svm").write_text("1 3:1 8:2\n0 1:1\n")
    Path("rows.bin").write_bytes(np.array([2, 3, *range(6)], "<u4").tobytes())
    for arguments, expected in {
        ("dense.npz", "--column", "first"): {"rows": 5, "columns": 3, "dtype": "float16"},
        ("sparse.npz",): {"format": "sparse npz", "rows": 7, "columns": 9},
        ("rows.svm",): {"format": "svmlight", "rows": 2},
        ("rows.bin", "--dtype", "int32"): {"rows": 2, "columns": 3},
    }.items():
        assert expected.items() <= describe(*arguments).items()


def test_images(describe):
    cv2 = pytest.importorskip("cv2")
    Path("images").mkdir()
    cv2.imwrite("images/a.png", np.zeros((4, 6), np.uint8))
    assert describe("images/a.png")["shape"] == [4, 6] and describe("images")["images"] == 1
