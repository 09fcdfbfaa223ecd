"""What each of several rates would cost and lose, measured without writing an archive."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from featpress._arrays import as_count, resolve_threads
from featpress._core import sample_stratified
from featpress._files import StrPath
from featpress._tasks import Progress, no_progress
from featpress.archive.encoders import LossyEncoder
from featpress.codec import DescriptorCodec, check_rate
from featpress.neighbors import Neighbors, match, nearest
from featpress.pipeline.compression import create_settings
from featpress.pipeline.lossy import LossyPlan
from featpress.pipeline.models import Model, load_model
from featpress.pipeline.rate import RateTooLowError
from featpress.sources.formats import open_store
from featpress.sources.store import Store

_DEFAULT_BITS = (0.5, 1, 2, 4)  # for each value
_QUERIES = 1000
_WORST_PAIRS = 5


@dataclass(frozen=True)
class PairResult:
    """How many of a pair's verified matches the ratio test finds, before and after coding."""

    first: str
    second: str
    verified: int
    original: int
    restored: int


@dataclass(frozen=True)
class RateResult:
    """One rate. Sizes and errors are as in `ArchiveInfo`, for every row; the rest is sampled."""

    bytes_per_vector: float
    step: float
    n_transforms: int
    code_bytes: int
    model_bytes: int
    total_bytes: int
    squared_error: float
    relative_error: float
    recall_at_1: float | None  # queries whose nearest restored row is their true nearest
    recall_at_10: float | None  # the true 10 nearest that are among the 10 nearest restored
    matches_found: float | None  # verified matches that the ratio test finds after coding
    worst_pairs: list[PairResult]
    median_row_error: float
    max_row_error: float
    exact_cells: int


@dataclass(frozen=True)
class Evaluation:
    """The result of `evaluate`. `dataclasses.asdict` turns it into JSON's types."""

    source: str
    format: str
    source_bytes: int
    content_bytes: int  # what all but the descriptors take in an archive
    rows: int
    columns: int
    searched_rows: int
    queries: int
    pairs: int
    verified_matches: int
    matches_found: float | None  # verified matches that the ratio test finds in the original
    rates: list[RateResult]
    exact_columns: list[int]  # stored exactly, and left out of the recall


def evaluate(
    source: StrPath | ArrayLike,
    rates: Iterable[float] | None = None,
    model: Model | None = None,
    *,
    pairs: int = 200,
    column: str | None = None,
    dtype: DTypeLike | None = None,
    numeric: bool = False,
    seed: int = 0,
    threads: int | None = None,
    progress: Progress = no_progress,
) -> Evaluation:
    """Measure size, error, recall and (for COLMAP) matches at several rates.

    Every row is coded as `compress` would code it, once for each rate, and nothing is written.

    Args:
        source: As for `compress`.
        rates: In bytes per vector. By default 0.5, 1, 2 and 4 bits per value, except those that
            are too low to hold the headers.
        model: As for `compress`.
        pairs: The most image pairs of a COLMAP database to match.
        column: As for `compress`, and so are `dtype`, `numeric`, `seed`, `threads` and `progress`.
    """
    threads, pairs = resolve_threads(threads), as_count(pairs, "pairs")
    requested_rates = sorted(set(() if rates is None else map(float, rates)))
    for rate in requested_rates:
        check_rate(rate, None)
    settings = create_settings(None, None, column, dtype, numeric, seed)
    codec = None if model is None else load_model(model)
    with open_store(source, column, dtype) as store:
        layout = store.layout
        if not layout.rows:
            raise ValueError(f"{store} has no descriptors that would be coded lossily")
        plan = LossyPlan(store, settings, codec, threads, progress, keeps_training_rows=True)
        recall = _Recall(plan, seed, threads)
        matching = _Matching(store, pairs, seed, threads, progress)

        results: list[RateResult] = []
        default_rates = [bits * layout.columns / 8 for bits in _DEFAULT_BITS]
        for rate in requested_rates or default_rates:
            try:
                writer, encoder = plan.write_rows(os.devnull, rate)
            except RateTooLowError:
                if requested_rates or rate == default_rates[-1]:
                    raise
                continue
            if not results:
                writer.write_content(store.pack)
                content_bytes = writer.content_size
            total_bytes = writer.finish() - writer.content_size + content_bytes
            statistics = writer.manifest.statistics
            found = matching.measure(encoder, f"Matching at {rate:g} bytes")
            results.append(
                RateResult(
                    rate,
                    encoder.step,
                    DescriptorCodec(encoder.coder.codec).n_transforms,
                    writer.code_size,
                    writer.model_size,
                    total_bytes,
                    statistics.mean_squared_error,
                    statistics.relative_error,
                    *recall.measure(encoder),
                    matching.compute_share(pair.restored for pair in found),
                    _find_worst_pairs(found),
                    writer.manifest.median_error,
                    statistics.max_error,
                    round(statistics.exact_cell_count),
                )
            )
        store.check_unchanged()
    return Evaluation(
        source=str(store),
        format=store.format,
        source_bytes=store.size,
        content_bytes=content_bytes,
        rows=layout.rows,
        columns=layout.columns,
        searched_rows=len(recall.base),
        queries=len(recall.queries),
        pairs=len(matching.verified),
        verified_matches=matching.total,
        matches_found=matching.compute_share(matching.original),
        rates=results,
        exact_columns=plan.conditioner.conditioning.exact_columns,
    )


def _find_worst_pairs(pairs: list[PairResult]) -> list[PairResult]:
    """The pairs that lose the largest share of their matches."""
    losing = [pair for pair in pairs if pair.restored < pair.original]
    return sorted(losing, key=lambda pair: pair.restored / pair.original)[:_WORST_PAIRS]


class _Recall:
    """Exact queries from the sample, searched among its other rows."""

    def __init__(self, plan: LossyPlan, seed: int, threads: int) -> None:
        rows = plan.sample.training_rows
        query_indices = sample_stratified(len(rows), min(_QUERIES, len(rows) // 10), seed)
        # An id column would decide every search, and hide the error of the features.
        self._select_features = plan.conditioner.drop_exact_columns
        self.queries = self._select_features(rows[query_indices])
        if 0 < (magnitude := np.abs(self.queries, dtype=np.float64).max(initial=0)) < 1e-150:
            raise ValueError(
                f"the values are at most about {magnitude:.1g}, so their squared errors underflow "
                "float64; scale them up to evaluate them"
            )
        self.base = np.delete(rows, query_indices, axis=0)
        self._threads = threads
        self._true_distances, _ = self._search(self.base)

    def _search(self, rows: NDArray[Any]) -> Neighbors:
        return nearest(self.queries, self._select_features(rows), 10, threads=self._threads)

    def measure(self, encoder: LossyEncoder) -> tuple[float | None, float | None]:
        """Recall at 1 and at 10. A row as near as the true one counts, so duplicates do no harm."""
        if not len(self.queries):
            return None, None
        _, found = self._search(encoder.compute_round_trip(self.base))
        neighbors = self._select_features(self.base[found.ravel()]).reshape(*found.shape, -1)
        offsets = np.subtract(neighbors, self.queries[:, None], dtype=np.float64)
        distances = np.square(offsets).sum(axis=2) * (1 - 1e-6)
        first = distances[:, 0] <= self._true_distances[:, 0]
        return float(first.mean()), float((distances <= self._true_distances[:, -1:]).mean())


class _Matching:
    """A mutual ratio test on pairs drawn evenly from a COLMAP database's verified ones."""

    def __init__(
        self, store: Store, limit: int, seed: int, threads: int, progress: Progress
    ) -> None:
        from featpress.sources.colmap import ColmapStore

        self._threads = threads
        self._progress = progress
        self.verified: dict[tuple[str, str], NDArray[np.uint32]] = {}
        if isinstance(store, ColmapStore):
            self._descriptors = store.descriptors
            count = sum(1 for _ in store.verified_pairs())
            indices = set(sample_stratified(count, limit, seed).tolist())
            self.verified = {
                pair: store.verified_matches(*pair)
                for index, pair in enumerate(store.verified_pairs())
                if index in indices
            }
        self.total = sum(map(len, self.verified.values()))
        self.original = self._count("Matching the original", lambda rows: rows)

    def compute_share(self, counts: Iterable[int]) -> float | None:
        """Counts for all pairs, as a share of the verified matches."""
        return sum(counts) / self.total if self.total else None

    def measure(self, encoder: LossyEncoder, stage: str) -> list[PairResult]:
        """The result for each pair, with both images coded."""
        counts = self._count(stage, encoder.compute_round_trip)
        return [
            PairResult(*pair, len(inliers), original, restored)
            for (pair, inliers), original, restored in zip(
                self.verified.items(), self.original, counts, strict=True
            )
        ]

    def _count(self, stage: str, change: Callable[[NDArray[Any]], NDArray[Any]]) -> list[int]:
        rows_of = lru_cache(maxsize=32)(lambda name: change(self._descriptors(name)))
        advance = self._progress(stage, len(self.verified), "pairs")
        counts = []
        for (first, second), inliers in self.verified.items():
            found = match(rows_of(first), rows_of(second), mutual=True, threads=self._threads)
            keys = np.array([1 << 32, 1])
            counts.append(int(np.isin(inliers @ keys, found @ keys).sum()))
            advance(1)
        return counts
