"""Maps every extractor's SIFT to the same rows, and rejects descriptors of another type."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from featpress._non_numeric import detect_non_numeric

SIFT_LENGTH = 128

_SAMPLE_ROW_COUNT = 4096
_LOG_CONTRAST = 0.8  # RootSIFT typically has 0.55, and plain SIFT 1.1.
_MIN_Z_SCORE = 5
_REVERSED_BINS = np.arange(SIFT_LENGTH).reshape(16, 8)[:, -np.arange(8)].ravel()
# For two cells: 1 if they are neighbors along the main diagonal, -1 along the other, else 0.
_STEP = np.eye(4, k=1, dtype=np.float32) - np.eye(4, k=-1, dtype=np.float32)
_DIAGONAL_NEIGHBORS = np.kron(_STEP, _STEP)


@dataclass(frozen=True)
class DescriptorType:
    """The type of an index's descriptors.

    Attributes:
        is_sift: They are 128 non-negative values.
        bin_order: 1 for the orientation bins of OpenCV and COLMAP, -1 for VLFeat's, 0 if unknown.
    """

    is_sift: bool
    bin_order: int

    @classmethod
    def detect(cls, rows: NDArray[Any]) -> Self:
        """The type of the finite (N, D) `rows`. Binary descriptors raise ValueError."""
        sample = _subsample(rows)
        if rows.shape[1] == SIFT_LENGTH and _compute_negative_share(sample) < 0.1:
            return cls(True, _detect_bin_order(_normalize_sift(sample)))
        if rows.dtype == np.uint8 and sample.max(initial=0) > 1 and detect_non_numeric(sample):
            raise ValueError(
                "descriptors are packed bit strings, such as ORB's, whose bytes have no Euclidean "
                "distance; pass np.unpackbits(descriptors, axis=1) to fit, add and search"
            )
        return cls(False, 0)

    def convert(self, rows: NDArray[Any]) -> NDArray[Any]:
        """The finite (N, D) `rows` as they are indexed. Another type raises ValueError."""
        if rows.shape[1] != SIFT_LENGTH or not rows.any():
            return rows
        negative_share = _compute_negative_share(_subsample(rows))
        if not self.is_sift:
            if negative_share < 0.02:
                raise ValueError(
                    "descriptors are non-negative, like SIFT, but the index holds signed ones, "
                    "such as ALIKED or DISK; use the extractor of the indexed images"
                )
            return rows
        if negative_share > 0.3:
            raise ValueError(
                "descriptors are signed, like ALIKED or DISK, but the index holds SIFT; use the "
                "extractor of the indexed images"
            )
        rows = _normalize_sift(rows)
        is_reversed = self.bin_order and _detect_bin_order(_subsample(rows)) == -self.bin_order
        return rows[:, _REVERSED_BINS] if is_reversed else rows


def _subsample(rows: NDArray[Any]) -> NDArray[Any]:
    return rows[:: len(rows) // _SAMPLE_ROW_COUNT + 1]


def _compute_negative_share(rows: NDArray[Any]) -> float:
    """The negative values' share of the sum of absolute values."""
    total = np.abs(rows).sum(dtype=np.float64)
    return float(0.5 - rows.sum(dtype=np.float64) / (2 * total)) if total else 0.0


def _normalize_sift(rows: NDArray[Any]) -> NDArray[np.float32]:
    """Raise each row to the power that gives it a fixed contrast, and scale it to unit length.

    The contrast is the mean logarithm of the 16 largest values minus that of the next 32. The
    result is thus the same for c * row**p with any c and p: for OpenCV's SIFT, and for the
    RootSIFT of COLMAP and hloc. The values of a lossy packet do not reveal which one it holds.
    """
    values = rows.astype(np.float32)
    values /= np.maximum(values.max(axis=1, keepdims=True), np.finfo(np.float32).tiny)
    is_positive = values > 0
    logarithms = np.log(np.maximum(values, 1e-4, out=values), out=values)
    ascending = np.sort(logarithms, axis=1)
    contrast = ascending[:, -16:].sum(axis=1) / 16 - ascending[:, -48:-16].sum(axis=1) / 32
    logarithms *= _LOG_CONTRAST / contrast.clip(0.2, 3.2)[:, None]
    powers: NDArray[np.float32] = np.exp(logarithms, out=logarithms)
    powers *= is_positive
    # The largest power is 1, so only a row of zeros has a norm below 1.
    powers /= np.sqrt(np.maximum(np.vecdot(powers, powers), 1))[:, None]
    return powers


def _detect_bin_order(rows: NDArray[np.float32]) -> int:
    """The direction in which the orientation bins are counted, or 0 if `rows` do not show it.

    An edge continues perpendicular to its gradient, so each diagonal bin correlates between cells
    along one diagonal of the 4 x 4 grid. Reversing the bins swaps the two diagonals.
    """
    if len(rows) < 16:
        return 0
    cells = rows.reshape(-1, 16, 8)
    first, second = cells[..., 1] - cells[..., 5], cells[..., 3] - cells[..., 7]
    evidence = np.vecdot((first - second) @ _DIAGONAL_NEIGHBORS, first + second)
    mean = float(evidence.mean())
    is_significant = abs(mean) * len(rows) ** 0.5 > _MIN_Z_SCORE * evidence.std() > 0
    return int(np.sign(mean)) if is_significant else 0
