"""The image table: each image's rows, and where its exactly kept arrays lie."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from featpress._core import ArchiveReader, encode_image_table
from featpress.archive.blocks import get_dtype, get_element_type
from featpress.archive.container import validate_uint
from featpress.archive.content import IMAGES_V1, ContentReader

if TYPE_CHECKING:
    from featpress._core import ArrayTuple

_NUMBER = re.compile(r"\|[biu]1|[<>]([iuf][248]|f16)")


def _parse_dtype(text: str) -> np.dtype[Any]:
    """The real type that a stored `dtype.str` names."""
    if not _NUMBER.fullmatch(text):
        raise ValueError(f"{text!r:.40} is not a type of real number")
    return np.dtype(text)


class StoredArray(NamedTuple):
    """An array of numbers that lies in a stream."""

    stream: int
    offset: int
    dtype: str
    shape: tuple[int, ...]
    order: Literal["C", "F"] = "C"

    @property
    def size(self) -> int:
        """The array's bytes."""
        return math.prod(self.shape) * int(self.dtype[2:])

    def read(self, content: ContentReader) -> NDArray[Any]:
        """A fresh, C-ordered copy."""
        dtype = _parse_dtype(self.dtype)
        values = np.frombuffer(content.read(self.stream, self.offset, self.size), dtype)
        array = values.reshape(self.shape, order=self.order)
        return np.ascontiguousarray(array, dtype.newbyteorder("="))


@dataclass(slots=True)
class Image:
    """An image has `rows` coded descriptors from row `first` on, or else exact `descriptors`."""

    name: str
    first: int = 0
    rows: int = 0
    keypoints: StoredArray | None = None
    descriptors: StoredArray | None = None


def encode_images(images: Iterable[Image]) -> bytes:
    """The image table's chunk."""

    def convert(array: StoredArray | None) -> ArrayTuple | None:
        if array is None:
            return None
        element_type = get_element_type(np.dtype(array.dtype))
        flags = array.dtype.startswith(">"), array.order == "F"
        return array.stream, array.offset, element_type, *flags, list(array.shape)

    return encode_image_table(
        [
            (
                image.name.encode(errors="surrogateescape"),
                image.first,
                image.rows,
                convert(image.keypoints),
                convert(image.descriptors),
            )
            for image in images
        ]
    )


def read_images(reader: ArchiveReader, content: ContentReader) -> dict[str, Image]:
    """The images by name, in stored order. Two images have the same rows, or none in common."""
    stored = _read_index_v1(content) if reader.version == 1 else _read_table(reader)
    images = {image.name: image for image in stored}
    covered = 0
    for first, row_count in sorted(
        {(image.first, image.rows) for image in images.values() if image.rows}
    ):
        if first != covered:
            raise ValueError(f"the images skip or overlap at row {covered}")
        covered += row_count
    if covered != reader.row_count:
        raise ValueError(f"the images have {covered} of {reader.row_count} rows")
    return images


def _read_table(reader: ArchiveReader) -> Iterator[Image]:
    def convert(stored: ArrayTuple | None) -> StoredArray | None:
        if stored is None:
            return None
        stream, offset, element_type, is_big_endian, is_column_major, shape = stored
        dtype = get_dtype(element_type, is_big_endian).str
        return StoredArray(stream, offset, dtype, tuple(shape), "F" if is_column_major else "C")

    for name, first, row_count, keypoints, descriptors in reader.read_image_table():
        text = name.decode(errors="surrogateescape")
        yield Image(text, first, row_count, convert(keypoints), convert(descriptors))


def _read_index_v1(content: ContentReader) -> Iterator[Image]:
    """Version 1 has a JSON line per image, with positions as gaps since the previous image."""
    next_row = 0
    ends: Counter[int] = Counter()

    def convert(stored: Any) -> StoredArray | None:
        if stored is None:
            return None
        stream, gap, dtype, shape, order = stored
        offset = validate_uint(ends[stream] + gap)
        array = StoredArray(stream, offset, dtype, tuple(map(validate_uint, shape)), order)
        ends[stream] = offset + array.size
        return array

    for name, gap, row_count, keypoints, descriptors in content.records(IMAGES_V1):
        if not isinstance(name, str):
            raise TypeError("an image's name is not text")
        first = validate_uint(next_row + gap)
        next_row = first + validate_uint(row_count)
        yield Image(name, first, row_count, convert(keypoints), convert(descriptors))
