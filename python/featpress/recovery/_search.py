"""The first stage: find the large entries of x in few iterations.

This is orthogonal approximate message passing (Ma and Ping, 2017) with a soft threshold. It has the
phase transition of ℓ¹ minimisation, but its threshold follows the error down, so entries of very
different sizes cost it little. It proves nothing and can stall; later stages see to both.
"""

import math

import numpy as np

from featpress.recovery._problem import Array, Problem, row_counts, row_norms
from featpress.recovery._transition import most_nonzeros, transition

_STRIDE = 4  # Iterations between looks at which rows can stop.
_PATIENCE = 16  # A row has stalled when this many iterations gain less than `_PROGRESS`.
_PROGRESS = 0.95
_SIGNIFICANCE = 3.0  # Entries beyond this many deviations of the error are handed on.


def search(problem: Problem, state: Array, goal: float) -> tuple[Array, Array, Array]:
    """Iterate each row until its residual is under `goal`, or it stalls.

    `state` is float32 (rows, n), zero at first, and is updated so that a later call can go on.
    Returns the significant entries of x, the iterations spent and which rows reached the goal.
    """
    operator = problem.operator
    n, m = operator.n, operator.m
    edge = max(1, most_nonzeros(n, m, problem.nonnegative, 0))
    multiple = transition(n, edge, problem.nonnegative).threshold

    found = np.zeros(state.shape, np.float32)
    spent = np.zeros(len(problem), np.int64)
    reached = np.zeros(len(problem), bool)
    best = np.full(len(problem), np.inf)
    best_at = np.zeros(len(problem), np.int64)

    rows = np.arange(len(problem))
    y, current = problem.y.astype(np.float32), state.copy()
    iteration = 0
    while rows.size:
        for _ in range(_STRIDE):
            residual = y - operator.forward(current)
            size = row_norms(residual)
            residual *= n / m
            # x plus Gaussian error of this deviation, in every entry.
            estimate = operator.adjoint(residual)
            estimate += current
            deviation = size[:, None] * math.sqrt((n / m - 1) / m)

            threshold = multiple * deviation
            np.minimum(estimate, threshold, out=current)
            if not problem.nonnegative:
                np.maximum(current, -threshold, out=current)
            # soft(r) = r - clip(r). Taking out its mean slope keeps the next error Gaussian.
            active = np.minimum(row_counts(current != estimate), m)
            current *= (n / (active - n)).astype(np.float32)[:, None]
            current += estimate
        iteration += _STRIDE

        improved = size < _PROGRESS * best[rows]
        best[rows[improved]], best_at[rows[improved]] = size[improved], iteration
        arrived = size <= goal
        stop = arrived | (iteration - best_at[rows] >= _PATIENCE) | (size > 10)
        stop |= iteration + _STRIDE > problem.budget[rows]
        if stop.any():
            done, last = rows[stop], estimate[stop]
            found[done] = last * (problem.magnitudes(last) > _SIGNIFICANCE * deviation[stop])
            state[done], spent[done], reached[done] = current[stop], iteration, arrived[stop]
            rows, y, current = rows[~stop], y[~stop], current[~stop]
    return found, spent, reached
