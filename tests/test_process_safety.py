"""featpress inside other people's programs: processes, threads, signals and other libraries."""

import os
import pickle
import signal
import subprocess
import sys
import termios
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import featpress as fp
from featpress._arrays import resolve_threads
from samples import clustered

FIXTURES = Path(__file__).parent / "fixtures"
ROWS = clustered(20_000, 64)


def fresh_objects():
    """None has been used yet, so whatever they build on first use is still to build."""
    tree = fp.PartitionTree.fit(ROWS, 3)
    index = fp.Index.fit(ROWS[:200], 8)
    index.add(ROWS[:1000])
    return (
        fp.OrthoProjection(64, 20),
        fp.OrthoProjection(64, 20, method="haar"),
        fp.LBP(6),
        fp.VisualWords(ROWS[:64]),
        fp.LocalTransforms(tree, fp.grassmann.merge(tree, 3)),
        fp.DescriptorCodec.fit(ROWS[:2000]),
        fp.Quantizer.from_bytes(fp.Quantizer.fit(ROWS[:1000], 8).to_bytes()),
        index,
        fp.Archive(FIXTURES / "colmap-v2.fpz", threads=2),
        fp.Archive(FIXTURES / "lossless-v2.fpz", threads=2),
    )


def use(objects):
    fast, haar, lbp, words, local, codec, quantizer, index, *archives = objects
    codes = quantizer.encode(ROWS[:1000], threads=2)
    results = (
        fast.transform(ROWS, threads=2),
        haar.transform(ROWS, threads=2),
        lbp.project(ROWS.reshape(8, -1, 64), fast, threads=2),
        words.project(ROWS, haar, threads=2),
        local.transform(ROWS, 5, threads=2)[1],
        codec.decode(codec.encode(ROWS, 8, threads=2), threads=2),
        quantizer.decode(codes, threads=2),
        quantizer.compute_distances(ROWS[0], codes, threads=2),
        index.search(ROWS[:100], threads=2)[1],
        index.reconstruct(np.arange(10), threads=2),
        *(archive[:] for archive in archives),
    )
    return [result[-10:].tolist() for result in results]


def test_objects_survive_fork_after_threaded_use():
    # In a new process: the thread sanitizer cannot fork past the threads that other tests leave.
    program = """
import multiprocessing, sys
from test_process_safety import fresh_objects, use
expected = use(objects := fresh_objects())
fork = multiprocessing.get_context("fork")
child = fork.Process(target=lambda: sys.exit(use(objects) != expected), daemon=True)
child.start()
child.join(60)
assert child.exitcode == 0
"""
    subprocess.run([sys.executable, "-c", program], check=True, cwd=Path(__file__).parent)


def test_objects_pickle_into_a_new_process():
    objects = fresh_objects()
    program = """
import pickle, sys
from test_process_safety import use
pickle.dump(use(pickle.load(sys.stdin.buffer)), sys.stdout.buffer)
"""
    output = subprocess.check_output(
        [sys.executable, "-c", program], input=pickle.dumps(objects), cwd=Path(__file__).parent
    )
    assert pickle.loads(output) == use(objects)


def test_threads_share_objects():
    objects = fresh_objects()
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(use, [objects] * 4)) == [use(objects)] * 4


def _long_encode():
    codec, rows = fp.DescriptorCodec.fit(ROWS[:2000]), np.tile(ROWS > 0, (300, 1)).view("u1")
    return lambda: codec.step_for(rows, 30, threads=1)


LONG_CALLS = {
    "haar": lambda: lambda: fp.OrthoProjection(6000, 6000, method="haar", threads=2),
    "codec fit": lambda: lambda: fp.DescriptorCodec.fit(np.tile(ROWS, 8), n_transforms=16),
    "encode": _long_encode,
    "words": lambda: lambda: fp.VisualWords.fit(np.tile(ROWS, 16), 10_000),
    "quantizer": lambda: lambda: fp.Quantizer(64, 32).encode(np.tile(ROWS, (50, 1)), threads=1),
    "index": lambda: lambda: fp.Index(64, 32).add(np.tile(ROWS, (100, 1)), threads=1),
    "search": lambda: lambda: fp.nearest(np.tile(ROWS, (20, 1)), np.tile(ROWS, (20, 1))),
}


@pytest.mark.parametrize("name", LONG_CALLS)
def test_ctrl_c_stops_a_long_call_inside_the_core(ctrl_c, name):
    call, sent = LONG_CALLS[name](), []

    def interrupt():  # It can run only if the call has released the GIL.
        sent.append(time.monotonic())
        os.kill(os.getpid(), signal.SIGINT)

    timer = threading.Timer(0.25, interrupt)
    timer.start()
    try:
        with pytest.raises(KeyboardInterrupt):
            call()
    finally:
        timer.cancel()
    sanitizer = os.environ.get("LD_PRELOAD", "")  # The thread sanitizer is the slowest by far.
    assert time.monotonic() - sent[0] < (60 if "libtsan" in sanitizer else 5 if sanitizer else 2)


@pytest.mark.parametrize(
    "order", ["featpress, faiss, sklearn.cluster", "sklearn.cluster, faiss, featpress"]
)
def test_import_beside_faiss_and_scikit_learn(order):
    pytest.importorskip("faiss")
    pytest.importorskip("sklearn")
    program = f"""
import numpy, {order}
X = numpy.random.default_rng(0).random((3000, 16), "f4")
centers = sklearn.cluster.KMeans(5, random_state=0).fit(X).cluster_centers_
same = faiss.knn(X, centers, 1)[1][:, 0] == featpress.VisualWords(centers).assign(X, threads=2)
assert same.mean() > 0.99
"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=120)


def test_importing_loads_no_other_library_and_links_no_openmp_or_blas():
    program = "import sys, featpress; print(*{name.partition('.')[0] for name in sys.modules})"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not {"scipy", "click", "tqdm", "cv2", "h5py", "sklearn", "dask"} & set(loaded)
    binary = Path(fp._core.__file__).read_bytes()
    assert not any(name in binary for name in (b"libgomp", b"libomp", b"libopenblas", b"libblas"))


def test_threads_default_to_omp_num_threads(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "7,2")
    assert resolve_threads(None) == 7
    monkeypatch.delenv("OMP_NUM_THREADS")
    assert resolve_threads(None) == fp._core.count_usable_cores() <= os.process_cpu_count()


@pytest.mark.parametrize("is_terminal", [False, True])
def test_progress_is_shown_only_on_a_terminal(tmp_path, is_terminal):
    np.save(tmp_path / "rows.npy", ROWS[:10])
    reader, writer = os.openpty() if is_terminal else os.pipe()
    if is_terminal:
        termios.tcsetwinsize(writer, (24, 80))
    arguments = [sys.executable, "-m", "featpress", "project", "rows.npy", "out.npy", "-m", "4"]
    subprocess.run(arguments, cwd=tmp_path, stderr=writer, check=True)
    with os.fdopen(reader, "rb", 0) as output, os.fdopen(writer, "wb", 0) as marker:
        marker.write(b"end")
        assert (b"Projecting" in output.read(4096)) == is_terminal


def test_a_missing_extra_names_what_to_install(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "skimage", None)
    assert "pip install scikit-image" in run("demo").stderr


@pytest.mark.unsanitized
def test_the_demo_runs_both_methods(run):
    pytest.importorskip("skimage")
    output = run("demo").stdout
    assert "projected to 80" in output and "147,456 of 147,456" in output and "Query:" in output
