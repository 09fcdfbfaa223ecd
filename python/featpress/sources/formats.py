"""The registry of source formats: opens a source, and restores or converts an archived one."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike, DTypeLike

from featpress._core import FormatError
from featpress._files import StrPath, atomic_output, syncing
from featpress.archive.blocks import RowReader
from featpress.archive.container import MAGIC, untrusted
from featpress.archive.content import ContentReader
from featpress.io.formats import (
    FILE_FORMATS,
    TABLE_FORMATS,
    TEXT_FORMATS,
    FileFormat,
    detect_format,
    get_output_format,
    import_on_call,
    open_vectors,
)
from featpress.io.vectors import UNTYPED_FORMAT, VECTOR_FORMATS, get_suffix
from featpress.sources.store import ArchivedSource, ConversionError, Store
from featpress.sources.vector_store import ArrayStore


@dataclass(frozen=True)
class SourceFormat:
    """One format that an archive can hold, under `name`.

    `file_format` has its suffixes, and detects and opens its files. `create_store(reader)` makes
    a store of an open file, and `restore(path, source)` writes what that store has packed.
    `convert_table(path, source, format)` writes a table with all its columns in another format.
    """

    name: str
    file_format: FileFormat
    create_store: Callable[[Any], Store]
    restore: Callable[[Path, ArchivedSource], None]
    convert_table: Callable[[Path, ArchivedSource, str], None] | None = None

    @property
    def is_directory(self) -> bool:
        return not self.file_format.suffixes


def _describe_source(
    name: str,
    file_format: str,
    create_store: str,
    restore: str,
    convert_table: str | None = None,
    **restore_options: str,
) -> SourceFormat:
    """A record whose functions are named as "module:function" within this package."""
    return SourceFormat(
        name,
        FILE_FORMATS[file_format],
        import_on_call(f"sources.{create_store}"),
        import_on_call(f"sources.{restore}", **restore_options),
        import_on_call(f"sources.{convert_table}") if convert_table else None,
    )


_APPENDABLE_FORMATS = (*VECTOR_FORMATS, UNTYPED_FORMAT)
_BINARY = ("vector_store:VectorStore", "vector_store:restore")
_TABLE = ("arrow:ArrowStore", "arrow:restore", "arrow:restore")
_HDF5 = ("hdf5_store:create_store", "hdf5_restore:restore")
_SHARDS = ("shards:ShardStore", "shards:restore")

SOURCE_FORMATS = {
    format.name: format
    for format in (
        *(_describe_source(name, name, *_BINARY, format=name) for name in _APPENDABLE_FORMATS),
        _describe_source("ground-truth", "ibin", *_BINARY, format=UNTYPED_FORMAT),
        _describe_source("safetensors", "safetensors", *_BINARY, format=UNTYPED_FORMAT),
        _describe_source("npz", "npz", "npz:NpzStore", "npz:restore"),
        *(_describe_source(name, name, *_TABLE, format=name) for name in TABLE_FORMATS),
        *(_describe_source(name, name, "text:TextStore", "text:restore") for name in TEXT_FORMATS),
        _describe_source("colmap", "colmap", "colmap:ColmapStore", "sqlite:restore"),
        _describe_source("hloc", "hdf5", *_HDF5),
        _describe_source("hdf5-images", "hdf5", *_HDF5),
        _describe_source("ann-benchmarks", "hdf5", *_HDF5),
        _describe_source("hdf5", "hdf5", *_HDF5),
        _describe_source("table-shards", "shards", *_SHARDS, "shards:merge_tables"),
        _describe_source("vector-shards", "shards", *_SHARDS),
    )
}


def read_signature(path: Path) -> bytes:
    """The first bytes of a file, or none for a directory."""
    if path.is_dir():
        return b""
    with path.open("rb") as file:
        return file.read(16)


def open_store(
    source: StrPath | ArrayLike, column: str | None = None, dtype: DTypeLike | None = None
) -> Store:
    """Open a file, a directory of shards or an (N, D) array.

    `column` and `dtype` are as for `featpress.io.open_vectors`, and apply only to paths.
    """
    if not isinstance(source, str | os.PathLike):
        if column is not None or dtype is not None:
            raise ValueError("column and dtype apply to files; select and convert an array first")
        return ArrayStore(source)
    path = Path(source)
    is_database = detect_format(path) is FILE_FORMATS["colmap"]
    if not is_database and read_signature(path).startswith(MAGIC):
        raise ValueError(f"{path} is already a featpress archive")
    reader = open_vectors(path, column, dtype)
    try:
        return SOURCE_FORMATS[reader.format].create_store(reader)
    except BaseException:
        reader.close()
        raise


def can_append_rows(format_name: str) -> bool:
    """True if a source of this format holds nothing per row but the row itself."""
    return format_name in _APPENDABLE_FORMATS


def write_destination(
    destination: StrPath,
    format_name: str,
    source_name: str,
    content: ContentReader,
    rows: RowReader,
    *,
    overwrite: bool = False,
    sources: Iterable[StrPath] = (),
) -> None:
    """Write an archived source to `destination`, atomically, in the format of its suffix.

    The source, of `format_name` and named `source_name`, is restored from `content` and `rows` if
    the suffix is absent, its own or its format's. Another vector format gets the rows alone, and
    any other suffix raises ValueError. `overwrite` and `sources` are as for `atomic_output`.
    """
    destination, sources = Path(destination), list(sources)
    archive_name = sources[0] if sources else "the archive"
    if (format := SOURCE_FORMATS.get(format_name)) is None:
        raise FormatError(f"{archive_name} holds the unknown format {format_name!r:.40}")
    source = ArchivedSource(content.records(), content, rows)
    own_name = "use no suffix" if format.is_directory else f"use {format.file_format.suffixes[0]}"
    hint = f"{own_name} to restore the {format.name} source"
    try:
        target = (
            None
            if _is_own_suffix(destination, format, source_name)
            else get_output_format(destination)
        )
    except ValueError as error:
        raise ValueError(f"{error} to convert the rows; {hint}") from None
    if target is None and format.name == "colmap":
        import_on_call("sources.colmap:check_no_log")(destination)
    is_directory = target is None and format.is_directory
    try:
        with _open_output(destination, is_directory, overwrite, sources) as partial:
            if target and not (format.convert_table and target.name in TABLE_FORMATS):
                _convert_rows(partial, source, target)
                return
            with untrusted(f"{archive_name}: the content"):
                if target and format.convert_table:
                    format.convert_table(partial, source, target.name)
                else:
                    format.restore(partial, source)
                if rows.remaining:
                    raise ValueError(f"{rows.remaining} rows belong to no part of the source")
    except ConversionError as error:
        raise ValueError(f"{archive_name} does not fit {destination}: {error}; {hint}") from None


def _is_own_suffix(destination: Path, format: SourceFormat, source_name: str) -> bool:
    """The source's own suffix counts, unless a file's suffix names another specific format."""
    suffix = get_suffix(destination)
    is_reserved = not format.is_directory and any(
        suffix in other.suffixes for other in FILE_FORMATS.values() if other.name != UNTYPED_FORMAT
    )
    is_source_suffix = suffix == get_suffix(source_name) and not is_reserved
    return is_source_suffix or suffix in ("", *format.file_format.suffixes)


def _convert_rows(path: Path, source: ArchivedSource, target: FileFormat) -> None:
    layout = source.rows.layout
    if not layout.columns or not target.write:
        raise ConversionError("it has no rows")
    target.write(path, (layout.rows, layout.columns), layout.dtype, source.take_chunks(layout.rows))


@contextmanager
def _open_output(
    destination: Path, is_directory: bool, overwrite: bool, sources: list[StrPath]
) -> Iterator[Path]:
    if is_directory:
        with import_on_call("sources.shards:atomic_directory")(destination, sources) as partial:
            yield partial
        return
    with (
        atomic_output(destination, overwrite=overwrite, sources=sources) as partial,
        syncing(partial),
    ):
        yield partial
