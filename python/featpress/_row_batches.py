"""Dense or sparse rows that reach an index in batches: sampling, joining and error messages."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from featpress import _core
from featpress._input_rows import is_sparse

type Rows = Any  # a 2-D array or a CSR matrix

_MAX_SAMPLE_BYTES = 256 << 20


def sample_row_indices(
    shape: tuple[int, int], row_size: float, code_size: int, list_count: int | None, seed: int
) -> NDArray[np.int64]:
    """The rows to fit an index on, in a matrix of `shape` that takes `row_size` bytes per row."""
    row_count, n_features = shape
    count = _core.Index.count_training_rows(n_features, code_size, list_count or 0, row_count)
    # That count bounds the memory of wide rows only after they are projected.
    limit = max(int(_MAX_SAMPLE_BYTES / max(row_size, 1)), 2 * (list_count or 1))
    return _core.sample_stratified(row_count, min(count, limit), seed)


def stack_rows(parts: Sequence[Rows]) -> Rows:
    """Join dense or sparse `parts`, of which there is at least one."""
    if is_sparse(parts[0]):
        import scipy.sparse

        return scipy.sparse.vstack(parts, "csr")
    return np.concatenate(parts)


def count_bytes(rows: Rows) -> int:
    """The memory that dense or sparse `rows` take."""
    return int(rows.data.nbytes + rows.indices.nbytes if is_sparse(rows) else rows.nbytes)


@contextmanager
def translate_row_errors(
    source: object, name_row: Callable[[int], str], row_indices: Sequence[int] | NDArray[Any]
) -> Iterator[None]:
    """Make an error about an array name `source`, of which the array holds `row_indices`."""
    try:
        yield
    except ValueError as error:
        if not (match := re.fullmatch(r"(?:X|queries) (.*)", str(error))):
            raise
        problem = re.sub(r"\brow (\d+)", lambda row: name_row(row_indices[int(row[1])]), match[1])
        raise ValueError(f"{source} {problem}") from error
