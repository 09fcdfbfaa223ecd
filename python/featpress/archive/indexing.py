"""NumPy's indexing for a matrix whose rows are read on demand.

Only the index on the row axis is interpreted here: it selects the rows to read, and is replaced by
an equivalent index into those rows. NumPy then applies the whole key.
"""

import operator
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

_MAX_VALUES_PER_READ = 1 << 22  # when only some columns are requested

type RowIndices = range | NDArray[np.int64]


def apply_index(
    key: Any, shape: tuple[int, int], read_rows: Callable[[RowIndices], NDArray[Any]]
) -> Any:
    """`matrix[key]` for a matrix of `shape`, where `read_rows(indices)` is `matrix[indices]`."""
    items = [_normalize(item) for item in (key if isinstance(key, tuple) else (key,))]
    all_rows = range(shape[0])
    if [item is Ellipsis for item in items] == [True, False] and _count_axes(items[1]) == 1:
        items[0] = slice(None)
    position = _find_row_index(items)
    if position is None:
        return read_rows(all_rows)[*items]

    item = items[position]
    if isinstance(item, slice):
        indices, items[position] = all_rows[item], slice(None)
        step = _MAX_VALUES_PER_READ // max(shape[1], 1) + 1
        if list(map(_count_axes, items)) != [1, 1] or len(indices) <= step:
            return read_rows(indices)[*items]
        parts = (indices[start : start + step] for start in range(0, len(indices), step))
        return np.concatenate([read_rows(part)[*items].copy() for part in parts])
    if isinstance(item, int):
        _check_bounds(item, shape[0])
        items[position] = 0
        return read_rows(all_rows[item:][:1])[*items]
    if item.dtype == np.bool and item.ndim > 1:
        if item.shape != shape:
            raise IndexError(f"a mask of shape {item.shape} does not match the shape {shape}")
        row_indices = np.flatnonzero(item.any(axis=1))
        items[position] = item[row_indices]
        return read_rows(row_indices)[*items]
    row_indices = as_row_indices(item, shape[0])
    if len(items) == 1:
        return read_rows(row_indices.ravel()).reshape(*row_indices.shape, shape[1])
    distinct, items[position] = np.unique_inverse(row_indices)
    return read_rows(distinct)[*items]


def as_row_indices(key: ArrayLike, row_count: int) -> NDArray[np.int64]:
    """Integers, which may be negative, or a mask of `row_count`, as indices from 0."""
    indices = np.asarray(key)
    if indices.dtype == np.bool and indices.shape == (row_count,):
        return np.flatnonzero(indices)
    if indices.size and indices.dtype.kind not in "iu":
        raise IndexError(
            f"rows must be integers or a mask of {row_count}, "
            f"got {indices.dtype} of shape {indices.shape}"
        )
    for index in (indices.min(), indices.max()) if indices.size else ():
        _check_bounds(int(index), row_count)
    return indices.astype(np.int64) % max(row_count, 1)


def _check_bounds(index: int, row_count: int) -> None:
    if not -row_count <= index < row_count:
        raise IndexError(f"row {index} is out of range for {row_count} rows")


def _normalize(item: Any) -> Any:
    """An index as None, Ellipsis, a slice, an int or an array."""
    if item is None or item is Ellipsis or isinstance(item, slice):
        return item
    if not isinstance(item, bool | np.bool | np.ndarray):
        with suppress(TypeError):
            return operator.index(item)
    array = np.asarray(item)
    return array if array.size or isinstance(item, np.ndarray) else array.astype(np.intp)


def _count_axes(item: Any) -> int:
    if item is None or item is Ellipsis:
        return 0
    return item.ndim if isinstance(item, np.ndarray) and item.dtype == np.bool else 1


def _find_row_index(items: list[Any]) -> int | None:
    """The position of the index on the row axis, or None if all rows are selected implicitly."""
    for position, item in enumerate(items):
        if item is Ellipsis and sum(map(_count_axes, items)) < 2:
            return None
        if _count_axes(item):
            return position
    return None
