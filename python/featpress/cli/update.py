"""`featpress update`."""

from pathlib import Path

import click

from featpress.cli import _common, _source_options
from featpress.cli._reports import echo_archive
from featpress.pipeline.update import update_archive


@click.command()
@click.argument("archive", type=_common.SOURCE_FILE)
@click.argument("source", type=_common.SOURCE)
@_source_options.column_option
@_source_options.dtype_option
@_common.threads_option
def command(
    archive: Path, source: Path, column: str | None, dtype: str | None, threads: int | None
) -> None:
    """Make ARCHIVE match a changed SOURCE, without coding unchanged rows again.

    New rows and images are coded with the archive's model and step size, and those that SOURCE
    lacks are removed. SOURCE may be the original or a restored copy.
    """
    with _common.stage_bars() as progress:
        info = update_archive(
            archive, source, column=column, dtype=dtype, threads=threads, progress=progress
        )
    echo_archive(info)
    click.echo(f"Updated {click.format_filename(archive)}")
