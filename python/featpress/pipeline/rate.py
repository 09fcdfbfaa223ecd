"""Finds the one step size at which a whole source fits under a rate."""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from featpress._core import OutlierError
from featpress.archive.blocks import split_rows, view_bytes
from featpress.archive.container import ENTRY
from featpress.archive.encoders import LossyEncoder
from featpress.codec import DescriptorCodec
from featpress.pipeline.conditioning import Conditioner

# The validation rows predict the size of typical descriptors to 0.1%. A miss costs another pass.
_MARGIN = 0.002
_ROUGH_ROW_COUNT = 512
_MAX_PASSES = 6


class RateTooLowError(ValueError):
    """A source's codes exceed `bytes_per_vector` at any step size."""


def create_encoder(
    conditioner: Conditioner,
    codec: DescriptorCodec,
    validation_rows: NDArray[Any],
    bytes_per_vector: float,
    block_row_count: int,
    threads: int,
) -> LossyEncoder:
    """An encoder whose blocks of `block_row_count` take `bytes_per_vector`, with all framing."""
    layout, coder = conditioner.layout, conditioner.create_coder(codec)
    values = conditioner.apply(validation_rows)
    coded_share = len(values) / len(validation_rows)  # Zero rows have no codes.
    margin = _MARGIN if len(validation_rows) < layout.rows else 0

    def find_step(rows: NDArray[np.float32], block_overhead: int) -> float:
        try:
            return codec.step_for(
                rows,
                bytes_per_vector * (1 - margin) / coded_share,
                block_rows=math.ceil(block_row_count * coded_share),
                block_overhead=block_overhead,
                allow_outliers=True,
                threads=threads,
            )
        except ValueError:
            # Every coefficient is 0 at this step, so `fit_under` can report the smallest rate.
            return min(16 * math.sqrt(layout.columns) * (float(np.abs(rows).max()) or 1), 1e36)

    # The side information hardly depends on the step, so a rough one serves to measure it.
    rough_step = find_step(values[:: len(values) // _ROUGH_ROW_COUNT + 1], 0)
    blocks = list(split_rows(validation_rows, block_row_count))
    side_size = 0
    for rows in blocks:
        with suppress(OutlierError):
            side_size += coder.encode(view_bytes(rows), rough_step).side_size
    return LossyEncoder(
        layout, coder, find_step(values, ENTRY.itemsize + math.ceil(side_size / len(blocks)))
    )


def fit_under(bytes_per_vector: float, row_count: int, write: Callable[[float], int]) -> None:
    """Call `write(rate)`, which returns its codes' size, at ever lower rates until they fit."""
    rate, previous_size = bytes_per_vector, None
    for attempt in range(1, _MAX_PASSES + 1):
        if (size := write(rate)) <= bytes_per_vector * row_count:
            return
        if size == previous_size and rate < bytes_per_vector / 2:
            break
        previous_size = size
        rate = max(rate - attempt * (size / row_count - 0.998 * bytes_per_vector), rate / 4)
    raise RateTooLowError(
        f"{row_count} rows do not fit in bytes_per_vector={bytes_per_vector:g}: with headers, the "
        f"smallest rate is {math.ceil(size / row_count * 100) / 100:g}; increase it or pass step"
    )
