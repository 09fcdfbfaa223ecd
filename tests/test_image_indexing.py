"""ImageIndex from directories, stores and archives, and through the commands."""

import csv
import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pytest

import featpress as fp
from featpress.io.images import sift_features
from featpress.pipeline.image_indexing import build_image_index, extract_features
from image_samples import get_names, make_features, make_photo, make_view, map_points, rotate_photo
from store_files import write_colmap

cv2 = pytest.importorskip("cv2")

NAMES = ["a.png", "b\tc.png", "sub/é.png"]


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    directory = tmp_path_factory.mktemp("photos")
    (directory / "sub").mkdir()
    for seed, name in enumerate(NAMES):
        cv2.imwrite(directory / name, make_photo(seed))
    cv2.imwrite(directory / "blank.png", np.zeros((50, 50), np.uint8))
    (directory / "notes.txt").write_text("not an image")
    return directory


def test_commands_find_a_photo_and_its_packet(run, in_tmp_path, photos):
    assert "4 images" in run("index", photos, "index", "--features", "sift").stdout
    assert "exists" in run("index", photos, "index", "--features", "sift").stderr
    cv2.imwrite("query.png", rotate_photo(make_photo(1))[0])
    cv2.imwrite("other.png", make_photo(9))
    run("pack", "query.png", "query.fpq", "--budget", 512)
    for query, options in (("query.png", ["--images", photos]), ("query.fpq", [])):
        result = run("search", "index", query, "--picture", f"{query}.png", *options)
        ((query_name, name, inlier_count),) = csv.reader([result.stdout], delimiter="\t")
        assert (query_name, name) == (query, NAMES[1]) and int(inlier_count) >= 20
        blue, _, red = cv2.split(cv2.imread(f"{query}.png"))
        assert (red > blue).sum() > 5000

    result = run("search", "index", "other.png")
    assert (result.exit_code, result.stdout, result.stderr) == (0, "", "other.png: no match\n")
    for arguments, message in [
        (["query.png", "--picture", "matches.txt"], "image suffix"),
        (["query.png", "--picture", "query.png", "--overwrite"], "is the input"),
        ([photos / "notes.txt"], "notes.txt: "),
    ]:
        result = run("search", "index", *arguments)
        assert result.exit_code and message in result.stderr


def test_positions_of_a_large_image_are_in_its_own_pixels():
    small = make_photo(0)
    index = fp.ImageIndex.fit(sift_features(small)[1])
    index.add("large", *extract_features(cv2.resize(small, None, fx=8, fy=8)))
    (match,) = index.search(extract_features(small))
    center = np.array([[120, 100]])
    assert np.abs(map_points(center, match.homography) - (8 * center + 3.5)).max() < 4


def test_colmaps_own_sift_answers_an_opencv_packet(photos, tmp_path):
    pycolmap = pytest.importorskip("pycolmap")
    database = tmp_path / "database.db"
    options = pycolmap.FeatureExtractionOptions(num_threads=1)
    pycolmap.extract_features(database, photos, [*NAMES, "blank.png"], extraction_options=options)
    fp.compress(database, tmp_path / "database.fpz")
    codec = fp.DescriptorCodec.pretrained("opencv-sift-1")
    packet = codec.pack_query(*sift_features(rotate_photo(make_photo(2))[0]), 512)
    for source in (database, tmp_path / "database.fpz"):
        index = build_image_index(source)
        assert sorted(index.names) == sorted([*NAMES, "blank.png"])
        (match,) = index.search(codec.unpack_query(packet))
        assert match.name == NAMES[2] and match.inlier_count >= 20


@pytest.mark.parametrize("is_transposed", [True, False])
def test_hloc_file_and_its_archive(run, in_tmp_path, is_transposed):
    h5py = pytest.importorskip("h5py")
    images = {f"db/{count}.jpg": make_features(count, count, 64) for count in (0, 64, 200)}
    with h5py.File("features.h5", "w") as file:
        for name, (xy, rows) in images.items():
            file[f"{name}/keypoints"] = xy.astype("f2")
            file[f"{name}/descriptors"] = (rows.T if is_transposed else rows).astype("f2")
    fp.compress("features.h5", "features.fpz")
    for source in ("features.h5", "features.fpz"):
        assert run("index", source, "index", "--features", "stored", "--overwrite").exit_code == 0
        index = fp.ImageIndex.load("index")
        assert sorted(index.names) == sorted(images)
        for name in ("db/64.jpg", "db/200.jpg"):
            assert get_names(index.search(make_view(images[name]))) == [name]
    cv2.imwrite("query.png", make_photo(0))
    assert "another type of features" in run("search", "index", "query.png").stderr


def test_unsuitable_sources_name_the_cause(photos, tmp_path):
    (tmp_path / "empty").mkdir()
    shutil.copytree(photos, tmp_path / "corrupt")
    (tmp_path / "corrupt" / "a.png").write_bytes(b"\x89PNG")
    np.save(tmp_path / "rows.npy", np.eye(8))
    fp.compress(tmp_path / "rows.npy", tmp_path / "rows.fpz")
    write_colmap(tmp_path / "mixed.db", kinds=(0, 1, 1))
    write_colmap(tmp_path / "partial.db")
    with closing(sqlite3.connect(tmp_path / "partial.db")) as database, database:
        database.execute("DELETE FROM keypoints WHERE image_id = 1")
    for name, message in {
        "empty": "no image with local features",
        "corrupt": "a.png cannot be read",
        "rows.npy": "has no keypoints",
        "rows.fpz": "holds a plain matrix",
        "mixed.db": "mixes descriptor types",
        "partial.db": "'a.jpg' lacks a keypoint",
    }.items():
        with pytest.raises(ValueError, match=message):
            build_image_index(tmp_path / name)
