"""Decides whether rows may be coded lossily, and what is kept exact or rescaled if they are."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from featpress._core import Conditioning, LossyCoder
from featpress._non_numeric import detect_non_numeric
from featpress.archive.blocks import Layout, split_rows, view_bytes
from featpress.archive.encoders import get_lossy_block_row_count
from featpress.codec import MAX_FEATURES, DescriptorCodec

_LOSSLESS_REMEDY = "omit the rate to compress losslessly"
_NUMERIC_REMEDY = f"{_LOSSLESS_REMEDY}, or pass numeric=True (--numeric) if the values are numbers"


def find_layout_problem(
    layout: Layout, numeric: bool, format_reason: str | None = None
) -> str | None:
    """Why rows of this type and width must not be coded lossily, with the remedy, or None.

    `format_reason` is the `non_numeric_reason` of their store.
    """
    dtype = layout.dtype
    if dtype.kind == "b":
        return f"it holds bits, not real-valued descriptors; {_LOSSLESS_REMEDY}"
    if layout.columns > MAX_FEATURES:
        return f"its rows have {layout.columns} values, over {MAX_FEATURES}; {_LOSSLESS_REMEDY}"
    if numeric:
        return None
    if format_reason:
        return f"{format_reason}; {_NUMERIC_REMEDY}"
    if dtype.kind in "iu" and dtype.itemsize > 2:
        return f"it holds {dtype.name} values, which are usually ids; {_NUMERIC_REMEDY}"
    return None


@dataclass(frozen=True)
class Conditioner:
    """The core's `Conditioning` for rows of `layout`: exact columns and cells, and row scales."""

    layout: Layout
    conditioning: Conditioning

    @classmethod
    def fit(
        cls, layout: Layout, sample: NDArray[Any], step: float | None, *, allow_offsets: bool
    ) -> Self:
        """Fit it on a finite `sample`, for the user's `step` if there is one.

        `allow_offsets` must be false unless the model is fitted on this conditioner's output.
        """
        core_layout, sample_bytes = layout.to_core(), view_bytes(sample)
        conditioning = Conditioning.fit(core_layout, sample_bytes, step or 0, allow_offsets)
        values, has_norm = conditioning.apply(core_layout, sample_bytes)
        # Rows of all lengths that happen to be near the norm must not snap to it.
        if 2 * np.count_nonzero(has_norm) <= len(values) // layout.columns:
            layout = replace(layout, norm=None)
        return cls(layout, conditioning)

    def apply(self, rows: NDArray[Any]) -> NDArray[np.float32]:
        """What the codec sees of `rows`. Zero rows are omitted, but one row always remains."""
        result = np.zeros(rows.size, np.float32)
        size, columns = 0, self.layout.columns
        for part in split_rows(rows, get_lossy_block_row_count(columns)):
            values, _ = self.conditioning.apply(self.layout.to_core(), view_bytes(part))
            result[size : size + len(values)] = values
            size += len(values)
        return result[: max(size, columns)].reshape(-1, columns)

    def drop_exact_columns(self, rows: NDArray[Any]) -> NDArray[Any]:
        """`rows` without the columns that are stored exactly, in a dtype that NumPy has."""
        if self.conditioning.exact_columns:
            rows = np.delete(rows, self.conditioning.exact_columns, axis=1)
        return rows if rows.dtype.kind in "iuf" else rows.astype(np.float32)

    def detect_non_numeric(self, sample: NDArray[Any]) -> str | None:
        """Why the values in `sample` that would be coded lossily are not numbers, or None."""
        return detect_non_numeric(self.drop_exact_columns(sample))

    def create_coder(self, codec: DescriptorCodec) -> LossyCoder:
        """The block coder for `codec`."""
        return LossyCoder(self.layout.to_core(), codec._core, self.conditioning)
