"""`featpress index`."""

import warnings
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import click

from featpress._arrays import resolve_threads
from featpress._files import check_output
from featpress._input_rows import METRICS, Metric
from featpress._non_numeric import find_non_numeric_cause
from featpress._row_batches import Rows, count_bytes, sample_row_indices
from featpress._tasks import Progress
from featpress.cli import _common, _source_options
from featpress.cli._index_settings import save_index
from featpress.cli._input_options import add_lbp_options, index_base_option
from featpress.cli._inputs import VectorOptions, is_images
from featpress.cli._row_sources import RowSource, SourceOptions, open_rows
from featpress.index import Index
from featpress.io.projected import sidecar

_LOCAL_FEATURES = ("sift", "stored")


def _parse_features(_context: click.Context, _: click.Parameter, text: str | None) -> Any:
    if text in (None, "lbp", *_LOCAL_FEATURES):
        return text
    if not (text.isdecimal() and int(text)):
        raise click.BadParameter(f"expected sift, stored, lbp or a row length, got {text!r}")
    return int(text)


@click.command(context_settings={"show_default": True})
@click.argument("source", type=_common.SOURCE)
@click.argument("output", metavar="INDEX", type=_common.OUTPUT)
@click.option(
    "--bytes",
    "code_size",
    type=click.IntRange(3),
    help="Size of each row's code.  [required; for local features, default: 32]",
)
@click.option("--metric", type=click.Choice(METRICS), default="l2", help="What `search` ranks by.")
@click.option(
    "--lists", type=click.IntRange(1), help="Inverted lists.  [default: follows the row count]"
)
@_source_options.column_option
@_source_options.dtype_option
@click.option("--id-column", help="The column of integer or text ids.  [default: row numbers]")
@_source_options.numeric_option
@click.option(
    "--features",
    metavar="sift|stored|lbp|N",
    callback=_parse_features,
    help="Images: index their SIFT features, or their LBP histograms (the default). COLMAP and "
    "hloc: index images by their stored features. svmlight: the length of its rows.",
)
@index_base_option
@add_lbp_options
@_common.seed_option
@_common.threads_option
@_common.overwrite_option
def command(
    source: Path,
    output: Path,
    code_size: int | None,
    metric: Metric,
    lists: int | None,
    column: str | None,
    dtype: str | None,
    id_column: str | None,
    numeric: bool,
    features: str | int | None,
    index_base: int | None,
    seed: int,
    threads: int | None,
    overwrite: bool,
    **lbp: Any,
) -> None:
    """Build a compressed search index of SOURCE, which may be larger than memory.

    SOURCE is anything that `featpress compress` or `featpress project` reads or writes. The LBP,
    svmlight and projection settings and the id column, if any, go to INDEX.json, which
    `featpress search` applies to its inputs.
    """
    if features in _LOCAL_FEATURES:
        from featpress.cli._image_search import build_index

        names = ["metric", "lists", "column", "dtype", "id_column", "numeric", "index_base", *lbp]
        _common.reject_options(names, f"an index of vectors, not to --features {features}")
        build_index(
            source,
            output,
            bytes_per_vector=code_size,
            seed=seed,
            threads=threads,
            overwrite=overwrite,
        )
        return
    if code_size is None:
        raise click.UsageError("Missing option '--bytes'.")
    if not is_images(source):
        _common.reject_options([*lbp, *(["features"] if features == "lbp" else [])], "images")
    check_output(output, overwrite=overwrite, sources=[source])
    threads = resolve_threads(threads)
    width = features if isinstance(features, int) else None
    vector_options = VectorOptions(column, dtype, width, index_base, width is not None)
    with ExitStack() as stack:
        rows = open_rows(source, SourceOptions(vector_options, id_column, lbp, threads), stack)
        if rows.settings.index_base is None:
            _common.reject_options(["index_base"], "svmlight files")
        if width not in (None, rows.settings.n_features):
            raise ValueError(f"{source} has rows of length {rows.settings.n_features}, not {width}")
        if not rows.row_count:
            raise ValueError(f"{source} has no rows to index")
        for path in (output,) if rows.settings.is_default else (output, sidecar(output)):
            check_output(path, overwrite=overwrite, sources=rows.files)
        if rows.code_size and code_size < 2 * rows.code_size:
            warnings.warn(
                f"coding the codes of {source} again lowers recall; index their source, give "
                f"--bytes {2 * rows.code_size}, or pass the file itself to `featpress search`",
                stacklevel=1,
            )
        progress = stack.enter_context(_common.stage_bars())
        index = _fit_index(rows, code_size, metric, lists, seed, numeric, threads, progress)
        _add_rows(index, rows, threads, progress)
        save_index(index, output, rows.settings, overwrite, rows.files)
    size = output.stat().st_size
    click.echo(
        f"Wrote {click.format_filename(output)}: {len(index):,} rows of "
        f"{rows.settings.n_features:,} features, {metric}, {_common.format_size(size)} "
        f"({size / len(index):,.1f} bytes per row with ids and the model)"
    )


def _fit_index(
    source: RowSource,
    code_size: int,
    metric: Metric,
    list_count: int | None,
    seed: int,
    numeric: bool,
    threads: int,
    progress: Progress,
) -> Index:
    """An empty index, fitted on a stratified sample of `source`."""
    first_rows = next(rows for rows, ids in source.chunks() if len(ids))
    row_size = count_bytes(first_rows) / first_rows.shape[0]
    shape = source.row_count, source.settings.column_count
    row_indices = sample_row_indices(shape, row_size, code_size, list_count, seed)
    sample = source.read_rows(row_indices, progress("Sampling", source.row_count, "rows"))
    if source.may_be_non_numeric and not numeric:
        _reject_non_numeric(source, sample)
    progress("Fitting", None, "rows")
    with source.translate_errors(row_indices):
        return Index.fit(
            sample, code_size, metric, list_count, source.row_count, seed, threads=threads
        )


def _reject_non_numeric(source: RowSource, sample: Rows) -> None:
    cause = source.non_numeric_reason
    if sample.dtype.kind in "iu" and sample.dtype.itemsize > 2:
        cause = cause or f"it holds {sample.dtype.name} values, which are usually ids"
    if cause := cause or find_non_numeric_cause(sample):
        raise ValueError(
            f"{source.path} cannot be indexed: {cause}; pass --numeric if the values are numbers"
        )


def _add_rows(index: Index, source: RowSource, threads: int, progress: Progress) -> None:
    advance = progress("Adding", source.row_count, "rows")
    for rows, ids in source.chunks():
        row_indices = range(len(index), len(index) + len(ids))
        with source.translate_errors(row_indices):
            index.add(rows, ids, threads=threads)
        if len(index) != row_indices.stop:  # A known id has replaced a row.
            raise _make_duplicate_error(source, ids)
        advance(len(ids))


def _make_duplicate_error(source: RowSource, candidate_ids: Any) -> ValueError:
    """The error for the first of `candidate_ids` that `source` has twice."""
    candidates, first_rows = set(candidate_ids.tolist()), dict[int | str, int]()
    all_ids = (row_id for _, ids in source.chunks() for row_id in ids.tolist())
    for row, row_id in enumerate(all_ids):
        if row_id in candidates and first_rows.setdefault(row_id, row) != row:
            return ValueError(
                f"{source.path} has the id {row_id!r} more than once, in "
                f"{source.name_row(first_rows[row_id])} and {source.name_row(row)}; "
                "ids must be unique"
            )
    return ValueError(f"{source.path} changed while it was being read")
