"""The quantizer, the index and the image index."""

import copy
import functools

import faiss
import numpy as np

import featpress as fp
from image_samples import build_index, make_features, make_view
from scaling import (
    CODE_SIZE,
    N_FEATURES,
    SPARSE_N_FEATURES,
    Work,
    get_queries,
    get_rows,
    register_workload,
    write_sparse_rows,
)
from scaling.codec import (
    get_faiss_codec,
    prepare_faiss_decode,
    prepare_faiss_encode,
    prepare_faiss_fit,
)

PROBE_COUNT = 8
FAISS_INDEX = "Faiss IVF, 4-bit PQ"


@functools.cache
def get_quantizer(offset=0):
    return fp.Quantizer.fit(get_rows(30_000) - np.float32(offset), CODE_SIZE)


@register_workload("quantizer_fit", 300, 10_000)
def prepare_quantizer_fit(size):
    rows = get_rows(size)
    return Work(lambda: fp.Quantizer.fit(rows, CODE_SIZE), *prepare_faiss_fit(rows))


@register_workload("quantizer_encode", 1, 10_000)
def prepare_quantizer_encode(size):
    rows, quantizer = get_rows(size), get_quantizer()
    return Work(lambda: quantizer.encode(rows), *prepare_faiss_encode(rows))


@register_workload("quantizer_decode", 1, 10_000)
def prepare_quantizer_decode(size):
    rows, quantizer = get_rows(size), get_quantizer()
    codes = quantizer.encode(rows)
    return Work(lambda: quantizer.decode(codes), *prepare_faiss_decode(rows))


def prepare_quantizer_distances(size, offset):
    rows, query = (values - np.float32(offset) for values in (get_rows(size), get_queries(1)))
    quantizer, peer = get_quantizer(offset), faiss.clone_index(get_faiss_codec("PQ"))
    codes = quantizer.encode(rows)
    peer.add(get_rows(size).astype("f4"))
    return Work(
        lambda: quantizer.compute_distances(query, codes), "Faiss PQ", lambda: peer.search(query, 1)
    )


for name, offset in (("quantizer_distances", 0), ("quantizer_distances_signed", 60)):
    register_workload(name, 10, 10_000)(
        functools.partial(prepare_quantizer_distances, offset=offset)
    )


@register_workload("untrained_encode", 1, 10_000)
def prepare_untrained_encode(size):
    rows, quantizer = get_rows(size).astype("f4"), fp.Quantizer(N_FEATURES, CODE_SIZE)
    peer = faiss.index_factory(N_FEATURES, "RR,RaBitQ2")
    peer.train(get_rows(1000).astype("f4"))
    np.save("in.npy", rows)
    return Work(
        lambda: quantizer.encode(rows),
        "Faiss RaBitQ",
        lambda: peer.sa_encode(rows),
        ("project", "in.npy", "out.npy", "--bytes", CODE_SIZE),
    )


@register_workload("sparse_encode", 1, 5000)
def prepare_sparse_encode(size):
    X = write_sparse_rows(size)
    quantizer = fp.Quantizer(SPARSE_N_FEATURES, CODE_SIZE)
    return Work(
        lambda: quantizer.encode(X),
        command_arguments=("project", "in.npz", "out.npy", "--bytes", CODE_SIZE),
    )


def build_row_index(size):
    index = fp.Index.fit(get_rows(size), CODE_SIZE)
    index.add(get_rows(size))
    return index


def build_faiss_index(floats, list_count):
    index = faiss.index_factory(N_FEATURES, f"IVF{list_count},PQ{2 * CODE_SIZE}x4fsr")
    index.cp.max_points_per_centroid, index.cp.min_points_per_centroid = 64, 1
    index.pq.cp.min_points_per_centroid = 1
    index.train(floats)
    index.add(floats)
    index.nprobe = PROBE_COUNT
    return index


@functools.cache
def get_indexes(size):
    """Ours and Faiss's, with the same number of lists and the same code size."""
    index = build_row_index(size)
    return index, build_faiss_index(get_rows(size).astype("f4"), index.n_lists)


@register_workload("index_build", 300, 20_000)
def prepare_index_build(size):
    floats, list_count = get_rows(size).astype("f4"), get_indexes(size)[0].n_lists
    np.save("in.npy", get_rows(size))
    return Work(
        lambda: build_row_index(size),
        FAISS_INDEX,
        lambda: build_faiss_index(floats, list_count),
        ("index", "in.npy", "out.fpi", "--bytes", CODE_SIZE),
    )


@register_workload("index_search", 300, 20_000)
def prepare_index_search(size):
    (index, peer), queries = get_indexes(size), get_queries(100).astype("f4")
    index.save("in.fpi", overwrite=True)
    np.save("queries.npy", queries)
    return Work(
        lambda: index.search(queries, 10, PROBE_COUNT),
        FAISS_INDEX,
        lambda: peer.search(queries, 10),
        ("search", "in.fpi", "queries.npy", "--probes", PROBE_COUNT),
    )


@register_workload("index_filter", 300, 20_000)
def prepare_index_filter(size):
    (index, peer), query = get_indexes(size), get_queries(1).astype("f4")
    ids = np.arange(0, size, 10)

    def search_peer():
        selector = faiss.IDSelectorBatch(ids)
        options = faiss.SearchParametersIVF(sel=selector, nprobe=PROBE_COUNT)
        return peer.search(query, 10, params=options)

    return Work(lambda: index.search(query, 10, PROBE_COUNT, ids), FAISS_INDEX, search_peer)


@register_workload("index_replace", 300, 20_000)
def prepare_index_replace(size):
    index, row, ids = copy.copy(get_indexes(size)[0]), get_queries(1), np.array([size // 2])
    return Work(lambda: index.add(row, ids))


@register_workload("index_load", 300, 20_000)
def prepare_index_load(size):
    index, peer = get_indexes(size)
    index.save("in.fpi", overwrite=True)
    faiss.write_index(peer, "in.faiss")
    return Work(lambda: fp.Index.load("in.fpi"), FAISS_INDEX, lambda: faiss.read_index("in.faiss"))


@functools.cache
def get_images(size):
    return {f"{seed}.jpg": make_features(seed, 200, N_FEATURES) for seed in range(size)}


@register_workload("image_index_build", 2, 100)
def prepare_image_index_build(size):
    images = get_images(size)
    return Work(lambda: build_index(images, CODE_SIZE))


@register_workload("image_index_search", 2, 100)
def prepare_image_index_search(size):
    index, view = build_index(get_images(size), CODE_SIZE), make_view(get_images(size)["0.jpg"])
    return Work(lambda: index.search(view))
