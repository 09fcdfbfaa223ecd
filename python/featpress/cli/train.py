"""`featpress train`."""

from pathlib import Path

import click

from featpress._files import check_output
from featpress.cli import _common, _source_options
from featpress.codec import GOALS, DescriptorCodec, Goal
from featpress.pipeline.lossy import draw_training_rows
from featpress.sources.formats import open_store


@click.command()
@click.argument("source", type=_common.SOURCE)
@click.argument("model", type=_common.OUTPUT)
@click.option(
    "--transforms",
    type=click.IntRange(1),
    help="Local transforms.  [default: as many as the rows support]",
)
@click.option(
    "--height", type=click.IntRange(0), help="Height of the partition tree.  [default: the minimum]"
)
@click.option(
    "--refine/--no-refine", default=True, help="Refine the merged transforms, or keep them."
)
@click.option(
    "--goal",
    type=click.Choice(GOALS),
    help="What the codec optimizes.  [default: matches for COLMAP's SIFT, else error]",
)
@_source_options.column_option
@_source_options.dtype_option
@_source_options.numeric_option
@_common.seed_option
@_common.threads_option
@_common.overwrite_option
def command(
    source: Path,
    model: Path,
    transforms: int | None,
    height: int | None,
    refine: bool,
    goal: Goal | None,
    column: str | None,
    dtype: str | None,
    numeric: bool,
    seed: int,
    threads: int | None,
    overwrite: bool,
) -> None:
    """Fit a descriptor codec on a sample of SOURCE, and save it as MODEL.

    SOURCE is anything that `featpress compress` takes. One model serves every rate.
    """
    with open_store(source, column, dtype) as store, _common.stage_bars() as progress:
        check_output(model, overwrite=overwrite, sources=store.files)
        rows = draw_training_rows(store, seed, numeric, progress)
        progress("Fitting", None, "rows")
        codec = DescriptorCodec.fit(
            rows,
            seed,
            transforms,
            height,
            refine=refine,
            goal=goal or store.goal,
            allow_outliers=True,
            threads=threads,
        )
    codec.save(model, overwrite, sources=store.files)
    click.echo(
        f"Wrote {click.format_filename(model)}: {codec.n_transforms} transforms of "
        f"{codec.n_features} "
        f"dimensions from {len(rows):,} rows, {_common.format_size(model.stat().st_size)}"
    )
