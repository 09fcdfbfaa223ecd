"""Finds the vector in a table that has one column per value."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from fnmatch import fnmatchcase

_NUMBERED_NAME = re.compile(r"(.*?)([0-9]{1,9})", re.DOTALL)
_ID_NAME = re.compile(
    r"|#|(.*[ _])?(id|idx|index|key|label|class|target)|unnamed: \d+|__index_level_\d+__",
    re.IGNORECASE,
)


def find_column_groups(names: Sequence[str], numeric: Collection[int]) -> list[list[int]]:
    """The groups of column indices that could be the vector. `numeric` are those that hold numbers.

    Numbered names (emb_0, emb_1, ...) form one group per stem, in the order of their numbers, if
    they are most of the numeric columns. Otherwise all numeric columns are one group, except those
    named like an id or a label.
    """
    values = {index for index in numeric if not _ID_NAME.fullmatch(names[index])}
    by_stem = defaultdict(list)
    for index, name in enumerate(names):
        if match := _NUMBERED_NAME.fullmatch(name):
            by_stem[match[1]].append((int(match[2]), index))
    series = [
        group
        for group in ([index for _, index in sorted(members)] for members in by_stem.values())
        if len(group) > 1 and 2 * len(values.intersection(group)) > len(group)
    ]
    if 2 * sum(map(len, series)) > len(values):
        return series
    return [sorted(values)] if values else []


def name_group(names: Sequence[str], group: Sequence[int]) -> str:
    """The name of a `group` of column indices, in error messages and for `column`."""
    first, last = (names[index] or str(index + 1) for index in (group[0], group[-1]))
    return first if len(group) == 1 else f"{first}..{last}"


def match_columns(names: Sequence[str], column: str) -> list[int]:
    """The indices that `column` selects, or none.

    It is a name or a number from 1, a range FIRST..LAST of those, or a pattern such as "emb_*".
    """

    def find_index(text: str) -> int | None:
        if text in names:
            return names.index(text)
        is_number = text.isascii() and text.isdecimal() and len(text) < 10
        return int(text) - 1 if is_number and 0 < int(text) <= len(names) else None

    if (index := find_index(column)) is not None:
        return [index]
    first, last = map(find_index, column.partition("..")[::2])
    if ".." in column and first is not None and last is not None:
        return list(range(first, last + 1))
    return [index for index, name in enumerate(names) if name and fnmatchcase(name, column)]
