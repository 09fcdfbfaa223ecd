"""Traversal, reading and creation of HDF5 files.

It uses h5py's low-level calls: a file of 100,000 images has half a million objects.
"""

import io
import math
import os
from collections.abc import Buffer, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, override

import numpy as np
from numpy.typing import NDArray

from featpress._core import FormatError
from featpress._extras import require
from featpress.io.reader import OUTPUT_COLUMN, Chunks
from featpress.io.vectors import format_dtype

h5py = require("h5py")
h5d, h5g = h5py.h5d, h5py.h5g

MAX_CHUNK_BYTES = 1 << 27  # HDF5 holds a whole chunk of a dataset in memory
SLAB_BYTES = 1 << 22
_OBJECT_BYTES = 1 << 10  # an estimate for one string or sequence, to size slabs
_MAX_VIRTUAL_DEPTH = 16


class Link(NamedTuple):
    """A name below `depth` groups. `same_as` is the path of an object that was already visited."""

    depth: int
    name: bytes
    kind: int
    same_as: str | None = None


@contextmanager
def translate_errors(path: object) -> Iterator[None]:
    """Report what HDF5 finds wrong with the file `path` as FormatError."""
    try:
        yield
    except (OSError, KeyError, RuntimeError) as error:
        if getattr(error, "errno", None):
            raise
        raise FormatError(f"{path} cannot be read: {error}") from error


def open_file(path: Path | BinaryIO, mode: str, **options: Any) -> Any:
    """Open a file with a small metadata cache, which takes many times its nominal size.

    h5py splits a long matrix into tall, narrow chunks. The chunk cache holds a row of them, or
    each slab would decompress them all again. It is freed when its dataset is closed.
    """
    file = h5py.File(path, mode, rdcc_nbytes=MAX_CHUNK_BYTES, **options)
    cache = file.id.get_mdc_config()
    cache.max_size = 4 << 20
    file.id.set_mdc_config(cache)
    return file


def walk_links(file: Any) -> Iterator[tuple[Any, str, Link]]:
    """Every link with its open parent and its path, depth first, in the order that h5py lists them.

    Soft and external links are not followed.
    """
    root = h5g.open(file.id, b"/")
    visited = {h5g.get_objinfo(root, b".").objno: ""}
    stack = [(root, "", iter(_list_names(root)))]
    while stack:
        parent, prefix, names = stack[-1]
        if (name := next(names, None)) is None:
            stack.pop()
            continue
        path = prefix + decode_name(name)
        status = h5g.get_objinfo(parent, name, follow_link=False)
        shared = status.type in (h5g.GROUP, h5g.DATASET, h5g.TYPE) and status.nlink > 1
        if shared and (first := visited.setdefault(status.objno, path)) != path:
            yield parent, path, Link(len(stack) - 1, name, status.type, first)
            continue
        yield parent, path, Link(len(stack) - 1, name, status.type)
        if status.type == h5g.GROUP:
            group = h5g.open(parent, name)
            stack.append((group, path + "/", iter(_list_names(group))))


def _list_names(group: Any) -> list[bytes]:
    tracked = group.get_create_plist().get_link_creation_order()
    names: list[bytes] = []
    group.links.iterate(
        names.append, idx_type=h5py.h5.INDEX_CRT_ORDER if tracked else h5py.h5.INDEX_NAME
    )
    return names


def iterate_slabs(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Iterator[tuple[slice, ...]]:
    """Slabs of at most 4 MB that cover an array in C order. The archive format depends on them."""
    if 0 in shape:
        return
    size = dtype.itemsize + (_OBJECT_BYTES if dtype.hasobject else 0)
    axis = len(shape)
    while axis and size * shape[axis - 1] <= SLAB_BYTES:
        axis -= 1
        size *= shape[axis]
    if not axis:
        yield ()
        return
    length, step = shape[axis - 1], max(1, SLAB_BYTES // size)
    for outer in range(math.prod(shape[: axis - 1])):
        index = np.unravel_index(outer, shape[: axis - 1]) if axis > 1 else ()
        for start in range(0, length, step):
            yield (*(slice(i, i + 1) for i in index), slice(start, min(start + step, length)))


def select_slab(
    dataset: Any, shape: tuple[int, ...], slab: tuple[slice, ...]
) -> tuple[tuple[int, ...], Any, Any]:
    """A slab's shape, and its spaces in memory and in the file."""
    if not slab:
        return shape, h5py.h5s.ALL, h5py.h5s.ALL
    start = tuple(part.start for part in slab) + (0,) * (len(shape) - len(slab))
    count = tuple(part.stop - part.start for part in slab) + shape[len(slab) :]
    space = dataset.get_space()
    space.select_hyperslab(start, count)
    return count, h5py.h5s.create_simple(count), space


def read_slab(
    dataset: Any, shape: tuple[int, ...], dtype: np.dtype[Any], slab: tuple[slice, ...] = ()
) -> NDArray[Any]:
    """A slab of a dataset, by default all of it."""
    count, *spaces = select_slab(dataset, shape, slab)
    array = np.zeros(count, dtype)
    dataset.read(*spaces, array, get_memory_type(dtype))
    return array


def get_row_shape(storage: int | str, shape: tuple[int, ...]) -> tuple[int, ...]:
    """The (rows, columns) in a dataset of `shape` that holds "rows", "columns" or one "row"."""
    if storage == "row":
        return 1, math.prod(shape)
    return shape[::-1] if storage == "columns" else shape


def get_memory_type(dtype: np.dtype[Any]) -> Any:
    """The HDF5 type through which values of `dtype` are read and written."""
    if dtype.kind in "iuf" and not dtype.metadata:
        return _get_numeric_type(dtype.str)
    return h5py.h5t.py_create(dtype)


@cache
def _get_numeric_type(name: str) -> Any:
    return h5py.h5t.py_create(np.dtype(name))


def decode_name(name: bytes) -> str:
    """An HDF5 name, which need not be UTF-8, as text."""
    return name.decode(errors="surrogateescape")


def encode_name(name: str) -> bytes:
    """The inverse of `decode_name`."""
    return name.encode(errors="surrogateescape")


def find_data_files(dataset: Any, depth: int = 0) -> list[Path]:
    """The other files that hold the values of a virtual or externally stored `dataset`.

    HDF5 would read fill values in place of missing data, so that raises an error here.
    """
    settings = dataset.get_create_plist()
    is_virtual = settings.get_layout() == h5d.VIRTUAL
    if not is_virtual and not settings.get_external_count():
        return []
    owner = Path(os.fsdecode(h5py.h5f.get_name(dataset)))
    description = f"{owner}: the dataset {decode_name(h5py.h5i.get_name(dataset))!r}"
    if not is_virtual:
        return _find_external_files(dataset, settings, description)
    if depth > _MAX_VIRTUAL_DEPTH:
        raise FormatError(f"{description} has a cycle of virtual sources")
    files = []
    for index in range(settings.get_virtual_count()):
        names = settings.get_virtual_filename(index), settings.get_virtual_dsetname(index)
        if any("%b" in name.replace("%%", "") for name in names):
            continue  # A numbered series of sources: the dataset ends where the series does.
        file_name, dataset_name = (name.replace("%%", "%") for name in names)
        path = _resolve_virtual_file(dataset, owner, Path(file_name))
        if path is None:
            raise FileNotFoundError(f"{description} has values in the missing file {file_name}")
        with translate_errors(path), h5py.File(path, "r") as file:
            if not isinstance(source := file.get(dataset_name), h5py.Dataset):
                raise FormatError(f"{description} needs {dataset_name!r}, which {path} lacks")
            files += [path, *find_data_files(source.id, depth + 1)]
    return files


def _resolve_virtual_file(dataset: Any, owner: Path, name: Path) -> Path | None:
    """The first existing path in HDF5's search order for the source file `name`."""
    if name == Path():
        return owner
    relative = Path(name.name) if name.is_absolute() else name
    prefix = os.fsdecode(dataset.get_access_plist().get_virtual_prefix())
    prefixes = map(Path, filter(None, prefix.split(":")))
    directories = (*prefixes, owner.parent, Path(), owner.resolve().parent)
    candidates = [name] * name.is_absolute() + [each / relative for each in directories]
    return next((path for path in candidates if path.is_file()), None)


def _find_external_files(dataset: Any, settings: Any, description: str) -> list[Path]:
    directory = os.fsdecode(dataset.get_access_plist().get_efile_prefix())
    remaining = math.prod(dataset.shape) * dataset.get_type().get_size()
    files = []
    for index in range(settings.get_external_count()):
        name, offset, size = settings.get_external(index)
        path, size = Path(directory, os.fsdecode(name)), min(size, remaining)
        if not size:
            continue
        if not path.is_file():
            raise FileNotFoundError(f"{description} has values in the missing file {path}")
        if path.stat().st_size < offset + size:
            raise FormatError(f"{description} needs {offset + size} bytes of the truncated {path}")
        files.append(path)
        remaining -= size
    return files


class ErrorDeferringFile(io.FileIO):
    """Keeps a failed write from HDF5, which could then not close the file and would crash."""

    failure: OSError | None = None

    @override
    def write(self, data: Buffer, /) -> int:
        rest = whole = memoryview(data).cast("B")
        try:
            while rest and not self.failure:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self.failure = error
        return len(whole)

    @override
    def truncate(self, size: int | None = None, /) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.failure = self.failure or error
            return size or 0

    def raise_failure(self) -> None:
        """Raise the first error of a write, if there was one."""
        if self.failure:
            raise self.failure


@contextmanager
def create_file(
    path: Path, *, track_order: bool = False
) -> Iterator[tuple[Any, ErrorDeferringFile]]:
    """Create an HDF5 file in place. Also yields the raw file, to test it for a failed write."""
    with ErrorDeferringFile(path, "w+") as raw_file:
        try:
            # Formats older than HDF5 1.8's cannot hold an attribute of over 64 kB.
            with open_file(raw_file, "w", libver="v108", track_order=track_order) as file:
                yield file, raw_file
        finally:
            raw_file.raise_failure()


def write_hdf5(path: Path, shape: tuple[int, int], dtype: np.dtype[Any], chunks: Chunks) -> None:
    """Write `chunks`, which total `shape`, as the one dataset of an HDF5 file."""
    stored = format_dtype("npy", dtype)
    with create_file(path) as (file, raw_file):
        dataset, first = file.create_dataset(OUTPUT_COLUMN, shape, stored), 0
        for rows in chunks:
            dataset[first : first + len(rows)] = rows.astype(stored, copy=False)
            first += len(rows)
            raw_file.raise_failure()
