"""The fuzz targets of every tests/fuzz_*.py, for test_fuzz.py and scripts/fuzz.

Each such file defines `TARGETS = {name: (parse, get_seeds)}`. `parse(data)` may raise only
ValueError, and must accept every input that `get_seeds()` yields. Both may write to the current
directory.
"""

import importlib
from pathlib import Path

TARGETS = {}
for path in sorted(Path(__file__).parent.glob("fuzz_*.py")):
    module_targets = importlib.import_module(path.stem).TARGETS
    assert not TARGETS.keys() & module_targets, f"{path.name} repeats the name of a target"
    TARGETS |= module_targets


def is_accepted(name, data):
    """False if the target rejects `data` with ValueError. Any other exception propagates."""
    try:
        TARGETS[name][0](data)
    except ValueError:
        return False
    return True
