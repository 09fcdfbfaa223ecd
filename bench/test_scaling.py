"""Every feature through Python, C++ and the command, at three sizes, with peak memory."""

import json
import subprocess
import warnings

import pytest

import scaling.codec
import scaling.projection
import scaling.search
import scaling.storage
from figures import PAGE, format_number, format_seconds, markdown, update_rows
from measured import command, peak_megabytes

HEADER = ["Feature", "Size", "Python", "C++", "Command", "Peer", "Peer over Python", "Peak MB"]


@pytest.fixture(scope="module")
def microbenchmarks():
    root = PAGE.parent.parent
    subprocess.run(["cmake", "--preset", "bench"], cwd=root, check=True)
    subprocess.run(["cmake", "--build", "--preset", "bench"], cwd=root, check=True)
    return root / "build/bench/featpress_bench"


@pytest.fixture(scope="module")
def table(request):
    rows = []
    yield rows
    with request.config.pluginmanager.get_plugin("capturemanager").global_and_fixture_disabled():
        print(f"\n{markdown(HEADER, rows)}")
    if request.config.getoption("--save"):
        update_rows("scaling", HEADER, rows, key_length=2)


def time_cpp(program, name, size):
    """The formatted time, or "" for a feature that C++ lacks."""
    options = [
        f"--benchmark_filter=^{name}/{size}$",
        "--benchmark_format=json",
        "--benchmark_min_time=0.2",
    ]
    output = subprocess.run([program, *options], capture_output=True, check=True).stdout
    return format_seconds(json.loads(output)["benchmarks"][0]["real_time"] / 1e6) if output else ""


@pytest.mark.faiss
@pytest.mark.slow
@pytest.mark.parametrize("name", scaling.WORKLOADS)
def test_scaling(compare, microbenchmarks, table, tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    sizes, prepare = scaling.WORKLOADS[name]
    for size in sizes:
        with warnings.catch_warnings(action="ignore"):
            work = prepare(size)
            seconds, *peer_seconds = compare(*filter(None, (work.call, work.peer_call)), rounds=3)
        row = dict.fromkeys(HEADER, "") | {
            "Feature": name,
            "Size": f"{size:,}",
            "Python": format_seconds(seconds),
            "C++": time_cpp(microbenchmarks, name, size),
            "Peak MB": f"{peak_megabytes(work.call):.0f}",
        }
        if peer_seconds:
            row["Peer"] = f"{work.peer_name}: {format_seconds(peer_seconds[0])}"
            row["Peer over Python"] = f"{format_number(peer_seconds[0] / seconds)}x"
        if arguments := work.command_arguments:
            options = () if arguments[0] == "update" else ("--overwrite",)
            command_seconds, peak = min(command(*arguments, *options) for _ in range(2))
            row["Command"] = format_seconds(command_seconds)
            row["Peak MB"] += f", {peak:.0f}"
        table.append(list(row.values()))
