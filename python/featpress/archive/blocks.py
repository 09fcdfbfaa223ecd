"""The type and shape of an archive's rows, and how they are cut into blocks."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from featpress._core import RowLayout
from featpress._extras import require

# In the order of the core's ElementType.
_ELEMENT_TYPES = (
    *("bool", "uint8", "uint16", "uint32", "uint64", "int8", "int16", "int32", "int64"),
    *("float16", "float32", "float64", "bfloat16", "float128"),
)


def get_element_type(dtype: np.dtype[Any]) -> int:
    """The core's number for `dtype`, in either byte order."""
    return _ELEMENT_TYPES.index(dtype.name)


def get_dtype(element_type: int, is_big_endian: bool = False) -> np.dtype[Any]:
    """The inverse of `get_element_type`."""
    name = _ELEMENT_TYPES[element_type]
    dtype = np.dtype(require("ml_dtypes").bfloat16 if name == "bfloat16" else name)
    return dtype.newbyteorder(">") if is_big_endian else dtype


def view_bytes(rows: NDArray[Any]) -> NDArray[np.uint8]:
    """`rows` as flat bytes in row-major order: a view if they are contiguous."""
    return np.ascontiguousarray(rows).reshape(-1).view(np.uint8)


@dataclass(frozen=True)
class Layout:
    """The coded descriptors of a source, as one (rows, columns) array."""

    rows: int = 0
    columns: int = 0
    dtype: np.dtype[Any] = np.dtype(np.float32)  # noqa: RUF009 (dtypes are immutable)
    norm: float | None = None  # the length of a row, if its tool expects one

    @property
    def row_size(self) -> int:
        """The bytes of one row."""
        return self.columns * self.dtype.itemsize

    def allocate_rows(self, row_count: int) -> NDArray[Any]:
        """An uninitialized array of `row_count` rows, in native byte order."""
        dtype = self.dtype if self.dtype.isnative else self.dtype.newbyteorder()
        return np.empty((row_count, self.columns), dtype)

    def to_core(self) -> RowLayout:
        """The core's form, which has no row count and no byte order."""
        return RowLayout(get_element_type(self.dtype), self.columns, self.norm or 0)


def split_rows(rows: NDArray[Any], row_count: int) -> Iterator[NDArray[Any]]:
    """Views of `rows`, `row_count` at a time."""
    return (rows[start : start + row_count] for start in range(0, len(rows), row_count))


def group_into_ranges(row_indices: NDArray[np.int64]) -> NDArray[np.int64]:
    """Runs of consecutive `row_indices`, as rows (first, count)."""
    starts = np.flatnonzero(np.diff(row_indices, prepend=row_indices[:1]) != 1)
    return np.column_stack([row_indices[starts], np.diff(starts, append=len(row_indices))])


class RowReader:
    """Reads a sequence of arrays in pieces of any other length."""

    def __init__(self, chunks: Iterable[NDArray[Any]], layout: Layout) -> None:
        self.layout = layout
        self.remaining = layout.rows
        self._chunks = iter(chunks)
        self._rest = layout.allocate_rows(0)

    def take(self, count: int) -> NDArray[Any]:
        """The next `count` rows."""
        if not 0 <= count <= self.remaining:
            raise ValueError(f"{count} rows are requested, but only {self.remaining} are left")
        self.remaining -= count
        pieces = []
        while count > len(self._rest):
            if len(self._rest):
                pieces.append(self._rest)
                count -= len(self._rest)
            if (chunk := next(self._chunks, None)) is None:
                raise ValueError("the source has fewer rows than it had when it was opened")
            self._rest = chunk
        last, self._rest = self._rest[:count], self._rest[count:]
        return np.concatenate([*pieces, last]) if pieces else last

    def pieces(self, count: int) -> Iterator[NDArray[Any]]:
        """All remaining rows, `count` at a time."""
        while self.remaining:
            yield self.take(min(count, self.remaining))
