"""Lossless packing of one chunk: as small as xz makes it, and faster wherever that is possible."""

import lzma
from compression import zstd

import numpy as np

from featpress._core import STREAM_CHUNK_SIZE, pack_stream_chunk, unpack_stream_chunk

CHUNK_BYTES = STREAM_CHUNK_SIZE

_PLAIN, _PLANES, _DELTA_PLANES = range(3)
_ZSTD, _LZMA, _CORE = range(3)
_LZMA_FILTERS = [{"id": lzma.FILTER_LZMA2, "preset": 6, "dict_size": CHUNK_BYTES}]
_ZSTD_LEVEL = 9  # the lowest whose window spans a chunk
_SAMPLE_BYTES = 96 << 10  # xz needs about 30 ms for this much
_SMALL_BYTES = 1 << 20


def pack(data: bytes, width: int) -> bytes:
    """Pack `data`, which is made of records of `width` bytes.

    LZMA runs at 2 MB/s, so a large chunk gets it only where both the core's coder and Zstandard,
    helped by a shuffle filter, lose to plain LZMA on a sample.
    """
    middle = max(0, len(data) - _SAMPLE_BYTES) // (2 * width) * width
    sample = data[middle : middle + _SAMPLE_BYTES // width * width]
    sizes = {
        shuffle_filter: len(_compress(_ZSTD, _apply_filter(sample, width, shuffle_filter)))
        for shuffle_filter in _list_filters(width)
    }
    best = min(sizes, key=sizes.__getitem__)
    core_size = len(pack_stream_chunk(sample, width))
    choices = [(best, _ZSTD)]
    if len(data) <= _SMALL_BYTES or len(_compress(_LZMA, sample)) < min(sizes[best], core_size):
        choices += [(shuffle_filter, _LZMA) for shuffle_filter in sorted({_PLAIN, best})]
    packed = [
        bytes((shuffle_filter, method))
        + _compress(method, _apply_filter(data, width, shuffle_filter))
        for shuffle_filter, method in choices
    ]
    return min(*packed, pack_stream_chunk(data, width), key=len)


def unpack(chunk: bytes, width: int, size: int) -> bytes:
    """Undo `pack`, producing no more than the `size` bytes that are expected."""
    shuffle_filter, method = chunk[:2]
    if method == _CORE:
        if len(data := unpack_stream_chunk(chunk)) != size:
            raise ValueError(f"a chunk does not unpack to {size} bytes")
        return data
    if shuffle_filter not in _list_filters(width) or method not in (_ZSTD, _LZMA):
        raise ValueError(f"unknown packing {shuffle_filter}, {method}")
    decompressor = (
        zstd.ZstdDecompressor(options={zstd.DecompressionParameter.window_log_max: 23})
        if method == _ZSTD
        else lzma.LZMADecompressor(lzma.FORMAT_RAW, filters=_LZMA_FILTERS)
    )
    try:
        data = decompressor.decompress(chunk[2:], size + 1)
    except (zstd.ZstdError, lzma.LZMAError) as error:
        raise ValueError(str(error)) from error
    if len(data) != size or not decompressor.eof:
        raise ValueError(f"a chunk does not unpack to {size} bytes")
    if shuffle_filter == _PLAIN:
        return data
    records = np.frombuffer(data, np.uint8).reshape(width, -1).T.copy()
    if shuffle_filter == _DELTA_PLANES:
        first = records.view("<u4")[:, 0]
        first[:] = first.cumsum(dtype=np.uint32)
    return records.tobytes()


def _list_filters(width: int) -> range:
    return range(1 if width == 1 else 2 if width % 4 else 3)


def _apply_filter(data: bytes, width: int, shuffle_filter: int) -> bytes:
    """Put byte 0 of every record first, then byte 1, and so on: like values end up together."""
    if shuffle_filter == _PLAIN:
        return data
    records = np.frombuffer(data, np.uint8).reshape(-1, width)
    if shuffle_filter == _DELTA_PLANES:
        # Matches are sorted by their first index.
        records = records.copy()
        first = records.view("<u4")[:, 0]
        first[1:] = np.diff(first)
    return records.T.tobytes()


def _compress(method: int, data: bytes) -> bytes:
    if method == _ZSTD:
        return zstd.compress(data, _ZSTD_LEVEL)
    return lzma.compress(data, lzma.FORMAT_RAW, filters=_LZMA_FILTERS)
