"""A kd-tree with a PCA at every node, and the piece-wise linear projection that it defines."""

from collections.abc import Buffer
from typing import Any, Self, override

import numpy as np
from numpy.typing import ArrayLike, NDArray

from featpress import _core
from featpress._arrays import (
    as_bytes,
    as_contiguous,
    as_count,
    as_descriptors,
    as_numeric,
    as_rows,
    resolve_threads,
)


class PartitionTree:
    """A kd-tree over globally PCA-rotated rows, with a count, a mean and a PCA at every node.

    Nodes are numbered as a heap: the root is 0, the children of i are 2i + 1 and 2i + 2, and leaf j
    is node `n_leaves - 1 + j`. Make one with `fit` or `from_bytes`; `core` is the extension's
    object.
    """

    def __init__(self, core: _core.PartitionTree) -> None:
        self._core = core

    @classmethod
    def fit(cls, X: ArrayLike, height: int = 6, *, threads: int | None = None) -> Self:
        """Cut each node's highest-variance rotated coordinate at its median, `height` times.

        `X` is (rows, n_features). The height is lowered where there are fewer than two rows
        per leaf. The tree holds 4 · n_nodes · n_features² bytes.
        """
        height = min(as_count(height, "height"), 2**32 - 1)
        rows = as_descriptors(X, "X")
        return cls(_core.PartitionTree.fit(rows, height, resolve_threads(threads)))

    @property
    def n_features(self) -> int:
        return self._core.n_features()

    @property
    def height(self) -> int:
        return self._core.height()

    @property
    def n_leaves(self) -> int:
        return 1 << self.height

    @property
    def n_nodes(self) -> int:
        return 2 * self.n_leaves - 1

    @property
    def counts(self) -> NDArray[np.int64]:
        """(n_nodes,): the training rows under each node."""
        return self._core.counts()

    @property
    def means(self) -> NDArray[np.float32]:
        """(n_nodes, n_features), in the rows' own coordinates, as are the axes."""
        return self._core.means()

    @property
    def variances(self) -> NDArray[np.float64]:
        """(n_nodes, n_features): each node's variances along its axes, descending."""
        return self._core.variances()

    @property
    def axes(self) -> NDArray[np.float32]:
        """(n_nodes, n_features, n_features): `axes[node, k]` is the node's k-th principal axis."""
        return self._core.axes()

    def route(self, X: ArrayLike, *, threads: int | None = None) -> NDArray[np.int32]:
        """The leaf of each row of `X`, from 0 to `n_leaves - 1`."""
        return self._core.route(as_descriptors(X, "X", self.n_features), resolve_threads(threads))

    def to_bytes(self) -> bytes:
        return self._core.to_bytes()

    @classmethod
    def from_bytes(cls, data: Buffer) -> Self:
        """The tree whose `to_bytes` is `data`."""
        return cls(_core.PartitionTree.from_bytes(as_bytes(data)))

    @override
    def __reduce__(self) -> tuple[Any, ...]:
        return type(self).from_bytes, (self.to_bytes(),)

    @override
    def __repr__(self) -> str:
        return f"PartitionTree(n_features={self.n_features}, height={self.height})"


class LocalTransforms:
    """Projects each row, less its leaf's mean, on the leading axes of the node that its leaf uses.

    `nodes` has one node for each leaf of `tree`, as `grassmann.merge` returns them.
    """

    def __init__(self, tree: PartitionTree, nodes: ArrayLike) -> None:
        self._tree = tree
        self._nodes = _as_indices(nodes, "nodes").copy()
        self._core = _core.LocalTransforms(tree._core, self._nodes)

    @property
    def tree(self) -> PartitionTree:
        return self._tree

    @property
    def nodes(self) -> NDArray[np.int32]:
        return self._nodes.copy()

    @property
    def n_transforms(self) -> int:
        return len(np.unique(self._nodes))

    def transform(
        self, X: ArrayLike, dims: int, *, threads: int | None = None
    ) -> tuple[NDArray[np.int32], NDArray[np.float32]]:
        """Return the leaf of each row of `X`, and its first `dims` coefficients, (rows, dims)."""
        width = self._tree.n_features
        if as_count(dims, "dims", 1) > width:  # Checked before the result is allocated.
            raise ValueError(f"dims must be at most {width}, got {dims}")
        return self._core.transform(as_descriptors(X, "X", width), dims, resolve_threads(threads))

    def inverse_transform(
        self, ids: ArrayLike, Z: ArrayLike, *, threads: int | None = None
    ) -> NDArray[np.float32]:
        """Return the points, (rows, n_features), with the leaves `ids` and coefficients `Z`."""
        coefficients = as_contiguous(as_rows(np.atleast_2d(as_numeric(Z, "Z")), "Z"), np.float32)
        return self._core.inverse_transform(
            _as_indices(ids, "ids"), coefficients, resolve_threads(threads)
        )

    @override
    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._tree, self._nodes)

    @override
    def __repr__(self) -> str:
        return f"LocalTransforms({self._tree!r}, {self.n_transforms} transforms)"


def _as_indices(values: ArrayLike, name: str) -> NDArray[np.int32]:
    given = np.atleast_1d(as_numeric(values, name))
    if given.ndim != 1:
        raise ValueError(f"{name} must be 1-D, got shape {given.shape}")
    with np.errstate(invalid="ignore"):
        indices = as_contiguous(given, np.int32)
    if (changed := np.flatnonzero(indices != given)).size:
        raise ValueError(f"{name} must be indices, got {given[changed[0]]} in row {changed[0]}")
    return indices
