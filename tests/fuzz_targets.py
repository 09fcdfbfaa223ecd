"""Each parser as a function of bytes that may raise only ValueError, and valid inputs for it.

Checksums are mended first, so that damage reaches the code behind them.
"""

import contextlib
import importlib.util
import struct
import zlib
from pathlib import Path

import numpy as np
import scipy.sparse

import featpress as fp
from featpress.archive.container import ENTRY
from featpress.io import VECTOR_FORMATS, read_vectors, write_vectors
from featpress.io.projected import ProjectedFile
from featpress.io.sparse import NpzMatrix

FIXTURES = Path(__file__).resolve().parent / "fixtures"
CODEC = fp.DescriptorCodec.load(FIXTURES / "model-v1.fpm")


def read_fixture(name):
    return (FIXTURES / name).read_bytes()


def sealed(data, start=0):
    return data[:-4] + struct.pack("<I", zlib.crc32(data[:-4], start))


def model(data):
    codec = fp.DescriptorCodec.from_bytes(sealed(data))
    codec.decode(codec.encode(np.eye(5, codec.n_features) * 9, 40))


def blob(data):
    CODEC.decode(sealed(data), threads=1)


def packet(data):
    CODEC.unpack_query(sealed(data, CODEC.identity))


def objects(data):
    if data.startswith(b"FPPT"):
        tree = fp.PartitionTree.from_bytes(sealed(data))
        tree.route(np.ones((2, tree.n_features)))
    elif data.startswith(b"FPVW"):
        words = fp.VisualWords.from_bytes(sealed(data))
        words.assign(words.centers[:2])
    else:
        # A sketch names its matrix, and a damaged name may be that of a huge one.
        small = data[:7] + bytes(6) + data[13:]
        fp.HistogramSketch.from_bytes(sealed(small)).value()


_ENTRY_V1 = np.dtype([("section", "u1"), ("size", "<u4"), ("crc", "<u4")])


def _repair_checksums_v1(data):
    text, entries = struct.unpack("<II", data[-16:-8])
    table = len(data) - 16 - entries * _ENTRY_V1.itemsize
    start = 12
    for entry in np.frombuffer(data, _ENTRY_V1, entries, table):
        entry["crc"] = zlib.crc32(data[start : (start := start + int(entry["size"]))])
    data[-8:-4] = struct.pack("<I", zlib.crc32(data[table - text : -8]))


def _repair_commit(data, position, depth=0):
    """Repair the checksums of the commit that the pointer at `position` refers to."""
    offset, size = struct.unpack_from("<QI", data, position)
    if size and depth < 10:
        _repair_commit(data, offset, depth + 1)
        table = offset + 33 + struct.unpack_from("<I", data, offset + 29)[0]
        for entry in np.frombuffer(data, ENTRY, (offset + size - table) // ENTRY.itemsize, table):
            start = int(entry["offset"])
            entry["crc"] = zlib.crc32(data[start : start + int(entry["size"])])
        struct.pack_into("<I", data, position + 12, zlib.crc32(data[offset : offset + size]))


def repair_archive_checksums(data):
    data = bytearray(data)
    with contextlib.suppress(struct.error, ValueError, OverflowError):
        if data[8:9] == b"\1":
            _repair_checksums_v1(data)
        else:
            _repair_commit(data, 12)
            struct.pack_into("<I", data, 28, zlib.crc32(data[12:28]))
    return data


def archive(data):
    Path("fuzzed").write_bytes(repair_archive_checksums(data))
    with fp.Archive("fuzzed", threads=1) as opened:
        for name in opened.images[:5]:
            opened.keypoints(name), opened.descriptors(name)
        if len(opened):
            opened[[-1, 0]]  # Reads through the seek tables.
        if opened.info.format in ("hloc", "ann-benchmarks") and not importlib.util.find_spec(
            "h5py"
        ):
            return
    fp.decompress("fuzzed", "restored", overwrite=True, threads=1)


def vectors(data):
    format = (*VECTOR_FORMATS, "npz")[data[0] % (len(VECTOR_FORMATS) + 1)] if data else "npy"
    path = Path(f"fuzzed.{format}")
    path.write_bytes(data[1:])
    if format != "npz":
        read_vectors(path)
        return
    with contextlib.suppress(ValueError), ProjectedFile(path) as file:
        list(file.chunks(100))
        return
    with contextlib.closing(NpzMatrix(path)) as matrix:
        if matrix.shape[0] < 10**6:
            list(matrix.chunks(10**5))


def _vector_seeds():
    rows = np.arange(12).reshape(3, 4)
    for number, format in enumerate(VECTOR_FORMATS):
        write_vectors(f"seed.{format}", rows, overwrite=True)
        yield bytes([number]) + Path(f"seed.{format}").read_bytes()
    scipy.sparse.save_npz("seed.npz", scipy.sparse.csr_array(rows), compressed=False)
    for path in (Path("seed.npz"), FIXTURES / "projected-v1.npz"):
        yield bytes([len(VECTOR_FORMATS)]) + path.read_bytes()


def _stored(*patterns):
    return lambda: [
        path.read_bytes() for pattern in patterns for path in sorted(FIXTURES.glob(pattern))
    ]


# Both write to the current directory.
TARGETS = {
    "model": (model, _stored("model-*.fpm")),
    "blob": (blob, _stored("blob-*.bin")),
    "packet": (packet, _stored("packet-*.fpq")),
    "objects": (objects, _stored("tree-*.bin", "words-*.bin", "sketch-*.bin")),
    "archive": (archive, _stored("*.fpz")),
    "vectors": (vectors, _vector_seeds),
}
