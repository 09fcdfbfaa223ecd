"""`featpress project` and `featpress recover`, and the files between them."""

import gzip
import json
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse

import featpress as fp
from featpress.io import read_vectors, write_vectors
from featpress.io.vectors import VectorFile
from recovery_trials import planted

X = planted(np.random.default_rng(0), 12, 200, 8, "counts")
MATRIX = fp.OrthoProjection(200, 80).matrix()


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def project(run):
    """Projects to 80 components, and returns the output's arrays as plain NumPy reads them."""

    def project(source, *options):
        result = run("project", source, "out.npz", "-m", 80, "--overwrite", *options)
        assert result.exit_code == 0, result.output
        with np.load("out.npz") as arrays:
            return dict(arrays)

    return project


@pytest.fixture
def refusal(run):
    """Runs a command that must fail and leave no file behind, and returns its message."""

    def refusal(*arguments):
        before = set(Path().iterdir())
        result = run(*arguments)
        assert result.exit_code != 0 and set(Path().iterdir()) == before
        assert len(result.stderr.splitlines()) == 1
        return result.stderr

    return refusal


def svmlight(rows, base):
    pairs = [" ".join(f"{c + base}:{x[c]:g}" for c in np.flatnonzero(x)) for x in rows]
    return "".join(f"{row % 3} {text}\n" for row, text in enumerate(pairs))


@pytest.mark.parametrize("name", ["x.npy", "x.fvecs", "x.BVECS", "x.fbin", "x.u8bin"])
def test_dense_files_round_trip_with_no_other_settings(run, project, name):
    write_vectors(name, X)
    out = project(name, "--seed", 5, "--method", "haar")
    matrix = fp.OrthoProjection(200, 80, seed=5, method="haar").matrix()
    np.testing.assert_allclose(out["vectors"], X @ matrix.T, atol=1e-5)
    assert out["vectors"].dtype == (np.float64 if name == "x.npy" else np.float32)
    assert "12 of 12 rows recovered exactly" in run("recover", "out.npz", "back.npy").stdout
    np.testing.assert_array_equal(np.load("back.npy"), X)


@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "bsr", "dense", "fortran"])
def test_npz_files_round_trip(run, project, layout):
    signed = X * np.linspace(-1, 1, 200)
    if layout in ("dense", "fortran"):
        np.savez_compressed("x.npz", rows=np.array(signed, ">f8", order="CF"[layout != "dense"]))
    else:
        scipy.sparse.save_npz("x.npz", scipy.sparse.csr_array(signed).asformat(layout))
    np.testing.assert_allclose(project("x.npz")["vectors"], signed @ MATRIX.T, atol=1e-12)
    assert run("recover", "out.npz", "back.npz").exit_code == 0
    errors = np.linalg.norm(scipy.sparse.load_npz("back.npz") - signed, axis=1)
    with np.load("back.npz") as arrays:
        assert arrays["identified"].all() and (errors <= arrays["error_bound"]).all()


def test_wide_csr_with_unsorted_repeated_indices_and_empty_rows(project, monkeypatch):
    monkeypatch.setattr("featpress.io.sparse._CHUNK_ENTRIES", 2)
    n = 1 << 24
    matrix = scipy.sparse.csr_array(([1.0, 2, 3, 4], [n - 1, 5, 5, 0], [0, 0, 3, 3, 4, 4]), (5, n))
    scipy.sparse.save_npz("x.npz", matrix)
    expected = fp.OrthoProjection(n, 80).transform(matrix)
    np.testing.assert_allclose(project("x.npz")["vectors"], expected, atol=1e-15)


@pytest.mark.parametrize("name", ["x.npy", "x.npz"])
def test_input_is_streamed(run, name):
    rows = np.ones((16_000, 1000), np.float32)
    if name == "x.npy":
        np.save(name, rows)
    else:
        scipy.sparse.save_npz(name, scipy.sparse.csr_array(rows), compressed=False)
    tracemalloc.start()
    result = run("project", name, "out.npz", "-m", 900, "--threads", 1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result.exit_code == 0 and peak < rows.nbytes / 3


def test_float16_neither_overflows_nor_underflows(run, project):
    factors = 10.0 ** np.linspace(-300, 300, 12)[:, None]
    factors[3] = 0
    np.save("x.npy", X * factors)
    out = project("x.npy", "--dtype", "float16")
    assert out["vectors"].dtype == np.float16 and (np.frexp(out["scale"])[0] == 0.5).all()
    restored = out["vectors"] * out["scale"][:, None]
    np.testing.assert_allclose(restored, X @ MATRIX.T * factors, rtol=2**-11)


def test_counts_come_back_exactly_from_float16(run, project):
    np.save("x.npy", X)
    project("x.npy", "--dtype", "float16")
    assert run("recover", "out.npz", "back.fvecs").exit_code == 0
    np.testing.assert_array_equal(read_vectors("back.fvecs"), X)


def test_plain_output_has_its_settings_beside_it(run, refusal):
    np.save("x.npy", X)
    assert run("project", "x.npy", "y.fbin", "-m", 80, "--seed", 9).exit_code == 0
    assert json.loads(Path("y.fbin.json").read_text())["seed"] == 9
    assert run("recover", "y.fbin", "back.npy").exit_code == 0
    Path("y.fbin.json").unlink()
    assert "--features" in refusal("recover", "y.fbin", "again.npy")
    assert run("recover", "y.fbin", "again.npy", "--features", 200, "--seed", 9).exit_code == 0
    np.testing.assert_allclose(np.load("again.npy"), np.load("back.npy"), atol=1e-4)


def test_unidentified_rows_are_named_and_never_passed_off(run, project):
    rows = X.copy()
    rows[[1, 4, 5, 6]] = planted(np.random.default_rng(1), 4, 200, 120, "counts")
    np.save("x.npy", rows)
    project("x.npy")
    for name, load in (("b.npy", np.load), ("b.npz", lambda n: scipy.sparse.load_npz(n).toarray())):
        result = run("recover", "out.npz", name, "--max-iterations", 300)
        assert result.exit_code == 1 and result.stderr.endswith(": 1, 4-6\n")
        assert np.flatnonzero(np.isnan(load(name)).any(axis=1)).tolist() == [1, 4, 5, 6]
    assert "components may be too few" in result.stderr
    assert run("recover", "out.npz", "kept.npy", "--keep-unidentified").exit_code == 1
    assert np.isfinite(np.load("kept.npy")).all()


def test_no_rows(run, project):
    np.save("x.npy", X[:0])
    assert project("x.npy", "--dtype", "float16")["vectors"].shape == (0, 80)
    assert run("recover", "out.npz", "back.npz").exit_code == 0
    assert scipy.sparse.load_npz("back.npz").shape == (0, 200)


def test_images_round_trip_in_a_recorded_order_and_can_be_repeated(run, project):
    cv2 = pytest.importorskip("cv2")
    names = ["a/1.PNG", "a/é, 'x'.png", "b.png"]
    images = np.random.default_rng(0).integers(256, size=(3, 6, 10), dtype=np.uint8)
    Path("images/a").mkdir(parents=True)
    Path("images/notes.txt").touch()
    for name, image in zip(names, images, strict=True):
        Path("images", name).write_bytes(cv2.imencode(".png", image)[1])
    out = project("images", "--grid", "1x2", "--mapping", "nri_uniform", "--seed", 2)
    assert out["files"].tolist() == names
    assert run("recover", "out.npz", "back.npy").exit_code == 0
    expected = fp.LBP(mapping="nri_uniform", grid=(1, 2)).histogram(images)
    np.testing.assert_array_equal(np.load("back.npy"), expected)

    assert "notes.txt" in run("project", "images", "again.npz", "--like", "out.npz").stderr
    assert Path("again.npz").read_bytes() == Path("out.npz").read_bytes()
    cv2.imwrite("images/tiny.png", images[0, :2])
    assert "tiny.png" in run("project", "images", "bad.npz", "-m", 8).stderr


class TestSvmlight:
    @pytest.mark.parametrize("base", [0, 1])
    def test_rows_and_labels(self, project, base, monkeypatch):
        monkeypatch.setattr("featpress.io.svmlight._CHUNK_CHARACTERS", 100)
        Path("x.svm").write_text(svmlight(X, base))
        out = project("x.svm", "--features", 200, "--index-base", base)
        np.testing.assert_allclose(out["vectors"], X @ MATRIX.T, atol=1e-12)
        np.testing.assert_array_equal(out["labels"], np.arange(12) % 3)

    def test_as_people_save_it(self, project):
        text = "\ufeff# café\r\n\r\n+1\tqid:4 1:2  200:.5e1 # note\r\n-1 qid:5\r\n\r\n"
        Path("x.gz").write_bytes(gzip.compress(text.encode()))
        out = project("x.gz", "--features", 200)
        np.testing.assert_allclose(out["vectors"], [MATRIX[:, [0, 199]] @ [2, 5], np.zeros(80)])
        assert out["labels"].tolist() == [1, -1] and out["query_ids"].tolist() == [4, 5]

    @pytest.mark.parametrize("header", ["", "2 200\n", "# counts\n2 200 7\n"])
    def test_count_header_and_unsorted_columns(self, project, header):
        Path("x.svm").write_text(f"{header}1 9:2 0:3 4:1\n6 5:1\n")
        out = project("x.svm", "--features", 200)
        np.testing.assert_allclose(out["vectors"], [MATRIX[:, [9, 0, 4]] @ [2, 3, 1], MATRIX[:, 5]])
        assert out["labels"].tolist() == [1, 6]

    @pytest.mark.parametrize("query_ids", [[2**63 - 1, -1], [2**64 - 1, 1], ["q7", "8"]])
    def test_query_ids_are_exact(self, run, project, query_ids):
        Path("x.svm").write_text("".join(f"1 qid:{query_id} 0:1\n" for query_id in query_ids))
        assert project("x.svm", "--features", 200)["query_ids"].tolist() == query_ids
        run("project", "x.svm", "out.npy", "-m", 80, "--features", 200)
        run("recover", "out.npy", "back.npz")
        assert np.load("back.npz")["query_ids"].tolist() == query_ids

    def test_columns_beyond_32_bits(self, project):
        columns, width = [0, 2**31 + 5, 2**32 + 9], 2**33
        Path("x.svm").write_text("".join(f"1 {column}:2\n" for column in columns))
        rows = scipy.sparse.csr_array(([2.0] * 3, columns, range(4)), (3, width))
        expected = fp.OrthoProjection(width, 80).transform(rows)
        np.testing.assert_array_equal(project("x.svm", "--features", width)["vectors"], expected)

    def test_several_labels_or_none(self, project):
        Path("x").write_text("1,4 0:1\n 3:1\n2 5:1\n")
        out = project("x", "--features", 200)
        np.testing.assert_allclose(out["vectors"], MATRIX[:, [0, 3, 5]].T)
        assert out["labels"].tolist() == ["1,4", "", "2"]

    @pytest.mark.parametrize(
        ("text", "message"),
        [
            ("1 3:1\n", "--index-base"),
            ("1,2,3\n4,5,6\n", "no column:value pairs"),
            ("1 0:1\n\n1 200:1\n", "line 3"),
            ("1 0:1\n1 2:1,5\n1 2:1\n", "line 2"),
            ("1 0:1\n1 2:nan\n", "line 2"),
            ("title\n1 0:1\n", "line 1"),
            ("1 0:1\n1 5:1 2:1 5:1\n", "line 2, is not valid svmlight: it has a column more"),
            ("1 0:1\n1 2:1:3\n", "line 2"),
            ("1 0:1\n1 2:\n1 4:1\n", "line 2"),
            ("3 200 9\n1 0:1\n", "has 1 rows, but its header declares 3"),
            ("# nothing\n", "no rows"),
        ],
    )
    def test_doubt_is_an_error(self, refusal, text, message):
        Path("x.svm").write_text(text)
        assert message in refusal("project", "x.svm", "out.npz", "-m", 8, "--features", 200)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("project x.npy x.npy -m 8 --overwrite", "is the input"),
        ("project x.npy out.npz -m 8", "exists"),
        ("project x.npy y.npz -m 201", "length 200"),
        ("project x.npy y.npz -m 8 --features 7", "length 200"),
        ("project x.npy y.npy -m 8 --dtype float16", "npz"),
        ("project x.npy y.csv -m 8", "must end in"),
        ("project x.npy y.npz -m 8 --grid 2x2", "only to images"),
        ("project out.npz y.npz -m 8 --column x", "no array of vectors named"),
        ("project text y.npz -m 8", "--features"),
        ("project nan.npy y.npy -m 8 --threads 1", "row 1999"),
        ("project tiny.npy y.npz -m 8 --dtype float32", "row 0 is beyond the range"),
        ("recover out.npz out.npz --overwrite", "is the input"),
        ("recover out.npz y.npy --seed 1", "no settings"),
    ],
)
def test_refusals(project, refusal, arguments, message):
    np.save("x.npy", X)
    np.save("tiny.npy", X * 1e-60)
    np.save("nan.npy", np.vstack([np.ones((1999, 200)), np.full(200, np.nan)]))
    Path("text").write_text("1 0:1\n")
    project("x.npy")
    assert message in refusal(*arguments.split())


@pytest.mark.parametrize("layout", ["csr", "csc"])
@pytest.mark.parametrize(
    "damage", [{"indices": [0, 900]}, {"indptr": [0, 2, 1]}, {"shape": [10**14, 10**14]}]
)
def test_inconsistent_sparse_files_are_refused(refusal, layout, damage):
    parts = {"shape": [2, 2], "data": [1.0, 2], "indices": [0, 1], "indptr": [0, 1, 2]}
    np.savez("x.npz", format=layout.encode(), **parts | damage)
    assert "not a valid matrix" in refusal("project", "x.npz", "y.npz", "-m", 1)


def test_damage_is_refused_or_harmless(run, project):
    np.save("x.npy", X[:2])
    project("x.npy", "--dtype", "float16")
    whole = Path("out.npz").read_bytes()
    for place in range(0, len(whole), 23):
        flipped = whole[:place] + bytes([whole[place] ^ 1 << place % 8]) + whole[place + 1 :]
        for content in (whole[:place], flipped):
            Path("bad.npz").write_bytes(content)
            result = run("recover", "bad.npz", "back.npy", "--overwrite")
            if result.exit_code:
                assert "bad.npz" in result.stderr
            else:
                np.testing.assert_array_equal(np.load("back.npy"), X[:2])


@pytest.mark.filterwarnings("default")
def test_query_ids_on_only_some_rows_are_reported(run):
    pytest.importorskip("sklearn")
    Path("x.svm").write_text("1 qid:3 0:1\n1 5:1\n")
    result = run("project", "x.svm", "out.npz", "-m", 8, "--features", 200)
    assert result.exit_code == 0 and "qid" in result.stderr


def test_output_names_need_not_be_utf8(run):
    np.save("x.npy", X)
    assert run("project", "x.npy", "caf\udce9.npz", "-m", 80).exit_code == 0
    assert run("recover", "caf\udce9.npz", "caf\udce9.npy").exit_code == 0


def test_a_wide_file_stored_by_columns_is_read_in_few_passes(project, monkeypatch):
    wide = np.asfortranarray(np.eye(64, 20_000, dtype=np.float32))
    np.save("x.npy", wide)
    read, passes = VectorFile.read, []
    monkeypatch.setattr(VectorFile, "read", lambda *args: passes.append(1) or read(*args))
    vectors = project("x.npy", "--threads", 1)["vectors"]
    np.testing.assert_allclose(vectors, fp.OrthoProjection(20_000, 80).transform(wide), atol=1e-6)
    assert len(passes) == 1


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("stored", ["f4", "i8", "?"])
def test_unsorted_and_repeated_columns(project, stored, dtype):
    rows = scipy.sparse.csr_array((np.ones(3, stored), [7, 4, 7], [0, 3]), (1, 200))
    scipy.sparse.save_npz("x.npz", rows)
    vectors = project("x.npz", "--dtype", dtype)["vectors"]
    np.testing.assert_allclose(vectors, rows.toarray() @ MATRIX.T, atol=1e-6)


@pytest.mark.parametrize("layout", [scipy.sparse.coo_array, scipy.sparse.coo_matrix])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_duplicate_uint8_entries_do_not_wrap_around(project, layout, dtype):
    matrix = layout((np.array([200, 100], "u1"), ([0, 0], [7, 7])), shape=(1, 200))
    scipy.sparse.save_npz("x.npz", matrix)
    vectors = project("x.npz", "--dtype", dtype)["vectors"]
    np.testing.assert_allclose(vectors[0], 300 * MATRIX[:, 7], atol=1e-4)


def test_column_selects_a_dataset(project):
    with pytest.importorskip("h5py").File("x.h5", "w") as file:
        file["first"], file["second"] = X[::-1], X
    vectors = project("x.h5", "--column", "second")["vectors"]
    np.testing.assert_allclose(vectors, X @ MATRIX.T, atol=1e-12)


def test_source_dtype_describes_a_bin_file(project):
    write_vectors("x.u8bin", X)
    Path("x.u8bin").rename("x.bin")
    vectors = project("x.bin", "--source-dtype", "uint8")["vectors"]
    np.testing.assert_allclose(vectors, X @ MATRIX.T, atol=1e-4)
