"""The tree, the descriptor codec and queries."""

import functools

import faiss
import numpy as np

import featpress as fp
from scaling import CODE_SIZE, N_FEATURES, Work, get_queries, get_rows, register_workload
from tree_peer import numpy_tree


@functools.cache
def get_codec():
    return fp.DescriptorCodec.fit(get_rows(30_000))


@functools.cache
def get_faiss_codec(name):
    """`name` is "PQ" or "OPQ". Training is short, since only speed is compared."""
    prefix = f"OPQ{CODE_SIZE}," if name == "OPQ" else ""
    index = faiss.index_factory(N_FEATURES, f"{prefix}PQ{CODE_SIZE}np")
    if prefix:
        faiss.downcast_VectorTransform(index.chain.at(0)).niter = 1
    index.train(get_rows(10_000).astype("f4"))
    return index


def prepare_faiss_fit(rows):
    peer, floats = faiss.ProductQuantizer(N_FEATURES, CODE_SIZE, 8), rows.astype("f4")
    peer.cp.min_points_per_centroid = 1
    return "Faiss PQ", lambda: peer.train(floats)


def prepare_faiss_encode(rows):
    peer, floats = get_faiss_codec("PQ"), rows.astype("f4")
    return "Faiss PQ", lambda: peer.sa_encode(floats)


def prepare_faiss_decode(rows):
    peer = get_faiss_codec("OPQ")
    codes = peer.sa_encode(rows.astype("f4"))
    return "Faiss OPQ", lambda: peer.sa_decode(codes)


@register_workload("tree_fit", 300, 20_000)
def prepare_tree_fit(size):
    rows, floats = get_rows(size), get_rows(size).astype("f4")
    return Work(lambda: fp.PartitionTree.fit(rows, 5), "NumPy", lambda: numpy_tree(floats, 5))


@register_workload("local_transforms", 10, 20_000)
def prepare_local_transforms(size):
    tree, rows = fp.PartitionTree.fit(get_rows(30_000), 5), get_rows(size)
    local, mean, axes = (
        fp.LocalTransforms(tree, np.arange(31, 63)),
        tree.means[0],
        tree.axes[0, :11],
    )
    return Work(lambda: local.transform(rows, 11), "NumPy, one PCA", lambda: (rows - mean) @ axes.T)


@register_workload("codec_fit", 300, 10_000)
def prepare_codec_fit(size):
    rows = get_rows(size)
    np.save("in.npy", rows)
    return Work(
        lambda: fp.DescriptorCodec.fit(rows),
        *prepare_faiss_fit(rows),
        ("train", "in.npy", "out.fpm"),
    )


@register_workload("encode", 10, 20_000)
def prepare_encode(size):
    rows, codec = get_rows(size), get_codec()
    np.save("in.npy", rows)
    codec.save("model.fpm", overwrite=True)
    return Work(
        lambda: codec.encode(rows, CODE_SIZE),
        *prepare_faiss_encode(rows),
        ("compress", "in.npy", "out.fpz", "--bytes", CODE_SIZE, "--model", "model.fpm"),
    )


@register_workload("decode", 10, 20_000)
def prepare_decode(size):
    rows, codec = get_rows(size), get_codec()
    blob = codec.encode(rows, CODE_SIZE)
    fp.compress(rows, "in.fpz", CODE_SIZE, codec, overwrite=True)
    return Work(
        lambda: codec.decode(blob), *prepare_faiss_decode(rows), ("decompress", "in.fpz", "out.npy")
    )


@register_workload("pack", 10, 1500)
def prepare_pack(size):
    keypoints, rows, codec = get_rows(size, 4).astype("f4"), get_rows(size), get_codec()
    return Work(lambda: codec.pack_query(keypoints, rows, 3000))


@register_workload("match", 10, 1500)
def prepare_match(size):
    rows, others = get_rows(size), get_queries(1500)
    floats = rows.astype("f4"), others.astype("f4")
    return Work(lambda: fp.match(rows, others), "Faiss", lambda: faiss.knn(*floats, 2))
