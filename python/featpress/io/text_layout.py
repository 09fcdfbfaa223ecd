"""Splits a text file into records, and finds which of their fields are the vector."""

import itertools
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from featpress._core import FormatError
from featpress.io.columns import find_column_groups, match_columns, name_group
from featpress.io.reader import select_column

LIST_BRACKETS = ' \t\r\n"[](){}'  # what may surround the numbers of a list in one field

_DELIMITERS = ("\t", ";", "|", ",", None)  # in order of precedence; None is any whitespace
_SAMPLE_RECORDS, _SAMPLE_FIELDS = 256, 1 << 17
_DELIMITER_SAMPLE_RECORDS = 24
_MAX_LINE_LENGTH = 1 << 25
_MIN_ASCENDING_NAMES = 4  # Fewer integers could be a row of values that ascend by chance.
_VALUE_CHARACTER = re.compile(r"\w")
_INTEGER = re.compile(r"[+-]?\d+")
_NUMBER = re.compile(r"[+-]?((\d+(\.\d*)?|\.\d+)(e[+-]?\d+)?|nan|inf|infinity)", re.IGNORECASE)
_DECIMAL_COMMA = re.compile(r"[+-]?\d*,\d+(e[+-]?\d+)?", re.IGNORECASE)
_PUNCTUATED_NUMBER = re.compile(r"\W*\d+\.\d+(e[+-]?\d+)?\W*", re.IGNORECASE)
_QUOTED_FIELD = re.compile(r'"[^"]*+(?:""[^"]*+)*+"')
_SPARSE_ENTRY = re.compile(r"\s\d+:[+-]?[\d.]")
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")


class Record:
    """One row of the file, from line `line_number` on."""

    __slots__ = ("_delimiter", "_fields", "line_number", "text")

    def __init__(
        self, line_number: int, text: str, delimiter: str | None, fields: list[str] | None = None
    ) -> None:
        self.line_number, self.text = line_number, text
        self._delimiter, self._fields = delimiter, fields

    @property
    def fields(self) -> list[str]:
        """With their quotes. Splitting takes as long as parsing, so it waits for the first use."""
        if self._fields is None:
            self._fields = self.text.rstrip("\r\n").split(self._delimiter)
        return self._fields

    def trim_fields(self, leading_count: int, trailing_count: int) -> str:
        """The text without that many fields at either end; empty if there are no others."""
        if self._fields is not None:
            kept = self._fields[leading_count : -trailing_count or None]
            return (self._delimiter or " ").join(kept)
        text = self.text.rstrip("\r\n")
        text = "".join(text.split(self._delimiter, leading_count)[leading_count:])
        return "".join(text.rsplit(self._delimiter, trailing_count)[: -trailing_count or None])

    def is_ignorable(self, field_count: int | None = None) -> bool:
        """True for a blank record or a comment.

        A label may start with # too, so a comment has few numbers and not `field_count` fields.
        """
        if self.text.startswith("#"):
            return len(self.fields) != field_count and 2 * _count_numbers(self) < len(self.fields)
        return not (_VALUE_CHARACTER.search(self.text) or any(map(_clean_field, self.fields)))


@dataclass(frozen=True)
class TextLayout:
    """Where the vector lies in each record."""

    delimiter: str | None
    names: list[str]  # one per field; empty where the file has no header
    first_line: int  # the number of the first line after the title and the header
    columns: range  # the fields of the vector
    is_list: bool = False  # True if one field holds all the numbers
    has_decimal_comma: bool = False
    is_quoted: bool = False  # True if numbers may be in quotes
    order: list[int] | None = None  # the field of each value, from the first, if names reorder them
    declared_rows: int | None = None  # from word2vec's header

    @property
    def has_word(self) -> bool:
        """True for word2vec's and GloVe's layout: a label, then values, separated by spaces."""
        return self.delimiter is None and self.columns == range(1, len(self.names))


def unquote_field(field: str) -> str:
    """The value of a CSV field."""
    is_quoted = len(field) > 1 and field[0] == field[-1] == '"'
    return field[1:-1].replace('""', '"') if is_quoted else field


def split_list(field: str) -> list[str]:
    """The elements of a field such as "[0.1, 0.2]" or "0.1 0.2"."""
    elements = field.strip(LIST_BRACKETS)
    return elements.split("," if "," in elements else None) if elements else []


def read_records(path: Path, delimiter: str | None) -> Iterator[Record]:
    """All records of the file, without its byte order mark."""
    with path.open(encoding="utf-8-sig", errors="surrogateescape", newline="") as file:
        lines = iter(lambda: file.readline(_MAX_LINE_LENGTH), "")
        line_number, previous = 1, None
        for text in lines:
            if len(text) == _MAX_LINE_LENGTH:
                raise FormatError(f"{path}: line {line_number} is longer than 32 MB")
            consumed, record = [text], Record(line_number, text, delimiter)
            if delimiter and '"' in text and _has_open_quote(fields := record.fields):
                # TSV files are often written with no quoting, and have " as a token.
                is_token = '"' in fields and (not previous or len(previous.fields) == len(fields))
                if not (delimiter == "\t" and is_token):
                    if (quoted_fields := _split_quoted(consumed, lines, delimiter)) is None:
                        raise FormatError(f"{path}: line {line_number} has an unbalanced quote")
                    record = Record(line_number, "".join(consumed), delimiter, quoted_fields)
            yield record
            line_number, previous = line_number + len(consumed), record


def _has_open_quote(fields: list[str]) -> bool:
    return any(field.count('"') % 2 for field in fields if field.startswith('"'))


def _split_quoted(consumed: list[str], lines: Iterator[str], delimiter: str) -> list[str] | None:
    """The raw fields of the record that starts with `consumed`, to which its other lines go.

    Returns None if a quote is unbalanced. The csv module rejects fields of over 128 kB, and its
    limit can be raised only for the whole process.
    """
    text, start = consumed[0], 0
    fields: list[str] = []
    while True:
        if not text.startswith('"', start):
            if (end := text.find(f'{delimiter}"', start)) < 0:
                return fields + text[start:].rstrip("\r\n").split(delimiter)
            fields += text[start:end].split(delimiter)
            start = end + 1
        if not (match := _QUOTED_FIELD.match(text, start)):
            length = len(text)
            for line in lines:
                consumed.append(line)
                length += len(line)
                if length >= _MAX_LINE_LENGTH or '"' in line.replace('""', ""):
                    break
            text = "".join(consumed)
            if not (match := _QUOTED_FIELD.match(text, start)):
                return None
        fields.append(match[0])
        if not text.startswith(delimiter, match.end()):
            return None if text[match.end() :].strip("\r\n") else fields
        start = match.end() + 1


def _clean_field(field: str) -> str:
    return unquote_field(field.strip()).strip()


def _is_number(field: str) -> bool:
    value = _clean_field(field)
    return bool(_NUMBER.fullmatch(value) or _DECIMAL_COMMA.fullmatch(value))


def _is_integer(field: str) -> bool:
    return bool(_INTEGER.fullmatch(_clean_field(field)))


def is_rounded_integer(field: str) -> bool:
    """True for an integer that float64 would change, such as a 64-bit id or timestamp."""
    value = _clean_field(field)
    return 15 < len(value) <= 20 and _is_integer(value) and int(value) != float(value)


def _count_list_numbers(field: str) -> int:
    """The numbers in a field that is a list of mostly numbers, else 0."""
    elements = split_list(field)
    if len(elements) < (1 if _clean_field(field).startswith("[") else 3):
        return 0
    count = sum(map(_is_number, elements))
    is_closed = field.count("[") == field.count("]")
    return count if is_closed and 4 * count >= 3 * len(elements) else 0


def _count_field_numbers(field: str) -> int:
    return _is_number(field) or _count_list_numbers(field)


def _count_numbers(record: Record) -> int:
    return sum(map(_count_field_numbers, record.fields))


def _detect_delimiter(path: Path) -> str | None:
    """The first delimiter that separates at least half as many numbers as the best one."""
    scores = dict.fromkeys(_DELIMITERS, 0)
    for delimiter in _DELIMITERS:
        try:
            for record in _take_sample(path, delimiter, _DELIMITER_SAMPLE_RECORDS):
                is_split = len(record.fields) > 1 or delimiter is None
                # A list that is the only field needs quotes, or its commas would split it.
                if is_split or (delimiter == "," and record.text.startswith('"')):
                    scores[delimiter] += _count_numbers(record)
        except FormatError:
            pass  # The quotes do not suit this delimiter; the records before them still count.
    best = max(scores.values())
    return next(each for each in _DELIMITERS if 2 * scores[each] >= best) if best else ","


def _take_sample(path: Path, delimiter: str | None, limit: int) -> Iterator[Record]:
    """The first `limit` records that have numbers, with the others among them."""
    count = field_count = 0
    for record in itertools.islice(read_records(path, delimiter), 16 * _SAMPLE_RECORDS):
        yield record
        count += not record.is_ignorable()
        field_count += len(record.text) // 8
        if count >= limit or (field_count > _SAMPLE_FIELDS and count >= 8):
            return


def detect_layout(path: Path, column: str | None) -> TextLayout:
    """The layout that the first records show. `column` selects fields as `match_columns` does."""
    with path.open("rb") as file:
        if b"\0" in file.read(4096):
            raise FormatError(f"{path} is not UTF-8 text: it has NUL bytes, as UTF-16 has")
    delimiter = _detect_delimiter(path)
    records = list(_take_sample(path, delimiter, _SAMPLE_RECORDS))
    body = [each for each in records if any(map(_count_field_numbers, each.fields))]
    if not body:
        raise FormatError(f"{path} has no line of numbers")
    if delimiter is None and 2 * len(_SPARSE_ENTRY.findall(body[-1].text)) >= len(body[-1].fields):
        raise ValueError(
            f"{path} looks like sparse svmlight; `featpress project --features N` reads that"
        )
    # A tie goes to the longest record, so that a truncated last line is the one reported.
    frequencies = Counter(len(record.fields) for record in body)
    field_count = max(frequencies, key=lambda count: (frequencies[count], count))
    if delimiter is None and (layout := _detect_word2vec(path, body, field_count, column)):
        return layout

    first_line = _find_first_data_line(body)
    rows = [r.fields for r in body if r.line_number >= first_line and len(r.fields) == field_count]
    if not rows:
        raise FormatError(f"{path} has no two lines with the same number of fields")
    names = _find_names([each for each in records if each.line_number < first_line], rows[0])
    cells = list(zip(*rows, strict=True))
    indices = _select_columns(path, names, cells, column)
    columns = _as_range(path, names, indices)
    order = None if indices == list(columns) else [index - columns.start for index in indices]
    values = [value for index in columns for value in cells[index]]
    is_list = len(columns) == 1 and _is_list_column(cells[columns[0]])
    commas = [value for value in map(_clean_field, values) if _DECIMAL_COMMA.fullmatch(value)]
    # 1,234 alone could be a thousand or one; it is then rejected as not a number.
    has_decimal_comma = delimiter != "," and not all(map(_THOUSANDS.fullmatch, commas))
    is_quoted = not is_list and any('"' in value for value in values)
    return TextLayout(
        delimiter,
        names,
        first_line,
        columns,
        is_list,
        has_decimal_comma and not is_list,
        is_quoted,
        order,
    )


def _detect_word2vec(
    path: Path, body: list[Record], field_count: int, column: str | None
) -> TextLayout | None:
    """word2vec's first line has the number of rows and their length."""
    header = next((each for each in body if not each.is_ignorable()), body[0])
    if len(header.fields) != 2 or not all(re.fullmatch(r"[0-9]{1,18}", f) for f in header.fields):
        return None
    if field_count == 2 and path.suffix.lower() != ".vec":
        return None
    row_count, n_features = map(int, header.fields)
    if n_features not in (field_count - 1, field_count) or not n_features:
        raise FormatError(
            f"{path}: line {header.line_number} declares rows of {n_features} values, "
            f"but most lines have {field_count} fields"
        )
    names, columns = [""] * field_count, range(field_count - n_features, field_count)
    if column is not None:
        columns = _as_range(path, names, _require_columns(path, names, column))
    return TextLayout(None, names, header.line_number + 1, columns, declared_rows=row_count)


def _find_first_data_line(body: list[Record]) -> int:
    """Titles and headers have few numbers, except for pandas' default names 0, 1, 2, ..."""
    typical = max(map(_count_numbers, body[-8:]))
    for record, following in zip(body, [*body[1:], None], strict=True):
        count = _count_numbers(record)
        is_data = 2 * count > typical or 2 * count > len(record.fields)
        is_data &= not record.is_ignorable(len(body[-1].fields))
        if is_data and not (following and _is_numbered_header(record, following)):
            return record.line_number
    return body[-1].line_number


def _is_numbered_header(record: Record, following: Record) -> bool:
    """True for names that count from 0 or 1, or for any ascending integers above fractions."""

    def count_from(numbers: list[str]) -> int | None:
        if len(numbers) < 2 or not re.fullmatch(r"[0-9]{1,18}", numbers[0]):
            return None
        start = int(numbers[0])
        return start if numbers == list(map(str, range(start, start + len(numbers)))) else None

    names, values = (
        [_clean_field(field) for field in each.fields if _is_number(field)]
        for each in (record, following)
    )
    if (
        len(names) >= _MIN_ASCENDING_NAMES
        and all(re.fullmatch(r"[0-9]{1,18}", name) for name in names)
        and all(a < b for a, b in itertools.pairwise(map(int, names)))
        and 2 * sum(map(_is_integer, following.fields)) < len(names)
    ):
        return True
    is_short = len(record.fields) < 3 and all(map(_is_integer, following.fields))
    return count_from(names) in (0, 1) and count_from(values) is None and not is_short


def _find_names(preamble: list[Record], fields: list[str]) -> list[str]:
    """The last record with a name for each of `fields`. R omits that of the row names."""
    field_count = len(fields)
    for record in reversed(preamble):
        names = list(map(_clean_field, record.fields))
        if record.text.startswith("#"):  # as numpy.savetxt writes a header
            names = names[1:] if names[0] == "#" else [names[0].lstrip("# "), *names[1:]]
        elif len(names) == field_count - 1:
            names.insert(0 if fields[-1].strip() else field_count, "")
        if len(names) == field_count and 2 * sum(map(bool, names)) >= field_count:
            return names
    return [""] * field_count


def _is_list_column(cells: tuple[str, ...]) -> bool:
    return 2 * sum(map(bool, map(_count_list_numbers, cells[:8]))) > len(cells[:8])


def _require_columns(path: Path, names: list[str], column: str) -> list[int]:
    if not (indices := match_columns(names, column)):
        raise ValueError(
            f"{path} has no column {column!r}; give a name, a number from 1 to {len(names)}, "
            "a range FIRST..LAST or a pattern"
        )
    return indices


def _as_range(path: Path, names: list[str], indices: list[int]) -> range:
    columns = range(min(indices), max(indices) + 1)
    if gaps := sorted(set(columns).difference(indices)):
        raise ValueError(
            f"{path}: the vector's columns must be adjacent, but {name_group(names, gaps[:1])!r} "
            "lies among them; select a range with --column FIRST..LAST (column=)"
        )
    return columns


def _select_columns(
    path: Path, names: list[str], cells: list[tuple[str, ...]], column: str | None
) -> list[int]:
    if column is not None:
        return _require_columns(path, names, column)
    groups = [[index] for index, values in enumerate(cells) if _is_list_column(values)]
    if not groups and (numeric := _find_numeric_columns(cells)):
        if any(names):
            for end in (0, -1):
                while len(numeric) > 1 and _has_wide_ids(cells, numeric, end):
                    del numeric[end]
            groups = find_column_groups(names, numeric)
        else:
            groups = [_drop_label_columns(path, cells, numeric)]
    candidates = {name_group(names, group): group for group in groups}
    dtypes = dict.fromkeys(candidates, np.dtype(np.float32))
    return candidates[select_column(path, "column", dtypes, None)]


def _has_wide_ids(cells: list[tuple[str, ...]], indices: list[int], end: int) -> bool:
    """True if the column at `end` of `indices` has 64-bit integers, and the middle one has none."""
    outer, middle = cells[indices[end]], cells[indices[len(indices) // 2]]
    return any(map(is_rounded_integer, outer)) and not any(map(is_rounded_integer, middle))


def _resembles_number(field: str) -> bool:
    """Also true for "[0.5" and "(0.5)", which must be reported, and not taken for labels."""
    return _is_number(field) or bool(_PUNCTUATED_NUMBER.fullmatch(field))


def _find_numeric_columns(cells: list[tuple[str, ...]]) -> list[int]:
    """Columns of mostly numbers, and those between them that have any."""
    counts = [sum(map(_resembles_number, values)) for values in cells]
    filled = [sum(map(bool, map(_clean_field, values))) for values in cells]
    mostly = [index for index, count in enumerate(counts) if count and 2 * count >= filled[index]]
    return [index for index in range(mostly[0], mostly[-1] + 1) if counts[index]] if mostly else []


def _drop_label_columns(path: Path, cells: list[tuple[str, ...]], numeric: list[int]) -> list[int]:
    """Without a header, labels that look like numbers can be only at either end of the vector."""
    indices = list(numeric)
    is_whole = [
        not any(_resembles_number(v) and not _is_integer(v) for v in values) for values in cells
    ]
    is_fractional = 2 * sum(is_whole[index] for index in numeric) < len(numeric)
    for end in (0, -1):
        while len(indices) > 1:
            values = list(map(_clean_field, cells[indices[end]]))
            words = {value for value in values if value and not _resembles_number(value)}
            is_label = len(words) > max(1, len(values) // 10)
            if is_whole[indices[end]] and not is_label:
                if is_fractional:
                    is_label = bool(words) or _is_id_column(path, cells, indices, end)
                elif end == 0 and len(values) >= 8 and not words and all(values):
                    is_label = {b - a for a, b in itertools.pairwise(map(float, values))} == {1}
            if not is_label:
                break
            del indices[end]
    return indices


def _is_id_column(path: Path, cells: list[tuple[str, ...]], indices: list[int], end: int) -> bool:
    """Classify the integer column at `end` of `indices`, whose other columns have fractions."""
    values = list(map(_clean_field, cells[indices[end]]))
    others = indices[1:] if end == 0 else indices[:-1]
    if len(set(values)) == len(values) >= 4 or any(re.match(r"0\d", value) for value in values):
        return True
    # A writer that prints 0.0 as 0 does so in every column.
    has_integers = any(_is_integer(value) for index in others for value in cells[index])
    if has_integers and (len(values) < 4 or set(values) == {"0"}):
        return False
    raise ValueError(
        f"{path}: column {indices[end] + 1} has only integers, so it could be a label or a value; "
        f"add a header, or select the vector with --column (column=): "
        f"{others[0] + 1}..{others[-1] + 1} without it, {indices[0] + 1}..{indices[-1] + 1} with it"
    )
