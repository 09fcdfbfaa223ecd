"""Whether an answer is the original, judged from the answer and its residual alone.

Every test rests on one assumption: the original was not chosen with knowledge of the seed.
"""

import functools
import math

import numpy as np

from featpress.recovery._problem import Array, Problem, row_counts, row_norms

_LOG_RISK = math.log(1e-7)  # The chance, for each row, that a bound fails.
_REFINEMENTS = 3
_COUNT_SIGNIFICANCE = 11  # One count must stand this many deviations above the rounding.
_MEAN_ROUNDING = 0.4  # A typical rounding error, as a share of its bound.


@functools.lru_cache(maxsize=1 << 16)
def _least_gain(n: int, m: int, nonzeros: int, doubtful: int) -> float:
    """A lower bound on ‖A(x - z)‖ / ‖x - z‖, for a fixed x and all z with that many non-zeros.

    The places of `doubtful` of them are free, so x - z lies in one of C(n, doubtful) subspaces of
    dimension d = nonzeros + 1. On each, a Gaussian m x d matrix has a singular value below s with
    probability under (s√m)^q / q!, q = m - d + 1 (Chen and Dongarra, 2005). Sum over subspaces.
    """
    spare = m - nonzeros
    if spare < 1:
        return 0.0
    places = n - nonzeros + doubtful
    choices = math.lgamma(places + 1) - math.lgamma(doubtful + 1) - math.lgamma(n - nonzeros + 1)
    return math.exp((math.lgamma(spare + 1) + _LOG_RISK - choices) / spare) / math.sqrt(m * n)


def bound_norm(n: int, m: int, projected_norm: float) -> float:
    """A bound on ‖x‖ from one on ‖Ax‖, for any one x, sparse or not."""
    return projected_norm if m == n else projected_norm / _least_gain(n, m, 0, 0)


def error_bounds(problem: Problem, x: Array, residual: Array) -> Array:
    """Per row, a bound on the distance of x from the original; infinite where x is too dense."""
    n, m = problem.operator.n, problem.operator.m
    distance = residual + problem.noise  # At least ‖A(x - original)‖.
    if m == n:
        return np.asarray(distance)

    def bounds(doubtful: Array) -> Array:
        pairs = zip(nonzeros.tolist(), doubtful.tolist(), strict=True)
        with np.errstate(divide="ignore", over="ignore"):
            return np.asarray(distance / np.array([_least_gain(n, m, *pair) for pair in pairs]))

    nonzeros = row_counts(x != 0)
    bound = bounds(nonzeros)
    # Entries that the original lacks have a norm within the bound, so only the few smallest can
    # be such. The rest were not picked by chance, which tightens the bound in turn.
    largest = np.sort(np.square(x, dtype=np.float32), axis=1)[:, n - nonzeros.max(initial=0) :]
    norms = np.sqrt(np.cumsum(largest, axis=1))
    for _ in range(_REFINEMENTS):
        certain = np.minimum(row_counts(norms > bound[:, None]), nonzeros)
        bound = np.minimum(bound, bounds(nonzeros - certain))
    return np.where(bound <= row_norms(x) / 2, bound, np.inf)


def counts_are_exact(
    problem: Problem, x: Array, residual: Array, count: Array, steps: Array | None
) -> Array:
    """Whether sparse rows of whole counts are the original: they fit, and no count can be hidden.

    `residual` is y - Ax, and `count` the size of one count in each row's scale. `steps` are those
    to which y was rounded, or None if the noise could be of any kind.
    """
    size = row_norms(residual)
    exact = size + problem.noise < _shortest_column(problem) * count
    if steps is not None and not exact.all():
        exact |= _count_would_show(problem, x, residual, count)
        exact |= _count_would_round_apart(problem, residual, count, steps)
    return np.asarray(exact & problem.fits(size))


def _count_would_show(problem: Problem, x: Array, residual: Array, count: Array) -> Array:
    """Whether whole counts are exact, if the noise is rounding.

    Rounding is spread over all components, while a wrong count lies along its own column, where Aᵀ
    shows it long before the residual's norm does.
    """
    column = _shortest_column(problem)
    spread = np.maximum(row_norms(residual), _MEAN_ROUNDING * (problem.noise - problem.rounding))
    visible = count * column * math.sqrt(problem.operator.m) > _COUNT_SIGNIFICANCE * spread
    unseen = np.abs(problem.operator.adjoint(residual)).max(axis=1) < count * column**2 / 2
    # Arithmetic on a huge count does err along its column.
    modest = np.abs(x).max(axis=1) * problem.rounding < count
    return np.asarray(visible & unseen & modest)


def _count_would_round_apart(
    problem: Problem, residual: Array, count: Array, steps: Array
) -> Array:
    """Whether whole counts are exact, if y was rounded to these steps.

    They must round to y in every component, and it must be unlikely that they still would with any
    one count changed.
    """
    n, m = problem.operator.n, problem.operator.m
    reach = steps / 2 + 2 * problem.rounding / math.sqrt(m)
    # A count moves a component by about 1/√n. From a random place within ±reach, it stays
    # within with a probability under 1 / (1 + move / (√(2π)·reach)).
    surprise = np.log1p(count[:, None] / (math.sqrt(2 * math.pi * n) * reach)).sum(axis=1)
    unlikely = surprise > math.log(2 * n) - _LOG_RISK
    return np.asarray((np.abs(residual) <= reach).all(axis=1) & unlikely)


def _shortest_column(problem: Problem) -> float:
    """A lower bound on the norms of A's columns, from Laurent and Massart's χ² tail."""
    n, m = problem.operator.n, problem.operator.m
    square = max(1 - 2 * math.sqrt((math.log(n) - _LOG_RISK) / m), 0) * m / n
    return 1.0 if m == n else max(math.sqrt(square), _least_gain(n, m, 0, 0) / n ** (1 / m))
