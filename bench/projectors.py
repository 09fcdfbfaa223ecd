"""The projectors that featpress is timed against, each on the input form that it likes most."""

import warnings

import numpy as np
import scipy.sparse
from sklearn.random_projection import GaussianRandomProjection, SparseRandomProjection


def fitted(projector, X):
    with warnings.catch_warnings(action="ignore"):
        return projector.fit(X[:1])


def projectors(X, m):
    """Calls that project the dense float32 rows `X`, by name."""
    gaussian = fitted(GaussianRandomProjection(m), X)
    sparse = fitted(SparseRandomProjection(m, dense_output=True), X)
    columns = np.asfortranarray(X)
    calls = {
        "Gaussian": lambda: gaussian.transform(X),
        "sparse projector": lambda: sparse.transform(X),
        "sparse projector, by columns": lambda: sparse.transform(columns),
        "NumPy": lambda: X @ gaussian.components_.T,
    }
    if np.count_nonzero(X) < X.size / 4:
        rows = scipy.sparse.csr_array(X)
        calls["sparse projector, CSR"] = lambda: sparse.transform(rows)
    return calls


def one_row_projectors(n, m):
    """Functions of one float32 row, without scikit-learn's checks around its matrices."""
    rng = np.random.default_rng(0)
    sparse = fitted(SparseRandomProjection(m), np.zeros((1, n), "f4")).components_
    calls = {"sparse matrix": sparse.__matmul__}
    if n * m < 1e7:
        calls["NumPy"] = rng.standard_normal((m, n), "f4").__matmul__
    return calls
