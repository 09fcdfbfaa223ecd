"""The vectors of a dense npz file: one 2-D array."""

import zipfile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from featpress._core import FormatError
from featpress.io.formats import make_sparse_error
from featpress.io.npz import NpzReader
from featpress.io.reader import (
    OUTPUT_COLUMN,
    Chunks,
    VectorReader,
    as_native,
    get_chunk_rows,
    is_real,
    make_missing_error,
    select_column,
)
from featpress.io.vectors import write_rows


class NpzVectorReader(VectorReader):
    """An open npz file. `column` names the array, and `name` is the one that was selected."""

    format = "npz"

    def __init__(self, path: Path, column: str | None, dtype: DTypeLike | None) -> None:
        super().__init__(path)
        self._file = NpzReader(path)
        try:
            if self._file.is_sparse:
                raise make_sparse_error(path)
            if column is None and {"settings", "scale", "vectors"}.issubset(self._file.names):
                raise ValueError(
                    f"{path} is a float16 output of `featpress project`, whose rows have separate "
                    "scales; project with --dtype float32 instead"
                )
            self.name = select_column(path, "array", self._find_candidates(), column)
            member = self._file[self.name]
        except BaseException:
            self.close()
            raise
        self.shape = (member.shape[0], member.shape[1])
        self.dtype, self.fortran = member.dtype, member.fortran

    def close(self) -> None:
        self._file.close()

    def _find_candidates(self) -> dict[str, np.dtype[Any]]:
        candidates = {}
        for name in self._file.names:
            try:
                member = self._file[name]
            except FormatError as error:
                if "pickled" in str(error):  # Such an array is copied, and never loaded.
                    continue
                raise
            if len(member.shape) == 2 and member.shape[1] > 0 and is_real(member.dtype):
                candidates[name] = member.dtype
        return candidates

    def _read_chunks(self) -> Chunks:
        chunk_rows = get_chunk_rows(self.shape[1], self.dtype)
        return map(as_native, self._file[self.name].chunks(chunk_rows))

    def _read_ids(self, id_column: str) -> NDArray[Any]:
        if id_column not in self._file.names:
            raise make_missing_error(self.path, "id array", id_column, self._file.names)
        return self._file[id_column].read_all()


def write_npz(path: Path, shape: tuple[int, int], dtype: np.dtype[Any], chunks: Chunks) -> None:
    """Write `chunks`, which total `shape`, as the one array of an uncompressed npz file."""
    entry = zipfile.ZipInfo(f"{OUTPUT_COLUMN}.npy")
    with zipfile.ZipFile(path, "w") as file, file.open(entry, "w", force_zip64=True) as member:
        write_rows(member, "npy", shape, dtype, chunks)
