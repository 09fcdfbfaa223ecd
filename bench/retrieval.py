"""Visual search over a thin link: what a sender can put in a budget, and one verifier for all."""

import functools

import cv2
import numpy as np

import featpress as fp
from featpress.io.images import read_image, sift_features

FEATURES = 2000
_SHORTLIST = 10


def as_bytes(descriptors):
    return np.clip(np.rint(descriptors), 0, 255).astype(np.uint8)


def inliers(xy, reference_xy, pairs):
    """Matches that one homography explains, counting each reference point once."""
    pairs = pairs[np.unique(reference_xy[pairs[:, 1]], axis=0, return_index=True)[1]]
    if len(pairs) <= 4:
        return len(pairs)
    mask = cv2.findHomography(xy[pairs[:, 0]], reference_xy[pairs[:, 1]], cv2.USAC_DEFAULT, 6.0)[1]
    return max(4, 0 if mask is None else int(mask.sum()))


class Collection:
    """The references of one kind, and half of its queries: the first is for tuning."""

    def __init__(self, folder, half):
        paths = sorted((folder / "reference").iterdir())
        self.references = [sift_features(read_image(path), FEATURES) for path in paths]
        self.queries = {
            index: read_image(folder / "query" / paths[index].name)
            for index in range(half, len(paths), 2)
        }
        self.features = functools.cache(lambda index: sift_features(self.queries[index], FEATURES))

    def best_reference(self, xy, descriptors):
        descriptors, xy = as_bytes(descriptors), np.ascontiguousarray(xy[:, :2])
        matches = [fp.match(descriptors, rows) for _, rows in self.references]
        counts = np.array([len(np.unique(pairs[:, 1])) for pairs in matches])
        shortlist = np.argsort(-counts, stable=True)[:_SHORTLIST]
        return max(shortlist, key=lambda i: inliers(xy, self.references[i][0][:, :2], matches[i]))

    def found(self, send, budget):
        """How many queries lead to their own reference."""
        return sum(
            self.best_reference(*send(self, index, budget)) == index for index in self.queries
        )


def featpress_sender(codec, **options):
    def send(collection, index, budget):
        query = codec.unpack_query(codec.pack_query(*collection.features(index), budget, **options))
        return query.xy, query.descriptors

    return send


def quantiser_sender(quantiser, ranked):
    """The strongest features, or those that featpress ranks first, with 3-byte positions."""

    def send(collection, index, budget):
        keypoints, rows = collection.features(index)
        xy, size, response = keypoints[:, :2], keypoints[:, 2], keypoints[:, 3]
        offsets = (2 * xy - xy.min(axis=0) - xy.max(axis=0)) / np.ptp(xy, axis=0)
        weights = size**0.4 * np.exp(-1.5 * np.square(offsets).sum(axis=1)) if ranked else 1
        order = np.argsort(-response * weights)
        best = order[: budget // (quantiser.sa_code_size() + 3)]
        decoded = quantiser.sa_decode(quantiser.sa_encode(rows[best].astype(np.float32)))
        return np.rint(keypoints[best, :2] * 4) / 4, decoded

    return send


def webp_sender(quality):
    """The largest grey picture that fits at this quality. The receiver finds its features."""

    def send(collection, index, budget):
        image = collection.queries[index]
        fits, too_large, data = 8, max(image.shape) + 1, None
        while too_large - fits > max(1, fits // 50):
            scale = (side := (fits + too_large) // 2) / max(image.shape)
            small = cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
            coded = cv2.imencode(".webp", small, [cv2.IMWRITE_WEBP_QUALITY, quality])[1]
            fits, too_large, data = (
                (side, too_large, coded) if len(coded) <= budget else (fits, side, data)
            )
        received = cv2.imdecode(data, cv2.IMREAD_GRAYSCALE)
        return sift_features(
            cv2.resize(received, image.shape[::-1], interpolation=cv2.INTER_CUBIC), FEATURES
        )

    return send
