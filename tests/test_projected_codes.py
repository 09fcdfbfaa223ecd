"""Codes from projections: sketches, LBP, visual words and `featpress project --bytes`."""

import json
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse

import featpress as fp
from featpress.io.projected import ProjectedFile

FIXTURES = Path(__file__).parent / "fixtures"
RNG = np.random.default_rng(0)
COUNTS = (np.arange(6)[:, None] * 7 + np.arange(5000) ** 2) % 101 // 99 * np.arange(1, 7)[:, None]


def assert_equivalent(quantizer, codes, rows):
    """Rounding can change a trellis path, but not its quality."""
    expected = quantizer.projection.transform(rows)
    errors = [
        np.sum((quantizer.decode_projected(each) - expected) ** 2)
        for each in (codes, quantizer.encode(rows))
    ]
    assert errors[0] == pytest.approx(errors[1], rel=0.1)
    assert errors[0] < 0.4 * np.sum(expected**2)


@pytest.mark.parametrize("is_fitted", [False, True])
@pytest.mark.parametrize("grid", [(1, 1), (5, 4)])
def test_lbp_reaches_a_code(is_fitted, grid):
    lbp, images = fp.LBP(grid=grid), RNG.integers(0, 256, (40, 48, 48), np.uint8)
    histograms = lbp.histogram(images)
    quantizer = (
        fp.Quantizer.fit(histograms, 40, 3) if is_fitted else fp.Quantizer(lbp.n_features, 40)
    )
    codes = quantizer.encode_projected(lbp.project(images, quantizer.projection))
    assert_equivalent(quantizer, codes, histograms)


def test_visual_words_reach_a_code():
    descriptors = RNG.normal(size=(500, 8))
    words, quantizer = fp.VisualWords.fit(descriptors, 100), fp.Quantizer(100, 16, seed=1)
    code = quantizer.encode_projected(words.project(descriptors, quantizer.projection))
    assert_equivalent(quantizer, code, words.histogram(descriptors)[None])


def test_sketch_reaches_a_code_at_a_width_that_no_histogram_could_have():
    quantizer, bins = fp.Quantizer(2**40, 64, seed=1), RNG.integers(0, 2**40, 50)
    sketch = fp.HistogramSketch(quantizer.projection)
    sketch.add(bins)
    row = scipy.sparse.csr_array((np.ones(50), np.sort(bins), [0, 50]), (1, 2**40))
    similarity = quantizer.compute_distances(row, quantizer.encode_projected(sketch), "cosine")
    assert similarity > 0.9
    with pytest.raises(ValueError, match="the sketch must use"):
        fp.Quantizer(2**40, 64, seed=2).encode_projected(sketch)


@pytest.mark.usefixtures("in_tmp_path")
class TestProjectCommand:
    @pytest.fixture(autouse=True)
    def write_source(self, in_tmp_path):
        scipy.sparse.save_npz("x.npz", scipy.sparse.csr_array(COUNTS))

    def test_output_holds_the_quantizers_codes(self, run):
        assert run("project", "x.npz", "codes.npz", "--bytes", 32, "--seed", 4).exit_code == 0
        assert run("project", "x.npz", "codes.npy", "--like", "codes.npz").exit_code == 0
        expected = fp.Quantizer(5000, 32, 4).encode(scipy.sparse.csr_array(COUNTS))
        with np.load("codes.npz") as arrays:
            np.testing.assert_array_equal(arrays["codes"], expected, strict=True)
            settings = json.loads(str(arrays["settings"]))
        np.testing.assert_array_equal(np.load("codes.npy"), expected, strict=True)
        assert settings == json.loads(Path("codes.npy.json").read_text())
        assert (settings["format"], settings["bytes_per_vector"]) == ("featpress-codes", 32)

    @pytest.mark.parametrize(
        ("arguments", "expected"),
        [
            ("project x.npz y.npz", "either"),
            ("project x.npz y.npz --bytes 32 -m 80", "either"),
            ("project x.npz y.npz --like codes.npz -m 80", "either"),
            ("project x.npz y.fvecs --bytes 32", ".npz or .npy"),
            ("project x.npz y.npz --bytes 32 --dtype float16", "--dtype applies only"),
            ("project x.npz y.npz --bytes 32 --method haar", "--method haar applies only"),
            ("recover codes.npz y.npz", "holds codes"),
        ],
    )
    def test_invalid_arguments_are_named(self, run, arguments, expected):
        run("project", "x.npz", "codes.npz", "--bytes", 32)
        result = run(*arguments.split())
        assert result.exit_code != 0 and expected in result.stderr
        assert not list(Path().glob("y.*"))


def test_version_1_file_decodes_to_its_rows():
    """The file is COUNTS as a sparse npz, through `featpress project --bytes 32 --seed 4`."""
    with ProjectedFile(FIXTURES / "codes-v1.npz") as file:
        quantizer, (codes, _) = file.settings.create_quantizer(), next(file.chunks(10))
    assert quantizer == fp.Quantizer(5000, 32, 4)
    expected = fp.OrthoProjection(5000, 240, 4).transform(COUNTS)
    errors = np.sum((quantizer.decode_projected(codes) - expected) ** 2, axis=1)
    assert (errors < 0.35 * np.sum(expected**2, axis=1)).all()
