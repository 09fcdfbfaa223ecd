"""Directories of shards as sources of an archive."""

import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

from featpress._files import StrPath, check_output, sync_directory
from featpress._permissions import create_file
from featpress.archive.container import validate_uint
from featpress.archive.content import BYTES, ContentWriter
from featpress.archive.images import Image
from featpress.io.formats import TABLE_FORMATS
from featpress.io.reader import CHUNK_BYTES
from featpress.io.shards import ShardReader, list_files
from featpress.sources.formats import SOURCE_FORMATS
from featpress.sources.store import ArchivedSource, ConversionError, FileStore

_SUMMARY_NAME = "_metadata"  # Parquet's index of all shards' row groups


class ShardStore(FileStore[ShardReader]):
    """A directory. Each shard is packed by its format's store, and other files as bytes."""

    def pack(self, content: ContentWriter, is_lossless: bool = False) -> list[Image]:
        reader = self.reader
        # Hadoop's checksums would make Spark reject the rewritten shards.
        checksums = {path.with_name(f".{path.name}.crc") for path in reader.shards}
        for path in reader.paths:
            name = path.relative_to(reader.path).as_posix()
            if (shard := reader.shards.get(path)) is not None:
                content.record({"file": name, "format": shard.format})
                with SOURCE_FORMATS[shard.format].create_store(shard.reopen()) as store:
                    store.pack(content, is_lossless)
            elif path.name == _SUMMARY_NAME and _is_parquet(path):
                content.record({"file": name, "summary": True})
            elif path not in checksums:
                with path.open("rb") as file:
                    chunks = iter(lambda: file.read(CHUNK_BYTES), b"")
                    size = sum(content.append(BYTES, chunk).size for chunk in chunks)
                content.record({"file": name, "size": size})
        return []


def _is_parquet(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == b"PAR1"


def restore(directory: Path, source: ArchivedSource) -> None:
    """Write every file under the empty `directory`."""
    source = replace(source, is_shard=True)
    summaries, parquet_files = [], []
    for record in source.records:
        name = PurePosixPath(record["file"])
        if name.is_absolute() or ".." in name.parts or not name.parts:
            raise ValueError(f"{record['file']!r:.60} is not a path inside the directory")
        path = directory / name
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch(exist_ok=False)
        except (FileExistsError, NotADirectoryError) as error:
            raise ValueError(f"the path {record['file']!r:.60} is used twice") from error
        if "format" in record:
            if SOURCE_FORMATS[record["format"]].is_directory:
                raise ValueError("a shard is a directory")
            SOURCE_FORMATS[record["format"]].restore(path, source)
            parquet_files += [path] * (record["format"] == "parquet")
        elif "summary" in record:
            summaries.append(path)
        else:
            with path.open("wb") as file:
                source.copy_bytes(file, BYTES, record["size"])
    for path in summaries:
        _write_summary(path, [file for file in parquet_files if file.is_relative_to(path.parent)])


def _write_summary(path: Path, shards: list[Path]) -> None:
    """Rebuild a `_metadata` file, whose offsets into the shards have changed."""
    from featpress.io.arrow import pq

    summary = None
    for shard in shards:
        metadata = pq.read_metadata(shard)
        metadata.set_file_path(shard.relative_to(path.parent).as_posix())
        if summary is None:
            summary = metadata
        else:
            summary.append_row_groups(metadata)
    if summary is not None:
        summary.write_metadata_file(path)


def merge_tables(path: Path, source: ArchivedSource, format: str) -> None:
    """Write the tables of all shards as one file of `format`, "parquet" or "arrow"."""
    from featpress.sources.arrow import ArchivedTable, write_tables

    def read_tables() -> Iterator[Any]:
        for record in source.records:
            if record.get("format") in TABLE_FORMATS:
                if "=" in str(PurePosixPath(record["file"]).parent):
                    raise ConversionError("its partition columns exist only in directory names")
                yield ArchivedTable(source)
            size = validate_uint(record.get("size", 0))
            for start in range(0, size, CHUNK_BYTES):
                source.content.take(BYTES, min(CHUNK_BYTES, size - start))

    write_tables(path, read_tables(), format)


@contextmanager
def atomic_directory(path: Path, sources: list[StrPath]) -> Iterator[Path]:
    """Yield a private, empty directory, which takes the name `path` when the block succeeds.

    `path` must not exist, or be an empty directory: no tree is ever deleted. The result is no more
    readable than any of `sources`, or than that directory.
    """
    target = path.resolve()
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise FileExistsError(f"{path} exists; a directory is restored only under an unused name")
    partial = target.with_name(f".{target.name[:48]}.{os.urandom(6).hex()}.part")
    check_output(partial)
    try:
        partial.mkdir(0o700)
        create_file(template := partial / "template", [target, *map(Path, sources)])
        access = template.stat()
        template.unlink()
        yield partial
        file_mode = stat.S_IMODE(access.st_mode)
        files = list_files(partial)
        directories = {d for file in files for d in file.parents if d.is_relative_to(partial)}
        for each in (*files, *sorted(directories, reverse=True)):
            sync_directory(each)  # It syncs any path that can be opened.
            with suppress(PermissionError):  # The file system has no groups or modes.
                os.chown(each, -1, access.st_gid)
                each.chmod(file_mode | (file_mode >> 2 & 0o111 if each in directories else 0))
        partial.rename(target)
    finally:
        shutil.rmtree(partial, ignore_errors=True)
    sync_directory(target.parent)
