"""What a site does to its own rows so that no statistic of them rests on too few."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from .._core.arrays import Floats, Integers, offsets
from .._core.errors import InputError
from .._io import Dataset
from .._io.cells import is_missing, is_value
from .._io.rows import Rows
from .labels import has_label
from .sources import LABEL_NAMES, Source
from .spec import DataSpec


def without_small_classes(rows: Integers, labels: Floats, classifies: bool, least: int) -> Integers:
    """Those of the rows whose class has `least` of them. Real targets are all one class."""
    classes = (labels[rows] > 0) * 1 if classifies else np.zeros(len(rows), np.int64)
    return rows[np.bincount(classes)[classes] >= least]


def concealed(rows: Rows, categories: Sequence[slice], least: int) -> Rows:
    """Encoded rows, in which nothing sets fewer than `least` of them apart within a column.

    `categories` has the columns of each field's levels. It is not enough to zero a rare one: the
    sums of all rows less those of the common levels would give its rows away. So those rows join
    the commonest.
    """
    if not least or not len(rows):
        return rows
    from scipy import sparse

    matrix, count = rows.matrix().tocsc(), len(rows)
    stored = np.diff(matrix.indptr)
    matrix.data[np.repeat(stored < least, stored) & ~np.isnan(matrix.data)] = 0
    is_number, joined = np.ones(rows.width, bool), []
    for levels in categories:
        is_number[levels] = False
        others = np.flatnonzero(matrix[:, levels].sum(axis=1) == 0)
        if len(others) < least <= count:
            joined.append((others, levels.start + int(stored[levels].argmax())))
    has_gaps = np.bincount(rows.columns[np.isnan(rows.values)], minlength=rows.width) > 0
    added_rows, added_columns, added = [], [], []
    for column in np.flatnonzero(is_number & (has_gaps | (stored > count - least))).tolist():
        entries = slice(*matrix.indptr[column : column + 2])
        cells = np.zeros(count)
        cells[matrix.indices[entries]] = matrix.data[entries]
        cells = _evened(cells, least)
        matrix.data[entries] = cells[matrix.indices[entries]]
        cells[matrix.indices[entries]] = 0
        added_rows.append(np.flatnonzero(cells))
        added_columns.append(np.full(len(added_rows[-1]), column))
        added.append(cells[added_rows[-1]])
    for others, column in joined:
        added_rows.append(others)
        added_columns.append(np.full(len(others), column))
        added.append(np.ones(len(others)))
    if any(map(len, added)):
        places = np.concatenate(added_rows), np.concatenate(added_columns)
        matrix = matrix + sparse.csc_array((np.concatenate(added), places), matrix.shape)
    return Rows.from_matrix(matrix)


def changed_columns(before: Rows, after: Rows) -> Integers:
    """Those in which `concealed` changed a cell."""
    old, new = (replace(x, values=np.nan_to_num(x.values, nan=np.inf)) for x in (before, after))
    return np.unique((old.matrix() != new.matrix()).nonzero()[1])


def _evened(cells: Floats, least: int) -> Floats:
    """One column of numbers, with NaN for a gap."""
    gaps = np.isnan(cells)
    filled = cells[~gaps]
    if len(filled) < least:
        return np.full(len(cells), np.nan)
    if np.count_nonzero(filled) < least:
        filled[:] = 0
    # A value that all but a few cells have is the median of the first few.
    usual = np.median(filled[: 2 * least - 1])
    same = np.count_nonzero(filled == usual)
    if same >= least > len(filled) - same:
        filled[:] = usual
    cells[~gaps] = filled
    if gaps.sum() < least:
        cells[gaps] = filled.mean() if np.ptp(filled) else filled[0]
    return cells


def without_rare_indices(source: Source, least: int) -> Source:
    """A LIBSVM file's lowest and highest index may each be one row's."""
    dataset = source.features
    if not isinstance(dataset, Dataset) or dataset.lowest_index is None:
        return source
    rows = dataset.rows
    common = np.flatnonzero(np.bincount(rows.columns) >= least)
    lowest = 0 if 0 in common else 1
    kept = (lowest <= rows.columns) & (rows.columns <= common.max(initial=0))
    width = int(common.max(initial=0)) + 1
    rows = Rows(offsets(kept)[rows.starts], rows.columns[kept], rows.values[kept], width)
    return replace(source, features=replace(dataset, rows=rows, lowest_index=lowest))


def require_true_header(source: Source, spec: DataSpec) -> None:
    """A first row that was taken for the header would leave the site as its columns' names."""
    if not (source.named and source.label):
        return
    name = source.label.name
    keys = (spec.label, spec.id, spec.site, *spec.columns("drop"), *spec.columns("features"))
    is_known = name.lower() in (*LABEL_NAMES, "y") or any(isinstance(key, str) for key in keys)
    # Where all cells are text, nothing but the spec tells a header from a row.
    is_evident = is_known or any(column.kind != "text" for column in source.columns)
    if not is_evident or is_value(name) or is_missing(name) or has_label(source.labels, name):
        raise InputError(
            f"{source.name}: its first line may be a row, and privacy would let it leave the site "
            "as a header.",
            "Give the file a header, and name the label's column in data.label.",
            code="privacy-refused",
        )


def digest_of_sums(rows: Rows, labels: Floats) -> str:
    """It changes with any cell or label, but tells no more than sums and products do.

    A file's own checksum would let a reader test guesses at cells that the run never uses.
    """
    values, owners = np.nan_to_num(rows.values, nan=-0.7), rows.owners()
    mixed = np.bincount(owners, values / (rows.columns + 1.3), len(rows))
    terms = values, values * labels[owners], values * mixed[owners]
    sums = [np.bincount(rows.columns, term, rows.width) for term in terms]
    totals = [len(rows), labels.sum(), (labels * labels).sum()]
    return hashlib.sha256(np.concatenate([*sums, totals]).tobytes()).hexdigest()[:32]
