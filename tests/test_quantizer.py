import pickle
import sqlite3
from contextlib import closing

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

import featpress as fp
from samples import clustered, sift_like, squared_error

LLOYD_MAX_ERRORS = {1: 0.3634, 2: 0.1175, 3: 0.03454, 4: 0.009497}


def compute_exact_distances(queries, rows, metric):
    queries, rows = np.asarray(queries, float), np.asarray(rows, float)
    if metric == "ip":
        return queries @ rows.T
    return (
        cdist(queries, rows, "sqeuclidean")
        if metric == "l2"
        else 1 - cdist(queries, rows, "cosine")
    )


def round_trip(quantizer, rows):
    return quantizer.decode(quantizer.encode(rows))


def compute_relative_errors(decoded, rows):
    rows = np.asarray(rows, float)
    return np.linalg.norm(decoded - rows, axis=1) / np.linalg.norm(rows, axis=1)


@pytest.fixture(scope="module")
def learned():
    return fp.Quantizer.fit(clustered(3000, 40), 16)


@pytest.mark.parametrize(("bits", "ratio"), [(1, 0.80), (2, 0.68), (3, 0.64), (4, 0.62)])
def test_error_is_below_that_of_lloyd_max_with_the_scale_counted(instruction_set, bits, ratio):
    rows = np.random.default_rng(0).standard_normal((30, 1024), np.float32)
    decoded = round_trip(fp.Quantizer(1024, 128 * bits), rows)
    assert np.square(decoded - rows).mean() < ratio * LLOYD_MAX_ERRORS[bits]


@pytest.mark.parametrize("is_learned", [False, True])
def test_error_falls_with_every_code_size(is_learned):
    training, rows = clustered(400, 8), clustered(300, 8, seed=1)
    errors = []
    for size in (3, 4, 6, 8, 10, 12, 14, 17):
        quantizer = fp.Quantizer.fit(training, size) if is_learned else fp.Quantizer(8, size)
        errors.append(squared_error(round_trip(quantizer, rows), rows))
    assert (np.diff(errors) < 0).all()
    assert errors[-1] < 1e-6 * squared_error(0, rows)


def test_local_transforms_beat_no_training(learned, instruction_set):
    rows = clustered(300, 40, seed=1)
    assert learned.n_transforms > 1
    untrained_error = squared_error(round_trip(fp.Quantizer(40, 16), rows), rows)
    assert squared_error(round_trip(learned, rows), rows) < 0.25 * untrained_error


@given(st.integers(1, 70), st.integers(3, 90), st.sampled_from(["u1", "i2", "f2", "f4", "f8"]))
def test_any_shape_and_dtype_gives_the_codes_of_its_values(n_features, size, dtype):
    rows = np.random.default_rng(size).integers(1, 100, (5, n_features)).astype(dtype)
    quantizer = fp.Quantizer(n_features, size, seed=size)
    codes = quantizer.encode(np.asfortranarray(rows))
    assert codes.shape == (5, size) and codes.dtype == np.uint8
    bits_per_value = 8 * (size - 2) / n_features
    errors = compute_relative_errors(quantizer.decode(codes), rows)
    assert errors.max() < max(min(5 * 2**-bits_per_value, 1), 0.001)


@pytest.mark.parametrize("is_learned", [False, True])
def test_a_code_depends_on_its_row_alone(learned, is_learned):
    quantizer, rows = learned if is_learned else fp.Quantizer(40, 16), clustered(700, 40, seed=2)
    codes = quantizer.encode(rows, threads=1)
    assert_array_equal(quantizer.encode(rows, threads=3), codes)
    assert_array_equal(np.vstack([quantizer.encode(row) for row in rows[:20]]), codes[:20])
    assert_array_equal(quantizer.decode(codes[5]), quantizer.decode(codes)[5:6])


def test_codes_come_back_from_a_database(learned):
    codes = learned.encode(clustered(20, 40, seed=1))
    with closing(sqlite3.connect(":memory:")) as database:
        database.execute("CREATE TABLE items (code BLOB)")
        database.executemany("INSERT INTO items VALUES (?)", [(code.tobytes(),) for code in codes])
        stored = [code for (code,) in database.execute("SELECT code FROM items")]
    expected = learned.decode(codes)
    forms = [
        stored,
        map(memoryview, stored),
        np.array(stored, object),
        codes.view("S16")[:, 0],
        codes.tolist(),
        codes.view(np.int8),
    ]
    for form in forms:
        assert_array_equal(learned.decode(form), expected)
    assert_array_equal(learned.decode(stored[3]), expected[3:4])
    assert learned.decode([]).shape == (0, 40)
    with pytest.raises(ValueError, match="16 bytes each, but row 1 has 15"):
        learned.decode([stored[0], stored[1][:-1], stored[2] + b"x"])
    with pytest.raises(ValueError, match="row 1 is None"):
        learned.decode([stored[0], None])


@pytest.mark.parametrize("metric", ["l2", "ip", "cosine"])
@pytest.mark.parametrize("size", [None, 4, 30])
def test_distances_are_those_to_the_decoded_rows(learned, metric, size):
    quantizer = learned if size is None else fp.Quantizer(40, size)
    codes, queries = quantizer.encode(clustered(600, 40, seed=1)), clustered(300, 40, seed=2)
    expected = compute_exact_distances(queries, quantizer.decode(codes), metric)
    actual = quantizer.compute_distances(queries, codes, metric)
    assert_allclose(actual, expected, atol=1e-5 * np.abs(expected).max())


@pytest.mark.parametrize("metric", ["l2", "ip", "cosine"])
@pytest.mark.parametrize("training_row_count", [0, 60, 3000], ids=["untrained", "rotated", "local"])
@pytest.mark.parametrize("size", [3, 20, 60])
def test_few_queries_are_compared_with_coefficients(metric, training_row_count, size):
    rows = clustered(3000, 40) + np.float32(5)
    rows[0] *= 1e-3  # Its norm cancels against the center's.
    rows[1] *= 1e3
    quantizer = fp.Quantizer(40, size)
    if training_row_count:
        quantizer = fp.Quantizer.fit(rows[2 : 2 + training_row_count], size)
    codes, queries = quantizer.encode(rows), clustered(4, 40, seed=2)
    decoded = quantizer.decode(codes).astype(float)
    norms = np.linalg.norm(queries, axis=1)[:, None], np.linalg.norm(decoded, axis=1)
    scale = {"l2": (norms[0] + norms[1]) ** 2, "ip": norms[0] * norms[1], "cosine": 1}[metric]
    errors = quantizer.compute_distances(queries, codes, metric)
    errors -= compute_exact_distances(queries, decoded, metric)
    assert np.abs(errors / scale).max() < 3e-4
    assert quantizer.compute_distances(queries[:0], codes, metric).shape == (0, 3000)


@pytest.mark.parametrize("metric", ["l2", "ip", "cosine"])
def test_distances_of_wide_rows_estimate_the_originals(metric):
    rng = np.random.default_rng(0)
    shared, own = (scipy.sparse.random_array((40, 5000), density=0.02, rng=rng) for _ in range(2))
    parts = [part.tocsr() for part in (shared, shared + own)]
    queries, rows = (
        scipy.sparse.csr_array((p.data, p.indices.astype(np.int64) << 20, p.indptr), (40, 2**40))
        for p in parts
    )
    quantizer = fp.Quantizer(2**40, 256)
    actual = quantizer.compute_distances(queries, quantizer.encode(rows), metric)
    expected = compute_exact_distances(*(part.toarray() for part in parts), metric)
    assert_allclose(actual.diagonal().mean(), expected.diagonal().mean(), rtol=0.03)
    assert np.abs(actual - expected).max() < 0.2 * expected.max()


def test_sparse_rows_are_coded_as_dense_ones(learned):
    rows = np.where(np.random.default_rng(0).random((50, 40)) < 0.3, clustered(50, 40), 0)
    assert_array_equal(learned.encode(scipy.sparse.coo_array(rows)), learned.encode(rows))


@pytest.mark.parametrize("scale", [1e-20, 1e20])
def test_scale_and_offset_do_not_change_the_error(scale):
    training, rows = clustered(600, 16).astype(float), clustered(200, 16, seed=1).astype(float)
    for fit, offset in (
        (lambda X: fp.Quantizer(16, 8), 0),
        (lambda X: fp.Quantizer.fit(X, 8), 1e3),
    ):
        expected = squared_error(round_trip(fit(training), rows), rows)
        decoded = round_trip(fit((training + offset) * scale), (rows + offset) * scale)
        assert squared_error(decoded / np.float64(scale) - offset, rows) == pytest.approx(
            expected, rel=0.2
        )


def test_rows_far_from_the_training_rows_are_not_clipped(learned):
    rows = np.vstack([1e6 * clustered(50, 40, seed=1), 1e4 * np.eye(40)])
    assert compute_relative_errors(round_trip(learned, rows), rows).max() < 0.75
    assert np.median(compute_relative_errors(round_trip(learned, rows), rows)) < 0.4


def test_only_nonnegative_rows_are_clamped():
    quantizer, rows = fp.Quantizer.fit(sift_like(1500, 32), 16), sift_like(100, 32, seed=1)
    assert round_trip(quantizer, rows).min() > -1e-3
    assert round_trip(quantizer, rows - 50.0).min() < -40


def test_zero_rows_stay_zero_without_training():
    assert not round_trip(fp.Quantizer(20, 8), np.zeros((2, 20))).any()


@pytest.mark.parametrize("shape", [(1, 5), (10, 1), (10, 100), (30, 4096), (40, 6000)])
def test_fitting_on_few_or_wide_rows_is_no_worse_than_no_training(shape):
    rng = np.random.default_rng(0)
    training, rows = (
        3 + rng.standard_normal((count, shape[1]), np.float32) for count in (shape[0], 20)
    )
    size = shape[1] // 8 + 6
    untrained_error = squared_error(round_trip(fp.Quantizer(shape[1], size), rows), rows)
    decoded = round_trip(fp.Quantizer.fit(training, size), rows)
    assert squared_error(decoded, rows) < 2.5 * untrained_error + 1e-5


def test_any_bytes_decode_to_finite_rows(learned):
    codes = np.random.default_rng(0).integers(0, 256, (3000, 16), np.uint8)
    codes[0] = 255
    for quantizer in (learned, fp.Quantizer(40, 16)):
        assert np.isfinite(quantizer.decode(codes)).all()


def test_id_columns_are_rejected_and_sentinels_harm_only_their_rows():
    rows = clustered(2000, 16)
    with pytest.raises(ValueError, match="column 0"):
        fp.Quantizer.fit(np.c_[1.7e9 + 60.0 * np.arange(2000), rows], 8)
    with pytest.raises(ValueError, match="column 16"):
        fp.Quantizer(17, 8).encode(np.c_[rows, 1.7e9 + 60.0 * np.arange(2000)])
    marked, is_clean = rows.copy(), np.arange(2000) % 100 > 0
    marked[~is_clean, 3] = -9999
    errors = [
        squared_error(round_trip(fp.Quantizer.fit(X, 8), X)[is_clean], rows[is_clean])
        for X in (marked, rows)
    ]
    assert errors[0] < 1.25 * errors[1]


@pytest.mark.parametrize("is_learned", [False, True])
@pytest.mark.parametrize("value", [np.nan, np.inf, 1e300])
def test_errors_name_the_row(learned, is_learned, value):
    quantizer, rows = learned if is_learned else fp.Quantizer(40, 16), np.ones((900, 40))
    rows[777, 5] = value
    for form in (rows, scipy.sparse.csr_array(rows)):
        with pytest.raises(ValueError, match="row 777"):
            quantizer.encode(form)


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match="bytes_per_vector must be from 3"):
        fp.Quantizer(8, 2)
    with pytest.raises(ValueError, match=r"shape \(rows, 8\)"):
        fp.Quantizer(8, 4).encode(np.ones((2, 9)))
    with pytest.raises(ValueError, match="at least one row"):
        fp.Quantizer.fit(np.ones((0, 8)), 4)
    with pytest.raises(ValueError, match="metric"):
        fp.Quantizer(8, 4).compute_distances(np.ones(8), [b"abcd"], "manhattan")


def test_save_load_and_pickle(learned, tmp_path):
    rows, path = clustered(50, 40, seed=1), tmp_path / "model"
    for quantizer in (learned, fp.Quantizer(40, 16, seed=7)):
        quantizer.save(path, overwrite=True)
        for copy in (fp.Quantizer.load(path), pickle.loads(pickle.dumps(quantizer))):
            assert copy == quantizer
            assert_array_equal(copy.encode(rows), quantizer.encode(rows))
    with pytest.raises(FileExistsError):
        learned.save(path)
    path.write_bytes(learned.to_bytes()[:-9])
    with pytest.raises(fp.FormatError):
        fp.Quantizer.load(path)
