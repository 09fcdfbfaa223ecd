import pickle
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import featpress as fp

FIXTURE = Path(__file__).parent / "fixtures" / "tree-v1.bin"


def skewed(n, d, seed=0):
    rng = np.random.default_rng(seed)
    mixing = rng.normal(size=(d, d)) / np.arange(1, d + 1)[:, None] ** 0.5
    return (rng.gamma(2, size=(n, d)) @ mixing).astype(np.float32)


def rows_under(tree, X):
    """The rows that reach each node."""
    members = [[] for _ in range(tree.n_nodes)]
    for row, leaf in enumerate(tree.route(X)):
        node = tree.n_leaves - 1 + leaf
        while node >= 0:
            members[node].append(row)
            node = (node - 1) // 2
    return [X[rows].astype(np.float64) for rows in members]


def assert_describes(tree, X):
    """Every node holds the count, mean and PCA of the rows that reach it."""
    for node, rows in enumerate(rows_under(tree, X)):
        axes, variances = tree.axes[node].astype(np.float64), tree.variances[node]
        assert tree.counts[node] == len(rows)
        assert_allclose(axes @ axes.T, np.eye(X.shape[1]), atol=1e-6)
        assert (np.diff(variances, append=0) <= 0).all()
        if len(rows):
            centred = rows - rows.mean(axis=0)
            covariance = centred.T @ centred / len(rows)
            spread = np.linalg.norm(covariance)
            assert_allclose(tree.means[node], rows.mean(axis=0), 1e-6, atol=1e-5 * spread**0.5)
            assert_allclose(axes.T * variances @ axes, covariance, rtol=0, atol=5e-5 * spread)


@pytest.mark.parametrize("d", [1, 2, 3, 17, 33, 127, 128, 256])
def test_nodes_describe_their_rows(instruction_set, d):
    X = skewed(700, d)
    assert_describes(fp.PartitionTree.fit(X, 2), X)


def test_a_thousand_dimensions():
    X = skewed(300, 1024)
    assert_describes(fp.PartitionTree.fit(X, 0), X)


@pytest.mark.parametrize("d", [5, 50])
def test_bytes_fit_as_their_floats_do(instruction_set, d):
    X = np.clip(skewed(20_000, d) * 20 + 100, 0, 255).astype(np.uint8)
    tree = fp.PartitionTree.fit(X, 3)
    assert_describes(tree, X)
    assert_array_equal(tree.route(X), tree.route(X.astype(np.float32)))


def test_each_node_cuts_its_widest_rotated_coordinate_at_the_median():
    X = skewed(4001, 12)
    tree = fp.PartitionTree.fit(X, 5)
    rotation = np.linalg.eigh(np.cov(X.T)).eigenvectors
    rotated = [rows @ rotation for rows in rows_under(tree, X)]
    for node in range(tree.n_leaves - 1):
        widest = rotated[node].var(axis=0).argmax()
        left, right = (rotated[2 * node + side][:, widest] for side in (1, 2))
        assert left.max() < right.min() or right.max() < left.min()
        assert abs(len(left) - len(right)) <= 1


def degenerate():
    X, rng = skewed(600, 9), np.random.default_rng(1)
    yield "constant columns", X * (np.arange(9) % 2) + np.float32(0.1)
    yield "one point", np.full((600, 9), 23 / 255, np.float32)
    yield "three points", X[rng.choice(3, 600, p=[0.8, 0.1, 0.1])]
    yield "binary", (X > 0).astype(np.uint8)
    yield "sorted", np.sort(X, axis=0)
    yield "equal variances", np.tile(np.r_[np.eye(9), -np.eye(9)], (30, 1)).astype(np.float32)
    yield "rank two", X[:, :2] @ X[:2]
    yield "offset", X + np.float32(1e5)
    yield "tiny", X * np.float32(1e-30)
    yield "huge", X * np.float32(1e30)
    yield "graded columns", X * np.logspace(-15, 15, 9, dtype=np.float32)
    yield "outlier", np.r_[X[:1] * np.float32(1e4), X]


@pytest.mark.parametrize("X", [pytest.param(X, id=name) for name, X in degenerate()])
def test_degenerate_rows(instruction_set, X):
    assert_describes(fp.PartitionTree.fit(X, 4), X)


@pytest.mark.parametrize(("n", "height"), [(1, 0), (3, 0), (5, 1), (100, 5), (128, 6)])
def test_few_rows_give_a_lower_tree(n, height):
    X = skewed(n, 20)
    tree = fp.PartitionTree.fit(X)
    assert tree.height == height
    assert_describes(tree, X)


def test_threads_change_no_bit():
    X = skewed(40_000, 8)
    trees = [fp.PartitionTree.fit(X, 4, threads=threads) for threads in (1, 2, 5, 64)]
    assert len({tree.to_bytes() for tree in trees}) == 1
    local = fp.LocalTransforms(trees[0], fp.grassmann.merge(trees[0], 5))
    assert_array_equal(local.transform(X, 3, threads=1)[1], local.transform(X, 3, threads=3)[1])


def test_arrays_as_people_make_them():
    X = np.round(skewed(200, 6) * 10)
    clean = fp.PartitionTree.fit(X, 2).to_bytes()
    for odd in (np.asfortranarray(X), X.astype(">f8"), X.astype(np.int64), X.tolist()):
        assert fp.PartitionTree.fit(odd, 2).to_bytes() == clean


def test_bad_rows_are_refused():
    X = skewed(50, 4)
    tree = fp.PartitionTree.fit(X, 2)
    for bad in (np.nan, np.inf):
        X[31, 2] = bad
        for call in (fp.PartitionTree.fit, tree.route):
            with pytest.raises(ValueError, match="row 31"):
                call(X)
    for rows, height, message in [
        (X[:0], 6, "at least one row"),
        (X[:, :0], 6, "columns"),
        (X[:9], 17, "height"),
        (X[:9], -1, "height"),
        ([[3e38], [-3e38]], 1, "too large"),
        (np.zeros((512, 4096), np.uint8), 8, "lower the height"),
    ]:
        with pytest.raises(ValueError, match=message):
            fp.PartitionTree.fit(rows, height)
    with pytest.raises(ValueError, match="shape"):
        tree.route(X[:9, :3])


def test_a_trees_arrays_outlive_it_and_are_read_only():
    X = skewed(50, 4)
    means = fp.PartitionTree.fit(X, 2).means
    fp.PartitionTree.fit(X + 1, 2)
    assert_allclose(means[0], X.mean(axis=0), atol=1e-5)
    assert not means.flags.writeable


def test_the_stored_format_still_opens(instruction_set):
    tree = fp.PartitionTree.from_bytes(FIXTURE.read_bytes())
    corners = [[-8, -1], [-8, 1], [8, -1], [8, 1]]
    assert_array_equal(tree.route(corners), [0, 1, 2, 3])
    assert_array_equal(tree.means[3:], corners)
    assert tree.to_bytes() == FIXTURE.read_bytes()


def test_damaged_trees_raise():
    stored = FIXTURE.read_bytes()
    enormous = stored[:5] + struct.pack("<IB", 4096, 16) + stored[10:-4]
    for damaged in (stored[:-1], stored[:40] + b"x" + stored[41:], enormous + crc(enormous)):
        with pytest.raises(fp.FormatError):
            fp.PartitionTree.from_bytes(damaged)


def crc(data):
    return struct.pack("<I", zlib.crc32(data))


@pytest.fixture(scope="module")
def local():
    tree = fp.PartitionTree.fit(skewed(3000, 37), 4)
    return fp.LocalTransforms(tree, fp.grassmann.merge(tree, 5))


@pytest.mark.parametrize("dims", [1, 8, 37])
def test_local_transforms_follow_their_formula(instruction_set, local, dims):
    X, tree = skewed(9000, 37), local.tree
    ids, Z = local.transform(X, dims)
    assert_array_equal(ids, tree.route(X))
    means = tree.means[tree.n_leaves - 1 + ids].astype(np.float64)
    axes = tree.axes[local.nodes[ids], :dims]
    assert_allclose(Z, np.matvec(axes, X - means), atol=1e-4)
    expected = X if dims == 37 else means + np.vecmat(Z, axes)
    assert_allclose(local.inverse_transform(ids, Z), expected, atol=1e-4)


def test_local_transforms_take_one_row_or_none_and_pickle(local):
    X = skewed(20, 37)
    ids, Z = local.transform(X, 4)
    assert_array_equal(pickle.loads(pickle.dumps(local)).transform(X[7], 4)[1], Z[7:8])
    assert_array_equal(local.inverse_transform(ids[7], Z[7]), local.inverse_transform(ids, Z)[7:8])
    assert local.inverse_transform(*local.transform(X[:0], 4)).shape == (0, 37)


def test_local_transforms_refuse_bad_arguments(local):
    Z = np.zeros((2, 4))
    for call, message in [
        (lambda: fp.LocalTransforms(local.tree, [0] * 15), "16 leaves"),
        (lambda: fp.LocalTransforms(local.tree, [31] * 16), "0 to 30"),
        (lambda: local.transform(np.zeros(37), 38), "dims"),
        (lambda: local.inverse_transform([0, -1], Z), "row 1"),
        (lambda: local.inverse_transform([0, 2**32], Z), "row 1"),
        (lambda: local.inverse_transform([0], Z), "shape"),
        (lambda: local.inverse_transform([0, 0], Z + np.nan), "row 0"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
