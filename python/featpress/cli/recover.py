"""`featpress recover`."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import click
import numpy as np

from featpress._arrays import resolve_threads, result_dtype
from featpress._files import atomic_output
from featpress.cli import _common
from featpress.io.npz import is_npz, npz_writer
from featpress.io.projected import FLOAT_FORMATS, CodeSettings, ProjectedFile, Settings, sidecar
from featpress.io.vectors import VectorFile, vector_format, vector_writer
from featpress.recovery import DEFAULT_ITERATIONS, Recovery, RecoveryWarning, recover

_CHUNK_ENTRIES = 1 << 19  # Of recovered rows, for each thread at a time.
_REPORTS = {
    "identified": bool,
    "converged": bool,
    "error_bound": np.float64,
    "residual": np.float64,
    "iterations": np.int64,
}


@click.command()
@click.argument("source", type=_common.SOURCE_FILE)
@click.argument("output", type=_common.OUTPUT)
@click.option(
    "--nonnegative/--no-nonnegative",
    default=None,
    help="The originals have no negative entry.  [default: as recorded]",
)
@click.option(
    "--integer/--no-integer",
    default=None,
    help="The originals are counts; accept only exact ones.  [default: as recorded]",
)
@click.option(
    "--noise",
    type=float,
    help="Bound on each row's relative error.  [default: the rounding of the stored type]",
)
@click.option(
    "--max-iterations",
    type=click.IntRange(1),
    default=DEFAULT_ITERATIONS,
    show_default=True,
    help="Iteration limit for each row.",
)
@click.option(
    "--keep-unidentified", is_flag=True, help="Write the answer, not NaN, for unidentified rows."
)
@click.option("--features", type=click.IntRange(1), help="With no settings: the originals' length.")
@click.option("--seed", type=click.IntRange(0), help="With --features.  [default: 0]")
@click.option(
    "--method", type=click.Choice(["fast", "haar"]), help="With --features.  [default: fast]"
)
@_common.threads_option
@_common.overwrite_option
def command(
    source: Path,
    output: Path,
    nonnegative: bool | None,
    integer: bool | None,
    noise: float | None,
    max_iterations: int,
    keep_unidentified: bool,
    features: int | None,
    seed: int | None,
    method: str | None,
    threads: int | None,
    overwrite: bool,
) -> None:
    """Recover sparse vectors from an output of `featpress project`.

    OUTPUT.npz is a SciPy sparse matrix, with each row's error bound beside it. OUTPUT.npy, .fvecs
    and .fbin are dense.

    A row that cannot be identified as the original is written as NaN and named, and the exit
    status is then 1.
    """
    if not is_npz(output) and vector_format(output) not in FLOAT_FORMATS:
        raise ValueError(f"{output}: the name must end in .npz, .npy, .fvecs or .fbin")
    threads = resolve_threads(threads)
    failed: list[int] = []
    with (
        ProjectedFile(source, _given_settings(source, features, seed, method)) as file,
        _result_writer(output, file, overwrite) as write,
        _common.show_progress("Recovering", file.shape[0]) as advance,
        warnings.catch_warnings(action="ignore", category=RecoveryWarning),
    ):
        if isinstance(file.settings, CodeSettings):
            raise ValueError(
                f"{source} holds codes, which are too coarse to recover the originals from; "
                "project them with --components in place of --bytes"
            )
        settings, projection = file.settings, file.settings.projection()
        nonnegative = settings.nonnegative if nonnegative is None else nonnegative
        integer = settings.integer if integer is None else integer
        start = 0
        for Y, scale in file.chunks(max(1, _CHUNK_ENTRIES // settings.n_features) * threads):
            if (bad := np.flatnonzero(~np.isfinite(Y).all(axis=1))).size:
                raise ValueError(f"{source} has NaN or infinity in row {start + bad[0]}")
            result = recover(
                projection,
                Y,
                nonnegative,
                integer,
                noise,
                scale=scale,
                max_iterations=max_iterations,
                threads=threads,
            )
            unknown = np.flatnonzero(~result.identified)
            failed += (start + unknown).tolist()
            if not keep_unidentified:
                # One NaN marks a sparse row; all of them would make it dense.
                result.x[unknown] = 0
                result.x[unknown, : 1 if is_npz(output) else None] = np.nan
            write(result)
            start += len(Y)
            advance(len(Y))

    outcome = "exactly" if integer else "within their error bounds"
    name = click.format_filename(output)
    click.echo(f"{name}: {start - len(failed):,} of {start:,} rows recovered {outcome}")
    if failed:
        if (names := file.annotations.get("files")) is not None:
            for row in failed:
                click.echo(f"row {row} is {click.format_filename(names[row])}", err=True)
        raise click.ClickException(
            f"{settings.n_components:,} components may be too few for originals with this many "
            f"non-zeros; rows not identified (counted from 0): {_as_ranges(failed)}"
        )


def _given_settings(
    source: Path, features: int | None, seed: int | None, method: str | None
) -> Settings | None:
    if features is None and seed is None and method is None:
        return None
    if features is None or is_npz(source):
        raise click.UsageError("--features, --seed and --method are for a file with no settings")
    with VectorFile(source) as file:
        return Settings(features, file.shape[1], seed or 0, method or "fast")


@contextmanager
def _result_writer(
    output: Path, file: ProjectedFile, overwrite: bool
) -> Iterator[Callable[[Recovery], None]]:
    shape = (file.shape[0], file.settings.n_features)
    dtype = result_dtype(file.dtype)
    sources = (file.path, sidecar(file.path))
    if not is_npz(output):
        if file.dtype.type is np.float64 and vector_format(output) != "npy":
            raise ValueError(f"{output} would round float64 rows; write .npy or .npz")
        with vector_writer(output, shape, dtype, overwrite=overwrite, sources=sources) as dense:
            yield lambda result: dense.write(result.x)
        return

    from featpress.io.sparse import CsrWriter

    with (
        atomic_output(output, overwrite=overwrite, sources=sources) as partial,
        npz_writer(partial) as npz,
    ):
        matrix = CsrWriter(npz, shape, dtype)
        for name, values in file.annotations.items():
            npz.add(name, values)
        for name, kind in _REPORTS.items():
            npz.extend(name, np.zeros(0, kind))

        def write(result: Recovery) -> None:
            matrix.write(result.x)
            for name in _REPORTS:
                npz.extend(name, getattr(result, name))

        yield write


def _as_ranges(rows: list[int]) -> str:
    """Rising numbers as text, such as `1, 4-7`."""
    runs = np.split(rows, np.flatnonzero(np.diff(rows) != 1) + 1)
    return ", ".join(
        f"{run[0]}-{run[-1]}" if len(run) > 2 else ", ".join(map(str, run)) for run in runs
    )
