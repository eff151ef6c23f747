"""The way from a source's rows to a model's features, and its form in a result."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
from msgspec import Struct
from msgspec.structs import asdict

from .._core.arrays import Floats, Integers, offsets
from .._core.errors import counted, listed
from .._io.rows import Rows
from .fields import GAP, Field
from .labels import LabelRule
from .schema import Schema
from .sources import READING, Source
from .spec import Scale

_MOST_LINES = 60
_CELLS_IN_A_PRODUCT = 2**19


def rows_in_a_product(width: int) -> int:
    """The bits that BLAS gives depend on where rows are cut into blocks, so this never changes."""
    return max(1, _CELLS_IN_A_PRODUCT // width)


class Terms(Struct, frozen=True):
    """The filled columns, then a mark for the gaps of some, then asinh(x / knee) of some."""

    fills: Floats
    marked: Integers
    bent: Integers
    knees: Floats

    def of(self, block: Rows) -> Rows:
        parts = [filled := self.filled(block)]
        if len(self.marked):
            parts.append(block.select(self.marked).with_values(lambda x, *_: np.isnan(x)))
        if len(self.bent):
            parts.append(self.bends(filled))
        return Rows.beside(parts)

    def filled(self, block: Rows) -> Rows:
        if not np.isnan(block.values).any():
            return block
        return block.with_values(lambda x, _, at: np.where(np.isnan(x), self.fills[at], x))

    def bends(self, filled: Rows) -> Rows:
        return filled.select(self.bent).with_values(lambda x, _, at: np.arcsinh(x / self.knees[at]))

    def names(self, columns: Sequence[str]) -> list[str]:
        bends = zip(self.bent, self.knees, strict=True)
        return [
            *columns,
            *(f"{columns[at]} is missing" for at in self.marked),
            *(f"asinh({columns[at]} / {knee:g})" for at, knee in bends),
        ]


class Affine(Struct, frozen=True):
    """features = ((terms − centres) × factors) @ whitening, which may be left out."""

    centres: Floats
    factors: Floats
    whitening: Floats | None = None

    @property
    def filled_in(self) -> int:
        """How many features need not be zero where a row's terms are."""
        return int(np.count_nonzero(self.centres)) if self.whitening is None else len(self.centres)

    def standardized(self, block: Rows) -> Rows:
        if block.is_dense or 2 * self.filled_in > block.width:
            cells = block.cells() - self.centres
            cells *= self.factors
            return Rows.of_cells(cells)
        centred = np.flatnonzero(self.centres)
        cells = (block.select(centred).cells() - self.centres[centred]) * self.factors[centred]
        return block.with_values(lambda x, _, at: x * self.factors[at]).with_columns(centred, cells)

    def whitened(self, standardized: Rows, first: int, total: int) -> Rows:
        """In place. They get the bits that they would among `total` rows, from `first` on."""
        if self.whitening is None:
            return standardized
        cells, size = standardized.cells(), rows_in_a_product(standardized.width)
        for start in range(-(first % size), len(cells), size):
            own, before = cells[max(start, 0) : start + size], max(-start, 0)
            after = min(size, total - first - start) - before - len(own)
            block = np.pad(own, [(before, after), (0, 0)]) if before or after else own
            own[:] = (block @ self.whitening)[before : before + len(own)]
        return Rows.of_cells(cells)


class ColumnBounds(Struct, frozen=True):
    """The declared range of each encoded column, and the most non-zeros of a row, or 0 for any."""

    low: Floats
    high: Floats
    nonzeros: int = 0

    def clamp(self, block: Rows) -> Rows:
        """A row keeps its first non-zeros. Where they are limited, a gap counts as zero."""
        if (self.low > 0).any() or (self.high < 0).any():  # zeros move too
            return Rows.of_cells(np.clip(block.cells(), self.low, self.high))
        rows, columns, values = block.entries()
        values = np.clip(values, self.low[columns], self.high[columns])
        if self.nonzeros:
            values[np.isnan(values)] = 0
            before = offsets(values != 0)
            values[before[:-1] - before[np.searchsorted(rows, rows)] >= self.nonzeros] = 0
        return Rows.of_entries(rows, columns, values, (len(block), block.width))


class Preparation(Struct, frozen=True):
    """All that `data.prepare` learned from the encoded training rows."""

    terms: Terms
    affine: Affine
    ridge: float  # relative to the loss's curvature
    target: tuple[float, float]  # the centre and scale of real targets
    bounds: ColumnBounds | None = None  # of columns that were declared

    def terms_of(self, block: Rows) -> Rows:
        return self.terms.of(self.bounds.clamp(block) if self.bounds else block)

    def standardized(self, block: Rows) -> Rows:
        return self.affine.standardized(self.terms_of(block))


class Recipe(Struct, frozen=True):
    """Rows are encoded by the schema, and then either prepared or scaled."""

    schema: Schema
    preparation: Preparation | None = None
    scale: Scale = "none"  # it never centres, so that sparse rows stay sparse
    divisors: Floats | None = None  # of each column
    reading: int = READING

    @property
    def prepared(self) -> bool:
        return self.preparation is not None

    @property
    def labels(self) -> LabelRule:
        return self.schema.labels

    @property
    def target(self) -> tuple[float, float]:
        """The centre and scale that real targets are standardized with."""
        return self.preparation.target if self.preparation else (0.0, 1.0)

    @property
    def width(self) -> int:
        return len(self.preparation.affine.centres) if self.preparation else self.schema.width

    @property
    def shape(self) -> tuple[int, ...] | None:
        """Of a row of features, if it was flattened and preparing it added none."""
        return self.schema.shape if self.width == self.schema.width else None

    @property
    def feature_names(self) -> list[str]:
        names = self.schema.encoded_names
        return self.preparation.terms.names(names) if self.preparation else list(names)

    def encode(self, source: Source) -> Rows:
        return self.schema.encode(source)

    def terms(self, encoded: Rows) -> Rows:
        """What the `coefficients` multiply."""
        if done := self.preparation:
            return encoded.mapped(done.terms_of, width=self.width if done.bounds else 0)
        return encoded

    def features(
        self, encoded: Rows, consume: bool = False, first: int = 0, total: int | None = None
    ) -> Rows:
        """What a problem sees. Of a set on several ranks, these are from row `first` of `total`."""
        if done := self.preparation:
            width = self.width if done.bounds else done.affine.filled_in
            standardized = encoded.mapped(done.standardized, consume, width)
            return done.affine.whitened(standardized, first, total or len(encoded))
        if self.divisors is None and self.scale != "unit-rows":
            return encoded
        return encoded.mapped(self._scaled, consume)

    def _scaled(self, block: Rows) -> Rows:
        if (divisors := self.divisors) is not None:
            return block.with_values(lambda x, _, column: x / divisors[column])
        lengths = np.sqrt(block.squared_norms())
        lengths[lengths == 0] = 1
        return block.with_values(lambda x, row, _: x / lengths[row])

    def targets(self, labels: Floats) -> Floats:
        return (labels - self.target[0]) / self.target[1]

    def coefficients(self, x: Floats) -> tuple[Floats, float]:
        """The weights of the terms, in their own units and the target's, and the intercept."""
        weights = x[: self.width]
        if not self.preparation:
            return weights if self.divisors is None else weights / self.divisors, 0.0
        affine, (centre, scale) = self.preparation.affine, self.target
        if affine.whitening is not None:
            weights = affine.whitening @ weights
        weights = weights * affine.factors
        return weights * scale, -float(weights @ affine.centres) * scale + centre

    def record(self) -> dict[str, Any]:
        """Its part of a result's `/data`, without what is empty."""
        schema, done = self.schema, self.preparation
        record = {
            "features": self.width,
            "feature_names": schema.names,
            "row_shape": schema.shape,
            "label_name": schema.label_name,
            "id_name": schema.id_name,
            "index_base": schema.index_base,
            "scale": self.scale,
            "scale_divisors": self.divisors,
            "reading": self.reading,
            **schema.labels.record(),
        }
        if done:
            steps = schema.fields_record() | asdict(done.terms) | asdict(done.affine)
            steps |= {"penalty": done.ridge, "target": np.array(done.target)}
            steps |= asdict(done.bounds) if done.bounds else {}
            record["recipe"] = {key: x for key, x in steps.items() if x is not None and np.size(x)}
            record["feature_names"] = self.feature_names if schema.fields or schema.names else None
        return {key: value for key, value in record.items() if value is not None}

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> Self:
        preparation = None
        if steps := record.get("recipe"):
            lists = (steps.get(key, np.empty(0, np.int64)) for key in ("marked", "bent", "knees"))
            preparation = Preparation(
                Terms(steps["fills"], *lists),
                Affine(steps["centres"], steps["factors"], steps.get("whitening")),
                steps["penalty"],
                tuple(steps["target"]),
                ColumnBounds(steps["low"], steps["high"], steps["nonzeros"])
                if "low" in steps
                else None,
            )
        return cls(
            schema=Schema.from_record(record),
            preparation=preparation,
            scale=record["scale"],
            divisors=record.get("scale_divisors"),
            reading=record["reading"],
        )


def describe_preparation(schema: Schema, done: Preparation, gaps: Floats) -> str:
    """What became of each column. `gaps` counts those of each encoded column, in all rows."""
    affine = done.affine
    if affine.whitening is not None:
        how = "centred, scaled and whitened"
    elif affine.centres[affine.factors > 0].all():
        how = "centred and scaled"
    else:
        how = "kept sparse and scaled"
    made, read = counted(len(affine.centres), "feature"), counted(schema.width, "column")
    head = f"data.prepare made {made} of {read}, {how}"
    if gaps.any():
        head += f", and filled {counted(int(gaps.sum()), 'empty cell')}"
    fates: dict[str, list[str]] = {}
    at = 0
    for field in schema.fields or (Field(name, "number") for name in schema.encoded_names):
        fates.setdefault(_fate(field, at, done, gaps), []).append(" ".join(field.name.split()))
        at += len(field.outputs)
    lines = [f"  {listed(names, 30)}: {fate}" for fate, names in fates.items()]
    if len(lines) > _MOST_LINES:
        lines[_MOST_LINES:] = ["  The rest is in /data/recipe of the result."]
    if done.target != (0, 1):
        lines.append("  the target: less {:.4g}, divided by {:.4g}".format(*done.target))
    return "\n".join([f"{head}:", *lines])


def shown(value: float, is_date: bool, digits: int = 4) -> str:
    """An encoded value, for messages."""
    return str(np.datetime64(int(value), "D")) if is_date else f"{value:.{digits}g}"


def _fate(field: Field, at: int, done: Preparation, gaps: Floats) -> str:
    """`at` is the field's first encoded column."""
    terms, factors = done.terms, done.affine.factors[at : at + len(field.outputs)]
    if not field.outputs:
        reason = "it is empty" if field.kind == "empty" else "an identifier or free text"
        return f"left out, as {reason}"
    if field.kind == "category" and factors.any():
        text = f"a feature for each of {listed([x for x in field.levels if x != GAP])}"
        return f"{text}, and one for gaps" if GAP in field.levels else text
    if not factors[0] and at not in terms.marked:
        return "no weight, as it is constant"
    parts = ["date, in days" if field.kind == "date" else "number"]
    if gaps[at]:
        fill = shown(terms.fills[at], field.kind == "date")
        parts.append(f"{counted(int(gaps[at]), 'gap')} filled with the mean, {fill}")
    if at in terms.marked:
        parts.append("a feature marks the gaps")
    if at in terms.bent:
        parts.append("a second feature shortens its long tail")
    return "; ".join(parts)
