"""scikit-learn transformers that replace `GaussianRandomProjection` and `KNeighborsTransformer`."""

import math
import numbers
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, csr_matrix, issparse

from featpress._arrays import as_count, as_csr, as_unmasked
from featpress._extras import require
from featpress._row_hashes import hash_rows
from featpress.index import Index
from featpress.projection import OrthoProjection

require("sklearn")

from sklearn import get_config  # noqa: E402
from sklearn.base import (  # noqa: E402
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    TransformerMixin,
)
from sklearn.random_projection import johnson_lindenstrauss_min_dim  # noqa: E402
from sklearn.utils import check_array, check_random_state  # noqa: E402
from sklearn.utils.validation import check_is_fitted, validate_data  # noqa: E402

__all__ = ["CompressedKNeighborsTransformer", "OrthoRandomProjection"]

_SPARSE_FORMATS = ("csr", "csc", "coo")
_METRICS = ("euclidean", "sqeuclidean", "cosine")


class OrthoRandomProjection(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Reduce dimensionality with a random ortho-projection, scaled to preserve distances.

    The output is that of `featpress.OrthoProjection` times √(n_features / n_components). As with
    scikit-learn's projectors, float32 input gives float32 and all else float64.

    Parameters
    ----------
    n_components : int or "auto", default="auto"
        Length of the output rows, at most that of the input. "auto" takes the
        Johnson-Lindenstrauss bound for the number of samples and `eps`.
    eps : float, default=0.1
        The distortion of squared distances that "auto" allows.
    compute_inverse_components : bool, default=False
        Has no effect: `inverse_transform` needs no matrix.
    random_state : int, RandomState or None, default=None
        An integer is the projection's seed. Otherwise `fit` draws one.
    method : {"fast", "haar"}, default="fast"
        "fast" stores no matrix; "haar" is a dense one.
    threads : int or None, default=None
        By default OMP_NUM_THREADS where it is set, else the usable cores.

    Attributes
    ----------
    n_components_ : int
    seed_ : int
        Pass it as `random_state` to get this projection again.
    projection_ : featpress.OrthoProjection
    components_, inverse_components_ : ndarray
        The explicit matrix and its pseudo-inverse, in the fitted dtype, built on each access.
    """

    _dtype: type[np.floating] = np.float64  # Until `fit` sees float32.

    def __init__(
        self,
        n_components: int | Literal["auto"] = "auto",
        *,
        eps: float = 0.1,
        compute_inverse_components: bool = False,
        random_state: int | np.random.RandomState | None = None,
        method: Literal["fast", "haar"] = "fast",
        threads: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.eps = eps
        self.compute_inverse_components = compute_inverse_components
        self.random_state = random_state
        self.method = method
        self.threads = threads

    def fit(self, X: Any, y: Any = None) -> Self:
        """Choose the projection. Only the shape and dtype of `X` matter; `y` is ignored."""
        X = validate_data(self, _convert_input(X), accept_sparse=_SPARSE_FORMATS)
        n_samples, n_features = X.shape
        if self.n_components == "auto":
            n_components = int(johnson_lindenstrauss_min_dim(n_samples, eps=self.eps))
            origin = f" (from eps={self.eps} and n_samples={n_samples})"
        else:
            n_components, origin = as_count(self.n_components, "n_components", 1), ""
        if not 1 <= n_components <= n_features:
            raise ValueError(
                f"n_components={n_components}{origin} must be between 1 and n_features={n_features}"
            )
        seed = _draw_seed(self.random_state)
        self.projection_ = OrthoProjection(n_features, n_components, seed, self.method)
        self.seed_ = seed
        self._dtype = np.float32 if X.dtype == np.float32 else np.float64
        self.n_components_ = self._n_features_out = n_components
        return self

    def transform(self, X: Any) -> NDArray[Any]:
        """Project the dense or sparse rows `X`. The result is dense."""
        check_is_fitted(self)
        # The core finds NaN and infinity in the pass that it makes anyway, and names the row.
        X = validate_data(
            self,
            _convert_input(X),
            reset=False,
            accept_sparse=_SPARSE_FORMATS,
            dtype=[np.float64, np.float32],
            ensure_all_finite=False,
        )
        Y = self.projection_.transform(X, threads=self.threads)
        Y *= self._scale()
        return Y

    def inverse_transform(self, X: Any) -> NDArray[Any]:
        """The shortest rows that project to `X`. For sparse originals see `featpress.recover`."""
        check_is_fitted(self)
        Y = check_array(
            _convert_input(X), accept_sparse=_SPARSE_FORMATS, dtype=[np.float64, np.float32]
        )
        Y = Y if isinstance(Y, np.ndarray) else Y.toarray()
        return self.projection_.adjoint(Y / self._scale(), threads=self.threads)

    @property
    def components_(self) -> NDArray[Any]:
        check_is_fitted(self)
        return (self.projection_.matrix() * self._scale()).astype(self._dtype, copy=False)

    @property
    def inverse_components_(self) -> NDArray[Any]:
        check_is_fitted(self)
        return (self.projection_.matrix().T / self._scale()).astype(self._dtype, copy=False)

    def __dir__(self) -> list[str]:
        # The notebook display and tab completion evaluate every attribute that is listed.
        names = set(object.__dir__(self)) - {"components_", "inverse_components_"}
        return [name for name in names if hasattr(self, name)]

    def _scale(self) -> float:
        return math.sqrt(self.projection_.n_features / self.projection_.n_components)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        tags.input_tags.sparse = True
        return tags


class CompressedKNeighborsTransformer(
    ClassNamePrefixFeaturesOutMixin,  # type: ignore[misc]
    TransformerMixin,  # type: ignore[misc]
    BaseEstimator,  # type: ignore[misc]
):
    """Transform rows into a sparse graph of their nearest neighbors in a `featpress.Index`.

    The graph has the form of `sklearn.neighbors.KNeighborsTransformer`'s, for estimators with
    `metric="precomputed"`. Neighbors and distances are estimated from codes, but a fitted row is
    always its own neighbor, at distance 0: it is recognized by a hash of its values.

    Parameters
    ----------
    n_neighbors : int, default=5
        Neighbors for each row. In "distance" mode there is one more, since a fitted row counts as
        its own neighbor.
    mode : {"distance", "connectivity"}, default="distance"
        The graph holds distances, or ones.
    metric : {"euclidean", "sqeuclidean", "cosine"}, default="euclidean"
        As in scikit-learn: the cosine distance is 1 minus the similarity.
    bytes_per_vector : int or "auto", default="auto"
        The size of a row's code. "auto" takes 4 bits for each feature, from 16 to 256 bytes.
    n_probe : int or None, default=None
        The number of inverted lists to scan. By default it is calibrated in `fit`.
    rerank : bool, default=False
        Keep a reference to the fitted rows, and rank the best candidates by exact distances.
    random_state : int, RandomState or None, default=0
        An integer is the index's seed. Otherwise `fit` draws one.
    threads : int or None, default=None
        By default OMP_NUM_THREADS where it is set, else the usable cores.

    Attributes
    ----------
    index_ : featpress.Index
        Its ids are the numbers of the fitted rows.
    n_samples_fit_ : int
    """

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        mode: Literal["distance", "connectivity"] = "distance",
        metric: Literal["euclidean", "sqeuclidean", "cosine"] = "euclidean",
        bytes_per_vector: int | Literal["auto"] = "auto",
        n_probe: int | None = None,
        rerank: bool = False,
        random_state: int | np.random.RandomState | None = 0,
        threads: int | None = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.mode = mode
        self.metric = metric
        self.bytes_per_vector = bytes_per_vector
        self.n_probe = n_probe
        self.rerank = rerank
        self.random_state = random_state
        self.threads = threads

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit an index on the dense or sparse rows `X`, and add them; `y` is ignored."""
        as_count(self.n_neighbors, "n_neighbors", 1)
        if self.mode not in ("distance", "connectivity"):
            raise ValueError(f"mode must be 'distance' or 'connectivity', got {self.mode!r}")
        if self.metric not in _METRICS:
            raise ValueError(f"metric must be one of {_METRICS}, got {self.metric!r}")
        X = self._validate_rows(X, reset=True)
        size = self.bytes_per_vector
        index = Index.fit(
            X,
            min(max(X.shape[1] // 2, 16), 256) if size == "auto" else size,
            "cosine" if self.metric == "cosine" else "l2",
            seed=_draw_seed(self.random_state),
            threads=self.threads,
        )
        index.add(X, threads=self.threads)
        self.index_, self._rerank_rows = index, X if self.rerank else None
        self._hashes = hash_rows(X)
        self._hash_order = self._hashes.argsort(stable=True)
        self.n_samples_fit_ = self._n_features_out = X.shape[0]
        return self

    def transform(self, X: Any) -> Any:
        """The CSR graph (rows of `X`, n_samples_fit_). Each row's entries ascend by distance."""
        is_distance = self.mode == "distance"
        distances, indices = self.kneighbors(X, self.n_neighbors + is_distance)
        values = distances.ravel() if is_distance else np.ones(indices.size)
        row_starts = np.arange(0, indices.size + 1, indices.shape[1])
        graph_class = csr_array if get_config()["sparse_interface"] == "sparray" else csr_matrix
        return graph_class((values, indices.ravel(), row_starts), (len(indices), len(self.index_)))

    def kneighbors(
        self, X: Any, n_neighbors: int | None = None, return_distance: bool = True
    ) -> Any:
        """The distances and numbers of the `n_neighbors` nearest fitted rows to each row of `X`.

        Without `return_distance`, only the numbers are returned.
        """
        check_is_fitted(self)
        X = self._validate_rows(X, reset=False)
        k = as_count(self.n_neighbors if n_neighbors is None else n_neighbors, "n_neighbors", 1)
        if k > self.n_samples_fit_:
            raise ValueError(
                f"expected n_neighbors <= n_samples_fit, got {k} and {self.n_samples_fit_}"
            )
        scores, indices = self.index_.search(
            X, k, self.n_probe, rerank_rows=self._rerank_rows, threads=self.threads
        )
        distances = np.maximum(1 - scores if self.index_.metric == "cosine" else scores, 0)
        if self.metric == "euclidean":
            distances = np.sqrt(distances)
        distances, indices = self._insert_equal_rows(hash_rows(X)[:, None], distances, indices)
        return (distances, indices) if return_distance else indices

    def _insert_equal_rows(
        self, hashes: NDArray[np.uint64], distances: NDArray[Any], indices: NDArray[Any]
    ) -> tuple[NDArray[Any], NDArray[Any]]:
        """Put the fitted rows that have each query's hash first, at distance 0."""
        k, order = indices.shape[1], self._hash_order
        positions = self._hashes.searchsorted(hashes, sorter=order) + np.arange(k)
        candidates = order.take(positions, mode="clip")
        is_equal = (self._hashes[candidates] == hashes) & (positions < len(order))
        distances = np.hstack(
            [
                np.where(is_equal, 0, np.inf),
                np.where(self._hashes[indices] == hashes, np.inf, distances),
            ]
        )
        best = distances.argsort(axis=1, stable=True)[:, :k]
        indices = np.hstack([candidates, indices])
        return np.take_along_axis(distances, best, 1), np.take_along_axis(indices, best, 1)

    def _validate_rows(self, X: Any, *, reset: bool) -> Any:
        rows = as_csr(X) if issparse(X) else _convert_input(X)
        return validate_data(self, rows, reset=reset, accept_sparse="csr")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


def _draw_seed(random_state: int | np.random.RandomState | None) -> int:
    if isinstance(random_state, numbers.Integral):
        return as_count(int(random_state), "random_state")
    return int(check_random_state(random_state).randint(2**32, dtype=np.int64))


def _convert_input(X: Any) -> Any:
    """`X` as an array, since scikit-learn drops masks and rejects tensors and list columns.

    Sparse matrices, and tables whose column names scikit-learn records, are returned unchanged.
    """
    is_table = hasattr(X, "columns")
    if issparse(X) or (is_table and X.shape[1] != 1):
        return X
    array = as_unmasked(X, "X")
    return X if is_table and array.shape == X.shape else array
