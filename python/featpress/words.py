"""Bags of visual words, from descriptors to histograms or straight to their projection."""

from collections.abc import Buffer, Callable
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from featpress import _core
from featpress._arrays import as_bytes, as_contiguous, as_count, as_rows, resolve_threads
from featpress.neighbors import as_vectors
from featpress.projection import OrthoProjection, core_of

_NO_POSITIONS = np.empty((0, 2), np.float32), 0.0, 0.0


class VisualWords:
    """A vocabulary, which maps each descriptor to its nearest word.

    Args:
        centers: The words, (n_words, descriptor length). They are copied as float32.
        levels: Above 0, a histogram is a spatial pyramid: `n_words` counts for the whole image,
            then for each cell of a 2x2 grid in row-major order, then of a 4x4 grid, and so on.
    """

    def __init__(self, centers: ArrayLike, levels: int = 0) -> None:
        rows = as_contiguous(as_rows(centers, "centers"), np.float32)
        self._core = _core.VisualWords(rows, as_count(levels, "levels"))

    @classmethod
    def _wrap(cls, core: _core.VisualWords) -> Self:
        words = cls.__new__(cls)
        words._core = core
        return words

    @classmethod
    def fit(
        cls,
        descriptors: ArrayLike,
        n_words: int,
        seed: int = 0,
        *,
        levels: int = 0,
        iterations: int = 25,
        threads: int | None = None,
    ) -> Self:
        """Fit a vocabulary by k-means, from a k-means++ start.

        Args:
            descriptors: The training rows. At most max(256 * n_words, 65,536) are sampled.
            n_words: The number of words, at most the number of distinct descriptors.
            seed: Selects the sample and the initial centers.
            levels: The depth of the spatial pyramid, as for the constructor.
            iterations: The maximum number of Lloyd iterations.
            threads: The maximum number of threads.
        """
        core = _core.VisualWords.fit(
            as_vectors(as_rows(descriptors, "descriptors"), "descriptors"),
            as_count(n_words, "n_words", 1),
            as_count(seed, "seed"),
            as_count(iterations, "iterations"),
            as_count(levels, "levels"),
            resolve_threads(threads),
        )
        return cls._wrap(core)

    @property
    def centers(self) -> NDArray[np.float32]:
        """One row per word."""
        return self._core.centers()

    @property
    def n_words(self) -> int:
        """The size of the vocabulary."""
        return self._core.n_words

    @property
    def levels(self) -> int:
        """The number of levels of the spatial pyramid."""
        return self._core.levels

    @property
    def n_features(self) -> int:
        """Bins in a histogram."""
        return self._core.n_features

    def assign(
        self, descriptors: ArrayLike | None, *, threads: int | None = None
    ) -> NDArray[np.int64]:
        """The exactly nearest word of each row of `descriptors`; OpenCV's None is no rows."""
        return self._core.assign(self._rows(descriptors), resolve_threads(threads))

    def histogram(
        self,
        descriptors: ArrayLike | None,
        *,
        xy: ArrayLike | None = None,
        image_size: tuple[float, float] | None = None,
        threads: int | None = None,
    ) -> NDArray[np.int64]:
        """One image's (n_features,) counts.

        Args:
            descriptors: The image's descriptors, one per row; OpenCV's None is no rows.
            xy: For a spatial pyramid, rows that start with each descriptor's x and y.
            image_size: For a spatial pyramid, the image's (width, height).
            threads: The maximum number of threads.
        """
        positions = self._positions(xy, image_size)
        return self._core.histogram(self._rows(descriptors), *positions, resolve_threads(threads))

    def project(
        self,
        descriptors: ArrayLike | None,
        projection: OrthoProjection,
        *,
        xy: ArrayLike | None = None,
        image_size: tuple[float, float] | None = None,
        threads: int | None = None,
    ) -> NDArray[np.float32]:
        """`projection.transform(histogram(descriptors))`, without keeping the histogram.

        `projection` must take `n_features` values. `xy` and `image_size` are as for `histogram`.
        """
        rows, positions = self._rows(descriptors), self._positions(xy, image_size)
        return self._core.project(rows, core_of(projection), *positions, resolve_threads(threads))

    def to_bytes(self) -> bytes:
        """The centers and `levels`, with a checksum."""
        return self._core.to_bytes()

    @classmethod
    def from_bytes(cls, data: Buffer) -> Self:
        """Load `data` from `to_bytes`. Corrupt bytes raise FormatError."""
        return cls._wrap(_core.VisualWords.from_bytes(as_bytes(data)))

    def _rows(self, descriptors: ArrayLike | None) -> NDArray[Any]:
        given: ArrayLike = [] if descriptors is None else descriptors
        return as_vectors(given, "descriptors", self._core.dimension)

    def _positions(
        self, xy: ArrayLike | None, image_size: tuple[float, float] | None
    ) -> tuple[NDArray[np.float32], float, float]:
        if self.levels == 0:
            if xy is not None:
                raise ValueError("xy is for a spatial pyramid, but these words have levels=0")
            return _NO_POSITIONS
        if xy is None or image_size is None or np.shape(image_size) != (2,):
            raise ValueError("a spatial pyramid needs xy, and image_size=(width, height)")
        rows = as_rows(xy, "xy") if np.size(xy) else _NO_POSITIONS[0]
        return as_contiguous(rows, np.float32), float(image_size[0]), float(image_size[1])

    def __reduce__(self) -> tuple[Callable[[Buffer], Self], tuple[bytes]]:
        return self.from_bytes, (self.to_bytes(),)

    def __repr__(self) -> str:
        return f"VisualWords({self.n_words} words of {self._core.dimension}, levels={self.levels})"
