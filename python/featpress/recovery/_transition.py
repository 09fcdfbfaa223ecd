"""Where ℓ¹ recovery starts to work: the Donoho-Tanner phase transition.

Recovery succeeds when m exceeds the statistical dimension of the ℓ¹ norm's descent cone, give or
take a few standard deviations (Amelunxen, Lotz, McCoy and Tropp, "Living on the edge", 2014).
"""

import bisect
import functools
import math
from typing import NamedTuple

from featpress._arrays import as_count

# Iterations and the gain on rounding errors both grow without bound at the transition itself.
_HEADROOM = 1.25
_PLANNED_DEVIATIONS = 4.5


class Transition(NamedTuple):
    components: float  # The m at which half of all seeds succeed.
    deviation: float  # The standard deviation, over seeds, of the least m that succeeds.
    threshold: float  # The best soft threshold there, in standard deviations of the error.


def _tail_moments(threshold: float) -> tuple[float, float, float]:
    """The first, second and fourth moments of max(g - threshold, 0), g standard normal."""
    square = threshold**2
    tail = math.erfc(threshold / math.sqrt(2)) / 2
    density = math.exp(-square / 2) / math.sqrt(2 * math.pi)
    return (
        density - threshold * tail,
        (1 + square) * tail - threshold * density,
        (3 + 6 * square + square**2) * tail - (5 + square) * threshold * density,
    )


def transition(n_features: int, nonzeros: int, nonnegative: bool) -> Transition:
    sides = 1 if nonnegative else 2
    zeros = n_features - nonzeros
    low, threshold = 0.0, 10.0
    for _ in range(40):
        middle = (low + threshold) / 2
        if nonzeros * middle < zeros * sides * _tail_moments(middle)[0]:
            low = middle
        else:
            threshold = middle
    _, second, fourth = (sides * moment for moment in _tail_moments(threshold))
    components = nonzeros * (1 + threshold**2) + zeros * second
    variance = nonzeros * (2 + 4 * threshold**2) + zeros * (fourth - second**2) - 2 * components
    return Transition(components, math.sqrt(max(variance, 0)), threshold)


@functools.lru_cache(maxsize=256)
def most_nonzeros(n_features: int, n_components: int, nonnegative: bool, deviations: float) -> int:
    """The most non-zeros whose transition lies that many standard deviations below m."""

    def needed(nonzeros: int) -> float:
        edge = transition(n_features, nonzeros, nonnegative)
        return edge.components + deviations * edge.deviation

    return bisect.bisect_right(range(1, n_components), float(n_components), key=needed)


def components_needed(n_features: int, nonzeros: int, nonnegative: bool = False) -> int:
    """How many components let `recover` find a vector with at most `nonzeros` non-zeros.

    This is the phase transition plus a margin: a quarter more, or 4.5 standard deviations where
    that is larger, as it is for small problems. It is at most `n_features`, where any vector comes
    back.

    Args:
        n_features: The length of the vectors.
        nonzeros: The most non-zero entries in any of them.
        nonnegative: They have no negative entry. Pass True only if `recover` will get it too.
    """
    n_features = as_count(n_features, "n_features", 1)
    nonzeros = as_count(nonzeros, "nonzeros")
    if nonzeros > n_features:
        raise ValueError(f"nonzeros must be at most n_features, {n_features}, got {nonzeros}")
    edge = transition(n_features, nonzeros, nonnegative)
    needed = max(
        _HEADROOM * edge.components, edge.components + _PLANNED_DEVIATIONS * edge.deviation
    )
    return max(1, min(n_features, math.ceil(needed)))
