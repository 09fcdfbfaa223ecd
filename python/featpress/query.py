"""One image's features, as they go into a packet and come out of it."""

import dataclasses
from collections.abc import Sequence
from itertools import chain
from typing import Any, Literal, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

from featpress._arrays import as_contiguous, as_rows


class _Keypoint(Protocol):
    """The attributes that are read from a `cv2.KeyPoint`."""

    pt: Sequence[float]
    size: float
    response: float
    angle: float


type Keypoints = ArrayLike | Sequence[_Keypoint]
type KeypointFormat = Literal["colmap"]


@dataclasses.dataclass(frozen=True, eq=False)
class Query:
    """The features in a packet, from the top of the image down.

    Attributes:
        xy: (features, 2) positions in pixels.
        descriptors: (features, n_features).
        sizes: (features,), or None if none were sent.
        angles: (features,) in degrees, or None if none were sent.
    """

    xy: NDArray[np.float32]
    descriptors: NDArray[np.float32]
    sizes: NDArray[np.float32] | None
    angles: NDArray[np.float32] | None

    def __len__(self) -> int:
        return len(self.xy)


def as_keypoints(
    keypoints: Keypoints, keypoint_format: KeypointFormat | None = None
) -> NDArray[np.float32]:
    """Contiguous rows of x, y, and as many of size, response and angle as were given."""
    if keypoint_format not in (None, "colmap"):
        raise ValueError(f"keypoint_format must be None or 'colmap', got {keypoint_format!r}")
    points: Any = keypoints
    if isinstance(points, (list, tuple, np.ndarray)):
        if not len(points):
            return np.empty((0, 5), np.float32)
        if hasattr(points[0], "pt"):
            fields = [(*point.pt, point.size, point.response, point.angle) for point in points]
            return np.fromiter(chain.from_iterable(fields), np.float32).reshape(-1, 5)
    rows = as_contiguous(as_rows(points, "keypoints"), np.float32)
    if keypoint_format == "colmap" or rows.shape[1] == 6:
        return _convert_colmap_keypoints(rows)
    return rows


def _convert_colmap_keypoints(rows: NDArray[np.float32]) -> NDArray[np.float32]:
    """COLMAP stores a radius and radians where OpenCV has a diameter and degrees.

    It stores no response, and its row order is no ranking, so all responses are equal.
    """
    match rows.shape[1]:
        case 2:
            return rows
        case 4:
            scales, orientations = rows[:, 2:].T
        case 6:
            a11, a12, a21, a22 = rows[:, 2:].T
            scales = (np.hypot(a11, a21) + np.hypot(a12, a22)) / 2
            orientations = np.arctan2(a21, a11)
        case column_count:
            raise ValueError(f"COLMAP keypoints must have 2, 4 or 6 columns, got {column_count}")
    columns = [rows[:, :2], 2 * scales, np.ones_like(scales), np.degrees(orientations)]
    return as_contiguous(np.column_stack(columns), np.float32)
