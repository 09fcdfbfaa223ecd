"""`featpress index` and `featpress search`."""

import csv
import json
import stat
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse

import featpress as fp
from featpress import _row_batches
from featpress.cli import _row_sources, search

pytestmark = pytest.mark.usefixtures("in_tmp_path")

X = np.random.default_rng(0).normal(size=(300, 24)).astype(np.float32)
QUERIES = X[[7, 150, 299]] + np.float32(0.01)
SPARSE = scipy.sparse.random_array((120, 6000), density=0.004, format="csr", rng=0)
TEXT_IDS = [
    "007",
    "1e3",
    "a\tb",
    'say "x",\ny',
    "=1+1",
    "\x1b[2J",
    *map("row {}".format, range(294)),
]


@pytest.fixture
def run_checked(run):
    def run_checked(*arguments):
        result = run(*arguments)
        assert result.exit_code == 0, result.output
        return result.stdout

    return run_checked


@pytest.fixture
def get_error(run):
    """Runs a command that must fail and write nothing, and returns its message."""

    def get_error(*arguments):
        files = set(Path().iterdir())
        result = run(*arguments)
        assert result.exit_code != 0 and set(Path().iterdir()) == files
        return result.stderr

    return get_error


@pytest.fixture
def find_neighbors(run_checked):
    """Runs `search`, and returns the arrays of its npz output."""

    def find_neighbors(*arguments):
        run_checked("search", *arguments, "-o", "results.npz", "--overwrite")
        with np.load("results.npz") as arrays:
            return dict(arrays)

    return find_neighbors


@pytest.fixture
def dense_index(run_checked):
    np.save("x.npy", X)
    np.save("q.npy", QUERIES)
    run_checked("index", "x.npy", "x.fpi", "--bytes", 12)


def write_table(ids, rows=X, path="x.parquet"):
    pyarrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    parquet.write_table(pyarrow.table({"id": ids, "vector": list(rows)}), path, row_group_size=100)


def write_svmlight(path, matrix):
    pairs = (zip(row.indices + 1, row.data, strict=True) for row in matrix.tocsr())
    lines = ("1 " + " ".join(f"{column}:{value}" for column, value in row) for row in pairs)
    Path(path).write_text("\n".join(lines))


def write_images():
    cv2 = pytest.importorskip("cv2")
    Path("images/nested").mkdir(parents=True)
    images = np.random.default_rng(0).integers(0, 256, (12, 40, 40), np.uint8)
    names = [f"{'nested/' * (i > 8)}{i:02}.png" for i in range(12)]
    for name, image in zip(names, images, strict=True):
        cv2.imwrite(f"images/{name}", image)
    return names, images


@pytest.mark.parametrize("metric", ["l2", "ip", "cosine"])
def test_commands_equal_the_python_calls(run_checked, metric):
    np.save("x.npy", X)
    np.save("q.npy", QUERIES)
    run_checked(
        "index", "x.npy", "x.fpi", "--bytes=12", "--metric", metric, "--lists=4", "--seed=3"
    )
    expected = fp.Index.fit(X, 12, metric, 4, seed=3)
    expected.add(X)
    assert Path("x.fpi").read_bytes() == expected.to_bytes()
    assert not Path("x.fpi.json").exists()

    header, *lines = run_checked("search", "x.fpi", "q.npy", "-k", 2, "--probes", 1).splitlines()
    distances, ids = expected.search(QUERIES, 2, 1)
    assert header == "query\trank\tid\tdistance"
    columns = [[0, 0, 1, 1, 2, 2], [1, 2] * 3, ids.ravel(), distances.ravel()]
    np.testing.assert_allclose(np.loadtxt(lines).T, columns, rtol=1e-6)


@pytest.mark.parametrize("source", ["x.npy", "x.fpz"])
def test_rerank_gives_exact_distances(dense_index, find_neighbors, monkeypatch, source):
    fp.compress("x.npy", "x.fpz")
    monkeypatch.setattr(search, "_MAX_BATCH_BYTES", 5000)
    results = find_neighbors("x.fpi", "q.npy", "-k", 3, "--rerank", source)
    distances, ids = fp.nearest(QUERIES.astype(float), X, 3)
    np.testing.assert_array_equal(results["ids"], ids)
    np.testing.assert_allclose(results["distances"], distances)


def test_archive_gives_the_index_of_its_rows(dense_index, run_checked):
    fp.compress("x.npy", "x.fpz")
    run_checked("index", "x.fpz", "archive.fpi", "--bytes", 12)
    assert Path("archive.fpi").read_bytes() == Path("x.fpi").read_bytes()


@pytest.mark.parametrize("source", ["x.parquet", "x.fpz"])
def test_rerank_uses_the_stored_id_column(run_checked, find_neighbors, source):
    write_table(np.arange(300)[::-1])  # These would also pass as row numbers.
    fp.compress("x.parquet", "x.fpz")
    np.save("q.npy", QUERIES)
    run_checked("index", source, "x.fpi", "--bytes", 12, "--id-column", "id")
    results = find_neighbors("x.fpi", "q.npy", "-k", 1, "--rerank", source)
    assert results["ids"].ravel().tolist() == [292, 149, 0]
    np.testing.assert_allclose(results["distances"], 24e-4, rtol=1e-3)


def test_text_ids_stay_text_in_every_output(run_checked, find_neighbors):
    write_table(TEXT_IDS)
    np.save("q.npy", X[:6])
    run_checked("index", "x.parquet", "x.fpi", "--bytes", 12, "--id-column", "id")
    arguments = "x.fpi", "q.npy", "-k", 1, "--rerank", "x.parquet"
    lines = run_checked("search", *arguments).splitlines()[1:]
    expected = ["007", "1e3", r"a\tb", r'say "x",\ny', "=1+1", r"\x1b[2J"]
    assert [line.split("\t")[2] for line in lines] == expected
    for suffix in ("csv", "tsv", "jsonl", "parquet", "npy"):
        run_checked("search", *arguments, "-o", f"out.{suffix}")
    for suffix, delimiter in (("csv", ","), ("tsv", "\t")):
        with Path(f"out.{suffix}").open(newline="") as file:
            file.readline()
            rows = csv.reader(file, delimiter=delimiter, quoting=csv.QUOTE_NONNUMERIC)
            assert [row[2] for row in rows] == TEXT_IDS[:6]
    records = map(json.loads, Path("out.jsonl").read_text().splitlines())
    assert [record["id"] for record in records] == TEXT_IDS[:6]
    table = pytest.importorskip("pyarrow.parquet").read_table("out.parquet")
    assert table["id"].to_pylist() == np.load("out.npy").ravel().tolist() == TEXT_IDS[:6]
    results = find_neighbors("x.fpi", "x.parquet", "-k", 1, "--query-id-column", "id")
    assert results["query_ids"].tolist() == results["ids"].ravel().tolist() == TEXT_IDS


@pytest.mark.parametrize("source", ["x.txt", "x.fpz"])
def test_words_are_ids_and_one_query_may_be_one_dimensional(run_checked, find_neighbors, source):
    Path("x.txt").write_text("".join(f"w{i} {' '.join(map(str, X[i]))}\n" for i in range(300)))
    fp.compress("x.txt", "x.fpz")
    np.save("q.npy", X[42])
    run_checked("index", source, "x.fpi", "--bytes", 12)
    assert find_neighbors("x.fpi", "q.npy", "-k", 1)["ids"].tolist() == [["w42"]]


def test_repeated_id_is_named_with_its_rows(get_error):
    write_table([*TEXT_IDS[:250], "1e3", *TEXT_IDS[251:]])
    message = get_error("index", "x.parquet", "x.fpi", "--bytes", 12, "--id-column", "id")
    assert "'1e3' more than once, in row 1 and row 250" in message


@pytest.mark.parametrize("sample_bytes", [2000, 1 << 20])
def test_errors_name_the_row_of_the_source(get_error, monkeypatch, sample_bytes):
    monkeypatch.setattr(_row_batches, "_MAX_SAMPLE_BYTES", sample_bytes)
    rows = [None, *X[:260], np.full(24, np.nan, np.float32), *X[262:]]
    write_table(range(300), rows)
    message = get_error("index", "x.parquet", "x.fpi", "--bytes", 12)
    assert "x.parquet holds NaN or infinity in row 261" in message


@pytest.mark.parametrize(("dtype", "cause"), [(np.uint8, "bit strings"), (np.int64, "usually ids")])
def test_non_numeric_rows_need_an_option(get_error, run_checked, dtype, cause):
    np.save("x.npy", np.random.default_rng(0).integers(0, 256, (300, 32)).astype(dtype))
    message = get_error("index", "x.npy", "x.fpi", "--bytes", 12)
    assert cause in message and "--numeric" in message
    run_checked("index", "x.npy", "x.fpi", "--bytes", 12, "--numeric")


def test_outputs_are_private_and_replace_no_input(dense_index, run_checked, get_error):
    assert "--overwrite" in get_error("index", "x.npy", "x.fpi", "--bytes", 12)
    assert "is the input" in get_error("search", "x.fpi", "q.npy", "-o", "q.npy", "--overwrite")
    Path("x.npy").chmod(0o600)
    run_checked("index", "x.npy", "x.fpi", "--bytes", 12, "--overwrite")
    run_checked("search", "x.fpi", "q.npy", "-o", "out.csv")
    assert {stat.S_IMODE(Path(name).stat().st_mode) for name in ("x.fpi", "out.csv")} == {0o600}


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("index x.npy y.fpi", "--bytes"),
        ("index empty.npy y.fpi --bytes 8", "no rows"),
        ("index x.npy y.fpi --bytes 8 --radius 2", "--radius applies only to images"),
        ("search x.npy q.npy", "x.npy: not a featpress index"),
        ("search x.fpi narrow.npy", "rows of length 5, but the index has 24"),
        ("search x.fpi nan.npy", "nan.npy holds NaN or infinity in row 1"),
        ("search x.fpi q.npy out.csv", "does not exist"),
        ("search x.fpi q.npy -o out.xlsx", "must end in .csv"),
        ("search x.fpi q.npy --metric ip", "built for l2"),
        ("search x.fpi q.npy --rerank q.npy", "no row with the id"),
        ("search x.fpi q.npy --picture p.png", "only to an image index"),
    ],
)
def test_invalid_arguments_are_named(dense_index, get_error, arguments, expected):
    np.save("empty.npy", X[:0])
    np.save("narrow.npy", X[:, :5])
    np.save("nan.npy", X[:2] * [[1], [np.nan]])
    assert expected in get_error(*arguments.split())


@pytest.mark.parametrize("source", ["x.npz", "x.svm"])
def test_sparse_sources(run_checked, find_neighbors, monkeypatch, source):
    monkeypatch.setattr(_row_sources, "_SPARSE_CHUNK_ROWS", 50)
    scipy.sparse.save_npz("x.npz", SPARSE)
    write_svmlight("x.svm", scipy.sparse.csr_matrix(SPARSE))
    options = ["--features", 6000, "--index-base", 1] if source == "x.svm" else []
    run_checked("index", source, "x.fpi", "--bytes", 32, "--metric", "cosine", *options)
    assert fp.Index.load("x.fpi").search(SPARSE, 1)[1].ravel().tolist() == list(range(120))
    results = find_neighbors("x.fpi", source, "-k", 1, "--rerank", source)
    assert results["ids"].ravel().tolist() == list(range(120))
    np.testing.assert_allclose(results["distances"], 1)


def test_index_of_images_keeps_its_lbp_settings(run_checked, find_neighbors, get_error):
    names, images = write_images()
    run_checked("index", "images", "x.fpi", "--bytes", 64, "--radius", 2, "--grid", "2x2")
    histograms = fp.LBP(radius=2, grid=(2, 2)).histogram(images)
    assert fp.Index.load("x.fpi").search(histograms, 1)[1].ravel().tolist() == names
    results = find_neighbors("x.fpi", "images", "-k", 1, "--rerank", "images")
    assert results["query_ids"].tolist() == results["ids"].ravel().tolist() == names
    assert not results["distances"].any()
    assert "radius=1.0, but the index has 2.0" in get_error(
        "search", "x.fpi", "images", "--radius=1"
    )

    Path("x.fpi.json").rename("settings.json")
    assert "no LBP settings" in get_error("search", "x.fpi", "images/03.png")
    results = find_neighbors("x.fpi", "images/03.png", "--radius", 2, "--grid", "2x2")
    assert results["ids"][0, 0] == "03.png"


def test_settings_never_apply_to_another_index(run_checked, get_error):
    write_images()
    np.save("x.npy", X)
    run_checked("index", "images", "x.fpi", "--bytes", 16)
    fp.Index(256, 16).save("x.fpi", overwrite=True)
    assert "belongs to another index" in get_error("search", "x.fpi", "images")
    run_checked("index", "x.npy", "x.fpi", "--bytes", 16, "--overwrite")
    assert not Path("x.fpi.json").exists()


@pytest.mark.parametrize("size", ["--bytes=64", "--components=512"])
@pytest.mark.parametrize("suffix", ["npz", "npy"])
def test_projected_files_are_indexed_and_searched(
    run_checked, find_neighbors, get_error, size, suffix
):
    scipy.sparse.save_npz("x.npz", SPARSE)
    projected = f"projected.{suffix}"
    run_checked("project", "x.npz", projected, size, "--seed", 5)
    run_checked("index", projected, "x.fpi", "--bytes", 128)
    exact = ((SPARSE[:1].toarray() - SPARSE.toarray()) ** 2).sum(axis=1)
    for index in ("x.fpi", projected):
        for queries in ("x.npz", projected):
            results = find_neighbors(index, queries, "-k", 5)
            assert results["ids"][:, 0].tolist() == list(range(120))
            ratios = results["distances"][0, 1:] / exact[results["ids"][0, 1:]]
            assert ratios.min() > 0.5 and ratios.max() < 1.5
    assert not find_neighbors("x.fpi", "x.npz", "--rerank", "x.npz")["distances"][:, 0].any()
    run_checked("project", "x.npz", "other.npz", size, "--seed", 6)
    assert "seed=6" in get_error("search", "x.fpi", "other.npz")


def test_codes_of_images_keep_names_and_settings(run, run_checked, find_neighbors):
    names, _ = write_images()
    run_checked("project", "images", "codes.npz", "--bytes", 96, "--radius", 2)
    assert "lowers recall" in run("index", "codes.npz", "x.fpi", "--bytes", 96).stderr
    for index in ("x.fpi", "codes.npz"):
        assert find_neighbors(index, "images", "-k", 1)["ids"].ravel().tolist() == names
