"""The description of an archive that `compress` returns and `featpress info` prints."""

import math
from dataclasses import dataclass

from featpress._core import ArchiveReader
from featpress.archive.container import (
    BLOCKS,
    FIRST_STREAM,
    IMAGE_TABLE,
    LOSSLESS,
    MODELS,
    compute_section_size,
    get_entries,
)
from featpress.archive.manifest import Manifest


@dataclass(frozen=True)
class ArchiveInfo:
    """What is inside an archive, how exact it is, and where its bytes went.

    A row's error is ‖x - x̂‖ / ‖x‖, where x is the source's row and x̂ the restored one, both in
    the source's dtype. Version 1 did not measure it, so it is None for rows coded by that version.
    """

    format: str
    source_name: str
    source_bytes: int
    rows: int
    columns: int
    dtype: str
    norm: float | None  # the length that rows are scaled back to
    images: int
    exact_images: int  # images whose descriptors are stored exactly
    step: float  # 0 in a lossless archive
    squared_error: float  # the mean of ‖x - x̂‖²
    relative_error: float  # the error's root mean square, over that of the lossily coded values
    measured_rows: int  # the rows behind those two: all, or in version 1 a sample
    total_bytes: int
    code_bytes: int  # the rows' blocks, without exact columns and cells
    model_bytes: int
    content_bytes: dict[str, int]  # the exact content, by part
    version: int
    is_lossless: bool
    median_row_error: float | None
    max_row_error: float | None
    exact_rows: int  # rows in lossless blocks
    exact_columns: list[int]  # in a lossy archive, the columns that are stored exactly
    exact_cells: int  # and the number of other cells that are

    @property
    def bytes_per_vector(self) -> float:
        """The rate of the codes, their headers and checksums included."""
        return self.code_bytes / self.rows if self.rows else 0.0


def describe_archive(reader: ArchiveReader, manifest: Manifest) -> ArchiveInfo:
    """The `ArchiveInfo` of an open archive. It reads no chunk."""
    layout, statistics = manifest.layout, manifest.statistics
    exact_size = int(statistics.exact_size)
    parts = {
        "columns and cells": exact_size,
        "image index": compute_section_size(reader, IMAGE_TABLE),
    }
    for section, stream in enumerate(manifest.streams, FIRST_STREAM):
        parts[stream.name] = parts.get(stream.name, 0) + compute_section_size(reader, section)
    blocks = get_entries(reader, BLOCKS)
    is_exact = blocks["codec"] == LOSSLESS
    is_measured = not math.isnan(statistics.max_error)
    return ArchiveInfo(
        format=manifest.format,
        source_name=manifest.source_name,
        source_bytes=manifest.source_bytes,
        rows=layout.rows,
        columns=layout.columns,
        dtype=layout.dtype.name,
        norm=layout.norm,
        images=manifest.images,
        exact_images=manifest.exact_images,
        step=manifest.step,
        squared_error=statistics.mean_squared_error,
        relative_error=statistics.relative_error,
        measured_rows=round(min(layout.rows, statistics.row_count)),
        total_bytes=reader.size,
        code_bytes=compute_section_size(reader, BLOCKS) - exact_size,
        model_bytes=compute_section_size(reader, MODELS),
        content_bytes={name: size for name, size in parts.items() if size},
        version=reader.version,
        is_lossless=bool(is_exact.all()),
        median_row_error=manifest.median_error if is_measured else None,
        max_row_error=statistics.max_error if is_measured else None,
        exact_rows=min(int(blocks["row_count"][is_exact].sum()), layout.rows),
        exact_columns=manifest.exact_columns,
        exact_cells=round(statistics.exact_cell_count),
    )
