"""Values such as -999 that stand for a gap, and would be taken for measurements."""

from collections.abc import Iterator, Sequence

import numpy as np

from ..._core.arrays import Array, Floats
from ..._core.errors import listed

RARE = 3  # a value or category in fewer of a site's training rows is not named to the other ranks
_NINES = [10.0**digits - 1 for digits in range(1, 10)]
_USUAL = [
    *_NINES,
    *(nines - less for nines in _NINES[1:] for less in (1, 2)),
    *(nines // 9 * digit for nines in _NINES[1:] for digit in (7, 8)),
    *(99.9, 99.99, 999.9, 999.99, 9999.9),
]
_CODES = np.array([-1, *_USUAL, *np.negative(_USUAL)])
_ENOUGH_ROWS, _ENOUGH_VALUES = 20, 10
_FAR = 10  # times the range of the other values


def is_usual_code(values: Floats) -> Array:
    return np.isin(values, _CODES)


def gap_codes(cells: Floats, measured: Array) -> dict[int, list[float]]:
    """One site's codes in each of the `measured` columns. NaN is one that is too rare to name."""
    ordered = np.sort(cells, axis=0)
    steps = np.nan_to_num(np.diff(ordered, axis=0))
    jumps = steps.max(axis=0, initial=0) * 4 > steps.sum(axis=0)
    possible = measured & ((steps > 0).sum(axis=0) > 1) & (jumps | is_usual_code(ordered[0]))
    found = {at: list(_codes(ordered[:, at])) for at in np.flatnonzero(possible).tolist()}
    return {at: codes for at, codes in found.items() if codes}


def coded_gaps(
    names: Sequence[str], dates: Array, sites: Sequence[str], told: Sequence[dict[int, list[float]]]
) -> Iterator[str]:
    found = []
    for at in sorted({at for own in told for at in own}):
        codes = sorted({code for own in told for code in own.get(at, ()) if not np.isnan(code)})
        values = listed([shown(code, dates[at], 10) for code in codes]) or "a value like 999"
        where = [site for site, own in zip(sites, told, strict=True) if at in own]
        found.append(f"{values} in {names[at]}" + f" (at {listed(where, 3)})" * (len(sites) > 1))
    if found:
        yield (
            f"far from the column's other values, and so like a code for a gap: {listed(found)}. "
            "It is taken as it is written, so leave those cells empty if they are gaps."
        )


def shown(value: float, is_date: bool, digits: int = 4) -> str:
    return str(np.datetime64(int(value), "D")) if is_date else f"{value:.{digits}g}"


def _codes(column: Floats) -> Iterator[float]:
    values, counts = np.unique(column[~np.isnan(column)], return_counts=True)
    usual = is_usual_code(values)
    for at in sorted({0, len(values) - 1, *np.flatnonzero(usual).tolist()}):
        others = ~usual & (values != values[at])
        if others.sum() < 2 or counts[others].sum() < _ENOUGH_ROWS:
            continue
        value, (low, high), varied = values[at], values[others][[0, -1]], others.sum()
        away = max(low - value, value - high) / (high - low)
        if counts[at] < RARE:
            if usual[at] and away > _FAR and varied >= _ENOUGH_VALUES:
                yield np.nan
        elif varied < _ENOUGH_VALUES:
            if usual[at] and away > 2:
                yield float(value)
        elif away > _FAR or (usual[at] and (away > 1 or value < 0 < low)):
            yield float(value)
