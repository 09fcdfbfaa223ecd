import pickle
import struct
import threading
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import featpress as fp
from featpress.io.images import sift_features
from image_samples import (
    HOMOGRAPHY,
    build_index,
    get_names,
    make_features,
    make_photo,
    make_view,
    map_points,
    rotate_photo,
)

cv2 = pytest.importorskip("cv2")

IMAGES = {f"{seed}.jpg": make_features(seed) for seed in range(12)}
VIEW = make_view(IMAGES["3.jpg"])


@pytest.fixture(scope="module")
def stored():
    return build_index(IMAGES).to_bytes()


@pytest.fixture
def index(stored):
    return fp.ImageIndex.from_bytes(stored)


def test_search_recovers_the_planted_homography(index):
    (match,) = index.search(VIEW)
    assert (match.name, match.inlier_count) == ("3.jpg", 60)
    corners = np.array([[0, 0], [500, 0], [0, 400], [500, 400]])
    errors = map_points(corners, match.homography) - map_points(corners, HOMOGRAPHY)
    assert np.abs(errors).max() < 1.5
    assert np.abs(map_points(match.query_xy, HOMOGRAPHY) - match.image_xy).max() < 2
    assert get_names(index.search(VIEW, min_score=match.score)) == ["3.jpg"]
    assert index.search(VIEW, min_score=match.score * 1.01) == []


@pytest.mark.parametrize(("scale", "shift"), [(1e-3, 0), (30, -5000), (1, 1e5)])
def test_positions_may_have_any_unit_and_origin(index, scale, shift):
    xy, rows = IMAGES["3.jpg"]
    index.add("3.jpg", xy * scale + shift, rows)
    (match,) = index.search(VIEW)
    assert match.inlier_count == 60
    expected = map_points(match.query_xy, HOMOGRAPHY) * scale + shift
    assert np.abs(map_points(match.query_xy, match.homography) - expected).max() < scale


def test_an_oblique_view_scores_like_a_frontal_one(index):
    xy, rows = (values[:30] for values in IMAGES["3.jpg"])
    (frontal,), (oblique,) = (index.search((xy * (scale, 1), rows)) for scale in (1, 0.7))
    assert oblique.inlier_count == 30 and oblique.score > 0.8 * frontal.score


def test_queries_without_an_answer_are_rejected(index):
    queries = [make_features(seed, count) for seed in range(100, 150) for count in (60, 600)]
    assert sum(bool(index.search(query)) for query in queries) <= 2


def test_equal_descriptors_in_another_arrangement_are_rejected(index):
    xy, rows = IMAGES["3.jpg"]
    assert index.search((xy[::-1], rows)) == []
    assert index.search((xy * 0, rows)) == []
    index.add("3.jpg", xy * 0, rows)
    assert index.search((xy, rows)) == []


def test_results_are_ordered_and_limited_by_k(index):
    xy, rows = IMAGES["3.jpg"]
    for count in (20, 40):
        index.add(f"first {count}", xy[:count], rows[:count])
    assert get_names(index.search(VIEW)) == ["3.jpg", "first 40", "first 20"]
    assert get_names(index.search(VIEW, k=1)) == ["3.jpg"]


def test_many_copies_of_an_image_are_found(index):
    copies = {f"copy {number}" for number in range(20)}
    for name in copies:
        index.add(name, *IMAGES["3.jpg"])
    assert set(get_names(index.search(VIEW, k=100))) == copies | {"3.jpg"}
    found = get_names(index.search(VIEW))
    assert found and set(found) <= copies | {"3.jpg"}


def test_add_replaces_and_remove_deletes(index):
    index.add("3.jpg", *make_features(50, 100))
    assert (len(index), index.feature_count, index.names[-1]) == (12, 2300, "3.jpg")
    assert index.search(VIEW) == []
    assert get_names(index.search(make_view(make_features(50, 100)))) == ["3.jpg"]
    assert index.remove("3.jpg") == 1
    assert index.remove(["3.jpg", "4.jpg", "4.jpg", "5.jpg"]) == 2
    assert "4.jpg" not in index and "6.jpg" in index
    assert index.search(make_view(IMAGES["4.jpg"])) == []
    assert index.remove(index.names) == 9
    assert index.feature_count == 0 and index.search(VIEW) == []
    assert len(fp.ImageIndex.from_bytes(index.to_bytes())) == 0


def test_images_and_queries_may_have_few_features(index):
    index.add("blank", (), None)
    index.add("one point", np.ones((9, 2)), make_features(60, 9)[1])
    assert (len(index), index.feature_count) == (14, 2404)
    assert index.search(((), None)) == []
    assert index.search((VIEW[0][:3], VIEW[1][:3])) == []


XY, ROWS = make_features(70, 10)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((3, XY, ROWS), "name must be a str"),
        (("x" * 70_000, XY, ROWS), "at most 65,535 bytes"),
        (("3.jpg", XY[:9], ROWS), "9 keypoints but 10 descriptors"),
        (("3.jpg", XY[:, :1], ROWS), "columns x and y"),
        (("3.jpg", XY, ROWS[:, :8]), r"shape \(rows, 32\)"),
        (("3.jpg", XY * np.nan, ROWS), "keypoints has NaN or infinity in row 0"),
        (("3.jpg", XY, np.r_[ROWS[:9], ROWS[9:] * np.inf]), "descriptors has NaN .* row 9"),
    ],
)
def test_invalid_add_leaves_the_index_unchanged(index, stored, arguments, message):
    with pytest.raises(ValueError, match=message):
        index.add(*arguments)
    assert index.to_bytes() == stored


def test_interrupted_add_is_rolled_back(index, monkeypatch):
    add_rows = fp.Index.add

    def add_then_interrupt(*arguments, **options):
        add_rows(*arguments, **options)
        raise KeyboardInterrupt

    monkeypatch.setattr(fp.Index, "add", add_then_interrupt)
    with pytest.raises(KeyboardInterrupt):
        index.add("3.jpg", XY, ROWS)
    loaded = fp.ImageIndex.from_bytes(index.to_bytes())
    assert loaded.feature_count == 2400 and get_names(loaded.search(VIEW)) == ["3.jpg"]


def test_invalid_search_and_fit_name_the_cause(index):
    with pytest.raises(ValueError, match=r"unpack_query.* got bytes"):
        index.search(b"a packet")
    with pytest.raises(ValueError, match="k must be at least 1"):
        index.search(VIEW, k=0)
    with pytest.raises(ValueError, match="must not be empty"):
        fp.ImageIndex.fit(np.empty((0, 128)))
    orb_rows = cv2.ORB.create(500).detectAndCompute(make_photo(0), None)[1]
    with pytest.raises(ValueError, match="packed bit strings"):
        fp.ImageIndex.fit(orb_rows)
    assert fp.ImageIndex.fit(np.unpackbits(orb_rows, axis=1)).n_features == 256


def test_save_load_and_pickle_keep_the_results(index, tmp_path):
    name = "é\t\udcff/'.jpg"
    index.add(name, *IMAGES["3.jpg"])
    index.remove("3.jpg")
    (expected,) = index.search(VIEW)
    index.save(tmp_path / "index")
    with pytest.raises(FileExistsError):
        index.save(tmp_path / "index")
    for copy in (fp.ImageIndex.load(tmp_path / "index"), pickle.loads(pickle.dumps(index))):
        (match,) = copy.search(VIEW)
        assert (copy.names, match.name, match.score) == (index.names, name, expected.score)
        assert np.array_equal(match.homography, expected.homography)
        copy.add("new", XY, ROWS)
        assert copy.feature_count == index.feature_count + 10


def test_load_rejects_another_kind_of_file_without_reading_it(tmp_path):
    with (tmp_path / "rows.fbin").open("wb") as file:
        file.truncate(2**40)  # A sparse file, which takes no disk space.
    with pytest.raises(fp.FormatError, match=r"rows\.fbin: not a featpress image index"):
        fp.ImageIndex.load(tmp_path / "rows.fbin")


def test_corrupt_files_raise_format_error(stored):
    for size in (0, 3, 10, 40, 300, len(stored) - 1):
        with pytest.raises(fp.FormatError):
            fp.ImageIndex.from_bytes(stored[:size])
    for offset in [*range(300), len(stored) // 2]:
        corrupt = bytearray(stored)
        corrupt[offset] ^= 1
        with pytest.raises(fp.FormatError):
            fp.ImageIndex.from_bytes(corrupt)
    table = struct.pack("<4sBBbI", b"FPII", 1, 0, 0, 0)
    without_images = table + struct.pack("<I", zlib.crc32(table)) + stored[stored.index(b"FPIX") :]
    with pytest.raises(fp.FormatError, match="belong to no image"):
        fp.ImageIndex.from_bytes(without_images)


def test_searches_beside_a_writer_see_each_image_once(index):
    is_done = threading.Event()

    def write():
        while not is_done.is_set():
            index.add("3.jpg", *IMAGES["3.jpg"])
            index.remove("4.jpg")
            index.add("4.jpg", *IMAGES["4.jpg"])

    with ThreadPoolExecutor(4) as pool:
        writer = pool.submit(write)
        try:
            results = list(pool.map(index.search, [VIEW] * 60))
            copies = [pickle.loads(pickle.dumps(index)) for _ in range(5)]
        finally:
            is_done.set()
        writer.result()
    results += [copy.search(VIEW) for copy in copies]
    assert [get_names(matches) for matches in results] == [["3.jpg"]] * 65


def test_file_takes_at_most_40_bytes_per_feature():
    index = build_index({str(seed): make_features(seed, 500, 128) for seed in range(24)}, 32)
    assert len(index.to_bytes()) <= 40 * index.feature_count


def convert_to_root_sift(rows):
    return np.sqrt(rows / rows.sum(axis=1, keepdims=True))


def reverse_bins(rows):
    return rows.reshape(-1, 16, 8)[..., [0, 7, 6, 5, 4, 3, 2, 1]].reshape(-1, 128)


@pytest.fixture(scope="module")
def sift_images():
    return {str(seed): sift_features(make_photo(seed)) for seed in range(4)}


@pytest.mark.parametrize("convert", [np.asarray, convert_to_root_sift, reverse_bins])
def test_a_packet_finds_its_image_in_any_extractors_sift(sift_images, convert):
    index = build_index({name: (xy, convert(rows)) for name, (xy, rows) in sift_images.items()})
    photo, homography = rotate_photo(make_photo(2))
    codec = fp.DescriptorCodec.pretrained("opencv-sift-1")
    keypoints, rows = cv2.SIFT.create().detectAndCompute(photo, None)
    packet = codec.unpack_query(codec.pack_query(keypoints, rows, 1024))
    for query in (packet, (keypoints, rows), (keypoints, convert(rows))):
        (match,) = index.search(query)
        assert match.name == "2" and match.inlier_count >= 40
        expected = map_points(match.query_xy, homography)
        assert np.abs(map_points(match.query_xy, match.homography) - expected).max() < 2


def test_sift_and_signed_descriptors_are_not_mixed(sift_images):
    signed = make_features(0, 200, 128)
    with pytest.raises(ValueError, match="the index holds SIFT"):
        build_index(sift_images).search(signed)
    with pytest.raises(ValueError, match="the index holds signed ones"):
        build_index({"signed": signed}).search(sift_images["0"])
