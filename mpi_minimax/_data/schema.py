"""The columns and labels that a model reads: agreed once among the sources, then imposed on all."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from .._core.arrays import offsets
from .._core.errors import InputError, counted
from .._core.notes import inform, warn
from .._io import Column, Dataset, read_frame
from .._io.rows import Rows
from .fields import COLUMN_ADVICE, Field, agree_on_fields, encode_fields
from .gate import Gate
from .labels import Label, LabelRule, common_labels, smallest_labels
from .portions import Portion
from .sources import Source, advising
from .spec import DataSpec

_ORDERS = (False, None, True)  # `day_first` is stored as -1, 0 and 1


class Outline(NamedTuple):
    """What one source tells all ranks of its columns."""

    title: str
    width: int
    names: tuple[str, ...] | None
    lowest_index: int | None  # of a LIBSVM file
    label_name: str | None
    id_name: str | None
    is_table: bool
    dropped: tuple[str | int, ...]
    complete: bool
    unlabelled: int
    shape: tuple[int, ...] | None

    @classmethod
    def of(cls, portion: Portion, least: int = 0) -> Self:
        """Fewer than `least` unlabelled rows count as none."""
        source, unlabelled = portion.head, portion.rows - portion.usable
        features = source.features
        if isinstance(features, Dataset):
            width, lowest, label = features.rows.width, features.lowest_index, features.label_name
        else:
            width, lowest = len(features), None
            label = source.label.name if source.label and source.named else None
        return cls(
            title=portion.title,
            width=width,
            names=source.names,
            lowest_index=lowest,
            label_name=label,
            id_name=source.id.name if source.id else None,
            is_table=bool(source.columns),
            dropped=source.dropped,
            complete=portion.is_complete,
            unlabelled=unlabelled if unlabelled >= least else 0,
            shape=features.shape if isinstance(features, Dataset) else None,
        )


class Schema(Struct, frozen=True, dict=True):
    """How any source becomes numbers."""

    width: int  # as the columns are read
    names: tuple[str, ...] | None
    index_base: int
    label_name: str | None
    id_name: str | None  # of the column that `predict` copies
    labels: LabelRule
    prepared: bool
    is_table: bool
    fields: tuple[Field, ...] = ()  # of a prepared table
    shape: tuple[int, ...] | None = None  # of a row that was flattened, such as an image

    @property
    def used(self) -> list[Field]:
        return [field for field in self.fields if field.outputs]

    @cached_property
    def encoded_names(self) -> list[str]:
        if self.fields:
            return [name for field in self.fields for name in field.outputs]
        return list(self.names or (f"x{self.index_base + at}" for at in range(self.width)))

    @property
    def encoded_width(self) -> int:
        return len(self.encoded_names) if self.fields else self.width

    @property
    def categories(self) -> list[slice]:
        """The encoded columns of each field of categories."""
        starts = offsets([len(field.outputs) for field in self.used]).tolist()
        kinds = enumerate(field.kind for field in self.used)
        return [slice(starts[at], starts[at + 1]) for at, kind in kinds if kind == "category"]

    def encode(self, source: Source) -> Rows:
        """Its features as numbers. If they are to be prepared, NaN marks a gap."""
        if self.fields:
            return encode_fields(self.used, self.used_columns(source))
        ordered = source.in_order(self.names, "the training data")
        return self._imposed(source.name, ordered.matrix(gaps=self.prepared))

    def used_columns(self, source: Source) -> Sequence[Column]:
        """One for each of the `used` fields."""
        if isinstance(source.features, Dataset):
            import pandas as pd

            cells = self._imposed(source.name, source.features).cells()
            table = read_frame(pd.DataFrame(cells), source.name)
            source = replace(source, features=table.columns, named=False)
        if source.named and self.names and source.names != self.names:
            names = [field.name for field in self.used]
            return source.in_order(names, "the training data", exactly=False).columns
        self._require_width(source.name, len(source.columns))
        return [x for field, x in zip(self.fields, source.columns, strict=True) if field.outputs]

    def with_fields(self, portions: Sequence[Portion], spec: DataSpec, gate: Gate) -> Self:
        """These come from the training rows alone, and so after the split."""
        with gate.together():
            if spec.categories and not self.is_table:
                raise InputError(
                    f"data.categories needs a table, and {spec.title} is none.", code="key-conflict"
                )
        if not self.is_table:
            return self
        fields, id_name = agree_on_fields(portions, self.names, spec, gate), self.id_name
        if id_name is None and spec.id is None and self.names:
            id_name = next((field.name for field in fields if field.kind == "identifier"), None)
        return replace(self, fields=fields, id_name=id_name)

    def check_sources(self, outlines: Sequence[Outline], spec: DataSpec, held_out: bool) -> None:
        """Says which rows are left out, and whether a LIBSVM file looks to be off by one."""
        if unlabelled := sum(outline.unlabelled for outline in outlines):
            title = outlines[0].title if held_out else spec.title
            rows = counted(unlabelled, "row")
            inform("rows-unlabelled", f"{title} has {rows} with no label, left out of the run.")
        from_zero = [outline for outline in outlines if outline.lowest_index == 0]
        if self.index_base or spec.index_base is not None or not (held_out or from_zero):
            return
        width = self.width if held_out else max(outline.width for outline in from_zero)
        if odd := [x.title for x in outlines if x.lowest_index and x.width == width + 1]:
            other = "the training data" if held_out else from_zero[0].title
            warn(
                "index-base",
                f"{odd[0]} has no index 0, and one index past the last of {other}, which counts "
                "from 0. If it counts from 1, its features are all off by one: number them alike.",
            )

    def fields_record(self) -> dict[str, Any]:
        """Its part of `/data/recipe`."""
        fields = self.fields
        return {
            "width": self.width,
            "header": self.names,
            "columns": [field.name for field in fields],
            "kinds": [field.kind for field in fields],
            "cased": np.array([field.cased for field in fields], np.int8),
            "day_first": np.array([_ORDERS.index(x.day_first) - 1 for x in fields], np.int8),
            "level_counts": np.array([len(field.levels) for field in fields]),
            "levels": [level for field in fields for level in field.levels],
        }

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> Self:
        recipe = record.get("recipe", {})
        starts = offsets(recipe.get("level_counts", []))
        fields = tuple(
            Field(
                name=name,
                kind=recipe["kinds"][at],
                levels=tuple(recipe.get("levels", [])[starts[at] : starts[at + 1]]),
                cased=bool(recipe["cased"][at]),
                day_first=_ORDERS[recipe["day_first"][at] + 1] if "day_first" in recipe else None,
            )
            for at, name in enumerate(recipe.get("columns", []))
        )
        names = recipe.get("header") if recipe else record.get("feature_names")
        return cls(
            width=recipe["width"] if recipe else record["features"],
            names=tuple(names) if names else None,
            index_base=record["index_base"],
            label_name=record.get("label_name"),
            id_name=record.get("id_name"),
            labels=LabelRule.from_record(record, bool(recipe)),
            prepared=bool(recipe),
            is_table=bool(fields),
            fields=fields,
            shape=tuple(map(int, record.get("row_shape", ()))) or None,
        )

    def _imposed(self, source: str, dataset: Dataset) -> Rows:
        """LIBSVM columns past the training set's are dropped: the model has no weight for them."""
        rows, base = dataset.rows, self.index_base
        if dataset.shape and self.shape and dataset.shape != self.shape:
            raise InputError(
                f"{source} has rows of the shape {dataset.shape}, but the training data's are "
                f"{self.shape}.",
                code="array-shape",
            )
        if dataset.lowest_index is None:
            self._require_width(source, rows.width)
            return rows
        if dataset.lowest_index < base:
            raise InputError(
                f"{source} has the feature index 0, but the training data counts from 1.",
                "If all the files count from 0, set data.index_base: 0.",
                code="index-base",
            )
        return rows.with_width(self.width, base)

    def _require_width(self, source: str, width: int) -> None:
        if width != self.width:
            raise InputError(
                f"{source} has {width} feature columns, but the training data has {self.width}.",
                "Give both the same columns.",
                code="column-count",
            )


def agree_on_schema(
    portions: Sequence[Portion],
    spec: DataSpec,
    gate: Gate,
    needs_classes: bool,
    stored: Mapping[str, Any] | None,
) -> Schema:
    """A prepared run that is resumed keeps the schema of its `stored` record."""
    with gate.together():
        if spec.target and gate.promise:
            raise InputError(
                "data.target: classes tells all ranks every label that each site has, even in one "
                "row, which `privacy` forbids.",
                "Make two classes with data.positive, or remove `privacy`.",
                code="privacy-refused",
            )
        own = [Outline.of(portion, gate.min_rows) for portion in portions]
        own_labels = [(x.title, _labels_to_tell(x, spec, needs_classes, gate)) for x in portions]
    outlines = gate.summaries("column names", own)
    told = gate.summaries("common labels" if gate.promise else "smallest labels", own_labels)
    seen = {title: labels for title, labels in told if labels is not None}
    first = outlines[0]
    with gate.together():
        with advising(COLUMN_ADVICE):
            for portion in portions:
                portion.head.in_order(first.names, first.title)
        if stored and "recipe" in stored:
            schema = Schema.from_record(stored)
        else:
            prepared = not stored and _is_to_be_prepared(outlines, spec)
            if spec.target:
                rule = LabelRule.of_classes(spec.title, seen)
            elif len(seen) < len(dict(told)):
                rule = LabelRule((), None)
            else:
                _require_common_labels(seen, spec, gate)
                rule = LabelRule.settle(spec.title, seen, spec.positive, needs_classes, prepared)
            schema = _settled(outlines, spec, rule, prepared)
    if gate.is_root and not stored:
        schema.check_sources(outlines, spec, held_out=False)
        schema.labels.check(seen)
    return schema


def _labels_to_tell(
    portion: Portion, spec: DataSpec, needs_classes: bool, gate: Gate
) -> list[Label] | None:
    """Under a promise, None for real targets, and a column that holds no labels is refused here."""
    title, labels = portion.title, np.asarray(portion.head.labels)[portion.head.usable]
    smallest = smallest_labels(labels, bool(spec.target))
    if not gate.promise:
        return smallest
    if len(smallest) > 2:
        rule = LabelRule.settle(title, {title: smallest}, spec.positive, needs_classes, False)
        if not rule.classifies:
            return None
    return common_labels(labels, gate.min_rows)


def _require_common_labels(seen: Mapping[str, list[Label]], spec: DataSpec, gate: Gate) -> None:
    if gate.promise and spec.positive is None and len(set().union(*seen.values())) < 2:
        raise InputError(
            f"{spec.title} needs two classes, each with {gate.min_rows} rows or more at some site.",
            "Check data.label, and privacy.min_rows.",
            code="label-classes",
        )


def _is_to_be_prepared(outlines: Sequence[Outline], spec: DataSpec) -> bool:
    if spec.prepare is None:
        return bool(spec.categories) or not all(outline.complete for outline in outlines)
    return spec.prepare is True


def _settled(
    outlines: Sequence[Outline], spec: DataSpec, rule: LabelRule, prepared: bool
) -> Schema:
    for key in spec.columns("drop"):
        if not any(key in outline.dropped for outline in outlines):
            raise InputError(
                f"data.drop has {key!r}, which is no column of {spec.title}.", code="column-missing"
            )
    first, base = outlines[0], spec.index_base
    if base is None:
        base = 0 if any(outline.lowest_index == 0 for outline in outlines) else 1
    width = max(x.width if x.lowest_index is None else x.width - base for x in outlines)
    if width < 1:
        raise InputError(f"{first.title} has labels but no features.", code="features-missing")
    return Schema(
        width=width,
        names=first.names,
        index_base=base,
        label_name=first.label_name,
        id_name=(first.id_name or None) if prepared or spec.id is not None else None,
        labels=rule,
        prepared=prepared,
        is_table=all(outline.is_table for outline in outlines),
        shape=first.shape,
    )
