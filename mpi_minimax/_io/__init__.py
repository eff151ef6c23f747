"""A file as a table, as arrays or as a graph, whole or in chunks.

This layer knows no MPI and no spec. Its errors and notes give facts, and callers add by code the
remedies that name keys. Each reader imports its own libraries, so a run pays only for its format.
"""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from .._core.errors import InputError, nearest
from .archives import Wanted, read_hdf5, read_mat, read_npz
from .libsvm import libsvm_chunks
from .rows import Dataset
from .source import BLOCK_SIZE, extension, first_lines
from .table import Column, Table

__all__ = [
    "READING",
    "Column",
    "Dataset",
    "Table",
    "format_of",
    "join",
    "read_chunks",
    "read_frame",
    "read_raw",
    "was_misread",
]

# A stored result goes on reading files as it did. At 1, `rownames` is a feature and a commented
# header is a comment. Up to 2, the readers ignore what `declared` asks them to heed.
READING = 3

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
    """The whole file, as a single chunk. The options are those of `read_chunks`."""
    (whole,) = read_chunks(path, None, **options)
    return whole


def read_chunks(
    path: Path,
    size: int | None = BLOCK_SIZE,
    *,
    format: str | None = None,
    label: str | int | None = None,
    features: int | None = None,
    gaps: bool = False,
    sheet: str | int | None = None,
    reading: int = READING,
) -> Iterator[Table | Dataset]:
    """The rows in order, as tables or, if the format sets the labels apart, as features and labels.

    CSV, LIBSVM, Parquet and HDF5 are streamed, and other formats are cut from the whole. Text is
    cut only at a line feed. Errors name the file's own lines, and some come after the last chunk.

    All chunks have the same columns. But a chunk judges a column's kind, the meaning of a comma
    as in 1,234, and the order of day and month by its own cells alone: `join` judges them as
    reading the whole file does.

    Parameters
    ----------
    size
        About how many bytes of text, or of float64 values, a chunk has. None is the whole file.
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
            return libsvm_chunks(path, size, need_labels=features is None)
        case "csv" | "tsv":
            from .delimited import read_delimited

            return read_delimited(path, size, label, scored=features is not None)
        case "parquet":
            from .frames import read_parquet

            return read_parquet(path, size, declared)
        case "feather":
            from .frames import read_feather

            return _cut(read_feather(path), size)
        case "stata" | "sas" | "spss":
            from .packages import read_package

            return _cut(read_package(path, format), size)
        case "hdf5":
            return read_hdf5(path, size, wanted)
        case "excel":
            from .workbooks import read_workbook

            return _cut(read_workbook(path, wanted, sheet, declared), size)
        case "arff":
            from .weka import read_arff

            return _cut(read_arff(path, label, gaps, declared), size)
        case "npz":
            return _cut(read_npz(path, wanted), size)
        case "mat":
            return _cut(read_mat(path, wanted), size)
    remedy = nearest(format, _EXTENSIONS)
    raise InputError(f"the format {format} is unknown.", remedy, code="file-format")


def join(chunks: Iterable[Table | Dataset]) -> Table | Dataset:
    """The chunks of one file, as if it had been read whole."""
    parts: list[Any] = list(chunks)
    return Table.join(parts) if isinstance(parts[0], Table) else Dataset.join(parts)


def read_frame(frame: Any, source: str) -> Table:
    """A pandas DataFrame, typed as a file would be. `source` names it in messages."""
    from . import frames

    return frames.read_frame(frame, source)


def _cut(whole: Table | Dataset, size: int | None) -> Iterator[Table | Dataset]:
    if size is None:
        yield whole
        return
    values = len(whole) * len(whole.columns) if isinstance(whole, Table) else len(whole.rows.values)
    step = max(1, size * len(whole) // (8 * values + 1))
    for first in range(0, len(whole), step):
        yield whole.between(first, min(first + step, len(whole)))
