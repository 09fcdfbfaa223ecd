"""The results of `featpress search`, as a table on standard output or in a file."""

import csv
import functools
import json
import re
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from featpress._extras import require
from featpress.io.npz import npz_writer

_COLUMNS = ("query", "rank", "id", "distance")
# Backslashes, control characters, line separators, and the bytes of a name that is not UTF-8.
_UNPRINTABLE = re.compile(r"[\\\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")


class Results(NamedTuple):
    """Each query's id, and its neighbors' `ids` and `distances` as (queries, k), best first."""

    query_ids: NDArray[Any]
    ids: NDArray[Any]
    distances: NDArray[np.floating]

    def get_columns(self) -> dict[str, NDArray[Any]]:
        """A table with one row for each neighbor. Ranks count from 1."""
        query_count, k = self.ids.shape
        ranks = np.tile(np.arange(1, k + 1), query_count)
        columns = self.query_ids.repeat(k), ranks, self.ids.ravel(), self.distances.ravel()
        return dict(zip(_COLUMNS, columns, strict=True))

    def iterate_rows(self) -> Iterator[tuple[Any, ...]]:
        """The rows of that table, as Python values."""
        for query_id, ids, distances in zip(self.query_ids.tolist(), *self[1:], strict=True):
            for rank, pair in enumerate(zip(ids.tolist(), distances.tolist(), strict=True), 1):
                yield query_id, rank, *pair


def print_results(results: Results) -> None:
    """Print tab-separated lines. Backslash escapes keep each id in its cell."""
    print(*_COLUMNS, sep="\t")
    sys.stdout.writelines(
        f"{_escape_id(query_id)}\t{rank}\t{_escape_id(row_id)}\t{distance:.7g}\n"
        for query_id, rank, row_id, distance in results.iterate_rows()
    )
    sys.stdout.flush()


def _escape_id(row_id: int | str) -> str:
    return _UNPRINTABLE.sub(lambda match: repr(match[0])[1:-1], str(row_id))


def _write_text(path: Path, results: Results, delimiter: str) -> None:
    with path.open("w", encoding="utf-8", errors="surrogateescape", newline="") as file:
        writer = csv.writer(file, delimiter=delimiter, lineterminator="\n")
        writer.writerow(_COLUMNS)
        # Quotes distinguish the text id "007" from a number.
        writer = csv.writer(file, writer.dialect, quoting=csv.QUOTE_STRINGS)
        writer.writerows(results.iterate_rows())


def _write_json_lines(path: Path, results: Results) -> None:
    with path.open("w", encoding="ascii") as file:
        records = (dict(zip(_COLUMNS, row, strict=True)) for row in results.iterate_rows())
        file.writelines(f"{json.dumps(record)}\n" for record in records)


def _write_parquet(path: Path, results: Results) -> None:
    table = require("pyarrow").table(results.get_columns())
    with path.open("wb") as file:
        require("pyarrow.parquet").write_table(table, file)


def _write_npz(path: Path, results: Results) -> None:
    with npz_writer(path) as npz:
        for name, values in results._asdict().items():
            npz.add(name, _as_unpickled(values))


def _write_npy(path: Path, results: Results) -> None:
    with path.open("wb") as file:
        np.save(file, _as_unpickled(results.ids))


def _as_unpickled(values: NDArray[Any]) -> NDArray[Any]:
    return values.astype(str) if values.dtype == object else values


_WRITERS: dict[str, Callable[[Path, Results], None]] = {
    ".csv": functools.partial(_write_text, delimiter=","),
    ".tsv": functools.partial(_write_text, delimiter="\t"),
    ".jsonl": _write_json_lines,
    ".parquet": _write_parquet,
    ".npz": _write_npz,
    ".npy": _write_npy,
}


def get_result_writer(path: Path) -> Callable[[Path, Results], None]:
    """The function that writes results in the format that the suffix of `path` names."""
    if (writer := _WRITERS.get(path.suffix.lower())) is None:
        raise ValueError(f"{path}: the name must end in {', '.join(_WRITERS)}")
    if writer is _write_parquet:
        require("pyarrow")
    return writer
