"""From blocks of rows to columns, on threads and in little memory."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

T = TypeVar("T")
R = TypeVar("R")
_THREADS = 2


def in_threads(work: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Like `map`. Unlike an executor's, it takes only a few items ahead."""
    with ThreadPoolExecutor(_THREADS) as pool:
        jobs: deque[Future[R]] = deque()
        for item in items:
            jobs.append(pool.submit(work, item))
            if len(jobs) > 2 * _THREADS:
                yield jobs.popleft().result()
        yield from (job.result() for job in jobs)


def by_column(blocks: Iterable[list[Any]], count: int) -> dict[int, list[Any]]:
    """Each column's parts: Arrow's strings, and NumPy's numbers for each run of blocks with those.

    Numbers are copied at once, so that Arrow reuses their memory: fresh pages take a fifth of the
    time of reading. Room is made for about `count` blocks at a time.
    """
    parts: dict[int, list[Any]] = defaultdict(list)
    rooms: dict[int, Any] = {}  # each starts with its column's last part
    for block in blocks:
        for n, cells in enumerate(block):
            if not pa.types.is_floating(cells.type):
                rooms.pop(n, None)
                parts[n].append(cells.combine_chunks())
                continue
            if n not in rooms or len(parts[n][-1]) + len(cells) > len(rooms[n]):
                rooms[n] = np.empty(count * len(cells))
                parts[n].append(rooms[n][:0])
            start = len(parts[n][-1])
            parts[n][-1] = rooms[n][: start + len(cells)]
            parts[n][-1][start:] = cells.to_numpy()
    return dict(parts)
