"""Approximate nearest-neighbor search over compressed vectors."""

import io
import itertools
import os
from collections.abc import Buffer, Callable, Iterable
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from featpress import _core
from featpress._arrays import as_bytes, as_count, resolve_threads
from featpress._files import StrPath, atomic_output, check_not_lfs_pointer, prefix_format_errors
from featpress._input_rows import (
    METRICS,
    Ids,
    Metric,
    Rows,
    as_core_ids,
    as_core_rows,
    get_metric_index,
)
from featpress._rerank import count_candidates, rerank

INDEX_MAGIC = b"FPIX"
IMAGE_INDEX_MAGIC = b"FPII"  # Here, so that commands tell the two apart without importing both.


class Index:
    """Searches compressed vectors, and keeps no raw ones.

    `Index.fit` learns inverted lists and transforms. The constructor needs no training, and its
    index scans all rows. Both start empty. Any number of threads may search while others add or
    remove; each call sees the index as it was before or after each change.

    Args:
        n_features: The length of a row, dense or sparse.
        bytes_per_vector: The size of a row's whole code, at least 3. Its id comes on top.
        metric: "l2" gives squared distances, ascending; "ip" and "cosine" give similarities,
            descending.
        seed: Names the random rotation.
    """

    __slots__ = ("__weakref__", "_core", "_n_features")

    def __init__(
        self, n_features: int, bytes_per_vector: int, metric: Metric = "l2", seed: int = 0
    ) -> None:
        self._core = _core.Index(
            as_count(n_features, "n_features", 1),
            as_count(bytes_per_vector, "bytes_per_vector"),
            get_metric_index(metric),
            as_count(seed, "seed"),
        )
        self._n_features = self._core.n_features

    @classmethod
    def _wrap(cls, core: _core.Index) -> Self:
        index = cls.__new__(cls)
        index._core, index._n_features = core, core.n_features
        return index

    @classmethod
    def fit(
        cls,
        X: Rows,
        bytes_per_vector: int,
        metric: Metric = "l2",
        n_lists: int | None = None,
        expected_row_count: int | None = None,
        seed: int = 0,
        *,
        threads: int | None = None,
    ) -> Self:
        """Learn an empty index from a sample of `X`, and calibrate its search.

        Args:
            X: (rows, n_features), dense or SciPy sparse. It is not added.
            bytes_per_vector: The size of a row's whole code, at least 3.
            metric: "l2", "ip" or "cosine".
            n_lists: The number of inverted lists. By default it follows `expected_row_count`.
                Too few distinct rows give fewer.
            expected_row_count: The size to plan the model for; by default the rows of `X`.
            seed: Chooses the sample and the first centroids.
            threads: By default OMP_NUM_THREADS, else the usable cores.
        """
        core = _core.Index.fit(
            as_core_rows(X, "X"),
            as_count(bytes_per_vector, "bytes_per_vector"),
            get_metric_index(metric),
            _as_setting(n_lists, "n_lists"),
            _as_setting(expected_row_count, "expected_row_count"),
            as_count(seed, "seed"),
            resolve_threads(threads),
        )
        return cls._wrap(core)

    @classmethod
    def load(cls, path: StrPath, mmap: bool = False) -> Self:
        """Read a file that `save` wrote, and verify its checksum.

        Args:
            path: The file.
            mmap: Leave the codes in the file, where processes share them. Changes to the index
                never reach the file, and `save` may replace it.
        """
        check_not_lfs_pointer(path)
        with prefix_format_errors(path):
            return cls._wrap(_core.Index.load(os.fspath(path), bool(mmap)))

    def save(
        self, path: StrPath, overwrite: bool = False, *, sources: Iterable[StrPath] = ()
    ) -> None:
        """Write the index to a file, whole or not at all.

        Args:
            path: The file.
            overwrite: Replace it if it exists.
            sources: Files that the rows came from. The index is made no more readable than they
                are, and never replaces one.
        """
        with (
            atomic_output(path, overwrite=overwrite, sources=sources) as partial,
            partial.open("wb") as file,
        ):
            self._core.write(file.write)

    @classmethod
    def from_bytes(cls, data: Buffer) -> Self:
        """The index in `data`, which `to_bytes` returned or `save` wrote."""
        return cls._wrap(_core.Index.from_bytes(as_bytes(data)))

    def to_bytes(self) -> bytes:
        """The bytes of the file that `save` would write."""
        stream = io.BytesIO()
        self._core.write(stream.write)
        return stream.getvalue()

    def clone_empty(self) -> Self:
        """An empty index with the same model, such as a shard for `merge`."""
        return self._wrap(self._core.clone_empty())

    @property
    def n_features(self) -> int:
        """The length of a row."""
        return self._n_features

    @property
    def bytes_per_vector(self) -> int:
        """The size of a row's code."""
        return self._core.bytes_per_vector

    @property
    def metric(self) -> Metric:
        """The meaning of the returned distances."""
        return METRICS[self._core.metric]

    @property
    def n_lists(self) -> int:
        """The number of inverted lists."""
        return self._core.n_lists

    @property
    def n_transforms(self) -> int:
        """The number of local transforms that the lists share."""
        return self._core.n_transforms

    @property
    def n_probe(self) -> int:
        """The calibrated number of lists that a search for 10 neighbors scans by default."""
        return self._core.n_probe

    @property
    def nbytes(self) -> int:
        """The memory that codes, ids and the model take."""
        return self._core.nbytes()

    def list_ids(self) -> NDArray[Any]:
        """The ids of all rows, in no particular order."""
        return self._core.list_ids()

    def add(self, X: Rows, ids: Ids | None = None, *, threads: int | None = None) -> None:
        """Code and add rows. If it raises, the index is unchanged.

        Args:
            X: (rows, n_features), dense or SciPy sparse, or one row.
            ids: An int64 or a str for each row; one index has one type. A known id is replaced,
                and of equal ids the last counts. By default the rows are numbered on from the
                highest id ever added, or from 0.
            threads: By default OMP_NUM_THREADS, else the usable cores.
        """
        rows = as_core_rows(X, "X", self._n_features)
        given = None if ids is None else as_core_ids(ids, "ids")
        self._core.add(rows, given, resolve_threads(threads))

    def remove(self, ids: Ids) -> int:
        """Remove the rows of `ids`, and return how many there were. Unknown ids are ignored."""
        return self._core.remove(as_core_ids(ids, "ids"))

    def merge(self, other: Index, *, replace: bool = False) -> None:
        """Add the rows of an index with the same model, without coding them again.

        Args:
            other: It is left unchanged.
            replace: Take the row of `other` for an id that both have. By default that is an error,
                since it usually means that both numbered their rows from 0.
        """
        if not isinstance(other, Index):
            raise ValueError(f"other must be an Index, got {type(other).__name__}")
        self._core.merge(other._core, bool(replace))

    def search(
        self,
        queries: Rows,
        k: int = 10,
        n_probe: int | None = None,
        allowed_ids: Ids | None = None,
        rerank_rows: Any = None,
        *,
        threads: int | None = None,
    ) -> tuple[NDArray[np.float64], NDArray[Any]]:
        """Find each query's `k` nearest rows.

        Args:
            queries: (queries, n_features), dense or SciPy sparse, or one row.
            k: The number of neighbors.
            n_probe: The number of lists to scan; more raise recall and take longer. The default
                reaches 97% of the index's best recall. More are scanned if these hold fewer than
                `k` rows, or few that are allowed.
            allowed_ids: Return only these rows. Unknown ids are ignored.
            rerank_rows: The original rows, indexable by id: an array, a memory map, an `Archive`
                or a mapping. The best 4k + 20 candidates are then ranked by exact distance.
            threads: By default OMP_NUM_THREADS, else the usable cores.

        Returns:
            (distances, ids), best first, both of shape (queries, min(k, eligible rows)). Distances
            are float64 estimates from the codes. Ids are int64, or str in an object array.
        """
        rows = as_core_rows(queries, "queries", self._n_features)
        k = as_count(k, "k", 1)
        is_single = threads is None and type(rows) is np.ndarray and len(rows) == 1
        found = self._core.search(
            rows,
            k if rerank_rows is None else min(count_candidates(k), 2**63),
            0 if n_probe is None else as_count(n_probe, "n_probe", 1),
            None if allowed_ids is None else as_core_ids(allowed_ids, "allowed_ids"),
            1 if is_single else resolve_threads(threads),
        )
        if rerank_rows is None:
            return found
        return rerank(queries, found[1], rerank_rows, self._n_features, k, self.metric)

    def range_search(
        self,
        queries: Rows,
        radius: float,
        n_probe: int | None = None,
        allowed_ids: Ids | None = None,
        *,
        threads: int | None = None,
    ) -> tuple[list[NDArray[np.float64]], list[NDArray[Any]]]:
        """Find the rows within `radius` of each query, by their estimated distances.

        Args:
            queries: (queries, n_features), dense or SciPy sparse, or one row.
            radius: The highest squared distance for "l2", else the lowest similarity.
            n_probe: As for `search`.
            allowed_ids: As for `search`.
            threads: By default OMP_NUM_THREADS, else the usable cores.

        Returns:
            (distances, ids): two lists with an array for each query, best first.
        """
        starts, distances, ids = self._core.range_search(
            as_core_rows(queries, "queries", self._n_features),
            float(radius),
            _as_setting(n_probe, "n_probe"),
            None if allowed_ids is None else as_core_ids(allowed_ids, "allowed_ids"),
            resolve_threads(threads),
        )
        spans = list(itertools.starmap(slice, itertools.pairwise(starts)))
        return [distances[span] for span in spans], [ids[span] for span in spans]

    def reconstruct(self, ids: Ids, *, threads: int | None = None) -> NDArray[np.float32]:
        """Decode rows. A cosine index stores them normalized. An unknown id raises KeyError.

        Args:
            ids: One id, or an array of any shape, such as the result of `search`.
            threads: By default OMP_NUM_THREADS, else the usable cores.

        Returns:
            float32 rows, with the shape of `ids` and then n_features.
        """
        shape = ids.shape if isinstance(ids, np.ndarray) else () if np.isscalar(ids) else (-1,)
        given = as_core_ids(ids.reshape(-1) if isinstance(ids, np.ndarray) else ids, "ids")
        return self._core.reconstruct(given, resolve_threads(threads)).reshape(
            *shape, self._n_features
        )

    def __len__(self) -> int:
        return self._core.size()

    def __reduce__(self) -> tuple[Callable[[bytes], Self], tuple[bytes]]:
        return type(self).from_bytes, (self.to_bytes(),)

    def __repr__(self) -> str:
        return (
            f"<Index of {len(self):,} rows: {self.n_features:,} features in "
            f"{self.bytes_per_vector} bytes, {self.metric}, {self.n_lists} lists>"
        )


def _as_setting(value: int | None, name: str) -> int:
    """The core takes 0 for the default."""
    return 0 if value is None else as_count(value, name, 1)
