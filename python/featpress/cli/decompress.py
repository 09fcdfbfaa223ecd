"""`featpress decompress`."""

from pathlib import Path

import click

from featpress.cli import _common
from featpress.pipeline.decompression import decompress


@click.command()
@click.argument("archive", type=_common.SOURCE_FILE)
@click.argument("destination", type=_common.OUTPUT)
@_common.threads_option
@_common.overwrite_option
def command(archive: Path, destination: Path, threads: int | None, overwrite: bool) -> None:
    """Restore a file that the source's tool accepts.

    If DESTINATION's suffix names another vector format, it gets the rows in that format.
    """
    with _common.stage_bars() as progress:
        decompress(archive, destination, overwrite, threads=threads, progress=progress)
    files = filter(Path.is_file, [destination, *destination.rglob("*")])
    size = _common.format_size(sum(file.stat().st_size for file in files))
    click.echo(f"Wrote {click.format_filename(destination)}, {size}")
