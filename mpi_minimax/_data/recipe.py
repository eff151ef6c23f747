"""The way from a source's rows to a model's features, and its form in a result."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from .._core.arrays import Floats, Integers, offsets
from .._core.errors import counted, listed
from .._io.rows import Rows
from .fields import GAP, Field
from .labels import LabelRule
from .schema import Schema
from .sources import READING, Source
from .spec import Scale

_CELLS_AT_ONCE = 2**19
_MOST_LINES = 60


@dataclass(frozen=True)
class Terms:
    """The filled columns, then a mark for the gaps of some, then asinh(x / knee) of some."""

    fills: Floats
    marked: Integers
    bent: Integers
    knees: Floats

    def of(self, encoded: Rows) -> Rows:
        from scipy import sparse

        gaps = np.isnan(encoded.values)
        if not (gaps.any() or len(self.marked) or len(self.bent)):
            return encoded
        marks = replace(encoded, values=gaps.astype(np.float64)).matrix()[:, self.marked]
        values = np.where(gaps, self.fills[encoded.columns], encoded.values)
        filled = replace(encoded, values=values).matrix()
        bends = filled[:, self.bent]
        bends.data = np.arcsinh(bends.data / self.knees[bends.indices])
        terms = sparse.hstack([filled, marks, bends], format="csr")
        terms.eliminate_zeros()
        starts, columns = terms.indptr.astype(np.int64), terms.indices.astype(np.int32, copy=False)
        return Rows(starts, columns, terms.data, terms.shape[1])

    def names(self, columns: Sequence[str]) -> list[str]:
        bends = zip(self.bent, self.knees, strict=True)
        return [
            *columns,
            *(f"{columns[at]} is missing" for at in self.marked),
            *(f"asinh({columns[at]} / {knee:g})" for at, knee in bends),
        ]


@dataclass(frozen=True)
class Affine:
    """features = ((terms − centres) × factors) @ whitening, which may be left out."""

    centres: Floats
    factors: Floats
    whitening: Floats | None = None

    def apply(self, terms: Rows) -> Rows:
        from scipy import sparse

        if self.whitening is not None and len(terms):
            return Rows.stack([Rows.from_matrix(x @ self.whitening) for _, x in self.blocks(terms)])
        moved, centres = terms.matrix(), sparse.csr_array(self.centres[None])
        if centres.nnz:
            moved = moved - centres[np.zeros(len(terms), np.int64)]
        moved.data = moved.data * self.factors[moved.indices]
        return Rows.from_matrix(moved)

    def blocks(self, terms: Rows) -> Iterator[tuple[slice, Floats]]:
        """Centred and scaled, a few dense rows at a time."""
        matrix, size = terms.matrix(), max(1, _CELLS_AT_ONCE // terms.width)
        for first in range(0, len(terms), size):
            rows = slice(first, first + size)
            yield rows, (matrix[rows].toarray() - self.centres) * self.factors


@dataclass(frozen=True)
class ColumnBounds:
    """The declared range of each encoded column, and the most non-zeros of a row, or 0 for any."""

    low: Floats
    high: Floats
    nonzeros: int = 0

    def clamp(self, rows: Rows) -> Rows:
        """A row keeps its first non-zeros. Where they are limited, a gap counts as zero."""
        if (self.low > 0).any() or (self.high < 0).any():  # zeros move too
            return Rows.from_matrix(np.clip(rows.matrix().toarray(), self.low, self.high))
        values = np.clip(rows.values, self.low[rows.columns], self.high[rows.columns])
        kept = values != 0
        if self.nonzeros:
            kept &= ~np.isnan(values)
            before = offsets(kept)
            kept &= before[:-1] - before[rows.starts[rows.owners()]] < self.nonzeros
        return Rows(offsets(kept)[rows.starts], rows.columns[kept], values[kept], rows.width)


@dataclass(frozen=True)
class Preparation:
    """All that `data.prepare` learned from the encoded training rows."""

    terms: Terms
    affine: Affine
    ridge: float  # relative to the loss's curvature
    target: tuple[float, float]  # the centre and scale of real targets
    bounds: ColumnBounds | None = None  # of columns that were declared


@dataclass(frozen=True)
class Recipe:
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
        if not (done := self.preparation):
            return encoded
        return done.terms.of(done.bounds.clamp(encoded) if done.bounds else encoded)

    def features(self, encoded: Rows) -> Rows:
        """What a problem sees."""
        if self.preparation:
            return self.preparation.affine.apply(self.terms(encoded))
        if self.divisors is not None:
            return replace(encoded, values=encoded.values / self.divisors[encoded.columns])
        if self.scale == "unit-rows":
            lengths = np.sqrt(encoded.squared_norms())
            return replace(encoded, values=encoded.values / lengths[encoded.owners()])
        return encoded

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
            steps = schema.fields_record() | vars(done.terms) | vars(done.affine)
            steps |= {"penalty": done.ridge, "target": np.array(done.target)}
            steps |= vars(done.bounds) if done.bounds else {}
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
