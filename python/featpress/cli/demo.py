"""`featpress demo`."""

import time
from collections.abc import Callable
from typing import Any

import click
import numpy as np
from numpy.typing import NDArray

import featpress as fp
from featpress._extras import require
from featpress.cli._common import echo_table, format_size, show_progress
from featpress.io.images import sift_features

# All are inside scikit-image's wheel; its other pictures are downloads.
_TEXTURES = ("brick", "grass", "gravel", "camera", "moon", "astronaut")
_TRAINING = (
    *_TEXTURES,
    "coins",
    "coffee",
    "chelsea",
    "rocket",
    "page",
    "text",
    "hubble_deep_field",
)
_TILE = 32


@click.command()
def command() -> None:
    """Project, code and search features of scikit-image's sample images."""
    require("skimage")
    click.echo(f"featpress {fp.__version__}, {fp.instruction_set()} kernels, one thread")
    _show_projection()
    _show_codec()


def _to_gray(picture: NDArray[Any]) -> NDArray[Any]:
    cv2 = require("cv2")
    return np.asarray(cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY)) if picture.ndim == 3 else picture


def _picture(name: str) -> NDArray[Any]:
    return _to_gray(getattr(require("skimage.data"), name)())


def _timed[**P, R](call: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> tuple[R, float]:
    """A call's result, and its median seconds in five runs."""
    seconds = []
    for _ in range(5):
        start = time.perf_counter()
        result = call(*args, **kwargs)
        seconds.append(time.perf_counter() - start)
    return result, float(np.median(seconds))


def _show_projection() -> None:
    pictures = np.array([_picture(name) for name in _TEXTURES])
    across = pictures.shape[1] // _TILE
    tiles = pictures.reshape(-1, _TILE, across, _TILE).swapaxes(1, 2).reshape(-1, _TILE, _TILE)
    labels = np.arange(len(tiles)) // across**2
    lbp = fp.LBP(sqrt=True)
    click.echo(
        f"\nNo training: which of {len(pictures)} pictures is each of {len(tiles):,} tiles from?"
    )
    table = [["LBP features", "Size", "1-NN accuracy", "Pixels per second"]]

    def add(name: str, features: NDArray[Any], seconds: float) -> None:
        nearest = fp.nearest(features[::2], features[1::2])[1][:, 0]
        accuracy = np.mean(labels[1::2][nearest] == labels[::2])
        table.append(
            [
                name,
                format_size(features.nbytes),
                f"{accuracy:.1%}",
                f"{tiles.size / seconds / 1e6:,.0f} M",
            ]
        )

    add("all 256 bins", *_timed(lbp.histogram, tiles, threads=1))
    for components in (80, 32):
        projection = fp.OrthoProjection(lbp.n_features, components)
        add(f"projected to {components}", *_timed(lbp.project, tiles, projection, threads=1))
    echo_table(table)

    counter = fp.LBP(grid=(24, 24))
    patch = pictures[3, 100:226, 180:306]
    counts = counter.histogram(patch)
    components = fp.components_needed(counts.size, int(np.count_nonzero(counts)), nonnegative=True)
    projection = fp.OrthoProjection(counts.size, components)
    result = fp.recover(
        projection, counter.project(patch, projection), nonnegative=True, integer=True, threads=1
    )
    click.echo(
        f"Recovery: {np.count_nonzero(result.x == counts):,} of {counts.size:,} counts come back "
        f"exactly from {components:,} numbers."
    )


def _show_codec() -> None:
    parts = []
    with show_progress("Finding SIFT features", len(_TRAINING), "pictures") as advance:
        for name in _TRAINING:
            parts.append(sift_features(_picture(name))[1])
            advance(1)
    training = np.concatenate(parts)
    codec = fp.DescriptorCodec.fit(training, threads=1)
    left, right, _ = require("skimage.data").stereo_motorcycle()
    (keypoints, rows), (_, others) = sift_features(_to_gray(left)), sift_features(_to_gray(right))
    before = set(map(tuple, fp.match(rows, others)))
    click.echo(
        f"\nLearned: {len(rows):,} SIFT descriptors of a new picture, with {codec.n_transforms} "
        f"transforms fitted on {len(training):,}"
    )
    table = [
        ["Bytes per row", "Size", "Error", "Matches kept", "Encode", "Decode"],
        ["128 (raw)", format_size(rows.nbytes), "", "", "", ""],
    ]
    for rate in (64, 32, 16, 8):
        blob, encoding = _timed(codec.encode, rows, rate, threads=1)
        decoded, decoding = _timed(codec.decode, blob, threads=1)
        error = np.linalg.norm(decoded - rows) / np.linalg.norm(rows)
        kept = len(before.intersection(map(tuple, fp.match(decoded, others)))) / len(before)
        speeds = (f"{seconds / len(rows) * 1e6:.2f} µs" for seconds in (encoding, decoding))
        table.append([str(rate), format_size(len(blob)), f"{error:.1%}", f"{kept:.1%}", *speeds])
    echo_table(table)

    packet = codec.pack_query(keypoints, rows, 1024)
    query = codec.unpack_query(packet)
    found = len(fp.match(query.descriptors, others))
    click.echo(
        f"Query: {len(query)} features in {len(packet):,} bytes, of which {found} match a second "
        f"view."
    )
    _show_search(training, rows)


def _show_search(rows: NDArray[Any], queries: NDArray[Any]) -> None:
    click.echo(
        f"\nSearch: the 10 nearest of {len(rows):,} descriptors, for {len(queries):,} queries"
    )
    expected_ids = fp.nearest(queries, rows, 10)[1]
    table = [["Bytes per row", "Whole index", "Recall", "Query"]]
    for size in (64, 32):
        index = fp.Index.fit(rows, size, threads=1)
        index.add(rows, threads=1)
        (_, ids), seconds = _timed(index.search, queries, threads=1)
        recall = (expected_ids[:, :, None] == ids[:, None, :]).any(axis=2).mean()
        speed = f"{seconds / len(queries) * 1e6:.0f} µs"
        table.append([str(size), format_size(index.nbytes), f"{recall:.1%}", speed])
    echo_table(table)
