"""A table as text, CSV, Markdown or LaTeX. In each, users' text stays text."""

import csv
import io
import math
import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._core.arrays import Array, Floats
from .metrics import title


class Spread(NamedTuple):
    """Over seeds. Either is NaN if any seed has no value."""

    mean: float
    deviation: float  # the sample standard deviation, which one seed does not have

    @classmethod
    def of(cls, values: Floats) -> "Spread":
        with np.errstate(all="ignore"):
            deviation = values.std(ddof=1) if len(values) > 1 else math.nan
            return cls(float(values.mean()), float(deviation))


class Interval(NamedTuple):
    mean: float
    low: float
    high: float


Cell = str | int | float | Spread | Interval


class Table(NamedTuple):
    header: list[str]
    rows: list[list[Cell]]
    bold: Collection[tuple[int, str]] = ()  # cells, by their row's number and their column's name

    def only(self, names: Collection[str]) -> "Table":
        kept = [at for at, name in enumerate(self.header) if name in names]
        rows = [[row[at] for at in kept] for row in self.rows]
        return Table([self.header[at] for at in kept], rows, self.bold)


_GREEK = (
    r"\alpha \beta \gamma \delta \varepsilon \zeta \eta \theta \iota \kappa \lambda \mu \nu \xi o "
    r"\pi \rho \varsigma \sigma \tau \upsilon \varphi \chi \psi \omega"
)
_CAPITALS = r"\Gamma \Delta \Theta \Lambda \Xi \Pi \Sigma \Upsilon \Phi \Psi \Omega"
_MATH = {
    **dict(zip(map(chr, range(0x3B1, 0x3CA)), _GREEK.split(), strict=True)),
    **dict(zip("ΓΔΘΛΞΠΣΥΦΨΩ", _CAPITALS.split(), strict=True)),
    **{"\N{MICRO SIGN}": r"\mu", "\N{MULTIPLICATION SIGN}": r"\times", "\N{MINUS SIGN}": "-"},
    **{"±": r"\pm", "≤": r"\leq", "≥": r"\geq", "√": r"\surd", "∞": r"\infty"},
}
_SIGNS = {
    **{sign: f"\\{sign}" for sign in "&%$#_{}"},
    **{sign: f"${command}$" for sign, command in _MATH.items()},
    **{sign: sign for sign in "ßæÆøØœŒłŁ\N{EN DASH}\N{EM DASH}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    # After a row's closing \\, these would be read as its arguments.
    "[": "{[}",
    "*": "{*}",
}
# Combining marks, and the accents that the default fonts have for them.
_MARKS = "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327"
_ACCENTS = dict(zip(_MARKS, "`'^~=u.\"rHvc", strict=True))


def latex_text(text: str) -> str:
    return "".join(map(_sign, unicodedata.normalize("NFC", text))).replace("--", "-{}-")


def _sign(sign: str) -> str:
    if sign in _SIGNS or sign.isascii():
        return _SIGNS.get(sign, sign)
    letter, *marks = list(unicodedata.normalize("NFD", sign))
    if letter.isascii() and letter.isalpha() and len(marks) == 1 and marks[0] in _ACCENTS:
        return f"\\{_ACCENTS[marks[0]]}{{{letter}}}"
    return f"(U+{ord(sign):04X})"  # the default fonts lack it


_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?")
_CSV_ENDINGS = {Spread: ("_mean", "_std"), Interval: ("_mean", "_low", "_high")}


class _Dialect(NamedTuple):
    escape: Callable[[str], str] = str
    missing: str = "-"
    plus_minus: str = "±"
    # Templates for `%`.
    power: str = "%se%d"
    number: str = "%s"
    bold_number: str = "%s"
    bold_text: str = "%s"

    def write(self, cell: Cell, bold: bool) -> str:
        if isinstance(cell, str | int):
            return (self.bold_text if bold else "%s") % self.escape(printable(str(cell)))
        values = Spread(cell, math.nan) if isinstance(cell, float) else cell
        if not math.isfinite(values.mean):
            return self.missing
        digits, power = rounded(values)
        if power:
            digits = self.power % (f"({digits})" if " " in digits else digits, power)
        return (self.bold_number if bold else self.number) % digits.replace("±", self.plus_minus)


def printable(text: str) -> str:
    return "".join(sign if sign.isprintable() else repr(sign)[1:-1] for sign in text)


def heading(name: str) -> str:
    """A column's name as a paper would print it."""
    stem = name.removesuffix("_to_target")
    words = title(stem.replace(".", "_")) + " to target" * (stem != name)
    return words[:1].upper() + words[1:]


def as_text(table: Table) -> str:
    return "".join("  ".join(row).rstrip() + "\n" for row in _aligned(table, _Dialect()))


def as_markdown(table: Table, name: Callable[[str], str] = str) -> str:
    dialect = _Dialect(_markdown_text, bold_number="**%s**", bold_text="**%s**")
    header, *rows = _aligned(table, dialect, name)
    rule = ["-" * len(cell) for cell in header]
    return "".join(f"| {' | '.join(row)} |\n" for row in (header, rule, *rows))


def as_latex(table: Table) -> str:
    """A bare tabular, which needs no package."""
    table, said_once = _without_routine(table)
    dialect = _Dialect(
        latex_text, "--", r"\pm", r"%s \times 10^{%d}", "$%s$", r"$\mathbf{%s}$", r"\textbf{%s}"
    )
    header, *rows = (
        " & ".join(row).replace(" [", r"\ [") + r" \\" for row in _aligned(table, dialect, heading)
    )
    columns = "".join("l" if isinstance(cell, str) else "r" for cell in table.rows[0])
    lines = [rf"\begin{{tabular}}{{{columns}}}", r"\hline", header, r"\hline", *rows, r"\hline"]
    return "\n".join([*said_once, *lines, r"\end{tabular}", ""])


def as_csv(table: Table) -> str:
    """At full precision, with a column for each part of a spread or an interval."""
    header: list[Cell] = [
        name + ending
        for name, cell in zip(table.header, table.rows[0], strict=True)
        for ending in _CSV_ENDINGS.get(type(cell), ("",))
    ]
    return "".join(map(_csv_line, [header, *table.rows]))


def columns_as_csv(columns: Mapping[str, Any], delimiter: str = ",") -> str:
    """Arrays of numbers or of text, by name. NaN is an empty cell."""
    cells = (
        [repr(cell) if cell == cell else "" for cell in values.tolist()]
        if values.dtype.kind in "fi"
        else map(_csv_text, values)
        for values in columns.values()
    )
    text = io.StringIO()
    rows = map(_csv_text, columns), *zip(*cells, strict=True)
    csv.writer(text, delimiter=delimiter, lineterminator="\n").writerows(rows)
    return text.getvalue()


def csv_in_parts(
    header: Sequence[str], blocks: Iterable[tuple[Sequence[Cell], Sequence[Array]]]
) -> Iterator[str]:
    """For more rows than memory should hold. A block is some leading cells, then numbers."""
    yield _csv_line(header)
    for leading, columns in blocks:
        start = _csv_line(leading).removesuffix("\n")
        rows = zip(*(map(repr, column.tolist()) for column in columns), strict=True)
        yield "".join(f"{start},{','.join(row).replace('nan', '')}\n" for row in rows)


FORMATS: dict[str, Callable[[Table], str]] = {
    "text": as_text,
    "csv": as_csv,
    "markdown": as_markdown,
    "latex": as_latex,
}


def rounded(values: Spread | Interval) -> tuple[str, int]:
    """The digits and a power of ten. Two digits of the uncertainty set those of the mean."""
    mean = values.mean
    deviation = values.deviation if isinstance(values, Spread) else mean - values.low
    size = max(abs(mean), deviation if math.isfinite(deviation) else 0)
    magnitude = math.floor(math.log10(size)) if size > 1e-300 else 0
    least = -3 if isinstance(values, Spread) else -6  # a difference reads best in its terms' units
    power = 0 if least < magnitude < 7 else magnitude
    places = 3 - magnitude
    if 0 < deviation < math.inf:
        places = min(1 - math.floor(math.log10(deviation)), places + 2)
    elif not power and round(mean, 300).is_integer():
        places = 0
    parts = [
        f"{part / 10.0**power:.{max(0, places + power)}f}" for part in values if math.isfinite(part)
    ]
    if isinstance(values, Spread):
        return " ± ".join(parts), power
    return "{} [{}, {}]".format(*parts) if len(parts) == 3 and deviation else parts[0], power


def _without_routine(table: Table) -> tuple[Table, list[str]]:
    """A page is narrow, so columns that tell nothing apart become comments. Trouble stays."""
    routine = {
        name: f"% {name} in every row: {cells[0]}"
        for name, cells in zip(table.header, zip(*table.rows, strict=True), strict=True)
        if (name == "seeds" and len(set(cells)) == 1 and isinstance(cells[0], int))
        or (name == "status" and set(cells) == {"finished"})
    }
    return table.only(set(table.header) - set(routine)), list(routine.values())


def _aligned(table: Table, dialect: _Dialect, name: Callable[[str], str] = str) -> list[list[str]]:
    rows = [[dialect.write(name(column), bold=False) for column in table.header]]
    for number, row in enumerate(table.rows):
        cells = zip(table.header, row, strict=True)
        rows.append([dialect.write(cell, (number, column) in table.bold) for column, cell in cells])
    widths = [max(map(len, cells)) for cells in zip(*rows, strict=True)]
    return [[cell.ljust(width) for cell, width in zip(row, widths, strict=True)] for row in rows]


def _markdown_text(text: str) -> str:
    # An underscore between letters or digits means nothing to Markdown.
    return re.sub(r"[\\`*\[\]<>|~&$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", text)


def _csv_line(cells: Iterable[Cell]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerow(
        field for cell in cells for field in _fields(cell)
    )
    return text.getvalue()


def _fields(cell: Cell) -> Iterator[str | int | float]:
    values: Sequence[str | int | float] = cell if isinstance(cell, tuple) else [cell]
    for value in values:
        if isinstance(value, str):
            yield _csv_text(value)
        else:
            yield "" if math.isnan(value) else value


def _csv_text(text: str) -> str:
    """A spreadsheet would run what starts like a formula."""
    text = printable(text)
    risky = text.lstrip().startswith(("=", "+", "-", "@")) and not _NUMBER.fullmatch(text)
    return f"'{text}" if risky else text
