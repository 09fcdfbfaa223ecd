"""`featpress search`."""

from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import click
import numpy as np
from numpy.typing import NDArray

from featpress._arrays import resolve_threads
from featpress._files import atomic_output, check_output
from featpress._input_rows import METRICS, Metric, is_sparse
from featpress._rerank import count_candidates, rerank
from featpress._row_batches import Rows, count_bytes, stack_rows
from featpress.cli import _common, _source_options
from featpress.cli._index_settings import RowSettings, parse_lbp, read_settings
from featpress.cli._input_options import add_lbp_options, index_base_option
from featpress.cli._inputs import VectorOptions, is_images
from featpress.cli._results import Results, get_result_writer, print_results
from featpress.cli._row_sources import (
    Chunks,
    RowSource,
    SourceOptions,
    open_rows,
)
from featpress.index import IMAGE_INDEX_MAGIC, INDEX_MAGIC, Index
from featpress.io.projected import is_projected_file, sidecar
from featpress.neighbors import Neighbors, NeighborSearch
from featpress.sources.formats import read_signature

_IMAGE_INDEX_OPTIONS = ("model", "picture", "images")
_RERANK_OPTIONS = ("rerank_column", "rerank_dtype", "id_column")
_MAX_BATCH_BYTES = 256 << 20


class _Scan:
    """Exhaustive search over an output of `featpress project`, with the interface of `Index`."""

    def __init__(self, source: RowSource, metric: Metric) -> None:
        self.source, self.metric = source, metric

    def search(self, queries: Rows, k: int, _: int | None, *, threads: int) -> Neighbors[Any]:
        dense = queries.toarray() if is_sparse(queries) else queries
        search, all_ids = NeighborSearch(dense, k, self.metric, threads), [np.empty(0, np.int64)]
        for rows, ids in self.source.chunks():
            search.add(rows)
            all_ids.append(ids)
        distances, row_indices = search.result()
        return distances.astype(np.float64), np.concatenate(all_ids)[row_indices]


@click.command(context_settings={"show_default": True})
@click.argument("index_path", metavar="INDEX", type=_common.SOURCE_FILE)
@click.argument("query_paths", metavar="QUERIES...", type=_common.SOURCE, nargs=-1, required=True)
@click.option(
    "-k", type=click.IntRange(1), help="Results per query.  [default: 10; in an image index, 5]"
)
@click.option(
    "-o",
    "--output",
    type=_common.OUTPUT,
    help="Write the results to a .csv, .tsv, .jsonl, .parquet or .npz file, or the ids to .npy.",
)
@click.option(
    "--probes", type=click.IntRange(1), help="Lists to scan.  [default: calibrated for the index]"
)
@click.option(
    "--metric",
    type=click.Choice(METRICS),
    help="The metric, if INDEX is a projected file.  [default: l2]",
)
@_source_options.column_option
@_source_options.dtype_option
@click.option("--query-id-column", help="The column that names the queries.")
@click.option(
    "--rerank",
    "rerank_path",
    metavar="SOURCE",
    type=_common.SOURCE,
    help="Rank the best candidates by their exact distances, from the indexed source.",
)
@click.option("--rerank-column", help="As --column, for --rerank.")
@click.option("--rerank-dtype", help="As --dtype, for --rerank.")
@click.option("--id-column", help="The ids of --rerank.  [default: those of `featpress index`]")
@index_base_option
@add_lbp_options
@_common.sift_model_option
@click.option(
    "--picture", type=_common.OUTPUT, help="Image index: draw one query's best match to this file."
)
@click.option(
    "--images",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="Image index: the indexed images, as the background of --picture.",
)
@_common.threads_option
@_common.overwrite_option
def command(
    index_path: Path,
    query_paths: tuple[Path, ...],
    k: int | None,
    output: Path | None,
    probes: int | None,
    metric: Metric | None,
    column: str | None,
    dtype: str | None,
    query_id_column: str | None,
    rerank_path: Path | None,
    rerank_column: str | None,
    rerank_dtype: str | None,
    id_column: str | None,
    index_base: int | None,
    model: str,
    picture: Path | None,
    images: Path | None,
    threads: int | None,
    overwrite: bool,
    **lbp: Any,
) -> None:
    """Print the nearest rows in INDEX to each query, as tab-separated lines.

    INDEX is from `featpress index`, or it is an output of `featpress project`, which is scanned
    whole. QUERIES is one source of any kind that `featpress index` reads. An image index
    (--features sift) takes any number of photos and packets.

    The distance is squared for l2, and a similarity for ip and cosine.
    """
    if read_signature(index_path).startswith(IMAGE_INDEX_MAGIC):
        from featpress.cli._image_search import search_index

        shared = {"index_path", "query_paths", "k", "threads", "overwrite", *_IMAGE_INDEX_OPTIONS}
        names = click.get_current_context().params.keys() - shared
        _common.reject_options(names, "an index of vectors")
        search_index(
            index_path,
            query_paths,
            k=k,
            model=model,
            picture_path=picture,
            image_directory=images,
            threads=threads,
            overwrite=overwrite,
        )
        return
    _common.reject_options(_IMAGE_INDEX_OPTIONS, "an image index")
    if not rerank_path:
        _common.reject_options(_RERANK_OPTIONS, "--rerank")
    if len(query_paths) > 1:
        raise click.UsageError("give one file or directory of queries; name an output with -o")
    if not is_images(query_paths[0]):
        _common.reject_options(lbp, "images")
    write_results = get_result_writer(output) if output else None
    threads = resolve_threads(threads)

    with ExitStack() as stack:
        index, settings = _open_index(index_path, metric, threads, stack)

        def open_input(
            path: Path, column: str | None, dtype: str | None, id_column: str | None
        ) -> RowSource:
            base = settings.index_base if index_base is None else index_base
            vectors = VectorOptions(column, dtype, settings.n_features, base, base is not None)
            options = SourceOptions(vectors, id_column, _resolve_lbp(lbp, settings), threads)
            source = open_rows(path, options, stack)
            _check_settings(source, settings)
            return source

        queries = open_input(query_paths[0], column, dtype, query_id_column)
        files, originals = [index_path, sidecar(index_path), *queries.files], None
        if rerank_path:
            id_column = id_column or settings.id_column
            originals = open_input(rerank_path, rerank_column, rerank_dtype, id_column)
            files += originals.files
        if output:
            check_output(output, overwrite=overwrite, sources=files)
        batches = _search_batches(index, settings, queries, originals, k or 10, probes, threads)
        results = Results(*map(np.concatenate, zip(*batches, strict=True)))
    if output and write_results:
        with atomic_output(output, overwrite=overwrite, sources=files) as partial:
            write_results(partial, results)
    else:
        print_results(results)


def _open_index(
    path: Path, metric: Metric | None, threads: int, stack: ExitStack
) -> tuple[Index | _Scan, RowSettings]:
    if not read_signature(path).startswith(INDEX_MAGIC) and is_projected_file(path):
        _common.reject_options(["probes"], "an index, and a projected file is scanned whole")
        options = SourceOptions(VectorOptions(None, None, None, None, False), None, None, threads)
        source = open_rows(path, options, stack)
        return _Scan(source, metric or "l2"), source.settings
    index = Index.load(path, mmap=True)
    if metric not in (None, index.metric):
        raise ValueError(f"--metric is {metric}, but {path} was built for {index.metric}")
    return index, read_settings(index, path)


def _resolve_lbp(options: dict[str, Any], settings: RowSettings) -> dict[str, Any] | None:
    """The index's LBP settings, updated by the `options` that were given; None without either."""
    given = {name: value for name, value in options.items() if _common.is_option_given(name)}
    return parse_lbp((settings.lbp or options) | given) if settings.lbp or given else None


def _check_settings(source: RowSource, expected: RowSettings) -> None:
    """Raise ValueError unless the rows of `source` can be compared with the indexed rows."""
    actual = source.settings
    if actual.lbp and expected.lbp and actual.lbp != expected.lbp:
        name = next(name for name, value in actual.lbp.items() if value != expected.lbp[name])
        problem = f"the LBP setting {name}={actual.lbp[name]!r}", repr(expected.lbp[name])
    elif actual.projection not in (None, expected.projection):
        problem = f"the projection {actual.projection}", str(expected.projection or "none")
    elif actual.n_features != expected.n_features:
        problem = f"rows of length {actual.n_features}", str(expected.n_features)
    else:
        return
    raise ValueError(f"{source.path} has {problem[0]}, but the index has {problem[1]}")


def _search_batches(
    index: Index | _Scan,
    settings: RowSettings,
    queries: RowSource,
    originals: RowSource | None,
    k: int,
    probe_count: int | None,
    threads: int,
) -> Iterator[Results]:
    """Search for all `queries`, and rank by `originals` if they are given."""
    if not queries.row_count:
        raise ValueError(f"{queries.path} has no queries")
    if originals and originals.settings.projection != queries.settings.projection:
        raise ValueError(
            f"--rerank needs {originals.path} and {queries.path} to be both projected, or neither"
        )
    candidate_count = count_candidates(k) if originals else k
    chunks = queries.chunks()
    if originals or isinstance(index, _Scan):  # Each batch then takes a pass over a file.
        chunks = _merge_chunks(chunks, settings, candidate_count if originals else 1)
    projection = None if queries.settings.projection else settings.projection
    with _common.show_progress("Searching", queries.row_count, "queries") as advance:
        start = 0
        for rows, query_ids in chunks:
            with queries.translate_errors(range(start, start := start + len(query_ids))):
                vectors = rows
                if projection:
                    vectors = projection.transform(rows, threads=threads) * settings.scale
                distances, ids = index.search(
                    vectors, candidate_count, probe_count, threads=threads
                )
            if originals and ids.size:
                distances, ids = _rerank_candidates(rows, ids, originals, k, index.metric)
            yield Results(query_ids, ids, distances)
            advance(len(query_ids))


def _merge_chunks(chunks: Chunks, settings: RowSettings, candidate_count: int) -> Chunks:
    """Batches of queries that fit in memory with `candidate_count` similar rows each."""
    parts, id_parts, size = [], [], 0
    for rows, ids in chunks:
        row_size = count_bytes(rows) // max(len(ids), 1) * candidate_count + 1
        row_size += 8 * settings.column_count if settings.projection else 0
        step = max(1, _MAX_BATCH_BYTES // 4 // row_size)
        for start in range(0, len(ids), step):
            parts.append(rows[start : start + step])
            id_parts.append(ids[start : start + step])
            size += row_size * len(id_parts[-1])
            if size >= _MAX_BATCH_BYTES:
                yield stack_rows(parts), np.concatenate(id_parts)
                parts, id_parts, size = [], [], 0
    if parts:
        yield stack_rows(parts), np.concatenate(id_parts)


def _rerank_candidates(
    queries: Rows, candidate_ids: NDArray[Any], source: RowSource, k: int, metric: Metric
) -> Neighbors[Any]:
    """The `k` best of each query's `candidate_ids`, by their exact distances in `source`."""
    unique_ids, positions = np.unique(candidate_ids, return_inverse=True)
    rows, found_ids = source.find_rows(unique_ids)
    order = found_ids.argsort()
    if not np.array_equal(found_ids[order], unique_ids):
        missing = set(unique_ids.tolist()).difference(found_ids.tolist())
        problem = f"no row with the id {min(missing)!r}" if missing else "an id more than once"
        raise ValueError(
            f"{source.path} has {problem}; --rerank takes the indexed source, with its --id-column"
        )
    row_indices = order[positions].reshape(candidate_ids.shape)
    distances, best = rerank(queries, row_indices, rows, rows.shape[1], k, metric)
    return distances, found_ids[best]
