"""The way from any sample to a model's features and labels, and its form in a result."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

from .._core.arrays import Floats
from .._core.errors import InputError
from .._io import Column, Dataset, Table, read_frame
from .._io.cells import order_in_doubt
from .._io.rows import Rows
from .labels import LabelRule
from .sample import Sample
from .sources import Columns

if TYPE_CHECKING:
    from .prepare.encoding import Field
    from .prepare.recipe import Recipe


@dataclass(frozen=True)
class Encoder:
    columns: Columns  # as they are read, before any recipe
    labels: LabelRule
    recipe: "Recipe | None" = None

    @property
    def needed(self) -> tuple[str, ...] | None:
        """The names of the columns that new rows must have."""
        if self.recipe and self.recipe.fields and self.columns.names:
            return tuple(field.name for field in self.recipe.used)
        return self.columns.names

    @property
    def encoded_names(self) -> list[str]:
        if self.recipe and self.recipe.fields:
            return [name for field in self.recipe.fields for name in field.outputs]
        return self.columns.titles()

    @property
    def feature_names(self) -> list[str]:
        return self.recipe.terms.names(self.encoded_names) if self.recipe else self.encoded_names

    def raw(self, sample: Sample) -> Rows:
        if self.recipe:
            return encoded(sample, self.columns, self.recipe.fields)
        ordered = sample.in_order(self.columns.names, "the training data")
        return self.columns.impose(sample.source, ordered.dataset())

    def with_dates_settled(self, sample: Sample, note: Callable[[str], None]) -> Sample:
        """A few new rows may not show whether the day comes first, as the training rows did."""
        recipe, settled = self.recipe, {}
        if not recipe or not sample.columns or all(x.day_first is None for x in recipe.fields):
            return sample
        used = _used_columns(sample, self.columns, recipe.fields)
        for field, column in zip(recipe.used, used, strict=True):
            if field.day_first is None or column.values is not None:
                continue
            if order_in_doubt(column.categories()[0]) is not None:
                like = "31/01/2024" if field.day_first else "01/31/2024"
                settled[column] = replace(column, values=column.dates(like), declared="date")
                first = "day" if field.day_first else "month"
                note(f"column {column.title} is read with the {first} first, as in training.")
        return replace(sample, features=tuple(settled.get(x, x) for x in sample.columns))

    def doubts(self, sample: Sample, raw: Rows) -> Iterator[str]:
        """How new rows differ from the training rows, of which only a recipe keeps a picture."""
        if self.recipe:
            from .prepare.drift import drift

            fields = self.recipe.fields
            columns = _used_columns(sample, self.columns, fields) if fields else ()
            yield from drift(self.recipe, self.encoded_names, raw, columns)

    def terms(self, raw: Rows) -> Rows:
        """What a prepared model's coefficients multiply."""
        assert self.recipe is not None
        return Rows.from_matrix(self.recipe.terms.of(raw))

    def finish(self, raw: Rows) -> Rows:
        return self.recipe.affine.apply(self.recipe.terms.of(raw)) if self.recipe else raw

    def targets(self, labels: Floats) -> Floats:
        return (labels - self.recipe.target[0]) / self.recipe.target[1] if self.recipe else labels

    def record(self) -> dict[str, Any]:
        columns, recipe = self.columns, self.recipe
        record = {
            "features": columns.width,
            "feature_names": columns.names,
            "label_name": columns.label_name,
            "index_base": columns.index_base,
            **self.labels.record(),
        }
        if recipe:
            record["recipe"] = recipe.record() | {"width": columns.width}
            record["recipe"] |= {"header": columns.names} if columns.names else {}
            record["features"] = len(recipe.affine.centres)
            record["feature_names"] = self.feature_names if recipe.fields or columns.names else None
        return record

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> Self:
        width, names, recipe = record["features"], record.get("feature_names"), None
        if stored := record.get("recipe"):
            from .prepare.recipe import Recipe

            width, names, recipe = stored["width"], stored.get("header"), Recipe.from_record(stored)
        header = tuple(names) if names else None
        columns = Columns(width, header, record["index_base"], record.get("label_name"))
        return cls(columns, LabelRule.from_record(record, recipe is not None), recipe)


def encoded(sample: Sample, columns: Columns, fields: "tuple[Field, ...]") -> Rows:
    """For a recipe: as numbers, with NaN for gaps."""
    from .prepare.encoding import encode

    if not fields:
        ordered = sample.in_order(columns.names, "the training data")
        return columns.impose(sample.source, ordered.dataset(gaps=True))
    return encode(fields, _used_columns(sample, columns, fields))


def _used_columns(sample: Sample, columns: Columns, fields: "Sequence[Field]") -> Sequence[Column]:
    if isinstance(sample.features, Dataset):
        table = _as_table(sample.source, columns.impose(sample.source, sample.features))
        sample = replace(sample, features=table.columns, named=False)
    if sample.named and columns.names and sample.names != columns.names:
        names = [field.name for field in fields if field.outputs]
        return sample.in_order(names, "the training data", False).columns
    if len(sample.columns) != len(fields):
        raise InputError(
            f"{sample.source} has {len(sample.columns)} feature columns, but the training data "
            f"has {len(fields)}. Give both the same columns."
        )
    pairs = zip(fields, sample.columns, strict=True)
    return [column for field, column in pairs if field.outputs]


def _as_table(source: str, rows: Rows) -> Table:
    import pandas as pd

    return read_frame(pd.DataFrame(rows.matrix().toarray()), source)
