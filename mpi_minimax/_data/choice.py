"""Which columns of a table are the features, the label, the id and the site."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from .._core.arrays import Array
from .._core.errors import InputError, nearest
from .._io import Column, Table
from .._io.cells import is_numeral
from .sample import Sample, find_column, labelled
from .spec import DataSpec

_LABEL_NAMES = ("label", "labels", "class", "target")


def for_training(
    table: Table, spec: DataSpec, labels: Column | None = None, held_out: bool = False
) -> Sample:
    """`labels` were given apart from the table. A held-out table needs no id and no site."""
    identifier, site = (
        None if key is None else _column(table, key, option, not held_out, with_index=True)
        for key, option in ((spec.id, "data.id"), (spec.site, "data.site"))
    )
    dropped = {key: _column(table, key, "data.drop", False, True) for key in spec.columns("drop")}
    others = [x for x in table.columns if x not in (identifier, site, *dropped.values())]
    if len(others) + (labels is not None) < 2:
        raise InputError(
            f"{table.source} has {'one column' if others else 'no column'} to use, but needs "
            "features and a label. Separate the cells with commas, semicolons or tabs."
        )
    wanted = table.label if spec.label is None else spec.label
    label = labels or _label_column(table, others, wanted, "data.label")
    features = [column for column in others if column is not label]
    if spec.features:
        features = [named_column(table, key, "data.features") for key in spec.columns("features")]
    for column, role in ((label, "label"), (identifier, "id")):
        if column in features or (role == "id" and column is label):
            raise InputError(f"{table.source}: the {role} has a second role in `data`. Remove one.")
    sample = _sample(table, features, label)
    for row in np.flatnonzero(label.gaps())[:1] if spec.prepare is False else ():
        sample.dataset()  # a row may be empty throughout, and then its first cell is named
        raise label.error(row, "the label is missing. Fill it in or remove the row.")
    return replace(
        sample, id=identifier or table.index, site=site, dropped=tuple(filter(dropped.get, dropped))
    )


def for_model(
    table: Table,
    label: str | int | None,
    features: int,
    names: Sequence[str] | None,
    *,
    insist: bool = False,
    label_name: str | None = None,
) -> Sample:
    """`label` is how the training file was read or, with `insist`, `--label`.

    Otherwise a column called `label_name`, as the training labels were, holds the labels.
    """
    if names and not set(names) <= set(_header(table)):
        released = table.as_released()
        table = released if set(names) <= set(_header(released)) else table
    if not insist and label_name in _header(table):
        label = label_name
    return _sample(table, *_model_columns(table, label, features, names, insist))


def named_column(table: Table, key: str | int, option: str, with_index: bool = False) -> Column:
    column = _column(table, key, option, True, with_index)
    assert column is not None
    return column


def _sample(table: Table, features: Sequence[Column], label: Column | None) -> Sample:
    labels = None if label is None else _labels(label)
    usable = np.arange(len(table)) if labels is None else labelled(labels)
    return Sample(
        table.source, tuple(features), labels, usable, table.named, label, notes=table.notes
    )


def _labels(column: Column) -> Array:
    # Among several numbers a stray word is a fault; '0' against 'fraud' is just two classes.
    if column.values is not None or sum(map(is_numeral, column.categories()[0])) > 1:
        return column.numbers()
    levels, codes = column.categories()
    return np.array([*levels, ""])[codes]


def _header(table: Table) -> list[str]:
    return [column.name for column in table.columns] if table.named else []


def _model_columns(
    table: Table, label: str | int | None, features: int, names: Sequence[str] | None, insist: bool
) -> tuple[list[Column], Column | None]:
    """The feature columns, in the model's order, and the label's column if there surely is one."""
    columns = list(table.columns)
    named = _label_column(table, columns, label, "--label") if insist else None
    if table.named and names and len(set(names)) == len(names):
        chosen = [named_column(table, name, "the model's feature") for name in names]
        if named in chosen:
            raise InputError(f"{table.source}: --label {label} is a feature. Name another column.")
        others = [column for column in columns if column not in chosen]
        return chosen, named if insist else _evident_label(others, label)
    if len(columns) == features and not insist and label not in _header(table):
        return columns, None
    if len(columns) != features + 1:
        raise InputError(
            f"{table.source} has {len(columns)} columns, but the model has {features} features. "
            "Give one column for each feature, with or without one more for the label."
        )
    extra = named or _extra_column(table, label)
    return [column for column in columns if column is not extra], extra


def _evident_label(among: Sequence[Column], label: str | int | None) -> Column | None:
    """Only a name shows a label: a column that is merely left over may hold ids."""
    wanted = (label.lower(),) if isinstance(label, str) else (*_LABEL_NAMES, "y")
    found = [column for column in among if column.name.lower() in wanted]
    return found[0] if len(found) == 1 else None


def _extra_column(table: Table, label: str | int | None) -> Column:
    """Where features go by position, a wrong guess at the label would shift them."""
    if not table.named and not isinstance(label, str):
        return _label_column(table, table.columns, label, "data.label")
    found = _evident_label(table.columns, label)
    if found is None:
        raise InputError(
            f"{table.source} has one column more than the model has features, and it is not clear "
            "which. Name it with --label if it holds the labels, or remove it."
        )
    return found


def _label_column(
    table: Table, among: Sequence[Column], label: str | int | None, option: str
) -> Column:
    if label is not None:
        return named_column(table, label, option)
    names = [column.name for column in among]
    likely = [name for name in names if name.lower() in _LABEL_NAMES]
    likely += [name for name in names[:1] if name.lower() == "y"]  # Further on, y is a coordinate.
    if likely and names[-1].lower() not in (*_LABEL_NAMES, "y"):
        raise InputError(
            f"{table.source}: the labels are taken from the last column, {names[-1]!r}, but "
            f"{likely[0]!r} looks like them. Name the right column in data.label."
        )
    return among[-1]


def _column(
    table: Table, key: str | int, option: str, required: bool, with_index: bool = False
) -> Column | None:
    columns = [*table.columns, *([table.index] if with_index and table.index else [])]
    if isinstance(key, int):
        first, last = table.columns[0].position, table.columns[-1].position
        position = last + 1 + key if key < 0 else key
        found = next((column for column in columns if column.position == position), None)
        fault = (
            f"is {key}, but the data are in columns {first} to {last}. Count from 1, or from -1 "
            "for the last."
        )
    elif required and not table.named:
        raise InputError(
            f"{table.source} has no header, so {option} cannot name the column {key!r}. "
            "Give the column's number."
        )
    else:
        found = find_column(table.source, columns, key)
        fault = "" if found else f"{key!r} is not a column. {nearest(key, _header(table))}"
    if found is None and required:
        raise InputError(f"{table.source}: {option} {fault}")
    return found
