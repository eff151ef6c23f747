"""Reading the rows that a model scores, a piece at a time, and saying what was made of them."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from .._core.arrays import offsets
from .._core.errors import InputError, listed, option
from .._core.notes import inform, warn
from .._core.progress import phase
from .._io import Column, Dataset, Share, Table, format_of, plan_file, read_plan
from .._io.cells import order_in_doubt
from .._io.rows import Rows
from .checks import APART, ENOUGH_ROWS, FEW, GAP_CODES, OTHER_UNIT
from .fields import GAP, Field
from .known import is_known, read_known
from .objects import read_object
from .recipe import Preparation, Recipe, shown
from .schema import Schema
from .sources import LABEL_NAMES, Source, advising, as_read, find_column, header_of, named_column
from .statistics import ColumnMoments

Key = str | int  # a column's name or number

_STRAY, _STRAY_CODE = 50, 10  # deviations: sound long tails pass 20, but seldom with a 999
_MOST_UNSEEN = 1000  # categories that are counted on from one piece to the next


def encoded_pieces(
    rows: Any,
    recipe: Recipe,
    spec: Mapping[str, Any],
    *,
    label: Key | None = None,
    id: Key | None = None,
) -> Iterator[tuple[Source, Rows]]:
    """Each piece as read, and as the recipe encodes it. The notes come after the last.

    `rows` is a path, a known name or an object, and `spec` the run's `data` section. `label` and
    `id` are the columns that the user names now.
    """
    schema, done = recipe.schema, recipe.preparation
    if isinstance(rows, str | os.PathLike):
        name, found = str(rows), _open_file(str(rows), recipe, spec, label)
    else:
        name, found = "rows", read_object(rows, "rows")[0]
    outline = found.outline if isinstance(found, Share) else found
    pieces: Iterable[Any] = (x for _, x in found) if isinstance(found, Share) else [found]
    if isinstance(outline, Table):
        roles = _roles(as_read(outline, recipe.reading), schema, spec, label, id)
        if isinstance(found, Share):
            read = {column.position for column in (*roles.features, roles.label) if column}
            found.settle(x for x in outline.with_index() if x.position in read)
        sources = _table_sources(pieces, roles, schema)
    elif id is None:
        sources = _matrix_sources(pieces, name, schema)
    else:
        raise InputError(
            f"{name} has no columns to take an id from.",
            f"Leave out {option('--id')}.",
            code="option-conflict",
        )
    comparison = done and _Comparison(schema, done)  # Only `prepare` keeps what to compare with.
    with phase("scoring", f"scoring {Path(name).name}", len(found)) as task:
        for source in sources:
            encoded = schema.encode(source)
            if comparison:
                comparison.add(source, encoded)
            yield source, encoded
            task.done += len(encoded)
    if comparison:
        comparison.note()


def _open_file(
    name: str, recipe: Recipe, spec: Mapping[str, Any], label: Key | None
) -> Share | Table | Dataset:
    """A file of several pieces is read again for each pass, and never held."""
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
    advice = f"Name the labels with {option('--label')}."
    with advising({} if label is None else {"column-missing": advice}):
        plan = plan_file(
            path,
            format=format,
            label=spec.get("label") if label is None else label,
            features=recipe.schema.width if label is None else None,
            gaps=True,
            sheet=spec.get("sheet"),
            reading=recipe.reading,
        )
        return read_plan(plan) if plan.count == 1 else Share(plan, keep=False)


def _matrix_sources(pieces: Iterable[Dataset], name: str, schema: Schema) -> Iterator[Source]:
    last, rows, cut = schema.index_base + schema.width - 1, 0, 0
    for piece in pieces:
        rows += len(piece)
        if piece.lowest_index is not None and piece.rows.width > last + 1:
            owners, columns, _ = piece.rows.entries()
            cut += len(np.unique(owners[columns > last]))
        yield Source.of_matrix(name, piece)
    if cut:
        warn(
            "features-dropped",
            f"the model has no weights past feature {last}, so later features are dropped from "
            f"{cut:,} of the {rows:,} rows of {name}.",
        )


# The columns of a table


class _Roles(NamedTuple):
    table: Table  # with the names that the model goes by
    features: list[Column]
    label: Column | None
    id: Column | None
    by_name: bool

    def source(self, piece: Table, of_classes: bool) -> Source:
        own = {column.position: column for column in piece.with_index()}
        for column in self.table.columns:
            own[column.position].name = column.name
        features = [own[column.position] for column in self.features]
        label, id = (column and own[column.position] for column in (self.label, self.id))
        source = Source.of_table(piece, features, label, of_classes)
        labels = source.labels if len(source.usable) else None
        return replace(source, labels=labels, id=id, named=self.by_name)


def _table_sources(pieces: Iterable[Table], roles: _Roles, schema: Schema) -> Iterator[Source]:
    labelled, orders = False, dict[str, str]()
    for piece in pieces:
        source = roles.source(piece, bool(schema.labels.classes))
        labelled = labelled or source.labels is not None
        yield _with_dates_settled(source, schema, orders)
    _note_label(roles, labelled, schema)
    for title, first in orders.items():
        inform("date-order", f"column {title} is read with the {first} first, as in training.")


def _roles(
    table: Table, schema: Schema, spec: Mapping[str, Any], label: Key | None, id: Key | None
) -> _Roles:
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
    return _Roles(table, features, labels, identifier, by_name)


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


def _with_dates_settled(source: Source, schema: Schema, orders: dict[str, str]) -> Source:
    """A few new rows may not show whether the day comes first, as the training rows did.

    `orders` gains what is taken to come first in each such column.
    """
    if all(field.day_first is None for field in schema.fields):
        return source
    settled = {}
    for field, column in zip(schema.used, schema.used_columns(source), strict=True):
        if field.day_first is None or column.values is not None:
            continue
        if order_in_doubt(list(column.census())) is not None:
            like, first = ("31/01/2024", "day") if field.day_first else ("01/31/2024", "month")
            settled[column] = replace(column, values=column.dates(like), declared="date")
            orders[column.title] = first
    return replace(source, features=tuple(settled.get(x, x) for x in source.columns))


def _note_label(roles: _Roles, labelled: bool, schema: Schema) -> None:
    known, used = schema.names or (), {*roles.features, roles.id}
    if roles.label and labelled:
        text = f"the labels are taken from column {roles.label.title}."
    elif roles.label:
        text = f"column {roles.label.title} holds no labels, so the scores are not judged."
    elif unused := [x.title for x in roles.table.columns if x not in used and x.name not in known]:
        text = (
            "no column is taken as the labels. If one of these is, give it to "
            f"{option('--label')}: {listed(unused, 5)}."
        )
    else:
        return
    inform("label-column", text)


# New rows unlike the training rows


class _Comparison:
    """Counts of the new rows' cells, to hold against what `prepare` kept of the training rows."""

    def __init__(self, schema: Schema, done: Preparation) -> None:
        self._schema, self._means, self._rows = schema, done.terms.fills, 0
        width, widths = len(self._means), [len(field.outputs) for field in schema.used]
        self._kinds = np.repeat([x.kind for x in schema.used] or "number", widths or width)
        # A mark of gaps that was not centred is on fewer than half of the training rows.
        marks = done.affine.centres[width:][: len(done.terms.marked)]
        self._usual_gaps = np.zeros(width)
        self._usual_gaps[done.terms.marked] = np.where(marks > 0, np.minimum(marks, 1), 0.5)
        # The factors are of filled columns, which vary less than the cells that were given.
        factors = done.affine.factors[:width] * np.sqrt(1 - self._usual_gaps)
        self._factors = factors * (self._kinds != "category")
        # For each column. Zeros are in none of these.
        self._gaps, self._given, self._sums, self._small, self._strays = np.zeros((5, width))
        self._stray: dict[int, float] = {}
        self._categories = {
            number: _Categories(field, dict(zip(field.levels, self._means[at:], strict=False)))
            for number, (field, at) in enumerate(zip(schema.used, offsets(widths), strict=False))
            if field.kind == "category"
        }

    def add(self, source: Source, encoded: Rows) -> None:
        moments = ColumnMoments([encoded])
        self._rows += len(encoded)
        self._gaps += moments.gaps
        self._given += moments.stored - moments.gaps
        self._sums += moments.totals
        for _, block in encoded.blocks():
            _, at, values = block.entries()
            # A larger unit moves values towards zero, which may be few deviations from their mean.
            means = self._means[at]
            np.add.at(self._small, at[np.abs(values) * OTHER_UNIT < np.abs(means)], 1.0)
            # A stray cell decides its row's score.
            away = np.abs(values - means) * self._factors[at]
            far = np.flatnonzero(away > _STRAY_CODE)
            far = far[(away[far] > _STRAY) | np.isin(values[far], [-1, *GAP_CODES])]
            np.add.at(self._strays, at[far], 1.0)
            self._stray.update(zip(at[far].tolist(), values[far].tolist(), strict=True))
        if self._categories:
            columns = self._schema.used_columns(source)
            for number, categories in self._categories.items():
                categories.add(columns[number])

    def note(self) -> None:
        rows, names = self._rows, self._schema.encoded_names
        if findings := list(self._numbers_far_off()):
            warn(
                "rows-unlike",
                f"the scores may be far off: {listed(findings)}. Check the units, and leave cells "
                "empty if they stand for gaps.",
            )
        blank = [names[at] for at in np.flatnonzero(self._gaps / rows - self._usual_gaps > 0.5)]
        blank += [x.field.name for x in self._categories.values() if x.is_blank(rows)]
        if blank and rows >= FEW:
            lacking = listed(list(map(repr, blank)))
            text = f"the scores lack {lacking}: blank in all or most rows, unlike in training."
            warn("rows-unlike", text)
        if unseen := [found for x in self._categories.values() if (found := x.unseen(rows))]:
            warn(
                "category-unseen",
                f"the model does not know the category of {listed(unseen)}. These all score alike, "
                "so spell them as in training.",
            )

    def _numbers_far_off(self) -> Iterator[str]:
        filled, usual, factors = self._rows - self._gaps, self._means, self._factors
        means = self._sums / np.maximum(filled, 1)
        strays = self._strays + (filled - self._given) * (np.abs(usual) * factors > _STRAY)
        shifted = (filled >= FEW) & (np.abs(means - usual) * factors > APART)
        tiny = (self._small >= ENOUGH_ROWS) & (self._small == self._given)
        for at in np.flatnonzero((strays > 0) | ((self._kinds == "number") & (shifted | tiny))):
            name, is_date = self._schema.encoded_names[at], self._kinds[at] == "date"
            if 0 < strays[at] < filled[at] / 10:
                value = shown(self._stray.get(int(at), 0.0), is_date, 6)
                finding = (
                    f"is as far off as {value} in {strays[at]:,.0f} of the {self._rows:,} rows,"
                )
            else:
                finding = f"averages {shown(means[at], is_date)}"
            yield f"{name!r} {finding} against {shown(usual[at], is_date)} in training"


class _Categories:
    """Counts of one column's cells. The `shares` of its levels are among the training rows."""

    def __init__(self, field: Field, shares: dict[str, float]) -> None:
        self.field, self._usual_gaps = field, shares.get(GAP, 0)
        self._rare = (1 - sum(shares.values())) / (1 - self._usual_gaps)  # and so not kept
        self._given, self._strange, self._commonest = 0, 0, Counter[str]()

    def add(self, column: Column) -> None:
        given = ~column.gaps()
        strange = given & (self.field.places(column) < 0)
        self._given += int(given.sum())
        self._strange += int(strange.sum())
        levels, codes = column.categories()
        counts = np.bincount(codes[strange])
        self._commonest.update({levels[code]: counts[code] for code in np.flatnonzero(counts)})
        self._commonest = Counter(dict(self._commonest.most_common(_MOST_UNSEEN)))

    def is_blank(self, rows: int) -> bool:
        return 1 - self._given / rows - self._usual_gaps > 0.5

    def unseen(self, rows: int) -> str | None:
        if self._strange <= self._given * min(2 * self._rare + 0.05, (1 + self._rare) / 2):
            return None
        commonest = max(sorted(self._commonest), key=self._commonest.__getitem__)
        known = listed([repr(level) for level in self.field.levels if level != GAP], 3)
        count = f"{self._strange:,} of the {rows:,} rows"
        return f"{count} in {self.field.name!r} ({commonest[:40]!r}, where it knows {known})"
