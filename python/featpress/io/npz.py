"""NumPy's npz files, read and written a piece at a time."""

import math
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import ArrayLike, DTypeLike, NDArray

from featpress._core import FormatError
from featpress._files import StrPath, check_not_lfs_pointer
from featpress.io.vectors import read_npy_header

_MAX_DEFLATE_RATIO = 1032
# What zipfile raises for damage, and for methods or passwords that damage can seem to ask for.
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError)


def is_npz(path: StrPath) -> bool:
    """Whether the name ends in .npz, in any letter case."""
    return Path(path).suffix.lower() == ".npz"


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except (*_DAMAGE, ValueError) as error:
        raise FormatError(f"{path} is not a valid npz file: {error}") from error


def open_entry(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> IO[bytes]:
    """`archive.open`, which raises OSError for some corrupt entries; this raises BadZipFile."""
    if entry.header_offset < 0 or entry.compress_type not in (0, zipfile.ZIP_DEFLATED):
        raise zipfile.BadZipFile(f"{entry.filename} is corrupt, or is neither stored nor deflated")
    return archive.open(entry)


class Member:
    """One array of an npz file, read from start to end. Its checksum is tested at the end."""

    def __init__(self, path: Path, archive: zipfile.ZipFile, name: str) -> None:
        self._path = path
        with _naming(path):
            entry = archive.getinfo(f"{name}.npy")
            self._file = open_entry(archive, entry)
            self.shape, self.fortran, self.dtype = read_npy_header(self._file)
            if self.dtype.hasobject:
                raise ValueError(f"{name} holds pickled objects")
            self.size = math.prod(self.shape)
            claimed = self._file.tell() + self.size * self.dtype.itemsize
            possible = path.stat().st_size * (_MAX_DEFLATE_RATIO if entry.compress_type else 1)
            if claimed != entry.file_size or claimed > possible:
                raise ValueError(f"{name} claims the shape {self.shape}, which it does not hold")

    def read(self, count: int) -> NDArray[Any]:
        """The next `count` elements, read-only."""
        with _naming(self._path):
            return np.frombuffer(self._file.read(count * self.dtype.itemsize), self.dtype, count)

    def read_all(self) -> NDArray[Any]:
        return self.read(self.size).reshape(self.shape, order="F" if self.fortran else "C")

    def chunks(self, rows: int) -> Iterator[NDArray[Any]]:
        """A matrix, `rows` at a time. One in Fortran order is loaded whole first."""
        whole = self.read_all() if self.fortran else None
        height, width = self.shape
        for start in range(0, height, rows):
            count = min(rows, height - start)
            if whole is None:
                yield self.read(count * width).reshape(count, width)
            else:
                yield whole[start : start + count]


class NpzReader:
    """An open npz file. Nothing in it is ever unpickled."""

    def __init__(self, path: StrPath) -> None:
        self.path = Path(path)
        check_not_lfs_pointer(path)
        with _naming(self.path):
            self._archive = zipfile.ZipFile(self.path)
        self.names = [name[:-4] for name in self._archive.namelist() if name.endswith(".npy")]
        self.is_sparse = {"format", "shape", "data"} <= set(self.names)

    def __getitem__(self, name: str) -> Member:
        if name not in self.names:
            raise FormatError(f"{self.path} has no array named {name}")
        return Member(self.path, self._archive, name)

    def close(self) -> None:
        self._archive.close()


def is_sparse_npz(path: StrPath) -> bool:
    """Whether the npz file at `path` holds a matrix from `scipy.sparse.save_npz`."""
    with closing(NpzReader(path)) as file:
        return file.is_sparse


class NpzWriter:
    """Writes the arrays of an uncompressed npz file. Get one from `npz_writer`."""

    def __init__(self, archive: zipfile.ZipFile, folder: Path, stack: ExitStack) -> None:
        self._archive = archive
        self._folder = folder
        self._stack = stack
        self._spools: dict[str, tuple[IO[bytes], np.dtype[Any]]] = {}

    def add(self, name: str, values: ArrayLike) -> None:
        """Write a whole array."""
        array = np.asarray(values)
        with self.stream(name, array.shape, array.dtype) as member:
            member.write(array.tobytes())

    @contextmanager
    def stream(self, name: str, shape: tuple[int, ...], dtype: DTypeLike) -> Iterator[IO[bytes]]:
        """Yield a file for the bytes of an array. Only `extend` may be called meanwhile."""
        # An entry made by name alone has no time stamp, so equal arrays give equal files.
        with self._archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
            header = {"descr": np.dtype(dtype).str, "fortran_order": False, "shape": shape}
            npy.write_array_header_1_0(member, header)
            yield member

    def extend(self, name: str, values: NDArray[Any]) -> None:
        """Append to a 1-D array of unknown length, which waits on disk until the end."""
        if name not in self._spools:
            spool = self._stack.enter_context(tempfile.TemporaryFile(dir=self._folder))  # noqa: SIM115
            self._spools[name] = spool, values.dtype
        file, dtype = self._spools[name]
        file.write(values.astype(dtype, copy=False).tobytes())

    def finish(self) -> None:
        for name, (file, dtype) in self._spools.items():
            with self.stream(name, (file.tell() // dtype.itemsize,), dtype) as member:
                file.seek(0)
                shutil.copyfileobj(file, member)


@contextmanager
def npz_writer(path: Path) -> Iterator[NpzWriter]:
    """Write an npz file at `path`, whatever its suffix."""
    with zipfile.ZipFile(path, "w") as archive, ExitStack() as stack:
        writer = NpzWriter(archive, path.parent, stack)
        yield writer
        writer.finish()
