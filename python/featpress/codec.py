"""A learned codec for real-valued descriptors, and visual queries in a byte budget."""

from collections.abc import Buffer, Callable, Iterable
from pathlib import Path
from typing import Any, Literal, Self, get_args, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from featpress import _core, grassmann
from featpress._arrays import (
    as_bytes,
    as_count,
    as_descriptors,
    as_numeric,
    as_rows,
    resolve_threads,
)
from featpress._files import StrPath, atomic_output, load_model
from featpress.query import KeypointFormat, Keypoints, Query, as_keypoints
from featpress.transforms import PartitionTree

type Goal = Literal["error", "matches", "precise-matches"]

GOALS: tuple[Goal, ...] = get_args(Goal.__value__)  # in the core's order
MAX_FEATURES = _core.MAX_FEATURES
MODEL_MAGIC = b"FPDC"

_MODELS = Path(__file__).parent / "models"
_CHUNK_VALUES = 1 << 22


class DescriptorCodec:
    """Codes each row along the axes of the local transform that suits it. One model, any rate.

    Make one with `fit`, `load`, `from_bytes` or `pretrained`; `core` is the extension's object.
    """

    def __init__(self, core: _core.DescriptorCodec) -> None:
        self._core = core

    @classmethod
    def fit(
        cls,
        X: ArrayLike,
        seed: int = 0,
        n_transforms: int | None = None,
        height: int | None = None,
        rank: int = 8,
        refine: bool = True,
        *,
        goal: Goal = "error",
        expected_row_count: int | None = None,
        allow_outliers: bool = False,
        threads: int | None = None,
    ) -> Self:
        """Build a `PartitionTree`, merge its leaves with `grassmann.merge`, and refine the result.

        Args:
            X: (rows, n_features). Beyond 40 million values, a sample of the rows is used.
            seed: Selects that sample, and the rows that are held out for validation.
            n_transforms: By default as many as the rows support, up to 512. Each takes at most
                n_features² / 2 bytes to store. Too few rows give fewer.
            height: The tree's height. By default the lowest with `n_transforms` leaves.
            rank: How many leading axes the merge compares.
            refine: False codes with the merged transforms as they are.
            goal: The least squared "error"; the most correct "matches" by a ratio test; or
                "precise-matches", which keeps nearly as many and has fewer false matches.
            expected_row_count: How many rows the model will code; by default 16 per training row.
                A model with one transform, of wide or few rows, keeps only the axes that save more
                than their own size over this many rows.
            allow_outliers: Fit an id or timestamp column, or sentinel cells in most rows, instead
                of raising ValueError. A minority of rows with extreme values is always excluded.
            threads: By default OMP_NUM_THREADS, or else all usable cores.
        """
        if goal not in GOALS:
            raise ValueError(f"goal must be one of {', '.join(GOALS)}, got {goal!r}")
        rows, seed, rank = as_rows(X, "X"), as_count(seed, "seed"), as_count(rank, "rank", 1)
        row_indices = _core.sample_stratified(len(rows), rows_to_fit(*rows.shape), seed)
        if expected_row_count is not None:
            expected_row_count = as_count(expected_row_count, "expected_row_count", 1)
        core = _core.DescriptorCodec.fit(
            _convert_sample(rows, row_indices),
            row_indices,
            seed,
            bool(refine),
            GOALS.index(goal),
            bool(allow_outliers),
            expected_row_count,
            None if n_transforms is None else as_count(n_transforms, "n_transforms", 1),
            None if height is None else as_count(height, "height"),
            lambda tree, count: grassmann.merge(PartitionTree(tree), count, rank).tolist(),
            resolve_threads(threads),
        )
        return cls(core)

    @classmethod
    def pretrained(cls, name: str) -> Self:
        """The built-in model called `name`: "opencv-sift-1" is for OpenCV's SIFT."""
        models = pretrained_models()
        if name not in models:
            raise ValueError(f"the built-in models are {', '.join(models)}, got {name!r}")
        return cls.load(models[name])

    @classmethod
    def load(cls, path: StrPath) -> Self:
        """Read the file at `path`, which `save` wrote."""
        return load_model(path, MODEL_MAGIC, cls.from_bytes)

    def save(
        self, path: StrPath, overwrite: bool = False, *, sources: Iterable[StrPath] = ()
    ) -> None:
        """Write the model, without which its blobs cannot be read.

        Args:
            path: The model file.
            overwrite: Replace an existing file.
            sources: The files that it was fitted on. The model is no more readable than they are.
        """
        with atomic_output(path, overwrite=overwrite, sources=sources) as partial:
            partial.write_bytes(self.to_bytes())

    @classmethod
    def from_bytes(cls, data: Buffer) -> Self:
        """The model whose `to_bytes` is `data`."""
        return cls(_core.DescriptorCodec.from_bytes(as_bytes(data)))

    def to_bytes(self) -> bytes:
        """The content of a model file."""
        return self._core.to_bytes()

    @property
    def n_features(self) -> int:
        """The length of a row."""
        return self._core.n_features

    @property
    def n_transforms(self) -> int:
        """The number of local transforms in the model."""
        return self._core.n_transforms

    @property
    def identity(self) -> int:
        """The model's checksum, which its blobs carry."""
        return self._core.identity

    def encode(
        self,
        X: ArrayLike,
        bytes_per_vector: float | None = None,
        *,
        step: float | None = None,
        allow_outliers: bool = False,
        threads: int | None = None,
    ) -> bytes:
        """Code rows as a blob, at either `bytes_per_vector` or `step`.

        Args:
            X: (rows, n_features).
            bytes_per_vector: The blob takes at most `bytes_per_vector * len(X)` bytes.
            step: The quantization step size. Each value's error is about a quarter of it, or less.
            allow_outliers: With `bytes_per_vector`, code an id column or sentinel cells even if
                they take the other values' bits, instead of raising ValueError.
            threads: By default OMP_NUM_THREADS, or else all usable cores.
        """
        check_rate(bytes_per_vector, step)
        rows = as_descriptors(X, "X", self.n_features)
        return self._core.encode(
            rows, bytes_per_vector or 0, step or 0, bool(allow_outliers), resolve_threads(threads)
        )

    def step_for(
        self,
        sample: ArrayLike,
        bytes_per_vector: float,
        *,
        block_rows: int | None = None,
        block_overhead: int = 0,
        allow_outliers: bool = False,
        threads: int | None = None,
    ) -> float:
        """The step at which `sample` just fits in a rate; use it to code a stream at one quality.

        Args:
            sample: (rows, n_features).
            bytes_per_vector: The size limit per row, headers included.
            block_rows: The rows per blob, if the stream is coded as several.
            block_overhead: Bytes that are stored with each blob, and count towards the limit.
            allow_outliers: As for `encode`.
            threads: By default OMP_NUM_THREADS, or else all usable cores.
        """
        check_rate(bytes_per_vector, None)
        return self._core.step_for(
            as_descriptors(sample, "sample", self.n_features),
            bytes_per_vector,
            bool(allow_outliers),
            0 if block_rows is None else as_count(block_rows, "block_rows", 1),
            as_count(block_overhead, "block_overhead"),
            resolve_threads(threads),
        )

    def count(self, blob: Buffer) -> int:
        """The number of rows in a blob."""
        return self._core.count(as_bytes(blob))

    def decode(
        self, blob: Buffer, *, rows: ArrayLike | None = None, threads: int | None = None
    ) -> NDArray[np.float32]:
        """Decode a blob to (rows, n_features). A corrupt blob raises `FormatError`.

        Args:
            blob: The result of `encode` with this model.
            rows: The indices of the rows to return, in any order; by default all.
            threads: By default OMP_NUM_THREADS, or else all usable cores.
        """
        data, threads = as_bytes(blob), resolve_threads(threads)
        if rows is None:
            return self._core.decode(data, None, threads)
        row_indices = as_numeric(rows, "rows")
        if row_indices.size and row_indices.dtype.kind not in "iu":
            raise ValueError(f"rows must be integers, got dtype {row_indices.dtype}")
        distinct, inverse = np.unique_inverse(row_indices.astype(np.int64))
        return self._core.decode(data, distinct, threads)[inverse]

    @overload
    def pack_query(
        self,
        keypoints: Keypoints,
        descriptors: ArrayLike | None,
        budget: int,
        *,
        keypoint_format: KeypointFormat | None = ...,
        precision: float = ...,
        sizes: bool = ...,
        angles: bool = ...,
        bytes_per_vector: float | None = ...,
        return_rows: Literal[False] = ...,
    ) -> bytes: ...
    @overload
    def pack_query(
        self,
        keypoints: Keypoints,
        descriptors: ArrayLike | None,
        budget: int,
        *,
        keypoint_format: KeypointFormat | None = ...,
        precision: float = ...,
        sizes: bool = ...,
        angles: bool = ...,
        bytes_per_vector: float | None = ...,
        return_rows: Literal[True],
    ) -> tuple[bytes, NDArray[np.int64]]: ...
    def pack_query(
        self,
        keypoints: Keypoints,
        descriptors: ArrayLike | None,
        budget: int,
        *,
        keypoint_format: KeypointFormat | None = None,
        precision: float = 2,
        sizes: bool = False,
        angles: bool = False,
        bytes_per_vector: float | None = None,
        return_rows: bool = False,
    ) -> bytes | tuple[bytes, NDArray[np.int64]]:
        """Fit the most useful of one image's features into at most `budget` bytes.

        Args:
            keypoints: OpenCV's keypoints, or rows of x, y, and optionally size, response and
                angle. Without a response, earlier rows count as better.
            descriptors: One row for each. None, as OpenCV returns it, is no rows.
            budget: The most bytes that the packet may take.
            keypoint_format: "colmap" reads four columns as x, y, scale and orientation in radians.
                Six columns are always COLMAP's x, y and affine shape.
            precision: The maximum error of a position, in pixels.
            sizes: Send them too, to within 9%, for about 4 bits each.
            angles: Send them too, to within 6 degrees, for 5 bits each.
            bytes_per_vector: The approximate size of a descriptor, which decides how many fit.
            return_rows: Also return the indices of the packed features, in unpacking order.
        """
        if bytes_per_vector is not None:
            check_rate(bytes_per_vector, None)
        given: ArrayLike = [] if descriptors is None else descriptors
        packet, rows = self._core.pack_query(
            as_keypoints(keypoints, keypoint_format),
            as_descriptors(given, "descriptors", self.n_features),
            as_count(budget, "budget"),
            float(precision),
            bool(sizes),
            bool(angles),
            bytes_per_vector or 0,
        )
        return (packet, rows) if return_rows else packet

    def unpack_query(self, packet: Buffer) -> Query:
        """The features in a packet. A corrupt packet, or another model's, raises `FormatError`."""
        xy, descriptors, sizes, angles = self._core.unpack_query(as_bytes(packet))
        return Query(
            xy.reshape(-1, 2),
            descriptors.reshape(-1, self.n_features),
            sizes if sizes.size else None,
            angles if angles.size else None,
        )

    def __reduce__(self) -> tuple[Callable[[Buffer], Self], tuple[bytes]]:
        return self.from_bytes, (self.to_bytes(),)

    def __repr__(self) -> str:
        return f"DescriptorCodec(n_features={self.n_features}, n_transforms={self.n_transforms})"


def pretrained_models() -> dict[str, Path]:
    """The files of the built-in models, by name."""
    return {path.stem: path for path in sorted(_MODELS.glob("*.fpm"))}


def rows_to_fit(n_rows: int, n_features: int) -> int:
    """How many of these rows `DescriptorCodec.fit` would use."""
    return _core.DescriptorCodec.plan(n_rows, n_features)[0]


def check_rate(bytes_per_vector: float | None, step: float | None) -> None:
    """Raise ValueError unless exactly one of the two is given, and is in range."""
    _core.check_rate(bytes_per_vector, step)


def _convert_sample(rows: NDArray[Any], row_indices: NDArray[np.int64]) -> NDArray[Any]:
    """The rows at the ascending `row_indices`, as descriptors.

    All rows are checked, but only a chunk is converted at a time.
    """
    if len(row_indices) == len(rows):
        return as_descriptors(rows, "X")
    sample = np.empty((len(row_indices), rows.shape[1]), as_descriptors(rows[:0], "X").dtype)
    chunk_rows = _CHUNK_VALUES // rows.shape[1]
    for first in range(0, len(rows), chunk_rows):
        chunk = rows[first : first + chunk_rows]
        if chunk.dtype.kind == "f" and not (is_finite := np.isfinite(chunk).all(axis=1)).all():
            raise ValueError(f"X holds NaN or infinity in row {first + is_finite.argmin()}")
        positions = slice(*row_indices.searchsorted([first, first + chunk_rows]))
        sample[positions] = chunk[row_indices[positions] - first]
    return sample
