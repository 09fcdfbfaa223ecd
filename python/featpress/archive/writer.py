"""Writes one commit of an archive, and excludes other writers."""

import errno
import fcntl
import hashlib
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from featpress._core import ContainerWriter, encode_row_map
from featpress._files import StrPath
from featpress._tasks import Progress, map_in_order
from featpress.archive.blocks import view_bytes
from featpress.archive.container import (
    BLOCK_STATISTICS,
    BLOCKS,
    DIGESTS,
    IMAGE_TABLE,
    MODELS,
    ROW_MAP,
)
from featpress.archive.content import ContentWriter
from featpress.archive.encoders import Encoder, LossyEncoder
from featpress.archive.images import Image, encode_images
from featpress.archive.manifest import Manifest

# Identifies the original values of an image, or of one block's rows in a plain matrix.
DIGEST_RECORD = np.dtype([("row_count", "<u4"), ("digest", "V12")])


def compute_digest_record(rows: NDArray[Any]) -> bytes:
    """The `DIGEST_RECORD` of `rows`."""
    digest = hashlib.sha256(view_bytes(rows).data).digest()
    return len(rows).to_bytes(4, "little") + digest[: DIGEST_RECORD["digest"].itemsize]


@contextmanager
def lock_archive(path: StrPath) -> Iterator[None]:
    """Be the only writer of the file at `path`, or raise BlockingIOError. Readers never wait."""
    with Path(path).open("r+b") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # An update replaces the file, so the one that was opened may be obsolete.
            is_locked = os.path.samestat(os.fstat(file.fileno()), Path(path).stat())
        except BlockingIOError:
            is_locked = False
        if not is_locked:
            reason = "the archive is locked by another writer; retry when that has finished"
            raise BlockingIOError(errno.EAGAIN, reason, os.fspath(path))
        try:
            yield
        finally:
            fcntl.flock(file, fcntl.LOCK_UN)  # A forked child may still have the file open.


class ArchiveWriter:
    """Adds to the archive or empty file at `path`, and keeps `manifest` current.

    Nothing is visible to readers before `commit`. With `os.devnull`, it only measures sizes.
    """

    def __init__(self, path: StrPath, manifest: Manifest, threads: int, progress: Progress) -> None:
        self.manifest = manifest
        self.code_size = 0  # of the blocks that were coded, without exact columns and cells
        self.model_size = 0
        self.content_size = 0
        self.digest_records = bytearray()  # in row order
        self._block_records = bytearray()
        self._container = ContainerWriter(os.fsencode(path))
        self._threads = threads
        self._progress = progress

    def write_models(self, encoder: Encoder) -> None:
        """Begin a new archive with the models of `encoder`."""
        for model in encoder.serialize_models():
            self._container.add(MODELS, model)
            self.model_size += len(model)
        self.manifest.layout, self.manifest.step = encoder.layout, encoder.step
        if isinstance(encoder, LossyEncoder):
            self.manifest.exact_columns = encoder.coder.conditioning.exact_columns

    def write_blocks(self, encoder: Encoder, blocks: Iterable[NDArray[Any]]) -> None:
        """Code each of `blocks` as one block."""
        for block in map_in_order(encoder.encode, blocks, self._threads):
            self._container.add(BLOCKS, block.data, len(block.row_errors), block.codec, block.model)
            self.code_size += block.code_size
            self.manifest.statistics.add_block(block.record, block.row_errors)
            self._block_records += block.record.tobytes()

    def copy_block(self, data: bytes, entry: Any, record: Any) -> None:
        """Add a block of another archive that has the same models, without recoding it."""
        fields = (int(entry[name]) for name in ("row_count", "codec", "model"))
        self._container.add(BLOCKS, data, *fields)
        self._block_records += record.tobytes()

    def write_row_map(self, stored_row_count: int, ranges: NDArray[np.int64]) -> None:
        """Define the rows as `ranges` (first, count) of the `stored_row_count` rows in blocks."""
        self._container.add(ROW_MAP, encode_row_map(stored_row_count, ranges))

    def write_content(self, pack: Callable[[ContentWriter, bool], list[Image]]) -> None:
        """Write the exact content and the image table, which `pack` is a `Store.pack` for."""
        manifest, start = self.manifest, self._container.size
        advance = self._progress("Packing the rest", None, "B")
        is_lossless = not manifest.step
        with ContentWriter(self._container, self._threads, advance) as content:
            images = pack(content, is_lossless)
        if images:
            self._container.add(IMAGE_TABLE, encode_images(images))
        manifest.streams, manifest.images = content.streams, len(images)
        manifest.exact_images = sum(
            bool(image.descriptors.size if image.descriptors else is_lossless and image.rows)
            for image in images
        )
        self.content_size = self._container.size - start

    def finish(self) -> int:
        """Write the pending records. Returns the file's size, less the commit record's header."""
        if self.manifest.step:  # A lossless archive is updated by coding it again.
            for section, records in (
                (BLOCK_STATISTICS, self._block_records),
                (DIGESTS, self.digest_records),
            ):
                if records:
                    self._container.add(section, bytes(records))
                    records.clear()
        self.manifest.median_error = self.manifest.statistics.compute_median()
        return self._container.size + len(self.manifest.to_bytes())

    def commit(self) -> None:
        """Make everything that was written visible and durable, atomically."""
        self.finish()
        self._container.commit(self.manifest.layout.to_core(), self.manifest.to_bytes())

    def roll_back(self) -> None:
        """Remove everything that was not committed."""
        self._container.roll_back()
