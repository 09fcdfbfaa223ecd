"""featpress's index and its peers behind one interface. Built indexes are kept in bench/cache."""

import os

os.environ["RAYON_NUM_THREADS"] = "1"  # Before turbovec reads it.

import hashlib
import re
from pathlib import Path

import numpy as np

import featpress as fp
from datasets import CACHE
from index_sets import load_cached

K = 10


class Contestant:
    """One built index. `search(queries, probe_count)` returns ids; `size` is its stored bytes."""

    family = ""
    has_lists = True

    def __init__(self, search_set, **settings):
        self.settings = settings
        self.label = " ".join([self.family, *(f"{key}={value}" for key, value in settings.items())])
        path = CACHE / "indexes" / re.sub(r"\W+", "-", f"{search_set.name} {self.get_cache_key()}")
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            partial = path.with_suffix(".part")
            self.build(search_set, str(partial), **settings)
            partial.rename(path)
        self.load(str(path))
        files = path.iterdir() if path.is_dir() else [path]
        self.size = max(sum(file.stat().st_size for file in files), self.count_memory())
        self.bytes_per_row = self.size / len(search_set.rows)

    def get_cache_key(self):
        return self.label

    def count_memory(self):
        return 0


def get_centroids(search_set, list_count):
    """The peers' lists: Faiss's k-means, on as many rows per list as featpress takes."""
    import faiss

    def cluster():
        kmeans = faiss.Kmeans(
            search_set.rows.shape[1],
            list_count,
            niter=10,
            max_points_per_centroid=64,
            min_points_per_centroid=1,
        )
        kmeans.train(search_set.rows)
        return kmeans.centroids

    return load_cached(f"{search_set.name}-centroids-{list_count}", cluster)


class Featpress(Contestant):
    family = "featpress"

    def get_cache_key(self):
        """A rebuilt extension may fit another index."""
        return (
            f"{self.label} {hashlib.sha256(Path(fp._core.__file__).read_bytes()).hexdigest()[:8]}"
        )

    def build(self, search_set, path, bytes):
        index = fp.Index.fit(search_set.rows, bytes)
        index.add(search_set.rows)
        index.save(path, overwrite=True)

    def load(self, path):
        self.index = fp.Index.load(path)

    def count_memory(self):
        return self.index.nbytes

    def search(self, queries, probe_count):
        return self.index.search(queries, K, probe_count, threads=1)[1]


class Faiss(Contestant):
    family = "Faiss"

    def build(self, search_set, path, lists, code, opq=0):
        import faiss

        prefix = f"OPQ{opq}," if opq else ""
        index = faiss.index_factory(search_set.rows.shape[1], f"{prefix}IVF{lists},{code}")
        if opq:
            faiss.downcast_VectorTransform(index.chain.at(0)).niter = 12
        else:
            faiss.extract_index_ivf(index).quantizer.add(get_centroids(search_set, lists))
        index.train(search_set.rows[:65_536])
        index.add(search_set.rows)
        faiss.write_index(index, path)

    def load(self, path):
        import faiss

        self.index = faiss.read_index(path)
        self.lists = faiss.extract_index_ivf(self.index)

    def search(self, queries, probe_count):
        self.lists.nprobe = probe_count
        # Its tables for a whole batch at many probes take gigabytes, and overflow their indices.
        step = max(1, 4096 // probe_count)
        batches = (queries[start : start + step] for start in range(0, len(queries), step))
        return np.vstack([self.index.search(batch, K)[1] for batch in batches])


class Rabitqlib(Contestant):
    family = "rabitqlib"

    @staticmethod
    def make_empty(search_set, lists, bits):
        import rabitqlib

        index = rabitqlib.IvfIndex(search_set.rows.shape[1], lists, nbits=bits, seed=0)
        index.set_centroids(get_centroids(search_set, lists))
        return index

    def build(self, search_set, path, lists, bits):
        index = self.make_empty(search_set, lists, bits)
        index.add(search_set.rows, num_threads=1)
        index.save(path)

    def load(self, path):
        import rabitqlib

        self.index = rabitqlib.IvfIndex.load(path)

    def search(self, queries, probe_count):
        return self.index.search(
            queries, K, nprobe=min(probe_count, self.settings["lists"]), num_threads=1
        )[0]


class Turbovec(Contestant):
    family = "turbovec"
    has_lists = False

    def build(self, search_set, path, bits):
        import turbovec

        index = turbovec.TurboQuantIndex(dim=search_set.rows.shape[1], bit_width=bits)
        index.calibrate(search_set.rows[:2048])
        index.add(search_set.rows)
        index.write(path)

    def load(self, path):
        import turbovec

        self.index = turbovec.TurboQuantIndex.load(path)
        self.index.prepare()

    def search(self, queries, probe_count):
        return self.index.search(queries, k=K)[1]


class Scann(Contestant):
    """Reorders its 60 best candidates from an int8 copy of the rows."""

    family = "scann-core"

    def build(self, search_set, path, lists):
        import scann

        is_unit = search_set.name != "SIFT"
        builder = (
            scann.scann_ops_pybind.builder(
                search_set.rows, K, "dot_product" if is_unit else "squared_l2"
            )
            .tree(lists, 16, training_sample_size=100_000, quantize_centroids=True)
            .score_ah(3, anisotropic_quantization_threshold=0.1 if is_unit else 150)
            .reorder(100, quantize=scann.ReorderType.INT8)
        )
        Path(path).mkdir(exist_ok=True)
        (builder if is_unit else builder.l2_as_dot_product()).build().serialize(
            path, relative_path=True
        )

    def load(self, path):
        import scann

        self.index = scann.scann_ops_pybind.load_searcher(path)
        self.index.set_num_threads(1)

    def search(self, queries, probe_count):
        options = {
            "leaves_to_search": min(probe_count, self.settings["lists"]),
            "pre_reorder_num_neighbors": 60,
        }
        if len(queries) == 1:
            return self.index.search(queries[0], **options)[0][None]
        return self.index.search_batched(queries, **options)[0]


# turbovec ranks by inner product, so it meets only the sets of unit rows.
PEERS = {
    "SIFT": [
        *((Rabitqlib, {"lists": 1024, "bits": bits}) for bits in (1, 2, 3, 4, 5)),
        *((Rabitqlib, {"lists": 4096, "bits": bits}) for bits in (3, 4)),
        *(
            (Faiss, {"lists": 1024, "code": code})
            for code in ("PQ32x4fsr", "PQ128x4fsr", "RaBitQfs4")
        ),
        (Faiss, {"lists": 4096, "code": "PQ128x4fsr"}),
        (Faiss, {"lists": 1024, "code": "PQ64x4fsr", "opq": 64}),
        (Scann, {"lists": 1024}),
    ],
    "WordNet": [
        *((Rabitqlib, {"lists": 512, "bits": bits}) for bits in (1, 2, 3, 4)),
        *((Rabitqlib, {"lists": 1024, "bits": bits}) for bits in (3, 4)),
        *(
            (Faiss, {"lists": 512, "code": code})
            for code in ("RaBitQfs", "RaBitQfs3", "PQ192x4fsr", "PQ384x4fsr")
        ),
        (Faiss, {"lists": 512, "code": "PQ96x4fsr", "opq": 96}),
        *((Turbovec, {"bits": bits}) for bits in (2, 4)),
        (Scann, {"lists": 512}),
    ],
    "tokens": [
        *((Rabitqlib, {"lists": 512, "bits": bits}) for bits in (1, 2, 3)),
        (Faiss, {"lists": 512, "code": "RaBitQfs"}),
        *((Turbovec, {"bits": bits}) for bits in (2, 4)),
    ],
}
