"""Numbers are coded lossily; bit strings and ids are not, whatever their dtype."""

import numpy as np
import pytest

import featpress as fp
from featpress._non_numeric import detect_non_numeric

SHAPE = (1000, 128)


def make_embeddings(rng):
    return rng.standard_normal((1000, 32)) @ rng.standard_normal((32, 384)) + rng.random(384)


def quantize_to_int8(rows, clipped_percent):
    low, high = np.percentile(rows, [clipped_percent, 100 - clipped_percent], axis=0)
    return (((rows - low) / (high - low)).clip(0, 1) * 255 - 128).astype("i1")


def pack_random_bits(rng, density, bit_count=1024):
    return np.packbits(rng.random((1000, bit_count)) < density, axis=1)


def draw_tokens(rng, vocabulary_size):
    frequencies = 1 / np.arange(1, vocabulary_size + 1)
    return rng.choice(vocabulary_size, SHAPE, p=frequencies / frequencies.sum()).astype("u2")


def pad_rows(rng, rows, padding):
    return np.where(np.arange(128) < rng.integers(5, 128, (1000, 1)), rows, padding)


def load_photo():
    return pytest.importorskip("skimage.data").camera()


def load_digits():
    return pytest.importorskip("sklearn.datasets").load_digits().data


def compute_descriptors(detector_name):
    detector = getattr(pytest.importorskip("cv2"), detector_name).create()
    return detector.detectAndCompute(load_photo(), None)[1]


NUMERIC_KINDS = {
    "floats": make_embeddings,
    "huge floats": lambda rng: 1e20 * rng.random(SHAPE),
    "constant": lambda _: np.full(SHAPE, 7, "u1"),
    "SIFT as floats": lambda _: compute_descriptors("SIFT"),
    "SIFT": lambda _: compute_descriptors("SIFT").astype("u1"),
    "20 SIFT rows": lambda _: compute_descriptors("SIFT")[::25][:20].astype("u1"),
    "int8 embeddings": lambda rng: quantize_to_int8(make_embeddings(rng), 0),
    "clipped int8 noise": lambda rng: quantize_to_int8(rng.standard_normal(SHAPE), 2),
    "pixel rows": lambda _: load_photo(),
    "pixels in 16 bits": lambda _: load_photo().reshape(-1, 32).astype("u2") * 257,
    "digits": lambda _: load_digits(),
    "digits on 0 to 255": lambda _: (load_digits() * 255 / 16).astype("u1"),
    "rare counts": lambda rng: rng.poisson(0.1, SHAPE).astype("u1"),
    "counts": lambda rng: rng.poisson(rng.gamma(0.5, 20, 128), SHAPE).astype("u2"),
    "overdispersed counts": lambda rng: rng.negative_binomial(0.5, 0.01, SHAPE).astype("u2"),
    "LBP histograms": lambda _: fp.LBP().histogram(load_photo().reshape(64, 8, 512)),
    "counts with sentinels": lambda rng: pad_rows(rng, rng.poisson(30, SHAPE), -9999),
    "sensor noise": lambda rng: rng.normal(30_000, 5000, SHAPE).astype("u2"),
    "12-bit sensor": lambda rng: rng.normal(2000, 300, SHAPE).astype("u2") << 4,
    "sensor drift": lambda rng: rng.normal(0, 100, SHAPE).cumsum(axis=1).astype("i2"),
}
NON_NUMERIC_KINDS = {
    "ORB": lambda _: compute_descriptors("ORB"),
    "ORB as floats": lambda _: compute_descriptors("ORB").astype("f4"),
    "ORB as ±1": lambda _: np.unpackbits(compute_descriptors("ORB"), axis=1) * 2.0 - 1,
    "ORB as 0 and 255": lambda _: np.unpackbits(compute_descriptors("ORB"), axis=1) * 255,
    "booleans": lambda rng: rng.random(SHAPE) < 0.1,
    "sign bits": lambda rng: np.packbits(make_embeddings(rng) > 0, axis=1),
    "offset sign bits": lambda rng: np.packbits(make_embeddings(rng) > 0, axis=1) - np.int16(128),
    "random bytes": lambda rng: pack_random_bits(rng, 0.5, 768),
    "sparse bits": lambda rng: pack_random_bits(rng, 0.01),
    "dense bits": lambda rng: pack_random_bits(rng, 0.8, 200),
    "bits viewed as int8": lambda rng: pack_random_bits(rng, 0.25).view("i1"),
    "bits in 16-bit words": lambda rng: pack_random_bits(rng, 0.3).view("u2"),
    "fingerprints": lambda rng: pack_random_bits(rng, rng.beta(0.3, 6, 2048), 2048),
    "short fingerprints": lambda rng: pack_random_bits(rng, rng.beta(0.5, 1.2, 166), 166),
    "thresholded pixels": lambda _: np.packbits(load_photo() > 128, axis=1),
    "bytes of floats": lambda rng: make_embeddings(rng).astype("f4").view("u1"),
    "tokens": lambda rng: draw_tokens(rng, 50_257),
    "tokens of a small vocabulary": lambda rng: draw_tokens(rng, 2000),
    "padded tokens": lambda rng: pad_rows(rng, draw_tokens(rng, 30_522) + 999, 0),
    "clipped tokens": lambda rng: rng.zipf(1.3, SHAPE).clip(0, 32_000).astype("u2"),
    "padded uniform ids": lambda rng: pad_rows(rng, rng.integers(0, 9000, SHAPE), 65_535),
}


@pytest.mark.parametrize("kind", NUMERIC_KINDS)
def test_numbers_are_accepted(kind):
    assert detect_non_numeric(NUMERIC_KINDS[kind](np.random.default_rng(0))) is None


@pytest.mark.parametrize("kind", NON_NUMERIC_KINDS)
def test_bits_and_ids_are_rejected(kind):
    reason = detect_non_numeric(NON_NUMERIC_KINDS[kind](np.random.default_rng(0)))
    assert "losslessly" in reason and "numeric=True (--numeric)" in reason


def test_compress_names_the_cause(tmp_path):
    with pytest.raises(ValueError, match="token ids"):
        fp.compress(draw_tokens(np.random.default_rng(0), 50_257), tmp_path / "out", 128)
    assert not list(tmp_path.iterdir())


def test_any_small_integer_sample_gets_a_verdict():
    rng = np.random.default_rng(0)
    for _ in range(200):
        shape, limit = rng.integers(1, 12, 2), rng.choice([2, 3, 4, 200, 2**40])
        sample = rng.integers(-limit * rng.integers(2), limit, shape) * (rng.random(shape) < 0.5)
        with np.errstate(all="raise"):
            assert detect_non_numeric(sample) == detect_non_numeric(sample.copy("F"))
