"""Numbers as people and spreadsheets write them."""

import re

_NUMERAL = re.compile(r"[-+−]?(?:\d*[.,]\d+|\d+\.?)(?:[eE][-+]?\d+)?|[-+]?\d+/\d+", re.ASCII)
_GROUPED = re.compile(r"[-+−]?[1-9]\d{0,2}[.,]\d{3}")
_MISSING = re.compile(r"|na|n/a|[-+]?nan|null|[-+]?inf(?:inity)?|[-–—?.]|#n/a|#[a-z/0]+[!?]|<na>")


def is_numeral(cell: str) -> bool:
    return len(cell) < 400 and _NUMERAL.fullmatch(cell) is not None


def is_missing(cell: str) -> bool:
    """Whether a cell is empty, or marks a value that is absent or not finite."""
    return _MISSING.fullmatch(cell.lower()) is not None


def may_group_thousands(numeral: str) -> bool:
    """Whether the mark could be a thousands separator, as in 1,234 but not in 0,234 or 1,23."""
    return _GROUPED.fullmatch(numeral) is not None


def value_of(numeral: str) -> float:
    """Correctly rounded, with a comma or a point as the decimal mark."""
    return float(numeral.replace(",", ".").replace("−", "-"))
