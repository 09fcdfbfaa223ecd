"""Recovers sparse vectors from their projections, and reports the rows that it cannot verify."""

import dataclasses
import math
import warnings
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from featpress._arrays import as_count, as_numeric, as_rows, resolve_threads, result_dtype
from featpress.projection import OrthoProjection
from featpress.recovery import _identify
from featpress.recovery._problem import Array, Basis, Operator, Problem, row_norms
from featpress.recovery._solver import Solver
from featpress.recovery._transition import components_needed as components_needed

DEFAULT_ITERATIONS = 20_000

# Entries of x in one block of rows. Its few float32 work arrays then stay in the L2 cache.
_BLOCK_ENTRIES = 1 << 16


class RecoveryWarning(UserWarning):
    """Some rows of a `Recovery` are not known to be the originals."""


@dataclasses.dataclass(frozen=True, eq=False)
class Recovery:
    """What `recover` found. Each field has an entry for each row, or is that entry for one row.

    Attributes:
        x: The answer. float64 if the measurements were, else float32.
        converged: The answer fits y and solves the minimization.
        identified: The answer is within `error_bound` of the original; with `integer`, equal to it.
        error_bound: A bound on ‖x - original‖, in the units of x. Infinite if none is known.
        residual: ‖y - Φ′x‖ / ‖y‖.
        iterations: Each is one `transform` and one `adjoint`.
    """

    x: Array
    converged: Any
    identified: Any
    error_bound: Any
    residual: Any
    iterations: Any


def recover(
    projection: OrthoProjection,
    Y: ArrayLike,
    nonnegative: bool = False,
    integer: bool = False,
    noise: float | None = None,
    basis: Basis | None = None,
    *,
    scale: ArrayLike | None = None,
    max_iterations: int = DEFAULT_ITERATIONS,
    threads: int | None = None,
) -> Recovery:
    """Find the vectors of least ℓ¹ norm that project to the rows of `Y`.

    This is equation (1) of Rahtu, Salo and Heikkilä. It gives the original back when that is sparse
    enough (see `components_needed`). Check `identified`: a `RecoveryWarning` counts the rows where
    it is false. Beyond the result, memory is a few MB, or a few dozen rows where those are longer.

    Args:
        projection: The projection that made `Y`.
        Y: One row or many, in the dtype in which they were stored. bfloat16 is read as float32,
            so pass `noise=2**-8` with it.
        nonnegative: The originals have no negative entries, so fewer components are needed.
        integer: The originals are whole numbers. The answers are too, and `identified` means exact.
        noise: A bound on each row's error, relative to ‖y‖. By default, the rounding of Y's dtype.
        basis: An orthogonal matrix or SciPy `LinearOperator` Ψ, for originals f = Ψx with x sparse.
            The result holds f. `nonnegative` and `integer` then describe x.
        scale: A factor for each row of `Y`, as `featpress project --dtype float16` stores it.
        max_iterations: The iteration limit for each row.
        threads: Rows are shared among them. The result does not depend on their number.
    """
    if not hasattr(projection, "adjoint"):
        raise ValueError(
            f"projection must be the OrthoProjection that made Y, got {type(projection).__name__}"
        )
    measured = as_numeric(Y, "Y")
    rows = as_rows(measured, "Y", projection.n_components)
    if noise is not None and not 0 <= noise < 1:
        raise ValueError(f"noise is relative to ‖y‖ and must be in [0, 1), got {noise}")
    scales = _as_scales(scale, len(rows))
    max_iterations = min(as_count(max_iterations, "max_iterations", 1), 2**62)
    blocks = _blocks(len(rows), projection.n_features)
    for block in blocks:
        finite = np.isfinite(rows[block]).all(axis=1)
        if not finite.all():
            raise ValueError(f"Y has NaN or infinity in row {block.start + finite.argmin()}")

    threads = resolve_threads(threads)
    workers = min(threads, len(blocks))
    operator = Operator(projection, basis, 1 if workers > 1 else threads)
    result = _empty_result(rows, projection.n_features)

    def solve(block: slice) -> None:
        is_nonzero = rows[block].any(axis=1)
        zero_indices = block.start + np.flatnonzero(~is_nonzero)
        result.error_bound[zero_indices] = bounds = _bound_zero_rows(
            rows.dtype, projection, scales[zero_indices]
        )
        if integer:  # Any other vector of integers has a norm of at least 1.
            result.identified[zero_indices] = bounds < 1
            result.error_bound[zero_indices[bounds < 1]] = 0
        row_indices = block.start + np.flatnonzero(is_nonzero)
        if not row_indices.size:
            return
        stored = rows[row_indices]
        problem, norms = _normalize(operator, stored, nonnegative, noise, max_iterations)
        solver = Solver(problem, any_original=integer)
        units = norms * scales[row_indices]
        x, bound = solver.x * units[:, None], solver.error_bound * units
        if integer:
            counts = np.rint(x) + 0.0  # Adding zero turns -0 into 0.
            bound += row_norms(counts - x)
            x = counts
        residual = problem.residuals(x / units[:, None])
        identified = np.isfinite(bound)
        if integer:
            steps = _steps(stored) / norms[:, None] if noise is None else None
            identified &= _identify.counts_are_exact(problem, solver.x, residual, 1 / units, steps)
            bound[identified] = 0
        x = operator.synthesize(x)
        lost = _beyond_range(x, result.x.dtype)
        identified[lost], bound[lost] = False, np.inf
        with np.errstate(over="ignore"):
            result.x[row_indices] = x
        result.converged[row_indices], result.identified[row_indices] = solver.converged, identified
        result.error_bound[row_indices], result.residual[row_indices] = bound, row_norms(residual)
        result.iterations[row_indices] = max_iterations - problem.budget

    if workers > 1:
        with ThreadPoolExecutor(workers) as pool:
            try:
                list(pool.map(solve, blocks))
            finally:
                operator.cancelled.set()  # Ctrl-C reaches only this thread.
    else:
        for block in blocks:
            solve(block)

    if missing := np.count_nonzero(~result.identified):
        message = f"{missing} of {len(rows)} rows were not identified as the original"
        warnings.warn(message, RecoveryWarning, stacklevel=2)
    if measured.ndim == 1 and len(rows) == 1:
        return Recovery(**{name: values[0] for name, values in vars(result).items()})
    return result


def _as_scales(scale: ArrayLike | None, count: int) -> Array:
    scales = as_numeric(1.0 if scale is None else scale, "scale").astype(np.float64).ravel()
    if scales.size not in (1, count) or not (np.isfinite(scales) & (scales > 0)).all():
        raise ValueError(f"scale must be one positive number, or one for each of {count} rows")
    return np.broadcast_to(scales, count)


def _blocks(count: int, n_features: int) -> list[slice]:
    size = max(1, _BLOCK_ENTRIES // n_features)
    return [slice(start, start + size) for start in range(0, count, size)]


def _empty_result(rows: Array, n_features: int) -> Recovery:
    """The result for rows of zeros."""
    count = len(rows)
    return Recovery(
        x=np.zeros((count, n_features), result_dtype(rows.dtype)),
        converged=np.ones(count, bool),
        identified=np.ones(count, bool),
        error_bound=np.zeros(count),
        residual=np.zeros(count),
        iterations=np.zeros(count, np.int64),
    )


def _bound_zero_rows(dtype: np.dtype[Any], projection: OrthoProjection, scales: Array) -> Array:
    """Per scale, a bound on the norm of an original whose projection rounded to zero in `dtype`."""
    m, n = projection.n_components, projection.n_features
    return np.asarray(scales * _identify.bound_norm(n, m, math.sqrt(m)) * _get_smallest_step(dtype))


def _get_smallest_step(dtype: np.dtype[Any]) -> float:
    return float(np.finfo(dtype.type).smallest_subnormal) if dtype.kind == "f" else 1.0


def _normalize(
    operator: Operator, rows: Array, nonnegative: bool, noise: float | None, max_iterations: int
) -> tuple[Problem, Array]:
    """The problem for rows that are not zero, and the norms that they were divided by."""
    y = rows.astype(np.float64)
    peaks = np.abs(y).max(axis=1)
    y /= peaks[:, None]  # So that no square overflows.
    norms = row_norms(y)
    y /= norms[:, None]
    norms *= peaks

    stored = np.finfo(rows.dtype.type if rows.dtype.kind == "f" else np.float64)
    computed = np.finfo(np.float64 if stored.bits >= 64 else np.float32)
    # A projection's rounding errors add up like a random walk over as many as m terms.
    rounding = float(computed.eps) * max(8, math.sqrt(operator.m) / 4) + operator.defect
    if noise is not None:
        bound = np.full(len(y), noise / (1 - noise))  # The ‖y‖ meant may be the true or the noisy.
    else:
        # Half a step: relative for normal numbers, absolute for subnormal ones and integers.
        step = _get_smallest_step(rows.dtype)
        relative = float(stored.eps) if stored.bits < 32 else 0.0
        bound = (relative + step * math.sqrt(operator.m) / norms) / 2
        bound[bound < rounding / 100] = 0
    budget = np.full(len(y), max_iterations)
    return Problem(operator, nonnegative, y, bound + rounding, rounding, budget), norms


def _beyond_range(x: Array, dtype: np.dtype[Any]) -> Array:
    """Which rows would overflow or underflow in `dtype`, as `scale` can make them."""
    peaks, limits = np.abs(x).max(axis=1), np.finfo(dtype)
    return np.asarray((peaks > limits.max) | ((peaks > 0) & (peaks < limits.tiny)))


def _steps(rows: Array) -> Array:
    """The distance from each value to the next that its dtype holds."""
    if rows.dtype.kind != "f":
        return np.ones(rows.shape)
    with np.errstate(over="ignore"):
        return np.spacing(np.abs(rows)).astype(np.float64)
