"""Notes on columns that would give a useless model without any error. They change no number.

Each site summarizes every column from a sample of its training rows, and rank 0 applies a few
rules to the summaries. `new_rows.py` holds new rows to the same thresholds.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._core.arrays import Array, Floats, Integers, offsets
from .._core.errors import listed
from .._core.notes import warn
from .._io.rows import Rows
from .concealing import concealed
from .fields import GAP, RARE, Field
from .gate import Gate
from .recipe import Recipe, shown
from .schema import Schema
from .shards import Shards
from .statistics import ColumnMoments

# Samples keep the cost of a large table near that of a small one.
_CELLS, _MOST_ROWS, _LEAST_ROWS, _MOST_OF_A_CLASS = 2**19, 10_000, 100, 500
_WIDEST_MATRIX = 1000

ENOUGH_ROWS = 20  # to say anything of a mean
FEW = 10  # values, below which a column holds codes and not measurements; also a few rows
_SURE = 5  # standard errors
APART = 3  # standard deviations between two means
OTHER_UNIT = 5  # a factor between two sizes
_SEPARATES, _ORDINARY = 0.985, 0.9  # AUCs: honest columns of public tables reach 0.98
_DWARFED = 25  # a spread this many times below the largest size barely moves in 2,000 rounds

_NINES = [10.0**digits - 1 for digits in range(1, 10)]
_LIKE_NINES = [
    *_NINES,
    *(nines - less for nines in _NINES[1:] for less in (1, 2)),
    *(nines // 9 * digit for nines in _NINES[1:] for digit in (7, 8)),
    *(99.9, 99.99, 999.9, 999.99, 9999.9),
]
GAP_CODES = np.array([*_LIKE_NINES, *np.negative(_LIKE_NINES)])
_LOW_CODES = np.array([0, -1])  # which are codes only below positive measurements


class _Spread(NamedTuple):
    """Of each column."""

    cells: Floats
    mean: Floats
    deviation: Floats


class _SiteSummary(NamedTuple):
    """All that one site tells of its columns. Arrays and keys go by column."""

    title: str
    rows: int
    sampled: int
    spread: _Spread  # without the piles
    logs: _Spread  # of the sizes that are not zero, which a unit shifts however long the tail
    values: dict[int, dict[float, int]]  # of categories and codes: the rows of each common one
    piles: dict[int, list[float]]  # values that look like gaps, with NaN for one too rare to name
    contests: Floats | None  # see `_contests`


def check_table(train: Shards, recipe: Recipe, serials: list[str], gate: Gate) -> None:
    """`check_columns`, for a table that is no site's. Rank 0 judges a sample of all ranks' rows."""
    cells, rows = gate.sum("row counts", [train.rows.nonzeros, len(train.labels)]).astype(int)
    wanted = [(np.ones(len(train.labels), bool), _sample_size(cells // rows))]
    if recipe.labels.classifies:
        wanted += [(train.labels == sign, _MOST_OF_A_CLASS) for sign in (-1, 1)]
    is_chosen = np.zeros(len(train.labels), bool)
    for among, most in wanted:
        own = np.flatnonzero(among)
        ends = offsets(gate.summaries("row counts", [len(own)]))
        places = np.arange(most) * ends[-1] // most - ends[gate.rank]
        is_chosen[own[places[(places >= 0) & (places < len(own))]]] = True
    at = np.flatnonzero(is_chosen)
    sample = Shards(train.rows.take(at), train.labels[at], np.array([len(at)]), train.origins[at])
    samples = gate.summaries_to_root("sample", [sample])
    with gate.together():
        if gate.is_root:
            check_columns({"": Shards.join(samples)}, recipe, serials, False, gate.alone())


def check_columns(
    sites: Mapping[str, Shards], recipe: Recipe, serials: list[str], named: bool, gate: Gate
) -> dict[str, Any]:
    """All ranks call this together, each with its sites' encoded training rows, by title.

    Rank 0 gives the notes. If the data has `named` the sites, it gets the summary of each column
    by site that a result keeps. `serials` are the features that look like identifiers.
    """
    schema, least = recipe.schema, gate.min_rows
    encoded = [site.rows for site in sites.values()]
    if not schema.prepared:
        most = _sample_size(encoded[0].nonzeros // len(encoded[0]))
        sample = Rows.stack([_sample(x, np.arange(len(x)), most, schema, least) for x in encoded])
        _check_scale(ColumnMoments([recipe.features(sample)], gate), schema, gate)
    if not schema.is_table and not (schema.prepared and schema.width <= _WIDEST_MATRIX):
        return {}
    fields = schema.used or [Field(name, "number") for name in schema.encoded_names]
    if schema.labels.is_real:  # real targets are one more column
        fields.append(Field(schema.label_name or "target", "number"))
    with gate.together():
        own = [_summarize(*site, named, fields, schema, least) for site in sites.items()]
    if gate.promise:
        with gate.at_site():
            for site in own:
                _check_piles(fields, [site], f" at {site.title}")
        own = [site._replace(piles={}) for site in own]
    told = gate.summaries_to_root("column summaries", own)
    serials = gate.summaries_to_root("column names", serials)
    if not gate.is_root:
        return {}
    for title in dict.fromkeys(serials):
        warn(
            "column-identifier",
            f"the column {title} looks like an identifier, but is used as a feature. Name it in "
            "data.id, or set data.prepare: true.",
        )
    _check_piles(fields, told)
    if schema.labels.classifies:
        _check_leaks(fields, told, "list it in data.drop" if schema.is_table else "leave it out")
    if named and len(told) > 1:
        _check_site_sizes(told, encoded[0].width)
        for at, field in enumerate(fields):
            if difference := _difference_between_sites(field, at, told):
                warn("site-unlike", f"the column {field.name!r} {difference}")
    return _by_site(fields, told, max(least, RARE)) if named else {}


def check_duplicates(checksums: Mapping[str, str]) -> None:
    """Two sites have the same file."""
    first: dict[str, str] = {}
    for site, checksum in checksums.items():
        if first.setdefault(checksum, site) != site:
            text = f"{first[checksum]} and {site} have the very same rows. Check data.train."
            warn("site-duplicate", text)
            return


# The summary


def _summarize(
    title: str,
    site: Shards,
    named: bool,
    fields: Sequence[Field],
    schema: Schema,
    least: int,
) -> _SiteSummary:
    """With `least` above 0, all but the `piles` rests on that many rows or more."""
    train, most = np.argsort(site.origins, kind="stable"), _sample_size(len(fields))
    encoded, labels = site.rows, site.labels
    categorical = np.array([field.kind == "category" for field in fields])
    cells, contests = _cells(_sample(encoded, train, most, schema, least), fields), None
    if schema.labels.classifies:
        classes = (train[labels[train] == sign] for sign in (-1, 1))
        of_each = min(most // 2, _MOST_OF_A_CLASS)
        rows = np.concatenate([_evenly(x, of_each, least) for x in classes])
        sample = concealed(encoded.take(rows), schema.categories, least)
        contests = _contests(_cells(sample, fields), labels[rows] > 0, categorical, least)
    elif schema.labels.is_real:
        cells[:, -1] = labels[_evenly(train, most, least)]

    steps = np.nan_to_num(np.diff(np.sort(cells, axis=0), axis=0))
    few = (steps > 0).sum(axis=0) < FEW
    # Only for speed: without a long step between two values, no value lies apart.
    jumps = steps.max(axis=0, initial=0) * 5 > steps.sum(axis=0)
    suspects = ~categorical & jumps & (~few | np.isin(cells, GAP_CODES).any(axis=0))
    piles = {}
    for at in np.flatnonzero(suspects).tolist():
        if found := _piles(cells[:, at]):
            piles[at] = [value if count >= RARE else np.nan for value, count in found.items()]
            if not least:  # the sums with and without a pile would differ by its cells
                cells[np.isin(cells[:, at], list(found)), at] = np.nan
    coded = np.flatnonzero(few | categorical).tolist() if named else []
    return _SiteSummary(
        title=title,
        rows=len(train),
        sampled=len(cells),
        spread=_spread(cells),
        logs=_spread(np.log(np.where(cells == 0, np.nan, np.abs(cells)))),
        values={at: _common_values(cells[:, at], categorical[at], least) for at in coded},
        piles=piles,
        contests=contests,
    )


def _sample_size(cells_a_row: int) -> int:
    return min(max(_CELLS // max(cells_a_row, 1), _LEAST_ROWS), _MOST_ROWS)


def _evenly(rows: Integers, most: int, least: int) -> Integers:
    """With `least`, half or more are left out or none, as a sum over all rows is told too."""
    most = max(most, least)
    if len(rows) <= (2 * most if least else most):
        return rows
    return rows[np.arange(most) * len(rows) // most]


def _sample(encoded: Rows, order: Integers, most: int, schema: Schema, least: int) -> Rows:
    return concealed(encoded.take(_evenly(order, most, least)), schema.categories, least)


def _cells(encoded: Rows, fields: Sequence[Field]) -> Floats:
    """Dense, with a column for each field. A category is its number from 1, or 0 if it is rare."""
    owners = np.repeat(np.arange(len(fields)), [len(field.outputs) for field in fields])
    numbers = [
        np.nan if level == GAP else number
        for field in fields
        for number, level in enumerate(field.levels or [field.kind], start=1)
    ]
    cells = np.zeros((len(encoded), len(fields)))
    rows, at, values = encoded.entries()
    cells[rows, owners[at]] = values * np.array(numbers)[at]
    return cells


def _spread(cells: Floats) -> _Spread:
    moments = ColumnMoments([Rows.from_matrix(cells)])
    return _Spread(moments.filled, moments.means, moments.deviations)


def _common_values(column: Floats, categorical: bool, least: int) -> dict[float, int]:
    values, counts = np.unique(column[~np.isnan(column)], return_counts=True)
    told = counts >= max(RARE, least)
    if least and not categorical:
        told &= ~np.isin(values, GAP_CODES)
        if 0 < counts[~told].sum() < least:  # the mean would give the others away
            return {}
    return dict(zip(values[told].tolist(), counts[told].tolist(), strict=True))


def _by_site(fields: Sequence[Field], told: Sequence[_SiteSummary], least: int) -> dict[str, Any]:
    """Arrays are (sites, columns). Each category is a column of 0 and 1."""
    names, kinds, columns = [], [], []
    spreads = np.array([site.spread for site in told])
    sampled = np.array([site.sampled for site in told])
    for at, field in enumerate(fields):
        if field.kind != "category":
            columns.append(spreads[:, :, at])
        for number, level in enumerate(field.levels, start=1):
            counts = np.array([site.values[at].get(number, np.nan) for site in told])
            shares = (sampled - spreads[:, 0, at] if level == GAP else counts) / sampled
            columns.append(np.column_stack([sampled, shares, np.sqrt(shares * (1 - shares))]))
        names += field.outputs
        kinds += [field.kind] * len(field.outputs)
    cells, mean, deviation = np.array(columns).transpose(2, 1, 0)
    mean[cells < least] = deviation[cells < least] = np.nan
    numbers = {"rows": sampled, "cells": cells, "mean": mean, "deviation": deviation}
    return {"names": names, "kinds": kinds, **numbers}


# A bad scale


def _check_scale(moments: ColumnMoments, schema: Schema, gate: Gate) -> None:
    """The step must suit the largest column, and a weight moves with the square of its spread."""
    sizes, means = moments.sizes, moments.means
    # A column with zeros is judged by its other values, as one-hot features are meant to be.
    spreads = np.where(moments.stored < moments.rows, sizes, moments.deviations)
    varies = spreads > 0
    offset = varies & (spreads * 10 < np.abs(means))
    small = varies & ~offset & (spreads * _DWARFED < max(sizes.max(), 1))
    # Among thousands of sparse columns, a few small ones cost nothing.
    if not gate.is_root or (offset | small).sum() <= varies.sum() / 20:
        return

    def names(which: Array) -> str:
        chosen = np.flatnonzero(which).tolist()
        titles = [
            repr(schema.names[at]) if schema.names else f"feature {at + schema.index_base}"
            for at in chosen[:6]
        ]
        return listed(titles, count=len(chosen))

    faults = []
    if offset.any():
        at = offset.argmax()
        example = f"{means[at]:.3g} ± {spreads[at]:.2g}"
        faults.append(f"far from zero for their spread are {names(offset)} (such as {example})")
    if small.any():
        faults.append(
            f"the weights of {names(small)} will hardly move (spread {spreads[small].min():.2g}, "
            f"where the largest column, {names(sizes == sizes.max())}, has size {sizes.max():.3g})"
        )
    warn(
        "column-scale",
        f"the columns will spoil the run: {'; '.join(faults)}. Set data.prepare: true to centre "
        "and scale them.",
    )


# A pile of one value


def _piles(column: Floats) -> dict[float, int]:
    """The values that lie apart from the rest as a code for a gap does, and the rows of each."""
    values, counts = np.unique(column[~np.isnan(column)], return_counts=True)
    measured = len(values) > FEW
    usual, low_code = np.isin(values, GAP_CODES), np.isin(values, _LOW_CODES) & measured
    candidates = set(np.flatnonzero(usual | low_code).tolist())
    if measured:
        candidates |= {0, len(values) - 1}
    piles = {}
    for at in sorted(candidates):
        others = ~usual & ~low_code & (values != values[at])
        if others.sum() < 2 or counts[others].sum() < ENOUGH_ROWS:
            continue
        low, high = values[others][[0, -1]]
        away = max(low - values[at], values[at] - high) / (high - low)
        if counts[at] < RARE:
            least = 10 if usual[at] else np.inf
        elif low_code[at] and low > 0:
            least = 1 / 3
        else:
            least = 1 if usual[at] else 10
        if away > least:
            piles[float(values[at])] = int(counts[at])
    return piles


def _check_piles(fields: Sequence[Field], told: Sequence[_SiteSummary], place: str = "") -> None:
    found = []
    for at, field in enumerate(fields):
        piles = {x.title: x.piles.get(at) or _whole_pile(x, at, told) for x in told}
        where = [site for site, values in piles.items() if values]
        if where and field.kind != "category":
            codes = sorted({x for values in piles.values() for x in values if not np.isnan(x)})
            text = listed([shown(x, field.kind == "date", 10) for x in codes]) or "a value like 999"
            sites = f" (at {listed(where, 3)})" if len(told) > 1 else place
            found.append(f"{text} in {field.name!r}{sites}")
    if found:
        warn(
            "gap-code",
            f"far from the column's other values, and so like a code for a gap: {listed(found)}. "
            "It is taken as it is written, so leave those cells empty if they are gaps.",
        )


def _whole_pile(site: _SiteSummary, at: int, told: Sequence[_SiteSummary]) -> list[float]:
    """A usual code that fills the site's column, and is far from what other sites measure."""
    values = list(site.values.get(at, ()))
    if site.spread.deviation[at] or not values or values[0] not in (*GAP_CODES, *_LOW_CODES):
        return []
    others = [other.spread for other in told if at not in other.values]
    apart = [abs(x.mean[at] - values[0]) > APART * x.deviation[at] for x in others]
    return values if apart and all(apart) else []


# A leak


def _contests(cells: Floats, positive: Array, categorical: Array, least: int) -> Floats:
    """Of the pairs of a positive and a negative row: wins, pairs, and the wins' variance by chance.

    The shape is (3, 2, columns), for each column's values and for its gaps. Sites' contests add up.
    """
    gaps = np.isnan(cells)
    for at in np.flatnonzero(categorical):
        cells[:, at] = _shares_in_other_half(np.nan_to_num(cells[:, at]).astype(np.int64), positive)
    cells[gaps] = np.nan
    wins = np.zeros(cells.shape[1])
    for rows in (np.argsort(positive), np.argsort(~positive)):  # so a tie counts once in two
        order = rows[np.argsort(cells[rows], axis=0, kind="stable")]
        filled = ~np.take_along_axis(gaps, order, axis=0)
        wins += (np.cumsum(~positive[order], axis=0) * (positive[order] & filled)).sum(axis=0) / 2
    counts = np.array([positive.sum(), (~positive).sum()], np.float64)[:, None]
    blank = np.array([gaps[positive].sum(axis=0), gaps[~positive].sum(axis=0)])
    given = counts - blank
    gap_wins = (counts.prod() + blank[0] * given[1] - given[0] * blank[1]) / 2
    sizes = np.stack([given, given + blank], axis=1)
    pairs = sizes.prod(axis=0)
    contests = np.array([[wins, gap_wins], pairs, pairs * (sizes.sum(axis=0) + 1) / 12])
    contests[:, 0, given.min(axis=0) < least] = 0
    return contests


def _shares_in_other_half(codes: Array, positive: Array) -> Floats:
    """Of positives in each row's category. A row's own label would make any small one pure."""
    half = np.where(positive, np.cumsum(positive), np.cumsum(~positive)) % 2
    cell, size = 2 * codes + half, 2 * codes.max() + 2
    rows, positives = (np.bincount(cell, weights, size)[cell ^ 1] for weights in (None, positive))
    return np.asarray((positives + 0.01 * positive.mean()) / (rows + 0.01))


def _check_leaks(fields: Sequence[Field], told: Sequence[_SiteSummary], remedy: str) -> None:
    contests = np.array([site.contests for site in told])
    total = contests.sum(axis=0)
    by_value, by_gaps = _separates(total)
    # One small site may be separated by a column that is merely good at all of them.
    alone = np.array(
        [(_separates(x) & (_area(total - x) < _ORDINARY)).any(axis=0) for x in contests]
    )
    found = []
    for at in np.flatnonzero(by_value | by_gaps | alone.any(axis=0)).tolist():
        name = repr(fields[at].name)
        if by_value[at]:
            found.append(name)
        elif by_gaps[at]:
            found.append(f"{name} (by where it is empty)")
        else:
            where = [site.title for site, own in zip(told, alone, strict=True) if own[at]]
            found.append(f"{name} (at {listed(where, 3)})")
    if found:
        which = "the column" if len(found) == 1 else "each of the columns"
        warn(
            "label-leak",
            f"{which} {listed(found)} alone separates the classes. If it comes from the outcome "
            f"or from the order of the rows, the test AUC will not hold on new rows: {remedy}.",
        )


def _area(contest: Floats) -> Floats:
    """The AUC in the better direction, and NaN with no pairs."""
    with np.errstate(invalid="ignore"):
        return np.asarray(0.5 + np.abs(contest[0] / contest[1] - 0.5))


def _separates(contest: Floats) -> Array:
    wins, pairs, variance = contest
    sure = np.abs(wins - pairs / 2) > _SURE * np.sqrt(variance)
    return np.asarray(sure & (_area(contest) >= _SEPARATES))


# A site unlike the others


def _check_site_sizes(told: Sequence[_SiteSummary], features: int) -> None:
    """J weighs sites alike, so the smallest decide. Past 50 rows a feature, more gain little."""
    worth = len(told) ** 2 / sum(1 / site.rows for site in told)
    most = max(site.rows for site in told)
    if worth < min(most / 3, 50 * features):
        small = [f"{site.title} ({site.rows:,} rows)" for site in told if site.rows < worth]
        warn(
            "site-small",
            f"each site counts alike, so with {listed(small, 3)} the model is as noisy as one from "
            f"{worth:,.0f} rows, though one site alone has {most:,}. Put the smallest sites' rows "
            "in one file, or leave them out.",
        )


def _difference_between_sites(field: Field, at: int, told: Sequence[_SiteSummary]) -> str | None:
    if empty := [site.title for site in told if not site.spread.cells[at]]:
        return f"is empty at {listed(empty)}."
    if field.kind == "category":
        return _other_categories(field, at, told)
    if field.kind == "date":
        return None
    enough = [site for site in told if site.spread.cells[at] >= ENOUGH_ROWS]
    varied = [site for site in enough if 0 < site.spread.deviation[at] < np.inf]
    return (_other_codes(at, varied) or _other_unit(at, varied)) if len(varied) > 1 else None


def _other_categories(field: Field, at: int, told: Sequence[_SiteSummary]) -> str | None:
    """A site shares none, unless that is so at each of three or more."""
    if without := [site.title for site in told if not site.spread.mean[at]]:
        return f"is empty, or has only rare categories, at {listed(without)}."
    levels = {site.title: site.values[at].keys() - {0} for site in told}
    users = Counter(level for own in levels.values() for level in own)
    apart = [x for x, own in levels.items() if len(own) > 1 and all(users[y] == 1 for y in own)]
    if not apart or len(apart) == len(told) > 2:
        return None
    names = listed([repr(field.levels[int(level) - 1]) for level in sorted(levels[apart[-1]])])
    return f"holds {names} at {apart[-1]}, which no other site has. Spell them alike everywhere."


def _other_codes(at: int, sites: Sequence[_SiteSummary]) -> str | None:
    """A site and most others each have a value in several rows that the other lacks."""
    coded = {site.title: site.values[at] for site in sites if site.values.get(at)}
    users = Counter(tuple(values) for values in coded.values())
    model = max(coded, key=lambda site: users[tuple(coded[site])], default="")

    def has_more(one: str, other: str) -> bool:
        return sum(rows for x, rows in coded[one].items() if x not in coded[other]) >= FEW

    odd = [site for site in coded if has_more(site, model) and has_more(model, site)]
    if not odd:
        return None
    theirs, usual = (listed([f"{x:g}" for x in coded[site]]) for site in (odd[0], model))
    return (
        f"holds {theirs} at {listed(odd)}, but {usual} at {model}. Code it alike at all sites: no "
        "and yes are read as 0 and 1."
    )


def _other_unit(at: int, sites: Sequence[_SiteSummary]) -> str | None:
    """A site's mean, or its typical size, is far from that of the middle site."""
    usual = sorted(sites, key=lambda site: site.logs.mean[at])[(len(sites) - 1) // 2]
    differences = []
    for site in sites:
        spread, logs = (site.spread, usual.spread), (site.logs, usual.logs)
        mean, usual_mean = (x.mean[at] for x in spread)
        deviation = np.sqrt(spread[0].deviation[at]) * np.sqrt(spread[1].deviation[at])
        shift = logs[0].mean[at] - logs[1].mean[at]
        if abs(mean - usual_mean) > APART * deviation:
            differences.append(f"averages {mean:.4g} at {site.title} but {usual_mean:.4g}")
        elif min(x.cells[at] for x in logs) >= ENOUGH_ROWS:
            error = np.sqrt(sum(x.deviation[at] ** 2 / x.cells[at] for x in logs))
            if abs(shift) > max(np.log(OTHER_UNIT), _SURE * error):
                differences.append(
                    f"is typically {np.exp(shift):.2g} times as large at {site.title} as"
                )
    if not differences:
        return None
    text = listed([f"{difference} at {usual.title}" for difference in differences], 3)
    return f"{text}. Check that all sites use the same unit."
