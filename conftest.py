"""What tests/ and bench/ share."""

import os
from pathlib import Path

import pytest
from hypothesis import settings

# Every run draws the same examples. Timing depends on the machine's load, so it has no deadline.
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50)
# pytest --hypothesis-profile=thorough searches for new failures.
settings.register_profile("thorough", derandomize=False, deadline=None, max_examples=2000)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption(
        "--data",
        type=Path,
        default=os.environ.get("FEATPRESS_DATA", Path(__file__).parent.parent / "shared" / "data"),
        help="directory of public data sets (see docs/benchmarks.md)",
    )


@pytest.fixture(scope="session")
def data(request):
    directory = request.config.getoption("--data")
    if not directory.is_dir():
        pytest.skip("needs the directory of public data sets (--data)")
    return directory
