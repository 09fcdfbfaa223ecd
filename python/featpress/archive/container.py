"""The container's sections and directory entries, and checks of stored values.

The container itself is read and written by the core (cpp/src/archive).
"""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from featpress._core import ARCHIVE_MAGIC, ArchiveReader, FormatError

MAGIC = ARCHIVE_MAGIC

# Sections from FIRST_STREAM to 63 hold the exact content.
MODELS, BLOCKS, FIRST_STREAM = 0, 1, 2
IMAGE_TABLE, ROW_MAP, BLOCK_STATISTICS, DIGESTS = range(64, 68)
SECTION_COUNT = 256

LOSSY, LOSSLESS = 0, 1  # a block's codec

ENTRY = np.dtype(
    [
        ("section", "u1"),
        ("codec", "u1"),
        ("model", "<u2"),
        ("row_count", "<u4"),
        ("size", "<u4"),
        ("crc", "<u4"),
        ("offset", "<u8"),
    ]
)
_ENTRY_SIZE_V1 = 9


def get_entries(reader: ArchiveReader, section: int) -> NDArray[Any]:
    """The directory entries of `section`, with the dtype `ENTRY`."""
    return np.frombuffer(reader.get_entries(section), ENTRY)


def compute_section_size(reader: ArchiveReader, section: int) -> int:
    """The bytes that `section` takes, with its directory entries."""
    sizes = get_entries(reader, section)["size"]
    entry_size = _ENTRY_SIZE_V1 if reader.version == 1 else ENTRY.itemsize
    return int(sizes.sum(dtype=np.int64)) + len(sizes) * entry_size


def read_records(reader: ArchiveReader, section: int, dtype: np.dtype[Any]) -> NDArray[Any]:
    """All chunks of `section`, as one array of `dtype`."""
    indices = range(len(get_entries(reader, section)))
    return np.frombuffer(b"".join(reader.read_chunk(section, index) for index in indices), dtype)


@contextmanager
def untrusted(what: str) -> Iterator[None]:
    """Report any failure to interpret stored values as a FormatError that names `what`."""
    try:
        yield
    except FormatError:
        raise
    except (
        ArithmeticError,
        AttributeError,
        LookupError,
        RecursionError,
        TypeError,
        ValueError,
        struct.error,
    ) as error:
        raise FormatError(f"{what} is malformed: {error}") from error


def validate_uint(value: object, limit: int = 2**62) -> int:
    """Return a stored count or size, which must be an integer from 0 to `limit`."""
    if type(value) is not int or not 0 <= value <= limit:
        raise ValueError(f"expected an integer from 0 to {limit}, got {value!r:.40}")
    return value
