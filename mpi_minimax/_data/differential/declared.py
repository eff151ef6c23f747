"""What a spec declares of the rows, in place of all that would be inferred from them."""

from typing import Self

import numpy as np
from msgspec import Struct

from ..._core.arrays import Array, Floats
from ..._core.errors import InputError
from ..fields import Field
from ..labels import LabelRule
from ..privacy import Matrix, Privacy, Range
from ..recipe import ColumnBounds
from ..schema import Schema
from ..spec import DataSpec

_WIDEST = 2000  # features. A site releases half their square


class DeclaredColumns(Struct, frozen=True):
    schema: Schema
    bounds: ColumnBounds
    numeric: Array  # of each encoded column: False for a category, or a sparse matrix's column
    active: int  # the most cells of a row that are not numeric, and not zero

    @classmethod
    def of(cls, privacy: Privacy, spec: DataSpec) -> Self:
        columns = privacy.declared()
        rule = LabelRule.settle(spec.title, {}, spec.positive, needs_classes=True, prepared=True)
        base = 1 if spec.index_base is None else spec.index_base
        if isinstance(columns, Matrix):
            _require_narrow(width := columns.width)
            active = min(columns.nonzeros or 0, width)
            return cls(
                Schema(width, None, base, None, None, rule, prepared=True, is_table=False),
                ColumnBounds(np.full(width, columns.low), np.full(width, columns.high), active),
                np.full(width, not active),
                active,
            )
        fields, ranges = [], []
        for name, column in columns.items():
            if isinstance(column, Range):
                fields.append(Field(name, "number"))
                ranges.append((column.low, column.high, True))
            else:
                cased = len({level.casefold() for level in column}) < len(column)
                fields.append(Field(name, "category", column, cased))
                ranges += [(0, 1, False)] * len(column)
        _require_narrow(len(ranges))
        low, high, numeric = np.array(ranges, np.float64).T
        id_name = spec.id if isinstance(spec.id, str) else None
        names = tuple(columns)
        schema = Schema(
            len(names), names, base, str(spec.label), id_name, rule, True, True, (*fields,)
        )
        return cls(schema, ColumnBounds(low, high), numeric > 0, len(fields) - int(numeric.sum()))

    @property
    def width(self) -> int:
        return len(self.numeric)

    @property
    def origins(self) -> Floats:
        """The middle of a number's range. Other cells keep their zero."""
        return np.where(self.numeric, (self.bounds.low + self.bounds.high) / 2, 0)

    @property
    def units(self) -> Floats:
        return np.asarray(
            np.maximum(self.bounds.high - self.origins, self.origins - self.bounds.low)
        )

    def to_unit(self, cells: Floats) -> Floats:
        return (cells - self.origins) / self.units


def _require_narrow(width: int) -> None:
    if width > _WIDEST:
        raise InputError(
            f"privacy.columns declares {width:,} features, and the limit is {_WIDEST:,}.",
            "Declare fewer: the noise grows with their number.",
            code="limit-exceeded",
        )
