import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest
import scipy.fft
import scipy.optimize
import scipy.sparse.linalg
import scipy.stats

import featpress as fp
import measured
from recovery_trials import identification_trials, planted, quiet_recover


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(params=["fast", "haar"])
def p(request):
    return fp.OrthoProjection(300, 120, seed=3, method=request.param)


def errors(result, X):
    return np.linalg.norm(result.x - X, axis=-1)


def least_l1_norm(p, y, nonnegative=False):
    A = p.matrix() if nonnegative else np.hstack([p.matrix(), -p.matrix()])
    return scipy.optimize.linprog(np.ones(A.shape[1]), A_eq=A, b_eq=y, method="highs").fun


@pytest.mark.parametrize(
    ("dtype", "precision"), [(np.float64, 1e-12), (np.float32, 3e-5), (np.float16, 2e-2)]
)
def test_sparse_rows_come_back_to_the_precision_of_their_dtype(p, rng, dtype, precision):
    X = planted(rng, 20, 300, 20)
    r = fp.recover(p, p.transform(X.astype(np.result_type(dtype, "f"))).astype(dtype))
    assert r.converged.all() and r.identified.all()
    assert r.x.dtype == np.result_type(dtype, "f")
    assert (errors(r, X) <= r.error_bound).all()
    assert (r.error_bound <= precision * np.linalg.norm(X, axis=1)).all()


def test_entries_of_very_different_sizes(p, rng):
    X = planted(rng, 10, 300, 20, "signs") * 10 ** rng.uniform(-10, 0, (10, 300))
    r = fp.recover(p, p.transform(X))
    assert r.identified.all()
    np.testing.assert_allclose(r.x, X, rtol=0, atol=1e-13)


@pytest.mark.parametrize("nonnegative", [False, True])
@pytest.mark.parametrize("nonzeros", [8, 15, 19, 24, 40])
@pytest.mark.parametrize("method", ["fast", "haar"])
def test_objective_equals_highs_across_the_transition(rng, method, nonzeros, nonnegative):
    p = fp.OrthoProjection(150, 50, seed=nonzeros, method=method)
    X = planted(rng, 4, 150, nonzeros)
    X = np.abs(X) if nonnegative else X
    Y = p.transform(X)
    r = quiet_recover(p, Y, nonnegative)
    least = np.array([least_l1_norm(p, y, nonnegative) for y in Y])
    assert r.converged.all()
    assert not nonnegative or r.x.min() >= 0
    np.testing.assert_allclose(np.abs(r.x).sum(axis=1), least, rtol=5e-6)
    np.testing.assert_array_equal(r.identified, least > np.abs(X).sum(axis=1) * (1 - 1e-7))
    residual = np.linalg.norm(r.x @ p.matrix().T - Y, axis=1) / np.linalg.norm(Y, axis=1)
    np.testing.assert_allclose(r.residual, residual, atol=1e-14)
    assert residual.max() < 1.1e-6


def test_unidentified_rows_are_counted_in_a_warning(p, rng):
    X = np.vstack([planted(rng, 3, 300, 10), planted(rng, 2, 300, 100)])
    with pytest.warns(fp.RecoveryWarning, match="2 of 5 rows"):
        r = fp.recover(p, p.transform(X))
    assert r.identified.tolist() == [True, True, True, False, False]
    assert np.isinf(r.error_bound[3:]).all()
    assert r.iterations[:3].max() < r.iterations[3:].min()


@pytest.mark.parametrize("cap", [1, 2, 13, 20, 300])
def test_the_cap_on_iterations_holds(p, rng, cap):
    r = quiet_recover(p, p.transform(planted(rng, 3, 300, 80)), max_iterations=cap)
    assert not r.converged.any() and not r.identified.any()
    assert (r.iterations == cap).all()


def test_zero_rows_no_rows_and_one_row(p, rng):
    X = np.vstack([np.zeros(300), planted(rng, 1, 300, 5)[0]])
    r = fp.recover(p, p.transform(X))
    assert r.identified.all() and not r.x[0].any() and r.iterations[0] == 0
    assert fp.recover(p, np.zeros((0, 120))).x.shape == (0, 300)
    one = fp.recover(p, p.transform(X[1]).tolist())
    assert one.x.shape == (300,) and np.ndim(one.identified) == 0 and one.identified


@pytest.mark.parametrize(
    ("dtype", "factor"), [("f4", 1e-8), ("f4", 1e8), ("f4", 1e30), ("f8", 1e-200), ("f8", 1e200)]
)
def test_scale_changes_nothing(p, rng, dtype, factor):
    Y = p.transform(planted(rng, 5, 300, 20).astype(dtype))
    plain, scaled = fp.recover(p, Y), fp.recover(p, Y * factor)
    assert scaled.identified.all()
    np.testing.assert_allclose(scaled.x / factor, plain.x, atol=1e-5)
    np.testing.assert_allclose(scaled.error_bound / factor, plain.error_bound, rtol=0.5)


def test_arrays_as_people_make_them(p, rng):
    Y = p.transform(planted(rng, 6, 300, 20).astype(np.float32))
    Y.flags.writeable = False
    expected = fp.recover(p, Y).x
    for odd in (np.asfortranarray(Y), Y.astype(">f4"), np.repeat(Y, 2, axis=1)[:, ::2]):
        np.testing.assert_array_equal(fp.recover(p, odd).x, expected)


def test_float32_measurements_widened_to_float64(p, rng):
    X = planted(rng, 10, 300, 20).astype(np.float32)
    r = fp.recover(p, p.transform(X).astype(np.float64))
    assert r.identified.all() and (errors(r, X) <= r.error_bound).all()


def test_nonnegativity_needs_fewer_components(p, rng):
    X = planted(rng, 10, 300, 48, "counts")
    assert quiet_recover(p, p.transform(X), nonnegative=True).identified.sum() >= 8
    assert quiet_recover(p, p.transform(X)).identified.sum() < 5


def test_signed_original_has_no_nonnegative_answer(rng):
    p = fp.OrthoProjection(300, 200)  # Below half of n, almost any y has one.
    r = quiet_recover(p, p.transform(planted(rng, 3, 300, 100)), nonnegative=True)
    assert not r.converged.any() and not r.identified.any()
    assert r.iterations.max() < 5000


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_counts_are_exact(p, rng, dtype):
    X = planted(rng, 20, 300, 35, "counts")
    r = fp.recover(p, p.transform(X).astype(dtype), nonnegative=True, integer=True)
    np.testing.assert_array_equal(r.x, X)
    assert r.identified.all() and not r.error_bound.any()


def test_fractions_are_not_passed_off_as_counts(p, rng):
    X = planted(rng, 4, 300, 10, "counts")
    X[np.arange(4), X.argmax(axis=1)] += 0.02
    assert not quiet_recover(p, p.transform(X), integer=True).identified.any()


def test_counts_hidden_by_float16_are_within_the_bound_and_not_called_exact(rng):
    p = fp.OrthoProjection(1000, 600)
    x = np.zeros(1000)
    x[rng.choice(1000, 153, replace=False)] = [30_000] * 3 + [1] * 150
    y = p.transform(x).astype(np.float16)
    r = fp.recover(p, y, nonnegative=True)
    assert r.identified and 1 < errors(r, x) <= r.error_bound
    assert not quiet_recover(p, y, nonnegative=True, integer=True).identified
    assert fp.recover(p, p.transform(x.astype(np.float32)), True, True).identified


def test_one_count_among_huge_ones_is_found_or_doubted(p, rng):
    X = planted(rng, 120, 300, 4, "signs") * np.rint(np.geomspace(100, 60_000, 120))[:, None]
    X[:, 0] += 1
    r = quiet_recover(p, p.transform(X).astype(np.float16), integer=True)
    assert r.identified[:30].all() and not r.identified[-10:].any()
    np.testing.assert_array_equal(r.x[r.identified], X[r.identified])


@pytest.mark.parametrize("noise", [1e-4, 1e-2])
def test_noise_bound(p, rng, noise):
    X = planted(rng, 20, 300, 15)
    Y = p.transform(X)
    E = rng.standard_normal(Y.shape)
    Y += E * (noise * np.linalg.norm(Y, axis=1) / np.linalg.norm(E, axis=1))[:, None]
    r = fp.recover(p, Y, noise=noise)
    assert r.identified.all() and (r.residual <= 1.02 * noise).all()
    assert (errors(r, X) <= np.minimum(r.error_bound, 3 * noise * np.linalg.norm(X, axis=1))).all()
    assert not quiet_recover(p, Y[:2]).identified.any()


def test_noisy_objective_meets_its_dual_bound_beyond_the_transition(p, rng):
    y = p.transform(planted(rng, 1, 300, 100)[0])
    r = quiet_recover(p, y, noise=0.01)
    assert r.converged and r.residual == pytest.approx(0.01, rel=0.02)
    residual = y - p.matrix() @ r.x
    dual = residual / np.abs(residual @ p.matrix()).max()
    bound = y @ dual - np.linalg.norm(residual) * np.linalg.norm(dual)
    assert np.abs(r.x).sum() == pytest.approx(bound, rel=5e-3)


def test_wrong_seed_is_not_identified(p, rng):
    Y = p.transform(planted(rng, 4, 300, 5))
    other = fp.OrthoProjection(300, 120, seed=4, method=p.method)
    assert not quiet_recover(other, Y).identified.any()
    assert not quiet_recover(other, Y.astype(np.float16)).identified.any()


@pytest.mark.parametrize("form", ["matrix", "float32 matrix", "operator"])
def test_sparsity_basis(p, rng, form):
    F = scipy.fft.idct(planted(rng, 5, 300, 15), norm="ortho")
    matrix = scipy.fft.idct(np.eye(300), norm="ortho", axis=0)
    basis = {
        "matrix": matrix,
        "float32 matrix": matrix.astype(np.float32),
        "operator": scipy.sparse.linalg.LinearOperator(
            (300, 300),
            matvec=lambda x: scipy.fft.idct(x, norm="ortho", axis=0),
            rmatvec=lambda f: scipy.fft.dct(f, norm="ortho", axis=0),
        ),
    }[form]
    r = fp.recover(p, p.transform(F), basis=basis)
    assert r.identified.all() and (errors(r, F) <= np.minimum(r.error_bound, 1e-5)).all()


@pytest.mark.parametrize("n", [1, 2, 7, 64])
def test_any_vector_comes_back_from_all_components(rng, n):
    p, X = fp.OrthoProjection(n, n), rng.integers(-50, 50, (3, n))
    r = fp.recover(p, p.transform(X), integer=True)
    assert r.identified.all()
    np.testing.assert_array_equal(r.x, X)


def test_tiny_problems_never_identify_a_wrong_answer(rng):
    for n in range(2, 13):
        for m in {1, n // 2, n - 1}:
            p = fp.OrthoProjection(n, m, seed=n)
            X = rng.integers(-2, 3, (12, n)) * (rng.random((12, n)) < 0.4)
            r = quiet_recover(p, p.transform(X), max_iterations=200)
            assert (errors(r, X) <= r.error_bound).all(), (n, m)


def test_identified_across_the_transition():
    tally = identification_trials(problems=30, seed=100)
    assert tally["falsely identified"] == 0
    assert 0.3 * tally["trials"] < tally["right"] < 0.9 * tally["trials"]
    assert tally["right and identified"] >= 0.99 * tally["right"]


def test_threads_change_no_bit(rng):
    p = fp.OrthoProjection(4099, 500)
    Y = p.transform(planted(rng, 40, 4099, 40))
    one, three = fp.recover(p, Y, threads=1), fp.recover(p, Y, threads=3)
    for name, values in vars(one).items():
        np.testing.assert_array_equal(getattr(three, name), values)


@pytest.mark.unsanitized
@pytest.mark.skipif(sys.platform != "linux", reason="reads the resident set size from /proc")
def test_memory_beyond_the_result_is_bounded(rng):
    p = fp.OrthoProjection(20_000, 1000)
    Y = p.transform(planted(rng, 200, 20_000, 10).astype(np.float32))
    # In a new process, since resident memory depends on the heap that earlier tests left.
    program = """
import pickle, sys
import featpress as fp
from measured import peak_megabytes
p, Y = pickle.load(sys.stdin.buffer)
fp.recover(p, Y[:1], threads=1)  # Loads the code and builds the projection's tables.
results = []
peak = 1e6 * peak_megabytes(lambda: results.append(fp.recover(p, Y, threads=1)))
pickle.dump((peak, results), sys.stdout.buffer)
"""
    output = subprocess.check_output(
        [sys.executable, "-c", program],
        input=pickle.dumps((p, Y)),
        cwd=Path(measured.__file__).parent,
    )
    peak, results = pickle.loads(output)
    assert results[0].identified.all()
    # The lower limit shows that the measurement sees the result itself.
    assert results[0].x.nbytes / 2 < peak < results[0].x.nbytes + 14e6


@pytest.mark.parametrize(("scale", "integer"), [(1, False), (1e9, False), (1e9, True)])
def test_row_that_underflowed_to_zero_has_a_true_bound(p, scale, integer):
    x = np.zeros(300)
    x[[3, 77]] = 10e-9 * scale
    y = (p.transform(x) / scale).astype(np.float16)
    result = quiet_recover(p, y, integer=integer, scale=scale)
    assert not y.any() and errors(result, x) <= result.error_bound < 1e-5 * scale
    assert result.identified != integer
    exact = fp.recover(p, y, integer=True)
    assert exact.identified and exact.error_bound == 0


@pytest.mark.parametrize("threads", [1, 2])
def test_ctrl_c_stops_it(ctrl_c, rng, threads):
    p = fp.OrthoProjection(1 << 18, 1 << 15)
    Y = rng.standard_normal((8, 1 << 15))
    threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
    start = time.monotonic()
    with pytest.raises(KeyboardInterrupt):
        fp.recover(p, Y, threads=threads)
    assert time.monotonic() - start < 5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"Y": np.ones(7)}, "shape"),
        ({"Y": np.ones((3, 120)) * [[1], [1], [np.nan]]}, "row 2"),
        ({"noise": -1}, "noise"),
        ({"noise": np.nan}, "noise"),
        ({"max_iterations": 0}, "max_iterations"),
        ({"scale": [1, 2]}, "scale"),
        ({"basis": np.eye(299)}, "shape"),
        ({"basis": 2 * np.eye(300)}, "orthogonal"),
        ({"basis": scipy.sparse.linalg.LinearOperator((300, 300), lambda x: x)}, "transpose"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(ValueError, match=message):
        fp.recover(fp.OrthoProjection(300, 120), **{"Y": np.ones(120)} | options)


def test_a_quantizer_is_rejected_as_the_projection():
    quantizer = fp.Quantizer(64, 18)
    with pytest.raises(ValueError, match="OrthoProjection that made Y, got Quantizer"):
        fp.recover(quantizer, np.ones(64))


@pytest.mark.parametrize("nonnegative", [False, True])
@pytest.mark.parametrize("share", [0.01, 0.1, 0.3])
def test_plan_is_a_quarter_above_the_statistical_dimension(share, nonnegative):
    def per_feature(threshold):
        tail = scipy.stats.norm.expect(lambda g: (g - threshold) ** 2, lb=threshold)
        return share * (1 + threshold**2) + (1 - share) * (1 if nonnegative else 2) * tail

    edge = 1e6 * scipy.optimize.minimize_scalar(per_feature, bounds=(0, 5)).fun
    planned = fp.components_needed(10**6, round(share * 1e6), nonnegative)
    assert planned == pytest.approx(1.25 * edge, rel=1e-4)


@pytest.mark.parametrize("nonnegative", [False, True])
@pytest.mark.parametrize(("n", "nonzeros"), [(50, 1), (257, 5), (509, 60), (4099, 100), (60, 55)])
def test_planned_components_are_enough_and_a_third_of_them_is_not(rng, n, nonzeros, nonnegative):
    X = planted(rng, 20, n, nonzeros, "counts")
    planned = fp.components_needed(n, nonzeros, nonnegative)
    p = fp.OrthoProjection(n, planned)
    assert fp.recover(p, p.transform(X), nonnegative).identified.all()
    if nonzeros > 1:
        p = fp.OrthoProjection(n, planned // 3)
        r = quiet_recover(p, p.transform(X[:4]), nonnegative, max_iterations=300)
        assert not r.identified.any()


def test_plan_at_its_limits():
    assert fp.components_needed(100, 0) == 1
    assert fp.components_needed(100, 100) == 100
    with pytest.raises(ValueError, match="at most n_features"):
        fp.components_needed(100, 101)


@pytest.mark.parametrize("scale", [1e-60, 1e60])
def test_an_answer_that_float32_cannot_hold_is_not_identified(scale):
    p = fp.OrthoProjection(300, 100)
    Y = p.transform(np.eye(2, 300, dtype=np.float32))
    with pytest.warns(fp.RecoveryWarning):
        result = fp.recover(p, Y, scale=[1, scale])
    assert result.identified.tolist() == [True, False] and result.error_bound[1] == np.inf
