"""Atomic, durable output files that are no more readable than their sources; input checks."""

import errno
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from featpress._core import FormatError
from featpress._permissions import create_file

type StrPath = str | os.PathLike[str]

_LFS_POINTER_PREFIX = b"version https://git-lfs.github.com/spec/"


def check_not_lfs_pointer(path: StrPath) -> None:
    """Raise FormatError if `path` is a Git LFS pointer file. Call it before parsing any input."""
    if not Path(path).is_file():  # Reading a pipe would consume its first bytes.
        return
    with Path(path).open("rb") as file:
        if file.read(len(_LFS_POINTER_PREFIX)) == _LFS_POINTER_PREFIX:
            raise FormatError(
                f"{path} is a Git LFS pointer, not the data; download the data with `git lfs pull`"
            )


@contextmanager
def prefix_format_errors(path: StrPath) -> Iterator[None]:
    """Start the message of a FormatError from the block with `path`."""
    try:
        yield
    except FormatError as error:
        raise FormatError(f"{path}: {error}") from None


def load_model[Model](path: StrPath, magic: bytes, parse: Callable[[bytes], Model]) -> Model:
    """`parse` of the content of the file at `path`, which should start with `magic`."""
    check_not_lfs_pointer(path)
    with Path(path).open("rb") as file:
        # A mistaken path may name tens of GB, so the magic is checked first.
        data = file.read(16)
        data += file.read() if data.startswith(magic) else b""
    with prefix_format_errors(path):
        return parse(data)


def check_output(
    path: StrPath, *, overwrite: bool = False, sources: Iterable[StrPath] = ()
) -> Path:
    """Return where an output named `path` would go, or raise if it may not be written.

    `atomic_output` does this too. Call it first to fail before a long computation.
    """
    target = Path(path).resolve()
    for source in map(Path, sources):
        both_exist = target.exists() and source.exists()
        if target == source.resolve() or (both_exist and target.samefile(source)):
            raise ValueError(f"the output {path} is the input {source}; choose another name")
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot write {path}: there is no directory {target.parent}")
    if target.exists():
        if not target.is_file():
            raise ValueError(f"the output {path} exists and is not a regular file")
        if not overwrite:
            raise exists_error(path)
    if not os.access(target.parent, os.W_OK):
        raise PermissionError(f"cannot write {path}: the directory {target.parent} is read-only")
    return target


def exists_error(path: StrPath) -> FileExistsError:
    """The error for a file that is in the way."""
    return FileExistsError(f"{path} exists; use --overwrite (overwrite=True) to replace it")


@contextmanager
def atomic_output(
    path: StrPath, *, overwrite: bool = False, sources: Iterable[StrPath] = ()
) -> Iterator[Path]:
    """Yield an empty temporary file, which takes the name `path` when the block succeeds.

    Write the file in place, and close it before the block ends. An exception removes it; SIGKILL
    leaves it, as `.NAME.*.part` beside `path`.

    `sources` are all the files and directories that the content derives from. None of them is ever
    replaced, under any of its names. From its creation, the file is no more readable than any of
    them, or than the file that it replaces.
    """
    sources = list(sources)
    target = check_output(path, overwrite=overwrite, sources=sources)
    partial = target.with_name(f".{target.name[:48]}.{os.urandom(6).hex()}.part")
    try:
        create_file(partial, [target, *map(Path, sources)])
        yield partial
        # Users delete the source next, so the bytes must be on disk before the name is.
        with partial.open("r+b") as file:
            os.fsync(file.fileno())
        if overwrite:
            partial.replace(target)
        else:
            _publish_new(partial, target)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise OSError(error.errno, os.strerror(error.errno), os.fspath(path)) from error
        raise
    finally:
        partial.unlink(missing_ok=True)
    sync_directory(target.parent)


def sync_directory(directory: Path) -> None:
    """Make the names in `directory` survive a power loss."""
    try:
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        # A write-only directory cannot be opened, and some network file systems cannot sync one.
        if error.errno not in (errno.EACCES, errno.EINVAL, errno.ENOTSUP):
            raise


@contextmanager
def syncing(path: Path) -> Iterator[None]:
    """Send a large file to disk while the block writes it, so that little is left to wait for."""
    done = threading.Event()
    errors: list[OSError] = []

    def keep_syncing() -> None:
        try:
            while not done.wait(0.2):
                os.fsync(file.fileno())
        except OSError as error:  # The system reports a failed write only once.
            errors.append(error)

    with path.open("r+b") as file:
        thread = threading.Thread(target=keep_syncing, daemon=True)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()
        if errors:
            raise errors[0]


def _publish_new(partial: Path, target: Path) -> None:
    """Name the file without replacing one that appeared while it was being written."""
    try:
        target.hardlink_to(partial)
    except OSError:
        # Either the name is taken, or the file system (exFAT, many network mounts) has no links.
        if target.exists():
            raise exists_error(target) from None
        partial.rename(target)
