"""Progress reports, and ordered work on a few threads."""

from collections.abc import Callable, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor

type Advance = Callable[[int], object]

# progress(stage, total, unit) is called as each stage begins, and returns the stage's `Advance`.
type Progress = Callable[[str, int | None, str], Advance]

_MAX_THREADS = 16  # each holds a few blocks, and one thread reads or writes for all of them


def no_progress(stage: str, total: int | None, unit: str) -> Advance:
    """A `Progress` that shows nothing."""
    return lambda done: None


def map_in_order[T, R](
    function: Callable[[T], R], items: Iterable[T], threads: int
) -> Generator[R]:
    """Like `map`. The caller's thread draws the items, only a few ahead of the results."""
    if threads == 1:
        yield from map(function, items)
        return
    workers = min(threads, _MAX_THREADS)
    with ThreadPoolExecutor(workers) as pool:
        yield from pool.map(function, items, buffersize=2 * workers)
