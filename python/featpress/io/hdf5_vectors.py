"""The vectors of an HDF5 file: hloc's groups, one dataset per image, or one matrix."""

import math
import os
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from featpress.io import hdf5
from featpress.io.hdf5 import h5g, h5py
from featpress.io.reader import (
    Chunks,
    VectorReader,
    as_native,
    make_changed_error,
    make_missing_error,
    name_image_row,
    select_column,
)

_LOCAL, _GLOBAL = "descriptors", "global_descriptor"
_IMAGE_DATASETS = (_LOCAL, "keypoints", _GLOBAL)
_IMAGE_SUFFIX = re.compile(r"\.(jpe?g|png|tiff?|bmp|webp|p[gp]m|heic|avif)$", re.IGNORECASE)
_MIN_UNNAMED_IMAGES = 8  # this many matrices of one width are images, whatever their names
_MAX_AXIS_VOTES = 64
_MAX_LINK_DEPTH = 16  # HDF5 follows no longer chain.


class Dataset(NamedTuple):
    """A dataset of real numbers. `offset` locates its values if they are stored as NumPy's are."""

    path: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    offset: int | None

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


class Hdf5Reader(VectorReader):
    """An open HDF5 file. `column` is a dataset's path, or a pattern for one dataset per image.

    In hloc's layout it may be "descriptors" or "global_descriptor". The rows are those of
    `datasets`, in which they lie as `storage` says: "rows", "columns" or one "row" each. For a file
    of images, `counts` has each one's rows. `aliases` maps the paths of links to their targets.
    """

    def __init__(self, path: Path, column: str | None, dtype: DTypeLike | None) -> None:
        super().__init__(path)
        with hdf5.translate_errors(path):
            try:
                self.file = hdf5.open_file(path, "r")
            except BlockingIOError as error:
                raise BlockingIOError(f"{path} is open for writing in another program") from error
        self.images: dict[str, None] = {}  # an ordered set of names
        self.links: list[hdf5.Link] = []  # in the order of `walk_links`
        self.aliases: dict[str, str] = {}
        self.counts: dict[str, int] = {}
        self.storage = "rows"
        self.descriptor_storage = "columns"  # that of hloc's local descriptors, coded or not
        self.learn: Dataset | None = None  # VIBE's second set of rows
        try:
            if self.file.userblock_size:
                raise ValueError(
                    f"{path} is an HDF5 file with a user block, which would not survive a copy"
                )
            with hdf5.translate_errors(path):
                self.datasets = self._select_datasets(self._scan_datasets(), column)
        except BaseException:
            self.close()
            raise
        shapes = [hdf5.get_row_shape(self.storage, dataset.shape) for dataset in self.datasets]
        self.shape = (sum(shape[0] for shape in shapes), shapes[0][1] if shapes else 0)
        self.dtype = self.datasets[0].dtype if shapes else np.dtype(np.float32)
        if self.images:
            self.counts = {
                self.get_image_name(dataset.path): shape[0]
                for dataset, shape in zip(self.datasets, shapes, strict=True)
            }

    def close(self) -> None:
        self.file.close()

    def name_row(self, row: int) -> str:
        return name_image_row(self.counts, row) if self.counts else super().name_row(row)

    def get_image_name(self, path: str) -> str:
        """The image that the dataset at `path` belongs to."""
        return path.rpartition("/")[0] if self.format == "hloc" else path

    def resolve_alias(self, path: str) -> str:
        """The first path of the object that `path` links to."""
        for _ in range(_MAX_LINK_DEPTH):
            path = self.aliases.get(path, path)
        return path

    def read_images(self) -> Chunks:
        """The rows of each image in `counts`, as one array per image."""
        with hdf5.translate_errors(self.path):
            for dataset in self.datasets:
                values = self._read_values(dataset)
                rows = values.T if self.storage == "columns" else values
                yield as_native(rows.reshape(-1, self.shape[1]))

    def read_matrix(self, dataset: Dataset) -> Chunks:
        """The rows of an (N, D) dataset."""
        with hdf5.translate_errors(self.path):
            identifier = self._open_dataset(dataset)
            row_count, n_features = dataset.shape
            step = max(1, hdf5.SLAB_BYTES // (n_features * dataset.dtype.itemsize))
            for start in range(0, row_count, step):
                slab = (slice(start, min(start + step, row_count)),)
                yield as_native(hdf5.read_slab(identifier, dataset.shape, dataset.dtype, slab))

    def _read_chunks(self) -> Chunks:
        if self.images:
            return self.read_images()
        return (rows for dataset in self.datasets for rows in self.read_matrix(dataset))

    def _read_ids(self, id_column: str) -> NDArray[Any]:
        with hdf5.translate_errors(self.path):
            if isinstance(dataset := self.file.get(id_column), h5py.Dataset):
                return np.asarray(dataset[()])
            raise make_missing_error(self.path, "id dataset", id_column, self.file)

    def _open_dataset(self, dataset: Dataset) -> Any:
        identifier = h5py.h5d.open(self.file.id, hdf5.encode_name(dataset.path))
        if identifier.shape != dataset.shape:
            raise make_changed_error(self.path)
        return identifier

    def _read_values(self, dataset: Dataset) -> NDArray[Any]:
        if dataset.offset is None or dataset.nbytes > hdf5.MAX_CHUNK_BYTES:
            return hdf5.read_slab(self._open_dataset(dataset), dataset.shape, dataset.dtype)
        # Opening a small dataset takes ten times as long as reading it.
        data = os.pread(self.file.id.get_vfd_handle(), dataset.nbytes, dataset.offset)
        if len(data) != dataset.nbytes:
            raise make_changed_error(self.path)
        return np.frombuffer(data, dataset.dtype).reshape(dataset.shape)

    def _scan_datasets(self) -> list[Dataset]:
        """The datasets that could be vectors. Also finds images, aliases and external files."""
        datasets = []
        distinct_links: dict[hdf5.Link, hdf5.Link] = {}  # Images share their datasets' entries.
        for parent, path, link in hdf5.walk_links(self.file):
            self.links.append(distinct_links.setdefault(link, link))
            if link.kind not in (h5g.DATASET, h5g.LINK):
                continue
            group, _, name = path.rpartition("/")
            if group and name in _IMAGE_DATASETS:
                self.images[group] = None
            if link.kind == h5g.LINK:
                target = hdf5.decode_name(parent.links.get_val(link.name))
                target = posixpath.normpath(posixpath.join("/", group, target))
                self.aliases[path] = target.lstrip("/")
            elif link.same_as is not None:
                self.aliases[path] = link.same_as
            elif dataset := self._describe_dataset(h5py.h5d.open(parent, link.name), path):
                datasets.append(dataset)
        return datasets

    def _describe_dataset(self, identifier: Any, path: str) -> Dataset | None:
        offset = identifier.get_offset()
        if offset is None:
            for data_file in hdf5.find_data_files(identifier):
                self.track_file(data_file)
        group, _, name = path.rpartition("/")
        if group and name in ("keypoints", "scores", "image_size"):
            return None
        shape = identifier.shape
        if shape is None or not (len(shape) == 2 or name == _GLOBAL):
            return None
        file_type = identifier.get_type()
        if file_type.get_class() not in (h5py.h5t.INTEGER, h5py.h5t.FLOAT, h5py.h5t.ENUM):
            return None
        dtype = file_type.dtype
        if dtype.metadata:
            return None
        is_plain = file_type.equal(hdf5.get_memory_type(dtype))
        return Dataset(path, shape, dtype, offset if is_plain else None)

    def _select_datasets(self, datasets: list[Dataset], column: str | None) -> list[Dataset]:
        """The datasets of the rows. Also sets `format`."""
        matrices = {each.path: each for each in datasets if len(each.shape) == 2 and each.shape[1]}
        requested = self.resolve_alias("train" if column is None else column.lstrip("/"))
        if requested in matrices:
            return self._select_matrix(matrices, requested, column)
        if column is None and "size_train" in self.file:
            self.non_numeric_reason = "it holds sparse sets, not dense vectors"
            self.format, self.images = "ann-benchmarks", {}
            return []
        if self.images and column in (None, _LOCAL, _GLOBAL):
            self.format = "hloc"
            return self._select_descriptors(datasets, column)
        pattern = "*" if column is None else column.lstrip("/")
        matching = [each for path, each in matrices.items() if fnmatchcase(path, pattern)]
        if len({(each.shape[1], each.dtype) for each in matching}) == 1 and (
            column is not None or _are_images(self.path, matching)
        ):
            self.format = "hdf5-images"
            self.images = dict.fromkeys(each.path for each in matching)
            return [each for each in matching if each.nbytes]
        dtypes = {path: each.dtype for path, each in matrices.items()}
        selected = select_column(self.path, "dataset", dtypes, column)
        return self._select_matrix(matrices, selected, column)

    def _select_matrix(
        self, matrices: dict[str, Dataset], path: str, column: str | None
    ) -> list[Dataset]:
        selected = matrices[path]
        is_benchmark = self.resolve_alias("train") in matrices
        self.format, self.images = "ann-benchmarks" if is_benchmark else "hdf5", {}
        if "hamming" in str(self.file.attrs.get("distance")):
            self.non_numeric_reason = "its distance is Hamming, so its rows are bit strings"
        learn = matrices.get("learn")
        if is_benchmark and column is None and learn and learn is not selected:
            is_compatible = (learn.shape[1], learn.dtype) == (selected.shape[1], selected.dtype)
            self.learn = learn if is_compatible else None
        return [selected]

    def _select_descriptors(self, datasets: list[Dataset], column: str | None) -> list[Dataset]:
        """The kind of descriptor (storage, width and type) with the most bytes."""
        local = [each for each in datasets if each.path.endswith(f"/{_LOCAL}")]
        self.descriptor_storage = self._detect_storage(local)
        kinds: dict[tuple[str, int, np.dtype[Any]], list[Dataset]] = defaultdict(list)
        for dataset in datasets:
            group, _, name = dataset.path.rpartition("/")
            if group and name in (_LOCAL, _GLOBAL) and column in (None, name) and dataset.nbytes:
                storage = "row" if name == _GLOBAL else self.descriptor_storage
                kinds[storage, hdf5.get_row_shape(storage, dataset.shape)[1], dataset.dtype].append(
                    dataset
                )
        if not kinds:
            if column is not None:
                raise ValueError(f"{self.path} has no image with values in {column!r}")
            return []
        kind = max(kinds, key=lambda kind: sum(dataset.nbytes for dataset in kinds[kind]))
        self.storage = kind[0]
        return kinds[kind]

    def _detect_storage(self, datasets: list[Dataset]) -> str:
        """The storage of the file's local descriptors: "columns" for (D, N), "rows" for (N, D).

        The evidence, in order: keypoint counts, a constant norm, and a constant length.
        """
        largest = max(datasets, key=lambda dataset: dataset.nbytes, default=None)
        if largest is None or not largest.nbytes:
            return "columns"
        row_axis = self._find_keypoint_axis(datasets)
        if row_axis is None:
            values = self._read_values(largest)
            row_axis = _find_only_true(map(_has_constant_norm, (values, values.T)))
        if row_axis is None:
            lengths = zip(*(dataset.shape for dataset in datasets), strict=True)
            row_axis = _find_only_true(len(set(axis_lengths)) > 1 for axis_lengths in lengths)
        if row_axis is None:
            raise ValueError(
                f"{self.path}: the axis of its descriptors is ambiguous: {largest.path!r} has "
                f"shape {largest.shape}, which could be (D, N) or (N, D). Add a keypoints dataset, "
                "with one row per descriptor, to an image whose N differs from D"
            )
        return ("rows", "columns")[row_axis]

    def _find_keypoint_axis(self, datasets: list[Dataset]) -> int | None:
        votes: Counter[int] = Counter()
        for dataset in datasets:
            path = self.resolve_alias(f"{self.get_image_name(dataset.path)}/keypoints")
            keypoints = self.file.get(hdf5.encode_name(path))
            if shape := getattr(keypoints, "shape", None):
                axis = _find_only_true(length == shape[0] for length in dataset.shape)
                votes.update([] if axis is None else [axis])
            if votes.total() == _MAX_AXIS_VOTES:
                break
        return _find_only_true((votes[0] > votes[1], votes[1] > votes[0]))


def _find_only_true(conditions: Iterable[bool]) -> int | None:
    """The index of the true condition, if exactly one is true."""
    indices = [index for index, condition in enumerate(conditions) if condition]
    return indices[0] if len(indices) == 1 else None


def _has_constant_norm(rows: NDArray[Any]) -> bool:
    """True if the rows are normalized, as opposed to having similar norms by chance."""
    with np.errstate(all="ignore"):
        norms = np.sqrt(np.square(rows, dtype=np.float64).sum(axis=1))
        norms = norms[norms > 0]
        if not norms.size:
            return False
        # Unit length needs no second row as evidence.
        expected = norms.mean() if len(norms) >= 8 else 1.0
        return bool(np.abs(norms / expected - 1).max() < 0.01)


def _are_images(path: Path, matrices: list[Dataset]) -> bool:
    """True if matrices of one width are one per image, and not alternative sets of vectors."""
    names = [matrix.path for matrix in matrices]
    is_numbered = all(re.search(r"\d", name) for name in names)
    return (
        all(map(_IMAGE_SUFFIX.search, names))
        or (len(names) > 1 and "descriptors" in path.name.lower())
        or len(names) >= _MIN_UNNAMED_IMAGES
        or (is_numbered and len({matrix.shape for matrix in matrices}) > 1)
    )
