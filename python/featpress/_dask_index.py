"""Index shards that share one model: one file for each partition of a Dask collection."""

import itertools
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from featpress._arrays import as_count, as_csr, as_rows
from featpress._core import FormatError
from featpress._dask_rows import DaskArray, as_counted_chunks
from featpress._directories import Directory
from featpress._extras import require
from featpress._files import StrPath, check_not_lfs_pointer
from featpress._input_rows import Ids, Metric, as_core_ids, get_metric_index, is_sparse
from featpress._row_batches import (
    Rows,
    count_bytes,
    sample_row_indices,
    stack_rows,
    translate_row_errors,
)
from featpress.index import Index
from featpress.neighbors import Neighbors

_dask = require("dask")

_MANIFEST = "shards.json"
_FORMAT = {"format": "featpress-index-shards", "version": 1}
_MERGE_WIDTH = 16  # results that one task merges


def build_index(
    X: DaskArray,
    directory: StrPath,
    bytes_per_vector: int | None = None,
    metric: Metric | None = None,
    *,
    model: Index | None = None,
    ids: Any = None,
    seed: int = 0,
    overwrite: bool = False,
    storage_options: Mapping[str, Any] | None = None,
) -> list[Path | str]:
    """Write one `Index` file for each partition, and return their paths or URLs.

    Every shard holds a copy of the same model. The directory's manifest appears last, so `search`
    and `read_index` find all shards or none.

    Args:
        X: The rows. An array's chunks may be dense or SciPy sparse.
        directory: A path or an fsspec URL that every worker can write to.
        bytes_per_vector: The size of a code, for a model that is fitted here, on a sample drawn
            from every partition.
        metric: That model's metric: "l2" (the default), "ip" or "cosine".
        model: In place of those two, an index whose model is used. Its rows are not.
        ids: An integer or a string for each row, as an array or a Dask Series. They are gathered
            here, to check that they are unique. By default the rows are numbered from 0.
        seed: The seed of the sample and of the fit.
        overwrite: Replace shards that `directory` already holds.
        storage_options: Keywords of the fsspec file system.
    """
    if (model is None) == (bytes_per_vector is None) or (model is not None and metric):
        raise ValueError("give either bytes_per_vector, with an optional metric, or model")
    storage = Directory(directory, storage_options)
    storage.check_output(_MANIFEST, overwrite=overwrite)
    old_names = _read_manifest(storage)["shards"] if storage.has_file(_MANIFEST) else []
    rows = as_counted_chunks(X, None if model is None else model.n_features)
    starts = itertools.accumulate(map(int, rows.chunks[0]), initial=0)
    ranges = list(itertools.starmap(range, itertools.pairwise(starts)))
    blocks = list(rows.to_delayed().ravel())
    all_ids = range(len(rows)) if ids is None else _gather_ids(ids, len(rows))
    if model is None:
        code_size = as_count(bytes_per_vector or 0, "bytes_per_vector", 3)
        model = _fit_model(blocks, ranges, rows.shape[1], code_size, metric or "l2", seed)

    # Unique names let tasks replace what a lost worker left, and nothing else.
    job_id = os.urandom(4).hex()
    names = [f"shard-{number:05}-{job_id}.fpi" for number in range(len(blocks))]
    manifest = json.dumps(_FORMAT | {"metric": model.metric, "shards": names}).encode()
    shared_model = _dask.delayed(model.clone_empty(), traverse=False)
    tasks = [
        _dask.delayed(_write_shard)(
            shared_model, block, row_range, all_ids[row_range.start : row_range.stop], storage, name
        )
        for block, row_range, name in zip(blocks, ranges, names, strict=True)
    ]
    try:
        storage.prepare_files(names, [_MANIFEST, *old_names])
        _dask.compute(*tasks)
        storage.publish_file(_MANIFEST, manifest, overwrite=overwrite)
    finally:
        # An interrupt can arrive after the rename, so only the manifest shows which are in use.
        is_published = storage.has_file(_MANIFEST) and _read_manifest(storage)["shards"] == names
        storage.remove_files(old_names if is_published else names)
    return [storage.get_location(name) for name in names]


def search(
    directory: StrPath,
    queries: Any,
    k: int = 10,
    n_probe: int | None = None,
    allowed_ids: Ids | None = None,
    *,
    storage_options: Mapping[str, Any] | None = None,
) -> Neighbors[Any]:
    """`Index.search` over the shards that `build_index` wrote, with one task for each.

    Each call loads every shard, so pass many queries at once.

    Args:
        directory: A path or an fsspec URL that every worker can read.
        queries: (queries, n_features) in memory, dense or SciPy sparse, or one row.
        k: The number of neighbors.
        n_probe: The number of lists to scan in each shard.
        allowed_ids: Return only these rows.
        storage_options: Keywords of the fsspec file system.
    """
    storage = Directory(directory, storage_options)
    manifest = _read_manifest(storage)
    allowed = None if allowed_ids is None else as_core_ids(allowed_ids, "allowed_ids")
    arguments = _dask.delayed((queries, k, n_probe, allowed), traverse=False)
    parts = [_dask.delayed(_search_shard)(storage, name, arguments) for name in manifest["shards"]]
    while len(parts) > 1:
        groups = itertools.batched(parts, _MERGE_WIDTH, strict=False)
        parts = [_dask.delayed(_merge_neighbors)(group, k, manifest["metric"]) for group in groups]
    neighbors: Neighbors[Any] = parts[0].compute()
    return neighbors


def read_index(directory: StrPath, *, storage_options: Mapping[str, Any] | None = None) -> Index:
    """The shards that `build_index` wrote, merged into one index in this process's memory.

    Args:
        directory: A path or an fsspec URL.
        storage_options: Keywords of the fsspec file system.
    """
    storage = Directory(directory, storage_options)
    first_name, *other_names = _read_manifest(storage)["shards"]
    with storage.read_file(first_name) as path:
        index = Index.load(path)
    for name in other_names:
        with storage.read_file(name) as path:
            index.merge(Index.load(path, mmap=True))
    return index


def _read_manifest(storage: Directory) -> dict[str, Any]:
    with storage.read_file(_MANIFEST) as path:
        check_not_lfs_pointer(path)
        content = path.read_bytes()
    try:
        manifest: dict[str, Any] = json.loads(content)
        if manifest | _FORMAT != manifest:
            raise ValueError("it has another format or version")
        if not manifest["shards"] or any(Path(name).name != name for name in manifest["shards"]):
            raise ValueError("its shards must be one or more file names")
        get_metric_index(manifest["metric"])
    except (ValueError, TypeError, KeyError) as error:
        location = storage.get_location(_MANIFEST)
        raise FormatError(f"{location} is not a manifest of index shards: {error}") from error
    return manifest


def _gather_ids(ids: Any, row_count: int) -> NDArray[Any]:
    converted = as_core_ids(ids.compute() if _dask.is_dask_collection(ids) else ids, "ids")
    array = np.array(converted, object) if isinstance(converted, list) else converted
    if len(array) != row_count:
        raise ValueError(f"ids must have one entry for each of {row_count} rows, got {len(array)}")
    ordered = np.sort(array)
    if repeated := ordered[1:][ordered[1:] == ordered[:-1]][:1].tolist():
        raise ValueError(f"ids must be unique, but {repeated[0]!r} occurs more than once")
    return array


def _fit_model(
    blocks: list[Any], ranges: list[range], width: int, code_size: int, metric: Metric, seed: int
) -> Index:
    row_count = ranges[-1].stop
    if not row_count:
        raise ValueError("X must have at least one row to fit on")
    first_block = next(block for block, row_range in zip(blocks, ranges, strict=True) if row_range)
    row_size = _dask.delayed(_measure_row_size)(first_block).compute()
    row_indices = sample_row_indices((row_count, width), row_size, code_size, None, seed)
    groups = np.split(row_indices, row_indices.searchsorted([each.start for each in ranges[1:]]))
    parts = [
        _dask.delayed(_as_block_rows)(block)[group - row_range.start]
        for block, row_range, group in zip(blocks, ranges, groups, strict=True)
        if len(group)
    ]
    sample = stack_rows(_dask.compute(*parts))
    with translate_row_errors("X", "row {}".format, row_indices):
        return Index.fit(sample, code_size, metric, None, row_count, seed)


def _as_block_rows(block: Any) -> Rows:
    return as_csr(block) if is_sparse(block) else as_rows(block, "X")


def _measure_row_size(block: Any) -> float:
    return count_bytes(_as_block_rows(block)) / int(block.shape[0])


def _write_shard(
    model: Index, block: Any, row_range: range, ids: Ids, storage: Directory, name: str
) -> None:
    shard = model.clone_empty()
    with translate_row_errors("X", "row {}".format, row_range):
        shard.add(block, ids, threads=1)
    with storage.write_file(name) as path:
        shard.save(path, overwrite=True)


def _search_shard(storage: Directory, name: str, arguments: tuple[Any, ...]) -> Neighbors[Any]:
    with storage.read_file(name) as path:
        return Index.load(path, mmap=True).search(*arguments, threads=1)


def _merge_neighbors(parts: tuple[Neighbors[Any], ...], k: int, metric: Metric) -> Neighbors[Any]:
    distances, ids = map(np.hstack, zip(*parts, strict=True))
    best = (distances if metric == "l2" else -distances).argsort(axis=1, stable=True)[:, :k]
    return np.take_along_axis(distances, best, 1), np.take_along_axis(ids, best, 1)
