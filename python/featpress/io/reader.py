"""The interface through which the rows of every dense format are read."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from featpress._extras import require

CHUNK_BYTES = 4 << 20
OUTPUT_COLUMN = "vectors"  # the column, tensor or dataset in the files that featpress writes

type Chunks = Iterator[NDArray[Any]]
type ChunksWithIds = Iterator[tuple[NDArray[Any], NDArray[Any]]]


class VectorReader(ABC):
    """The open file of dense vectors at `path`. Rows are read on demand, by one thread at a time.

    `shape` is (rows, n_features) and `dtype` the stored type. Rows always come C-ordered and in
    native byte order; chunks may be read-only.
    """

    format: str
    shape: tuple[int, int]
    dtype: np.dtype[Any]
    fortran = False  # True if the file is stored by columns, so that small chunks are slow
    non_numeric_reason: str | None = None  # set if the format says that the rows are not numbers

    def __init__(self, path: Path) -> None:
        self.path = path
        self._file_states: dict[Path, tuple[int, ...]] = {}
        self.track_file(path)

    def __len__(self) -> int:
        return self.shape[0]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @property
    def files(self) -> list[Path]:
        """Every file and directory that the rows derive from."""
        return list(self._file_states)

    @abstractmethod
    def close(self) -> None:
        """Close the file."""

    def reopen(self) -> Self:
        """Make the reader usable again after `close`, so that shards need not all stay open."""
        return self

    @abstractmethod
    def _read_chunks(self) -> Chunks:
        """All rows in order, in chunks of a size that suits the format."""

    def chunks(self, rows: int | None = None) -> Chunks:
        """All rows in order, at most `rows` at a time (by default about 4 MB)."""
        for chunk in self._read_chunks():
            step = rows or max(len(chunk), 1)
            for start in range(0, len(chunk), step):
                yield chunk[start : start + step]

    def read(self, start: int = 0, stop: int | None = None) -> NDArray[Any]:
        """Rows `start` to `stop`, which count as in a slice."""
        requested = range(len(self))[start:stop]
        rows = np.empty((len(requested), self.shape[1]), self.dtype.newbyteorder("="))
        chunks, first = self._read_chunks(), 0
        while requested and first < requested.stop:
            chunk = next(chunks, None)
            if chunk is None:
                raise make_changed_error(self.path)
            overlap = chunk[max(requested.start - first, 0) : requested.stop - first]
            rows[max(first - requested.start, 0) :][: len(overlap)] = overlap
            first += len(chunk)
        self.check_unchanged()
        return rows

    def chunks_with_ids(self, id_column: str | None = None) -> ChunksWithIds:
        """Each chunk with the ids of its rows, as int64 or as an object array of str.

        `id_column` names a column, tensor or dataset. By default ids are row numbers in the source.
        """
        if id_column is None:
            return attach_ids(self.chunks(), range(len(self)))
        ids = self._read_ids(id_column)
        if ids.shape not in ((len(self),), (len(self), 1)):
            raise ValueError(
                f"{self.path}: the id column {id_column!r} has shape {ids.shape}, "
                f"but there are {len(self)} rows"
            )
        return attach_ids(self.chunks(), convert_ids(ids.ravel(), self.path, id_column))

    def _read_ids(self, id_column: str) -> NDArray[Any]:
        raise make_missing_error(self.path, "id column", id_column, ())

    def count_source_rows(self) -> int:
        """The number of row numbers in the source, which includes a table's null rows."""
        return len(self)

    def name_row(self, row: int) -> str:
        """The location of row number `row` in the source's own terms, for error messages."""
        return f"row {row}"

    def track_file(self, path: Path) -> None:
        """Add `path` to `files`, and record its state for `check_unchanged`."""
        self._file_states[path] = _get_file_state(path)

    def check_unchanged(self) -> None:
        """Raise OSError if the passes over the source may have read different content."""
        for path, state in self._file_states.items():
            if not path.exists() or _get_file_state(path) != state:
                raise make_changed_error(path)


def _get_file_state(path: Path) -> tuple[int, ...]:
    if path.is_dir():
        return ()
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns


def make_changed_error(path: Path) -> OSError:
    """The error for a file that another program wrote to during a read."""
    return OSError(f"{path} changed while it was being read")


def get_chunk_rows(n_features: int, dtype: np.dtype[Any]) -> int:
    """The number of rows in about `CHUNK_BYTES`."""
    return max(1, CHUNK_BYTES // max(1, n_features * dtype.itemsize))


def as_native(rows: NDArray[Any]) -> NDArray[Any]:
    """`rows` in C order and native byte order, copied only if necessary."""
    return np.ascontiguousarray(rows, rows.dtype.newbyteorder("="))


def is_real(dtype: np.dtype[Any]) -> bool:
    """True for booleans, integers and floats, including bfloat16."""
    return dtype.kind in "biuf" or dtype.name == "bfloat16"


def parse_dtype(dtype: DTypeLike) -> np.dtype[Any]:
    """The real type that the argument `dtype` names."""
    if isinstance(dtype, str) and dtype == "bfloat16":
        dtype = require("ml_dtypes").bfloat16
    try:
        if is_real(parsed := np.dtype(dtype)):
            return parsed
    except TypeError:
        pass
    raise ValueError(f"dtype must be a real type such as float32, uint8 or bfloat16, got {dtype!r}")


def select_column(
    path: Path, kind: str, candidates: Mapping[str, np.dtype[Any]], column: str | None
) -> str:
    """The name of the vectors among `candidates`, which maps names to value types.

    `kind` is "column", "tensor", "array" or "dataset". Without `column`, booleans and integers of
    32 bits or more (masks and ids) are considered only if there is no other candidate.
    """
    if column is not None:
        if column not in candidates:
            raise make_missing_error(path, f"{kind} of vectors", column, candidates)
        return column
    names = [
        name
        for name, dtype in candidates.items()
        if dtype.kind != "b" and (dtype.kind not in "iu" or dtype.itemsize < 4)
    ] or list(candidates)
    if not names:
        raise ValueError(f"{path} has no {kind} of real-valued vectors")
    if len(names) > 1:
        raise ValueError(
            f"{path} has several {kind}s that could hold the vectors: {_list_names(names)}; "
            "select one with --column (column=)"
        )
    return names[0]


def make_missing_error(path: Path, kind: str, name: str, names: Iterable[str]) -> ValueError:
    """The error for a `name` of `kind` that is not among the file's `names`."""
    listed = _list_names(list(names)) or "none"
    return ValueError(f"{path} has no {kind} named {name!r}; it has {listed}")


def _list_names(names: Sequence[str], limit: int = 20) -> str:
    listed = ", ".join(map(repr, names[:limit]))
    return listed if len(names) <= limit else f"{listed} and {len(names) - limit} more"


def convert_ids(ids: NDArray[Any], path: Path, id_column: str) -> NDArray[Any]:
    """A 1-D array of integers as int64, or one of text as an object array of str."""
    if ids.dtype.kind in "iu":
        if ids.max(initial=0) > np.iinfo(np.int64).max:
            raise ValueError(f"{path}: the id {ids.max()} in {id_column!r} does not fit int64")
        return ids.astype(np.int64)
    values = ids.tolist()
    try:
        if all(isinstance(value, str | bytes) for value in values):
            encoded = (value.encode() if isinstance(value, str) else value for value in values)
            return np.array([value.decode() for value in encoded], object)
    except UnicodeError as error:
        text = getattr(error, "object", "")
        raise ValueError(f"{path}: the id {text!r:.60} in {id_column!r} is not UTF-8") from None
    raise ValueError(f"{path}: ids must be integers or text, but {id_column!r} holds {ids.dtype}")


def attach_ids(chunks: Chunks, ids: range | NDArray[Any]) -> ChunksWithIds:
    """Pair each chunk with its slice of `ids`."""
    first = 0
    for rows in chunks:
        part = ids[first : first + len(rows)]
        yield rows, np.arange(part.start, part.stop) if isinstance(part, range) else part
        first += len(rows)


def name_image_row(counts: Mapping[str, int], row: int) -> str:
    """`name_row` for rows that belong to images, which have `counts` rows each."""
    for name, count in counts.items():
        if row < count:
            return f"row {row} of image {name!r}"
        row -= count
    raise IndexError(row)
