"""Reading the rows that a model scores, and saying what was made of their columns."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from .._core.errors import InputError, listed, option
from .._core.notes import inform, warn
from .._io import Column, Dataset, Table, format_of, read_raw
from .._io.cells import order_in_doubt
from .._io.rows import Rows
from .checks import check_new_rows
from .known import is_known, read_known
from .objects import read_object
from .recipe import Recipe
from .schema import Schema
from .sources import LABEL_NAMES, Source, advising, as_read, find_column, header_of, named_column

Key = str | int  # a column's name or number


def encode_new_rows(
    rows: Any,
    recipe: Recipe,
    spec: Mapping[str, Any],
    *,
    label: Key | None = None,
    id: Key | None = None,
) -> tuple[Source, Rows]:
    """The rows as read, and as the recipe encodes them.

    `rows` is a path, a known name or an object, and `spec` the run's `data` section. `label` and
    `id` are the columns that the user names now.
    """
    schema = recipe.schema
    if isinstance(rows, str | os.PathLike):
        name, raw = str(rows), _read_file(str(rows), recipe, spec, label)
    else:
        name, raw = "rows", read_object(rows, "rows")[0]
    if isinstance(raw, Table):
        source = _with_model_columns(as_read(raw, recipe.reading), schema, spec, label, id)
        source = _with_dates_settled(source, schema)
    elif id is None:
        _note_dropped_features(name, raw, schema)
        source = Source.of_matrix(name, raw)
    else:
        raise InputError(
            f"{name} has no columns to take an id from.",
            f"Leave out {option('--id')}.",
            code="option-conflict",
        )
    encoded = schema.encode(source)
    check_new_rows(recipe, source, encoded)
    return source, encoded


def _read_file(
    name: str, recipe: Recipe, spec: Mapping[str, Any], label: Key | None
) -> Table | Dataset:
    path, known = Path(name), is_known(name.lower())
    format = format_of(path)
    if format == "libsvm":  # the training files' `format` is for names that say nothing themselves
        format = spec.get("format") or format
    if label is not None and (known or format == "libsvm"):
        raise InputError(
            f"{name} has no label column to choose.",
            f"Leave out {option('--label')}.",
            code="option-conflict",
        )
    if known:
        return read_known(name.lower())
    keys = {"format": format, "sheet": spec.get("sheet"), "reading": recipe.reading, "gaps": True}
    if label is None:
        return read_raw(path, label=spec.get("label"), features=recipe.schema.width, **keys)
    with advising({"column-missing": f"Name the labels with {option('--label')}."}):
        return read_raw(path, label=label, **keys)


def _with_model_columns(
    table: Table, schema: Schema, spec: Mapping[str, Any], label: Key | None, id: Key | None
) -> Source:
    """Columns go by name if both the table and the training data have names, and else by place."""
    identifier = _identifier(table, id, spec.get("id"), schema.id_name)
    header = schema.names or ()
    by_name = table.named and 0 < len(header) == len(set(header))
    trained = spec.get("label")
    if by_name:
        names = [field.name for field in schema.used] or header
        older = table if set(names) <= set(header_of(table)) else table.as_released()
        table = older if set(names) <= set(header_of(older)) else table
    else:
        whole, table = table, _as_in_training(table, schema, spec, identifier if id else None)
        if label is None and isinstance(trained, int) and table is not whole:
            trained = named_column(whole, trained, "data.label").position
    if schema.label_name in header_of(table):
        trained = schema.label_name
    asked = None if label is None else named_column(table, label, option("--label"))
    if by_name:
        features, labels = _by_name(table, names, asked, trained)
    else:
        features, labels = _by_place(table, schema.width, asked, trained)
    source = Source.of_table(table, features, labels, bool(schema.labels.classes))
    source = replace(source, id=identifier, named=by_name)
    if not len(source.usable):
        source = replace(source, labels=None)
    _note_label(source, [x for x in table.columns if x is not identifier], schema)
    return source


def _identifier(
    table: Table, asked: Key | None, trained: Key | None, usual: str | None
) -> Column | None:
    if asked is not None:
        return named_column(table, asked, option("--id"), with_index=True)
    columns = [*table.columns, table.index] if table.index else list(table.columns)
    if not (usual and table.named):
        return next((column for column in columns if column.position == trained), None)
    found = find_column(table.source, columns, usual)
    if found is None and trained is not None:
        warn("id-missing", f"{table.source} has no column {usual!r}, so the scores carry no id.")
    return found


def _as_in_training(
    table: Table, schema: Schema, spec: Mapping[str, Any], identifier: Column | None
) -> Table:
    """Without the numbered columns that the training table had no use for."""

    def numbered(role: str) -> list[Column]:
        given = spec.get(role)
        keys = given if isinstance(given, list) else [given]
        return [named_column(table, key, f"data.{role}") for key in keys if isinstance(key, int)]

    if len(table.columns) <= schema.width:
        return table
    unused = [identifier, *numbered("id"), *numbered("site"), *numbered("drop")]
    kept = tuple(numbered("features") or [x for x in table.columns if x not in unused])
    return table if kept == table.columns else replace(table, columns=kept)


def _by_name(
    table: Table, names: Sequence[str], asked: Column | None, trained: Key | None
) -> tuple[list[Column], Column | None]:
    """The features in the model's order, and the labels' column if there surely is one."""
    features = [named_column(table, name, "the model's feature") for name in names]
    if asked and asked in features:
        raise InputError(
            f"{table.source}: {option('--label')} {asked.title} is a feature.",
            "Name another column.",
            code="option-value",
        )
    others = [column for column in table.columns if column not in features]
    return features, asked or _evident_label(others, trained)


def _by_place(
    table: Table, width: int, asked: Column | None, trained: Key | None
) -> tuple[list[Column], Column | None]:
    """Here a wrong guess at the labels' column would shift the features."""
    columns = list(table.columns)
    if len(columns) == width and not asked and trained not in header_of(table):
        return columns, None
    if len(columns) != width + 1:
        raise InputError(
            f"{table.source} has {len(columns)} columns, but the model has {width} features.",
            "Give one column for each feature, with or without one more for the label.",
            code="column-count",
        )
    if asked or table.named or isinstance(trained, str):
        labels = asked or _evident_label(columns, trained)
    else:
        labels = columns[-1] if trained is None else named_column(table, trained, "data.label")
    if labels is None:
        raise InputError(
            f"{table.source} has one column more than the model has features, and it is not clear "
            "which.",
            f"Name it with {option('--label')} if it holds the labels, or remove it.",
            code="column-ambiguous",
        )
    return [column for column in columns if column is not labels], labels


def _evident_label(among: Sequence[Column], trained: Key | None) -> Column | None:
    """Only a name shows a label: a column that is merely left over may hold ids."""
    wanted = (trained.lower(),) if isinstance(trained, str) else (*LABEL_NAMES, "y")
    found = [column for column in among if column.name.lower() in wanted]
    return found[0] if len(found) == 1 else None


def _with_dates_settled(source: Source, schema: Schema) -> Source:
    """A few new rows may not show whether the day comes first, as the training rows did."""
    if all(field.day_first is None for field in schema.fields):
        return source
    settled = {}
    for field, column in zip(schema.used, schema.used_columns(source), strict=True):
        if field.day_first is None or column.values is not None:
            continue
        if order_in_doubt(column.categories()[0]) is not None:
            like, first = ("31/01/2024", "day") if field.day_first else ("01/31/2024", "month")
            settled[column] = replace(column, values=column.dates(like), declared="date")
            text = f"column {column.title} is read with the {first} first, as in training."
            inform("date-order", text)
    return replace(source, features=tuple(settled.get(x, x) for x in source.columns))


def _note_label(source: Source, columns: Sequence[Column], schema: Schema) -> None:
    known = schema.names or ()
    if source.label and source.labels is not None:
        text = f"the labels are taken from column {source.label.title}."
    elif source.label:
        text = f"column {source.label.title} holds no labels, so the scores are not judged."
    elif unused := [x.title for x in columns if x not in source.columns and x.name not in known]:
        text = (
            "no column is taken as the labels. If one of these is, give it to "
            f"{option('--label')}: {listed(unused, 5)}."
        )
    else:
        return
    inform("label-column", text)


def _note_dropped_features(name: str, dataset: Dataset, schema: Schema) -> None:
    if dataset.lowest_index is None:
        return
    last = schema.index_base + schema.width - 1
    if count := len(np.unique(dataset.rows.owners()[dataset.rows.columns > last])):
        warn(
            "features-dropped",
            f"the model has no weights past feature {last}, so later features are dropped from "
            f"{count:,} of the {len(dataset.rows):,} rows of {name}.",
        )
