"""How an index's rows were made, kept beside it in INDEX.json. See docs/formats/projected.md."""

import dataclasses
import hashlib
import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from featpress._core import FormatError
from featpress._files import atomic_output
from featpress.index import Index
from featpress.io.projected import sidecar
from featpress.lbp import LBP
from featpress.projection import OrthoProjection

_FORMAT = "featpress-index-settings"
_VERSION = 1


@dataclasses.dataclass(frozen=True)
class RowSettings:
    """What a query must repeat to be comparable with a source's rows."""

    n_features: int  # of a row before `projection`
    projection: OrthoProjection | None = None
    lbp: dict[str, Any] | None = None  # for images, `LBP.settings`
    index_base: int | None = None  # for svmlight, the number of the first column
    id_column: str | None = None

    @property
    def column_count(self) -> int:
        """The length of a row after `projection`."""
        return self.projection.n_components if self.projection else self.n_features

    @property
    def scale(self) -> float:
        """The factor that makes distances of projected rows estimate those of the originals."""
        return math.sqrt(self.n_features / self.column_count)

    @property
    def is_default(self) -> bool:
        """True if the index file alone describes the rows."""
        return self == RowSettings(self.n_features)


def parse_lbp(arguments: dict[str, Any] | None) -> dict[str, Any] | None:
    """Stored `arguments` of `LBP`, validated, in the form of `LBP.settings`."""
    try:
        return None if arguments is None else LBP(**arguments).settings
    except TypeError as error:
        raise FormatError(f"the stored LBP settings are invalid: {error}") from None


def save_index(
    index: Index, path: Path, settings: RowSettings, overwrite: bool, sources: Sequence[Path]
) -> None:
    """Write `index` and its `settings`, or remove the settings of the index that it replaces."""
    if settings.is_default:
        index.save(path, overwrite, sources=sources)
        if _read_record(path):
            sidecar(path).unlink()
        return
    record = {"format": _FORMAT, "version": _VERSION, "model": _hash_model(index), **vars(settings)}
    if projection := settings.projection:
        names = ("n_components", "seed", "method")
        record["projection"] = {name: getattr(projection, name) for name in names}
    with atomic_output(sidecar(path), overwrite=overwrite, sources=(*sources, path)) as partial:
        partial.write_text(json.dumps(record) + "\n", "ascii")
        index.save(path, overwrite, sources=sources)


def read_settings(index: Index, path: Path) -> RowSettings:
    """The settings that were saved with `index` at `path`, or the defaults."""
    if not (record := _read_record(path)):
        return RowSettings(index.n_features)
    try:
        if record["version"] != _VERSION:
            raise ValueError(f"it has version {record['version']}; update featpress")
        if record["model"] != _hash_model(index):
            raise ValueError(f"it belongs to another index than {path}; remove it")
        n_features, projection = record["n_features"], record["projection"]
        return RowSettings(
            n_features,
            projection and OrthoProjection(n_features, **projection),
            parse_lbp(record["lbp"]),
            record["index_base"],
            record["id_column"],
        )
    except (KeyError, TypeError, ValueError) as error:
        raise FormatError(f"{sidecar(path)} cannot be used: {error}") from error


def _read_record(path: Path) -> dict[str, Any] | None:
    """The content of INDEX.json, or None if it is absent or another program's file."""
    content = sidecar(path).read_bytes() if sidecar(path).is_file() else b""
    try:
        return dict(json.loads(content)) if f'"{_FORMAT}"'.encode() in content else None
    except (TypeError, ValueError) as error:
        raise FormatError(f"{sidecar(path)} is corrupt: {error}") from error


def _hash_model(index: Index) -> str:
    """Identifies `index` whatever rows are later added or removed."""
    return hashlib.sha256(index.clone_empty().to_bytes()).hexdigest()
