"""The vectors of text files: CSV, TSV, word2vec and GloVe."""

import contextlib
import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple, TextIO

import numpy as np
from numpy.typing import DTypeLike, NDArray

from featpress._core import FormatError
from featpress.io.columns import match_columns, name_group
from featpress.io.reader import (
    Chunks,
    ChunksWithIds,
    VectorReader,
    convert_ids,
    make_missing_error,
    parse_dtype,
)
from featpress.io.text_layout import (
    LIST_BRACKETS,
    Record,
    detect_layout,
    is_rounded_integer,
    read_records,
    split_list,
    unquote_field,
)

SHORTEST_FORMAT = "shortest"  # the fewest digits that identify a value in its own type
LABEL_COLUMN = "label"  # the name of the first column beside the vector, in a file with no header

_SEPARATORS = {"csv": ",", "tsv": "\t", "txt": " ", "vec": " "}
_BATCH_VALUES = 1 << 16
_BATCH_CHARACTERS = 1 << 22
_EXPONENTS = np.arange(-324, 309)  # of the finite float64 values, in base 10


class TextRow(NamedTuple):
    """A record with a vector."""

    record: Record
    skipped_text: str  # the lines without a vector that precede it


class TextReader(VectorReader):
    """A text file with one vector per record. No file stays open between passes.

    `dtype` is by default float32 if that keeps every digit in the file, and float64 otherwise.
    `column` selects the vector's fields as `match_columns` does.
    """

    def __init__(
        self, path: Path, column: str | None, dtype: DTypeLike | None, *, format: str
    ) -> None:
        super().__init__(path)
        self.format = format
        self.layout = detect_layout(path, column)
        self.trailing_text = ""  # the lines after the last vector
        self._n_features = 0 if self.layout.is_list else len(self.layout.columns)
        self.dtype = np.dtype(np.float32) if dtype is None else parse_dtype(dtype)
        row_count, sums = 0, np.zeros(1)
        for batch in self.read_batches():
            values = self._parse_numbers(batch)
            with np.errstate(all="ignore"):
                sums = sums + values.sum(axis=0)
            if dtype is None and self.dtype == np.float32 and not _fits_float32(values):
                self.dtype = np.dtype(np.float64)
            self.non_numeric_reason = self.non_numeric_reason or self._describe_rounded_integer(
                batch, values
            )
            row_count += len(batch)
        if self.non_numeric_reason and self.dtype.kind in "iu":
            raise ValueError(f"{path}: {self.non_numeric_reason}")
        if row_count > 2 and _is_total_row(batch[-1].record, values[-1], sums):
            raise FormatError(
                f"{path}: line {batch[-1].record.line_number} is the total of the other lines, "
                "not a vector; remove it"
            )
        if self.layout.declared_rows not in (None, row_count):
            raise FormatError(
                f"{path}: line {self.layout.first_line - 1} declares {self.layout.declared_rows} "
                f"rows, but the file has {row_count}"
            )
        self.shape = (row_count, self._n_features)

    def close(self) -> None:
        pass

    def _read_chunks(self) -> Chunks:
        return map(self.parse_rows, self.read_batches())

    def chunks_with_ids(self, id_column: str | None = None) -> ChunksWithIds:
        layout = self.layout
        if id_column is None and not layout.has_word:
            yield from super().chunks_with_ids()
            return
        index = 0 if id_column is None else self._find_id_column(id_column)
        for batch in self.read_batches():
            if layout.has_word:
                labels = [self.split_record(row)[0].strip(" \t") for row in batch]
            else:
                labels = [unquote_field(row.record.fields[index].strip(" ")) for row in batch]
            ids = convert_ids(np.array(labels, object), self.path, id_column or LABEL_COLUMN)
            yield self.parse_rows(batch), ids

    def name_row(self, row: int) -> str:
        rows = itertools.chain.from_iterable(self.read_batches())
        return f"line {next(itertools.islice(rows, row, None)).record.line_number}"

    def read_batches(self) -> Iterator[list[TextRow]]:
        """The records that have vectors, a few at a time."""
        batch: list[TextRow] = []
        skipped: list[str] = []
        length, field_count = 0, len(self.layout.names)
        for record in read_records(self.path, self.layout.delimiter):
            if record.line_number < self.layout.first_line or record.is_ignorable(field_count):
                skipped.append(record.text)
                continue
            self._n_features = self._n_features or len(self.get_tokens(record))
            batch.append(TextRow(record, "".join(skipped)))
            skipped.clear()
            length += len(record.text)
            if len(batch) * self._n_features >= _BATCH_VALUES or length >= _BATCH_CHARACTERS:
                yield batch
                batch, length = [], 0
        self.trailing_text = "".join(skipped)
        if batch:
            yield batch

    def parse_rows(self, batch: list[TextRow]) -> NDArray[Any]:
        """The vectors of a batch, as `dtype`."""
        values = self._parse_numbers(batch)
        with np.errstate(over="ignore", invalid="ignore"):
            rows = values.astype(self.dtype)
        is_lost = rows != values if self.dtype.kind in "biu" else np.isinf(rows) > np.isinf(values)
        for row, index in np.argwhere(is_lost)[:1]:
            record = batch[row].record
            raise ValueError(
                f"{self.path}: line {record.line_number} has "
                f"{self.get_tokens(record)[index]!r:.40}, which {self.dtype.name} cannot hold"
            )
        return rows if self.layout.order is None else rows.take(self.layout.order, axis=1)

    def split_record(self, row: TextRow) -> tuple[str, str]:
        """The text of a record before its first number, and after its last."""
        layout, text, columns = self.layout, row.record.text, self.layout.columns
        if layout.delimiter is None:
            following_count = len(layout.names) - columns.stop
            end = len(text.rsplit(None, following_count)[0])
            parts = text[:end].rsplit(None, len(columns))
            label_length = len(parts[0]) if len(parts) > len(columns) else 0
            return text[: text.index(self.get_tokens(row.record)[0], label_length)], text[end:]
        fields = row.record.fields
        start = sum(map(len, fields[: columns.start])) + columns.start
        vector = layout.delimiter.join(fields[columns.start : columns.stop])
        padding = LIST_BRACKETS if layout.is_list else " "
        end = start + len(vector.rstrip(padding))
        return text[: start + len(vector) - len(vector.lstrip(padding))], text[end:]

    def get_tokens(self, record: Record) -> list[str]:
        """The numbers of a record, as written."""
        layout, fields = self.layout, record.fields
        excess = len(fields) - len(layout.names)
        if excess and not (layout.has_word and _has_spaces_in_word(record, excess)):
            raise FormatError(
                f"{self.path}: line {record.line_number} has {len(fields)} fields, "
                f"but other lines have {len(layout.names)}"
            )
        if not layout.is_list:
            return fields[layout.columns.start + excess : layout.columns.stop + excess]
        tokens = split_list(fields[layout.columns.start])
        if not tokens or self._n_features not in (0, len(tokens)):
            raise FormatError(
                f"{self.path}: line {record.line_number} has a list of {len(tokens)} values, "
                f"but earlier lines have {self._n_features}"
            )
        return tokens

    def _parse_numbers(self, batch: list[TextRow]) -> NDArray[np.float64]:
        layout, shape = self.layout, (len(batch), self._n_features)
        is_plain = not (layout.is_quoted or layout.has_decimal_comma)
        if is_plain and not layout.is_list:
            counts = layout.columns.start, len(layout.names) - layout.columns.stop
            texts = [row.record.trim_fields(*counts) for row in batch]
            # Whatever does not give exactly this shape is left to the tokens, which find the cause.
            with contextlib.suppress(ValueError):
                if all(texts):
                    return np.loadtxt(
                        texts, delimiter=layout.delimiter, comments=None, ndmin=2
                    ).reshape(shape)
        rows = [self.get_tokens(row.record) for row in batch]
        tokens = itertools.chain.from_iterable(rows)
        values: NDArray[np.float64]
        try:
            values = np.fromiter(map(float if is_plain else self._parse_number, tokens), np.float64)
        except ValueError:
            values = np.array([self._parse_row(row) for row in batch])
        return values.reshape(shape)

    def _parse_number(self, token: str) -> float:
        token = token.strip(' "')
        if self.layout.has_decimal_comma:
            # A point is then a thousands separator or a mistake, and is rejected.
            token = token.replace(".", "?").replace(",", ".")
        return float(token)

    def _parse_row(self, row: TextRow) -> list[float]:
        """The slow path, which names the field that is not a number."""
        values = []
        for index, token in enumerate(self.get_tokens(row.record)):
            try:
                values.append(self._parse_number(token))
            except ValueError:
                column = self.layout.columns[0 if self.layout.is_list else index]
                problem = f"{token!r:.40}, which is not a number" if token.strip() else "no value"
                raise FormatError(
                    f"{self.path}: line {row.record.line_number}, column "
                    f"{name_group(self.layout.names, [column])}, has {problem}"
                ) from None
        return values

    def _describe_rounded_integer(
        self, batch: list[TextRow], values: NDArray[np.float64]
    ) -> str | None:
        """Name the first integer in `batch` that differs from its entry in `values`, if any."""
        for row, index in np.argwhere(np.abs(values) >= 2**53):
            if is_rounded_integer(token := self.get_tokens(batch[row].record)[index]):
                return (
                    f"line {batch[row].record.line_number} has the integer {token.strip()}, which "
                    "would be rounded, since text is parsed as float64"
                )
        return None

    def _find_id_column(self, id_column: str) -> int:
        names, columns = self.layout.names, self.layout.columns
        others = [index for index in range(len(names)) if index not in columns]
        matching = match_columns(names, id_column)
        if not matching and id_column == LABEL_COLUMN:
            matching = [index for index in others if not names[index]][:1]
        if len(matching) != 1 or matching[0] not in others:
            listed = (name_group(names, [index]) for index in others)
            raise make_missing_error(self.path, "id column", id_column, listed)
        return matching[0]


def _has_spaces_in_word(record: Record, excess: int) -> bool:
    """True if the word has spaces (". . ." in GloVe), or is itself a Unicode space."""
    if excess < 0:
        return excess == -1 and record.text[0].isspace() and record.text[0] not in " \t"
    try:
        float(record.fields[excess])
    except ValueError:
        return True
    return False


def _is_total_row(record: Record, values: NDArray[np.float64], sums: NDArray[np.float64]) -> bool:
    """True for a spreadsheet's last row. `sums` include its `values`."""
    has_label = any(re.search("total|sum", field, re.IGNORECASE) for field in record.fields)
    return has_label and bool(values.any()) and np.allclose(values, sums / 2, rtol=1e-3, atol=0)


def _fits_float32(values: NDArray[np.float64]) -> bool:
    """True if each value is a float32 rounded to some number of significant digits."""
    with np.errstate(all="ignore"):
        narrowed = values.astype(np.float32).astype(np.float64)
        differs = (narrowed != values) & ~np.isnan(values)
        values, narrowed = values[differs], narrowed[differs]
        exponents = np.floor(np.log10(np.abs(values))).astype(np.intp)
        scale = (10.0 ** (5 - _EXPONENTS)).take(exponents - _EXPONENTS[0])
        for _ in range(6, 18):
            differs = ~(np.abs(np.rint(narrowed * scale) / (values * scale) - 1) < 1e-15)
            values, narrowed, scale = values[differs], narrowed[differs], 10 * scale[differs]
    return not len(values)


def format_rows(rows: NDArray[Any], number_format: str, separator: str) -> list[str]:
    """Each row as text. `number_format` is `SHORTEST_FORMAT` or one printf conversion."""
    if rows.dtype.kind == "b" or rows.dtype.name in ("bfloat16", "float16"):
        rows = rows.astype(np.uint8 if rows.dtype.kind == "b" else np.float32)
    if number_format == SHORTEST_FORMAT:
        if rows.dtype.kind == "f" and rows.dtype != np.float64:
            return list(map(separator.join, rows.astype(np.dtypes.StringDType()).tolist()))
        number_format = "%r"
    template = separator.replace("%", "%%").join([number_format] * rows.shape[1])
    return [template % tuple(row) for row in rows.tolist()]


def create_text_file(path: Path) -> TextIO:
    """Open `path` for text whose line endings and undecodable bytes must stay as they are."""
    return path.open("w", encoding="utf-8", errors="surrogateescape", newline="")


def write_text(
    path: Path, shape: tuple[int, int], dtype: np.dtype[Any], chunks: Chunks, *, format: str
) -> None:
    """Write `chunks`, which total `shape`, one row per line. "vec" labels rows by their numbers."""
    step = max(1, _BATCH_VALUES // max(shape[1], 1))
    batches = (rows[start : start + step] for rows in chunks for start in range(0, len(rows), step))
    lines = itertools.chain.from_iterable(
        format_rows(rows, SHORTEST_FORMAT, _SEPARATORS[format]) for rows in batches
    )
    with create_text_file(path) as file:
        if format == "vec":
            file.write(f"{shape[0]} {shape[1]}\n")
            file.writelines(f"{row} {line}\n" for row, line in enumerate(lines))
        else:
            file.writelines(f"{line}\n" for line in lines)
