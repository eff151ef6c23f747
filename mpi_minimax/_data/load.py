"""From a spec's `data` section to each rank's rows. `_build` is the whole way.

Sites' files are loaded by all ranks together. A source that the agents share goes the same way on
rank 0 alone, and is then dealt out.
"""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from .._core.errors import InputError
from .._core.limits import require_memory
from .._core.notes import inform
from .._io.rows import Rows
from .._parallel.world import World
from .checks import check_columns, check_duplicates
from .fields import COLUMN_ADVICE
from .gate import Gate
from .privacy import Privacy
from .recipe import Preparation, Recipe, describe_preparation
from .schema import Outline, Schema, agree_on_schema
from .shards import Data, Shards
from .sites import SiteRows, each_source, read_own_files, read_shared, site_files, sources_of
from .sources import READING as READING
from .sources import Source, advising, read_source
from .spec import DataSpec
from .split import require_both_classes, require_rows, row_weights, split_rows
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


def open_data(
    spec: DataSpec,
    agents: int | None,
    world: World,
    reading: int = READING,
    promise: Privacy | None = None,
) -> OpenedData:
    """All ranks call this together. A resumed run gives the `reading` that it began with."""
    gate, shared = Gate(world, promise), list[SiteRows]()
    files = site_files(spec, gate)

    def read() -> tuple[str, ...] | None:
        rows, names = read_shared(spec, reading)
        shared.extend(rows)
        if not names:  # at once, since a large graph's spectrum takes minutes
            count = sum(len(site.sets["train"]) for site in rows)
            held_out = sum(round(part * count) for part in spec.fractions().values())
            require_rows(count - held_out, agents or 0, spec)
        return names

    sites: tuple[str, ...] | None = tuple(files)
    if not files:
        sites = gate.from_root("site names", read)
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
    build = partial(_build, opened, seed, agents, needs_classes, may_mix)
    recipe, sets, checksums = None, dict[str, Shards](), dict[str, str]()
    if opened.files:
        sites = read_own_files(opened.files, spec, opened.reading, gate)
        stored = gate.from_root("recipe", lambda: _without_row_numbers(stored))
        recipe, sets, checksums["train"] = build(stored, sites, gate)
    else:
        with gate.together():
            if gate.is_root:
                recipe, sets, checksums["train"] = build(stored, opened.shared, Gate(World()))
        sets = _deal(sets, agents, gate)
    for name, reference in spec.held_out_files().items():
        held_out = {}
        with gate.together():
            if gate.is_root and recipe:
                held_out[name], checksums[name] = _read_held_out(reference, spec, recipe)
        sets |= _deal(held_out, agents, gate)
    return _as_data(opened, recipe, sets, checksums)


def _build(
    opened: OpenedData,
    seed: int,
    agents: int,
    needs_classes: bool,
    may_mix: bool,
    stored: Record | None,
    sites: list[SiteRows],
    gate: Gate,
) -> tuple[Recipe, dict[str, Shards], str]:
    """The recipe, this rank's shards of each set, and the checksum of all sources."""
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
    train = [rows.take(site.sets["train"]) for site, rows in zip(sites, encoded, strict=True)]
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
        _report(schema, recipe.preparation, sites, encoded, spec, gate)
    if not stored:
        check_columns(sites, encoded, recipe, spec, agents, gate)

    # Shards
    own = [_shards(*site, recipe) for site in zip(sites, encoded, train, strict=True)]
    sets = {name: Shards.join([shards[name] for shards in own]) for name in own[0]}
    return replace(recipe, reading=opened.reading), sets, _checksum(sites, opened, gate)


def split_sites(
    spec: DataSpec,
    seed: int,
    stored: Record,
    world: World | None = None,
    promise: Privacy | None = None,
) -> list[SiteRows]:
    """This rank's sites, as the run of that record split them. All ranks call this together.

    Rank 0 has all those of `data.site`.
    """
    world = world or World()
    opened = open_data(spec, None, world, Recipe.from_record(stored).reading, promise)

    def split(sites: list[SiteRows], gate: Gate) -> list[SiteRows]:
        schema, sites = agree_on_schema(sites, spec, gate, True, stored)
        return split_rows(sites, schema, spec, seed, len(opened.sites or ()), gate)

    if opened.files:
        return split(read_own_files(opened.files, spec, opened.reading, opened.gate), opened.gate)
    with opened.gate.together():
        return split(opened.shared, Gate(World(), promise)) if world.is_root else []


def training_rows(sites: Sequence[SiteRows]) -> list[SiteRows]:
    """Held as an object, this stands for the `data.train` of one agent."""
    return [SiteRows.of(site.title, site.source, np.sort(site.sets["train"])) for site in sites]


def _without_row_numbers(record: Record | None) -> Record | None:
    return record and {key: value for key, value in record.items() if not key.endswith("_rows")}


def _require_memory_for(schema: Schema, agents: int, opened: OpenedData) -> None:
    require_memory(
        8 * 8 * schema.width * len(opened.gate.block(agents)),
        f"the {schema.width:,} features of {opened.spec.title}",
        "Check its largest feature index, or spread the agents over more nodes.",
        opened.gate.ranks_on_node,
    )


def _report(
    schema: Schema,
    preparation: Preparation,
    sites: Sequence[SiteRows],
    encoded: Sequence[Rows],
    spec: DataSpec,
    gate: Gate,
) -> None:
    gaps = np.zeros(encoded[0].width)
    complete = each_source(sites, Source.is_complete)
    for site, rows, is_complete in zip(sites, encoded, complete, strict=True):
        if not is_complete:
            own = rows.take(np.concatenate(list(site.sets.values())))
            gaps += np.bincount(own.columns[np.isnan(own.values)], minlength=rows.width)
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
    joined = "".join(checksums.values())
    if opened.files or len(checksums) > 1:
        return hashlib.sha256(joined.encode()).hexdigest()
    return joined


def _read_held_out(reference: str, spec: DataSpec, recipe: Recipe) -> tuple[Shards, str]:
    """The rows of a file, and its checksum."""
    source = read_source(reference, spec, recipe.reading, held_out=True)
    chosen = source.usable
    with advising(COLUMN_ADVICE):
        rows = recipe.features(recipe.encode(source).take(chosen))
    targets = recipe.targets(recipe.labels.encode(source.name, source.labels)[chosen])
    recipe.schema.check_sources([Outline.of(source.name, source)], spec, held_out=True)
    return Shards(rows, targets, np.array([len(chosen)]), chosen), source.checksum()


def _deal(sets: dict[str, Shards], agents: int, gate: Gate) -> dict[str, Shards]:
    """From rank 0's sets, each rank gets its agents' rows. Rows of no agent are shared evenly."""
    whole = {name: x if len(x.counts) == agents else x.spread(agents) for name, x in sets.items()}

    def parts() -> Iterator[dict[str, Shards]]:
        for rank in range(gate.ranks):
            yield {name: x.of_agents(gate.block(agents, rank)) for name, x in whole.items()}

    return gate.deal("shared rows", parts)


def _as_data(
    opened: OpenedData, recipe: Recipe | None, sets: dict[str, Shards], checksums: dict[str, str]
) -> Data:
    """Only rank 0 need have the recipe and the checksums."""
    spec, gate, train = opened.spec, opened.gate, sets["train"]

    def traits() -> tuple[bool, bool, float, float, Any, Any]:
        assert recipe is not None
        ridge = recipe.preparation.ridge if recipe.preparation else 0.0
        classes = tuple(recipe.labels.class_labels().tolist()) or None
        target_scale = recipe.target[1]
        return recipe.labels.classifies, recipe.prepared, ridge, target_scale, classes, recipe.shape

    classifies, prepared, ridge, target_scale, classes, shape = gate.from_root("recipe", traits)
    own = np.column_stack([train.counts, train.sum_by_agent(train.labels > 0).astype(np.int64)])
    rows, positives = np.array(gate.summaries("class counts", own.tolist())).T.copy()
    record: dict[str, Any] = {"rows": rows, "checksums": checksums if gate.is_root else {}}
    if classifies:
        record["positives"] = positives
    for name, shards in sets.items():
        _require_usable(name, shards, spec, classifies, gate)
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
        own_held_out=tuple(spec.fractions()) if opened.sites else (),
        gate=gate,
    )


def _require_usable(
    name: str, shards: Shards, spec: DataSpec, classifies: bool, gate: Gate
) -> None:
    own = [len(shards.labels) > 0, bool((shards.labels > 0).any()), bool((shards.labels < 0).any())]
    has_rows, has_positives, has_negatives = gate.max("classes present", own)
    with gate.together():
        if not has_rows:
            raise InputError(
                f"the {name} set from {spec.title_of_set(name)} has no rows.",
                f"Raise data.{name}, or set it to 0.",
                code="rows-too-few",
            )
        if classifies:
            require_both_classes(name, spec, has_positives, has_negatives)
