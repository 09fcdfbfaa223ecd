"""What earlier releases stored must open, to the same values, on every instruction set."""

import numpy as np
import pytest

import featpress as fp
from featpress.io.projected import ProjectedFile
from fuzz_targets import FIXTURES, read_fixture
from store_files import colmap_content, hdf5_content, write_colmap, write_hloc

EXPECTED = dict(np.load(FIXTURES / "expected-v1.npz"))


@pytest.mark.parametrize(
    "name", ["blob-v1-fine", "blob-v1-lanes", "blob-v1-root", "blob-v1-segments"]
)
def test_blobs(instruction_set, name):
    decoded = fp.DescriptorCodec.load(FIXTURES / "model-v1.fpm").decode(read_fixture(f"{name}.bin"))
    np.testing.assert_allclose(
        decoded[:: 1 + len(decoded) // 50], EXPECTED[name], rtol=1e-5, atol=1e-3
    )


@pytest.mark.parametrize(
    ("name", "codec"),
    [
        ("packet-v1", fp.DescriptorCodec.load(FIXTURES / "model-v1.fpm")),
        ("matches-v1", fp.DescriptorCodec.load(FIXTURES / "model-v1-matches.fpm")),
        ("opencv-sift-1", fp.DescriptorCodec.pretrained("opencv-sift-1")),
    ],
)
def test_packets(instruction_set, name, codec):
    query = codec.unpack_query(read_fixture(f"{name}.fpq"))
    np.testing.assert_allclose(
        np.c_[query.xy, query.sizes, query.angles, query.descriptors], EXPECTED[name], atol=1e-3
    )


def test_sketch_words_and_projected_vectors():
    sketch = fp.HistogramSketch.from_bytes(read_fixture("sketch-v1.bin"))
    np.testing.assert_allclose(sketch.value(), sketch.projection.matrix()[:, [3, 599]].sum(axis=1))
    words = fp.VisualWords.from_bytes(read_fixture("words-v1.bin"))
    assert words.levels == 1 and words.centers.tolist() == [[0, 1, 2], [3, 4, 5]]
    with ProjectedFile(FIXTURES / "projected-v1.npz") as file:
        ((Y, scale),) = file.chunks(10)
        result = fp.recover(file.settings.projection(), Y, True, True, scale=scale)
    np.testing.assert_array_equal(result.x, 7 * np.eye(2, 300))


@pytest.mark.parametrize("name", ["vectors-v1", "colmap-v1", "hloc-v1"])
def test_archives(instruction_set, name):
    with fp.Archive(FIXTURES / f"{name}.fpz") as archive:
        # A value halfway between two of the source's type may round either way.
        np.testing.assert_allclose(
            archive[:], EXPECTED[name], atol=1 if name == "colmap-v1" else 1e-3
        )


def test_archives_restore_their_other_content(in_tmp_path):
    write_colmap("made.db", rows=8)
    fp.decompress(FIXTURES / "colmap-v1.fpz", "restored.db")
    assert colmap_content("restored.db")[0] == colmap_content("made.db")[0]
    pytest.importorskip("h5py")
    write_hloc("made.h5", (9, 8, 0), 8)
    fp.decompress(FIXTURES / "hloc-v1.fpz", "restored.h5")
    made, restored = (
        {name: facts for name, facts in hdf5_content(path).items() if "descriptor" not in name}
        for path in ("made.h5", "restored.h5")
    )
    assert restored == made
