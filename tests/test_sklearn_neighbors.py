"""`CompressedKNeighborsTransformer`, against scikit-learn's `KNeighborsTransformer`."""

import numpy as np
import pytest
import scipy.sparse

pytest.importorskip("sklearn")

from sklearn.datasets import load_digits
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.neighbors import KNeighborsClassifier, KNeighborsTransformer
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from featpress.sklearn import CompressedKNeighborsTransformer

X, QUERIES = np.split(np.random.default_rng(0).normal(size=(220, 16)), [200])


@parametrize_with_checks([CompressedKNeighborsTransformer()])
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "cosine"])
@pytest.mark.parametrize("mode", ["distance", "connectivity"])
def test_reranked_graph_equals_the_exact_one(metric, mode):
    options = {"n_neighbors": 4, "metric": metric, "mode": mode}
    model = CompressedKNeighborsTransformer(rerank=True, **options).fit(X)
    for rows in (X, QUERIES):
        graph, expected = (
            model.transform(rows),
            KNeighborsTransformer(**options).fit(X).transform(rows),
        )
        assert type(graph) is type(expected) and graph.shape == expected.shape
        np.testing.assert_array_equal(graph.indices, expected.indices)
        np.testing.assert_allclose(graph.data, expected.data, atol=1e-6)


@pytest.mark.parametrize("convert", [np.asarray, scipy.sparse.coo_array, np.float32])
def test_fitted_rows_are_their_own_neighbors_at_any_code_size(convert):
    rows = np.rint(X)
    rows[7], rows[9] = rows[3], 0
    model = CompressedKNeighborsTransformer(3, bytes_per_vector=3).fit(rows)
    graph = model.transform(convert(rows))
    indices, distances = graph.indices.reshape(200, 4), graph.data.reshape(200, 4)
    assert indices[:, 0].tolist() == [*range(7), 3, *range(8, 200)]
    assert indices[[3, 7], 1].tolist() == [7, 7] and not distances[[3, 7], 1].any()
    assert not distances[:, 0].any() and (np.diff(distances) >= 0).all()
    assert all(len(set(row)) == 4 for row in indices)


def test_default_distances_are_close_to_the_exact_ones():
    digits = load_digits().data
    distances, indices = (
        CompressedKNeighborsTransformer().fit(digits[100:]).kneighbors(digits[:100])
    )
    exact = np.linalg.norm(digits[100:][indices] - digits[:100, None], axis=2)
    np.testing.assert_allclose(distances, exact, rtol=0.15)


@pytest.mark.parametrize("vocabulary_size", [300, 30_000])
def test_classifies_text_in_a_pipeline(vocabulary_size):
    rng, labels = np.random.default_rng(0), np.arange(400) % 4
    topics = rng.integers(0, 12, (400, 15)) + 12 * labels[:, None]
    words = np.hstack([topics, rng.integers(48, vocabulary_size, (400, 20))])
    texts = [" ".join(f"w{word}" for word in row) for row in words]
    pipeline = make_pipeline(
        TfidfVectorizer(),
        CompressedKNeighborsTransformer(metric="cosine"),
        KNeighborsClassifier(metric="precomputed"),
    )
    assert pipeline.fit(texts[:300], labels[:300]).score(texts[300:], labels[300:]) > 0.95


@pytest.mark.parametrize(
    "options",
    [{"mode": "graph"}, {"metric": "manhattan"}, {"n_neighbors": 0}, {"n_neighbors": 200}],
)
def test_invalid_parameters_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        CompressedKNeighborsTransformer(**options).fit_transform(X)
