"""Archives and source files."""

import functools
import lzma
from pathlib import Path

import faiss
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import safetensors.numpy

import featpress as fp
from scaling import CODE_SIZE, N_FEATURES, Work, get_queries, get_rows, register_workload
from scaling.codec import get_codec


@functools.cache
def compress_xz(size):
    return lzma.compress(get_rows(size), preset=0)


def write_archive(size, is_lossy):
    """The microbenchmarks read this file too."""
    options = {"bytes_per_vector": CODE_SIZE, "model": get_codec()} if is_lossy else {}
    fp.compress(get_rows(size), "in.fpz", **options, overwrite=True)


@register_workload("lossless_compress", 10, 20_000)
def prepare_lossless_compress(size):
    rows = get_rows(size)
    np.save("in.npy", rows)
    return Work(
        lambda: fp.compress(rows, "out.fpz", overwrite=True),
        "xz -0",
        lambda: Path("out.xz").write_bytes(lzma.compress(rows, preset=0)),
        ("compress", "in.npy", "out.fpz"),
    )


@register_workload("lossless_read", 10, 20_000)
def prepare_lossless_read(size):
    write_archive(size, is_lossy=False)
    Path("in.xz").write_bytes(compress_xz(size))
    return Work(
        lambda: fp.Archive("in.fpz")[:],
        "xz -0",
        lambda: lzma.decompress(Path("in.xz").read_bytes()),
        ("decompress", "in.fpz", "out.npy"),
    )


@register_workload("archive_rows", 10, 20_000)
def prepare_archive_rows(size):
    write_archive(size, is_lossy=True)
    archive, indices = fp.Archive("in.fpz"), np.random.default_rng(0).integers(0, size, 10)
    return Work(lambda: archive[indices])


@register_workload("archive_search", 10, 20_000)
def prepare_archive_search(size):
    write_archive(size, is_lossy=True)
    archive = fp.Archive("in.fpz")
    floats, queries = get_rows(size).astype("f4"), get_queries(300).astype("f4")
    return Work(
        lambda: archive.search(queries, 5),
        "Faiss, raw floats",
        lambda: faiss.knn(queries, floats, 5),
    )


@register_workload("archive_append", 10, 20_000)
def prepare_archive_append(size):
    write_archive(size, is_lossy=True)
    rows = get_queries(100)
    return Work(lambda: fp.append_rows("in.fpz", rows))


@register_workload("archive_update", 10, 20_000)
def prepare_archive_update(size):
    write_archive(size, is_lossy=True)
    np.save("in.npy", np.r_[get_rows(size), get_queries(100)])
    original = Path("in.fpz").read_bytes()

    def update_original():
        Path("out.fpz").write_bytes(original)
        fp.update_archive("out.fpz", "in.npy")

    return Work(update_original, command_arguments=("update", "in.fpz", "in.npy"))


def prepare_source(path, peer_name, read_with_peer):
    return Work(
        lambda: fp.io.read_vectors(path),
        peer_name,
        lambda: read_with_peer(path),
        ("compress", path, "out.fpz"),
    )


def get_embeddings(size):
    return (get_rows(size) + np.random.default_rng(0).random((size, N_FEATURES), "f4")) / 256


@register_workload("read_parquet", 10, 20_000)
def prepare_read_parquet(size):
    column = pa.FixedSizeListArray.from_arrays(get_embeddings(size).ravel(), N_FEATURES)
    pq.write_table(pa.table({"embedding": column}), "in.parquet")

    def read_column(path):
        return pq.read_table(path, use_threads=False)[0].combine_chunks().flatten().to_numpy()

    return prepare_source("in.parquet", "pyarrow", read_column)


@register_workload("read_safetensors", 10, 20_000)
def prepare_read_safetensors(size):
    safetensors.numpy.save_file({"embedding": get_embeddings(size)}, "in.safetensors")
    return prepare_source("in.safetensors", "safetensors", safetensors.numpy.load_file)


@register_workload("read_csv", 10, 5000)
def prepare_read_csv(size):
    np.savetxt("in.csv", get_embeddings(size), "%.6f", ",")
    return prepare_source("in.csv", "NumPy", functools.partial(np.loadtxt, delimiter=","))
