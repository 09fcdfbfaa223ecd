"""A feature's id in the `Index` holds its image and its position, so nothing else is stored.

    | image number | row: 10 bits | column: 10 bits | rank within the cell: 2 bits |

Rows and columns are those of a square grid over the image's keypoints.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

GRID_SIZE = 1024
IMAGE_SHIFT = 22
_RANK_BITS = 2


class IndexedImage(NamedTuple):
    """An image, and its grid: cell (column, row) is at (left, top) + cell_size * (column, row)."""

    name: str
    left: float
    top: float
    cell_size: float
    feature_count: int


def assign_ids(
    name: str, image_number: int, xy: NDArray[np.float32]
) -> tuple[IndexedImage, NDArray[np.int64], NDArray[np.intp]]:
    """Return the image's record, its features' ids in ascending order, and their rows in `xy`.

    A cell keeps its first four features. Verification counts only one per cell in any case.
    """
    origin = xy.min(axis=0) if len(xy) else np.zeros(2)
    offsets = xy.astype(np.float64) - origin
    cell_size = max(float(offsets.max(initial=0)) / (GRID_SIZE - 1), 1e-30)
    cells = np.rint(offsets / cell_size).astype(np.int64) @ [1, GRID_SIZE]
    order = cells.argsort(stable=True)
    cells = cells[order]
    ranks = np.arange(len(cells)) - cells.searchsorted(cells)
    is_kept = ranks < 1 << _RANK_BITS
    ids = (image_number << IMAGE_SHIFT | cells << _RANK_BITS | ranks)[is_kept]
    # Rounded as in the file, so that a loaded index gives the same results.
    grid = np.array([*origin, cell_size], np.float32).tolist()
    return IndexedImage(name, grid[0], grid[1], grid[2], len(ids)), ids, order[is_kept]


def decode_cells(ids: NDArray[np.int64]) -> NDArray[np.float32]:
    """The (N, 2) column and row of each id."""
    cells = ids[:, None] >> np.array([_RANK_BITS, _RANK_BITS + 10]) & GRID_SIZE - 1
    return cells.astype(np.float32)
