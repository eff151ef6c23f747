"""Text in rows and cells. A `Dialect` says how it is laid out, and a `Sheet` splits it so."""

import csv
import io
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from msgspec import Struct, field
from msgspec.structs import replace

from .._core.errors import InputError
from .cells import is_missing, is_value
from .source import COMMENT_OPENER, SAMPLE_SIZE, decoded

SPACE = " "
# In a data table a label or a name may start with #, so only '# ' opens a comment there.
TABLE_COMMENT = re.compile(r'^ *#+(?: .*)?$|(?<![^\n,;|\t ])((?:"[^"]*")+)', re.MULTILINE)


class Row(NamedTuple):
    line: int
    cells: list[str]
    next_line: int = 0

    def filled(self) -> list[str]:
        return [cell for cell in self.cells if cell]

    def extent(self) -> int:
        """The number of cells up to the last filled one."""
        return max(column for column, cell in enumerate(self.cells, 1) if cell)

    def has_values(self) -> bool:
        return any(map(is_value, self.cells))


class Dialect(Struct, frozen=True):
    """All that the first rows show. With it, any run of whole lines can be parsed on its own."""

    comment: re.Pattern[str] = TABLE_COMMENT  # Its group is a quoted cell, and is kept.
    delimiter: str = ""
    margin: int = 0  # the number of empty columns left of the table
    width: int = 0
    header: Row | None = None
    first_line: int = 1  # of the rows
    header_is_comment: bool = False
    is_workbook: bool = False

    @property
    def trusts_points(self) -> bool:
        """Spreadsheets that separate cells with semicolons may group thousands with points."""
        return self.delimiter != ";"

    def place(self, line: int) -> str:
        return f"{'row' if self.is_workbook else 'line'} {line}"


class Sheet(Struct, frozen=True):
    """A file, or a run of its lines."""

    path: Path
    content: Callable[[int], Iterator[bytes]]  # in blocks of about the given size
    dialect: Dialect
    start: int = 1  # the line of the file that the content starts at
    skipped: set[str] = field(default_factory=set)  # comments met so far that are as wide as a row

    def using(self, **changes: Any) -> Self:
        return replace(self, dialect=replace(self.dialect, **changes), skipped=set())

    def blocks(self, size: int = SAMPLE_SIZE) -> Iterator[bytes]:
        """What is under the header, with comments blanked. Most blocks need no decoding."""
        comment, delimiter = self.dialect.comment, self.dialect.delimiter
        above = self.dialect.first_line - self.start
        for block in self.content(size):
            if above > 0:
                *lines, rest = decoded(block).split("\n", above)
                block = b"" if (above := above - len(lines)) else rest.encode()
            if comment != TABLE_COMMENT or (b"#" in block and COMMENT_OPENER.search(block)):
                for match in comment.finditer(text := decoded(block)):
                    if not match.lastindex and match[0].count(delimiter) + 1 >= self.dialect.width:
                        self.skipped.add(match[0])
                block = "".join(filter(None, comment.split(text))).encode()
            yield _squeezed(block) if delimiter == SPACE else block

    def split(self) -> Iterator[Row]:
        """The rows that are not empty, with cells unquoted and trimmed."""
        lines = (line for part in self.blocks() for line in io.StringIO(decoded(part)))
        reader = csv.reader(lines, delimiter=self.dialect.delimiter, skipinitialspace=True)
        line = first = max(self.start, self.dialect.first_line)
        try:
            for cells in reader:
                after = first + reader.line_num
                if after > line + 1 and _swallows_rows(cells, self.dialect.delimiter):
                    raise csv.Error("a quoted cell runs past the end of the line")
                if any(cells := list(map(str.strip, cells))):
                    yield Row(line, cells, after)
                line = after
        except csv.Error as error:
            raise self.misfit(line, f"{error}.", "Check its quotes and delimiter.") from None

    def rows(self) -> Iterator[Row]:
        """As `split`, each with the cells inside the margins."""
        margin, end = self.dialect.margin, self.dialect.margin + self.dialect.width
        for row in self.split():
            if any(row.cells[:margin]):
                fact = "the first column is filled here, but empty in the rows above."
                raise self.misfit(row.line, fact, "Give it a name, or remove it.")
            if len(row.cells) < end or any(row.cells[end:]):
                fact = f"the row ends at column {row.extent()}, but the table at column {end}."
                remedy = "Give every row the same columns, and remove notes and totals."
                raise self.misfit(row.line, fact, remedy)
            yield Row(row.line, row.cells[margin:end], row.next_line)

    def where(self, line: int, column: int | None = None) -> str:
        place = f"{self.path}, line {line}"
        return place if column is None else f"{place}, column {self.dialect.margin + column + 1}"

    def misfit(self, line: int, fact: str, remedy: str, column: int | None = None) -> InputError:
        return InputError(f"{self.where(line, column)}: {fact}", remedy, code="file-layout")


def only(block: bytes) -> Callable[[int], Iterator[bytes]]:
    """The content of a sheet that is in memory."""
    return lambda _: iter([block])


def _swallows_rows(cells: list[str], delimiter: str) -> bool:
    """Whether the further lines of a quoted cell are rows, as after an unclosed quote."""
    inner = (line.split(delimiter) for cell in cells for line in cell.split("\n")[1:])
    full = (list(map(str.strip, parts)) for parts in inner if len(parts) >= max(len(cells), 2))
    numeric = [n for n, cell in enumerate(cells) if is_value(cell)]
    if not numeric and delimiter == SPACE:  # Any line of prose splits into enough words.
        numeric = [0]
    return any(all(is_value(row[n]) or is_missing(row[n]) for n in numeric) for row in full)


def _squeezed(block: bytes) -> bytes:
    blank = np.frombuffer(block.replace(b"\r", b""), np.uint8) <= ord(SPACE)
    if block.isascii() and not (b"\t" in block or any(blank[:1]) or (blank[1:] & blank[:-1]).any()):
        return block
    return "\n".join(" ".join(line.split()) for line in decoded(block).split("\n")).encode()
