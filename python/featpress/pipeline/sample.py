"""The first pass over a source: samples drawn evenly from all of it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from featpress._core import sample_stratified
from featpress._tasks import Progress
from featpress.archive.blocks import Layout
from featpress.sources.store import Store

_MAX_TRAINING_VALUES = 20 << 20  # 160,000 rows of 128 values: 80 MB as float32
_MAX_TRAINING_ROWS = 200_000
_RUN_LENGTH = 256
_MAX_RUN_BYTES = 1 << 20


@dataclass(frozen=True)
class Sample:
    """Rows of a source, in its dtype and order.

    `validation_rows` predict the size of all rows' codes. They are held out of `training_rows` if
    the source is too large to fit on whole, since fitted rows code better. `runs` are runs of
    consecutive rows, which predict the lossless size.
    """

    training_rows: NDArray[Any]
    validation_rows: NDArray[Any]
    runs: NDArray[Any]


def get_validation_row_count(columns: int) -> int:
    """How many rows predict the size of a source's codes."""
    return min((4 << 20) // max(columns, 1), 32_768)


def check_finite(store: Store, rows: NDArray[Any], first_row: int) -> None:
    """Reject NaN and infinity in `rows`, which are those of `store` from `first_row` on."""
    if rows.dtype.kind in "biu":
        return
    with np.errstate(over="ignore"):
        is_finite = np.isfinite(rows.astype(np.float64) if rows.itemsize > 8 else rows)
    if not is_finite.all():
        row, column = map(int, np.argwhere(~is_finite)[0])
        raise ValueError(
            f"{store}: {store.name_row(first_row + row)} holds {rows[row, column]}, which cannot "
            "be coded lossily; omit the rate to compress losslessly"
        )


def draw_sample(store: Store, seed: int, progress: Progress, *, to_fit: bool = True) -> Sample:
    """Sample `store` for lossy coding, and check that all its rows are finite."""
    layout = store.layout
    validation_count = get_validation_row_count(layout.columns)
    values = _MAX_TRAINING_VALUES * 4 // max(layout.dtype.itemsize, 4)
    training_count = min(values // layout.columns, _MAX_TRAINING_ROWS) if to_fit else 0
    indices = sample_stratified(layout.rows, training_count + validation_count, seed)
    positions = sample_stratified(len(indices), validation_count, seed)
    training_indices = np.delete(indices, positions) if len(indices) < layout.rows else indices
    run_indices = list_run_indices(layout, _MAX_RUN_BYTES // layout.row_size + 1, seed)
    index_sets = [training_indices, indices[positions], run_indices]
    return Sample(*gather_rows(store, index_sets, progress, must_be_finite=True))


def list_run_indices(layout: Layout, row_count: int, seed: int) -> NDArray[np.int64]:
    """The indices of about `row_count` rows, in runs spread evenly over the source."""
    length = max(1, min(_RUN_LENGTH, row_count // 16))
    starts = length * sample_stratified(-(-layout.rows // length), -(-row_count // length), seed)
    indices = (starts[:, None] + np.arange(length)).ravel()
    return indices[indices < layout.rows]


def gather_rows(
    store: Store, index_sets: list[NDArray[np.int64]], progress: Progress, *, must_be_finite: bool
) -> list[NDArray[Any]]:
    """The rows at each of the ascending `index_sets`, read in one pass."""
    samples = [store.layout.allocate_rows(len(indices)) for indices in index_sets]
    advance = progress("Sampling", store.layout.rows, "rows")
    first_row = 0
    for chunk in store.chunks():
        if must_be_finite:
            check_finite(store, chunk, first_row)
        for sample, indices in zip(samples, index_sets, strict=True):
            part = slice(*indices.searchsorted([first_row, first_row + len(chunk)]))
            sample[part] = chunk[indices[part] - first_row]
        first_row += len(chunk)
        advance(len(chunk))
    store.check_unchanged()
    return samples
