"""Leaves each rank with its agents' rows."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from .._core.errors import InputError, listed
from .._parallel.world import World
from .gate import Gate
from .loading import Loader, Needs, left_out, one_class
from .opened import Opened
from .scaling import Scaling
from .shards import Data as Data
from .shards import Shards
from .sites import naturally
from .sources import Shape, read_sample
from .spec import DataSpec
from .spoilers import spoilers

# Results without this number read `rownames` as a feature and a commented header as a comment.
_READING = 2


def open_data(
    spec: DataSpec, agents: int | None, world: World, earlier: Mapping[str, Any] | None
) -> Opened:
    """`earlier` is the record of a run that is being resumed, on rank 0."""
    as_released = world.on_root(lambda: earlier is not None and "reading" not in earlier)
    opened = Opened(spec, agents, world, as_released)
    with world.together():
        if earlier and "sites" in earlier:
            _require_as_many_sites(list(earlier["sites"]), opened.sites or (), spec)
    return opened


def _require_as_many_sites(before: Sequence[str], now: Sequence[str], spec: DataSpec) -> None:
    """The stored network has an agent for each, so this cannot wait for the checksums."""
    if len(before) != len(now):
        changes = {"gone": set(before) - set(now), "new": set(now) - set(before)}
        named = "; ".join(f"{key}: {listed(naturally(x))}" for key, x in changes.items() if x)
        raise InputError(
            f"cannot resume: the run had {len(before):,} sites, and {spec.title} now has "
            f"{len(now):,} ({named}). Undo that, or start afresh with --force."
        )


def distribute(
    opened: Opened,
    seed: int,
    agents: int,
    needs: Needs,
    earlier: Mapping[str, Any] | None,
    note: Callable[[str], None],
) -> Data:
    spec, world = opened.spec, opened.world
    if opened.files:
        opened.read_own_files()
        earlier = world.on_root(lambda: earlier and _without_rows(earlier))
        loader = Loader(opened, world, seed, agents, needs, earlier)
        sets = loader.load()
    else:
        loader = Loader(opened, World(), seed, agents, needs, earlier)
        sets = _deal(world, partial(_shared, loader))
    checksums = {"train": loader.checksum} if world.is_root else {}
    for name, source in spec.held_out_files().items():
        sets |= _deal(world, partial(_held_out_file, loader, name, source, checksums))

    classifies, prepared, ridge, target_scale = world.on_root(lambda: _outline(loader))
    rows = world.join(sets["train"].counts)
    positives = world.join(sets["train"].sum_by_agent(sets["train"].labels > 0)).astype(np.int64)
    for name, shards in sets.items():
        _require_usable(name, shards, spec, classifies, world)
    scale = "none" if prepared else spec.scale
    scaling = Scaling.fit(scale, sets["train"].rows, int(rows.sum()), world)
    record: dict[str, Any] = {"rows": rows, "positives": positives if classifies else None}
    for name, shards in sets.items():
        origins = list(world.collect(shards.origins))
        record[f"{name}_rows"] = np.concatenate(origins) if origins else None
    sets = {name: replace(part, rows=scaling.apply(part.rows)) for name, part in sets.items()}
    remarks = [] if prepared else spoilers(loader, sets["train"], world)
    if world.is_root:
        record |= loader.encoder.record() | {
            "scale": scaling.kind,
            "scale_divisors": scaling.divisors,
            "sites": opened.sites,
            "id_name": _id_name(loader),
            "reading": None if opened.as_released else _READING,
            "warnings": (earlier or {}).get("warnings") or loader.warnings + remarks or None,
        }
        if scale != spec.scale:
            loader.notes.append(f"data.prepare scales the columns, in place of {spec.scale}.")
        for text in (*loader.notes, *loader.warnings, *remarks):
            note(text)
    kept = {key: value for key, value in record.items() if value is not None}
    by_site = tuple(spec.fractions()) if opened.sites else ()
    facts = rows, positives, kept | {"checksums": checksums}, prepared, ridge, target_scale, by_site
    return Data(sets.pop("train"), sets, classifies, *facts, Gate(world))


def _without_rows(record: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in record.items() if not key.endswith("_rows")}


def _shared(loader: Loader) -> dict[str, Shards]:
    sets = loader.load()
    if loader.opened.sites:
        return sets
    if loader.agents == 1:
        return {name: shards.spread(1) for name, shards in sets.items()}
    return {name: x if name == "train" else x.spread(loader.agents) for name, x in sets.items()}


def _held_out_file(
    loader: Loader, name: str, source: str, checksums: dict[str, str]
) -> dict[str, Shards]:
    encoder, spec = loader.encoder, loader.spec
    sample = read_sample(source, spec, held_out=True, as_released=loader.opened.as_released)
    chosen = sample.usable
    rows = encoder.finish(encoder.raw(sample).take(chosen))
    labels = encoder.targets(encoder.labels.encode(source, sample.labels)[chosen])
    loader.notes += [*sample.notes, *left_out(source, len(sample) - len(chosen))]
    loader.warnings += encoder.columns.doubts([Shape.of(sample)], spec.index_base, held_out=True)
    checksums[name] = sample.checksum()
    return {name: Shards(rows, labels, np.array([len(chosen)]), chosen).spread(loader.agents)}


def _deal(world: World, load: Callable[[], dict[str, Shards]]) -> dict[str, Shards]:
    """Rank 0 loads the sets of all agents, and each rank gets its own agents' part."""
    with world.together():
        sets = load() if world.is_root else {}

    def parts() -> Iterator[dict[str, Shards]]:
        for rank in range(world.size):
            yield {name: x.of_agents(world.block(len(x.counts), rank)) for name, x in sets.items()}

    return world.scatter(parts)


def _outline(loader: Loader) -> tuple[bool, bool, float, float]:
    classifies, recipe = loader.encoder.labels.classifies, loader.encoder.recipe
    if recipe:
        return classifies, True, recipe.penalty, recipe.target[1]
    return classifies, False, 0.0, 1.0


def _id_name(loader: Loader) -> str | None:
    """The column that `predict` copies: the one named, or else one that was found to be an id."""
    sample, recipe = loader.shares[0].sample, loader.encoder.recipe
    if sample.id and (loader.spec.id is not None or (recipe and sample.id.name)):
        return sample.id.name or None
    found = (x.name for x in (recipe.fields if recipe else ()) if x.kind == "identifier")
    return next(found, None) if sample.named else None


def _require_usable(
    name: str, shards: Shards, spec: DataSpec, classifies: bool, world: World
) -> None:
    mine = [len(shards.labels), int((shards.labels > 0).sum()), int((shards.labels < 0).sum())]
    has_rows, has_positives, has_negatives = world.max(mine)
    with world.together():
        if not has_rows:
            where = spec.held_out_files().get(name, spec.title)
            raise InputError(
                f"the {name} set from {where} has no rows. Raise data.{name}, or set it to 0."
            )
        if classifies and not (has_positives and has_negatives):
            raise one_class(name, spec, bool(has_positives))
