"""Codes of wide sparse rows, against scikit-learn's projectors followed by float16 or Faiss."""

import functools
from pathlib import Path

import faiss
import numpy as np
import pytest
import scipy.sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics.pairwise import euclidean_distances
from sklearn.random_projection import GaussianRandomProjection, SparseRandomProjection

import datasets
import featpress as fp
from projectors import fitted

WORDNET_NOUNS = Path("/usr/share/wordnet/data.noun")  # from Debian's wordnet-base
CODE_SIZE, FLOAT16_SIZE, K = 128, 1024, 10
RABITQ_COMPONENTS = 8 * (CODE_SIZE - 8)  # Its code ends with two float32 factors.
BITS = 8 * CODE_SIZE
SEEDS = range(3)
PROJECTORS = {
    "Gaussian": GaussianRandomProjection,
    "sparse": functools.partial(SparseRandomProjection, dense_output=True),
}


@pytest.fixture(scope="module")
def documents():
    """WordNet's glosses of nouns, eight to a document."""
    if not WORDNET_NOUNS.exists():
        pytest.skip(f"needs {WORDNET_NOUNS}")
    lines = WORDNET_NOUNS.read_text().splitlines()
    glosses = [line.partition("|")[2] for line in lines if not line.startswith(" ")]
    return [" ".join(glosses[start : start + 8]) for start in range(0, len(glosses), 8)]


@pytest.fixture(scope="module")
def vectorizer(documents):
    return TfidfVectorizer(dtype=np.float32, sublinear_tf=True).fit(documents)


@pytest.fixture(scope="module")
def tfidf(documents, vectorizer):
    return scipy.sparse.csr_array(vectorizer.transform(documents))


@pytest.fixture(scope="module")
def faces(data):
    histograms = fp.LBP(grid=(19, 16), sqrt=True).histogram(datasets.faces(data)[0])
    return scipy.sparse.csr_array(histograms)


def search_peers(base, queries, projector_class, seed):
    """Each peer's neighbors, by name."""
    matrix = fitted(projector_class(BITS, random_state=seed), base)
    # A projector's components are independent, so the first m are a projector to m.
    rows, projected_queries = matrix.transform(base), matrix.transform(queries)

    def search_faiss(index):
        index.train(rows[:, : index.d])
        index.add(rows[:, : index.d])
        assert index.code_size == CODE_SIZE
        return index.search(projected_queries[:, : index.d], K)[1]

    rabitq = faiss.IndexRaBitQ(RABITQ_COMPONENTS)
    rabitq.qb = 0  # Unquantized queries give its best recall.
    halves = rows[:, : FLOAT16_SIZE // 2].astype(np.float16)
    return {
        "float16": fp.nearest(projected_queries[:, : halves.shape[1]], halves, K)[1],
        "RaBitQ": search_faiss(rabitq),
        "LSH": search_faiss(faiss.IndexLSH(BITS, BITS, False, False)),
        "LSH at medians": search_faiss(faiss.IndexLSH(BITS, BITS, False, True)),
    }


def search_featpress(base, queries, seed):
    """The neighbors of each way to code `base`, by name."""

    def search_quantizer(quantizer):
        return quantizer.compute_distances(queries, quantizer.encode(base)).argsort()[:, :K]

    def search_index(index):
        index.add(base)
        return index.search(queries, K)[1]

    return {
        "Quantizer": search_quantizer(fp.Quantizer(base.shape[1], CODE_SIZE, seed)),
        "Quantizer.fit": search_quantizer(fp.Quantizer.fit(base, CODE_SIZE, seed)),
        "Index": search_index(fp.Index(base.shape[1], CODE_SIZE, seed=seed)),
        "Index.fit": search_index(fp.Index.fit(base, CODE_SIZE, seed=seed)),
    }


@pytest.mark.parametrize(
    ("fixture", "label", "query_step"), [("tfidf", "TF-IDF", 20), ("faces", "Faces", 4)]
)
def test_recall(request, report, fixture, label, query_step):
    rows = request.getfixturevalue(fixture)
    is_query = np.arange(rows.shape[0]) % query_step == 0
    base, queries = rows[~is_query], rows[is_query]
    expected = euclidean_distances(queries, base).argsort()[:, :K]

    def measure_recall(search):
        """Mean recall over the seeds, by name."""
        runs = [search(seed) for seed in SEEDS]
        hits = {
            name: [run[name][:, None] == expected[..., None] for run in runs] for name in runs[0]
        }
        return {name: np.mean(values) * K for name, values in hits.items()}

    peers = {
        (coder, name): recall
        for name, projector in PROJECTORS.items()
        for coder, recall in measure_recall(
            functools.partial(search_peers, base, queries, projector)
        ).items()
    }
    ours = measure_recall(functools.partial(search_featpress, base, queries))
    for size, is_float16 in ((FLOAT16_SIZE, True), (CODE_SIZE, False)):
        best = max((key for key in peers if (key[0] == "float16") == is_float16), key=peers.get)
        for name, recall in ours.items():
            report(
                f"{label}, recall@10 of `{name}` in {CODE_SIZE} bytes against {size:,}",
                recall / peers[best],
                ours=f"{recall:.3f}",
                peer=f"{best[1]} projector, {best[0]}: {peers[best]:.3f}",
                at_least=1,
                unit="x",
            )


@pytest.fixture(scope="module")
def chains(tfidf):
    """For each projector, its functions from sparse rows to codes of CODE_SIZE bytes, by name."""

    def create_chain(projector_class, index):
        projector = fitted(projector_class(index.d, random_state=0), tfidf)
        if projector_class is GaussianRandomProjection:  # Otherwise each call copies the matrix.
            projector.components_ = np.asfortranarray(projector.components_)
        index.train(projector.transform(tfidf[:1000]))
        return lambda rows: index.sa_encode(projector.transform(rows))

    return {
        name: {
            f"{name} projector, RaBitQ": create_chain(each, faiss.IndexRaBitQ(RABITQ_COMPONENTS)),
            f"{name} projector, LSH": create_chain(each, faiss.IndexLSH(BITS, BITS, False, False)),
        }
        for name, each in PROJECTORS.items()
    }


@pytest.mark.parametrize("name", ["Quantizer", "Quantizer.fit", "Index", "Index.fit"])
def test_encoding_speed(race, tfidf, chains, name):
    rows, width = tfidf[:4000], tfidf.shape[1]
    coder_class = fp.Index if name.startswith("Index") else fp.Quantizer
    coder = coder_class.fit(tfidf, CODE_SIZE) if "fit" in name else coder_class(width, CODE_SIZE)

    def encode():
        return coder.clone_empty().add(rows) if coder_class is fp.Index else coder.encode(rows)

    peers = {key: functools.partial(chain, rows) for key, chain in chains["Gaussian"].items()}
    race(f"TF-IDF rows to codes, `{name}`", encode, peers, per=4000, unit="row", target=3, rounds=3)


def test_speed_against_the_sparse_projector(race, tfidf, chains):
    rows, quantizer = tfidf[:4000], fp.Quantizer(tfidf.shape[1], CODE_SIZE)
    race(
        "TF-IDF rows to codes, `Quantizer` against the least accurate pipelines",
        functools.partial(quantizer.encode, rows),
        {name: functools.partial(chain, rows) for name, chain in chains["sparse"].items()},
        per=4000,
        unit="row",
        rounds=3,
    )


def test_speed_from_text(race, documents, vectorizer, tfidf, chains):
    texts, quantizer = documents[:2000], fp.Quantizer(tfidf.shape[1], CODE_SIZE)

    def encode_text(encode):
        return encode(vectorizer.transform(texts))

    peers = {
        name: functools.partial(encode_text, chain) for name, chain in chains["Gaussian"].items()
    }
    race(
        "Text to codes, with `TfidfVectorizer`",
        functools.partial(encode_text, quantizer.encode),
        peers,
        per=len(texts),
        unit="document",
        target=3,
        rounds=3,
        note="Both sides spend most of their time in the vectorizer",
    )
