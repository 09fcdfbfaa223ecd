import numpy as np
import pytest

import featpress as fp
import reference_decoder
from samples import sift_like, squared_error

RNG = np.random.default_rng(0)
ROWS = sift_like(2000, seed=1)
KEYPOINTS = RNG.uniform((-3, 0, 2, 0.01, 0), (640, 480, 40, 0.1, 360), (2000, 5)).astype("f4")


@pytest.fixture(scope="module")
def codec():
    return fp.DescriptorCodec.fit(sift_like(3000))


@pytest.mark.parametrize("budget", [40, 100, 512, 1024, 4096, 16_384])
def test_a_packet_fills_its_budget_with_features_that_come_back(instruction_set, codec, budget):
    packet, rows = codec.pack_query(KEYPOINTS[:, :4], ROWS, budget, return_rows=True)
    query = codec.unpack_query(packet)
    assert 0.98 * budget - 4 <= len(packet) <= budget
    assert len(set(rows)) == len(query) > 0 and query.sizes is query.angles is None
    assert np.linalg.norm(query.xy - KEYPOINTS[rows, :2], axis=1).max() <= 2
    assert squared_error(query.descriptors, ROWS[rows]) < 0.6 * ROWS.var(axis=0).sum()


def test_no_budget_is_ever_exceeded(codec):
    for budget in range(28, 300):
        assert len(codec.pack_query(KEYPOINTS[:20], ROWS[:20], budget)) <= budget


def test_strong_central_features_go_first_or_else_earlier_ones(codec):
    keypoints = KEYPOINTS.copy()
    keypoints[:, 2:4] = 3, 1
    keypoints[-10:, 3] = 100
    rows = np.sort(codec.pack_query(keypoints, ROWS, 512, return_rows=True)[1])
    assert rows[-10] == 1990 and np.abs(keypoints[rows[:-10], :2] - (320, 240)).max() < 80
    rows = codec.pack_query(keypoints[:, :2], ROWS, 512, return_rows=True)[1]
    assert set(rows) == set(range(len(rows)))


@pytest.mark.parametrize("precision", [0.02, 0.5, 1.3, 10])
def test_precision_sizes_and_angles_in_the_documented_format(codec, precision):
    packet, rows = codec.pack_query(
        KEYPOINTS, ROWS, 2000, precision=precision, sizes=True, angles=True, return_rows=True
    )
    query, sent = codec.unpack_query(packet), KEYPOINTS[rows]
    assert precision / 2 < np.linalg.norm(query.xy - sent[:, :2], axis=1).max() <= precision
    np.testing.assert_allclose(query.sizes, sent[:, 2], rtol=0.091)
    assert np.abs((query.angles - sent[:, 4] + 180) % 360 - 180).max() < 5.7
    for name, values in reference_decoder.decode_packet(
        reference_decoder.Model(codec.to_bytes()), packet
    ).items():
        np.testing.assert_allclose(getattr(query, name), values, atol=0.03)


def test_order_costs_nothing(codec):
    packet = codec.pack_query(KEYPOINTS, ROWS, 1024)
    assert codec.pack_query(KEYPOINTS[::-1], ROWS[::-1], 1024) == packet


@pytest.mark.parametrize("nothing", [((), None), ([], []), (KEYPOINTS[:0], ROWS[:0])])
def test_no_features_is_a_valid_packet(codec, nothing):
    query = codec.unpack_query(codec.pack_query(*nothing, budget=10))
    assert query.xy.shape == (0, 2) and query.descriptors.shape == (0, 128)


def test_corruption_and_other_models_raise(codec):
    packet = codec.pack_query(KEYPOINTS, ROWS, 100)
    for i in range(len(packet)):
        for corrupt in (packet[:i], packet[:i] + bytes([packet[i] ^ 1 << i % 8]) + packet[i + 1 :]):
            with pytest.raises(fp.FormatError):
                codec.unpack_query(corrupt)
    with pytest.raises(fp.FormatError, match="another model"):
        fp.DescriptorCodec.pretrained("opencv-sift-1").unpack_query(packet)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"budget": 3}, "at least 6"),
        ({"budget": 12}, r"one feature needs a budget of \d+"),
        ({"descriptors": ROWS[1:]}, "one row for each"),
        ({"keypoints": KEYPOINTS * np.nan}, "row 0"),
        ({"keypoints": KEYPOINTS * 1e9}, "too far"),
        ({"keypoints": KEYPOINTS[:, :4], "angles": True}, "columns"),
        ({"keypoints": np.ma.masked_less(KEYPOINTS, 0)}, "masked"),
        ({"precision": 0}, "precision"),
    ],
)
def test_invalid_arguments_are_rejected(codec, changes, message):
    with pytest.raises(ValueError, match=message):
        codec.pack_query(**{"keypoints": KEYPOINTS, "descriptors": ROWS, "budget": 512} | changes)


def test_a_photo_is_found_again_through_the_shipped_model(run, tmp_path, monkeypatch):
    cv2, photo = pytest.importorskip("cv2"), pytest.importorskip("skimage.data").camera()
    monkeypatch.chdir(tmp_path)
    cv2.imwrite("turned.png", np.rot90(photo))
    assert (
        run("pack", "turned.png", "--budget", 512).exit_code
        == run("unpack", "turned.png.fpq").exit_code
        == 0
    )
    query, (keypoints, rows) = (
        np.load("turned.png.fpq.npz"),
        cv2.SIFT.create().detectAndCompute(photo, None),
    )
    pairs = fp.match(query["descriptors"], rows)
    x, y = cv2.KeyPoint.convert(keypoints)[pairs[:, 1]].T
    assert (np.linalg.norm(query["xy"][pairs[:, 0]] - np.c_[y, 511 - x], axis=1) < 3).sum() > 20

    codec = fp.DescriptorCodec.pretrained("opencv-sift-1")
    table = [(*point.pt, point.size, point.response) for point in keypoints]
    assert codec.pack_query(keypoints, rows, 700) == codec.pack_query(table, rows, 700)
