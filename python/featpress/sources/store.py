"""What compression needs to know of a source, and what restoring gets from an archive."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Self

import numpy as np

from featpress.archive.blocks import Layout, RowReader
from featpress.archive.container import validate_uint
from featpress.archive.content import ContentReader, ContentWriter
from featpress.archive.images import Image
from featpress.codec import Goal
from featpress.io.reader import CHUNK_BYTES, Chunks, ChunksWithIds, VectorReader, get_chunk_rows

_MAX_ROW_BYTES = 1 << 29  # The limit of an archive's reader.


def make_layout(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Layout:
    """The layout of a plain matrix. Floats of unit length are embeddings, which must keep it."""
    if shape[1] * dtype.itemsize > _MAX_ROW_BYTES:  # A file of no rows can claim any length.
        raise ValueError(f"a row may have at most 2^29 bytes, got {shape[1]} {dtype.name} values")
    return Layout(shape[0], shape[1], dtype, None if dtype.kind in "biu" else 1.0)


class Store(ABC):
    """An open source: rows to be coded, and other content to be kept exactly.

    Rows may have any real dtype and width; the pipeline decides whether they may be coded lossily.
    `layout.norm` is the length that the source's tool would give a row. `files` are the paths that
    the content derives from, and `size` their total bytes.
    """

    format: str
    layout: Layout
    path: Path | None
    files: list[Path]
    size: int
    goal: Goal = "error"  # what a model for these rows should be fitted for
    non_numeric_reason: str | None = None  # set if the format says that the rows are not numbers

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __str__(self) -> str:
        return str(self.path or "the array")

    @property
    def searched_row_count(self) -> int:
        """The number of leading rows that form the set to be searched."""
        return self.layout.rows

    @abstractmethod
    def close(self) -> None:
        """Release the source."""

    @abstractmethod
    def chunks(self) -> Chunks:
        """All rows in order, as (n, columns) arrays of modest size in native byte order."""

    @abstractmethod
    def chunks_with_ids(self, id_column: str | None = None) -> ChunksWithIds:
        """The rows to be searched, with their ids, as `VectorReader.chunks_with_ids` gives them."""

    @abstractmethod
    def pack(self, content: ContentWriter, is_lossless: bool = False) -> list[Image]:
        """Write everything but the rows to `content`, and return the images.

        `is_lossless` says that the archive will decode to exactly the rows of `chunks`.
        """

    @abstractmethod
    def check_unchanged(self) -> None:
        """Raise OSError if the passes over the source may have read different content."""

    def name_row(self, row: int) -> str:
        """The location of row number `row` in the source's own terms, for error messages."""
        return f"row {row}"


class FileStore[Reader: VectorReader](Store):
    """A store whose rows come from `reader`, which it owns."""

    def __init__(self, reader: Reader) -> None:
        self.reader = reader
        self.format = reader.format
        self.layout = make_layout(reader.shape, reader.dtype)
        self.path = reader.path
        self.files = reader.files
        self.size = sum(file.stat().st_size for file in self.files if file.is_file())
        self.non_numeric_reason = reader.non_numeric_reason

    def close(self) -> None:
        self.reader.close()

    def chunks(self) -> Chunks:
        return self.reader.chunks()

    def chunks_with_ids(self, id_column: str | None = None) -> ChunksWithIds:
        return self.reader.chunks_with_ids(id_column)

    def check_unchanged(self) -> None:
        self.reader.check_unchanged()

    def name_row(self, row: int) -> str:
        return self.reader.name_row(row)


class ImageStore(Store):
    """A store whose rows belong to images. Each chunk holds one image's rows."""

    counts: dict[str, int]  # row counts by image name, in the order of `chunks`

    def coded_images(self) -> dict[str, Image]:
        """Index entries for the images that have rows."""
        images, first = {}, 0
        for name, count in self.counts.items():
            images[name] = Image(name, first, count)
            first += count
        return images


class ConversionError(Exception):
    """An archived source is valid, but does not fit the requested format."""


@dataclass(frozen=True)
class ArchivedSource:
    """What `Store.pack` wrote, and the decoded rows. All is consumed in order, and not trusted."""

    records: Iterator[Any]
    content: ContentReader
    rows: RowReader
    is_shard: bool = False  # True if the rows of other files follow

    def take_chunks(self, row_count: object, scale: int = 1) -> Chunks:
        """The next `row_count` rows, in chunks of about `scale` times 4 MB."""
        remaining = validate_uint(row_count, self.rows.remaining)
        step = scale * get_chunk_rows(self.rows.layout.columns, self.rows.layout.dtype)
        for start in range(0, remaining, step):
            yield self.rows.take(min(step, remaining - start))

    def copy_bytes(self, file: IO[bytes], stream: int, size: object) -> None:
        """Write the next `size` bytes of `stream` to `file`."""
        remaining = validate_uint(size, self.content.remaining(stream))
        for start in range(0, remaining, CHUNK_BYTES):
            file.write(self.content.take(stream, min(CHUNK_BYTES, remaining - start)))
