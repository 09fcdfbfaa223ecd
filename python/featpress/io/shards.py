"""A directory of shards, read as one sequence of rows."""

import re
from collections import defaultdict
from pathlib import Path

from numpy.typing import DTypeLike

from featpress.io.formats import FILE_FORMATS, TABLE_FORMATS, open_vectors
from featpress.io.images import IMAGE_SUFFIXES
from featpress.io.reader import Chunks, ChunksWithIds, VectorReader, make_changed_error
from featpress.io.vectors import VECTOR_FORMATS, get_suffix

_FORMATS_BY_SUFFIX = {
    suffix: name
    for name in (*TABLE_FORMATS, *VECTOR_FORMATS, "safetensors")
    for suffix in FILE_FORMATS[name].suffixes
}


def _raise_error(error: OSError) -> None:
    raise error


def list_files(directory: Path) -> list[Path]:
    """Everything under `directory` but directories, with part-2 sorted before part-10."""

    def get_sort_key(path: Path) -> list[object]:
        parts = re.split(r"(\d+)", path.relative_to(directory).as_posix())
        return [[int(part) if index % 2 else part for index, part in enumerate(parts)], path]

    paths = (
        root / name for root, _, names in directory.walk(on_error=_raise_error) for name in names
    )
    return sorted(paths, key=get_sort_key)


def find_shards(directory: Path, paths: list[Path]) -> list[Path]:
    """Those of `paths` in the format with the most bytes; none if images have more.

    As in pyarrow and Spark, names that start with "." or "_" are not shards.
    """
    groups = defaultdict(list)
    for path in paths:
        suffix = get_suffix(path)
        is_hidden = any(part[0] in "._" for part in path.relative_to(directory).parts)
        if not is_hidden and (suffix in _FORMATS_BY_SUFFIX or suffix in IMAGE_SUFFIXES):
            groups[_FORMATS_BY_SUFFIX.get(suffix)].append(path)
    sizes = {
        name: sum(path.stat().st_size for path in group if path.is_file())
        for name, group in groups.items()
    }
    name = max(sizes, key=sizes.__getitem__, default=None)
    return groups[name] if name else []


def is_shard_directory(path: Path) -> bool:
    """True if `path` is a directory with shards."""
    return path.is_dir() and bool(find_shards(path, list_files(path)))


class ShardReader(VectorReader):
    """A directory. `shards` are closed readers by path, and `paths` all of its files, in order."""

    def __init__(self, path: Path, column: str | None, dtype: DTypeLike | None) -> None:
        super().__init__(path)
        self.paths = list_files(path)
        for file in self.paths:
            if not file.is_file():
                raise ValueError(f"{file} is neither a regular file nor a link to one")
            self.track_file(file)
        for directory in {file.parent for file in self.paths}:
            self.track_file(directory)
        self.shards: dict[Path, VectorReader] = {}
        for file in find_shards(path, self.paths):
            with open_vectors(file, column, dtype) as shard:
                self.shards[file] = shard
        if not self.shards:
            raise make_changed_error(path)
        shards = list(self.shards.values())
        first = next(filter(len, shards), shards[0])
        for shard in filter(len, shards):
            if (shard.shape[1], shard.dtype) != (first.shape[1], first.dtype):
                raise ValueError(
                    f"{shard.path} has rows of {shard.shape[1]} {shard.dtype}, "
                    f"but {first.path} has rows of {first.shape[1]} {first.dtype}"
                )
        self.format = "table-shards" if first.format in TABLE_FORMATS else "vector-shards"
        self.shape = (sum(map(len, shards)), first.shape[1])
        self.dtype = first.dtype

    def close(self) -> None:
        pass

    def _read_chunks(self) -> Chunks:
        for shard in filter(len, self.shards.values()):
            with shard.reopen():
                yield from shard.chunks()

    def chunks_with_ids(self, id_column: str | None = None) -> ChunksWithIds:
        first = 0
        for shard in self.shards.values():
            with shard.reopen():
                for rows, ids in shard.chunks_with_ids(id_column):
                    yield rows, ids + first if id_column is None else ids
                first += shard.count_source_rows()

    def count_source_rows(self) -> int:
        return sum(shard.count_source_rows() for shard in self.shards.values())

    def name_row(self, row: int) -> str:
        for path, shard in self.shards.items():
            if row < len(shard):
                return f"{shard.name_row(row)} of {path.relative_to(self.path)}"
            row -= len(shard)
        raise IndexError(row)
