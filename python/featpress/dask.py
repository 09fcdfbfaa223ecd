"""Projection, sketching and coding of Dask arrays, one partition at a time.

Workers get a seed or a model, never a matrix. Every task can be run again, so a job survives the
loss of a worker.

Rows `X` are a 2-D Dask array, a Dask DataFrame's column of vectors, or a Dask DataFrame with one
column per value. For the last two, the first row is computed at once, to get the width and dtype.
"""

import functools
import json
import operator
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from featpress._arrays import as_numeric, as_rows, result_dtype
from featpress._core import FormatError, sample_stratified
from featpress._dask_index import build_index, read_index, search
from featpress._dask_rows import DaskArray, as_counted_chunks, as_row_chunks
from featpress._directories import Directory
from featpress._extras import require
from featpress._files import StrPath, atomic_output, check_not_lfs_pointer
from featpress._tasks import no_progress
from featpress.archive.encoders import LossyEncoder, get_lossy_block_row_count
from featpress.archive.manifest import Settings
from featpress.archive.reader import Archive
from featpress.codec import DescriptorCodec, rows_to_fit
from featpress.pipeline.coding import create_writer, write_rows
from featpress.pipeline.compression import create_settings, read_info, write_archive
from featpress.pipeline.conditioning import Conditioner, find_layout_problem
from featpress.pipeline.rate import create_encoder, fit_under
from featpress.pipeline.sample import check_finite, get_validation_row_count
from featpress.projection import OrthoProjection
from featpress.sketch import HistogramSketch
from featpress.sources.store import make_layout
from featpress.sources.vector_store import ArrayStore

__all__ = ["build_index", "compress", "fit", "project", "read", "read_index", "search", "sketch"]

_dask, _da = require("dask"), require("dask.array")

type Delayed = Any

_INDEX = "index.json"
_FORMAT = {"format": "featpress-partitions", "version": 1}

# A worker builds each projection once.
_projection = functools.lru_cache(maxsize=2)(OrthoProjection)


def project(X: DaskArray, projection: OrthoProjection) -> DaskArray:
    """`projection.transform(X)`, lazily.

    Args:
        X: The rows. An array's chunks may be dense or SciPy sparse.
        projection: The projection to apply.
    """
    rows = as_row_chunks(X, projection.n_features)
    dtype = result_dtype(rows.dtype)
    chunks = rows.chunks[0], (projection.n_components,)
    return rows.map_blocks(
        _project_block, projection._settings(), chunks=chunks, meta=np.empty((0, 0), dtype)
    )


def sketch(
    bins: DaskArray, projection: OrthoProjection, weights: DaskArray | None = None
) -> Delayed:
    """The `HistogramSketch` of all `bins`, lazily: each partition's own, summed pairwise.

    Args:
        bins: The bin index of each event.
        projection: The projection of the histogram.
        weights: One weight per event, or one for all. By default 1.
    """
    bins = _da.asarray(bins)
    arrays = [bins]
    if weights is not None:
        weights = _da.asarray(weights)
        if weights.ndim == 0:
            weights = _da.ones_like(bins, np.float64) * weights
        arrays.append(weights.rechunk(bins.chunks))
    blocks = zip(*(array.to_delayed().ravel() for array in arrays), strict=True)
    parts = [_dask.delayed(_sketch_block)(projection._settings(), *block) for block in blocks]
    while len(parts) > 1:
        parts = [functools.reduce(operator.add, parts[i : i + 2]) for i in range(0, len(parts), 2)]
    return parts[0]


def fit(X: DaskArray, seed: int = 0, **options: Any) -> DescriptorCodec:
    """`DescriptorCodec.fit`, here, on a sample drawn from every partition.

    The codec is for `compress`: it is fitted without id columns and sentinel cells.

    Args:
        X: The rows.
        seed: The seed of the sample and of the fit.
        **options: Keywords of `DescriptorCodec.fit`.
    """
    rows = as_counted_chunks(X)
    sample = _sample(rows, rows_to_fit(*rows.shape), seed)
    layout = make_layout(rows.shape, sample.dtype)
    check_finite(ArrayStore(sample), sample, 0)
    conditioner = Conditioner.fit(layout, sample, None, allow_offsets=False)
    options = {"expected_row_count": len(rows), "allow_outliers": True} | options
    return DescriptorCodec.fit(conditioner.apply(sample), seed, **options)


def compress(
    X: DaskArray,
    directory: StrPath,
    codec: DescriptorCodec | None = None,
    bytes_per_vector: float | None = None,
    *,
    step: float | None = None,
    overwrite: bool = False,
    numeric: bool = False,
    storage_options: Mapping[str, Any] | None = None,
) -> list[Path | str]:
    """Write one archive for each partition, and return their paths or URLs.

    With no rate they are lossless. Otherwise all have the same step size, exact columns and rule
    for outliers, as one archive would. The directory's index appears last, so `read` finds the
    whole array or none.

    Args:
        X: The rows.
        directory: A path or an fsspec URL that every worker can write to.
        codec: The model for lossy coding. By default `fit(X)`.
        bytes_per_vector: An upper bound on the mean code size over all partitions.
        step: A fixed quantization step, in place of `bytes_per_vector`.
        overwrite: Replace an array that `directory` already holds.
        numeric: The values are numbers, even if they look like bit strings or ids.
        storage_options: Keywords of the fsspec file system.
    """
    settings = create_settings(bytes_per_vector, step, None, None, numeric, 0)
    if codec and not settings.is_lossy:
        raise ValueError("codec is for lossy coding: give bytes_per_vector or step, or omit it")
    storage = Directory(directory, storage_options)
    storage.check_output(_INDEX, overwrite=overwrite)
    old_names = _read_index(storage)["archives"] if storage.has_file(_INDEX) else []
    rows = as_counted_chunks(X, codec.n_features if codec else None)
    dtype = np.dtype(as_numeric(np.empty(0, rows.dtype), "X").dtype.name)
    is_lossy = settings.is_lossy and len(rows) > 0
    if is_lossy:
        sample, conditioner = _fit_conditioner(rows, dtype, settings)
        codec = codec or fit(rows)

    # Unique names let tasks replace what a lost worker left, and nothing else.
    job_id = os.urandom(4).hex()
    names = [f"part-{index:05}-{job_id}.fpz" for index in range(rows.numblocks[0])]

    def write_archives(encoder: LossyEncoder | None) -> int:
        blocks = enumerate(zip(rows.to_delayed().ravel(), names, strict=True))
        shared = _dask.delayed(_PartitionWriter(storage, dtype, settings, encoder), traverse=False)
        return sum(_dask.compute(*(shared.write(index, *block) for index, block in blocks)))

    def write_at_rate(rate: float) -> int:
        assert codec
        limit = get_lossy_block_row_count(rows.shape[1])
        block_rows = len(rows) // sum(-(-count // limit) for count in rows.chunks[0])
        return write_archives(create_encoder(conditioner, codec, sample, rate, block_rows, 1))

    # With these, `read` need not download remote archives to describe the array.
    layout = {
        "row_counts": [int(count) for count in rows.chunks[0]],
        "n_features": int(rows.shape[1]),
        "dtype": dtype.name,
    }
    index = json.dumps(_FORMAT | {"archives": names, "layout": layout}).encode()
    try:
        storage.prepare_files(names, [_INDEX, *old_names])
        if not (is_lossy and codec):
            write_archives(None)
        elif step is not None:
            write_archives(LossyEncoder(conditioner.layout, conditioner.create_coder(codec), step))
        elif bytes_per_vector is not None:
            fit_under(bytes_per_vector, len(rows), write_at_rate)
        storage.publish_file(_INDEX, index, overwrite=overwrite)
    finally:
        # An interrupt can arrive after the rename, so only the index shows which files are in use.
        is_published = storage.has_file(_INDEX) and _read_index(storage)["archives"] == names
        storage.remove_files(old_names if is_published else names)
    return [storage.get_location(name) for name in names]


def read(directory: StrPath, *, storage_options: Mapping[str, Any] | None = None) -> DaskArray:
    """The rows that `compress` wrote, lazily, with one chunk for each archive.

    Args:
        directory: A path or an fsspec URL that every worker can read.
        storage_options: Keywords of the fsspec file system.
    """
    storage = Directory(directory, storage_options)
    index = _read_index(storage)
    parts = []
    for position, name in enumerate(index["archives"]):
        if layout := index.get("layout"):
            shape, dtype = (layout["row_counts"][position], layout["n_features"]), layout["dtype"]
        else:
            with storage.read_file(name) as path, Archive(path) as archive:
                shape, dtype = archive.shape, archive.dtype
        parts.append(_da.from_delayed(_dask.delayed(_read_block)(name, storage), shape, dtype))
    return _da.concatenate(parts)


def _read_index(storage: Directory) -> dict[str, Any]:
    with storage.read_file(_INDEX) as path:
        check_not_lfs_pointer(path)
        content = path.read_bytes()
    try:
        index: dict[str, Any] = json.loads(content)
        if index | _FORMAT != index or any(Path(name).name != name for name in index["archives"]):
            raise ValueError("it is of another kind or version")
    except (ValueError, TypeError, KeyError) as error:
        location = storage.get_location(_INDEX)
        raise FormatError(f"{location} is not an index of archives: {error}") from error
    return index


def _sample(rows: DaskArray, count: int, seed: int) -> NDArray[Any]:
    return as_numeric(rows[sample_stratified(len(rows), count, seed)].compute(), "X")


def _project_block(
    block: Any, settings: tuple[Any, ...], block_id: tuple[int, int]
) -> NDArray[Any]:
    try:
        return _projection(*settings).transform(block, threads=1)
    except ValueError as error:  # It counts rows from the partition's start.
        raise ValueError(f"in partition {block_id[0]}, {error}") from None


def _sketch_block(settings: tuple[Any, ...], bins: Any, weights: Any = None) -> HistogramSketch:
    part = HistogramSketch(_projection(*settings))
    part.add(bins, weights)
    return part


def _fit_conditioner(
    rows: DaskArray, dtype: np.dtype[Any], settings: Settings
) -> tuple[NDArray[Any], Conditioner]:
    """A sample of all partitions, and the conditioner that they share."""
    layout = make_layout(rows.shape, dtype)
    if not (reason := find_layout_problem(layout, settings.numeric)):
        sample = _sample(rows, get_validation_row_count(layout.columns), 0).astype(dtype)
        sample[~np.isfinite(sample)] = 0  # The partition's task names the row.
        conditioner = Conditioner.fit(layout, sample, settings.step, allow_offsets=False)
        if settings.numeric or not (reason := conditioner.detect_non_numeric(sample)):
            return sample, conditioner
    raise ValueError(f"X cannot be coded lossily: {reason}")


class _PartitionWriter:
    """Writes partitions of `dtype` to `storage`, with `encoder` or else losslessly."""

    def __init__(
        self,
        storage: Directory,
        dtype: np.dtype[Any],
        settings: Settings,
        encoder: LossyEncoder | None,
    ) -> None:
        self._storage = storage
        self._dtype = dtype
        self._settings = settings
        self._encoder = encoder

    def write(self, index: int, block: Any, name: str) -> int:
        """Write partition number `index` as the archive `name`, and return its codes' size."""
        rows = as_rows(block, f"partition {index}").astype(self._dtype, casting="safe", copy=False)
        store = _PartitionStore(rows, index)
        with self._storage.write_file(name) as path, atomic_output(path, overwrite=True) as partial:
            if self._encoder:
                check_finite(store, rows, 0)
                writer = create_writer(partial, store, self._settings, 1, no_progress)
                writer.write_models(self._encoder)
                write_rows(writer, store, self._encoder, no_progress)
                writer.write_content(store.pack)
                writer.commit()
            else:
                write_archive(partial, store, self._settings, None, 1, no_progress)
            return read_info(partial).code_bytes


class _PartitionStore(ArrayStore):
    def __init__(self, rows: NDArray[Any], index: int) -> None:
        super().__init__(rows)
        self._index = index

    def __str__(self) -> str:
        return f"partition {self._index}"


def _read_block(name: str, storage: Directory) -> NDArray[Any]:
    with storage.read_file(name) as path, Archive(path, threads=1) as archive:
        return archive[:]
