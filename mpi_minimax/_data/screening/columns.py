"""Looking at a sample of each site's training rows, and putting the findings together."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..._core.arrays import Array, Floats, Integers
from ..._core.errors import listed
from ..._io.rows import Rows
from ..._parallel.world import World
from ..encoder import Encoder
from ..parts import Part
from .gap_codes import coded_gaps, gap_codes
from .leaks import contests, leaks
from .units import Profile, profiles, unlike

# Samples keep the cost of a large table near that of a small one.
_CELLS, _MOST_ROWS, _LEAST_ROWS = 2**19, 10_000, 100
_MOST_OF_A_CLASS = 500
_WIDEST_MATRIX = 1000
_ROWS_A_FEATURE = 50  # past which more rows gain little


class _Layout(NamedTuple):
    """The columns as the user knows them."""

    names: list[str]
    kinds: Array
    owners: Integers  # of the encoded columns


class _Findings(NamedTuple):
    """All that one site tells rank 0."""

    site: str
    rows: int
    noise: float  # the sum of its rows' squared weights in J
    codes: dict[int, list[float]]
    profiles: dict[int, Profile]
    contests: Floats | None


def screen(
    parts: Sequence[Part], raws: Sequence[Rows], encoder: Encoder, tables: bool, world: World
) -> list[str]:
    """All ranks call this together, and rank 0 gets the warnings."""
    if not tables and not (encoder.recipe and encoder.columns.width <= _WIDEST_MATRIX):
        return []
    layout, several = _layout(encoder), world.sum([len(parts)])[0] > 1
    with world.together():
        own = [
            _findings(part, raw, layout, several, encoder.labels.classifies)
            for part, raw in zip(parts, raws, strict=True)
        ]
    told = [site for rank in world.collect(own) for site in rank]
    if not world.is_root:
        return []
    sites, names = [x.site for x in told], layout.names
    notes = list(_tiny_sites(told, len(layout.owners)))
    notes += coded_gaps(names, layout.kinds == "date", sites, [x.codes for x in told])
    for at in told[0].profiles:
        if not any(at in x.codes for x in told):  # a code would pass for another unit
            notes += unlike(names[at], [(x.site, x.profiles[at]) for x in told])
    if encoder.labels.classifies:
        remedy = "list it in data.drop" if tables else "leave it out"
        notes += leaks(names, sites, np.array([x.contests for x in told]), remedy)
    return notes


def _tiny_sites(told: Sequence[_Findings], features: int) -> Iterator[str]:
    """J weighs sites alike, so the noise of the smallest decides."""
    worth, most = 1 / sum(site.noise for site in told), max(site.rows for site in told)
    if len(told) > 1 and worth < min(most / 3, _ROWS_A_FEATURE * features):
        small = [f"{site.site} ({site.rows:,} rows)" for site in told if site.rows < worth]
        yield (
            f"each site counts alike, so with {listed(small, 3)} the model is as noisy as one from "
            f"{worth:,.0f} rows, though one site alone has {most:,}. Put the smallest "
            "sites' rows in one file, or leave them out."
        )


def _layout(encoder: Encoder) -> _Layout:
    """Real targets come last, as one more column."""
    if encoder.recipe and (used := encoder.recipe.used):
        names, kinds = [repr(x.name) for x in used], [x.kind for x in used]
        owners = np.repeat(np.arange(len(used)), [len(field.outputs) for field in used])
    else:
        names = [encoder.columns.title(at) for at in range(encoder.columns.width)]
        kinds, owners = ["number"] * len(names), np.arange(len(names))
    if not encoder.labels.classifies:
        names.append(repr(encoder.columns.label_name or "target"))
        kinds.append("number")
    return _Layout(names, np.array(kinds), owners)


def _findings(part: Part, raw: Rows, layout: _Layout, several: bool, classifies: bool) -> _Findings:
    train, categorical = np.sort(part.sets["train"]), layout.kinds == "category"
    most = min(max(_CELLS // len(layout.names), _LEAST_ROWS), _MOST_ROWS)
    cells = _cells(raw.take(chosen := _evenly(train, most)), layout)
    if not classifies:
        cells[:, -1] = part.labels[chosen]
    compared = np.flatnonzero((layout.kinds == "number") & several).tolist()
    told = dict(zip(compared, profiles(cells[:, compared]), strict=True))
    codes, contest = gap_codes(cells, ~categorical), None
    if classifies:
        classes = (train[part.labels[train] == sign] for sign in (-1, 1))
        rows = np.concatenate([_evenly(x, min(most // 2, _MOST_OF_A_CLASS)) for x in classes])
        contest = contests(_cells(raw.take(rows), layout), part.labels[rows] > 0, categorical)
    return _Findings(part.title, len(train), float(part.shares @ part.shares), codes, told, contest)


def _evenly(rows: Integers, most: int) -> Integers:
    return rows if len(rows) <= most else rows[np.arange(most) * len(rows) // most]


def _cells(raw: Rows, layout: _Layout) -> Floats:
    """Dense, with a category as its number from 1, or 0 if it is rare."""
    cells, columns = np.zeros((len(raw), len(layout.names))), layout.owners[raw.columns]
    numbers = 1 + np.arange(raw.width) - np.searchsorted(layout.owners, layout.owners)
    cells[raw.owners(), columns] = raw.values * numbers[raw.columns]
    return cells
