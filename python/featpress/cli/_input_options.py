"""The options that say how svmlight files and images become rows."""

import re
from collections.abc import Callable
from typing import Any

import click

index_base_option = click.option(
    "--index-base", type=click.IntRange(0, 1), help="svmlight: the first column's number."
)


def _parse_grid(_context: click.Context, _: click.Parameter, text: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"(\d+)\s*[xX×,]\s*(\d+)", text)):
        raise click.BadParameter(f"expected ROWSxCOLUMNS, such as 19x16, got {text!r}")
    return int(match[1]), int(match[2])


def add_lbp_options[Command: Callable[..., Any]](command: Command) -> Command:
    """Add an option for each argument of `LBP`."""
    options = (
        click.option("--points", type=int, default=8, help="Images: LBP neighbors."),
        click.option("--radius", type=float, default=1, help="Images: LBP radius, in pixels."),
        click.option(
            "--mapping",
            type=click.Choice(["default", "ror", "uniform", "nri_uniform"]),
            default="default",
            help="Images: how LBP codes map to bins.",
        ),
        click.option(
            "--grid",
            default="1x1",
            metavar="ROWSxCOLUMNS",
            callback=_parse_grid,
            help="Images: cells, each with a histogram.",
        ),
        click.option(
            "--normalize", is_flag=True, help="Images: make each cell's histogram sum to 1."
        ),
        click.option("--sqrt", is_flag=True, help="Images: take the square root of each bin."),
    )
    for option in reversed(options):
        command = option(command)
    return command
