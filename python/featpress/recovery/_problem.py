"""What the stages of recovery share: the operator, and a block of rows to solve."""

import dataclasses
import threading
from concurrent.futures import CancelledError
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from featpress._arrays import as_contiguous, as_numeric
from featpress.projection import OrthoProjection

if TYPE_CHECKING:
    from scipy.sparse.linalg import LinearOperator

type Array = NDArray[Any]
type Basis = ArrayLike | LinearOperator[Any]

TOLERANCE = 1e-6  # On the relative duality gap, and on the residual beyond the stored rounding.

# A basis that is orthogonal to float32 precision passes, and its defect counts as noise.
_MAX_BASIS_DEFECT = 1e-4


def row_dots(left: Array, right: Array) -> Array:
    return np.asarray(np.vecdot(left, right))


def row_norms(rows: Array) -> Array:
    return np.asarray(np.sqrt(row_dots(rows, rows)))


def row_counts(mask: Array) -> Array:
    # Eight times faster than count_nonzero along an axis, which widens every element.
    return np.asarray(np.bitwise_count(np.packbits(mask, axis=1)).sum(axis=1, dtype=np.int64))


class Operator:
    """A = Φ′Ψ, applied to rows in their own precision. Its rows are orthonormal."""

    def __init__(self, projection: OrthoProjection, basis: Basis | None, threads: int) -> None:
        self.n = projection.n_features
        self.m = projection.n_components
        self.cancelled = threading.Event()
        self._projection = projection
        self._threads = threads
        self._basis = None if basis is None else _as_operator(basis, self.n)
        self.defect = self._measure_defect()

    def forward(self, x: Array) -> Array:
        if self.cancelled.is_set():
            raise CancelledError
        return self._projection.transform(self.synthesize(x), threads=self._threads)

    def adjoint(self, y: Array) -> Array:
        return self._analyze(self._projection.adjoint(y, threads=self._threads))

    def synthesize(self, x: Array) -> Array:
        """f = Ψx for each row."""
        return x if self._basis is None else as_contiguous(self._basis.matmat(x.T).T, x.dtype)

    def _analyze(self, f: Array) -> Array:
        return f if self._basis is None else as_contiguous(self._basis.rmatmat(f.T).T, f.dtype)

    def _measure_defect(self) -> float:
        """The relative distance of ΨᵀΨ from the identity, on a random vector."""
        if self._basis is None:
            return 0.0
        probe = np.random.default_rng(0).standard_normal((1, self.n))
        try:
            back = self._analyze(self.synthesize(probe.copy()))
        except (NotImplementedError, TypeError) as error:
            raise ValueError("basis must define its transpose: give it an rmatvec") from error
        defect = float(np.linalg.norm(back - probe) / np.linalg.norm(probe))
        if not defect <= _MAX_BASIS_DEFECT:
            raise ValueError(f"basis must be orthogonal, but ΨᵀΨ is {defect:.2g} from the identity")
        return defect


def _as_operator(basis: Basis, n: int) -> LinearOperator[Any]:
    from scipy.sparse import issparse
    from scipy.sparse.linalg import LinearOperator, aslinearoperator

    matrix: Any = basis
    if not (isinstance(matrix, LinearOperator) or issparse(matrix)):
        matrix = as_numeric(matrix, "basis")
    if matrix.shape != (n, n) or np.dtype(matrix.dtype).kind == "c":
        raise ValueError(
            f"basis must be real with shape ({n}, {n}), got {matrix.dtype} {matrix.shape}"
        )
    operator: LinearOperator[Any] = aslinearoperator(matrix)
    return operator


@dataclasses.dataclass(frozen=True)
class Problem:
    """Rows to solve. Each is scaled to ‖y‖ = 1, which makes every tolerance relative."""

    operator: Operator
    nonnegative: bool
    y: Array  # (rows, m) float64.
    noise: Array  # Per row, a bound on ‖y - Ax‖ for the original x.
    rounding: float  # The part of `noise` that the projection's own arithmetic accounts for.
    budget: Array  # Per row, the iterations left.

    def __getitem__(self, rows: Array) -> Self:
        return dataclasses.replace(
            self, y=self.y[rows], noise=self.noise[rows], budget=self.budget[rows]
        )

    def __len__(self) -> int:
        return len(self.y)

    def magnitudes(self, x: Array) -> Array:
        """What a threshold is compared with: a negative entry never passes if x ≥ 0."""
        return x if self.nonnegative else np.abs(x)

    def residuals(self, x: Array) -> Array:
        return np.asarray(self.y - self.operator.forward(x))

    def fits(self, residual: Array) -> Array:
        """Whether each row's residual norm is explained by its noise."""
        return np.asarray(residual <= self.noise + max(TOLERANCE - self.rounding, 0))
