"""From a source to an archive."""

import os
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

from numpy.typing import ArrayLike, DTypeLike

from featpress._arrays import as_count, resolve_threads
from featpress._core import LosslessCoder
from featpress._files import StrPath, atomic_output, check_output
from featpress._tasks import Progress, no_progress
from featpress.archive.blocks import view_bytes
from featpress.archive.encoders import LosslessEncoder
from featpress.archive.info import ArchiveInfo
from featpress.archive.manifest import Settings
from featpress.archive.reader import Archive
from featpress.archive.writer import ArchiveWriter, lock_archive
from featpress.codec import MAX_FEATURES, DescriptorCodec, check_rate
from featpress.io.reader import parse_dtype
from featpress.pipeline.coding import create_writer, write_rows
from featpress.pipeline.lossy import LossyPlan, NotCodableError
from featpress.pipeline.models import Model, load_model, model_files
from featpress.pipeline.sample import gather_rows, list_run_indices
from featpress.sources.formats import open_store
from featpress.sources.store import ImageStore, Store

# Below this share of the estimated lossless size, a lossy archive is certainly the smaller one.
_CERTAIN_SHARE = 0.7


def compress(
    source: StrPath | ArrayLike,
    archive_path: StrPath,
    bytes_per_vector: float | None = None,
    model: Model | None = None,
    overwrite: bool = False,
    *,
    step: float | None = None,
    column: str | None = None,
    dtype: DTypeLike | None = None,
    numeric: bool = False,
    seed: int = 0,
    threads: int | None = None,
    progress: Progress = no_progress,
) -> ArchiveInfo:
    """Write an archive of `source`, in bounded memory. With no rate, it is lossless.

    With a rate, only the vectors are lossy. Id columns, sentinel cells and zero rows stay exact,
    and the archive is lossless after all if that makes it smaller.

    Args:
        source: A feature store, a vector file, a directory of shards or an (N, D) array.
        archive_path: The output, which appears whole or not at all.
        bytes_per_vector: An upper bound on the mean size of a vector's code.
        model: For lossy coding: a codec, a built-in one's name, or the path of one or of an
            archive. By default one is fitted on a sample.
        overwrite: Replace `archive_path` if it exists.
        step: A fixed quantization step size, in place of `bytes_per_vector`.
        column: The column, tensor or dataset that holds the vectors, where there are several.
        dtype: The type of the values in a .bin or text file.
        numeric: The values are numbers, even if they look like bit strings or ids.
        seed: Chooses the sample.
        threads: By default OMP_NUM_THREADS, else the usable cores. It changes no byte.
        progress: Called as `progress(stage, total, unit)`; returns a function of the work done.

    Returns:
        The sizes, and the error as measured on every row.
    """
    settings = create_settings(bytes_per_vector, step, column, dtype, numeric, seed)
    if model is not None and not settings.is_lossy:
        raise ValueError("model is for lossy coding: give bytes_per_vector or step, or omit it")
    threads, model_paths = resolve_threads(threads), model_files(model)
    inputs = [source] if isinstance(source, str | os.PathLike) else []
    target = check_output(archive_path, overwrite=overwrite, sources=inputs + model_paths)
    codec = None if model is None else load_model(model)
    with (
        lock_archive(archive_path) if os.access(target, os.R_OK | os.W_OK) else nullcontext(),
        open_store(source, column, dtype) as store,
        atomic_output(
            archive_path, overwrite=overwrite, sources=store.files + model_paths
        ) as partial,
    ):
        write_archive(partial, store, settings, codec, threads, progress)
        return read_info(partial)


def create_settings(
    bytes_per_vector: float | None,
    step: float | None,
    column: str | None,
    dtype: DTypeLike | None,
    numeric: bool,
    seed: int,
) -> Settings:
    """Check the arguments of `compress` that an archive stores."""
    if bytes_per_vector is not None or step is not None:
        check_rate(bytes_per_vector, step)
    return Settings(
        None if bytes_per_vector is None else float(bytes_per_vector),
        None if step is None else float(step),
        column,
        None if dtype is None else parse_dtype(dtype).name,
        bool(numeric),
        as_count(seed, "seed"),
    )


def read_info(path: StrPath) -> ArchiveInfo:
    """The `info` of the archive at `path`."""
    with Archive(path) as archive:
        return archive.info


def write_archive(
    path: Path,
    store: Store,
    settings: Settings,
    codec: DescriptorCodec | None,
    threads: int,
    progress: Progress,
) -> None:
    """Replace the content of the file at `path` with a committed archive of `store`."""

    def write_lossless(encoder: LosslessEncoder | None, output: StrPath) -> ArchiveWriter:
        writer = create_writer(output, store, settings, threads, progress)
        if encoder:
            writer.manifest.settings = replace(
                settings, bytes_per_vector=None, step=None, numeric=False
            )
            writer.write_models(encoder)
            write_rows(writer, store, encoder, progress)
        writer.write_content(store.pack)
        return writer

    def fit_lossless() -> LosslessEncoder:
        return _fit_lossless_encoder(store, settings.seed, progress)

    if not store.layout.rows:
        writer = write_lossless(None, path)
    elif (plan := _plan_lossy(store, settings, codec, threads, progress)) is None:
        writer = write_lossless(fit_lossless(), path)
    else:
        writer, _ = plan.write_rows(path, settings.bytes_per_vector)
        lossless_estimate = plan.estimate_lossless_size()
        del plan
        writer.write_content(store.pack)
        # A model that the user chose is kept even if it outweighs the rows.
        size = writer.finish() - (writer.model_size if codec else 0)
        if size - writer.content_size > _CERTAIN_SHARE * lossless_estimate:
            encoder = fit_lossless()
            if write_lossless(encoder, os.devnull).finish() <= size:
                writer = write_lossless(encoder, path)
    store.check_unchanged()
    writer.commit()


def _plan_lossy(
    store: Store,
    settings: Settings,
    codec: DescriptorCodec | None,
    threads: int,
    progress: Progress,
) -> LossyPlan | None:
    """The plan, or None if the rows are to be coded losslessly."""
    if not settings.is_lossy:
        return None
    try:
        return LossyPlan(store, settings, codec, threads, progress)
    except NotCodableError:
        # In a feature store, descriptors of a kind that cannot be lossy are kept exactly.
        is_wide = store.format == "ann-benchmarks" and store.layout.columns > MAX_FEATURES
        if is_wide or isinstance(store, ImageStore):
            return None
        raise


def _fit_lossless_encoder(store: Store, seed: int, progress: Progress) -> LosslessEncoder:
    layout = store.layout
    core_layout = layout.to_core()
    indices = list_run_indices(layout, LosslessCoder.get_sample_row_count(core_layout), seed)
    (sample,) = gather_rows(store, [indices], progress, must_be_finite=False)
    progress("Fitting a model", None, "rows")
    coder = LosslessCoder.fit(core_layout, view_bytes(sample), layout.rows)
    return LosslessEncoder(replace(layout, norm=None), coder)
