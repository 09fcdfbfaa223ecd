"""Adding to, removing from, merging and storing an Index."""

import copy
import pickle
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule
from numpy.testing import assert_array_equal

import featpress as fp
from samples import clustered

ROWS = clustered(3000, 32)


@cache
def get_model():
    return fp.Index.fit(ROWS, 14, n_lists=3)


@cache
def get_decoded_rows():
    return build_index().reconstruct(range(len(ROWS)))


def build_index(ids=None):
    index = get_model().clone_empty()
    index.add(ROWS, ids)
    return index


class IndexMachine(RuleBasedStateMachine):
    """An index holds what a dict from ids to decoded rows would."""

    numbers = st.lists(st.integers(0, 400), max_size=20) | st.builds(
        range, st.integers(0, 200), st.integers(0, 400)
    )

    @initialize(id_type=st.sampled_from(["small", "wide", "string"]))
    def start(self, id_type):
        self.index, self.expected = get_model().clone_empty(), {}
        self.to_id = {
            "small": int,
            "wide": lambda n: (n - 200) * 7**19,
            "string": lambda n: "é" * (n % 90) + str(n),
        }[id_type]

    @rule(numbers=numbers, first_row=st.integers(0, 2000), is_merged=st.booleans())
    def add(self, numbers, first_row, is_merged):
        ids = list(map(self.to_id, numbers))
        target = self.index.clone_empty() if is_merged else self.index
        target.add(ROWS[first_row : first_row + len(ids)], ids)
        if is_merged:
            self.index.merge(target, replace=True)
        self.expected |= {key: row for row, key in enumerate(ids, first_row)}

    @rule(numbers=numbers)
    def remove(self, numbers):
        ids = list(map(self.to_id, numbers))
        assert self.index.remove(ids) == len(self.expected.keys() & ids)
        self.expected = {key: row for key, row in self.expected.items() if key not in set(ids)}

    @rule()
    def reload(self):
        self.index = pickle.loads(pickle.dumps(self.index))

    @invariant()
    def check_rows(self):
        assert len(self.index) == len(self.expected)
        assert sorted(self.index.list_ids()) == sorted(self.expected)
        assert sorted(self.index.search(ROWS[0], 500)[1][0]) == sorted(self.expected)
        assert_array_equal(
            self.index.reconstruct(list(self.expected)),
            get_decoded_rows()[list(self.expected.values())],
        )


TestIndexMachine = IndexMachine.TestCase
TestIndexMachine.settings = settings(max_examples=25, stateful_step_count=15)


def test_default_ids_continue_after_the_highest_ever_added():
    index = get_model().clone_empty()
    index.add(ROWS[:2])
    index.add(ROWS[2], 10)
    index.remove(10)
    index = copy.deepcopy(index)
    index.add(ROWS[3:5])
    assert sorted(index.list_ids()) == [0, 1, 11, 12]


def test_adding_in_pieces_gives_the_same_index():
    index = get_model().clone_empty()
    for piece in np.split(ROWS, [1, 2, 65, 130, 1000]):
        index.add(piece, threads=2)
    assert index.to_bytes() == build_index().to_bytes()


def test_a_failed_add_changes_nothing():
    index, rows = build_index(), ROWS.copy()
    rows[2999, 0] = np.inf
    before = index.to_bytes()
    with pytest.raises(ValueError, match="row 2999"):
        index.add(rows, range(3000))
    for ids, message in [
        ([1], "each of 2 rows"),
        (["a", "b"], "integer ids"),
        ([1, "b"], "all integers or all strings"),
        ([1.0, 2.0], "got float"),
        (np.array([1, 2**63], np.uint64), "fit in int64"),
    ]:
        with pytest.raises(ValueError, match=message):
            index.add(ROWS[:2], ids)
    assert index.to_bytes() == before


def test_string_ids_stay_text_and_removed_ones_leave_the_file():
    ids = ["007", "", "a\0", "a", "\udcff.jpg", "secret-name"]
    index = get_model().clone_empty()
    index.add(ROWS[:6], ids)
    assert index.search(ROWS[:6], 1)[1][:, 0].tolist() == ids
    assert index.search(ROWS[:6], 1, rerank_rows=dict(zip(ids, ROWS, strict=False)))[0].max() == 0
    assert index.remove("secret-name") == 1
    assert b"secret" not in index.to_bytes()
    with pytest.raises(KeyError, match="secret-name"):
        index.reconstruct(["a", "secret-name"])
    with pytest.raises(ValueError, match="ids must be given"):
        index.add(ROWS[0])


def test_reconstruct_follows_the_shape_of_its_ids():
    index = build_index()
    assert_array_equal(
        index.reconstruct(np.array([[1, 2], [3, 4]])), get_decoded_rows()[[[1, 2], [3, 4]]]
    )
    assert_array_equal(index.reconstruct(7), get_decoded_rows()[7])


def test_merge_rejects_other_models_and_repeated_ids():
    index = build_index()
    with pytest.raises(ValueError, match="different models"):
        index.merge(fp.Index.fit(ROWS, 14, n_lists=3, seed=1))
    with pytest.raises(ValueError, match="both indexes have the id"):
        index.merge(build_index())
    index.merge(copy.deepcopy(build_index(range(3000, 6000))))
    assert len(index) == 6000


def test_a_failed_first_add_sets_no_center():
    index, rows = fp.Index(32, 14), ROWS + 1e4
    expected = index.to_bytes()
    rows[1234, 5] = np.nan
    with pytest.raises(ValueError, match="row 1234"):
        index.add(rows)
    assert index.to_bytes() == expected


def test_shards_without_training_merge():
    index = fp.Index(32, 14)
    index.add(ROWS[:100])
    for parent in (index, copy.deepcopy(index)):
        shard = parent.clone_empty()
        shard.add(ROWS[:100] + 1e4, range(100, 200))
        parent.merge(shard, replace=True)
        assert len(parent) == 200

    empty, centered = fp.Index(32, 14), fp.Index(32, 14)
    centered.add(ROWS[:100] + 1e4, range(200, 300))
    empty.merge(centered)
    assert empty.to_bytes() == centered.to_bytes()
    with pytest.raises(ValueError, match="different centers"):
        index.merge(centered)


def test_memory_is_the_codes_and_small_ids():
    index, empty = build_index(), get_model().clone_empty()
    assert 14 < (index.nbytes - empty.nbytes) / len(ROWS) < 16
    assert 0 < index.nbytes - len(index.to_bytes()) < 8000  # Tables derived from the model.
    index.remove(range(2900))
    assert index.nbytes - empty.nbytes < 100 * 30


@pytest.mark.parametrize("mmap", [False, True])
def test_a_loaded_index_changes_without_its_file(tmp_path, mmap):
    path, index = tmp_path / "rows.fpi", build_index()
    index.save(path)
    with pytest.raises(FileExistsError):
        index.save(path)
    loaded = fp.Index.load(path, mmap=mmap)
    assert_array_equal(loaded.search(ROWS[:50]), index.search(ROWS[:50]))
    loaded.remove([0])
    assert path.read_bytes() == index.to_bytes()
    loaded.save(path, overwrite=True)
    loaded.add(ROWS[0], [-5])
    assert loaded.search(ROWS[:2], 1)[1].tolist() == [[-5], [1]]
    assert len(fp.Index.load(path)) == len(ROWS) - 1


@pytest.mark.parametrize("mmap", [False, True])
def test_truncated_and_corrupt_files_are_rejected(tmp_path, mmap):
    path, data = tmp_path / "rows.fpi", build_index().to_bytes()
    for corrupt in (b"", data[:3], data[:-1], data[:9000] + bytes([data[9000] ^ 1]) + data[9001:]):
        path.write_bytes(corrupt)
        with pytest.raises(fp.FormatError, match=r"rows\.fpi"):
            fp.Index.load(path, mmap)
    with pytest.raises(FileNotFoundError):
        fp.Index.load(tmp_path / "missing", mmap)


def test_searches_see_each_change_whole():
    index, is_done = build_index(), threading.Event()
    batch_ids = range(5000, 5100)

    def search_until_done():
        counts = set()
        while not is_done.is_set():
            ids = index.search(ROWS[:2], 200, allowed_ids=range(2990, 5100))[1]
            assert set(ids[0]) == set(ids[1])
            counts.add(ids.shape[1])
        return counts

    with ThreadPoolExecutor(2) as pool:
        searches = [pool.submit(search_until_done) for _ in range(2)]
        try:
            for _ in range(100):
                index.add(ROWS[:100], batch_ids)
                index.remove(batch_ids)
        finally:
            is_done.set()
    assert set.union(*(search.result() for search in searches)) <= {10, 110}


FORK_SCRIPT = """
import os, signal, threading, numpy as np, featpress as fp
rows = np.random.default_rng(0).standard_normal((3000, 32))
index = fp.Index(32, 8)
index.add(rows)
def repeat(call):
    while True:
        call()
for call in (lambda: index.search(rows[:50]), lambda: index.add(rows[:50], range(50))):
    threading.Thread(target=repeat, args=(call,), daemon=True).start()
for _ in range(10):
    if (child := os.fork()) == 0:
        signal.alarm(20)
        index.add(rows[:1] * 9, [-1])
        os._exit(int(index.search(rows[0] * 9, 1)[1][0, 0] != -1 or len(index) != 3001))
    if os.waitpid(child, 0)[1]:
        os._exit(1)
os._exit(0)
"""


@pytest.mark.unsanitized
def test_a_child_forked_during_searches_and_changes_can_use_the_index():
    subprocess.run([sys.executable, "-W", "ignore", "-c", FORK_SCRIPT], check=True, timeout=120)
