"""Planted recovery problems, and the trials of `identified` that are run on them."""

import collections
import warnings

import numpy as np

import featpress as fp
from featpress.recovery._transition import most_nonzeros

VALUES = {
    "normal": lambda rng, count: rng.standard_normal(count),
    "signs": lambda rng, count: rng.choice([-1.0, 1.0], count),
    "counts": lambda rng, count: rng.geometric(0.3, count),
    "heavy-tailed counts": lambda rng, count: np.minimum(np.ceil(rng.pareto(0.8, count)), 30_000),
}

# A real-valued answer is right when it is this close to the original, relatively.
RIGHT = {np.float16: 2e-3, np.float32: 1e-5, np.float64: 1e-5}


def planted(rng, rows, n, nonzeros, values="normal"):
    """Rows with that many non-zeros each, at random places."""
    X = np.zeros((rows, n))
    for x in X:
        x[rng.choice(n, nonzeros, replace=False)] = VALUES[values](rng, nonzeros)
    return X


def quiet_recover(*arguments, **options):
    with warnings.catch_warnings(action="ignore", category=fp.RecoveryWarning):
        return fp.recover(*arguments, **options, threads=1)


def identification_trials(problems, rows=10, seed=0):
    """Tallies of `rows` trials on each of many random problems across the phase transition.

    The keys are (dtype, integer, outcome). An answer is "falsely identified" if it is marked and
    lies beyond its error bound, or is not exact where counts were asked for.
    """
    rng = np.random.default_rng(seed)
    tally = collections.Counter()
    for problem in range(problems):
        n = int(rng.choice([61, 100, 127, 200, 256, 257, 389]))
        m = round(n * rng.uniform(0.1, 0.7))
        values = str(rng.choice(list(VALUES)))
        nonnegative = "counts" in values and rng.random() < 0.7
        integer = "counts" in values and rng.random() < 0.6
        dtype = list(RIGHT)[rng.integers(3)]
        edge = most_nonzeros(n, m, nonnegative, 0)
        X = planted(rng, rows, n, max(1, round(edge * rng.uniform(0.4, 1.4))), values)

        method = str(rng.choice(["fast", "haar"]))
        p = fp.OrthoProjection(n, m, seed=problem, method=method)
        Y = p.transform(X if dtype is np.float64 else X.astype(np.float32)).astype(dtype)
        if problem % 20 == 0:
            p = fp.OrthoProjection(n, m, seed=problem + 1, method=method)
            tally["wrong seed"] += rows
        r = quiet_recover(p, Y, nonnegative, integer)

        error = np.linalg.norm(r.x - X, axis=1)
        right = error <= (0 if integer else RIGHT[dtype] * np.linalg.norm(X, axis=1))
        outcomes = {
            "trials": rows,
            "right": right.sum(),
            "right and identified": (right & r.identified).sum(),
            "falsely identified": (r.identified & (error > r.error_bound)).sum(),
        }
        tally.update({name: int(count) for name, count in outcomes.items()})
    return tally
