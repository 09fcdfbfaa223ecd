import json
import resource
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse

import featpress as fp
from featpress.io import read_vectors, write_vectors
from samples import clustered, sift_like, squared_error
from store_files import NAMES, colmap_content, hdf5_content, unit_rows, write_colmap, write_hloc

pytestmark = pytest.mark.usefixtures("in_tmp_path")
SIFT = sift_like(3000)


def listing():
    return sorted(map(str, Path().iterdir()))


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        ("x.npy", "f8"),
        ("x.npy", ">f2"),
        ("x.npy", "i2"),
        ("x.FVECS", "f4"),
        ("x.bvecs", "u1"),
        ("x.fbin", "f4"),
        ("x.u8bin", "u1"),
        ("x.i8bin", "i1"),
    ],
)
def test_vector_files_come_back_in_their_own_format(run, name, dtype):
    rows = (SIFT // 2).astype(dtype)
    write_vectors(name, rows)
    result = run("compress", name, "--bytes", 32)
    assert run("decompress", f"{name}.fpz", f"back.{name}").exit_code == 0
    back, info = (
        read_vectors(f"back.{name}"),
        json.loads(run("info", f"{name}.fpz", "--json").stdout),
    )
    assert Path(f"back.{name}").stat().st_size == Path(name).stat().st_size
    assert 0.98 * 32 * 3000 <= info["code_bytes"] <= 32 * 3000
    assert info["squared_error"] == pytest.approx(squared_error(back, rows))
    assert f"{info['squared_error']:.5g}" in result.stdout
    assert info["squared_error"] < 0.05 * rows.var(axis=0, dtype=float).sum()


def test_a_trained_model_serves_other_files(run):
    np.save("train.npy", SIFT)
    np.save("other.npy", np.asfortranarray(sift_like(500, seed=1)))
    assert run("train", "train.npy", "m.fpm", "--transforms", 3).exit_code == 0
    assert "transforms: 3" in run("info", "m.fpm").stdout
    assert run("compress", "other.npy", "a", "--step", 10, "--model", "m.fpm").exit_code == 0
    assert run("decompress", "a", "back.fvecs").exit_code == 0
    with fp.Archive("a") as archive:
        assert archive.codec.to_bytes() == Path("m.fpm").read_bytes()
        np.testing.assert_array_equal(read_vectors("back.fvecs"), archive[:])
    assert (
        "is the input"
        in run(
            "compress", "other.npy", "m.fpm", "--step", 1, "--model", "m.fpm", "--overwrite"
        ).stderr
    )


def test_a_ceiling_holds_at_even_quality_when_the_source_drifts():
    rows = clustered(60_000, 32) * np.linspace(0.5, 2, 60_000, dtype="f4")[:, None]
    assert 0.98 * 12 <= fp.compress(rows, "a", 12).bytes_per_vector <= 12
    with fp.Archive("a") as archive:
        first, last = (
            squared_error(archive[part], rows[part]) for part in (slice(5000), slice(-5000, None))
        )
    assert 0.75 < first / last < 1.25


@pytest.mark.parametrize("kinds", [None, (0, 0, 0), (1, 2, 1), (1, 1, 0), (0, 0, 9)], ids=str)
def test_colmap_keeps_all_else_exactly_and_restores_the_norm(kinds):
    written = write_colmap("in.db", kinds=kinds)
    before = Path("in.db").read_bytes()
    info = fp.compress("in.db", "a", 8)
    assert listing() == ["a", "in.db"] and Path("in.db").read_bytes() == before
    fp.decompress("a", "out.db")
    (expected, originals), (content, blobs) = colmap_content("in.db"), colmap_content("out.db")
    assert content == expected and blobs[4] is None
    assert (
        (blobs[3] == originals[3]) == bool(info.exact_images) == (kinds in [(1, 1, 0), (0, 0, 9)])
    )

    rows = written[NAMES[1]]
    restored = np.frombuffer(blobs[2], rows.dtype).reshape(rows.shape)
    np.testing.assert_allclose(
        np.linalg.norm(restored, axis=1), np.linalg.norm(rows, axis=1), rtol=0.01
    )
    assert squared_error(restored, rows) < 0.5 * rows.var(axis=0).sum()
    with fp.Archive("a") as archive:
        assert archive.images == NAMES and archive.descriptors(NAMES[3]).shape == (0, 128)
        np.testing.assert_array_equal(archive.descriptors(NAMES[1]), restored)
        np.testing.assert_array_equal(
            archive.keypoints(NAMES[1]), np.random.default_rng(2).random((300, 6), "f4")
        )
        assert [list(part) for part in archive.locate([299, 301])] == [NAMES[:2], [299, 1]]


def test_blobs_keep_their_columns_in_a_table_of_long_rows():
    write_colmap("in.db")
    with closing(sqlite3.connect("in.db")) as database, database:
        database.execute("CREATE TABLE depth (uuid BLOB, rows, cols, data BLOB)")
        database.execute("INSERT INTO depth VALUES (x'0102', 1, 20000, zeroblob(20000))")
    fp.compress("in.db", "a", 8)
    fp.decompress("a", "out.db")
    assert colmap_content("out.db")[0] == colmap_content("in.db")[0]


def test_rows_still_in_the_write_ahead_log_are_kept():
    write_colmap("in.db")
    with closing(sqlite3.connect("in.db", autocommit=True)) as writer:
        writer.execute("INSERT INTO images VALUES (7, 'late.jpg', 1, NULL)")
        fp.compress("in.db", "a", 16)
    with fp.Archive("a") as archive:
        assert "late.jpg" in archive.images


def test_pycolmap_matches_what_comes_back():
    pycolmap, cv2 = pytest.importorskip("pycolmap"), pytest.importorskip("cv2")
    photo = pytest.importorskip("skimage.data").camera()
    Path("images").mkdir()
    cv2.imwrite("images/a.png", photo)
    cv2.imwrite(
        "images/b.png",
        cv2.warpAffine(photo, cv2.getRotationMatrix2D((256, 256), 20, 0.9), (512, 512)),
    )
    pycolmap.extract_features("in.db", "images")
    fp.compress("in.db", "a", 16)
    fp.decompress("a", "out.db")
    assert colmap_content("out.db")[0] == colmap_content("in.db")[0]
    inliers = []
    for path in ("in.db", "out.db"):
        pycolmap.match_exhaustive(path, {"sift": {"cpu_brute_force_matcher": True}})
        with closing(sqlite3.connect(path)) as database:
            inliers += database.execute("SELECT rows FROM two_view_geometries").fetchone()
    assert inliers[1] > 0.85 * inliers[0] > 100


def test_hloc_keeps_all_else_exactly():
    pytest.importorskip("h5py")
    written = write_hloc("in.h5")
    fp.compress("in.h5", "a", 24)
    fp.decompress("a", "out.h5")
    expected, content = hdf5_content("in.h5"), hdf5_content("out.h5")
    with fp.Archive("a") as archive:
        for name in ("db/1.jpg", "db/deep/é.jpg"):
            *facts, values = content.pop(f"{name}/descriptors")
            assert tuple(facts) == expected.pop(f"{name}/descriptors")[:-1]
            np.testing.assert_array_equal(archive.descriptors(name), np.transpose(values))
            np.testing.assert_allclose(np.linalg.norm(values, axis=0), 1, atol=2e-3)
            assert squared_error(np.transpose(values), written[name]) < 0.05
    assert content == expected


def test_large_attributes_and_empty_compressed_datasets_come_back():
    h5py = pytest.importorskip("h5py")
    with h5py.File("in.h5", "w", libver="latest") as file:
        file.attrs["large"] = np.arange(20_000)
        file.create_dataset("a.jpg/descriptors", data=np.zeros((64, 0)), compression="gzip")
    fp.compress("in.h5", "a", 8)
    fp.decompress("a", "out.h5")
    assert hdf5_content("out.h5") == hdf5_content("in.h5")


@pytest.mark.parametrize("shape", [(9, 32), (32, 9)])
def test_kept_descriptors_have_one_row_for_each_keypoint(shape):
    h5py = pytest.importorskip("h5py")
    stored = np.arange(np.prod(shape)).reshape(shape)
    with h5py.File("in.h5", "w") as file:
        file.update({"a.jpg/descriptors": stored, "a.jpg/keypoints": np.zeros((9, 2))})
    fp.compress("in.h5", "a", 8)
    with fp.Archive("a") as archive:
        expected = stored if shape == (9, 32) else stored.T
        np.testing.assert_array_equal(archive.descriptors("a.jpg"), expected)


def test_linked_arrays_are_read_under_every_name():
    h5py = pytest.importorskip("h5py")
    with h5py.File("in.h5", "w") as file:
        file.update({"a/descriptors": unit_rows(40).T, "grid": np.arange(80.0).reshape(40, 2)})
        file.update({"a/keypoints": file["grid"], "b/descriptors": file["a/descriptors"]})
        file["c/descriptors"] = h5py.SoftLink("/a/descriptors")
        file["c/keypoints"] = h5py.SoftLink("/a/keypoints")
        file["d/descriptors"] = h5py.SoftLink("/c/descriptors")
    fp.compress("in.h5", "a", 32)
    with fp.Archive("a") as archive:
        assert len(archive) == 40 and archive.locate([39])[0] == "a"
        for name in "abcd":
            np.testing.assert_array_equal(archive.descriptors(name), archive[:])
        assert archive.keypoints("a")[39, 1] == archive.keypoints("c")[39, 1] == 79


def test_tall_chunks_are_packed_only_once():
    h5py = pytest.importorskip("h5py")
    rows = np.tile(SIFT.astype("f4"), (8, 1))
    with h5py.File("in.hdf5", "w") as file:
        file.create_dataset("train", data=rows, chunks=(len(rows), 2), compression="lzf")
    fp.compress("in.hdf5", "a", 16, fp.DescriptorCodec.fit(SIFT))
    fp.decompress("a", "out.hdf5")
    with h5py.File("out.hdf5") as file:
        # A chunk that is packed again grows, moves, and leaves a hole.
        assert Path("out.hdf5").stat().st_size < file["train"].id.get_storage_size() + 20_000


def test_hdf5_files_that_cannot_be_copied_are_refused_with_the_reason():
    h5py = pytest.importorskip("h5py")
    with h5py.File("block.h5", "w", userblock_size=1024) as file:
        file["train"] = SIFT
    with pytest.raises(ValueError, match="user block"):
        fp.compress("block.h5", "a", 8)
    with h5py.File("in.h5", "w") as file:
        file["train"] = SIFT
        file.create_dataset("lists", (1,), h5py.vlen_dtype(np.dtype("i4").newbyteorder()))
        command = [sys.executable, "-m", "featpress", "info", "in.h5"]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        assert "in.h5 is open for writing" in result.stderr
    with pytest.raises(ValueError, match=r"lists .* byte order"):
        fp.compress("in.h5", "a", 8)


def test_only_train_is_lossy_in_ann_benchmarks_files():
    h5py = pytest.importorskip("h5py")
    with h5py.File("in.hdf5", "w") as file:
        file.attrs["distance"] = "euclidean"
        file.update(
            train=SIFT.astype("f4"), test=unit_rows(9), neighbors=np.arange(90).reshape(9, 10)
        )
    fp.compress("in.hdf5", "a", 32)
    fp.decompress("a", "out.hdf5")
    expected, content = hdf5_content("in.hdf5"), hdf5_content("out.hdf5")
    assert 0 < squared_error(content.pop("train")[-1], expected.pop("train")[-1]) < 5000
    assert content == expected
    with h5py.File("in.hdf5", "a") as file:
        file.attrs["distance"] = "hamming"
    with pytest.raises(ValueError, match="bit strings"):
        fp.compress("in.hdf5", "b", 32)


def test_what_is_not_a_real_valued_descriptor_is_refused(run):
    write_vectors("ids.ivecs", np.arange(800).reshape(8, 100))
    scipy.sparse.save_npz("sparse.npz", scipy.sparse.eye_array(9).tocsr())
    np.save("bits.npy", np.packbits(clustered(2000, 256) > 0, axis=1))
    np.save("nan.npy", np.where(np.arange(3000)[:, None] == 2345, np.nan, SIFT))
    for name, reason in {
        "ids.ivecs": "ids",
        "sparse.npz": "sparse",
        "bits.npy": "bit strings",
        "nan.npy": "row 2345",
    }.items():
        for arguments in (("compress", name, "out", "--bytes", 8), ("train", name, "out")):
            result = run(*arguments)
            assert (
                result.exit_code == 1 and reason in result.stderr and result.stderr.count("\n") == 1
            )
    assert not Path("out").exists()


def test_refusals_speak_of_the_source():
    rows = SIFT.astype("f4")
    with pytest.raises(ValueError, match="masked"):
        fp.compress(np.ma.masked_equal(rows, 0), "a", 8)
    with pytest.raises(FileNotFoundError, match="opencv-sift-1"):
        fp.compress(rows, "a", 8, "opencv-sift")
    with pytest.raises(ValueError, match=r"3000 rows .* the smallest rate"):
        fp.compress(rows, "a", 0.001)
    with pytest.raises(ValueError, match="model is for lossy coding"):
        fp.compress(rows, "a", model="opencv-sift-1")
    assert not listing()


def test_real_orb_descriptors_are_refused():
    cv2, photo = pytest.importorskip("cv2"), pytest.importorskip("skimage.data").camera()
    with pytest.raises(ValueError, match="bit strings"):
        fp.compress(cv2.ORB.create().detectAndCompute(photo, None)[1], "a", 8)


def test_evaluate_predicts_what_compress_does(run):
    write_colmap("in.db", rows=600)
    coarse, fine = json.loads(run("evaluate", "in.db", "--bytes", "4,32", "--json").stdout)["rates"]
    info = fp.compress("in.db", "a", 32)
    assert fine["total_bytes"] == pytest.approx(info.total_bytes, rel=0.02)
    assert fine["squared_error"] == pytest.approx(info.squared_error, rel=0.02)
    assert coarse["matches_found"] < fine["matches_found"] == 1
    assert coarse["recall_at_10"] < fine["recall_at_10"]
    assert coarse["worst_pairs"][0]["second"] == NAMES[1]
    pytest.importorskip("matplotlib")
    assert "most matches" in run("evaluate", "in.db", "--bytes", 4, "--plot", "plot.png").stdout
    assert Path("plot.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_a_plot_takes_a_file_name_that_is_not_utf8(run):
    pytest.importorskip("matplotlib")
    np.save("caf\udce9.npy", SIFT[:100])
    assert run("evaluate", "caf\udce9.npy", "--bytes", 8, "--plot", "plot.png").exit_code == 0


def measure_peak_memory(*arguments):
    """The peak resident bytes of a command, which unlike tracemalloc's include C++ allocations."""
    program = f"""
import pathlib, re
from featpress.cli import main
main({[*map(str, arguments), "--threads", "1", "--overwrite"]!r}, standalone_mode=False)
print(re.search(r"VmHWM:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1])
"""
    return 1024 * int(subprocess.check_output([sys.executable, "-c", program]).split()[-1])


@pytest.mark.unsanitized
@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_memory_does_not_follow_the_source():
    fp.DescriptorCodec.fit(SIFT).save("model")
    peaks = []
    for copies in (12, 60):  # Both fill the sample of 32,768 rows.
        np.save("rows.npy", np.tile(SIFT, (copies, 1)).astype("f4"))
        compress = ("compress", "rows.npy", "a", "--step", 20, "--model", "model")
        peaks.append([measure_peak_memory(*compress), measure_peak_memory("decompress", "a", "b")])
    added_bytes = 48 * SIFT.size * 4
    assert (np.diff(peaks, axis=0) < 0.15 * added_bytes).all()


def test_outputs_replace_nothing_unasked_and_never_the_source():
    np.save("x.npy", SIFT)
    Path("alias").symlink_to("x.npy")
    for output in ("x.npy", "alias"):
        with pytest.raises(ValueError, match="is the input"):
            fp.compress("x.npy", output, 8, overwrite=True)
    fp.compress("x.npy", "a", 8)
    with pytest.raises(FileExistsError):
        fp.decompress("a", "x.npy")
    np.testing.assert_array_equal(np.load("x.npy"), SIFT)


@pytest.mark.parametrize("source", ["in.npy", "in.db", "in.h5"])
def test_a_full_disk_leaves_nothing_behind(source):
    if source == "in.h5":
        pytest.importorskip("h5py")
    {"in.npy": lambda path: np.save(path, SIFT), "in.db": write_colmap, "in.h5": write_hloc}[
        source
    ](source)
    fp.compress(source, "a", 32)
    for arguments in (
        ["compress", source, "b", "--bytes", "32"],
        ["decompress", "a", f"out.{source}"],
    ):
        result = subprocess.run(
            [sys.executable, "-B", "-m", "featpress", *arguments],
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000)),
            capture_output=True,
            text=True,
        )
        assert result.returncode == 1 and result.stderr.count("\n") == 1, result.stderr
        assert listing() == ["a", source]


def test_a_kill_leaves_nothing_under_the_final_name():
    np.save("x.npy", np.tile(SIFT, (30, 1)))
    with subprocess.Popen(
        [sys.executable, "-m", "featpress", "compress", "x.npy", "a", "--bytes", "16"]
    ) as process:
        while process.poll() is None and len(listing()) == 1:
            time.sleep(0.002)
        process.kill()
    assert process.returncode == -signal.SIGKILL and not Path("a").exists()
