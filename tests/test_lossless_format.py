"""The bytes of lossless models and blocks: frozen fixtures, the second decoder, corrupt input."""

import struct
import zlib

import numpy as np
import pytest

import featpress as fp
import reference_lossless
from featpress._core import LosslessCodec
from lossless_rows import (
    COLUMNS,
    DECIMALS,
    PREDICTED,
    REPEATED_ROWS,
    ROW_RANKS,
    fit_codec,
    load_fixtures,
    make_cases,
    view_bytes,
)

CASES, FIXTURES = make_cases(), load_fixtures()
UINT8_PAIRS = bytes([0, 1, 2])  # The row format: unsigned, one byte, two columns.
UINT8_COLUMN = bytes([0, 1, 1])


def frame_model(payload):
    return (data := b"FPLM\1" + payload) + struct.pack("<I", zlib.crc32(data))


@pytest.mark.parametrize("name", FIXTURES)
def test_fixtures_decode_on_every_instruction_set(instruction_set, name):
    model, block, rows = FIXTURES[name]
    assert np.array_equal(LosslessCodec.from_bytes(model).decode(block, len(rows)), rows)


@pytest.mark.parametrize("name", FIXTURES)
def test_the_second_decoder_reads_the_fixtures(name):
    model, block, rows = FIXTURES[name]
    assert reference_lossless.Model(model).decode_block(block, len(rows)) == rows.tobytes()


def test_the_fixtures_cover_every_block_kind_and_section():
    assert {block[0] for _, block, _ in FIXTURES.values()} == set(range(6))
    models = [reference_lossless.Model(model) for model, _, _ in FIXTURES.values()]
    assert {tag for model in models for tag in model.tags} == {1, 2, 3}
    assert {model.prediction.has_maximum for model in models if 2 in model.tags} == {0, 1}
    escape_counts = [block[1] for _, block, _ in FIXTURES.values() if block[0] == PREDICTED]
    assert any(escape_counts)


@pytest.mark.parametrize("name", CASES)
def test_the_second_decoder_reads_new_blocks(name):
    sample, rows, expected_kind = CASES[name]
    codec = fit_codec(sample, 100 * len(sample))
    block = codec.encode(view_bytes(rows))
    assert block[0] == expected_kind
    assert (
        reference_lossless.Model(codec.to_bytes()).decode_block(block, len(rows)) == rows.tobytes()
    )


@pytest.mark.parametrize("name", FIXTURES)
def test_every_instruction_set_encodes_the_same_block(instruction_set, name):
    model, _, rows = FIXTURES[name]
    codec = LosslessCodec.from_bytes(model)
    block = codec.encode(rows)
    fp.set_instruction_set("baseline")
    assert codec.encode(rows) == block


@pytest.mark.parametrize("name", FIXTURES)
def test_truncated_and_extended_blocks_are_rejected(name):
    model, block, rows = FIXTURES[name]
    codec = LosslessCodec.from_bytes(model)
    for corrupt in [
        *(block[:size] for size in range(0, len(block), 41)),
        block[:-1],
        block + b"\0",
    ]:
        with pytest.raises(fp.FormatError):
            codec.decode(corrupt, len(rows))


def test_a_flipped_bit_in_a_predicted_block_is_detected():
    model, block, rows = FIXTURES["descriptors"]
    corrupt = bytearray(block)
    corrupt[len(block) // 2] ^= 64
    with pytest.raises(fp.FormatError):
        LosslessCodec.from_bytes(model).decode(bytes(corrupt), len(rows))


@pytest.mark.parametrize(
    ("block", "message"),
    [
        ([9], "kind 9"),
        ([PREDICTED], "kind 2"),
        ([DECIMALS], "only float32 and float64"),
        ([COLUMNS, 0, 4], "element stream flags"),
        ([COLUMNS, 0, 0, 4], "byte stream mode"),
        ([COLUMNS, 0, 0, 2, 0x81, 0x20], "sum to 4096"),
        ([COLUMNS, 0, 0, 2, 0x80, 0x20, 0, *[0] * 8], "state is below"),
        ([COLUMNS, 0, 0, 2, 0x80, 0x20, 0, *[9] * 8], "initial state"),
        ([COLUMNS, 0, 1, 1, 4], "bits past"),
        ([COLUMNS, 0, 2, 3], "dictionary of 3"),
        ([COLUMNS, 0, 2, 1, 1, 7, 1, 1, 1, 0], "dictionary index"),
        ([ROW_RANKS, 0, 1, 2, 1, 0], "more distinct values"),
        ([ROW_RANKS, 0, 1, 1, 1, 0, 0, 0, 1, 7, 0, 1, 1, 1, 0], "rank is out of range"),
        ([REPEATED_ROWS, 0, 0, 1, 1, 1, 0, 1, 0, 1, 0, 0], "before the first"),
        ([REPEATED_ROWS, 0, 1, 1, 0, REPEATED_ROWS], "kind 5"),
    ],
)
def test_a_corrupt_block_is_rejected_with_its_cause(block, message):
    with pytest.raises(fp.FormatError, match=message):
        LosslessCodec.from_bytes(frame_model(UINT8_COLUMN)).decode(bytes(block), 2)


@pytest.mark.parametrize(
    ("payload", "message"),
    [
        (bytes([4, 1, 2]), "not a valid row format"),
        (bytes([2, 1, 2]), "not a valid row format"),
        (bytes([0, 1, 0]), "n_features"),
        (UINT8_PAIRS + bytes([4, 0]), "upgrade featpress"),
        (UINT8_PAIRS + bytes([200, 0, 1, 2, 1, 0]), "out of order"),
        (UINT8_PAIRS + bytes([2, 1, 3]), "alphabet kind"),
        (bytes([0, 1, 128, 128, 1, 1, 2, 1, 0]), "16384 columns"),
        (bytes([0, 1, 16, 3, 6, *[255] * 5, 1]), "row dictionary"),
    ],
)
def test_a_corrupt_model_is_rejected_with_its_cause(payload, message):
    with pytest.raises(fp.FormatError, match=message):
        LosslessCodec.from_bytes(frame_model(payload))


def test_an_ignorable_section_is_skipped_and_kept():
    model = frame_model(UINT8_PAIRS + bytes([128, 3, 1, 2, 3]))
    codec = LosslessCodec.from_bytes(model)
    assert codec.decode(bytes([0, 5, 6]), 1).tolist() == [[5, 6]]
    assert codec.to_bytes() == model
