"""The image index file, which docs/formats/image-index.md defines."""

import struct
import zlib
from collections.abc import Buffer, Mapping

import numpy as np

from featpress._core import FormatError
from featpress.image_index.descriptors import SIFT_LENGTH, DescriptorType
from featpress.image_index.feature_ids import IMAGE_SHIFT, IndexedImage
from featpress.index import IMAGE_INDEX_MAGIC, Index

_VERSION = 1
_HEADER = struct.Struct("<4sBBbI")  # magic, version, is_sift, bin_order, image count
_RECORD = struct.Struct("<I3fH")  # image number, left, top, cell size, name length
_CHECKSUM_SIZE = 4
MAX_NAME_BYTES = 0xFFFF

type Parts = tuple[Index, DescriptorType, dict[int, IndexedImage]]


def encode_name(name: str) -> bytes:
    """UTF-8. The surrogates that stand for undecodable bytes of a file name are kept."""
    return name.encode(errors="surrogatepass")


def serialize(
    index: Index, descriptor_type: DescriptorType, images: Mapping[int, IndexedImage]
) -> list[bytes]:
    """The pieces of the file, in order. `images` are those with features in `index`, by number."""
    table = bytearray(
        _HEADER.pack(
            IMAGE_INDEX_MAGIC,
            _VERSION,
            descriptor_type.is_sift,
            descriptor_type.bin_order,
            len(images),
        )
    )
    for number, image in sorted(images.items()):
        name = encode_name(image.name)
        table += _RECORD.pack(number, image.left, image.top, image.cell_size, len(name)) + name
    return [bytes(table), zlib.crc32(table).to_bytes(_CHECKSUM_SIZE, "little"), index.to_bytes()]


def parse(data: Buffer) -> Parts:
    """The arguments that `serialize` wrote as `data`. Anything else raises FormatError."""
    view = memoryview(data).cast("B")
    if view[:4] != IMAGE_INDEX_MAGIC:
        raise FormatError("not a featpress image index")
    try:
        _, version, is_sift, bin_order, image_count = _HEADER.unpack_from(view)
        if version != _VERSION:
            raise FormatError(f"the image index has version {version}; upgrade featpress")
        offset = _HEADER.size
        records: list[tuple[int, list[float], bytes]] = []
        for _ in range(image_count):
            number, *grid, name_size = _RECORD.unpack_from(view, offset)
            offset += _RECORD.size + name_size
            _require(not records or number > records[-1][0], "its image numbers do not ascend")
            records.append((number, grid, bytes(view[offset - name_size : offset])))
        (checksum,) = struct.unpack_from("<I", view, offset)
        _require(checksum == zlib.crc32(view[:offset]), "its image table has a wrong checksum")
        names = [name.decode(errors="surrogatepass") for _, _, name in records]
    except (struct.error, UnicodeDecodeError) as error:
        raise FormatError("the image index is truncated or corrupt") from error
    _require(len(set(names)) == len(names), "two images have the same name")
    grids = np.array([grid for _, grid, _ in records]).reshape(-1, 3)
    _require(np.isfinite(grids).all() and (grids[:, 2] > 0).all(), "an image's grid is invalid")

    index = Index.from_bytes(view[offset + _CHECKSUM_SIZE :])
    valid_types = [(0, 0), (1, -1), (1, 0), (1, 1)][: 4 if index.n_features == SIFT_LENGTH else 1]
    _require((is_sift, bin_order) in valid_types, "its descriptor type is invalid")
    ids = index.list_ids()
    _require(index.metric == "l2" and ids.dtype == np.int64, "its metric or id type is invalid")
    numbers, counts = np.unique_counts(ids >> IMAGE_SHIFT)
    feature_counts = dict(zip(numbers.tolist(), counts.tolist(), strict=True))
    images = {
        number: IndexedImage(name, grid[0], grid[1], grid[2], feature_counts.pop(number, 0))
        for name, (number, grid, _) in zip(names, records, strict=True)
    }
    _require(not feature_counts, "some features belong to no image")
    return index, DescriptorType(bool(is_sift), bin_order), images


def _require(condition: object, cause: str) -> None:
    if not condition:
        raise FormatError(f"the image index is corrupt: {cause}")
