"""Random projections with orthonormal rows, which need a seed and no training."""

import re
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from featpress import _core
from featpress._arrays import (
    as_contiguous,
    as_count,
    as_csr,
    as_numeric,
    as_rows,
    resolve_threads,
    result_dtype,
)

if TYPE_CHECKING:
    from scipy.sparse import sparray, spmatrix

type Method = Literal["fast", "haar"]
type _Floats = NDArray[np.floating[Any]]

_CORE_INTEGERS = frozenset(map(np.dtype, ("u1", "u2", "u4", "i4", "i8")))
# Arrays that the core cannot read in place are converted this many values at a time.
_CHUNK_VALUES = 1 << 21


class OrthoProjection:
    """A random (n_components, n_features) matrix with orthonormal rows.

    The first four arguments name the same matrix on every machine and in every release.

    Args:
        n_features: The length of an input row, at most 2**48.
        n_components: The length of a projected row, at most `n_features` and 2**28.
        seed: Selects the matrix; from 0 to 2**64 - 1.
        method: "fast" stores no matrix and makes one pass over its input. "haar" is the dense
            matrix of orthonormalized Gaussian vectors. It takes 12 bytes per entry, and raises
            MemoryError before allocating if they are not available.
        threads: The maximum number of threads that build a "haar" matrix.
    """

    __slots__ = ("__weakref__", "_core", "_shape")

    def __init__(
        self,
        n_features: int,
        n_components: int,
        seed: int = 0,
        method: Method = "fast",
        *,
        threads: int | None = None,
    ) -> None:
        if method not in ("fast", "haar"):
            raise ValueError(f"method must be 'fast' or 'haar', got {method!r}")
        self._core = _core.OrthoProjection(
            as_count(n_features, "n_features", 1),
            as_count(n_components, "n_components", 1),
            as_count(seed, "seed"),
            method == "haar",
            resolve_threads(threads),
        )
        self._shape = self._core.n_components, self._core.n_features

    @classmethod
    def _wrap(cls, core: _core.OrthoProjection) -> Self:
        projection = cls.__new__(cls)
        projection._core = core
        projection._shape = core.n_components, core.n_features
        return projection

    @property
    def n_features(self) -> int:
        """The length of an input row."""
        return self._shape[1]

    @property
    def n_components(self) -> int:
        """The length of a projected row."""
        return self._shape[0]

    @property
    def seed(self) -> int:
        """With the shape and the method, it determines the matrix."""
        return self._core.seed

    @property
    def method(self) -> Method:
        """The kind of matrix."""
        return self._core.method

    def transform(
        self,
        X: ArrayLike | sparray | spmatrix,
        *,
        out: _Floats | None = None,
        threads: int | None = None,
    ) -> _Floats:
        """Project rows. float64 gives float64, and every other dtype float32.

        Args:
            X: One row, (n_features,), or many, (rows, n_features), dense or SciPy sparse. NaN or
                infinity raises ValueError, which names the row.
            out: A C-ordered array of the result's shape and dtype, to fill and return.
            threads: The maximum number of threads.
        """
        if out is None and threads in (None, 1):
            small = self._core.transform_small(X)
            if small is not None:
                return small
        # A sparse matrix can only exist once its module is loaded.
        if (sparse := sys.modules.get("scipy.sparse")) and sparse.issparse(X):
            return self._transform_sparse(X, out, resolve_threads(threads))
        array = as_numeric(X, "X")  # type: ignore[arg-type]
        dtype = array.dtype if array.dtype in _CORE_INTEGERS else result_dtype(array.dtype)
        shape = self._shape[::-1]
        return _map_rows(self._core.transform, array, "X", dtype, shape, out, threads)

    def adjoint(
        self, Y: ArrayLike, *, out: _Floats | None = None, threads: int | None = None
    ) -> _Floats:
        """Multiply by the transpose: the shortest rows whose projections are `Y`.

        Args:
            Y: One row, (n_components,), or many. float64 gives float64, and all else float32.
            out: A C-ordered array of the result's shape and dtype, to fill and return.
            threads: The maximum number of threads.
        """
        if out is None and threads in (None, 1):
            small = self._core.adjoint_small(Y)
            if small is not None:
                return small
        array = as_numeric(Y, "Y")
        dtype = result_dtype(array.dtype)
        return _map_rows(self._core.adjoint, array, "Y", dtype, self._shape, out, threads)

    def matrix(self, *, threads: int | None = None) -> NDArray[np.float64]:
        """A new (n_components, n_features) array that holds the matrix."""
        return self._core.matrix(resolve_threads(threads))

    def _transform_sparse(self, X: Any, out: _Floats | None, threads: int) -> _Floats:
        if X.ndim > 2 or X.shape[-1] != self.n_features:
            raise ValueError(f"X must have shape (rows, {self.n_features}), got {X.shape}")
        rows = as_csr(X)
        values = as_numeric(rows.data, "X")
        dtype = result_dtype(values.dtype)
        index = np.int32 if rows.indices.dtype == rows.indptr.dtype == np.int32 else np.int64
        out = _output(out, (*X.shape[:-1], self.n_components), dtype, values)
        self._core.transform_sparse(
            as_contiguous(values, dtype),
            as_contiguous(rows.indices, index),
            as_contiguous(rows.indptr, index),
            out.reshape(-1, self.n_components),
            threads,
        )
        return out

    def _settings(self) -> tuple[int, int, int, Method]:
        return self.n_features, self.n_components, self.seed, self.method

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, OrthoProjection):
            return NotImplemented
        return self._settings() == other._settings()

    def __hash__(self) -> int:
        return hash(self._settings())

    def __reduce__(self) -> tuple[type[Self], tuple[int, int, int, Method]]:
        return type(self), self._settings()

    def __deepcopy__(self, memo: object) -> Self:
        return self  # It never changes, and "haar" is slow to build again.

    def __repr__(self) -> str:
        return "OrthoProjection({}, {}, seed={}, method={!r})".format(*self._settings())


def core_of(projection: OrthoProjection) -> _core.OrthoProjection:
    """The core object of an argument that must be a projection."""
    if not isinstance(projection, OrthoProjection):
        raise ValueError(f"projection must be an OrthoProjection, got {projection!r}")
    return projection._core


def _output(
    out: _Floats | None, shape: tuple[int, ...], dtype: np.dtype[Any], source: NDArray[Any]
) -> _Floats:
    if out is None:
        return np.empty(shape, dtype)
    fits = isinstance(out, np.ndarray) and out.shape == shape and out.dtype == dtype
    if not (fits and out.flags.carray):
        raise ValueError(f"out must be a writable, C-ordered {dtype} array of shape {shape}")
    if np.may_share_memory(out, source):
        raise ValueError("out must not overlap the input")
    return out


def _map_rows(
    call: Callable[[NDArray[Any], _Floats, int], None],
    array: NDArray[Any],
    name: str,
    dtype: np.dtype[Any],
    widths: tuple[int, int],
    out: _Floats | None,
    threads: int | None,
) -> _Floats:
    """Pass the rows of `array` to `call` as clean `dtype`, never copying more than a chunk."""
    rows = as_rows(array, name, widths[0])
    shape = widths[1:] if array.shape == widths[:1] else (len(rows), widths[1])
    out = _output(out, shape, result_dtype(dtype), array)
    results = out.reshape(-1, widths[1])
    threads = resolve_threads(threads)
    if rows.dtype == dtype and rows.flags.c_contiguous and rows.flags.aligned:
        call(rows, results, threads)
        return out
    step = max(1, _CHUNK_VALUES // widths[0])
    for first in range(0, len(rows), step):
        chunk = slice(first, first + step)
        clean = as_contiguous(rows[chunk], dtype)
        try:
            call(clean, results[chunk], threads)
        except ValueError as error:
            # The core counted from the start of the chunk.
            before, row, after = re.split(r"(?<=row )(\d+)", str(error), maxsplit=1)
            raise ValueError(f"{before}{first + int(row)}{after}") from None
    return out
