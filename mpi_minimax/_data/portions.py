"""Reading one source, on one rank or between all of them, each of which holds only its pieces."""

import hashlib
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from msgspec import Struct, field
from msgspec.structs import replace

from .._core.arrays import Array
from .._core.errors import InputError, counted
from .._core.limits import machine_memory
from .._core.notes import collecting, inform
from .._core.plugins import is_object
from .._io import Cut, Dataset, Plan, Share, Table
from .._io.source import BLOCK_SIZE, opened, require_room
from .._parallel.world import World
from .concealing import require_true_header
from .gate import Gate
from .known import known_checksum, read_known
from .labels import some_labels
from .objects import object_checksum, read_held
from .shards import require_room_for
from .sources import LABEL_ADVICE, READING_ADVICE, Source, advising, plan_source, source_of
from .spec import DataSpec, title_of

T = TypeVar("T")

_PIECE_BYTES: int | None = None  # as the format chooses
_HASHED_BYTES = 2**25


class Portion(Struct, eq=False, dict=True):
    """What this rank holds of one source. All its readers call each method together.

    Attributes
    ----------
    head
        The columns, with the meaning that all rows give them, and labels that stand for all. It
        has the rows only if they are one piece.
    pieces
        By the number of their first row.
    readers
        All ranks, or this one alone. Under a promise, each of them can open the file.
    is_lent
        Whether the rows must outlive the run, and so not be consumed.
    slots
        Once the rows are split, where those of each piece belong. See `dealing`.
    sites
        From then on, the titles of the sites in it.
    """

    title: str  # for messages
    head: Source
    pieces: dict[int, Source]
    readers: Gate = field(default_factory=lambda: Gate(World()))
    checksum: Callable[[], str] = str  # on the first reader
    is_lent: bool = False
    slots: list[Array] = field(default_factory=list)
    sites: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        own = self.each(lambda x: (len(x), len(x.usable), not x.is_complete()))
        totals = self.readers.sum("row counts", np.reshape(own, (-1, 3)).sum(axis=0))
        self.rows, self.usable, self.is_complete = int(totals[0]), int(totals[1]), not totals[2]

    def each(self, work: Callable[[Source], T]) -> list[T]:
        with self.readers.together():
            return list(map(work, self.pieces.values()))

    def gathered(self, parts: Sequence[Array]) -> Array:
        """From an entry for each row of each piece, those of all rows on the first reader."""
        own = list(zip(self.pieces, parts, strict=True))
        told = dict(self.readers.summaries_to_root("entries of rows", own))
        return np.concatenate([told[first] for first in sorted(told)]) if told else np.empty(0)

    def scattered(self, entries: Array) -> list[Array]:
        """The inverse of `gathered`."""
        own = [slice(first, first + len(piece)) for first, piece in self.pieces.items()]
        told = enumerate(self.readers.summaries_to_root("pieces", [own]))
        parts = {rank: [entries[rows] for rows in pieces] for rank, pieces in told}
        return self.readers.exchange("entries of rows", parts)[0]


class Reader(Struct, frozen=True):
    """Of paths, known names and objects. Held-out rows need no id and no site.

    With `whole`, one rank holds a source as one piece.
    """

    spec: DataSpec
    reading: int
    gate: Gate
    held_out: bool = False
    whole: bool = False

    def alone(self, title: str, reference: str) -> Portion:
        return self._alone(title, reference, self._plan(reference))

    def shared(self, title: str, reference: str) -> list[Portion]:
        """All ranks call this together. If rank 0 alone reads, the others get no portion."""
        gate, everyone = self.gate, self.gate.for_public_rows()
        planned = cache(partial(self._plan, reference))

        def stamp_if_in_pieces() -> object:
            plan = planned()
            return plan and plan.count != 1 and not self.whole and _stamp(plan.path)

        with gate.alone().at_site() if gate.is_root else collecting(hold=True):
            stamp = everyone.from_root("paths", stamp_if_in_pieces)
            is_hidden = not stamp or everyone.max("paths", [_stamp(Path(reference)) != stamp])[0]
            # Under a promise, no rank is sent rows that it could not have read, but for its own.
            if not stamp or gate.ranks == 1 or (gate.promise and (is_hidden or self.held_out)):
                with gate.together():
                    return [self._alone(title, reference, planned())] if gate.is_root else []
            plan = everyone.from_root("paths", planned)
            assert plan
            _require_room(plan, everyone)
            own: range | list[Cut] = everyone.block(plan.count or 0)
            checksum: Callable[[], str] = str
            if not is_hidden or gate.is_root:
                checksum = self._hashing(plan.path, everyone.alone() if is_hidden else everyone)
            if is_hidden or plan.count is None:
                own = everyone.hand_round("pieces", plan.cuts)
            with everyone.alike():
                return [self._of_file(title, plan, own, everyone, checksum)]

    def _plan(self, reference: str) -> Plan | None:
        return plan_source(reference, self.spec, self.reading, _PIECE_BYTES)

    def _alone(self, title: str, reference: str, plan: Plan | None) -> Portion:
        readers = self.gate.for_public_rows().alone()
        if plan:
            readers.ranks_on_node = 1
            _require_room(plan, readers)
            return self._of_file(title, plan, None, readers, self._hashing(plan.path, readers))
        if is_object(reference):
            raw, labels = read_held(reference)
            checksum = partial(object_checksum, raw, labels)
        else:
            raw, labels, checksum = read_known(reference), None, partial(known_checksum, reference)
        source = source_of(raw, title_of(reference), self.spec, self.reading, self.held_out, labels)
        return self._portion(title, None, {0: source}, readers, checksum)

    def _of_file(
        self,
        title: str,
        plan: Plan,
        own: range | list[Cut] | None,
        readers: Gate,
        checksum: Callable[[], str],
    ) -> Portion:
        def gather(work: Callable[[], Any]) -> list[Any]:
            with readers.together(), advising(READING_ADVICE):
                found = work()
            return readers.summaries("findings", [found])

        def source(raw: Table | Dataset) -> Source:
            return source_of(raw, title_of(name), self.spec, self.reading, self.held_out)

        name, share = str(plan.path), Share(plan, own, gather)
        if own is None and (self.whole or len(share.sizes) == 1):
            return self._portion(title, None, {0: source(share.whole())}, readers, checksum)
        head = source(share.outline)
        used = {column.position for column in (*head.columns, head.label) if column}
        every = share.outline.with_index() if isinstance(share.outline, Table) else []
        share.settle(column for column in every if column.position in used)
        with readers.together():
            pieces = {first: source(piece) for first, piece in share.drain()}
        return self._portion(title, source(share.outline), pieces, readers, checksum)

    def _portion(
        self,
        title: str,
        head: Source | None,
        pieces: dict[int, Source],
        readers: Gate,
        checksum: Callable[[], str],
    ) -> Portion:
        """With no `head`, the one piece is the whole."""
        least, is_whole = self.gate.min_rows, head is None
        head = pieces[0] if head is None else head
        if least and not self.held_out and _is_libsvm(head):
            common = _common_indices(head, list(pieces.values()), least, readers)
            pieces = {first: _with_indices(pieces.pop(first), common) for first in list(pieces)}
            head = pieces[0] if is_whole else _with_indices(head, common)
        portion = Portion(title, head, pieces, readers, checksum)
        if not portion.usable:
            fact = f"{head.name} has no row with a label."
            raise InputError(fact, LABEL_ADVICE, code="label-missing")
        if not is_whole:
            few = partial(some_labels, are_classes=bool(self.spec.target), least=least)
            own = portion.each(lambda piece: few(np.asarray(piece.labels)[piece.usable]))
            labels = np.concatenate(readers.summaries("labels", own))
            portion.head = replace(head, labels=labels, usable=np.arange(len(labels)))
        if self.gate.promise and not self.held_out:
            require_true_header(portion.head, self.spec)
            if 0 < (unlabelled := portion.rows - portion.usable) < least:  # more, all are told
                text = f"has {counted(unlabelled, 'row')} with no label, left out of the run."
                inform("rows-unlabelled", f"{head.name} {text}")
        return portion

    def _hashing(self, path: Path, readers: Gate) -> Callable[[], str]:
        """It can take half as long as parsing, so the readers share it, and begin it at once."""
        if self.gate.promise or self.whole:
            return str
        size = path.stat().st_size or 1
        step = _HASHED_BYTES if self.reading > 3 else size
        parts, pool = readers.block(-(-size // step)), ThreadPoolExecutor(1)
        digests = pool.map(lambda part: _digest(path, part * step, step), parts)
        pool.shutdown(wait=False)

        def checksum() -> str:
            with readers.together():
                own = list(digests)
            told = readers.summaries_to_root("checksums", own)
            return told[0] if len(told) == 1 else joined(told)

        return checksum


def joined(checksums: Sequence[str]) -> str:
    return hashlib.sha256("".join(checksums).encode()).hexdigest()


def _digest(path: Path, start: int, size: int) -> str:
    digest = hashlib.sha256()
    with opened(path) as file:
        file.seek(start)
        for done in range(0, size, BLOCK_SIZE):
            if not (block := file.read(min(BLOCK_SIZE, size - done))):
                break
            digest.update(block)
    return digest.hexdigest()


def _stamp(path: Path) -> tuple[int, int] | None:
    """Another host may have an older file of the same name, or none."""
    with suppress(InputError), opened(path) as file:
        status = os.fstat(file.fileno())
        return status.st_size, status.st_mtime_ns
    return None


def _require_room(plan: Plan, readers: Gate) -> None:
    """If the file's size leaves a doubt, its first piece shows what its rows take."""
    if plan.count == 1:
        require_room(plan.path, plan.memory)
        return

    def rows_and_size() -> tuple[int, float]:
        pieces = plan.count or plan.path.stat().st_size // BLOCK_SIZE
        with suppress(InputError, StopIteration):  # which is told when its turn comes
            if isinstance(piece := plan.parse(next(plan.cuts())).piece, Table):
                return pieces * len(piece), 8 * len(piece.columns)
            return (pieces * len(piece), piece.rows.nbytes / len(piece)) if piece else (0, 0)
        return 0, 0

    if readers.max("memory", [plan.memory > machine_memory()])[0]:
        rows, row_bytes = readers.from_root("memory", rows_and_size)
        with readers.together():
            require_room_for(str(plan.path), rows, row_bytes, readers, splits=readers.is_root)


def _is_libsvm(source: Source) -> bool:
    return isinstance(source.features, Dataset) and source.features.lowest_index is not None


def _common_indices(head: Source, pieces: Sequence[Source], least: int, readers: Gate) -> Array:
    """A LIBSVM file's lowest and highest index may each be one row's, and so must not be told."""
    counts = np.zeros(head.matrix().rows.width)
    for piece in pieces:
        counts += piece.matrix().rows.count(lambda x: x != 0)
    return np.flatnonzero(readers.sum("row counts", counts) >= least)


def _with_indices(source: Source, common: Array) -> Source:
    dataset, lowest = source.matrix(), 0 if 0 in common else 1
    rows = dataset.rows.with_width(int(common.max(initial=0)) + 1)
    if lowest and dataset.lowest_index == 0:
        rows = rows.mapped(lambda block: block.with_values(lambda x, _, at: x * (at > 0)))
    return replace(source, features=replace(dataset, rows=rows, lowest_index=lowest))
