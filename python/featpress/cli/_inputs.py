"""Images and files of vectors, as `featpress project` and `featpress index` read them."""

import dataclasses
import functools
import itertools
import warnings
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from featpress._arrays import as_csr, as_numeric
from featpress.io.formats import FILE_FORMATS, detect_format, open_vectors
from featpress.io.images import IMAGE_SUFFIXES, list_images, read_image
from featpress.io.npz import is_npz, is_sparse_npz
from featpress.io.projected import Settings
from featpress.io.reader import VectorReader
from featpress.lbp import LBP
from featpress.projection import OrthoProjection

_CHUNK_ENTRIES = 1 << 18  # Of input or output at a time, so that both stay in the cache.
_FORTRAN_ENTRIES = 1 << 24  # A chunk of a file stored by columns costs a seek for each column.
_IMAGE_BATCH = 16  # Images that a thread takes at a time.


@dataclasses.dataclass
class Job:
    """How to project."""

    settings: Settings
    projection: OrthoProjection
    dtype: np.dtype[Any]
    threads: int


@dataclasses.dataclass
class VectorOptions:
    """The command's options that say how to read a file of vectors."""

    column: str | None
    dtype: str | None
    n_features: int | None
    index_base: int | None
    is_text_svmlight: bool  # A .txt file is svmlight, and not dense text.


class Images:
    """An image, or the images under a directory, as LBP histograms."""

    dtype = np.dtype(np.float32)

    def __init__(self, source: Path, lbp_options: dict[str, Any]) -> None:
        root = source if source.is_dir() else source.parent
        self.paths, skipped = list_images(source) if source.is_dir() else ([source], [])
        if not self.paths:
            raise ValueError(f"there are no images under {source}")
        if skipped:
            listed = ", ".join(str(path.relative_to(root)) for path in skipped[:5])
            more = f" and {len(skipped) - 5} more" if len(skipped) > 5 else ""
            warnings.warn(f"skipped hidden and non-image files: {listed}{more}", stacklevel=1)
        self._lbp = LBP(**lbp_options)
        self.shape = (len(self.paths), self._lbp.n_features)
        names = [path.relative_to(root).as_posix() for path in self.paths]
        self.annotations = {"files": np.array(names)}
        # A private directory hides its images, whatever their own modes.
        directories = {source / parent for name in names for parent in Path(name).parents}
        self.sources = (*self.paths, *(directories if source.is_dir() else ()))
        counts = not (lbp_options["normalize"] or lbp_options["sqrt"])
        self.facts = {"lbp": self._lbp.settings, "nonnegative": True, "integer": counts}

    def name_row(self, row: int) -> str:
        """The image of row number `row`, for error messages."""
        return f"image {self.paths[row]}"

    def compute_histogram(self, row: int) -> NDArray[Any]:
        """The histogram of image number `row`."""
        image = read_image(self.paths[row])
        try:
            return self._lbp.histogram(image, threads=1)
        except ValueError as error:
            raise ValueError(f"{self.paths[row]}: {error}") from error

    def project(self, job: Job) -> Iterator[NDArray[Any]]:
        # Decoding takes longer than projecting, so the threads share out the files.
        with ThreadPoolExecutor(job.threads) as pool:
            batches = itertools.batched(self.paths, _IMAGE_BATCH, strict=False)
            task = functools.partial(self._project_batch, job)
            yield from pool.map(task, batches, buffersize=2 * job.threads)

    def _project_batch(self, job: Job, paths: tuple[Path, ...]) -> NDArray[Any]:
        return np.array([self._project_one(job, path) for path in paths])

    def _project_one(self, job: Job, path: Path) -> NDArray[Any]:
        image = read_image(path)
        try:
            if job.dtype != np.float64:
                return self._lbp.project(image, job.projection, threads=1)
            histogram = self._lbp.histogram(image, threads=1).astype(np.float64)
            return job.projection.transform(histogram, threads=1)
        except ValueError as error:
            raise ValueError(f"{path}: {error}") from error


class Vectors:
    """The rows of a dense or sparse file, or of a directory of shards."""

    def __init__(self, source: Path, options: VectorOptions, stack: ExitStack) -> None:
        self._source = source
        self.sources: tuple[Path, ...] = (source,)
        self.annotations: dict[str, NDArray[Any]] = {}
        self.facts: dict[str, Any] = {"nonnegative": True, "integer": True}  # Until disproved.
        self._file: Any = open_sparse(source, options, stack)
        if self._file is None:
            self._file = stack.enter_context(open_vectors(source, options.column, options.dtype))
            self.sources = tuple(self._file.files)
            if self._file.count_source_rows() != len(self._file):  # Null rows have no output.
                row_numbers = (numbers for _, numbers in self._file.chunks_with_ids())
                self.annotations["source_rows"] = np.concatenate([np.empty(0, int), *row_numbers])
        elif not is_npz(source):
            self.annotations = self._file.annotations
            self.facts["index_base"] = self._file.index_base
        self.shape: tuple[int, int] = self._file.shape
        self.dtype: np.dtype[Any] = self._file.dtype

    def project(self, job: Job) -> Iterator[NDArray[Any]]:
        dense = isinstance(self._file, VectorReader)
        width = self.shape[1] if dense else job.settings.n_components
        rows = max(1, _CHUNK_ENTRIES * job.threads // width)
        if job.settings.method == "haar":
            rows = max(rows, 256)  # Each chunk costs a pass over the whole matrix.
        if dense and self._file.fortran:
            rows = max(rows, min(_FORTRAN_ENTRIES // width, 1024))
        start = 0
        for chunk in self._file.chunks(rows):
            chunk = as_numeric(chunk, str(self._source)) if dense else chunk  # Widens bfloat16.
            _note_facts(chunk if isinstance(chunk, np.ndarray) else chunk.data, job.settings)
            yield self._project_chunk(job, chunk, start)
            start += chunk.shape[0]
        if dense:
            self._file.check_unchanged()

    def _project_chunk(self, job: Job, chunk: Any, start: int) -> NDArray[Any]:
        if job.dtype == np.float64:
            chunk = chunk if isinstance(chunk, np.ndarray) else as_csr(chunk)
            chunk = chunk.astype(np.float64, copy=False)
        try:
            vectors = job.projection.transform(chunk, threads=job.threads)
        except ValueError:
            for row in range(chunk.shape[0]):  # The error counts rows from the chunk's start.
                try:
                    job.projection.transform(chunk[row : row + 1], threads=1)
                except ValueError:
                    problem = "has NaN, infinity or values too large to project"
                    raise ValueError(
                        f"{self._source}: {self.name_row(start + row)} {problem}"
                    ) from None
            raise
        if vectors.dtype == np.float64 and job.dtype == np.float32:
            peaks, limits = np.abs(vectors).max(axis=1), np.finfo(np.float32)
            lost = (peaks > limits.max) | ((peaks > 0) & (peaks < limits.tiny / limits.eps))
            if lost.any():
                row_name = self.name_row(start + int(lost.argmax()))
                raise ValueError(f"{self._source}: {row_name} is beyond the range of float32")
        return vectors

    def name_row(self, row: int) -> str:
        """The location of row number `row` in the source's own terms, for error messages."""
        return self._file.name_row(row) if isinstance(self._file, VectorReader) else f"row {row}"


def open_sparse(source: Path, options: VectorOptions, stack: ExitStack) -> Any:
    """`source` as an `NpzMatrix` or an `SvmlightFile`, or None if it is dense."""
    if is_npz(source) and is_sparse_npz(source):
        from featpress.io.sparse import NpzMatrix

        return stack.enter_context(closing(NpzMatrix(source)))
    is_svmlight = options.is_text_svmlight and source.suffix.lower() == ".txt"
    if not is_svmlight and detect_format(source) is not None:
        return None
    if not options.n_features:
        raise ValueError(
            f"{source} is not a directory, an image, a sparse npz or a dense file "
            f"({', '.join(FILE_FORMATS)}). If it is svmlight, which does not store its width, "
            "give that with --features"
        )
    from featpress.io.svmlight import SvmlightFile

    return SvmlightFile(source, options.n_features, options.index_base)


def _note_facts(values: NDArray[Any], settings: Settings) -> None:
    """Clear what `values` disprove of the facts that will help `recover`."""
    if settings.nonnegative and values.dtype.kind in "if":
        settings.nonnegative = bool(values.min(initial=0) >= 0)
    if settings.integer and values.dtype.kind == "f":
        settings.integer = np.array_equal(values, np.rint(values))


def is_images(source: Path) -> bool:
    if source.is_dir():
        return detect_format(source) is None
    return source.suffix.lower() in IMAGE_SUFFIXES
