"""Exactness and compressed sizes of the lossless codec."""

import lzma

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from featpress._core import LosslessCodec
from lossless_rows import (
    BFLOAT16,
    PREDICTED,
    convert_to_bfloat16,
    fit_codec,
    make_correlated,
    make_descriptors,
    make_histograms,
    make_keypoints,
    measure_size,
    view_bytes,
)

DTYPES = [
    *map(np.dtype, ["u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f2", "f4", "f8"]),
    BFLOAT16,
]
DISTRIBUTIONS = [
    "bits",
    "descriptors",
    "signed",
    "constant",
    "sparse",
    "decimals",
    "ramp",
    "scaled",
]


def make_rows(distribution, dtype, shape, seed):
    rng = np.random.default_rng(seed)
    if distribution == "bits":  # Has NaN payloads, infinities and subnormals.
        return rng.integers(0, 256, (shape[0], shape[1] * dtype.itemsize), np.uint8).view(dtype)
    normal = make_correlated(*shape, seed=seed)
    values = {
        "descriptors": make_descriptors(*shape, seed=seed),
        "signed": np.rint(normal * 20),
        "constant": np.full(shape, seed % 3),
        "sparse": (normal > 1.5) * normal * 9,
        "decimals": (normal * 50).round(seed % 8),
        "ramp": np.arange(normal.size).reshape(shape) * 0.5,
        "scaled": np.rint(normal * 2) * rng.random((shape[0], 1)),
    }[distribution]
    if dtype == BFLOAT16:
        return convert_to_bfloat16(values)
    return (values if dtype.kind == "f" else values.astype(np.int64)).astype(dtype)


@settings(max_examples=400)
@given(
    dtype=st.sampled_from(DTYPES),
    n_features=st.sampled_from([1, 2, 3, 8, 9, 15, 16, 17, 33, 150]),
    sample_count=st.sampled_from([0, 1, 2, 63, 65, 400]),
    row_count=st.sampled_from([0, 1, 15, 31, 32, 33, 100]),
    distribution=st.sampled_from(DISTRIBUTIONS),
    other_distribution=st.sampled_from(DISTRIBUTIONS),
    other_fraction=st.sampled_from([0, 0.01, 0.2, 1]),
    seed=st.integers(0, 99),
)
def test_any_rows_are_restored_with_any_model(
    *,
    dtype,
    n_features,
    sample_count,
    row_count,
    distribution,
    other_distribution,
    other_fraction,
    seed,
):
    codec = fit_codec(make_rows(distribution, dtype, (sample_count, n_features), seed), 10**6)
    rows = make_rows(distribution, dtype, (row_count, n_features), seed + 1)
    is_replaced = np.random.default_rng(seed).random(rows.shape) < other_fraction
    rows[is_replaced] = make_rows(other_distribution, dtype, rows.shape, seed)[is_replaced]
    block = codec.encode(view_bytes(rows))
    assert len(block) <= rows.nbytes + 1
    restored = LosslessCodec.from_bytes(codec.to_bytes()).decode(block, row_count)
    assert restored.tobytes() == rows.tobytes()


def test_special_values_among_descriptors_are_exact():
    rows = make_descriptors(500).astype(np.float32)
    codec = fit_codec(rows)
    rows.view(np.uint32)[7, :5] = [0x80000000, 0x7FC12345, 0xFF800001, 0x7F800000, 1]
    block = codec.encode(view_bytes(rows))
    assert block[0] == PREDICTED
    assert codec.decode(block, len(rows)).tobytes() == rows.tobytes()


@pytest.mark.parametrize("n_features", [16_383, 16_384, 200_000])
def test_rows_at_and_past_the_widest_model_are_exact(n_features):
    rows = np.random.default_rng(0).poisson(4, (3, n_features)).astype(np.uint8)
    assert measure_size(rows) < 0.5 * rows.size


@pytest.mark.parametrize("n_features", [40, 300])
def test_correlated_bytes_cost_little_more_than_their_entropy(instruction_set, n_features):
    rows = np.rint(make_correlated(4000, n_features, 0.95) * 25).clip(-128, 127).astype(np.int8)
    deviations = np.array([25] + [25 * np.sqrt(1 - 0.95**2)] * (n_features - 1))
    entropy_size = len(rows) * np.log2(deviations * np.sqrt(2 * np.pi * np.e)).sum() / 8
    assert entropy_size < measure_size(rows) < 1.02 * entropy_size


@pytest.mark.parametrize("dtype", ["i2", "u4", "i8", "f2", "f4", "f8"])
def test_byte_values_cost_the_same_in_any_dtype(dtype):
    rows = make_descriptors(1000, 32)
    assert measure_size(rows.astype(dtype)) == pytest.approx(measure_size(rows), rel=0.002)


def test_the_model_grows_with_the_rows_that_repay_it():
    sample = make_descriptors(1000)
    assert len(fit_codec(sample, 1000).to_bytes()) < len(fit_codec(sample, 10**6).to_bytes())
    assert len(fit_codec(sample[:3]).to_bytes()) < 20


def test_packed_bits_do_not_grow():
    rows = np.random.default_rng(0).integers(0, 256, (5000, 32), np.uint8)
    assert measure_size(rows) <= rows.size + 20


def make_embeddings(row_count=600):
    return np.random.default_rng(1).normal(0, 0.05, (row_count, 96)).astype(np.float32)


@pytest.mark.parametrize(
    "convert",
    [
        pytest.param(lambda X: X, id="float32"),
        pytest.param(lambda X: X.astype(np.float16), id="float16"),
        pytest.param(lambda X: X.astype(np.float64), id="float32 as float64"),
        pytest.param(lambda X: (X.view(np.uint32) & 0xFFFF0000).view(np.float32), id="bfloat16"),
        pytest.param(lambda X: X.astype(np.float64).round(6).astype(np.float32), id="decimals"),
        pytest.param(lambda X: np.maximum(X, 0), id="rectified"),
    ],
)
def test_embeddings_are_within_3_percent_of_pcodec(convert):
    pcodec = pytest.importorskip("pcodec")
    rows = convert(make_embeddings())
    peer_size = len(pcodec.standalone.simple_compress(rows.ravel(), pcodec.ChunkConfig()))
    assert measure_size(rows) <= 1.03 * peer_size


ORDINARY_ROWS = {
    "consecutive ids": lambda rng: np.arange(10**15, 10**15 + 20_000)[:, None],
    "sorted ids": lambda rng: np.sort(rng.integers(0, 2**40, (5000, 1)), axis=0),
    "neighbor lists": lambda rng: rng.integers(0, 10**6, (300, 100), np.int32),
    "token ids": lambda rng: rng.zipf(1.2, (500, 64)).clip(0, 50_000).astype(np.uint16),
    "sparse": lambda rng: np.where(rng.random((600, 96)) < 0.02, make_embeddings(), 0),
    "some zero rows": lambda rng: np.where(rng.random((600, 1)) < 0.5, make_embeddings(), 0),
    "all zero": lambda rng: np.zeros((2000, 128), np.float32),
    "distant duplicates": lambda rng: np.tile(make_embeddings(), (3, 1)),
    "adjacent duplicates": lambda rng: np.repeat(make_embeddings(200), 3, axis=0),
    "one-hot": lambda rng: np.eye(50, dtype=np.float32)[rng.integers(0, 50, 2000)],
    "histograms": lambda rng: make_histograms(1000),
    "keypoints": lambda rng: make_keypoints(3000),
    "id column": lambda rng: np.column_stack([np.arange(600) + 1e9, make_embeddings()]),
}


@pytest.mark.parametrize("name", ORDINARY_ROWS)
def test_ordinary_rows_are_smaller_than_with_xz(name):
    rows = ORDINARY_ROWS[name](np.random.default_rng(0))
    assert measure_size(rows) < len(lzma.compress(rows.tobytes()))


def test_invalid_arguments_name_their_cause():
    no_rows = np.empty(0, np.uint8)
    with pytest.raises(ValueError, match="element_size=3"):
        LosslessCodec.fit(0, 3, 4, no_rows, 0)
    with pytest.raises(ValueError, match="n_features"):
        LosslessCodec.fit(0, 1, 0, no_rows, 0)
    with pytest.raises(ValueError, match="rows has 5 bytes"):
        LosslessCodec.fit(0, 1, 4, no_rows, 0).encode(np.zeros(5, np.uint8))
