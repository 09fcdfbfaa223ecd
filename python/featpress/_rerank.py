"""Exact distances for the shortlists of an approximate search."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from featpress._arrays import as_rows
from featpress._input_rows import Metric, is_sparse
from featpress.neighbors import nearest

_CHUNK_VALUES = 1 << 22


def count_candidates(k: int) -> int:
    """The length of the shortlist from which `rerank` selects `k` rows."""
    return 4 * k + 20


def rerank(
    queries: Any, ids: NDArray[Any], source: Any, n_features: int, k: int, metric: Metric
) -> tuple[NDArray[np.float64], NDArray[Any]]:
    """The `k` best of each query's `ids`, (queries, shortlist), by their rows in `source`."""
    queries = (
        queries.reshape(-1, n_features).tocsr()
        if is_sparse(queries)
        else as_rows(queries, "queries", n_features)
    )
    distances = np.empty((len(ids), min(k, ids.shape[1])))
    best_ids = np.empty(distances.shape, ids.dtype)
    is_sparse_source = is_sparse(source)
    source = source.tocsr() if is_sparse_source else source
    # A chunk's rows are read in one call and in order, which suits files and archives.
    step = max(1, _CHUNK_VALUES // max(1, ids.shape[1] * (1 if is_sparse_source else n_features)))
    for start in range(0, len(ids) if ids.size else 0, step):
        chunk = ids[start : start + step]
        unique_ids, row_indices = np.unique(chunk, return_inverse=True)
        rows = _read_rows(source, unique_ids, n_features)
        for i, candidates in enumerate(row_indices.reshape(chunk.shape), start):
            query, shortlist = _as_dense(queries[i : i + 1], rows[candidates])
            found, order = nearest(query.astype(np.float64), shortlist, k, metric, threads=1)
            distances[i], best_ids[i] = found[0], ids[i, order[0]]
    return distances, best_ids


def _read_rows(source: Any, ids: NDArray[Any], n_features: int) -> Any:
    is_mapping = isinstance(source, Mapping)
    if not is_mapping and not hasattr(source, "loc") and (ids.dtype == object or ids[0] < 0):
        raise ValueError(
            f"rerank_rows must be a mapping from ids to rows, since id {ids[0]!r} is no row number"
        )
    rows: Any
    try:
        if is_mapping or isinstance(source, list | tuple):
            rows = [source[key] for key in ids.tolist()]
        else:
            rows = getattr(source, "loc", source)[ids]  # pandas keeps ids as labels.
    except LookupError as error:
        raise ValueError(f"rerank_rows has no row for an id in the index: {error}") from error
    if not is_sparse(rows):
        return as_rows(rows, "rerank_rows", n_features)
    if rows.shape[1] != n_features:
        raise ValueError(f"rerank_rows must have {n_features} features, got {rows.shape[1]}")
    return rows


def _as_dense(query: Any, rows: Any) -> tuple[NDArray[Any], NDArray[Any]]:
    """Both as arrays. Two sparse matrices keep only the columns in which either has an entry."""
    if not (is_sparse(query) and is_sparse(rows)):
        return (query.toarray() if is_sparse(query) else query), (
            rows.toarray() if is_sparse(rows) else rows
        )
    columns = np.unique(np.concatenate(([0], query.indices, rows.indices)))

    def compact(matrix: Any) -> NDArray[Any]:
        parts = matrix.data, columns.searchsorted(matrix.indices), matrix.indptr
        dense: NDArray[Any] = type(matrix)(parts, (matrix.shape[0], len(columns))).toarray()
        return dense

    return compact(query), compact(rows)
