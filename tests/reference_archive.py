"""Version 2 archives decoded in plain Python, as docs/formats/archive.md defines them."""

import json
import lzma
import math
import struct
import zlib
from collections import Counter, defaultdict
from compression import zstd

import numpy as np

import reference_decoder
import reference_lossless
from reference_decoder import Reader, unfold

DTYPES = ["?", "u1", "u2", "u4", "u8", "i1", "i2", "i4", "i8", "f2", "f4", "f8"]
ZERO_ROW = -32768


def is_at_end(reader):
    return reader.tell() == len(reader.getbuffer())


def decode_matrix(block, dtype, row_count, width):
    """A lossless block whose model has no sections."""
    dtype = np.dtype(dtype)
    assert width < 128
    model = b"FPLM\1" + bytes([{"i": 1, "f": 2}.get(dtype.kind, 0), dtype.itemsize, width])
    model += struct.pack("<I", zlib.crc32(model))
    data = reference_lossless.Model(model).decode_block(block, row_count)
    return np.frombuffer(data, dtype).reshape(row_count, width)


def read_matrix(reader, dtype, row_count, width):
    return decode_matrix(reader.read(reader.varint()), dtype, row_count, width)


class Archive:
    def __init__(self, data):
        assert data[:12] == b"\x89FPZ\r\n\x1a\n\2\0\0\0"
        slot = next(
            data[start : start + 16]
            for start in (12, 32)
            if struct.pack("<I", zlib.crc32(data[start : start + 16])) == data[start + 16 :][:4]
        )
        records = []
        while any(slot):
            offset, size, crc = struct.unpack("<QII", slot)
            records.insert(0, record := data[offset : offset + size])
            assert zlib.crc32(record) == crc
            slot = record[:16]
        self.sections, self.flags_seen = defaultdict(list), 0
        for record in records:
            element_type, self.width, self.norm, size = struct.unpack_from("<BIdI", record, 16)
            self.manifest = json.loads(zlib.decompress(record[33 : 33 + size]))
            for section, *fields, length, crc, offset in struct.iter_unpack(
                "<BBHIIIQ", record[33 + size :]
            ):
                chunk = data[offset : offset + length]
                assert zlib.crc32(chunk) == crc
                self.sections[section].append((chunk, *fields))
        self.dtype = np.dtype(DTYPES[element_type])

    def read_rows(self):
        stored = np.concatenate([self.decode_block(*block) for block in self.sections[1]])
        if not self.sections[65]:
            return stored
        reader = Reader(self.sections[65][-1][0])
        mapped_count, end, parts = reader.varint(), 0, []
        while not is_at_end(reader):
            first = end + unfold(reader.varint())
            parts.append(stored[first : (end := first + reader.varint())])
        return np.concatenate([*parts, stored[mapped_count:]])

    def decode_block(self, block, codec, model_index, row_count):
        model = self.sections[0][model_index][0]
        if codec == 0:
            return self.decode_lossy_block(Reader(block), Reader(model), row_count)
        data = reference_lossless.Model(model).decode_block(block, row_count)
        return np.frombuffer(data, self.dtype).reshape(row_count, self.width)

    def decode_lossy_block(self, reader, model, row_count):
        assert model.read(4) == b"FPAM"
        tags = {}
        while tag := model.read(4):
            tags[tag] = model.read(model.varint())
        columns = np.frombuffer(tags.get(b"COLS", b""), "<u4")
        flags = reader.get("B")
        self.flags_seen |= flags
        has_norm, exponents = np.full(row_count, flags & 1 == 1), np.zeros(row_count)
        if flags & 2:
            bitmap = np.frombuffer(reader.read(math.ceil(row_count / 8)), "u1")
            has_norm = np.unpackbits(bitmap, count=row_count, bitorder="little") == 1
        if flags & 4:
            exponents = read_matrix(reader, "i2", row_count, 1).ravel()
        column_values = (
            read_matrix(reader, self.dtype, row_count, len(columns)) if len(columns) else 0
        )
        cells, cell_values = [], []
        if flags & 8:
            cells = read_matrix(reader, "u4", count := reader.varint(), 1).cumsum()
            cell_values = read_matrix(reader, self.dtype, count, 1).ravel()
        if flags & 16:
            reader.read(reader.varint())

        is_coded = exponents != ZERO_ROW
        coded = reference_decoder.decode_blob(reference_decoder.Model(tags[b"CODE"]), reader.read())
        coded[:, columns] = 0
        coded += np.frombuffer(tags.get(b"OFFS", bytes(8)), "<f8")
        rows = np.zeros((row_count, self.width))
        rows[is_coded] = coded * 2.0 ** (exponents[is_coded, None] / 4)
        for row in np.flatnonzero(has_norm & is_coded):
            rows[row] = rows[row].clip(0 if self.dtype.kind == "u" else None)
            rows[row] *= self.norm / np.linalg.norm(rows[row])
        if self.dtype.kind != "f":
            rows = np.rint(rows).clip(np.iinfo(self.dtype).min, np.iinfo(self.dtype).max)
        rows = rows.astype(self.dtype)
        rows[:, columns] = column_values
        rows.flat[cells] = cell_values
        return rows

    def read_stream(self, index):
        _, width, size = self.manifest["streams"][index]
        data = b"".join(unpack_chunk(chunk, width) for chunk, *_ in self.sections[2 + index])
        assert len(data) == size
        return data

    def read_images(self):
        """{name: (keypoints, descriptors)}"""
        reader, rows = Reader(self.sections[64][-1][0]), self.read_rows()
        images, name, end, stream_ends = {}, b"", 0, Counter()
        while not is_at_end(reader):
            name = name[: reader.get("B")] + reader.read(reader.varint())
            first = (end + reader.varint()) % 2**64
            end = first + reader.varint()
            keypoints, descriptors = (self.read_array(reader, stream_ends) for _ in range(2))
            images[name.decode()] = (
                keypoints,
                rows[first:end] if descriptors is None else descriptors,
            )
        return images

    def read_array(self, reader, stream_ends):
        if not (flags := reader.get("B")) & 1:
            return None
        stream = reader.get("B")
        offset = (stream_ends[stream] + reader.varint()) % 2**64
        dtype = np.dtype(DTYPES[reader.get("B")]).newbyteorder(">" if flags & 2 else "<")
        shape = reader.varints(reader.get("B"))
        values = np.frombuffer(self.read_stream(stream), dtype, math.prod(shape), offset)
        stream_ends[stream] = offset + values.nbytes
        return values.reshape(shape, order="F" if flags & 4 else "C")


def unpack_chunk(chunk, width):
    first_byte, method, reader = chunk[0], chunk[1], Reader(chunk[2:])
    if method == 2:
        columns, row_count = reader.varints(2)
        return decode_matrix(reader.read(), DTYPES[first_byte], row_count, columns).tobytes()
    filters = [{"id": lzma.FILTER_LZMA2, "dict_size": 4 << 20}]
    data = (
        lzma.decompress(chunk[2:], lzma.FORMAT_RAW, None, filters)
        if method
        else zstd.decompress(chunk[2:])
    )
    if first_byte == 0:
        return data
    records = np.frombuffer(data, "u1").reshape(width, -1).T.copy()
    if first_byte == 2:
        records.view("<u4")[:, 0] = records.view("<u4")[:, 0].cumsum()
    return records.tobytes()
