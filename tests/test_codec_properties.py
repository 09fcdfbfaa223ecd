"""Round trips over generated shapes, dtypes and rates, and the rate control's guarantees."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import featpress as fp
from samples import clustered, squared_error

DTYPES = ["u1", "i1", "u2", "i4", "i8", "f2", "f4", "f8", ">f4"]


@st.composite
def generate_rows(draw):
    """Training rows and other rows of one distribution, in a dtype and memory order."""
    n_features, dtype = draw(st.integers(1, 70)), np.dtype(draw(st.sampled_from(DTYPES)))
    training_count, row_count = draw(st.integers(1, 400)), draw(st.integers(0, 900))
    rows = 4 * clustered(
        training_count + row_count, n_features, draw(st.integers(0, 99)), clusters=2
    )
    rows = np.asarray(rows + 100 * (dtype.kind == "u"), dtype, order=draw(st.sampled_from("CF")))
    return rows[:training_count], rows[training_count:]


@settings(max_examples=40)
@given(generate_rows(), st.floats(0.01, 30), st.booleans())
def test_the_step_bounds_the_error(data, step, refine):
    training_rows, rows = data
    codec = fp.DescriptorCodec.fit(training_rows, refine=refine)
    blob = codec.encode(rows, step=step)
    decoded = fp.DescriptorCodec.from_bytes(codec.to_bytes()).decode(blob)
    assert decoded.shape == rows.shape and codec.count(blob) == len(rows)
    # A row may omit weak coefficients, up to a total that does not depend on its length.
    limit = step * np.sqrt(0.4 * rows.shape[1] + 4)
    assert (np.linalg.norm(decoded - rows, axis=1) < limit).all()
    row_indices = np.arange(len(rows))[::-7]
    np.testing.assert_array_equal(codec.decode(blob, rows=row_indices), decoded[row_indices])


@settings(max_examples=40)
@given(generate_rows(), st.floats(0.05, 12))
def test_the_rate_is_an_upper_bound(data, bits_per_value):
    training_rows, rows = data
    rows = np.r_[training_rows, rows]
    rate = 0.5 + 30 / len(rows) + bits_per_value * rows.shape[1] / 8
    codec = fp.DescriptorCodec.fit(training_rows)
    assert len(codec.encode(rows, rate)) <= rate * len(rows)
    assert len(codec.encode(rows, step=codec.step_for(rows, rate))) <= rate * len(rows)


@pytest.fixture(scope="module")
def codec():
    return fp.DescriptorCodec.fit(clustered(4000, 48))


@pytest.mark.parametrize("pattern", ["uniform", "increasing", "rare large rows"])
def test_many_segments_have_the_error_of_one_common_step(codec, pattern):
    rows = clustered(50_000, 48, seed=1)
    if pattern == "increasing":
        rows *= np.geomspace(0.3, 3, len(rows))[:, None]
    elif pattern == "rare large rows":
        rows[:100] *= np.geomspace(1, 1e4, 100)[:, None]
    blob, common = codec.encode(rows, 10), codec.encode(rows, step=codec.step_for(rows, 10))
    assert 0.99 * 10 * len(rows) < len(blob) <= 10 * len(rows)
    error, expected = (squared_error(codec.decode(data), rows) for data in (blob, common))
    assert error < 1.02 * expected


@pytest.mark.parametrize(("block_rows", "block_overhead"), [(50, 0), (700, 300), (9000, 20)])
def test_step_for_counts_every_block(codec, block_rows, block_overhead):
    rows = clustered(10_000, 48, seed=2)
    step = codec.step_for(rows, 10, block_rows=block_rows, block_overhead=block_overhead)
    blocks = np.split(rows, range(block_rows, len(rows), block_rows))
    size = sum(len(codec.encode(block, step=step)) + block_overhead for block in blocks)
    assert 0.99 * 10 * len(rows) < size <= 10 * len(rows)
