"""Image files, read as the grey picture that a viewer would show."""

import io
import os
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from featpress._extras import require
from featpress._files import check_not_lfs_pointer
from featpress.io.tiff import TIFF_SIGNATURES, decode_tiff
from featpress.query import as_keypoints

IMAGE_SUFFIXES = frozenset(
    {".avif", ".bmp", ".gif", ".jfif", ".jp2", ".jpe", ".jpeg", ".jpg", ".png", ".tif", ".tiff"}
    | {".pbm", ".pfm", ".pgm", ".pnm", ".ppm", ".ras", ".webp"}
)

# ITU-R BT.601 luma, in OpenCV's channel order: blue, green, red.
_LUMA = np.array([0.114, 0.587, 0.299])
_EXIF_ORIENTATION_TAG = 0x0112


def list_images(folder: str | os.PathLike[str]) -> tuple[list[Path], list[Path]]:
    """Return the image files under `folder`, and the other files that were passed over.

    Both lists are sorted by path, one component at a time, so the order is the same on every file
    system. An image is known by its suffix, in any letter case. Names that start with a dot are
    passed over: macOS leaves a `._photo.jpg` beside each photo, and tools keep thumbnails in hidden
    folders. Links are followed.
    """
    images: list[Path] = []
    skipped: list[Path] = []

    def visit(directory: Path, ancestors: frozenset[Path]) -> None:
        resolved = directory.resolve()
        if resolved in ancestors:
            return
        for path in sorted(directory.iterdir(), key=lambda entry: entry.name):
            if path.name.startswith("."):
                skipped.append(path)
            elif path.is_dir():
                visit(path, ancestors | {resolved})
            elif path.suffix.lower() in IMAGE_SUFFIXES:
                images.append(path)
            else:
                skipped.append(path)

    visit(Path(folder), frozenset())
    return images, skipped


def read_image(path: str | os.PathLike[str], *, eight_bit: bool = False) -> NDArray[Any]:
    """Return the picture as a grey (height, width) array, turned as its EXIF orientation says.

    The array keeps the file's depth (uint8, uint16 or float), unless `eight_bit` asks for uint8,
    which SIFT needs. Transparency is ignored, and a file of several frames gives its first. A file
    that cannot be decoded raises a ValueError that names it.
    """
    check_not_lfs_pointer(path)
    content = Path(path).read_bytes()
    try:
        image = _decode(content)
    except ModuleNotFoundError:
        raise
    except Exception as error:  # Each decoder has its own exception types for corrupt input.
        raise ValueError(
            f"{path} cannot be read: it is corrupt, over 2^30 pixels, or not an image"
        ) from error
    if image.ndim == 3:
        image = _to_grey(image)
    if image.dtype.kind == "f" and not np.isfinite(image).all():
        raise ValueError(f"{path} has pixels that are NaN or infinite")
    return _to_eight_bits(image) if eight_bit else image


def _decode(content: bytes) -> NDArray[Any]:
    """Upright gray or BGR pixels. The format is detected from `content`, not from a suffix."""
    # OpenCV misreads planar and min-is-white TIFF, and ignores AVIF's rotation and mirror boxes.
    if content.startswith(TIFF_SIGNATURES) and (decoded := decode_tiff(content)):
        pixels, orientation = decoded
        return _apply_orientation(pixels[..., ::-1] if pixels.ndim == 3 else pixels, orientation)
    if content[4:8] == b"ftyp":
        # Pillow reports those boxes as an EXIF orientation, but would decode only 8 bits.
        with require("PIL.Image").open(io.BytesIO(content), formats=["AVIF"]) as header:
            orientation = header.getexif().get(_EXIF_ORIENTATION_TAG, 1)
        pixels = _decode_with_opencv(content, require("cv2").IMREAD_IGNORE_ORIENTATION)
        return _apply_orientation(pixels, orientation)
    return _decode_with_opencv(content)


def _decode_with_opencv(content: bytes, flags: int = 0) -> NDArray[Any]:
    cv2 = require("cv2")
    flags |= cv2.IMREAD_ANYCOLOR | cv2.IMREAD_ANYDEPTH
    level = cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
    try:
        # imread would fill in the missing part of a truncated JPEG; imdecode rejects it.
        image: NDArray[Any] | None = cv2.imdecode(np.frombuffer(content, np.uint8), flags)
    finally:
        cv2.utils.logging.setLogLevel(level)
    if image is None:
        raise ValueError("OpenCV decoded no image")
    return image


def _apply_orientation(pixels: NDArray[Any], orientation: int) -> NDArray[Any]:
    """`pixels` as displayed under an EXIF `orientation` from 1 to 8."""
    if orientation in (5, 6, 7, 8):
        pixels = pixels.swapaxes(0, 1)
    if orientation in (2, 3, 6, 7):
        pixels = pixels[:, ::-1]
    if orientation in (3, 4, 7, 8):
        pixels = pixels[::-1]
    return np.ascontiguousarray(pixels)


def _to_grey(image: NDArray[Any]) -> NDArray[Any]:
    if image.dtype in (np.uint8, np.uint16, np.float32):
        cv2 = require("cv2")
        return np.asarray(cv2.cvtColor(image, cv2.COLOR_BGR2GRAY))
    return np.asarray(image @ _LUMA)


def _to_eight_bits(image: NDArray[Any]) -> NDArray[np.uint8]:
    if image.dtype == np.uint8:
        return image
    darkest, brightest = min(float(image.min()), 0.0), float(image.max())
    if image.dtype.kind == "u":
        # Cameras put 10 or 12 bits in a 16-bit file, which would be nearly black on the full scale.
        brightest = 2 ** max(8, int(brightest).bit_length()) - 1
    scale = 255 / max(brightest - darkest, 1.0)
    return np.asarray(np.rint((image.astype(np.float64) - darkest) * scale), np.uint8)


def sift_features(
    image: NDArray[Any], limit: int = 0
) -> tuple[NDArray[np.float32], NDArray[np.uint8]]:
    """OpenCV's SIFT on a grey uint8 image: rows of x, y, size, response and angle, and descriptors.

    A `limit` keeps about that many of the strongest.
    """
    keypoints, descriptors = require("cv2").SIFT.create(limit).detectAndCompute(image, None)
    return as_keypoints(keypoints), np.asarray(
        [] if descriptors is None else descriptors, np.uint8
    ).reshape(-1, 128)
