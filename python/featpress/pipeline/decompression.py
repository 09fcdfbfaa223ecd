"""From an archive back to a file that the source's tool accepts."""

from collections.abc import Iterator
from contextlib import closing
from typing import Any

from numpy.typing import NDArray

from featpress._files import StrPath
from featpress._tasks import Advance, Progress, no_progress
from featpress.archive.blocks import RowReader
from featpress.archive.reader import Archive
from featpress.sources.formats import write_destination


def decompress(
    archive_path: StrPath,
    destination: StrPath,
    overwrite: bool = False,
    *,
    threads: int | None = None,
    progress: Progress = no_progress,
) -> None:
    """Restore an archive's source, or convert its rows, in bounded memory.

    Args:
        archive_path: The archive.
        destination: The output. With the source's suffix or none, it is the restored source. With
            another vector format's suffix, it holds the rows alone in that format.
        overwrite: Replace `destination` if it exists.
        threads: By default OMP_NUM_THREADS, else the usable cores.
        progress: As for `compress`.
    """
    with Archive(archive_path, threads=threads) as archive, closing(archive.chunks()) as chunks:
        advance = progress("Restoring", len(archive), "rows")
        write_destination(
            destination,
            archive.info.format,
            archive.info.source_name,
            archive.open_content(),
            RowReader(_count_rows(chunks, advance), archive.layout),
            overwrite=overwrite,
            sources=[archive_path],
        )


def _count_rows(chunks: Iterator[NDArray[Any]], advance: Advance) -> Iterator[NDArray[Any]]:
    for rows in chunks:
        advance(len(rows))
        yield rows
