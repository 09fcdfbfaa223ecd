"""Models, blobs and packets decoded in pure Python, as docs/formats/codec.md defines them."""

import bisect
import io
import itertools
import struct
import zlib

import numpy as np

SCALE_LEVELS = (-10, -6, -4, -2, 0, 2, 4, 7)
KNOTS = np.array([-0.1, 0, 0.1, 0.2, 0.4, 0.8, 1.5, 2.5])


class Reader(io.BytesIO):
    def get(self, code):
        return struct.unpack(f"<{code}", self.read(struct.calcsize(code)))[0]

    def array(self, dtype, count):
        return np.frombuffer(self.read(count * np.dtype(dtype).itemsize), dtype).astype(float)

    def varint(self):
        byte = self.get("B")
        return byte if byte < 128 else byte - 128 + (self.varint() << 7)

    def varints(self, count):
        return [self.varint() for _ in range(count)]


def read_frame(data, magic):
    """The version and a reader of the payload."""
    assert data.startswith(magic) and zlib.crc32(data[:-4]).to_bytes(4, "little") == data[-4:]
    return data[len(magic)], Reader(data[len(magic) + 1 : -4])


def read_sections(data):
    """The content of each tagged section, by tag."""
    reader = Reader(data)
    return {tag: reader.read(reader.varint()) for tag in iter(lambda: reader.read(4), b"")}


def unfold(number):
    return number >> 1 ^ -(number & 1)


def accumulate_starts(frequencies):
    return [0, *itertools.accumulate(frequencies)]


class Mixture:
    """`clusters` holds (transform, mean, levels), with the root last; `axes` holds rows."""

    def __init__(self, reader, version):
        self.version = version
        self.width, transform_count, cluster_count = reader.varints(3)
        self.exponent = reader.get("b")
        self.center_unit = reader.get("f") if version == 2 else 0
        if self.center_unit:
            center = self.center_unit * reader.array("i1", self.width)
        else:
            center = reader.array("<f4", self.width)
        self.cluster_id_starts = accumulate_starts(reader.varints(cluster_count))
        stored_count = cluster_count + (version == 1 or cluster_count > 1)
        self.clusters = [self._read_cluster(reader, center) for _ in range(stored_count)]
        self.axes = [self._read_axes(reader) for _ in range(transform_count)]
        self.slope, self.bend, self.gains = 1, 0, np.zeros((stored_count, self.width), int)

    def read_gains(self, data):
        if data:
            self.slope, self.bend = struct.unpack_from("<ff", data)
            self.gains += np.frombuffer(data, "i1", offset=8).reshape(self.gains.shape)

    def _read_cluster(self, reader, center):
        transform, scale = reader.get("H"), reader.get("f")
        offsets = reader.array("<i2", self.width) if scale or self.version == 1 else 0
        return transform, center + scale * offsets, reader.array("u1", self.width).astype(int)

    def _read_axes(self, reader):
        self.rank, self.has_order = reader.varints(2) if self.version == 2 else (self.width - 1, 0)
        fine_rank, matrix = reader.varint(), np.eye(self.width)
        for k in range(self.rank):
            v = reader.array("<i2" if k < fine_rank else "i1", self.width - k)
            v[-1] += np.copysign(np.linalg.norm(v), v[-1])
            if v.any():
                matrix[: len(v)] -= 2 * np.outer(v, v @ matrix[: len(v)]) / (v @ v)
        coordinates = np.arange(self.width)[::-1]
        if self.has_order:
            coordinates[self.rank :] = reader.array("<u2", self.width - self.rank)
        return matrix[coordinates]


def read_mixture(data):
    """The mixture in a sequence of tagged sections."""
    sections = read_sections(data)
    content = b"".join(sections[tag] for tag in (b"HEAD", b"CENT", b"CLUS", b"BASE"))
    mixture = Mixture(Reader(content), version=2)
    mixture.read_gains(sections.get(b"GAIN"))
    return mixture


class Model:
    def __init__(self, data):
        version, reader = read_frame(data, b"FPDC")
        self.identity = int.from_bytes(data[-4:], "little")
        if version == 1:
            self.mixture = Mixture(reader, version)
        else:
            self.mixture = read_mixture(reader.getvalue())
            reader = Reader(read_sections(reader.getvalue())[b"STAT"])
        self.first_band = reader.get("h")
        self.bands = [
            (accumulate_starts(reader.varints(28)), reader.array("i1", 8) / 64) for _ in range(6)
        ]
        self.tables = []
        for _ in range(56):
            magnitudes = reader.varints(reader.varint())
            signed = magnitudes[:0:-1] + magnitudes
            starts = accumulate_starts([2048 - sum(signed), *signed])
            self.tables.append((starts, len(magnitudes), reader.array("i1", 3) / 8))
        self.mixture.read_gains(reader.read())

    def __getattr__(self, name):
        return getattr(self.mixture, name)


class Stream:
    def __init__(self, payload, lanes):
        reader = Reader(payload)
        self.escapes = [unfold(number) for number in reader.varints(reader.varint())]
        self.states = [reader.get("i") for _ in range(lanes)]
        self.words = np.frombuffer(reader.read(), "<u2").tolist()

    def symbol(self, lane, starts, bits):
        high, slot = divmod(self.states[lane], 1 << bits)
        symbol = bisect.bisect_right(starts, slot) - 1
        state = (starts[symbol + 1] - starts[symbol]) * high + slot - starts[symbol]
        self.states[lane] = state if state >= 2**15 else state << 16 | self.words.pop()
        return symbol


def _row_levels(model, step, row, cluster, mode):
    first = (step + (13 * row + 16) % 32) // 32 - 6 * model.exponent + 146
    levels = np.clip(model.clusters[cluster][2] + model.gains[cluster], 0, 255) - first
    if mode >= 8:
        return np.clip(levels, 6 * (mode - 8), 117).tolist()
    levels += SCALE_LEVELS[mode]
    return np.clip(levels, 0, 117)[: 1 + np.flatnonzero(levels >= 0).max(initial=-1)].tolist()


def _read_group(model, stream, levels):
    values, states = np.zeros((len(levels), model.width)), [0] * len(levels)
    for k in range(model.width):
        read = []
        for lane in [lane for lane in reversed(range(len(levels))) if k < len(levels[lane])]:
            bypass_bits = max(levels[lane][k] - 22, 0) // 6
            starts, count, centroids = model.tables[
                2 * (levels[lane][k] - 6 * bypass_bits) + states[lane] % 2
            ]
            entry = stream.symbol(lane, starts, 11)
            symbol = entry - count if entry else stream.escapes.pop()
            read.append(
                (
                    lane,
                    bypass_bits,
                    symbol,
                    centroids[min(abs(symbol), 3) - 1] if entry and not bypass_bits else 0,
                )
            )
        for lane, bypass_bits, symbol, centroid in read:
            index = (
                (symbol << bypass_bits)
                + stream.symbol(lane, range(2**bypass_bits + 1), bypass_bits)
                - 2**bypass_bits // 2
            )
            values[lane, k] = np.sign(index) * (2 * abs(index) - states[lane] % 2 + centroid)
            states[lane] = states[lane] >> 1 ^ 5 * (states[lane] % 2) ^ 2 * (index % 2)
    return values


def decode_segment(model, count, flags, step, payload, round_coefficients=False):
    lanes, size = min(1 + count // 64, 32), 2 ** (step / 192)
    stream = Stream(payload, lanes)
    modes, curve = model.bands[min(max(model.first_band - step + 96, 0) // 192, 5)]
    clusters, levels = [], []
    for row in range(count):
        clusters.append(
            stream.symbol(row % lanes, model.cluster_id_starts, 14) if flags & 1 else -1
        )
        levels.append(
            _row_levels(model, step, row, clusters[-1], stream.symbol(row % lanes, modes, 14))
        )
    rows = np.empty((count, model.width))
    for group in itertools.batched(np.argsort(clusters, stable=True), lanes, strict=False):
        for row, values in zip(
            group, _read_group(model, stream, [levels[row] for row in group]), strict=True
        ):
            transform, mean, _ = model.clusters[clusters[row]]
            coefficients = size / 2 * values * 2 ** (-model.gains[clusters[row]] / 6)
            if round_coefficients and np.linalg.norm(coefficients) < 1000 * size:
                coefficients = np.rint(coefficients * 32 / size) * size / 32
            rows[row] = mean + coefficients @ model.axes[transform]
    assert not stream.words and not stream.escapes and set(stream.states) == {2**15}
    if flags & 2:
        knots = KNOTS * 2 ** (min(step, model.first_band + 96) / 192)
        rows = np.maximum(rows + np.maximum(knots - rows[..., None], 0) @ curve, 0)
    rows *= model.slope + model.bend * np.abs(rows)
    return np.minimum(rows, 255) if flags & 4 else rows


def decode_blob(model, blob, round_coefficients=False):
    """`round_coefficients` applies the rounding that the format allows a decoder."""
    version, reader = read_frame(blob, b"FB")
    assert version == 1 and reader.get("I") == model.identity
    rows = reader.varint()
    count = -(-rows // min(max(2**20 // model.width, 1024), 8192))
    parts = [np.empty((0, model.width))]
    for i in range(count):
        flags, step = reader.get("B"), reader.get("h")
        payload = reader.read(reader.get("I") if i + 1 < count else -1)
        parts.append(
            decode_segment(
                model,
                (i + 1) * rows // count - i * rows // count,
                flags,
                step,
                payload,
                round_coefficients,
            )
        )
    return np.concatenate(parts)


def decode_packet(model, packet):
    assert zlib.crc32(packet[:-4], model.identity).to_bytes(4, "little") == packet[-4:]
    reader = Reader(packet[:-4])
    flags, count = reader.get("B"), reader.varint()
    bits = (byte >> i & 1 for byte in iter(lambda: reader.get("B"), None) for i in range(8))

    def read_bits(width):
        return sum(next(bits) << i for i in range(width))

    def rice(width):
        return (sum(iter(lambda: next(bits), 0)) << width) + read_bits(width)

    def number():
        width = rice(0)
        return 2**width + read_bits(width) - 1

    side = 0.99 * 2 ** ((unfold(number()) + 3) / 2)
    corner, columns, width = (unfold(number()), unfold(number())), number() + 1, read_bits(6)
    y, x = np.divmod(np.cumsum([rice(width) for _ in range(count)]), columns)
    query = {"xy": (np.c_[x, y] + corner + 0.5) * side}
    if flags & 8:
        query["sizes"] = 2 ** ((unfold(number()) + np.array([rice(2) for _ in range(count)])) / 4)
    if flags & 16:
        query["angles"] = np.array([read_bits(5) for _ in range(count)]) * 360 / 32
    return query | {
        "descriptors": decode_segment(model, count, flags & 7, reader.get("h"), reader.read())
    }
