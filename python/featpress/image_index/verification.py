"""From each query feature's nearest neighbors to verified images: votes, RANSAC and a score."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from featpress._extras import require
from featpress.image_index.feature_ids import GRID_SIZE, IMAGE_SHIFT, IndexedImage, decode_cells

# A neighbor's weight is its margin over the neighbor of this rank, which is taken to be wrong.
NEIGHBOR_COUNT = 6

_BASE_VOTE = 0.1  # Many copies of one image leave each other no margin.
_MIN_CANDIDATE_COUNT = 5
_MIN_INLIER_COUNT = 4
_MIN_HOMOGRAPHY_INLIER_COUNT = 8
_MAX_SCORED_PAIR_COUNT = 96
_TOLERANCE = 0.03 * GRID_SIZE  # in cells; wide, because a similarity ignores perspective

# Calibrated on photos whose reference is absent; see docs/images.md.
_WEIGHT_FACTOR = 1.5
_THRESHOLD_AT_64_FEATURES = 3.3
_THRESHOLD_EXPONENT = 0.5

type Points = NDArray[np.float32]


class _Fit(NamedTuple):
    transform: NDArray[np.float64]
    evidence: float


@dataclass(frozen=True, eq=False)
class ImageMatch:
    """An indexed image that a query shows.

    Attributes:
        name: The image's name.
        inlier_count: The number of matched positions that `homography` explains.
        homography: (3, 3), from the query's pixels to the image's. With fewer than 8 inliers it is
            affine.
        score: The evidence for the match, as a multiple of the calibrated threshold.
        query_xy: (inlier_count, 2) positions of the inliers in the query.
        image_xy: (inlier_count, 2) positions of the inliers in the image.
    """

    name: str
    inlier_count: int
    homography: NDArray[np.float64]
    score: float
    query_xy: Points
    image_xy: Points

    def __repr__(self) -> str:
        return f"<ImageMatch {self.name!r}: {self.inlier_count} inliers, score {self.score:.1f}>"


def find_matches(
    xy: Points,
    distances: NDArray[Any],
    ids: NDArray[np.int64],
    images: Mapping[int, IndexedImage],
    k: int,
    min_score: float,
) -> list[ImageMatch]:
    """The best `k` images whose score is at least `min_score`, by descending inlier count.

    Args:
        xy: (N, 2) positions of the query's features.
        distances: (N, neighbors) squared distances to their neighbors, ascending.
        ids: (N, neighbors) feature ids of those neighbors.
        images: The images by number.
        k: The maximum number of results.
        min_score: As for `ImageIndex.search`.
    """
    if not ids.size:
        return []
    baselines = np.maximum(distances[:, :NEIGHBOR_COUNT][:, -1:], np.finfo(np.float32).tiny)
    weights = (1 - distances / baselines).clip(0, 1).ravel()
    threshold = _THRESHOLD_AT_64_FEATURES * (max(len(xy), 64) / 64) ** _THRESHOLD_EXPONENT
    matches = []
    for image, pairs in _select_candidates(ids, weights, images, max(k, _MIN_CANDIDATE_COUNT)):
        pairs = pairs[(-weights[pairs]).argsort(stable=True)]
        source, target = xy[pairs // ids.shape[1]], decode_cells(ids.ravel()[pairs])
        distinct = _find_distinct_pairs(source, target)
        source, target = source[distinct], target[distinct]
        best = slice(_MAX_SCORED_PAIR_COUNT)
        fitted = _fit_transform(source[best], target[best], weights[pairs[distinct[best]]])
        if fitted and (score := fitted.evidence / threshold) >= min_score:
            matches.append(_refine_match(image, source, target, fitted.transform, score))
    # While an image is being replaced, the index holds both versions.
    best_by_name: dict[str, ImageMatch] = {}
    for match in sorted(matches, key=lambda match: (-match.inlier_count, -match.score)):
        best_by_name.setdefault(match.name, match)
    return list(best_by_name.values())[:k]


def _select_candidates(
    ids: NDArray[np.int64], weights: NDArray[Any], images: Mapping[int, IndexedImage], count: int
) -> Iterator[tuple[IndexedImage, NDArray[np.intp]]]:
    """The `count` images with the most votes, each with the flat indices of its votes in `ids`."""
    # A query feature votes once per image, with its nearest neighbor there.
    keys = np.sort((ids.ravel() >> IMAGE_SHIFT) * ids.size + np.arange(ids.size))
    voters = keys // ids.shape[1]
    numbers, pairs = np.divmod(keys[_mark_run_starts(voters)], ids.size)
    starts = np.flatnonzero(_mark_run_starts(numbers))
    ends = np.append(starts[1:], len(pairs))
    votes = np.add.reduceat(weights[pairs] + _BASE_VOTE, starts)
    eligible = np.flatnonzero(ends - starts >= _MIN_INLIER_COUNT)
    shortlist = eligible[(-votes[eligible]).argsort(stable=True)[: 4 * count]]
    records = [images[number] for number in numbers[starts[shortlist]].tolist()]
    # An image with more features collects more votes by chance.
    discounts = np.maximum([image.feature_count for image in records], 200) ** -0.25
    for index in (-votes[shortlist] * discounts).argsort(stable=True)[:count].tolist():
        yield records[index], pairs[starts[shortlist[index]] : ends[shortlist[index]]]


def _mark_run_starts(values: NDArray[np.int64]) -> NDArray[np.bool_]:
    return np.concatenate(([True], values[1:] != values[:-1]))


def _find_distinct_pairs(source: Points, target: Points) -> NDArray[np.intp]:
    """The indices of the pairs that repeat no position of an earlier selected pair."""
    seen_sources, seen_targets, indices = set(), set(), []
    positions = (points.view(np.int64).ravel().tolist() for points in (source, target))
    for index, (source_key, target_key) in enumerate(zip(*positions, strict=True)):
        if source_key not in seen_sources and target_key not in seen_targets:
            seen_sources.add(source_key)
            seen_targets.add(target_key)
            indices.append(index)
    return np.array(indices)


def _fit_transform(source: Points, target: Points, weights: NDArray[Any]) -> _Fit | None:
    """The similarity or the affine transform, whichever has more evidence, or None.

    Two points determine a similarity, where a homography needs four, so it takes fewer inliers to
    exclude chance, and fewer iterations. Oblique views need the affine transform's three,
    which is tried only if the similarity is better than chance.
    """
    cv2 = require("cv2")
    similarity = _fit_model(cv2.estimateAffinePartial2D, 2, source, target, weights)
    if similarity is None:
        return similarity
    affine = _fit_model(cv2.estimateAffine2D, 3, source, target, weights)
    return affine if affine and affine.evidence > similarity.evidence else similarity


def _fit_model(
    estimate: Callable[..., Any],
    sample_size: int,
    source: Points,
    target: Points,
    weights: NDArray[Any],
) -> _Fit | None:
    """Run the RANSAC function `estimate`, whose model is determined by `sample_size` points.

    The evidence is -log10 of the expected number of equally good fits to randomly paired points,
    plus a multiple of the inliers' `weights`. A reflection or a chance fit gives None.
    """
    pair_count = len(source)
    if pair_count < _MIN_INLIER_COUNT:
        return None
    matrix, mask = estimate(
        source, target, ransacReprojThreshold=_TOLERANCE, maxIters=150, refineIters=3
    )
    if matrix is None or (inlier_count := int(np.count_nonzero(mask))) < _MIN_INLIER_COUNT:
        return None
    if matrix[0, 0] * matrix[1, 1] <= matrix[0, 1] * matrix[1, 0]:
        return None
    transform = np.concatenate((matrix, [[0, 0, 1]]))
    mapped, expected = (
        points.view(np.complex64) for points in (_map_points(source, transform), target)
    )
    # The rate among mismatched pairs accounts for clustered points and for a collapsed scale.
    is_near = np.abs(mapped - expected.T) < _TOLERANCE
    observed_rate = (np.count_nonzero(is_near) - is_near.trace()) / (pair_count * (pair_count - 1))
    width, height = np.ptp(target, axis=0) + 2 * _TOLERANCE
    rate = max(observed_rate, math.pi * _TOLERANCE**2 / (width * height))
    subset_count = math.comb(pair_count, inlier_count) * math.comb(inlier_count, sample_size)
    significance = -math.log10(subset_count) - (inlier_count - sample_size) * math.log10(rate)
    if significance <= 0:  # Distinctive descriptors do not make up for geometry at chance level.
        return None
    return _Fit(transform, significance + _WEIGHT_FACTOR * float(weights @ mask.ravel()))


def _refine_match(
    image: IndexedImage,
    source: Points,
    target: Points,
    transform: NDArray[np.float64],
    score: float,
) -> ImageMatch:
    """The match with a homography in place of `transform`, if it has enough inliers."""
    is_inlier = _find_inliers(source, target, transform)
    if len(source) >= _MIN_HOMOGRAPHY_INLIER_COUNT:
        cv2 = require("cv2")
        homography = cv2.findHomography(
            source, target, cv2.USAC_DEFAULT, _TOLERANCE / 4, maxIters=500
        )[0]
        if homography is not None:
            is_explained = _find_inliers(source, target, homography)
            # The affine inliers include a few that only the wide tolerance admits.
            if is_explained.sum() >= max(0.8 * is_inlier.sum(), _MIN_HOMOGRAPHY_INLIER_COUNT):
                transform, is_inlier = homography, is_explained
    size = image.cell_size
    to_pixels = np.array([[size, 0, image.left], [0, size, image.top], [0, 0, 1]])
    image_xy = _map_points(target, to_pixels)[is_inlier]
    return ImageMatch(
        image.name, len(image_xy), to_pixels @ transform, score, source[is_inlier], image_xy
    )


def _map_points(points: Points, transform: NDArray[np.float64]) -> Points:
    mapped: Points = require("cv2").perspectiveTransform(points[None], transform)[0]
    return mapped


def _find_inliers(
    source: Points, target: Points, transform: NDArray[np.float64]
) -> NDArray[np.bool_]:
    errors: Points = np.hypot(*(_map_points(source, transform) - target).T)
    return errors < _TOLERANCE
