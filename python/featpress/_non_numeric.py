"""Decides whether rows hold numbers, which tolerate a small error, or bits and ids, which do not.

Values are numbers if their order helps to code them. So the test measures the code length of a
sample as numbers (linear prediction, then a Laplace code of the residual), and compares it with
what each alternative without an order explains:

- Packed bits: no bit of a word is more significant than another, so the same code is about as
  short after the bits of every word are permuted.
- Hashes and uniform ids: the same code is about as short on uniform values of the same range.
- Ids with unequal frequencies: a table of symbol frequencies gives a much shorter code.

The rows are numeric only if they beat all three, so data that settles nothing is rejected.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

_SAMPLE_VALUE_COUNT, _SAMPLE_COLUMN_COUNT = 1 << 17, 256
_GROUP_SIZE = 64  # Adjacent columns that predict each other.
_MIN_ROW_COUNT, _MIN_ROWS_PER_PREDICTOR = 8, 8
# In bits per value: the least saving that counts as evidence of an order, and the most that a
# Laplace code may lose to a frequency table because the numbers are skewed or heavy-tailed.
_MIN_SAVING, _MAX_SHAPE_LOSS = 0.15, 1.5
_STANDARD_ERROR_COUNT = 3  # Subtracted from a saving, as a margin for chance.

_REMEDY = (
    "; omit the rate to compress losslessly, or pass numeric=True (--numeric) if the values are "
    "numbers"
)


def detect_non_numeric(sample: NDArray[Any]) -> str | None:
    """Return why the (N, D) `sample` must not be coded lossily, with the remedy, or None.

    The result depends on the values and not on their dtype.
    """
    cause = find_non_numeric_cause(sample) if sample.size else None
    return cause and cause + _REMEDY


def find_non_numeric_cause(sample: NDArray[Any]) -> str | None:
    """`detect_non_numeric` without the remedy, for a `sample` that is not empty."""
    rows = _subsample(sample).astype(np.float64)
    low, high = rows.min(), rows.max()
    is_two_valued = (((values == low) | (values == high)).all() for values in (rows, sample))
    if low < high and rows.size > 2 and all(is_two_valued):
        return f"every value is {low:g} or {high:g}, so its rows are bit strings"
    # Large floats are integers only because they have no bits left for a fraction.
    limit = 2**24 if sample.dtype.kind == "f" else math.inf
    if not max(-low, high) < limit or (rows != np.rint(rows)).any():
        return None

    if len(rows) < _MIN_ROW_COUNT:  # Too few for statistics per column, so pool the columns.
        rows = rows.reshape(-1, 1)
    rows = rows[:, np.ptp(rows, axis=0) > 0]
    symbols, indices, counts = np.unique(rows, return_inverse=True, return_counts=True)
    if len(symbols) < 3:
        return None
    if (step := np.diff(symbols).min()) > 1:  # Scaled integers, such as 12 bits stored in 16.
        symbols = np.rint((symbols - symbols[0]) / step)
    code = _NumericCode(symbols, indices, counts)
    permutation_saving = min(
        (
            code.compute_saving(_NumericCode(words, indices, counts))
            for words in _permute_bits(symbols)
        ),
        default=math.inf,
    )
    uniform_saving = _compute_laplace_length(code.alphabet_size / 4) - code.length
    symbol_length = _compute_symbol_length(counts[code.is_coded], code.alphabet_size)
    if min(permutation_saving, uniform_saving) < _MIN_SAVING:
        return (
            "its values show no numeric order, like packed bit strings (ORB, binary embeddings, "
            "fingerprints), ids or raw bytes, which a small error would corrupt"
        )
    if code.length > symbol_length + _MAX_SHAPE_LOSS:
        return (
            "its values are distributed like token ids or sparse packed bit strings, which a small "
            "error would corrupt"
        )
    return None


def _subsample(sample: NDArray[Any]) -> NDArray[Any]:
    """Evenly spaced rows of evenly spaced groups of adjacent columns."""
    row_count, column_count = sample.shape
    columns = np.arange(column_count)
    if column_count > _SAMPLE_COLUMN_COUNT:
        group_count = _SAMPLE_COLUMN_COUNT // _GROUP_SIZE
        starts = np.linspace(0, column_count - _GROUP_SIZE, group_count, dtype=int)
        columns = (starts[:, None] + np.arange(_GROUP_SIZE)).ravel()
    return sample[:: math.ceil(row_count * len(columns) / _SAMPLE_VALUE_COUNT), columns]


class _NumericCode:
    """The cost of coding `symbols[indices]` as numbers; `counts` are the symbols' frequencies."""

    def __init__(
        self, symbols: NDArray[Any], indices: NDArray[np.intp], counts: NDArray[np.intp]
    ) -> None:
        self.is_coded = ~_find_spikes(symbols, counts)
        low, high = symbols[self.is_coded].min(), symbols[self.is_coded].max()
        self.alphabet_size = float(high - low + 1)
        # Clipping keeps a sentinel from distorting the prediction of other values.
        clipped = symbols.clip(low - self.alphabet_size, high + self.alphabet_size)
        residuals = _compute_residuals(clipped[indices])
        mask = self.is_coded[indices]
        self._weights = mask.sum(axis=0)
        residuals -= (residuals * mask).sum(axis=0) / (self._weights + 1)
        deviations = (np.abs(residuals) * mask).sum(axis=0) / np.maximum(self._weights - 1, 1)
        self._column_lengths = _compute_laplace_length(deviations)
        self.length = float(np.average(self._column_lengths, weights=self._weights))

    def compute_saving(self, other: _NumericCode) -> float:
        """A lower confidence bound on the bits per value that this code saves over `other`.

        In a few packed words, the densest bits can be the least significant ones by chance.
        """
        savings = other._column_lengths - self._column_lengths
        mean = np.average(savings, weights=self._weights)
        standard_error = np.linalg.norm((savings - mean) * self._weights) / self._weights.sum()
        return float(mean - _STANDARD_ERROR_COUNT * standard_error)


def _find_spikes(symbols: NDArray[Any], counts: NDArray[np.intp]) -> NDArray[np.bool_]:
    """Which symbols are padding, background, saturation or a sentinel, which no code counts.

    These are the extremes and the mode, where they are far more frequent than adjacent values.
    """
    is_spike = np.zeros(len(symbols), bool)
    for index in (symbols.argmin(), symbols.argmax(), counts.argmax()):
        adjacent_counts = counts[np.abs(symbols - symbols[index]) == 1]
        is_spike[index] = counts[index] > 2 * adjacent_counts.max(initial=0)
    return is_spike & ~is_spike.all()


def _compute_residuals(rows: NDArray[Any]) -> NDArray[np.float64]:
    """The error of predicting each column from the others of its group, by least squares."""
    row_count, column_count = rows.shape
    group_size = min(_GROUP_SIZE, column_count, max(row_count // _MIN_ROWS_PER_PREDICTOR, 1))
    residuals: NDArray[np.float64] = rows - rows.mean(axis=0)
    for start in range(0, column_count, group_size):
        group = residuals[:, start : start + group_size]
        gram = group.T @ group
        precision = np.linalg.inv(gram + np.diag(1e-6 * gram.diagonal() + 1e-6))
        group[:] = group @ (precision / precision.diagonal())
    # A fit of this many parameters shrinks even pure noise by the inverse of this factor.
    return residuals * math.sqrt(row_count / (row_count - group_size))


def _compute_laplace_length(mean_deviation: Any) -> Any:
    """The entropy in bits of a Laplace distribution, adjusted to stay positive on integers."""
    return np.log2(1 + 2 * math.e * mean_deviation)


def _compute_symbol_length(counts: NDArray[np.intp], alphabet_size: float) -> float:
    """Mean bits for symbols with these `counts`, each coded with the frequencies of the others."""
    escape_count = np.count_nonzero(counts == 1) + 1  # Good-Turing's weight of unseen symbols.
    probabilities = (counts - 1 + escape_count / alphabet_size) / (counts.sum() - 1 + escape_count)
    return float(np.average(-np.log2(probabilities), weights=counts))


def _permute_bits(symbols: NDArray[np.float64]) -> Iterator[NDArray[np.int64]]:
    """The sorted `symbols`, as 8- or 16-bit words, under each of several permutations of bits."""
    is_signed = symbols[0] < 0
    for bit_count in (8, 16):
        offset = 2 ** (bit_count - 1) if is_signed else 0
        if -offset <= symbols[0] and symbols[-1] < 2**bit_count - offset:
            break
    else:
        return
    positions = np.arange(bit_count)
    bits = (symbols.astype(np.int64) + offset)[:, None] >> positions & 1
    for order in (positions[::-1], *(np.roll(positions, shift) for shift in (2, 4, 6))):
        words = bits @ 2**order
        yield words
        if is_signed:  # Signed words are offset or in two's complement, which inverts the top bit.
            yield words ^ 2 ** order[-1] ^ offset
