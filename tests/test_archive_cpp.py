"""A C++ program gets the same rows and descriptors from `featpress::Archive` as Python does."""

import subprocess
from pathlib import Path

import numpy as np
import pytest

import featpress as fp
from fuzz_targets import FIXTURES
from store_files import write_hloc

PROGRAM_DIRECTORY = Path(__file__).resolve().parent / "archive_reader"


@pytest.fixture(scope="module")
def reader_program(tmp_path_factory):
    build = tmp_path_factory.mktemp("build")
    package = f"-Dfeatpress_DIR={fp.get_cmake_dir()}"
    subprocess.run(["cmake", "-GNinja", "-S", PROGRAM_DIRECTORY, "-B", build, package], check=True)
    subprocess.run(["cmake", "--build", build], check=True)
    return build / "archive_reader"


def assert_same_output(program, path):
    with fp.Archive(path) as archive:
        parts = [archive[:], archive[[len(archive) - 1, 0, 0]]]
        parts += map(archive.descriptors, archive.images)
    expected = b"".join(
        np.uint64(rows.shape).tobytes() + rows.tobytes() + rows.astype("f4").tobytes()
        for rows in parts
    )
    assert subprocess.check_output([program, path]) == expected


@pytest.mark.unsanitized
def test_cpp_reads_the_fixtures(reader_program):
    for path in (*FIXTURES.glob("*-v2.fpz"), FIXTURES / "vectors-v1.fpz"):
        assert_same_output(reader_program, path)
    result = subprocess.run([reader_program, FIXTURES / "colmap-v1.fpz"], capture_output=True)
    assert result.returncode == 1 and b"featpress update" in result.stderr


@pytest.mark.unsanitized
@pytest.mark.parametrize("rate", [None, 24])
def test_cpp_reads_hloc_descriptors_of_every_kind(reader_program, in_tmp_path, rate):
    h5py = pytest.importorskip("h5py")
    write_hloc("in.h5")
    with h5py.File("in.h5", "a") as file:
        file["big-endian.jpg/descriptors"] = np.arange(21, dtype=">f8").reshape(7, 3)
    fp.compress("in.h5", "a", rate)
    assert_same_output(reader_program, "a")
