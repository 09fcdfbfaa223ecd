import signal

import pytest
from click.testing import CliRunner

import featpress as fp
from featpress.cli import main


@pytest.fixture(params=fp.instruction_sets())
def instruction_set(request):
    """Runs the test once on each kernel set that this CPU has."""
    before = fp.instruction_set()
    fp.set_instruction_set(request.param)
    yield request.param
    fp.set_instruction_set(before)


@pytest.fixture
def run():
    """run("info", path) runs a command in this process and returns click's result."""
    return lambda *arguments: CliRunner().invoke(
        main, [str(argument) for argument in arguments], catch_exceptions=False
    )


@pytest.fixture
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def ctrl_c():
    """Makes SIGINT raise KeyboardInterrupt, which it does not in a shell's background job."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)
