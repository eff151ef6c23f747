"""From the rows that ranks have read to the features of their agents.

A shared source is loaded by rank 0 alone, in a world of one. Sites' files are loaded by all ranks.
"""

import hashlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from .._core.arrays import Floats
from .._core.errors import InputError
from .._core.limits import require_memory
from .._io.rows import Rows
from .._parallel.world import World
from .encoder import Encoder, encoded
from .labels import Label, LabelRule, distinct
from .opened import Opened
from .parts import Part, make_parts
from .sample import Sample
from .screening.columns import screen
from .shards import Shards
from .sources import Columns, Shape
from .spec import DataSpec


class Needs(NamedTuple):
    """What a problem asks of its data."""

    classes: bool
    may_mix: bool = True  # False where a constraint gives each column's own weight a meaning


class _Facts(NamedTuple):
    """What every rank learns of one source."""

    title: str
    shape: Shape
    labels: list[Label]  # the first few
    complete: bool
    unlabelled: int
    notes: tuple[str, ...]


@dataclass
class Loader:
    """All ranks of `world` call `load` together. Notes and warnings are whole on its rank 0."""

    opened: Opened
    world: World
    seed: int
    agents: int
    needs: Needs
    earlier: Mapping[str, Any] | None  # the record of a run that is being resumed

    def __post_init__(self) -> None:
        self.spec: DataSpec = self.opened.spec
        self.shares = self.opened.shares
        self.notes: list[str] = []
        self.warnings: list[str] = []

    def load(self) -> dict[str, Shards]:
        facts = self._gather_facts()
        prepares = self._prepares(facts)
        with self.world.together():
            self._match_columns(facts[0])
            self.encoder = self._settle(facts, prepares)
            rule = self.encoder.labels
            labels = self._for_each(lambda sample: rule.encode(sample.source, sample.labels))
        self.parts = self._split(labels, prepares and rule.classifies)
        if prepares and not self.encoder.recipe:
            raws = self._fit_recipe()
        else:
            with self.world.together():
                raws = self._for_each(self.encoder.raw)
        if prepares:
            self._report(raws)
        if not self.earlier:
            self.warnings += screen(self.parts, raws, self.encoder, self._all_tables, self.world)
        pairs = list(zip(self.parts, raws, strict=True))
        sets = {
            name: Shards.join([self._shards(part, raw, name) for part, raw in pairs])
            for name in self.parts[0].sets
        }
        self._gather_checksums([source.title for source in facts])
        return sets

    def _for_each(self, work: Any) -> list[Any]:
        """For each share, but only once for a sample that several sites are in."""
        done = {id(share.sample): share.sample for share in self.shares}
        done = {key: work(sample) for key, sample in done.items()}
        return [done[id(share.sample)] for share in self.shares]

    def _gather_facts(self) -> list[_Facts]:
        with self.world.together():
            own = self._for_each(_facts_of)
            if self.opened.files:
                own = [x._replace(title=y.title) for x, y in zip(own, self.shares, strict=True)]
        facts = [
            x for rank in self.world.allgather(list({id(x): x for x in own}.values())) for x in rank
        ]
        self.notes += [note for source in facts for note in source.notes]
        self.notes += left_out(self.spec.title, sum(source.unlabelled for source in facts))
        return facts

    def _gather_checksums(self, titles: Sequence[str]) -> None:
        with self.world.together():
            samples = {id(share.sample): share.sample for share in self.shares}
            own = [sample.checksum() for sample in samples.values()]
        sums = [x for rank in self.world.allgather(own) for x in rank]
        whole = hashlib.sha256("".join(sums).encode()).hexdigest()
        self.checksum = whole if self.opened.files or len(sums) > 1 else sums[0]
        self.warnings += _twins(titles, sums)

    def _prepares(self, facts: Sequence[_Facts]) -> bool:
        if self.earlier:
            return "recipe" in self.earlier
        if self.spec.prepare is None:
            return bool(self.spec.categories) or not all(source.complete for source in facts)
        return self.spec.prepare is True

    def _match_columns(self, first: _Facts) -> None:
        ordered = self._for_each(lambda sample: sample.in_order(first.shape.names, first.title))
        self.shares = [replace(x, sample=y) for x, y in zip(self.shares, ordered, strict=True)]

    def _settle(self, facts: Sequence[_Facts], prepares: bool) -> Encoder:
        spec, shapes, whole = self.spec, [source.shape for source in facts], self.opened.world
        self._all_tables = all(shape.is_table for shape in shapes)
        for key in spec.columns("drop"):
            if not any(key in shape.dropped for shape in shapes):
                raise InputError(f"data.drop has {key!r}, which is no column of {spec.title}.")
        columns = Columns.settle(shapes, spec.index_base)
        require_memory(
            8 * 8 * columns.width * len(whole.block(self.agents)),
            f"the {columns.width:,} features of {spec.title}",
            "Check its largest feature index, or spread the agents over more nodes.",
            whole.ranks_on_node,
        )
        self.warnings += columns.doubts(shapes, spec.index_base)
        if self.earlier and prepares:
            return Encoder.from_record(self.earlier)
        seen = {source.title: source.labels for source in facts}
        rule = LabelRule.settle(spec.title, seen, spec.positive, self.needs.classes, prepares)
        self.warnings += rule.doubts(seen)
        return Encoder(columns, rule)

    def _split(self, labels: Sequence[Floats], stratified: bool) -> list[Part]:
        with self.world.together():
            parts = make_parts(self.shares, labels, self.spec, self.seed, self.agents, stratified)
        if not self.encoder.labels.classifies:
            return parts
        present = self.world.max(
            [
                any((part.labels[part.sets[name]] == sign).any() for part in parts)
                for name in parts[0].sets
                for sign in (1, -1)
            ]
        )
        if not stratified and not present.all() and present.reshape(-1, 2).any(axis=1).all():
            self.notes.append("a random split left a set with one class, so it is stratified.")
            return self._split(labels, True)
        with self.world.together():
            if not present[:2].all():
                raise one_class("train", self.spec, bool(present[0]))
        return parts

    def _fit_recipe(self) -> list[Rows]:
        from .prepare.fitting import fit_fields, fit_recipe

        fields, doubts = (
            fit_fields(self.parts, self.spec, self.world) if self._all_tables else ((), [])
        )
        with self.world.together():
            if self.spec.categories and not fields:
                raise InputError(f"data.categories needs a table, and {self.spec.title} is none.")
            raws = self._for_each(lambda sample: encoded(sample, self.encoder.columns, fields))
        training = [
            (raw.take(part.sets["train"]), part.labels[part.sets["train"]])
            for part, raw in zip(self.parts, raws, strict=True)
        ]
        options = {"classifies": self.encoder.labels.classifies, "may_mix": self.needs.may_mix}
        recipe = fit_recipe(fields, self.parts, training, self.world, **options)
        self.encoder = replace(self.encoder, recipe=recipe)
        self.warnings += doubts
        return raws

    def _report(self, raws: Sequence[Rows]) -> None:
        from .prepare.report import report

        gaps = np.zeros(raws[0].width)
        for share, raw in zip(self.shares, raws, strict=True):
            if np.isnan(raw.values).any():
                own = raw.take(share.rows)
                gaps += np.bincount(own.columns[np.isnan(own.values)], minlength=raw.width)
        gaps = self.world.sum(gaps)
        if self.world.is_root and self.encoder.recipe:
            self.notes.append(report(self.encoder.recipe, self.encoder.encoded_names, gaps))

    def _shards(self, part: Part, raw: Rows, name: str) -> Shards:
        chosen = part.sets[name]
        counts = part.counts if name == "train" else np.array([len(chosen)])
        labels = self.encoder.targets(part.labels[chosen])
        return Shards(self.encoder.finish(raw.take(chosen)), labels, counts, chosen)


def one_class(name: str, spec: DataSpec, has_positives: bool) -> InputError:
    where = spec.held_out_files().get(name, spec.title)
    remedy = "Check data.positive." if name == "train" else f"Raise data.{name}, or set it to 0."
    missing = "negative" if has_positives else "positive"
    return InputError(
        f"the {name} set from {where} has one class only: no row is {missing}. {remedy}"
    )


def left_out(source: str, rows: int) -> Iterator[str]:
    if rows:
        counted = "1 row" if rows == 1 else f"{rows:,} rows"
        yield f"{source} has {counted} with no label, left out of the run."


def _facts_of(sample: Sample) -> _Facts:
    assert sample.labels is not None
    labels, unlabelled = distinct(sample.labels[sample.usable]), len(sample) - len(sample.usable)
    facts = labels, sample.is_complete(), unlabelled, sample.notes
    return _Facts(sample.source, Shape.of(sample), *facts)


def _twins(titles: Sequence[str], checksums: Sequence[str]) -> Iterator[str]:
    commonest, count = Counter(checksums).most_common(1)[0]
    if count > 1:
        first, second, *_ = (titles[n] for n, own in enumerate(checksums) if own == commonest)
        yield f"{first} and {second} have the very same rows. Check data.train."
