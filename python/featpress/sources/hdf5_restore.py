"""Builds an HDF5 file from the records that `hdf5.pack_file` wrote, which are not trusted."""

import math
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from featpress.archive.container import validate_uint
from featpress.io.hdf5 import (
    MAX_CHUNK_BYTES,
    ErrorDeferringFile,
    create_file,
    encode_name,
    get_memory_type,
    get_row_shape,
    h5py,
    iterate_slabs,
    select_slab,
)
from featpress.sources.hdf5_values import build_attributes, build_type, build_values
from featpress.sources.store import ArchivedSource

# Others, such as `external`, would reach files beside the one being written.
_OPTIONS = {
    "chunks",
    "compression",
    "compression_opts",
    "fillvalue",
    "fletcher32",
    "maxshape",
    "shuffle",
    "track_order",
}


def restore(path: Path, source: ArchivedSource) -> None:
    """Build the file at `path`."""
    track_order, attributes = next(source.records, [])
    try:
        with create_file(path, track_order=bool(track_order)) as (file, raw_file):
            build_attributes(file, attributes)
            _Builder(file, raw_file, source).build()
    except (OSError, RuntimeError) as error:
        if getattr(error, "errno", None):
            raise
        raise ValueError(str(error)) from error


class _Builder:
    """Makes each object inside a group that it made itself, so no link is ever followed."""

    def __init__(self, file: Any, raw_file: ErrorDeferringFile, source: ArchivedSource) -> None:
        self._file = file
        self._raw_file = raw_file
        self._records = source.records
        self._content = source.content
        self._rows = source.rows
        self._deferred_datasets: list[Any] = []

    def build(self) -> None:
        groups = [self._file]
        for depth, text, *record in self._records:
            del groups[validate_uint(depth, len(groups) - 1) + 1 :]
            parent, name = groups[-1], _validate_link_name(text)
            if parent.id.links.exists(name):
                raise ValueError(f"the name {text!r:.60} is used twice")
            match record:
                case ["group", track_order, attributes]:
                    groups.append(parent.create_group(name, track_order=bool(track_order)))
                    build_attributes(groups[-1], attributes)
                case ["dataset", dtype, shape, dict(options), attributes, storage]:
                    dataset = self._create_dataset(
                        parent, name, build_type(dtype), shape, options, storage
                    )
                    build_attributes(dataset, attributes)
                case ["type", dtype, attributes]:
                    parent[name] = build_type(dtype)
                    build_attributes(parent[name], attributes)
                case ["hard", str(target)]:
                    parent[name] = self._find_object(target)
                case ["soft", str(target)]:
                    parent.id.links.create_soft(name, encode_name(target))
                case ["external", str(file), str(target)]:
                    parent.id.links.create_external(name, encode_name(file), encode_name(target))
                case _:
                    raise ValueError(f"unknown record {record!r:.60}")
        for dataset in self._deferred_datasets:
            self._write_values(dataset, dataset.shape, dataset.dtype, "rows")

    def _find_object(self, path: str) -> Any:
        node = self._file
        for name in map(_validate_link_name, path.split("/") if path else ()):
            if node.id.links.get_info(name).type != h5py.h5l.TYPE_HARD:
                raise ValueError(f"the path {path!r:.60} leads through a symbolic link")
            node = node[name]
        return node

    def _create_dataset(
        self,
        parent: Any,
        name: bytes,
        dtype: np.dtype[Any],
        stored_shape: Any,
        options: dict[str, Any],
        storage: int | str,
    ) -> Any:
        shape = None if stored_shape is None else tuple(map(validate_uint, stored_shape))
        if shape is not None:
            self._check_available(storage, shape, dtype)
        dataset = parent.create_dataset(name, shape, dtype, **_validate_options(options, dtype))
        if shape is not None and storage == "last rows":
            self._deferred_datasets.append(dataset)
        elif shape is not None:
            self._write_values(dataset, shape, dtype, storage)
        return dataset

    def _write_values(
        self, dataset: Any, shape: tuple[int, ...], dtype: np.dtype[Any], storage: int | str
    ) -> None:
        for slab in [()] if storage in ("columns", "row") else iterate_slabs(shape, dtype):
            count, *spaces = select_slab(dataset.id, shape, slab)
            values = self._take_values(storage, count, dtype)
            dataset.id.write(*spaces, values, get_memory_type(dtype))
            self._raw_file.raise_failure()

    def _check_available(
        self, storage: int | str, shape: tuple[int, ...], dtype: np.dtype[Any]
    ) -> None:
        """Reject a claimed shape before HDF5 allocates space for it."""
        layout = self._rows.layout
        if storage in ("rows", "last rows", "columns", "row"):
            rows, columns = get_row_shape(storage, shape)
            is_available = (columns, dtype) == (layout.columns, layout.dtype) and (
                rows <= self._rows.remaining
            )
        elif isinstance(storage, int) and not dtype.hasobject:
            is_available = math.prod(shape) * dtype.itemsize <= self._content.remaining(storage)
        else:
            is_available = storage == "records"
        if not is_available:
            raise ValueError(f"there are no values for a dataset of shape {shape}")

    def _take_values(
        self, storage: int | str, shape: tuple[int, ...], dtype: np.dtype[Any]
    ) -> NDArray[Any]:
        if isinstance(storage, int):
            data = self._content.take(storage, math.prod(shape) * dtype.itemsize)
            return np.frombuffer(data, np.uint8)
        if storage == "records":
            return build_values(next(self._records, None), dtype, shape)
        rows = self._rows.take(get_row_shape(storage, shape)[0])
        # HDF5 does not check the array's length.
        return np.ascontiguousarray(rows.T if storage == "columns" else rows, dtype).reshape(shape)


def _validate_link_name(text: str) -> bytes:
    if text in ("", ".") or "/" in text or "\0" in text:
        raise ValueError(f"{text!r:.60} is not the name of one object")
    return encode_name(text)


def _validate_options(stored: dict[str, Any], dtype: np.dtype[Any]) -> dict[str, Any]:
    options = {
        key: tuple(value) if isinstance(value, list) else value for key, value in stored.items()
    }
    if not options.keys() <= _OPTIONS or options.get("compression") not in (None, "gzip", "lzf"):
        raise ValueError(f"unknown dataset options {stored!r:.80}")
    if isinstance(chunks := options.get("chunks"), tuple):
        validate_uint(math.prod(map(validate_uint, chunks)) * dtype.itemsize, MAX_CHUNK_BYTES)
        # h5py picks chunks larger than an empty dataset, but rejects them as an argument.
        limits = options.get("maxshape", ())
        if any(
            most is not None and size > most for size, most in zip(chunks, limits, strict=False)
        ):
            options["chunks"] = True
    if "fillvalue" in options:
        options["fillvalue"] = build_values(options["fillvalue"], dtype, ())
    return options
