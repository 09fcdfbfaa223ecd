"""Changing an archive without coding its rows again."""

import math
import os
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any, override

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from featpress._arrays import as_rows, resolve_threads
from featpress._conversion import check_integer_columns
from featpress._core import sample_stratified
from featpress._files import StrPath, atomic_output
from featpress._tasks import Progress, no_progress
from featpress.archive.blocks import Layout, group_into_ranges
from featpress.archive.container import (
    BLOCK_STATISTICS,
    BLOCKS,
    DIGESTS,
    get_entries,
    read_records,
    untrusted,
)
from featpress.archive.content import ContentWriter
from featpress.archive.encoders import Encoder, LosslessEncoder, LossyEncoder, cut_into_blocks
from featpress.archive.images import Image
from featpress.archive.info import ArchiveInfo
from featpress.archive.manifest import Settings
from featpress.archive.reader import Archive
from featpress.archive.statistics import BLOCK_RECORD
from featpress.archive.writer import DIGEST_RECORD, ArchiveWriter, lock_archive
from featpress.io.formats import TEXT_FORMATS, detect_format
from featpress.io.reader import Chunks, parse_dtype
from featpress.pipeline.coding import create_writer, read_groups, write_rows
from featpress.pipeline.compression import read_info, write_archive
from featpress.pipeline.conditioning import Conditioner
from featpress.pipeline.lossy import check_store
from featpress.pipeline.sample import check_finite, get_validation_row_count
from featpress.pipeline.unchanged import NEW_ROW, RowMatcher
from featpress.sources.formats import can_append_rows, open_store
from featpress.sources.store import ImageStore, Store
from featpress.sources.vector_store import ArrayStore


def append_rows(
    archive_path: StrPath,
    X: ArrayLike,
    *,
    threads: int | None = None,
    progress: Progress = no_progress,
) -> ArchiveInfo:
    """Add rows to an archive of a vector file or an array, in time proportional to their number.

    They are coded with the archive's model and step size, or exactly if it is lossless. After an
    error, a kill or a full disk, the archive has all of them or none.

    Args:
        archive_path: The archive. If another writer has it, BlockingIOError is raised.
        X: (N, D) rows, or one row. The archive's dtype must hold their values; only a lossy
            archive of floats rounds them.
        threads: By default OMP_NUM_THREADS, else the usable cores.
        progress: As for `compress`.

    Returns:
        The sizes and errors of the whole archive.
    """
    threads = resolve_threads(threads)
    with lock_archive(archive_path), Archive(archive_path, threads=threads) as archive:
        manifest = archive._manifest
        if not can_append_rows(manifest.format):
            raise ValueError(
                f"{archive_path} holds a {manifest.format} source, which has more than rows; "
                "add them to the source and call update_archive (`featpress update`)"
            )
        rows = as_rows(X, "X", archive.shape[1])
        check_integer_columns(X, rows, "X")
        store = _AppendedRows(archive, rows)
        if not store.layout.rows:
            return archive.info
        if archive.info.version == 1 or not len(archive):
            store.include_archived_rows()
            return _rewrite(archive, store, manifest.settings, threads, progress)

        encoder = _load_encoder(archive)
        manifest.source_bytes += store.size
        writer = ArchiveWriter(archive_path, manifest, threads, progress)
        try:
            write_rows(writer, store, encoder, progress)
            writer.commit()
        except BaseException:
            writer.roll_back()
            raise
        return read_info(archive_path)


def update_archive(
    archive_path: StrPath,
    source: StrPath | ArrayLike,
    *,
    column: str | None = None,
    dtype: DTypeLike | None = None,
    threads: int | None = None,
    progress: Progress = no_progress,
) -> ArchiveInfo:
    """Make an archive match a changed source, without raising the error of what is unchanged.

    Rows that equal what the archive decodes, and images or blocks of rows that equal what it was
    made from, keep their codes. Other rows are coded with the archive's model and step size, and
    rows that `source` lacks are erased from the file. A lossless archive stays lossless. The file
    is replaced atomically.

    Args:
        archive_path: The archive. If another writer has it, BlockingIOError is raised.
        source: As for `compress`. For a lossy archive, its rows must have the same dtype and width.
        column: As for `compress`. By default the one that the archive was made with.
        dtype: Likewise.
        threads: By default OMP_NUM_THREADS, else the usable cores.
        progress: As for `compress`.

    Returns:
        The sizes and errors of the whole archive. Kept rows count with their original errors.
    """
    threads = resolve_threads(threads)
    with lock_archive(archive_path), Archive(archive_path, threads=threads) as archive:
        settings = archive._manifest.settings
        if not isinstance(source, str | os.PathLike):
            settings = replace(settings, column=None, dtype=None)
        if column is not None:
            settings = replace(settings, column=column)
        if dtype is not None:
            settings = replace(settings, dtype=parse_dtype(dtype).name)
        source_dtype = settings.dtype
        if archive.step and archive.dtype == np.float64 and _is_text_file(source):
            # Decoded values often fit float32, as which the restored text would be read.
            source_dtype = source_dtype or "float64"
        with open_store(source, settings.column, source_dtype) as store:
            return _rewrite(archive, store, settings, threads, progress)


def _is_text_file(source: StrPath | ArrayLike) -> bool:
    if not isinstance(source, str | os.PathLike):
        return False
    return (format := detect_format(source)) is not None and format.name in TEXT_FORMATS


class _AppendedRows(ArrayStore):
    """The argument of `append_rows`, in the dtype and format of `archive`."""

    def __init__(self, archive: Archive, rows: NDArray[Any]) -> None:
        super().__init__(rows)
        self._archive = archive
        self._includes_archive = False
        self.format = archive.info.format
        self.layout = replace(self.layout, dtype=archive.layout.dtype)
        self.size = len(rows) * self.layout.row_size

    def include_archived_rows(self) -> None:
        """Become the whole new source, for an archive that has to be written again."""
        self._includes_archive = True
        self.layout = replace(self.layout, rows=len(self._archive) + self.layout.rows)
        self.size += self._archive.info.source_bytes

    @override
    def __str__(self) -> str:
        return "X"

    @override
    def chunks(self) -> Chunks:
        return chain(self._archive.chunks() if self._includes_archive else (), self._convert_rows())

    @override
    def pack(self, content: ContentWriter, is_lossless: bool = False) -> list[Image]:
        with untrusted(f"{self._archive.path}: the content"):
            (record,) = self._archive.open_content().records()
            content.record({"fortran": bool(record["fortran"])})
        return []

    def _convert_rows(self) -> Chunks:
        dtype, is_lossy, first_row = self._archive.dtype, bool(self._archive.step), 0
        for rows in super().chunks():
            with np.errstate(invalid="ignore", over="ignore"):
                converted = rows.astype(dtype, copy=False)
                if is_lossy and dtype.kind not in "biu":
                    check_finite(self, converted, first_row)
                elif rows.dtype != dtype:
                    # Either comparison alone can miss a change: the first rounds, the second wraps.
                    is_changed = (converted != rows) | (converted.astype(rows.dtype) != rows)
                    is_changed &= (rows == rows) | (converted == converted)  # NaN may stay NaN.
                    if is_changed.any():
                        row = first_row + int(is_changed.any(axis=1).argmax())
                        raise ValueError(
                            f"row {row} of X has a value that the archive's {dtype} cannot hold"
                        )
            first_row += len(rows)
            yield converted


def _rewrite(
    archive: Archive, store: Store, settings: Settings, threads: int, progress: Progress
) -> ArchiveInfo:
    with atomic_output(archive.path, overwrite=True, sources=store.files) as partial:
        if archive.step:
            _write_lossy_update(partial, archive, store, settings, threads, progress)
        else:
            write_archive(partial, store, settings, None, threads, progress)
        return read_info(partial)


def _load_encoder(archive: Archive) -> Encoder:
    if archive.step:
        return _load_lossy_encoder(archive)
    return LosslessEncoder(archive.layout, archive._reader.get_lossless_coder(0))


def _load_lossy_encoder(archive: Archive) -> LossyEncoder:
    reader, layout = archive._reader, archive.layout
    if reader.version > 1:
        return LossyEncoder(layout, reader.get_lossy_coder(0), archive.step)
    indices = sample_stratified(len(archive), get_validation_row_count(layout.columns), 0)
    conditioning = Conditioner.fit(
        layout, archive[indices], archive.step, allow_offsets=False
    ).conditioning
    conditioning.exact_columns = []  # The old blocks have none; such values become exact cells.
    coder = Conditioner(layout, conditioning).create_coder(archive.codec)
    return LossyEncoder(layout, coder, archive.step)


def _get_updated_layout(archive: Archive, store: Store) -> Layout:
    """The layout of the lossy `archive` once it matches `store`, whose rows must fit its model."""
    old, new = archive.layout, store.layout
    if isinstance(store, ImageStore) and not new.rows:
        return replace(old, rows=0)
    if (new.columns, new.dtype.name) != (old.columns, old.dtype.name):
        raise ValueError(
            f"{archive.path} holds rows of {old.columns} {old.dtype.name}, but those of {store} "
            f"have {new.columns} {new.dtype.name}; compress it into a new archive"
        )
    check_store(store, archive._manifest.settings.numeric)
    return replace(new, norm=old.norm)


def _write_lossy_update(
    path: Path,
    archive: Archive,
    store: Store,
    settings: Settings,
    threads: int,
    progress: Progress,
) -> None:
    encoder = replace(_load_lossy_encoder(archive), layout=_get_updated_layout(archive, store))
    with untrusted(f"{archive.path}: the digests"):
        records = read_records(archive._reader, DIGESTS, DIGEST_RECORD)
        if len(records) and records["row_count"].sum() != len(archive):
            raise ValueError(f"they are not for {len(archive)} rows")
    matcher = RowMatcher(archive, records)
    writer = create_writer(path, store, settings, threads, progress)
    writer.write_models(encoder)

    # Ranges (block, first, count) in row order. New rows have block NEW_ROW, and count from 0.
    located = [np.empty((0, 3), np.int64)]

    def read_new_rows() -> Iterator[NDArray[Any]]:
        first_row = new_count = 0
        sizes = records["row_count"].tolist()
        for rows in read_groups(store, encoder.block_row_count, progress, sizes):
            check_finite(store, rows, first_row)
            first_row += len(rows)
            indices, record = matcher.match(rows)
            writer.digest_records += record
            is_new = indices == NEW_ROW
            for run in np.split(indices, np.flatnonzero(np.diff(is_new)) + 1):
                if run[0] == NEW_ROW:
                    located.append(np.array([[NEW_ROW, new_count, len(run)]]))
                    new_count += len(run)
                else:
                    located.append(archive._reader.locate(group_into_ranges(run)))
            yield rows[is_new]

    writer.write_blocks(encoder, cut_into_blocks(read_new_rows(), encoder.block_row_count))
    _copy_kept_blocks(writer, archive, encoder, np.concatenate(located))
    writer.write_content(store.pack)
    store.check_unchanged()
    writer.commit()


def _copy_kept_blocks(
    writer: ArchiveWriter, archive: Archive, encoder: LossyEncoder, located: NDArray[np.int64]
) -> None:
    """Copy the blocks that `located` refers to, after the new ones, and write the row map.

    Their other rows are erased.
    """
    reader = archive._reader
    entries, records = get_entries(reader, BLOCKS), _read_block_records(archive).copy()

    def count_rows_by_block(ranges: NDArray[np.int64]) -> NDArray[np.float64]:
        return np.bincount(ranges[:, 0], ranges[:, 2], len(entries))

    blocks, firsts, counts = located.T
    is_new = blocks == NEW_ROW
    kept_counts = count_rows_by_block(located[~is_new])
    is_kept = kept_counts > 0
    is_unchanged = True
    for index, is_row_kept in _mark_rows(located[~is_new], entries["row_count"]):
        data = old_data = reader.read_chunk(BLOCKS, index)
        if not is_row_kept.all():
            codec = int(entries[index]["codec"])
            data, records[index] = encoder.erase_rows(data, codec, records[index], is_row_kept)
            is_unchanged &= data == old_data
        writer.copy_block(data, entries[index], records[index])

    statistics = writer.manifest.statistics
    old_counts = count_rows_by_block(reader.locate(np.array([[0, len(archive)]])))
    if reader.version > 1 and is_unchanged and np.array_equal(kept_counts, old_counts):
        statistics.merge(archive._manifest.statistics)
    else:
        row_counts = entries["row_count"][is_kept]
        statistics.add_stored_blocks(
            records[is_kept], row_counts, kept_counts[is_kept] / row_counts
        )

    # One element for each old block, and a last one that NEW_ROW selects.
    sizes = np.append(np.where(is_kept, entries["row_count"], 0).astype(np.int64), 0)
    starts = counts[is_new].sum() + sizes.cumsum() - sizes
    stored_row_count, starts[NEW_ROW] = int(starts[-1]), 0
    writer.write_row_map(stored_row_count, np.column_stack([starts[blocks] + firsts, counts]))


def _mark_rows(
    ranges: NDArray[np.int64], row_counts: NDArray[Any]
) -> Iterator[tuple[int, NDArray[np.bool]]]:
    """Each block that `ranges` (block, first, count) refer to, in order, and a mask of its rows."""
    ranges = ranges[ranges[:, 0].argsort()]
    indices, starts = np.unique(ranges[:, 0], return_index=True)
    for index, group in zip(indices.tolist(), np.split(ranges, starts)[1:], strict=True):
        _, firsts, counts = group.T
        size = int(row_counts[index]) + 1
        edges = np.bincount(firsts, minlength=size) - np.bincount(firsts + counts, minlength=size)
        yield index, edges.cumsum()[:-1] > 0


def _read_block_records(archive: Archive) -> NDArray[Any]:
    reader = archive._reader
    row_counts = get_entries(reader, BLOCKS)["row_count"]
    if reader.version == 1:
        statistics = archive._manifest.statistics
        records = np.zeros(len(row_counts), BLOCK_RECORD)
        shares = row_counts / max(statistics.row_count, 1)
        records["squared_error"] = statistics.squared_error * shares
        records["energy"], records["max_error"] = statistics.energy * shares, math.nan
        return records
    with untrusted(f"{archive.path}: the block statistics"):
        records = read_records(reader, BLOCK_STATISTICS, BLOCK_RECORD)
        if len(records) != len(row_counts):
            raise ValueError(f"they are not for {len(row_counts)} blocks")
    return records
