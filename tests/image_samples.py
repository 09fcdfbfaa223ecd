"""Synthetic local features for ImageIndex, and views of them with a known homography."""

import numpy as np

import featpress as fp

HOMOGRAPHY = np.array([[0.9, -0.35, 120], [0.3, 1.05, -40], [2e-4, -1e-4, 1]])


def map_points(xy, homography):
    mapped = np.c_[xy, np.ones(len(xy))] @ homography.T
    return mapped[:, :2] / mapped[:, 2:]


def make_features(seed, count=200, n_features=32):
    """Positions in 640 x 480, and signed descriptors."""
    rng = np.random.default_rng(seed)
    return rng.random((count, 2)) * (640, 480), rng.standard_normal((count, n_features), np.float32)


def make_view(features, count=60):
    """Noisy features that HOMOGRAPHY maps to the first `count` of `features`, and 40 outliers."""
    xy, rows = (values[:count] for values in features)
    rng = np.random.default_rng(count)
    outlier_xy, outlier_rows = make_features(10**6, 40, rows.shape[1])
    view_xy = map_points(xy, np.linalg.inv(HOMOGRAPHY)) + rng.normal(0, 0.3, xy.shape)
    return np.r_[view_xy, outlier_xy], np.r_[rows + rng.normal(0, 0.2, rows.shape), outlier_rows]


def build_index(images, bytes_per_vector=16):
    index = fp.ImageIndex.fit(
        np.concatenate([rows for _, rows in images.values()]), bytes_per_vector
    )
    for name, features in images.items():
        index.add(name, *features)
    return index


def get_names(matches):
    return [match.name for match in matches]


def make_photo(seed, width=240, height=200):
    """Random gray polygons, which have edges and corners as photos do."""
    import cv2

    rng = np.random.default_rng(seed)
    image = np.full((height, width), 128, np.uint8)
    for _ in range(width * height // 150):
        corners = rng.random(2) * (width, height) + rng.normal(0, 9, (4, 2))
        cv2.fillPoly(image, [corners.astype(np.int32)], int(rng.integers(256)), cv2.LINE_AA)
    return cv2.GaussianBlur(image, None, 0.7)


def rotate_photo(image):
    """The image rotated and reduced, and the homography that maps it back."""
    import cv2

    size = image.shape[::-1]
    matrix = cv2.getRotationMatrix2D((size[0] / 2, size[1] / 2), 25, 0.85)
    return cv2.warpAffine(image, matrix, size), np.linalg.inv(np.r_[matrix, [[0, 0, 1]]])
