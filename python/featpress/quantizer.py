"""One fixed-size, self-contained code for each row."""

from collections.abc import Buffer, Callable, Iterable
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from featpress import _core
from featpress._arrays import as_bytes, as_contiguous, as_count, as_unmasked, resolve_threads
from featpress._files import StrPath, atomic_output, load_model
from featpress._input_rows import Metric, Rows, as_core_rows, get_metric_index
from featpress.neighbors import as_vectors
from featpress.projection import OrthoProjection
from featpress.sketch import HistogramSketch

QUANTIZER_MAGIC = b"FPQZ"

type Codes = ArrayLike | Buffer | Iterable[Buffer]


class Quantizer:
    """Gives each row a code of a fixed size that decodes alone, such as for a database column.

    The constructor needs no training: its arguments name the same code on every machine and in
    every release. `Quantizer.fit` learns a model with far less error on structured data.

    Args:
        n_features: The length of a row, dense or sparse.
        bytes_per_vector: The size of a whole code, with its scale factor; at least 3.
        seed: Names the random projection.
    """

    __slots__ = ("__weakref__", "_core")

    def __init__(self, n_features: int, bytes_per_vector: int, seed: int = 0) -> None:
        self._core = _core.Quantizer(
            as_count(n_features, "n_features", 1),
            as_count(bytes_per_vector, "bytes_per_vector"),
            as_count(seed, "seed"),
        )

    @classmethod
    def _wrap(cls, core: _core.Quantizer) -> Self:
        quantizer = cls.__new__(cls)
        quantizer._core = core
        return quantizer

    @classmethod
    def fit(
        cls, X: Rows, bytes_per_vector: int, seed: int = 0, *, threads: int | None = None
    ) -> Self:
        """Learn local transforms, and how to share the bits among their axes.

        Args:
            X: (rows, n_features), dense or SciPy sparse, of which a sample is used. Rows of more
                than 4,096 features are projected first.
            bytes_per_vector: The size of a whole code, at least 3.
            seed: Chooses the sample and the projection.
            threads: By default OMP_NUM_THREADS, else the usable cores.
        """
        core = _core.Quantizer.fit(
            as_core_rows(X, "X"),
            as_count(bytes_per_vector, "bytes_per_vector"),
            as_count(seed, "seed"),
            resolve_threads(threads),
        )
        return cls._wrap(core)

    @classmethod
    def load(cls, path: StrPath) -> Self:
        """Read the file at `path`, which `save` wrote."""
        return load_model(path, QUANTIZER_MAGIC, cls.from_bytes)

    def save(
        self, path: StrPath, overwrite: bool = False, *, sources: Iterable[StrPath] = ()
    ) -> None:
        """Write the model, without which its codes cannot be read.

        Args:
            path: The file.
            overwrite: Replace it if it exists.
            sources: The files that it was fitted on. The model is no more readable than they are.
        """
        with atomic_output(path, overwrite=overwrite, sources=sources) as partial:
            partial.write_bytes(self.to_bytes())

    @classmethod
    def from_bytes(cls, data: Buffer) -> Self:
        """The quantizer in `data`, which `to_bytes` returned."""
        return cls._wrap(_core.Quantizer.from_bytes(as_bytes(data)))

    def to_bytes(self) -> bytes:
        """The bytes of the file that `save` would write."""
        return self._core.to_bytes()

    @property
    def n_features(self) -> int:
        """The length of a row."""
        return self._core.n_features

    @property
    def bytes_per_vector(self) -> int:
        """The size of a code."""
        return self._core.bytes_per_vector

    @property
    def seed(self) -> int:
        """The seed that it was made with."""
        return self._core.seed

    @property
    def n_transforms(self) -> int:
        """The number of learned transforms; 0 without training."""
        return self._core.n_transforms

    @property
    def n_components(self) -> int:
        """The number of components that a row is projected to, at most `n_features`."""
        return self._core.n_components

    @property
    def projection(self) -> OrthoProjection:
        """The projection whose output `encode_projected` takes. It stores no matrix."""
        return OrthoProjection(self.n_features, self.n_components, self.seed)

    @property
    def _is_learned_on_rows(self) -> bool:
        """True if the core does not apply `projection`, which is then only a rotation."""
        return self.n_transforms > 0 and self.n_components == self.n_features

    def encode(self, X: Rows, *, threads: int | None = None) -> NDArray[np.uint8]:
        """Code rows. A row's code does not depend on the others.

        Args:
            X: (rows, n_features), dense or SciPy sparse, or one row.
            threads: By default OMP_NUM_THREADS, else the usable cores.

        Returns:
            (rows, bytes_per_vector).
        """
        rows = as_core_rows(X, "X", self.n_features)
        return self._core.encode(rows, False, resolve_threads(threads))

    def encode_projected(
        self, Y: ArrayLike | HistogramSketch, *, threads: int | None = None
    ) -> NDArray[np.uint8]:
        """Code rows from their projections, as `encode` would to rounding.

        Args:
            Y: (rows, n_components) or one row, from `projection` and no other: the result of its
                `transform`, of `LBP.project` or of `VisualWords.project`. Or a `HistogramSketch`.
            threads: By default OMP_NUM_THREADS, else the usable cores.

        Returns:
            (rows, bytes_per_vector).
        """
        if isinstance(Y, HistogramSketch):
            if Y.projection != self.projection:
                raise ValueError(f"the sketch must use {self.projection}, got {Y.projection}")
            Y = Y.value()
        rows = as_vectors(Y, "Y", self.n_components)
        if self._is_learned_on_rows:
            return self.encode(self.projection.adjoint(rows, threads=threads), threads=threads)
        return self._core.encode(rows, True, resolve_threads(threads))

    def decode_projected(self, codes: Codes, *, threads: int | None = None) -> NDArray[np.float32]:
        """The projections of the decoded rows, (rows, n_components). `codes` is as for `decode`."""
        array = _as_codes(codes, self.bytes_per_vector)
        if self._is_learned_on_rows:
            step = max(1, (1 << 22) // self.n_features)
            chunks = np.split(array, range(step, len(array), step))
            rows = (self.decode(chunk, threads=threads) for chunk in chunks)
            return np.concatenate([self.projection.transform(x, threads=threads) for x in rows])
        return self._core.decode(array, True, resolve_threads(threads))

    def decode(self, codes: Codes, *, threads: int | None = None) -> NDArray[np.float32]:
        """Decode codes that this quantizer made. They have no checksum to show otherwise.

        Args:
            codes: (rows, bytes_per_vector) bytes, a list of bytes objects, or one code.
            threads: By default OMP_NUM_THREADS, else the usable cores.

        Returns:
            (rows, n_features).
        """
        array = _as_codes(codes, self.bytes_per_vector)
        return self._core.decode(array, False, resolve_threads(threads))

    def compute_distances(
        self, queries: Rows, codes: Codes, metric: Metric = "l2", *, threads: int | None = None
    ) -> NDArray[np.float64]:
        """The distance from each query to each decoded row, without decoding to `n_features`.

        It agrees with `decode` to about 10⁻⁴ of the product of their norms. Rows of more than 4,096
        features decode to only their projection, so for them the result estimates the distances to
        the original rows instead.

        Args:
            queries: (queries, n_features), dense or SciPy sparse, or one row.
            codes: As for `decode`.
            metric: "l2" gives squared distances; "ip" and "cosine" give similarities.
            threads: By default OMP_NUM_THREADS, else the usable cores.

        Returns:
            (queries, codes).
        """
        return self._core.compute_distances(
            as_core_rows(queries, "queries", self.n_features),
            _as_codes(codes, self.bytes_per_vector),
            get_metric_index(metric),
            resolve_threads(threads),
        )

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Quantizer):
            return NotImplemented
        return self.to_bytes() == other.to_bytes()

    def __hash__(self) -> int:
        return hash((self.n_features, self.bytes_per_vector, self.seed))

    def __reduce__(self) -> tuple[Callable[[bytes], Self], tuple[bytes]]:
        return type(self).from_bytes, (self.to_bytes(),)

    def __repr__(self) -> str:
        if not self.n_transforms:
            return f"Quantizer({self.n_features}, {self.bytes_per_vector}, seed={self.seed})"
        return (
            f"<Quantizer of {self.n_features:,} features in {self.bytes_per_vector} bytes, "
            f"{self.n_transforms} transforms>"
        )


def _as_codes(codes: Any, size: int) -> NDArray[np.uint8]:
    """`codes` as (rows, size) bytes."""
    # The general route takes longer than decoding one code, so the usual forms skip it.
    if type(codes) is bytes and len(codes) == size:
        return np.frombuffer(codes, np.uint8)[None]
    is_plain = type(codes) is np.ndarray and codes.dtype == np.uint8 and codes.flags.c_contiguous
    if is_plain and codes.ndim <= 2 and codes.shape[-1:] == (size,):
        return codes.reshape(-1, size)  # type: ignore[no-any-return]
    if isinstance(codes, bytes | bytearray | memoryview):
        codes = [codes]
    elif hasattr(codes, "to_pylist"):  # An Arrow column.
        codes = codes.to_pylist()
    if not hasattr(codes, "__array__") or np.asarray(codes).dtype == object:
        codes = list(codes)
        if not codes or isinstance(codes[0], bytes | bytearray | memoryview | None):
            return _join_codes(codes, size)
    array = as_unmasked(codes, "codes")
    if array.dtype.kind in "SV":  # One fixed-width string for each code.
        array = np.ascontiguousarray(array).view(np.uint8).reshape(-1, array.itemsize)
    if array.dtype.kind not in "iu" or array.ndim not in (1, 2) or array.shape[-1] != size:
        raise ValueError(
            f"codes must be bytes of shape (rows, {size}), got {array.dtype} of shape {array.shape}"
        )
    if array.itemsize > 1 and ((array < 0) | (array > 255)).any():
        raise ValueError(f"codes must be bytes from 0 to 255, got {array.min()} to {array.max()}")
    return as_contiguous(array.reshape(-1, size), np.uint8)


def _join_codes(codes: list[Any], size: int) -> NDArray[np.uint8]:
    for row, code in enumerate(codes):
        found = memoryview(code).nbytes if isinstance(code, Buffer) else None
        if found != size:
            problem = f"is {code!r:.40}" if found is None else f"has {found}"
            raise ValueError(f"codes must have {size} bytes each, but row {row} {problem}")
    return np.frombuffer(b"".join(codes), np.uint8).reshape(-1, size)
