"""The one table writer: text, CSV, Markdown or LaTeX. In each, users' text stays text."""

import csv
import io
import math
import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from .._core.arrays import Array, Floats
from .metrics import title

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
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?")


class Spread(NamedTuple):
    """Over seeds. Either is NaN if any seed has no value."""

    mean: float
    std: float  # the sample standard deviation, which one seed does not have

    @classmethod
    def of(cls, values: Floats) -> Self:
        with np.errstate(all="ignore"):
            std = values.std(ddof=1) if len(values) > 1 else math.nan
            return cls(float(values.mean()), float(std))


class Interval(NamedTuple):
    """An estimate and its 95% bounds. What is not known is NaN."""

    mean: float = math.nan
    low: float = math.nan
    high: float = math.nan


Cell = str | int | float | Spread | Interval


class Tabular(NamedTuple):
    """Columns by their names. Long ones are arrays."""

    columns: Mapping[str, Sequence[Cell] | Array]
    bold: Collection[tuple[int, str]] = ()  # cells, by their row's number and their column's name

    @classmethod
    def of(cls, rows: Sequence[Mapping[str, Cell]], bold: Collection[tuple[int, str]] = ()) -> Self:
        return cls({name: [row[name] for row in rows] for name in rows[0]}, bold)

    def without(self, names: Collection[str]) -> Self:
        kept = {name: cells for name, cells in self.columns.items() if name not in names}
        return self._replace(columns=kept)


def as_text(table: Tabular) -> str:
    return "".join("  ".join(row).rstrip() + "\n" for row in _aligned(table, _Notation()))


def as_markdown(table: Tabular) -> str:
    notation = _Notation(_markdown_text, bold_number="**%s**", bold_text="**%s**")
    header, *rows = _aligned(table, notation)
    rule = ["-" * len(cell) for cell in header]
    return "".join(f"| {' | '.join(row)} |\n" for row in (header, rule, *rows))


def as_latex(table: Tabular) -> str:
    """A bare tabular, which needs no package. Columns that tell nothing apart become comments."""
    routine = {
        name: f"% {name} in every row: {cells[0]}"
        for name, cells in table.columns.items()
        if (name == "seeds" and len(set(cells)) == 1 and isinstance(cells[0], int))
        or (name == "status" and set(cells) == {"finished"})
    }
    table = table.without(routine)
    notation = _Notation(
        _latex_text, "--", r"\pm", r"%s \times 10^{%d}", "$%s$", r"$\mathbf{%s}$", r"\textbf{%s}"
    )
    header, *rows = (
        " & ".join(row).replace(" [", r"\ [") + r" \\"
        for row in _aligned(table, notation, _heading)
    )
    sides = "".join("l" if isinstance(cells[0], str) else "r" for cells in table.columns.values())
    lines = [rf"\begin{{tabular}}{{{sides}}}", r"\hline", header, r"\hline", *rows, r"\hline"]
    return "\n".join([*routine.values(), *lines, r"\end{tabular}", ""])


def as_csv(table: Tabular, delimiter: str = ",", with_header: bool = True) -> str:
    """At full precision, with a column for each part of a spread or an interval."""
    columns = [part for column in table.columns.items() for part in _parts(*column)]
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter, lineterminator="\n")
    if with_header:
        writer.writerow(_csv_text(name) for name, _ in columns)
    writer.writerows(zip(*(map(_csv_field, cells) for _, cells in columns), strict=True))
    return text.getvalue()


FORMATS: dict[str, Callable[[Tabular], str]] = {
    "text": as_text,
    "csv": as_csv,
    "markdown": as_markdown,
    "latex": as_latex,
}


def value_text(value: Any) -> str:
    """A key's value, as short as a user would type it."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    return "" if value is None else str(value)


def printable(text: str) -> str:
    if text.isprintable():
        return text
    return "".join(sign if sign.isprintable() else repr(sign)[1:-1] for sign in text)


class _Notation(NamedTuple):
    escape: Callable[[str], str] = str
    missing: str = "-"
    plus_minus: str = "±"
    # Templates for `%`.
    power: str = "%se%d"
    number: str = "%s"
    bold_number: str = "%s"
    bold_text: str = "%s"

    def write(self, cell: Cell, bold: bool = False) -> str:
        if isinstance(cell, str | int):
            return (self.bold_text if bold else "%s") % self.escape(printable(str(cell)))
        values = Spread(cell, math.nan) if isinstance(cell, float) else cell
        if not math.isfinite(values.mean):
            return self.missing
        if isinstance(values, Interval) and _is_lopsided(values):
            digits = "{} [{}, {}]".format(*map(self._two_digits, values))
        else:
            digits, power = _rounded(values)
            if power:
                digits = self.power % (f"({digits})" if " " in digits else digits, power)
        return (self.bold_number if bold else self.number) % digits.replace("±", self.plus_minus)

    def _two_digits(self, value: float) -> str:
        digits, _, power = f"{value:.2g}".partition("e")
        return self.power % (digits, int(power)) if power else digits


def _is_lopsided(interval: Interval) -> bool:
    """As that of a ratio is, whose ends may lie too many decades apart to share their digits."""
    mean, low, high = interval
    return 0 <= low < mean < high / 10


def _rounded(values: Spread | Interval) -> tuple[str, int]:
    """The digits and a power of ten. Two digits of the uncertainty set those of the mean."""
    mean = values.mean
    deviation = values.std if isinstance(values, Spread) else mean - values.low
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


def _aligned(
    table: Tabular, notation: _Notation, heading: Callable[[str], str] = str
) -> Iterable[tuple[str, ...]]:
    """The header and then the rows, with each cell as wide as its column."""
    columns = []
    for name, cells in table.columns.items():
        texts = [notation.write(heading(name))]
        texts += [notation.write(cell, (at, name) in table.bold) for at, cell in enumerate(cells)]
        width = max(map(len, texts))
        columns.append([text.ljust(width) for text in texts])
    return zip(*columns, strict=True)


def _heading(name: str) -> str:
    """A column's name as a paper would print it."""
    words = title(name.removesuffix("_to_target").replace(".", "_"))
    if name.endswith("_to_target"):
        words += " to target"
    return words[:1].upper() + words[1:]


def _latex_text(text: str) -> str:
    return "".join(map(_latex_sign, unicodedata.normalize("NFC", text))).replace("--", "-{}-")


def _latex_sign(sign: str) -> str:
    if sign in _SIGNS or sign.isascii():
        return _SIGNS.get(sign, sign)
    letter, *marks = list(unicodedata.normalize("NFD", sign))
    if letter.isascii() and letter.isalpha() and len(marks) == 1 and marks[0] in _ACCENTS:
        return f"\\{_ACCENTS[marks[0]]}{{{letter}}}"
    return f"(U+{ord(sign):04X})"  # the default fonts lack it


def _markdown_text(text: str) -> str:
    # An underscore between letters or digits means nothing to Markdown.
    return re.sub(r"[\\`*\[\]<>|~&$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", text)


def _parts(name: str, cells: Sequence[Any] | Array) -> Iterator[tuple[str, Sequence[Any]]]:
    if isinstance(cells, np.ndarray):
        yield name, cells.tolist()
    elif isinstance(cells[0], Spread | Interval):
        for field in cells[0]._fields:
            yield f"{name}_{field}", [getattr(cell, field) for cell in cells]
    else:
        yield name, cells


def _csv_field(value: str | float) -> str | float:
    if isinstance(value, str):
        return _csv_text(value)
    return "" if math.isnan(value) else value


def _csv_text(text: str) -> str:
    """A spreadsheet would run what starts like a formula."""
    text = printable(text)
    risky = text.lstrip().startswith(("=", "+", "-", "@")) and not _NUMBER.fullmatch(text)
    return f"'{text}" if risky else text
