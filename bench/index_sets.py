"""The sets that the index is measured on. Each is made once, and kept in bench/cache."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

import featpress as fp
from datasets import CACHE, embed_sentences

WORDNET = Path("/usr/share/wordnet")  # Debian's wordnet-base
TOKEN_MODEL = "google-bert/bert-base-multilingual-cased"
QUERY_COUNT = 1000


@dataclass(frozen=True)
class SearchSet:
    name: str
    rows: np.ndarray
    queries: np.ndarray
    expected_ids: np.ndarray  # each query's 10 nearest rows

    def measure_recall(self, ids):
        return (self.expected_ids[:, :, None] == np.asarray(ids)[:, None, :]).any(axis=2).mean()


def _extract_sift(data):
    """A million OpenCV descriptors of the scenes and references; queries from other photographs."""
    import cv2

    def describe(paths):
        found = (cv2.SIFT_create().detectAndCompute(cv2.imread(str(p), 0), None)[1] for p in paths)
        return np.unique(np.vstack([d.astype(np.uint8) for d in found if d is not None]), axis=0)

    rng = np.random.default_rng(0)
    rows = describe(sorted([*data.glob("scenes/*/*/*"), *data.glob("queries/*/reference/*")]))
    queries = describe(sorted(data.glob("queries/*/query/*"))[::4])
    rows = rng.permutation(rows)[:1_000_000]
    return np.vstack([rng.permutation(queries)[:QUERY_COUNT], rows])


def _embed_wordnet(data):
    """The first clause of each WordNet gloss, embedded by the int8 MiniLM."""
    lines = (
        line
        for part in ("noun", "verb", "adj", "adv")
        for line in (WORDNET / f"data.{part}").read_text().splitlines()
    )
    glosses = (line.partition("|")[2] for line in lines if not line.startswith(" "))
    clauses = sorted({gloss.partition(";")[0].strip() for gloss in glosses})
    return np.random.default_rng(0).permutation(
        embed_sentences(clauses, "onnx/model_quantized.onnx")
    )


def _read_token_embeddings(data):
    """Multilingual BERT's 119,547 token embeddings of 768 values, scaled to unit length."""
    from huggingface_hub import hf_hub_download
    from safetensors import safe_open

    with safe_open(hf_hub_download(TOKEN_MODEL, "model.safetensors"), "numpy") as file:
        rows = file.get_tensor("bert.embeddings.word_embeddings.weight")
    return np.random.default_rng(0).permutation(rows / np.linalg.norm(rows, axis=1, keepdims=True))


_MAKERS = {"SIFT": _extract_sift, "WordNet": _embed_wordnet, "tokens": _read_token_embeddings}


def load_cached(name, compute):
    path = CACHE / f"{name}.npy"
    if not path.exists():
        CACHE.mkdir(exist_ok=True)
        np.save(path, compute())
    return np.load(path)


def load_set(name, data):
    """ "SIFT", "WordNet" or "tokens", as float32. No query is among the rows."""
    vectors = load_cached(name, lambda: _MAKERS[name](data)).astype(np.float32)
    queries, rows = vectors[:QUERY_COUNT], vectors[QUERY_COUNT:]
    expected_ids = load_cached(f"{name}-neighbors", lambda: fp.nearest(queries, rows, 10)[1])
    return SearchSet(name, rows, queries, expected_ids)
