"""`featpress compress`."""

import os
from pathlib import Path

import click

from featpress.cli import _common, _source_options
from featpress.cli._reports import echo_archive
from featpress.pipeline.compression import compress

_POSITIVE = click.FloatRange(0, min_open=True)


@click.command()
@click.argument("source", type=_common.SOURCE)
@click.argument("archive", type=_common.OUTPUT, required=False)
@click.option(
    "--bytes", "rate", type=_POSITIVE, help="Maximum mean code size, in bytes per vector."
)
@click.option("--step", type=_POSITIVE, help="Quantization step size: a fixed quality, not a size.")
@_common.model_option
@_source_options.column_option
@_source_options.dtype_option
@_source_options.numeric_option
@_common.seed_option
@_common.threads_option
@_common.overwrite_option
def command(
    source: Path,
    archive: Path | None,
    rate: float | None,
    step: float | None,
    model: str | None,
    column: str | None,
    dtype: str | None,
    numeric: bool,
    seed: int,
    threads: int | None,
    overwrite: bool,
) -> None:
    """Compress a feature store or a vector file: losslessly, or with --bytes or --step lossily.

    SOURCE is a COLMAP database, an HDF5 file, any dense vector file or table, or a directory of
    shards. It is never changed. ARCHIVE is by default its name plus .fpz, in the current directory.
    Only vectors are ever lossy. With no --model, one is fitted on a sample.
    """
    if rate is not None and step is not None:
        raise click.UsageError("give either --bytes or --step; `featpress evaluate` compares rates")
    archive = archive or Path(f"{Path(os.path.normpath(source.absolute())).name}.fpz")
    with _common.stage_bars() as progress:
        info = compress(
            source,
            archive,
            rate,
            model,
            overwrite,
            step=step,
            column=column,
            dtype=dtype,
            numeric=numeric,
            seed=seed,
            threads=threads,
            progress=progress,
        )
    echo_archive(info)
    if info.rows and info.is_lossless and (rate or step):
        click.echo(
            "The rate was not used: lossy codes would be larger, or unsafe for these values."
        )
    click.echo(f"Wrote {click.format_filename(archive)}")
