"""Random access to an archive, and search over its rows."""

import itertools
import os
from collections.abc import Generator, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from featpress._arrays import as_rows, resolve_threads
from featpress._core import ArchiveReader, FormatError
from featpress._files import StrPath, check_not_lfs_pointer
from featpress._tasks import map_in_order
from featpress.archive.blocks import group_into_ranges, view_bytes
from featpress.archive.container import SECTION_COUNT, get_entries, untrusted
from featpress.archive.content import ContentReader
from featpress.archive.images import Image, StoredArray, read_images
from featpress.archive.indexing import RowIndices, apply_index, as_row_indices
from featpress.archive.info import ArchiveInfo, describe_archive
from featpress.archive.manifest import Manifest
from featpress.codec import DescriptorCodec
from featpress.neighbors import Neighbors, NeighborSearch

_VALUES_PER_CHUNK = 1 << 18


class Archive:
    """An open archive. Only the parts that a call needs are read, and each is checksummed.

    Rows are (N, D), with the values and type that `decompress` writes, and take any NumPy index.
    They stay as they were when the archive was opened, even if it is then appended to or updated.
    Threads and forked processes can share an archive, and it pickles as its path.

    Args:
        path: The archive's file.
        threads: For reading many rows. By default OMP_NUM_THREADS, else the usable cores.
    """

    def __init__(self, path: StrPath, *, threads: int | None = None) -> None:
        self.path = Path(path).absolute()
        self._requested_threads = threads
        self._threads = resolve_threads(threads)
        check_not_lfs_pointer(path)
        self._open_reader: ArchiveReader | None = ArchiveReader(os.fsencode(path))
        with untrusted(f"{path}: the manifest"):
            self._manifest = Manifest.read(self._reader)
        self.layout = self._manifest.layout
        self.shape = (self.layout.rows, self.layout.columns)
        self.dtype = self.layout.allocate_rows(0).dtype
        self.step = self._manifest.step

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __getstate__(self) -> tuple[Path, int | None]:
        return self.path, self._requested_threads

    def __setstate__(self, state: tuple[Path, int | None]) -> None:
        Archive.__init__(self, state[0], threads=state[1])

    def __repr__(self) -> str:
        return f"<Archive {str(self.path)!r}: {len(self)} rows of {self.shape[1]} {self.dtype}>"

    def __len__(self) -> int:
        return self.layout.rows

    def __iter__(self) -> Iterator[NDArray[Any]]:
        for rows in self.chunks():
            yield from rows

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("an archive's rows cannot be had without decoding them")
        return np.asarray(self[:], dtype)

    def __getitem__(self, key: Any) -> NDArray[Any]:
        """What NumPy returns for `key` on the (N, D) array of all rows."""
        rows: NDArray[Any] = apply_index(key, self.shape, self._read_rows)
        return rows

    def close(self) -> None:
        """Close the file, once the reads in progress on other threads have ended."""
        self._open_reader = None
        vars(self).pop("_content", None)

    @cached_property
    def codec(self) -> DescriptorCodec:
        """The model of a lossy archive."""
        if not self.step:
            raise ValueError(f"{self.path} has no lossily coded rows, and so no model")
        return DescriptorCodec(self._reader.get_lossy_coder(0).codec)

    @cached_property
    def info(self) -> ArchiveInfo:
        """Sizes and the measured error."""
        return describe_archive(self._reader, self._manifest)

    @property
    def images(self) -> list[str]:
        """The images' names, in the source's order. A vector file has none."""
        return list(self._images)

    def descriptors(self, name: str) -> NDArray[Any]:
        """The descriptors of the image `name` as (N, D), whether lossy or exact."""
        image = self._get_image(name)
        if image.descriptors:
            return self._read_array(image.descriptors)
        return self._read_rows(range(image.first, image.first + image.rows))

    def keypoints(self, name: str) -> NDArray[Any]:
        """The keypoints of the image `name`, exactly as the source had them: one row each."""
        stored = self._get_image(name).keypoints
        return self._read_array(stored) if stored else np.empty((0, 2), np.float32)

    def locate(self, rows: ArrayLike) -> tuple[NDArray[np.object_], NDArray[np.int64]]:
        """For each index in `rows`, its image's name and its index among that image's keypoints."""
        if not self._images:
            raise ValueError(f"{self.path} holds a plain matrix, whose rows belong to no image")
        row_indices = as_row_indices(rows, len(self))
        names, firsts = self._owners
        owners = firsts.searchsorted(row_indices, side="right") - 1
        return names[owners], row_indices - firsts[owners]

    def search(self, queries: ArrayLike, k: int = 10, metric: str = "l2") -> Neighbors:
        """The (distances, rows) of each query's `k` best decoded rows, exactly, best first.

        The `metric` "l2" gives squared distances; "ip" and "cosine" give similarities. Both results
        have shape (queries, min(k, len(self))). Memory does not grow with the archive.
        """
        vectors = as_rows(queries, "queries", self.layout.columns or None)
        search = NeighborSearch(vectors, k, metric, self._threads)
        for rows in self._read_chunks(len(self) - self._manifest.unsearched_rows):
            search.add(rows)
        return search.result()

    def chunks(self) -> Generator[NDArray[Any]]:
        """All rows in order, as arrays of about one block each."""
        return self._read_chunks(len(self))

    def verify(self) -> list[str]:
        """Check every checksum, and return a message for each corrupt part."""
        reader, problems = self._reader, []
        if reader.has_corrupt_slot:
            problems.append(f"{self.path}: one of the header's two commit slots is corrupt")
        for section in range(SECTION_COUNT):
            for index in range(len(get_entries(reader, section))):
                try:
                    reader.read_chunk(section, index)
                except FormatError as error:
                    problems.append(str(error))
        return problems

    def open_content(self) -> ContentReader:
        """A reader at the start of the source's exact content, for `decompress`."""
        return ContentReader(self._reader, self._manifest.streams, str(self.path))

    @property
    def _reader(self) -> ArchiveReader:
        if (reader := self._open_reader) is None:
            raise ValueError(f"{self.path} is closed")
        return reader

    @cached_property
    def _content(self) -> ContentReader:
        return self.open_content()

    @cached_property
    def _images(self) -> dict[str, Image]:
        if not self._manifest.images:
            return {}
        reader, content = self._reader, self._content
        with untrusted(f"{self.path}: the image index"):
            return read_images(reader, content)

    @cached_property
    def _owners(self) -> tuple[NDArray[np.object_], NDArray[np.int64]]:
        coded = [image for image in self._images.values() if image.rows]
        firsts, owners = np.unique([image.first for image in coded], return_index=True)
        return np.array([coded[i].name for i in owners], object), firsts.astype(np.int64)

    def _get_image(self, name: str) -> Image:
        if name not in self._images:
            raise KeyError(f"{self.path} has no image {name!r}")
        return self._images[name]

    def _read_array(self, stored: StoredArray) -> NDArray[Any]:
        content = self._content
        with untrusted(f"{self.path}: the image index"):
            return stored.read(content)

    def _read_rows(self, indices: RowIndices, threads: int | None = None) -> NDArray[Any]:
        if not isinstance(indices, range):
            ranges = group_into_ranges(indices)
        elif indices.step == 1:
            ranges = np.array([[indices.start, len(indices)]])
        else:
            ranges = group_into_ranges(np.arange(indices.start, indices.stop, indices.step))
        rows = self.layout.allocate_rows(len(indices))
        self._reader.read_rows(ranges, view_bytes(rows), threads or self._threads)
        return rows

    def _read_chunks(self, row_count: int) -> Generator[NDArray[Any]]:
        # A chunk ends with a block, so that no block is decoded twice.
        ends = self._reader.locate(np.array([[0, row_count]]))[:, 2].cumsum()
        chunk_numbers = (ends - 1) // (_VALUES_PER_CHUNK // max(self.shape[1], 1) + 1)
        boundaries = [0, *ends[np.diff(chunk_numbers, append=-1) != 0].tolist()]
        return map_in_order(
            lambda pair: self._read_rows(range(*pair), threads=1),
            itertools.pairwise(boundaries),
            max(1, min(self._threads, len(boundaries) // 2)),
        )
