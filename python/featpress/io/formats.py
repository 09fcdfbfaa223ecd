"""The dense file formats, and the functions that read and write any of them."""

import pkgutil
import stat
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from featpress._arrays import as_rows
from featpress._files import StrPath, atomic_output, check_not_lfs_pointer
from featpress.io.reader import Chunks, VectorReader, as_native, get_chunk_rows, parse_dtype
from featpress.io.vectors import (
    UNTYPED_FORMAT,
    VECTOR_FORMATS,
    VectorFile,
    get_suffix,
    write_vector_file,
)

TABLE_FORMATS = ("parquet", "arrow")
TEXT_FORMATS = ("csv", "tsv", "txt", "vec")
_SPARSE_SUFFIXES = (".svm", ".svmlight", ".libsvm", ".csr", ".mtx")


@dataclass(frozen=True)
class FileFormat:
    """How to recognize, read and write one format.

    `open(path, column, dtype)` returns a reader. `write(path, shape, dtype, chunks)` writes rows
    in place, if the format can hold rows alone. `detect(path)` tests a file's content; a format
    without it is recognized by its `suffixes`.
    """

    name: str
    suffixes: tuple[str, ...]
    open: Callable[[Path, str | None, DTypeLike | None], VectorReader]
    write: Callable[[Path, tuple[int, int], np.dtype[Any], Chunks], None] | None = None
    detect: Callable[[Path], bool] | None = None

    def matches(self, path: Path) -> bool:
        """True if the file at `path` has this format."""
        return self.detect(path) if self.detect else get_suffix(path) in self.suffixes


def import_on_call(name: str, **keywords: object) -> Callable[..., Any]:
    """The function `name` ("module:function", within featpress), imported when it is called.

    This keeps optional libraries out of `import featpress`. `keywords` are passed to each call.
    """

    def call(*arguments: object) -> Any:
        return pkgutil.resolve_name(f"featpress.{name}")(*arguments, **keywords)

    return call


def _describe_binary_format(name: str) -> FileFormat:
    return FileFormat(name, (f".{name}",), VectorFile, partial(write_vector_file, format=name))


def _describe_table_format(name: str, suffixes: tuple[str, ...], container: str) -> FileFormat:
    open_table = import_on_call("io.arrow:ArrowReader", format=name)
    write = import_on_call("io.arrow:write_table", container=container)
    return FileFormat(name, suffixes, open_table, write)


def _describe_text_format(name: str) -> FileFormat:
    functions = ("io.text:TextReader", "io.text:write_text")
    open_text, write = (import_on_call(function, format=name) for function in functions)
    return FileFormat(name, (f".{name}",), open_text, write)


def _is_hdf5(path: Path) -> bool:
    """The signature may follow a user block of 512, 1,024, 2,048, ... bytes."""
    with path.open("rb") as file:
        for offset in (0, *(1 << power for power in range(9, path.stat().st_size.bit_length()))):
            file.seek(offset)
            if file.read(8) == b"\x89HDF\r\n\x1a\n":
                return True
    return False


# In the order of detection. SQLite precedes every test that opens the file (see io/sqlite.py), and
# generic suffixes come last.
FILE_FORMATS = {
    format.name: format
    for format in (
        FileFormat(
            "shards",
            (),
            import_on_call("io.shards:ShardReader"),
            detect=import_on_call("io.shards:is_shard_directory"),
        ),
        *map(_describe_binary_format, VECTOR_FORMATS),
        _describe_table_format("parquet", (".parquet", ".parq", ".pq"), "parquet"),
        _describe_table_format("arrow", (".arrow", ".feather", ".ipc"), "file"),
        FileFormat(
            "safetensors",
            (".safetensors",),
            import_on_call("io.safetensors:SafetensorsFile"),
            import_on_call("io.safetensors:write_safetensors"),
        ),
        FileFormat(
            "npz",
            (".npz",),
            import_on_call("io.npz_vectors:NpzVectorReader"),
            import_on_call("io.npz_vectors:write_npz"),
        ),
        FileFormat(
            "colmap",
            (".db", ".sqlite", ".sqlite3"),
            import_on_call("io.colmap:ColmapReader"),
            detect=import_on_call("io.sqlite:is_sqlite"),
        ),
        FileFormat(
            "hdf5",
            (".h5", ".hdf5"),
            import_on_call("io.hdf5_vectors:Hdf5Reader"),
            import_on_call("io.hdf5:write_hdf5"),
            _is_hdf5,
        ),
        _describe_binary_format(UNTYPED_FORMAT),
        *map(_describe_text_format, TEXT_FORMATS),
    )
}


def detect_format(path: StrPath) -> FileFormat | None:
    """The format of the existing file or directory `path`, or None if it has no known one."""
    path = Path(path)
    shards, *others = FILE_FORMATS.values()
    candidates = [shards] if stat.S_ISDIR(path.stat().st_mode) else others
    return next((format for format in candidates if format.matches(path)), None)


def require_format(path: Path) -> FileFormat:
    """`detect_format`, with a ValueError that names the cause in place of None."""
    format = detect_format(path)
    if format is not FILE_FORMATS["colmap"]:
        check_not_lfs_pointer(path)
    if format:
        return format
    if path.is_dir():
        raise ValueError(f"{path} has no Parquet, Arrow, safetensors or binary vector files")
    if get_suffix(path) in _SPARSE_SUFFIXES:
        raise make_sparse_error(path)
    suffixes = [s for each in FILE_FORMATS.values() if not each.detect for s in each.suffixes]
    raise ValueError(
        f"{path} is not a COLMAP database, an HDF5 file, a directory of shards, "
        f"or a file named {', '.join(suffixes)}"
    )


def make_sparse_error(source: object) -> ValueError:
    """The error for a sparse `source` where dense vectors are expected."""
    return ValueError(
        f"{source} is sparse, and dense vectors are required; "
        "`featpress project` (OrthoProjection) shrinks sparse rows"
    )


def get_output_format(path: StrPath) -> FileFormat:
    """The format that the suffix of `path` names, among those that can hold rows alone."""
    writable = [format for format in FILE_FORMATS.values() if format.write]
    for format in writable:
        if get_suffix(path) in format.suffixes:
            return format
    suffixes = ", ".join(suffix for format in writable for suffix in format.suffixes)
    raise ValueError(f"{path}: the name must end in {suffixes}")


def open_vectors(
    path: StrPath, column: str | None = None, dtype: DTypeLike | None = None
) -> VectorReader:
    """Open the vectors of `path`, a dense file or a directory of shards, to read them in chunks.

    `column` selects the column, tensor or dataset where there are several. `dtype` is the type of
    the values in a .bin or text file; any other file must already have that type.
    """
    reader = require_format(Path(path)).open(Path(path), column, dtype)
    try:
        if dtype is not None and parse_dtype(dtype).name != reader.dtype.name:
            raise ValueError(f"{path} holds {reader.dtype.name}, but dtype is {dtype}")
    except BaseException:
        reader.close()
        raise
    return reader


def read_vectors(
    path: StrPath,
    start: int = 0,
    stop: int | None = None,
    *,
    column: str | None = None,
    dtype: DTypeLike | None = None,
) -> NDArray[Any]:
    """Read rows `start` to `stop` of any dense source, as (N, D) in the file's own type.

    `path`, `column` and `dtype` are as for `open_vectors`. A table's null rows are omitted.
    """
    with open_vectors(path, column, dtype) as reader:
        return reader.read(start, stop)


def write_vectors(path: StrPath, vectors: ArrayLike, *, overwrite: bool = False) -> None:
    """Write the (N, D) array `vectors` in the format that the suffix of `path` names.

    The file appears atomically, and replaces an existing one only with `overwrite`.
    """
    format, rows = get_output_format(path), as_rows(vectors, "vectors")
    assert format.write
    with atomic_output(path, overwrite=overwrite) as partial_path:
        format.write(partial_path, (len(rows), rows.shape[1]), rows.dtype, split_rows(rows))


def split_rows(rows: NDArray[Any]) -> Chunks:
    """An (N, D) array as C-ordered chunks in native byte order."""
    step = get_chunk_rows(rows.shape[1], rows.dtype)
    return (as_native(rows[start : start + step]) for start in range(0, len(rows), step))
