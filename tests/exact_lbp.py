"""Local binary patterns with no rounding."""

import math

import numpy as np


def exact_patterns(image, points, radius):
    """In 64-bit integers, with offsets in hundred-thousandths of a pixel."""
    unit, margin = 100_000, math.ceil(radius)
    padded = np.pad(image.astype(np.int64), (0, 1))
    height, width = np.subtract(image.shape, 2 * margin)

    def shifted(row, col):
        return padded[margin + row :, margin + col :][:height, :width]

    patterns = 0
    for p in range(points):
        angle = 2 * math.pi * p / points
        row, down = divmod(round(-radius * math.sin(angle) * unit), unit)
        col, right = divmod(round(radius * math.cos(angle) * unit), unit)
        top, bottom = (
            shifted(r, col) * (unit - right) + shifted(r, col + 1) * right for r in (row, row + 1)
        )
        patterns += (top * (unit - down) + bottom * down >= shifted(0, 0) * unit**2) << p
    return patterns
