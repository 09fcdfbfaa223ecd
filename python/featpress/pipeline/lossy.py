"""Everything that is chosen from a sample before a source is coded lossily."""

from dataclasses import replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from featpress._core import LosslessCoder, sample_stratified
from featpress._files import StrPath
from featpress._tasks import Progress
from featpress.archive.blocks import split_rows, view_bytes
from featpress.archive.encoders import LosslessEncoder, LossyEncoder
from featpress.archive.manifest import Settings
from featpress.archive.writer import ArchiveWriter
from featpress.codec import DescriptorCodec, rows_to_fit
from featpress.pipeline.coding import create_writer, estimate_block_row_count, write_rows
from featpress.pipeline.conditioning import Conditioner, find_layout_problem
from featpress.pipeline.models import ModelSearch, check_model
from featpress.pipeline.rate import create_encoder, fit_under
from featpress.pipeline.sample import draw_sample, gather_rows, get_validation_row_count
from featpress.sources.store import Store


class NotCodableError(ValueError):
    """A source's rows must not be coded lossily."""


class LossyPlan:
    """Samples `store`, which has rows, and codes it at any rate with `codec` or a fitted model.

    Raises NotCodableError for bit strings and ids, unless `settings.numeric`. With
    `keeps_training_rows`, `sample` has them even if they are not needed for a fit.
    """

    def __init__(
        self,
        store: Store,
        settings: Settings,
        codec: DescriptorCodec | None,
        threads: int,
        progress: Progress,
        *,
        keeps_training_rows: bool = False,
    ) -> None:
        check_store(store, settings.numeric)
        self._store = store
        self._settings = settings
        self._codec = codec
        self._threads = threads
        self._progress = progress
        self._keeps_training_rows = keeps_training_rows
        to_fit = keeps_training_rows or codec is None
        self.sample = draw_sample(store, settings.seed, progress, to_fit=to_fit)
        rows = self.sample.validation_rows
        self.conditioner = Conditioner.fit(
            store.layout, rows, settings.step, allow_offsets=codec is None
        )
        if not settings.numeric and (reason := self.conditioner.detect_non_numeric(rows)):
            raise _make_error(store, reason)
        check_model(codec, store)

    def write_rows(
        self, path: StrPath, bytes_per_vector: float | None
    ) -> tuple[ArchiveWriter, LossyEncoder]:
        """Begin an archive at `path`, with all rows at `bytes_per_vector` or the settings' step.

        If the sample has misled and the codes are too large, all rows are coded again.
        """
        store, step = self._store, self._settings.step
        codec = self._codec or self._models.find_best(bytes_per_vector, step)
        if step is not None:
            coder = self.conditioner.create_coder(codec)
            return self._write(path, LossyEncoder(self.conditioner.layout, coder, step))

        attempts: list[tuple[ArchiveWriter, LossyEncoder]] = []
        rows, block_rows = self.sample.validation_rows, estimate_block_row_count(store)

        def write_at(rate: float) -> int:
            encoder = create_encoder(self.conditioner, codec, rows, rate, block_rows, self._threads)
            attempts[:] = [self._write(path, encoder)]
            return attempts[0][0].code_size

        assert bytes_per_vector is not None
        fit_under(bytes_per_vector, store.layout.rows, write_at)
        return attempts[0]

    def estimate_lossless_size(self) -> float:
        """The bytes that the rows would take in a lossless archive, without its model."""
        layout, runs = self._store.layout, self.sample.runs
        coder = LosslessCoder.fit(layout.to_core(), view_bytes(runs), len(runs))
        blocks = split_rows(runs, LosslessEncoder(layout, coder).block_row_count)
        return sum(len(coder.encode(view_bytes(rows))) for rows in blocks) * layout.rows / len(runs)

    @cached_property
    def _models(self) -> ModelSearch:
        training_rows = self.conditioner.apply(self.sample.training_rows)
        if not self._keeps_training_rows:  # Frees up to 80 MB before the fit.
            self.sample = replace(self.sample, training_rows=self._store.layout.allocate_rows(0))
        return ModelSearch(
            training_rows,
            self.conditioner.apply(self.sample.validation_rows),
            self._store.layout.rows,
            self._store.goal,
            self._settings.seed,
            self._threads,
            self._progress,
        )

    def _write(self, path: StrPath, encoder: LossyEncoder) -> tuple[ArchiveWriter, LossyEncoder]:
        writer = create_writer(path, self._store, self._settings, self._threads, self._progress)
        writer.write_models(encoder)
        write_rows(writer, self._store, encoder, self._progress)
        return writer, encoder


def draw_training_rows(
    store: Store, seed: int, numeric: bool, progress: Progress
) -> NDArray[np.float32]:
    """As many rows of `store` as a codec can use, conditioned as `compress` conditions them."""
    layout = store.layout
    if not layout.rows:
        raise ValueError(f"{store} has no rows to fit on")
    check_store(store, numeric)
    counts = rows_to_fit(layout.rows, layout.columns), get_validation_row_count(layout.columns)
    index_sets = [sample_stratified(layout.rows, count, seed) for count in counts]
    rows, validation_rows = gather_rows(store, index_sets, progress, must_be_finite=True)
    conditioner = Conditioner.fit(layout, validation_rows, None, allow_offsets=False)
    if not numeric and (reason := conditioner.detect_non_numeric(validation_rows)):
        raise _make_error(store, reason)
    return conditioner.apply(rows)


def check_store(store: Store, numeric: bool) -> None:
    """Raise NotCodableError if the format, dtype or width of `store` rules out lossy coding."""
    if reason := find_layout_problem(store.layout, numeric, store.non_numeric_reason):
        raise _make_error(store, reason)


def _make_error(store: Store, reason: str) -> NotCodableError:
    return NotCodableError(f"{store} cannot be coded lossily: {reason}")
