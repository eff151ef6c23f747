"""Held-out sets that have files of their own, and what any set must hold."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from msgspec.structs import replace

from .._core.arrays import offsets
from .._core.errors import InputError
from .._io.rows import Rows
from .concealing import concealed, digest_of_sums
from .dealing import assembled, assign, dealt, encoded
from .gate import Gate
from .opening import OpenedData, among_readers
from .portions import Portion, Reader, joined
from .recipe import Recipe
from .schema import Outline, Schema
from .shards import Shards
from .sites import SiteRows, files_for_sites, read_own_files, sites_in
from .spec import DataSpec
from .split import require_both_classes, tell_of_thinning, thinned


def load_held_out(
    name: str, opened: OpenedData, recipe: Recipe, agents: int
) -> tuple[Shards, str, bool]:
    """This rank's rows, the checksum of all on rank 0, and whether each site has a file.

    The rows of one file are shared evenly, but a promise leaves them all with the first agent.
    """
    spec, gate, schema = opened.spec, opened.gate, recipe.schema
    given, block = spec.held_out_files()[name], gate.block(agents)
    reader = Reader(spec, recipe.reading, gate, held_out=True)
    if files := files_for_sites(name, given, opened.sites or (), gate):
        portions = read_own_files(files, reader)
        assign(portions, sites_of_set(name, portions, recipe, spec, gate))
        with gate.together():
            batches, own = encoded(portions, schema), [x.checksum() for x in portions]
    else:
        portions, batches, own = reader.shared(spec.title_of_set(name), str(given)), [], []
        with among_readers(portions, gate):
            if portions:
                sites = sites_of_set(name, portions, recipe, spec, gate.alone())
                counts = np.zeros(1 if gate.promise else agents, np.int64)
                assign(portions, [replace(site, counts=counts) for site in sites])
                batches, own = encoded(portions, schema), [portions[0].checksum()]
        batches = dealt(batches, agents, gate)
    with gate.together():
        holders = range(len(block)) if files else block
        shards = assembled(batches, [name], holders, schema.encoded_width)[name]
        if gate.promise:
            own = [digest([shards], at, schema, gate) for at in range(len(own))]
    checksums = gate.summaries_to_root("checksums", own if files or gate.is_root else [])
    checksum = joined(checksums) if files else "".join(checksums)
    return as_features(shards, recipe, not (files or gate.promise), gate), checksum, bool(files)


def sites_of_set(
    name: str, portions: Sequence[Portion], recipe: Recipe, spec: DataSpec, gate: Gate
) -> list[SiteRows]:
    """One for each portion, on its first reader, with all its rows in the set of that name."""
    with gate.at_site():
        sites = [site for portion in portions for site in sites_in(portion, recipe.labels, None)]
        for portion in portions[: len(sites)]:
            outline = Outline.of(portion)._replace(title=portion.head.name)
            recipe.schema.check_sources([outline], spec, held_out=True)
    sites = [replace(site, sets={name: site.sets["train"]}) for site in sites]
    if gate.promise:
        sites, losses = thinned(sites, recipe.labels.classifies, gate.min_rows)
        tell_of_thinning(losses, gate)
    return sites


def as_features(shards: Shards, recipe: Recipe, of_one_table: bool, gate: Gate) -> Shards:
    """It consumes the encoded rows. All ranks call this together.

    A whitened row's last bits depend on its place in the one table, or among its site's rows.
    """
    parts, place = [shards], dict[str, Any]()
    if recipe.preparation and of_one_table:
        ends = offsets(gate.summaries("row counts", [len(shards.rows)])).tolist()
        place = {"first": ends[gate.rank], "total": ends[-1]}
    elif recipe.preparation:
        parts = list(by_site(shards))
    with gate.together():
        rows = Rows.stack([recipe.features(x.rows, True, **place) for x in parts], consume=True)
    return replace(shards, rows=rows, labels=recipe.targets(shards.labels))


def by_site(shards: Shards) -> Iterator[Shards]:
    """Views."""
    return (shards.of_agents(range(at, at + 1)) for at in range(len(shards.counts)))


def digest(sets: Sequence[Shards], site: int, schema: Schema, gate: Gate) -> str:
    """Of the encoded rows that one of this rank's sites has in these sets, in its file's order."""
    own = Shards.join([shards.of_agents(range(site, site + 1)) for shards in sets])
    order = np.argsort(own.origins)
    rows = concealed(own.rows.take(order), schema.categories, gate.min_rows, consume=True)
    return digest_of_sums(rows, own.labels[order])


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
