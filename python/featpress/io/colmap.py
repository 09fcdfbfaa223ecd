"""The descriptors of COLMAP 3 and 4 databases."""

import sqlite3
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from featpress._core import FormatError
from featpress.io import sqlite
from featpress.io.reader import Chunks, VectorReader, name_image_row, select_column

DESCRIPTORS_QUERY = "SELECT data FROM descriptors WHERE image_id = ?"
MATRIX_COLUMNS = {"rows", "cols", "data"}
_REQUIRED_COLUMNS = {"images": {"name"}, "descriptors": MATRIX_COLUMNS}


class DescriptorKind(NamedTuple):
    """One extractor's descriptors. `norm` is the length that COLMAP's matchers expect."""

    name: str
    n_features: int
    dtype: np.dtype[Any]
    norm: float | None = None

    @property
    def row_bytes(self) -> int:
        return self.n_features * self.dtype.itemsize


SIFT = DescriptorKind("SIFT", 128, np.dtype(np.uint8), 512.0)
_ALIKED = DescriptorKind("ALIKED", 128, np.dtype("<f4"), 1.0)
_KINDS_BY_TYPE = {
    0: SIFT,
    1: _ALIKED,
    2: _ALIKED,
    3: DescriptorKind("LoMa", 256, np.dtype("<f4")),
    4: DescriptorKind("LoMa", 128, np.dtype("<f4")),
}


class ColmapReader(VectorReader):
    """One snapshot of a database. The rows are the kind of descriptor with the most bytes.

    Unknown kinds are considered only if there is no known one. `counts` has the row count of each
    image with such rows, in order. `kinds` has the kind of every image's descriptors, by image id.
    """

    format = "colmap"

    def __init__(self, path: Path, column: str | None, dtype: DTypeLike | None) -> None:
        super().__init__(path)
        select_column(path, "table", {"descriptors": SIFT.dtype}, column)
        with self.translate_errors():
            self.database, is_locked = sqlite.open_snapshot(path)
        try:
            # Another thread's close of the file can drop the lock, so the file is checked in any
            # case. Commits to the write-ahead log leave both the file and the snapshot unchanged.
            if is_locked:
                self.track_file(path)
            with self.translate_errors():
                self.tables = sqlite.read_tables(self.database)
                self._scan_descriptors()
        except BaseException:
            self.close()
            raise

    @property
    def files(self) -> list[Path]:
        return [Path(f"{self.path.resolve()}{end}") for end in ("", *sqlite.SIDECAR_SUFFIXES)]

    def close(self) -> None:
        self.database.close()

    def name_row(self, row: int) -> str:
        return name_image_row(self.counts, row)

    def _read_chunks(self) -> Chunks:
        return map(self.read_descriptors, self.counts)

    def read_descriptors(self, name: str) -> NDArray[Any]:
        """The rows of the image `name`, which must be in `counts`."""
        blob = self.read_blob(DESCRIPTORS_QUERY, self.ids[name])
        return np.frombuffer(blob, self.dtype).reshape(-1, self.shape[1])

    def read_blob(self, query: str, key: int) -> Any:
        """The one value that `query` selects for the parameter `key`."""
        with self.translate_errors():
            return self.database.execute(query, (key,)).fetchone()[0]

    @contextmanager
    def translate_errors(self) -> Iterator[None]:
        """Report a failed read as a concurrent write if there was one, else as FormatError."""
        try:
            yield
        except (sqlite3.Error, TypeError, LookupError) as error:
            self.check_unchanged()
            if getattr(error, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_BUSY:
                raise BlockingIOError(f"{self.path} is locked by another program") from error
            raise FormatError(f"{self.path} cannot be read: {error}") from error

    def _scan_descriptors(self) -> None:
        """Find the kind of each image's descriptors, without reading any."""
        for name, columns in _REQUIRED_COLUMNS.items():
            table = self.tables.get(name)
            if not table or table.row_id != "image_id" or not columns.issubset(table.columns):
                raise ValueError(
                    f"{self.path} is not a COLMAP database: it lacks COLMAP's {name} table"
                )
        query = "SELECT image_id, CAST(name AS TEXT) FROM images WHERE name NOT NULL ORDER BY 1"
        self.ids: dict[str, int] = {name: key for key, name in self.database.execute(query)}
        self.names = {key: name for name, key in self.ids.items()}

        type_column = '"type"' if "type" in self.tables["descriptors"].columns else "0"
        query = (
            f'SELECT image_id, {type_column}, "rows", cols FROM descriptors'
            " WHERE typeof(data) = 'blob' AND typeof(\"rows\") = 'integer'"
            " AND typeof(cols) = 'integer' AND \"rows\" > 0 AND cols > 0"
            ' AND length(data) = "rows" * cols ORDER BY image_id'
        )
        self.kinds: dict[int, DescriptorKind] = {}
        counts: dict[DescriptorKind, dict[str, int]] = defaultdict(dict)
        for key, type_code, row_count, row_bytes in self.database.execute(query):
            kind = _KINDS_BY_TYPE.get(type_code)
            if not kind or kind.row_bytes != row_bytes:
                kind = DescriptorKind(f"type {type_code}", row_bytes, np.dtype(np.uint8))
            self.kinds[key] = kind
            if key in self.names:
                counts[kind][self.names[key]] = row_count
        known = [kind for kind in counts if kind in _KINDS_BY_TYPE.values()]
        sizes = {kind: kind.row_bytes * sum(counts[kind].values()) for kind in known or counts}
        self.kind = max(sizes, key=sizes.__getitem__, default=SIFT)
        self.counts = counts[self.kind]
        self.shape = (sum(self.counts.values()), self.kind.n_features)
        self.dtype = self.kind.dtype
        if self.kind not in _KINDS_BY_TYPE.values():
            self.non_numeric_reason = (
                f"its descriptors have COLMAP {self.kind.name} with {self.kind.row_bytes} bytes "
                "per row, whose encoding is unknown"
            )
