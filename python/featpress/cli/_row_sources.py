"""Every kind of source that `featpress index` and `featpress search` read, as rows with ids."""

import dataclasses
import itertools
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, suppress
from pathlib import Path
from typing import Any, override

import numpy as np
from numpy.typing import NDArray

from featpress._arrays import as_numeric
from featpress._row_batches import Rows, stack_rows, translate_row_errors
from featpress._tasks import Advance, map_in_order
from featpress.archive.container import MAGIC
from featpress.archive.reader import Archive
from featpress.cli._index_settings import RowSettings, parse_lbp
from featpress.cli._inputs import (
    Images,
    VectorOptions,
    is_images,
    open_sparse,
)
from featpress.io.formats import detect_format
from featpress.io.projected import CodeSettings, ProjectedFile, is_projected_file, sidecar
from featpress.io.reader import attach_ids, get_chunk_rows
from featpress.io.vectors import read_npy_header, vector_format
from featpress.pipeline.decompression import decompress
from featpress.sources.formats import SOURCE_FORMATS, open_store, read_signature
from featpress.sources.store import Store

type Chunks = Iterator[tuple[Rows, NDArray[Any]]]

_SPARSE_CHUNK_ROWS = 1 << 14
_WORD_FORMATS = ("txt", "vec")  # Their default ids may be words.


@dataclasses.dataclass
class SourceOptions:
    """How to read a source."""

    vectors: VectorOptions
    id_column: str | None
    lbp: dict[str, Any] | None  # None rejects images
    threads: int


class RowSource(ABC):
    """The `row_count` rows at `path`, which derive from `files` and can be read repeatedly."""

    path: Path
    files: Sequence[Path]
    row_count: int
    settings: RowSettings
    may_be_non_numeric = False  # True if the rows could be bit strings or token ids
    non_numeric_reason: str | None = None  # set if the format says that they are
    code_size: int | None = None  # set if the rows are decoded from codes of this many bytes

    @abstractmethod
    def chunks(self) -> Chunks:
        """All rows in order, with ids as an int64 array or an object array of str."""

    def name_row(self, row: int) -> str:
        """The location of row number `row` in the source's own terms, for error messages."""
        return f"row {row}"

    def translate_errors(
        self, row_indices: Sequence[int] | NDArray[Any]
    ) -> AbstractContextManager[None]:
        """Make errors about an array of this source's `row_indices` name the source's rows."""
        return translate_row_errors(self.path, self.name_row, row_indices)

    def read_rows(self, row_indices: NDArray[np.int64], advance: Advance) -> Rows:
        """The rows at the ascending `row_indices`. `advance` counts up to `row_count`."""
        parts, start = [], 0
        for rows, ids in self.chunks():
            first, last = row_indices.searchsorted([start, start + len(ids)])
            parts.append(rows[row_indices[first:last] - start])
            start += len(ids)
            advance(len(ids))
        return stack_rows(parts)

    def find_rows(self, requested_ids: NDArray[Any]) -> tuple[Rows, NDArray[Any]]:
        """The rows whose ids are among the ascending `requested_ids`, and those ids."""
        parts, found_ids = [], []
        for rows, ids in self.chunks():
            is_requested = _mark_members(ids, requested_ids)
            parts.append(rows[is_requested])
            found_ids.append(ids[is_requested])
        return stack_rows(parts), np.concatenate(found_ids)


class _StoreRows(RowSource):
    """A dense file, or a directory of shards."""

    may_be_non_numeric = True

    def __init__(self, path: Path, store: Store, id_column: str | None) -> None:
        self._store = store
        self.path, self.files, self.row_count = path, (path, *store.files), store.searched_row_count
        self.settings = RowSettings(store.layout.columns, id_column=id_column)
        self.non_numeric_reason = store.non_numeric_reason

    @override
    def chunks(self) -> Chunks:
        for rows, ids in self._store.chunks_with_ids(self.settings.id_column):
            yield as_numeric(rows, str(self.path)), ids  # Widens bfloat16.
        self._store.check_unchanged()

    @override
    def name_row(self, row: int) -> str:
        return self._store.name_row(row)


class _ArchiveRows(RowSource):
    """The decoded rows of an archive. Ids are its row numbers."""

    def __init__(self, path: Path, archive: Archive) -> None:
        self._archive = archive
        self.path, self.files = path, (path,)
        self.row_count = len(archive) - archive._manifest.unsearched_rows
        self.settings = RowSettings(archive.shape[1])
        self.may_be_non_numeric = not archive.step

    @override
    def chunks(self) -> Chunks:
        with closing(self._archive._read_chunks(self.row_count)) as chunks:
            widened = (as_numeric(rows, str(self.path)) for rows in chunks)
            yield from attach_ids(widened, range(self.row_count))

    @override
    def find_rows(self, requested_ids: NDArray[Any]) -> tuple[Rows, NDArray[Any]]:
        if requested_ids.dtype == object:
            return self._archive[:0], requested_ids[:0]
        ids = requested_ids[(requested_ids >= 0) & (requested_ids < self.row_count)]
        return self._archive[ids], ids


class _SparseRows(RowSource):
    """A sparse npz or svmlight file. Ids are row numbers."""

    def __init__(self, path: Path, file: Any) -> None:
        self._file = file
        self.path, self.files, self.row_count = path, (path,), file.shape[0]
        self.settings = RowSettings(file.shape[1], index_base=getattr(file, "index_base", None))

    @override
    def chunks(self) -> Chunks:
        start = 0
        for rows in self._file.chunks(_SPARSE_CHUNK_ROWS):
            yield rows, np.arange(start, start := start + rows.shape[0])


class _ImageRows(RowSource):
    """The LBP histograms of images. Ids are their paths within the directory."""

    def __init__(self, path: Path, images: Images, threads: int) -> None:
        self._images, self._threads = images, threads
        self._ids = images.annotations["files"].astype(object)
        self.path, self.files, self.row_count = path, images.sources, images.shape[0]
        self.settings = RowSettings(images.shape[1], lbp=parse_lbp(images.facts["lbp"]))  # type: ignore[arg-type]

    @override
    def chunks(self) -> Chunks:
        return self._read_chunks(np.arange(self.row_count))

    @override
    def name_row(self, row: int) -> str:
        return self._images.name_row(row)

    @override
    def read_rows(self, row_indices: NDArray[np.int64], advance: Advance) -> Rows:
        parts = []
        for rows, _ in self._read_chunks(row_indices):
            parts.append(rows)
            advance(len(rows) * self.row_count // len(row_indices))
        return stack_rows(parts) if parts else np.empty((0, self.settings.n_features))

    @override
    def find_rows(self, requested_ids: NDArray[Any]) -> tuple[Rows, NDArray[Any]]:
        row_indices = np.flatnonzero(_mark_members(self._ids, requested_ids))
        return self.read_rows(row_indices, lambda _: None), self._ids[row_indices]

    def _read_chunks(self, row_indices: NDArray[np.int64]) -> Chunks:
        histograms = map_in_order(self._images.compute_histogram, row_indices, self._threads)
        step = min(get_chunk_rows(self.settings.n_features, np.dtype(np.float32)), 256)
        batches = itertools.batched(histograms, step, strict=False)
        chunks = (np.array(batch, np.float32) for batch in batches)
        return attach_ids(chunks, self._ids[row_indices])


class _ProjectedRows(RowSource):
    """An output of `featpress project`. Ids are its file names, or its source's row numbers."""

    def __init__(self, path: Path, file: ProjectedFile, threads: int) -> None:
        self._file, self._threads = file, threads
        self.path, self.files, self.row_count = path, (path, sidecar(path)), file.shape[0]
        stored = file.settings
        self._quantizer = stored.create_quantizer() if isinstance(stored, CodeSettings) else None
        self.code_size = self._quantizer.bytes_per_vector if self._quantizer else None
        # Codes that keep every dimension decode to the rows themselves.
        is_projected = not self._quantizer or stored.n_components < stored.n_features
        projection = stored.projection() if is_projected else None
        self.settings = RowSettings(
            stored.n_features, projection, parse_lbp(stored.lbp), stored.index_base
        )

    @override
    def chunks(self) -> Chunks:
        annotations = self._file.annotations
        ids = annotations.get("source_rows", range(self.row_count))
        if "files" in annotations:
            ids = annotations["files"].astype(object)
        step = get_chunk_rows(self.settings.column_count, np.dtype(np.float32))
        return attach_ids(itertools.starmap(self._decode, self._file.chunks(step)), ids)

    def _decode(self, rows: NDArray[Any], scales: NDArray[Any] | None) -> Rows:
        if self._quantizer and not self.settings.projection:
            return self._quantizer.decode(rows, threads=self._threads)
        if self._quantizer:
            rows = self._quantizer.decode_projected(rows, threads=self._threads)
        return (rows if scales is None else rows * scales[:, None]) * self.settings.scale


def open_rows(path: Path, options: SourceOptions, stack: ExitStack) -> RowSource:
    """Open `path`, until `stack` is closed."""
    vectors, id_column = options.vectors, options.id_column
    source: RowSource
    if is_images(path):
        if options.lbp is None:
            raise ValueError(
                f"{path} holds images, and the index has no LBP settings; give those that made its "
                "histograms: --points, --radius, --mapping, --grid, --normalize and --sqrt"
            )
        source = _ImageRows(path, Images(path, options.lbp), options.threads)
    elif is_projected_file(path):
        source = _ProjectedRows(path, stack.enter_context(ProjectedFile(path)), options.threads)
    elif not detect_format(path) and read_signature(path).startswith(MAGIC):
        archive = stack.enter_context(Archive(path, threads=options.threads))
        if id_column is not None or archive.info.format in _WORD_FORMATS:
            restored = _restore_source(archive, options.threads, stack)
            store = stack.enter_context(open_store(restored, vectors.column, vectors.dtype))
            return _StoreRows(path, store, id_column)
        source = _ArchiveRows(path, archive)
    elif (file := open_sparse(path, vectors, stack)) is not None:
        source = _SparseRows(path, file)
    elif _is_single_row(path):
        source = _StoreRows(path, open_store(np.load(path, mmap_mode="r")[None]), None)
    else:
        store = stack.enter_context(open_store(path, vectors.column, vectors.dtype))
        return _StoreRows(path, store, id_column)
    if id_column is not None:
        raise ValueError(f"{path} has no id column named {id_column!r}; it is not a table")
    if vectors.column is not None or vectors.dtype is not None:
        raise ValueError(
            f"{path} is not a dense vector file, so it takes no column or dtype option"
        )
    return source


def _is_single_row(path: Path) -> bool:
    """True for an npy file of one dimension, as a single query is often saved."""
    if vector_format(path) != "npy" or not path.is_file():
        return False
    with suppress(ValueError), path.open("rb") as file:  # `open_store` reports a corrupt file.
        return len(read_npy_header(file)[0]) == 1
    return False


def _restore_source(archive: Archive, threads: int, stack: ExitStack) -> Path:
    """Decompress `archive` to a private temporary directory, where its ids can be read."""
    format = SOURCE_FORMATS.get(archive.info.format)
    suffixes = format.file_format.suffixes[:1] if format else ()
    directory = stack.enter_context(tempfile.TemporaryDirectory(prefix="featpress-"))
    restored = Path(directory, "".join(("source", *suffixes)))
    decompress(archive.path, restored, threads=threads)
    return restored


def _mark_members(ids: NDArray[Any], sorted_ids: NDArray[Any]) -> NDArray[np.bool_]:
    """`numpy.isin`, which takes quadratic time on object arrays."""
    if (ids.dtype == object) != (sorted_ids.dtype == object):
        return np.zeros(len(ids), bool)
    return np.asarray(sorted_ids.take(sorted_ids.searchsorted(ids), mode="clip") == ids)
