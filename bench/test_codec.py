import time

import faiss
import numpy as np
import pytest
import scipy.fft

import codec_peers
import datasets
import featpress as fp
from featpress.io.images import read_image, sift_features
from figures import format_seconds
from measured import peak_megabytes
from tree_peer import numpy_tree


@pytest.fixture(scope="module")
def sift(data):
    return [datasets.sift(data, part) for part in ("train", "base", "query")]


@pytest.fixture(scope="module")
def codec(sift):
    return fp.DescriptorCodec.fit(sift[0])


def best_peer(kind, size):
    peers = {
        name: peer["error"]
        for name, peer in codec_peers.figures(kind).items()
        if peer["bytes"] <= size and "error" in peer
    }
    return min(peers.items(), key=lambda item: item[1])


@pytest.mark.parametrize(
    ("size", "of_pq", "of_best", "points"),
    [(8, 0.74, 1, 0), (16, 0.7, 0.75, 6), (32, 0.45, 0.6, 6), (64, 0.16, 0.38, 0)],
)
def test_quality(report, codec, sift, size, of_pq, of_best, points):
    _, base, query = sift
    decoded, pq = codec.decode(codec.encode(base, size)), codec_peers.figures("sift")[f"PQ{size}np"]
    error, (name, least) = codec_peers.squared_error(base, decoded), best_peer("sift", size)
    report(
        f"SIFT, {size} bytes: error over PQ's",
        error / pq["error"],
        ours=f"{error:,.0f}",
        peer=f"PQ: {pq['error']:,.0f}",
        at_most=of_pq,
    )
    report(
        f"SIFT, {size} bytes: error over the best",
        error / least,
        ours=f"{error:,.0f}",
        peer=f"{name}: {least:,.0f}",
        at_most=of_best,
    )
    error = codec_peers.squared_error(query, codec.decode(codec.encode(query, size)))
    report(
        f"SIFT, {size} bytes: error over PQ's, on `query`",
        error / pq["query_error"],
        ours=f"{error:,.0f}",
        peer=f"PQ: {pq['query_error']:,.0f}",
        at_most=of_pq,
    )
    recall = 100 * np.mean(fp.nearest(query, decoded)[1] == fp.nearest(query, base)[1])
    report(
        f"SIFT, {size} bytes: recall@1 above PQ's",
        recall - 100 * pq["recall"],
        ours=f"{recall:.1f}%",
        peer=f"PQ: {pq['recall']:.1%}",
        unit=" points",
        at_least=points,
    )


@pytest.mark.slow
def test_embeddings(report):
    train, test = datasets.embeddings()
    codec, base = fp.DescriptorCodec.fit(train), test[500:]
    for bits in (1, 2, 4):
        error, (name, least) = (
            codec_peers.squared_error(base, codec.decode(codec.encode(base, 48 * bits))),
            best_peer("embeddings", 48 * bits),
        )
        report(
            f"Embeddings at {bits} bit(s) per value: error over the best",
            error / least,
            ours=f"{error:.3g}",
            peer=f"{name}: {least:.3g}",
            at_most=0.7,
        )


@pytest.fixture(scope="module", params=[16, 32])
def peers(request, sift):
    """The size, PQ and OPQ. Their speed does not depend on how well they are fitted."""
    names = (
        f"PQ{request.param}np",
        f"OPQ{request.param},PQ{request.param}np{codec_peers.IDENTITY}",
    )
    return request.param, *(
        codec_peers.trained(name, sift[0][:1000].astype("f4")) for name in names
    )


@pytest.fixture(scope="module")
def unseen_rows(data):
    """OpenCV's descriptors of other photographs than any model's, in image order."""
    paths = sorted((data / "queries").glob("*/query/*"))[::4]
    rows = np.concatenate([sift_features(read_image(path), 2000)[1] for path in paths])
    return rows[:30_000].astype("f4")


@pytest.fixture(scope="module", params=["VLFeat", "OpenCV"])
def workload(request, sift):
    """The extractor's name, a model, and descriptors of photographs that it was not fitted on."""
    if request.param == "VLFeat":
        return request.param, request.getfixturevalue("codec"), sift[1].astype("f4")
    codec = fp.DescriptorCodec.pretrained("opencv-sift-1")
    return request.param, codec, request.getfixturevalue("unseen_rows")


@pytest.mark.faiss
@pytest.mark.parametrize("count", [3000, 30_000, pytest.param(1_000_000, marks=pytest.mark.slow)])
def test_encode(compare, report, workload, peers, count):
    (size, pq, _), (extractor, codec, rows) = peers, workload
    rows = np.resize(rows, (count, 128))
    peer_rows, step = rows[:30_000], codec.step_for(rows[:100_000], size)
    at_rate, at_step, peer = compare(
        lambda: codec.encode(rows, size),
        lambda: codec.encode(rows, step=step),
        lambda: pq.sa_encode(peer_rows),
        rounds=9 if count <= 30_000 else 3,
    )
    work = f"Encode {count:,} rows of {extractor} at {size} bytes"
    report(
        work,
        peer / len(peer_rows) / (at_rate / count),
        ours=f"{format_seconds(at_rate / count)} per row",
        peer=f"PQ: {format_seconds(peer / len(peer_rows))}",
        unit="x",
        at_least=2.5,
    )
    report(f"{work}: time over `step=`", at_rate / at_step, unit="x", at_most=1.15)


@pytest.mark.faiss
@pytest.mark.parametrize("name", ["OPQ", "PQ"])
def test_decode(race, workload, peers, name):
    size, peer = peers[0], peers[2 if name == "OPQ" else 1]
    extractor, codec, rows = workload
    blob, codes = codec.encode(rows[:30_000], size), peer.sa_encode(rows[:30_000])
    race(
        f"Decode {extractor} at {size} bytes, against {name}",
        lambda: codec.decode(blob),
        {name: lambda: peer.sa_decode(codes)},
        per=len(codes),
        unit="row",
        target=2 if name == "OPQ" else None,
        rounds=11,
    )


@pytest.mark.parametrize("work", ["pack 512", "pack 4096", "unpack 512", "encode", "decode"])
def test_first_call(compare, report, unseen_rows, work):
    warm = fp.DescriptorCodec.pretrained("opencv-sift-1")
    model, rows = warm.to_bytes(), unseen_rows[:2000]
    keypoints = np.random.default_rng(0).uniform(1, 640, (len(rows), 4))
    packet, blob = warm.pack_query(keypoints, rows, 512), warm.encode(rows, 32)
    title, call = {
        "pack 512": ("pack 512 bytes", lambda codec: codec.pack_query(keypoints, rows, 512)),
        "pack 4096": ("pack 4,096 bytes", lambda codec: codec.pack_query(keypoints, rows, 4096)),
        "unpack 512": ("unpack 512 bytes", lambda codec: codec.unpack_query(packet)),
        "encode": ("encode 2,000 rows", lambda codec: codec.encode(rows, 32)),
        "decode": ("decode 2,000 rows", lambda codec: codec.decode(blob)),
    }[work]
    first, load, later = compare(
        lambda: call(fp.DescriptorCodec.from_bytes(model)),
        lambda: fp.DescriptorCodec.from_bytes(model),
        lambda: call(warm),
    )
    report(
        f"First call to {title}: time above a later call",
        1e3 * (first - load - later),
        unit=" ms",
        at_most=10,
    )


def test_fit_wide_rows(compare, report):
    rows = np.random.default_rng(0).standard_normal((8000, 2048), "f4")
    rows = scipy.fft.dct(rows * np.geomspace(1, 1e-3, 2048, dtype="f4"), norm="ortho")

    def compute_pca():
        centered = rows - rows.mean(axis=0)
        return np.linalg.eigh(centered.T @ centered)

    ours, peer = compare(lambda: fp.DescriptorCodec.fit(rows), compute_pca, rounds=1)
    report(
        "Fit on 8,000 x 2,048: time over a PCA's",
        ours / peer,
        ours=format_seconds(ours),
        peer=f"NumPy: {format_seconds(peer)}",
        unit="x",
        at_most=2,
        note="a steep spectrum, which keeps about half of the axes",
    )


@pytest.mark.parametrize("size", [16, 32])
def test_one_image_a_call(compare, report, codec, sift, size):
    base, images = sift[1], np.split(sift[1], 50)
    blob, blobs = codec.encode(base, size), [codec.encode(rows, size) for rows in images]
    small, large = compare(
        lambda: [codec.encode(rows, size) for rows in images],
        lambda: codec.encode(base, size),
        rounds=9,
    )
    report(
        f"Encoding 2,000 rows per call at {size} bytes: time over a batch's",
        small / large,
        ours=f"{10 * small:.2f} µs per row",
        unit="x",
        at_most=1.5,
    )
    small, large = compare(
        lambda: [len(codec.decode(part)) for part in blobs], lambda: codec.decode(blob), rounds=9
    )
    report(
        f"Decoding 2,000 rows per call at {size} bytes: time over a batch's",
        small / large,
        ours=f"{10 * small:.2f} µs per row",
        unit="x",
        at_most=1.5,
    )


@pytest.mark.faiss
@pytest.mark.slow
def test_fit(report, sift):
    index, rows = faiss.index_factory(128, "OPQ16,PQ16np"), sift[0].astype("f4")
    times = [time.perf_counter()]
    for call in (lambda: fp.DescriptorCodec.fit(rows), lambda: index.train(rows)):
        call()
        times.append(time.perf_counter())
    ours, peer = np.diff(times)
    report(
        "Fit on 200,000 rows",
        peer / ours,
        ours=f"{ours:.1f} s",
        peer=f"OPQ16: {peer:.1f} s",
        unit="x",
        at_least=4,
        note="one run each",
    )


@pytest.mark.slow
@pytest.mark.parametrize(("rows", "width"), [(2_000_000, 128), (300_000, 384), (100_000, 1024)])
def test_fit_memory(report, rows, width):
    X = np.random.default_rng(0).standard_normal((rows, width), "f4")
    report(
        f"Memory to fit on {rows:,} x {width:,}",
        peak_megabytes(lambda: fp.DescriptorCodec.fit(X)),
        unit=" MB",
        at_most=400,
    )


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_tree(race, sift, dtype):
    rows, floats = sift[0].astype(dtype), sift[0].astype("f4")
    race(
        f"`PartitionTree`, 64 leaves, {dtype}",
        lambda: fp.PartitionTree.fit(rows),
        {"NumPy": lambda: numpy_tree(floats, 6)},
        target=3,
        rounds=5,
    )
