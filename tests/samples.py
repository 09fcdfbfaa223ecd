"""Seeded rows with the local structure of real descriptors."""

import numpy as np


def clustered(count, width, seed=0, clusters=6):
    """Signed float32 rows. Seeds give different rows of one distribution."""
    shape, rng = np.random.default_rng(width), np.random.default_rng(seed)
    rows, labels = (
        rng.standard_normal((count, width)) * np.geomspace(4, 0.2, width),
        rng.integers(0, clusters, count),
    )
    for label in range(clusters):
        axes = np.linalg.qr(shape.standard_normal((width, width))).Q
        rows[labels == label] = rows[labels == label] @ axes + 2 * shape.standard_normal(width)
    return rows.astype(np.float32)


def sift_like(count, width=128, seed=0):
    """uint8 rows of norm 512 with many zeros, as COLMAP stores them."""
    rows = np.maximum(clustered(count, width, seed) + 1, 0)
    return np.rint(
        np.minimum(512 * rows / np.linalg.norm(rows, axis=1, keepdims=True), 255)
    ).astype(np.uint8)


def squared_error(decoded, rows):
    return np.square(np.subtract(decoded, rows, dtype=np.float64)).sum(axis=1).mean()
