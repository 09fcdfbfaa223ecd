"""Parquet and Arrow files and directories of shards, against pyarrow's and pandas' readers."""

import json
import stat
from pathlib import Path

import numpy as np
import pytest

import featpress as fp
import fuzz_sources
from featpress.io import read_vectors
from source_files import IDS, ROWS, assert_lossy, read_ids, run_round_trip

pa, pq = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
pytestmark = pytest.mark.usefixtures("in_tmp_path")

LIST_TYPES = {
    "list": pa.list_(pa.float32()),
    "large_list": pa.large_list(pa.float64()),
    "fixed_size_list": pa.list_(pa.float16(), 16),
    "tensor": pa.fixed_shape_tensor(pa.float32(), (4, 4)),
}
NULL_ROWS = [0, 7, 150, 299]


def make_table(vector_type=LIST_TYPES["list"], null_rows=()):
    storage_type = getattr(vector_type, "storage_type", vector_type)
    rows = ROWS.astype(f"f{storage_type.value_type.byte_width}")
    vectors = pa.array(
        [None if i in null_rows else row for i, row in enumerate(rows)], storage_type
    )
    columns = {
        "id": IDS,
        "embedding": vectors if storage_type is vector_type else vector_type.wrap_array(vectors),
        "score": pa.array([None if i % 9 == 0 else i / 7 for i in range(300)]),
        "time": pa.array(range(300), pa.timestamp("ns", "Europe/Paris")),
        "language": pa.array(["en", "fr", "en"] * 100).dictionary_encode(),
        "tokens": [list(range(i % 4)) for i in range(300)],
        "details": [{"page": i, "blob": bytes([i % 256])} for i in range(300)],
    }
    return pa.table(columns, metadata={"model": "é", b"\xff": b"\0"}), np.delete(
        rows, list(null_rows), 0
    )


def write_table(table, name):
    if name.endswith("parquet"):
        pq.write_table(table, name, row_group_size=128, compression="zstd")
        return
    new_writer = pa.ipc.new_file if name.endswith("feather") else pa.ipc.new_stream
    with new_writer(name, table.schema) as writer:
        writer.write_table(table, 128)


def read_table(name):
    if name.endswith("parquet"):
        return pq.read_table(name)
    return (pa.ipc.open_file if name.endswith("feather") else pa.ipc.open_stream)(name).read_all()


def assert_tables_equal(actual, expected, vector_columns=()):
    assert actual.schema.equals(expected.schema, check_metadata=True)
    assert actual.drop_columns(vector_columns).equals(expected.drop_columns(vector_columns))
    for name in vector_columns:
        assert actual[name].is_null().equals(expected[name].is_null())


@pytest.mark.parametrize("null_rows", [[], NULL_ROWS], ids=["full", "nulls"])
@pytest.mark.parametrize("suffix", ["parquet", "arrow", "feather"])
@pytest.mark.parametrize("kind", LIST_TYPES)
def test_list_columns_are_restored_with_the_rest_of_the_table(kind, suffix, null_rows):
    table, rows = make_table(LIST_TYPES[kind], null_rows)
    write_table(table, source := f"x.{suffix}")
    np.testing.assert_array_equal(read_vectors(source, 100, 200), rows[100:200], strict=True)
    assert read_ids(source, "id") == np.delete(IDS, null_rows).tolist()
    assert read_ids(source) == np.delete(range(300), null_rows).tolist()
    np.testing.assert_array_equal(run_round_trip(source, f"exact.{suffix}"), rows)
    assert_tables_equal(read_table(f"exact.{suffix}"), read_table(source))


@pytest.mark.parametrize("kind", ["list", "fixed_size_list"])
def test_only_the_vectors_are_lossy(kind):
    table, rows = make_table(LIST_TYPES[kind], NULL_ROWS)
    write_table(table, "x.parquet")
    decoded = run_round_trip("x.parquet", "y.parquet", 8)
    restored = read_table("y.parquet")
    assert_tables_equal(restored, read_table("x.parquet"), ["embedding"])
    np.testing.assert_array_equal(restored["embedding"].drop_null().to_pylist(), decoded)
    assert_lossy(decoded, rows)
    assert pq.read_metadata("y.parquet").row_group(0).column(0).compression == "ZSTD"
    fp.decompress("archive.fpz", "y.arrow")
    assert read_table("y.arrow").to_pylist() == restored.to_pylist()


def test_a_pandas_frame_keeps_its_index_and_dtypes():
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame(
        {
            "embedding": list(ROWS),
            "count": pandas.array([None, 2, 3] * 100, "Int16"),
            "kind": pandas.Categorical(["b", "a", "b"] * 100, ["c", "b", "a"], ordered=True),
            "month": pandas.period_range("2020-01", periods=300, freq="M"),
        },
        index=pandas.RangeIndex(10, 610, 2, name="position"),
    )
    frame.attrs["model"] = "small"
    frame.to_parquet("x.parquet", row_group_size=100)
    run_round_trip("x.parquet", "y.parquet")
    pandas.testing.assert_frame_equal(restored := pandas.read_parquet("y.parquet"), frame)
    assert restored.attrs == frame.attrs
    assert read_ids("x.parquet", "position") == frame.index.tolist()


@pytest.mark.parametrize("names", ["e{}", "{}", "named"])
def test_one_column_per_value(names):
    labels = list("abcdefghijklmnop") if names == "named" else list(map(names.format, range(16)))
    is_null = np.isin(np.arange(300), NULL_ROWS)
    values = {
        name: pa.array(column, mask=is_null) for name, column in zip(labels, ROWS.T, strict=True)
    }
    others = {"year": np.arange(300)} | ({} if names == "named" else {"score": ROWS[:, 0]})
    write_table(table := pa.table({"id": np.arange(300) * 3} | values | others), "x.parquet")
    assert read_ids("x.parquet", "id")[:2] == [3, 6]
    np.testing.assert_array_equal(run_round_trip("x.parquet", "y.parquet"), ROWS[~is_null])
    assert_tables_equal(read_table("y.parquet"), table)
    assert_lossy(run_round_trip("x.parquet", "y.parquet", 8), ROWS[~is_null])
    assert_tables_equal(read_table("y.parquet"), table, labels)
    selected = read_vectors("x.parquet", column=f"{labels[2]}..{labels[5]}")
    np.testing.assert_array_equal(selected, ROWS[~is_null, 2:6])


def test_numbered_columns_are_read_in_the_order_of_their_numbers():
    table = pa.table(dict(sorted((f"e{index}", ROWS[:, index]) for index in range(16))))
    write_table(table, "x.parquet")
    np.testing.assert_array_equal(run_round_trip("x.parquet", "y.parquet"), ROWS)
    assert_tables_equal(read_table("y.parquet"), table)


@pytest.mark.parametrize("suffix", ["parquet", "feather"])
def test_the_paths_for_large_files_give_the_same_table(monkeypatch, suffix):
    limits = {"ROW_GROUP_BYTES": 1, "MAX_UNMAPPED_BYTES": 1, "MAX_OPEN_COLUMNS": 3}
    for name, limit in (limits | {"BATCH_BYTES": 4000}).items():
        monkeypatch.setattr(f"featpress.io.arrow._{name}", limit)
    table = make_table()[0].drop_columns("embedding")
    for index, column in enumerate(ROWS.T):
        table = table.append_column(f"e{index}", pa.array(column))
    write_table(table, source := f"x.{suffix}")
    assert read_ids(source, "id") == IDS
    np.testing.assert_array_equal(run_round_trip(source, f"y.{suffix}"), ROWS)
    assert_tables_equal(read_table(f"y.{suffix}"), read_table(source))


def test_empty_vectors_and_null_values_are_kept():
    vectors = [[1.0, None], None, [], [3.0, 4.0], [float("inf"), -0.0]]
    write_table(pa.table({"v": vectors}), "x.parquet")
    rows = run_round_trip("x.parquet", "y.parquet")
    np.testing.assert_array_equal(rows, [[1, np.nan], [3, 4], [np.inf, 0]])
    assert read_table("y.parquet")["v"].to_pylist() == vectors


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"v": [[1.0, 2], None, [3.0], [4.0, 5, 6]]}, r"row 2 of 'v' has length 1"),
        ({"v": [[1.0, 2], [3.0], [4.0, 5, 6]]}, r"row 1 of 'v' has length 1"),
        ({"a": [[1.0]], "b": [[2.0]]}, r"'a', 'b'; .*--column"),
        ({"a1": [1.0], "a2": [1.0], "b1": [1.0], "b2": [1.0]}, r"'a1..a2', 'b1..b2'"),
        ({"a1": [1.0], "a2": [1], "a3": [1.0]}, r"'a2' is int64"),
        ({"v": [[1, 2], [3, None]]}, "row 1 has a null"),
        ({"text": ["a"], "score": [1.0]}, "no column of real-valued vectors"),
    ],
)
def test_errors_name_the_cause(columns, message):
    write_table(pa.table(columns), "x.parquet")
    with pytest.raises(ValueError, match=message):
        read_vectors("x.parquet")


@pytest.mark.parametrize(
    ("id_column", "message"),
    [("score", "'score' is null in row 0"), ("time", "integers or text"), ("ID", "it has 'id'")],
)
def test_unusable_ids_are_rejected(id_column, message):
    write_table(make_table()[0], "x.parquet")
    with pytest.raises(ValueError, match=message):
        read_ids("x.parquet", id_column)


@pytest.mark.parametrize("suffix", ["parquet", "arrow", "feather"])
def test_a_truncated_file_is_a_format_error(suffix):
    write_table(make_table()[0], name := f"x.{suffix}")
    Path(name).write_bytes(Path(name).read_bytes()[:-300])
    with pytest.raises(fp.FormatError, match=name):
        read_vectors(name)


def write_shards(table):
    """Numbered without padding, and with an empty shard, as Dask and Spark write them."""
    Path("shards/train").mkdir(parents=True)
    names = [f"train/part.{number}.parquet" for number in (1, 2, 3, 10)]
    for name, part in zip(
        names, (table[:100], table[:0], table[100:200], table[200:]), strict=True
    ):
        pq.write_table(part, f"shards/{name}")
    Path("shards/README.md").write_text("notes")
    Path("shards/train/.part.1.parquet.crc").write_text("stale after a rewrite")
    pq.write_metadata(table.schema, "shards/_metadata")
    return names


def test_a_directory_is_restored_as_a_directory_or_merged():
    table, rows = make_table(null_rows=NULL_ROWS)
    names = write_shards(table)
    assert read_ids("shards") == np.delete(range(300), NULL_ROWS).tolist()
    assert read_ids("shards", "id") == np.delete(IDS, NULL_ROWS).tolist()
    np.testing.assert_array_equal(run_round_trip("shards", "restored"), rows)
    for name in names:
        assert_tables_equal(read_table(f"restored/{name}"), read_table(f"shards/{name}"))
    assert Path("restored/README.md").read_text() == "notes"
    assert not Path("restored/train/.part.1.parquet.crc").exists()
    summarized = pytest.importorskip("pyarrow.dataset").parquet_dataset("restored/_metadata")
    assert summarized.to_table()["id"].to_pylist() == IDS

    fp.decompress("archive.fpz", "merged.parquet")
    assert read_table("merged.parquet").to_pylist() == table.to_pylist()
    with pytest.raises(FileExistsError, match="unused name"):
        fp.decompress("archive.fpz", "restored", overwrite=True)


def test_partition_columns_are_not_lost_in_a_merge():
    pq.write_to_dataset(make_table()[0], "shards", ["language"])
    run_round_trip("shards", "restored")
    assert read_table_rows("restored") == read_table_rows("shards")
    with pytest.raises(ValueError, match=r"partition columns .* no suffix"):
        fp.decompress("archive.fpz", "merged.parquet")


def read_table_rows(directory):
    return pq.read_table(directory).to_pylist()


def test_private_shards_are_restored_as_private():
    Path("shards").mkdir(0o700)
    np.save("shards/0.npy", ROWS[:100])
    np.save("shards/1.npy", ROWS[100:])
    assert_lossy(run_round_trip("shards", "restored", 8), ROWS)
    assert_lossy(np.load("restored/1.npy"), ROWS[100:])
    modes = [stat.S_IMODE(Path(name).stat().st_mode) for name in ("restored", "restored/0.npy")]
    assert modes == [0o700, 0o600]
    np.save("shards/2.npy", ROWS[:, :3])
    with pytest.raises(ValueError, match=r"2\.npy has rows of 3 float32"):
        read_vectors("shards")


@pytest.mark.parametrize("source", ["x.parquet", "shards"])
def test_commands_take_a_table(run, source):
    table, rows = make_table(null_rows=NULL_ROWS)
    table = table.append_column("other", table["embedding"])
    write_table(table, "x.parquet")
    write_shards(table)
    for arguments in (
        ("compress", source, "archive.fpz", "--bytes", 8),
        ("evaluate", source, "--bytes", 8),
        ("train", source, "model.fpm"),
        ("project", source, "projected.npy", "-m", 4),
        ("info", source),
    ):
        assert "'embedding', 'other'" in run(*arguments).stderr
        result = run(*arguments, "--column", "embedding")
        assert result.exit_code == 0, result.stderr
    expected = fp.OrthoProjection(16, 4, seed=0).transform(rows)
    np.testing.assert_allclose(np.load("projected.npy"), expected, atol=1e-6)
    source_rows = json.loads(Path("projected.npy.json").read_text())["source_rows"]
    assert source_rows == np.delete(range(300), NULL_ROWS).tolist()


def test_the_documented_commands_find_the_string_ids(run):
    page = (Path(__file__).resolve().parent.parent / "docs" / "sources.md").read_text()
    write_table(pa.table({"id": IDS, "embedding": list(ROWS)}), "documents.parquet")
    np.save("queries.npy", ROWS[[7, 250]])
    for line in page.partition("```sh\n")[2].partition("```")[0].splitlines():
        result = run(*line.split()[1:])
        assert result.exit_code == 0, result.stderr
    matches = [line.split("\t") for line in result.stdout.splitlines()[1:]]
    assert [matches[0][2], matches[len(matches) // 2][2]] == [IDS[7], IDS[250]]
    assert read_table("restored.parquet")["id"].to_pylist() == IDS


def test_vectors_inside_a_struct_are_reported_and_other_floats_are_not_selected(tmp_path):
    path = tmp_path / "nested.parquet"
    items = [{"model": {"embedding": [0.5, float(row), 2.0]}} for row in range(3)]
    table = pa.table({"price": [1.5, 2.5, 3.5], "weight": [0.1, 0.2, 0.3], "item": items})
    pq.write_table(table, path)
    for column in (None, "item.model.embedding"):
        with pytest.raises(ValueError, match=r"'item\.model\.embedding' is inside a struct"):
            fp.io.read_vectors(path, column=column)
    assert fp.io.read_vectors(path, column="price..weight").shape == (3, 2)

    pq.write_table(table.flatten().flatten(), path)
    assert fp.io.read_vectors(path).tolist() == [item["model"]["embedding"] for item in items]


@pytest.mark.parametrize("is_nested", [False, True], ids=["flat", "nested"])
def test_slices_of_string_views_do_not_repeat_the_data_of_the_batch(is_nested, monkeypatch):
    monkeypatch.setattr("featpress.io.arrow._BATCH_BYTES", 4000)
    monkeypatch.setattr("featpress.sources.arrow._MAX_BATCH_ROWS", 10)
    texts = [None, *(name * 20 for name in IDS[1:])]
    column = pa.array(texts, pa.string_view())
    if is_nested:
        item_type = pa.struct({"text": pa.string_view()})
        column = pa.array([[{"text": text}] for text in texts], pa.large_list(item_type))
    table = pa.table({"text": column, "embedding": list(ROWS)})
    with pa.ipc.new_file("x.feather", table.schema) as writer:
        writer.write_table(table)
    run_round_trip("x.feather", "restored.feather")
    assert_tables_equal(read_table("restored.feather"), table)
    assert Path("restored.feather").stat().st_size < 1.5 * Path("x.feather").stat().st_size


@pytest.mark.skipif(np.dtype(np.longdouble).itemsize == 8, reason="long double is float64")
def test_long_doubles_are_rejected_by_name():
    with pytest.raises(ValueError, match="cannot hold float128"):
        fp.io.write_vectors("x.parquet", ROWS.astype(np.longdouble))


@pytest.mark.parametrize("library", ["pyarrow", "pandas"])
def test_integers_of_a_table_in_memory_are_not_rounded(library):
    create_table = pa.table if library == "pyarrow" else pytest.importorskip("pandas").DataFrame
    fp.compress(create_table({"id": [1, 2**60], "x": [0.5, 1.5]}), "a.fpz")
    table = create_table({"id": [1, 2**60 + 1], "x": [0.5, 1.5]})
    message = rf"\['id'\] has {2**60 + 1} in row 1"
    with pytest.raises(ValueError, match=message):
        fp.compress(table, "b.fpz")
    with pytest.raises(ValueError, match=message):
        fp.append_rows("a.fpz", table)


def test_a_large_dictionary_does_not_shorten_row_groups(monkeypatch):
    monkeypatch.setattr("featpress.io.arrow._ROW_GROUP_BYTES", 2 * ROWS.nbytes)
    monkeypatch.setattr("featpress.sources.arrow._MAX_BATCH_ROWS", 10)
    titles = pa.array([name * 30 for name in IDS]).dictionary_encode()
    pq.write_table(pa.table({"title": titles, "embedding": list(ROWS)}), "x.parquet")
    run_round_trip("x.parquet", "restored.parquet")
    assert_tables_equal(read_table("restored.parquet"), read_table("x.parquet"))
    assert pq.read_metadata("restored.parquet").num_row_groups == 1


def test_an_archived_batch_with_a_negative_row_count_is_rejected():
    content = list(fuzz_sources.TARGETS["source_content"][1]())[-1]
    # Only the batch's length is a 64-bit 2 here: the table has two rows and no other column.
    head, length, tail = content.rpartition((2).to_bytes(8, "little"))
    assert length
    with pytest.raises(fp.FormatError):
        fuzz_sources.restore_content(head + b"\xff" * 8 + tail)
