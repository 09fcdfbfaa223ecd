"""Fit the built-in model for OpenCV's SIFT on openly licensed photographs.

    python scripts/build_sift_model.py OUTPUT.fpm

Needs the `demo` extra, and `apt-get` and `dpkg-deb` with Debian 12's package lists. docs/queries.md
credits the photographs. Near-ties differ between CPUs, so a rebuilt model is as good as the shipped
one but not the same, and does not read its packets.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import cv2
import numpy as np
import skimage.data

import featpress as fp
from featpress.io.images import read_image, sift_features

DEBIAN = {
    "lomiri-wallpapers-16.04": "usr/share/backgrounds",
    "mate-backgrounds": "usr/share/backgrounds/mate/nature",
    "palapeli-data": "usr/share/palapeli/collection",
    "tuxpaint-data": "usr/share/tuxpaint/templates",
}
SCIKIT_IMAGE = ("astronaut", "brick", "camera", "chelsea", "coffee", "coins", "rocket", "text")
LONGER_SIDES = (1600, 1100, 800, 560, 400, 280)
FEATURES_PER_VIEW = 600  # So that foliage and bark do not crowd out the rest.
TRANSFORMS = 224  # The most that stay under 2 MB.


def photographs():
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["apt-get", "download", *DEBIAN], cwd=folder, check=True)
        for package in Path(folder).glob("*.deb"):
            subprocess.run(["dpkg-deb", "--extract", package, folder], check=True)
        for part in DEBIAN.values():
            yield from (
                read_image(path, eight_bit=True)
                for path in sorted(Path(folder, part).glob("*.jpg"))
            )
    for name in SCIKIT_IMAGE:
        picture = getattr(skimage.data, name)()
        yield cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY) if picture.ndim == 3 else picture


def views(photograph):
    """Several sizes, each also mirrored and as a negative, which give other descriptors."""
    for scale in np.divide(LONGER_SIDES, max(photograph.shape)):
        if scale < 1.6:
            resized = cv2.resize(photograph, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
            yield from (resized, resized[:, ::-1], 255 - resized, 255 - resized[:, ::-1])


def main(output):
    rows = np.concatenate(
        [
            sift_features(view, FEATURES_PER_VIEW)[1]
            for photograph in photographs()
            for view in views(photograph)
        ]
    )
    fp.DescriptorCodec.fit(rows, n_transforms=TRANSFORMS, goal="precise-matches").save(output)
    print(f"{output}: {Path(output).stat().st_size:,} bytes from {len(rows):,} descriptors")


if __name__ == "__main__":
    main(*sys.argv[1:])
