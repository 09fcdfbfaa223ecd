import numpy as np
from hypothesis import given
from hypothesis import strategies as st

import featpress as fp


@st.composite
def draw_projection(draw):
    n_features = draw(st.integers(1, 300) | st.integers(301, 5000))
    n_components = draw(st.integers(1, min(n_features, 400)))
    return fp.OrthoProjection(n_features, n_components, draw(st.integers(0, 2**64 - 1)))


@given(draw_projection(), st.integers(1, 40), st.sampled_from(["f4", "f8"]))
def test_transform_inverts_adjoint(projection, row_count, dtype):
    Y = np.random.default_rng(0).standard_normal((row_count, projection.n_components), dtype)
    actual = projection.transform(projection.adjoint(Y))
    assert actual.dtype == dtype
    np.testing.assert_allclose(actual, Y, atol=200 * np.finfo(dtype).eps)


@given(draw_projection(), st.integers(1, 40), st.sampled_from(["u1", "i2", "i8", "f2", "f4", "f8"]))
def test_a_batch_has_the_bits_of_its_rows_and_the_values_of_the_matrix(
    projection, row_count, dtype
):
    X = np.random.default_rng(0).integers(0, 100, (row_count, projection.n_features)).astype(dtype)
    Y = projection.transform(X)
    np.testing.assert_array_equal(Y, [projection.transform(row) for row in X])
    np.testing.assert_allclose(Y, X @ projection.matrix().T, atol=1e4 * np.finfo(Y.dtype).eps)
