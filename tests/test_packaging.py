import importlib.metadata

import pytest

import featpress as fp


@pytest.fixture
def distribution():
    try:
        return importlib.metadata.distribution("featpress")
    except importlib.metadata.PackageNotFoundError:
        pytest.skip("featpress is not installed")


def test_the_distribution_has_the_version_of_the_package(distribution):
    assert distribution.version == fp.__version__


def test_the_distribution_has_the_notices_of_the_code_compiled_into_it(distribution):
    notices = "".join(
        distribution.read_text(f"licenses/{name}")
        for name in distribution.metadata.get_all("License-File")
    )
    assert "QuantStack" in notices and "Wenzel Jakob" in notices
