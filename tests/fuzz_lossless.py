"""Fuzz targets for lossless models and blocks."""

import struct
import zlib
from functools import cache

from featpress._core import LosslessCodec
from lossless_rows import load_fixtures

MAX_DECODED_SIZE = 1 << 20


def parse_model_and_block(data):
    """`data` is a uint16 model size, a uint8 row count, the model without its checksum, a block."""
    model_size, row_count = struct.unpack("<HB", data[:3].ljust(3, b"\0"))
    model, block = data[3 : 3 + model_size], data[3 + model_size :]
    codec = LosslessCodec.from_bytes(model + struct.pack("<I", zlib.crc32(model)))
    rows = codec.decode(block, min(row_count, MAX_DECODED_SIZE // codec.row_size))
    # Any model that parses must also code any rows exactly.
    assert codec.decode(codec.encode(rows), len(rows)).tobytes() == rows.tobytes()


@cache
def get_seeds():
    return [
        struct.pack("<HB", len(model) - 4, len(rows)) + model[:-4] + block
        for model, block, rows in load_fixtures().values()
    ]


TARGETS = {"lossless": (parse_model_and_block, get_seeds)}
