"""How evenly a projection keeps lengths, and how far apart it keeps columns."""

import numpy as np
import scipy.sparse

import featpress as fp


def hard_inputs(n):
    """Unit vectors that structured projections are known to mishandle, by name."""
    index = np.arange(n)
    last = n - 1
    vectors = {
        "one-hot, first": index == 0,
        "one-hot, last": index == last,
        "paired": (index == n // 2) | (index == n // 2 - 1),
        "paired, 256 apart": (index == 0) | (index == min(256, last)),
        "block": index < 16,
        "long block": index >= n - max(n // 4, 1),
        "comb": index % 16 == 0,
        "wide comb": index % 256 == 0,
        "constant": index >= 0,
        "Walsh": 1.0 - 2 * (np.bitwise_count(index & 0b1011011011) % 2),
    }
    return {name: vector / np.linalg.norm(vector) for name, vector in vectors.items()}


def relative_spread(X, m, seeds):
    """For each unit row, the mean of ‖y‖² · n / m over seeds, and its spread over a Haar matrix's.

    Under a Haar matrix ‖y‖² is Beta(m / 2, (n - m) / 2), whatever the row.
    """
    n = X.shape[1]
    energy = np.array(
        [
            np.square(fp.OrthoProjection(n, m, seed).transform(X)).sum(axis=1)
            for seed in range(seeds)
        ]
    )
    haar = np.sqrt(2 * m * (n - m) / (n**2 * (n + 2)))
    return energy.mean(axis=0) * n / m, energy.std(axis=0) / haar


def unit_columns(projection, columns):
    picks = scipy.sparse.csr_array(
        (np.ones(len(columns), "f4"), columns, np.arange(len(columns) + 1)),
        (len(columns), projection.n_features),
    )
    vectors = projection.transform(picks)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def coherence(vectors):
    """The largest |cosine| between two of these unit rows."""
    worst = 0.0
    for first in range(0, len(vectors), 2048):
        cosines = vectors[first : first + 2048] @ vectors[first:].T
        np.fill_diagonal(cosines, 0)
        worst = max(worst, cosines.max(), -cosines.min())
    return float(worst)


def gaussian_coherence(count, m):
    vectors = np.random.default_rng(0).standard_normal((count, m), "f4")
    return coherence(vectors / np.linalg.norm(vectors, axis=1, keepdims=True))
