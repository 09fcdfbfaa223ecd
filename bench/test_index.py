"""The index against Faiss, rabitqlib, turbovec and scann-core: one thread, k = 10."""

import bisect
import time
from functools import cache

import numpy as np
import pytest

import featpress as fp
from figures import PAGE, format_seconds, panels
from index_contestants import PEERS, Featpress, Rabitqlib, Scann
from index_sets import load_set

pytestmark = [pytest.mark.faiss, pytest.mark.slow]

CODE_SIZES = {
    "SIFT": (18, 34, 48, 61, 66),
    "WordNet": (49, 104, 134, 160),
    "tokens": (100, 160, 200, 290),
}
PROBE_COUNTS = np.unique(np.geomspace(2, 256, 57).round().astype(int)).tolist()
PLOTTED_PROBE_COUNTS = (4, 8, 16, 32, 64, 128)


class Sweep:
    """The recall and time of each contestant on one set, measured when first needed."""

    def __init__(self, search_set):
        self.set = search_set
        self.ours = [Featpress(search_set, bytes=size) for size in CODE_SIZES[search_set.name]]
        self.peers = [kind(search_set, **settings) for kind, settings in PEERS[search_set.name]]
        self._points = {}

    def measure(self, contestant, probe_count):
        """(recall, seconds per query)."""
        key = contestant, probe_count if contestant.has_lists else 0
        if key not in self._points:
            start = time.perf_counter()
            ids = contestant.search(self.set.queries, probe_count)
            seconds = (time.perf_counter() - start) / len(ids)
            self._points[key] = self.set.measure_recall(ids), seconds
        return self._points[key]

    def get_best_recall(self, contestant):
        return self.measure(contestant, PROBE_COUNTS[-1])[0]

    def find_fastest(self, contestants, recall):
        """(contestant, probe count) with the least time at `recall`."""
        points = []
        for contestant in contestants:
            if self.get_best_recall(contestant) >= recall:
                index = bisect.bisect_left(
                    PROBE_COUNTS, recall, key=lambda count, c=contestant: self.measure(c, count)[0]
                )
                points.append((contestant, PROBE_COUNTS[index]))
        return min(points, key=lambda point: self.measure(*point)[1])


@pytest.fixture(scope="module")
def get_sweep(data):
    return cache(lambda name: Sweep(load_set(name, data)))


def describe(contestant):
    return f"{contestant.label}, {contestant.bytes_per_row:.1f} B"


@pytest.mark.parametrize(
    ("name", "recall", "target"),
    [
        ("SIFT", 0.85, 0.55),
        ("SIFT", 0.95, 0.65),
        ("WordNet", 0.83, 0.65),
        ("WordNet", 0.93, 0.65),
        ("tokens", 0.84, None),
    ],
)
def test_memory(get_sweep, report, name, recall, target):
    sweep = get_sweep(name)
    ours, peer = (
        min((c for c in group if sweep.get_best_recall(c) >= recall), key=lambda c: c.size)
        for group in (sweep.ours, sweep.peers)
    )
    report(
        f"{name}: memory for a best recall of {recall}",
        ours.size / peer.size,
        ours=f"{ours.bytes_per_row:.1f} B: {sweep.get_best_recall(ours):.3f}",
        peer=f"{describe(peer)}: {sweep.get_best_recall(peer):.3f}",
        at_most=target,
    )


@pytest.mark.parametrize("is_scann", [False, True])
@pytest.mark.parametrize(
    ("name", "recall"),
    [("SIFT", 0.8), ("SIFT", 0.9), ("WordNet", 0.9), ("WordNet", 0.95), ("tokens", 0.8)],
)
def test_speed(get_sweep, compare, report, name, recall, is_scann):
    sweep = get_sweep(name)
    peers = [peer for peer in sweep.peers if isinstance(peer, Scann) == is_scann]
    if not peers:
        pytest.skip("scann-core is not run on this set")
    peer, peer_probes = sweep.find_fastest(peers, recall)
    size_limit = peer.size * (0.5 if is_scann else 0.75)
    ours, our_probes = sweep.find_fastest([c for c in sweep.ours if c.size <= size_limit], recall)
    for mode, batches in (
        ("batch", [sweep.set.queries]),
        ("one per call", sweep.set.queries[:, None]),
    ):
        batches = list(batches)
        our_time, peer_time = (
            seconds / len(sweep.set.queries)
            for seconds in compare(
                lambda batches=batches: [ours.search(batch, our_probes) for batch in batches],
                lambda batches=batches: [peer.search(batch, peer_probes) for batch in batches],
                rounds=7,
            )
        )
        report(
            f"{name} at recall {recall}, {mode}{', against scann-core' * is_scann}",
            peer_time / our_time,
            ours=f"{ours.bytes_per_row:.1f} B: {format_seconds(our_time)}",
            peer=f"{describe(peer)}: {format_seconds(peer_time)}",
            at_least=None if name == "tokens" else 1 if is_scann else 2,
            unit="x",
        )


@pytest.mark.parametrize("name", CODE_SIZES)
def test_default_probes(get_sweep, report, name):
    sweep = get_sweep(name)
    shares = [sweep.measure(ours, None)[0] / sweep.get_best_recall(ours) for ours in sweep.ours]
    report(
        f"{name}: default recall over the best, at the worst code size",
        100 * min(shares),
        at_least=97,
        unit="%",
    )


@pytest.mark.parametrize(("name", "lists", "bits"), [("SIFT", 1024, 3), ("WordNet", 512, 3)])
def test_adding(get_sweep, compare, report, name, lists, bits):
    sweep = get_sweep(name)
    rows, ours = sweep.set.rows[:50_000], sweep.ours[1]
    our_time, peer_time = compare(
        lambda: ours.index.clone_empty().add(rows, threads=1),
        lambda: Rabitqlib.make_empty(sweep.set, lists, bits).add(rows, num_threads=1),
        rounds=3,
    )
    report(
        f"{name}: adding a row",
        peer_time / our_time,
        ours=f"{ours.settings['bytes']} bytes: {format_seconds(our_time / len(rows))}",
        peer=f"rabitqlib lists={lists} bits={bits}: {format_seconds(peer_time / len(rows))}",
        at_least=2,
        unit="x",
    )


@pytest.mark.parametrize("name", ["SIFT", "WordNet"])
def test_two_threads(get_sweep, compare, report, name):
    sweep = get_sweep(name)
    index, queries = sweep.ours[1].index, sweep.set.queries
    one, two = compare(*(lambda n=n: index.search(queries, threads=n) for n in (1, 2)), rounds=9)
    report(f"{name}: two threads over one, in a batch", one / two, at_least=1.8, unit="x")


def test_plots(get_sweep, request):
    if not request.config.getoption("--save"):
        pytest.skip("plots are drawn with --save")
    colors = {
        "featpress": "C3",
        "rabitqlib": "C0",
        "Faiss": "C2",
        "turbovec": "C4",
        "scann-core": "C7",
    }
    names = list(CODE_SIZES)
    speed, speed_axes = panels(*((f"Recall@10 on {name}", "Queries per second") for name in names))
    memory, memory_axes = panels(
        *((f"Bytes per row of {name}, whole index", "Best recall@10") for name in names)
    )
    for name, left, right in zip(names, speed_axes, memory_axes, strict=True):
        sweep = get_sweep(name)
        for family, color in colors.items():
            members = [c for c in sweep.ours + sweep.peers if c.family == family]
            points = sorted(
                (sweep.measure(c, n) for c in members for n in PLOTTED_PROBE_COUNTS),
                key=lambda point: point[1],
            )
            # A family's curve is its fastest point at each recall, whatever its memory.
            front = [p for i, p in enumerate(points) if all(p[0] > q[0] for q in points[:i])]
            left.semilogy(
                [p[0] for p in front],
                [1 / p[1] for p in front],
                "o-",
                color=color,
                label=family,
                ms=3,
            )
            right.plot(
                [c.bytes_per_row for c in members],
                list(map(sweep.get_best_recall, members)),
                "o-" if family == "featpress" else "o",
                color=color,
                label=family,
                ms=4,
            )
        left.set_xlim(0.6, 1)
    for figure, axes, file in (
        (speed, speed_axes, "index-speed"),
        (memory, memory_axes, "index-memory"),
    ):
        axes[0].legend(fontsize=8)
        figure.savefig(PAGE.parent / "images" / f"{file}.png", dpi=80)


def test_ten_million_rows(data, report):
    """Each tenth is the SIFT set plus its own noise; the first tenth is the smaller index."""
    search_set, rng = load_set("SIFT", data), np.random.default_rng(0)
    rows, queries = search_set.rows, search_set.queries[:300]
    for count in (1, 10):
        index = fp.Index.fit(rows, 34, expected_row_count=count * len(rows))
        exact, add_seconds = fp.neighbors.NeighborSearch(queries, 10), 0
        for _ in range(count):
            noisy = rows + rng.integers(-20, 21, rows.shape, np.int8)
            exact.add(noisy)
            start = time.process_time()
            index.add(noisy)
            add_seconds += time.process_time() - start
        index.search(queries, threads=1)
        start = time.perf_counter()
        ids = index.search(queries, threads=1)[1]
        seconds = (time.perf_counter() - start) / len(queries)
        recall = (exact.result()[1][:, :, None] == ids[:, None, :]).any(axis=2).mean()
        report(
            f"{count} million perturbed SIFT rows, 34 bytes, defaults: memory per row",
            index.nbytes / len(index),
            ours=f"{format_seconds(seconds)} per query at recall {recall:.3f}; "
            f"{format_seconds(add_seconds / len(index))} per added row",
            unit=" B",
            note=f"{index.n_lists:,} lists",
        )
