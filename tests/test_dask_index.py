"""Index shards that `featpress.dask` builds and searches."""

import numpy as np
import pytest
import scipy.sparse

pytest.importorskip("dask.array")

import dask.array as da

import featpress as fp
from featpress.dask import build_index, read_index, search

X = np.random.default_rng(0).normal(size=(300, 24)).astype(np.float32)
ROWS = da.from_array(X, ((100, 0, 3, 197), (12, 12)))
NAMES = [f"{row:04}" for row in range(300)]


@pytest.mark.parametrize("metric", ["l2", "cosine"])
def test_shards_hold_the_codes_of_one_index(tmp_path, metric):
    paths = build_index(ROWS, tmp_path, 12, metric, seed=2)
    expected = fp.Index.fit(X, 12, metric, seed=2)
    expected.add(X)
    assert [len(fp.Index.load(path)) for path in paths] == [100, 0, 3, 197]
    decoded = expected.reconstruct(range(300))
    np.testing.assert_array_equal(read_index(tmp_path).reconstruct(range(300)), decoded)
    # With k = 300, no index has a shortlist that omits a row.
    all_distances, all_ids = expected.search(X[:20], 300)
    distances, ids = search(tmp_path, X[:20], 300)
    np.testing.assert_allclose(distances, all_distances, atol=1e-4)
    np.testing.assert_array_equal(ids[:, :5], all_ids[:, :5])
    assert search(tmp_path, X[101], 4)[1].tolist() == expected.search(X[101], 4)[1].tolist()


def test_text_ids_and_filters_through_a_url(tmp_path):
    url = f"memory://{tmp_path.name}"
    build_index(ROWS, url, model=fp.Index(24, 16), ids=NAMES)
    assert search(url, X, 1)[1].ravel().tolist() == NAMES
    ids = search(url, X[250], allowed_ids=iter(["0001", "0250", "unknown"]))[1]
    assert ids.tolist() == [["0250", "0001"]]
    assert sorted(read_index(url).list_ids()) == NAMES


def test_sparse_chunks_in_many_partitions(tmp_path):
    rows = scipy.sparse.random_array((100, 6000), density=0.004, format="csr", rng=0)
    build_index(da.from_array(rows, (5, -1), asarray=False), tmp_path, 32, "cosine")
    assert search(tmp_path, rows, 3)[1][:, 0].tolist() == list(range(100))


def test_data_frame_with_an_id_column(tmp_path):
    pandas, dd = pytest.importorskip("pandas"), pytest.importorskip("dask.dataframe")
    frame = dd.from_pandas(pandas.DataFrame(X).add_prefix("x").assign(name=NAMES), 3)
    build_index(frame.drop(columns="name"), tmp_path, 16, ids=frame["name"])
    assert search(tmp_path, X, 1)[1].ravel().tolist() == NAMES


def test_failed_build_keeps_the_old_shards(tmp_path):
    build_index(ROWS, tmp_path, 12)
    files = set(tmp_path.iterdir())
    invalid = X.copy()
    invalid[205, 3] = np.nan
    with pytest.raises(FileExistsError):
        build_index(ROWS, tmp_path, 12)
    for options in ({"bytes_per_vector": 12}, {"model": fp.Index(24, 12)}):
        with pytest.raises(ValueError, match="NaN or infinity in row 205"):
            build_index(da.from_array(invalid), tmp_path, overwrite=True, **options)
    with pytest.raises(ValueError, match="7 occurs more than once"):
        build_index(ROWS, tmp_path, 12, ids=[*range(299), 7], overwrite=True)
    assert set(tmp_path.iterdir()) == files
    paths = build_index(ROWS[:50], tmp_path, 12, overwrite=True)
    assert set(tmp_path.iterdir()) == {*paths, tmp_path / "shards.json"}


def test_manifest_cannot_name_files_elsewhere(tmp_path):
    build_index(ROWS, tmp_path, 12)
    manifest = tmp_path / "shards.json"
    manifest.write_text(manifest.read_text().replace("shard-00000", "../shard-00000"))
    with pytest.raises(fp.FormatError, match="file names"):
        search(tmp_path, X)
