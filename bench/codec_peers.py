"""Measures the quality of Faiss's quantisers, and keeps it in results/codec_peers.json.

    python bench/codec_peers.py sift DATA_FOLDER
    python bench/codec_peers.py embeddings

This takes hours, so a run adds only the quantisers that the file lacks.
"""

import json
import sys
from pathlib import Path

import faiss
import numpy as np

import datasets

RESULTS = Path(__file__).parent / "results" / "codec_peers.json"
IDENTITY = " from the identity"  # OPQ starts from a random rotation unless told otherwise.

PEERS = {
    "sift": [
        *(f"PQ{size}np" for size in (8, 16, 32, 64)),
        *(f"OPQ{size},PQ{size}np{IDENTITY}" for size in (16, 8, 32, 64)),
        *("SQ4", "RaBitQ", "RaBitQ2", "RaBitQ3", "RR128,RaBitQ", "RR128,RaBitQ2", "RR128,RaBitQ3"),
        *("PRQ16x2x8", "PRQ16x4x8", "PRQ8x2x8", "LSQ8x8", "RQ8x8", "PRQ4x2x8", "PLSQ2x8x8"),
        *("OPQ16,PQ16np", "PLSQ16x2x8", "LSQ16x8"),
    ],
    "embeddings": [
        *(f"PQ{size}np" for size in (48, 96, 192)),
        *("SQ4", "SQtqmse1", "SQtqmse2", "SQtqmse4"),
        *(f"OPQ{size},PQ{size}np" for size in (48, 96, 192)),
    ],
}


def figures(kind):
    """The kept figures: {quantiser: {bytes, error, query_error, recall, model_bytes}}."""
    return json.loads(RESULTS.read_text()).get(kind, {}) if RESULTS.exists() else {}


def squared_error(rows, decoded):
    return float(np.square(decoded - rows).sum(axis=1, dtype=np.float64).mean())


def trained(name, train):
    index = faiss.index_factory(train.shape[1], name.removesuffix(IDENTITY))
    if name.endswith(IDENTITY):
        rotation = faiss.downcast_VectorTransform(index.chain.at(0))
        faiss.copy_array_to_vector(np.eye(train.shape[1], dtype=np.float32).ravel(), rotation.A)
    if "PQ" in name:  # PQ would otherwise fit on a subset of the rows.
        coder = faiss.downcast_index(index.index) if name.startswith("OPQ") else index
        coder.pq.cp.max_points_per_centroid = len(train)
    index.train(train)
    return index


def measure(name, train, base, query, truth):
    index = trained(name, train)
    result = {"bytes": index.sa_code_size(), "model_bytes": len(faiss.serialize_index(index))}
    if "RaBitQ" in name:  # It estimates distances; its decoder is no measure of it.
        index.add(base)
        found = index.search(query, 1)[1]
    else:
        decoded = index.sa_decode(index.sa_encode(base))
        result["error"] = squared_error(base, decoded)
        result["query_error"] = squared_error(query, index.sa_decode(index.sa_encode(query)))
        found = faiss.knn(query, decoded, 1)[1]
    return result | {"recall": float(np.mean(found == truth))}


def main(kind, data=None):
    if kind == "sift":
        parts = (datasets.sift(Path(data), part) for part in ("train", "base", "query"))
        train, base, query = (part.astype(np.float32) for part in parts)
    else:
        train, test = datasets.embeddings()
        base, query = test[500:], test[:500]
    truth = faiss.knn(query, base, 1)[1]
    for name in PEERS[kind]:
        if name not in figures(kind):
            result = measure(name, train, base, query, truth)
            print(name, result, flush=True)
            kept = {other: figures(other) for other in PEERS}
            kept[kind][name] = result
            RESULTS.write_text(json.dumps(kept, indent=1) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
