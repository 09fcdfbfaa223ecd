"""Sources beside the same rows as npy, and beside their own libraries.

FEATPRESS_SOURCE_GB sets the size of the rows (default 1), and FEATPRESS_IMAGE_COUNT the number of
images in the hloc file (default 100,000).
"""

import os
import shutil
import time

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import datasets
import featpress as fp
from measured import command
from store_files import unit_rows

GIGABYTES = float(os.environ.get("FEATPRESS_SOURCE_GB", 1))
IMAGE_COUNT = int(os.environ.get("FEATPRESS_IMAGE_COUNT", 100_000))
N_FEATURES, SHARD_COUNT = 384, 16
MODES = {"lossless": (), "48 bytes": ("--bytes", 48)}


def make_table(rows, first_id):
    offsets = np.arange(len(rows) + 1, dtype="i4") * N_FEATURES
    ids = [f"document-{index}" for index in range(first_id, first_id + len(rows))]
    return pa.table({"id": ids, "embedding": pa.ListArray.from_arrays(offsets, rows.ravel())})


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    """The same rows as npy, as one Parquet file and as shards, with pyarrow's default settings."""
    directory = tmp_path_factory.mktemp("sources")
    (directory / "shards").mkdir()
    shard_rows = int(GIGABYTES * 1e9 / (4 * N_FEATURES * SHARD_COUNT))
    base, rng = unit_rows(shard_rows, N_FEATURES), np.random.default_rng(0)
    shape = (shard_rows * SHARD_COUNT, N_FEATURES)
    with fp.io.vector_writer(directory / "rows.npy", shape, "f4") as writer:
        for shard in range(SHARD_COUNT):
            rows = base + 0.01 * (rng.random(base.shape, "f4") - 0.5)
            writer.write(rows)
            table = make_table(rows, shard * shard_rows)
            pq.write_table(table, directory / f"shards/{shard:02d}.parquet")
    pq.write_table(pq.read_table(directory / "shards"), directory / "rows.parquet")
    yield directory
    shutil.rmtree(directory)


@pytest.mark.slow
@pytest.mark.parametrize("mode", MODES)
def test_parquet_streams(report, directory, mode):
    def run_round_trip(name):
        archive, restored = directory / "archive.fpz", directory / f"restored-{name}"
        options = (*MODES[mode], "--threads", 1, "--overwrite")
        compressing = command("compress", directory / name, archive, *options)
        restoring = command("decompress", archive, restored, "--threads", 1)
        shutil.rmtree(restored) if restored.is_dir() else restored.unlink()
        return compressing, restoring

    reference = run_round_trip("rows.npy")
    for name, label in (("rows.parquet", "Parquet"), ("shards", f"{SHARD_COUNT} shards")):
        results = zip(("compress", "decompress"), run_round_trip(name), reference, strict=True)
        for step, (seconds, peak), (npy_seconds, npy_peak) in results:
            work = f"`{step}`, {label}, {GIGABYTES:g} GB, {mode}"
            report(
                f"{work}: share of npy's speed",
                100 * npy_seconds / seconds,
                ours=f"{seconds:.1f} s",
                peer=f"npy: {npy_seconds:.1f} s",
                unit="%",
                at_least=70,
            )
            peer = f"npy: {npy_peak:.0f} MB"
            report(f"{work}: peak memory", peak, peer=peer, unit=" MB", at_most=500)


def read_with_h5py(path):
    """Every dataset, by name, which is faster than `visititems`."""
    with h5py.File(path) as file:
        for group in file["db"].values():
            for dataset in group.values():
                dataset[()]


@pytest.mark.slow
def test_hloc_keeps_up_with_h5py(report, data, tmp_path):
    """Two descriptors per image, so that the cost per image dominates."""
    rows = (datasets.sift(data, "train")[: 2 * IMAGE_COUNT] / 512).astype("f2")
    keypoints = np.random.default_rng(0).uniform(0, 1000, (IMAGE_COUNT, 2, 2)).astype("f4")
    with h5py.File(source := tmp_path / "features.h5", "w") as file:
        for index, pair in enumerate(rows.reshape(-1, 2, 128)):
            group = file.create_group(f"db/{index}.jpg")
            group.update(descriptors=pair.T, keypoints=keypoints[index])
    start = time.perf_counter()
    read_with_h5py(source)
    h5py_seconds = time.perf_counter() - start
    for mode, options in (("lossless", ()), ("32 bytes", ("--bytes", 32))):
        seconds, _ = command("compress", source, tmp_path / mode, *options, "--threads", 1)
        report(
            f"`compress`, hloc, {IMAGE_COUNT:,} images, {mode}: time over h5py's read",
            seconds / h5py_seconds,
            ours=f"{seconds:.1f} s",
            peer=f"h5py: {h5py_seconds:.1f} s",
            unit="x",
            at_most=2,
        )
    shutil.rmtree(tmp_path)
