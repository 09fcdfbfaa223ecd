"""What `featpress info` says about a file that is not an archive."""

import dataclasses
import zlib
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import featpress
from featpress._core import FormatError
from featpress.codec import MODEL_MAGIC, DescriptorCodec, pretrained_models
from featpress.index import IMAGE_INDEX_MAGIC, INDEX_MAGIC
from featpress.io.formats import detect_format
from featpress.io.images import IMAGE_SUFFIXES, list_images, read_image
from featpress.io.npz import is_npz, is_sparse_npz
from featpress.io.projected import ProjectedFile, is_projected_file
from featpress.io.sparse import NpzMatrix
from featpress.io.svmlight import SvmlightFile
from featpress.io.vectors import UNTYPED_FORMAT
from featpress.pipeline.models import load_model
from featpress.quantizer import QUANTIZER_MAGIC
from featpress.sources.formats import open_store, read_signature
from featpress.sources.store import ImageStore

type Facts = dict[str, Any]

_MAX_PACKET_SIZE = 1 << 23
_SVMLIGHT_SUFFIXES = {".svm", ".svmlight", ".libsvm"}


def describe_path(path: Path, column: str | None, dtype: str | None, model: str | None) -> Facts:
    """The format of the file or directory `path`, and its main properties.

    `column` and `dtype` are for a source of vectors, and `model` for a packet.
    """
    facts = _describe_object(path) or _describe_packet(path, model) or _describe_input(path)
    if facts is None:
        with open_store(path, column, dtype) as store:
            layout = store.layout
            return {
                "format": store.format,
                "rows": layout.rows,
                "columns": layout.columns,
                "dtype": layout.dtype.name,
                "images": len(store.counts) if isinstance(store, ImageStore) else None,
                "bytes": store.size,
            }
    return facts | {"bytes": path.stat().st_size if path.is_file() else None}


def _describe_model(path: Path) -> Facts:
    codec = DescriptorCodec.load(path)
    facts = {"columns": codec.n_features, "transforms": codec.n_transforms}
    return {"format": "model", **facts, "identity": f"{codec.identity:08x}"}


def _describe_tree(path: Path) -> Facts:
    tree = featpress.PartitionTree.from_bytes(path.read_bytes())
    return {"format": "partition tree", "columns": tree.n_features, "height": tree.height}


def _describe_words(path: Path) -> Facts:
    words = featpress.VisualWords.from_bytes(path.read_bytes())
    facts = {"columns": words.centers.shape[1], "words": words.n_words, "levels": words.levels}
    return {"format": "visual words", **facts}


def _describe_sketch(path: Path) -> Facts:
    projection = featpress.HistogramSketch.from_bytes(path.read_bytes()).projection
    names = ("n_features", "n_components", "seed", "method")
    return {"format": "histogram sketch"} | {name: getattr(projection, name) for name in names}


def _describe_quantizer(path: Path) -> Facts:
    quantizer = featpress.Quantizer.load(path)
    names = ("bytes_per_vector", "seed", "n_transforms")
    facts = {name: getattr(quantizer, name) for name in names}
    return {"format": "quantizer", "columns": quantizer.n_features, **facts}


def _describe_index(path: Path) -> Facts:
    index = featpress.Index.load(path, mmap=True)
    names = ("bytes_per_vector", "metric", "n_lists", "n_transforms", "n_probe")
    facts = {name: getattr(index, name) for name in names}
    return {"format": "index", "rows": len(index), "columns": index.n_features, **facts}


def _describe_image_index(path: Path) -> Facts:
    index = featpress.ImageIndex.load(path)
    facts = {"images": len(index), "rows": index.feature_count, "columns": index.n_features}
    return {"format": "image index", **facts, "bytes_per_vector": index.bytes_per_vector}


def _describe_blob(path: Path) -> Facts | None:
    data = path.read_bytes()
    if zlib.crc32(data[:-4]).to_bytes(4, "little") != data[-4:]:
        return None
    return {"format": "blob", "model identity": f"{int.from_bytes(data[3:7], 'little'):08x}"}


_DESCRIBERS: dict[bytes, Callable[[Path], Facts | None]] = {
    MODEL_MAGIC: _describe_model,
    QUANTIZER_MAGIC: _describe_quantizer,
    INDEX_MAGIC: _describe_index,
    IMAGE_INDEX_MAGIC: _describe_image_index,
    b"FPPT": _describe_tree,
    b"FPVW": _describe_words,
    b"FPHS": _describe_sketch,
    b"FB\1": _describe_blob,
}


def _describe_object(path: Path) -> Facts | None:
    """A stored object that starts with its magic bytes."""
    if (format := detect_format(path)) and format.name != UNTYPED_FORMAT:
        return None  # A vector file's row count can spell anything.
    signature = read_signature(path)
    for magic, describe in _DESCRIBERS.items():
        if signature.startswith(magic):
            return describe(path)
    return None


def _describe_packet(path: Path, model: str | None) -> Facts | None:
    """A packet has no magic bytes: it is known by its model's checksum, or else by its suffix."""
    has_version = b"\x20" <= read_signature(path)[:1] <= b"\x3f"
    if not has_version or path.stat().st_size > _MAX_PACKET_SIZE:
        return None
    for name in [model] if model else pretrained_models():
        with suppress(*() if model else (FormatError,)):
            query = load_model(name).unpack_query(path.read_bytes())
            return {
                "format": "packet",
                "model": name,
                "features": len(query),
                "columns": query.descriptors.shape[1],
                "sizes": query.sizes is not None,
                "angles": query.angles is not None,
            }
    if path.suffix.lower() != ".fpq":
        return None
    return {"format": "packet", "model": "not a built-in one; name it with --model"}


def _describe_input(path: Path) -> Facts | None:
    """An input or output of `featpress project` other than a plain dense file."""
    if path.is_dir():
        images = [] if detect_format(path) else list_images(path)[0]
        return {"format": "images", "images": len(images)} if images else None
    if path.suffix.lower() in IMAGE_SUFFIXES:
        image = read_image(path)
        return {"format": "image", "shape": image.shape, "dtype": image.dtype.name}
    if _SVMLIGHT_SUFFIXES.intersection(map(str.lower, path.suffixes[-2:])):
        # The format does not store its width, and counting the rows does not need it.
        return {"format": "svmlight", "rows": SvmlightFile(path, 1, index_base=0).shape[0]}
    if is_npz(path) and is_sparse_npz(path):
        with closing(NpzMatrix(path)) as matrix:
            rows, columns = map(int, matrix.shape)
        return {"format": "sparse npz", "rows": rows, "columns": columns}
    if not is_projected_file(path):
        return None
    with ProjectedFile(path) as projected:
        facts = {"format": "projected", "rows": projected.shape[0], "dtype": projected.dtype.name}
        return facts | dataclasses.asdict(projected.settings)
