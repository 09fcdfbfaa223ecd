"""Text files as sources of an archive: the text around each row's numbers is kept."""

import codecs
import operator
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from featpress.archive.content import ContentWriter
from featpress.archive.images import Image
from featpress.io.text import SHORTEST_FORMAT, TextReader, TextRow, create_text_file, format_rows
from featpress.sources.store import ArchivedSource, FileStore

_NUMBER_FORMATS = (
    SHORTEST_FORMAT,
    "%r",
    *(f"%.{digits}{style}" for style in "fegEG" for digits in range(21)),
)
_SEPARATORS = [delimiter + space for delimiter in ("", *"\t;|,") for space in ("", " ")][1:]
_FORMAT_SAMPLE = (slice(32), slice(32))  # the rows and columns on which formats are compared


class TextStore(FileStore[TextReader]):
    """A text file. In a lossless archive, numbers that no printf format gives are kept as text."""

    def pack(self, content: ContentWriter, is_lossless: bool = False) -> list[Image]:
        reader, style = self.reader, None
        for batch in reader.read_batches():
            if style is None:
                style = self._detect_style(batch, is_lossless)
                content.record(style)
            content.record(list(self._describe_rows(batch, style, is_lossless)))
        content.record(reader.trailing_text)
        return []

    def _describe_rows(
        self, batch: list[TextRow], style: dict[str, Any], is_lossless: bool
    ) -> Iterator[list[str]]:
        formatted = _format_vectors(self.reader.parse_rows(batch), style) if is_lossless else None
        for index, row in enumerate(batch):
            (prefix, suffix), text = self.reader.split_record(row), row.record.text
            numbers = text[len(prefix) : len(text) - len(suffix)]
            is_irregular = formatted is not None and formatted[index] != numbers
            yield [row.skipped_text + prefix, suffix, *[numbers] * is_irregular]

    def _detect_style(self, batch: list[TextRow], is_lossless: bool) -> dict[str, Any]:
        reader, layout = self.reader, self.reader.layout
        with reader.path.open("rb") as file:
            has_bom = file.read(len(codecs.BOM_UTF8)) == codecs.BOM_UTF8
        separator = layout.delimiter or " "
        if layout.is_list:
            separator = "," if "," in batch[0].record.fields[layout.columns.start] else " "
        if reader.get_tokens(batch[0].record)[-1].startswith(" "):
            separator += " "
        return {
            "bom": has_bom,
            "separator": separator,
            "order": layout.order,
            "decimal_comma": layout.has_decimal_comma,
            "number_format": self._detect_number_format(batch) if is_lossless else SHORTEST_FORMAT,
        }

    def _detect_number_format(self, batch: list[TextRow]) -> str:
        """The format that reproduces the most tokens of a sample."""
        rows = _order_by_field(self.reader.parse_rows(batch), self.reader.layout.order)
        rows = rows[_FORMAT_SAMPLE]
        tokens = [
            token.strip().replace(",", ".")
            for row in batch[: len(rows)]
            for token in self.reader.get_tokens(row.record)[: rows.shape[1]]
        ]

        def count_matches(number_format: str) -> int:
            formatted = " ".join(format_rows(rows, number_format, " ")).split()
            return sum(map(operator.eq, formatted, tokens, strict=True))

        return max(_NUMBER_FORMATS, key=count_matches)


def _order_by_field(rows: NDArray[Any], order: list[int] | None) -> NDArray[Any]:
    return rows if order is None else rows[:, np.argsort(order)]


def _format_vectors(rows: NDArray[Any], style: dict[str, Any]) -> list[str]:
    vectors = format_rows(
        _order_by_field(rows, style["order"]), style["number_format"], style["separator"]
    )
    return [vector.replace(".", ",") for vector in vectors] if style["decimal_comma"] else vectors


def restore(path: Path, source: ArchivedSource) -> None:
    """Write each row's numbers between the texts that surrounded them."""
    style = dict(next(source.records, {}))
    if style["number_format"] not in _NUMBER_FORMATS or style["separator"] not in _SEPARATORS:
        raise ValueError(f"unknown text style {style!r:.100}")
    with create_text_file(path) as file:
        file.write("\ufeff" if style["bom"] else "")
        for record in source.records:
            if isinstance(record, str):
                file.write(record)
                continue
            vectors = _format_vectors(source.rows.take(len(record)), style)
            for (prefix, suffix, *numbers), vector in zip(record, vectors, strict=True):
                file.write(prefix + (numbers[0] if numbers else vector) + suffix)
