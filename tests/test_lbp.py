import pickle
import warnings

import numpy as np
import pytest

import featpress as fp
from array_forms import FORMS
from exact_lbp import exact_patterns

MAPPINGS = ["default", "ror", "uniform", "nri_uniform"]
IMAGE = np.random.default_rng(0).integers(0, 256, (41, 53), np.uint8)


@pytest.mark.parametrize(
    ("points", "radius"), [(8, 1), (1, 1), (4, 0.5), (8, 2), (12, 1.5), (16, 2), (24, 3)]
)
@pytest.mark.parametrize(
    ("dtype", "levels"), [("u1", 256), ("u1", 3), ("u2", 65536), ("u2", 3), ("f4", 3), ("f8", 256)]
)
def test_codes_are_exact_even_at_ties(instruction_set, points, radius, dtype, levels):
    image = np.random.default_rng(points).integers(0, levels, (70, 131)).astype(dtype)
    np.testing.assert_array_equal(
        fp.LBP(points, radius).codes(image), exact_patterns(image, points, radius)
    )


@pytest.mark.parametrize("mapping", MAPPINGS)
@pytest.mark.parametrize(("points", "radius"), [(8, 1), (5, 1), (16, 2), (24, 3)])
def test_mappings_are_scikit_images(instruction_set, mapping, points, radius):
    feature = pytest.importorskip("skimage.feature")
    image = np.random.default_rng(0).random((60, 60)).cumsum(axis=0) % 7
    with warnings.catch_warnings(action="ignore"):
        expected = feature.local_binary_pattern(image, points, radius, mapping)
    lbp = fp.LBP(points, radius, mapping)
    np.testing.assert_array_equal(lbp.codes(image), expected[radius:-radius, radius:-radius])


@pytest.mark.parametrize(
    ("mapping", "code", "bins"),
    [("default", 120, 256), ("ror", 15, 256), ("uniform", 4, 10), ("nri_uniform", 30, 59)],
)
def test_a_known_code_and_a_length_that_content_does_not_change(mapping, code, bins):
    lbp = fp.LBP(mapping=mapping)
    assert lbp.codes([[6, 5, 2], [7, 6, 1], [9, 8, 7]]).tolist() == [[code]]
    assert lbp.histogram(np.zeros((9, 9))).shape == (bins,)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_a_constant_float_image_sets_every_bit(instruction_set, dtype):
    assert (fp.LBP().codes(np.full((20, 20), 23 / 255, dtype)) == 255).all()


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"grid": (3, 4)},
        {"grid": (19, 16), "sqrt": True},
        {"grid": (2, 3), "normalize": True},
        {"points": 16, "radius": 2, "grid": (2, 2), "normalize": True, "sqrt": True},
        {"points": 20, "radius": 3},
    ],
)
def test_histograms_count_each_cell_and_project_is_their_projection(instruction_set, options):
    lbp = fp.LBP(**options)
    codes, (rows, cols) = lbp.codes(IMAGE), options.get("grid", (1, 1))
    cells = [
        np.bincount(cell.ravel(), minlength=lbp.n_bins)
        / (cell.size if options.get("normalize") else 1)
        for band in np.split(codes, np.arange(1, rows) * len(codes) // rows)
        for cell in np.split(band, np.arange(1, cols) * codes.shape[1] // cols, axis=1)
    ]
    expected = np.concatenate(cells) ** (0.5 if options.get("sqrt") else 1)
    np.testing.assert_allclose(lbp.histogram(IMAGE), expected, rtol=1e-6)
    p = fp.OrthoProjection(lbp.n_features, 60)
    np.testing.assert_allclose(
        lbp.project(IMAGE, p), p.transform(expected), atol=1e-6 * np.linalg.norm(expected)
    )


def test_stacks_lists_and_threads():
    lbp, p = pickle.loads(pickle.dumps(fp.LBP(grid=(2, 2)))), fp.OrthoProjection(1024, 50)
    stack = np.random.default_rng(0).integers(0, 256, (40, 200, 200), np.uint8)
    single = [lbp.project(image, p) for image in stack]
    np.testing.assert_array_equal(lbp.project(stack, p, threads=3), single)
    np.testing.assert_array_equal(
        lbp.project([stack[0], IMAGE, stack[1] + 0.0], p)[::2], single[:2]
    )
    assert lbp.project([], p).shape == (0, 50)


@pytest.mark.parametrize("form", FORMS)
def test_images_as_people_make_them(form):
    lbp = fp.LBP(8, 2)
    np.testing.assert_array_equal(
        lbp.histogram(FORMS[form](IMAGE.astype("f4"))), lbp.histogram(IMAGE)
    )


@pytest.mark.parametrize(
    "shifted", [IMAGE.astype(np.int64) - 2**60, (IMAGE.astype(int) - 128).astype(np.int8)]
)
def test_adding_a_constant_changes_nothing(shifted):
    np.testing.assert_array_equal(fp.LBP().codes(shifted), fp.LBP().codes(IMAGE))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fp.LBP(32), "1 to 24"),
        (lambda: fp.LBP(radius=0), "radius"),
        (lambda: fp.LBP(mapping="var"), "mapping"),
        (lambda: fp.LBP(grid=3), "grid"),
        (lambda: fp.LBP().histogram([IMAGE, np.ones((2, 9))]), "image 1 has 2 rows"),
        (lambda: fp.LBP().histogram(np.ones((20, 20, 3))), "grayscale"),
        (lambda: fp.LBP().histogram(np.full((2, 9, 9), [[[0]], [[np.nan]]])), "image 1"),
        (lambda: fp.LBP().project(IMAGE, fp.OrthoProjection(255, 3)), "255"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_stack_may_have_one_channel():
    stack = np.stack([IMAGE, IMAGE[::-1]])
    np.testing.assert_array_equal(fp.LBP().histogram(stack[..., None]), fp.LBP().histogram(stack))


@pytest.mark.parametrize("dtype", ["i8", ">i8", "u8"])
def test_an_image_does_not_depend_on_the_rest_of_its_stack(dtype):
    stack = np.stack([IMAGE, IMAGE.astype("i8") + 2**60]).astype(dtype)
    np.testing.assert_array_equal(fp.LBP().histogram(stack), [fp.LBP().histogram(IMAGE)] * 2)


def test_nested_list_is_read_as_an_array_is():
    color = np.random.default_rng(0).integers(0, 256, (20, 30, 3))
    for rows in (color.tolist(), list(color)):
        with pytest.raises(ValueError, match="convert color"):
            fp.LBP().histogram(rows)
    expected = fp.LBP().histogram(color[..., 0])
    np.testing.assert_array_equal(fp.LBP().histogram(color[..., :1].tolist()), expected)
