"""Local binary patterns, from pixels to histograms or straight to their projection."""

from collections.abc import Sequence
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from featpress import _core
from featpress._arrays import as_contiguous, as_count, as_numeric, resolve_threads
from featpress.projection import OrthoProjection, core_of

type Mapping = Literal["default", "ror", "uniform", "nri_uniform"]
type Images = ArrayLike | Sequence[ArrayLike]

_CORE_PIXELS = frozenset(map(np.dtype, ("u1", "u2", "f4", "f8")))
_MAX_CHANNELS = 4  # Images this narrow are rarer than a color image passed by mistake.


class LBP:
    """Histograms of local binary patterns over a grid of cells, with scikit-image's codes.

    The comparison of a pixel with its neighbors is exact on integer images, and a tie sets the bit.

    Args:
        points: The number of neighbors, on a circle around each pixel.
        radius: The circle's radius in pixels. Pixels closer than ceil(radius) to an edge are not
            coded.
        mapping: How codes map to bins: "default" (one bin per code), "ror" (rotation invariant),
            "uniform" (rotation-invariant uniform patterns) or "nri_uniform" (uniform patterns).
        grid: The (rows, columns) of cells that divide the coded pixels.
        normalize: Divide each cell's counts by its number of pixels.
        sqrt: Take the square root of each bin, after `normalize`.
    """

    def __init__(
        self,
        points: int = 8,
        radius: float = 1,
        mapping: Mapping = "default",
        grid: tuple[int, int] = (1, 1),
        normalize: bool = False,
        sqrt: bool = False,
    ) -> None:
        if np.shape(grid) != (2,):
            raise ValueError(f"grid must be (rows, columns), got {grid!r}")
        points, radius = as_count(points, "points", 1), float(radius)
        grid = as_count(grid[0], "grid rows", 1), as_count(grid[1], "grid columns", 1)
        self._settings = points, radius, mapping, grid, bool(normalize), bool(sqrt)
        self._core = _core.LBP(points, radius, str(mapping), *grid, bool(normalize), bool(sqrt))

    @property
    def settings(self) -> dict[str, Any]:
        """The keywords that build an equal LBP."""
        names = ("points", "radius", "mapping", "grid", "normalize", "sqrt")
        return dict(zip(names, self._settings, strict=True))

    @property
    def n_bins(self) -> int:
        """Bins in each cell."""
        return self._core.n_bins

    @property
    def n_features(self) -> int:
        """Bins in a whole histogram: the cells in row-major order, each with its `n_bins`."""
        return self._core.n_features

    def codes(self, image: ArrayLike) -> NDArray[np.uint32]:
        """The code of each pixel of a gray (height, width) `image`, less a ceil(radius) border."""
        return self._core.codes(_one_image(image, "image"))

    def histogram(self, images: Images, *, threads: int | None = None) -> NDArray[Any]:
        """(n_features,) for one image, or (images, n_features) for a stack or a list.

        Counts are int64, and float32 with `normalize` or `sqrt`.

        Args:
            images: A gray (height, width) image, an (images, height, width) stack, or a list of
                images of any sizes.
            threads: By default OMP_NUM_THREADS where it is set, else the usable cores.
        """
        stacks, single = _as_stacks(images)
        count = self._core.histogram if any(self._settings[-2:]) else self._core.counts
        histograms: NDArray[Any] = count(stacks, resolve_threads(threads))
        return histograms[0] if single else histograms

    def project(
        self, images: Images, projection: OrthoProjection, *, threads: int | None = None
    ) -> NDArray[np.float32]:
        """`projection.transform(histogram(images))`, without keeping the histograms.

        Args:
            images: As for `histogram`.
            projection: Its `n_features` must equal this object's.
            threads: As for `histogram`.
        """
        stacks, single = _as_stacks(images)
        projected = self._core.project(stacks, core_of(projection), resolve_threads(threads))
        return projected[0] if single else projected

    def __reduce__(self) -> tuple[type[Self], tuple[Any, ...]]:
        return type(self), self._settings

    def __repr__(self) -> str:
        return f"LBP({', '.join(f'{name}={value!r}' for name, value in self.settings.items())})"


def _as_stacks(images: Images) -> tuple[list[NDArray[Any]], bool]:
    """Clean 3-D arrays, and whether the argument was a single image."""
    if isinstance(images, (list, tuple)):
        images = [as_numeric(image, f"image {index}") for index, image in enumerate(images)]
        # Items of one shape may be the rows of one image, so they are treated as an array is.
        shapes = {image.shape for image in images}
        is_rows = len(shapes) == 1 and images[0].ndim == 2 and images[0].shape[1] <= _MAX_CHANNELS
        if not (is_rows or (images and images[0].ndim < 2)):
            return [_one_image(image, f"image {i}") for i, image in enumerate(images)], False
    array = as_numeric(images, "images")  # type: ignore[arg-type]
    if array.ndim == 4 and array.shape[3] == 1:
        return [_as_pixels(array[..., 0])], False
    if array.ndim == 3 and array.shape[2] > _MAX_CHANNELS:
        return [_as_pixels(array)], False
    return [_one_image(array, "an image")], True


def _one_image(image: Any, name: str) -> NDArray[Any]:
    array = as_numeric(image, name)
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[..., 0]
    if array.ndim != 2:
        advice = "; convert color to grayscale first" if array.ndim > 2 else ""
        raise ValueError(f"{name} must be (height, width), got shape {array.shape}{advice}")
    return _as_pixels(array[None])


def _as_pixels(array: NDArray[Any]) -> NDArray[Any]:
    dtype = array.dtype.newbyteorder("=")
    if dtype in _CORE_PIXELS:
        return as_contiguous(array, dtype)
    if dtype.kind in "iu" and array.size:
        # Adding a constant changes no code, so a narrow range moves to the exact, fast types.
        lowest = array.min(axis=(1, 2), keepdims=True)
        unsigned = (array - lowest).view(f"u{array.itemsize}")
        span = int(unsigned.max())
        return as_contiguous(unsigned, "u1" if span < 2**8 else "u2" if span < 2**16 else "f8")
    return as_contiguous(array, "u1" if dtype.kind == "b" else "f8")
