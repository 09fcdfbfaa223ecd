"""Peak memory and time of calls and commands, on Linux."""

import ctypes
import re
import subprocess
import sys
import time
from pathlib import Path

# A child inherits its parent's ru_maxrss, so the command reports its own high-water mark.
_COMMAND = """
import atexit, pathlib, sys
from featpress.cli import main
atexit.register(lambda: print(pathlib.Path("/proc/self/status").read_text(), file=sys.stderr))
main()
"""


def _megabytes(field, status=None):
    status = status or Path("/proc/self/status").read_text()
    return int(re.search(rf"{field}:\s+(\d+)", status)[1]) * 1024 / 1e6


def peak_megabytes(call):
    """How far this process's resident memory rises during a call, its result included."""
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = _megabytes("VmRSS")
    result = call()  # noqa: F841 (kept until it has been measured)
    return max(_megabytes("VmHWM") - before, 0)


def command(*arguments):
    """Run `featpress`. Returns its seconds, start-up included, and its peak megabytes."""
    start = time.perf_counter()
    result = subprocess.run(
        [sys.executable, "-c", _COMMAND, *map(str, arguments)], capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    return time.perf_counter() - start, _megabytes("VmHWM", result.stderr)
