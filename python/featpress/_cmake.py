"""The C++ library inside the package."""

from pathlib import Path

from featpress import _core


def get_cmake_dir() -> str:
    """The directory to give CMake as `featpress_DIR`, for `find_package(featpress)`."""
    return str(Path(_core.__file__).parent / "lib" / "cmake" / "featpress")
