"""Small quantizers and indexes that between them use every part of their formats."""

from functools import cache
from pathlib import Path

import numpy as np

import featpress as fp
from samples import clustered, sift_like

FIXTURE = Path(__file__).parent / "fixtures" / "fixed-codes-v1.npz"


def make_quantizers():
    """(name, quantizer, rows)."""
    for n_features, size in [(24, 5), (24, 9), (24, 13), (24, 18), (24, 22), (7, 12), (200, 9)]:
        yield (
            f"untrained-{n_features}-{size}",
            fp.Quantizer(n_features, size, 3),
            clustered(6, n_features),
        )
    rows = sift_like(300, 8)
    yield (
        "nonnegative",
        fp.Quantizer.fit(rows, 7),
        np.vstack([rows[:5], rows[:2] - 99.0, 40.0 * rows[:2]]),
    )
    rows = clustered(60, 70)
    yield "low-rank", fp.Quantizer.fit(rows, 20), rows[:6]


def make_indexes():
    """(name, index)."""
    rows = clustered(1300, 32)
    local = fp.Index.fit(rows, 20, n_lists=32, expected_row_count=20_000)
    local.add(
        np.vstack([rows[:20], 9 * np.random.default_rng(0).standard_normal((5, 32))]), range(-5, 20)
    )
    yield "local", local
    strings = fp.Index.fit(rows[:200, :6], 9, "cosine", n_lists=2)
    strings.add(np.vstack([rows[:150, :6], np.zeros(6)]), [f"é{i}" for i in range(151)])
    strings.remove("é7")
    yield "strings", strings
    low_rank = fp.Index.fit(clustered(100, 70), 12, "ip", 1, expected_row_count=10_000)
    low_rank.add(clustered(8, 70, seed=1))
    yield "low-rank", low_rank
    for name, offset in (("untrained", 0), ("centered", 1000)):
        index = fp.Index(32, 10, seed=5)
        index.add(rows[:70] + offset)
        yield name, index


def write_fixture(path):
    arrays = {}
    for name, quantizer, rows in make_quantizers():
        codes = quantizer.encode(rows)
        parts = {
            "model": np.frombuffer(quantizer.to_bytes(), np.uint8),
            "codes": codes,
            "rows": quantizer.decode(codes),
        }
        arrays |= {f"quantizer {name} {part}": array for part, array in parts.items()}
    for name, index in make_indexes():
        ids = np.sort(index.list_ids()).tolist()
        parts = {
            "file": np.frombuffer(index.to_bytes(), np.uint8),
            "ids": ids,
            "rows": index.reconstruct(ids),
        }
        arrays |= {f"index {name} {part}": array for part, array in parts.items()}
    np.savez_compressed(path, **arrays)


@cache
def load_fixture(kind):
    """The stored arrays of each "quantizer" or "index", by name and then by part."""
    samples = {}
    with np.load(FIXTURE) as arrays:
        for key in arrays:
            stored_kind, name, part = key.split()
            if stored_kind == kind:
                samples.setdefault(name, {})[part] = arrays[key]
    return samples
