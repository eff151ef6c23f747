"""A file as a table, as arrays or as a graph, whole or in pieces.

This layer knows no MPI and no spec. Its errors and notes give facts, and callers add by code the
remedies that name keys. Each reader imports its own libraries, so a run pays only for its format.
"""

import re
from contextlib import suppress
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, NamedTuple

from .._core.errors import InputError, nearest
from .pieces import Cut, Plan, Share, Wanted, WholePlan, read_plan
from .rows import Dataset
from .source import extension, first_lines
from .table import Column, Table

__all__ = [
    "READING",
    "Column",
    "Cut",
    "Dataset",
    "Plan",
    "Share",
    "Table",
    "format_named",
    "format_of",
    "plan_file",
    "read_frame",
    "read_plan",
    "read_raw",
    "was_misread",
]

# A stored result goes on reading files as it did. At 1, `rownames` is a feature and a commented
# header is a comment. Up to 2, the readers ignore what `declared` asks them to heed. Up to 3, a
# large file has the checksum of its whole.
READING = 4


class _Format(NamedTuple):
    extensions: str
    reader: str  # a function of the path and what is `Wanted`
    in_pieces: bool = False  # whether it gives a `Plan`, and not the rows


_FORMATS = {
    "libsvm": _Format("", "libsvm:plan_libsvm", in_pieces=True),
    "csv": _Format(".csv", "delimited:plan_delimited", in_pieces=True),
    "tsv": _Format(".tsv", "delimited:plan_delimited", in_pieces=True),
    "npz": _Format(".npz", "archives:read_npz"),
    "hdf5": _Format(".h5 .hdf5", "archives:plan_hdf5", in_pieces=True),
    "parquet": _Format(".parquet .pq", "frames:plan_parquet", in_pieces=True),
    "feather": _Format(".feather .arrow", "frames:read_feather"),
    "excel": _Format(".xlsx .xlsm .xlsb .xls .ods", "workbooks:read_workbook"),
    "arff": _Format(".arff", "weka:read_arff"),
    "mat": _Format(".mat", "archives:read_mat"),
    "stata": _Format(".dta", "packages:read_stata"),
    "sas": _Format(".sas7bdat .xpt", "packages:read_sas"),
    "spss": _Format(".sav .zsav", "packages:read_spss"),
}
_ARFF_START = re.compile(r"(?:\s*%.*\n)*+\s*@relation", re.IGNORECASE)
_LIBSVM_PAIR = re.compile(r"^[ \t]*(?:[^\s,;]+[ \t]+)?(?:qid|\+?\d+):\S", re.MULTILINE)
_SEVERAL_CELLS = re.compile(r"^ *[^\s#]+(?:[,;|]|[ \t]+[^\s#])", re.MULTILINE)


def format_named(path: Path) -> str:
    """By the extension alone. LIBSVM has none of its own."""
    named = (name for name, x in _FORMATS.items() if extension(path) in x.extensions.split())
    return next(named, "libsvm")


def format_of(path: Path) -> str:
    if extension(path) in (".dat", ".data", ".test"):  # KEEL and UCI share these with LIBSVM
        with suppress(InputError):
            if _ARFF_START.match(start := first_lines(path)):
                return "arff"
            if _SEVERAL_CELLS.search(start) and not _LIBSVM_PAIR.search(start):
                return "csv"
    return format_named(path)


def was_misread(path: str, format: str | None) -> bool:
    """Whether reading 2 may give other values for a file of that name, with no error."""
    return (format or format_named(Path(path))) in ("arff", "excel")


def plan_file(
    path: Path,
    size: int | None = None,
    *,
    format: str | None = None,
    reading: int = READING,
    **options: Any,
) -> Plan:
    """From the file's head and size. The options are the fields of `Wanted`.

    A piece is a table or, if the format sets the labels apart, features and labels.
    """
    if (format := format or format_of(path)) not in _FORMATS:
        remedy = nearest(format, _FORMATS)
        raise InputError(f"the format {format} is unknown.", remedy, code="file-format")
    wanted = Wanted(size, declared=reading > 2, **options)
    read = partial(resolve_name(f"{__name__}.{_FORMATS[format].reader}"), path, wanted)
    return read() if _FORMATS[format].in_pieces else WholePlan(path, 1, 0, read)


def read_raw(path: Path, **options: Any) -> Table | Dataset:
    """The whole file. The options are those of `plan_file`."""
    return read_plan(plan_file(path, **options))


def read_frame(frame: Any, source: str) -> Table:
    """A pandas DataFrame, typed as a file would be. `source` names it in messages."""
    from . import frames

    return frames.read_frame(frame, source)
