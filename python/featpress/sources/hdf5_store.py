"""HDF5 files as sources of an archive."""

import itertools
from collections import defaultdict
from dataclasses import replace
from typing import Any

import numpy as np

from featpress.archive.content import ContentWriter, Span
from featpress.archive.images import Image, StoredArray
from featpress.io.hdf5 import translate_errors
from featpress.io.hdf5_vectors import Hdf5Reader
from featpress.io.reader import Chunks
from featpress.sources.hdf5 import pack_file
from featpress.sources.store import FileStore, ImageStore, Store


def create_store(reader: Hdf5Reader) -> Store:
    """The store for the layout that `reader` has found."""
    return Hdf5ImageStore(reader) if reader.images else Hdf5MatrixStore(reader)


class Hdf5MatrixStore(FileStore[Hdf5Reader]):
    """A file with one matrix of vectors. In a VIBE file, `learn` is coded after `train`."""

    def __init__(self, reader: Hdf5Reader) -> None:
        super().__init__(reader)
        if reader.learn:
            self.layout = replace(self.layout, rows=len(reader) + reader.learn.shape[0])

    @property
    def searched_row_count(self) -> int:
        return len(self.reader)

    def chunks(self) -> Chunks:
        reader = self.reader
        learn = reader.read_matrix(reader.learn) if reader.learn else ()
        return itertools.chain(reader.chunks(), learn)

    def name_row(self, row: int) -> str:
        train_rows = len(self.reader)
        return f"row {row}" if row < train_rows else f"row {row - train_rows} of 'learn'"

    def pack(self, content: ContentWriter, is_lossless: bool = False) -> list[Image]:
        reader = self.reader
        coded = {dataset.path: "rows" for dataset in reader.datasets if self.layout.rows}
        if reader.learn and self.layout.rows:
            coded[reader.learn.path] = "last rows"
        with translate_errors(self):
            pack_file(reader.file, reader.links, content, coded)
        return []


class Hdf5ImageStore(FileStore[Hdf5Reader], ImageStore):
    """A file with one group (hloc) or one dataset per image."""

    def __init__(self, reader: Hdf5Reader) -> None:
        super().__init__(reader)
        self.counts = reader.counts

    def chunks(self) -> Chunks:
        return self.reader.read_images()

    def pack(self, content: ContentWriter, is_lossless: bool = False) -> list[Image]:
        reader = self.reader
        images = {name: Image(name) for name in reader.images} | self.coded_images()
        coded = {dataset.path: reader.storage for dataset in reader.datasets}
        aliases = defaultdict(list)
        for alias in reader.aliases:
            path = reader.resolve_alias(alias)
            aliases[path].append(alias)
            image = images.get(reader.get_image_name(alias))
            if image and path in coded and alias.rpartition("/")[2] == path.rpartition("/")[2]:
                owner = images[reader.get_image_name(path)]
                image.first, image.rows = owner.first, owner.rows

        def index_array(
            path: str, span: Span, dtype: np.dtype[Any], shape: tuple[int, ...]
        ) -> None:
            for alias in (path, *aliases.get(path, ())):
                name, _, dataset = alias.rpartition("/")
                if (
                    dataset in ("keypoints", "descriptors")
                    and name in images
                    and dtype.kind in "biuf"
                ):
                    array = StoredArray(span.stream, span.offset, dtype.str, shape)
                    setattr(images[name], dataset, array)

        with translate_errors(self):
            pack_file(reader.file, reader.links, content, coded, index_array)
        for image in images.values():
            if image.descriptors and self._is_stored_by_columns(image.descriptors, image.keypoints):
                shape = image.descriptors.shape[::-1]
                image.descriptors = image.descriptors._replace(shape=shape, order="F")
        return list(images.values())

    def _is_stored_by_columns(
        self, descriptors: StoredArray, keypoints: StoredArray | None
    ) -> bool:
        """The file's axis applies, unless an image's keypoints or an empty axis contradict it."""
        shape = descriptors.shape
        if len(shape) == 2 and shape[0] != shape[1]:
            row_count = keypoints.shape[0] if keypoints and keypoints.shape else 0
            if row_count in shape:
                return row_count == shape[1]
        return self.reader.descriptor_storage == "columns"
