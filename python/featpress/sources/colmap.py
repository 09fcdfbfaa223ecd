"""COLMAP 3 and 4 databases as sources of an archive."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from featpress.archive.content import BYTES, ContentWriter, Span
from featpress.archive.images import Image, StoredArray
from featpress.io.colmap import DESCRIPTORS_QUERY, MATRIX_COLUMNS, SIFT, ColmapReader
from featpress.io.sqlite import Table
from featpress.sources import sqlite
from featpress.sources.store import FileStore, ImageStore

_PAIR_BASE = 2147483647  # pair_id = image_id1 * _PAIR_BASE + image_id2


class ColmapStore(FileStore[ColmapReader], ImageStore):
    """One snapshot of a database. The kind of descriptor with the most bytes is coded."""

    def __init__(self, reader: ColmapReader) -> None:
        super().__init__(reader)
        self.counts = reader.counts
        if reader.kind.norm:
            self.layout = replace(self.layout, norm=reader.kind.norm)
        if reader.kind == SIFT:
            self.goal = "matches"
        with reader.translate_errors():
            self._schema = sqlite.read_schema(reader.database, reader.path)

    def descriptors(self, name: str) -> NDArray[Any]:
        """The descriptors of the image `name`, which must have coded rows."""
        return self.reader.read_descriptors(name)

    def verified_pairs(self) -> Iterator[tuple[str, str]]:
        """The pairs of coded images that have verified matches."""
        reader = self.reader
        if "two_view_geometries" not in reader.tables:
            return
        with reader.translate_errors():
            query = "SELECT pair_id FROM two_view_geometries WHERE rows > 0 ORDER BY pair_id"
            for (pair_id,) in reader.database.execute(query):
                first, second = (reader.names.get(part) for part in divmod(pair_id, _PAIR_BASE))
                if first in self.counts and second in self.counts:
                    yield first, second

    def verified_matches(self, first: str, second: str) -> NDArray[np.uint32]:
        """The (M, 2) row indices of the inliers of the verified pair `first`, `second`."""
        pair_id = self.reader.ids[first] * _PAIR_BASE + self.reader.ids[second]
        query = "SELECT data FROM two_view_geometries WHERE pair_id = ?"
        return np.frombuffer(self.reader.read_blob(query, pair_id) or b"", "<u4").reshape(-1, 2)

    def pack(self, content: ContentWriter, is_lossless: bool = False) -> list[Image]:
        reader = self.reader
        images = {name: Image(name) for name in reader.names.values()} | self.coded_images()
        by_id = {reader.ids[name]: image for name, image in images.items()}
        content.record(self._schema)
        # Filling any other table changes sqlite_sequence, so that one goes last.
        with reader.translate_errors():
            for table in sorted(reader.tables.values(), key=lambda t: t.name == "sqlite_sequence"):
                rows: Iterator[Any]
                if MATRIX_COLUMNS.issubset(table.columns):
                    rows = self._read_matrix_rows(content, table, by_id)
                else:
                    rows = reader.database.execute(table.build_select())
                sqlite.write_table(content, table, rows)
        return list(images.values())

    def _read_matrix_rows(
        self, content: ContentWriter, table: Table, images: dict[int, Image]
    ) -> Iterator[list[Any]]:
        """The rows of a table of matrices, whose blobs pack best by whole matrix rows."""
        data, rows, cols = map(table.columns.index, ("data", "rows", "cols"))
        key = table.columns.index("image_id") if table.row_id == "image_id" else None
        holds_descriptors = table.name == "descriptors"
        # Coded blobs are left unread.
        query = table.build_select(data="NULL") if holds_descriptors else table.build_select()
        for row in map(list, self.reader.database.execute(query)):
            image = None if key is None else images.get(row[key])
            if holds_descriptors and key is not None:
                if image and image.rows:
                    row[data] = sqlite.CodedRows(image.rows)
                    yield row
                    continue
                row[data] = self.reader.read_blob(DESCRIPTORS_QUERY, row[key])
            blob, count = row[data], row[rows]
            if isinstance(blob, bytes) and blob:
                regular = isinstance(count, int) and count > 0 and len(blob) % count == 0
                stream = content.stream_for(table.name, len(blob) // count) if regular else BYTES
                # Restoring takes a row's blobs in the order of its columns.
                row[:data] = (
                    content.append(BYTES, v) if type(v) is bytes else v for v in row[:data]
                )
                span = row[data] = content.append(stream, blob)
                if image and table.name == "keypoints":
                    image.keypoints = _as_array(span, count, "<f4")
                elif image and holds_descriptors:
                    kind = self.reader.kinds.get(self.reader.ids[image.name], SIFT)
                    image.descriptors = _as_array(span, count, kind.dtype.str)
            elif image and table.name == "keypoints" and row[cols] in (2, 4, 6):
                image.keypoints = StoredArray(BYTES, 0, "<f4", (0, row[cols]))
            yield row


def _as_array(span: Span, rows: object, dtype: str) -> StoredArray:
    """A blob as `rows` rows of `dtype`, or as plain bytes if it does not divide so."""
    itemsize = np.dtype(dtype).itemsize
    if isinstance(rows, int) and rows > 0 and span.size % (rows * itemsize) == 0:
        return StoredArray(span.stream, span.offset, dtype, (rows, span.size // (rows * itemsize)))
    return StoredArray(span.stream, span.offset, "|u1", (span.size,))


def check_no_log(database: Path) -> None:
    """Raise if SQLite would replay another database's log into one restored at `database`."""
    for log in (Path(f"{database.resolve()}{suffix}") for suffix in ("-wal", "-journal")):
        if log.exists() and log.stat().st_size:
            raise FileExistsError(
                f"{log} is the log of a database that is open or was not closed; "
                "close that database, delete the log, or choose another name"
            )
