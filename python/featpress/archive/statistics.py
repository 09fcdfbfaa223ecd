"""The error of every row, summarized so that appends and updates can maintain it."""

import math
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

_QUANTILE_COUNT = 16
_TOTAL_NAMES = ("row_count", "squared_error", "energy", "exact_size", "exact_cell_count")

# Errors are binned by the leading bits of their float32 form. These shifts leave 2,048, 256 and 64
# bins per octave: in memory, for a block's quantiles, and in the manifest.
_BIN_SHIFT, _QUANTILE_SHIFT, _STORED_SHIFT = 12, 15, 17
_BIN_COUNT, _BINS_PER_OCTAVE = 1 << 31 - _BIN_SHIFT, 1 << 23 - _BIN_SHIFT
_BINS_PER_STORED_BIN = 1 << _STORED_SHIFT - _BIN_SHIFT

BLOCK_RECORD = np.dtype(
    [
        ("squared_error", "<f8"),
        ("energy", "<f8"),
        ("max_error", "<f8"),  # NaN for a block of version 1
        ("exact_size", "<u4"),
        ("exact_cell_count", "<u4"),
        ("quantiles", "<u2", _QUANTILE_COUNT),
    ]
)


def compute_quantiles(row_errors: NDArray[np.float64]) -> NDArray[np.uint32]:
    """The `quantiles` of a `BLOCK_RECORD`: the middles of equal shares of the rows."""
    ranks = np.arange(1, 2 * _QUANTILE_COUNT, 2) * len(row_errors) // (2 * _QUANTILE_COUNT)
    return _to_bits(np.sort(row_errors)[ranks]) >> _QUANTILE_SHIFT


def _to_bits(errors: NDArray[np.float64]) -> NDArray[np.uint32]:
    return np.minimum(errors, 1e38).astype(np.float32).view(np.uint32)


class _Histogram:
    """Weights in `_BIN_COUNT` bins. Only the octaves that have any take memory."""

    def __init__(self) -> None:
        self._octaves: dict[int, NDArray[np.float64]] = {}

    def add(self, bins: NDArray[Any], weights: ArrayLike) -> None:
        bins, weights = map(np.ravel, np.broadcast_arrays(bins, weights))
        octaves, offsets = np.divmod(bins, _BINS_PER_OCTAVE)
        for octave in np.flatnonzero(np.bincount(octaves)).tolist():
            selected = octaves == octave
            counts = np.bincount(offsets[selected], weights[selected], _BINS_PER_OCTAVE)
            self._octaves[octave] = self._octaves.get(octave, 0) + counts

    def list_bins(self) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
        """The bins that are not empty, ascending, and their weights."""
        octaves = np.array(sorted(self._octaves), np.int64)
        weights = np.ravel([counts for _, counts in sorted(self._octaves.items())])
        indices = np.flatnonzero(weights != 0)
        positions, offsets = np.divmod(indices, _BINS_PER_OCTAVE)
        return octaves[positions] * _BINS_PER_OCTAVE + offsets, weights[indices]


@dataclass
class ErrorStatistics:
    """Totals over rows. A row's error is ‖x - x̂‖ / ‖x‖."""

    row_count: float = 0
    squared_error: float = 0.0
    energy: float = 0.0  # the squared values that were coded lossily
    max_error: float = 0.0  # NaN if some rows were not measured
    exact_size: float = 0  # the bytes of exact columns and cells
    exact_cell_count: float = 0
    histogram: _Histogram = field(default_factory=_Histogram)

    @property
    def mean_squared_error(self) -> float:
        """The mean of ‖x - x̂‖² over the rows."""
        return self.squared_error / self.row_count if self.row_count else 0.0

    @property
    def relative_error(self) -> float:
        """The error's root mean square, over that of the values that were coded lossily.

        NaN if their squares are outside the range of float64.
        """
        if self.energy > 0:
            return math.sqrt(self.squared_error / self.energy)
        return math.nan if self.max_error > 0 else 0.0

    def add_block(self, record: NDArray[Any], row_errors: NDArray[np.float64]) -> None:
        """Add a block that was just coded, given its `BLOCK_RECORD` and each row's error."""
        self._add_totals(record, len(row_errors), 1)
        self.histogram.add(_to_bits(row_errors) >> _BIN_SHIFT, 1.0)

    def add_stored_blocks(
        self, records: NDArray[Any], row_counts: NDArray[Any], shares: NDArray[Any]
    ) -> None:
        """Add blocks of which only `records` are known. Each keeps a share of its rows."""
        self._add_totals(records, row_counts, shares)
        shift = _QUANTILE_SHIFT - _BIN_SHIFT
        bins = np.minimum(records["quantiles"].astype(np.int64) << shift, _BIN_COUNT - 1)
        self.histogram.add(bins, (row_counts * shares / _QUANTILE_COUNT)[:, None])

    def merge(self, other: ErrorStatistics) -> None:
        """Add the rows of `other`."""
        for name in _TOTAL_NAMES:
            setattr(self, name, getattr(self, name) + getattr(other, name))
        self.max_error = float(np.maximum(self.max_error, other.max_error))
        self.histogram.add(*other.histogram.list_bins())

    def compute_median(self) -> float:
        """The median error: within 0.03% unless blocks were added from their records."""
        bins, weights = self.histogram.list_bins()
        if math.isnan(self.max_error) or not len(bins):
            return self.max_error
        totals = weights.cumsum()
        half = totals[-1] / 2
        middle = bins[[totals.searchsorted(half, "left"), totals.searchsorted(half, "right")]]
        centers = ((2 * middle + 1) << _BIN_SHIFT - 1).astype(np.uint32).view(np.float32)
        return min(float(np.where(middle > 0, centers, 0).mean()), self.max_error)

    def to_json(self) -> dict[str, Any]:
        """The form in the manifest."""
        bins, weights = self.histogram.list_bins()
        counts = np.bincount(bins // _BINS_PER_STORED_BIN, weights).round(2)
        bins = np.flatnonzero(counts)
        totals = {name: value for name, value in vars(self).items() if name != "histogram"}
        return totals | {
            "max_error": None if math.isnan(self.max_error) else self.max_error,
            "bin_gaps": np.diff(bins, prepend=0).tolist(),
            "bin_counts": counts[bins].tolist(),
        }

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        """The inverse of `to_json`. Rows are spread evenly over their stored bin."""
        totals = {name: abs(float(stored[name])) for name in _TOTAL_NAMES}
        if not math.isfinite(totals["exact_size"] + totals["exact_cell_count"]):
            raise ValueError("the size of the exact cells is not finite")
        max_error = math.nan if stored["max_error"] is None else float(stored["max_error"])
        statistics = cls(max_error=max_error, **totals)  # type: ignore[arg-type]
        bins = np.array(stored["bin_gaps"], np.int64).cumsum()
        counts = np.abs(np.array(stored["bin_counts"], np.float64))
        if not np.isfinite(counts).all():
            raise ValueError("the histogram of errors is not finite")
        if not 0 <= bins.min(initial=0) <= bins.max(initial=0) < _BIN_COUNT // _BINS_PER_STORED_BIN:
            raise ValueError("the histogram of errors has a bin out of range")
        first_bins = bins[:, None] * _BINS_PER_STORED_BIN
        # Exact rows stay in bin 0.
        offsets = np.arange(_BINS_PER_STORED_BIN) * (first_bins > 0)
        statistics.histogram.add(first_bins + offsets, counts[:, None] / _BINS_PER_STORED_BIN)
        return statistics

    def _add_totals(self, records: NDArray[Any], row_counts: Any, shares: Any) -> None:
        self.row_count += float(np.sum(row_counts * shares))
        self.squared_error += float((records["squared_error"] * shares).sum())
        self.energy += float((records["energy"] * shares).sum())
        self.max_error = float(records["max_error"].max(initial=self.max_error))
        self.exact_size += float(records["exact_size"].sum())
        self.exact_cell_count += float(records["exact_cell_count"].sum())
