"""Lossy archives do no silent damage, and report the error that every row has."""

import json
from functools import cache

import numpy as np
import pytest
from numpy.linalg import norm

import featpress as fp
from samples import clustered, sift_like
from store_files import unit_rows

pytestmark = pytest.mark.usefixtures("in_tmp_path")
ROW_COUNT, WIDTH, RATE = 3000, 48, 12
ROWS = unit_rows(ROW_COUNT, WIDTH)


def run_round_trip(rows, rate=RATE, **options):
    info = fp.compress(rows, "a", rate, overwrite=True, **options)
    with fp.Archive("a") as archive:
        return archive[:], info


def compute_error(expected, actual):
    return norm(np.subtract(expected, actual, dtype=float)) / norm(expected.astype(float))


@cache
def get_error_alone():
    return compute_error(ROWS, run_round_trip(ROWS)[0])


def compute_row_errors(expected, actual):
    expected, actual = expected.astype(float), actual.astype(float)
    return norm(expected - actual, axis=1) / np.maximum(norm(expected, axis=1), 1e-300)


@pytest.mark.parametrize(
    ("column", "values"),
    [
        (0, 1.7e9 + 60.0 * np.arange(ROW_COUNT)),
        (WIDTH, np.random.default_rng(0).integers(0, 2**53, ROW_COUNT).astype(float)),
        (7, np.random.default_rng(0).permutation(ROW_COUNT).astype("f4")),
        (3, np.full(ROW_COUNT, 123456.0, "f4")),
        (9, np.random.default_rng(0).integers(0, 10, ROW_COUNT).astype("f4")),
        (1, 19_000.0 + np.arange(ROW_COUNT) // 1000),
        (5, np.random.default_rng(0).uniform(0, 100, ROW_COUNT)),
    ],
    ids=["timestamp", "random id", "shuffled index", "constant", "class id", "date", "seconds"],
)
def test_a_key_column_is_exact_and_does_not_hurt_the_others(column, values):
    rows = np.insert(ROWS.astype(values.dtype), column, values, axis=1)
    restored, info = run_round_trip(rows)
    np.testing.assert_array_equal(restored[:, column], values)
    error = compute_error(ROWS, np.delete(restored, column, axis=1))
    assert error < 1.05 * get_error_alone()
    assert info.relative_error == pytest.approx(error, rel=1e-3)
    assert info.exact_columns == [column] and info.bytes_per_vector <= RATE


@pytest.mark.parametrize("count", [1, 40, 1500, 6000, 90_000])
def test_any_number_of_sentinels_is_exact_and_does_not_hurt_the_other_cells(count):
    rows = ROWS.copy()
    rows.flat[np.random.default_rng(0).choice(rows.size, count, replace=False)] = -9999
    restored, info = run_round_trip(rows)
    is_clean = rows != -9999
    np.testing.assert_array_equal(restored != -9999, is_clean)
    assert info.exact_cells == count and not info.exact_columns
    # Where most cells are missing, the others have lost their correlation.
    limit = 1.25 if count < rows.size / 10 else 1.6
    assert compute_error(rows[is_clean], restored[is_clean]) < limit * get_error_alone()


def test_a_dominant_column_does_not_rescale_rows():
    rng = np.random.default_rng(0)
    features = rng.standard_normal((ROW_COUNT, WIDTH))
    restored, info = run_round_trip(np.c_[rng.uniform(0, 100, ROW_COUNT), features])
    error_alone = compute_error(features, run_round_trip(features)[0])
    assert not info.exact_columns and compute_error(features, restored[:, 1:]) < 1.25 * error_alone


def test_sentinels_of_integers_whole_rows_and_extreme_floats_are_exact():
    integers = sift_like(ROW_COUNT, WIDTH).astype("i2")
    integers[5], integers[::100, 3], integers[77, 1] = -9999, 32767, -9999
    floats = ROWS.astype("f8")
    floats[[3, 4, 2000], [1, 2, 3]] = 1e300, -3.4e38, 9.96921e36
    for rows in (integers, floats):
        restored, info = run_round_trip(rows)
        is_sentinel = np.abs(rows) > 1000
        np.testing.assert_array_equal(restored[is_sentinel], rows[is_sentinel])
        assert info.exact_cells == is_sentinel.sum() and info.max_row_error < 0.5


def test_outliers_with_no_gap_below_them_do_not_hurt_the_other_cells():
    rows, rng = ROWS.copy(), np.random.default_rng(0)
    rows.flat[rng.choice(rows.size, 1000, replace=False)] = 1000 * rng.standard_normal(1000)
    is_clean = rows == ROWS
    error = compute_error(ROWS[is_clean], run_round_trip(rows)[0][is_clean])
    assert error < 1.25 * get_error_alone()


@pytest.mark.parametrize(
    "scales", [(1, 512), (1e-12, 1e12), (1, 3), (1,) * 19 + (1e-3,), (1,) * 99 + (1e4,)], ids=len
)
def test_each_group_of_row_scales_keeps_its_relative_error(scales):
    factors = np.repeat(np.float32(scales), ROW_COUNT // len(scales))[:, None]
    restored, info = run_round_trip(ROWS * factors)
    for scale in set(scales):
        group = factors[:, 0] == np.float32(scale)
        assert compute_error(ROWS[group], restored[group] / scale) < 1.2 * get_error_alone()
    assert info.bytes_per_vector <= RATE and not info.exact_cells


def test_a_step_holds_for_large_rows_and_is_refined_for_small_ones():
    factors = np.repeat(np.float32([1e-3, 1, 100]), ROW_COUNT // 3)[:, None]
    restored, info = run_round_trip(ROWS * factors, None, step=0.05)
    assert np.abs(restored - ROWS * factors).max() < 3 * 0.05
    assert info.max_row_error < 0.3


def test_zero_rows_stay_zero():
    rows = ROWS.copy()
    rows[::50] = rows[1000:1600] = 0
    restored, info = run_round_trip(rows)
    np.testing.assert_array_equal(restored.any(axis=1), rows.any(axis=1))
    assert 0.97 * RATE < info.bytes_per_vector <= RATE
    assert not run_round_trip(np.zeros((3000, 5), "f4"))[0].any()


@pytest.mark.parametrize("spread", [50, 1e4, 1e7])
def test_the_step_holds_for_float64_coordinates(spread):
    rows = np.random.default_rng(0).standard_normal((2000, 3)) * spread + (5e5, 5.4e6, 300)
    restored, info = run_round_trip(rows, None, step=0.01)
    assert np.abs(restored - rows).max() < 0.03
    assert spread > 50 or info.bytes_per_vector < 7


@pytest.mark.parametrize(
    "rows",
    [
        sift_like(ROW_COUNT, WIDTH),
        clustered(ROW_COUNT, WIDTH),
        np.maximum(clustered(ROW_COUNT, WIDTH) - 2, 0),
        np.random.default_rng(0).lognormal(size=(ROW_COUNT, WIDTH)).astype("f4"),
    ],
    ids=["sift", "clustered", "rectified", "log-normal"],
)
def test_ordinary_rows_have_the_error_of_the_bare_codec(rows):
    codec = fp.DescriptorCodec.fit(rows)
    restored, info = run_round_trip(rows, model=codec)
    assert not info.exact_columns and info.exact_cells < rows.size / 10_000
    expected = codec.decode(codec.encode(rows, RATE))
    assert compute_error(rows, restored) < 1.02 * compute_error(rows, expected)


@pytest.mark.parametrize("dtype", ["u1", "i2", "f2", "f4", "f8"])
def test_the_reported_errors_are_those_of_every_row(run, dtype):
    rows = sift_like(4500, 32).astype(dtype)
    rows[4321] = rows[4321, ::-1] // 4  # The worst row, which a sample would miss.
    np.save("rows.npy", rows)
    output = run("compress", "rows.npy", "a", "--bytes", 8).stdout
    with fp.Archive("a") as archive:
        errors, info = compute_row_errors(rows, archive[:]), archive.info
    assert info.max_row_error == pytest.approx(errors.max(), rel=1e-9)
    assert info.median_row_error == pytest.approx(np.median(errors), rel=5e-4)
    line = f"median {info.median_row_error:.2%}, worst {errors.max():.2%}"
    assert line in output and line in run("info", "a").stdout


def test_evaluate_reports_every_row_and_ignores_an_id_column_in_the_recall(run):
    np.save("rows.npy", np.c_[1.7e9 + 60.0 * np.arange(ROW_COUNT), ROWS])
    evaluation = json.loads(run("evaluate", "rows.npy", "--bytes", 3, "--json").stdout)
    (result,), info = evaluation["rates"], fp.compress("rows.npy", "a", 3)
    assert result["max_row_error"] == info.max_row_error
    assert result["median_row_error"] == info.median_row_error
    (alone,) = fp.evaluate(ROWS, [3]).rates
    assert result["recall_at_10"] == pytest.approx(alone.recall_at_10, abs=0.05)
    for command in (("info", "a"), ("evaluate", "rows.npy", "--bytes", 3)):
        assert "Stored exactly: column 0\n" in run(*command).stdout


@pytest.mark.parametrize(
    ("rows", "options"),
    [
        (np.random.default_rng(0).standard_normal((40, 4096)).astype("f2"), {"rate": 1024}),
        (sift_like(1000), {"rate": None, "step": 0.01}),
        (sift_like(1000), {"rate": 120}),
        (np.tile(ROWS[:20], (100, 1)), {"rate": 20}),
        (ROWS[:3], {"rate": 40}),
    ],
    ids=["short and wide", "fine step", "high rate", "repeated rows", "three rows"],
)
def test_a_lossy_archive_is_never_larger_than_the_lossless_one(rows, options):
    assert run_round_trip(rows, **options)[1].total_bytes <= fp.compress(rows, "b").total_bytes


def test_numeric_states_that_integers_are_measurements(run):
    uniform = np.random.default_rng(0).integers(0, 256, (1000, 32), np.uint8)
    for rows in (uniform, 1000 * sift_like(1000, 32).astype("i4")):
        np.save("rows.npy", rows)
        for command in (
            ("compress", "rows.npy", "a", "--bytes", 16, "--overwrite"),
            ("evaluate", "rows.npy", "--bytes", 16),
            ("train", "rows.npy", "model", "--overwrite"),
        ):
            assert "--numeric" in run(*command).stderr
            assert run(*command, "--numeric").exit_code == 0
        with fp.Archive("a") as archive:
            assert 0 < compute_error(rows, archive[:]) < 0.1 and archive.dtype == rows.dtype


def test_a_trained_model_ignores_id_columns_and_sentinels(run):
    rows = np.c_[np.arange(ROW_COUNT), ROWS]
    rows[::30, 9] = -9999
    np.save("rows.npy", rows)
    assert run("train", "rows.npy", "model").exit_code == 0
    restored, _ = run_round_trip(rows, model="model")
    is_feature = np.abs(rows) < 1
    assert compute_error(rows[is_feature], restored[is_feature]) < 1.1 * get_error_alone()


def test_evaluate_omits_default_rates_that_cannot_hold_the_headers():
    rows = ROWS[:100, :8]
    assert [result.bytes_per_vector for result in fp.evaluate(rows).rates] == [1, 2, 4]
    with pytest.raises(ValueError, match="the smallest rate is"):
        fp.evaluate(rows, [0.5, 4])
    with pytest.raises(ValueError, match="the smallest rate is"):
        fp.evaluate(rows[:1])


def test_a_step_that_float32_cannot_resolve_stores_values_exactly():
    assert run_round_trip(ROWS, None, step=1e-10)[1].is_lossless
    rows = ROWS.astype("f8")
    rows[::500] *= 1e7
    restored, info = run_round_trip(rows, None, step=0.001)
    assert not info.is_lossless and np.abs(restored - rows).max() < 0.01


def test_errors_whose_squares_underflow_are_not_reported_as_zero():
    rows = ROWS[:300].astype(np.float64) * 1e-200
    info = fp.compress(rows, "a", 3 * RATE)
    assert info.max_row_error > 0 and np.isnan(info.relative_error)
    with pytest.raises(ValueError, match="underflow float64"):
        fp.evaluate(rows)
