"""Fixed-size codes against the Lloyd-Max scalar quantizer and Faiss's PQ."""

import numpy as np
import pytest

import datasets
import featpress as fp
from figures import format_seconds

LLOYD_MAX_ERRORS = {1: 0.3634, 2: 0.1175, 3: 0.03454, 4: 0.009497}


@pytest.mark.parametrize(("bits", "target"), [(1, 0.8), (2, 0.68), (3, 0.64), (4, 0.62)])
def test_gaussian_error(compare, report, bits, target):
    rows = np.random.default_rng(0).standard_normal((1000, 1024), np.float32)
    quantizer = fp.Quantizer(1024, 128 * bits)
    error = np.square(quantizer.decode(quantizer.encode(rows)) - rows).mean()
    (seconds,) = compare(lambda: quantizer.encode(rows, threads=1))
    report(
        f"No training, 1,024 unit Gaussians in {128 * bits} bytes: error over Lloyd-Max's",
        error / LLOYD_MAX_ERRORS[bits],
        ours=f"{error:.3g}",
        peer=f"{LLOYD_MAX_ERRORS[bits]:.3g}",
        at_most=target,
        note=f"{format_seconds(seconds / len(rows))} to encode a row",
    )


@pytest.mark.faiss
@pytest.mark.parametrize(("size", "target"), [(16, 0.85), (32, 0.6), (64, 0.3)])
def test_learned_sift(data, compare, report, size, target):
    import faiss

    training, rows = (datasets.sift(data, part).astype(np.float32) for part in ("train", "base"))
    quantizer, pq = fp.Quantizer.fit(training, size), faiss.ProductQuantizer(128, size, 8)
    pq.train(training)
    ours, peer = (
        np.square(decoded - rows).sum(axis=1).mean()
        for decoded in (quantizer.decode(quantizer.encode(rows)), pq.decode(pq.compute_codes(rows)))
    )
    report(
        f"SIFT, {size} bytes: error over PQ's",
        ours / peer,
        ours=f"{ours:,.0f}",
        peer=f"PQ: {peer:,.0f}",
        at_most=target,
    )
    ours, peer = compare(lambda: quantizer.encode(rows, threads=1), lambda: pq.compute_codes(rows))
    report(
        f"SIFT, {size} bytes: encoding",
        peer / ours,
        ours=f"{format_seconds(ours / len(rows))} per row",
        peer=f"PQ: {format_seconds(peer / len(rows))}",
        at_least=1,
        unit="x",
    )
