"""The files of Stata, SAS and SPSS, which pandas reads."""

import io
import math
import struct
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from .._core.errors import InputError
from .frames import BYTES_PER_CELL, read_frame
from .pieces import Wanted
from .source import opened, read_bytes, reading, require_room
from .table import Table

_XPORT_START = b"HEADER RECORD"
_XPORT_ZERO = 16.0**-65  # what pandas makes of that format's 0


def read_stata(path: Path, wanted: Wanted) -> Table:
    content = read_bytes(path)  # so that no more rows can be asked for than it holds
    with _reading(path, "a Stata file"):
        frame = _labelled(lambda **options: pd.read_stata(io.BytesIO(content), **options))
    return read_frame(frame, str(path))


def read_sas(path: Path, wanted: Wanted) -> Table:
    content = read_bytes(path)
    with _reading(path, "a SAS file"):
        frame = _transport(content) if content.startswith(_XPORT_START) else _sas(path, content)
    return read_frame(frame, str(path))


def read_spss(path: Path, wanted: Wanted) -> Table:
    try:
        import pyreadstat
    except ImportError:
        remedy = "To read it, run: pip install 'mpi-minimax[spss]'"
        raise InputError(f"{path} is an SPSS file.", remedy, code="extra-missing") from None

    faults = pyreadstat.ReadstatError, pyreadstat.PyreadstatError
    with opened(path), _reading(path, "an SPSS file", *faults):
        _, header = pyreadstat.read_sav(str(path), metadataonly=True)
        require_room(path, BYTES_PER_CELL * (header.number_rows or 0) * len(header.column_names))
        frame = _labelled(partial(pd.read_spss, path))
    return read_frame(frame, str(path))


@contextmanager
def _reading(path: Path, kind: str, *faults: type[Exception]) -> Iterator[None]:
    faults += (struct.error, AttributeError, AssertionError, ArithmeticError, StopIteration)
    with reading(path, kind, *faults), warnings.catch_warnings(action="ignore"):
        yield


def _sas(path: Path, content: bytes) -> Any:
    options = {"format": "sas7bdat", "encoding": "infer", "iterator": True}
    with pd.read_sas(io.BytesIO(content), **options) as reader:
        require_room(path, BYTES_PER_CELL * reader.row_count * reader.column_count)
        return reader.read()


def _transport(content: bytes) -> Any:
    if len(content) % 80:
        raise ValueError("it ends inside a record")
    options = {"format": "xport", "encoding": "utf-8", "iterator": True}
    with pd.read_sas(io.BytesIO(content), **options) as reader:
        # Spaces pad the file. pandas also counts those in the last rows' text, and drops the rows.
        filled = len(content.rstrip(b" ")) - reader.record_start
        reader.nobs = math.ceil(filled / reader.record_length)
        return reader.read().replace(_XPORT_ZERO, 0.0)


def _labelled(read: Callable[..., Any]) -> Any:
    """Categories where every value has a label, and numbers where only some do, like 99."""
    frame = read(convert_categoricals=True)
    partly = [
        name
        for name, column in frame.select_dtypes("category").items()
        if not all(isinstance(value, str) for value in column.cat.categories)
    ]
    if partly:
        frame[partly] = read(convert_categoricals=False)[partly]
    return frame
