import cv2
import faiss
import numpy as np
import pytest
import skimage.data
from skimage.feature import local_binary_pattern

import datasets
import featpress as fp
from classification import split_accuracy
from measured import command
from projectors import one_row_projectors


@pytest.mark.parametrize(
    ("work", "size", "points", "radius", "grid", "m", "target"),
    [
        ("128x128, (8, 1)", (128, 128), 8, 1, (1, 1), 80, 80),
        ("1080p, (8, 1)", (1920, 1080), 8, 1, (1, 1), 80, 80),
        ("128x128, (16, 2)", (128, 128), 16, 2, (1, 1), 256, 30),
        ("1080p, (16, 2)", (1920, 1080), 16, 2, (1, 1), 256, 30),
        ("130x154, 304 cells", (130, 154), 8, 1, (19, 16), 1000, 30),
    ],
)
def test_lbp(race, work, size, points, radius, grid, m, target):
    image = np.tile(skimage.data.camera(), (3, 4))[150:, 150:]
    image = cv2.copyMakeBorder(image, 0, 0, 0, 100, cv2.BORDER_REFLECT)[: size[1], : size[0]].copy()
    lbp = fp.LBP(points, radius, grid=grid)
    p, (height, width) = fp.OrthoProjection(lbp.n_features, m), lbp.codes(image).shape
    cells = (
        np.add.outer(
            np.arange(height) * grid[0] // height * grid[1], np.arange(width) * grid[1] // width
        )
        * lbp.n_bins
    )

    def peer(finish):
        codes = local_binary_pattern(image, points, radius)[radius:-radius, radius:-radius]
        return finish(
            np.bincount((codes.astype(int) + cells).ravel(), minlength=lbp.n_features).astype("f4")
        )

    peers = {
        f"scikit-image, {name}": lambda f=f: peer(f)
        for name, f in one_row_projectors(lbp.n_features, m).items()
    }
    race(
        f"`lbp.project`, {work}",
        lambda: lbp.project(image, p),
        peers,
        per=image.size,
        unit="pixel",
        target=target,
        note="one scalar increment per pixel"
        if points == 8
        else "interpolation, and increments past the L1 cache",
    )


@pytest.mark.faiss
@pytest.mark.parametrize(
    ("word_count", "count"), [(1000, 2000), (1000, 100_000), (300, 5000), (4000, 5000)]
)
def test_words(race, data, word_count, count):
    words = fp.VisualWords.fit(datasets.sift(data, "train")[:50_000], word_count, iterations=5)
    p = fp.OrthoProjection(word_count, 250)
    rows, W, index = (
        datasets.sift(data, "base")[:count],
        p.matrix().astype("f4"),
        faiss.IndexFlatL2(128),
    )
    floats = rows.astype("f4")
    index.add(words.centers)
    peer = {
        "Faiss": lambda: (
            W @ np.bincount(index.search(floats, 1)[1][:, 0], minlength=word_count).astype("f4")
        )
    }
    race(
        f"`words.project`, {word_count:,} words, {count:,} rows",
        lambda: words.project(rows, p),
        peer,
        per=count,
        unit="row",
        target=3,
        note="integer multiply-adds",
    )


def test_projected_textures_classify_like_their_histograms(report, data, tmp_path):
    images, labels = datasets.labelled_images(data / "textures")
    raw, projected = split_accuracy(fp.LBP().histogram(images), labels).mean(), []
    for seed in range(10):
        command("project", data / "textures", tmp_path / f"{seed}.npy", "-m", 80, "--seed", seed)
        projected.append(split_accuracy(np.load(tmp_path / f"{seed}.npy"), labels).mean())
    ours = np.mean(projected)
    report(
        "`featpress project` of the textures→80: 1-NN accuracy difference",
        ours - raw,
        ours=f"{ours:.1f}%",
        peer=f"256 bins: {raw:.1f}%",
        unit=" points",
        at_least=-1.5,
    )
