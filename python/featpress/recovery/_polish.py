"""The second stage: from a nearly right support to the least-squares fit on the right one."""

import math

import numpy as np

from featpress.recovery._problem import Array, Problem, row_counts, row_dots, row_norms

STEPS = 6  # Conjugate-gradient iterations between changes of the support.
_PROGRESS = 0.75  # A round that leaves more of the residual than this has stalled.
_TINY = np.float32(1e-30)


def polish(problem: Problem, start: Array) -> tuple[Array, Array]:
    """Fit y on the non-zeros of `start`, adding and dropping entries by their significance.

    Returns x in float64 and the iterations spent. Each round solves for a correction in float32,
    from a float64 residual, so the result has float64 accuracy at float32 cost.
    """
    n, m = problem.operator.n, problem.operator.m
    significance = math.sqrt(2 * math.log(n))  # Error alone rarely gets this far in any entry.

    result = start.astype(np.float64)
    spent = np.zeros(len(problem), np.int64)
    rows = np.flatnonzero(problem.budget >= STEPS)
    problem, x = problem[rows], result[rows]
    support = x != 0
    previous = np.full(rows.size, np.inf)
    stalls = np.zeros(rows.size, np.int64)
    while rows.size:
        residual = problem.residuals(x)
        scale = row_norms(residual)[:, None] + 1e-300
        correction, gradient, left = _least_squares(problem, residual / scale, support)
        x += correction * scale
        size = np.maximum(left, 1e-6) * scale[:, 0]
        spent[rows] += STEPS

        # With k entries fitted, the residual has m - k degrees of freedom, and a new entry's
        # column keeps `gain` of its squared norm.
        count = row_counts(support)
        freedom = np.maximum(m - count, 1)
        gain = freedom / np.maximum(n - count, 1)
        threshold = significance * np.maximum(size, problem.rounding / 2) / np.sqrt(freedom * gain)
        gradient *= (scale[:, 0] / gain / threshold).astype(np.float32)[:, None]
        kept = problem.magnitudes(x) > threshold[:, None]
        chosen = kept | ((problem.magnitudes(gradient) > 1) & ~support)

        stalled = size > _PROGRESS * previous
        stalls += stalled
        settled = (chosen == support).all(axis=1) & (stalled | (size <= problem.rounding / 2))
        stop = settled | (stalls > 2) | (spent[rows] + STEPS > problem.budget)
        support, previous = chosen, size
        if stop.any():
            result[rows[stop]] = x[stop]
            go = ~stop
            rows, problem, x, support = rows[go], problem[go], x[go], support[go]
            previous, stalls = previous[go], stalls[go]
        x *= support
    return (np.maximum(result, 0) if problem.nonnegative else result), spent


def _least_squares(problem: Problem, target: Array, support: Array) -> tuple[Array, Array, Array]:
    """Conjugate gradients on min ‖A·x - target‖ over `support`.

    Returns x, Aᵀ times the residual on all entries, and the residual's norm.
    """
    operator = problem.operator
    mask = support.astype(np.float32)
    residual = target.astype(np.float32)
    direction = operator.adjoint(residual) * mask
    energy = row_dots(direction, direction)
    x = np.zeros_like(direction)
    for _ in range(STEPS):
        image = operator.forward(direction)
        # Once solved, what is left is rounding, and steps along it would blow up.
        step = np.where(energy > 1e-13, energy / (row_dots(image, image) + _TINY), 0)[:, None]
        x += step * direction
        residual -= step * image
        gradient = operator.adjoint(residual)
        descent = gradient * mask
        energy, before = row_dots(descent, descent), energy
        direction *= (energy / (before + _TINY))[:, None]
        direction += descent
    return x, gradient, row_norms(residual).astype(np.float64)
