"""`featpress project`."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

import click
import numpy as np

from featpress._arrays import resolve_threads, result_dtype
from featpress._row_batches import translate_row_errors
from featpress.cli import _common
from featpress.cli._input_options import add_lbp_options, index_base_option
from featpress.cli._inputs import Images, Job, VectorOptions, Vectors, is_images
from featpress.io.npz import is_npz
from featpress.io.projected import (
    CodeSettings,
    ProjectedFile,
    Settings,
    check_projected_output,
    projected_writer,
)
from featpress.io.vectors import format_dtype, vector_format
from featpress.quantizer import Quantizer


def _take_defaults(context: click.Context, _: click.Parameter, path: Path | None) -> None:
    if path:
        with ProjectedFile(path) as earlier:
            settings = earlier.settings
        context.default_map = {
            "components": settings.n_components,
            "features": settings.n_features,
            "seed": settings.seed,
            "method": settings.method,
            "index_base": settings.index_base,
        }
        if isinstance(settings, CodeSettings):
            context.default_map |= {"components": None, "code_size": settings.bytes_per_vector}
        if settings.lbp:
            context.default_map |= settings.lbp | {"grid": "{}x{}".format(*settings.lbp["grid"])}


@click.command(context_settings={"show_default": True})
@click.argument("source", type=_common.SOURCE)
@click.argument("output", type=_common.OUTPUT)
@click.option("-m", "--components", type=click.IntRange(1), help="Length of the output rows.")
@click.option(
    "--bytes",
    "code_size",
    type=click.IntRange(3),
    help="Write a code of this many bytes for each row, in place of floats.",
)
@_common.seed_option
@click.option("--method", type=click.Choice(["fast", "haar"]), default="fast")
@click.option(
    "--dtype",
    type=click.Choice(["float16", "float32", "float64"]),
    help="Type of the output.  [default: float64 if the input is, else float32]",
)
@click.option(
    "--like",
    type=_common.SOURCE_FILE,
    is_eager=True,
    expose_value=False,
    callback=_take_defaults,
    help="Repeat the projection that made this earlier output.",
)
@click.option("--column", help="The column, tensor or dataset, where SOURCE has several.")
@click.option("--source-dtype", help="The type of the values in a .bin or text SOURCE.")
@click.option("--features", type=click.IntRange(1), help="svmlight: length of the input rows.")
@index_base_option
@add_lbp_options
@_common.threads_option
@_common.overwrite_option
def command(
    source: Path,
    output: Path,
    components: int | None,
    code_size: int | None,
    seed: int,
    method: str,
    dtype: str | None,
    column: str | None,
    source_dtype: str | None,
    features: int | None,
    index_base: int | None,
    threads: int | None,
    overwrite: bool,
    **lbp: Any,
) -> None:
    """Shrink images or vectors with a random ortho-projection.

    SOURCE is a directory of images, taken as LBP histograms, or vectors: any dense source of
    `featpress compress`, sparse npz or svmlight. It may be larger than memory.

    OUTPUT.npz holds the vectors, the settings and the order of the files, and opens with
    numpy.load. With .npy, .fvecs or .fbin, the settings and the order go to OUTPUT.json.

    With --bytes, OUTPUT.npz or OUTPUT.npy holds codes, which `featpress search` and
    `featpress index` read.
    """
    if (components is None) == (code_size is None):
        raise click.UsageError("give either -m / --components, for floats, or --bytes, for codes")
    if code_size:
        _common.reject_options(["dtype"], "floats (--components)")
        if method != "fast":
            raise click.UsageError(f"--method {method} applies only to floats (--components)")
    check_projected_output(output, "uint8" if code_size else dtype, overwrite, (source,))
    with ExitStack() as stack:
        rows: Images | Vectors
        if is_images(source):
            _common.reject_options(["index_base"], "svmlight files")
            _common.reject_options(["column", "source_dtype"], "dense vector files")
            rows = Images(source, lbp)
        else:
            _common.reject_options(list(lbp), "images")
            # --like sets `features` for every kind of source, but `index_base` only for svmlight.
            is_svmlight = _common.is_option_given("features") or index_base is not None
            options = VectorOptions(column, source_dtype, features, index_base, is_svmlight)
            rows = Vectors(source, options, stack)
        count, width = rows.shape
        if features not in (None, width):
            raise ValueError(f"{source} gives rows of length {width}, not {features}")

        stored = np.dtype(dtype or result_dtype(rows.dtype))
        quantizer = Quantizer(width, code_size, seed) if code_size else None
        settings: Settings
        if quantizer:
            facts = rows.facts | {"bytes_per_vector": code_size}
            settings = CodeSettings(width, quantizer.n_components, seed, method, **facts)
        elif components and components <= width:
            settings = Settings(width, components, seed, method, **rows.facts)
        else:
            raise ValueError(f"--components is {components}, but the rows have length {width}")
        if not is_npz(output):
            stored = format_dtype(vector_format(output) or "", stored)
        job = Job(settings, settings.projection(), stored, resolve_threads(threads))
        stored = np.dtype(np.uint8) if quantizer else stored
        writer = projected_writer(
            output,
            settings,
            count,
            stored,
            rows.annotations,
            overwrite=overwrite,
            sources=rows.sources,
        )
        write = stack.enter_context(writer)
        advance = stack.enter_context(_common.show_progress("Projecting", count))
        start = 0
        for vectors in rows.project(job):
            with translate_row_errors(source, rows.name_row, range(start, count)):
                write(
                    quantizer.encode_projected(vectors, threads=threads) if quantizer else vectors
                )
            start += len(vectors)
            advance(len(vectors))
    size = _common.format_size(output.stat().st_size)
    name = click.format_filename(output)
    row_size = f"{code_size:,} bytes" if code_size else f"{components:,} {stored.name}"
    click.echo(f"{name}: {count:,} rows, {width:,} to {row_size}, {size}")
