"""Dense or sparse rows, ids and metrics in the forms that Quantizer and Index pass to the core."""

import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Literal, get_args

import numpy as np
from numpy.typing import ArrayLike, NDArray

from featpress._arrays import as_contiguous, as_csr, as_numeric, as_unmasked, result_dtype
from featpress.neighbors import as_vectors

if TYPE_CHECKING:
    from scipy.sparse import sparray, spmatrix

type Rows = ArrayLike | sparray | spmatrix
type Ids = ArrayLike | Iterable[int] | Iterable[str]
type Metric = Literal["l2", "ip", "cosine"]
# An array, or a CSR matrix's values, columns, row starts and width.
type CoreRows = NDArray[Any] | tuple[NDArray[Any], NDArray[Any], NDArray[Any], int]
type CoreIds = NDArray[np.int64] | list[str]

METRICS: tuple[Metric, ...] = get_args(Metric.__value__)  # in the core's order

_CORE_DTYPES = (np.dtype(np.float32), np.dtype(np.uint8), np.dtype(np.float64))


def get_metric_index(metric: str) -> int:
    """The core's number for `metric`."""
    if metric not in METRICS:
        raise ValueError(f"metric must be 'l2', 'ip' or 'cosine', got {metric!r}")
    return METRICS.index(metric)


def is_sparse(values: object) -> bool:
    """True for a SciPy sparse matrix, which can exist only once that module is loaded."""
    return (sparse := sys.modules.get("scipy.sparse")) is not None and sparse.issparse(values)


def as_core_rows(values: Any, name: str, n_features: int | None = None) -> CoreRows:
    """`values` as rows that the core reads in place. One row may be 1-D if its width is known."""
    # A single query takes a few tens of microseconds, so its usual form skips the general route.
    if type(values) is np.ndarray and values.dtype in _CORE_DTYPES and values.flags.carray:
        if values.shape[1:] == (n_features,):
            return values
        if values.shape == (n_features,):
            return values[None]
    if not is_sparse(values):
        array = as_numeric(values, name)
        if n_features is None and array.ndim != 2:
            raise ValueError(f"{name} must have shape (rows, n_features), got {array.shape}")
        return as_vectors(array, name, n_features)
    if values.ndim > 2 or n_features not in (None, values.shape[-1]):
        raise ValueError(f"{name} must have shape (rows, {n_features}), got {values.shape}")
    rows = as_csr(values)
    data = as_numeric(rows.data, name)
    index_dtype = np.int32 if rows.indices.dtype == rows.indptr.dtype == np.int32 else np.int64
    return (
        as_contiguous(data, result_dtype(data.dtype)),
        as_contiguous(rows.indices, index_dtype),
        as_contiguous(rows.indptr, index_dtype),
        rows.shape[-1],
    )


def as_core_ids(ids: Any, name: str) -> CoreIds:
    """`ids` as an int64 array or a list of str. A scalar is one id."""
    if isinstance(ids, range):
        ids = np.arange(ids.start, ids.stop, ids.step)
    elif isinstance(ids, str | bytes | int | np.generic):
        ids = [ids]
    elif isinstance(ids, Iterable) and not hasattr(ids, "__array__"):
        ids = list(ids)
    # NumPy would turn [1, "a"] into strings, and drop a string's trailing NUL characters.
    if not isinstance(ids, list):
        array = as_unmasked(ids, name)
        if array.ndim > 1:
            raise ValueError(f"{name} must be one-dimensional, got shape {array.shape}")
        if array.dtype.kind in "iu" and (array.dtype != np.uint64 or (array < 2**63).all()):
            return as_contiguous(array.reshape(-1), np.int64)
        ids = array.reshape(-1).tolist()
    types = set(map(type, ids))
    if types and all(issubclass(kind, str) for kind in types):
        return list(ids)
    if all(issubclass(kind, int | np.integer) and kind is not bool for kind in types):
        try:
            return np.array(list(map(int, ids)), np.int64)
        except OverflowError:
            raise ValueError(f"{name} must fit in int64, got {max(ids, key=abs)}") from None
    names = ", ".join(sorted(kind.__name__ for kind in types))
    raise ValueError(f"{name} must be all integers or all strings, got {names}")
