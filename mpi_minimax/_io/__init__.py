"""Data files. Each reader imports its own libraries, so that a run pays only for its format."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from .._core.errors import InputError, nearest
from .archives import Wanted, read_hdf5, read_mat, read_npz
from .libsvm import read_libsvm
from .rows import Dataset
from .source import extension, first_lines
from .table import Column, Table

__all__ = ["FORMATS", "Column", "Dataset", "Table", "format_of", "read_frame", "read_raw"]

_EXTENSIONS = {
    "libsvm": (),
    "csv": (".csv",),
    "tsv": (".tsv",),
    "npz": (".npz",),
    "hdf5": (".h5", ".hdf5"),
    "parquet": (".parquet", ".pq"),
    "excel": (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"),
    "arff": (".arff",),
    "mat": (".mat",),
}
FORMATS = tuple(_EXTENSIONS)
_ARFF_START = re.compile(r"(?:\s*%.*\n)*+\s*@relation", re.IGNORECASE)


def format_of(path: Path) -> str:
    suffix = extension(path)
    if suffix == ".dat":  # KEEL shares it with LIBSVM
        with suppress(InputError):
            if _ARFF_START.match(first_lines(path)):
                return "arff"
    return next((name for name, usual in _EXTENSIONS.items() if suffix in usual), "libsvm")


def read_raw(
    path: Path,
    *,
    format: str | None = None,
    label: str | int | None = None,
    features: int | None = None,
    gaps: bool = False,
) -> Table | Dataset:
    """A table of columns or, from a format that sets the labels apart, features and labels.

    `label` names the labels' array or column. `features` is a trained model's width, and makes
    labels optional. With `gaps`, a `Dataset` may hold NaN.
    """
    wanted = Wanted(label, features, gaps)
    match format or format_of(path):
        case "libsvm":
            return read_libsvm(path, need_labels=features is None)
        case "csv" | "tsv":
            from .delimited import read_delimited

            return read_delimited(path, label, scored=features is not None)
        case "excel":
            from .frames import read_excel

            return read_excel(path, label)
        case "parquet":
            from .frames import read_parquet

            return read_parquet(path)
        case "arff":
            from .frames import read_arff

            return read_arff(path, label, gaps)
        case "npz":
            return read_npz(path, wanted)
        case "hdf5":
            return read_hdf5(path, wanted)
        case "mat":
            return read_mat(path, wanted)
        case _:
            raise InputError(f"data.format: {format} is unknown. {nearest(format, FORMATS)}")


def read_frame(frame: Any, source: str) -> Table:
    """A pandas DataFrame, typed as a file would be. `source` names it in messages."""
    from . import frames

    return frames.read_frame(frame, source)
