"""HDF5 files as sources: their layouts, the descriptor axis, and values in other files."""

from pathlib import Path

import numpy as np
import pytest

import featpress as fp
from featpress.io import read_vectors
from source_files import IDS, ROWS, assert_lossy, read_ids, run_round_trip
from store_files import hdf5_content

h5py = pytest.importorskip("h5py")
pytestmark = pytest.mark.usefixtures("in_tmp_path")

IMAGES = {"a.jpg": ROWS[:100], "square.jpg": ROWS[100:116], "c.jpg": ROWS[116:], "d.jpg": ROWS[:0]}


def write_file(name, datasets, **attributes):
    with h5py.File(name, "w") as file:
        file.update(datasets)
        file.attrs.update(attributes)


def assert_only_lossy(paths, source="x.h5", restored="y.h5"):
    expected, actual = hdf5_content(source), hdf5_content(restored)
    for path in paths:
        (*properties, values), (*expected_properties, expected_values) = (
            content.pop(path) for content in (actual, expected)
        )
        assert properties == expected_properties
        assert_lossy(values, expected_values)
    assert actual == expected


@pytest.mark.parametrize("evidence", ["keypoints", "one image's keypoints", "norms", "shapes"])
@pytest.mark.parametrize("is_transposed", [False, True])
def test_the_descriptor_axis_is_decided_once_per_file(is_transposed, evidence):
    images = {"square.jpg": IMAGES["square.jpg"]} if evidence == "norms" else IMAGES
    if evidence != "norms":
        images = {name: rows * (1 + rows[:, :1]) for name, rows in images.items()}
    with_keypoints = {"keypoints": images, "one image's keypoints": ["c.jpg"]}.get(evidence, ())
    write_file(
        "x.h5",
        {f"{name}/descriptors": rows.T if is_transposed else rows for name, rows in images.items()}
        | {f"{name}/keypoints": images[name][:, :2] for name in with_keypoints},
    )
    fp.compress("x.h5", "archive.fpz", 16)
    with fp.Archive("archive.fpz") as archive:
        for name, rows in images.items():
            assert archive.descriptors(name).shape == rows.shape
            np.testing.assert_allclose(archive.descriptors(name), rows, atol=0.1)


@pytest.mark.parametrize("shape", [(16, 16), (16, 40)])
def test_an_axis_that_the_file_does_not_settle_is_an_error(shape):
    values = np.random.default_rng(0).standard_normal(shape, "f4")
    write_file("x.h5", {"a/descriptors": values, "b/descriptors": values})
    with pytest.raises(ValueError, match=r"axis .* is ambiguous"):
        fp.compress("x.h5", "archive.fpz", 8)


def test_bit_strings_are_rows_and_come_back_exactly():
    bits = np.random.default_rng(0).integers(0, 256, (50, 32), "u1")
    write_file("x.h5", {"a/descriptors": bits.T, "a/keypoints": ROWS[:50, :2]})
    np.testing.assert_array_equal(run_round_trip("x.h5", "y.h5"), bits)
    assert hdf5_content("y.h5") == hdf5_content("x.h5")


@pytest.mark.parametrize("column", [None, "global_descriptor"])
def test_global_descriptors_are_coded(column):
    datasets = {f"{name}/global_descriptor": row for name, row in zip(IDS, ROWS[:60], strict=False)}
    local = {f"{IDS[0]}/descriptors": ROWS.T} if column else {}
    write_file("x.h5", datasets | local | {f"{IDS[0]}/image_size": [4, 3]})
    assert_lossy(run_round_trip("x.h5", "y.h5", 12, column=column), ROWS[:60])
    assert_only_lossy(datasets)
    with fp.Archive("archive.fpz") as archive:
        assert archive.locate([5])[0] == IDS[5]


@pytest.mark.parametrize(
    ("source", "names"),
    [("x.h5", ["a.jpg", "b/c.PNG"]), ("descriptors.h5", ["left", "right"]), ("x.h5", ["i1", "i2"])],
)
def test_one_dataset_per_image(source, names):
    write_file(source, dict(zip(names, (ROWS[:16], ROWS[16:]), strict=True)))
    assert_lossy(run_round_trip(source, "y.h5", 8), ROWS)
    assert_only_lossy(names, source)
    with fp.Archive("archive.fpz") as archive:
        assert archive.images == names
        assert_lossy(archive.descriptors(names[0]), ROWS[:16])


def test_any_matrix_is_found_or_selected():
    datasets = {"data/image": ROWS.astype(">f8"), "ids": IDS, "neighbors": np.ones((300, 3), "i4")}
    write_file("x.h5", datasets)
    assert read_ids("x.h5", "ids") == IDS
    assert_lossy(run_round_trip("x.h5", "y.h5", 8), ROWS)
    assert_only_lossy(["data/image"])
    write_file("x.h5", datasets | {"data/text": -ROWS})
    with pytest.raises(ValueError, match=r"'data/image', 'data/text'; .*--column"):
        read_vectors("x.h5")
    np.testing.assert_array_equal(read_vectors("x.h5", 3, 9, column="/data/text"), -ROWS[3:9])


def test_learn_is_coded_after_train_but_is_not_searched():
    write_file("x.h5", {"train": ROWS[:200], "learn": ROWS[200:], "test": ROWS[:9]})
    assert_lossy(run_round_trip("x.h5", "y.h5", 8), ROWS)
    assert_only_lossy(["train", "learn"])
    np.testing.assert_array_equal(read_vectors("x.h5"), ROWS[:200])
    run_round_trip("x.h5", "y.h5", 8, column="learn")
    assert_only_lossy(["learn"])


def write_virtual_file(name, dataset, sources):
    layout = h5py.VirtualLayout((100 * len(sources), 16), "f4")
    for index, source in enumerate(sources):
        layout[100 * index : 100 * (index + 1)] = h5py.VirtualSource(source, "x", (100, 16))
    with h5py.File(name, "a") as file:
        file.create_virtual_dataset(dataset, layout)


@pytest.mark.parametrize("fault", ["file", "dataset", "nested file"])
@pytest.mark.parametrize("dataset", ["train", "test"])
def test_a_missing_virtual_source_is_named(dataset, fault):
    Path("data").mkdir()
    write_file("data/x.h5", {"train": ROWS} if dataset == "test" else {})
    write_file("data/first.h5", {"x": ROWS[:100]})
    write_file("data/inner.h5", {"x": ROWS[100:200]})
    write_virtual_file("data/second.h5", "x", ["inner.h5"])
    write_virtual_file("data/x.h5", dataset, ["first.h5", "second.h5"])
    run_round_trip("data/x.h5", "y.h5", 8 if dataset == "test" else None)
    np.testing.assert_array_equal(read_vectors("y.h5", column=dataset), ROWS[:200])

    missing = "inner.h5" if fault == "nested file" else "second.h5"
    Path("data", missing).unlink()
    if fault == "dataset":
        write_file("data/second.h5", {"renamed": ROWS})
    with pytest.raises((OSError, fp.FormatError), match=missing):
        fp.compress("data/x.h5", "other.fpz", 8)


@pytest.mark.parametrize("fault", ["missing", "truncated"])
def test_incomplete_external_storage_is_named(fault):
    Path("values.raw").write_bytes(ROWS.tobytes())
    with h5py.File("x.h5", "w") as file:
        file.create_dataset("train", ROWS.shape, "f4", external="values.raw")
    np.testing.assert_array_equal(read_vectors("x.h5"), ROWS)
    with pytest.raises(ValueError, match="is the input"):
        fp.compress("x.h5", "values.raw", 8, overwrite=True)
    Path("values.raw").write_bytes(ROWS[:200].tobytes())
    if fault == "missing":
        Path("values.raw").unlink()
    with pytest.raises((OSError, fp.FormatError), match=rf"{fault} .*values\.raw"):
        fp.compress("x.h5", "archive.fpz", 8)
