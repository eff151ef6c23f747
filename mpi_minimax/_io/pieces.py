"""Reading a file in pieces, by one process or by many, with the meaning of the whole.

One process makes a `Plan`. Each then parses its `Share` of the pieces, and all of them merge what
they found, since any cell may settle what a column means.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from .._core.errors import InputError
from .._core.progress import phase
from .census import Census, abridged, shows_kind
from .rows import Dataset, Rows
from .source import (
    MEMORY_PER_BYTE,
    ends_in_quote,
    held,
    is_packed,
    line_blocks,
    lines_between,
    no_rows,
    opened,
    require_room,
)
from .table import Column, Example, Table

Raw = Table | Dataset
Gather = Callable[[Callable[[], Any]], list[Any]]  # what the work gives in each process

_MOST_OF_A_FORM = 256
_THREADS = 2  # of a process that reads and keeps all the pieces


class Wanted(NamedTuple):
    """What a caller asks of a file. Each reader heeds what applies to its format."""

    size: int | None = None  # of a piece, in bytes of text or of doubles. The default is 4 MB
    label: str | int | None = None  # the labels' array or column
    features: int | None = None  # a trained model's width, which makes the labels optional
    gaps: bool = False  # whether a `Dataset` may hold NaN
    sheet: str | int | None = None  # a workbook's, by its name or by its number from 1
    declared: bool = True  # whether what the file says of its columns counts


class Cut(Struct, eq=False):
    """A piece before it is parsed."""

    number: int
    content: Any  # None once it is parsed, if it can be read again
    above: int = 0  # the lines of the earlier pieces, once all have been counted
    ends_in_quote: bool = False


class Parsed(NamedTuple):
    piece: Raw | None  # None if it has no rows
    lines: int = 0
    findings: Any = None  # for `Plan.conclude`


class Tally(NamedTuple):
    """What every process learns of a piece."""

    number: int
    rows: int = 0
    lines: int = 0
    findings: Any = None
    failed: bool = False


class Plan(Struct, frozen=True):
    """How a file is cut and parsed. It is small, and can be pickled."""

    path: Path
    count: int | None  # of the pieces that can be read by number. None if there is only a stream
    memory: int  # about what it takes to read all of them and make rows of them

    def cuts(self) -> Iterator[Cut]:
        """All the pieces, in a form that a process without the file can parse."""
        return self.read(range(self.count or 0))

    def read(self, numbers: range) -> Iterator[Cut]:
        """One or more of those that `count` counts."""
        raise NotImplementedError

    def parse(self, cut: Cut) -> Parsed:
        return Parsed(cut.content)

    def conclude(self, outline: Any, findings: Sequence[tuple[int, Any]]) -> Raw:
        """The outline, after the checks that need each piece's findings and the lines above it."""
        return outline  # type: ignore[no-any-return]

    def between_rows(self) -> Self:
        """With no cut inside a quoted cell."""
        return self


class WholePlan(Plan, frozen=True):
    """Of a format that can only be read at once."""

    whole: Callable[[], Raw]

    def read(self, numbers: range) -> Iterator[Cut]:
        yield Cut(0, self.whole())


class TextPlan(Plan, frozen=True):
    """A piece holds the lines that start between two offsets."""

    size: int
    offsets: Sequence[int]  # where each piece starts, and where the last one ends
    delimiters: str  # after which a quote may open a cell of several lines. Empty if none does
    scanned: bool  # whether rows surely start at the offsets

    @classmethod
    def starting_at(cls, start: int, path: Path, size: int, **fields: Any) -> Self:
        with opened(path):
            end = path.stat().st_size
        offsets = [start, *range(start + size, end, size), end]
        count = None if is_packed(path) else len(offsets) - 1
        return cls(path, count, MEMORY_PER_BYTE * end, size, offsets, scanned=False, **fields)

    def cuts(self) -> Iterator[Cut]:
        blocks = line_blocks(self.path, self.size, self.delimiters, self.offsets[0])
        return (Cut(number, block) for number, block in enumerate(blocks))

    def read(self, numbers: range) -> Iterator[Cut]:
        for number in numbers:
            block = self.text(Cut(number, None))
            is_guess = not self.scanned and number + 1 != self.count
            yield Cut(number, block, 0, is_guess and ends_in_quote(block, self.delimiters))

    def text(self, cut: Cut) -> bytes:
        if cut.content is not None:
            return bytes(cut.content)
        start, stop = self.offsets[cut.number : cut.number + 2]
        return lines_between(self.path, start, stop, self.offsets[0])

    def between_rows(self) -> Self:
        """Only a pass from the top shows where rows end. It is far quicker than parsing them."""
        blocks = line_blocks(self.path, self.size // 4 + 1, self.delimiters, self.offsets[0])
        ends = np.fromiter(accumulate(map(len, blocks), initial=self.offsets[0]), np.int64)
        offsets = ends[np.searchsorted(ends[:-1], self.offsets)].tolist()
        return replace(self, offsets=offsets, scanned=True)


def _alone(work: Callable[[], Any]) -> list[Any]:
    return [work()]


class Share:
    """The pieces that this process reads. All who read the file make theirs together.

    Parameters
    ----------
    own
        The pieces' numbers, or cuts from `Plan.cuts`, or None for all the pieces.
    keep
        Whether pieces are held. Otherwise each pass over them reads them again.

    Attributes
    ----------
    outline
        The file without its rows. Its columns, or its width and labels, are those of every piece.
    sizes
        The rows of every piece of the file.
    """

    def __init__(
        self,
        plan: Plan,
        own: range | list[Cut] | None = None,
        gather: Gather = _alone,
        *,
        keep: bool = True,
    ) -> None:
        self._is_threaded = own is None and keep and plan.count != 1
        if own is None and plan.count is not None:
            own = range(plan.count)
        self._plan, self._own, self._gather = plan, own, gather
        self._keeps = keep or plan.count == 1 or isinstance(own, list)
        self._kept: dict[int, tuple[Cut, Raw]] = {}
        self._failed: tuple[Cut, InputError | None] | None = None
        self._rows = 0  # of this process
        tallies, outlines = self._tally()
        if not outlines:
            raise no_rows(plan.path)
        self.sizes = [tally.rows for tally in tallies]
        self._firsts = list(accumulate(self.sizes, initial=0))
        findings = [(self._above[tally.number], tally.findings) for tally in tallies]
        self.outline = self._plan.conclude(_outline(outlines), findings)

    def __len__(self) -> int:
        return self._firsts[-1]

    def settle(self, columns: Iterable[Column] = ()) -> None:
        """Gives these columns of the outline, and so of each piece, the whole file's meaning.

        All processes call this together, before they take pieces.
        """
        if not isinstance(self.outline, Table):
            return
        every, told = self.outline.with_index(), []
        if self.outline.has_marks_in_dispute():
            told = [found for own in self._gather(self._examples) for found in own.items()]
        examples = dict(sorted(told, reverse=True))  # so that the first in the file stays
        for at, column in enumerate(every):
            column.examples = {x: examples[at, x] for x in column.marks if (at, x) in examples}
        self.outline.judge_marks()
        asked, most = set(columns), _MOST_OF_A_FORM
        left = [n for n, x in enumerate(every) if x in asked and (x.values is None or x.grouped)]
        while left:
            censuses = self._gather(partial(self._censuses, left, most))
            for at in left:
                every[at].abridged = abridged((own[at] for own in censuses), most)
            left = [at for at in left if not shows_kind(every[at].census(), most)]
            most *= 16

    def __iter__(self) -> Iterator[tuple[int, Raw]]:
        """Each piece that has rows, after the number of its first row in the file."""
        return self._settled(self._pieces(drain=False))

    def drain(self) -> Iterator[tuple[int, Raw]]:
        """The last such pass, in which each piece is let go of."""
        return self._settled(self._pieces(drain=True))

    def whole(self) -> Raw:
        """For a process that keeps all the pieces. It judges a column only when that is used."""
        pieces: Iterator[Any] = (piece for _, piece in self.drain())
        if len(self._kept) == 1:
            whole: Raw = next(pieces)
        elif isinstance(self.outline, Table):
            whole = self.outline.filled(pieces, list(filter(None, self.sizes)))
        else:
            whole = Dataset.join(list(pieces), consume=True)
        if isinstance(whole, Table):
            whole.judge_marks()
        return whole

    def _tally(self) -> tuple[list[Tally], list[Raw]]:
        """A process stops at its first fault, whose line is known only once all have counted."""
        told = self._gather(self._first_pass)
        tallies = sorted((x for own, _ in told for x in own), key=lambda tally: tally.number)
        self._above = list(accumulate((tally.lines for tally in tallies), initial=0))
        if failed := next((tally for tally in tallies if tally.failed), None):
            self._plan = next(filter(None, self._gather(partial(self._retry, failed.number))))
            return self._tally()
        for cut, _ in self._kept.values():
            cut.above = self._above[cut.number]
        return tallies, [outline for _, outlines in told for outline in outlines]

    def _first_pass(self) -> tuple[list[Tally], list[Raw]]:
        tallies, outlines, path = list[Tally](), list[Raw](), self._plan.path
        self._kept, self._failed, self._rows = {}, None, 0
        cuts = self._cuts()
        if self._own is None and self._keeps:  # Only now does a stream show its size.
            cuts = held(path, cuts, lambda cut: len(cut.content))
        with phase("loading", f"reading {path.name}", len(self._own or ()) or None) as task:
            for cut, parsed in (_in_threads if self._is_threaded else map)(self._parsed, cuts):
                if not isinstance(parsed, Parsed):
                    self._failed = cut, parsed
                    return [*tallies, Tally(cut.number, failed=True)], outlines
                piece, lines, findings = parsed
                tallies.append(Tally(cut.number, len(piece or ()), lines, findings))
                task.done += 1
                self._rows += len(piece or ())
                if piece:
                    outlines = [_outline([*outlines, piece])]
                if piece and self._keeps:
                    self._kept[cut.number] = cut, piece
                if isinstance(self._own, range) or isinstance(piece, Dataset):
                    cut.content = None
        return tallies, outlines

    def _cuts(self) -> Iterator[Cut]:
        if isinstance(self._own, range):
            return self._plan.read(self._own) if self._own else iter(())
        return self._plan.cuts() if self._own is None else iter(self._own)

    def _parsed(self, cut: Cut) -> tuple[Cut, Parsed | InputError | None]:
        try:
            return cut, None if cut.ends_in_quote else self._plan.parse(cut)
        except InputError as error:
            return cut, error

    def _retry(self, number: int) -> Plan | None:
        """Whoever has that piece raises its fault at the right line, or cuts the file anew."""
        if not self._failed or self._failed[0].number != number:
            return None
        cut, fault = self._failed
        if fault:
            self._plan.parse(replace(cut, above=self._above[number]))
            raise fault
        with phase("loading", f"finding the rows of {self._plan.path.name}"):
            return self._plan.between_rows()

    def _pieces(self, drain: bool = False) -> Iterator[tuple[int, Any]]:
        if self._keeps:
            take = self._kept.pop if drain else self._kept.__getitem__
            yield from ((self._firsts[number], take(number)[1]) for number in list(self._kept))
            return
        for cut in self._cuts():
            piece = self._plan.parse(replace(cut, above=self._above[cut.number])).piece
            if [len(piece or ())] != self.sizes[cut.number : cut.number + 1]:
                fact = f"{self._plan.path} changed while it was read."
                raise InputError(fact, "Wait until it is written in full.", code="file-damaged")
            if piece:
                yield self._firsts[cut.number], piece

    def _settled(self, pieces: Iterator[tuple[int, Any]]) -> Iterator[tuple[int, Raw]]:
        outline = self.outline
        for first, piece in pieces:
            if isinstance(outline, Table):
                for column, whole in zip(piece.with_index(), outline.with_index(), strict=True):
                    column.take_meaning(whole)
                yield first, piece
            else:
                rows = piece.rows.with_width(outline.rows.width)
                labels = None if outline.labels is None else piece.labels
                yield first, replace(outline, rows=rows, labels=labels)

    def _examples(self) -> dict[tuple[int, str], Example]:
        """This process's first cell with each mark, in each column."""
        found: dict[tuple[int, str], Example] = {}
        for first, piece in self._pieces():
            for at, column in enumerate(piece.with_index()):
                for mark in column.marks:
                    if (at, mark) not in found and (example := column.first_with(mark)):
                        found[at, mark] = example._replace(row=first + example.row)
        return found

    def _censuses(self, places: list[int], most: int) -> dict[int, Census]:
        found: dict[int, Census] = {at: {} for at in places}
        with phase("loading", f"reading the text in {self._plan.path.name}", self._rows) as task:
            for _, piece in self._pieces():
                task.done += len(piece)
                for at, census in found.items():
                    # A copy, so that the piece is not left holding each distinct cell.
                    own = replace(piece.with_index()[at]).census()
                    found[at] = abridged([census, own], most)
        return found


def read_plan(plan: Plan) -> Raw:
    """The whole file, in this process."""
    require_room(plan.path, plan.memory)
    return Share(plan).whole()


def _outline(parts: Sequence[Any]) -> Raw:
    if isinstance(parts[0], Table):
        return parts[0].outline(*parts[1:])
    rows = Rows.from_matrix(np.empty((0, 1))).with_width(max(x.rows.width for x in parts))
    labels = None if parts[0].labels is None else parts[0].labels[:0].copy()
    outline: Dataset = replace(parts[0], rows=rows, labels=labels)
    return outline


def _in_threads(work: Callable[[Cut], Any], cuts: Iterable[Cut]) -> Iterator[Any]:
    """Like `map`. Unlike an executor's, it takes only a few items ahead."""
    with ThreadPoolExecutor(_THREADS) as pool:
        jobs: deque[Future[Any]] = deque()
        for cut in cuts:
            jobs.append(pool.submit(work, cut))
            if len(jobs) > 2 * _THREADS:
                yield jobs.popleft().result()
        yield from (job.result() for job in jobs)
