import pickle

import numpy as np
import pytest
import scipy.sparse

pytest.importorskip("sklearn")

from sklearn.feature_extraction.text import HashingVectorizer, TfidfVectorizer
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.random_projection import GaussianRandomProjection
from sklearn.utils.estimator_checks import parametrize_with_checks

import featpress as fp
from featpress.sklearn import OrthoRandomProjection

X = np.random.default_rng(0).standard_normal((30, 500))


@parametrize_with_checks([OrthoRandomProjection(2), OrthoRandomProjection(2, method="haar")])
def test_estimator_checks(estimator, check):
    check(estimator)


def test_output_is_the_projection_scaled_to_keep_norms():
    model = OrthoRandomProjection(125, random_state=7).fit(X)
    expected = X @ fp.OrthoProjection(500, 125, seed=7).matrix().T * 2
    np.testing.assert_allclose(model.transform(X), expected, atol=1e-12)
    np.testing.assert_allclose(model.transform(scipy.sparse.lil_array(X)), expected, atol=1e-12)
    np.testing.assert_allclose(X @ model.components_.T, expected, atol=1e-12)
    assert np.linalg.norm(expected) == pytest.approx(np.linalg.norm(X), rel=0.05)


def test_inverse_is_the_pseudo_inverse():
    model = OrthoRandomProjection(40, compute_inverse_components=True).fit(X)
    Y, inverse = model.transform(X), np.linalg.pinv(model.components_)
    np.testing.assert_allclose(model.inverse_transform(Y), Y @ inverse.T, atol=1e-12)
    np.testing.assert_allclose(model.inverse_components_, inverse, atol=1e-12)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64, np.float16])
def test_stands_in_for_the_gaussian_projector(dtype):
    ours, theirs = OrthoRandomProjection(eps=0.5), GaussianRandomProjection(eps=0.5)
    Y, expected = ours.fit_transform(X.astype(dtype)), theirs.fit_transform(X.astype(dtype))
    assert (Y.shape, Y.dtype) == (expected.shape, expected.dtype)
    assert set(theirs.get_params()) <= set(ours.get_params())
    names = [f"orthorandomprojection{index}" for index in range(theirs.n_components_)]
    assert ours.get_feature_names_out().tolist() == names


@pytest.mark.parametrize("random_state", [None, np.random.RandomState(1)])
def test_keeps_the_seed_that_it_draws(random_state):
    model = OrthoRandomProjection(10, random_state=random_state)
    Y = model.fit_transform(X)
    again = OrthoRandomProjection(10, random_state=model.seed_)
    np.testing.assert_array_equal(again.fit_transform(X), Y)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).transform(X), Y)
    assert not np.allclose(model.fit_transform(X), Y)


@pytest.mark.parametrize("n_components", [501, "auto", 0, 2.5])
def test_refuses_impossible_sizes(n_components):
    with pytest.raises(ValueError, match="n_components"):
        OrthoRandomProjection(n_components).fit(X)


@pytest.mark.parametrize("vectorizer", [TfidfVectorizer(), HashingVectorizer()])
def test_pipeline_on_text(vectorizer):
    rng = np.random.default_rng(0)
    topics = np.arange(120) % 4
    texts = [" ".join(f"w{word}" for word in rng.integers(60, size=40) + 50 * t) for t in topics]
    pipeline = make_pipeline(
        vectorizer, OrthoRandomProjection(64, random_state=0), KNeighborsClassifier()
    )
    assert pipeline.fit(texts[:80], topics[:80]).score(texts[80:], topics[80:]) > 0.95
    assert len(pickle.dumps(pipeline[1])) < 2000


def test_notebook_display_builds_no_matrix(monkeypatch):
    model = OrthoRandomProjection(10).fit(X)
    monkeypatch.setattr(fp.OrthoProjection, "matrix", lambda _: pytest.fail("built the matrix"))
    assert "n_components_" in model._repr_mimebundle_()["text/html"]
    assert make_pipeline(model)._repr_html_()


@pytest.mark.parametrize(("dtype", "expected"), [("f4", "f4"), ("f8", "f8"), ("i4", "f8")])
def test_components_have_the_fitted_dtype(dtype, expected):
    model = OrthoRandomProjection(10).fit(X.astype(dtype))
    assert model.components_.dtype == model.inverse_components_.dtype == expected


@pytest.mark.parametrize("container", [np.ma.array, list])
def test_masked_values_are_rejected(container):
    model = OrthoRandomProjection(500).fit(X)
    for method in (model.fit, model.transform, model.inverse_transform):
        with pytest.raises(ValueError, match="masked"):
            method(container(np.ma.masked_greater(X, 3)))


def test_pandas_vector_columns_and_feature_names():
    pd = pytest.importorskip("pandas")
    model = OrthoRandomProjection(10, random_state=0)
    expected, column = model.fit_transform(X), pd.Series(list(X), name="embedding")
    for values in (column, column.to_frame(), pd.DataFrame(X).add_prefix("x")):
        np.testing.assert_allclose(model.fit_transform(values), expected)
    assert model.feature_names_in_[1] == "x1"


def test_duplicate_uint8_entries_do_not_wrap_around():
    matrix = scipy.sparse.coo_array((np.array([200, 100], "u1"), ([0, 0], [7, 7])), shape=(1, 500))
    model = OrthoRandomProjection(10).fit(X)
    np.testing.assert_allclose(model.transform(matrix)[0], 300 * model.components_[:, 7])
