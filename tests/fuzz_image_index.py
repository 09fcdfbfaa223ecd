"""The fuzz target for image index files."""

import importlib.util
import struct
from functools import cache

import featpress as fp
from fuzz_index import add_checksum
from image_samples import build_index, make_features

HAS_OPENCV = importlib.util.find_spec("cv2") is not None
MAX_SEARCHED_LENGTH = 1024


def parse_image_index(data):
    """`data` is a uint16 table size, then the image table and the index without their checksums."""
    table_end = 2 + int.from_bytes(data[:2], "little")
    index = fp.ImageIndex.from_bytes(
        add_checksum(data[2:table_end]) + add_checksum(data[table_end:])
    )
    if HAS_OPENCV and index.n_features <= MAX_SEARCHED_LENGTH:
        index.search(make_features(0, 20, index.n_features))
    index.remove(index.names[:1])
    assert fp.ImageIndex.from_bytes(index.to_bytes()).names == index.names


@cache
def get_seeds():
    images = {name: make_features(seed, 20, 8) for seed, name in enumerate(["a.jpg", "é/b.jpg"])}
    data = build_index(images, bytes_per_vector=6).to_bytes()
    table_size = data.index(b"FPIX") - 4
    return [struct.pack("<H", table_size) + data[:table_size] + data[table_size + 4 : -4]]


TARGETS = {"image-index": (parse_image_index, get_seeds)}
