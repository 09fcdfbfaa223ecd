"""Packets against 2,001 images, with and without an answer. docs/images.md gives the protocol."""

import itertools
import pickle
from dataclasses import dataclass

import cv2
import numpy as np
import pytest

import featpress as fp
import retrieval
from datasets import CACHE
from featpress.image_index.descriptors import DescriptorType
from featpress.io.images import list_images, read_image, sift_features

BUDGETS = (512, 1024, 4096)
FOLD_COUNT = 3

cv2.setNumThreads(1)


@dataclass
class Dataset:
    images: dict  # name: (keypoints, descriptors)
    answers: list  # the reference of each query
    queries: dict  # budget: a Query for each answer
    folds: list  # sets of references, each left out in turn


@pytest.fixture(scope="module")
def dataset(data):
    path = CACHE / "image_features.pickle"
    if not path.exists():
        paths = list_images(data / "queries")[0] + list_images(data / "scenes")[0]
        features = {
            each.relative_to(data).as_posix(): sift_features(read_image(each), retrieval.FEATURES)
            for each in paths
        }
        CACHE.mkdir(exist_ok=True)
        path.write_bytes(pickle.dumps(features))
    features = pickle.loads(path.read_bytes())
    references = [name for name in features if "/reference/" in name]
    kinds = [list(names) for _, names in itertools.groupby(references, lambda n: n.split("/")[1])]
    # The other half of each kind's queries was used for tuning.
    answers = [name for names in kinds for name in names[1::2]]
    codec = fp.DescriptorCodec.pretrained("opencv-sift-1")
    photos = [features[name.replace("/reference/", "/query/")] for name in answers]
    return Dataset(
        {name: value for name, value in features.items() if "/query/" not in name},
        answers,
        {b: [codec.unpack_query(codec.pack_query(*p, b)) for p in photos] for b in BUDGETS},
        [references[fold::FOLD_COUNT] for fold in range(FOLD_COUNT)],
    )


def add_images(index, dataset, names):
    for name in names:
        index.add(name, *dataset.images[name])
    return index


@pytest.fixture(scope="module")
def index(dataset):
    rows = np.concatenate([rows for _, rows in dataset.images.values()])
    return add_images(fp.ImageIndex.fit(rows), dataset, dataset.images)


@dataclass
class Outcomes:
    """The score of the first result in each trial where it is correct, and where none can be."""

    right_scores: np.ndarray
    unanswerable_scores: np.ndarray

    @classmethod
    def collect(cls, dataset, results_by_fold):
        """`results_by_fold` has a (name, score) for each fold and query."""
        right, unanswerable = [], []
        for left_out, results in zip(dataset.folds, results_by_fold, strict=True):
            for answer, (name, score) in zip(dataset.answers, results, strict=True):
                if answer in left_out:
                    unanswerable.append(score)
                else:
                    right.append(score if name == answer else 0)
        return cls(np.array(right), np.array(unanswerable))

    def count_right(self, false_accept_count):
        """At the lowest threshold with no more false accepts, which is chosen with hindsight."""
        threshold = np.sort(self.unanswerable_scores)[-1 - false_accept_count]
        return np.count_nonzero(self.right_scores > threshold)

    def count_accepted(self):
        """The right answers and the false accepts."""
        return np.count_nonzero(self.right_scores), np.count_nonzero(self.unanswerable_scores)


def evaluate_index(index, dataset):
    """The outcomes at each budget, with the default threshold."""
    results = {budget: [] for budget in BUDGETS}
    for left_out in dataset.folds:
        index.remove(left_out)
        for budget in BUDGETS:
            found = map(index.search, dataset.queries[budget])
            results[budget].append([(m[0].name, m[0].score) if m else (None, 0) for m in found])
        add_images(index, dataset, left_out)
    return {budget: Outcomes.collect(dataset, results[budget]) for budget in BUDGETS}


def search_with_shortlist(query, images, folds=((),)):
    """Match every image exactly, and verify the ten with the most matches. One result per fold."""
    rows = retrieval.as_bytes(query.descriptors)
    pairs = {name: fp.match(rows, descriptors) for name, (_, descriptors) in images.items()}
    ranking = sorted(pairs, key=lambda name: -len(np.unique(pairs[name][:, 1])))
    results = []
    for left_out in folds:
        shortlist = itertools.islice((name for name in ranking if name not in left_out), 10)
        counts = {n: retrieval.inliers(query.xy, images[n][0][:, :2], pairs[n]) for n in shortlist}
        results.append(max(counts.items(), key=lambda item: item[1]))
    return results


def search_with_loop(query, images):
    """Match and verify every image."""
    rows = retrieval.as_bytes(query.descriptors)
    return max(
        retrieval.inliers(query.xy, keypoints[:, :2], fp.match(rows, descriptors))
        for keypoints, descriptors in images.values()
    )


@pytest.mark.slow
def test_size(report, index):
    for storage, size in (("file", len(index.to_bytes())), ("memory", index.nbytes)):
        report(f"Bytes per stored feature, in {storage}", size / index.feature_count, at_most=40)


@pytest.mark.slow
@pytest.mark.parametrize("budget", BUDGETS)
def test_speed(compare, report, dataset, index, budget):
    queries = dataset.queries[budget]
    few = queries[::34]
    ours, *loops = compare(
        lambda: [index.search(query) for query in queries],
        lambda: [search_with_loop(query, dataset.images) for query in few],
        lambda: [search_with_shortlist(query, dataset.images) for query in few],
        rounds=1,
    )
    ours /= len(queries)
    for name, seconds in zip(("verifying all", "verifying ten"), loops, strict=True):
        report(
            f"Search at {budget:,} bytes, against the exhaustive loop {name}",
            seconds / len(few) / ours,
            ours=f"{1e3 * ours:.1f} ms",
            peer=f"{1e3 * seconds / len(few):.0f} ms",
            at_least=100,
            unit="x",
        )


@pytest.mark.slow
def test_answers(report, dataset, index):
    for budget, ours in evaluate_index(index, dataset).items():
        results = [
            search_with_shortlist(query, dataset.images, dataset.folds)
            for query in dataset.queries[budget]
        ]
        exhaustive = Outcomes.collect(dataset, zip(*results, strict=True))
        right_count, false_accept_count = ours.count_accepted()
        report(
            f"Queries without an answer accepted at {budget:,} bytes",
            100 * false_accept_count / len(ours.unanswerable_scores),
            at_most=2,
            unit="%",
        )
        expected = exhaustive.count_right(false_accept_count)
        report(
            f"Correct answers at {budget:,} bytes, of {len(ours.right_scores)}",
            right_count,
            peer=f"exhaustive, with as many false accepts: {expected}",
            at_least=expected,
        )


class FaissIndex:
    """A Faiss index with the methods of `fp.Index` that `ImageIndex` calls."""

    n_features = 128

    def __init__(self, index):
        self.index, self.ids = index, []

    def add(self, rows, ids, threads):
        self.index.add_with_ids(rows, ids)
        self.ids.append(ids)

    def list_ids(self):
        return np.concatenate(self.ids)

    def remove(self, ids):
        self.index.remove_ids(ids)
        self.ids = [np.setdiff1d(self.list_ids(), ids, assume_unique=True)]

    def search(self, rows, k, n_probe, threads):
        self.index.nprobe = n_probe
        distances, ids = self.index.search(np.ascontiguousarray(rows), k)
        is_missing = ids < 0  # The probed lists had fewer than k rows.
        return np.where(is_missing, 4, distances), np.where(is_missing, self.ids[0][0], ids)


@pytest.mark.faiss
@pytest.mark.slow
@pytest.mark.parametrize("code", ["PQ32np", "PQ64x4fsr"])
def test_faiss(compare, report, dataset, index, code):
    import faiss

    sift = DescriptorType(is_sift=True, bin_order=1)
    peer = faiss.index_factory(128, f"IVF2048,{code}")
    peer.train(sift.convert(np.concatenate([rows for _, rows in dataset.images.values()])[::8]))
    images = add_images(fp.ImageIndex(FaissIndex(peer), sift, {}), dataset, dataset.images)
    report(
        f"Bytes per stored feature, against IVF2048,{code}",
        len(index.to_bytes()) / index.feature_count,
        peer=f"{len(faiss.serialize_index(peer)) / peer.ntotal:.1f}",
    )
    ours, theirs = evaluate_index(index, dataset), evaluate_index(images, dataset)
    for budget in BUDGETS:
        queries = dataset.queries[budget]
        our_seconds, their_seconds = compare(
            *(lambda i=each, q=queries: list(map(i.search, q)) for each in (index, images)),
            rounds=3,
        )
        ours_text, their_text = (
            "{} correct, {} false, ".format(*outcomes[budget].count_accepted())
            + f"{1e3 * seconds / len(queries):.1f} ms"
            for outcomes, seconds in ((ours, our_seconds), (theirs, their_seconds))
        )
        report(
            f"Search at {budget:,} bytes, against IVF2048,{code} with the same verifier",
            their_seconds / our_seconds,
            ours=ours_text,
            peer=their_text,
            unit="x",
        )
