"""A file as a table, as arrays or as a graph, whole or in pieces.

This layer knows no MPI and no spec. Its errors and notes give facts, and callers add by code the
remedies that name keys. Each reader imports its own libraries, so a run pays only for its format.
"""

import re
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from .._core.errors import InputError, nearest
from .archives import Wanted, plan_hdf5, read_mat, read_npz
from .libsvm import plan_libsvm
from .pieces import Cut, Plan, Share, WholePlan, read_plan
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

_EXTENSIONS = {
    "libsvm": (),
    "csv": (".csv",),
    "tsv": (".tsv",),
    "npz": (".npz",),
    "hdf5": (".h5", ".hdf5"),
    "parquet": (".parquet", ".pq"),
    "feather": (".feather", ".arrow"),
    "excel": (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"),
    "arff": (".arff",),
    "mat": (".mat",),
    "stata": (".dta",),
    "sas": (".sas7bdat", ".xpt"),
    "spss": (".sav", ".zsav"),
}
_ARFF_START = re.compile(r"(?:\s*%.*\n)*+\s*@relation", re.IGNORECASE)
_LIBSVM_PAIR = re.compile(r"^[ \t]*(?:[^\s,;]+[ \t]+)?(?:qid|\+?\d+):\S", re.MULTILINE)
_SEVERAL_CELLS = re.compile(r"^ *[^\s#]+(?:[,;|]|[ \t]+[^\s#])", re.MULTILINE)


def format_of(path: Path) -> str:
    suffix = extension(path)
    if suffix in (".dat", ".data", ".test"):  # KEEL and UCI share these with LIBSVM
        with suppress(InputError):
            if _ARFF_START.match(start := first_lines(path)):
                return "arff"
            if _SEVERAL_CELLS.search(start) and not _LIBSVM_PAIR.search(start):
                return "csv"
    return next((name for name, usual in _EXTENSIONS.items() if suffix in usual), "libsvm")


def was_misread(path: str, format: str | None) -> bool:
    """Whether reading 2 may give other values for a file of that name, with no error."""
    if format:
        return format in ("arff", "excel")
    return extension(Path(path)) in _EXTENSIONS["arff"] + _EXTENSIONS["excel"]


def read_raw(path: Path, **options: Any) -> Table | Dataset:
    """The whole file. The options are those of `plan_file`."""
    return read_plan(plan_file(path, **options))


def plan_file(
    path: Path,
    size: int | None = None,
    *,
    format: str | None = None,
    label: str | int | None = None,
    features: int | None = None,
    gaps: bool = False,
    sheet: str | int | None = None,
    reading: int = READING,
) -> Plan:
    """From the file's head and size. CSV, LIBSVM, Parquet and HDF5 are read in pieces.

    A piece is a table or, if the format sets the labels apart, features and labels.

    Parameters
    ----------
    size
        About how many bytes of text, or of float64 values, a piece has. The default is 4 MB.
    label
        The labels' array or column.
    features
        A trained model's width, which makes the labels optional.
    gaps
        Whether a `Dataset` may hold NaN.
    sheet
        A workbook's, by its name or by its number from 1.
    reading
        That of the stored result that the rows are for.
    """
    wanted, declared = Wanted(label, features, gaps), reading > 2
    match format := format or format_of(path):
        case "libsvm":
            return plan_libsvm(path, size, need_labels=features is None)
        case "csv" | "tsv":
            from .delimited import plan_delimited

            return plan_delimited(path, size, label, scored=features is not None)
        case "parquet":
            from .frames import plan_parquet

            return plan_parquet(path, size, declared)
        case "hdf5":
            return plan_hdf5(path, size, wanted)
    if format not in _EXTENSIONS:
        remedy = nearest(format, _EXTENSIONS)
        raise InputError(f"the format {format} is unknown.", remedy, code="file-format")
    return WholePlan(path, 1, 0, partial(_read_whole, path, format, wanted, sheet, declared))


def read_frame(frame: Any, source: str) -> Table:
    """A pandas DataFrame, typed as a file would be. `source` names it in messages."""
    from . import frames

    return frames.read_frame(frame, source)


def _read_whole(
    path: Path, format: str, wanted: Wanted, sheet: str | int | None, declared: bool
) -> Table | Dataset:
    match format:
        case "npz":
            return read_npz(path, wanted)
        case "mat":
            return read_mat(path, wanted)
        case "feather":
            from .frames import read_feather

            return read_feather(path)
        case "excel":
            from .workbooks import read_workbook

            return read_workbook(path, wanted, sheet, declared)
        case "arff":
            from .weka import read_arff

            return read_arff(path, wanted.label, wanted.gaps, declared)
    from .packages import read_package

    return read_package(path, format)
