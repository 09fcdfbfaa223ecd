import pickle
import re

import numpy as np
import pytest

import featpress as fp
import reference_decoder
from array_forms import FORMS
from samples import clustered, sift_like, squared_error

TRAIN, TEST = clustered(6000, 48), clustered(3000, 48, seed=1)


@pytest.fixture(scope="module")
def codec():
    return fp.DescriptorCodec.fit(TRAIN)


@pytest.fixture(scope="module", params=["error", "precise-matches"])
def sift_codec(request):
    # Squares are skewed enough for a model for matching to compand them.
    return fp.DescriptorCodec.fit(sift_like(3000) ** 2.0 / 200, goal=request.param)


def round_trip(codec, rows, *rate, **step):
    return codec.decode(codec.encode(rows, *rate, **step))


def gaussian_bound(bits):
    """The least error of any code for one of the test rows' Gaussians, by reverse water-filling."""
    variances, levels = np.geomspace(4, 0.2, 48) ** 2, np.geomspace(20, 1e-7, 4000)[:, None]
    rates = np.log2(np.maximum(variances / levels, 1)).sum(axis=1) / 2
    return np.interp(bits, rates, np.minimum(variances, levels).sum(axis=1))


@pytest.mark.parametrize("rate", [2, 6, 12, 24, 48])
def test_error_on_a_gaussian_is_near_the_bound(instruction_set, rate):
    train, test = clustered(6000, 48, clusters=1), clustered(8000, 48, seed=1, clusters=1)
    error = squared_error(
        round_trip(fp.DescriptorCodec.fit(train, n_transforms=1), test, rate), test
    )
    assert 1 < error / gaussian_bound(8 * rate) < 10**0.12  # A scalar quantizer loses 1.5 dB.


@pytest.mark.parametrize("width", [13, 128, 131, 300])
def test_every_instruction_set_finds_the_right_cluster(instruction_set, width):
    # Values of one magnitude, in line with their mean, give the largest integer sums.
    rng = np.random.default_rng(width)
    means = rng.choice([-1.0, 1.0], (2, width))
    rows = np.tile([*means, *-means], (250, 1)) + 0.05 * rng.standard_normal((1000, width))
    codec = fp.DescriptorCodec.fit(rows, n_transforms=4)
    assert squared_error(round_trip(codec, rows, 1 + width / 4), rows) < 0.15 * 0.05**2 * width


@pytest.mark.parametrize("count", [1000, 20_000])
@pytest.mark.parametrize("bits", [0.25, 0.3, 0.5, 1, 3, 8])
@pytest.mark.parametrize("width", [32, 48])
def test_the_size_limit_is_met_and_filled(width, bits, count):
    codec, rows = fp.DescriptorCodec.fit(clustered(6000, width)), clustered(count, width, seed=2)
    rows[: count // 3] *= 1.5
    rate = bits * width / 8
    assert 0.98 * rate * count <= len(codec.encode(rows, rate)) <= rate * count


@pytest.mark.parametrize("count", [1, 2, 7, 63, 64, 65])
def test_few_rows_fit_or_the_error_gives_the_smallest_size(codec, count):
    with pytest.raises(ValueError, match=r"smallest blob is \d+ bytes.*step") as raised:
        codec.encode(TEST[:count], 0.1)
    smallest = int(re.search(r"is (\d+) bytes", str(raised.value))[1])
    assert smallest <= 24 + count // 4
    for size in (smallest, smallest + 1, smallest + 9, 40 * count):
        blob = codec.encode(TEST[:count], (size + 0.01) / count)
        assert len(blob) <= size and codec.decode(blob).shape == (count, 48)


def test_no_rows(codec):
    assert round_trip(codec, TEST[:0], 8).shape == round_trip(codec, [], step=1).shape == (0, 48)


@pytest.mark.parametrize("count", [500, 20_000])
def test_step_for_fits_its_sample(codec, count):
    rows = clustered(count, 48, seed=3)
    assert 0.99 * 12 * count <= len(codec.encode(rows, step=codec.step_for(rows, 12))) <= 12 * count


@pytest.mark.parametrize("step", [0.003, 0.3, 3])
def test_atypical_rows_stay_near_the_step(instruction_set, codec, step):
    rows = TEST[:200].copy()
    rows[0], rows[1], rows[2], rows[3, 5], rows[4] = 0, 300 * rows[1], -50, 999, 1e5 * step
    rows[5:53] = np.eye(48) * 40
    errors = round_trip(codec, rows, step=step) - rows
    assert np.sqrt(np.square(errors).mean(axis=1)).max() < 0.6 * step


def test_a_spike_in_a_constant_column_is_kept():
    rows = np.c_[TRAIN, np.full(len(TRAIN), 1000.125, "f4")]
    codec = fp.DescriptorCodec.fit(rows)
    rows[7, -1] += 30
    assert np.abs(round_trip(codec, rows, step=1) - rows)[:, -1].max() < 1.5


@pytest.mark.parametrize("scale", [1e-25, 1e-4, 1e6, 1e25])
def test_any_scale_works_as_well(codec, scale):
    scaled = fp.DescriptorCodec.fit(TRAIN * scale)
    error = squared_error(round_trip(scaled, TEST * scale, 12).astype(float) / scale, TEST)
    assert error == pytest.approx(squared_error(round_trip(codec, TEST, 12), TEST), rel=0.06)


def test_rows_on_another_scale_than_the_models_still_fill_the_size_limit(codec):
    rows = TEST * 1e12
    assert squared_error(round_trip(codec, rows, 24), rows) < 0.02 * squared_error(0 * rows, rows)


@pytest.mark.parametrize("refine", [True, False])
@pytest.mark.parametrize(
    ("count", "width"), [(1, 16), (5, 127), (100, 256), (300, 1), (300, 2), (2000, 17), (600, 513)]
)
def test_any_shape_gives_a_working_model(count, width, refine):
    codec, rows = (
        fp.DescriptorCodec.fit(clustered(count, width), refine=refine),
        clustered(80, width, 1),
    )
    assert np.sqrt(squared_error(round_trip(codec, rows, step=0.2), rows) / width) < 0.1


@pytest.mark.parametrize(
    "rows",
    [np.zeros((500, 8)), np.full((500, 8), 7.5), np.tile(TRAIN[:3], (3000, 1))],
    ids=["zeros", "constant", "tied"],
)
def test_rows_that_hardly_vary(rows):
    codec = fp.DescriptorCodec.fit(rows)
    np.testing.assert_allclose(round_trip(codec, rows, 8), rows, atol=2e-3)


def test_an_outlier_row_is_excluded_from_the_fit(codec):
    fitted = fp.DescriptorCodec.fit(np.r_[TRAIN, np.full((1, 48), -1e9)])
    assert fitted.to_bytes() == codec.to_bytes()


def test_the_papers_merge_beats_one_transform_and_refinement_beats_it():
    settings = [
        {"n_transforms": 1},
        {"height": 6, "n_transforms": 8, "refine": False},
        {"height": 6, "n_transforms": 8},
    ]
    codecs = [fp.DescriptorCodec.fit(TRAIN, **options) for options in settings]
    assert [codec.n_transforms for codec in codecs] == [1, 8, 8]
    one, merged, refined = (squared_error(round_trip(codec, TEST, 12), TEST) for codec in codecs)
    assert one > merged > refined


@pytest.mark.parametrize("form", FORMS)
def test_arrays_as_people_make_them(sift_codec, form):
    rows = sift_like(100, seed=1).astype("f4")
    assert sift_codec.encode(FORMS[form](rows), 20) == sift_codec.encode(rows, 20)


def test_bytes_decode_within_their_range(sift_codec):
    decoded = round_trip(sift_codec, np.r_[sift_like(500, seed=1), np.full((1, 128), 255, "u1")], 8)
    assert decoded.min() >= 0 and decoded.max() == 255


def test_a_huge_step_gives_the_mean(sift_codec):
    rows = sift_like(500, seed=1)
    assert squared_error(round_trip(sift_codec, rows, step=1e9), rows) < squared_error(0, rows)


def test_goals_trade_error_for_matches_between_coded_images():
    cv2, data = pytest.importorskip("cv2"), pytest.importorskip("skimage.data")

    def features(image):
        keypoints, rows = cv2.SIFT.create().detectAndCompute(image, None)
        return cv2.KeyPoint.convert(keypoints), rows

    train = np.concatenate([features(load())[1] for load in (data.camera, data.grass, data.moon)])
    warp = np.array([[0.6, 0.25, 0], [-0.1, 0.9, 50]])
    xy, rows = features(data.gravel())
    moved, others = features(cv2.warpAffine(data.gravel(), warp, (512, 512)))
    errors, right = {}, {}
    for goal in ("error", "matches", "precise-matches"):
        codec = fp.DescriptorCodec.fit(train, goal=goal)
        decoded = round_trip(codec, rows, 12)
        first, second = fp.match(decoded, round_trip(codec, others, 12)).T
        hits = np.linalg.norm(xy[first] @ warp[:, :2].T + warp[:, 2] - moved[second], axis=1) < 3
        errors[goal], right[goal] = squared_error(decoded, rows), hits.sum()
    assert errors["error"] < errors["matches"] < errors["precise-matches"]
    assert right["error"] < right["precise-matches"] < right["matches"]


def test_threads_change_no_bit_and_pickles_are_the_model(codec):
    rows = clustered(30_000, 48, seed=4)
    assert (
        fp.DescriptorCodec.fit(TRAIN, threads=1).to_bytes()
        == fp.DescriptorCodec.fit(TRAIN, threads=3).to_bytes()
    )
    blob = codec.encode(rows, 9, threads=1)
    assert pickle.loads(pickle.dumps(codec)).encode(rows, 9, threads=3) == blob
    whole, row_indices = codec.decode(blob, threads=3), [29_999, 5, 5, 8000]
    np.testing.assert_array_equal(codec.decode(bytearray(blob), threads=1), whole)
    np.testing.assert_array_equal(codec.decode(blob, rows=row_indices), whole[row_indices])


@pytest.mark.parametrize(
    ("count", "step"),
    [(1, 20), (40, 3), (131, 9), (200, 0.02), (700, 30), (2100, 120), (8300, 900)],
)
def test_decode_matches_the_reference_decoder(instruction_set, sift_codec, count, step):
    rows = sift_like(count, seed=5).astype("f4")
    rows[3:5] = np.eye(2, 128)[: len(rows[3:5])] * 250
    blob = sift_codec.encode(rows, step=step)
    model = reference_decoder.Model(sift_codec.to_bytes())
    assert model.gains.any() == (model.bend > 0)
    expected = reference_decoder.decode_blob(model, blob, round_coefficients=True)
    tolerance = 0.1 if model.bend else 0.03  # The compander amplifies errors of large values.
    np.testing.assert_allclose(sift_codec.decode(blob), expected, atol=tolerance)


def test_every_bit_flip_and_truncation_of_a_blob_raises(codec):
    blob = codec.encode(TEST[:10], 12)
    flips = [
        blob[:i] + bytes([blob[i] ^ 1 << bit]) + blob[i + 1 :]
        for i in range(len(blob))
        for bit in range(8)
    ]
    for corrupt in flips + [blob[:i] for i in range(len(blob))] + [blob + b"\0"]:
        with pytest.raises(fp.FormatError):
            codec.decode(corrupt)
    with pytest.raises(fp.FormatError, match="another model"):
        fp.DescriptorCodec.fit(TEST).decode(blob)


def test_a_saved_model_is_replaced_only_when_asked(codec, tmp_path):
    codec.save(tmp_path / "model")
    assert fp.DescriptorCodec.load(tmp_path / "model").to_bytes() == codec.to_bytes()
    with pytest.raises(FileExistsError):
        codec.save(tmp_path / "model")
    (tmp_path / "other").write_text("text")
    with pytest.raises(fp.FormatError, match="other: not a featpress model"):
        fp.DescriptorCodec.load(tmp_path / "other")


@pytest.mark.parametrize("bad", [np.nan, -np.inf, 1e30])
@pytest.mark.parametrize("row", [0, 312, 19_999])
def test_values_that_cannot_be_coded_name_their_row(instruction_set, codec, row, bad):
    rows = clustered(20_000, 48)
    rows[row, 47] = bad
    for rate in ({"bytes_per_vector": 12}, {"step": 1}):
        with pytest.raises(ValueError, match=rf"row {row}\b"):
            codec.encode(rows, **rate)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda codec: codec.encode(TEST), "either"),
        (lambda codec: codec.encode(TEST, 8, step=1), "either"),
        (lambda codec: codec.encode(TEST, -1), "positive"),
        (lambda codec: codec.encode(TEST, step=np.nan), "positive"),
        (lambda codec: codec.encode(TEST[:, 1:], 8), "48"),
        (lambda codec: codec.decode(codec.encode(TEST, 8), rows=[3000]), "row 3000"),
        (lambda codec: codec.encode(np.eye(48)[:2] * [[1], [1e300]], 8), "float32 in row 1"),
        (lambda codec: codec.fit(TEST[:0]), "at least one row"),
        (lambda codec: codec.fit(np.ones((2, 5000))), "4096"),
        (lambda codec: codec.fit(TEST, goal="speed"), "precise-matches"),
        (lambda codec: codec.fit(TEST, height=13), "height 12"),
        (lambda codec: codec.fit([[1, 2], [np.nan, 1]]), "row 1"),
        (lambda codec: codec.pretrained("../x"), "opencv-sift-1"),
    ],
)
def test_invalid_arguments_are_rejected(codec, call, message):
    with pytest.raises(ValueError, match=message):
        call(codec)
