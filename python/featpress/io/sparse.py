"""SciPy's sparse matrices in npz files."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from featpress._arrays import as_csr
from featpress._core import FormatError
from featpress._files import StrPath
from featpress.io.npz import NpzReader, NpzWriter

type Rows = scipy.sparse.csr_array[Any]

_CHUNK_ENTRIES = 1 << 20


class NpzMatrix:
    """An open matrix from `scipy.sparse.save_npz`.

    CSR matrices are streamed. Other layouts scatter a row over the file, so they are loaded whole.
    """

    def __init__(self, path: StrPath) -> None:
        self._file = NpzReader(path)
        self.path = self._file.path
        try:
            self._read_header()
        except BaseException:
            self.close()
            raise

    def _read_header(self) -> None:
        if not self._file.is_sparse:
            raise self._invalid(f"expected a sparse matrix, found the arrays {self._file.names}")
        self._layout = str(self._file["format"].read_all().astype(str))
        shape, self.dtype = self._file["shape"].read_all(), self._file["data"].dtype
        if shape.shape != (2,) or shape.dtype.kind not in "iu" or (shape < (0, 1)).any():
            raise self._invalid(f"it has shape {shape.tolist()}, not rows of vectors")
        if self.dtype.kind not in "biuf":
            raise self._invalid(f"it holds {self.dtype}, not real numbers")
        self.shape = (int(shape[0]), int(shape[1]))

    def close(self) -> None:
        self._file.close()

    def chunks(self, rows: int) -> Iterator[Rows]:
        """The matrix in order, at most `rows` at a time."""
        if self._layout == "csr":
            yield from self._stream(rows)
        else:
            matrix = self._load()
            yield from (matrix[start : start + rows] for start in range(0, self.shape[0], rows))

    def _stream(self, rows: int) -> Iterator[Rows]:
        height, width = self.shape
        offsets, columns, values = (self._file[name] for name in ("indptr", "indices", "data"))
        if offsets.shape != (height + 1,) or columns.size != values.size:
            raise self._invalid("the lengths of indptr, indices and data do not fit its shape")
        if offsets.dtype.kind not in "iu" or columns.dtype.kind not in "iu":
            raise self._invalid("indptr and indices must be integers")
        # SciPy's sparse types have neither float16 nor foreign byte orders.
        dtype = np.float32 if self.dtype.type is np.float16 else self.dtype.newbyteorder("=")
        ends = offsets.read(1).astype(np.int64)
        for start in range(0, height, rows):
            ends = np.append(ends[-1], offsets.read(min(rows, height - start)).astype(np.int64))
            if (start == 0 and ends[0]) or (np.diff(ends) < 0).any() or ends[-1] > values.size:
                raise self._invalid(f"indptr is out of order at or after row {start}")
            first = 0
            while first < len(ends) - 1:
                fitting = int(np.searchsorted(ends, ends[first] + _CHUNK_ENTRIES, "right")) - 1
                last = max(first + 1, fitting)
                pointers = ends[first : last + 1] - ends[first]
                indices = columns.read(int(pointers[-1])).astype(np.int64)
                if (outside := np.flatnonzero((indices < 0) | (indices >= width))).size:
                    row = start + first + np.searchsorted(pointers, outside[0], "right") - 1
                    raise self._invalid(f"row {row} has column {indices[outside[0]]} of {width}")
                data = values.read(int(pointers[-1])).astype(dtype, copy=False)
                yield scipy.sparse.csr_array((data, indices, pointers), (last - first, width))
                first = last

    def _load(self) -> scipy.sparse.csr_array[Any]:
        for name in self._file.names:
            self._file[name]  # Checks its claimed size, before SciPy allocates that.
        try:
            matrix: Any = scipy.sparse.load_npz(self.path)
            if hasattr(matrix, "check_format"):
                matrix.check_format(full_check=True)  # Conversion trusts the indices.
        except MemoryError:
            raise
        except Exception as error:  # SciPy passes on whatever NumPy, zipfile or zlib raised.
            raise self._invalid(str(error)) from error
        return scipy.sparse.csr_array(as_csr(matrix))

    def _invalid(self, problem: str) -> FormatError:
        return FormatError(f"{self.path} is not a valid matrix: {problem}")


class CsrWriter:
    """Appends dense rows to a CSR matrix in an npz file, which `scipy.sparse.load_npz` reads."""

    def __init__(self, npz: NpzWriter, shape: tuple[int, int], dtype: np.dtype[Any]) -> None:
        self._npz = npz
        self._entries = 0
        npz.add("format", b"csr")
        npz.add("shape", shape)
        npz.add("_is_array", True)
        npz.extend("indptr", np.zeros(1, np.int64))
        npz.extend("indices", np.zeros(0, np.int32 if shape[1] < 2**31 else np.int64))
        npz.extend("data", np.zeros(0, dtype))

    def write(self, rows: NDArray[Any]) -> None:
        matrix = scipy.sparse.csr_array(rows)
        self._npz.extend("indptr", matrix.indptr[1:].astype(np.int64) + self._entries)
        self._npz.extend("indices", matrix.indices)
        self._npz.extend("data", matrix.data)
        self._entries += matrix.nnz
