"""Fuzz targets for the sources' own parsers, in the form that fuzz_targets.py describes."""

import importlib.util
import json
import shutil
from pathlib import Path

import numpy as np

from featpress.archive.blocks import Layout, RowReader
from featpress.archive.container import untrusted, validate_uint
from featpress.archive.content import Span
from featpress.io import write_vectors
from featpress.sources.formats import SOURCE_FORMATS, open_store
from featpress.sources.store import ArchivedSource

_TEXT_SEEDS = (
    b'id,e0,e1,e2\r\n"a, ""b""",0.5,-1e-3,2.25\r\n007,0.25,nan,3.5\r\n',
    b"3 2\nthe 0.5 1.5 \n. 2.5 3.5 \n\xc3\xa9 -1.0 0.0 \n",
    b'text,embedding\n"two\nlines","[0.5, 1.5, 2.5]"\nb,"[1.0, 2.0, 3.0]"\n',
    b"\xef\xbb\xbfTitle\n\na;b;c\n0,5;1,25;3\n1,5;2,75;4\n# end\n",
    b'"\t0.5\t1.5\n#\t2.5\t3.5\n',
)
_SHARD_ROWS = np.eye(2, 3, dtype="f4")
_BINARY_NAMES = ("x.ibin", "x.f16bin", "x.u8bin.crop_nb_2", "x.npz")


class _MemoryContent:
    """An archive's content without its compression, which would take most of the time."""

    def __init__(self, records=(), data=b""):
        self._records, self._data = list(records), bytearray(data)

    def to_bytes(self):
        return json.dumps(self._records).encode() + b"\0" + self._data

    def record(self, value):
        self._records.append(value)

    def stream_for(self, name, width):
        return 2

    def append(self, stream, data):
        offset = len(self._data)
        self._data += memoryview(data)
        return Span(stream, offset, len(self._data) - offset)

    def records(self):
        return iter(self._records)

    def remaining(self, stream):
        return len(self._data)

    def take(self, stream, size):
        validate_uint(size, len(self._data))
        data, self._data = self._data[:size], self._data[size:]
        return data


def _restore_source(name, data):
    """The bytes that a lossless archive of the file `name` restores."""
    for path in (name, "restored"):  # Truncating a file makes ext4 flush it.
        Path(path).unlink(missing_ok=True)
    Path(name).write_bytes(data)
    content = _MemoryContent()
    with open_store(name) as store:
        chunks = list(store.chunks())
        assert sum(map(len, chunks)) == store.layout.rows
        store.pack(content, is_lossless=True)
    source = ArchivedSource(content.records(), content, RowReader(chunks, store.layout))
    try:
        SOURCE_FORMATS[store.format].restore(Path("restored"), source)
    except ValueError as error:
        raise AssertionError("a file that was accepted cannot be restored") from error
    return Path("restored").read_bytes()


def parse_text(data):
    """Whatever is accepted must be restored byte for byte."""
    assert _restore_source("fuzzed.txt", data) == data


def parse_binary(data):
    """The first byte selects the format."""
    name = _BINARY_NAMES[data[0] % len(_BINARY_NAMES) if data else 0]
    restored = _restore_source(name, data[1:])
    assert name == "x.npz" or restored == data[1:]


def _get_binary_seeds():
    np.savez("seed.npz", ids=np.arange(2), rows=np.eye(2, 3, dtype="f4"))
    header = np.array([2, 3], "<u4").tobytes()
    contents = [header + bytes(range(size)) for size in (48, 12, 6)]
    contents.append(Path("seed.npz").read_bytes())
    return [bytes([index]) + content for index, content in enumerate(contents)]


def restore_content(data):
    """Restore a directory, and so every kind of shard, from JSON records, a NUL and their bytes."""
    shutil.rmtree("directory", ignore_errors=True)
    Path("directory").mkdir()
    text, _, stored = data.partition(b"\0")
    rows = RowReader([_SHARD_ROWS], Layout(*_SHARD_ROWS.shape, _SHARD_ROWS.dtype))
    with untrusted("the content"):
        content = _MemoryContent(json.loads(text), stored)
        source = ArchivedSource(content.records(), content, rows)
        SOURCE_FORMATS["vector-shards"].restore(Path("directory"), source)


def _get_content_seeds():
    for suffix in ("npy", "npz", "csv", "parquet", "arrow"):
        if suffix in ("parquet", "arrow") and not importlib.util.find_spec("pyarrow"):
            continue
        write_vectors(name := f"seed.{suffix}", _SHARD_ROWS, overwrite=True)
        content = _MemoryContent([{"file": f"a/{name}", "format": suffix}])
        with open_store(name) as store:
            store.pack(content, is_lossless=True)
        yield content.to_bytes()


TARGETS = {
    "source_content": (restore_content, _get_content_seeds),
    "text": (parse_text, lambda: _TEXT_SEEDS),
    "binary_sources": (parse_binary, _get_binary_seeds),
}
