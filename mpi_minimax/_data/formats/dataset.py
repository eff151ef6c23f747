"""Features and labels, from a format that sets them apart."""

from dataclasses import dataclass, field

from ..._core.arrays import Array
from ..rows import Rows


@dataclass(frozen=True)
class Dataset:
    rows: Rows
    """Finite unless gaps were allowed. Index i of a LIBSVM file is column i, in either base."""
    labels: Array | None
    """Float64, or strings when the labels are text."""
    names: tuple[str, ...] | None
    """The features' names, where a header gives them."""
    lowest_index: int | None
    """The smallest index written in a LIBSVM file, or 1 if it has none."""
    label_name: str | None = field(default=None, kw_only=True)
    """The header of the labels' column."""
    notes: tuple[str, ...] = field(default=(), kw_only=True)
