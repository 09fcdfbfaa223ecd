"""`ImageIndex`."""

import math
import sys
import threading
from collections.abc import Buffer, Callable, Iterable
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from featpress._arrays import as_count, as_descriptors
from featpress._files import StrPath, atomic_output, load_model
from featpress.image_index import file_format
from featpress.image_index.descriptors import DescriptorType
from featpress.image_index.feature_ids import IMAGE_SHIFT, IndexedImage, assign_ids
from featpress.image_index.verification import NEIGHBOR_COUNT, ImageMatch, find_matches
from featpress.index import IMAGE_INDEX_MAGIC, Index
from featpress.query import Keypoints, Query, as_keypoints

MAX_TRAINING_ROW_COUNT = 1 << 19

# The lists that a query scans in total. Many features make up for the neighbors that each misses.
_PROBES_PER_QUERY = 512
_MIN_PROBE_COUNT, _MAX_PROBE_COUNT = 2, 10


class ImageIndex:
    """Finds the indexed images that a photo or a packet shows, or reports that there is none.

    It stores each local feature's compressed descriptor and position, and no pixels. Create one
    with `fit` or `load`. It pickles, and any number of threads may search while others add or
    remove. Searching needs OpenCV.

    The constructor is internal: it takes the `index` of features, their `descriptor_type`, and the
    `images` by number.
    """

    def __init__(
        self, index: Index, descriptor_type: DescriptorType, images: dict[int, IndexedImage]
    ) -> None:
        self._index = index
        self._descriptor_type = descriptor_type
        # Searches take no lock, so a record is set before its features are added, and is kept.
        self._images = images
        self._numbers = {image.name: number for number, image in images.items()}
        self._next_number = max(images, default=-1) + 1
        self._write_lock = threading.Lock()

    @classmethod
    def fit(
        cls,
        descriptors: ArrayLike,
        bytes_per_vector: int = 32,
        expected_row_count: int | None = None,
        seed: int = 0,
        *,
        threads: int | None = None,
    ) -> Self:
        """Learn an empty index.

        Args:
            descriptors: (rows, n_features) local descriptors like those to be added: SIFT from any
                extractor, or real-valued ones such as SuperPoint's. They are not added.
            bytes_per_vector: The size of a descriptor's code. Its position, its image and the
                model add about 6 bytes.
            expected_row_count: The number of features to plan for; by default the rows of
                `descriptors`. Searches slow down in an index that grows far beyond it.
            seed: Chooses the sample and the first centroids.
            threads: By default OMP_NUM_THREADS, else the usable cores.
        """
        rows = as_descriptors(descriptors, "descriptors")
        if not rows.size:
            raise ValueError(f"descriptors must not be empty, got shape {rows.shape}")
        _check_finite(rows, "descriptors")
        sample = rows[:: math.ceil(len(rows) / MAX_TRAINING_ROW_COUNT)]
        descriptor_type = DescriptorType.detect(sample)
        index = Index.fit(
            descriptor_type.convert(sample),
            bytes_per_vector,
            expected_row_count=len(rows) if expected_row_count is None else expected_row_count,
            seed=seed,
            threads=threads,
        )
        return cls(index, descriptor_type, {})

    @classmethod
    def load(cls, path: StrPath) -> Self:
        """Read a file that `save` wrote. A corrupt one raises `FormatError`.

        Args:
            path: The file.
        """
        return load_model(path, IMAGE_INDEX_MAGIC, cls.from_bytes)

    def save(
        self, path: StrPath, overwrite: bool = False, *, sources: Iterable[StrPath] = ()
    ) -> None:
        """Write the index to a file, whole or not at all.

        Args:
            path: The file.
            overwrite: Replace it if it exists.
            sources: Files that the features came from. The index is made no more readable than
                they are, and never replaces one.
        """
        with (
            atomic_output(path, overwrite=overwrite, sources=sources) as partial,
            partial.open("wb") as file,
        ):
            file.writelines(self._serialize())

    @classmethod
    def from_bytes(cls, data: Buffer) -> Self:
        """The index in `data`, which `to_bytes` returned or `save` wrote."""
        return cls(*file_format.parse(data))

    def to_bytes(self) -> bytes:
        """The bytes of the file that `save` would write."""
        return b"".join(self._serialize())

    @property
    def names(self) -> list[str]:
        """The images' names, in the order in which they were last added."""
        with self._write_lock:
            return sorted(self._numbers, key=self._numbers.__getitem__)

    @property
    def n_features(self) -> int:
        """The length of a descriptor."""
        return self._index.n_features

    @property
    def bytes_per_vector(self) -> int:
        """The size of a descriptor's code."""
        return self._index.bytes_per_vector

    @property
    def feature_count(self) -> int:
        """The number of stored features, of all images together."""
        return len(self._index)

    @property
    def nbytes(self) -> int:
        """The memory that codes, positions, names and the model take."""
        with self._write_lock:
            records = list(self._images.values())
        parts = (part for image in records for part in (image, *image))
        tables = (self._images, self._numbers)
        return self._index.nbytes + sum(map(sys.getsizeof, (*parts, *tables)))

    def add(
        self,
        name: str,
        keypoints: Keypoints,
        descriptors: ArrayLike | None,
        *,
        threads: int | None = None,
    ) -> None:
        """Add an image, or replace the one of that name. If it raises, the index is unchanged.

        Args:
            name: What `search` calls the image.
            keypoints: OpenCV's keypoints, or rows that begin with x and y, such as COLMAP's.
            descriptors: One row for each. None, as OpenCV returns it, is no rows.
            threads: By default OMP_NUM_THREADS, else the usable cores.
        """
        if len(file_format.encode_name(_check_name(name))) > file_format.MAX_NAME_BYTES:
            raise ValueError(f"name must have at most {file_format.MAX_NAME_BYTES:,} bytes")
        xy, rows = self._convert_features(keypoints, descriptors)
        with self._write_lock:
            number = self._next_number
            image, ids, row_indices = assign_ids(str(name), number, xy)
            replaced_ids = self._list_feature_ids([name])
            self._next_number += 1
            self._images[number] = image
            try:
                self._index.add(rows[row_indices], ids, threads=threads)
            except BaseException:  # Ctrl-C may also arrive just after the rows were added.
                self._index.remove(ids)
                raise
            self._numbers[image.name] = number
            if len(replaced_ids):
                self._index.remove(replaced_ids)

    def remove(self, name: str | Iterable[str]) -> int:
        """Remove images, and return how many there were. Unknown names are ignored.

        Args:
            name: One name, or several. Each call reads the ids of all features once.
        """
        is_single = isinstance(name, str | bytes) or not isinstance(name, Iterable)
        names = set(map(_check_name, [name] if is_single else name))
        with self._write_lock:
            ids = self._list_feature_ids(names)
            removed_count = sum(self._numbers.pop(each, None) is not None for each in names)
            if len(ids):
                self._index.remove(ids)
            return removed_count

    def search(
        self,
        query: Query | tuple[Keypoints, ArrayLike | None],
        k: int = 5,
        *,
        min_score: float = 1,
        threads: int | None = None,
    ) -> list[ImageMatch]:
        """Find the images that a query shows.

        Args:
            query: What `unpack_query` returns, or (keypoints, descriptors) as for `add`.
            k: The maximum number of results.
            min_score: Reject images that score less. The default is calibrated to accept about 1
                to 3% of the queries that have no answer; raise it for fewer.
            threads: By default OMP_NUM_THREADS, else the usable cores.

        Returns:
            The verified images by descending inlier count, or [] if there is none.
        """
        k = as_count(k, "k", 1)
        if math.isnan(min_score):
            raise ValueError("min_score must be a number, got NaN")
        match query:
            case Query(xy=keypoints, descriptors=descriptors) | (keypoints, descriptors):
                xy, rows = self._convert_features(keypoints, descriptors)
            case _:
                raise ValueError(
                    "query must be the result of unpack_query(packet), or a tuple (keypoints, "
                    f"descriptors), got {type(query).__name__}"
                )
        n_probe = min(max(_PROBES_PER_QUERY // max(len(xy), 1), _MIN_PROBE_COUNT), _MAX_PROBE_COUNT)
        neighbor_count = max(NEIGHBOR_COUNT, min(k, len(self)) + 1)
        distances, ids = self._index.search(rows, neighbor_count, n_probe, threads=threads)
        return find_matches(xy, distances, ids, self._images, k, min_score)

    def __len__(self) -> int:
        return len(self._numbers)

    def __contains__(self, name: object) -> bool:
        return name in self._numbers

    def __reduce__(self) -> tuple[Callable[[bytes], Self], tuple[bytes]]:
        return type(self).from_bytes, (self.to_bytes(),)

    def __repr__(self) -> str:
        return f"<ImageIndex of {len(self):,} images with {self.feature_count:,} features>"

    def _convert_features(
        self, keypoints: Keypoints, descriptors: ArrayLike | None
    ) -> tuple[NDArray[np.float32], NDArray[Any]]:
        """Validated (N, 2) positions, and the rows as they are indexed."""
        points = as_keypoints(keypoints)
        if points.shape[1] < 2:
            raise ValueError(f"keypoints must have columns x and y, got shape {points.shape}")
        given: ArrayLike = [] if descriptors is None else descriptors
        rows = as_descriptors(given, "descriptors", self.n_features)
        if len(points) != len(rows):
            raise ValueError(f"there are {len(points)} keypoints but {len(rows)} descriptors")
        xy = np.ascontiguousarray(points[:, :2])
        _check_finite(xy, "keypoints")
        _check_finite(rows, "descriptors")
        return xy, self._descriptor_type.convert(rows)

    def _list_feature_ids(self, names: Iterable[str]) -> NDArray[np.int64]:
        numbers = [self._numbers[name] for name in names if name in self._numbers]
        ids = self._index.list_ids() if numbers else np.empty(0, np.int64)
        return ids[np.isin(ids >> IMAGE_SHIFT, numbers)]

    def _serialize(self) -> list[bytes]:
        with self._write_lock:
            images = {number: self._images[number] for number in self._numbers.values()}
            return file_format.serialize(self._index, self._descriptor_type, images)


def _check_name(name: object) -> str:
    if not isinstance(name, str):
        raise ValueError(f"name must be a str, got {type(name).__name__}")
    return name


def _check_finite(rows: NDArray[Any], name: str) -> None:
    if rows.dtype.kind == "f" and not (is_finite := np.isfinite(rows)).all():
        raise ValueError(f"{name} has NaN or infinity in row {is_finite.all(axis=1).argmin()}")
