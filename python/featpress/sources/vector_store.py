"""Arrays, and files whose rows lie at fixed offsets, as sources of an archive."""

from pathlib import Path

from numpy.typing import ArrayLike

from featpress._arrays import as_rows
from featpress._conversion import check_integer_columns
from featpress.archive.content import BYTES, ContentWriter
from featpress.archive.images import Image
from featpress.io.formats import make_sparse_error, split_rows
from featpress.io.reader import CHUNK_BYTES, Chunks, ChunksWithIds, attach_ids, get_chunk_rows
from featpress.io.vectors import VectorFile, write_rows
from featpress.sources.store import ArchivedSource, FileStore, Store, make_layout

# A file stored by columns takes one read or write per column and chunk, so its chunks are larger.
_FORTRAN_CHUNK_SCALE = 4


class VectorStore(FileStore[VectorFile]):
    """A binary vector file or a safetensors file. The bytes around its rows are kept."""

    def chunks(self) -> Chunks:
        scale = _FORTRAN_CHUNK_SCALE if self.reader.fortran else 1
        return self.reader.chunks(scale * get_chunk_rows(self.layout.columns, self.layout.dtype))

    def pack(self, content: ContentWriter, is_lossless: bool = False) -> list[Image]:
        reader = self.reader
        before: list[list[int]] = []
        after: list[list[int]] = []
        for offset, size, item_size in reader.regions:
            stream = BYTES if item_size == 1 else content.stream_for("other arrays", item_size)
            for start in range(0, size, CHUNK_BYTES):
                data = reader.read_bytes(offset + start, min(CHUNK_BYTES, size - start))
                content.append(stream, data.data)
            (before if offset + size <= reader.layout.start else after).append([stream, size])
        content.record(
            {"fortran": reader.fortran, "rows": len(reader), "before": before, "after": after}
        )
        return []


class ArrayStore(Store):
    """Rows in memory. They are restored as an npy file."""

    format = "npy"

    def __init__(self, rows: ArrayLike) -> None:
        if hasattr(rows, "tocsr"):
            raise make_sparse_error("the array")
        self._rows = as_rows(rows, "source")
        if not self._rows.shape[1]:
            raise ValueError(f"source must have at least one column, got {self._rows.shape}")
        check_integer_columns(rows, self._rows, "source")
        self.layout = make_layout(self._rows.shape, self._rows.dtype)
        self.path = None
        mapped_file = getattr(rows, "filename", None)  # that of a numpy.memmap
        self.files = [Path(mapped_file)] if isinstance(mapped_file, str | Path) else []
        self.size = self._rows.nbytes

    def close(self) -> None:
        pass

    def check_unchanged(self) -> None:
        pass

    def chunks(self) -> Chunks:
        return split_rows(self._rows)

    def chunks_with_ids(self, id_column: str | None = None) -> ChunksWithIds:
        if id_column is not None:
            raise ValueError(f"an array has no id column, got {id_column!r}")
        return attach_ids(self.chunks(), range(self.layout.rows))

    def pack(self, content: ContentWriter, is_lossless: bool = False) -> list[Image]:
        content.record({"fortran": False})
        return []


def restore(path: Path, source: ArchivedSource, *, format: str) -> None:
    """Write the next rows between their original bytes, with the row encoding of `format`.

    Except for a shard, all remaining rows are written: if some were appended, under a new header.
    """
    record = next(source.records, None)
    if not isinstance(record, dict):
        raise ValueError("the description of the file is missing")
    layout, fortran = source.rows.layout, bool(record["fortran"])
    row_count = record["rows"] if source.is_shard else source.rows.remaining
    has_header = record.get("rows") == row_count
    chunks = source.take_chunks(row_count, _FORTRAN_CHUNK_SCALE if fortran else 1)
    with path.open("wb") as file:
        for stream, size in record["before"] if has_header else ():
            source.copy_bytes(file, stream, size)
        shape, options = (row_count, layout.columns), {"write_header": not has_header}
        write_rows(file, format, shape, layout.dtype, chunks, fortran=fortran, **options)
        for stream, size in record["after"] if has_header else ():
            source.copy_bytes(file, stream, size)
