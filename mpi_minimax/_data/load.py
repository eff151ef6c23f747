"""From a spec's `data` section to each rank's rows. `load_data` is the whole way.

Each rank reads its own sites' files, or its pieces of a source that the agents share. Of such a
source rank 0 gathers only the labels, from which it says where each row belongs. Once the rows
are there, they are treated as the sites' own.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from .._core.errors import listed
from .._core.limits import require_memory
from .._core.notes import inform, warn
from .._core.progress import phase
from .._parallel.world import World
from .checks import check_columns, check_duplicates, check_table
from .concealing import columns_to_conceal, concealed, digest_of_sums
from .dealing import Batch, assembled, assign, dealt, encoded
from .fields import serial_columns
from .gate import Gate
from .held_out import as_features, by_site, digest, load_held_out, require_usable, sites_of_set
from .opening import OpenedData, Record, among_readers, open_data
from .portions import Portion, Reader, joined
from .privacy import Privacy
from .recipe import Preparation, Recipe, describe_preparation
from .schema import Schema, agree_on_schema
from .shards import Data, Shards
from .sites import SiteRows, files_for_sites, read_own_files, sites_in
from .spec import DataSpec
from .split import split_rows
from .statistics import fit_divisors, fit_preparation


class _Run(NamedTuple):
    """What loading needs to know of the rest of the spec."""

    seed: int
    agents: int
    needs_classes: bool
    may_mix: bool
    stored: Record | None  # the recipe of a run that is being resumed


class _Encoded(NamedTuple):
    """What a rank makes of the rows that it has read."""

    schema: Schema
    batches: list[Batch]
    checksums: list[tuple[str, str]]  # by title, on each source's first reader
    serials: list[str]  # the features that look like identifiers


def load_data(
    opened: OpenedData,
    seed: int,
    agents: int,
    *,
    needs_classes: bool,
    may_mix: bool,
    stored: Record | None = None,
    dry: bool = False,
) -> Data:
    """All ranks call this together.

    `may_mix` is False where a constraint gives each column's own weight a meaning. `stored` is the
    record of a run that is being resumed, on rank 0. A `dry` run spends no budget of privacy.
    """
    spec, gate = opened.spec, opened.gate
    gate.extent.sites = agents
    if gate.promise and gate.promise.is_differential:
        from .differential.load import load_releases

        return load_releases(opened, seed, agents, stored, dry)
    run = _Run(seed, agents, needs_classes, may_mix, _stored_recipe(stored, gate))
    read, sets = _own_rows(opened, run)
    with phase("preparing", "preparing the columns"):
        recipe, sets, record = _build(opened, run, read, sets)
    if stored and "columns" in stored:
        record["columns"] = stored["columns"]
    with_own_files = []
    for name in spec.held_out_files():
        sets[name], record["checksums"][name], is_own = load_held_out(name, opened, recipe, agents)
        with_own_files += [name] * is_own
        if gate.is_root and record["checksums"][name] == record["checksums"]["train"]:
            text = f"data.{name} has the very rows of data.train, so its metrics flatter the model."
            warn("rows-seen", f"{text} A fraction, such as 0.2, holds rows out instead.")
    return _as_data(opened, recipe, sets, record, with_own_files)


def _own_rows(opened: OpenedData, run: _Run) -> tuple[_Encoded, dict[str, Shards]]:
    """The encoded rows of this rank's agents, by set."""
    spec, gate, block = opened.spec, opened.gate, opened.gate.block(run.agents)
    if opened.files:
        portions = read_own_files(opened.files, Reader(spec, opened.reading, gate))
        read, holders = _encode(portions, opened, run, gate), range(len(block))
    else:
        own, holders = None, block if len(opened.shared) < 2 else range(len(opened.shared))
        with among_readers(opened.shared, gate):
            if opened.shared:
                own = _encode(opened.shared, opened, run, gate.alone())
        opened.shared.clear()
        schema = gate.from_root("recipe", lambda: own and _measured(own.schema, gate))
        assert schema
        read = own or _Encoded(schema, [], [], [])
        read = read._replace(batches=dealt(read.batches, run.agents, gate))
        _tell_of_one_table(run.agents, gate)
    width = _measured(read.schema, gate).encoded_width
    with gate.together(), phase("loading", "putting the rows in order"):
        return read, assembled(read.batches, ["train", *spec.fractions()], holders, width)


def _encode(portions: Sequence[Portion], opened: OpenedData, run: _Run, gate: Gate) -> _Encoded:
    """All ranks that have `portions` call this together. `gate` is that of their first readers."""
    spec, (schema, sites) = opened.spec, _split(portions, opened, run, gate)
    assign(portions, sites)
    del sites  # which have entries for all rows
    if schema.prepared and not run.stored:
        schema = schema.with_fields(portions, spec, gate)
    with gate.together():
        as_written = schema.is_table and not (schema.prepared or spec.features or run.stored)
        serials = [title for x in portions if as_written for title in serial_columns(x)]
        checksums = [(portion.title, portion.checksum()) for portion in portions]
        return _Encoded(schema, encoded(portions, schema), checksums, serials)


def _split(
    portions: Sequence[Portion], opened: OpenedData, run: _Run, gate: Gate
) -> tuple[Schema, list[SiteRows]]:
    """Only the first reader of a source gets the sites in it."""
    spec, readers = opened.spec, portions[0].readers
    schema = readers.from_root(
        "recipe", lambda: agree_on_schema(portions, spec, gate, run.needs_classes, run.stored)
    )
    names = None if opened.files else opened.sites
    agents = opened.gate.block(run.agents) if opened.files else [None] * len(portions)
    with gate.together(), phase("loading", "gathering the labels"):
        with readers.together():
            _require_memory_for(schema, run.agents, opened)
        pairs = zip(portions, agents, strict=True)
        sites = [site for x, agent in pairs for site in sites_in(x, schema.labels, agent, names)]
    with readers.together(), phase("loading", "splitting the rows"):
        return schema, sites and split_rows(sites, schema, spec, run.seed, run.agents, gate)


def _build(
    opened: OpenedData, run: _Run, read: _Encoded, sets: dict[str, Shards]
) -> tuple[Recipe, dict[str, Shards], dict[str, Any]]:
    """The recipe, the features that it makes of the `sets`, and the record so far."""
    spec, gate, schema, block = opened.spec, opened.gate, read.schema, opened.gate.block(run.agents)
    # A shared table's agents are sites if `data.site` names them, or if they have a promise.
    has_sites = opened.sites or gate.promise
    one_table = not (has_sites or len(sets["train"].counts) > len(block))
    titles = [_title(agent, opened, run.agents) for agent in block] if has_sites else []
    if gate.promise:
        sets["train"], checksum = _conceal(sets, titles, schema, gate)
    else:
        checksum = _checksum(read.checksums, opened)

    train = sets["train"]
    sites = [train] if one_table else list(by_site(train))
    recipe = replace(_fit(sites, one_table, schema, spec, run, gate), reading=opened.reading)
    if recipe.preparation:
        _report(recipe, recipe.preparation, [train] if gate.promise else sets.values(), spec, gate)
    record: dict[str, Any] = {"checksums": {"train": checksum}}
    if run.stored:
        pass
    elif not has_sites:
        check_table(train, recipe, read.serials, gate)
    else:
        serials, named = read.serials if opened.files or gate.is_root else [], bool(opened.sites)
        by_title = dict(zip(titles, sites, strict=True))
        if columns := check_columns(by_title, recipe, serials, named, gate):
            record["columns"] = columns

    for name, shards in sets.items():
        shards = as_features(shards, recipe, one_table, gate)
        sets[name] = shards if len(shards.counts) == len(block) else shards.spread(len(block))
    return recipe, sets, record


def _fit(
    sites: Sequence[Shards], one_table: bool, schema: Schema, spec: DataSpec, run: _Run, gate: Gate
) -> Recipe:
    """From sums over the encoded training rows of all ranks' sites."""
    train, labels = [site.rows for site in sites], [site.labels for site in sites]
    if not schema.prepared:
        return Recipe(schema, None, spec.scale, fit_divisors(spec.scale, train, gate))
    if run.stored:
        return Recipe.from_record(run.stored)
    if run.agents == 1:
        weights = [np.full(len(own), 1 / sum(map(len, labels))) for own in labels]
    else:  # J counts agents alike
        weights = [np.repeat(1 / (run.agents * site.counts), site.counts) for site in sites]
    # Whitening is fitted to one target, and would scramble an image.
    may_mix = run.may_mix and not (schema.labels.classes or schema.shape)
    options = {"classifies": schema.labels.classifies, "may_mix": may_mix, "one_table": one_table}
    preparation = fit_preparation(train, labels, weights, gate, **options)
    if schema.labels.classes:
        preparation = replace(preparation, target=(0.0, 1.0))
    return Recipe(schema, preparation)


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
    recipe = Recipe.from_record(stored)
    opened = open_data(spec, None, world, recipe.reading, promise, whole=True)
    run = _Run(seed, len(opened.sites or ()), True, False, stored)

    def split(portions: list[Portion], gate: Gate) -> list[SiteRows]:
        _, sites = _split(portions, opened, run, gate)
        for name, given in spec.held_out_files().items():
            if files := files_for_sites(name, given, opened.sites or (), gate):
                reader = Reader(spec, recipe.reading, gate, held_out=True, whole=True)
                own = sites_of_set(name, read_own_files(files, reader), recipe, spec, gate)
                sites = [
                    replace(x, files=x.files | {name: y}) for x, y in zip(sites, own, strict=True)
                ]
        return sites

    if opened.files:
        reader = Reader(spec, recipe.reading, opened.gate, whole=True)
        return split(read_own_files(opened.files, reader), opened.gate)
    with opened.gate.together():
        return split(opened.shared, opened.gate.alone()) if opened.shared else []


def training_rows(sites: Sequence[SiteRows]) -> list[Portion]:
    """Held as an object, this stands for the `data.train` of one agent, in one run."""
    sources = [
        replace(x.source, labels=x.labels.astype(float), usable=np.sort(x.sets["train"]))
        for x in sites
    ]
    return [Portion(x.title, y, {0: y}, is_lent=True) for x, y in zip(sites, sources, strict=True)]


def _measured(schema: Schema, gate: Gate) -> Schema:
    gate.extent.columns = 3 * max(schema.width, schema.encoded_width)  # with marks and long tails
    return schema


def _title(agent: int, opened: OpenedData, agents: int) -> str:
    if opened.sites:
        return f"site {opened.sites[agent]}"
    return f"agent {agent}" if agents > 1 else opened.spec.title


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
            "the ranks that can open the one table read all its rows, and hand each agent its own. "
            "privacy covers what is sent after that, and the result. A file for each site keeps "
            "rows there.",
        )


def _conceal(
    sets: Mapping[str, Shards], titles: Sequence[str], schema: Schema, gate: Gate
) -> tuple[Shards, str]:
    """The training rows as a promise lets the run see them and, on rank 0, a checksum of all sets.

    The digest of all a site's rows shows a duplicate, and that of its training rows their order.
    """
    sites, own = list(by_site(sets["train"])), []
    with gate.at_site():
        _tell_of_concealing(dict(zip(titles, sites, strict=True)), schema, gate.min_rows)
        for at, site in enumerate(sites):
            of_all = digest(list(sets.values()), at, schema, gate)
            rows = concealed(site.rows, schema.categories, gate.min_rows, consume=True)
            sites[at] = replace(site, rows=rows)
            own.append((titles[at], of_all, digest_of_sums(rows, site.labels)))
        train = Shards.join(sites, consume=True)
    told = gate.summaries_to_root("checksums", own)
    check_duplicates({title: of_all for title, of_all, _ in told})
    return train, joined([of_all + of_train for _, of_all, of_train in told])


def _tell_of_concealing(sites: Mapping[str, Shards], schema: Schema, least: int) -> None:
    """For these sites' own eyes: which of their columns the run does not see as written."""
    names = [field.name for field in schema.used for _ in field.outputs] or schema.encoded_names
    places = []
    for title, site in sites.items():
        changed = columns_to_conceal(site.rows, schema.categories, least)
        if columns := list(dict.fromkeys(repr(names[at]) for at in changed)):
            places.append(f"{listed(columns)} at {title}")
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


def _report(
    recipe: Recipe, preparation: Preparation, sets: Iterable[Shards], spec: DataSpec, gate: Gate
) -> None:
    gaps = gate.sum("gap counts", np.sum([shards.rows.gaps() for shards in sets], axis=0))
    if gate.is_root:
        inform("columns-prepared", describe_preparation(recipe.schema, preparation, gaps))
        if spec.scale != "none":
            inform("key-ignored", f"data.prepare scales the columns, in place of {spec.scale}.")


def _checksum(own: Sequence[tuple[str, str]], opened: OpenedData) -> str:
    """On rank 0."""
    if not opened.files:
        return own[0][1] if own else ""
    checksums = dict(opened.gate.summaries_to_root("checksums", own))
    check_duplicates(checksums)
    return joined(list(checksums.values()))


def _as_data(
    opened: OpenedData,
    recipe: Recipe,
    sets: dict[str, Shards],
    record: dict[str, Any],
    with_own_files: Sequence[str],
) -> Data:
    spec, gate, train = opened.spec, opened.gate, sets["train"]
    classifies = recipe.labels.classifies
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
    record |= recipe.record() if gate.is_root else {"checksums": {}}
    if opened.sites:
        record["sites"] = opened.sites
    return Data(
        train=train,
        held_out={name: shards for name, shards in sets.items() if name != "train"},
        classifies=classifies,
        rows=rows,
        positives=positives,
        record=record,
        prepared=recipe.prepared,
        ridge=recipe.preparation.ridge if recipe.preparation else 0.0,
        target_scale=recipe.target[1],
        classes=tuple(recipe.labels.class_labels().tolist()) or None,
        shape=recipe.shape,
        own_held_out=(*spec.fractions(), *with_own_files) if opened.sites else (),
        gate=gate,
    )
