"""Dense npz files as sources of an archive."""

import shutil
import tempfile
import zipfile
import zlib
from pathlib import Path
from typing import IO, Any

from featpress._core import FormatError
from featpress.archive.content import BYTES, ContentWriter
from featpress.archive.images import Image
from featpress.io.npz import open_entry
from featpress.io.npz_vectors import NpzVectorReader
from featpress.io.reader import CHUNK_BYTES
from featpress.io.vectors import write_rows
from featpress.sources.store import ArchivedSource, FileStore

_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)


class NpzStore(FileStore[NpzVectorReader]):
    """An npz file. Its other members are kept as bytes, so none is ever unpickled."""

    def pack(self, content: ContentWriter, is_lossless: bool = False) -> list[Image]:
        reader = self.reader
        try:
            with zipfile.ZipFile(reader.path) as file:
                content.record({"comment": file.comment.decode("latin-1")})
                coded_entry = file.getinfo(f"{reader.name}.npy")
                for entry in file.infolist():
                    with open_entry(file, entry) as member:
                        self._pack_member(content, entry, member, entry is coded_entry)
        except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
            raise FormatError(f"{reader.path} is not a valid npz file: {error}") from error
        return []

    def _pack_member(
        self, content: ContentWriter, entry: zipfile.ZipInfo, member: IO[bytes], is_coded: bool
    ) -> None:
        layout = self.layout
        row_bytes = layout.rows * layout.columns * layout.dtype.itemsize if is_coded else 0
        size = entry.file_size - row_bytes
        for start in range(0, size, CHUNK_BYTES):
            content.append(BYTES, member.read(min(CHUNK_BYTES, size - start)))
        record = {
            "name": entry.filename,
            "time": entry.date_time,
            "attributes": entry.external_attr,
            "deflated": entry.compress_type != zipfile.ZIP_STORED,
            "size": size,
        }
        rows = {"rows": layout.rows, "fortran": self.reader.fortran} if is_coded else {}
        content.record(record | rows)


def restore(path: Path, source: ArchivedSource) -> None:
    """Write the members in their order, with the settings that NumPy uses."""
    with zipfile.ZipFile(path, "w") as file:
        file.comment = dict(next(source.records, {}))["comment"].encode("latin-1")
        for record in source.records:
            entry = zipfile.ZipInfo(record["name"], tuple(record["time"]))
            entry.external_attr = record["attributes"] & 0xFFFFFFFF
            entry.compress_type = _METHODS[bool(record["deflated"])]
            with file.open(entry, "w", force_zip64=True) as member:
                source.copy_bytes(member, BYTES, record["size"])
                if "rows" in record:
                    _write_array(member, source, record, path.parent)


def _write_array(
    member: IO[bytes], source: ArchivedSource, record: dict[str, Any], directory: Path
) -> None:
    layout = source.rows.layout
    shape, chunks = (record["rows"], layout.columns), source.take_chunks(record["rows"])
    if not record["fortran"]:
        write_rows(member, "npy", shape, layout.dtype, chunks, write_header=False)
        return
    # Writing by columns needs seeks, which a member does not support.
    with tempfile.TemporaryFile(dir=directory) as spool:
        write_rows(spool, "npy", shape, layout.dtype, chunks, write_header=False, fortran=True)
        spool.seek(0)
        shutil.copyfileobj(spool, member)
