"""From a spec's `data` section to each rank's rows. `_build` is the whole way.

Sites' files are loaded by all ranks together. A source that the agents share goes the same way on
rank 0 alone, and is then dealt out.
"""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .._core.arrays import Floats
from .._core.errors import InputError, listed
from .._core.limits import require_memory
from .._core.notes import inform, warn
from .._io.rows import Rows
from .._parallel.world import World
from .checks import check_columns, check_duplicates
from .concealing import columns_to_conceal, concealed, digest_of_sums
from .fields import COLUMN_ADVICE
from .gate import Gate
from .privacy import Privacy
from .recipe import Preparation, Recipe, describe_preparation
from .schema import Outline, Schema, agree_on_schema
from .shards import Data, Shards
from .sites import (
    SiteRows,
    each_own_file,
    each_source,
    files_for_sites,
    read_own_files,
    read_shared,
    site_files,
    sources_of,
)
from .sources import READING as READING
from .sources import Source, advising, read_source
from .spec import DataSpec
from .split import (
    require_both_classes,
    require_rows,
    row_weights,
    split_rows,
    tell_of_thinning,
    thinned,
)
from .statistics import fit_divisors, fit_preparation

Record = Mapping[str, Any]  # a result's `/data`


@dataclass(frozen=True)
class OpenedData:
    """Enough of the data to know its sites, and so the number of agents."""

    spec: DataSpec
    gate: Gate
    reading: int
    sites: tuple[str, ...] | None
    files: dict[str, str]  # of each site, still unread
    shared: list[SiteRows]  # or else the rows of the one source, on rank 0


class _Built(NamedTuple):
    recipe: Recipe
    sets: dict[str, Shards]  # of this rank's agents
    checksum: str  # of all sources, on rank 0
    columns: dict[str, Any]  # their summaries by site, on rank 0


def open_data(
    spec: DataSpec,
    agents: int | None,
    world: World,
    reading: int = READING,
    promise: Privacy | None = None,
) -> OpenedData:
    """All ranks call this together. A resumed run gives the `reading` that it began with."""
    gate, shared = Gate(world, promise), list[SiteRows]()
    with gate.together():
        if promise and spec.scale == "max-abs":
            raise InputError(
                "data.scale: max-abs divides by a cell's value, which privacy keeps at its site.",
                "Use data.scale: standard.",
                code="privacy-refused",
            )
    files = site_files(spec.train, gate)
    if files:
        gate.counts, gate.extent.sites = True, len(files)

    def read() -> tuple[str, ...] | None:
        rows, names = read_shared(spec, reading, gate.alone())
        shared.extend(rows)
        if not names:  # at once, since a large graph's spectrum takes minutes
            count = sum(len(site.sets["train"]) for site in rows)
            held_out = sum(round(part * count) for part in spec.fractions().values())
            require_rows(count - held_out, agents or 0, spec)
        return names

    sites: tuple[str, ...] | None = tuple(files)
    if not files:
        sites = gate.from_root("site names", read)
        gate.extent.sites = len(sites or ()) or 1
    with gate.together():
        if sites and agents not in (None, len(sites)):
            found = "files match" if files else "sites are in"
            raise InputError(
                f"network.agents is {agents}, but {len(sites)} {found} {spec.title}.",
                code="key-conflict",
            )
    return OpenedData(spec, gate, reading, sites, files, shared)


def load_data(
    opened: OpenedData,
    seed: int,
    agents: int,
    *,
    needs_classes: bool,
    may_mix: bool,
    stored: Record | None = None,
) -> Data:
    """All ranks call this together.

    `may_mix` is False where a constraint gives each column's own weight a meaning. `stored` is the
    record of a run that is being resumed, on rank 0.
    """
    spec, gate = opened.spec, opened.gate
    gate.extent.sites = agents
    build, built = partial(_build, opened, seed, agents, needs_classes, may_mix), None
    if opened.files:
        sites = read_own_files(opened.files, spec, opened.reading, gate)
        built = build(_stored_recipe(stored, gate), sites, gate)
        sets = built.sets
    else:
        with gate.together():
            if gate.is_root:
                built = build(stored, opened.shared, gate.alone())
        sets = _deal(built.sets if built else {}, agents, gate)
        _tell_of_one_table(agents, gate)
    recipe, checksums = built.recipe if built else None, {"train": built.checksum if built else ""}

    with_own_files = []
    for name, given in spec.held_out_files().items():
        if files := files_for_sites(name, given, opened.sites or (), gate):
            known = recipe if opened.files else gate.from_root("recipe", lambda: recipe)
            assert known
            sets[name], checksums[name] = _held_out(name, files, spec, known, gate)
            with_own_files.append(name)
        else:
            sets[name], checksums[name] = one_held_out(name, str(given), opened, recipe, agents)

    record: dict[str, Any] = {"checksums": checksums if gate.is_root else {}}
    if columns := stored.get("columns") if stored else built and built.columns:
        record["columns"] = columns
    return _as_data(opened, recipe, sets, record, with_own_files)


def _build(
    opened: OpenedData,
    seed: int,
    agents: int,
    needs_classes: bool,
    may_mix: bool,
    stored: Record | None,
    sites: list[SiteRows],
    gate: Gate,
) -> _Built:
    spec = opened.spec

    # Schema
    schema, sites = agree_on_schema(sites, spec, gate, needs_classes, stored)
    with gate.together():
        _require_memory_for(schema, agents, opened)

    # Split
    sites = split_rows(sites, schema, spec, seed, agents, gate)
    if schema.prepared and not stored:
        schema = schema.with_fields(sites, spec, gate)
    with gate.together(), advising(COLUMN_ADVICE):
        encoded = each_source(sites, schema.encode)

    # Statistics, and the recipe that follows from them
    gate.extent.columns = 3 * max(schema.width, encoded[0].width)  # with marks and long tails
    with gate.together():
        train = [
            concealed(rows.take(site.sets["train"]), schema.categories, gate.min_rows)
            for site, rows in zip(sites, encoded, strict=True)
        ]
    if gate.min_rows:
        with gate.at_site():
            _tell_of_concealing(sites, encoded, schema, gate.min_rows)
    if not schema.prepared:
        recipe = Recipe(schema, None, spec.scale, fit_divisors(spec.scale, train, gate))
    elif stored:
        recipe = Recipe.from_record(stored)
    else:
        labels = [site.labels[site.sets["train"]] for site in sites]
        # Whitening is fitted to one target, and would scramble an image.
        may_mix = may_mix and not (schema.labels.classes or schema.shape)
        options = {"classifies": schema.labels.classifies, "may_mix": may_mix}
        preparation = fit_preparation(train, labels, row_weights(sites, agents), gate, **options)
        if schema.labels.classes:
            preparation = replace(preparation, target=(0.0, 1.0))
        recipe = Recipe(schema, preparation)
    if recipe.preparation:
        gaps = _gaps(train) if gate.promise else _gaps_in_all_sets(sites, encoded)
        _report(schema, recipe.preparation, gaps, spec, gate)
    columns = {} if stored else check_columns(sites, train, recipe, spec, agents, gate)

    # Shards
    own = [_shards(*site, recipe) for site in zip(sites, encoded, train, strict=True)]
    sets = {name: Shards.join([shards[name] for shards in own]) for name in own[0]}
    if gate.promise:
        checksum = _checksum_of_sums(sites, encoded, train, schema, gate)
    else:
        checksum = _checksum(sites, opened, gate)
    return _Built(replace(recipe, reading=opened.reading), sets, checksum, columns)


def split_sites(
    spec: DataSpec,
    seed: int,
    stored: Record,
    world: World,
    promise: Privacy | None = None,
) -> list[SiteRows]:
    """This rank's sites, as the run of that record split them. All ranks call this together.

    Rank 0 has all those of `data.site`.
    """
    opened = open_data(spec, None, world, Recipe.from_record(stored).reading, promise)

    def split(sites: list[SiteRows], gate: Gate) -> list[SiteRows]:
        schema, sites = agree_on_schema(sites, spec, gate, True, stored)
        sites = split_rows(sites, schema, spec, seed, len(opened.sites or ()), gate)
        for name, given in spec.held_out_files().items():
            if files := files_for_sites(name, given, opened.sites or (), gate):
                own = _read_held_out(name, files, spec, Recipe.from_record(stored), gate)
                sites = [
                    replace(x, files=x.files | {name: y}) for x, y in zip(sites, own, strict=True)
                ]
        return sites

    if opened.files:
        return split(read_own_files(opened.files, spec, opened.reading, opened.gate), opened.gate)
    with opened.gate.together():
        return split(opened.shared, opened.gate.alone()) if opened.gate.is_root else []


def training_rows(sites: Sequence[SiteRows]) -> list[SiteRows]:
    """Held as an object, this stands for the `data.train` of one agent."""
    return [SiteRows.of(site.title, site.source, np.sort(site.sets["train"])) for site in sites]


def _stored_recipe(stored: Record | None, gate: Gate) -> Record | None:
    """On all ranks, of the record that rank 0 has."""
    if stored:
        recipe = Recipe.from_record(stored)
        gate.extent.columns = 3 * max(recipe.width, recipe.schema.width)
        stored = recipe.record()
    return gate.from_root("recipe", lambda: stored)


def _tell_of_one_table(agents: int, gate: Gate) -> None:
    if gate.promise and agents > 1:
        warn(
            "privacy-shared",
            "rank 0 reads all rows from one table, and hands each agent its own. privacy covers "
            "what is sent after that, and the result. A file for each site keeps rows there.",
        )


def _tell_of_concealing(
    sites: Sequence[SiteRows],
    encoded: Sequence[Rows],
    schema: Schema,
    least: int,
) -> None:
    """For these sites' own eyes: which of their columns the run does not see as written."""
    names = [field.name for field in schema.used for _ in field.outputs] or schema.encoded_names
    places = []
    for site, rows in zip(sites, encoded, strict=True):
        changed = columns_to_conceal(rows.take(site.sets["train"]), schema.categories, least)
        if columns := list(dict.fromkeys(repr(names[at]) for at in changed)):
            places.append(f"{listed(columns)} at {site.title}")
    if places:
        inform(
            "cells-concealed",
            f"cells that set under {least} rows apart, which is privacy.min_rows, are made like "
            f"the rest of their column: {listed(places)}. Other ranks are not told.",
        )


def _require_memory_for(schema: Schema, agents: int, opened: OpenedData) -> None:
    require_memory(
        8 * 8 * schema.width * len(opened.gate.block(agents)),
        f"the {schema.width:,} features of {opened.spec.title}",
        "Check its largest feature index, or spread the agents over more nodes.",
        opened.gate.ranks_on_node,
    )


def _gaps(parts: Sequence[Rows]) -> Floats:
    """In each column."""
    gaps = np.zeros(parts[0].width)
    for rows in parts:
        gaps += rows.gaps()
    return gaps


def _gaps_in_all_sets(sites: Sequence[SiteRows], encoded: Sequence[Rows]) -> Floats:
    gaps = np.zeros(encoded[0].width)
    complete = each_source(sites, Source.is_complete)
    for site, rows, is_complete in zip(sites, encoded, complete, strict=True):
        if not is_complete:
            gaps += _gaps([rows.take(np.concatenate(list(site.sets.values())))])
    return gaps


def _report(
    schema: Schema, preparation: Preparation, gaps: Floats, spec: DataSpec, gate: Gate
) -> None:
    gaps = gate.sum("gap counts", gaps)
    if gate.is_root:
        inform("columns-prepared", describe_preparation(schema, preparation, gaps))
        if spec.scale != "none":
            inform("key-ignored", f"data.prepare scales the columns, in place of {spec.scale}.")


def _shards(site: SiteRows, encoded: Rows, train: Rows, recipe: Recipe) -> dict[str, Shards]:
    shards = {}
    for name, chosen in site.sets.items():
        if name == "train":
            rows, counts = train, site.counts
        else:
            rows, counts = encoded.take(chosen), np.array([len(chosen)])
        targets = recipe.targets(site.labels[chosen])
        shards[name] = Shards(recipe.features(rows), targets, counts, chosen)
    return shards


def _checksum(sites: Sequence[SiteRows], opened: OpenedData, gate: Gate) -> str:
    with gate.together():
        own = [(title, source.checksum()) for title, source in sources_of(sites).items()]
    checksums = dict(gate.summaries_to_root("checksums", own))
    if opened.files:
        check_duplicates(checksums)
    if opened.files or len(checksums) > 1:
        return _joined(list(checksums.values()))
    return "".join(checksums.values())


def _checksum_of_sums(
    sites: Sequence[SiteRows],
    encoded: Sequence[Rows],
    train: Sequence[Rows],
    schema: Schema,
    gate: Gate,
) -> str:
    """That of all a site's rows shows a duplicate, and that of its training rows their order."""
    own = []
    for site, rows, own_train in zip(sites, encoded, train, strict=True):
        of_train = digest_of_sums(own_train, site.labels[site.sets["train"]])
        own.append((site.title, _digest(site, rows, schema, gate), of_train))
    told = gate.summaries_to_root("checksums", own)
    check_duplicates({title: of_all for title, of_all, _ in told})
    return _joined([of_all + of_train for _, of_all, of_train in told])


def _digest(site: SiteRows, encoded: Rows, schema: Schema, gate: Gate) -> str:
    chosen = np.sort(np.concatenate(list(site.sets.values())))
    rows = concealed(encoded.take(chosen), schema.categories, gate.min_rows)
    return digest_of_sums(rows, site.labels[chosen])


def _joined(checksums: Sequence[str]) -> str:
    return hashlib.sha256("".join(checksums).encode()).hexdigest()


def _read_held_out(
    name: str, files: dict[str, str], spec: DataSpec, recipe: Recipe, gate: Gate
) -> list[SiteRows]:
    """This rank's files of one set, with their labels as ±1 or targets.

    `files` are by site. The one file of a set that has no more is under the empty name.
    """

    def read(agent: int, title: str, reference: str) -> SiteRows:
        source = read_source(reference, spec, recipe.reading, held_out=True)
        labelled = replace(source, labels=recipe.labels.encode(source.name, source.labels))
        recipe.schema.check_sources([Outline.of(source.name, source)], spec, held_out=True)
        return SiteRows(title, labelled, agent, {name: source.usable}, np.zeros(1, np.int64))

    if "" in files:
        with gate.at_site():
            sites = [read(0, spec.title_of_set(name), files[""])]
    else:
        sites = each_own_file(files, gate, read)
    sites, losses = thinned(sites, recipe.labels.classifies, gate.min_rows)
    tell_of_thinning(losses, gate)
    return sites


def _held_out(
    name: str, files: dict[str, str], spec: DataSpec, recipe: Recipe, gate: Gate
) -> tuple[Shards, str]:
    """The rows of this rank's files and, on rank 0, the checksum of all."""
    sites, parts, own = _read_held_out(name, files, spec, recipe, gate), [], []
    with gate.together(), advising(COLUMN_ADVICE):
        for site in sites:
            encoded = recipe.encode(site.source)
            parts.append(_shards(site, encoded, encoded, recipe)[name])
            if gate.promise:
                own.append(_digest(site, encoded, recipe.schema, gate))
            else:
                own.append(site.source.checksum())
    checksums = gate.summaries_to_root("checksums", own)
    return Shards.join(parts), checksums[0] if "" in files else _joined(checksums)


def one_held_out(
    name: str, reference: str, opened: OpenedData, recipe: Recipe | None, agents: int
) -> tuple[Shards, str]:
    """Rank 0 reads the file. A promise leaves all its rows there, with the first agent."""
    gate, sets, checksum = opened.gate, {}, ""
    with gate.together():
        if gate.is_root and recipe:
            sets[name], checksum = _held_out(
                name, {"": reference}, opened.spec, recipe, gate.alone()
            )
    if not gate.promise:
        return _deal(sets, agents, gate)[name], checksum
    width = gate.from_root("recipe", lambda: sets[name].rows.width)
    no_rows = np.empty(0, np.int64)
    empty = Shards(Rows.from_matrix(np.empty((0, width))), np.empty(0), no_rows, no_rows)
    shards = sets.get(name, empty)
    counts = np.zeros(len(gate.block(agents)), np.int64)
    counts[0] = len(shards.labels)
    return replace(shards, counts=counts), checksum


def _deal(sets: dict[str, Shards], agents: int, gate: Gate) -> dict[str, Shards]:
    """From rank 0's sets, each rank gets its agents' rows. Rows of no agent are shared evenly."""
    whole = {name: x if len(x.counts) == agents else x.spread(agents) for name, x in sets.items()}

    def parts() -> Iterator[dict[str, Shards]]:
        for rank in range(gate.ranks):
            yield {name: x.of_agents(gate.block(agents, rank)) for name, x in whole.items()}

    return gate.deal("shared rows", parts)


def _as_data(
    opened: OpenedData,
    recipe: Recipe | None,
    sets: dict[str, Shards],
    record: dict[str, Any],
    with_own_files: Sequence[str],
) -> Data:
    """Only rank 0 need have the recipe and the record so far."""
    spec, gate, train = opened.spec, opened.gate, sets["train"]

    def traits() -> tuple[bool, bool, float, float, Any, Any]:
        assert recipe is not None
        ridge = recipe.preparation.ridge if recipe.preparation else 0.0
        classes = tuple(recipe.labels.class_labels().tolist()) or None
        target_scale = recipe.target[1]
        return recipe.labels.classifies, recipe.prepared, ridge, target_scale, classes, recipe.shape

    classifies, prepared, ridge, target_scale, classes, shape = gate.from_root("recipe", traits)
    own = np.column_stack([train.counts, train.sum_by_agent(train.labels > 0)])
    if gate.promise and not classifies:
        own[:, 1] = 0
    rows, positives = gate.numbers("class counts", own.ravel()).reshape(-1, 2).T.astype(np.int64)
    record["rows"] = rows
    if classifies:
        record["positives"] = positives
    for name, shards in sets.items():
        require_usable(name, shards, spec, classifies, gate)
        if not gate.promise:
            record[f"{name}_rows"] = gate.rows_to_root("row numbers", shards.origins)
    if gate.is_root and recipe:
        record |= recipe.record()
    if opened.sites:
        record["sites"] = opened.sites
    return Data(
        train=train,
        held_out={name: shards for name, shards in sets.items() if name != "train"},
        classifies=classifies,
        rows=rows,
        positives=positives,
        record=record,
        prepared=prepared,
        ridge=ridge,
        target_scale=target_scale,
        classes=classes,
        shape=shape,
        own_held_out=(*spec.fractions(), *with_own_files) if opened.sites else (),
        gate=gate,
    )


def require_usable(name: str, shards: Shards, spec: DataSpec, classifies: bool, gate: Gate) -> None:
    own = [len(shards.labels) > 0, bool((shards.labels > 0).any()), bool((shards.labels < 0).any())]
    has_rows, has_positives, has_negatives = gate.max("classes present", own)
    with gate.together():
        if gate.promise and not (has_rows and (not classifies or has_positives * has_negatives)):
            raise InputError(
                f"the {name} set from {spec.title_of_set(name)} needs {gate.min_rows} rows of each "
                "class at some site.",
                f"Raise data.{name} or set it to 0, or lower privacy.min_rows.",
                code="rows-too-few",
            )
        if not has_rows:
            raise InputError(
                f"the {name} set from {spec.title_of_set(name)} has no rows.",
                f"Raise data.{name}, or set it to 0.",
                code="rows-too-few",
            )
        if classifies:
            require_both_classes(name, spec, has_positives, has_negatives)
