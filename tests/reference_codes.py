"""A second decoder, in plain Python, of quantizer.md and vector-index.md in docs/formats."""

import itertools
import re
import struct
from pathlib import Path

import numpy as np

from reference_decoder import read_frame, read_mixture
from reference_matrices import fast

SOURCE = (Path(__file__).parent.parent / "cpp/src/codec/fixed/table_sources.cpp").read_text()
TABLES = re.findall(
    r"\{(\d+),\s*(\d),\s*(\d),\s*([\d.e-]+),\s*\{(.*?)\},\s*\{(.*?)\}", SOURCE, re.S
)
ERRORS = {tuple(map(int, key)): float(error) for *key, error, _, _ in TABLES}
CELLS = {
    tuple(map(int, key)): [np.array(part.split(","), int) / 4096 for part in (centers, widths)]
    for *key, _, centers, widths in TABLES
}
SHAPES = {
    (int(window), int(tail), kind): np.frombuffer(bytes.fromhex(re.sub(r'[\s"]', "", digits)), "u1")
    / 128
    - 1
    for window, tail, kind, digits in re.findall(
        r'\{(\d+),\s*(\d),\s*ShapeKind::(\w+),([\s"\da-f]+)\}', SOURCE
    )
}
EDGES = np.array([0, 15, 31, 47, 65, 85, 110, 147, 272]) / 64
EDGES = np.r_[-EDGES[:0:-1], EDGES]


def decode_scale(code):
    return struct.unpack("<f", struct.pack("<I", code << 15))[0]


def to_bit_string(code):
    return "".join(f"{byte:08b}" for byte in code)


def make_projection(n_features, dimension, seed):
    """(dimension, n_features)."""
    return fast(np.eye(n_features), dimension, seed).T


class RowCode:
    def __init__(self, splits, deviations, window_bits=8):
        self.splits, self.deviations, self.window_bits = splits, deviations, window_bits
        self.head_bits = sum(head for head, _, _ in splits)

    @classmethod
    def read(cls, reader):
        groups = [(reader.varint(), tuple(reader.read(3))) for _ in range(reader.varint())]
        splits = [split for count, split in groups for _ in range(count)]
        return cls(splits, reader.array("<f4", len(splits)))

    @classmethod
    def make_uniform(cls, dimension, bit_count, head_bits=0, window_bits=8):
        depth, extra_count = divmod(min(bit_count, 20 * dimension), dimension)
        depths = [depth + (j < extra_count) for j in range(dimension)]
        heads = [4 if depth >= 6 else max(depth - 3, 0) for depth in depths]
        for level, j in itertools.product(range(4), range(dimension)):
            heads[j] += heads[j] == level < depths[j] and sum(heads) < head_bits
        splits = [
            (h, d - h, 0) if d <= 7 else (h, 0, d - h) for h, d in zip(heads, depths, strict=True)
        ]
        return cls(splits, np.ones(dimension), window_bits)

    def decode(self, bits, dimension):
        values, window_bits = np.zeros(dimension), self.window_bits
        head_end, tail_end = 0, self.head_bits
        extra_end = tail_end + sum(tail for _, tail, _ in self.splits)
        for j, (head, tail, extra) in enumerate(self.splits):
            head_end, tail_end, extra_end = head_end + head, tail_end + tail, extra_end + extra
            cell, middle = int("0" + bits[head_end - head : head_end], 2), 2**head // 2
            if extra:
                fraction = (int(bits[extra_end - extra : extra_end], 2) + 0.5) / 2**extra
                value = EDGES[cell] + fraction * (EDGES[cell + 1] - EDGES[cell])
            else:
                sign, k = (1, cell - middle) if cell >= middle else (-1, middle - 1 - cell)
                centers, widths = CELLS[window_bits if tail else 8, head, tail]
                kind = (
                    ["whole", "half"][head] if head < 2 else "outer" if k == middle - 1 else "inner"
                )
                window = int(bits[:tail_end][-window_bits:], 2)
                value = sign * (
                    centers[k] + (tail and widths[k] * SHAPES[window_bits, tail, kind][window])
                )
            values[j] = self.deviations[j] * value
        return values


class Embedding:
    def __init__(self, reader):
        n_features, self.dimension, self.seed = reader.get("Q"), reader.get("I"), reader.get("Q")
        self.scale, self.center = reader.get("d"), reader.array("<f8", self.dimension)
        is_projected = self.dimension < n_features
        self.matrix = (
            make_projection(n_features, self.dimension, self.seed)
            if is_projected
            else np.eye(n_features)
        )

    def restore(self, vectors):
        return (self.center + self.scale * np.array(vectors)) @ self.matrix


def decode_codes(model, codes):
    """The rows of a quantizer's codes."""
    reader = read_frame(model, b"FPQZ")[1]
    bit_count, gain_bits = 8 * reader.get("I") - 16, reader.get("B")
    strings = map(to_bit_string, codes)
    if gain_bits == 0:
        n_features, seed = reader.get("Q"), reader.get("Q")
        dimension = min(n_features, bit_count)
        is_long = bit_count <= 4 * dimension and 2 * dimension > n_features
        code = RowCode.make_uniform(dimension, bit_count, window_bits=10 if is_long else 8)
        vectors = [
            decode_scale(int(bits[-16:], 2)) * code.decode(bits, dimension) for bits in strings
        ]
        return np.array(vectors) @ make_projection(n_features, dimension, seed)

    first_level, flags, embedding = reader.get("h"), reader.get("B"), Embedding(reader)
    mixture, dimension = read_mixture(reader.read(reader.varint())), embedding.dimension
    cluster_count = len(mixture.cluster_id_starts) - 1
    row_codes = [RowCode.read(reader) for _ in range(2 * cluster_count)]
    trailer_bits = (cluster_count - 1).bit_length() + gain_bits
    rotation = (
        make_projection(dimension, dimension, embedding.seed) if flags & 1 else np.eye(dimension)
    )
    vectors = []
    for bits in strings:
        cluster, gain = divmod(int(bits[-trailer_bits:], 2), 2**gain_bits)
        is_escaped = gain == 2**gain_bits - 1
        scale = (
            decode_scale(int(bits[:-trailer_bits][-16:], 2))
            if is_escaped
            else 2 ** ((first_level + gain) / 4)
        )
        transform, mean, _ = mixture.clusters[cluster]
        values = scale * row_codes[2 * cluster + is_escaped].decode(bits, dimension)
        vector = (mean + values @ mixture.axes[transform]) @ rotation
        is_clamped = flags & 2 and not is_escaped
        vectors.append(
            np.maximum(vector, -embedding.center / embedding.scale) if is_clamped else vector
        )
    return embedding.restore(vectors)


def read_matrix(reader, row_count, column_count):
    if reader.get("B") == 4:
        return reader.array("<f4", row_count * column_count).reshape(row_count, -1)
    return np.array(
        [reader.get("f") * (reader.array("u1", column_count) - 128) for _ in range(row_count)]
    )


def read_rotation(reader, dimension, seed):
    """The matrix that turns a vector into coefficients."""
    kind, matrix = reader.get("B"), np.eye(dimension)
    if kind < 2:
        return read_matrix(reader, dimension, dimension) if kind else matrix
    rank = reader.varint()
    for k in range(rank):
        v = reader.array("<i2", dimension - k)
        v[-1] += np.copysign(np.linalg.norm(v), v[-1])
        matrix[: len(v)] -= 2 * np.outer(v, v @ matrix[: len(v)]) / (v @ v)
    rest = dimension - rank
    return np.vstack([matrix[rest:][::-1], make_projection(rest, rest, seed) @ matrix[:rest]])


def read_lists(reader, codes, size):
    """Each stored list's rows, as (id, code bits, norm)."""
    has_strings, _, string_bytes = reader.get("B"), reader.get("q"), reader.get("Q")
    headers = [(reader.get("I"), reader.get("B"), reader.get("H")) for _ in codes]
    strings, lists = type(reader)(reader.read(string_bytes)), []
    for code, (count, width, _) in zip(codes, headers, strict=True):
        head_bytes, heads = -(-code.head_bits // 8), []
        for first in range(0, count, 64):
            block = reader.read(min(64, count - first) * (head_bytes + 2))
            heads += [block[row :: min(64, count - first)] for row in range(min(64, count - first))]
        tails = [reader.read(size - head_bytes - 2) for _ in range(count)]
        keys, rows = int.from_bytes(reader.read(-(-count * width // 8)), "little"), []
        for row, (head, tail) in enumerate(zip(heads, tails, strict=True)):
            key = (keys >> row * width) % 2**width
            strings.seek(key if has_strings else 0)
            row_id = (
                strings.read(strings.varint()).decode() if has_strings else key - (key >> 63 << 64)
            )
            rows.append(
                (row_id, to_bit_string(head[:-2] + tail), decode_scale(head[-2] | head[-1] << 8))
            )
        lists.append(rows)
    assert reader.read() == bytes(64)
    return lists


def decode_index(data):
    """The rows of an index, by id."""
    reader = read_frame(data, b"FPIX")[1]
    _, size, transform_count = reader.get("B"), reader.get("I"), reader.get("H")
    bit_count = 8 * size - 16
    if transform_count == 0:
        n_features, seed, head_bits = reader.get("Q"), reader.get("Q"), reader.get("I")
        dimension, center = min(n_features, bit_count), reader.array("<f8", reader.varint())
        projection = make_projection(n_features, dimension, seed)
        codes = [RowCode.make_uniform(dimension, bit_count, head_bits)]
        errors = [0.0135 / 4**e if e else ERRORS[8, h, t] for h, t, e in codes[0].splits]
        gain = (1 - np.mean(errors)) ** -0.5
        centroids, inverses = np.zeros((1, dimension)), [np.eye(dimension)]

        def restore(vector):
            return (vector + (center if len(center) else 0)) @ projection
    else:
        list_count, _, _, _, gain = map(reader.get, "HIIQf")
        reader.array("<f4", reader.varint() + list_count)
        embedding = Embedding(reader)
        dimension, restore = embedding.dimension, embedding.restore
        rotation = read_rotation(reader, dimension, embedding.seed)
        centroids = read_matrix(reader, list_count, dimension)
        transforms = [
            (read_rotation(reader, dimension, 0), RowCode.read(reader))
            for _ in range(transform_count)
        ]
        groups = [0] * list_count
        if transform_count > 1:
            groups = reader.array("<u2", list_count).astype(int)
            centroids = read_matrix(reader, list_count, dimension)
        codes = [transforms[group][1] for group in groups]
        inverses = [np.linalg.inv(transforms[group][0] @ rotation) for group in groups]

    coded_count = min(dimension, bit_count)
    head_bits = max(min(coded_count, bit_count // 2), bit_count // 3)
    codes += [RowCode.make_uniform(coded_count, bit_count, head_bits)] * (len(codes) + 1)
    *lists, zero_rows = read_lists(reader, codes, size)
    rows = {row_id: 0 * restore(np.zeros(dimension)) for row_id, _, _ in zero_rows}
    for number, stored in enumerate(lists):
        parent = number % len(centroids)
        for row_id, bits, norm in stored:
            values = codes[number].decode(bits, dimension)
            residual = values * norm / gain / np.linalg.norm(values)
            rows[row_id] = restore(inverses[parent] @ (centroids[parent] + residual))
    return rows
