"""What `featpress index` and `featpress search` do for an `ImageIndex`."""

import csv
import sys
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import click
import numpy as np
from numpy.typing import NDArray

from featpress._extras import require
from featpress._files import atomic_output, check_output
from featpress.cli import _common
from featpress.cli.unpack import read_packet
from featpress.image_index import ImageIndex, ImageMatch
from featpress.io.images import IMAGE_SUFFIXES, read_image
from featpress.pipeline.image_indexing import extract_features, index_features, open_features
from featpress.pipeline.models import load_model

_PANEL_SIDE = 640
_LINE_COLOR = (0, 220, 255)  # blue, green, red


def build_index(
    source: Path,
    output: Path,
    *,
    bytes_per_vector: int | None,
    seed: int,
    threads: int | None,
    overwrite: bool,
) -> None:
    """Index the local features of `source`, write the index to `output`, and print a summary."""
    with open_features(source) as opened, _common.stage_bars() as progress:
        check_output(output, overwrite=overwrite, sources=opened.files)
        code_size = 32 if bytes_per_vector is None else bytes_per_vector
        index = index_features(opened, code_size, seed, threads, progress)
    index.save(output, overwrite, sources=opened.files)
    size = output.stat().st_size
    click.echo(
        f"Wrote {click.format_filename(output)}: {len(index):,} images with "
        f"{index.feature_count:,} features in {_common.format_size(size)} "
        f"({size / index.feature_count:.1f} bytes per feature)"
    )


def search_index(
    index_path: Path,
    query_paths: Sequence[Path],
    *,
    k: int | None,
    model: str,
    picture_path: Path | None,
    image_directory: Path | None,
    threads: int | None,
    overwrite: bool,
) -> None:
    """Print the matches of each packet or photo as tab-separated query, name and inlier count.

    `model` is the packets' codec. `picture_path` gets the best match of the only query, drawn over
    its image in `image_directory` if that is given.
    """
    sources = [index_path, *query_paths]
    if picture_path:
        if len(query_paths) != 1:
            raise ValueError(f"--picture needs exactly one query, got {len(query_paths)}")
        if not require("cv2").haveImageWriter(f"picture{picture_path.suffix}"):
            raise ValueError(f"--picture {picture_path} must end in an image suffix, such as .jpg")
        check_output(picture_path, overwrite=overwrite, sources=sources)
    index = ImageIndex.load(index_path)
    get_codec = cache(lambda: load_model(model))
    table = csv.writer(sys.stdout, delimiter="\t", lineterminator="\n")
    for path in query_paths:
        is_photo = path.suffix.lower() in IMAGE_SUFFIXES
        photo = read_image(path, eight_bit=True) if is_photo else None
        query = read_packet(path, get_codec()) if photo is None else extract_features(photo)
        try:
            matches = index.search(query, 5 if k is None else k, threads=threads)
        except ValueError as error:
            raise ValueError(
                f"{path} has another type of features than {index_path}: {error}"
            ) from None
        query_name = click.format_filename(path)
        table.writerows(
            (query_name, click.format_filename(match.name), match.inlier_count) for match in matches
        )
        if not matches:
            click.echo(f"{query_name}: no match", err=True)
        elif picture_path:
            image = None
            if image_directory:
                sources.append(image_directory / matches[0].name)
                image = read_image(sources[-1], eight_bit=True)
            picture = _draw_match(matches[0], photo, image)
            with atomic_output(picture_path, overwrite=overwrite, sources=sources) as partial:
                partial.write_bytes(require("cv2").imencode(picture_path.suffix, picture)[1])


def _draw_match(
    match: ImageMatch, photo: NDArray[np.uint8] | None, image: NDArray[np.uint8] | None
) -> NDArray[np.uint8]:
    """A BGR picture of the query beside the indexed image, with a line for each inlier."""
    cv2 = require("cv2")
    picture = np.full((_PANEL_SIDE, 2 * _PANEL_SIDE, 3), 48, np.uint8)
    endpoints, height = [], 1
    for left, pixels, xy in ((0, photo, match.query_xy), (_PANEL_SIDE, image, match.image_xy)):
        size = xy.max(axis=0).clip(1) * 1.1 if pixels is None else np.array(pixels.shape[::-1])
        scale = _PANEL_SIDE / size.max()
        panel_width, panel_height = np.rint(size * scale).clip(1).astype(int).tolist()
        if pixels is not None:
            panel = cv2.resize(pixels, (panel_width, panel_height), interpolation=cv2.INTER_AREA)
            picture[:panel_height, left : left + panel_width] = panel[..., None]
        endpoints.append(np.rint(xy * scale + (left, 0)).astype(int).tolist())
        height = max(height, panel_height)
    for start, end in zip(*endpoints, strict=True):
        cv2.line(picture, start, end, _LINE_COLOR, lineType=cv2.LINE_AA)
        for point in (start, end):
            cv2.circle(picture, point, 3, _LINE_COLOR, lineType=cv2.LINE_AA)
    return picture[:height]
