"""Fast compression of feature vectors: codecs, archives and search over compressed vectors."""

import importlib
from typing import TYPE_CHECKING

from featpress import grassmann, io
from featpress._cmake import get_cmake_dir
from featpress._core import FormatError, instruction_set, instruction_sets, set_instruction_set
from featpress.codec import DescriptorCodec
from featpress.index import Index
from featpress.lbp import LBP
from featpress.neighbors import match, nearest
from featpress.projection import OrthoProjection
from featpress.quantizer import Quantizer
from featpress.query import Query
from featpress.sketch import HistogramSketch
from featpress.transforms import LocalTransforms, PartitionTree
from featpress.words import VisualWords

if TYPE_CHECKING:
    from featpress.archive.reader import Archive
    from featpress.image_index import ImageIndex, ImageMatch
    from featpress.pipeline.compression import compress
    from featpress.pipeline.decompression import decompress
    from featpress.pipeline.evaluation import evaluate
    from featpress.pipeline.image_indexing import build_image_index
    from featpress.pipeline.update import append_rows, update_archive
    from featpress.recovery import Recovery, RecoveryWarning, components_needed, recover

__version__ = "0.1.0"

__all__ = [
    "LBP",
    "Archive",
    "DescriptorCodec",
    "FormatError",
    "HistogramSketch",
    "ImageIndex",
    "ImageMatch",
    "Index",
    "LocalTransforms",
    "OrthoProjection",
    "PartitionTree",
    "Quantizer",
    "Query",
    "Recovery",
    "RecoveryWarning",
    "VisualWords",
    "append_rows",
    "build_image_index",
    "components_needed",
    "compress",
    "decompress",
    "evaluate",
    "get_cmake_dir",
    "grassmann",
    "instruction_set",
    "instruction_sets",
    "io",
    "match",
    "nearest",
    "recover",
    "set_instruction_set",
    "update_archive",
]

# These would double the time of `import featpress`, so each is imported when it is first used.
_DEFERRED = {
    **dict.fromkeys(("Recovery", "RecoveryWarning", "components_needed", "recover"), "recovery"),
    **dict.fromkeys(("append_rows", "update_archive"), "pipeline.update"),
    "Archive": "archive.reader",
    **dict.fromkeys(("ImageIndex", "ImageMatch"), "image_index"),
    "build_image_index": "pipeline.image_indexing",
    "compress": "pipeline.compression",
    "decompress": "pipeline.decompression",
    "evaluate": "pipeline.evaluation",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name in ("dask", "sklearn"):
            return importlib.import_module(f"{__name__}.{name}")
        if name not in _DEFERRED:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        globals()[name] = getattr(importlib.import_module(f"{__name__}.{_DEFERRED[name]}"), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*globals(), *_DEFERRED})
