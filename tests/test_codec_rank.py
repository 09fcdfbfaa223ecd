"""A model's size follows the rank that its rows support and that their codes repay."""

import numpy as np
import pytest

import featpress as fp
import reference_decoder
from samples import squared_error


def make_low_rank_rows(row_count, n_features, rank, seed=0, noise=0.05):
    axes = np.random.default_rng(n_features).standard_normal((rank, n_features))
    rng = np.random.default_rng(seed)
    signal = rng.standard_normal((row_count, rank)) @ axes
    return (5 + signal + noise * rng.standard_normal(signal.shape)).astype("f4")


def compute_error(codec, rows, bytes_per_vector):
    return squared_error(codec.decode(codec.encode(rows, bytes_per_vector)), rows)


def read_rank(codec):
    return reference_decoder.Model(codec.to_bytes()).rank


@pytest.mark.parametrize("n_features", [1024, 4096])
def test_few_unstructured_rows_give_a_small_model(n_features):
    training_rows, rows = np.random.default_rng(0).standard_normal((2, 40, n_features), "f4")
    codec = fp.DescriptorCodec.fit(training_rows)
    assert len(codec.to_bytes()) < 2 * n_features + 2000
    bound = n_features / 16  # The rate-distortion bound at 2 bits per value.
    assert bound < compute_error(codec, rows, n_features / 4) < 1.5 * bound


@pytest.mark.parametrize(("row_count", "n_features"), [(200, 600), (900, 520)])
def test_a_planted_rank_is_found(instruction_set, row_count, n_features):
    training_rows = make_low_rank_rows(row_count, n_features, rank=7)
    assert read_rank(fp.DescriptorCodec.fit(training_rows)) in {7, 8}
    codec = fp.DescriptorCodec.fit(training_rows, expected_row_count=row_count)
    assert read_rank(codec) == 7
    rows = make_low_rank_rows(300, n_features, rank=7, seed=1)
    assert compute_error(codec, rows, n_features / 4) < 0.13 * 0.05**2 * n_features


def test_more_expected_rows_repay_more_axes():
    rng = np.random.default_rng(0)
    rotation = np.linalg.qr(rng.standard_normal((300, 300))).Q
    rows = rng.standard_normal((1400, 300)) * np.arange(1, 301) ** -0.5 @ rotation
    small, large = (
        fp.DescriptorCodec.fit(rows[:1000], expected_row_count=count) for count in (1000, 10**6)
    )
    assert 0 < 4 * read_rank(small) < read_rank(large)
    assert compute_error(large, rows[1000:], 60) < 0.9 * compute_error(small, rows[1000:], 60)
    saved_bytes = (len(large.to_bytes()) - len(small.to_bytes())) / 1000
    assert compute_error(small, rows[1000:], 60 + saved_bytes) < compute_error(
        large, rows[1000:], 60
    )


def test_a_sample_of_wide_rows_keeps_the_axes_that_it_determines(run, in_tmp_path):
    rng = np.random.default_rng(0)
    rotation = np.linalg.qr(rng.standard_normal((520, 520))).Q
    rows = rng.standard_normal((900, 520)) / np.arange(1, 521) @ rotation
    np.save("sample.npy", rows[:700])
    run("train", "sample.npy", "model.fpm")
    full = fp.DescriptorCodec.fit(rows[:700], expected_row_count=10**9)
    for codec in fp.DescriptorCodec.fit(rows[:700]), fp.DescriptorCodec.load("model.fpm"):
        assert compute_error(codec, rows[700:], 64) < 1.1 * compute_error(full, rows[700:], 64)


def test_rows_of_moderate_width_keep_every_axis_by_default():
    assert read_rank(fp.DescriptorCodec.fit(make_low_rank_rows(400, 300, rank=7))) == 299


def test_independent_columns_need_no_axes():
    deviations = np.random.default_rng(0).permutation(np.geomspace(1, 1e-3, 600))
    rows = np.random.default_rng(1).standard_normal((2000, 600)) * deviations
    codec = fp.DescriptorCodec.fit(rows[:1500], expected_row_count=1500)
    assert read_rank(codec) == 0
    water = np.geomspace(1, 1e-6, 1000)[:, None]
    bits = np.log2(np.maximum(deviations**2 / water, 1)).sum(axis=1) / 2
    bound = np.interp(8 * 40, bits, np.minimum(deviations**2, water).sum(axis=1))
    assert bound < compute_error(codec, rows[1500:], 40) < 1.3 * bound


@pytest.mark.parametrize("goal", ["error", "matches"])
@pytest.mark.parametrize("rank", [3, 40])
def test_truncated_bases_match_the_reference_decoder(instruction_set, rank, goal):
    rows = make_low_rank_rows(390, 100, rank, noise=np.geomspace(0.003, 0.1, 100))
    codec = fp.DescriptorCodec.fit(rows, goal=goal, expected_row_count=1200)
    model, blob = reference_decoder.Model(codec.to_bytes()), codec.encode(rows[:70], step=0.02)
    assert rank <= model.rank < 99
    assert model.has_order or rank == 40  # Many reflections equalize the remaining variances.
    np.testing.assert_allclose(
        codec.decode(blob), reference_decoder.decode_blob(model, blob), atol=2e-3
    )


def test_threads_change_no_bit():
    rows = make_low_rank_rows(700, 300, rank=80)
    first, second = (
        fp.DescriptorCodec.fit(rows, expected_row_count=700, threads=count).to_bytes()
        for count in (1, 3)
    )
    assert first == second
