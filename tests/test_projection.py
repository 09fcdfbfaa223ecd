import copy
import json
import pickle
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse

import featpress as fp
import reference_matrices
from array_forms import FORMS
from distortion import coherence, gaussian_coherence, hard_inputs, relative_spread, unit_columns

# Below the rotation, in its two radices, ragged, folded, with a remainder and with long windows.
SHAPES = [
    (1, 1),
    (7, 3),
    (63, 63),
    (64, 1),
    (65, 65),
    (127, 40),
    (257, 256),
    (511, 17),
    (512, 80),
    (1000, 250),
    (2053, 33),
    (5003, 300),
]
LONG_WINDOWS = (20_011, 1400)
KNOWN = json.loads((Path(__file__).parent / "fixtures" / "projections.json").read_text())


@pytest.fixture(params=["fast", "haar"])
def method(request):
    return request.param


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize(("n", "m"), SHAPES)
def test_rows_are_orthonormal_and_every_route_is_the_matrix(instruction_set, method, rng, n, m):
    p = fp.OrthoProjection(n, m, seed=n, method=method)
    A = p.matrix()
    np.testing.assert_allclose(A @ A.T, np.eye(m), atol=1e-12)
    X = rng.standard_normal((9, n)) * (rng.random((9, n)) < np.linspace(0.01, 1, 9)[:, None])
    Y = rng.standard_normal((9, m))
    for dtype, error in ((np.float64, 1e-12), (np.float32, 2e-5)):
        for rows in (X.astype(dtype), scipy.sparse.csr_array(X.astype(dtype))):
            assert p.transform(rows).dtype == dtype
            np.testing.assert_allclose(p.transform(rows), X @ A.T, atol=error)
        np.testing.assert_allclose(p.adjoint(Y.astype(dtype)), Y @ A, atol=error)


def test_every_small_shape_is_orthonormal(rng):
    for n in [*range(1, 140), 255, 256, 513, 767, 1023, 1025, 4097]:
        for m in {1, n // 7 + 1, n // 2 + 1, n}:
            p, Y = fp.OrthoProjection(n, m), rng.standard_normal((2, m))
            np.testing.assert_allclose(p.transform(p.adjoint(Y)), Y, atol=1e-12, err_msg=f"{n} {m}")


@pytest.mark.parametrize(("n", "m"), [*SHAPES, LONG_WINDOWS])
@pytest.mark.unsanitized
def test_the_matrix_is_the_one_that_the_docs_define(instruction_set, method, rng, n, m):
    if method == "haar" and n > 1000:
        n, m = n // 10, m // 10
    X = rng.standard_normal((3, n))
    X[0, 1:-1] = 0
    expected = getattr(reference_matrices, method)(X, m, seed=2**63 + 5)
    p = fp.OrthoProjection(n, m, 2**63 + 5, method)
    np.testing.assert_allclose(p.transform(X), expected, atol=1e-9)
    np.testing.assert_allclose(p.transform(scipy.sparse.csr_array(X)), expected, atol=1e-9)


@pytest.mark.parametrize("known", KNOWN, ids=lambda known: str(known["settings"]))
def test_a_seed_names_one_matrix_for_good(instruction_set, known):
    p = fp.OrthoProjection(*known["settings"])
    np.testing.assert_allclose(reference_matrices.fingerprint(p), known["fingerprint"], rtol=1e-9)


@pytest.mark.parametrize(
    ("n", "m"), [(67, 1), (127, 60), (257, 80), (1000, 250), (1025, 1), (4099, 100), (8191, 4000)]
)
def test_fast_spreads_lengths_as_the_dense_matrix_does(n, m):
    means, spreads = relative_spread(
        np.array(list(hard_inputs(n).values())), m, seeds=3000 if m == 1 else 800
    )
    np.testing.assert_allclose(means, 1, atol=0.16 / np.sqrt(m))
    np.testing.assert_allclose(spreads, 1, atol=0.15)


@pytest.mark.parametrize(("n", "m"), [(100, 10), (1000, 250), (3001, 64), (4099, 300)])
def test_no_bin_is_ignored_or_consistently_weak(n, m):
    weights = (
        np.array(
            [np.square(fp.OrthoProjection(n, m, seed).matrix()).sum(axis=0) for seed in range(40)]
        )
        * n
        / m
    )
    assert weights.min() > 0
    assert np.abs(weights.mean(axis=0) - 1).max() < 5.5 * np.sqrt(2 / m / 40)


@pytest.mark.parametrize(
    ("n", "m"), [(256, 80), (1000, 250), (4099, 256), (2**24, 256), (77_824, 1000)]
)
def test_columns_are_as_far_apart_as_the_dense_matrixs(n, m):
    columns = np.unique(np.r_[0:1500, 0 : n : max(n // 1024, 1), n - 500 : n] % n)
    assert coherence(unit_columns(fp.OrthoProjection(n, m), columns)) < 1.5 * gaussian_coherence(
        len(columns), m
    )


def test_batches_chunks_single_rows_and_threads_give_the_same_bits(instruction_set, method, rng):
    p = fp.OrthoProjection(2100, 90, method=method)
    X = rng.standard_normal((1000, 2100), np.float32)
    X[::3, 100:] = 0
    whole = p.transform(X, threads=1)
    np.testing.assert_array_equal(p.transform(X, threads=3), whole)
    np.testing.assert_array_equal(
        np.vstack([p.transform(X[i : i + 7]) for i in range(0, 1000, 7)]), whole
    )
    np.testing.assert_array_equal([p.transform(x) for x in X[:20]], whole[:20])
    assert p.transform(X[:0]).shape == p.transform([]).shape == (0, 90)
    assert p.transform(scipy.sparse.csr_array(X[:0])).shape == (0, 90)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize(("n", "m"), [(5, 2), (64, 16), (257, 129), (700, 301)])
def test_skipping_zeros_changes_no_bit(instruction_set, rng, n, m, dtype):
    p, X = fp.OrthoProjection(n, m, method="haar"), rng.standard_normal((400, n)).astype(dtype)
    X[::4] *= rng.random((100, n)) < 0.1
    np.testing.assert_array_equal(p.transform(X[::4]), p.transform(X)[::4])


def test_threads_name_the_first_bad_row():
    X = np.ones((30_000, 1000), np.float32)
    X[7000:, 0] = np.nan  # Later chunks fail at once, and the first to fail only at its end.
    with pytest.raises(ValueError, match="row 7000"):
        fp.OrthoProjection(1000, 100, method="haar").transform(X, threads=3)


@pytest.mark.parametrize("form", FORMS)
def test_arrays_as_people_make_them(method, rng, form):
    p, X = fp.OrthoProjection(300, 40, method=method), rng.integers(0, 200, (6, 300)).astype("f4")
    Y = p.transform(FORMS[form](X))
    assert Y.dtype == (np.float64 if form in ("float64", "lists") else np.float32)
    np.testing.assert_allclose(Y, p.transform(X), atol=1e-3)
    np.testing.assert_array_equal(p.transform(X > 100), p.transform((X > 100).astype("f4")))


@pytest.mark.parametrize("layout", ["csr", "csc", "coo"])
def test_wide_sparse_rows_with_unsorted_and_repeated_indices(rng, layout):
    n, p = 2**24, fp.OrthoProjection(2**24, 256)
    columns = rng.integers(0, n, (1000, 50))
    columns[:, -1] = columns[:, 0]
    values = rng.standard_normal(columns.shape)
    X = scipy.sparse.csr_array(
        (values.ravel(), columns.ravel(), np.arange(1001) * 50), (1000, n)
    ).asformat(layout)
    before = X.data.copy()
    Y = p.transform(X)
    np.testing.assert_array_equal(X.data, before)
    np.testing.assert_allclose(Y[7], p.transform(np.bincount(columns[7], values[7], n)), atol=1e-14)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("convert", [np.asarray, np.asfortranarray, scipy.sparse.csr_array])
@pytest.mark.parametrize("n", [50, 300, 3000])
def test_nan_and_infinity_name_the_row(method, n, convert, bad):
    X = np.ones((900, n), np.float32)
    X[801, -1] = bad
    with pytest.raises(ValueError, match="row 801"):
        fp.OrthoProjection(n, 3, method=method).transform(convert(X))


def test_a_matrix_that_cannot_fit_is_refused_before_it_is_allocated():
    with pytest.raises(MemoryError, match=r"needs .* GB.*'fast'"):
        fp.OrthoProjection(2**26, 2**16, method="haar")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((10, 11), "n_components"),
        ((10, 0), "n_components"),
        ((10.5, 2), "integer"),
        ((10, 2, -1), "seed"),
        ((10, 2, 0, "slow"), "method"),
        ((2**49, 2), "at most"),
    ],
)
def test_bad_settings(arguments, message):
    with pytest.raises(ValueError, match=message):
        fp.OrthoProjection(*arguments)


@pytest.mark.parametrize(
    "X", [np.ones(9), np.ones((2, 11)), np.ones((2, 2, 10)), np.ones(10, complex), ["a"] * 10]
)
def test_bad_rows(X):
    with pytest.raises(ValueError, match="X must"):
        fp.OrthoProjection(10, 2).transform(X)


def test_a_pickle_is_only_the_settings(method):
    p = fp.OrthoProjection(500, 100, 3, method)
    assert len(pickle.dumps(p)) < 200
    assert (
        pickle.loads(pickle.dumps(p)) == copy.deepcopy(p) != fp.OrthoProjection(500, 100, 4, method)
    )


@pytest.mark.parametrize("layout", ["csr", "csc", "coo"])
def test_a_repeated_true_counts_once(layout):
    p = fp.OrthoProjection(20, 8)
    X = scipy.sparse.csr_array((np.ones(3, bool), [4, 7, 4], [0, 3]), (1, 20)).asformat(layout)
    np.testing.assert_allclose(p.transform(X), p.transform(X.toarray()), atol=1e-6)
    assert X.nnz == 3
