"""Fuzz targets for quantizer and index files. Inputs omit the checksum, which is added here."""

import struct
import zlib

import numpy as np

import featpress as fp
from code_samples import load_fixture

MAX_FEATURES, MAX_CODE_BYTES = 5000, 1000


def add_checksum(data):
    return data + struct.pack("<I", zlib.crc32(data))


def make_rows(count, owner):
    """No rows if the header is valid but too large to try."""
    if owner.n_features > MAX_FEATURES or owner.bytes_per_vector > MAX_CODE_BYTES:
        return None
    return np.random.default_rng(0).standard_normal((count, owner.n_features))


def use_quantizer(data):
    quantizer = fp.Quantizer.from_bytes(add_checksum(data))
    if (rows := make_rows(3, quantizer)) is not None:
        codes = np.vstack(
            [
                quantizer.encode(rows),
                np.resize(np.frombuffer(data, np.uint8), (2, quantizer.bytes_per_vector)),
            ]
        )
        quantizer.decode(codes)
        quantizer.compute_distances(rows, codes, "cosine")


def use_index(data):
    index = fp.Index.from_bytes(add_checksum(data))
    if (rows := make_rows(2, index)) is not None:
        ids = index.list_ids()[:3]
        index.search(rows, threads=1)
        index.search(rows, allowed_ids=ids, threads=1)
        try:
            index.reconstruct(ids)
        except KeyError as error:  # An id above the recorded highest one.
            raise ValueError from error
        index.add(rows[: len(ids)], ids[:2])
        index.remove(index.list_ids()[1:])
        index.to_bytes()


def get_seeds(kind, part):
    return [parts[part].tobytes()[:-4] for parts in load_fixture(kind).values()]


TARGETS = {
    "quantizer": (use_quantizer, lambda: get_seeds("quantizer", "model")),
    "index": (use_index, lambda: get_seeds("index", "file")),
}
