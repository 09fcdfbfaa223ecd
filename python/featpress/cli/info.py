"""`featpress info`."""

import dataclasses
import json
from pathlib import Path

import click

from featpress.archive.container import MAGIC
from featpress.archive.reader import Archive
from featpress.cli import _common, _source_options
from featpress.cli._reports import echo_archive
from featpress.sources.formats import read_signature


@click.command()
@click.argument("path", type=_common.SOURCE)
@click.option("--verify", is_flag=True, help="Verify every checksum of an archive.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@_source_options.column_option
@_source_options.dtype_option
@click.option("--model", help="A packet's model, unless it is a built-in one.")
def command(
    path: Path,
    verify: bool,
    as_json: bool,
    column: str | None,
    dtype: str | None,
    model: str | None,
) -> None:
    """Describe an archive, or any other file that featpress writes or reads."""
    if not read_signature(path).startswith(MAGIC):
        if verify:
            raise ValueError(f"{path} is not a featpress archive")
        from featpress.cli._descriptions import describe_path  # It imports every reader.

        facts = describe_path(path, column, dtype, model)
        lines = (f"{name}: {value}" for name, value in facts.items() if value is not None)
        click.echo(json.dumps(facts, indent=2) if as_json else "\n".join(lines))
        return
    with Archive(path) as archive:
        problems = archive.verify() if verify else []
        if as_json:
            click.echo(json.dumps(dataclasses.asdict(archive.info), indent=2))
        else:
            echo_archive(archive.info)
    for problem in problems:
        click.echo(problem, err=True)
    if problems:
        raise click.ClickException(f"{path} is corrupt in {len(problems)} of its parts")
    if verify:
        click.echo("All checksums are valid.", err=True)
