import numpy as np
import pytest

from featpress.io.images import list_images, read_image

cv2 = pytest.importorskip("cv2")
Image = pytest.importorskip("PIL.Image")

COLOUR = np.random.default_rng(0).integers(0, 256, (20, 30, 3), np.uint8)


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "P", "L", "LA", "1"])
def test_colour_becomes_luma(tmp_path, mode):
    picture = Image.fromarray(COLOUR).convert(mode)
    picture.save(tmp_path / "é 図.png")
    grey = read_image(tmp_path / "é 図.png")
    assert grey.dtype == np.uint8
    np.testing.assert_allclose(grey, np.asarray(picture.convert("L"), int), atol=1)


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp"])
def test_exif_orientation_is_applied(tmp_path, suffix):
    upright = np.zeros((32, 16), np.uint8)
    upright[:8, :8] = 200
    exif = Image.Exif()
    exif[0x0112] = 6  # To be turned clockwise.
    Image.fromarray(np.rot90(upright)).save(tmp_path / f"a.{suffix}", exif=exif)
    np.testing.assert_allclose(read_image(tmp_path / f"a.{suffix}"), upright.astype(int), atol=20)


@pytest.mark.parametrize(("dtype", "white"), [("u2", 65535), ("u2", 4095), ("f4", 1)])
def test_depth_is_kept_unless_eight_bits_are_asked_for(tmp_path, dtype, white):
    deep = (COLOUR[..., 0] * (white / 255)).astype(dtype)
    cv2.imwrite(tmp_path / "a.tif", deep)
    np.testing.assert_array_equal(read_image(tmp_path / "a.tif"), deep, strict=True)
    shallow = read_image(tmp_path / "a.tif", eight_bit=True)
    np.testing.assert_array_equal(shallow, COLOUR[..., 0], strict=True)


@pytest.mark.parametrize("suffix", [".jpg", ".tif", ".pgm"])
@pytest.mark.parametrize("share", [0, 0.8])
def test_a_cut_off_file_is_named(tmp_path, capfd, suffix, share):
    content = cv2.imencode(suffix, COLOUR[..., 0])[1].tobytes()
    path = tmp_path / f"cut{suffix}"
    path.write_bytes(content[: int(share * len(content))])
    with pytest.raises(ValueError, match=f"cut{suffix} cannot be read"):
        read_image(path)
    assert capfd.readouterr().err == ""


def test_listing_is_sorted_and_sets_strays_aside(tmp_path):
    pictures = ["a/10.png", "a/2.JPG", "a b/1.pgm", "x.avif", "y.jfif", "z.tiff"]
    strays = [".cache/1.png", "a/._2.JPG", "notes.txt"]
    for name in reversed(pictures + strays):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "a" / "loop").symlink_to(tmp_path)
    images, skipped = list_images(tmp_path)
    assert images == [tmp_path / name for name in pictures]
    assert skipped == [tmp_path / name for name in [".cache", "a/._2.JPG", "notes.txt"]]


@pytest.fixture
def write_tiff(tmp_path):
    """write_tiff(samples, **options) writes a file with tifffile and returns its path."""
    tifffile = pytest.importorskip("tifffile")
    pytest.importorskip("imagecodecs")

    def write_file(samples, **options):
        tifffile.imwrite(tmp_path / "a.tif", samples, **options)
        return tmp_path / "a.tif"

    return write_file


@pytest.mark.parametrize(("dtype", "white"), [("u1", 255), ("u2", 65535), ("f2", 1), ("f4", 1)])
@pytest.mark.parametrize(
    "options", [{}, {"compression": "zstd", "tile": (16, 16)}, {"byteorder": ">", "bigtiff": True}]
)
def test_tiff_samples_are_interpreted_by_their_tags(write_tiff, dtype, white, options):
    color = (COLOUR * (white / 255)).astype(dtype)
    luma, inks = color @ [0.299, 0.587, 0.114], np.dstack([white - color, 0 * color[..., 0]])
    for samples, tags, expected in (
        (color, {"photometric": "rgb"}, luma),
        (color.transpose(2, 0, 1), {"photometric": "rgb", "planarconfig": "separate"}, luma),
        (inks, {"photometric": "separated"}, luma),
        (white - color[..., 0], {"photometric": "miniswhite"}, color[..., 0]),
        (color[..., :2], {"photometric": "minisblack", "extrasamples": [2]}, color[..., 0]),
    ):
        pixels = read_image(write_tiff(samples, **tags, **options))
        np.testing.assert_allclose(
            pixels, expected, atol=max(white / 250, 0.001) if white != 65535 else 3
        )


@pytest.mark.parametrize(
    ("mode", "compression"),
    [("1", "group4"), ("P", "tiff_lzw"), ("RGBA", "packbits"), ("CMYK", "raw"), ("YCbCr", "jpeg")],
)
def test_tiff_agrees_with_pillow(tmp_path, write_tiff, mode, compression):
    Image.fromarray(COLOUR).convert(mode).save(tmp_path / "b.tif", compression=compression)
    with Image.open(tmp_path / "b.tif") as image:
        expected = np.asarray(image.convert("RGB").convert("L"), int)
    np.testing.assert_allclose(read_image(tmp_path / "b.tif"), expected, atol=2)


@pytest.mark.parametrize("suffix", ["avif", "tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_agrees_with_pillow(tmp_path, write_tiff, suffix, orientation):
    stored = Image.fromarray(np.arange(0, 240, 40, "u1").reshape(2, 3).repeat(8, 0).repeat(8, 1))
    stored.getexif()[0x0112] = orientation
    expected = np.asarray(pytest.importorskip("PIL.ImageOps").exif_transpose(stored), int)
    stored.save(tmp_path / f"b.{suffix}", exif=stored.getexif())
    np.testing.assert_allclose(read_image(tmp_path / f"b.{suffix}"), expected, atol=15)


def test_truncated_tiff_data_is_rejected(write_tiff):
    for options in ({}, {"compression": "zstd"}, {"compression": "lzw"}, {"tile": (16, 16)}):
        path = write_tiff(COLOUR, **options)
        path.write_bytes(path.read_bytes()[:-500])
        with pytest.raises(ValueError, match="cannot be read"):
            read_image(path)
