"""The lossless codec beside xz and pcodec. Sizes count the model; encoding counts its fit."""

import lzma
import time

import numpy as np
import pytest
from pcodec import ChunkConfig, standalone

import datasets
from featpress._core import LosslessCodec
from figures import format_seconds
from lossless_rows import decode_blocks, encode_blocks, fit_codec, measure_size

XZ_BEST = 9 | lzma.PRESET_EXTREME


def compress_rows(rows):
    codec = fit_codec(rows)
    return codec.to_bytes(), encode_blocks(codec, rows)


def decompress_rows(model, blocks, row_count):
    return decode_blocks(LosslessCodec.from_bytes(model), blocks, row_count)


@pytest.fixture
def report_size(report):
    def record(work, rows, peer, peer_size, at_most=None):
        size = measure_size(rows)
        report(
            f"{work}: size",
            size / peer_size,
            ours=f"{size / len(rows):.2f} bytes per row",
            peer=f"{peer}: {peer_size / len(rows):.2f}",
            at_most=at_most,
        )

    return record


@pytest.fixture
def report_speed(report):
    def record(work, row_count, seconds, peer, peer_seconds, at_least=None):
        report(
            work,
            peer_seconds / seconds,
            ours=f"{format_seconds(seconds / row_count)} per row",
            peer=f"{peer}: {format_seconds(peer_seconds / row_count)}",
            at_least=at_least,
            unit="x",
        )

    return record


def test_sift(report_size, report_speed, compare, data):
    rows = datasets.sift(data, "base")
    start = time.perf_counter()
    packed = lzma.compress(rows)  # Takes ten seconds, so it is timed once.
    xz_encode_seconds = time.perf_counter() - start
    model, blocks = compress_rows(rows)
    encode_seconds, decode_seconds, xz_decode_seconds = compare(
        lambda: compress_rows(rows),
        lambda: decompress_rows(model, blocks, len(rows)),
        lambda: lzma.decompress(packed),
    )
    # Presets 9 and 9e are no smaller on these rows.
    report_size("SIFT", rows, "xz", len(packed), at_most=0.78)
    report_speed("SIFT: fit and encode", len(rows), encode_seconds, "xz", xz_encode_seconds, 30)
    report_speed("SIFT: decode", len(rows), decode_seconds, "xz", xz_decode_seconds, 2)


@pytest.mark.parametrize("precision", ["float32", "float16", "bfloat16 in float32"])
def test_embeddings(report_size, report_speed, compare, precision):
    rows = datasets.embeddings()[0][:10_000]
    if precision == "float16":
        rows = rows.astype(np.float16)
    elif precision != "float32":
        rows = (rows.view(np.uint32) & 0xFFFF0000).view(np.float32)
    packed = standalone.simple_compress(rows.ravel(), ChunkConfig())
    model, blocks = compress_rows(rows)
    seconds = compare(
        lambda: compress_rows(rows),
        lambda: standalone.simple_compress(rows.ravel(), ChunkConfig()),
        lambda: decompress_rows(model, blocks, len(rows)),
        lambda: standalone.simple_decompress(packed),
    )
    work = f"Embeddings, {precision}"
    report_size(work, rows, "pcodec", len(packed), at_most=1.03)
    report_speed(f"{work}: fit and encode", len(rows), seconds[0], "pcodec", seconds[1])
    report_speed(f"{work}: decode", len(rows), seconds[2], "pcodec", seconds[3])


def test_int8_embeddings(report_size):
    values = datasets.embeddings()[0][:10_000]
    rows = np.rint(values * (127 / np.abs(values).max())).astype(np.int8)
    report_size("Embeddings, int8", rows, "xz -9e", len(lzma.compress(rows, preset=XZ_BEST)))
