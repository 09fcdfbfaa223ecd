"""HDF5 types and values as JSON. Nothing stored is unpickled or given to HDF5's own decoder."""

import math
import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from featpress.archive.container import validate_uint
from featpress.io.hdf5 import decode_name, encode_name, get_memory_type, h5py

_PLAIN_TYPE = re.compile(r"[<>|][biufcV]\d{1,7}")
_MAX_ITEM_BYTES = 1 << 24


def describe_type(dtype: np.dtype[Any]) -> Any:
    """A type as JSON, with what h5py notes in its metadata."""
    if dtype.kind in "biufc" and not dtype.metadata:
        return dtype.str
    if dtype.subdtype:
        return ["array", describe_type(dtype.base), dtype.shape]
    if dtype.fields is not None:
        fields = [[name, describe_type(field[0]), field[1]] for name, field in dtype.fields.items()]
        return ["compound", fields, dtype.itemsize]
    if string := h5py.check_string_dtype(dtype):
        return ["string", string.encoding, string.length]
    if members := h5py.check_enum_dtype(dtype):
        return ["enum", dtype.str, {name: int(value) for name, value in members.items()}]
    if (element := h5py.check_vlen_dtype(dtype)) is not None:
        if not np.dtype(element).isnative:
            raise ValueError("it holds sequences in another byte order, which h5py misreads")
        return ["sequence", describe_type(np.dtype(element))]
    if h5py.check_ref_dtype(dtype):
        raise ValueError("it holds object references, which would not survive a copy")
    if not _PLAIN_TYPE.fullmatch(dtype.str):
        raise ValueError(f"it holds the unsupported type {dtype}")
    return dtype.str


def build_type(stored: Any) -> np.dtype[Any]:
    """Undo `describe_type`."""
    dtype: np.dtype[Any]
    match stored:
        case str() if _PLAIN_TYPE.fullmatch(stored):
            dtype = np.dtype(stored)
        case ["array", element, shape]:
            dtype = np.dtype((build_type(element), tuple(map(validate_uint, shape))))
        case ["compound", fields, itemsize]:
            names, formats, offsets = zip(*fields, strict=True)
            formats = tuple(map(build_type, formats))
            dtype = np.dtype(
                {"names": names, "formats": formats, "offsets": offsets, "itemsize": itemsize}
            )
        case ["string", encoding, length]:
            dtype = h5py.string_dtype(encoding, length)
        case ["enum", base, dict(members)]:
            dtype = h5py.enum_dtype(members, build_type(base))
        case ["sequence", element]:
            dtype = h5py.vlen_dtype(build_type(element))
        case _:
            raise ValueError(f"unknown type {stored!r:.60}")
    if not 0 < dtype.itemsize <= _MAX_ITEM_BYTES:
        raise ValueError(f"an element takes {dtype.itemsize} bytes")
    return dtype


def describe_values(array: NDArray[Any]) -> Any:
    """An array's elements in C order. Bytes become the characters of the same number."""
    if not array.dtype.hasobject:
        return array.tobytes().decode("latin-1")
    if array.dtype.names:
        return [describe_values(array[name]) for name in array.dtype.names]
    if h5py.check_string_dtype(array.dtype):
        return [item.decode("latin-1") for item in array.flat]
    element = h5py.check_vlen_dtype(array.dtype)
    return [[len(item), describe_values(np.asarray(item, element))] for item in array.flat]


def build_values(stored: Any, dtype: np.dtype[Any], shape: tuple[int, ...]) -> NDArray[Any]:
    """Undo `describe_values`. Memory is taken only for values that are really there."""
    dtype, shape = dtype.base, shape + dtype.shape
    if not dtype.hasobject:
        return np.frombuffer(bytearray(stored, "latin-1"), dtype).reshape(shape)
    if dtype.names:
        fields = {
            name: build_values(values, dtype[name], shape)
            for name, values in zip(dtype.names, stored, strict=True)
        }
        array = np.zeros(shape, dtype)
        for name, values in fields.items():
            array[name] = values
        return array
    if len(stored) != math.prod(shape):
        raise ValueError(f"{len(stored)} values for shape {shape}")
    array = np.empty(len(stored), dtype)
    for index, item in enumerate(stored):
        if h5py.check_string_dtype(dtype):
            array[index] = item.encode("latin-1")
        else:
            element = np.dtype(h5py.check_vlen_dtype(dtype))
            array[index] = build_values(item[1], element, (validate_uint(item[0]),))
    return array.reshape(shape)


def describe_attributes(identifier: Any, creation_order: bool) -> list[Any]:
    """The attributes of an open object, each as name, type, shape and values."""
    index_type = h5py.h5.INDEX_CRT_ORDER if creation_order else h5py.h5.INDEX_NAME
    attributes = []
    for index in range(h5py.h5a.get_num_attrs(identifier)):
        attribute = h5py.h5a.open(identifier, index=index, index_type=index_type)
        dtype, shape, values = attribute.dtype, attribute.shape, None
        described = describe_type(dtype)
        if shape is not None:
            array = np.zeros(shape, dtype)
            attribute.read(array, mtype=get_memory_type(dtype))
            values = describe_values(array)
        attributes.append([decode_name(attribute.name), described, shape, values])
    return attributes


def build_attributes(node: Any, stored: Any) -> None:
    """Give a group, dataset or named type the attributes from `describe_attributes`."""
    for name, described, shape, values in stored:
        dtype = build_type(described)
        if shape is None:
            node.attrs.create(encode_name(name), h5py.Empty(dtype))
        else:
            array = build_values(values, dtype, tuple(map(validate_uint, shape)))
            node.attrs.create(encode_name(name), array, dtype=dtype)
