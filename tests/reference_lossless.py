"""A second decoder of lossless blocks, in plain Python, that follows docs/formats/lossless.md.

It decodes valid input only, and shares no code with featpress.
"""

import struct
import zlib
from bisect import bisect_right
from itertools import accumulate, islice

UNSIGNED, SIGNED, IEEE_FLOAT, BFLOAT16 = range(4)
ESCAPE_START = 32760


def unzigzag(code):
    return -(code + 1) // 2 if code % 2 else code // 2


def wrap_int16(value):
    return (value + 32768) % 65536 - 32768


def clamp(value, low, high):
    return min(max(value, low), high)


class Reader:
    def __init__(self, data):
        self.data, self.offset = data, 0

    def is_at_end(self):
        return self.offset == len(self.data)

    def read_bytes(self, count):
        self.offset += count
        assert self.offset <= len(self.data)
        return self.data[self.offset - count : self.offset]

    def read_uint(self, size=1):
        return int.from_bytes(self.read_bytes(size), "little")

    def read_varint(self):
        byte = self.read_uint()
        return byte if byte < 128 else byte - 128 + (self.read_varint() << 7)

    def read_byte_stream(self, count):
        if count == 0:
            return []
        mode = self.read_uint()
        if mode < 2:
            return list(self.read_bytes(1) * count if mode else self.read_bytes(count))
        frequencies = []
        while sum(frequencies) < 4096:
            frequencies += (
                [frequency] if (frequency := self.read_varint()) else [0] * (1 + self.read_uint())
            )
        starts = [0, *accumulate(frequencies)]
        lane_count = {2: 2, 3: 32}[mode]
        stream, values = RansStream(self, lane_count, 12), [0] * count
        for first in range(0, count, lane_count):
            for lane in reversed(range(min(lane_count, count - first))):
                value = values[first + lane] = bisect_right(starts, stream.get_slot(lane)) - 1
                stream.advance_lane(lane, starts[value], starts[value + 1])
        stream.check_end()
        return values

    def read_planes(self, count, size):
        planes = [self.read_byte_stream(count) for _ in range(size)]
        return [int.from_bytes(element, "little") for element in zip(*planes, strict=True)]

    def read_elements(self, count, size=2):
        if count == 0:
            return []
        flags, is_stored = self.read_uint(), [1] * count
        if flags & 1:
            mask = self.read_byte_stream((count + 7) // 8)
            is_stored = [mask[i // 8] >> i % 8 & 1 for i in range(count)]
        if flags & 2:
            dictionary = list(accumulate(self.read_planes(self.read_varint(), size)))
            values = (dictionary[i] % 256**size for i in self.read_planes(sum(is_stored), 2))
        else:
            values = iter(self.read_planes(sum(is_stored), size))
        return [next(values) if bit else 0 for bit in is_stored]

    def read_positions(self, count):
        return [total - 4095 for total in accumulate(self.read_elements(count))]

    def read_column_body(self, row_count, kind, size, group_ids=(0,)):
        width, bit_count = len(group_ids), 8 * size
        elements, distances = [0] * (row_count * width), {}
        for group in sorted(set(group_ids)) if row_count else []:
            distances[group] = self.read_varint()
            indices = [i for i in range(len(elements)) if group_ids[i % width] == group]
            for i, code in zip(indices, self.read_elements(len(indices), size), strict=True):
                if distances[group] or kind == SIGNED:
                    elements[i] = unzigzag(code) % 256**size
                elif kind == BFLOAT16 or (kind, size) == (IEEE_FLOAT, 4):
                    bits = f"{code:0{bit_count}b}"
                    elements[i] = int(bits[8] + bits[:8] + bits[9:], 2)
                else:
                    elements[i] = code
        for i in range(len(elements)):
            if 0 < (distance := distances[group_ids[i % width]]) <= i:
                elements[i] = (elements[i] + elements[i - distance]) % 256**size
        return elements


class RansStream:
    def __init__(self, reader, lane_count, probability_bits):
        self.words = [reader.read_uint(2) for _ in range(reader.read_varint())]
        self.states = [reader.read_uint(4) for _ in range(lane_count)]
        self.probability_bits = probability_bits

    def get_slot(self, lane):
        return self.states[lane] % (1 << self.probability_bits)

    def advance_lane(self, lane, start, end):
        state = (end - start) * (self.states[lane] >> self.probability_bits)
        state += self.get_slot(lane) - start
        self.states[lane] = state << 16 | self.words.pop() if state < 65536 else state

    def check_end(self):
        assert not self.words and all(state == 65536 for state in self.states)


def read_alphabet(reader, kind, size):
    alphabet_kind = reader.read_uint()
    if alphabet_kind == 2:
        listed = [reader.read_uint(size) for _ in range(reader.read_uint() + 1)]
        return listed + [0] * (256 - len(listed))
    numbers = [symbol - 128 * alphabet_kind for symbol in range(256)]
    if kind in (UNSIGNED, SIGNED):
        return [number % 256**size for number in numbers]
    layout = "<f" if kind == BFLOAT16 else {2: "<e", 4: "<f", 8: "<d"}[size]
    return [int.from_bytes(struct.pack(layout, number)[-size:], "little") for number in numbers]


class Prediction:
    def __init__(self, reader, n_features):
        self.has_maximum = reader.read_uint()
        self.column_count = n_features + self.has_maximum
        self.boundaries = reader.read_positions(257)
        self.mean_thresholds = reader.read_positions(reader.read_uint())
        self.level_thresholds = reader.read_positions(reader.read_uint())
        context_count = (len(self.mean_thresholds) + 1) * (len(self.level_thresholds) + 1)
        masses = reader.read_elements(63 * context_count)
        self.knots = [[0, *accumulate(masses[i : i + 63]), 4095] for i in range(0, len(masses), 63)]
        counts, biases, steps = (reader.read_elements(2 * self.column_count) for _ in range(3))
        gaps, multiples = (iter(reader.read_elements(sum(counts))) for _ in range(2))
        self.predictors = []
        for i, (count, bias, step) in enumerate(zip(counts, biases, steps, strict=True)):
            index, terms = 4 * (i // 2), []
            for _ in range(count):
                index -= 1 + next(gaps)
                terms.append((index, wrap_int16(unzigzag(next(multiples)) * step)))
            self.predictors.append((unzigzag(bias), terms))

    def evaluate_predictor(self, index, features):
        bias, terms = self.predictors[index]
        return wrap_int16(bias + sum(weight * features[i] >> 16 for i, weight in terms))

    def decode_symbol(self, stream, lane, row, features):
        """Returns the next symbol of `row`, or None for the escape, and the column's mean."""
        mean = clamp(self.evaluate_predictor(2 * len(row), features), -4095, 4095)
        level = clamp(self.evaluate_predictor(2 * len(row) + 1, features), 0, 2047)
        context = bisect_right(self.mean_thresholds, mean) * (len(self.level_thresholds) + 1)
        knots = self.knots[context + bisect_right(self.level_thresholds, level)]
        largest = row[0] if self.has_maximum and row else 255
        inverse_scale = (256 + level % 256) << (level // 256)

        def get_start(symbol):
            if symbol == 0 or symbol > largest:
                return ESCAPE_START if symbol else 0
            z = clamp(((self.boundaries[symbol] - mean) * inverse_scale >> 12) + 2048, 0, 4032)
            cell = z // 64
            return 8 * knots[cell] + ((knots[cell + 1] - knots[cell]) * (z % 64) >> 3)

        if (slot := stream.get_slot(lane)) >= ESCAPE_START:
            stream.advance_lane(lane, ESCAPE_START, 32768)
            return None, mean
        symbol = bisect_right(range(largest + 1), slot, key=get_start) - 1
        stream.advance_lane(lane, get_start(symbol), get_start(symbol + 1))
        return symbol, mean

    def compute_features(self, symbol, mean):
        total = self.boundaries[symbol] + self.boundaries[symbol + 1]
        value, error = 4 * total, min(abs((total >> 1) - mean), 2047)
        return [value, 2 * (value * value >> 16), 16 * error, 2 * (value * 8 * mean >> 16)]

    def read_symbols(self, reader, row_count):
        escapes = iter(reader.read_bytes(reader.read_varint()))
        stream, symbols = RansStream(reader, min(row_count, 32), 15), []
        for first in range(0, row_count, 32):
            lanes = range(min(32, row_count - first))
            rows, features = [[] for _ in lanes], [[] for _ in lanes]
            for _ in range(self.column_count):
                step = {
                    i: self.decode_symbol(stream, i, rows[i], features[i]) for i in reversed(lanes)
                }
                for lane in lanes:
                    symbol, mean = step[lane]
                    rows[lane].append(next(escapes) if symbol is None else symbol)
                    features[lane] += self.compute_features(rows[lane][-1], mean)
            symbols += [symbol for row in rows for symbol in row[self.has_maximum :]]
        stream.check_end()
        assert not list(escapes)
        return symbols


def approximate_decimal(code, place_count, size):
    precision, bias = {4: (24, 127), 8: (53, 1023)}[size]
    sign, magnitude = code % 2 << (8 * size - 1), code // 2
    if magnitude == 0:
        return sign
    shift, zeros = 62 + (10**place_count).bit_length(), 64 - magnitude.bit_length()
    product = (magnitude << zeros) * (2**shift // 10**place_count) >> 64
    width = product.bit_length()
    significand = ((product >> (width - precision - 1)) + 1) >> 1
    return sign + ((width + 63 - zeros - shift + bias - 1) << (precision - 1)) + significand


class Model:
    def __init__(self, data):
        assert data[:5] == b"FPLM\1" and data[-4:] == struct.pack("<I", zlib.crc32(data[:-4]))
        reader = Reader(data[5:-4])
        self.kind, self.size = reader.read_uint(), reader.read_uint()
        self.n_features = reader.read_varint()
        self.group_ids = range(self.n_features) if self.n_features <= 8 else [0] * self.n_features
        self.dictionary, self.tags = [], []
        while not reader.is_at_end():
            self.tags.append(tag := reader.read_uint())
            section = Reader(reader.read_bytes(reader.read_varint()))
            if tag == 1:
                self.group_ids = section.read_byte_stream(self.n_features)
            elif tag == 2:
                self.alphabet = read_alphabet(section, self.kind, self.size)
                self.prediction = Prediction(section, self.n_features)
            elif tag == 3:
                self.dictionary = self.split_rows(self.read_block(section, section.read_varint()))
            assert tag >= 128 or section.is_at_end()

    def decode_block(self, block, row_count):
        """Returns the bytes of the block's rows."""
        reader = Reader(block)
        elements = self.read_block(reader, row_count)
        assert reader.is_at_end()
        return b"".join(element.to_bytes(self.size, "little") for element in elements)

    def split_rows(self, elements):
        return [elements[i : i + self.n_features] for i in range(0, len(elements), self.n_features)]

    def read_block(self, reader, row_count):
        match reader.read_uint():
            case 0:
                return [reader.read_uint(self.size) for _ in range(row_count * self.n_features)]
            case 1:
                return reader.read_column_body(row_count, self.kind, self.size, self.group_ids)
            case 2:
                return self.read_predicted(reader, row_count)
            case 3:
                return self.read_decimals(reader, row_count)
            case 4:
                return self.read_row_ranks(reader, row_count)
            case 5:
                return self.read_repeated_rows(reader, row_count)
        raise AssertionError("unknown block kind")

    def read_predicted(self, reader, row_count):
        elements = [self.alphabet[x] for x in self.prediction.read_symbols(reader, row_count)]
        count = reader.read_varint()
        indices = accumulate(reader.read_elements(count, 8))
        for index, element in zip(indices, reader.read_elements(count, self.size), strict=True):
            elements[index] = element
        return elements

    def read_decimals(self, reader, row_count):
        place_count = reader.read_uint()
        codes = reader.read_column_body(row_count, UNSIGNED, self.size, self.group_ids)
        corrections = map(unzigzag, reader.read_elements(len(codes), self.size))
        return [
            (approximate_decimal(code, place_count, self.size) + correction) % 256**self.size
            for code, correction in zip(codes, corrections, strict=True)
        ]

    def read_row_ranks(self, reader, row_count):
        counts = reader.read_elements(row_count)
        values = iter(reader.read_column_body(sum(counts), self.kind, self.size))
        row_values = [list(islice(values, count)) for count in counts]
        ranks = reader.read_elements(row_count * self.n_features)
        return [row_values[i // self.n_features][rank] for i, rank in enumerate(ranks)]

    def read_repeated_rows(self, reader, row_count):
        references = reader.read_column_body(row_count, UNSIGNED, 4)
        literals, rows = iter(self.split_rows(self.read_block(reader, references.count(0)))), []
        for reference in references:
            if reference == 0:
                rows.append(next(literals))
            elif reference <= len(self.dictionary):
                rows.append(self.dictionary[reference - 1])
            else:
                rows.append(rows[len(self.dictionary) - reference])
        return [element for row in rows for element in row]
