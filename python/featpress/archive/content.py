"""A source's exact content: byte streams, packed a chunk at a time, and records that use them."""

import json
from collections import deque
from collections.abc import Buffer, Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from featpress._core import ArchiveReader, ContainerWriter, pack_stream_chunk
from featpress.archive.container import FIRST_STREAM, get_entries, untrusted, validate_uint
from featpress.archive.packing import CHUNK_BYTES, pack, unpack

# JSON lines; version 1's image index; and bytes that have no stream of their own.
RECORDS, IMAGES_V1, BYTES = range(3)
_FIXED_NAMES = ("structure", "image index", "other values")
# Streams of this name are packed by the core, so that C++ can read every image's descriptors.
_DESCRIPTORS = "descriptors"

_MAX_STREAMS = 21  # writer and reader hold one chunk of each in memory
_MAX_WIDTH = 1 << 14
_MAX_LINE_BYTES = 1 << 26
_MAX_PACKERS = 4  # an LZMA encoder takes 50 MB
_to_json = json.JSONEncoder(separators=(",", ":")).encode


class Span(NamedTuple):
    """Where some bytes went."""

    stream: int
    offset: int
    size: int


@dataclass
class Stream:
    """A named sequence of `size` bytes, made of records of `width` bytes."""

    name: str
    width: int
    size: int = 0

    @property
    def chunk_bytes(self) -> int:
        """The unpacked size of every chunk but the last."""
        return CHUNK_BYTES // self.width * self.width


class ContentWriter:
    """Sorts bytes into streams, and packs full chunks in the background."""

    def __init__(
        self, container: ContainerWriter, threads: int, advance: Callable[[int], object]
    ) -> None:
        self.streams = [Stream(name, 1) for name in _FIXED_NAMES]
        self._buffers = [bytearray() for _ in self.streams]
        self._numbers: dict[tuple[str, int], int] = {}
        self._container = container
        self._advance = advance
        self._packers = min(threads, _MAX_PACKERS)
        self._pool = ThreadPoolExecutor(self._packers)
        self._pending: deque[tuple[int, int, Future[bytes]]] = deque()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        try:
            if kind is None:
                for stream, buffer in enumerate(self._buffers):
                    if buffer:
                        self._submit(stream, len(buffer))
                self._collect(leave=0)
        finally:
            self._pool.shutdown(cancel_futures=True)

    def stream_for(self, name: str, width: int) -> int:
        """The stream for records of `width` bytes that are called `name`."""
        if (name, width) not in self._numbers:
            # The last stream is reserved for descriptors of any width.
            has_capacity = len(self.streams) < _MAX_STREAMS - 1 and 0 < width <= _MAX_WIDTH
            if not has_capacity and (name, width) != (_DESCRIPTORS, 1):
                return self.stream_for(name, 1) if name == _DESCRIPTORS else BYTES
            self._numbers[name, width] = len(self.streams)
            self.streams.append(Stream(name[:80], width))
            self._buffers.append(bytearray())
        return self._numbers[name, width]

    def append(self, stream: int, data: Buffer) -> Span:
        """Add whole records to a stream."""
        state, buffer = self.streams[stream], self._buffers[stream]
        before = len(buffer)
        buffer += memoryview(data)
        span = Span(stream, state.size, len(buffer) - before)
        state.size += span.size
        while len(buffer) >= state.chunk_bytes:
            self._submit(stream, state.chunk_bytes)
        return span

    def record(self, value: object, stream: int = RECORDS) -> None:
        """Add one line of JSON."""
        line = _to_json(value).encode() + b"\n"
        if len(line) > _MAX_LINE_BYTES:
            raise ValueError(f"a row or attribute holds over {_MAX_LINE_BYTES >> 20} MB of text")
        self.append(stream, line)

    def _submit(self, stream: int, size: int) -> None:
        state, buffer = self.streams[stream], self._buffers[stream]
        packer = pack_stream_chunk if state.name == _DESCRIPTORS else pack
        packed = self._pool.submit(packer, bytes(buffer[:size]), state.width)
        del buffer[:size]
        self._pending.append((stream, size, packed))
        # With one thread, wait: reading on meanwhile would use a second core.
        self._collect(leave=self._packers - 1)

    def _collect(self, leave: int) -> None:
        while len(self._pending) > leave:
            stream, size, packed = self._pending.popleft()
            self._container.add(FIRST_STREAM + stream, packed.result())
            self._advance(size)


def parse_streams(stored: Any, reader: ArchiveReader) -> list[Stream]:
    """The manifest's list of streams, checked against the chunks that are really there."""
    if not len(_FIXED_NAMES) <= len(stored) <= _MAX_STREAMS:
        raise ValueError(f"{len(stored)} streams")
    streams = [
        Stream(str(name), validate_uint(width, _MAX_WIDTH), validate_uint(size))
        for name, width, size in stored
    ]
    for section, stream in enumerate(streams, FIRST_STREAM):
        if stream.size % stream.width or (
            len(get_entries(reader, section)) != -(-stream.size // stream.chunk_bytes)
        ):
            raise ValueError(f"the chunks of {stream.name!r} do not hold {stream.size} bytes")
    return streams


class ContentReader:
    """Reads streams at any offset (from any thread), or in order (from one)."""

    def __init__(self, reader: ArchiveReader, streams: list[Stream], archive_name: str) -> None:
        self._reader = reader
        self._archive_name = archive_name
        self._streams = streams
        self._positions = [0] * len(streams)
        self._latest: dict[int, tuple[int, bytes]] = {}

    def read(self, stream: int, offset: int, size: int) -> bytearray:
        """`size` bytes of a stream. Memory is taken only as the bytes prove to exist."""
        state = self._stream(stream)
        end = validate_uint(validate_uint(offset) + validate_uint(size), state.size)
        data = bytearray()
        while offset < end:
            index, start = divmod(offset, state.chunk_bytes)
            piece = memoryview(self._chunk(stream, index))[start : start + end - offset]
            data += piece
            offset += len(piece)
        return data

    def take(self, stream: int, size: int) -> bytearray:
        """The next `size` bytes of a stream."""
        data = self.read(stream, self._positions[stream], size)
        self._positions[stream] += size
        return data

    def remaining(self, stream: int) -> int:
        """The bytes of a stream that `take` has not returned yet."""
        return self._stream(stream).size - self._positions[stream]

    def records(self, stream: int = RECORDS) -> Iterator[Any]:
        """The lines of a JSON stream."""
        rest = b""
        for index in range(len(get_entries(self._reader, FIRST_STREAM + stream))):
            *lines, rest = (rest + self._chunk(stream, index)).split(b"\n")
            if len(rest) > _MAX_LINE_BYTES:
                raise ValueError("a record is too long")
            for line in lines:
                yield json.loads(line.decode())
        if rest:
            raise ValueError("the last record is truncated")

    def _stream(self, stream: int) -> Stream:
        return self._streams[validate_uint(stream, len(self._streams) - 1)]

    def _chunk(self, stream: int, index: int) -> bytes:
        latest = self._latest.get(stream)
        if latest is None or latest[0] != index:
            state = self._streams[stream]
            packed = self._reader.read_chunk(FIRST_STREAM + stream, index)
            size = min(state.chunk_bytes, state.size - index * state.chunk_bytes)
            with untrusted(f"{self._archive_name}: chunk {index} of {state.name!r}"):
                latest = self._latest[stream] = (index, unpack(packed, state.width, size))
        return latest[1]
