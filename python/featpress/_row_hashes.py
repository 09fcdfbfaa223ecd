"""64-bit hashes that recognize equal rows, whatever their dtype and whether they are sparse."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from featpress._input_rows import is_sparse
from featpress._row_batches import Rows

_CHUNK_VALUES = 1 << 16
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # 2**64 over the golden ratio


def hash_rows(rows: Rows) -> NDArray[np.uint64]:
    """The sum of each row's value bits times a pseudorandom factor for their column, modulo 2**64.

    `rows` are a finite array or CSR matrix, with at least one row.
    """
    if not is_sparse(rows):
        factors, step = _hash_columns(np.arange(rows.shape[1])), _CHUNK_VALUES // rows.shape[1] + 1
        chunks = (rows[start : start + step] for start in range(0, len(rows), step))
        return np.concatenate([_get_value_bits(chunk) @ factors for chunk in chunks])
    rows = rows.astype(np.float64)
    rows.sum_duplicates()
    terms = _get_value_bits(rows.data) * _hash_columns(rows.indices)
    sums = np.cumulative_sum(terms, dtype=np.uint64, include_initial=True)
    hashes: NDArray[np.uint64] = np.diff(sums[rows.indptr])
    return hashes


def _get_value_bits(values: NDArray[Any]) -> NDArray[np.uint64]:
    # Adding 0 clears the sign of -0. The swap moves the exponent to the low bits, which affect
    # every bit of a product.
    return np.add(values, 0, dtype=np.float64).view(np.uint64).byteswap()


def _hash_columns(columns: NDArray[Any]) -> NDArray[np.uint64]:
    hashes = columns.astype(np.uint64) + np.uint64(1)
    for _ in range(3):
        hashes *= _MULTIPLIER
        hashes ^= hashes >> np.uint64(32)
    return hashes | np.uint64(1)
