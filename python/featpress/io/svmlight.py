"""svmlight (LIBSVM) text files, read a batch of lines at a time."""

import bz2
import gzip
import lzma
import re
import warnings
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from featpress._core import FormatError
from featpress._files import StrPath, check_not_lfs_pointer

type Line = tuple[int, str]  # Its number in the file, and its text without the comment.

_CHUNK_CHARACTERS = 4 << 20
_OPENERS: dict[str, Callable[..., IO[str]]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
# A multi-label row lists its labels with commas, and may have none.
_START = re.compile(r"(?:(?P<label>[^\s:]+)(?:\s+|$))?(?:qid:(?P<qid>[^\s:]+)(?:\s+|$))?")
_PAIRS = re.compile(r"(?:\+?\d++:[-+.0-9A-Za-z]++\s*+)*+", re.ASCII)
# The counts of rows, columns and optionally labels. No row has a second token without a colon.
_COUNT_HEADER = re.compile(r"(?P<row_count>\d{1,18})(?:\s+\d+){1,2}", re.ASCII)


class SvmlightFile:
    """An svmlight file with rows of `n_features` columns, plain or in gz, bz2 or xz.

    The format stores neither its width nor whether columns count from 0 or 1, and guessing either
    from the rows at hand would project two files of one data set differently. So the width must be
    given, and so must `index_base` unless a column 0 or a column `n_features` settles it.
    Columns may be in any order, and a first line of counts is checked against the number of rows.
    """

    dtype = np.dtype(np.float64)

    def __init__(self, path: StrPath, n_features: int, index_base: int | None = None) -> None:
        self.path = Path(path)
        check_not_lfs_pointer(path)
        self._declared_row_count: int | None = None
        labels, query_ids, has_values = [], [], False
        for lines in self._batches():
            starts = [self._start(line) for line in lines]
            has_values = has_values or any(start.end() < len(start.string) for start in starts)
            labels.append(_as_labels([start["label"] or "" for start in starts]))
            query_ids.append(np.array([start["qid"] for start in starts if start["qid"]], "T"))
        if not labels:
            raise FormatError(f"{self.path} has no rows")
        if not has_values:  # A line of CSV would pass as a row of zeros with many labels.
            raise FormatError(f"{self.path} is not svmlight: it has no column:value pairs")
        if any(part.dtype.kind == "U" for part in labels):
            labels = [_as_text(part) for part in labels]
        # One entry for each row: labels as numbers or, for multi-label rows, as text.
        self.annotations: dict[str, NDArray[Any]] = {"labels": np.concatenate(labels)}
        self.shape = (len(self.annotations["labels"]), n_features)
        if self._declared_row_count not in (None, self.shape[0]):
            raise FormatError(
                f"{self.path} has {self.shape[0]} rows, but its header declares "
                f"{self._declared_row_count}"
            )
        if (with_ids := sum(map(len, query_ids))) == self.shape[0]:
            self.annotations["query_ids"] = _as_query_ids(np.concatenate(query_ids))
        elif with_ids:
            warnings.warn(f"only some rows of {self.path} have a qid; none is kept", stacklevel=1)
        self.index_base = self._find_base() if index_base is None else index_base

    def chunks(self, rows: int) -> Iterator[scipy.sparse.csr_array[Any]]:
        """The matrix in order, at most `rows` at a time."""
        width = self.shape[1]
        for lines in self._batches(rows):
            offsets, columns, values = self._parse(lines)
            indices = columns - self.index_base
            is_invalid = (indices < 0) | (indices >= width) | ~np.isfinite(values)
            if is_invalid.any():
                entry = is_invalid.argmax()
                raise self._invalid(
                    lines[np.searchsorted(offsets, entry, "right") - 1],
                    f"it has {columns[entry]}:{values[entry]:g}, but values must be "
                    f"finite and columns run from {self.index_base} to "
                    f"{width - 1 + self.index_base} (see --features and --index-base)",
                )
            matrix = scipy.sparse.csr_array((values, indices, offsets.copy()), (len(lines), width))
            matrix.sum_duplicates()  # Also sorts the columns of each row.
            if matrix.nnz < len(values):
                row_index = (np.diff(matrix.indptr) < np.diff(offsets)).argmax()
                raise self._invalid(lines[row_index], "it has a column more than once")
            yield matrix

    def _batches(self, rows: int = 1 << 16) -> Iterator[list[Line]]:
        opener = _OPENERS.get(self.path.suffix.lower(), open)
        batch: list[Line] = []
        size, is_first = 0, True
        # Only comments may hold anything but ASCII; elsewhere a replaced byte fails to parse.
        with opener(self.path, "rt", encoding="utf-8-sig", errors="replace") as file:
            try:
                for number, line in enumerate(file, 1):
                    if not (text := line.partition("#")[0].strip()):
                        continue
                    if is_first and (header := _COUNT_HEADER.fullmatch(text)):
                        self._declared_row_count = int(header["row_count"])
                    else:
                        batch.append((number, text))
                    size, is_first = size + len(text), False
                    if len(batch) == rows or size >= _CHUNK_CHARACTERS:
                        yield batch
                        batch, size = [], 0
            except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
                raise FormatError(f"{self.path} cannot be read: {error}") from error
        if batch:
            yield batch

    def _start(self, line: Line) -> re.Match[str]:
        start = _START.match(line[1])
        assert start  # Every part of the pattern is optional.
        try:
            for label in (start["label"] or "0").split(","):
                float(label)
        except ValueError:
            raise self._invalid(line, f"its label {start['label'][:40]!r} is no number") from None
        return start

    def _parse(self, lines: list[Line]) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
        """The row offsets, columns and values of `lines`, in the file's order."""
        texts = [line[1][self._start(line).end() :] for line in lines]
        offsets = np.cumsum([0, *(text.count(":") for text in texts)])
        text = " ".join(texts)
        try:
            tokens = text.replace(":", " ").split()
            if not _PAIRS.fullmatch(text.lstrip()):
                raise ValueError(f"got {text[:40]!r}")
            return offsets, np.array(tokens[::2], np.int64), np.array(tokens[1::2], np.float64)
        except (ValueError, OverflowError) as error:
            if len(lines) > 1:  # Bisect to find the line.
                self._parse(lines[: len(lines) // 2])
                self._parse(lines[len(lines) // 2 :])
            problem = f"expected column:value pairs ({str(error)[:100]})"
            raise self._invalid(lines[0], problem) from error

    def _find_base(self) -> int:
        for lines in self._batches():
            columns = self._parse(lines)[1]
            if (columns == 0).any():
                return 0
            if (columns >= self.shape[1]).any():
                return 1
        raise ValueError(
            f"{self.path} does not show whether its columns count from 0 (as scikit-learn writes "
            "them) or from 1 (as LIBSVM does); say which with --index-base"
        )

    def _invalid(self, line: Line, problem: str) -> FormatError:
        return FormatError(f"{self.path}, line {line[0]}, is not valid svmlight: {problem}")


def _as_labels(texts: list[str]) -> NDArray[Any]:
    single = all(text and "," not in text for text in texts)
    return np.array([float(text) for text in texts] if single else texts)


def _as_query_ids(texts: NDArray[Any]) -> NDArray[Any]:
    """The ids in the first integer dtype that holds them all, or else as text."""
    for dtype in (np.int64, np.uint64):
        with suppress(ValueError, OverflowError):
            return texts.astype(dtype)
    return np.array(texts.tolist())


def _as_text(labels: NDArray[Any]) -> NDArray[Any]:
    return labels if labels.dtype.kind == "U" else np.array([f"{label:.17g}" for label in labels])
