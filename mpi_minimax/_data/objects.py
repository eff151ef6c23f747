"""Rows given from Python: a DataFrame, an array, or either with its labels as a pair (X, y)."""

import hashlib
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from .._core.errors import InputError
from .._core.plugins import held, hold
from .._io import Column, Dataset, Table, read_frame
from .._io.rows import Rows
from .spec import title_of


def hold_data(key: str, value: Any) -> Any:
    """The value of a data key, with text for each object. Without any, the value itself."""
    if _is_data(value):
        return hold(key, value)
    if not isinstance(value, Mapping | list | tuple):
        return value
    sites = dict(value.items() if isinstance(value, Mapping) else enumerate(value))
    # A rank may give None for the sites that are not its own.
    if not any(_is_data(rows) or rows is None for rows in sites.values()):
        return value
    return {
        str(site): os.fspath(rows)
        if isinstance(rows, str | os.PathLike)
        else hold(f"{key}.{site}", rows)
        for site, rows in sites.items()
    }


def read_held(reference: str) -> tuple[Table | Dataset, Column | None]:
    if held(reference) is None:
        fact = f"{title_of(reference)} is None on the rank that must have its rows."
        raise InputError(fact, code="key-value")
    return read_object(held(reference), title_of(reference))


def read_object(value: Any, source: str) -> tuple[Table | Dataset, Column | None]:
    """The rows and, if a table's labels were given apart from it, their column."""
    features, labels = value if _is_pair(value) else (value, None)
    if _is_lazy(features):
        fact = f"{source} is a query, and not yet a table."
        raise InputError(fact, "Call .collect() on it first.", code="array-shape")
    if not hasattr(features, "shape"):
        features = np.array(features, dtype=object)
    if hasattr(features, "detach"):  # PyTorch
        features = features.detach().cpu().numpy()
    shape = (
        features.shape[1:] if len(features.shape) > 2 and features.dtype.kind in "biuf" else None
    )
    if (len(features.shape) != 2 and not shape) or 0 in features.shape:
        raise InputError(
            f"{source} has the shape {features.shape}.",
            "It needs a row for each sample and a column for each feature.",
            code="array-shape",
        )
    if labels is not None and np.shape(labels) not in (features.shape[:1], (features.shape[0], 1)):
        raise InputError(
            f"{source}: X has {features.shape[0]} rows, but y has the shape {np.shape(labels)}.",
            code="array-shape",
        )
    if hasattr(features, "columns") or features.dtype.kind not in "biuf":
        return _table(features, labels, source)
    rows = Rows.from_matrix(features)
    if cell := rows.find(np.isinf):
        raise InputError(
            f"{source}, row {cell[0] + 1}, column {cell[1] + 1}: the value is infinite.",
            "Use NaN for a gap.",
            code="cell-value",
        )
    values = None if labels is None else _labels(np.asarray(labels).ravel(), source)
    return Dataset(rows, values, None, None, shape=shape), None


def object_checksum(raw: Table | Dataset, labels: Column | None) -> str:
    """Of what `read_object` gave."""
    if isinstance(raw, Dataset):
        rows = raw.rows.sparse()
        return _digest(rows.starts, rows.columns, rows.values, raw.labels)
    import pandas as pd

    hashes = []
    for column in (*raw.columns, labels) if labels else raw.columns:
        values = column.text() if column.values is None else column.values
        hashes += [np.array(column.name), pd.util.hash_array(values)]
    return _digest(*hashes)


def _is_data(value: object) -> bool:
    return _is_pair(value) or _is_lazy(value) or len(getattr(value, "shape", ())) == 2


def _is_lazy(value: object) -> bool:
    """Such as Polars' LazyFrame."""
    return hasattr(value, "collect") and not hasattr(value, "shape")


def _is_pair(value: object) -> bool:
    if not isinstance(value, tuple | list) or len(value) != 2:
        return False
    features, labels = value
    shape = (len(labels),) if isinstance(labels, list) else getattr(labels, "shape", ())
    return len(getattr(features, "shape", ())) >= 2 and len(shape) > 0 and shape[1:] in ((), (1,))


def _table(features: Any, labels: Any, source: str) -> tuple[Table, Column | None]:
    import pandas as pd

    frame = features if isinstance(features, pd.DataFrame) else _frame(features)
    table = read_frame(frame, source)
    if labels is None:
        return table, None
    return table, read_frame(pd.DataFrame({"y": np.ravel(labels)}), source).columns[0]


def _frame(features: Any) -> Any:
    import pandas as pd

    if hasattr(features, "to_pandas"):  # Polars and Arrow
        return features.to_pandas()
    return pd.DataFrame(features).infer_objects()


def _labels(labels: Any, source: str) -> Any:
    if labels.dtype.kind not in "biuf":
        import pandas as pd

        gaps = pd.isna(labels)
        if pd.api.types.infer_dtype(labels[~gaps]) == "string":
            return np.where(gaps, "", labels).astype(str)
        labels = np.where(gaps, np.nan, labels)
    try:
        numbers = labels.astype(np.float64)
    except (TypeError, ValueError):
        raise InputError(
            f"{source}: y must hold numbers or text, and not both.", code="cell-value"
        ) from None
    if np.isinf(numbers).any():
        raise InputError(
            f"{source}: y holds an infinite value.", "Use NaN for a gap.", code="cell-value"
        )
    return numbers


def _digest(*arrays: Any) -> str:
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(np.ascontiguousarray(array).view(np.uint8).data)
    return digest.hexdigest()
