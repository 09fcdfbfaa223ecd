"""Run one target of tests/fuzzing.py under atheris, in the current directory."""

import sys
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["featpress"]):
    import featpress
    import fuzzing

    for public_name in featpress.__all__:  # Instruments the modules that are imported on demand.
        getattr(featpress, public_name)

name, *options = sys.argv[1:]
Path("corpus").mkdir(exist_ok=True)
for number, seed in enumerate(fuzzing.TARGETS[name][1]()):
    Path("corpus", f"seed-{number}").write_bytes(seed)


def run_target(data):
    fuzzing.is_accepted(name, data)


atheris.Setup([sys.argv[0], "corpus", *options], run_target)
atheris.Fuzz()
