"""The vectors of Parquet and Arrow IPC files: a list column, or one column per value."""

import itertools
import mmap
import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from featpress._core import FormatError
from featpress._extras import require
from featpress.io.columns import find_column_groups, match_columns, name_group
from featpress.io.reader import (
    OUTPUT_COLUMN,
    Chunks,
    ChunksWithIds,
    VectorReader,
    convert_ids,
    make_missing_error,
    select_column,
)
from featpress.io.vectors import format_dtype

pa, pq = require("pyarrow"), require("pyarrow.parquet")

_IPC_FILE_MAGIC = b"ARROW1"
_BATCH_BYTES = 2 << 20
_READ_BUFFER_BYTES = 1 << 16  # Without a buffer, pyarrow reads whole row groups.
_ROW_GROUP_BYTES = 32 << 20  # Parquet's writer needs a whole row group in memory.
_MAX_BATCH_ROWS = 1 << 16
_MAX_OPEN_COLUMNS = 32  # Parquet's reader holds up to 3 MB of pages for each column.
_MAX_UNMAPPED_BYTES = 64 << 20


class VectorBatch(NamedTuple):
    """The vectors of a record batch, and what is needed to rebuild their columns.

    `null_rows` and `empty_rows` index the batch's rows that have no vector. `null_values` are flat
    indices into `rows`, which has NaN there.
    """

    rows: NDArray[Any]
    null_rows: NDArray[np.intp]
    empty_rows: NDArray[np.intp]
    null_values: NDArray[np.intp]


def get_storage_type(arrow_type: Any) -> Any:
    """The type that stores an extension type such as arrow.fixed_shape_tensor; else the same."""
    return getattr(arrow_type, "storage_type", arrow_type)


def is_list_type(arrow_type: Any) -> bool:
    """True for list, large_list and fixed_size_list, and for extension types stored as those."""
    list_types = pa.ListType | pa.LargeListType | pa.FixedSizeListType
    return isinstance(get_storage_type(arrow_type), list_types)


def get_value_dtype(arrow_type: Any) -> np.dtype[Any] | None:
    """The NumPy type of a real `arrow_type` or of a list's elements, or None for other types."""
    if is_list_type(arrow_type):
        arrow_type = get_storage_type(arrow_type).value_type
    if pa.types.is_boolean(arrow_type):
        return np.dtype(bool)
    if pa.types.is_floating(arrow_type):
        return np.dtype(f"f{arrow_type.byte_width}")
    return np.dtype(str(arrow_type)) if pa.types.is_integer(arrow_type) else None


def _find_nested_float_lists(field: Any) -> Iterator[str]:
    """The dotted names of the lists of floats inside `field`, if it is a struct."""
    for child in field.flatten() if pa.types.is_struct(field.type) else ():
        dtype = get_value_dtype(child.type)
        if is_list_type(child.type) and dtype is not None and dtype.kind == "f":
            yield child.name
        yield from _find_nested_float_lists(child)


def _convert_to_numpy(array: Any) -> NDArray[Any]:
    """A null float becomes NaN. DLPack avoids `to_numpy`'s import of pandas: 0.4 s and 50 MB."""
    is_numeric = pa.types.is_floating(array.type) or pa.types.is_integer(array.type)
    if is_numeric and len(array) and not array.null_count:
        return np.from_dlpack(array)
    return np.asarray(array.to_numpy(zero_copy_only=False))


def convert_to_arrow(values: NDArray[Any], mask: NDArray[np.bool] | None = None) -> Any:
    """`values` as a flat Arrow array that is null where `mask` is true, likewise without pandas."""
    if mask is not None or values.dtype.kind == "b":
        return pa.array(values.ravel(), mask=None if mask is None else mask.ravel())
    buffers = [None, pa.py_buffer(values.ravel())]
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), values.size, buffers)


def slice_batch(batch: Any, start: int, row_count: int) -> Any:
    """`batch.slice`, except that string and binary views keep only the data of those rows.

    Otherwise each slice would refer to all of the batch's data, and IPC would write it each time.
    """
    part = batch.slice(start, row_count)
    for index, field in enumerate(part.schema) if len(part) < len(batch) else ():
        if (plain_type := _replace_view_types(field.type)) != field.type:
            # Concatenation trims the children of a nested array, which a cast alone would keep.
            column = pa.concat_arrays([part.column(index)]).cast(plain_type).cast(field.type)
            part = part.set_column(index, field, column)
    return part


def _replace_view_types(arrow_type: Any) -> Any:
    """`arrow_type` with large_binary for its string and binary views, in lists and structs too."""
    if pa.types.is_string_view(arrow_type) or pa.types.is_binary_view(arrow_type):
        return pa.large_binary()
    if not arrow_type.num_fields:
        return arrow_type
    children = map(arrow_type.field, range(arrow_type.num_fields))
    fields = [child.with_type(_replace_view_types(child.type)) for child in children]
    if pa.types.is_struct(arrow_type):
        return pa.struct(fields)
    if pa.types.is_large_list(arrow_type):
        return pa.large_list(fields[0])
    if pa.types.is_list(arrow_type) or pa.types.is_fixed_size_list(arrow_type):
        return pa.list_(fields[0], getattr(arrow_type, "list_size", -1))
    return arrow_type


def _get_null_mask(array: Any) -> NDArray[np.bool]:
    if not array.null_count:
        return np.zeros(len(array), bool)
    return _convert_to_numpy(array.is_null())


class ArrowReader(VectorReader):
    """A Parquet file, or an Arrow IPC file or stream. Null and empty vectors are not rows.

    `column` names a list column, or selects value columns as `match_columns` does. `container` is
    "parquet", "file" or "stream". No file stays open between passes.
    """

    def __init__(
        self, path: Path, column: str | None, dtype: DTypeLike | None, *, format: str
    ) -> None:
        super().__init__(path)
        self.format = self.container = format
        if format != "parquet":
            with path.open("rb") as file:
                is_file = file.read(len(_IPC_FILE_MAGIC)) == _IPC_FILE_MAGIC
            self.container = "file" if is_file else "stream"
        with self.open_file() as file:
            self.schema = file.schema_arrow if format == "parquet" else file.schema
            self._names: list[str] = self.schema.names
        if len(set(self._names)) != len(self._names):
            raise ValueError(f"{path} has two columns of the same name")
        self.vector_columns = self._select_columns(column)
        first_type = self.schema.field(self.vector_columns[0]).type
        self._is_list = is_list_type(first_type)
        self.dtype = np.dtype(get_value_dtype(first_type))
        self._n_features = self._find_width(first_type)
        row_count = self._count_rows_in_metadata()
        self.has_nulls = False  # True if a vector is null or empty, or has a null value
        if row_count is None:
            row_count = 0
            for _, vectors in self.read_vector_batches([]):
                row_count += len(vectors.rows)
                self.has_nulls |= any(map(len, vectors[1:]))
        self.shape = (row_count, self._n_features)

    def close(self) -> None:
        pass

    @contextmanager
    def open_file(self, mapping: mmap.mmap | None = None) -> Iterator[Any]:
        """pyarrow's reader of the file, or of its memory `mapping`."""
        try:
            with pa.BufferReader(mapping) if mapping else pa.OSFile(os.fsencode(self.path)) as file:
                if self.container == "parquet":
                    yield pq.ParquetFile(
                        file,
                        pre_buffer=False,
                        buffer_size=_READ_BUFFER_BYTES,
                        page_checksum_verification=True,
                    )
                else:
                    open_ipc = pa.ipc.open_file if self.container == "file" else pa.ipc.open_stream
                    yield open_ipc(file, options=pa.ipc.IpcReadOptions(use_threads=False))
        except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
            if getattr(error, "errno", None):
                raise
            self.check_unchanged()
            raise FormatError(f"{self.path} is not a valid {self.format} file: {error}") from error
        finally:
            pa.default_memory_pool().release_unused()  # before the caller fits a model

    def read_batches(self, columns: Iterable[int]) -> Iterator[Any]:
        """Record batches of about 2 MB, with the `columns` in the file's order."""
        names = [self._names[index] for index in sorted(set(columns))]
        read = self._read_parquet_batches if self.container == "parquet" else self._read_ipc_batches
        return (batch.select(names) for batch in read(names))

    def _read_parquet_batches(self, names: list[str]) -> Iterator[Any]:
        with self.open_file() as file:
            row_count, size = _measure_largest_row_group(file, names)
            batch_rows = min(max(_BATCH_BYTES * row_count // max(size, 1), 1), _MAX_BATCH_ROWS)
            if len(names) <= _MAX_OPEN_COLUMNS or size <= 2 * _ROW_GROUP_BYTES:
                yield from file.iter_batches(batch_rows, columns=names, use_threads=False)
                return
            for row_group in range(file.num_row_groups):
                yield from _read_wide_row_group(file, row_group, names, batch_rows)

    def _read_ipc_batches(self, names: list[str]) -> Iterator[Any]:
        mapping = None
        if self.path.stat().st_size > _MAX_UNMAPPED_BYTES:  # One batch may be the whole file.
            with self.path.open("rb") as raw_file:
                mapping = mmap.mmap(raw_file.fileno(), 0, access=mmap.ACCESS_READ, trackfd=False)
        with self.open_file(mapping) as file:
            if self.container == "file":
                file = map(file.get_batch, range(file.num_record_batches))
            for whole in (batch.select(names) for batch in file):
                whole.validate(full=True)  # IPC files have no checksums, and offsets are trusted
                step = max(1, _BATCH_BYTES * len(whole) // max(whole.nbytes, 1))
                step = min(step, _MAX_BATCH_ROWS)
                for start in range(0, len(whole), step):
                    if mapping:
                        mapping.madvise(mmap.MADV_DONTNEED)  # releases the pages read so far
                    yield slice_batch(whole, start, step)

    def read_vector_batches(self, columns: Iterable[int]) -> Iterator[tuple[Any, VectorBatch]]:
        """Record batches that have the other `columns`, each with its vectors."""
        names, first = [self._names[index] for index in self.vector_columns], 0
        split_batch = self._split_list_column if self._is_list else self._split_value_columns
        for batch in self.read_batches([*columns, *self.vector_columns]):
            yield batch, split_batch(batch.select(names).columns, first)
            first += len(batch)

    def _read_chunks(self) -> Chunks:
        return (vectors.rows for _, vectors in self.read_vector_batches([]))

    def chunks_with_ids(self, id_column: str | None = None) -> ChunksWithIds:
        columns = [index for index, name in enumerate(self._names) if name == id_column]
        start, step = (0, 1) if columns or id_column is None else self._get_range_index(id_column)
        first = 0
        for batch, vectors in self.read_vector_batches(columns):
            indices = np.delete(np.arange(len(batch)), np.r_[vectors.null_rows, vectors.empty_rows])
            if len(indices) and columns:
                yield vectors.rows, self._take_ids(batch, self._names[columns[0]], indices, first)
            elif len(indices):
                yield vectors.rows, start + step * (first + indices)
            first += len(batch)

    def _get_range_index(self, name: str) -> tuple[int, int]:
        """The start and step of the pandas RangeIndex `name`, which exists only in the metadata."""
        for index in (self.schema.pandas_metadata or {}).get("index_columns", ()):
            if isinstance(index, dict) and index["name"] == name:
                return index["start"], index["step"]
        others = [name for i, name in enumerate(self._names) if i not in self.vector_columns]
        raise make_missing_error(self.path, "id column", name, others)

    def _take_ids(
        self, batch: Any, name: str, indices: NDArray[np.intp], first: int
    ) -> NDArray[Any]:
        ids = batch.column(name)
        if len(nulls := indices[_get_null_mask(ids)[indices]]):
            raise ValueError(f"{self.path}: {name!r} is null in row {first + nulls[0]}")
        if pa.types.is_string_view(ids.type):  # `take` has no kernel for it
            ids = ids.cast(pa.large_string())
        ids = ids.take(indices)
        if isinstance(ids.type, pa.UuidType):
            ids = pa.array(map(str, ids.to_pylist()))
        return convert_ids(_convert_to_numpy(ids), self.path, name)

    def name_row(self, row: int) -> str:
        for _, row_numbers in self.chunks_with_ids() if self.has_nulls else ():
            if row < len(row_numbers):
                return f"row {row_numbers[row]}"
            row -= len(row_numbers)
        return f"row {row}"

    def count_source_rows(self) -> int:
        if not self.has_nulls:
            return len(self)
        with self.open_file() as file:
            if self.container == "parquet":
                return int(file.metadata.num_rows)
        return sum(map(len, self.read_batches(self.vector_columns[:1])))

    def _select_columns(self, column: str | None) -> list[int]:
        names, types = self._names, self.schema.types
        dtypes = {i: dtype for i, each in enumerate(types) if (dtype := get_value_dtype(each))}
        groups = {names[index]: [index] for index in dtypes if is_list_type(types[index])}
        scalars = [index for index in dtypes if not is_list_type(types[index])]
        if column is not None or all(dtypes[group[0]].kind != "f" for group in groups.values()):
            nested = [name for field in self.schema for name in _find_nested_float_lists(field)]
            if nested and column in {None, *nested} - set(names):
                raise ValueError(
                    f"{self.path}: {column or nested[0]!r} is inside a struct column, and vectors "
                    "are read only from top-level columns; flatten the table (pyarrow's "
                    "Table.flatten), or select other columns with --column (column=)"
                )
            floats = {index for index in scalars if dtypes[index].kind == "f"}
            for group in find_column_groups(names, scalars):
                if not _has_one_stem(names, group) and floats.intersection(group):
                    group = [index for index in group if index in floats]
                if len(group) > 1 and group[0] in dtypes:
                    groups[name_group(names, group)] = group
        if column is not None and (matching := set(match_columns(names, column)) & set(scalars)):
            groups.setdefault(column, sorted(matching))
        candidates = {name: dtypes[group[0]] for name, group in groups.items()}
        selected = groups[select_column(self.path, "column", candidates, column)]
        for index in selected:
            if types[index] != types[selected[0]]:
                raise ValueError(
                    f"{self.path}: the column {names[index]!r} is {types[index]}, but "
                    f"{names[selected[0]]!r} is {types[selected[0]]}; select columns of one type "
                    "with --column (column=), as FIRST..LAST or a pattern"
                )
        return selected

    def _find_width(self, arrow_type: Any) -> int:
        if not self._is_list:
            return len(self.vector_columns)
        if size := getattr(get_storage_type(arrow_type), "list_size", None):
            return int(size)
        for batch in self.read_batches(self.vector_columns):
            lengths = _get_list_lengths(batch.column(0))
            if lengths.any():
                return int(lengths[lengths > 0][0])
        return 0

    def _count_rows_in_metadata(self) -> int | None:
        """The row count, if Parquet's statistics show that no vector is null, empty or partial."""
        if self.container != "parquet":
            return None
        values_per_row = self._n_features if self._is_list else 1
        with self.open_file() as file:
            leaves = _find_leaves(file, [self._names[index] for index in self.vector_columns])
            groups = list(map(file.metadata.row_group, range(file.num_row_groups)))
            for group in groups:
                for chunk in map(group.column, leaves) if group.num_rows else ():
                    if getattr(chunk.statistics, "null_count", None) != 0 or (
                        chunk.num_values != group.num_rows * values_per_row
                    ):
                        return None
            return sum(group.num_rows for group in groups)

    def _split_list_column(self, arrays: list[Any], first: int) -> VectorBatch:
        array = getattr(arrays[0], "storage", arrays[0])
        lengths, is_null = _get_list_lengths(array), _get_null_mask(array)
        if len(wrong := np.flatnonzero((lengths != 0) & (lengths != self._n_features))):
            raise ValueError(
                f"{self.path}: row {first + wrong[0]} of {self._names[self.vector_columns[0]]!r} "
                f"has length {lengths[wrong[0]]}, but earlier rows have {self._n_features}"
            )
        values = array.flatten()  # without the null rows
        null_values = np.flatnonzero(_get_null_mask(values) if values.null_count else [])
        self._check_null_values(null_values, first, lengths != 0)
        shape = (np.count_nonzero(lengths), self._n_features)
        rows = _convert_to_numpy(values).reshape(shape)
        empty_rows = np.flatnonzero((lengths == 0) & ~is_null)
        return VectorBatch(rows, np.flatnonzero(is_null), empty_rows, null_values)

    def _split_value_columns(self, arrays: list[Any], first: int) -> VectorBatch:
        no_indices = np.empty(0, np.intp)
        null_rows = null_values = no_indices
        if any(array.null_count for array in arrays):
            is_null = np.stack(list(map(_get_null_mask, arrays)), axis=1)
            has_vector = ~is_null.all(axis=1)
            null_rows, null_values = (
                np.flatnonzero(~has_vector),
                np.flatnonzero(is_null[has_vector]),
            )
            self._check_null_values(null_values, first, has_vector)
            arrays = [array.filter(has_vector) for array in arrays]
        columns = np.stack(list(map(_convert_to_numpy, arrays)))
        return VectorBatch(np.ascontiguousarray(columns.T), null_rows, no_indices, null_values)

    def _check_null_values(
        self, null_values: NDArray[np.intp], first: int, has_vector: NDArray[np.bool]
    ) -> None:
        if len(null_values) and self.dtype.kind != "f":
            row = first + np.flatnonzero(has_vector)[null_values[0] // self._n_features]
            raise ValueError(f"{self.path}: row {row} has a null among its {self.dtype} values")


def _has_one_stem(names: list[str], group: list[int]) -> bool:
    return len({names[index].rstrip("0123456789") for index in group}) == 1


def _get_list_lengths(array: Any) -> NDArray[Any]:
    """The length of each list, and 0 for a null one."""
    array = getattr(array, "storage", array)
    if isinstance(array.type, pa.FixedSizeListType):
        lengths: NDArray[Any] = np.full(len(array), array.type.list_size)
    else:
        lengths = np.diff(_convert_to_numpy(array.offsets)) if len(array) else np.empty(0, int)
    lengths[_get_null_mask(array)] = 0
    return lengths


def _find_leaves(file: Any, names: list[str]) -> list[int]:
    """The indices of the Parquet leaf columns under the top-level columns `names`."""
    requested = set(names)
    return [index for index, path in enumerate(file.reader.column_paths) if path[0] in requested]


def _measure_largest_row_group(file: Any, names: list[str]) -> tuple[int, int]:
    """Its row count, and about how many bytes its columns `names` take once decoded."""
    groups = map(file.metadata.row_group, range(file.num_row_groups))
    group = max(groups, key=lambda group: group.total_byte_size, default=None)
    if group is None:
        return 0, 0
    chunks = map(group.column, _find_leaves(file, names))
    sizes = (max(chunk.total_uncompressed_size, 2 * chunk.num_values) for chunk in chunks)
    return group.num_rows, sum(sizes)


def _read_wide_row_group(
    file: Any, row_group: int, names: list[str], batch_rows: int
) -> Iterator[Any]:
    """Decode a few columns at a time into temporary files, and join their batches."""
    block_size = max(_MAX_OPEN_COLUMNS, len(names) // 128)  # also bounds the open files
    with ExitStack() as stack:
        streams = []
        for block in itertools.batched(names, block_size, strict=False):
            spool = stack.enter_context(tempfile.TemporaryFile())
            schema = pa.schema(map(file.schema_arrow.field, block))
            with pa.ipc.new_stream(spool, schema) as writer:
                for batch in file.iter_batches(batch_rows, [row_group], block, use_threads=False):
                    writer.write_batch(batch.select(block))
            spool.seek(0)
            streams.append(pa.ipc.open_stream(spool))
        schema = pa.schema(field for stream in streams for field in stream.schema)
        for batches in zip(*streams, strict=True):
            columns = [column for batch in batches for column in batch.columns]
            yield pa.RecordBatch.from_arrays(columns, schema=schema)


def write_batches(
    path: Path,
    container: str,
    schema: Any,
    batches: Iterable[Any],
    metadata: dict[bytes, bytes] | None = None,
    **parquet_options: Any,
) -> None:
    """Write record `batches` in place, as the `container` "parquet", "file" or "stream".

    `metadata` goes into the file's footer, and `parquet_options` to pyarrow's ParquetWriter.
    """
    with pa.OSFile(os.fsencode(path), "wb") as file:
        if container == "parquet":
            with pq.ParquetWriter(
                file, schema, write_batch_size=1 << 16, **parquet_options
            ) as writer:
                for group in _group_batches(batches, schema):
                    writer.write_table(pa.Table.from_batches(group, schema))
                writer.add_key_value_metadata(metadata or {})
            return
        options = pa.ipc.IpcWriteOptions(emit_dictionary_deltas=True)
        footer = {"metadata": metadata or None} if container == "file" else {}
        new_writer = pa.ipc.new_file if container == "file" else pa.ipc.new_stream
        with new_writer(file, schema, options=options, **footer) as writer:
            for batch in batches:
                writer.write_batch(batch)


def _group_batches(batches: Iterable[Any], schema: Any) -> Iterator[list[Any]]:
    """Row groups. Each stores its dictionaries whole, so a shared one must not shorten it."""
    dictionary_columns = [i for i, each in enumerate(schema.types) if pa.types.is_dictionary(each)]
    group: list[Any] = []
    size = 0
    for batch in batches:
        for index in dictionary_columns:
            dictionary = batch.column(index).dictionary
            if not group or dictionary.equals(group[-1].column(index).dictionary):
                size -= dictionary.nbytes
        group.append(batch)
        size += batch.nbytes
        if size >= _ROW_GROUP_BYTES:
            yield group
            group, size = [], 0
    if group:
        yield group


def write_table(
    path: Path, shape: tuple[int, int], dtype: np.dtype[Any], chunks: Chunks, *, container: str
) -> None:
    """Write `chunks`, which total `shape`, as a table with one fixed_size_list column."""
    stored = format_dtype("npy", dtype).newbyteorder("=")  # Arrow has no bfloat16 either.
    if stored.itemsize > 8:
        raise ValueError(f"Parquet and Arrow cannot hold {stored.name}")
    schema = pa.schema({OUTPUT_COLUMN: pa.list_(pa.from_numpy_dtype(stored), shape[1])})
    columns = (
        pa.FixedSizeListArray.from_arrays(convert_to_arrow(rows.astype(stored)), shape[1])
        for rows in chunks
    )
    batches = (pa.record_batch([column], schema) for column in columns)
    write_batches(path, container, schema, batches, use_dictionary=False)
