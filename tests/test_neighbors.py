import numpy as np
import pytest

import featpress as fp
from featpress.neighbors import NeighborSearch, nearest


def brute_force(queries, rows, k, metric="l2"):
    queries, rows = np.asarray(queries, np.float64), np.asarray(rows, np.float64)
    if metric == "cosine":
        queries, rows = (
            x / np.maximum(np.linalg.norm(x, axis=1, keepdims=True), 1e-300)
            for x in (queries, rows)
        )
    if metric == "l2":
        values = np.array([((rows - query) ** 2).sum(axis=1) for query in queries])
    else:
        values = queries @ rows.T
    order = np.argsort(values if metric == "l2" else -values, axis=1, kind="stable")[:, :k]
    return np.take_along_axis(values, order, axis=1), order


def assert_exact(queries, rows, k, metric="l2"):
    distances, indices = nearest(queries, rows, k, metric)
    expected_distances, expected_indices = brute_force(queries, rows, k, metric)
    np.testing.assert_array_equal(indices, expected_indices)
    np.testing.assert_allclose(distances, expected_distances, rtol=1e-6)


@pytest.mark.parametrize("metric", ["l2", "ip", "cosine"])
@pytest.mark.parametrize(
    ("n_queries", "n_rows", "dimension", "k"),
    [(1, 50, 7, 3), (70, 1100, 128, 1), (33, 2500, 37, 10), (5, 400, 301, 40), (20, 3000, 3, 2)],
)
def test_equals_brute_force(instruction_set, metric, n_queries, n_rows, dimension, k):
    rng = np.random.default_rng(0)
    for query_type, row_type in [("u1", "u1"), ("f4", "f4"), ("u1", "f4"), ("f8", "u1")]:
        queries = rng.uniform(0, 256, (n_queries, dimension)).astype(query_type)
        assert_exact(queries, rng.uniform(0, 256, (n_rows, dimension)).astype(row_type), k, metric)


HARD = {
    "far from the origin": lambda x, rng: (x + 1e5).astype("f4"),
    "beyond float32's digits": lambda x, rng: x + 1e10,
    "tight clusters": lambda x, rng: (x + 1e4 * rng.integers(0, 3, (len(x), 1))).astype("f4"),
    "heavy tails": lambda x, rng: (x * np.exp(4 * rng.normal(size=(len(x), 1)))).astype("f4"),
    "one loud column": lambda x, rng: (x * np.r_[1e3, np.ones(31)]).astype("f4"),
    "squares underflow float32": lambda x, rng: x * 1e-30,
    "squares overflow float32": lambda x, rng: x * 1e30,
    "ties": lambda x, rng: (x > 1.5).astype("u1"),
}


@pytest.mark.parametrize("kind", HARD)
def test_exact_where_expanding_the_square_is_not(instruction_set, kind):
    rng = np.random.default_rng(1)
    vectors = HARD[kind](rng.normal(size=(2400, 32)), rng)
    assert_exact(vectors[:70], vectors[40:], 5)
    assert_exact(vectors[:4], vectors[40:], 5)


def test_long_rows_do_not_overflow_the_integer_sums(instruction_set):
    vectors = 255 * np.random.default_rng(2).integers(0, 2, (17, 200_000), np.uint8)
    assert_exact(vectors, vectors[:8], 2)  # Fewer queries would be screened in floats.
    assert_exact(vectors, vectors[:8], 2, "ip")


def test_blocks_and_threads_change_no_bit():
    rng = np.random.default_rng(3)
    queries, rows = rng.normal(size=(300, 16)), rng.normal(size=(70_000, 16))
    expected = nearest(queries, rows, 12, threads=1)
    search = NeighborSearch(queries, 12, threads=3)
    for block in np.split(rows, [0, 5, 7, 20, 4000]):
        search.add(block)
    np.testing.assert_equal(search.result(), expected)
    np.testing.assert_array_equal(expected[1][:3], brute_force(queries[:3], rows, 12)[1])


def test_shapes_at_the_edges():
    rows = np.eye(4, dtype="f4")
    assert nearest(rows, rows, k=10**12)[1].shape == (4, 4)
    assert nearest(rows[:0], rows, k=2)[1].shape == (0, 2)
    assert nearest(rows, rows[:0], k=2)[1].shape == (4, 0)
    assert nearest(rows[2], rows)[1].tolist() == [[2]]
    assert nearest(np.zeros((1, 4)), rows, metric="cosine")[0].tolist() == [[0]]


@pytest.mark.parametrize("dtype", [">f4", "f2", "i8", "i1", "?"])
def test_untidy_arrays(dtype):
    vectors = np.random.default_rng(4).integers(0, 3, (80, 40)).astype(dtype)
    assert_exact(vectors[::-3, ::2], np.asfortranarray(vectors[:, :20]), 3)


@pytest.mark.parametrize("metric", ["l2", "ip", "cosine"])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_values_that_are_not_finite_name_their_row(instruction_set, metric, value):
    clean = np.random.default_rng(5).normal(size=(3000, 20)).astype("f4")
    spoiled = clean.copy()
    spoiled[2345, 19] = value
    for n_queries in (1, 50):
        with pytest.raises(ValueError, match="row 2345 "):
            nearest(clean[:n_queries], spoiled, metric=metric)
    with pytest.raises(ValueError, match="query 2345 "):
        nearest(spoiled, clean[:50], metric=metric)


def test_a_failed_block_does_not_leave_a_partial_answer():
    search = NeighborSearch(np.ones((2, 3)))
    with pytest.raises(ValueError, match="row 1 "):
        search.add([[1, 2, 3], [np.nan, 0, 0]])
    with pytest.raises(ValueError, match="incomplete"):
        search.result()


def test_bad_arguments():
    rows = np.ones((5, 4))
    with pytest.raises(ValueError, match="metric"):
        nearest(rows, rows, metric="l1")
    with pytest.raises(ValueError, match="k must"):
        nearest(rows, rows, k=0)
    with pytest.raises(ValueError, match="shape"):
        nearest(rows, rows[:, :3])
    with pytest.raises(ValueError, match="ratio"):
        fp.match(rows, rows, ratio=1.5)
    with pytest.raises(ValueError, match="4 columns but others have 3"):
        fp.match(rows, rows[:, :3])


def test_match_agrees_with_opencv():
    cv2 = pytest.importorskip("cv2")
    rng = np.random.default_rng(6)
    others = rng.integers(0, 100, (300, 128)).astype("f4")
    descriptors = np.rint(others[:200] + rng.normal(size=(200, 128)) * rng.uniform(0, 80, (200, 1)))
    descriptors = descriptors.astype("f4")
    expected = [
        [best.queryIdx, best.trainIdx]
        for best, second in cv2.BFMatcher().knnMatch(descriptors, others, k=2)
        if best.distance < 0.8 * second.distance
    ]
    assert 50 < len(expected) < 190
    assert fp.match(descriptors, others).tolist() == expected


def test_mutual_match_keeps_the_nearer_of_two_claims():
    descriptors, others = [[2, 0], [1, 0], [9, 0]], [[0, 0], [10, 0]]
    assert fp.match(descriptors, others).tolist() == [[0, 0], [1, 0], [2, 1]]
    assert fp.match(descriptors, others, mutual=True).tolist() == [[1, 0], [2, 1]]


@pytest.mark.parametrize("others", [None, [], np.zeros((0, 4)), np.ones((1, 4)), np.ones((2, 4))])
def test_no_distinct_neighbour_is_no_match(others):
    assert fp.match(np.ones((3, 4)), others).shape == (0, 2)


def test_an_empty_list_is_no_queries():
    distances, indices = nearest([], np.eye(3), k=2)
    assert distances.shape == indices.shape == (0, 2)


def test_match_without_a_ratio_test():
    descriptors, others = [[0.0], [1.0], [9.0]], [[0.9], [8.0], [10.0]]
    assert fp.match(descriptors, others, None).tolist() == [[0, 0], [1, 0], [2, 1]]
    assert fp.match(descriptors, others, None, mutual=True).tolist() == [[1, 0], [2, 1]]
    assert fp.match(descriptors, others[:1], None).tolist() == [[0, 0], [1, 0], [2, 0]]
    assert fp.match(descriptors, None, None).shape == (0, 2)
    with pytest.raises(ValueError, match="ratio must be a number or None"):
        fp.match(descriptors, others, "0.8")
