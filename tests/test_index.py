"""Searching an Index. test_index_changes.py has adding, removing and storing."""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import featpress as fp
from samples import clustered

METRICS = ["l2", "ip", "cosine"]
ROWS, QUERIES = clustered(6000, 48), clustered(100, 48, seed=1)


def build_index(rows, size, metric="l2", is_trained=True, **options):
    index = (
        fp.Index.fit(rows, size, metric, **options)
        if is_trained
        else fp.Index(rows.shape[1], size, metric)
    )
    index.add(rows)
    return index


def compute_recall(ids, expected_ids):
    return (expected_ids[:, :, None] == ids[:, None, :]).any(axis=2).mean()


def measure_recall(index, rows, queries, k=10, **options):
    expected_ids = fp.nearest(queries, rows, k, index.metric)[1]
    return compute_recall(index.search(queries, k, **options)[1], expected_ids)


@pytest.fixture(scope="module")
def indexes():
    return {metric: build_index(ROWS, 32, metric) for metric in METRICS}


@pytest.fixture(scope="module")
def local_index():
    """Planned for so many rows that its lists share several transforms."""
    return build_index(ROWS, 32, n_lists=64, expected_row_count=100_000)


@pytest.mark.parametrize("metric", METRICS)
def test_default_search_is_near_the_best_recall(indexes, metric, instruction_set):
    index = indexes[metric]
    best = measure_recall(index, ROWS, QUERIES, n_probe=index.n_lists)
    assert index.n_probe < index.n_lists / 2
    assert best > 0.93
    assert measure_recall(index, ROWS, QUERIES) > 0.97 * best


def test_local_transforms_lower_the_error(local_index, indexes, instruction_set):
    assert local_index.n_transforms > 1 == indexes["l2"].n_transforms
    errors = [
        np.square(index.reconstruct(range(500)) - ROWS[:500]).mean()
        for index in (local_index, indexes["l2"])
    ]
    assert errors[0] < 0.6 * errors[1]
    assert measure_recall(local_index, ROWS, QUERIES) > 0.93


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("is_trained", [False, True])
def test_distances_mean_what_the_metric_says(indexes, metric, is_trained):
    index = indexes[metric] if is_trained else build_index(ROWS, 32, metric, False)
    distances, ids = index.search(QUERIES, 20)
    assert distances.shape == ids.shape == (100, 20) and ids.dtype == np.int64
    assert (np.diff(distances if metric == "l2" else -distances) >= 0).all()
    exact, order = fp.nearest(QUERIES, ROWS, len(ROWS), metric)
    expected = np.take_along_axis(np.take_along_axis(exact, order.argsort(), 1), ids, 1)
    assert_allclose(distances, expected, rtol=0.15)
    assert abs(np.mean(distances / expected) - 1) < 0.01


def test_results_do_not_depend_on_batch_threads_or_dtype(local_index):
    expected = local_index.search(QUERIES, threads=1)
    singles = [np.vstack(part) for part in zip(*map(local_index.search, QUERIES), strict=True)]
    for actual in (
        singles,
        local_index.search(np.asfortranarray(QUERIES, float), threads=3),
        local_index.search(scipy.sparse.csr_array(QUERIES)),
    ):
        assert_array_equal(actual[0], expected[0])
        assert_array_equal(actual[1], expected[1])


@pytest.mark.parametrize("k", [1, 100, 1500])
def test_default_search_follows_k(indexes, k):
    assert measure_recall(indexes["l2"], ROWS, QUERIES[:20], k) >= 0.9


@pytest.mark.parametrize("metric", METRICS)
def test_every_eligible_row_is_returned_if_there_are_at_most_k(indexes, metric):
    index = indexes[metric]
    ids = index.search(QUERIES[:3], 10_000, n_probe=1)[1]
    assert_array_equal(np.sort(ids), np.tile(np.arange(len(ROWS)), (3, 1)))
    ids = index.search(QUERIES, 10, n_probe=1, allowed_ids={5, 4000, 77, 10**9})[1]
    assert_array_equal(np.sort(ids), np.tile([5, 77, 4000], (100, 1)))
    assert index.search(QUERIES, allowed_ids=[])[1].shape == (100, 0)
    assert index.clone_empty().search(QUERIES)[0].shape == (100, 0)
    assert index.search(np.empty((0, 48)))[0].shape == (0, 10)


@pytest.mark.parametrize("is_correlated", [False, True])
def test_a_filter_of_one_percent_keeps_recall(local_index, is_correlated, instruction_set):
    allowed = np.sort(ROWS[:, 0].argsort()[:60]) if is_correlated else np.arange(0, 6000, 100)
    expected_ids = allowed[fp.nearest(QUERIES, ROWS[allowed], 10)[1]]
    ids = local_index.search(QUERIES, allowed_ids=allowed)[1]
    assert np.isin(ids, allowed).all()
    assert compute_recall(ids, expected_ids) > 0.95


def test_an_index_smaller_than_planned_keeps_recall(local_index):
    index = local_index.clone_empty()
    index.add(ROWS[:150])
    assert measure_recall(index, ROWS[:150], QUERIES) > 0.95


@pytest.mark.parametrize("metric", METRICS)
def test_range_search_finds_the_rows_within_the_radius(indexes, metric):
    index, sign = indexes[metric], 1 if metric == "l2" else -1
    all_distances, all_ids = index.search(QUERIES[:20], len(ROWS))
    radius = np.median(all_distances[:, 80])
    distances, ids = index.range_search(QUERIES[:20], radius)
    expected = [
        set(row[sign * d <= sign * radius]) for d, row in zip(all_distances, all_ids, strict=True)
    ]
    assert all(set(found) <= within for found, within in zip(ids, expected, strict=True))
    assert list(map(len, distances)) == list(map(len, ids))
    assert sum(map(len, ids)) > 0.98 * sum(map(len, expected))
    assert len(index.range_search(QUERIES[0], sign * np.inf, allowed_ids=range(300))[1][0]) == 300


@pytest.mark.parametrize("metric", METRICS)
def test_reranking_gives_exact_distances(metric, tmp_path):
    rows, queries = ROWS[:1500], QUERIES[:30]
    index = build_index(rows, 14, metric)
    exact, expected_ids = fp.nearest(queries.astype(float), rows, 5, metric)
    np.save(tmp_path / "rows.npy", rows)
    fp.compress(rows, tmp_path / "rows.fpz")
    with fp.Archive(tmp_path / "rows.fpz") as archive:
        for source in (
            archive,
            np.load(tmp_path / "rows.npy", "r"),
            dict(enumerate(rows)),
            scipy.sparse.csr_array(rows),
        ):
            distances, ids = index.search(queries, 5, index.n_lists, rerank_rows=source)
            assert (ids == expected_ids).mean() > 0.98
            assert_allclose(distances[ids == expected_ids], exact[ids == expected_ids], rtol=1e-12)
    with pytest.raises(ValueError, match="rerank_rows has no row"):
        index.search(queries, rerank_rows=rows[:10])


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("is_trained", [False, True])
@pytest.mark.parametrize("scale", [1e-20, 1e20])
def test_scaled_rows_give_the_same_ids(metric, is_trained, scale):
    rows, queries = ROWS[:1000, :24], QUERIES[:40, :24]
    expected = build_index(rows, 20, metric, is_trained).search(queries)
    distances, ids = build_index(rows * np.float32(scale), 20, metric, is_trained).search(
        queries * np.float32(scale)
    )
    assert compute_recall(ids, expected[1]) > 0.96
    assert_allclose(distances / (1 if metric == "cosine" else scale**2), expected[0], rtol=0.1)


@pytest.mark.parametrize("is_trained", [False, True])
def test_shifted_rows_keep_recall(is_trained):
    rows, queries = ROWS[:2500].astype(float) + 1e6, QUERIES.astype(float) + 1e6
    index = fp.Index.from_bytes(build_index(rows, 40, is_trained=is_trained).to_bytes())
    assert measure_recall(index, rows, queries) > 0.93


@pytest.mark.parametrize("metric", ["ip", "cosine"])
def test_the_scale_of_a_query_does_not_change_its_ids(indexes, metric):
    for scale in (2.0**-70, 2.0**70):
        assert_array_equal(
            indexes[metric].search(QUERIES * scale)[1], indexes[metric].search(QUERIES)[1]
        )


@pytest.mark.parametrize("is_trained", [False, True])
def test_zero_rows_have_a_cosine_of_zero(is_trained):
    rows = np.vstack([np.abs(ROWS[:300]), np.zeros((3, 48)), -np.abs(ROWS[:2])])
    index = build_index(rows, 32, "cosine", is_trained)
    distances, ids = index.search([np.ones(48), -np.ones(48), np.zeros(48)], 6)
    assert not np.isin(ids[0], [300, 301, 302]).any()
    assert set(ids[1, :2]) == {303, 304} and set(ids[1, 2:5]) == {300, 301, 302}
    assert not distances[1, 2:5].any() and not distances[2].any()
    assert not index.reconstruct([301]).any()


def test_a_zero_query_finds_the_shortest_rows():
    assert measure_recall(build_index(ROWS, 16, is_trained=False), ROWS, np.zeros((1, 48))) >= 0.9


def test_rows_far_from_the_training_rows_are_found(local_index):
    index, rng = local_index.clone_empty(), np.random.default_rng(0)
    rows = np.vstack([ROWS[:1000], 10 * rng.standard_normal((200, 48)), 1e12 * ROWS[:200]])
    index.add(rows)
    assert (index.search(rows[1000:], 1)[1][:, 0] == np.arange(1000, 1400)).mean() > 0.93
    assert_array_equal(index.search(rows[:100], 1)[1][:, 0], np.arange(100))
    errors = np.linalg.norm(index.reconstruct(range(1400)) - rows, axis=1) / np.linalg.norm(
        rows, axis=1
    )
    assert errors.max() < 0.4


def test_inner_product_with_log_normal_norms():
    rows = ROWS * np.random.default_rng(0).lognormal(0, 1, (len(ROWS), 1))
    assert measure_recall(build_index(rows, 32, "ip"), rows, QUERIES) > 0.93


def test_separated_clusters_keep_their_precision():
    offsets = 1e3 * np.random.default_rng(0).standard_normal((4, 48))
    rows, queries = (part + offsets[np.arange(len(part)) % 4] for part in (ROWS[:4000], QUERIES))
    assert measure_recall(build_index(rows, 32), rows, queries) > 0.88


def test_many_copies_of_one_row(instruction_set):
    rows = np.vstack([np.tile(ROWS[0], (3000, 1)), ROWS[1:100]])
    for training in (rows, rows[:3000]):
        index = fp.Index.fit(training, 32)
        index.add(rows)
        ids = index.search(rows[[0, -1]], 50)[1]
        assert len(set(ids[0])) == 50 and (ids[0] < 3000).all()
        assert ids[1, 0] == len(rows) - 1


@pytest.mark.parametrize(
    ("n_features", "training_count"),
    [(1, 3000), (2, 3000), (100, 10), (100, 1), (4096, 10), (700, 600)],
)
def test_extreme_widths_and_few_training_rows(n_features, training_count):
    rng = np.random.default_rng(0)
    basis = rng.standard_normal((min(n_features, 8), n_features), np.float32)
    rows = rng.standard_normal((max(training_count, 200), len(basis)), np.float32) @ basis
    index = fp.Index.fit(rows[:training_count], min(n_features, 200) + 4)
    index.add(rows)
    assert measure_recall(fp.Index.from_bytes(index.to_bytes()), rows, 1.01 * rows[:30], 5) > 0.8
    assert (
        np.square(index.reconstruct(range(30)) - rows[:30]).sum()
        < 0.85 * np.square(rows[:30]).sum()
    )


@pytest.mark.parametrize("is_trained", [False, True])
def test_wide_sparse_rows_find_their_near_copies(is_trained):
    rng = np.random.default_rng(0)
    columns = rng.integers(0, 2**40, (300, 60))

    def make_rows(count):
        starts = np.arange(301) * count
        return scipy.sparse.csr_array(
            (np.ones(300 * count), columns[:, :count].ravel(), starts), (300, 2**40)
        )

    index = build_index(make_rows(60), 64, "cosine", is_trained)
    similarities, ids = index.search(make_rows(30), 1)
    assert_array_equal(ids[:, 0], np.arange(300))
    assert 0.55 < similarities.mean() < 0.75
    assert_allclose(index.search(make_rows(30), 1, rerank_rows=make_rows(60))[0], 0.5**0.5)


def test_bad_arguments_are_named(indexes):
    index = indexes["l2"]
    with pytest.raises(ValueError, match=r"queries must have shape \(rows, 48\)"):
        index.search(np.ones((2, 47)))
    with pytest.raises(ValueError, match="queries holds NaN or infinity in row 70"):
        index.search(np.where(np.arange(100)[:, None] == 70, np.nan, QUERIES))
    for options in (
        {"k": 0},
        {"n_probe": 0},
        {"allowed_ids": [0.5]},
        {"allowed_ids": ROWS[:, 0] > 0},
    ):
        with pytest.raises(ValueError, match=next(iter(options))):
            index.search(QUERIES, **options)
    with pytest.raises(ValueError, match="integer ids, got strings"):
        index.search(QUERIES, allowed_ids=["a"])
    timestamped = np.c_[1.7e9 + 60.0 * np.arange(len(ROWS)), ROWS]
    for is_trained in (False, True):
        with pytest.raises(ValueError, match="column 0"):
            build_index(timestamped, 16, is_trained=is_trained)


@pytest.mark.parametrize("metric", ["l2", "cosine"])
@pytest.mark.parametrize("is_trained", [False, True])
def test_clusters_far_from_every_centroid_keep_recall(metric, is_trained):
    rng = np.random.default_rng(0)
    centers = rng.standard_normal((2, 48))
    rows, queries = (
        centers[np.arange(count) % 2] + 0.15 * rng.standard_normal((count, 48))
        for count in (6000, 30)
    )
    training_rows = rng.standard_normal((2000, 48))
    index = fp.Index.fit(training_rows, 50, metric) if is_trained else fp.Index(48, 50, metric)
    index.add(rows)
    assert measure_recall(index, rows, queries) > 0.75


@pytest.mark.filterwarnings("error")
def test_sparse_queries_are_reranked_by_sparse_rows(indexes):
    rows = scipy.sparse.csr_array(ROWS)
    distances, ids = indexes["l2"].search(rows[:3], 1, rerank_rows=rows)
    assert_array_equal(ids[:, 0], range(3))
    assert not distances.any()
