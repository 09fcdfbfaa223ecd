import lzma
import os
import shutil
import sqlite3
import time
import zlib
from contextlib import closing

import faiss
import h5py
import numpy as np
import pycolmap
import pytest

import datasets
import featpress as fp
from featpress.io import vector_writer
from measured import command
from store_files import write_colmap

SOURCE_GIGABYTES = float(os.environ.get("FEATPRESS_BENCH_GIGABYTES", "5"))


def read_pairs(path, table):
    with closing(sqlite3.connect(path)) as database:
        rows = database.execute(f"SELECT pair_id, data FROM {table} WHERE rows > 0")
        return {pair: np.frombuffer(blob, "<u8") for pair, blob in rows}


def measure_matched_inliers(source, directory, rate, brute_force):
    """The percentage of verified matches that COLMAP matches again after a round trip."""
    fp.compress(source, directory / "archive", rate, overwrite=True)
    fp.decompress(directory / "archive", restored := directory / f"{rate}-{brute_force}.db")
    verified = read_pairs(restored, "two_view_geometries")
    with closing(sqlite3.connect(restored)) as database:
        database.executescript("DELETE FROM matches; DELETE FROM two_view_geometries")
    # Only raw matches are counted, so verification is cut short.
    pycolmap.match_exhaustive(
        restored,
        {"sift": {"cpu_brute_force_matcher": brute_force}},
        verification_options={"min_num_inliers": 15, "ransac": {"max_num_trials": 100}},
    )
    matches = read_pairs(restored, "matches")
    found = sum(
        np.isin(inliers, matches.get(pair, np.empty(0, "u8"))).sum()
        for pair, inliers in verified.items()
    )
    return 100 * found / sum(map(len, verified.values()))


@pytest.mark.slow
def test_colmap(report, data, tmp_path):
    source = shutil.copy(data / "formats/colmap.db", tmp_path)
    for rate, brute_force, target in (
        (16, False, 78),
        (32, False, 90),
        (32, True, 90),
        (48, False, None),
        (52, False, None),
        (64, False, None),
    ):
        work = f"`colmap.db`, {rate} bytes{', brute force' * brute_force}: inliers matched again"
        report(
            work,
            measure_matched_inliers(source, tmp_path, rate, brute_force),
            unit="%",
            at_least=target,
        )
    info = fp.compress(source, tmp_path / "sizes", 32)
    report(
        "`colmap.db`, 32 bytes: codes and model, per descriptor",
        (info.code_bytes + info.model_bytes) / info.rows,
        unit=" bytes",
        at_most=48,
    )
    report(
        "`colmap.db`, 32 bytes: archive over source",
        100 * info.total_bytes / info.source_bytes,
        unit="%",
        at_most=39,
    )


@pytest.mark.slow
def test_colmap_4(report, data, tmp_path):
    images = sorted(
        str(path.relative_to(data / "homographies")) for path in data.glob("homographies/*/img*")
    )
    pycolmap.extract_features(source := tmp_path / "made.db", data / "homographies", images)
    pycolmap.match_exhaustive(source)
    for rate, target in ((16, 91), (32, 97)):
        report(
            f"`homographies`, {rate} bytes: inliers matched again",
            measure_matched_inliers(source, tmp_path, rate, False),
            unit="%",
            at_least=target,
        )


@pytest.mark.parametrize(
    ("name", "target"),
    [("sift/base.u8bin", 0.78), ("formats/colmap.db", 0.76), ("formats/colmap-large.db", 0.7)],
)
def test_lossless(compare, report, data, tmp_path, name, target):
    source, path = shutil.copy(data / name, tmp_path), tmp_path / "archive"
    start = time.perf_counter()
    xz_size = len(lzma.compress((data / name).read_bytes()))
    xz_seconds = time.perf_counter() - start
    (seconds,) = compare(lambda: fp.compress(source, path, overwrite=True), rounds=3)
    size = path.stat().st_size
    work = f"Lossless `{name.partition('/')[2]}`"
    sizes = {"ours": f"{size / 1e6:.2f} MB", "peer": f"xz: {xz_size / 1e6:.2f} MB"}
    report(f"{work}: archive size", size / xz_size, **sizes, at_most=target)
    times = {"ours": f"{seconds:.2f} s", "peer": f"xz: {xz_seconds:.1f} s"}
    report(f"{work}: `compress`", xz_seconds / seconds, **times, unit="x")


def run_round_trip(rows, directory, **options):
    fp.compress(rows, directory / "archive", 32, overwrite=True, **options)
    with fp.Archive(directory / "archive") as archive:
        return archive[:]


def test_outliers(report, data, tmp_path):
    rows, rng = datasets.sift(data, "base")[:10_000].astype("f4"), np.random.default_rng(0)

    def compute_error(restored, selection=...):
        return np.linalg.norm((restored - rows)[selection]) / np.linalg.norm(rows[selection])

    codec, error_alone = fp.DescriptorCodec.fit(rows), compute_error(run_round_trip(rows, tmp_path))
    with_timestamps = run_round_trip(np.c_[1.7e9 + 60.0 * np.arange(len(rows)), rows], tmp_path)
    marked = np.where(rng.random(rows.shape) < 0.01, np.float32(-9999), rows)
    scales = np.repeat(np.float32([1, 1 / 512]), len(rows) // 2)[:, None]
    small_rows = run_round_trip(rows * scales, tmp_path) / scales, scales[:, 0] < 1
    for work, error, target in (
        ("with a timestamp column", compute_error(with_timestamps[:, 1:]), 1.25),
        ("among 1% of -9999", compute_error(run_round_trip(marked, tmp_path), marked >= 0), 1.25),
        ("with rows 512 times as long", compute_error(*small_rows), 1.5),
    ):
        report(
            f"SIFT {work}: error over that of SIFT alone",
            error / error_alone,
            unit="x",
            at_most=target,
        )
    ratio = compute_error(run_round_trip(rows, tmp_path, model=codec)) / compute_error(
        codec.decode(codec.encode(rows, 32))
    )
    report("Plain SIFT: error over that of one blob", ratio, unit="x", at_most=1.01)


def test_random_rows(compare, report, tmp_path):
    """The peer is the same decoder on checksummed blobs of 682 rows, with no seek tables."""
    training_rows = datasets.embeddings()[0][:10_000]
    codec, rng = fp.DescriptorCodec.fit(training_rows[:4000]), np.random.default_rng(0)
    rows = np.tile(training_rows, (6, 1))
    info = fp.compress(rows, tmp_path / "archive", 96, codec)
    blobs = [codec.encode(rows[i : i + 682], step=info.step) for i in range(0, len(rows), 682)]

    def read_from_blobs():
        blocks, indices = np.divmod(rng.integers(len(rows), size=100), 682)
        for block in set(blocks.tolist()):
            zlib.crc32(blobs[block])
            codec.decode(blobs[block], rows=indices[blocks == block])

    with fp.Archive(tmp_path / "archive") as archive:
        ours, peer = compare(lambda: archive[rng.integers(len(rows), size=100)], read_from_blobs)
    times = {"ours": f"{ours * 1e3:.1f} ms", "peer": f"no seek tables: {peer * 1e3:.1f} ms"}
    report("Reading 100 random rows of 384 values", peer / ours, **times, unit="x")
    growth = (info.total_bytes - info.model_bytes) / sum(map(len, blobs)) - 1
    report("The same: size of seek tables and records", 100 * growth, unit="%", at_most=1)


def test_append(compare, report, data, tmp_path):
    rows, codec = datasets.sift(data, "base"), fp.DescriptorCodec.fit(datasets.sift(data, "query"))
    for name, count in (("small", 10_000), ("large", 1_000_000)):
        fp.compress(np.resize(rows, (count, 128)), tmp_path / name, step=16, model=codec)
    small, large = compare(
        lambda: fp.append_rows(tmp_path / "small", rows[:1000]),
        lambda: fp.append_rows(tmp_path / "large", rows[:1000]),
    )
    times = {"ours": f"{large * 1e3:.0f} ms", "peer": f"to 10,000 rows: {small * 1e3:.0f} ms"}
    report("Appending 1,000 rows to 1,000,000", large / small, **times, unit="x", at_most=1.5)


@pytest.fixture(scope="module")
def archive(data, tmp_path_factory):
    fp.compress(datasets.sift(data, "base"), path := tmp_path_factory.mktemp("archive") / "a", 32)
    with fp.Archive(path) as opened:
        yield opened


@pytest.mark.faiss
def test_search(compare, report, data, archive):
    queries, index = datasets.sift(data, "query")[:1000].astype("f4"), faiss.IndexFlatL2(128)
    index.add(datasets.sift(data, "base").astype("f4"))
    ours, peer = compare(lambda: archive.search(queries), lambda: index.search(queries, 10))
    report(
        "`search`, 1,000 queries in 100,000 rows: time over Faiss's",
        ours / peer,
        ours=f"{ours * 1e3:.0f} ms",
        peer=f"flat, raw floats: {peer * 1e3:.0f} ms",
        unit="x",
        at_most=1.5,
    )


def test_single_rows(compare, report, archive):
    rng = np.random.default_rng(0)
    report(
        "Reading one row",
        1e3 * compare(lambda: archive[rng.integers(len(archive))])[0],
        unit=" ms",
        at_most=1,
    )


def write_copies(path, rows, copies):
    with vector_writer(path, (copies * len(rows), rows.shape[1]), rows.dtype) as writer:
        for _ in range(copies):
            writer.write(rows)


@pytest.mark.slow
@pytest.mark.parametrize(("suffix", "copies"), [("fbin", 20), ("u8bin", 80)])
def test_commands_keep_up_with_the_library(compare, report, data, tmp_path, suffix, copies):
    codec, model = fp.DescriptorCodec.fit(datasets.sift(data, "train")), tmp_path / "model"
    codec.save(model)
    write_copies(source := tmp_path / f"in.{suffix}", datasets.sift(data, "base"), copies)
    rows = fp.io.read_vectors(source)
    blob, output = codec.encode(rows, 32), tmp_path / f"out.{suffix}"
    compress = ("compress", source, tmp_path / "a", "--bytes", 32, "--model", model, "--overwrite")
    calls = (
        lambda: codec.encode(rows, 32),
        lambda: command(*compress),
        lambda: codec.decode(blob),
        lambda: (output.unlink(missing_ok=True), command("decompress", tmp_path / "a", output)),
    )
    encode, packing, decode, unpacking = compare(*calls, rounds=3)
    for name, library, seconds in (
        ("compress", encode, packing),
        ("decompress", decode, unpacking),
    ):
        report(
            f"`{name}`, 1 GB {suffix}: share of the library's speed",
            100 * library / seconds,
            ours=f"{seconds:.1f} s",
            peer=f"library: {library:.1f} s",
            unit="%",
            at_least=70,
        )
    shutil.rmtree(tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("rate", [None, 32])
def test_peak_memory(report, data, tmp_path, rate):
    """FEATPRESS_BENCH_GIGABYTES sets the size of the source."""
    rows, source, path = datasets.sift(data, "train"), tmp_path / "in.fbin", tmp_path / "archive"
    write_copies(source, rows, max(1, round(SOURCE_GIGABYTES * 1e9 / (4 * rows.size))))
    mode = f"{rate} bytes" if rate else "lossless"
    for name, *arguments in (
        ("compress", source, path, *(("--bytes", rate) if rate else ())),
        ("decompress", path, source),
        ("update", path, source),
    ):
        if name == "decompress":
            source.unlink()
        seconds, peak = command(name, *arguments, "--threads", 2)
        work = f"`{name}`, {SOURCE_GIGABYTES:g} GB, {mode}: peak memory"
        report(work, peak, ours=f"{seconds:.0f} s on 2 threads", unit=" MB", at_most=500)
    shutil.rmtree(tmp_path)


def write_many_images(path, rows):
    """100,000 images of two descriptors each."""
    keypoints = np.ones((2, 2), "f4")
    if path.suffix == ".h5":
        with h5py.File(path, "w") as file:
            for key, pair in enumerate(rows.reshape(-1, 2, 128) / np.float16(512)):
                file.create_group(f"db/{key}.jpg").update(descriptors=pair.T, keypoints=keypoints)
        return
    write_colmap(path)
    with closing(sqlite3.connect(path)) as database, database:
        for key, pair in enumerate(rows.reshape(-1, 2, 128), 10):
            database.execute("INSERT INTO images VALUES (?, ?, 1, NULL)", (key, f"{key}.jpg"))
            database.execute(
                "INSERT INTO keypoints VALUES (?, 2, 2, ?)", (key, keypoints.tobytes())
            )
            database.execute("INSERT INTO descriptors VALUES (?, 2, 128, ?)", (key, pair.tobytes()))


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "suffix"), [("COLMAP", "db"), ("hloc", "h5")])
def test_100000_images(report, data, tmp_path, kind, suffix):
    write_many_images(source := tmp_path / f"in.{suffix}", datasets.sift(data, "train"))
    there, back = (
        command("compress", source, tmp_path / "a", "--bytes", 32),
        command("decompress", tmp_path / "a", tmp_path / f"out.{suffix}"),
    )
    report(
        f"{kind}, 100,000 images: peak memory",
        max(there[1], back[1]),
        ours=f"{there[0]:.0f} s there, {back[0]:.0f} s back",
        unit=" MB",
        at_most=500,
    )
    shutil.rmtree(tmp_path)
