import os
import pickle
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse

import featpress as fp
from samples import clustered, squared_error

da = pytest.importorskip("dask.array")
distributed = pytest.importorskip("distributed")

ROWS = clustered(12_000, 32) * np.linspace(0.7, 1.5, 12_000, dtype="f4")[:, None]


@pytest.fixture(scope="module", autouse=True)
def client():
    options = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
    }
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


@pytest.mark.parametrize("method", ["fast", "haar"])
def test_projection_is_lazy_and_sends_no_matrix(method):
    p = fp.OrthoProjection(3000, 200, method=method)
    X = da.random.default_rng(0).random((50, 3000), chunks=(7, 1000))
    Y = fp.dask.project(X, p)
    assert len(pickle.dumps(Y.__dask_graph__())) < 100_000
    np.testing.assert_array_equal(Y.compute(), p.transform(X.compute()))
    sparse = X.rechunk((7, -1)).map_blocks(scipy.sparse.csr_matrix)
    np.testing.assert_allclose(fp.dask.project(sparse, p).compute(), Y.compute(), atol=1e-12)


def test_sketch_sums_the_partitions():
    p, bins = fp.OrthoProjection(5000, 30), np.arange(7000) ** 2 % 5000
    total = fp.dask.sketch(da.from_array(bins, 1000), p, da.from_array(bins / 2, 300)).compute()
    np.testing.assert_allclose(total.value(), p.transform(np.bincount(bins, bins / 2, 5000)))


def test_archives_share_one_step_and_one_ceiling(tmp_path):
    X = da.from_array(ROWS, (2500, 16))
    codec = fp.dask.fit(X)
    fp.dask.compress(X[:100], tmp_path, codec, step=1)
    with pytest.raises(FileExistsError):
        fp.dask.compress(X, tmp_path, codec, 12)
    assert len(fp.dask.read(tmp_path)) == 100
    paths = fp.dask.compress(X, tmp_path, codec, 12, overwrite=True)
    assert sorted(tmp_path.glob("*.fpz")) == paths
    infos = []
    for path in paths:
        with fp.Archive(path) as archive:
            infos.append(archive.info)
    assert len({info.step for info in infos}) == 1 and len(infos) == 5
    assert 0.97 * 12 <= sum(info.code_bytes for info in infos) / len(ROWS) <= 12
    assert squared_error(fp.dask.read(tmp_path).compute(), ROWS) < 32 * infos[0].step ** 2 / 12


def test_a_worker_lost_mid_job_loses_nothing(tmp_path):
    def die_once(block, block_id, marker):
        if block_id[0] == 3 and not Path(marker).exists():
            Path(marker).touch()
            os._exit(1)
        return block

    X = da.from_array(ROWS, (1000, -1))
    codec, marker = fp.DescriptorCodec.fit(ROWS), tmp_path / "died"
    fp.dask.compress(X, tmp_path / "calm", codec, step=0.5)
    fp.dask.compress(
        X.map_blocks(die_once, marker=str(marker), meta=ROWS[:0]),
        tmp_path / "rough",
        codec,
        step=0.5,
    )
    assert marker.exists()
    np.testing.assert_array_equal(
        *(fp.dask.read(tmp_path / name).compute() for name in ("calm", "rough"))
    )


def test_big_endian_float64_is_declared_as_it_is_computed():
    Y = fp.dask.project(da.from_array(ROWS[:9].astype(">f8"), 4), fp.OrthoProjection(32, 8))
    assert Y.dtype == Y.compute().dtype == np.float64


def test_nan_names_its_partition_and_row():
    X = ROWS[:9].copy()
    X[6, 0] = np.nan
    with pytest.raises(ValueError, match=r"partition 1.*row 2"):
        fp.dask.project(da.from_array(X, (4, -1)), fp.OrthoProjection(32, 8)).compute()


def test_one_weight_serves_every_event():
    p, bins = fp.OrthoProjection(10, 4), da.arange(10, chunks=3)
    total = fp.dask.sketch(bins, p, 0.5).compute()
    np.testing.assert_allclose(total.value(), p.transform(np.full(10, 0.5)))


def test_no_rate_is_lossless(tmp_path):
    ids = np.random.default_rng(0).integers(0, 2**60, (900, 5))
    fp.dask.compress(da.from_array(ids, (400, 3)), tmp_path)
    np.testing.assert_array_equal(fp.dask.read(tmp_path).compute(), ids, strict=True)


def test_partitions_share_the_protection_from_outliers_and_row_scales(tmp_path):
    features = ROWS[:3000].astype("f8") * np.repeat([1, 1e-3, 1], 1000)[:, None]
    rows = np.c_[1.7e9 + np.arange(3000), features]
    rows[2500, 4], rows[7, 1:] = -9999, 0
    fp.dask.compress(da.from_array(rows, (1000, -1)), tmp_path, bytes_per_vector=12)
    restored = fp.dask.read(tmp_path).compute()
    np.testing.assert_array_equal(restored[:, 0], rows[:, 0])
    assert restored[2500, 4] == -9999 and not restored[7, 1:].any()
    errors = np.linalg.norm(restored - rows, axis=1) / np.linalg.norm(features, axis=1)
    assert errors.max() < 0.3


def test_numeric_applies_to_every_partition(tmp_path):
    X = da.from_array(np.random.default_rng(0).integers(0, 256, (900, 16), "u1"), (400, -1))
    with pytest.raises(ValueError, match="numeric=True"):
        fp.dask.compress(X, tmp_path, step=4)
    fp.dask.compress(X, tmp_path, step=4, numeric=True)
    assert 0 < squared_error(fp.dask.read(tmp_path).compute(), X.compute()) < 16 * 4
