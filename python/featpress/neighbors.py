"""Exact nearest neighbors by exhaustive search, and ratio-test matching."""

import threading
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from featpress import _core
from featpress._arrays import as_contiguous, as_count, as_numeric, as_rows, resolve_threads

# Distances, and row indices or ids.
type Neighbors[Id: np.generic = np.int64] = tuple[NDArray[np.floating], NDArray[Id]]


def as_vectors(values: ArrayLike, name: str, width: int | None = None) -> NDArray[Any]:
    """`values` as clean rows of uint8, float32 or float64: the first that holds them exactly."""
    array = as_numeric(values, name)
    if width is None and array.ndim == 1:
        width = len(array)
    array = as_rows(array, name, width)
    exact = (dtype for dtype in (np.uint8, np.float32) if np.can_cast(array.dtype, dtype))
    return as_contiguous(array, next(exact, np.float64))


class NeighborSearch:
    """The `k` best rows for each query, among rows that arrive a block at a time.

    The answer is that of `nearest` on all the blocks joined. `queries` must not change meanwhile.
    `queries`, `k`, `metric` and `threads` are the parameters of `nearest`.
    """

    def __init__(
        self, queries: ArrayLike, k: int = 1, metric: str = "l2", threads: int | None = None
    ) -> None:
        vectors = as_vectors(queries, "queries")
        self._search = _core.NeighborSearch(vectors, as_count(k, "k", 1), str(metric))
        self._width = vectors.shape[1]
        self._dtype = np.promote_types(vectors.dtype, np.float32)
        self._threads = resolve_threads(threads)
        self._lock = threading.Lock()

    def add(self, rows: ArrayLike) -> None:
        """Compare every query with `rows`, which are numbered on from those added before."""
        vectors = as_vectors(rows, "rows", self._width)
        with self._lock:
            self._search.add(vectors, self._threads)
            self._dtype = np.promote_types(self._dtype, vectors.dtype)

    def result(self) -> Neighbors:
        """The distances and indices so far, as `nearest` returns them."""
        with self._lock:
            distances, indices = self._search.result()
        return distances.astype(self._dtype, copy=False), indices


def nearest(
    queries: ArrayLike,
    rows: ArrayLike,
    k: int = 1,
    metric: str = "l2",
    threads: int | None = None,
) -> Neighbors:
    """Return (distances, indices) of each query's `k` best rows, best first.

    Both have shape (queries, min(k, rows)). The ranking is that of comparing every pair in float64,
    with ties going to the earlier row. Distances are float32 unless an input needs float64.

    Args:
        queries: (Q, D) rows, or one row.
        rows: (N, D) rows to search.
        k: The number of results per query.
        metric: "l2" gives squared distances, ascending; "ip" and "cosine" give similarities,
            descending.
        threads: By default OMP_NUM_THREADS where it is set, else the usable cores.
    """
    queries = as_numeric(queries, "queries")
    if queries.shape == (0,):  # An empty list has no width of its own.
        rows = as_vectors(rows, "rows")
        queries = rows[:0]
    search = NeighborSearch(queries, k, metric, threads)
    search.add(rows)
    return search.result()


def match(
    descriptors: ArrayLike | None,
    others: ArrayLike | None,
    ratio: float | None = 0.8,
    *,
    mutual: bool = False,
    threads: int | None = None,
) -> NDArray[np.int64]:
    """Lowe's ratio test. Returns (matches, 2) pairs: a row of `descriptors`, a row of `others`.

    None, which OpenCV returns for an image without features, counts as no rows.

    Args:
        descriptors: (N, D) rows to match.
        others: (M, D) rows to match them with.
        ratio: A descriptor matches its nearest row of `others` if that is nearer than `ratio` times
            the Euclidean distance of the second nearest, so fewer than two `others` give no
            matches. None disables the test: every descriptor matches its nearest row.
        mutual: The descriptor must also be that row's nearest descriptor.
        threads: By default OMP_NUM_THREADS where it is set, else the usable cores.
    """
    first = as_vectors([] if descriptors is None else descriptors, "descriptors")
    second = as_vectors([] if others is None else others, "others")
    if ratio is not None:
        if not hasattr(ratio, "__float__"):
            raise ValueError(f"ratio must be a number or None, got {ratio!r}")
        return _core.match(first, second, ratio, bool(mutual), resolve_threads(threads))
    if not len(first) or not len(second):
        return np.empty((0, 2), np.int64)
    indices = nearest(first, second, threads=threads)[1][:, 0]
    pairs = np.column_stack([np.arange(len(first)), indices])
    if mutual:
        pairs = pairs[nearest(second, first, threads=threads)[1][indices, 0] == pairs[:, 0]]
    return pairs
