"""The rows of a file or object, and which of its columns are features, label, id and site."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from .._core.arrays import Array, Floats, Integers
from .._core.errors import InputError, nearest
from .._core.plugins import is_object
from .._io import READING as READING
from .._io import Column, Dataset, Plan, Table, plan_file
from .._io.cells import is_numeral, loosely
from .._io.rows import Rows
from .known import KNOWN, is_known
from .spec import DataSpec

LABEL_NAMES = ("label", "labels", "class", "target")

LABEL_ADVICE = "Name the labels in data.label."
READING_ADVICE = {
    "file-format": "data.format names the format.",
    "sheet-missing": "data.sheet names the sheet.",
    "column-missing": LABEL_ADVICE,
    "column-ambiguous": LABEL_ADVICE,
}


class Source(Struct, frozen=True, eq=False):
    """The rows of one file or object: a table's columns in their roles, or a matrix."""

    name: str
    features: tuple[Column, ...] | Dataset
    labels: Array | None  # floats or strings, with NaN or "" for a row that has none
    usable: Integers  # the rows to train and test on
    named: bool = False
    label: Column | None = None
    id: Column | None = None
    site: Column | None = None
    dropped: tuple[str | int, ...] = ()  # the entries of `data.drop` that it has

    @classmethod
    def of_matrix(cls, name: str, dataset: Dataset) -> Self:
        usable = _labelled(dataset.labels, len(dataset.rows))
        return cls(name, dataset, dataset.labels, usable, dataset.names is not None)

    @classmethod
    def of_table(
        cls, table: Table, features: Sequence[Column], label: Column | None, of_classes: bool
    ) -> Self:
        labels = None if label is None else _labels_in(label, of_classes)
        usable = _labelled(labels, len(table))
        return cls(table.source, tuple(features), labels, usable, table.named, label)

    def __len__(self) -> int:
        if self.labels is not None:
            return len(self.labels)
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
            return not self.features.rows.find(np.isnan)
        return all(column.kind == "number" and not column.gaps().any() for column in self.features)

    def matrix(self, gaps: bool = False) -> Dataset:
        """The features as they are written. With `gaps` they may hold NaN."""
        if not isinstance(self.features, Dataset):
            rows = Rows.from_columns([_numbers(column, gaps) for column in self.features])
            title = self.label.name if self.label and self.named else None
            return Dataset(rows, self.labels, self.names, None, label_name=title)
        if not gaps and (cell := self.features.rows.find(np.isnan)):
            raise InputError(
                f"{self.name}, row {cell[0] + 1}, column {cell[1] + 1}: the value is NaN.",
                "Fill it in or remove the row. A prepared run fills such gaps.",
                code="cell-missing",
            )
        return self.features

    def in_order(self, names: Sequence[str] | None, of: str, exactly: bool = True) -> Self:
        """With the columns of these names, which `of` has. Unnamed columns go by position."""
        if not (names and self.named and self.columns) or tuple(names) == self.names:
            return self
        chosen = []
        for name in names:
            if (column := find_column(self.name, self.columns, name)) is None:
                raise InputError(
                    f"{self.name} has no column named {name!r}, but {of} has.",
                    f"Give both the same columns. {nearest(name, self.names or ())}",
                    code="column-missing",
                )
            chosen.append(column)
        if exactly and (extra := [column for column in self.columns if column not in chosen]):
            raise InputError(
                f"{self.name} has the column {extra[0].title}, but {of} has not.",
                "Give both the same columns.",
                code="column-mismatch",
            )
        return replace(self, features=tuple(chosen))


def plan_source(reference: str, spec: DataSpec, reading: int, size: int | None) -> Plan | None:
    """None for an object or a known name."""
    if is_object(reference) or is_known(reference):
        return None
    path, exists = Path(reference), os.path.exists(reference)  # noqa: PTH110
    if os.path.isdir(reference) or ("*" in reference and not exists):  # noqa: PTH112
        raise InputError(
            f"{reference} is not one file.",
            "For a file per agent, give data.train a pattern such as sites/*.csv.",
            code="file-unreadable",
        )
    if not path.suffix and not exists:
        raise InputError(
            f"{reference} does not exist, and {path.name} is no known data set.",
            nearest(path.name, KNOWN),
            code="file-missing",
        )
    with advising(READING_ADVICE):
        keys: dict[str, Any] = {"format": spec.format, "label": spec.label, "sheet": spec.sheet}
        return plan_file(path, size, reading=reading, gaps=spec.prepare is not False, **keys)


def source_of(
    raw: Table | Dataset,
    name: str,
    spec: DataSpec,
    reading: int,
    held_out: bool,
    labels: Column | None = None,
) -> Source:
    """Held-out rows need no id and no site. A table's `labels` may be given apart from it."""
    if isinstance(raw, Table):
        return _with_roles(as_read(raw, reading), spec, labels, held_out)
    keys = [key for key in ("site", "id", "drop", "features") if getattr(spec, key) is not None]
    if keys and not held_out:
        raise InputError(
            f"data.{keys[0]} needs a table of columns, and {name} is none.", code="key-conflict"
        )
    if raw.labels is None:
        raise InputError(f"{name} has no labels.", "Give the pair (X, y).", code="label-missing")
    return Source.of_matrix(name, raw)


def as_read(table: Table, reading: int) -> Table:
    return table.as_released() if reading == 1 else table


@contextmanager
def advising(advice: Mapping[str, str]) -> Iterator[None]:
    """Adds to an error's remedy, by its code. Only a caller knows which key or flag would help."""
    try:
        yield
    except InputError as error:
        if error.code not in advice:
            raise
        raise error.with_remedy(f"{error.remedy} {advice[error.code]}".lstrip()) from None


def header_of(table: Table) -> list[str]:
    return [column.name for column in table.columns] if table.named else []


def find_column(source: str, columns: Sequence[Column], name: str) -> Column | None:
    """By its exact name, or else without regard to case, spaces and underscores."""
    found = [column for column in columns if column.name == name]
    found = found or [column for column in columns if loosely(column.name) == loosely(name)]
    if len(found) > 1:
        raise InputError(
            f"{source}: {name!r} names several columns.", "Rename them.", code="column-ambiguous"
        )
    return found[0] if found else None


def named_column(table: Table, key: str | int, option: str, with_index: bool = False) -> Column:
    """The column whose name or number the user gave as `option`."""
    if isinstance(key, str) and not table.named:
        fact = f"{table.source} has no header, so {option} cannot name the column {key!r}."
        remedy = "Give the column's number."
    elif column := _column(table, key, with_index):
        return column
    elif isinstance(key, str):
        fact = f"{table.source}: {option} {key!r} is not a column."
        remedy = nearest(key, header_of(table))
    else:
        first, last = table.columns[0].position, table.columns[-1].position
        fact = f"{table.source}: {option} is {key}, but the data are in columns {first} to {last}."
        remedy = "Count from 1, or from -1 for the last."
    raise InputError(fact, remedy, code="column-missing")


def _with_roles(table: Table, spec: DataSpec, labels: Column | None, held_out: bool) -> Source:
    def role(key: str | int | None, option: str) -> Column | None:
        if key is None:
            return None
        return _column(table, key, True) if held_out else named_column(table, key, option, True)

    identifier, site = role(spec.id, "data.id"), role(spec.site, "data.site")
    dropped = {key: _column(table, key, True) for key in spec.columns("drop")}
    others = [x for x in table.columns if x not in (identifier, site, *dropped.values())]
    if len(others) + (labels is not None) < 2:
        raise InputError(
            f"{table.source} has {'one column' if others else 'no column'} to use, but needs "
            "features and a label.",
            "Separate the cells with commas, semicolons or tabs.",
            code="column-missing",
        )
    label = labels or _label_column(table, others, spec)
    features = [column for column in others if column is not label]
    if spec.features:
        features = [named_column(table, key, "data.features") for key in spec.columns("features")]
    if label in features or identifier in (label, *features):
        raise InputError(
            f"{table.source}: the {'label' if label in features else 'id'} has a second role in "
            "`data`.",
            "Remove one.",
            code="key-conflict",
        )
    with advising({"cell-value": "If the column is not the label, name that in data.label."}):
        source = Source.of_table(table, features, label, bool(spec.target))
    if spec.prepare is False and label.gaps().any():
        source.matrix()  # a row may be empty throughout, and then its first cell is named
        remedy = "Fill it in or remove the row."
        row = int(label.gaps().argmax())
        raise label.error(row, "the label is missing.", remedy, code="cell-missing")
    found = tuple(key for key, column in dropped.items() if column)
    return replace(source, id=identifier or table.index, site=site, dropped=found)


def _label_column(table: Table, among: Sequence[Column], spec: DataSpec) -> Column:
    wanted = table.label if spec.label is None else spec.label
    if wanted is not None:
        return named_column(table, wanted, "data.label")
    names = [column.name for column in among]
    likely = [name for name in names if name.lower() in LABEL_NAMES]
    if names[0].lower() == "y":  # further on, y is a coordinate
        likely.append(names[0])
    if likely and names[-1].lower() not in (*LABEL_NAMES, "y"):
        raise InputError(
            f"{table.source}: the labels are taken from the last column, {names[-1]!r}, but "
            f"{likely[0]!r} looks like them.",
            "Name the right column in data.label.",
            code="column-ambiguous",
        )
    return among[-1]


def _column(table: Table, key: str | int, with_index: bool) -> Column | None:
    columns = [*table.columns, table.index] if with_index and table.index else list(table.columns)
    if isinstance(key, str):
        return find_column(table.source, columns, key)
    position = table.columns[-1].position + 1 + key if key < 0 else key
    return next((column for column in columns if column.position == position), None)


def _labels_in(column: Column, of_classes: bool) -> Array:
    # Among several numbers a stray word is a fault; '0' against 'fraud' is just two classes.
    if column.values is not None:
        return column.numbers()
    census = column.census()
    if not of_classes and sum(map(is_numeral, census)) > 1:
        return column.numbers()
    levels, codes = column.categories()
    if list(census) == ["+"]:  # Beside it, a dash is the other class and no gap.
        levels, codes = ["+", "-"], np.where(column.text() == "-", 1, codes)
    return np.array([*levels, ""])[codes]


def _labelled(labels: Array | None, rows: int) -> Integers:
    if labels is None:
        return np.arange(rows)
    return np.flatnonzero(~np.isnan(labels) if labels.dtype.kind == "f" else labels != "")


def _numbers(column: Column, gaps: bool) -> Floats:
    values = column.numbers()
    if not gaps and np.isnan(values).any():
        raise column.gap_error(int(np.isnan(values).argmax()))
    return values
