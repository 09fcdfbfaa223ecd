"""Projections, histograms and recovery."""

import functools
from pathlib import Path

import cv2
import faiss
import numpy as np
import scipy.sparse
import spgl1
from skimage.feature import local_binary_pattern
from sklearn.random_projection import SparseRandomProjection

import featpress as fp
from projectors import fitted
from recovery_trials import planted
from scaling import (
    BIN_COUNT,
    COMPONENT_COUNT,
    N_FEATURES,
    SPARSE_N_FEATURES,
    Work,
    get_rows,
    register_workload,
    write_sparse_rows,
)


def prepare_dense(size, method):
    X = get_rows(size, BIN_COUNT).astype("f4")
    projection = fp.OrthoProjection(BIN_COUNT, COMPONENT_COUNT, method=method)
    matrix = projection.matrix().astype("f4")
    np.save("in.npy", X)
    return Work(
        lambda: projection.transform(X),
        "NumPy",
        lambda: X @ matrix.T,
        ("project", "in.npy", "out.npy", "-m", COMPONENT_COUNT, "--method", method),
    )


for method in ("fast", "haar"):
    register_workload(method, 1, 1000)(functools.partial(prepare_dense, method=method))


@register_workload("adjoint", 1, 1000)
def prepare_adjoint(size):
    Y = get_rows(size, COMPONENT_COUNT).astype("f4")
    projection = fp.OrthoProjection(BIN_COUNT, COMPONENT_COUNT)
    matrix = projection.matrix().astype("f4")
    return Work(lambda: projection.adjoint(Y), "NumPy", lambda: Y @ matrix)


@register_workload("sparse", 1, 5000)
def prepare_sparse(size):
    X = write_sparse_rows(size)
    projection = fp.OrthoProjection(SPARSE_N_FEATURES, COMPONENT_COUNT)
    density = 8 / COMPONENT_COUNT
    peer = fitted(SparseRandomProjection(COMPONENT_COUNT, density=density, dense_output=True), X)
    return Work(
        lambda: projection.transform(X),
        "scikit-learn",
        lambda: peer.transform(X),
        ("project", "in.npz", "out.npy", "-m", COMPONENT_COUNT),
    )


@register_workload("sketch", 10, 300_000)
def prepare_sketch(size):
    bins = np.random.default_rng(0).integers(0, BIN_COUNT, size)
    projection = fp.OrthoProjection(BIN_COUNT, COMPONENT_COUNT)
    matrix = projection.matrix().astype("f4")

    def compute_sketch():
        sketch = fp.HistogramSketch(projection)
        sketch.add(bins)
        return sketch.value()

    return Work(
        compute_sketch,
        "NumPy",
        lambda: matrix @ np.bincount(bins, minlength=BIN_COUNT).astype("f4"),
    )


@register_workload("lbp", 1, 20)
def prepare_lbp(size):
    images, lbp = [get_rows(150, 201)] * size, fp.LBP(12, 1.5, "nri_uniform", (3, 3))
    projection = fp.OrthoProjection(lbp.n_features, COMPONENT_COUNT)
    Path("images").mkdir(exist_ok=True)
    for index, image in enumerate(images):
        cv2.imwrite(f"images/{index}.png", image)
    options = ("--points", 12, "--radius", 1.5, "--mapping", "nri_uniform", "--grid", "3x3")
    return Work(
        lambda: lbp.project(images, projection),
        "scikit-image, codes only",
        lambda: [local_binary_pattern(image, 12, 1.5, "nri_uniform") for image in images],
        ("project", "images", "out.npy", "-m", COMPONENT_COUNT, *options),
    )


@register_workload("words", 10, 3000)
def prepare_words(size):
    vocabulary, rows = fp.VisualWords.fit(get_rows(3000), 300), get_rows(size)
    projection = fp.OrthoProjection(300, COMPONENT_COUNT)
    centers, floats = vocabulary.centers, rows.astype("f4")
    return Work(
        lambda: vocabulary.project(rows, projection),
        "Faiss, words only",
        lambda: faiss.knn(floats, centers, 1),
    )


@register_workload("words_fit", 300, 5000)
def prepare_words_fit(size):
    rows, floats = get_rows(size), get_rows(size).astype("f4")
    peer = faiss.Kmeans(
        N_FEATURES, 100, niter=25, min_points_per_centroid=1, max_points_per_centroid=656
    )
    return Work(lambda: fp.VisualWords.fit(rows, 100), "Faiss", lambda: peer.train(floats))


@register_workload("recover", 1, 10)
def prepare_recover(size):
    projection = fp.OrthoProjection(BIN_COUNT, COMPONENT_COUNT)
    Y = projection.transform(planted(np.random.default_rng(0), size, BIN_COUNT, 17).astype("f4"))
    operator = scipy.sparse.linalg.LinearOperator(
        (COMPONENT_COUNT, BIN_COUNT), projection.transform, projection.adjoint, dtype=float
    )
    operator.imag = np.zeros(1)  # spgl1 passes it to np.isreal.
    np.save("in.npy", Y)
    return Work(
        lambda: fp.recover(projection, Y),
        "spgl1",
        lambda: [spgl1.spg_bp(operator, y.astype(float)) for y in Y],
        ("recover", "in.npy", "out.npz", "--features", BIN_COUNT),
    )
