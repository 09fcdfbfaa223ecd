import pickle

import numpy as np
import pytest
from scipy.spatial.distance import cdist

import featpress as fp
from array_forms import FORMS

RNG = np.random.default_rng(0)
ROWS = RNG.integers(0, 200, (700, 37)).astype(np.float32)
WORDS = fp.VisualWords(ROWS[:50] + 0.25)


@pytest.mark.parametrize("form", FORMS)
def test_assign_finds_the_nearest_word(instruction_set, form):
    np.testing.assert_array_equal(
        WORDS.assign(FORMS[form](ROWS)), cdist(ROWS, WORDS.centers).argmin(axis=1)
    )


@pytest.mark.parametrize("method", ["fast", "haar"])
def test_project_is_the_projected_histogram(method):
    p, counts = (
        fp.OrthoProjection(50, 20, method=method),
        np.bincount(WORDS.assign(ROWS), minlength=50),
    )
    np.testing.assert_array_equal(WORDS.histogram(ROWS), counts)
    np.testing.assert_allclose(WORDS.project(ROWS, p), p.matrix() @ counts, atol=1e-4)
    assert not WORDS.project(None, p).any()


def test_pyramid_counts_each_cell():
    words = pickle.loads(pickle.dumps(fp.VisualWords(WORDS.centers, levels=2)))
    xy = RNG.random((700, 2)) * (640, 480)
    points = np.c_[xy[:, ::-1], words.assign(ROWS)]
    limits = [(0, 480), (0, 640), (0, 50)]
    counts = np.concatenate(
        [np.histogramdd(points, (side, side, 50), limits)[0].ravel() for side in (1, 2, 4)]
    )
    np.testing.assert_array_equal(words.histogram(ROWS, xy=xy, image_size=(640, 480)), counts)
    p = fp.OrthoProjection(words.n_features, 30)
    np.testing.assert_allclose(
        words.project(ROWS, p, xy=xy, image_size=(640, 480)), p.transform(counts), atol=1e-4
    )
    with pytest.raises(ValueError, match="outside an image"):
        words.histogram(ROWS, xy=xy, image_size=(480, 640))
    with pytest.raises(ValueError, match="needs xy"):
        words.histogram(ROWS)


def test_fit_finds_planted_centres_whatever_the_threads():
    centres = RNG.standard_normal((20, 16)) * 1000
    rows = np.repeat(centres, 300, axis=0) + RNG.standard_normal((6000, 16))
    words = fp.VisualWords.fit(rows, 20, threads=1)
    assert cdist(centres, words.centers).min(axis=1).max() < 0.5
    assert fp.VisualWords.fit(rows, 20, threads=3).to_bytes() == words.to_bytes()


def test_refusals():
    with pytest.raises(ValueError, match="distinct descriptors, got 2"):
        fp.VisualWords.fit(np.tile(ROWS[:2], (50, 1)), 3)
    with pytest.raises(ValueError, match=r"descriptors.*row 1"):
        WORDS.assign([ROWS[0], ROWS[1] * np.nan])
    with pytest.raises(ValueError, match="37"):
        WORDS.assign(ROWS[:, 1:])
