"""`featpress evaluate`."""

import dataclasses
import json
from pathlib import Path

import click

from featpress._extras import require
from featpress._files import atomic_output, check_output
from featpress.cli import _common, _source_options
from featpress.cli._reports import echo_exact_values, format_error
from featpress.pipeline.evaluation import Evaluation, evaluate
from featpress.pipeline.plot import plot_evaluation


def _parse_rates(
    _context: click.Context, _: click.Parameter, texts: tuple[str, ...]
) -> list[float]:
    return [click.FLOAT(word) for text in texts for word in text.replace(",", " ").split()]


@click.command()
@click.argument("source", type=_common.SOURCE)
@click.option(
    "--bytes",
    "rates",
    multiple=True,
    callback=_parse_rates,
    metavar="RATES",
    help="Bytes per vector, such as 16,32.  [default: 0.5, 1, 2 and 4 bits per value]",
)
@_common.model_option
@click.option(
    "--pairs",
    type=click.IntRange(0),
    default=200,
    show_default=True,
    help="COLMAP: the maximum number of image pairs to match.",
)
@click.option("--json", "as_json", is_flag=True, help="Print JSON instead of a table.")
@click.option(
    "--plot", type=_common.OUTPUT, help="Also draw a plot to this .png, .svg or .pdf file."
)
@_source_options.column_option
@_source_options.dtype_option
@_source_options.numeric_option
@_common.seed_option
@_common.threads_option
@_common.overwrite_option
def command(
    source: Path,
    rates: list[float],
    model: str | None,
    pairs: int,
    as_json: bool,
    plot: Path | None,
    column: str | None,
    dtype: str | None,
    numeric: bool,
    seed: int,
    threads: int | None,
    overwrite: bool,
) -> None:
    """Compare the size, error and recall of SOURCE at several lossy rates."""
    if plot:
        if plot.suffix.lower() not in (".png", ".svg", ".pdf"):
            raise ValueError(f"{plot}: the name must end in .png, .svg or .pdf")
        require("matplotlib")
        check_output(plot, overwrite=overwrite, sources=[source])
    with _common.stage_bars() as progress:
        evaluation = evaluate(
            source,
            rates,
            model,
            pairs=pairs,
            column=column,
            dtype=dtype,
            numeric=numeric,
            seed=seed,
            threads=threads,
            progress=progress,
        )
    if as_json:
        click.echo(json.dumps(dataclasses.asdict(evaluation), indent=2))
    else:
        _echo_evaluation(evaluation)
    if plot:
        with atomic_output(plot, overwrite=overwrite, sources=[source]) as partial:
            plot_evaluation(evaluation, partial, plot.suffix[1:].lower())


def _format_percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"


def _echo_evaluation(evaluation: Evaluation) -> None:
    size = _common.format_size
    click.echo(
        f"{click.format_filename(evaluation.source)}: {evaluation.rows:,} rows of "
        f"{evaluation.columns}, {size(evaluation.source_bytes)}"
    )
    table = [
        [
            "Bytes",
            "Archive",
            "Of source",
            "Squared error",
            "Relative error",
            "Median row",
            "Worst row",
            "Recall@1",
            "Recall@10",
            "Matches",
        ]
    ]
    for rate in evaluation.rates:
        errors = (rate.relative_error, rate.median_row_error, rate.max_row_error)
        shares = (rate.recall_at_1, rate.recall_at_10, rate.matches_found)
        of_source = _format_percent(rate.total_bytes / evaluation.source_bytes)
        table.append(
            [
                f"{rate.bytes_per_vector:g}",
                size(rate.total_bytes),
                of_source,
                f"{rate.squared_error:.5g}",
                *map(format_error, errors),
                *map(_format_percent, shares),
            ]
        )
    _common.echo_table(table if evaluation.verified_matches else [row[:-1] for row in table])
    echo_exact_values(evaluation.exact_columns, max(rate.exact_cells for rate in evaluation.rates))
    click.echo(
        f"Recall is measured with {evaluation.queries:,} uncompressed queries against "
        f"{evaluation.searched_rows:,} restored rows."
    )
    if not evaluation.verified_matches:
        return
    click.echo(
        f"Matches is the share of {evaluation.verified_matches:,} verified matches, in "
        f"{evaluation.pairs:,} image pairs, that a ratio test finds after coding. Before, it finds "
        f"{_format_percent(evaluation.matches_found)}."
    )
    for rate in evaluation.rates:
        if rate.worst_pairs:
            click.echo(f"Pairs that lose the most matches at {rate.bytes_per_vector:g} bytes:")
        for pair in rate.worst_pairs:
            click.echo(
                f"  {pair.first!r} and {pair.second!r}: {pair.restored} left of {pair.original}"
            )
