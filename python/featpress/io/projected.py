"""Projected vectors or codes with the settings that made them. See docs/formats/projected.md."""

import dataclasses
import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from featpress._core import FormatError
from featpress._files import StrPath, atomic_output, check_output
from featpress.io.npz import NpzReader, is_npz, npz_writer
from featpress.io.vectors import VectorFile, vector_format, vector_writer
from featpress.projection import OrthoProjection
from featpress.quantizer import Quantizer

_VERSION = 1
_ANNOTATIONS = ("files", "labels", "query_ids", "source_rows")
FLOAT_FORMATS = ("npy", "fvecs", "fbin")

type Annotations = Mapping[str, NDArray[Any]]


@dataclasses.dataclass
class Settings:
    """What it takes to repeat a projection, or to invert it."""

    FORMAT: ClassVar[str] = "featpress-projected"
    ARRAY: ClassVar[str] = "vectors"  # The name of the rows in an npz file.

    n_features: int
    n_components: int
    seed: int
    method: str
    nonnegative: bool = False  # No original has a negative entry.
    integer: bool = False  # Every original is made of whole numbers.
    lbp: dict[str, Any] | None = None  # For images, the arguments of `LBP`.
    index_base: int | None = None  # For svmlight, the number of the first column.

    def projection(self) -> OrthoProjection:
        method: Any = self.method
        return OrthoProjection(self.n_features, self.n_components, seed=self.seed, method=method)

    @property
    def column_count(self) -> int:
        """The length of a stored row."""
        return self.n_components

    def to_record(self) -> dict[str, Any]:
        return {"format": self.FORMAT, "version": _VERSION, **dataclasses.asdict(self)}

    @classmethod
    def from_record(cls, record: Any) -> Self:
        if not isinstance(record, dict) or record.get("format") != cls.FORMAT:
            raise ValueError("they are not those of `featpress project`")
        if record.get("version") != _VERSION:
            raise ValueError(f"they have version {record.get('version')}; update featpress")
        for field in dataclasses.fields(cls):
            kind: Any = dict | None if field.name == "lbp" else field.type
            if field.name not in record or not isinstance(record[field.name], kind):
                raise ValueError(f"{field.name} is missing or of the wrong type")
        return cls(**{field.name: record[field.name] for field in dataclasses.fields(cls)})


@dataclasses.dataclass(kw_only=True)
class CodeSettings(Settings):
    """The settings of projected rows that a training-free `Quantizer` has then coded."""

    FORMAT: ClassVar[str] = "featpress-codes"
    ARRAY: ClassVar[str] = "codes"

    bytes_per_vector: int

    def __post_init__(self) -> None:
        projection = self.create_quantizer().projection
        if (self.n_components, self.method) != (projection.n_components, projection.method):
            raise ValueError(f"codes of {self.bytes_per_vector} bytes must use {projection}")

    @property
    def column_count(self) -> int:
        return self.bytes_per_vector

    def create_quantizer(self) -> Quantizer:
        """The quantizer that made the codes."""
        return Quantizer(self.n_features, self.bytes_per_vector, self.seed)


def is_projected_file(path: Path) -> bool:
    """True if `featpress project` wrote `path`, and its settings are still with it."""
    if not path.is_file():
        return False
    if is_npz(path):
        with closing(NpzReader(path)) as npz:
            return "settings" in npz.names and not {"vectors", "codes"}.isdisjoint(npz.names)
    if vector_format(path) not in FLOAT_FORMATS or not sidecar(path).is_file():
        return False
    with sidecar(path).open("rb") as file:  # Other programs keep their metadata under this name.
        return b'"featpress-' in file.read(64)


def sidecar(path: StrPath) -> Path:
    """Where the settings of a plain vector file are kept."""
    return Path(f"{path}.json")


def to_float16(rows: NDArray[Any]) -> tuple[NDArray[np.float16], NDArray[np.float64]]:
    """`rows` as float16, and the power of two that each must be multiplied by.

    Each row's largest value lands in [2¹⁴, 2¹⁵): rounding it cannot overflow, and values down to
    2⁻²⁸ of it keep all their bits.
    """
    exponents = np.frexp(np.abs(rows).max(axis=1))[1]
    exponents = np.maximum(exponents - 15, -1074)  # The least that float64 has.
    return np.ldexp(rows, -exponents[:, None]).astype(np.float16), np.ldexp(1.0, exponents)


def check_projected_output(
    path: Path, dtype: str | None, overwrite: bool, sources: tuple[Path, ...]
) -> None:
    """Raise if `projected_writer` could not write vectors of `dtype` to `path`."""
    check_output(path, overwrite=overwrite, sources=sources)
    if is_npz(path):
        return
    format = vector_format(path)
    if dtype == "uint8" and format != "npy":
        raise ValueError(f"{path}: the name of a file of codes must end in .npz or .npy")
    if format not in FLOAT_FORMATS:
        raise ValueError(f"{path}: the name must end in .npz, .{', .'.join(FLOAT_FORMATS)}")
    if dtype == "float16":
        raise ValueError(f"{path}: float16 needs an .npz file, which holds each row's scale too")
    if dtype == "float64" and format != "npy":
        raise ValueError(f"{path}: {format} holds float32 only")
    check_output(sidecar(path), overwrite=overwrite, sources=sources)


@contextmanager
def projected_writer(
    path: Path,
    settings: Settings,
    rows: int,
    dtype: np.dtype[Any],
    annotations: Annotations,
    *,
    overwrite: bool = False,
    sources: tuple[Path, ...] = (),
) -> Iterator[Callable[[NDArray[Any]], None]]:
    """Yield a function that appends projected rows. `settings` is stored as it is at the end.

    `overwrite` and `sources` are those of `atomic_output`.
    """
    check_projected_output(path, dtype.name, overwrite, sources)
    shape = (rows, settings.column_count)
    if not is_npz(path):
        # The settings appear first, so the vectors are never there without them.
        with (
            vector_writer(path, shape, dtype, overwrite=overwrite, sources=sources) as writer,
            atomic_output(sidecar(path), overwrite=overwrite, sources=(*sources, path)) as partial,
        ):
            yield writer.write
            writer.finish()
            lists = {name: values.tolist() for name, values in annotations.items()}
            partial.write_text(json.dumps(settings.to_record() | lists) + "\n", "ascii")
        return

    with (
        atomic_output(path, overwrite=overwrite, sources=sources) as partial,
        npz_writer(partial) as npz,
    ):
        written = 0

        def write(vectors: NDArray[Any]) -> None:
            nonlocal written
            if dtype == np.float16:
                vectors, scale = to_float16(vectors)
                npz.extend("scale", scale)
            member.write(np.ascontiguousarray(vectors, dtype).data)
            written += len(vectors)

        if dtype == np.float16:
            npz.extend("scale", np.zeros(0))
        with npz.stream(settings.ARRAY, shape, dtype) as member:
            yield write
        if written != rows:
            raise ValueError(f"expected {rows} rows, got {written}: the source has changed")
        npz.add("settings", json.dumps(settings.to_record()))
        for name, values in annotations.items():
            npz.add(name, values)


def _as_annotation(values: Any) -> NDArray[Any]:
    array = np.array(values)
    # NumPy rounds a mix of integers below and above 2**63 to float64.
    is_rounded = array.dtype.kind == "f" and array.ndim == 1 and set(map(type, values)) == {int}
    return np.array(values, np.uint64) if is_rounded and array.min() >= 0 else array


class ProjectedFile:
    """An open output of `featpress project`.

    It has `settings`, the `shape` and `dtype` of the vectors or codes, and `annotations`: arrays
    with an entry for each row, under "files", "labels", "query_ids" or "source_rows". `settings`
    may be given for a plain vector file that has none beside it.
    """

    def __init__(self, path: StrPath, settings: Settings | None = None) -> None:
        self.path = Path(path)
        self.annotations: Annotations = {}
        with ExitStack() as stack:
            self._vectors: NpzReader | VectorFile
            if is_npz(path):
                self._vectors = npz = stack.enter_context(closing(NpzReader(path)))
                if "settings" not in npz.names:
                    raise FormatError(f"{path} was not written by featpress project")
                self.settings = self._parse(str(npz["settings"].read_all()))[0]
                member = npz[self.settings.ARRAY]
                self.shape, self.dtype = member.shape, member.dtype
                names = [name for name in _ANNOTATIONS if name in npz.names]
                self.annotations = {name: npz[name].read_all() for name in names}
            else:
                self._vectors = stack.enter_context(VectorFile(path))
                self.shape, self.dtype = self._vectors.shape, self._vectors.dtype
                self.settings = settings or self._read_sidecar()
            if self.shape[1:] != (self.settings.column_count,) or any(
                values.shape != self.shape[:1] for values in self.annotations.values()
            ):
                raise FormatError(f"{path}: its settings do not fit vectors of shape {self.shape}")
            self._stack = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._stack.close()

    def chunks(self, rows: int) -> Iterator[tuple[NDArray[Any], NDArray[Any] | None]]:
        """The vectors as stored, `rows` at a time, with their scales if they are scaled."""
        if isinstance(self._vectors, VectorFile):
            yield from ((chunk, None) for chunk in self._vectors.chunks(rows))
            return
        scale = self._vectors["scale"] if self.dtype.type is np.float16 else None
        for chunk in self._vectors[self.settings.ARRAY].chunks(rows):
            yield chunk, scale.read(len(chunk)) if scale else None

    def _read_sidecar(self) -> Settings:
        if not sidecar(self.path).exists():
            raise ValueError(
                f"{self.path} has no settings: {sidecar(self.path)} is missing. For vectors that "
                "`featpress project` did not write, give --features, --seed and --method"
            )
        settings, record = self._parse(sidecar(self.path).read_bytes())
        self.annotations = {
            name: _as_annotation(record[name]) for name in _ANNOTATIONS if name in record
        }
        return settings

    def _parse(self, text: str | bytes) -> tuple[Settings, Any]:
        try:
            record = json.loads(text)
            is_codes = isinstance(record, dict) and record.get("format") == CodeSettings.FORMAT
            return (CodeSettings if is_codes else Settings).from_record(record), record
        except ValueError as error:
            raise FormatError(f"{self.path}: its settings cannot be read: {error}") from error
