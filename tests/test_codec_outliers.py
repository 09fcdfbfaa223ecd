"""An id column or sentinel cells leave the other values' error bounded, or are rejected by name."""

import re

import numpy as np
import pytest

import featpress as fp
from samples import clustered, sift_like, squared_error

ROWS = clustered(3000, 48)
ROWS /= np.linalg.norm(ROWS, axis=1, keepdims=True)
COUNTER = np.arange(len(ROWS))
KEY_COLUMNS = {
    "timestamps": 1.7e9 + 60.0 * COUNTER,
    "relative seconds": 0.0333 * COUNTER,
    "shuffled ids": np.random.default_rng(0).permutation(COUNTER),
    "repeated ids": COUNTER * 7919 % 40,
    "fractional hashes": np.random.default_rng(0).uniform(0, 1e6, len(ROWS)),
}


@pytest.fixture(scope="module")
def codec():
    return fp.DescriptorCodec.fit(ROWS)


def add_sentinels(rows, cell_count, value):
    rng, marked = np.random.default_rng(cell_count), rows.astype("f4")
    marked.flat[rng.choice(rows.size, cell_count, replace=False)] = value
    return marked


@pytest.mark.parametrize("kind", KEY_COLUMNS)
@pytest.mark.parametrize("column", [0, 17])
def test_fit_and_encode_name_a_key_column(codec, kind, column):
    rows = ROWS.copy()
    rows[:, column] = KEY_COLUMNS[kind]
    for call in (
        fp.DescriptorCodec.fit,
        lambda X: codec.encode(X, 12),
        lambda X: codec.step_for(X, 12),
    ):
        with pytest.raises(ValueError, match=rf"column {column}\b"):
            call(rows)


def test_a_key_column_does_not_hide_a_larger_column():
    rows = np.c_[ROWS, 0.01 * COUNTER, 0.01 * KEY_COLUMNS["fractional hashes"]]
    with pytest.raises(ValueError, match="column 48, column 49 than"):
        fp.DescriptorCodec.fit(rows)


def test_fit_names_several_key_columns_beside_integer_features():
    rows = np.c_[100 * KEY_COLUMNS["shuffled ids"], sift_like(len(ROWS)), KEY_COLUMNS["timestamps"]]
    with pytest.raises(ValueError, match="column 0, column 129 than"):
        fp.DescriptorCodec.fit(rows)


@pytest.mark.parametrize("value", [-9999, -3, 3.4e38])
@pytest.mark.parametrize("cell_count", [1, 3, 40, 400, 4000, 40_000])
def test_sentinels_meet_the_error_bound_or_are_named(codec, cell_count, value):
    rows = add_sentinels(ROWS, cell_count, value)
    is_clean = (rows == ROWS).all(axis=1)
    try:
        fitted = fp.DescriptorCodec.fit(rows)
        decoded = fitted.decode(fitted.encode(rows, 12))
    except ValueError as error:
        row, column = map(int, re.search(r"row (\d+).*?column (\d+)", str(error)).groups())
        assert rows[row, column] == np.float32(value)
    else:
        baseline = squared_error(codec.decode(codec.encode(ROWS, 12)), ROWS)
        assert squared_error(decoded[is_clean], rows[is_clean]) < 1.25 * baseline


@pytest.mark.parametrize("share", [0.5, 0.6, 0.85])
def test_sentinels_in_most_cells_are_named(share):
    rows = add_sentinels(ROWS, int(share * ROWS.size), -9999)
    with pytest.raises(ValueError, match="such as -9999 in row"):
        fp.DescriptorCodec.fit(rows)


@pytest.mark.parametrize(("cell_count", "value"), [(4, -9999), (1000, -999)])
def test_negative_sentinels_in_nonnegative_rows_are_named(cell_count, value):
    rows = add_sentinels(sift_like(3000), cell_count, value)
    with pytest.raises(ValueError, match=f"such as {value} in row"):
        fp.DescriptorCodec.fit(rows).encode(rows, 32)


def test_a_step_keeps_the_error_of_rows_beside_sentinels(codec):
    rows = add_sentinels(ROWS, 400, -9999)
    is_clean, step = (rows == ROWS).all(axis=1), codec.step_for(ROWS, 12)
    fitted = fp.DescriptorCodec.fit(rows)
    decoded = fitted.decode(fitted.encode(rows, step=step))
    baseline = squared_error(codec.decode(codec.encode(ROWS, step=step)), ROWS)
    assert squared_error(decoded[is_clean], rows[is_clean]) < 1.1 * baseline


def test_allow_outliers_codes_them(codec):
    keyed = np.c_[KEY_COLUMNS["shuffled ids"], ROWS]
    fitted = fp.DescriptorCodec.fit(keyed, allow_outliers=True)
    np.testing.assert_allclose(fitted.decode(fitted.encode(keyed, step=0.01)), keyed, atol=0.05)
    marked = add_sentinels(ROWS, 400, -9999)
    decoded = codec.decode(codec.encode(marked, 24, allow_outliers=True))
    assert np.array_equal(decoded < -9000, marked < -9000)


def make_ordinary_rows(kind, rng, shape):
    noise, column_count = rng.standard_normal(shape), shape[1]
    match kind:
        case "dominant dimensions":
            return (noise + 3) * np.r_[300, 100, 60, np.ones(column_count - 3)]
        case "PCA outputs":
            return noise * np.r_[50, np.arange(1, column_count) ** -2.0]
        case "Zipf counts":
            return rng.zipf(1.3, shape).clip(max=2**40) - 1
        case "word counts":
            return rng.poisson(
                rng.lognormal(0, 2, column_count) * rng.lognormal(0, 1, (shape[0], 1))
            )
        case "Cauchy":
            return rng.standard_cauchy(shape)
        case "log-normal norms":
            return noise * rng.lognormal(0, 2, (shape[0], 1))
        case "two norms":
            return noise * rng.choice([1, 512], (shape[0], 1))
        case "one-hot":
            return np.eye(column_count)[rng.zipf(1.5, shape[0]) % column_count]
        case "indicator columns":
            return np.c_[noise[:, 4:] / 30, rng.random((shape[0], 4)) < 0.02]
        case "ratings":
            return rng.choice([0, 1, 5], shape, p=[0.7, 0.25, 0.05])
        case "sparse":
            return np.abs(noise) * (rng.random(shape) < 0.02)
        case "offset columns":
            return noise + np.r_[1e6, -1e4, np.zeros(column_count - 2)]
    raise ValueError(kind)


@pytest.mark.parametrize(
    "kind",
    [
        "dominant dimensions",
        "PCA outputs",
        "Zipf counts",
        "word counts",
        "Cauchy",
        "log-normal norms",
        "two norms",
        "one-hot",
        "indicator columns",
        "ratings",
        "sparse",
        "offset columns",
    ],
)
@pytest.mark.parametrize("row_count", [20, 1500])
def test_ordinary_data_is_accepted(kind, row_count):
    for seed in range(4):
        rows = make_ordinary_rows(kind, np.random.default_rng(seed), (row_count, 32))
        fitted = fp.DescriptorCodec.fit(rows, n_transforms=1)
        assert len(fitted.encode(rows, 12)) <= 12 * row_count
