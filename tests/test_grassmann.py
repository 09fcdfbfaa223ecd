import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import featpress as fp
from featpress.grassmann import binet_cauchy, merge, principal_angles

E = np.eye(6)


def planted(angles, n=40, seed=0):
    """Two bases with these principal angles, in a random frame."""
    frame = np.linalg.qr(np.random.default_rng(seed).normal(size=(n, n))).Q
    p = len(angles)
    return frame[:, :p], frame[:, :p] * np.cos(angles) + frame[:, p : 2 * p] * np.sin(angles)


def test_coordinate_subspaces():
    assert_allclose(principal_angles(E[:, :3], E[:, [0, 1, 4]]), [0, 0, np.pi / 2], atol=1e-15)
    assert binet_cauchy(E[0], E[1]) == 1
    assert binet_cauchy(E[0], -E[0]) == 0


def test_tiny_and_nearly_right_angles_keep_their_digits_together():
    angles = np.array([1e-12, 1e-8, 0.7, np.pi / 2 - 1e-9])
    assert_allclose(principal_angles(*planted(angles)), angles, rtol=0, atol=1e-15)


def test_binet_cauchy_follows_its_formula_and_keeps_small_distances():
    angles = np.array([0.1, 0.5, 1.2])
    assert binet_cauchy(*planted(angles)) == pytest.approx(np.sqrt(1 - np.cos(angles).prod() ** 2))
    assert binet_cauchy(*planted(np.array([3e-10, 4e-10]))) == pytest.approx(5e-10, rel=1e-5, abs=0)


def test_only_the_span_matters():
    angles = np.array([0.2, 0.4, 1.5])
    A, B = planted(angles)
    mixed = A @ np.random.default_rng(1).normal(size=(3, 3)) * [1e-200, 1, 1e200]
    assert_allclose(principal_angles(mixed, B.tolist()), angles)
    assert_allclose(principal_angles(A, B[:, 1:]), angles[1:])
    assert_allclose(principal_angles(B[:, 1:], A), angles[1:])


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_dependent_columns_name_their_rank(dtype):
    A = np.random.default_rng(0).normal(size=(6, 2))
    with pytest.raises(ValueError, match="rank 2"):
        principal_angles(np.c_[A, A @ [0.3, 0.7]].astype(dtype), E[:, :2])


@pytest.mark.parametrize(
    ("A", "message"),
    [
        (np.zeros(6), "rank 0"),
        (np.ones(5), "as many rows"),
        (np.ones((6, 0)), "non-empty"),
        ([1, 2, np.nan, 4, 5, 6], "row 2"),
        (E * 1j, "real numbers"),
    ],
)
def test_bad_bases(A, message):
    with pytest.raises(ValueError, match=message):
        principal_angles(A, E[:, :2])


def merge_by_listing_pairs(tree, n_transforms, rank):
    def distance(i, c):
        overlap = tree.axes[i, :rank].astype(float) @ tree.axes[c, :rank].T
        return 0 if i == c else np.sqrt(1 - np.linalg.det(overlap) ** 2)

    def ancestor(i, j):
        while i != j:
            i, j = min(i, j), (max(i, j) - 1) // 2
        return i

    nodes = np.arange(tree.n_leaves - 1, tree.n_nodes)
    rows = tree.counts[nodes]
    while len(groups := set(nodes.tolist())) > n_transforms:
        steps = []
        for i, j in itertools.combinations(groups, 2):
            c = ancestor(i, j)
            if len(groups - {i, j} | {c}) >= n_transforms:
                steps.append(
                    (sum(rows[nodes == g].sum() * distance(g, c) for g in (i, j)), i, j, c)
                )
        _, i, j, c = min(steps)
        nodes[(nodes == i) | (nodes == j)] = c
    return nodes


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("rank", [1, 3])
def test_merge_equals_a_search_over_all_pairs(seed, rank):
    rng = np.random.default_rng(seed)
    tree = fp.PartitionTree.fit(rng.gamma(1, size=(1001, 10)) @ rng.normal(size=(10, 10)), 4)
    for n_transforms in (1, 2, 5, 11, 16):
        nodes = merge(tree, n_transforms, rank)
        assert len(set(nodes)) == n_transforms
        assert_array_equal(nodes, merge_by_listing_pairs(tree, n_transforms, rank))


@pytest.mark.parametrize("X", [np.ones((64, 3)), np.arange(64.0)[:, None]], ids=["tied", "narrow"])
def test_merge_reaches_its_count_when_every_distance_is_zero(X):
    assert len(set(merge(fp.PartitionTree.fit(X, 4), 3))) == 3


def test_merge_keeps_the_leaves_of_a_small_tree():
    tree = fp.PartitionTree.fit(np.eye(5))
    assert_array_equal(merge(tree, 8), [1, 2])
    with pytest.raises(ValueError, match="n_transforms"):
        merge(tree, 0)
