"""The model for an archive: the one that was named, or the one that makes it smallest."""

import math
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from featpress._core import OutlierError
from featpress._files import StrPath
from featpress._tasks import Progress
from featpress.archive.container import MAGIC
from featpress.archive.reader import Archive
from featpress.codec import DescriptorCodec, Goal, pretrained_models
from featpress.sources.formats import read_signature
from featpress.sources.store import Store

type Model = DescriptorCodec | StrPath

_MAX_TRANSFORMS = 256
_MAX_ENTRIES = 4 << 20  # of all transforms together, which bounds the memory of a fit
_MAX_VALIDATION_ROWS = 8192
_MIN_ROWS_PER_TRANSFORM = 256


def model_files(model: Model | None) -> list[StrPath]:
    """The file that `model` is read from, if there is one."""
    if model is None or isinstance(model, DescriptorCodec):
        return []
    return [pretrained_models().get(model, model) if isinstance(model, str) else model]


def load_model(model: Model) -> DescriptorCodec:
    """A codec, given itself, a built-in one's name, its file or an archive that holds it."""
    if isinstance(model, DescriptorCodec):
        return model
    path = Path(*model_files(model))
    if not path.exists():
        names = ", ".join(pretrained_models())
        raise FileNotFoundError(f"the model {model} is neither a file nor a built-in one ({names})")
    if read_signature(path).startswith(MAGIC):
        with Archive(path) as archive:
            return archive.codec
    return DescriptorCodec.load(path)


def check_model(codec: DescriptorCodec | None, store: Store) -> None:
    """Reject a model for rows of another length."""
    if codec is not None and store.layout.rows and codec.n_features != store.layout.columns:
        raise ValueError(
            f"the model is for rows of {codec.n_features} values, "
            f"but those of {store} have {store.layout.columns}"
        )


@dataclass(frozen=True)
class _Point:
    """What a model does to the validation rows at one step."""

    bytes_per_row: float
    error: float


class ModelSearch:
    """Models of 1, 2, 4, ... transforms for `row_count` rows, each fitted when first needed."""

    def __init__(
        self,
        training_rows: NDArray[np.float32],
        validation_rows: NDArray[np.float32],
        row_count: int,
        goal: Goal,
        seed: int,
        threads: int,
        progress: Progress,
    ) -> None:
        self._training_rows = training_rows
        self._validation_rows = validation_rows[:: -(-len(validation_rows) // _MAX_VALIDATION_ROWS)]
        self._row_count = row_count
        self._goal = goal
        self._seed = seed
        self._threads = threads
        self._progress = progress
        self._models: dict[int, DescriptorCodec] = {}
        affordable = max(
            1,
            min(
                _MAX_TRANSFORMS,
                _MAX_ENTRIES // training_rows.shape[1] ** 2,
                len(training_rows) // _MIN_ROWS_PER_TRANSFORM,
            ),
        )
        self._counts = [1 << power for power in range(affordable.bit_length())]

    def find_best(
        self, bytes_per_vector: float | None, step: float | None = None
    ) -> DescriptorCodec:
        """The model for which model and codes together are smallest, at equal error.

        The error is that of the likeliest model at the given rate or step. More transforms save
        ever fewer bytes for their size, so the total has one minimum, and a short walk finds it.
        """
        # Doubling the transforms saves about 0.04 bits per value, and each takes D² / 2 bytes.
        likely = self._row_count * 0.04 / 8 / (math.log(2) * self._training_rows.shape[1] / 2)
        index = min(range(len(self._counts)), key=lambda i: abs(i - math.log2(likely)))
        reference = self._get_model(index)
        if likely > 2 * self._counts[-1] or len(self._counts) == 1:
            return reference
        if step is None:
            assert bytes_per_vector is not None
            try:
                step = reference.step_for(
                    self._validation_rows,
                    bytes_per_vector,
                    allow_outliers=True,
                    threads=self._threads,
                )
            except ValueError:
                return self._get_model(0)  # Choosing the step will say why, in the source's terms.
        point, coarser = self._measure(reference, step), self._measure(reference, 1.25 * step)
        if not 0 < point.error < coarser.error:
            return reference
        slope = (point.bytes_per_row - coarser.bytes_per_row) / math.log(
            coarser.error / point.error
        )

        @cache
        def compute_total(index: int) -> float:
            if not 0 <= index < len(self._counts):
                return math.inf
            model = self._get_model(index)
            own = self._measure(model, step)
            extra = slope * math.log(max(own.error / point.error, 0.1))
            return len(model.to_bytes()) + self._row_count * (own.bytes_per_row + extra)

        direction = -1 if compute_total(index - 1) < compute_total(index) else 1
        while compute_total(index + direction) < compute_total(index):
            index += direction
        return self._get_model(index)

    def _get_model(self, index: int) -> DescriptorCodec:
        count = self._counts[index]
        if count not in self._models:
            self._progress(f"Fitting a model of {count} transforms", None, "rows")
            self._models[count] = DescriptorCodec.fit(
                self._training_rows,
                self._seed,
                count,
                goal=self._goal,
                expected_row_count=self._row_count,
                allow_outliers=True,
                threads=self._threads,
            )
        return self._models[count]

    def _measure(self, model: DescriptorCodec, step: float) -> _Point:
        rows = self._validation_rows
        try:
            blob = model.encode(rows, step=step, threads=self._threads)
        except OutlierError:  # An archive stores such values exactly, so this only ends the search.
            return _Point(math.inf, math.inf)
        errors = np.subtract(model.decode(blob, threads=self._threads), rows, dtype=np.float64)
        return _Point(len(blob) / len(rows), float(np.square(errors).sum()) / len(rows))
