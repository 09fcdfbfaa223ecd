import time

import numpy as np
import pytest
import scipy.sparse.linalg
import spgl1

import datasets
import featpress as fp
from recovery_trials import identification_trials, planted

ERROR = 1e-5


def spgl1_solver(operator, Y, X):
    """spgl1 at the loosest tolerance at which it reaches the error on nine rows of ten."""
    operator.imag = np.zeros(1)  # spgl1 asks np.isreal of it.

    def solve(tolerance):
        options = {"opt_tol": tolerance, "bp_tol": tolerance, "dec_tol": 1e-4, "iter_lim": 100_000}
        return np.array([spgl1.spg_bp(operator, y, **options)[0] for y in Y])

    for tolerance in (1e-4, 1e-5, 3e-6, 1e-6, 3e-7, 1e-7, 1e-8):
        if np.quantile(errors(solve(tolerance), X), 0.9) <= ERROR:
            return lambda: solve(tolerance)
    pytest.fail("spgl1 does not reach the error")


def errors(found, X):
    return np.linalg.norm(found - X, axis=1) / np.linalg.norm(X, axis=1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rows", "n", "m", "nonzeros", "target"),
    [(200, 256, 128, 30, 50), (100, 1000, 250, 50, 50), (1, 77_824, 10_000, 1500, 10)],
)
def test_against_spgl1(race, rows, n, m, nonzeros, target):
    p, X = fp.OrthoProjection(n, m), planted(np.random.default_rng(0), rows, n, nonzeros)
    Y = p.transform(X)
    assert errors(fp.recover(p, Y).x, X).max() <= ERROR
    operator = scipy.sparse.linalg.LinearOperator((m, n), p.transform, p.adjoint, dtype=float)
    peers = {"spgl1 on the same operator": spgl1_solver(operator, Y, X)}
    race(
        f"{rows} x {n:,}→{m:,}, {nonzeros:,} non-zeros",
        lambda: fp.recover(p, Y),
        peers,
        per=rows,
        unit="row",
        target=target,
        rounds=3,
    )


@pytest.mark.slow
def test_face_histograms(report, data):
    lbp, images = fp.LBP(grid=(19, 16)), datasets.faces(data)[0]
    counts = lbp.histogram(images)
    m = fp.components_needed(
        lbp.n_features, int(np.count_nonzero(counts, axis=1).max()), nonnegative=True
    )
    p, start = fp.OrthoProjection(lbp.n_features, m), time.perf_counter()
    result = fp.recover(p, lbp.project(images, p), nonnegative=True, integer=True)
    exact = (result.x == counts).all(axis=1) & result.identified
    report(
        f"Faces with every count exact, at the planned {m:,}",
        exact.sum(),
        ours=f"{(time.perf_counter() - start) / 0.4:.0f} ms a face",
        at_least=400,
    )


@pytest.mark.slow
def test_identified(report):
    tally = identification_trials(problems=600)
    report(
        f"Wrong answers marked `identified`, in {tally['trials']:,} trials",
        tally["falsely identified"],
        at_most=0,
        note=f"{tally['wrong seed']} with a wrong seed",
    )
    report(
        "Correct solutions marked `identified`",
        100 * tally["right and identified"] / tally["right"],
        unit="%",
        at_least=99,
        note=f"of {tally['right']:,}",
    )
