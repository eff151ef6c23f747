"""One source's rows, once it is settled which columns are features, label, id and site."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from .._core.arrays import Array, Floats, Integers
from .._core.errors import InputError, nearest
from .._io import Column, Dataset
from .._io.rows import Rows


@dataclass(frozen=True)
class Sample:
    source: str
    features: tuple[Column, ...] | Dataset
    labels: Array | None
    """Floats or strings, with NaN or an empty string for a row that has none."""
    usable: Integers
    """The rows to train and test on."""
    named: bool = False
    label: Column | None = None
    id: Column | None = None
    site: Column | None = None
    notes: tuple[str, ...] = ()
    dropped: tuple[str | int, ...] = ()
    """The entries of `data.drop` that it has."""
    checksum: Callable[[], str] = str
    """Of a run's source. Rows that are only scored have none."""

    @classmethod
    def of_matrix(cls, source: str, dataset: Dataset) -> Self:
        labels, named = dataset.labels, dataset.names is not None
        usable = np.arange(len(dataset.rows)) if labels is None else labelled(labels)
        return cls(source, dataset, labels, usable, named, notes=dataset.notes)

    @property
    def name(self) -> str:
        return self.source

    def __len__(self) -> int:
        features = self.features
        return len(features.rows if isinstance(features, Dataset) else features[0].gaps())

    @property
    def columns(self) -> tuple[Column, ...]:
        """Empty for a matrix."""
        return () if isinstance(self.features, Dataset) else self.features

    @property
    def names(self) -> tuple[str, ...] | None:
        if isinstance(self.features, Dataset):
            return self.features.names
        return tuple(column.name for column in self.features) if self.named else None

    def is_complete(self) -> bool:
        """Whether the features are all numbers, with no gap."""
        if isinstance(self.features, Dataset):
            return not np.isnan(self.features.rows.values).any()
        return all(column.kind == "number" and not column.gaps().any() for column in self.features)

    def dataset(self, gaps: bool = False) -> Dataset:
        """The features as they are written. With `gaps` they may hold NaN."""
        if isinstance(self.features, Dataset):
            rows = self.features.rows
            for entry in () if gaps else np.flatnonzero(np.isnan(rows.values))[:1]:
                raise InputError(
                    f"{self.source}, row {rows.owners()[entry] + 1}, column "
                    f"{rows.columns[entry] + 1}: the value is NaN. Fill it in or remove the row. "
                    "A run with data.prepare: true fills such gaps."
                )
            return self.features
        rows = Rows.from_columns([_numbers(column, gaps) for column in self.features])
        title = self.label.name if self.label and self.named else None
        return Dataset(rows, self.labels, self.names, None, label_name=title, notes=self.notes)

    def in_order(self, names: Sequence[str] | None, of: str, exactly: bool = True) -> Self:
        """With the columns of these names, which `of` has. Unnamed columns go by position."""
        if not (names and self.named and self.columns) or tuple(names) == self.names:
            return self
        remedy = "Give both the same columns, or list it in data.drop."
        chosen = []
        for name in names:
            if (column := find_column(self.source, self.columns, name)) is None:
                raise InputError(
                    f"{self.source} has no column named {name!r}, but {of} has. {remedy} "
                    f"{nearest(name, self.names or ())}"
                )
            chosen.append(column)
        for column in self.columns if exactly else ():
            if column not in chosen:
                raise InputError(
                    f"{self.source} has the column {column.title}, but {of} has not. {remedy}"
                )
        return replace(self, features=tuple(chosen))


def labelled(labels: Array) -> Integers:
    return np.flatnonzero(~np.isnan(labels) if labels.dtype.kind == "f" else labels != "")


def find_column(source: str, columns: Sequence[Column], name: str) -> Column | None:
    """By its exact name, or else without regard to case, spaces and underscores."""
    found = [column for column in columns if column.name == name]
    found = found or [column for column in columns if _loosely(column.name) == _loosely(name)]
    if len(found) > 1:
        raise InputError(f"{source}: {name!r} names several columns. Rename them.")
    return found[0] if found else None


def _loosely(name: str) -> str:
    return re.sub(r"[\s_']", "", name.casefold())


def _numbers(column: Column, gaps: bool) -> Floats:
    values = column.numbers()
    for row in () if gaps else np.flatnonzero(np.isnan(values))[:1]:
        raise column.gap_error(row)
    return values
