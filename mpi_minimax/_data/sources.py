"""Reading one source of a run's data, and making the columns of several agree."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from .._core.errors import InputError, nearest
from .._core.plugins import held, is_object
from .._io import Column, Dataset, Table, read_raw
from .._io.rows import Rows
from .._io.source import checksum
from .choice import for_training
from .known import KNOWN, is_known, known_checksum, read_known
from .objects import object_checksum, read_object
from .sample import Sample
from .spec import DataSpec

Source = Sample


def read_sample(
    source: str, spec: DataSpec, *, held_out: bool = False, as_released: bool = False
) -> Sample:
    raw, labels = _read(source, spec)
    if isinstance(raw, Table):
        sample = for_training(raw.as_released() if as_released else raw, spec, labels, held_out)
    else:
        for key in () if held_out else ("site", "id", "drop", "features"):
            if getattr(spec, key) is not None:
                raise InputError(f"data.{key} needs a table of columns, and {source} is none.")
        if raw.labels is None:
            raise InputError(f"{source} has no labels. Give the pair (X, y).")
        sample = Sample.of_matrix(source, raw)
    if not len(sample.usable):
        raise InputError(f"{source} has no row with a label. Check data.label.")
    return replace(sample, checksum=_checksum(source, raw, labels))


def _checksum(source: str, raw: Table | Dataset, labels: Column | None) -> Callable[[], str]:
    if is_object(source):
        return cache(partial(object_checksum, raw, labels))
    if is_known(source):
        return partial(known_checksum, source)
    # Hashing can take as long as parsing. Encoding the rows, which comes next, leaves a core free.
    pool = ThreadPoolExecutor(1)
    hashing = pool.submit(checksum, Path(source))
    pool.shutdown(wait=False)
    return hashing.result


def _read(source: str, spec: DataSpec) -> tuple[Table | Dataset, Column | None]:
    if is_object(source):
        if held(source) is None:
            raise InputError(f"{source} is None on the rank that must have its rows.")
        return read_object(held(source), source)
    if is_known(source):
        return read_known(source), None
    path = Path(source)
    if os.path.isdir(source) or ("*" in source and not os.path.exists(source)):  # noqa: PTH110, PTH112
        raise InputError(
            f"{source} is not one file. For a file per agent, give data.train a pattern such as "
            "sites/*.csv. Held-out rows are one file."
        )
    if not path.suffix and not os.path.exists(source):  # noqa: PTH110
        raise InputError(
            f"{source} does not exist, and {path.name} is no known data set. "
            f"{nearest(path.name, KNOWN)}"
        )
    gaps = spec.prepare is not False
    return read_raw(path, format=spec.format, label=spec.label, gaps=gaps), None


class Shape(NamedTuple):
    """What one file says about the columns."""

    source: str
    width: int
    names: tuple[str, ...] | None
    lowest_index: int | None
    label_name: str | None
    is_table: bool
    dropped: tuple[str | int, ...]

    @classmethod
    def of(cls, sample: Sample) -> Self:
        source, matrix = sample.source, sample.features
        if isinstance(matrix, Dataset):
            facts = matrix.names, matrix.lowest_index, matrix.label_name
            return cls(source, matrix.rows.width, *facts, False, ())
        label = sample.label.name if sample.label and sample.named else None
        return cls(source, len(matrix), sample.names, None, label, True, sample.dropped)


@dataclass(frozen=True)
class Columns:
    """The columns that a model reads: settled once from the training files, then imposed on all."""

    width: int
    names: tuple[str, ...] | None
    index_base: int
    label_name: str | None

    @classmethod
    def settle(cls, shapes: Sequence[Shape], index_base: int | None) -> Self:
        if index_base is None:
            index_base = 0 if any(shape.lowest_index == 0 for shape in shapes) else 1
        width = max(
            shape.width - (0 if shape.lowest_index is None else index_base) for shape in shapes
        )
        if width < 1:
            raise InputError(f"{shapes[0].source} has labels but no features.")
        return cls(width, shapes[0].names, index_base, shapes[0].label_name)

    def title(self, column: int) -> str:
        return repr(self.names[column]) if self.names else f"feature {column + self.index_base}"

    def titles(self) -> list[str]:
        return list(self.names or (f"x{self.index_base + at}" for at in range(self.width)))

    def doubts(
        self, shapes: Sequence[Shape], index_base: int | None, held_out: bool = False
    ) -> Iterator[str]:
        """A LIBSVM file that counts from 1, read beside one that counts from 0, is off by one."""
        from_zero = [shape for shape in shapes if shape.lowest_index == 0]
        if self.index_base or index_base is not None or not (held_out or from_zero):
            return
        width = self.width if held_out else max(shape.width for shape in from_zero)
        odd = [shape.source for shape in shapes if shape.lowest_index and shape.width == width + 1]
        if odd:
            other = "the training data" if held_out else from_zero[0].source
            yield (
                f"{odd[0]} has no index 0, and one index past the last of {other}, which counts "
                "from 0. If it counts from 1, its features are all off by one: number them alike."
            )

    def impose(self, source: str, dataset: Dataset) -> Rows:
        """LIBSVM columns past the training set's are dropped: the model has no weight for them."""
        rows = dataset.rows
        if dataset.lowest_index is not None:
            if dataset.lowest_index < self.index_base:
                raise InputError(
                    f"{source} has the feature index 0, but the training data counts from 1. If "
                    "all the files count from 0, set data.index_base: 0."
                )
            base = np.int32(self.index_base)
            shifted = replace(rows, columns=rows.columns - base, width=rows.width - self.index_base)
            return shifted.with_width(self.width)
        if rows.width != self.width:
            raise InputError(
                f"{source} has {rows.width} feature columns, but the training data has "
                f"{self.width}. Give both the same columns."
            )
        return rows
