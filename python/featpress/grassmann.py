"""Distances between subspaces, and the merge that picks a few transforms from a partition tree.

After Zhang, Li and Li, "Visual Query Compression with Embedded Transforms on Grassmann Manifold".
"""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from featpress._arrays import as_count, as_numeric
from featpress.transforms import PartitionTree

__all__ = ["binet_cauchy", "merge", "principal_angles"]

type _Doubles = NDArray[np.float64]


def principal_angles(A: ArrayLike, B: ArrayLike) -> _Doubles:
    """Return the min(p, q) principal angles between two subspaces, ascending, in radians.

    The columns of `A` (n, p) and `B` (n, q) span the subspaces; a 1-D array is one column. They
    need not be orthonormal, but dependent columns raise a `ValueError` that names the rank. Each
    angle comes from both its sine and its cosine, so it is accurate near 0 and near π/2.
    """
    first, second = _orthonormal_basis(A, "A"), _orthonormal_basis(B, "B")
    if len(first) != len(second):
        raise ValueError(
            f"A and B must have as many rows as each other, got {len(first)} and {len(second)}"
        )
    return _angles(first, second)


def binet_cauchy(A: ArrayLike, B: ArrayLike) -> float:
    """Return the Binet-Cauchy distance √(1 - Π cos² θ) over the `principal_angles` θ.

    The columns of `A` and `B` span the subspaces. The distance is 0 when one contains the other,
    and 1 when any angle is π/2.
    """
    return float(_distance(principal_angles(A, B)))


def merge(tree: PartitionTree, n_transforms: int, rank: int = 8) -> NDArray[np.int32]:
    """Merge a tree's leaves until `n_transforms` transforms remain.

    Every leaf starts as a group. Each step takes the two groups i and j with the least
    wᵢ·d(i, c) + wⱼ·d(j, c) and joins them at c, their lowest common ancestor. Here w counts a
    group's rows and d is the Binet-Cauchy distance between two nodes' leading `rank` axes.

    Returns (n_leaves,): for each leaf, the node whose transform it uses. A tree with no more than
    `n_transforms` leaves keeps them all.
    """
    n_transforms = as_count(n_transforms, "n_transforms", 1)
    groups = _Groups(tree, min(as_count(rank, "rank", 1), tree.n_features))
    for _ in range(tree.n_leaves - n_transforms):
        groups.merge_cheapest_pair()
    return groups.node_of_leaf


def _orthonormal_basis(basis: ArrayLike, name: str) -> _Doubles:
    given = as_numeric(basis, name)
    if given.ndim not in (1, 2) or given.size == 0:
        raise ValueError(f"{name} must be a non-empty (n, p) matrix, got shape {given.shape}")
    columns = given.astype(np.float64).reshape(len(given), -1)
    if not (finite := np.isfinite(columns).all(axis=1)).all():
        raise ValueError(f"{name} has NaN or infinity in row {finite.argmin()}")

    # A column's length says nothing about the span, so it must not sway the rank either.
    largest = np.abs(columns).max(axis=0)
    orthonormal, triangle = np.linalg.qr(columns / np.where(largest > 0, largest, 1))
    # Columns that were dependent before they were rounded to a narrow float still are.
    narrow = given.dtype.kind == "f" and given.itemsize <= 4
    tolerance = np.finfo(given.dtype).eps if narrow else len(columns) * np.finfo(np.float64).eps
    rank = np.linalg.matrix_rank(triangle, rtol=tolerance)
    if rank < columns.shape[1]:
        raise ValueError(
            f"the {columns.shape[1]} columns of {name} must be independent, but have rank {rank}"
        )
    return orthonormal


def _angles(first: _Doubles, second: _Doubles) -> _Doubles:
    """Principal angles between (stacks of) orthonormal bases."""
    if first.shape[-1] < second.shape[-1]:
        first, second = second, first
    overlap = first.mT @ second
    cosines = np.linalg.svdvals(overlap)
    sines = np.linalg.svdvals(second - first @ overlap)
    angles: _Doubles = np.arctan2(sines[..., ::-1], cosines)
    return angles


def _distance(angles: _Doubles) -> _Doubles:
    # cos θ rounds to 1 below θ = 1e-8; log cos² θ = log1p(-sin² θ) keeps such angles.
    with np.errstate(divide="ignore"):
        log_product = np.log1p(-(np.sin(angles) ** 2)).sum(axis=-1)
    distance: _Doubles = np.sqrt(np.abs(np.expm1(log_product)))
    return distance


def _depth(node: int) -> int:
    return (node + 1).bit_length() - 1


def _distances_to_ancestors(tree: PartitionTree, rank: int) -> _Doubles:
    """Entry [node, k] is the distance from `node` to its ancestor at depth k."""
    leading = tree.axes[:, :rank].mT.astype(np.float64)
    bases = np.linalg.qr(leading).Q  # The stored axes are orthonormal only to float32 rounding.
    distances = np.zeros((tree.n_nodes, tree.height + 1))
    for depth in range(1, tree.height + 1):
        nodes = np.arange(2**depth - 1, 2 ** (depth + 1) - 1)
        ancestors = nodes
        for above in reversed(range(depth)):
            ancestors = (ancestors - 1) // 2
            distances[nodes, above] = _distance(_angles(bases[ancestors], bases[nodes]))
    return distances


class _Groups:
    """Groups of leaves, each sitting at the node whose transform it uses.

    Pairs are never listed. The best pair to meet at a free node is the cheapest group under each
    of its children. At a node that holds a group, it is that group, which moves for nothing, and
    the cheapest one below. So every step removes exactly one group.
    """

    def __init__(self, tree: PartitionTree, rank: int) -> None:
        first_leaf = tree.n_leaves - 1
        self.node_of_leaf = np.arange(first_leaf, tree.n_nodes, dtype=np.int32)
        self._distances = _distances_to_ancestors(tree, rank)
        self._weights = dict(enumerate(tree.counts[first_leaf:].tolist(), start=first_leaf))
        # [node, k]: the least cost of lifting a group at or under `node` to depth k.
        self._least = np.full_like(self._distances, np.inf)
        self._pair_cost = np.full(first_leaf, np.inf)
        for node in reversed(range(tree.n_nodes)):
            self._refresh(node)

    def merge_cheapest_pair(self) -> None:
        meeting = int(self._pair_cost.argmin())
        depth = _depth(meeting)
        branches = [2 * meeting + 1, 2 * meeting + 2]
        if meeting in self._weights:
            branches = [min(branches, key=lambda branch: self._least[branch, depth])]
        for node in [self._cheapest_group(branch, depth) for branch in branches]:
            self._weights[meeting] = self._weights.get(meeting, 0) + self._weights.pop(node)
            self.node_of_leaf[self.node_of_leaf == node] = meeting
            while node >= 0:
                self._refresh(node)
                node = (node - 1) // 2

    def _cheapest_group(self, node: int, depth: int) -> int:
        least = self._least[node, depth]
        while node not in self._weights or self._lifting_costs(node)[depth] != least:
            left = 2 * node + 1
            node = left if self._least[left, depth] == least else left + 1
        return node

    def _lifting_costs(self, node: int) -> _Doubles:
        costs: _Doubles = self._weights[node] * self._distances[node]
        return costs

    def _refresh(self, node: int) -> None:
        occupied = node in self._weights
        self._least[node] = self._lifting_costs(node) if occupied else np.inf
        if node < len(self._pair_cost):
            children = self._least[2 * node + 1 : 2 * node + 3]
            self._least[node] = np.minimum(self._least[node], children.min(axis=0))
            costs = children[:, _depth(node)]
            self._pair_cost[node] = costs.min() if occupied else costs.sum()
