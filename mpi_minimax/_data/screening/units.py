"""Signs that a site writes a column of numbers in another unit, or with other codes."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..._core.arrays import Floats
from ..._core.errors import listed
from .gap_codes import RARE

_ENOUGH_ROWS = 20
_FEW_VALUES = 10
_MISSED = 10  # rows that one site should have with a value, were it like the other
_SURE = 6  # standard errors


class Moments(NamedTuple):
    rows: int
    mean: float
    deviation: float


class Profile(NamedTuple):
    """All that one site tells of one column of numbers."""

    plain: Moments
    logs: Moments  # of the sizes that are not zero, which a unit shifts however long the tail
    codes: dict[float, int]  # of a column with few values: those that are not rare, and their rows


Sites = Sequence[tuple[str, Profile]]


def profiles(cells: Floats) -> list[Profile]:
    """Of each column, with NaN for a gap."""
    plain, logs = _moments(cells), _moments(np.log(np.where(cells == 0, np.nan, np.abs(cells))))
    few = (np.diff(np.sort(cells, axis=0), axis=0) > 0).sum(axis=0) < _FEW_VALUES
    codes = [_common(cells[:, at]) if few[at] and x.rows else {} for at, x in enumerate(plain)]
    return list(map(Profile, plain, logs, codes))


def unlike(name: str, sites: Sites) -> list[str]:
    varied = [(site, own) for site, own in sites if 0 < own.plain.deviation < np.inf]
    if len(varied) < 2:
        return []
    return list(_recoded(name, varied)) or list(_shifted(name, varied) or _scaled(name, varied))


def _moments(cells: Floats) -> list[Moments]:
    rows = (~np.isnan(cells)).sum(axis=0)
    rows[rows < _ENOUGH_ROWS] = 0
    divisors = np.where(rows, rows, np.nan)
    with np.errstate(over="ignore", invalid="ignore"):
        means = np.nansum(cells, axis=0) / divisors
        deviations = np.sqrt(np.nansum((cells - means) ** 2, axis=0) / divisors)
    return list(map(Moments, rows.tolist(), means.tolist(), deviations.tolist()))


def _common(column: Floats) -> dict[float, int]:
    values, counts = np.unique(column[~np.isnan(column)], return_counts=True)
    return dict(zip(values[counts >= RARE].tolist(), counts[counts >= RARE].tolist(), strict=True))


def _recoded(name: str, sites: Sites) -> Iterator[str]:
    coded = [(site, own) for site, own in sites if len(own.codes) > 1]
    users = Counter(tuple(own.codes) for _, own in coded)

    def rank(pair: tuple[str, Profile]) -> tuple[int, bool, int]:
        return users[tuple(pair[1].codes)], tuple(pair[1].codes) == (0, 1), pair[1].plain.rows

    def values(own: Profile) -> str:
        codes = tuple(own.codes)
        return "0, 1 (or no, yes)" if codes == (0, 1) else listed([f"{x:g}" for x in codes])

    if not coded:
        return
    model, usual = max(coded, key=rank)
    if odd := [(site, own) for site, own in coded if _lacks(own, usual) and _lacks(usual, own)]:
        yield (
            f"the column {name} holds {values(odd[0][1])} at {listed([site for site, _ in odd])}, "
            f"but {values(usual)} at {model}. Code it alike at all sites."
        )


def _lacks(own: Profile, other: Profile) -> bool:
    rows = min(own.plain.rows, other.plain.rows)
    absent = sum(count for value, count in other.codes.items() if value not in own.codes)
    return absent / other.plain.rows * rows >= _MISSED


def _shifted(name: str, sites: Sites) -> list[str]:
    # The lower median is one site's own, so that two sites are compared with each other.
    moments = [(own.plain.mean, own.plain.deviation) for _, own in sites]
    mean, deviation = np.quantile(moments, 0.5, axis=0, method="lower")
    notes = []
    for site, (own, *_) in sites:
        ratio = max(own.deviation / deviation, deviation / own.deviation)
        away = abs(own.mean - mean) / min(deviation, own.deviation)
        if away > 6 and (ratio > 1.5 or away > 20):
            notes.append(
                f"the column {name} averages {own.mean:.4g} at {site}, but {mean:.4g} "
                "elsewhere. Check that all sites use the same unit."
            )
    return notes


def _scaled(name: str, sites: Sites) -> Iterator[str]:
    known = [(site, own) for site, own in sites if own.logs.rows]
    if not known:
        return
    usual = sorted((own for _, own in known), key=lambda x: x.logs.mean)[(len(known) - 1) // 2]
    for site, own in known:
        shift = own.logs.mean - usual.logs.mean
        spread = max(own.logs.deviation, usual.logs.deviation)
        error = spread * np.sqrt(1 / own.logs.rows + 1 / usual.logs.rows)
        # Sites' people differ too, so a small factor must part the values more clearly.
        large = abs(shift) > min(max(np.log(5), spread), max(np.log(2), 3 * spread))
        stretch = np.log(own.plain.deviation / usual.plain.deviation)
        if large and abs(shift) > _SURE * error and stretch / shift > 0.4:
            yield (
                f"the column {name} is typically {np.exp(shift):.2g} times as large at {site} as "
                "elsewhere. Check that all sites use the same unit."
            )
