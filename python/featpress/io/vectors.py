"""Binary vector files: npy, TEXMEX's fvecs family and big-ann-benchmarks' fbin family."""

import os
import re
import struct
import tokenize
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any, BinaryIO, NamedTuple, Self

import numpy as np
from numpy.lib import format as npy
from numpy.typing import ArrayLike, DTypeLike, NDArray

from featpress._arrays import as_numeric
from featpress._core import FormatError
from featpress._files import StrPath, atomic_output, check_not_lfs_pointer
from featpress.io.reader import (
    Chunks,
    VectorReader,
    as_native,
    get_chunk_rows,
    is_real,
    make_missing_error,
    parse_dtype,
)

# TEXMEX files start every row with its length; big-ann files start with the shape.
_PREFIXED = {"fvecs": "<f4", "bvecs": "u1", "ivecs": "<i4"}
_HEADED = {"fbin": "<f4", "f16bin": "<f2", "u8bin": "u1", "i8bin": "i1", "ibin": "<i4"}
VECTOR_FORMATS = ("npy", *_PREFIXED, *_HEADED)
UNTYPED_FORMAT = "bin"  # fbin's header, with a dtype that the caller states

_SHAPE_HEADER = struct.Struct("<II")
_CROP_SUFFIX = re.compile(r"\.crop_nb_(\d+)$", re.IGNORECASE)
_DTYPES_BY_SIZE = {
    1: "uint8 or int8",
    2: "float16 or bfloat16",
    4: "float32 or int32",
    8: "float64",
}
_SIGNATURES = {
    b"\x93NUMPY": "an npy file",
    b"PK\x03\x04": "an npz file",
    b"\x89HDF": "an HDF5 file",
    b"SQLite f": "an SQLite database",
    b"PAR1": "a Parquet file",
}


def get_suffix(path: StrPath) -> str:
    """The lowercase suffix of `path`, before big-ann-benchmarks' `.crop_nb_N` if it has that."""
    return Path(_CROP_SUFFIX.sub("", Path(path).name)).suffix.lower()


def vector_format(path: StrPath) -> str | None:
    """The member of `VECTOR_FORMATS` that the suffix of `path` names, or None."""
    name = get_suffix(path)[1:]
    return name if name in VECTOR_FORMATS else None


def format_dtype(format: str, dtype: DTypeLike) -> np.dtype[Any]:
    """The type in which `format` stores values of `dtype`."""
    stored = np.dtype((_PREFIXED | _HEADED).get(format, dtype))
    if format == "npy":  # Its header cannot name bfloat16.
        return np.dtype(np.float32) if stored.name == "bfloat16" else stored
    return stored.newbyteorder("<")


def _require_format(path: StrPath) -> str:
    if format := vector_format(path):
        return format
    raise ValueError(f"{path}: the name must end in .{', .'.join(VECTOR_FORMATS)}")


@dataclass(frozen=True)
class RowLayout:
    """Where the rows lie in a file."""

    rows: int
    columns: int
    dtype: np.dtype[Any]
    start: int = 0  # bytes before the first row
    prefix: int = 0  # bytes before each row
    fortran: bool = False

    @property
    def row_bytes(self) -> int:
        return self.prefix + self.columns * self.dtype.itemsize

    @property
    def end(self) -> int:
        """The offset after the last row."""
        return self.start + self.rows * self.row_bytes


class Region(NamedTuple):
    """`size` bytes at `offset` that are not rows: a header, or values of `item_size` bytes."""

    offset: int
    size: int
    item_size: int = 1


def read_npy_header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    """The claimed shape, Fortran order and type of the npy file that starts at byte 0."""
    try:
        if npy.read_magic(file) == (1, 0):
            return npy.read_array_header_1_0(file)
        # NumPy would allocate a header of the claimed length before looking at it.
        if int.from_bytes(file.read(4), "little") > 0xFFFF:
            raise ValueError("it claims more than 64 kB")
        file.seek(npy.MAGIC_LEN)
        return npy.read_array_header_2_0(file)
    except (ValueError, TypeError, LookupError, SyntaxError, tokenize.TokenError) as error:
        raise FormatError(f"the header at byte 0 is not valid: {error}") from error


def _parse_header(file: BinaryIO, format: str, size: int) -> RowLayout:
    """The layout that the header of a file of `size` bytes claims. A .bin file counts as uint8."""
    file.seek(0)
    if format == "npy":
        shape, fortran, dtype = read_npy_header(file)
        if dtype.kind not in "biuf":
            raise FormatError(f"it holds {dtype}, not real numbers")
        if len(shape) != 2 or not all(0 <= length < 2**48 for length in shape):
            raise FormatError(f"it holds an array of shape {shape}, not rows of vectors")
        layout = RowLayout(int(shape[0]), int(shape[1]), dtype, file.tell(), fortran=fortran)
    elif size < (4 if format in _PREFIXED else _SHAPE_HEADER.size):
        raise FormatError(f"the file ends at byte {size}, inside its header")
    elif format in _PREFIXED:
        (columns,) = struct.unpack("<i", file.read(4))
        dtype = np.dtype(_PREFIXED[format])
        rows = -(-size // (4 + max(columns, 0) * dtype.itemsize))
        layout = RowLayout(rows, columns, dtype, prefix=4)
    else:
        rows, columns = _SHAPE_HEADER.unpack(file.read(_SHAPE_HEADER.size))
        layout = RowLayout(rows, columns, format_dtype(format, np.uint8), _SHAPE_HEADER.size)
    if layout.columns <= 0:
        offset = 4 if layout.start == _SHAPE_HEADER.size else 0
        raise FormatError(f"the row length at byte {offset} is {layout.columns}, not positive")
    return layout


def _check_size(layout: RowLayout, size: int) -> None:
    if layout.end == size:
        return
    problem = (
        f"{layout.rows} rows of {layout.columns} {layout.dtype.name} take "
        f"{layout.end} bytes, but the file ends at byte {size}"
    )
    if layout.start <= size < layout.end and not layout.fortran:
        row = (size - layout.start) // layout.row_bytes
        problem += f": row {row}, at byte {layout.start + row * layout.row_bytes}, is truncated"
    raise FormatError(problem)


def _describe_content(file: BinaryIO, named_format: str, size: int) -> str:
    """A hint for an error message: what the content looks like, if not what its name says."""
    file.seek(0)
    head = file.read(8)
    for signature, description in _SIGNATURES.items():
        if head.startswith(signature):
            return "" if named_format in description.split() else f"; it looks like {description}"
    names = [name for name in (*_PREFIXED, *_HEADED) if name != named_format]
    matching = [name for name in names if _matches_format(file, name, size)]
    return f"; it looks like {' or '.join(matching)}" if matching else ""


def _matches_format(file: BinaryIO, format: str, size: int) -> bool:
    try:
        layout = _parse_header(file, format, size)
        _check_size(layout, size)
    except FormatError:
        return False
    for row in (1, layout.rows - 1) if layout.prefix and layout.rows > 1 else ():
        file.seek(row * layout.row_bytes)
        if file.read(4) != struct.pack("<i", layout.columns):
            return False
    return True


class VectorFile(VectorReader):
    """The open file at `path`, whose rows lie at fixed offsets.

    `column` is "neighbors" (the default) or "distances" for a ground-truth .ibin file. `dtype` is
    the type of a .bin file's values. `regions` lists the bytes that are not rows, in file order.
    """

    regions: list[Region]

    def __init__(
        self, path: StrPath, column: str | None = None, dtype: DTypeLike | None = None
    ) -> None:
        super().__init__(Path(path))
        check_not_lfs_pointer(path)
        self._file = self.path.open("rb")
        try:
            self._size = os.fstat(self._file.fileno()).st_size
            self.layout = self._read_layout(column, dtype)
        except FormatError as error:
            with self._file:
                raise self._make_format_error(str(error)) from None
        except BaseException:
            self.close()
            raise
        self.shape = (self.layout.rows, self.layout.columns)
        self.dtype = self.layout.dtype
        self.fortran = self.layout.fortran

    def close(self) -> None:
        self._file.close()

    def reopen(self) -> Self:
        self._file = self.path.open("rb")
        return self

    def read(self, start: int = 0, stop: int | None = None) -> NDArray[Any]:
        """Rows `start` to `stop`, which count as in a slice. No other rows are read."""
        return self._read_rows(self.layout, range(len(self))[start:stop])

    def chunks(self, rows: int | None = None) -> Chunks:
        """All rows in order, `rows` at a time (by default about 4 MB)."""
        step = rows or get_chunk_rows(self.shape[1], self.dtype)
        for start in range(0, len(self), step):
            yield self.read(start, start + step)

    def _read_chunks(self) -> Chunks:
        return self.chunks()

    def read_bytes(self, offset: int, size: int) -> NDArray[np.uint8]:
        """`size` bytes of the file from `offset`."""
        data = np.empty(size, np.uint8)
        self._read_into(data, offset)
        return data

    def _read_layout(self, column: str | None, dtype: DTypeLike | None) -> RowLayout:
        """Set `format` and `regions`, and check the header against the file's size."""
        is_untyped = get_suffix(self.path) == f".{UNTYPED_FORMAT}"
        self.format = UNTYPED_FORMAT if is_untyped else _require_format(self.path)
        layout = _parse_header(self._file, self.format, self._size)
        if (crop := _CROP_SUFFIX.search(self.path.name)) and layout.start == _SHAPE_HEADER.size:
            # A cropped download may still have the header of the whole set.
            layout = replace(layout, rows=min(layout.rows, int(crop[1])))
        if is_untyped:
            layout = replace(layout, dtype=self._require_dtype(layout, dtype))
        self.regions = [Region(0, layout.start)]
        data_size = layout.end - layout.start
        is_ibin = layout.dtype == "<i4" and layout.start == _SHAPE_HEADER.size
        if is_ibin and data_size and self._size == layout.end + data_size:
            return self._select_ground_truth(layout, column)
        _check_size(layout, self._size)
        if column is not None:
            raise make_missing_error(self.path, "column", column, ())
        return layout

    def _require_dtype(self, layout: RowLayout, dtype: DTypeLike | None) -> np.dtype[Any]:
        if dtype is not None:
            return format_dtype(UNTYPED_FORMAT, parse_dtype(dtype))
        item_size, remainder = divmod(self._size - layout.start, layout.rows * layout.columns or 1)
        if layout.rows and (remainder or item_size not in _DTYPES_BY_SIZE):
            raise FormatError(
                f"its first 8 bytes give the shape ({layout.rows}, {layout.columns}), "
                f"which does not match its size of {self._size} bytes"
            )
        raise ValueError(
            f"{self.path} does not store its dtype; state it with --dtype (dtype=). "
            f"Its size suggests {_DTYPES_BY_SIZE.get(item_size, 'none')}"
        )

    def _select_ground_truth(self, neighbors: RowLayout, column: str | None) -> RowLayout:
        """A ground-truth file has n·k int32 ids, then n·k float32 distances."""
        self.format = "ground-truth"
        distances = replace(neighbors, dtype=np.dtype("<f4"), start=neighbors.end)
        if column not in (None, "neighbors", "distances"):
            raise make_missing_error(self.path, "column", column, ("neighbors", "distances"))
        selected, other = (
            (distances, neighbors) if column == "distances" else (neighbors, distances)
        )
        self.regions.append(Region(other.start, other.end - other.start, 4))
        return selected

    def _read_rows(self, layout: RowLayout, requested: range) -> NDArray[Any]:
        if layout.fortran and requested:
            columns = np.empty((layout.columns, len(requested)), layout.dtype)
            for index, column in enumerate(columns):
                item = index * layout.rows + requested.start
                self._read_into(column, layout.start + item * layout.dtype.itemsize)
            return as_native(columns.T)
        rows = np.empty((len(requested), layout.columns), layout.dtype)
        if layout.prefix:
            step = get_chunk_rows(layout.columns, layout.dtype)
            for first in range(0, len(rows), step):
                self._read_prefixed(rows[first : first + step], requested.start + first)
        elif requested:
            self._read_into(rows, layout.start + requested.start * layout.row_bytes)
        return as_native(rows)

    def _read_into(self, array: NDArray[Any], offset: int) -> None:
        self._file.seek(offset)
        if self._file.readinto(array.view(np.uint8).data) != array.nbytes:
            raise self._make_format_error(f"it shrank to {self._file.tell()} bytes during a read")

    def _read_prefixed(self, rows: NDArray[Any], first: int) -> None:
        layout = self.layout
        records = np.empty((len(rows), layout.row_bytes), np.uint8)
        self._read_into(records, first * layout.row_bytes)
        lengths = records[:, :4].view("<i4")[:, 0]
        if (wrong := np.flatnonzero(lengths != layout.columns)).size:
            row = first + int(wrong[0])
            raise self._make_format_error(
                f"row {row}, at byte {row * layout.row_bytes}, has length "
                f"{lengths[wrong[0]]}, but row 0 has {layout.columns}"
            )
        rows.view(np.uint8)[:] = records[:, 4:]

    def _make_format_error(self, problem: str) -> FormatError:
        hint = _describe_content(self._file, self.format, self._size)
        return FormatError(f"{self.path} is not a valid {self.format} file: {problem}{hint}")


class VectorWriter:
    """Writes the rows of a vector file of known `shape` at the position of `file`, in chunks.

    `dtype` applies where `format` does not fix the type, and `fortran` to npy. With
    `write_header=False`, the caller has already written the header.
    """

    def __init__(
        self,
        file: IO[bytes],
        format: str,
        shape: tuple[int, int],
        dtype: DTypeLike,
        *,
        fortran: bool = False,
        write_header: bool = True,
    ) -> None:
        rows, columns = map(int, shape)
        stored = format_dtype(format, dtype)
        if not is_real(stored):
            raise ValueError(f"vectors must be real numbers, not {stored}")
        if columns < 1 or (format != "npy" and columns >= 2**31):
            raise ValueError(f"{format} cannot hold rows of length {columns}")
        if write_header and format == "npy":
            header = {"descr": stored.str, "fortran_order": fortran, "shape": (rows, columns)}
            npy.write_array_header_1_0(file, header)
        elif write_header and format not in _PREFIXED:
            if rows >= 2**32:
                raise ValueError(f"{format} holds fewer than 2**32 rows, not {rows}")
            file.write(_SHAPE_HEADER.pack(rows, columns))
        by_columns = fortran and format == "npy"
        prefix = 4 if format in _PREFIXED else 0
        start = file.tell() if by_columns else 0
        self._layout = RowLayout(rows, columns, stored, start, prefix, by_columns)
        self._file = file
        self._written_rows = 0

    def write(self, vectors: ArrayLike) -> None:
        """Append the rows `vectors`. Values that the file's type cannot hold are rejected."""
        layout = self._layout
        if type(vectors) is not np.ndarray or vectors.dtype != layout.dtype:
            vectors = as_numeric(vectors, "vectors")
        capacity = layout.rows - self._written_rows
        if vectors.ndim != 2 or vectors.shape[1] != layout.columns or len(vectors) > capacity:
            raise ValueError(
                f"expected at most {capacity} rows of length {layout.columns}, "
                f"got shape {vectors.shape}"
            )
        rows = self._convert_rows(vectors)
        if layout.fortran:
            for index, column in enumerate(np.ascontiguousarray(rows.T)):
                item = index * layout.rows + self._written_rows
                self._file.seek(layout.start + item * layout.dtype.itemsize)
                self._file.write(column.view(np.uint8).data)
        elif layout.prefix:
            records = np.empty((len(rows), layout.row_bytes), np.uint8)
            records[:, :4].view("<i4")[:] = layout.columns
            records[:, 4:] = rows.view(np.uint8)
            self._file.write(records.data)
        else:
            self._file.write(rows.reshape(-1).view(np.uint8).data)
        self._written_rows += len(rows)

    def finish(self) -> None:
        """Check that every row of `shape` was written."""
        if self._written_rows != self._layout.rows:
            raise ValueError(f"expected {self._layout.rows} rows, got {self._written_rows}")

    def _convert_rows(self, given: NDArray[Any]) -> NDArray[Any]:
        """Floats may be rounded to a narrower float type. Any other change raises ValueError."""
        dtype = self._layout.dtype
        with np.errstate(invalid="ignore", over="ignore"):
            rows = np.ascontiguousarray(given, dtype)
        if not np.can_cast(given.dtype, dtype):
            is_rounded = given.dtype.kind == "f" and dtype.kind not in "biu"
            lost = np.isinf(rows) & np.isfinite(given) if is_rounded else rows != given
            if lost.any():
                row = self._written_rows + int(lost.any(axis=1).argmax())
                raise ValueError(f"row {row} has a value that {dtype.name} cannot hold")
        return rows


def write_rows(
    file: IO[bytes],
    format: str,
    shape: tuple[int, int],
    dtype: np.dtype[Any],
    chunks: Chunks,
    **options: bool,
) -> None:
    """Write all `chunks` through a `VectorWriter`, which takes the other arguments."""
    writer = VectorWriter(file, format, shape, dtype, **options)
    for rows in chunks:
        writer.write(rows)
    writer.finish()


def write_vector_file(
    path: Path, shape: tuple[int, int], dtype: np.dtype[Any], chunks: Chunks, *, format: str
) -> None:
    """Write `chunks`, which total `shape`, to `path` in the binary `format`."""
    with path.open("wb") as file:
        write_rows(file, format, shape, dtype, chunks)


@contextmanager
def vector_writer(
    path: StrPath,
    shape: tuple[int, int],
    dtype: DTypeLike,
    *,
    overwrite: bool = False,
    sources: tuple[StrPath, ...] = (),
) -> Iterator[VectorWriter]:
    """Write the binary vector file that the suffix of `path` names, atomically.

    `shape` is that of all rows, and `dtype` the type of an npy file. An existing file is replaced
    only with `overwrite`, and never if it is among `sources`.
    """
    format = _require_format(path)
    with (
        atomic_output(path, overwrite=overwrite, sources=sources) as partial,
        partial.open("wb") as file,
    ):
        writer = VectorWriter(file, format, shape, dtype)
        yield writer
        writer.finish()
