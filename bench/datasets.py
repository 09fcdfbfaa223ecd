"""Benchmark data that is read or made on demand."""

import ast
import importlib.util
import re
from pathlib import Path

import numpy as np
import scipy.sparse

from featpress.io.images import list_images, read_image

CACHE = Path(__file__).parent / "cache"
EMBEDDING_MODEL = "Xenova/all-MiniLM-L6-v2"
_DOCUMENTED = ["numpy", "scipy", "sklearn", "skimage", "matplotlib", "dask"]
_TRAIN_ROWS, _TEST_ROWS = 40_000, 4_000


def sift(data, part):
    """The `train`, `base` or `query` SIFT descriptors, uint8 of shape (rows, 128)."""
    return np.fromfile(data / "sift" / f"{part}.u8bin", np.uint8, offset=8).reshape(-1, 128)


def docstrings(packages):
    """Every docstring in the source of the installed packages."""
    kinds = (ast.Module, ast.ClassDef, ast.FunctionDef)
    for package in packages:
        for path in sorted(Path(importlib.util.find_spec(package).origin).parent.rglob("*.py")):
            for node in ast.walk(ast.parse(path.read_bytes())):
                if isinstance(node, kinds) and (text := ast.get_docstring(node)):
                    yield text


def _sentences():
    found = {}
    for text in docstrings(_DOCUMENTED):
        for sentence in re.split(r"(?<=[.?!])\s+|\n\s*\n|\n\S.* : .*\n", text):
            words = re.findall(r"[a-z]{2,}", sentence.lower())
            if 5 <= len(words) <= 30 and len(sentence) < 250 and ">>>" not in sentence:
                found.setdefault(frozenset(words), " ".join(sentence.split()))
    return list(found.values())


def embed_sentences(sentences, model_file="onnx/model.onnx"):
    """Unit float32 MiniLM embeddings."""
    import onnxruntime
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(hf_hub_download(EMBEDDING_MODEL, "tokenizer.json")).compile()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    model = onnxruntime.InferenceSession(hf_hub_download(EMBEDDING_MODEL, model_file), options)
    # Token 0 is padding. Batches of one length need none.
    tokens = [[token for token in tokenizer.encode(text).ids if token] for text in sentences]
    lengths = np.array([len(row) for row in tokens])
    vectors = np.empty((len(tokens), 384), np.float32)
    for length in np.unique(lengths):
        same = np.flatnonzero(lengths == length)
        for batch in np.array_split(same, 1 + len(same) // 32):
            ids = np.array([tokens[row] for row in batch])
            feed = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
            vectors[batch] = model.run(None, feed)[0].mean(axis=1)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def embeddings():
    """Unit float32 embeddings of distinct docstring sentences, as disjoint (train, test) rows.

    The first call downloads the model from Hugging Face and takes a few minutes.
    """
    path = CACHE / "embeddings.npy"
    if not path.exists():
        sentences = _sentences()
        chosen = np.random.default_rng(0).permutation(len(sentences))[: _TRAIN_ROWS + _TEST_ROWS]
        CACHE.mkdir(exist_ok=True)
        np.save(path, embed_sentences([sentences[row] for row in chosen]))
    vectors = np.load(path)
    return vectors[_TEST_ROWS:], vectors[:_TEST_ROWS]


def labelled_images(folder):
    """The grey images under a folder, and for each the number of its subfolder."""
    paths = list_images(folder)[0]
    return [read_image(path) for path in paths], np.unique(
        [path.parent.name for path in paths], return_inverse=True
    )[1]


def faces(data):
    """A stack of faces whose LBP codes are 152 x 128, so 304 cells of 8 x 8, and their labels."""
    import cv2

    images, labels = labelled_images(data / "faces")
    return np.array([cv2.resize(image, (130, 154)) for image in images]), labels


def sparse_rows(rows, n, nonzeros, dtype=np.float32):
    rng = np.random.default_rng(0)
    columns = np.sort(rng.integers(0, n, (rows, nonzeros), np.int32)).ravel()
    starts = np.arange(rows + 1, dtype=np.int32) * nonzeros
    return scipy.sparse.csr_array((rng.random(len(columns), dtype), columns, starts), (rows, n))
