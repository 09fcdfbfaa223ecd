"""The second pass over a source: its rows become blocks."""

from collections.abc import Iterable, Iterator
from itertools import chain, repeat
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from featpress._files import StrPath
from featpress._tasks import Progress
from featpress.archive.blocks import RowReader
from featpress.archive.encoders import Encoder, cut_into_blocks, get_lossy_block_row_count
from featpress.archive.manifest import Manifest, Settings
from featpress.archive.writer import ArchiveWriter, compute_digest_record
from featpress.sources.store import ImageStore, Store


def create_writer(
    path: StrPath, store: Store, settings: Settings, threads: int, progress: Progress
) -> ArchiveWriter:
    """Truncate the file at `path`, and return a writer of an archive of `store` to it."""
    Path(path).write_bytes(b"")
    manifest = Manifest(
        format=store.format,
        source_name=store.path.name if store.path else "",
        source_bytes=store.size,
        layout=store.layout,
        settings=settings,
        unsearched_rows=store.layout.rows - store.searched_row_count,
    )
    return ArchiveWriter(path, manifest, threads, progress)


def read_groups(
    store: Store, block_row_count: int, progress: Progress, leading_sizes: Iterable[int] = ()
) -> Iterator[NDArray[Any]]:
    """The rows of `store` in the units that an update compares: images, or else blocks.

    The first blocks have `leading_sizes`, and the others `block_row_count` rows.
    """
    advance = progress("Coding", store.layout.rows, "rows")
    reader = RowReader(store.chunks(), store.layout)
    sizes = chain(leading_sizes, repeat(block_row_count))
    for size in filter(None, store.counts.values() if isinstance(store, ImageStore) else sizes):
        if not reader.remaining:
            break
        rows = reader.take(min(size, reader.remaining))
        yield rows
        advance(len(rows))


def estimate_block_row_count(store: Store) -> int:
    """The typical number of rows in a lossy block of `store`."""
    block_row_count = get_lossy_block_row_count(store.layout.columns)
    if not isinstance(store, ImageStore):
        return block_row_count
    groups = (np.empty((count, 0)) for count in store.counts.values())
    return store.layout.rows // sum(1 for _ in cut_into_blocks(groups, block_row_count))


def write_rows(writer: ArchiveWriter, store: Store, encoder: Encoder, progress: Progress) -> None:
    """Code all rows of `store`."""
    block_row_count = encoder.block_row_count
    if not encoder.step:  # Lossless blocks ignore images, and need no digests.
        advance = progress("Coding", store.layout.rows, "rows")

        def read_blocks() -> Iterator[NDArray[Any]]:
            for rows in RowReader(store.chunks(), store.layout).pieces(block_row_count):
                yield rows
                advance(len(rows))

        writer.write_blocks(encoder, read_blocks())
        return

    def read_with_digests() -> Iterator[NDArray[Any]]:
        for rows in read_groups(store, block_row_count, progress):
            writer.digest_records += compute_digest_record(rows)
            yield rows

    writer.write_blocks(encoder, cut_into_blocks(read_with_digests(), block_row_count))
