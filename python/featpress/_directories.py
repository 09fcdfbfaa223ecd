"""A directory that is named by a local path or by an fsspec URL."""

import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from featpress._extras import require
from featpress._files import StrPath, atomic_output, exists_error, sync_directory
from featpress._permissions import create_file


class Directory:
    """Reads and writes whole files, through a private local copy if the directory is remote.

    An instance can be pickled, and then names the same directory on a worker.
    """

    def __init__(self, url: StrPath, storage_options: Mapping[str, Any] | None = None) -> None:
        fsspec = require("fsspec")
        if "://" in os.fspath(url):
            self._file_system, self._root = fsspec.url_to_fs(url, **(storage_options or {}))
        else:  # fsspec would split a local name at "::".
            self._file_system = fsspec.filesystem("file")
            self._root = str(Path(url).expanduser().absolute())
        self._is_local = isinstance(self._file_system, fsspec.get_filesystem_class("file"))

    def get_location(self, name: str) -> Path | str:
        """The path of the file `name`, or its URL if the directory is remote."""
        path = self._join(name)
        return Path(path) if self._is_local else str(self._file_system.unstrip_protocol(path))

    def has_file(self, name: str) -> bool:
        self._file_system.invalidate_cache(self._root)
        return bool(self._file_system.exists(self._join(name)))

    def check_output(self, name: str, *, overwrite: bool) -> None:
        """Raise FileExistsError if the file `name` exists and may not be replaced."""
        if not overwrite and self.has_file(name):
            raise exists_error(self.get_location(name))

    def prepare_files(self, names: Iterable[str], replaced_names: Iterable[str]) -> None:
        """Create the directory, and make the files `names` as private as `replaced_names`."""
        self._file_system.makedirs(self._root, exist_ok=True)
        if self._is_local:
            sync_directory(Path(self._root).parent)
            # An output takes its mode from the file that it replaces, so empty files carry it.
            references = [Path(self._join(name)) for name in replaced_names]
            for name in names:
                create_file(Path(self._join(name)), references)
                references = [Path(self._join(name))]  # One file stands for all the others.

    @contextmanager
    def read_file(self, name: str) -> Iterator[Path]:
        """Yield a local path that holds the file `name`."""
        if self._is_local:
            yield Path(self._join(name))
            return
        with tempfile.TemporaryDirectory() as temporary_directory:
            path = Path(temporary_directory, name)
            self._file_system.get_file(self._join(name), str(path))
            yield path

    @contextmanager
    def write_file(self, name: str) -> Iterator[Path]:
        """Yield the local path at which to write the file `name`."""
        if self._is_local:
            yield Path(self._join(name))
            return
        with tempfile.TemporaryDirectory() as temporary_directory:
            path = Path(temporary_directory, name)
            yield path
            self._file_system.put_file(str(path), self._join(name))

    def publish_file(self, name: str, content: bytes, *, overwrite: bool) -> None:
        """Write the file `name` whole or not at all."""
        if self._is_local:
            with atomic_output(self._join(name), overwrite=overwrite) as partial:
                partial.write_bytes(content)
            return
        self.check_output(name, overwrite=overwrite)
        partial_name = f".{name}.{os.urandom(6).hex()}.part"
        try:
            self._file_system.pipe_file(self._join(partial_name), content)
            self._file_system.mv(self._join(partial_name), self._join(name))
        finally:
            self.remove_files([partial_name])

    def remove_files(self, names: Iterable[str]) -> None:
        for name in names:
            with suppress(FileNotFoundError):
                self._file_system.rm_file(self._join(name))

    def _join(self, name: str) -> str:
        return f"{self._root.rstrip('/')}/{name}"
