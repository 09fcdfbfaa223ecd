"""Builds an `ImageIndex` from a directory of images, a COLMAP or hloc store, or its archive."""

import math
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from numpy.typing import NDArray

from featpress._extras import require
from featpress._files import StrPath
from featpress._tasks import Progress, no_progress
from featpress.archive.container import MAGIC
from featpress.archive.reader import Archive
from featpress.image_index import ImageIndex
from featpress.image_index.index import MAX_TRAINING_ROW_COUNT
from featpress.io.colmap import ColmapReader
from featpress.io.formats import FILE_FORMATS, detect_format, open_vectors
from featpress.io.images import list_images, read_image, sift_features
from featpress.sources.formats import read_signature

if TYPE_CHECKING:
    from featpress.io.hdf5_vectors import Hdf5Reader

type Features = tuple[NDArray[Any], NDArray[Any]]  # keypoints and descriptors

_MAX_IMAGE_SIDE = 1280
_MAX_FEATURE_COUNT = 2000
_SOURCE_TYPES = "a directory of images, a COLMAP database, an hloc feature file, or their archive"


@dataclass(frozen=True)
class FeatureSource:
    """An open source: its images' names, a reader of one image's features, and its files."""

    path: Path
    names: list[str]
    read_features: Callable[[str], Features]
    files: list[Path]


def build_image_index(
    source: StrPath, bytes_per_vector: int = 32, seed: int = 0, *, threads: int | None = None
) -> ImageIndex:
    """Fit an `ImageIndex` to a collection of images, and add them all.

    Args:
        source: A directory of images, which get OpenCV's SIFT and are named by their relative
            paths. Or a COLMAP database, an hloc feature file or an archive of either, whose own
            features and names are used.
        bytes_per_vector: The size of a descriptor's code.
        seed: Chooses the training sample.
        threads: By default OMP_NUM_THREADS, else the usable cores.
    """
    with open_features(source) as opened:
        return index_features(opened, bytes_per_vector, seed, threads, no_progress)


def index_features(
    source: FeatureSource, bytes_per_vector: int, seed: int, threads: int | None, progress: Progress
) -> ImageIndex:
    """`build_image_index` for an open source. Only the training sample is held in memory."""
    advance = progress("Reading a training sample", None, "images")
    sample: dict[str, Features] = {}
    row_count = 0
    for position in np.random.default_rng(seed).permutation(len(source.names)).tolist():
        name = source.names[position]
        sample[name] = source.read_features(name)
        row_count += len(sample[name][1])
        advance(1)
        if row_count >= MAX_TRAINING_ROW_COUNT // 2:
            break
    if not row_count:
        raise ValueError(f"{source.path} has no image with local features")
    training_rows = [rows for _, rows in sample.values() if len(rows)]
    if len(shapes := {rows.shape[1:] for rows in training_rows}) > 1:
        raise ValueError(f"{source.path} mixes descriptors of the shapes {sorted(shapes)}")

    progress("Fitting the index", None, "images")
    expected_row_count = math.ceil(row_count * len(source.names) / len(sample))
    index = ImageIndex.fit(
        np.concatenate(training_rows), bytes_per_vector, expected_row_count, seed, threads=threads
    )
    advance = progress("Indexing", len(source.names), "images")
    for name in source.names:
        keypoints, rows = sample.pop(name) if name in sample else source.read_features(name)
        if not len(rows):  # It may still have keypoints, whose descriptors were never computed.
            keypoints, rows = np.empty((0, 2)), np.empty((0, index.n_features))
        try:
            index.add(name, keypoints, rows, threads=threads)
        except ValueError as error:
            raise ValueError(f"{source.path}, image {name!r}: {error}") from None
        advance(1)
    return index


def extract_features(image: NDArray[np.uint8]) -> Features:
    """The positions and descriptors of the strongest SIFT features of a gray `image`.

    A large image is reduced first: its strongest features would be details that no query resolves.
    Positions are in the pixels of `image`.
    """
    size = np.array(image.shape[::-1])
    reduced_size = np.ceil(size * min(1, _MAX_IMAGE_SIDE / size.max())).astype(int)
    cv2 = require("cv2")
    reduced = cv2.resize(image, reduced_size.tolist(), interpolation=cv2.INTER_AREA)
    keypoints, descriptors = sift_features(reduced, _MAX_FEATURE_COUNT)
    return (keypoints[:, :2] + 0.5) * (size / reduced_size) - 0.5, descriptors


@contextmanager
def open_features(source: StrPath) -> Iterator[FeatureSource]:
    """Open any source that `build_image_index` takes."""
    path = Path(source)
    if path.is_dir():
        yield _open_directory(path)
    elif _is_archive(path):
        with Archive(path) as archive:
            if not archive.images:
                raise ValueError(f"{path} holds a plain matrix; pass {_SOURCE_TYPES}")
            yield FeatureSource(
                path,
                archive.images,
                lambda name: (archive.keypoints(name), archive.descriptors(name)),
                [path],
            )
    else:
        with closing(open_vectors(path)) as reader:
            if isinstance(reader, ColmapReader):
                yield _open_colmap(reader)
            elif reader.format == "hloc":
                yield _open_hloc(cast("Hdf5Reader", reader))
            else:
                raise ValueError(f"{path} has no keypoints; pass {_SOURCE_TYPES}")
            reader.check_unchanged()


def _is_archive(path: Path) -> bool:
    # Closing a descriptor of a database would drop the SQLite locks that this process holds on it.
    is_database = detect_format(path) is FILE_FORMATS["colmap"]
    return not is_database and read_signature(path).startswith(MAGIC)


def _open_directory(directory: Path) -> FeatureSource:
    paths = list_images(directory)[0]
    return FeatureSource(
        directory,
        [path.relative_to(directory).as_posix() for path in paths],
        lambda name: extract_features(read_image(directory / name, eight_bit=True)),
        [directory, *paths],
    )


def _open_colmap(reader: ColmapReader) -> FeatureSource:
    if reader.non_numeric_reason:
        raise ValueError(f"{reader.path} cannot be indexed: {reader.non_numeric_reason}")

    def read_features(name: str) -> Features:
        if name not in reader.counts:
            if reader.ids[name] in reader.kinds:
                raise ValueError(
                    f"{reader.path} mixes descriptor types: image {name!r} has "
                    f"{reader.kinds[reader.ids[name]].name}, and most have {reader.kind.name}"
                )
            return np.empty((0, 2)), np.empty((0, reader.shape[1]))
        query = 'SELECT data, "rows" FROM keypoints WHERE image_id = ? AND length(data) > 0'
        with reader.translate_errors():
            blob, count = reader.database.execute(query, (reader.ids[name],)).fetchone() or (b"", 0)
        if count != reader.counts[name] or len(blob) % (4 * count):
            raise ValueError(f"{reader.path}: image {name!r} lacks a keypoint for each descriptor")
        return np.frombuffer(blob, "<f4").reshape(count, -1), reader.read_descriptors(name)

    return FeatureSource(reader.path, list(reader.ids), read_features, reader.files)


def _open_hloc(reader: Hdf5Reader) -> FeatureSource:
    from featpress.io import hdf5  # It imports h5py, which is optional.

    def read_features(name: str) -> Features:
        with hdf5.translate_errors(reader.path):
            group = reader.file[hdf5.encode_name(name)]
            if "descriptors" not in group or not group["descriptors"].size:
                return np.empty((0, 2)), np.empty((0, 0))
            keypoints = group["keypoints"][()] if "keypoints" in group else np.empty((0, 2))
            rows = group["descriptors"][()]
        return keypoints, rows.T if reader.descriptor_storage == "columns" else rows

    return FeatureSource(reader.path, list(reader.images), read_features, reader.files)
