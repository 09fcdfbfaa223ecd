"""Outputs appear whole or not at all, and replace a file only when asked."""

import errno
import threading
from pathlib import Path

import pytest

from featpress._files import atomic_output, syncing


def write(path, content=b"new", **options):
    with atomic_output(path, **options) as partial:
        partial.write_bytes(content)


def test_replaces_only_when_asked(tmp_path):
    path = tmp_path / "out"
    write(path, b"old")
    with pytest.raises(FileExistsError, match="--overwrite"):
        write(path)
    assert path.read_bytes() == b"old"
    write(path, overwrite=True)
    assert path.read_bytes() == b"new"
    assert list(tmp_path.iterdir()) == [path]


def test_an_interrupt_keeps_the_old_file(tmp_path):
    path = tmp_path / "out"
    write(path, b"old")
    with pytest.raises(KeyboardInterrupt), atomic_output(path, overwrite=True):
        raise KeyboardInterrupt
    assert path.read_bytes() == b"old"
    assert list(tmp_path.iterdir()) == [path]


def test_a_file_that_appears_meanwhile_is_kept(tmp_path):
    path = tmp_path / "out"
    with pytest.raises(FileExistsError), atomic_output(path):
        path.write_bytes(b"theirs")
    assert path.read_bytes() == b"theirs"


@pytest.mark.parametrize("link", [Path.symlink_to, Path.hardlink_to])
def test_never_the_source_under_any_name(tmp_path, link):
    source = tmp_path / "source"
    source.write_bytes(b"precious")
    link(tmp_path / "alias", source)
    for path in (source, tmp_path / "alias", tmp_path / ".." / tmp_path.name / "source"):
        with pytest.raises(ValueError, match="is the input"):
            write(path, overwrite=True, sources=[source])
    assert source.read_bytes() == b"precious"


def test_places_that_cannot_be_written(tmp_path):
    with pytest.raises(ValueError, match="not a regular file"):
        write(tmp_path, overwrite=True)
    with pytest.raises(FileNotFoundError, match="no directory"):
        write(tmp_path / "missing" / "out")


def test_a_disk_error_reported_only_once_midway_leaves_no_output(tmp_path, monkeypatch):
    reported = threading.Event()

    def fail_once(_):
        if not reported.is_set():
            reported.set()
            raise OSError(errno.EIO, "write failed")

    monkeypatch.setattr("os.fsync", fail_once)
    with (
        pytest.raises(OSError, match="write failed"),
        atomic_output(tmp_path / "out") as partial,
        syncing(partial),
    ):
        assert reported.wait(60)
    assert not list(tmp_path.iterdir())
