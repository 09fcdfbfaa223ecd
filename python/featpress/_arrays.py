"""Turn arguments as people pass them into the few forms that the core takes."""

import operator
import os
from collections.abc import Buffer
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from featpress import _core
from featpress._conversion import ACCEPTED_TYPES, convert_to_array, describe_type

_NATIVE_NUMERIC_DTYPES = frozenset(map(np.dtype, "?bBhHiIlLqQefd"))


def as_unmasked(values: ArrayLike, name: str) -> NDArray[Any]:
    """`values` as a plain array of any dtype, from any type that `convert_to_array` accepts.

    Masked and null values raise ValueError, and bfloat16 becomes float32.
    """
    return convert_to_array(values, name)


def as_numeric(values: ArrayLike, name: str) -> NDArray[Any]:
    """`as_unmasked`, for booleans, integers and real floats only."""
    if type(values) is np.ndarray and values.dtype in _NATIVE_NUMERIC_DTYPES:
        return values
    array = convert_to_array(values, name)
    if array.dtype.kind not in "biuf":
        raise ValueError(
            f"{name} must be a dense array of real numbers, got {describe_type(values)} with "
            f"dtype {array.dtype}; pass {ACCEPTED_TYPES}"
        )
    return array


def as_csr(matrix: Any) -> Any:
    """A SciPy sparse matrix as CSR, which keeps its values when converted to a float dtype.

    Duplicate integer entries add without wrapping around, and duplicate True entries give 1.
    """
    if matrix.format == "coo" and matrix.dtype.kind in "iu" and not matrix.has_canonical_format:
        # tocsr would sum the duplicates in the matrix's own dtype.
        data = matrix.data.astype(np.int64) if matrix.dtype.itemsize < 8 else matrix.data
        matrix = type(matrix)((data, matrix.coords), shape=matrix.shape)
    rows = matrix.tocsr()
    if rows.dtype == bool and not rows.has_canonical_format:
        rows = rows.copy()
        rows.sum_duplicates()
    return rows


def as_contiguous(array: NDArray[Any], dtype: DTypeLike) -> NDArray[Any]:
    """`array` as aligned, C-ordered, native `dtype`, copied only if it is not that already."""
    clean = np.asarray(array, dtype, order="C")
    return clean if clean.flags.aligned else clean.copy()


def as_rows(values: ArrayLike, name: str, width: int | None = None) -> NDArray[Any]:
    """`values` as a 2-D array of its own dtype and layout.

    Where `width` is known, a 1-D array is one row, and an empty list is none.
    """
    array = as_numeric(values, name)
    shape = array.shape
    if array.ndim == 1 and width is not None:
        array = array[None] if array.size else array.reshape(0, width)
    if array.ndim != 2 or width not in (None, array.shape[1]):
        raise ValueError(f"{name} must have shape (rows, {width or 'columns'}), got {shape}")
    return array


def as_descriptors(values: ArrayLike, name: str, width: int | None = None) -> NDArray[Any]:
    """`as_rows`, made clean: uint8 stays uint8 and all else becomes float32."""
    array = as_rows(values, name, width)
    if array.dtype in (np.uint8, np.float32):
        return as_contiguous(array, array.dtype)
    try:
        with np.errstate(over="raise"):
            return as_contiguous(array, np.float32)
    except FloatingPointError:
        row = (np.abs(array) > np.finfo(np.float32).max).any(axis=1).argmax()
        raise ValueError(f"{name} has a value too large for float32 in row {row}") from None


def as_bytes(data: Buffer) -> bytes:
    """`data` as bytes, copied only if it is not that already."""
    return data if isinstance(data, bytes) else bytes(memoryview(data))


def result_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The type of a projection or recovery: float64 for float64, and float32 for all else."""
    return np.dtype(np.float64 if dtype.char == "d" else np.float32)


def as_count(value: int, name: str, minimum: int = 0) -> int:
    """`value` as a Python integer that fits the core's unsigned 64 bits."""
    try:
        count = operator.index(value)
    except TypeError:
        raise ValueError(f"{name} must be an integer, got {value!r}") from None
    if count < minimum:
        raise ValueError(f"{name} must be at least {minimum}, got {count}")
    if count >= 2**64:
        raise ValueError(f"{name} must be below 2**64, got {count}")
    return count


def resolve_threads(threads: int | None) -> int:
    """`threads`, or by default OMP_NUM_THREADS where it is set, else the cores that the
    affinity mask and the cgroup's CPU quota allow.
    """
    if threads is None:
        # OpenMP allows a list, one count for each level of nesting.
        setting = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
        threads = (setting.isdecimal() and int(setting)) or _core.count_usable_cores()
    return min(as_count(threads, "threads", 1), 1024)
