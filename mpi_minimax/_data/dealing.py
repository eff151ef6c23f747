"""From the ranks that have read rows to those that keep them, a batch at a time.

A row's slot says where it belongs: its agent times `len(SETS)`, plus the number of its set. It is
-1 for a row that is left out. The agents of a rank's own files count from 0.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from .._core.arrays import Array, Integers
from .._core.progress import phase
from .._io.rows import Rows
from .fields import COLUMN_ADVICE
from .gate import Gate
from .portions import Portion
from .schema import Schema
from .shards import Shards
from .sites import SiteRows, grouping
from .sources import advising
from .spec import SETS

_BATCH_BYTES = 2**24


class Batch(NamedTuple):
    """Encoded rows, in the order of their file."""

    rows: Rows
    labels: Any  # ±1 or targets
    slots: Array
    origins: Integers

    def take(self, chosen: Integers) -> "Batch":
        return Batch(self.rows.take(chosen), *(entries[chosen] for entries in self[1:]))


def assign(portions: Sequence[Portion], sites: Sequence[SiteRows]) -> None:
    """Tells each portion where its rows belong. Only its first reader has its sites."""
    by_source, agent = groupby(sites, lambda site: site.source), 0
    for portion in portions:
        own = list(next(by_source, (None, ()))[1])
        slots = np.full(portion.rows if own else 0, -1, np.int32)
        for site in own:
            agents = np.arange(agent, agent := agent + len(site.counts), dtype=np.int32)
            for name, rows in site.sets.items():
                evenly = np.diff(np.arange(len(agents) + 1) * len(rows) // len(agents))
                counts = site.counts if name == "train" else evenly
                slots[rows] = np.repeat(agents * len(SETS) + SETS.index(name), counts)
        portion.slots = portion.scattered(slots)
        portion.sites = portion.readers.summaries("site names", [site.title for site in own])


def encoded(portions: Sequence[Portion], schema: Schema) -> list[Batch]:
    """Each piece is let go of as soon as it is encoded."""
    batches, count = [], sum(len(portion.pieces) for portion in portions)
    with phase("loading", "encoding the rows", count) as task, advising(COLUMN_ADVICE):
        for portion in portions:
            with portion.readers.together():
                for first, slots in zip(list(portion.pieces), portion.slots, strict=True):
                    piece, origins = portion.pieces.pop(first), first + np.arange(len(slots))
                    batches.append(Batch(schema.encode(piece), piece.labels, slots, origins))
                    task.done += 1
            if portion.is_lent:
                batches[-1] = batches[-1].take(np.flatnonzero(slots >= 0))
    return batches


def dealt(batches: list[Batch], agents: int, gate: Gate) -> list[Batch]:
    """Those of this rank's agents. All ranks call this together, and it empties `batches`."""
    if gate.ranks == 1:
        return batches
    queue, own = deque(part for batch in batches for part in _cut(batch)), list[Batch]()
    batches.clear()
    firsts = [gate.block(agents, rank).start * len(SETS) for rank in range(gate.ranks)]
    turns = int(gate.for_public_rows().max("batches", [len(queue)])[0])
    with phase("loading", "handing the rows to their agents", turns) as task:
        for task.done in range(turns):
            own += gate.deal("shared rows", _by_rank(queue.popleft(), firsts) if queue else {})
    return own


def assembled(
    batches: list[Batch], names: Sequence[str], agents: range, width: int
) -> dict[str, Shards]:
    """The sets of these names. It consumes the batches."""
    none = np.empty(0, np.int64)
    if not batches:
        batches.append(Batch(Rows.from_matrix(np.empty((0, width))), np.empty(0), none, none))
    batches.sort(key=lambda batch: batch.origins[:1].tolist())
    rows, *others = zip(*batches, strict=True)
    batches.clear()
    labels, slots, origins = map(np.concatenate, others)
    others.clear()
    orders, counts = [], []
    for name in names:
        chosen = np.flatnonzero((slots % len(SETS) == SETS.index(name)) & (slots >= 0))
        owners = slots[chosen] // len(SETS) - agents.start
        orders.append(chosen[grouping(owners, len(agents))])
        counts.append(np.bincount(owners, minlength=len(agents)))
    sets = zip(names, Rows.split(rows, orders), orders, counts, strict=True)
    return {name: Shards(own, labels[at], n, origins[at]) for name, own, at, n in sets}


def _cut(batch: Batch) -> Iterator[Batch]:
    count = len(batch.slots)
    step = max(1, count * _BATCH_BYTES // (batch.rows.nbytes + 1))
    for first in range(0, count, step):
        rows = batch.rows.between(first, min(first + step, count))
        yield Batch(rows, *(entries[first : first + step] for entries in batch[1:]))


def _by_rank(batch: Batch, firsts: Sequence[int]) -> dict[int, Batch]:
    """`firsts` has each rank's first slot."""
    after = np.searchsorted(firsts, batch.slots, "right")  # 0 for a row that is left out
    ends = np.bincount(after).cumsum()
    _, *parts = np.split(grouping(after, len(firsts) + 1), ends[:-1])
    return {rank: batch.take(chosen) for rank, chosen in enumerate(parts) if len(chosen)}
