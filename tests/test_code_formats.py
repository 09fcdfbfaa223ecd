"""Stored quantizers, codes and indexes decode to their frozen rows, and as the format pages say."""

import hashlib

import numpy as np
import pytest
from numpy.testing import assert_allclose

import featpress as fp
import reference_codes
from code_samples import load_fixture, make_indexes, make_quantizers


def assert_close(actual, expected):
    assert_allclose(actual, expected, atol=2e-3 * np.std(expected) + 1e-6 * np.abs(expected).max())


@pytest.mark.parametrize("name", load_fixture("quantizer"))
def test_version_1_codes(name, instruction_set):
    model, codes, expected = load_fixture("quantizer")[name].values()
    quantizer = fp.Quantizer.from_bytes(model)
    assert_close(quantizer.decode(codes), expected)
    assert_close(reference_codes.decode_codes(model.tobytes(), codes), expected)
    assert quantizer.to_bytes() == model.tobytes()


@pytest.mark.parametrize("name", load_fixture("index"))
def test_version_1_indexes(name, instruction_set):
    data, ids, expected = load_fixture("index")[name].values()
    index = fp.Index.from_bytes(data)
    assert_close(index.reconstruct(ids), expected)
    rows = reference_codes.decode_index(data.tobytes())
    assert sorted(rows) == ids.tolist()
    assert_close([rows[key] for key in ids.tolist()], expected)
    assert index.to_bytes() == data.tobytes()
    if index.metric == "l2":
        assert (index.search(expected, 1, index.n_lists)[1][:, 0] == ids).all()


def test_new_files_follow_the_format_pages():
    for _, quantizer, rows in make_quantizers():
        codes = quantizer.encode(rows)
        assert_close(
            reference_codes.decode_codes(quantizer.to_bytes(), codes), quantizer.decode(codes)
        )
    for _, index in make_indexes():
        rows = reference_codes.decode_index(index.to_bytes())
        assert_close(list(rows.values()), index.reconstruct(list(rows)))


def test_the_tables_are_frozen():
    arrays = [
        *(np.ravel(cells) for cells in reference_codes.CELLS.values()),
        *reference_codes.SHAPES.values(),
    ]
    assert hashlib.sha256(np.concatenate(arrays).tobytes()).hexdigest()[:16] == "885d9e83c415ad69"
