"""Options and output that the commands share."""

import sys
import threading
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, override

import click
from click.core import ParameterSource

from featpress._files import check_not_lfs_pointer
from featpress._tasks import Advance, Progress, no_progress


class _SourcePath(click.Path):
    """The path of an input, which must not be a Git LFS pointer."""

    @override
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        path = super().convert(value, param, ctx)
        check_not_lfs_pointer(value)
        return path


SOURCE = _SourcePath(exists=True, path_type=Path)
SOURCE_FILE = _SourcePath(exists=True, dir_okay=False, path_type=Path)
OUTPUT = click.Path(dir_okay=False, path_type=Path)

model_option = click.option(
    "--model", help="A model file, an archive that holds one, or the name of a built-in model."
)
sift_model_option = click.option(
    "--model", default="opencv-sift-1", help="A model file, or the name of a built-in model."
)
overwrite_option = click.option(
    "--overwrite", is_flag=True, help="Replace the output if it exists."
)
seed_option = click.option(
    "--seed", type=click.IntRange(0), default=0, show_default=True, help="Random seed."
)
threads_option = click.option(
    "--threads",
    type=click.IntRange(1),
    help="Threads to use.  [default: OMP_NUM_THREADS, else the usable cores]",
)


def is_option_given(name: str) -> bool:
    """True if the command line has the option whose parameter is `name`."""
    return click.get_current_context().get_parameter_source(name) is ParameterSource.COMMANDLINE


def reject_options(names: Collection[str], scope: str) -> None:
    """Raise UsageError if an option of the parameters `names` is given outside its `scope`."""
    for parameter in click.get_current_context().command.params:
        if parameter.name in names and is_option_given(parameter.name):
            raise click.UsageError(f"{parameter.opts[-1]} applies only to {scope}")


@contextmanager
def show_progress(description: str, total: int | None, unit: str = "rows") -> Iterator[Advance]:
    """Yield the function that advances a bar on standard error, if that is a terminal."""
    if not (sys.stderr and sys.stderr.isatty()):
        yield no_progress(description, total, unit)
        return
    from tqdm import tqdm  # Its import takes a sixth of a short command's time.

    # The default lock is a named semaphore, which is reported as leaked after SIGTERM.
    tqdm.set_lock(threading.RLock())
    with tqdm(desc=description, total=total, unit=f" {unit}", unit_scale=True, leave=False) as bar:
        yield bar.update


def format_size(size: float) -> str:
    """A count of bytes for people, such as `12.8 MB`."""
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if size >= scale:
            return f"{size / scale:,.1f} {unit}"
    return f"{size:.0f} B"


@contextmanager
def stage_bars() -> Iterator[Progress]:
    """Yield a `progress` argument that shows one bar for each stage in turn."""
    with ExitStack() as stack:

        def begin(stage: str, total: int | None, unit: str) -> Advance:
            stack.close()
            return stack.enter_context(show_progress(stage, total, unit))

        yield begin


def echo_table(rows: Sequence[Sequence[str]]) -> None:
    """Print rows of equal length, with the first column flush left and the others flush right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for first, *others in rows:
        cells = (cell.rjust(width) for cell, width in zip(others, widths[1:], strict=True))
        click.echo("  ".join([first.ljust(widths[0]), *cells]).rstrip())
