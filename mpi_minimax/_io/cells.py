"""Numbers, gaps and dates as people and spreadsheets write them."""

import math
import re
import time
import unicodedata
import warnings
from collections.abc import Iterable

import numpy as np

from .._core.arrays import Array

_SPREADSHEET_ERRORS = "#n/a #div/0! #value! #ref! #name? #num! #null! #spill! #calc!"
GAPS = frozenset(rf" na n/a nan nat null <na> <null> \n - – — ? . {_SPREADSHEET_ERRORS}".split(" "))
FLAGS = ("false", "true")

_NUMERAL = re.compile(r"[-+−]?(?:\d*[.,]\d+|\d+\.?)(?:[eE][-+]?\d+)?", re.ASCII)
# The mark may group thousands in 1,234, but not in 0,234 or 1,23.
_GROUPED = re.compile(r"[-+−]?[1-9]\d{0,2}[.,]\d{3}")
_THOUSANDS = re.compile(r"[-+−]?[1-9]\d{0,2}(?:,\d{3})+(?:\.\d+)?")
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_LAST_CENTURY = 70  # and later years of two digits
_DATE = re.compile(
    r"(?:\d{4}(?P<iso>[-/.])\d\d?(?P=iso)\d\d?"
    r"|(?P<first>\d\d?)(?P<mark>[-/.])(?P<second>\d\d?)(?P=mark)"
    r"(?:\d{4}|(?<!\.\d\.)(?P<year>\d\d))"
    rf"|\d\d?[- ]?{_MONTH}[- ]?(?:\d{{4}}|(?P<year_by_name>\d\d))|{_MONTH} \d\d?,? \d{{4}})"
    r"(?:[T ]+\d\d?:\d\d[\d:.]* ?(?:[ap]m|z|utc|[-+][\d:]+)?)?",
    re.IGNORECASE | re.ASCII,
)


def is_numeral(cell: str) -> bool:
    return len(cell) < 400 and _NUMERAL.fullmatch(cell) is not None


def is_number(cell: str) -> bool:
    return is_numeral(cell) or cell.lower().lstrip("+-") in (*FLAGS, "inf", "infinity")


def is_value(cell: str) -> bool:
    """Whether a cell is a numeral or a fraction, and so is no name."""
    return all(map(is_numeral, cell.split("/", 1)))


def is_missing(cell: str) -> bool:
    return cell.lower() in GAPS


def loosely(name: str) -> str:
    """The same for names that differ in case, spaces, underscores and how accents are coded."""
    return re.sub(r"[\s_']", "", unicodedata.normalize("NFC", name).casefold())


def is_decimal(mark: str, numerals: Iterable[str]) -> bool:
    """Whether any of them shows that the mark does not group thousands."""
    return any(mark in numeral and not _GROUPED.fullmatch(numeral) for numeral in numerals)


def value_of(numeral: str) -> float:
    """Correctly rounded, with a comma or a point as the decimal mark."""
    return float(numeral.replace(",", ".").replace("−", "-"))


def number_in(cell: str) -> float:
    """Of a numeral, a flag, an infinity or a gap. Anything else is a `ValueError`."""
    if (plain := cell.lower()) in GAPS or plain in FLAGS:
        return FLAGS.index(plain) if plain in FLAGS else math.nan
    if "_" in cell or not cell.replace("−", "").isascii():  # which `float` would take
        raise ValueError(cell)
    return value_of(cell)


def ungrouped(cells: list[str]) -> list[str] | None:
    """Without commas, if some have them and all those are like 1,234,567.5."""
    marked = [cell for cell in cells if "," in cell]
    if marked and all(map(_THOUSANDS.fullmatch, marked)):
        return [cell.replace(",", "") for cell in cells]
    return None


def is_date(cell: str) -> bool:
    return _DATE.fullmatch(cell) is not None


def date_form(cell: str) -> object:
    """The same for cells that say the same of the order of day and month, and of the century."""
    if not is_date(cell):
        return None
    order = [(a > 12, b > 12, a == b, mark) for a, b, mark in _days_and_months([cell]).values()]
    return (*order, century_in_doubt([cell]))


def order_in_doubt(cells: list[str]) -> int | None:
    """A cell like 01/02/2024, unless the others show which of the two is the day."""
    pairs = _days_and_months(cells)
    if any(map(_is_day_first, pairs.values())) != any(b > 12 for _, b, _ in pairs.values()):
        return None
    return next((place for place, (a, b, _) in pairs.items() if a != b), None)


def century_in_doubt(cells: list[str]) -> int | None:
    """A cell like 25/04/60, which may be a birthday or a due date.

    The clock only lifts this doubt as years pass. It has no part in the value of a date.
    """
    return year_in_doubt(_short_year(_DATE.fullmatch(cell))[1] for cell in cells)


def year_in_doubt(years: Iterable[int]) -> int | None:
    """The place of such a year, among years of two digits."""
    now = time.gmtime().tm_year - 2000
    return next((n for n, year in enumerate(years) if now < year < _LAST_CENTURY), None)


def orders_shown(cells: list[str]) -> set[bool]:
    """True if a cell must have its day first, False if its month. Points always have the day."""
    pairs = _days_and_months(cells).values()
    return {a > 12 for a, b, mark in pairs if mark != "." and max(a, b) > 12}


def parse_dates(cells: list[str]) -> Array:
    """With NaT for what is no date."""
    import pandas as pd

    pairs = _days_and_months(cells)
    day_first = any(map(_is_day_first, pairs.values()))
    text = pd.Series(list(map(_with_century, cells)), dtype=object)
    dates = np.full(len(cells), "NaT", "datetime64[s]")
    # One format for all is fast. Only the cells that it leaves are taken one by one.
    for format in (None, "mixed"):
        for ordered in (True, False):
            left = np.isnat(dates) & (np.isin(np.arange(len(cells)), list(pairs)) == ordered)
            with warnings.catch_warnings(action="ignore"):
                found = pd.to_datetime(
                    text[left], "coerce", dayfirst=day_first and ordered, utc=True, format=format
                )
            dates[left] = found.dt.tz_localize(None).to_numpy("datetime64[s]")
    return dates


def _short_year(date: re.Match[str] | None) -> tuple[int, int]:
    """Where a year of two digits starts, and its value, or -1 for both."""
    start = max(date.start("year"), date.start("year_by_name")) if date else -1
    return (start, int(date.string[start : start + 2])) if date and start >= 0 else (-1, -1)


def _with_century(cell: str) -> str | None:
    """None for what is no date. pandas would choose a century by the clock."""
    start, year = _short_year(date := _DATE.fullmatch(cell))
    if start < 0:
        return cell if date else None
    return cell[:start] + ("19" if year >= _LAST_CENTURY else "20") + cell[start:]


def _days_and_months(cells: list[str]) -> dict[int, tuple[int, int, str]]:
    matches = enumerate(map(_DATE.fullmatch, cells))
    return {
        n: (int(m["first"]), int(m["second"]), m["mark"]) for n, m in matches if m and m["mark"]
    }


def _is_day_first(pair: tuple[int, int, str]) -> bool:
    first, second, mark = pair
    return first > 12 or (mark == "." and second <= 12)
