"""Reading the rows that a model scores, and saying what was made of their columns."""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from .._core.errors import InputError, listed
from .._core.notes import inform, warn
from .._io import Column, Dataset, Table, format_of, read_raw
from .._io.rows import Rows
from .choice import for_model, named_column
from .encoder import Encoder
from .known import is_known, read_known
from .objects import read_object
from .recipe import Recipe
from .sample import Sample, find_column
from .sources import Columns

Note = Callable[[str], None]
Key = str | int
_ROLES = ("id", "site", "drop")
_FOR_TRAINING = re.compile(
    r" If (the column is no feature|it holds categories), [^.]*data\.\w+( or data\.\w+)?\."
    r"|, or list it in data\.drop"
)


@contextmanager
def without_advice_on_training() -> Iterator[None]:
    """A model's columns are settled, so a fault in a new cell cannot be cured in the spec."""
    try:
        yield
    except InputError as error:
        error.args = (_FOR_TRAINING.sub("", str(error)),)
        raise


def encode_new_rows(
    rows: Any,
    recipe: Recipe,
    spec: Mapping[str, Any],
    *,
    label: Key | None = None,
    id: Key | None = None,
) -> tuple[Sample, Rows]:
    """The rows as read, and as `recipe.encode` gives them. `spec` is the run's `data` section."""
    keys: dict[str, Any] = {"usual_id": recipe.stored.get("id_name"), "label": label, "id": id}
    keys["as_released"] = recipe.stored.get("reading", 1) == 1
    sample = read_new_rows(rows, recipe.encoder, spec, lambda x: inform("label-column", x), **keys)
    with without_advice_on_training():
        raw = recipe.encode(sample)
    for text in recipe.encoder.doubts(sample, raw):
        warn("rows-unlike", text)
    return sample, raw


def read_new_rows(
    rows: Any,
    encoder: Encoder,
    spec: Mapping[str, Any],
    note: Note,
    *,
    label: Key | None = None,
    id: Key | None = None,
    usual_id: str | None = None,
    as_released: bool = False,
) -> Sample:
    """`rows` is a path, a known name or an object, and `spec` the run's `data` section."""
    if isinstance(rows, str | os.PathLike):
        source, raw = str(rows), _read_file(str(rows), encoder.columns, spec, label)
    else:
        source, raw = "rows", read_object(rows, "rows")[0]
    if isinstance(raw, Dataset):
        if id is not None:
            raise InputError(f"{source} has no columns to take an id from. Leave out --id.")
        _note_dropped_features(source, raw, encoder.columns, note)
        return Sample.of_matrix(source, raw)
    raw = raw.as_released() if as_released else raw
    for text in raw.notes:
        note(text)
    identifier = _identifier(raw, id, spec.get("id"), usual_id, note)
    header = encoder.columns.names or ()
    by_name = raw.named and 0 < len(header) == len(set(header))
    table = raw if by_name else _as_in_training(raw, encoder, spec, identifier if id else None)
    wanted = spec.get("label") if label is None else label
    if not by_name and label is None and isinstance(wanted, int) and table is not raw:
        wanted = named_column(raw, wanted, "data.label").position
    names = encoder.needed if by_name else encoder.columns.names
    sample = for_model(
        table,
        wanted,
        len(names) if names else encoder.columns.width,
        names,
        insist=label is not None,
        label_name=encoder.columns.label_name,
    )
    if not len(sample.usable):
        sample = replace(sample, labels=None)
    _note_label(sample, [x for x in table.columns if x is not identifier], encoder, note)
    return encoder.with_dates_settled(replace(sample, id=identifier, named=by_name), note)


def _read_file(
    source: str, columns: Columns, spec: Mapping[str, Any], label: Key | None
) -> Table | Dataset:
    path, known = Path(source), is_known(source.lower())
    # The training files' `format` is for names that say nothing themselves.
    format = (spec.get("format") or "libsvm") if format_of(path) == "libsvm" else format_of(path)
    if label is not None and (known or format == "libsvm"):
        raise InputError(f"{source} has no label column to choose. Leave out --label.")
    if known:
        return read_known(source.lower())
    if label is None:
        wanted = spec.get("label")
        return read_raw(path, format=format, label=wanted, features=columns.width, gaps=True)
    try:  # read as training data is, which must have the array that is named
        return read_raw(path, format=format, label=label, gaps=True)
    except InputError as error:
        raise InputError(str(error).replace("data.label", "--label")) from None


def _identifier(
    table: Table, asked: Key | None, trained: Key | None, usual: str | None, note: Note
) -> Column | None:
    if asked is not None:
        return named_column(table, asked, "--id", with_index=True)
    columns = [*table.columns, *([table.index] if table.index else [])]
    if usual and table.named:
        found = find_column(table.source, columns, usual)
        if found is None and trained is not None:
            note(f"{table.source} has no column {usual!r}, so the scores carry no id.")
        return found
    return next((column for column in columns if column.position == trained), None)


def _as_in_training(
    table: Table, encoder: Encoder, spec: Mapping[str, Any], identifier: Column | None
) -> Table:
    """Where columns go by position: without those that the training table had no use for."""
    if len(table.columns) <= encoder.columns.width:
        return table
    keys = [key for role in _ROLES for key in np.ravel(np.array(spec.get(role, []), object))]
    unused = [
        identifier,
        *(named_column(table, x, "data.drop") for x in keys if isinstance(x, int)),
    ]
    if chosen := [key for key in spec.get("features", []) if isinstance(key, int)]:
        return replace(
            table, columns=tuple(named_column(table, x, "data.features") for x in chosen)
        )
    kept = tuple(column for column in table.columns if column not in unused)
    return table if len(kept) == len(table.columns) else replace(table, columns=kept)


def _note_label(sample: Sample, columns: list[Column], encoder: Encoder, note: Note) -> None:
    if sample.label and sample.labels is not None:
        note(f"the labels are taken from column {sample.label.title}.")
    elif sample.label:
        note(f"column {sample.label.title} holds no labels, so the scores are not judged.")
    elif unused := [
        column.title
        for column in columns
        if column not in sample.columns and column.name not in (encoder.columns.names or ())
    ]:
        names = listed(unused, 5)
        note(f"no column is taken as the labels. If one of these is, give it to --label: {names}.")


def _note_dropped_features(source: str, dataset: Dataset, columns: Columns, note: Note) -> None:
    if dataset.lowest_index is None:
        return
    last = columns.index_base + columns.width - 1
    if count := len(np.unique(dataset.rows.owners()[dataset.rows.columns > last])):
        note(
            f"the model has no weights past feature {last}, so later features are dropped from "
            f"{count:,} of the {len(dataset.rows):,} rows of {source}."
        )
