import os
import pickle
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from scipy.spatial.distance import cdist

import featpress as fp
from samples import clustered, sift_like

pytestmark = pytest.mark.usefixtures("in_tmp_path")


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """An archive of three blocks, and the rows that decompress writes."""
    directory = tmp_path_factory.mktemp("archive")
    fp.compress(sift_like(5000), directory / "a", 16)
    fp.decompress(directory / "a", directory / "rows.npy")
    return directory / "a", np.load(directory / "rows.npy")


@pytest.mark.parametrize(
    "key",
    [
        0,
        -1,
        np.int32(2048),
        slice(None),
        slice(2000, 4100),
        slice(9, 9),
        slice(None, None, -700),
        [4999, 3, 3, -2],
        [],
        np.arange(5000) % 3 == 0,
        (slice(5), slice(2, 9)),
    ],
    ids=lambda key: type(key).__name__,
)
def test_indexing_is_numpys(stored, key):
    with fp.Archive(stored[0]) as archive:
        np.testing.assert_array_equal(archive[key], stored[1][key], strict=True)


SMALL_SHAPE = (9, 4)


@pytest.fixture(scope="module")
def small_archive(tmp_path_factory):
    """An open archive of three blocks, and its rows."""
    rows = np.arange(36, dtype=np.int16).reshape(SMALL_SHAPE)
    fp.compress(rows[:2], path := tmp_path_factory.mktemp("small") / "a")
    fp.append_rows(path, rows[2:6])
    fp.append_rows(path, rows[6:])
    with fp.Archive(path) as archive:
        yield archive, rows


def draw_axis_index(length):
    """Any index on one axis, sometimes out of range."""
    integers = st.integers(-length - 1, length)
    shapes = hnp.array_shapes(min_dims=0, max_dims=2, min_side=0, max_side=3)
    return st.one_of(
        integers,
        st.slices(length),
        st.lists(integers, max_size=3),
        hnp.arrays(st.sampled_from(["i1", ">i4", "i8"]), shapes, elements=integers),
        hnp.arrays(bool, length),
        st.lists(st.booleans(), min_size=length - 1, max_size=length),
    )


@st.composite
def draw_key(draw):
    axis_indices = st.tuples(*map(draw_axis_index, SMALL_SHAPE))
    items = list(draw(axis_indices | st.tuples(hnp.arrays(bool, SMALL_SHAPE))))
    items = items[draw(st.integers(0, 1)) : draw(st.integers(1, 3))]
    for extra in draw(st.lists(st.sampled_from([None, ..., True, False, 0, 1.0]), max_size=2)):
        items.insert(draw(st.integers(0, len(items))), extra)
    return items[0] if len(items) == 1 and draw(st.booleans()) else tuple(items)


@settings(max_examples=250)
@given(key=draw_key())
@example(key=([1, 2], [3, 0]))
@example(key=np.ix_([8, 0], [1, 1, 2]))
def test_every_index_form_gives_what_numpy_gives(small_archive, key):
    archive, rows = small_archive
    try:
        expected = rows[key]
    except IndexError:
        with pytest.raises(IndexError):
            archive[key]
    else:
        actual = archive[key]
        assert type(actual) is type(expected)
        np.testing.assert_array_equal(actual, expected, strict=True)


def test_columns_of_many_rows_are_read_in_parts(stored, monkeypatch):
    monkeypatch.setattr("featpress.archive.indexing._MAX_VALUES_PER_READ", 100_000)
    with fp.Archive(stored[0]) as archive:
        for key in (np.s_[:, 3], np.s_[..., [5, 1]], np.s_[::-2, 4:9], np.s_[:, [[1], [2]]]):
            np.testing.assert_array_equal(archive[key], stored[1][key], strict=True)


@pytest.mark.parametrize("width", [24, 128, 384])
def test_single_rows_equal_those_of_a_full_read(instruction_set, width):
    rows = np.random.default_rng(0).standard_normal((2100, width), np.float32)
    fp.compress(rows, "a", step=0.5, model=fp.DescriptorCodec.fit(rows[:200]))
    with fp.Archive("a") as archive:
        expected = archive[:]
        for index in range(0, len(rows), 97):
            np.testing.assert_array_equal(archive[index], expected[index])
        np.testing.assert_array_equal(archive[::301], expected[::301])


@pytest.mark.skipif(sys.platform != "linux", reason="other systems reject such names")
def test_an_error_names_a_file_whose_name_is_not_utf8():
    Path("caf\udce9").write_bytes(b"no archive")
    with pytest.raises(fp.FormatError, match="caf\udce9 is not a featpress archive"):
        fp.Archive("caf\udce9")


def test_a_closed_archive_raises(stored):
    with fp.Archive(stored[0]) as archive:
        pass
    with pytest.raises(ValueError, match="is closed"):
        archive[0]


def test_rows_out_of_range_and_pickles(stored):
    with fp.Archive(stored[0]) as archive, pickle.loads(pickle.dumps(archive)) as copy:
        assert len(copy) == 5000
        with pytest.raises(IndexError, match="5000"):
            archive[5000]


@pytest.mark.parametrize("metric", ["l2", "ip", "cosine"])
def test_search_is_exact_on_the_decoded_rows(stored, metric):
    queries, rows = sift_like(20, seed=1).astype(float), stored[1].astype(float)
    keys = {
        "l2": cdist(queries, rows, "sqeuclidean"),
        "ip": -queries @ rows.T,
        "cosine": cdist(queries, rows, "cosine") - 1,
    }[metric]
    with fp.Archive(stored[0]) as archive:
        distances, found = archive.search(queries, 7, metric)
    np.testing.assert_array_equal(found, keys.argsort(stable=True)[:, :7])
    np.testing.assert_allclose(distances, np.abs(np.sort(keys)[:, :7]))


def test_corruption_is_named_and_the_other_blocks_still_read(run, stored):
    data = bytearray(stored[0].read_bytes())
    data[-35_000] ^= 1
    Path("corrupt").write_bytes(data)
    with fp.Archive("corrupt") as archive:
        with pytest.raises(fp.FormatError, match=r"block 1 \(rows 2047 to 4093\)"):
            archive[3000]
        np.testing.assert_array_equal(archive[[5, 4500]], stored[1][[5, 4500]])
    assert "block 1" in run("info", "corrupt", "--verify").stderr
    assert run("decompress", "corrupt", "out.npy").exit_code == 1 and not Path("out.npy").exists()


def test_every_truncation_and_bit_flip_is_detected_and_changes_no_row():
    fp.compress(clustered(30, 4), "a", 4)
    whole, path = Path("a").read_bytes(), Path("corrupt")
    with fp.Archive("a") as archive:
        rows = archive[:]
    flips = [
        whole[:i] + bytes([whole[i] ^ 1 << bit]) + whole[i + 1 :]
        for i in range(len(whole))
        for bit in (i % 8, (i + 3) % 8)
    ]
    with path.open("wb", buffering=0) as file:
        for data in flips + [whole[:i] for i in reversed(range(len(whole)))]:
            os.pwrite(file.fileno(), data, 0)
            if len(data) < len(whole):
                file.truncate(len(data))
            with suppress(fp.FormatError), fp.Archive(path, threads=1) as archive:
                assert archive.verify()
                assert np.array_equal(archive[:], rows)


def test_no_rows_and_too_few_for_the_rate():
    fp.compress(np.empty((0, 5), "f4"), "a", 8)
    fp.decompress("a", "back.npy")
    assert np.load("back.npy").shape == (0, 5)
    with pytest.raises(ValueError, match=r"smallest.*step"):
        fp.compress(clustered(2, 5), "b", 1)
