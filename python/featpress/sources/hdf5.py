"""Copies any HDF5 file into an archive's exact content."""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from featpress.archive.content import ContentWriter, Span
from featpress.io.hdf5 import (
    MAX_CHUNK_BYTES,
    Link,
    decode_name,
    h5d,
    h5g,
    h5py,
    iterate_slabs,
    read_slab,
)
from featpress.sources.hdf5_values import describe_attributes, describe_type, describe_values

type DatasetCallback = Callable[[str, Span, np.dtype[Any], tuple[int, ...]], None]


def pack_file(
    file: Any,
    links: Iterable[Link],
    content: ContentWriter,
    coded: Mapping[str, str],
    on_dataset: DatasetCallback | None = None,
) -> None:
    """Write a record for each of `links`, which `walk_links` has found in `file`.

    `coded` maps the path of each dataset whose values are rows to its storage: "rows", "columns",
    "row" or "last rows". `on_dataset` is told where each other dataset's bytes went.
    """
    path = "/"
    try:
        groups = [(h5g.open(file.id, b"/"), "")]  # the open ancestors, with their path prefixes
        content.record(_describe_group(groups[0][0]))
        for depth, raw_name, kind, same_as in links:
            del groups[depth + 1 :]
            (parent, prefix), name = groups[-1], decode_name(raw_name)
            path = prefix + name
            if same_as is not None:
                content.record([depth, name, "hard", same_as])
            elif kind == h5g.GROUP:
                groups.append((h5g.open(parent, raw_name), f"{path}/"))
                content.record([depth, name, "group", *_describe_group(groups[-1][0])])
            elif kind == h5g.DATASET:
                _pack_dataset(
                    h5d.open(parent, raw_name), path, content, coded.get(path), on_dataset
                )
            elif kind == h5g.TYPE:
                named = h5py.h5o.open(parent, raw_name)
                attributes = describe_attributes(named, creation_order=False)
                content.record([depth, name, "type", describe_type(named.dtype), attributes])
            elif kind == h5g.LINK:
                content.record([depth, name, "soft", decode_name(parent.links.get_val(raw_name))])
            else:
                target = parent.links.get_val(raw_name)
                content.record([depth, name, "external", *map(decode_name, target)])
    except (TypeError, ValueError) as error:
        raise ValueError(f"{file.filename}: {path} cannot be archived: {error}") from error


def _describe_group(group: Any) -> list[Any]:
    settings = group.get_create_plist()
    attributes = describe_attributes(group, settings.get_attr_creation_order())
    return [bool(settings.get_link_creation_order()), attributes]


def _pack_dataset(
    dataset: Any,
    path: str,
    content: ContentWriter,
    coded: str | None,
    on_dataset: DatasetCallback | None,
) -> None:
    depth, name = path.count("/"), path.rpartition("/")[2]
    dtype, shape, settings = dataset.dtype, dataset.shape, dataset.get_create_plist()
    storage: int | str
    if coded:
        storage = coded
    elif dtype.hasobject or shape is None or 0 in shape:
        storage = "records"
    else:
        storage = content.stream_for(name, _get_record_width(shape, dtype))
    attributes = describe_attributes(dataset, settings.get_attr_creation_order())
    options = _describe_options(dataset, settings, dtype)
    content.record(
        [depth, name, "dataset", describe_type(dtype), shape, options, attributes, storage]
    )
    if coded or shape is None:
        return

    arrays = (read_slab(dataset, shape, dtype, slab) for slab in iterate_slabs(shape, dtype))
    span = Span(0, 0, 0)
    if isinstance(storage, int):
        spans = [content.append(storage, array.tobytes()) for array in arrays]
        span = spans[0]._replace(size=sum(piece.size for piece in spans))
    else:
        for array in arrays:
            content.record(describe_values(array))
    if on_dataset:
        on_dataset(path, span, dtype, shape)


def _get_record_width(shape: tuple[int, ...], dtype: np.dtype[Any]) -> int:
    """Short rows, such as keypoints, pack best as whole records; long ones by element."""
    row_bytes = dtype.itemsize * math.prod(shape[1:])
    return row_bytes if row_bytes <= 64 else dtype.itemsize


def _describe_options(dataset: Any, settings: Any, dtype: np.dtype[Any]) -> dict[str, Any]:
    """The arguments of h5py's `create_dataset` that are not at their defaults."""
    options: dict[str, Any] = {}
    if settings.get_attr_creation_order():
        options["track_order"] = True
    if settings.fill_value_defined() == h5d.FILL_VALUE_USER_DEFINED and dtype.kind in "biufc":
        value = np.zeros(1, dtype)
        settings.get_fill_value(value)
        options["fillvalue"] = describe_values(value)
    if settings.get_layout() == h5d.CHUNKED:
        whole = h5py.Dataset(dataset)
        fits = math.prod(whole.chunks) * dtype.itemsize <= MAX_CHUNK_BYTES
        options |= {"chunks": whole.chunks if fits else True, "maxshape": whole.maxshape}
        options |= {"shuffle": whole.shuffle, "fletcher32": whole.fletcher32}
        if whole.compression in ("gzip", "lzf"):
            options |= {
                "compression": whole.compression,
                "compression_opts": whole.compression_opts,
            }
    return options
