"""Parquet and Arrow tables as sources of an archive."""

import io
import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from featpress.archive.container import validate_uint
from featpress.archive.content import BYTES, ContentReader, ContentWriter
from featpress.archive.images import Image
from featpress.io.arrow import (
    ArrowReader,
    convert_to_arrow,
    get_storage_type,
    get_value_dtype,
    is_list_type,
    pa,
    slice_batch,
    write_batches,
)
from featpress.sources.store import ArchivedSource, ConversionError, FileStore

_MAX_BATCH_ROWS = 1 << 16
_MAX_SMALL_ROW_BYTES = 64
_COMPRESSIONS = ("NONE", "SNAPPY", "GZIP", "BROTLI", "LZ4", "ZSTD")
_GAP_KEYS = ("null_rows", "empty_rows", "null_values")


class ArrowStore(FileStore[ArrowReader]):
    """A table. Its other columns are kept as an Arrow IPC stream."""

    def pack(self, content: ContentWriter, is_lossless: bool = False) -> list[Image]:
        reader = self.reader
        others = sorted(set(range(len(reader.schema))).difference(reader.vector_columns))
        other_schema = pa.schema([reader.schema.field(index) for index in others])
        stream = content.stream_for("other columns", 1)
        schema_size = content.append(BYTES, reader.schema.serialize().to_pybytes()).size
        content.record(
            {"schema": schema_size, "vector_columns": reader.vector_columns, "stream": stream}
            | self._describe_container()
        )
        batches: Iterator[tuple[Any, Any]]
        if reader.has_nulls:
            batches = reader.read_vector_batches(others)
        else:
            batches = zip(reader.read_batches(others), itertools.repeat(None))
        first = list(itertools.islice(batches, 1))
        is_small = all(
            batch.select(other_schema.names).nbytes <= _MAX_SMALL_ROW_BYTES * len(batch)
            for batch, _ in first
        )
        # The archive's own packing is denser, but runs at 2 MB/s. That is repaid only where short
        # ids are a noticeable share of a lossy archive.
        compression = None if is_small and not is_lossless else "zstd"
        options = pa.ipc.IpcWriteOptions(compression=compression, use_threads=False)
        with pa.ipc.new_stream(
            _StreamWriter(content, stream), other_schema, options=options
        ) as writer:
            for batch, vectors in itertools.chain(first, batches):
                writer.write_batch(batch.select(other_schema.names))
                gaps = {key: getattr(vectors, key).tolist() for key in _GAP_KEYS if vectors}
                content.record({key: indices for key, indices in gaps.items() if indices})
        content.record(None)
        return []

    def _describe_container(self) -> dict[str, Any]:
        reader, options = self.reader, {}
        with reader.open_file() as file:
            metadata: Any = getattr(file, "metadata", None)
            if reader.container == "parquet":
                options = _describe_parquet_options(file)
                stored_keys = {b"ARROW:schema", *(reader.schema.metadata or ())}
                metadata = {
                    k: v for k, v in (metadata.metadata or {}).items() if k not in stored_keys
                }
        pairs = [[part.decode("latin-1") for part in pair] for pair in (metadata or {}).items()]
        return {"container": reader.container, "metadata": pairs} | options


def _describe_parquet_options(file: Any) -> dict[str, Any]:
    leaves = [file.schema.column(index) for index in range(len(file.schema))]
    compression = "SNAPPY"
    if file.num_row_groups:
        chunks = map(file.metadata.row_group(0).column, range(len(leaves)))
        compression = max(chunks, key=lambda chunk: chunk.total_compressed_size).compression
    return {
        "compression": compression if compression in _COMPRESSIONS else "NONE",
        "int96": any(leaf.physical_type == "INT96" for leaf in leaves),
    }


class _StreamWriter(io.RawIOBase):
    """A file that appends to a stream of the content."""

    def __init__(self, content: ContentWriter, stream: int) -> None:
        self._content, self._stream = content, stream

    def writable(self) -> bool:
        return True

    def write(self, data: Any, /) -> int:
        return self._content.append(self._stream, data).size


class _StreamReader(io.RawIOBase):
    """A file that reads the next bytes of a stream of the content."""

    def __init__(self, content: ContentReader, stream: int) -> None:
        self._content, self._stream = content, stream

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1, /) -> bytes:
        return bytes(self._content.take(self._stream, size))


class ArchivedTable:
    """The next table of an archived `source`. Iterating it gives its record batches, once."""

    def __init__(self, source: ArchivedSource) -> None:
        self._source = source
        self.header = dict(next(source.records, {}))
        with _translate_errors():
            serialized = source.content.take(BYTES, validate_uint(self.header["schema"]))
            self.schema = pa.ipc.read_schema(pa.py_buffer(serialized))
        self.vector_columns = [
            validate_uint(index, len(self.schema) - 1) for index in self.header["vector_columns"]
        ]

    def __iter__(self) -> Iterator[Any]:
        source, layout = self._source, self._source.rows.layout
        step = max(1, min(_MAX_BATCH_ROWS, (1 << 20) // max(layout.columns, 1)))
        with _translate_errors():
            stream = pa.ipc.open_stream(
                _StreamReader(source.content, self.header["stream"]),
                options=pa.ipc.IpcReadOptions(use_threads=False),
            )
            records = itertools.takewhile(lambda record: record is not None, source.records)
            for gaps, others in zip(records, stream, strict=True):
                others.validate(full=True)
                validate_uint(others.num_rows)  # Without columns, a negative count passes that.
                # A batch with gaps was read with its vectors, and so is small already.
                batch_rows = len(others) if gaps else step
                for start in range(0, len(others), max(batch_rows, 1)):
                    yield self._build_batch(slice_batch(others, start, batch_rows), dict(gaps))

    def _build_batch(self, others: Any, gaps: dict[str, Any]) -> Any:
        null_rows, empty_rows, null_values = (
            np.array(list(map(validate_uint, gaps.get(key, ()))), np.intp) for key in _GAP_KEYS
        )
        row_count = len(others) - len(null_rows) - len(empty_rows)
        rows = self._source.rows.take(row_count)
        is_null, has_vector = np.zeros(len(others), bool), np.ones(len(others), bool)
        is_null[null_rows] = True
        has_vector[null_rows] = has_vector[empty_rows] = False
        is_null_value = np.zeros(rows.shape, bool) if len(null_values) else None
        if is_null_value is not None:
            is_null_value.flat[null_values] = True

        types = [self.schema.field(index).type for index in self.vector_columns]
        if row_count and any(get_value_dtype(each) != rows.dtype for each in types):
            raise ValueError(f"the vector columns do not have the rows' type, {rows.dtype}")
        rows = rows.astype(get_value_dtype(types[0]), copy=False)
        if is_list_type(types[0]):
            arrays = [_build_list_array(types[0], rows, is_null_value, has_vector, is_null)]
        else:
            values, mask = _insert_missing_rows(rows, is_null_value, has_vector, is_null=True)
            arrays = [
                convert_to_arrow(column, None if mask is None else mask[:, index])
                for index, column in enumerate(np.ascontiguousarray(values.T))
            ]
        columns = others.columns
        by_index = dict(zip(self.vector_columns, arrays, strict=True))
        for index in sorted(by_index):
            columns.insert(index, by_index[index])
        batch = pa.RecordBatch.from_arrays(columns, schema=self.schema)
        batch.validate()
        return batch


def _insert_missing_rows(
    rows: NDArray[Any], mask: NDArray[np.bool] | None, has_vector: NDArray[np.bool], is_null: bool
) -> tuple[NDArray[Any], NDArray[np.bool] | None]:
    """`rows` and their null `mask`, with zero rows that are masked if `is_null` in the gaps."""
    if has_vector.all():
        return rows, mask
    values = np.zeros((len(has_vector), rows.shape[1]), rows.dtype)
    full_mask = np.full(values.shape, is_null)
    values[has_vector], full_mask[has_vector] = rows, False if mask is None else mask
    return values, full_mask


def _build_list_array(
    arrow_type: Any,
    rows: NDArray[Any],
    is_null_value: NDArray[np.bool] | None,
    has_vector: NDArray[np.bool],
    is_null: NDArray[np.bool],
) -> Any:
    storage_type = get_storage_type(arrow_type)
    options = {"type": storage_type, "mask": pa.array(is_null) if is_null.any() else None}
    if isinstance(storage_type, pa.FixedSizeListType):
        # pyarrow divides by the list size without checking it.
        if not 0 < storage_type.list_size == rows.shape[1]:
            raise ValueError(
                f"lists of {storage_type.list_size} values cannot hold rows of {rows.shape[1]}"
            )
        values = convert_to_arrow(
            *_insert_missing_rows(rows, is_null_value, has_vector, is_null=False)
        )
        array = pa.FixedSizeListArray.from_arrays(values, **options)
    else:
        offsets = np.r_[0, has_vector.cumsum()] * rows.shape[1]
        is_large = isinstance(storage_type, pa.LargeListType)
        array_class = pa.LargeListArray if is_large else pa.ListArray
        offsets = convert_to_arrow(offsets.astype(np.int64 if is_large else np.int32))
        array = array_class.from_arrays(offsets, convert_to_arrow(rows, is_null_value), **options)
    return array if storage_type is arrow_type else arrow_type.wrap_array(array)


@contextmanager
def _translate_errors() -> Iterator[None]:
    """pyarrow reports some malformed IPC messages as OSError or NotImplementedError."""
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        if getattr(error, "errno", None):
            raise
        raise ValueError(str(error)) from error


def write_tables(path: Path, tables: Iterator[ArchivedTable], format: str) -> None:
    """Write archived `tables` of one schema as one file of `format`, "parquet" or "arrow"."""
    if (first := next(tables, None)) is None:
        raise ValueError("there is no table")
    header, schema = first.header, first.schema

    def read_batches() -> Iterator[Any]:
        for table in itertools.chain([first], tables):
            if not table.schema.equals(schema):
                raise ConversionError("its shards have different schemas")
            yield from table

    container = "parquet" if format == "parquet" else header["container"]
    if format != "parquet" and container not in ("file", "stream"):
        # Only a stream can replace a column's dictionary between batches.
        container = "stream" if "dictionary<" in str(schema) else "file"
    if (compression := header.get("compression", "SNAPPY")) not in _COMPRESSIONS:
        raise ValueError(f"unknown compression {compression!r:.40}")
    vector_columns = set(first.vector_columns)
    with _translate_errors():
        write_batches(
            path,
            container,
            schema,
            read_batches(),
            {key.encode("latin-1"): value.encode("latin-1") for key, value in header["metadata"]},
            compression=compression,
            use_dictionary=[name for i, name in enumerate(schema.names) if i not in vector_columns],
            use_deprecated_int96_timestamps=bool(header.get("int96")),
            # A Parquet source's schema already has the element names that it was written with.
            use_compliant_nested_type=header["container"] != "parquet",
        )


def restore(path: Path, source: ArchivedSource, format: str) -> None:
    """Write the next table of `source` as a file of `format`, "parquet" or "arrow"."""
    write_tables(path, iter([ArchivedTable(source)]), format)
