"""The Dask adapter on DataFrames, URLs and private directories, with the synchronous scheduler."""

import json
import os
import stat
from pathlib import Path

import numpy as np
import pytest

import featpress as fp
from samples import clustered

dask, da = pytest.importorskip("dask"), pytest.importorskip("dask.array")
fsspec = pytest.importorskip("fsspec")
pytestmark = pytest.mark.usefixtures("in_tmp_path")

ROWS = clustered(600, 16).astype(np.float32)
X = da.from_array(ROWS, (250, -1))


@pytest.fixture(autouse=True)
def synchronous_scheduler():
    with dask.config.set(scheduler="synchronous"):
        yield


@pytest.fixture(scope="module")
def codec():
    return fp.DescriptorCodec.fit(ROWS)


def assert_holds_rows(directory, expected=ROWS):
    restored = fp.dask.read(directory)
    assert (restored.shape, restored.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_allclose(restored.compute(), expected, atol=0.5)


def test_url_is_opened_through_fsspec(codec, tmp_path):
    url, file_system = f"memory://{tmp_path.name}/rows", fsspec.filesystem("memory")
    fp.dask.compress(X[:100], url, codec, step=0.1)
    with pytest.raises(FileExistsError):
        fp.dask.compress(X, url, codec, step=0.1)
    assert_holds_rows(url, ROWS[:100])
    urls = fp.dask.compress(X, url, codec, step=0.1, overwrite=True)
    assert_holds_rows(url)
    assert all(map(file_system.exists, urls)) and len(file_system.ls(url)) == len(urls) + 1
    assert not list(tmp_path.iterdir())
    file_system.rm(url, recursive=True)


def test_home_directory_and_file_url(codec, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    paths = fp.dask.compress(X, "~/rows", codec, step=0.1)
    assert {path.parent for path in paths} == {tmp_path / "home" / "rows"}
    assert_holds_rows(Path("~/rows"))
    assert_holds_rows(f"file://{tmp_path}/home/rows")


def test_index_without_a_layout_is_read(codec):
    fp.dask.compress(X, "rows", codec, step=0.1)
    index = json.loads(Path("rows/index.json").read_text())
    del index["layout"]
    Path("rows/index.json").write_text(json.dumps(index))
    assert_holds_rows("rows")


def test_new_archives_are_as_private_as_the_replaced_ones(codec):
    fp.dask.compress(X, "rows", codec, step=0.1)[1].chmod(0o600)
    paths = fp.dask.compress(X, "rows", codec, step=0.1, overwrite=True)
    assert {stat.S_IMODE(path.stat().st_mode) for path in paths} == {0o600}


@pytest.mark.parametrize("interrupts_after_rename", [False, True])
def test_interrupt_leaves_one_whole_array(codec, monkeypatch, interrupts_after_rename):
    fp.dask.compress(X[:100], "rows", codec, step=0.1)
    replace = os.replace

    def interrupt_index_rename(source, destination):
        is_index = Path(destination).name == "index.json"
        if interrupts_after_rename or not is_index:
            replace(source, destination)
        if is_index:
            raise KeyboardInterrupt

    monkeypatch.setattr(os, "replace", interrupt_index_rename)
    with pytest.raises(KeyboardInterrupt):
        fp.dask.compress(X, "rows", codec, step=0.1, overwrite=True)
    assert_holds_rows("rows", ROWS if interrupts_after_rename else ROWS[:100])
    assert len(list(Path("rows").iterdir())) == (4 if interrupts_after_rename else 2)


def test_bit_strings_are_rejected_before_any_file_is_written(codec):
    with pytest.raises(ValueError, match="numeric=True"):
        fp.dask.compress(da.sign(X - 0.123), "rows", codec, 8)
    assert not Path("rows").exists()


@pytest.mark.parametrize("form", ["arrays", "arrow", "parquet", "columns"])
def test_dataframe_gives_the_rows_of_an_array(codec, form):
    pd, pa = pytest.importorskip("pandas"), pytest.importorskip("pyarrow")
    dd = pytest.importorskip("dask.dataframe")
    table = pd.DataFrame({"id": range(len(ROWS)), "embedding": list(ROWS)})
    if form == "arrow":
        table = table.astype({"embedding": pd.ArrowDtype(pa.list_(pa.float32()))})
    with dask.config.set({"dataframe.convert-string": form != "arrays"}):
        frame = dd.from_pandas(table, npartitions=3)
        if form == "parquet":
            table.to_parquet("rows.parquet", row_group_size=200)
            frame = dd.read_parquet("rows.parquet", split_row_groups=True)
        vectors = frame[frame["id"] >= 250]["embedding"]  # The first partition is empty.
        if form == "columns":
            vectors = dd.from_pandas(pd.DataFrame(ROWS[250:]), npartitions=2)
        projection = fp.OrthoProjection(16, 4)
        projected = fp.dask.project(vectors, projection).compute()
        np.testing.assert_array_equal(projected, projection.transform(ROWS[250:]), strict=True)
        fp.dask.compress(vectors, "rows", codec, step=0.1)
    assert_holds_rows("rows", ROWS[250:])


def test_column_that_dask_converted_to_strings_is_explained():
    pd, dd = pytest.importorskip("pandas"), pytest.importorskip("dask.dataframe")
    with pytest.raises(ValueError, match="convert-string"):
        fp.dask.fit(dd.from_pandas(pd.Series(list(ROWS)), npartitions=2))
