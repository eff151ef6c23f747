"""The numbers of a run, as arrays and tables. `Result` adds what they mean."""

import os
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from .._core.arrays import Array, Floats, Integers
from .._core.documents import parse_yaml
from .._core.notes import Note
from .layout import series_of
from .sources import FileSource, RecordSource

if TYPE_CHECKING:
    import pandas


class Solution(NamedTuple):
    """A point of the problem.

    Attributes
    ----------
    x, y : numpy.ndarray
        The variables that are minimized and maximized.
    """

    x: Floats
    y: Floats


class Record:
    """What a run recorded. `Result` describes the attributes."""

    def __init__(self, path: str | os.PathLike[str] | RecordSource) -> None:
        self._source = source = path if isinstance(path, RecordSource) else FileSource(path)
        groups = source.header.groups
        self.path = source.path
        self.status: str = source.header.attributes["status"]
        self.rounds_done = int(groups["state"]["round"])
        self.solution = Solution(**groups["solution"])
        self.data: dict[str, Any] = groups["data"]
        self.network: dict[str, Any] = groups["network"]
        self.model: dict[str, Any] = groups["model"]
        self.timing: dict[str, dict[str, float]] = groups["timing"]
        self.descriptions = {
            name.removeprefix("metrics/"): column.description
            for name, column in sorted(source.header.columns.items())
            if name.startswith("metrics/") and name != "metrics/round"
        }
        self.x, self.y = LazyArray(source, "iterates/x"), LazyArray(source, "iterates/y")

    def __repr__(self) -> str:
        return f"<Result {self.path}: {self.status} at round {self.rounds_done}>"

    @cached_property
    def attributes(self) -> dict[str, Any]:
        """The file's own: versions, the number of ranks, and the spec as text."""
        return self._source.header.as_text().attributes

    @cached_property
    def spec(self) -> dict[str, Any]:
        """The spec, with every default written out and every ``auto`` resolved."""
        if document := self._source.header.documents.get("spec"):
            return dict(_as_parsed(document))
        return dict(parse_yaml(self.attributes["spec"], f"the spec in {self.path}"))

    @cached_property
    def iterate_rounds(self) -> Integers:
        """The round of each row of `x` and `y`."""
        return self._read(["iterates/round"])[0]

    @cached_property
    def metrics(self) -> "pandas.DataFrame":
        """A column for each metric, indexed by round."""
        import pandas

        names = ["round", *self.descriptions]
        columns = dict(zip(names, metric_columns(self, names), strict=True))
        return pandas.DataFrame(columns).set_index("round")

    @cached_property
    def by_agent(self) -> dict[str, "pandas.DataFrame"]:
        """The metrics that are kept for each agent, with a column for each, indexed by round."""
        import pandas

        columns = self._by_agent()
        index = pandas.Index(columns.pop("round", []), name="round")
        sites = self.data.get("sites")
        return {name: pandas.DataFrame(values, index, sites) for name, values in columns.items()}

    @cached_property
    def initial(self) -> dict[str, float]:
        """The value of each metric at the start."""
        return self._measured(0)

    @cached_property
    def final(self) -> dict[str, float]:
        """The last measured value of each metric, and its ``round``.

        Under ``privacy``, ``test_auc`` is measured only at the end, and has a ``test_auc_bound``.
        """
        final = self._measured(self._source.lengths["metrics"] - 1)
        for name in ("test_auc", "validation_auc"):
            if name in self.model:
                final |= {key: self.model[key] for key in (name, f"{name}_bound")}
        return final

    def _measured(self, row: int) -> dict[str, float]:
        names = ["round", *self.descriptions]
        columns = metric_columns(self, names, np.array([row]))
        return {name: column.item() for name, column in zip(names, columns, strict=True)}

    def _by_agent(self, rows: Integers | None = None) -> dict[str, Array]:
        paths = sorted(name for name in self._source.header.columns if name.startswith("by_agent/"))
        if not paths:
            return {}
        names = [path.removeprefix("by_agent/") for path in paths]
        return dict(zip(names, self._read(paths, rows), strict=True))

    def _read(self, names: list[str], rows: Integers | None = None) -> list[Array]:
        if rows is None:
            rows = np.arange(self._source.lengths[series_of(names[0])])
        return self._source.read(names, rows, ())


def metric_columns(
    record: Record, names: Sequence[str], rows: Integers | None = None
) -> list[Array]:
    """Some metrics, without pandas. `rows` ascend, and are by default all."""
    return record._read([f"metrics/{name}" for name in names], rows)


def final_by_agent(record: Record) -> dict[str, Array]:
    """The last row of each metric that is kept for each agent."""
    last = record._by_agent(np.array([record._source.lengths["metrics"] - 1]))
    return {name: rows[0] for name, rows in last.items() if name != "round"}


def trend_of(record: Record) -> tuple[str, dict[int, float]]:
    """A held-out metric's name, and its values at a few late rounds. Older results have none."""
    metric, values = "", {}
    for path, value in record._source.header.groups["state"].items():
        if path.startswith("trend/"):
            _, metric, round = path.split("/")
            values[int(round)] = value
    return metric, dict(sorted(values.items()))


def stored_notes(record: Record) -> list[Note]:
    """Those that the run gave, without those that follow from its numbers."""
    group = record._source.header.groups["notes"]
    fields = zip(group["code"], group["text"], group["level"], strict=True)
    return [Note(code, text, int(level)) for code, text, level in fields]


def _as_parsed(value: Any) -> Any:
    """A copy of a document, as it would come back from YAML."""
    if isinstance(value, dict):
        return {key: _as_parsed(inner) for key, inner in value.items()}
    return list(map(_as_parsed, value)) if isinstance(value, list | tuple) else value


class LazyArray:
    """Indexed like a NumPy array, and reads only what the index needs."""

    def __init__(self, source: RecordSource, name: str) -> None:
        self._source, self._name, column = source, name, source.header.columns[name]
        self.shape = (source.lengths["iterates"], *column.row_shape)
        self.dtype, self.ndim = np.dtype(column.dtype), len(self.shape)

    def __len__(self) -> int:
        return int(self.shape[0])

    def __repr__(self) -> str:
        return f"<LazyArray {self._name} of shape {self.shape}>"

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self[:], dtype)

    def __getitem__(self, index: Any) -> Any:
        index = index if isinstance(index, tuple) else (index,)
        if len(index) > self.ndim or any(_spans_axes(part) for part in index):
            return np.asarray(self)[index]
        axes = [
            np.unique(np.arange(size)[part], return_inverse=True)
            for size, part in zip(self.shape, index, strict=False)
        ]
        # Other axes are read from the first index wanted to the last, then picked from in memory.
        spans = [slice(int(at[0]), int(at[-1]) + 1) if len(at) else slice(0) for at, _ in axes[1:]]
        block = self._source.read([self._name], axes[0][0], tuple(spans))[0]
        picks = [axes[0][1], *(at[order] - at[:1].sum() for at, order in axes[1:])]
        for axis, part in enumerate(index):
            if isinstance(part, slice):
                step = part.step or 1
                picks[axis] = slice(None, None, step if axis else np.sign(step))
        return block[tuple(picks)]


def _spans_axes(part: Any) -> bool:
    """Whether this part of an index stands for other than exactly one axis."""
    mask = np.asarray(part).dtype == bool and np.ndim(part) != 1
    return part is None or part is Ellipsis or bool(mask)
