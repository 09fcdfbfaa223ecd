"""What an archive says about its source, its settings and its error."""

import json
import math
import zlib
from dataclasses import asdict, astuple, dataclass, field
from typing import Any, Self

from featpress._core import ArchiveReader
from featpress.archive.blocks import Layout, get_dtype
from featpress.archive.container import validate_uint
from featpress.archive.content import Stream, parse_streams
from featpress.archive.statistics import ErrorStatistics

_MAX_MANIFEST_SIZE = 1 << 20


@dataclass(frozen=True)
class Settings:
    """The arguments of `compress` that a later append or update reuses."""

    bytes_per_vector: float | None = None
    step: float | None = None
    column: str | None = None
    dtype: str | None = None
    numeric: bool = False
    seed: int = 0

    @property
    def is_lossy(self) -> bool:
        """True if a rate was requested."""
        return self.bytes_per_vector is not None or self.step is not None

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        """The inverse of `dataclasses.asdict`, for values that are not trusted."""
        rate, step = (_parse_optional(float, stored[key]) for key in ("bytes_per_vector", "step"))
        column, dtype = (_parse_optional(str, stored[key]) for key in ("column", "dtype"))
        seed = validate_uint(stored["seed"], 2**64 - 1)
        return cls(rate, step, column, dtype, bool(stored["numeric"]), seed)


@dataclass
class Manifest:
    """The JSON object in a commit record, and the layout beside it."""

    format: str
    source_name: str
    source_bytes: int
    layout: Layout
    settings: Settings
    step: float = 0.0  # of every lossy block; 0 in a lossless archive
    exact_columns: list[int] = field(default_factory=list)
    statistics: ErrorStatistics = field(default_factory=ErrorStatistics)
    median_error: float = 0.0  # NaN if some rows were not measured
    images: int = 0
    exact_images: int = 0  # those whose descriptors are stored exactly
    unsearched_rows: int = 0  # trailing rows that are not part of the set to be searched
    streams: list[Stream] = field(default_factory=list)

    def to_bytes(self) -> bytes:
        """The stored form."""
        stored = {
            "format": self.format,
            "source_name": self.source_name,
            "source_bytes": self.source_bytes,
            "big_endian": not self.layout.dtype.isnative,
            "settings": asdict(self.settings),
            "step": self.step,
            "exact_columns": self.exact_columns,
            "statistics": self.statistics.to_json(),
            "median_error": None if math.isnan(self.median_error) else self.median_error,
            "images": self.images,
            "exact_images": self.exact_images,
            "unsearched_rows": self.unsearched_rows,
            "streams": [astuple(stream) for stream in self.streams],
        }
        return zlib.compress(json.dumps(stored, separators=(",", ":")).encode())

    @classmethod
    def read(cls, reader: ArchiveReader) -> Self:
        """The manifest of an open archive, checked against its chunks. Call it in `untrusted`."""
        stored = _upgrade_v1(reader.manifest) if reader.version == 1 else _inflate(reader.manifest)
        core_layout = reader.layout
        dtype = get_dtype(core_layout.element_type, bool(stored["big_endian"]))
        median_error = stored["median_error"]
        return cls(
            str(stored["format"]),
            str(stored["source_name"]),
            validate_uint(stored["source_bytes"]),
            Layout(reader.row_count, core_layout.n_features, dtype, core_layout.norm or None),
            Settings.from_json(stored["settings"]),
            float(stored["step"]),
            [validate_uint(column) for column in stored["exact_columns"]],
            ErrorStatistics.from_json(stored["statistics"]),
            math.nan if median_error is None else float(median_error),
            validate_uint(stored["images"]),
            validate_uint(stored["exact_images"]),
            validate_uint(stored["unsearched_rows"], reader.row_count),
            parse_streams(stored["streams"], reader),
        )


def _parse_optional[T](parse: type[T], value: Any) -> T | None:
    return None if value is None else parse(value)  # type: ignore[call-arg]


def _inflate(data: bytes) -> Any:
    try:
        return json.loads(zlib.decompressobj().decompress(data, _MAX_MANIFEST_SIZE).decode())
    except zlib.error as error:
        raise ValueError(str(error)) from error


def _upgrade_v1(data: bytes) -> Any:
    """Version 1 measured the squared error on a sample of the blocks, and no row's own error."""
    stored = json.loads(data.decode())
    row_count, squared_error, energy = stored["distortion"]
    has_rows = bool(stored["shape"][0])
    statistics = ErrorStatistics(row_count, squared_error, energy, math.nan if has_rows else 0.0)
    return stored | {
        "big_endian": stored["dtype"].startswith(">"),
        "settings": asdict(Settings(step=stored["step"] or None)),
        "exact_columns": [],
        "statistics": statistics.to_json(),
        "median_error": None if has_rows else 0.0,
        "unsearched_rows": 0,
    }
