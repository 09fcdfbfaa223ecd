"""Fixtures that time featpress beside its peers, and the table of ratios that ends a run."""

import os

os.environ["OMP_NUM_THREADS"] = "1"  # Before any library reads it.

import statistics
import time

import pytest
from threadpoolctl import threadpool_limits

from figures import Figure, describe_machine, format_seconds, save, table

_FIGURES = []
_SAMPLE_SECONDS = 0.02


def pytest_addoption(parser):
    parser.addoption("--save", action="store_true", help="write the figures to docs/benchmarks.md")


def _seconds(call, repeats):
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    return (time.perf_counter() - start) / repeats


def _repeats(call):
    """Warms `call` up, and returns how many calls make one sample."""
    once = _seconds(call, 1)
    if once > _SAMPLE_SECONDS:
        return 1
    return max(1, int(_SAMPLE_SECONDS / _seconds(call, 3)))


@pytest.fixture
def report(request):
    """report(work, value, peer=None, at_least=None, at_most=None, note="") records a figure.

    `value` is a number to compare with the target, such as a share or a ratio of errors.
    `ours` and `peer` are text for the table.
    """

    def record(work, value, *, ours="", peer="", at_least=None, at_most=None, note="", unit=""):
        area = request.path.stem.removeprefix("test_")
        figure = Figure(area, work, ours, peer, float(value), unit, at_least, at_most, note)
        _FIGURES.append(figure)

    return record


@pytest.fixture
def compare():
    """compare(call, other, ...) times calls in turn, and returns their median seconds."""

    def run(*calls, rounds=5):
        with threadpool_limits(1):
            repeats = [_repeats(call) for call in calls]
            samples = [list(map(_seconds, calls, repeats, strict=True)) for _ in range(rounds)]
        return [statistics.median(times) for times in zip(*samples, strict=True)]

    return run


@pytest.fixture
def race(benchmark, report):
    """race(work, ours, {name: peer}, per=rows, unit="row", target=2) times calls in turn.

    The figure is the fastest peer's median over ours. Peers run on one thread. Call it once in a
    test. `note` is for the limit that bounds us; the bytes `moved` a unit add their rate to it.
    """

    def run(work, ours, peers, *, per=1, unit="call", target=None, rounds=7, note="", moved=None):
        samples = {name: [] for name in peers}
        with threadpool_limits(1):
            repeats = {name: _repeats(call) for name, call in peers.items()}
            our_repeats = _repeats(ours)

            def time_peers():
                for name, call in peers.items():
                    samples[name].append(_seconds(call, repeats[name]))

            benchmark.pedantic(_seconds, (ours, our_repeats), setup=time_peers, rounds=rounds)
        medians = {name: statistics.median(times) / per for name, times in samples.items()}
        best = min(medians, key=medians.get)
        medians["featpress"] = benchmark.stats["median"] / our_repeats / per
        if moved:
            note = f"{note}: {moved / medians['featpress'] / 1e9:.0f} GB/s"
        report(
            work,
            medians[best] / medians["featpress"],
            ours=f"{format_seconds(medians['featpress'])} per {unit}",
            peer=f"{best}: {format_seconds(medians[best])}",
            at_least=target,
            note=note,
            unit="x",
        )

    return run


def pytest_configure(config):
    config.option.benchmark_quiet = True  # Our table replaces pytest-benchmark's.


def pytest_terminal_summary(terminalreporter, config):
    if not _FIGURES:
        return
    terminalreporter.section("featpress against its peers")
    terminalreporter.write_line(describe_machine())
    terminalreporter.write_line(table(_FIGURES))
    if config.getoption("--save"):
        save(_FIGURES)
