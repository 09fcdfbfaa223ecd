import copy
import pickle

import numpy as np
import pytest
import scipy.sparse

import featpress as fp


def expected(p, bins, weights=None):
    weights = np.ones(len(bins)) if weights is None else weights
    return p.transform(
        scipy.sparse.csr_array((weights, bins.astype("i8"), [0, len(bins)]), (1, p.n_features))
    )[0]


# The counts reach each route: direct, small tables, byte counters that wrap, and several tables.
@pytest.mark.parametrize("events", [0, 5, 3000, 400_000])
@pytest.mark.parametrize(
    ("n", "method"),
    [
        (256, "fast"),
        (256, "haar"),
        (5003, "haar"),
        (77_824, "fast"),
        (3_000_001, "fast"),
        (2**32, "fast"),
    ],
)
@pytest.mark.parametrize("weighted", [False, True])
def test_value_is_the_projected_histogram(instruction_set, n, method, events, weighted):
    rng, p = np.random.default_rng(events), fp.OrthoProjection(n, 40, method=method)
    bins = rng.integers(0, n, events, np.uint32)
    bins[::3] = n - 1
    weights = rng.standard_normal(events) if weighted else None
    sketch = fp.HistogramSketch(p)
    sketch.add(bins, weights)
    np.testing.assert_allclose(sketch.value(), expected(p, bins, weights), atol=1e-9 * (1 + events))


@pytest.mark.parametrize("dtype", ["u1", "i1", ">u2", "i2", "i4", "u8", ">i8"])
def test_any_integers_and_any_chunking(dtype):
    p, bins = fp.OrthoProjection(100, 10), np.random.default_rng(0).integers(0, 100, 999)
    sketch = fp.HistogramSketch(p)
    sketch.add(bins[:900].astype(dtype).reshape(30, 30).T)
    sketch.add(bins[900:998].tolist())
    sketch.add(int(bins[998]))
    sketch.add([])
    np.testing.assert_allclose(sketch.value(), np.bincount(bins, minlength=100) @ p.matrix().T)


def test_one_event_shows_after_billions_have_come_and_gone():
    p = fp.OrthoProjection(5000, 50)
    sketch = fp.HistogramSketch(p)
    sketch.add([1, 2], 3e9)
    sketch.add(7)
    sketch.add([1, 2], -3e9)
    np.testing.assert_allclose(sketch.value(), p.matrix()[:, 7], atol=1e-6)


@pytest.mark.parametrize("count", [10, 100_000])
@pytest.mark.parametrize(("bin", "weight"), [(5000, 1), (-1, 1), (3, np.nan), (3, np.inf)])
def test_a_refused_add_names_the_event_and_changes_nothing(count, bin, weight):
    sketch = fp.HistogramSketch(fp.OrthoProjection(5000, 20))
    sketch.add([1, 2, 3])
    before = sketch.value()
    with pytest.raises(ValueError, match=rf"\[{count}\]"):
        sketch.add([0] * count + [bin], [1] * count + [weight])
    with pytest.raises(ValueError, match="integers"):
        sketch.add([1.5])
    np.testing.assert_array_equal(sketch.value(), before)


@pytest.mark.parametrize("restore", [copy.copy, lambda sketch: pickle.loads(pickle.dumps(sketch))])
def test_copies_go_on_counting_and_merge(restore):
    p = fp.OrthoProjection(3000, 30)
    first = fp.HistogramSketch(p)
    first.add([1, 2])
    second = restore(first)
    second.add(2999)
    np.testing.assert_allclose((first + second).value(), expected(p, np.array([1, 2, 1, 2, 2999])))
    np.testing.assert_allclose(first.value(), expected(p, np.array([1, 2])))
    np.testing.assert_array_equal(sum([first, second]).value(), (first + second).value())
    with pytest.raises(ValueError, match=r"seed 0 .* seed 1"):
        first + fp.HistogramSketch(fp.OrthoProjection(3000, 30, 1))


@pytest.mark.parametrize("events", [2**24 - 1, 2**24 + 1])
def test_counts_stay_exact_past_what_float32_holds(events):
    p = fp.OrthoProjection(2048, 10)
    sketch = fp.HistogramSketch(p)
    sketch.add(np.zeros(events, np.uint8))
    np.testing.assert_allclose(sketch.value(), events * p.matrix()[:, 0], rtol=0, atol=1e-6)
