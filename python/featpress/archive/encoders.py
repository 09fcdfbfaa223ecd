"""Turn rows into blocks, exactly or at a step size. Encoders can be shared between threads."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from featpress._core import MAX_BLOCK_SIZE, LosslessCoder, LossyCoder, OutlierError
from featpress.archive.blocks import Layout, view_bytes
from featpress.archive.container import ENTRY, LOSSLESS, LOSSY
from featpress.archive.statistics import BLOCK_RECORD, compute_quantiles

# An image of this many rows shares no block, so that an update frees all of its bytes.
_MIN_UNSHARED_ROWS = 256

type Encoder = LossyEncoder | LosslessEncoder


@dataclass(frozen=True)
class Block:
    """A coded block. `record` is its `BLOCK_RECORD`, and `row_errors` has one value per row."""

    data: bytes
    codec: int
    model: int
    record: NDArray[Any]
    row_errors: NDArray[np.float64]

    @property
    def code_size(self) -> int:
        """The bytes that count towards the rate: all but those of exact columns and cells."""
        return len(self.data) + ENTRY.itemsize - int(self.record["exact_size"])


@dataclass(frozen=True)
class LosslessEncoder:
    """Codes rows exactly with `coder`, which is the archive's model number `model`."""

    layout: Layout
    coder: LosslessCoder
    model: int = 0
    step: ClassVar[float] = 0.0

    @property
    def block_row_count(self) -> int:
        """The most rows in one block."""
        return max(1, min(self.coder.block_row_count, MAX_BLOCK_SIZE // self.layout.row_size))

    def serialize_models(self) -> list[bytes]:
        """The chunks of the models section."""
        return [self.coder.to_bytes()]

    def encode(self, rows: NDArray[Any]) -> Block:
        """One block."""
        data = self.coder.encode(view_bytes(rows))
        return Block(data, LOSSLESS, self.model, np.zeros((), BLOCK_RECORD), np.zeros(len(rows)))


@dataclass(frozen=True)
class LossyEncoder:
    """Codes finite rows at `step`. A block that this would not shrink is coded exactly."""

    layout: Layout
    coder: LossyCoder
    step: float

    @property
    def block_row_count(self) -> int:
        """The most rows in one block."""
        return get_lossy_block_row_count(self.layout.columns)

    def serialize_models(self) -> list[bytes]:
        """The chunks of the models section."""
        return [self.coder.to_bytes(), *self._create_fallback().serialize_models()]

    def encode(self, rows: NDArray[Any]) -> Block:
        """One block, and its error as measured by decoding it."""
        with suppress(OutlierError):
            coded = self.coder.encode(view_bytes(rows), self.step)
            if len(data := coded.data) < rows.nbytes:
                errors = coded.row_errors
                sums = coded.squared_error, coded.energy
                sizes = coded.exact_size, coded.exact_cell_count
                fields = *sums, errors.max(), *sizes, compute_quantiles(errors)
                return Block(data, LOSSY, 0, np.array(fields, BLOCK_RECORD), errors)
        return self._create_fallback().encode(rows)

    def erase_rows(
        self, data: bytes, codec: int, record: NDArray[Any], is_kept: NDArray[np.bool]
    ) -> tuple[bytes, NDArray[Any]]:
        """A block and its `BLOCK_RECORD`, with no data of the rows where `is_kept` is false.

        The other rows keep their positions and values.
        """
        if codec == LOSSLESS:
            coder, rows = self._create_fallback().coder, self.layout.allocate_rows(len(is_kept))
            coder.decode(data, view_bytes(rows))
            rows[~is_kept] = 0
            return coder.encode(view_bytes(rows)), record
        block, record = self.coder.erase_rows(data, view_bytes(is_kept)), record.copy()
        record["exact_size"], record["exact_cell_count"] = block.exact_size, block.exact_cell_count
        return block.data, record

    def compute_round_trip(self, rows: NDArray[Any]) -> NDArray[Any]:
        """`rows` as an archive would return them."""
        restored = self.layout.allocate_rows(len(rows))
        for start in range(0, len(rows), self.block_row_count):
            part = slice(start, start + self.block_row_count)
            if (block := self.encode(rows[part])).codec == LOSSY:
                self.coder.decode(block.data, view_bytes(restored[part]))
            else:
                restored[part] = rows[part]
        return restored

    def _create_fallback(self) -> LosslessEncoder:
        return LosslessEncoder(self.layout, LosslessCoder(self.layout.to_core()), model=1)

    def __reduce__(self) -> tuple[Any, ...]:
        return _load_lossy_encoder, (self.layout, self.coder.to_bytes(), self.step)


def _load_lossy_encoder(layout: Layout, model: bytes, step: float) -> LossyEncoder:
    return LossyEncoder(layout, LossyCoder.from_bytes(layout.to_core(), model), step)


def get_lossy_block_row_count(columns: int) -> int:
    """About 2**18 values. The entropy coder has a lane per 64 rows, and 511 fill one vector."""
    return 512 * min(max(512 // columns, 1), 16) - 1 if columns <= 1024 else 319


def cut_into_blocks(groups: Iterable[NDArray[Any]], block_row_count: int) -> Iterator[NDArray[Any]]:
    """Cut each large one of `groups`, such as images, into equal blocks, and join small ones."""
    shared: list[NDArray[Any]] = []
    shared_count = 0
    for rows in filter(len, groups):
        is_large = len(rows) >= min(_MIN_UNSHARED_ROWS, block_row_count)
        if shared and (is_large or shared_count + len(rows) > block_row_count):
            yield np.concatenate(shared)
            shared, shared_count = [], 0
        if is_large:
            yield from np.array_split(rows, -(-len(rows) // block_row_count))
        else:
            shared.append(rows.copy())  # A view would keep its whole chunk in memory.
            shared_count += len(rows)
    if shared:
        yield np.concatenate(shared)
