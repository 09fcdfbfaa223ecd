"""The first page of a TIFF file, with the meaning that its tags give to the samples."""

import io
import logging
from contextvars import ContextVar
from typing import Any, override

import numpy as np
from numpy.typing import NDArray

from featpress._extras import require

TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_MAX_PIXEL_COUNT = 1 << 30
# Pixels are allocated before decoding, so a size above this is checked against the file's size.
_MAX_UNCHECKED_BYTES = 1 << 28
_MAX_COMPRESSION_RATIO = 1 << 15  # That of Zstandard on constant data; deflate and LZW reach less.

_is_decoding = ContextVar("is_decoding", default=False)


class _DecodingErrorHandler(logging.Handler):
    """tifffile pads incomplete pixel data with zeros, and reports that only in its log."""

    @override
    def emit(self, record: logging.LogRecord) -> None:
        if _is_decoding.get():
            raise ValueError(record.getMessage())


logging.getLogger("tifffile").addHandler(_DecodingErrorHandler(logging.ERROR))


def decode_tiff(content: bytes) -> tuple[NDArray[Any], int] | None:
    """Return gray (height, width) or RGB (height, width, 3) pixels, and their EXIF orientation.

    The result is None for color spaces that tifffile does not convert: YCbCr, L*a*b* and LogLuv.
    """
    tifffile = require("tifffile")
    require("imagecodecs")
    with tifffile.TiffFile(io.BytesIO(content)) as file:
        page = file.pages.first
        color_space = tifffile.PHOTOMETRIC(page.photometric).name
        if color_space not in ("MINISBLACK", "MINISWHITE", "RGB", "PALETTE", "SEPARATED"):
            return None
        max_bytes = max(_MAX_UNCHECKED_BYTES, _MAX_COMPRESSION_RATIO * len(content))
        if page.imagelength * page.imagewidth > _MAX_PIXEL_COUNT or page.nbytes > max_bytes:
            raise ValueError(f"its shape is {page.shape}")
        # The axes are planar samples, depth, height, width and interleaved samples.
        with _is_decoding.set(True):
            planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]
        samples = np.moveaxis(planes, 0, -1).reshape(page.imagelength, page.imagewidth, -1)
        orientation = int(page.tags.valueof("Orientation", 1))
        if color_space == "PALETTE":
            return _apply_palette(samples[..., 0], page.colormap), orientation
        return _convert_samples(samples, color_space, page.bitspersample), orientation


def _apply_palette(indices: NDArray[Any], colormap: NDArray[Any]) -> NDArray[Any]:
    # The entries have 16 bits, but some writers store 8-bit values in them.
    palette = colormap >> 8 if colormap.max() > 255 else colormap
    return np.asarray(palette.T.astype(np.uint8).take(indices, axis=0))


def _convert_samples(samples: NDArray[Any], color_space: str, bit_count: int) -> NDArray[Any]:
    if samples.dtype.kind not in "biuf":
        raise ValueError(f"its samples are {samples.dtype}")
    if samples.dtype.kind == "f":
        samples, white = samples.astype(np.promote_types(samples.dtype, np.float32)), 1
    elif samples.dtype.kind == "i":
        white = -1  # The sum of the type's minimum and maximum, so inversion cannot overflow.
    elif bit_count < 8:
        samples, white = (samples * (255 / (2**bit_count - 1))).round().astype(np.uint8), 255
    else:
        white = 2**bit_count - 1
    match color_space:
        case "RGB":
            return samples[..., :3]
        case "SEPARATED":  # Cyan, magenta, yellow and black inks.
            colors = (white - samples[..., :3]) * (1 - samples[..., 3, None] / white)
            return np.asarray(colors if white == 1 else colors.round(), samples.dtype)
        case "MINISWHITE":
            return white - samples[..., 0]
        case _:
            return samples[..., 0]
