import statistics
import time

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.random_projection import GaussianRandomProjection, SparseRandomProjection

import datasets
import distortion
import featpress as fp
from featpress.sklearn import OrthoRandomProjection
from measured import peak_megabytes
from projectors import fitted, one_row_projectors, projectors

RNG = np.random.default_rng(0)
BOUND = "arithmetic with AVX2, memory with AVX-512"


@pytest.fixture(scope="module")
def histograms(data):
    return fp.LBP(grid=(19, 16)).histogram(datasets.faces(data)[0]).astype(np.float32)


@pytest.mark.parametrize(
    ("n", "m", "target"), [(256, 80, 2), (300, 90, 2), (1000, 250, 5), (1200, 300, 5)]
)
def test_batch(race, n, m, target):
    X, p = RNG.standard_normal((10_000, n), "f4"), fp.OrthoProjection(n, m)
    race(
        f"Batch {n:,}→{m}",
        lambda: p.transform(X),
        projectors(X, m),
        per=len(X),
        unit="row",
        target=target,
        moved=4 * (n + m),
        note=BOUND,
    )


@pytest.mark.parametrize(("n", "m", "target"), [(300, 90, 2.5), (1200, 300, 6), (59_000, 900, 5)])
def test_row_major_batch(race, n, m, target):
    """Peers get the rows as a C-ordered array, or as CSR if they are wide and 13% dense."""
    X = RNG.random((min(10_000, 2**24 // n), n), "f4")
    if n > 10_000:
        X *= RNG.random(X.shape, "f4") < 0.13
    p, peers = fp.OrthoProjection(n, m), projectors(X, m)
    del peers["sparse projector, by columns"]
    race(
        f"Batch {n:,}→{m}, row-major peers",
        lambda: p.transform(X),
        peers,
        per=len(X),
        unit="row",
        target=target,
        rounds=5,
    )


@pytest.mark.parametrize("form", ["dense", "CSR"])
def test_faces(race, histograms, form):
    p, rows = fp.OrthoProjection(77_824, 1000), scipy.sparse.csr_array(histograms)
    X, moved = (histograms, 4 * 77_824) if form == "dense" else (rows, None)
    race(
        f"Faces 77,824→1,000, {form}",
        lambda: p.transform(X),
        projectors(histograms, 1000),
        per=400,
        unit="row",
        target=4,
        moved=moved,
        note=BOUND if moved else "the work for a dense row, plus one store per non-zero",
    )


@pytest.mark.parametrize("form", ["dense", "CSR"])
def test_faces_against_countsketch(race, histograms, form):
    p, rows = fp.OrthoProjection(77_824, 1000), scipy.sparse.csr_array(histograms)
    X = histograms if form == "dense" else rows
    columns = {"dense": np.ascontiguousarray(histograms.T), "CSC": rows.T, "CSR": rows.T.tocsr()}
    peers = {
        f"CountSketch, {name}": lambda A=A: scipy.linalg.clarkson_woodruff_transform(A, 1000, rng=0)
        for name, A in columns.items()
    }
    race(
        f"Faces 77,824→1,000, {form}, CountSketch",
        lambda: p.transform(X),
        peers,
        per=400,
        unit="row",
        target=2,
    )


@pytest.mark.slow
def test_faces_to_10000(race, report, histograms):
    X, p = histograms[:100], fp.OrthoProjection(77_824, 10_000)
    race(
        "Faces 77,824→10,000",
        lambda: p.transform(X),
        projectors(X, 10_000),
        per=100,
        unit="row",
        target=8,
        rounds=3,
        note="arithmetic in the L2 cache",
    )
    start = time.perf_counter()
    fp.OrthoProjection(77_824, 10_000, seed=1)
    report("Building that projection", (time.perf_counter() - start) * 1e3, unit=" ms", at_most=20)
    report(
        "That projection's memory, after one row",
        peak_megabytes(lambda: fp.OrthoProjection(77_824, 10_000).transform(X[0])),
        unit=" MB",
        at_most=10,
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_wide_sparse(race, dtype):
    X, p = datasets.sparse_rows(10_000, 2**20, 100, dtype), fp.OrthoProjection(2**20, 256)
    peer = fitted(SparseRandomProjection(256, density=8 / 256, dense_output=True), X)
    matrix = peer.components_.T.tocsr()
    race(
        f"CSR 2²⁰→256, 100 non-zeros, {dtype.__name__}",
        lambda: p.transform(X),
        {
            "sparse projector": lambda: peer.transform(X),
            "its matrix as CSR": lambda: (X @ matrix).toarray(),
        },
        per=10_000,
        unit="row",
        target=2,
        note="16 vector stores per non-zero",
    )


def test_cost_is_flat_in_n(race):
    def call(n):
        X, p = datasets.sparse_rows(10_000, n, 100), fp.OrthoProjection(n, 256)
        return lambda: p.transform(X)

    race(
        "The same at 2²⁸",
        call(2**28),
        {"featpress at 2²⁰": call(2**20)},
        per=10_000,
        unit="row",
        target=0.9,
    )


@pytest.mark.parametrize(("method", "target"), [("fast", 2), ("haar", 1)])
def test_one_row(race, method, target):
    p, x = fp.OrthoProjection(256, 80, method=method), RNG.standard_normal(256, "f4")
    W = p.matrix().astype("f4")
    race(
        f"One row 256→80, {method}",
        lambda: p.transform(x),
        {"NumPy": lambda: W @ x},
        target=target,
        note="the call from Python",
    )


@pytest.mark.parametrize(("density", "target"), [(1, 1), (0.13, 3)])
@pytest.mark.parametrize(("n", "m"), [(256, 80), (1000, 250)])
def test_haar(race, n, m, density, target):
    p, X = (
        fp.OrthoProjection(n, m, method="haar"),
        RNG.random((4000, n), "f4") * (RNG.random((4000, n)) < density),
    )
    W = p.matrix().astype("f4")
    race(
        f"haar {n:,}→{m}, {density:.0%} dense",
        lambda: p.transform(X),
        {"NumPy": lambda: X @ W.T},
        per=len(X),
        unit="row",
        target=target,
        note="multiply-adds" if density == 1 else "loads of matrix rows",
    )


@pytest.mark.parametrize(("n", "m"), [(1000, 250), (8000, 1000)])
def test_building_haar(race, n, m):
    race(
        f"Building haar {n:,}→{m:,}",
        lambda: fp.OrthoProjection(n, m, method="haar"),
        {"NumPy QR": lambda: np.linalg.qr(RNG.standard_normal((n, m)))},
        target=1,
        rounds=3,
        note="multiply-adds",
    )


@pytest.mark.parametrize(
    ("label", "shapes"),
    [
        ("Sketch", [(256, 80), (77_824, 1000), (2**20, 256)]),
        ("Sketch on other shapes", [(3001, 211), (59_000, 900), (400_009, 300)]),
    ],
    ids=["usual", "other"],
)
def test_sketch(compare, report, label, shapes):
    ratios = {}
    for n, m in shapes:
        p, finishes = fp.OrthoProjection(n, m), one_row_projectors(n, m)
        for count in (10**3, 10**4, 10**5, 10**6, 10**7):
            bins = RNG.integers(0, n, count, np.uint32)

            def ours(p=p, bins=bins):
                sketch = fp.HistogramSketch(p)
                sketch.add(bins)
                return sketch.value()

            peers = [
                lambda f=f, bins=bins, n=n: f(np.bincount(bins, minlength=n).astype("f4"))
                for f in finishes.values()
            ]
            own, *others = compare(ours, *peers)
            ratios[f"{count:,} events in {n:,} bins"] = min(others) / own
    worst = min(ratios, key=ratios.get)
    peer = "bincount, then the best projector"
    report(
        f"{label}, worst of 15 cases", ratios[worst], peer=peer, unit="x", at_least=2, note=worst
    )
    report(
        f"{label}, geometric mean",
        statistics.geometric_mean(ratios.values()),
        peer=peer,
        unit="x",
        at_least=5,
        note="one scalar increment per event",
    )


def test_sketch_scratch(report):
    sketch, bins = (
        fp.HistogramSketch(fp.OrthoProjection(2**22, 256)),
        RNG.integers(0, 2**22, 10**7, np.uint32),
    )
    report(
        "Sketch's temporary memory, 2²² bins",
        peak_megabytes(lambda: sketch.add(bins)),
        unit=" MB",
        at_most=4,
    )


@pytest.mark.parametrize("method", ["fast", "haar"])
def test_two_threads(race, method):
    p, X = fp.OrthoProjection(1000, 250, method=method), RNG.standard_normal((50_000, 1000), "f4")
    race(
        f"Two threads, {method}",
        lambda: p.transform(X, threads=2),
        {"one thread": lambda: p.transform(X, threads=1)},
        per=len(X),
        unit="row",
        target=1.8,
        rounds=15,
        note="memory, which both cores share" if method == "fast" else "",
    )


@pytest.mark.slow
def test_distortion(report, histograms):
    shapes = [
        (61, 1),
        (127, 126),
        (255, 80),
        (257, 1),
        (1021, 250),
        (1023, 16),
        (2049, 100),
        (4097, 2048),
        (10_007, 256),
        (77_824, 1000),
    ]
    worst = 0
    for n, m in shapes:
        real = histograms[:3, :n] / np.linalg.norm(histograms[:3, :n], axis=1, keepdims=True)
        X = np.vstack([*distortion.hard_inputs(n).values(), real], dtype="f4")
        worst = max(
            worst, np.abs(distortion.relative_spread(X, m, 20_000 if m == 1 else 3000)[1] - 1).max()
        )
    report(
        "Spread of projected norms: largest difference from the dense matrix's",
        100 * worst,
        unit="%",
        at_most=15,
        note="13 inputs at 10 shapes",
    )


@pytest.mark.slow
def test_coherence(report):
    worst = 0
    for n, m in [
        (256, 80),
        (1000, 250),
        (8191, 256),
        (16_385, 64),
        (77_824, 1000),
        (77_824, 4000),
        (2**24, 256),
    ]:
        columns = np.unique(np.r_[0:6000, 0 : n : max(n // 4096, 1), n - 3000 : n] % n)
        dense = distortion.gaussian_coherence(len(columns), m)
        for seed in range(3):
            worst = max(
                worst,
                distortion.coherence(
                    distortion.unit_columns(fp.OrthoProjection(n, m, seed), columns)
                )
                / dense,
            )
    report(
        "Worst coherence over a Gaussian matrix's",
        worst,
        unit="x",
        at_most=1.5,
        note="up to 13,000 columns at 7 shapes",
    )


@pytest.mark.slow
def test_no_columns_coincide(report):
    p, probes = fp.OrthoProjection(2**24, 256), RNG.standard_normal((2, 256))
    first, second = np.abs(p.adjoint(probes))
    order = np.argsort(first)
    equal = (np.diff(first[order]) < 1e-15) & (np.abs(np.diff(second[order])) < 1e-15)
    report("Columns equal up to sign, of 2²⁴", equal.sum(), at_most=0)


def test_text_recall(report):
    texts = sorted({text for text in datasets.docstrings(["scipy", "sklearn"]) if len(text) > 300})
    X = TfidfVectorizer(dtype=np.float32).fit_transform(texts)
    truth = np.argsort(-(X[::5] @ X.T).toarray(), axis=1)[:, 1:11]

    def recall(projector):
        Y = projector.fit_transform(X)
        found = fp.nearest(Y[::5], Y, 11)[1][:, 1:]
        return 100 * (found[:, :, None] == truth[:, None]).any(axis=2).mean()

    ours, peer = (
        np.mean([recall(kind(512, random_state=seed)) for seed in range(5)])
        for kind in (OrthoRandomProjection, GaussianRandomProjection)
    )
    report(
        "TF-IDF of docstrings→512: recall@10 difference",
        ours - peer,
        ours=f"{ours:.1f}%",
        peer=f"Gaussian: {peer:.1f}%",
        unit=" points",
        at_least=-1,
    )
