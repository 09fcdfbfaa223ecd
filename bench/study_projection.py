"""Classification from projected histograms, after Rahtu, Salo and Heikkilä."""

import itertools
import lzma

import cv2
import numpy as np
import scipy.sparse
from sklearn.metrics import average_precision_score
from sklearn.metrics.pairwise import euclidean_distances
from sklearn.model_selection import cross_val_score
from sklearn.svm import SVC

import datasets
import featpress as fp
from classification import half_splits, split_accuracy
from featpress.io.projected import to_float16
from figures import markdown, mean_and_spread, panels

SEEDS = range(5)


def projected(X, m, seed, method):
    """As `featpress project --dtype float16` stores it."""
    rows, scales = to_float16(fp.OrthoProjection(X.shape[1], m, seed, method).transform(X))
    return (rows * scales[:, None]).astype("f4")


def code_rows(X, training_rows, size, seed):
    """`X` after coding in `size` bytes, by method. Only `fit` sees `training_rows`."""
    quantizers = {
        "Quantizer": fp.Quantizer(X.shape[1], size, seed),
        "Quantizer.fit": fp.Quantizer.fit(training_rows, size, seed),
    }
    return {name: each.decode_projected(each.encode(X)) for name, each in quantizers.items()}


def score_codes(sizes, trial_count, run_trial):
    """Scores by method and size. `run_trial(size, trial)` returns one for each method."""
    scores = {}
    for size, trial in itertools.product(sizes, range(trial_count)):
        for name, score in run_trial(size, trial).items():
            scores.setdefault(name, {}).setdefault(size, []).append(score)
    return scores


def principal_axes(X):
    return np.linalg.svd((X - X.mean(axis=0)).astype("f4"), full_matrices=False).Vh


def lossless_bytes(counts):
    """A row's mean size as (gap, count) pairs of varints, and with xz over all rows' pairs."""
    rows, columns = np.nonzero(counts)
    gaps = np.where(np.diff(rows, prepend=-1) > 0, columns, np.diff(columns, prepend=0))
    numbers = np.r_[gaps, counts[rows, columns]].astype(np.int64)
    packed = sum(len(lzma.compress((numbers >> shift).astype("u1").tobytes())) for shift in (0, 8))
    return np.sum(1 + (numbers >= 2**7) + (numbers >= 2**14)) / len(counts), packed / len(counts)


def summarise(counts, lengths, curves, codes, baselines, measure="1-NN accuracy, %"):
    """`curves` has, by method and length, a score for each seed; `baselines` (length, score).

    `codes` is the result of `score_codes`.
    """
    figure, (by_length, by_bytes) = panels(("Dimensions", measure), ("Bytes per row", measure))
    for name, scores in (curves | codes).items():
        means, spreads = (
            [statistic(values) for values in scores.values()] for statistic in (np.mean, np.std)
        )
        if name in codes:
            by_bytes.errorbar(list(scores), means, spreads, marker="o", markersize=4, label=name)
            continue
        by_length.errorbar(list(scores), means, spreads, marker=".", label=name)
        by_bytes.errorbar([2 * m + 1 for m in scores], means, spreads, marker=".")
    for (name, (length, score)), marker in zip(baselines.items(), ["k*", "ks"], strict=False):
        by_length.plot(length, score, marker, label=name)
    sparse, packed = lossless_bytes(counts)
    for size, marker, name in (
        (sparse, "k*", "histogram, sparse"),
        (packed, "kx", "histogram, xz"),
    ):
        by_bytes.plot(size, baselines["histogram"][1], marker, label=name)
    for axes in (by_length, by_bytes):
        axes.set_xscale("log")
        axes.legend()

    rows = [
        [
            f"{m:,}",
            f"{2 * m + 1:,}",
            *(mean_and_spread(scores[m]) if m in scores else "" for scores in curves.values()),
        ]
        for m in lengths
    ]
    shares = np.cumsum(np.sort(counts)[:, ::-1], axis=1) / counts.sum(axis=1, keepdims=True)
    facts = [
        *(
            f"{measure.removesuffix(', %')} of the {name} ({length:,} bins): {score:.1f}%."
            for name, (length, score) in baselines.items()
        ),
        f"{np.mean(counts > 0):.1%} of the bins are not zero, and the largest "
        f"{np.mean(shares < 0.8):.1%} hold 80% of the sum.",
        f"Without loss a histogram takes {sparse:,.0f} bytes sparsely, or {packed:,.0f} with xz.",
    ]
    code_table = [
        [f"{size:,}", *(mean_and_spread(scores[size]) for scores in codes.values())]
        for size in codes["Quantizer"]
    ]
    tables = [
        markdown(["Dimensions", "Bytes", *curves], rows),
        markdown(["Bytes", *(f"`{name}`" for name in codes)], code_table),
    ]
    return "\n".join([*tables, *facts, ""]), figure


def score_texture_codes(counts, labels, split_count):
    """Each split has its own seed, and its own model of the training half."""

    def run_trial(size, trial):
        train, test = half_splits(labels)[trial]
        return {
            name: _score_split(rows, labels, train, test)
            for name, rows in code_rows(counts, counts[train], size, trial).items()
        }

    return score_codes((8, 16, 32, 64, 128), split_count, run_trial)


def score_face_codes(counts, labels):
    """`fit` sees only the first ten people, and the others are recognized."""
    rows, is_test = scipy.sparse.csr_array(counts), labels >= 10

    def run_trial(size, seed):
        coded = code_rows(rows[is_test], rows[~is_test], size, seed)
        return {name: split_accuracy(each, labels[is_test]).mean() for name, each in coded.items()}

    return score_codes((32, 64, 128, 256, 512), len(SEEDS), run_trial)


def _score_split(features, labels, train, test):
    nearest = fp.nearest(features[test], features[train])[1][:, 0]
    return 100 * np.mean(labels[train][nearest] == labels[test])


def _texture_study(images, labels, code_split_count):
    counts, lengths = fp.LBP().histogram(images), (10, 20, 40, 59, 80, 120, 200)
    curves = {
        method: {
            m: [split_accuracy(projected(counts, m, seed, method), labels).mean() for seed in SEEDS]
            for m in lengths
        }
        for method in ("haar", "fast")
    }
    curves["PCA"] = {m: [] for m in lengths}
    for train, test in half_splits(labels):
        rotated = counts.astype("f4") @ principal_axes(counts[train]).T
        for m, scores in curves["PCA"].items():
            scores.append(_score_split(rotated[:, :m], labels, train, test))
    uniform = fp.LBP(mapping="nri_uniform").histogram(images)
    baselines = {
        "histogram": (256, split_accuracy(counts, labels).mean()),
        "uniform LBP": (59, split_accuracy(uniform, labels).mean()),
    }
    codes = score_texture_codes(counts, labels, code_split_count)
    return summarise(counts, lengths, curves, codes, baselines)


def textures(data):
    return _texture_study(*datasets.labelled_images(data / "textures"), code_split_count=100)


def tiles(data):
    images, labels = datasets.labelled_images(data / "textures")
    pieces = np.reshape(images, (-1, 4, 32, 4, 32)).swapaxes(2, 3).reshape(-1, 32, 32)
    return _texture_study(pieces, np.repeat(labels, 16), code_split_count=2)


def faces(data):
    """Ten people are for PCA to learn from, and the other thirty are recognised."""
    images, labels = datasets.faces(data)
    everyone = fp.LBP(grid=(19, 16)).histogram(images)
    counts, lengths = everyone[labels >= 10], (30, 99, 300, 1000, 3000, 10_000)

    def score(features):
        return split_accuracy(features, labels[labels >= 10]).mean()

    rotated = counts.astype("f4") @ principal_axes(everyone[labels < 10]).T
    curves = {
        "haar": {
            m: [score(projected(counts, m, seed, "haar")) for seed in SEEDS] for m in lengths[:4]
        },
        "fast": {m: [score(projected(counts, m, seed, "fast")) for seed in SEEDS] for m in lengths},
        "PCA": {m: [score(rotated[:, :m])] for m in lengths[:2]},
    }
    codes = score_face_codes(everyone, labels)
    return summarise(counts, lengths, curves, codes, {"histogram": (77_824, score(counts))})


def _dense_sift(image):
    """On a grid 10 pixels apart, with patches of radius 4, 8 and 12."""
    # OpenCV's patch is six sizes wide.
    grid = [
        cv2.KeyPoint(x, y, radius / 3, 0)
        for radius in (4, 8, 12)
        for y in range(15, 230, 10)
        for x in range(15, 310, 10)
    ]
    return cv2.SIFT.create().compute(cv2.resize(image, (320, 240)), grid)[1].astype("u1")


def scenes(data):
    (train, train_labels), (test, test_labels) = (
        datasets.labelled_images(data / "scenes" / part) for part in ("train", "test")
    )
    descriptors = [_dense_sift(image) for image in train + test]
    words = fp.VisualWords.fit(np.concatenate(descriptors[: len(train)])[::13], 1000)
    counts, split = np.array([words.histogram(rows) for rows in descriptors]), len(train)

    def kernel(features, gamma):
        distances = euclidean_distances(features, features[:split], squared=True)
        return np.exp(-gamma * distances / distances[:split].mean())

    svm, floats = SVC(C=10, kernel="precomputed"), counts.astype(float)
    gamma = max(
        (0.5, 1, 2, 4, 8),
        key=lambda gamma: cross_val_score(svm, kernel(floats, gamma)[:split], train_labels).mean(),
    )

    def score(features):
        """Accuracy and mean average precision, with one SVM for each class against the rest."""
        similarities = kernel(features.astype(float), gamma)
        margins = np.transpose(
            [
                svm.fit(similarities[:split], train_labels == label).decision_function(
                    similarities[split:]
                )
                for label in range(15)
            ]
        )
        return 100 * np.mean(margins.argmax(axis=1) == test_labels), 100 * average_precision_score(
            np.eye(15)[test_labels], margins
        )

    lengths, rotated = (25, 50, 100, 250, 500), counts @ principal_axes(counts[:split]).T
    both = {
        method: {
            m: np.array([score(projected(counts, m, seed, method)) for seed in SEEDS])
            for m in lengths
        }
        for method in ("haar", "fast")
    }
    both["PCA"] = {m: np.array([score(rotated[:, :m])]) for m in lengths}
    accuracy, precision = score(counts)
    curves = {
        name: {m: pairs[:, 0] for m, pairs in scores.items()} for name, scores in both.items()
    }

    def run_trial(size, seed):
        coded = code_rows(counts, counts[:split], size, seed)
        return {name: score(rows)[0] for name, rows in coded.items()}

    codes = score_codes((16, 32, 64, 128, 256), len(SEEDS), run_trial)
    text, figure = summarise(
        counts, lengths, curves, codes, {"histogram": (1000, accuracy)}, "Accuracy, %"
    )
    table = markdown(
        ["Dimensions", *both],
        [[m, *(mean_and_spread(scores[m][:, 1]) for scores in both.values())] for m in lengths],
    )
    return (
        f"{text}\nMean average precision, which is {precision:.1f}% for the histogram:\n\n{table}",
        figure,
    )
