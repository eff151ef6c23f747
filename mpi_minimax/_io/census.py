"""A column's distinct cells with their counts, from which its kind follows.

For a file in pieces the census is abridged. It keeps the smallest cells of each form, and a form is
all that any judgement asks of a cell, so that the whole file's judgements can still be made.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Literal, NamedTuple

from .cells import date_form, is_date, is_number, is_numeral, ungrouped

Kind = Literal["number", "text", "date"]
Census = dict[str, int]  # in the order of the cells, and without gaps

# Numbers with thousands separators, a currency, or an accountant's minus.
_AMOUNT = r"(?:\d{1,3}(?:[,.' \xa0\u202f]\d{3})+|\d+)(?:[.,]\d+)?"
_DRESSED = re.compile(rf"[-+−(]?[$€£¥]?\s?-?{_AMOUNT}\s?[$€£¥]?[-)]?")
# A few values with a unit, like doses, may well be categories.
_WITH_UNIT = re.compile(rf"[-+−]?{_AMOUNT}(?:\s?%|\s[^\d\s]{{1,5}})")
_FEW_LEVELS = 20
_STRAY_SHARE = 0.05
_FITS_TO_A_WORD = 10


class _Fit(NamedTuple):
    """How well a column fits a kind."""

    kind: Kind
    fitting: int  # distinct cells
    words: int  # the other distinct cells
    few_strays: bool  # whether those are in few rows


def kind_of(census: Census) -> Kind:
    """A few stray words do not make text of numbers or dates: they are faults to report."""
    if not census:
        return "number"
    for kind, fitting, words, few_strays in _fits(census):
        if not words or (fitting > 1 and (few_strays or fitting > _FITS_TO_A_WORD * words)):
            return kind
    return "text"


def abridged(parts: Iterable[Census], most: int) -> Census:
    """Their sum, with `most` cells of each form. The last of those takes the rows of the rest."""
    total = Counter[str]()
    for part in parts:
        total.update(part)
    if len(total) <= most:
        return dict(sorted(total.items()))
    kept, by_form = Counter[str](), defaultdict[object, list[str]](list)
    for cell in sorted(total):
        alike = by_form[_form(cell)]
        if len(alike) < most:
            alike.append(cell)
        kept[alike[-1]] += total[cell]
    return dict(kept)


def shows_kind(census: Census, most: int) -> bool:
    """Whether an abridged one does. Many numbers among many words must be counted further."""
    fits = _fits(census)
    return all(x.few_strays or min(x.fitting, _FITS_TO_A_WORD * x.words) < most for x in fits)


def _fits(census: Census) -> Iterator[_Fit]:
    forms = (_DRESSED, _WITH_UNIT) if len(census) > _FEW_LEVELS else (_DRESSED,)
    tests: dict[Kind, Callable[[str], bool]] = {
        "date": is_date,
        "number": lambda cell: is_number(cell) or any(form.fullmatch(cell) for form in forms),
    }
    allowed = max(1, _STRAY_SHARE * sum(census.values()))
    for kind, test in tests.items():
        strays = [rows for cell, rows in census.items() if not test(cell)]
        yield _Fit(kind, len(census) - len(strays), len(strays), sum(strays) <= allowed)


def _form(cell: str) -> object:
    commas = "," in cell, "," in cell and ungrouped([cell]) is None
    if is_numeral(cell):
        return commas
    dressed, with_unit = bool(_DRESSED.fullmatch(cell)), bool(_WITH_UNIT.fullmatch(cell))
    return commas, is_number(cell), dressed, with_unit, date_form(cell)
