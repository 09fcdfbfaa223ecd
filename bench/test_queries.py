import cv2
import numpy as np
import pytest

import codec_peers
import featpress as fp
import retrieval
from featpress.io.images import read_image, sift_features

CODEC = fp.DescriptorCodec.pretrained("opencv-sift-1")
BUDGETS = (512, 1024, 2048, 4096, 8192, 16_384)


@pytest.fixture(scope="module")
def collections(data):
    return [retrieval.Collection(folder, half=1) for folder in sorted((data / "queries").iterdir())]


@pytest.fixture(scope="module")
def quantisers(collections):
    """PQ by size, fitted on OpenCV's descriptors of the references."""
    rows = np.concatenate([rows for kind in collections for _, rows in kind.references])[::3]
    return {size: codec_peers.trained(f"PQ{size}np", rows.astype("f4")) for size in (8, 16, 32)}


def correct_matches(sequences, change):
    """The number of correct matches, and their share of all."""
    correct = found = 0
    for folder, features in sequences.items():
        (first, rows), *others = [(keypoints[:, :2], change(rows)) for keypoints, rows in features]
        for number, (xy, other) in enumerate(others, 2):
            pairs = fp.match(rows, other)
            moved = (
                np.c_[first[pairs[:, 0]], np.ones(len(pairs))]
                @ np.loadtxt(folder / f"H1to{number}p").T
            )
            correct += np.sum(
                np.linalg.norm(moved[:, :2] / moved[:, 2:] - xy[pairs[:, 1]], axis=1) <= 3
            )
            found += len(pairs)
    return correct, correct / found


@pytest.mark.faiss
@pytest.mark.slow
def test_homographies(report, data, quantisers):
    sequences = {
        folder: [sift_features(read_image(path), 2000) for path in sorted(folder.glob("img*"))]
        for folder in sorted((data / "homographies").iterdir())
    }
    raw, _ = correct_matches(sequences, lambda rows: rows)
    for size, target in ((8, 84), (16, 94), (32, 98)):
        pq = quantisers[size]
        ours, precision = correct_matches(
            sequences, lambda rows, size=size: CODEC.decode(CODEC.encode(rows, size))
        )
        peer, peer_precision = correct_matches(
            sequences, lambda rows, pq=pq: pq.sa_decode(pq.sa_encode(rows.astype("f4")))
        )
        report(
            f"Correct matches kept at {size} bytes",
            100 * ours / raw,
            peer=f"PQ: {peer / raw:.1%}",
            unit="%",
            at_least=target,
        )
        report(
            f"Precision at {size} bytes, above PQ's",
            100 * (precision - peer_precision),
            ours=f"{precision:.1%}",
            peer=f"PQ: {peer_precision:.1%}",
            unit=" points",
            at_least=0,
        )


@pytest.mark.faiss
@pytest.mark.slow
def test_retrieval(report, collections, quantisers):
    def found(send, budget):
        return int(sum(kind.found(send, budget) for kind in collections))

    webp = {budget: found(retrieval.webp_sender(25), budget) for budget in BUDGETS}
    total = sum(len(kind.queries) for kind in collections)
    for budget in BUDGETS:
        peers = {
            "WebP": webp[budget],
            "PQ8": found(retrieval.quantiser_sender(quantisers[8], False), budget),
        }
        for size in (8, 16):
            peers[f"PQ{size}, featpress's ranking"] = found(
                retrieval.quantiser_sender(quantisers[size], True), budget
            )
        target = (
            max(peers.values()) - 1
            if budget > 1024
            else max(max(peers.values()) + 1, webp[2 * budget])
        )
        ours = found(retrieval.featpress_sender(CODEC), budget)
        report(
            f"Queries found at {budget:,} bytes, of {total}",
            ours,
            peer="; ".join(f"{name}: {count}" for name, count in peers.items()),
            at_least=target,
        )


@pytest.mark.parametrize("budget", [512, 16_384])
def test_packing_time(compare, report, data, budget):
    features = cv2.SIFT.create(2000).detectAndCompute(
        read_image(data / "homographies/boat/img1.png"), None
    )
    (seconds,) = compare(lambda: CODEC.pack_query(*features, budget))
    report(
        f"Packing 2,000 OpenCV keypoints into {budget:,} bytes",
        1e3 * seconds,
        unit=" ms",
        at_most=5,
    )
