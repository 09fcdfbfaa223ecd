"""Dask arrays, Series and DataFrames as arrays whose chunks hold whole rows."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from featpress._arrays import as_rows
from featpress._extras import require

_dask, _da = require("dask"), require("dask.array")

type DaskArray = Any


def _convert_frame(frame: Any) -> DaskArray:
    """A Dask Series or DataFrame as an array whose chunks have unknown row counts."""
    heads = (partition.head(1) for partition in frame.partitions)
    first_row = next((head for head in heads if len(head)), None)
    if first_row is None:
        raise ValueError("X has no rows, so the width of its vectors is unknown")
    if np.ndim(first_row) == 1 and isinstance(first_row.iloc[0], str):
        raise ValueError(
            "X holds strings, not vectors; Dask converts columns of arrays to strings unless its "
            "configuration sets dataframe.convert-string to False"
        )
    meta = as_rows(first_row, "X")[:0]
    parts = [
        _da.from_delayed(
            _dask.delayed(_convert_partition)(partition, index, meta),
            (np.nan, meta.shape[1]),
            meta=meta,
        )
        for index, partition in enumerate(frame.to_delayed())
    ]
    return _da.concatenate(parts)


def _convert_partition(partition: Any, index: int, meta: NDArray[Any]) -> NDArray[Any]:
    name = f"partition {index} of X"
    rows = as_rows(partition, name, meta.shape[1]) if len(partition) else meta
    if not np.can_cast(rows.dtype, meta.dtype):
        raise ValueError(f"{name} has dtype {rows.dtype}, but the first row has {meta.dtype}")
    return rows.astype(meta.dtype, copy=False)


def as_row_chunks(X: DaskArray, width: int | None = None) -> DaskArray:
    """`X` as a 2-D array with one chunk across its columns, which must number `width` if given."""
    array = _convert_frame(X) if hasattr(X, "map_partitions") else _da.asarray(X)
    if array.ndim != 2 or width not in (None, array.shape[1]):
        raise ValueError(f"X must have shape (rows, {width or 'columns'}), got {array.shape}")
    return array if array.numblocks[1] == 1 else array.rechunk({1: -1})


def as_counted_chunks(X: DaskArray, width: int | None = None) -> DaskArray:
    """`as_row_chunks`, with each chunk's row count computed if it is unknown."""
    rows = as_row_chunks(X, width)
    return rows.copy().compute_chunk_sizes() if np.isnan(rows.shape[0]) else rows
