"""From the sites' files to a run's data, which has their noisy moments and none of their rows."""

from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from ..._core.arrays import Floats
from ..._core.errors import InputError, listed, option
from ..._core.limits import require_memory
from ..._core.notes import collecting, inform, warn
from ..._core.random import Stream
from ..._io.rows import Rows
from ..held_out import load_held_out, require_usable
from ..opening import OpenedData, Record
from ..privacy import Privacy
from ..recipe import Affine, Preparation, Recipe, Terms
from ..shards import Data, Shards
from ..split import require_rows
from . import mechanism
from .declared import DeclaredColumns
from .reading import read_declared


class _Releases(NamedTuple):
    """All that the run knows of the sites' rows. Each array has a row for each site."""

    rows: Floats
    first: Floats
    second: Floats


def load_releases(
    opened: OpenedData, seed: int, agents: int, stored: Record | None, dry: bool
) -> Data:
    """All ranks call this together, and rank 0 with any `stored` record.

    A `dry` run takes all rows as blank, and so spends nothing.
    """
    from threadpoolctl import threadpool_limits

    spec, gate, privacy = opened.spec, opened.gate, opened.gate.promise
    assert privacy
    stored = gate.for_public_rows().from_root("releases", lambda: stored)  # and nothing else
    with gate.together():
        declared = DeclaredColumns.of(privacy, spec)
        releases = _stored(stored, declared)
        require_memory(
            8 * declared.width**2 * (agents + 8 * len(gate.block(agents))),
            f"the moments of {declared.width:,} features at {agents:,} sites",
            "Declare fewer columns.",
            gate.ranks_on_node,
        )
    gate.extent.columns = declared.width

    with collecting(hold=True):  # so that a fault in a public file costs no budget
        zeros = np.zeros(declared.width)
        _public_sets(opened, _recipe(declared, Affine(zeros, zeros + 1), 1), agents)

    with threadpool_limits(1):  # for the same bits on any ranks
        releases = releases or _release(opened, declared, seed, agents, dry)
        gate.rows_are_dropped = True
        scaling = mechanism.scaling_from(releases.first, releases.rows, declared, privacy)
        moments = mechanism.moments_from(
            releases.second, releases.rows.sum(), gate.block(agents), scaling, privacy
        )
    _tell_of_promise(privacy, opened, agents)
    if not dry:
        _tell_of_doubts(scaling, moments, declared)

    recipe = _recipe(declared, scaling.affine, moments.stretch)
    rows = releases.rows.astype(np.int64)
    held_out, checksums = _public_sets(opened, recipe, agents)
    record: dict[str, Any] = recipe.record() | {
        "checksums": checksums,
        "rows": rows,
        "positives": np.clip(scaling.positives.round(), 1, rows).astype(np.int64),
        "releases": {"first": releases.first, "second": releases.second},
    }
    if opened.sites:
        record["sites"] = opened.sites
    no_rows = Rows.from_matrix(np.empty((0, declared.width)))
    return Data(
        train=Shards(no_rows, np.empty(0), rows[gate.block(agents)], np.empty(0, np.int64)),
        held_out=held_out,
        classifies=True,
        rows=rows,
        positives=scaling.p * rows,
        record=record,
        gate=gate,
        noisy_moments=moments.by_class,
    )


def _release(
    opened: OpenedData, declared: DeclaredColumns, seed: int, agents: int, dry: bool
) -> _Releases:
    """The only function that has the rows. They end with it."""
    gate, privacy = opened.gate, opened.gate.promise
    assert privacy
    if privacy.public_seed is not None:  # so that the seeds of a study show the spread of the noise
        privacy = replace(privacy, public_seed=privacy.public_seed + (seed << 64))
    with gate.together():
        own = _own_rows(opened, declared, seed, agents)
        if dry:
            own = {site: (rows, labels * np.nan) for site, (rows, labels) in own.items()}

    def published(name: str, parts: list[Floats]) -> Floats:
        if opened.files:
            return np.array(gate.summaries(name, parts))
        return gate.from_root_for_sites(name, parts)

    counts = published("row counts", [np.array([len(y)], float) for _, y in own.values()])[:, 0]
    with gate.together():
        sums = {site: mechanism.first_sums(*rows, declared) for site, rows in own.items()}
        noisy = [mechanism.with_noise(x, 0, site, privacy) for site, x in sums.items()]
    first = published("first noisy release", noisy)
    scaling = mechanism.scaling_from(first, counts, declared, privacy)
    with gate.together():
        sums = {site: mechanism.second_sums(*rows, declared, scaling) for site, rows in own.items()}
        noisy = [mechanism.with_noise(x, 1, site, privacy) for site, x in sums.items()]
    return _Releases(counts, first, published("second noisy release", noisy))


def _own_rows(
    opened: OpenedData, declared: DeclaredColumns, seed: int, agents: int
) -> dict[int, tuple[Rows, Floats]]:
    """By site. Rank 0 has all those of one table, which it shares out by their places alone."""
    spec, gate, schema = opened.spec, opened.gate, declared.schema
    if files := list(opened.files.values()):
        return {site: read_declared(files[site], spec, schema) for site in gate.block(agents)}
    if not gate.is_root:
        return {}
    rows, labels = read_declared(str(spec.train), spec, schema)
    require_rows(len(labels), agents, spec)
    shares = np.array_split(Stream.PARTITION.generator(seed).permutation(len(labels)), agents)
    return {site: (rows.take(chosen), labels[chosen]) for site, chosen in enumerate(shares)}


def _stored(stored: Record | None, declared: DeclaredColumns) -> _Releases | None:
    if not stored:
        return None
    if Recipe.from_record(stored).schema.names != declared.schema.names:
        raise InputError(
            "cannot resume: the order of privacy.columns has changed.",
            f"Undo that, or start afresh with {option('--force')}.",
            code="resume-changed",
        )
    releases = stored["releases"]
    return _Releases(stored["rows"].astype(float), releases["first"], releases["second"])


def _public_sets(
    opened: OpenedData, recipe: Recipe, agents: int
) -> tuple[dict[str, Shards], dict[str, str]]:
    """The held-out rows, and their checksums."""
    public, sets, checksums = replace(opened, gate=opened.gate.for_public_rows()), {}, {}
    for name in opened.spec.held_out_files():
        sets[name], checksums[name], _ = load_held_out(name, public, recipe, agents)
        require_usable(name, sets[name], opened.spec, True, public.gate)
    return sets, checksums


def _recipe(declared: DeclaredColumns, affine: Affine, stretch: float) -> Recipe:
    """It does not centre: that moves all scores alike, and would fill sparse rows."""
    none = np.empty(0, np.int64)
    preparation = Preparation(
        Terms(affine.centres * declared.units + declared.origins, none, none, np.empty(0)),
        Affine(np.zeros(declared.width), affine.factors * stretch / declared.units),
        ridge=0.0,
        target=(0.0, 1.0),
        bounds=declared.bounds,
    )
    return Recipe(declared.schema, preparation)


def _tell_of_promise(privacy: Privacy, opened: OpenedData, agents: int) -> None:
    if privacy.public_seed is not None:
        warn(
            "privacy-void",
            "this run is NOT private: privacy.public_seed lets anyone subtract the noise. Remove "
            "it for rows that need protecting.",
        )
    if agents > 1 and not opened.sites:
        warn(
            "privacy-shared",
            "rank 0 reads all rows from one table, and adds each agent's noise. A file for each "
            "site keeps rows there.",
        )
    if files := [f"data.{name}" for name in opened.spec.held_out_files()]:
        inform("rows-public", f"the rows of {listed(files)} count as public, and get no noise.")


def _tell_of_doubts(
    scaling: mechanism.Scaling, moments: mechanism.Moments, declared: DeclaredColumns
) -> None:
    """From the releases alone, as no site may speak of its cells."""
    if not moments.has_signal:
        warn(
            "signal-drowned",
            "the classes differ by no more than the noise, so the model may be useless. Check "
            "data.positive and privacy.columns. Fewer columns or more rows would help.",
        )
    affine, empty, at = scaling.affine, [], 0
    for field in declared.schema.fields:
        columns = slice(at, at := at + len(field.outputs))
        shares = scaling.filled[columns] if field.kind == "number" else affine.centres[columns]
        if shares.sum() + 3 * scaling.error * np.sqrt(len(shares)) < 0.5:
            empty.append(repr(field.name))
    if empty:
        warn(
            "column-undeclared",
            f"by the noisy sums, most cells of {listed(empty)} are empty, or not as "
            "privacy.columns declares them.",
        )
