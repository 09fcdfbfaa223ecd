"""Version 2 models open to frozen values, and their sections follow docs/formats/codec.md."""

import zlib
from pathlib import Path

import numpy as np
import pytest

import featpress as fp
import reference_decoder
from fuzz_targets import read_fixture

FIXTURES = Path(__file__).parent / "fixtures"
NAMES = ["clusters", "low-rank", "ordered"]


def write_model(sections):
    """`sections` holds (tag, content) pairs, each shorter than 16,384 bytes."""
    data = b"FPDC\2" + b"".join(
        tag + bytes([len(content) & 127 | 128, len(content) >> 7]) + content
        for tag, content in sections
    )
    return data + zlib.crc32(data).to_bytes(4, "little")


@pytest.fixture
def sections():
    return reference_decoder.read_sections(read_fixture("model-v2-ordered.fpm")[5:-4])


@pytest.mark.parametrize("name", NAMES)
def test_fixtures_decode_to_frozen_values_in_both_decoders(instruction_set, name):
    model, blob = read_fixture(f"model-v2-{name}.fpm"), read_fixture(f"model-v2-{name}.blob")
    expected = np.load(FIXTURES / "expected-model-v2.npz")[name]
    np.testing.assert_allclose(
        fp.DescriptorCodec.from_bytes(model).decode(blob), expected, atol=1e-3
    )
    reference = reference_decoder.decode_blob(reference_decoder.Model(model), blob)
    np.testing.assert_allclose(reference, expected, atol=0.02)


@pytest.mark.parametrize("name", ["model-v1.fpm", "model-v1-matches.fpm", "model-v2-clusters.fpm"])
def test_saving_preserves_the_version_and_identity(name):
    data = read_fixture(name)
    codec = fp.DescriptorCodec.from_bytes(data)
    assert codec.to_bytes() == data and codec.identity == reference_decoder.Model(data).identity


def test_ancillary_sections_are_skipped(sections):
    original = fp.DescriptorCodec.from_bytes(write_model(sections.items()))
    extended = fp.DescriptorCodec.from_bytes(
        write_model([(b"note", b"first"), *sections.items(), (b"last", b"")])
    )
    rows = np.eye(3, original.n_features)
    np.testing.assert_array_equal(
        *(c.decode(c.encode(rows, step=0.1)) for c in (original, extended))
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda sections: sections | {b"NEXT": b""}, "unknown section"),
        (lambda sections: dict(reversed(sections.items())), "no HEAD section"),
        (lambda sections: sections | {b"CENT": sections[b"CENT"] + b"\0"}, "follow its end"),
        (lambda sections: sections | {b"BASE": sections[b"BASE"][:-1]}, "needs"),
        (lambda sections: sections | {b"BASE": sections[b"BASE"][:-4] + bytes(4)}, "order of axes"),
        (lambda sections: sections | {b"BASE": b"\x7f" + sections[b"BASE"][1:]}, "127 axes"),
        (lambda sections: sections | {b"HEAD": b"\xff\xff\xff\x7f\1\1\0"}, "dimensions"),
    ],
)
def test_invalid_sections_are_rejected(sections, change, message):
    with pytest.raises(fp.FormatError, match=message):
        fp.DescriptorCodec.from_bytes(write_model(change(sections).items()))
