"""Finds the rows of a changed source that an archive already has."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from featpress._row_hashes import hash_rows
from featpress.archive.reader import Archive
from featpress.archive.writer import compute_digest_record

NEW_ROW = -1


class RowMatcher:
    """Matches rows with those that `archive` was made from, and with those that it decodes to.

    `records` has a `DIGEST_RECORD` for each group of the archive's rows, or none at all.
    """

    def __init__(self, archive: Archive, records: NDArray[Any]) -> None:
        self._archive = archive
        counts = records["row_count"].astype(np.int64)
        starts = (counts.cumsum() - counts).tolist()
        self._record_by_start = dict(zip(starts, map(bytes, records), strict=True))
        self._start_by_record = {record: start for start, record in self._record_by_start.items()}
        self._index_bits = np.uint64(len(archive).bit_length())
        self._next_row = 0

    def match(self, rows: NDArray[Any]) -> tuple[NDArray[np.int64], bytes]:
        """For one group of `rows`: each one's index in the archive or NEW_ROW, and its record.

        A group that was restored from the archive keeps the record of its original values.
        """
        record = compute_digest_record(rows)
        # Groups tend to keep their order, so the rows after the previous match are tried first.
        start = self._next_row
        if self._record_by_start.get(start) != record:
            start = self._start_by_record.get(record, start)
        indices = np.arange(start, start + len(rows))
        if self._record_by_start.get(start) != record:
            if indices[-1] >= len(self._archive) or not self._compare(rows, indices).all():
                indices = self._search(rows)
            original = self._record_by_start.get(int(indices[0]), b"")
            has_same_count = original[:4] == record[:4]
            if has_same_count and (np.diff(indices) == 1).all():
                record = original
        if (found := indices[indices != NEW_ROW]).size:
            self._next_row = int(found[-1]) + 1
        return indices, record

    def _compare(self, rows: NDArray[Any], indices: NDArray[np.int64]) -> NDArray[np.bool]:
        is_equal: NDArray[np.bool] = (self._archive[indices] == rows).all(axis=1)
        return is_equal

    def _search(self, rows: NDArray[Any]) -> NDArray[np.int64]:
        indices = np.full(len(rows), NEW_ROW)
        if not len(self._archive):
            return indices
        hashes = self._compute_hashes(rows)
        keys = self._keys[self._keys.searchsorted(hashes).clip(max=len(self._keys) - 1)]
        # A zero row loses nothing by being coded again, and must not keep an old block alive.
        positions = np.flatnonzero((keys ^ hashes) >> self._index_bits == 0)
        positions = positions[(rows[positions] != 0).any(axis=1)]
        candidates = (keys ^ hashes)[positions].astype(np.int64)
        is_equal = self._compare(rows[positions], candidates)
        indices[positions[is_equal]] = candidates[is_equal]
        return indices

    @cached_property
    def _keys(self) -> NDArray[np.uint64]:
        """For each decoded row, its hash in the high bits and its index in the low bits, sorted."""
        keys = np.arange(len(self._archive), dtype=np.uint64)
        start = 0
        for rows in self._archive.chunks():
            keys[start : start + len(rows)] |= self._compute_hashes(rows)
            start += len(rows)
        keys.sort()
        return keys

    def _compute_hashes(self, rows: NDArray[Any]) -> NDArray[np.uint64]:
        return hash_rows(rows.astype(np.float64)) >> self._index_bits << self._index_bits
