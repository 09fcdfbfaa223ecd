"""Synthetic rows for each lossless coder, and helpers around the private binding."""

from pathlib import Path

import numpy as np

from featpress._core import LosslessCodec

FIXTURE_PATH = Path(__file__).resolve().parent / "fixtures" / "lossless-v1.npz"
VERBATIM, COLUMNS, PREDICTED, DECIMALS, ROW_RANKS, REPEATED_ROWS = range(6)
# NumPy has no bfloat16. Arrays of this dtype hold its bits.
BFLOAT16 = np.dtype("V2")


def view_bytes(rows):
    return np.ascontiguousarray(rows).view(np.uint8)


def fit_codec(sample, total_row_count=None):
    kind = "uifV".index(sample.dtype.kind)
    row_count = len(sample) if total_row_count is None else total_row_count
    return LosslessCodec.fit(kind, sample.itemsize, sample.shape[1], view_bytes(sample), row_count)


def encode_blocks(codec, rows):
    step = codec.block_row_count
    return [codec.encode(view_bytes(rows[i : i + step])) for i in range(0, len(rows), step)]


def decode_blocks(codec, blocks, row_count):
    step = codec.block_row_count
    return [codec.decode(block, min(step, row_count - i * step)) for i, block in enumerate(blocks)]


def measure_size(rows):
    """The bytes of the model and the blocks of `rows`, which are checked to decode exactly."""
    codec = fit_codec(rows)
    model, blocks = codec.to_bytes(), encode_blocks(codec, rows)
    decoded = decode_blocks(LosslessCodec.from_bytes(model), blocks, len(rows))
    assert np.array_equal(np.concatenate(decoded), view_bytes(rows))
    return len(model) + sum(map(len, blocks))


def convert_to_bfloat16(values):
    return (values.astype(np.float32).view(np.uint32) >> 16).astype(np.uint16).view(BFLOAT16)


def make_correlated(row_count, n_features, correlation=0.9, seed=0):
    """Standard normal rows that are a first-order autoregression along the columns."""
    rows = np.random.default_rng(seed).standard_normal((row_count, n_features))
    for column in range(1, n_features):
        rows[:, column] *= np.sqrt(1 - correlation**2)
        rows[:, column] += correlation * rows[:, column - 1]
    return rows


def make_descriptors(row_count, n_features=128, seed=0):
    """uint8 rows that are clipped and normalized again, like SIFT."""
    rows = np.exp(make_correlated(row_count, n_features, seed=seed))
    for limit in (1.5 / np.sqrt(n_features), 1):
        rows = np.minimum(rows / np.linalg.norm(rows, axis=1, keepdims=True), limit)
    return np.minimum(rows * 45 * np.sqrt(n_features), 255).astype(np.uint8)


def make_histograms(row_count, n_features=59):
    counts = np.random.default_rng(0).poisson(3, (row_count, n_features))
    return (counts / counts.sum(axis=1, keepdims=True)).astype(np.float32)


def make_keypoints(row_count):
    """x, y and a scaled rotation matrix, as COLMAP stores them."""
    x, y, cosine, sine = np.random.default_rng(0).uniform(1, 999, (4, row_count))
    return np.column_stack([x, y, cosine, sine, -sine, cosine]).astype(np.float32)


def make_cases():
    """Maps a name to (sample, rows of one block, the kind of that block)."""
    rng = np.random.default_rng(0)
    normal = rng.standard_normal((150, 24))
    descriptors = make_descriptors(2000, 24)
    with_outliers = descriptors[:70].astype(np.float32)
    with_outliers[3, 5], with_outliers[40], with_outliers[69, ::2] = np.nan, 0, 255
    signed = np.clip(make_correlated(2000, 17) * 30, -128, 127).astype(np.int8)
    table = np.column_stack([np.arange(150) * 1e3 + 1.7e12, normal])
    repeated = normal.astype(np.float32)[rng.integers(0, 6, 3000)]
    with_new_rows = np.vstack([repeated[:20], normal[[8, 9, 8, 8]].astype(np.float32)])
    fitted_cases = {
        "descriptors": (descriptors, descriptors[:45], PREDICTED),
        "float descriptors": (descriptors.astype(np.float32), with_outliers, PREDICTED),
        "int8": (signed, signed[:33], PREDICTED),
        "int8 as float16": (signed.astype(np.float16), signed[:9].astype(np.float16), PREDICTED),
        "int8 as bfloat16": (
            convert_to_bfloat16(signed),
            convert_to_bfloat16(signed[:9]),
            PREDICTED,
        ),
        "scaled int8": (signed / 127, signed[:20] / 127, PREDICTED),
        "row dictionary": (repeated, with_new_rows, REPEATED_ROWS),
    }
    single_blocks = {
        "bits": (rng.integers(0, 256, (200, 4), np.uint8), VERBATIM),
        "float32": (normal.astype(np.float32), COLUMNS),
        "float16": (normal[:60].astype(np.float16), COLUMNS),
        "bfloat16": (convert_to_bfloat16(normal[:30]), COLUMNS),
        "timestamps": (table[:60, :10], COLUMNS),
        "keypoints": (make_keypoints(60), COLUMNS),
        "sorted ids": (np.cumsum(rng.integers(0, 99, (200, 1)), axis=0) - 2**62, COLUMNS),
        "categories": (rng.integers(1, 2**63, 9, np.uint64)[rng.integers(0, 9, (200, 1))], COLUMNS),
        "sparse": (np.where(normal[:90] > 0.5, normal[:90], 0).astype(np.float32), COLUMNS),
        "float32 decimals": (normal[:40].round(4).astype(np.float32), DECIMALS),
        "float64 decimals": ((normal[:20] * 1e5).round(7), DECIMALS),
        "histograms": (make_histograms(60), ROW_RANKS),
    }
    return fitted_cases | {name: (rows, rows, kind) for name, (rows, kind) in single_blocks.items()}


def load_fixtures():
    """Maps a name to the frozen (model, block, bytes of its rows as a 2-D array)."""
    with np.load(FIXTURE_PATH) as arrays:
        names = [key.removesuffix(".rows") for key in arrays if key.endswith(".rows")]
        return {
            name: (
                arrays[f"{name}.model"].tobytes(),
                arrays[f"{name}.block"].tobytes(),
                arrays[f"{name}.rows"],
            )
            for name in names
        }
