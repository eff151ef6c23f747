"""Reading a result, whether it is one file or still in segments."""

import os
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import h5py
import numpy as np

from .._core.arrays import Array, Floats, Integers, offsets
from .._core.documents import parse_yaml
from .._core.errors import InputError, in_python_terms
from .hdf5 import dataset_at, description_of, read_group
from .layout import (
    SERIES,
    Layout,
    columns_of,
    read_rows,
    reading,
    require_format,
    segments_of,
    series_of,
)

if TYPE_CHECKING:
    import pandas

    from .model import Factory, Model


class Point(NamedTuple):
    x: Floats
    y: Floats


class Result:
    """A run as it stood when it was loaded. It keeps no file open."""

    path: Path
    status: str
    """`running`, `finished`, `stopped` or `diverged`."""
    rounds_done: int
    attributes: dict[str, Any]
    solution: Point
    """The last centroid."""
    data: dict[str, Any]
    network: dict[str, Any]
    model: dict[str, Any]
    """The last centroid's `calibration` and `site_test_auc`, once the run has ended."""
    timing: dict[str, dict[str, float]]
    """Seconds in each phase, on the `slowest` rank and as a `mean` over ranks."""
    descriptions: dict[str, str]
    """Of each metric."""
    x: "LazyArray"
    """(recorded rounds, agents, dx)."""
    y: "LazyArray"

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        self._layout = Layout(Path(str(self.path.resolve()).removesuffix(".parts")))
        if self._layout.path.is_dir():
            raise InputError(f"{self.path} is a folder. Name one of the result files in it.")
        for _ in range(3):  # a run that ends replaces its checkpoint with the one file
            try:
                return self._read_head()
            except FileNotFoundError:
                continue
        early = ": its run has not yet committed a round" if self._layout.parts.exists() else ""
        raise InputError(f"{self.path} does not exist{early}.")

    def __repr__(self) -> str:
        return f"<Result {self.path}: {self.status} at round {self.rounds_done}>"

    @cached_property
    def spec(self) -> dict[str, Any]:
        """With every `auto` resolved."""
        return dict(parse_yaml(self._spec_text, f"the spec in {self.path}"))

    @cached_property
    def iterate_rounds(self) -> Integers:
        """The round of each row of `x` and `y`."""
        return self._read(["iterates/round"])[0]

    @cached_property
    def metrics(self) -> "pandas.DataFrame":
        """A column for each metric, indexed by round."""
        import pandas

        names = ["round", *self.descriptions]
        columns = self._read([f"metrics/{name}" for name in names])
        return pandas.DataFrame(dict(zip(names, columns, strict=True))).set_index("round")

    @cached_property
    def by_agent(self) -> dict[str, "pandas.DataFrame"]:
        """The metrics that are kept for each agent, with a column for each, indexed by round."""
        import pandas

        names = [name for name in self._empty if name.startswith("by_agent/")]
        columns = dict(zip(names, self._read(names), strict=True)) if names else {}
        index = pandas.Index(columns.pop("by_agent/round", []), name="round")
        return {
            name.partition("/")[2]: pandas.DataFrame(values, index, self.data.get("sites"))
            for name, values in columns.items()
        }

    @cached_property
    def final(self) -> dict[str, float]:
        """The last measured value of each metric, and its `round`."""
        return self._measured(self._rows["metrics"] - 1)

    @property
    def coefficients(self) -> "pandas.Series":
        """A linear model's weights by name, in the columns' own units."""
        return self._model().coefficients()[0]

    @property
    def intercept(self) -> float:
        """What is added to the weighted columns to give the score."""
        return self._model().coefficients()[1]

    def predict(self, rows: Any, *, factory: "Factory | None" = None) -> Floats:
        """The score of each row of a file, array or DataFrame.

        A custom problem needs its `factory`: the function, or `file.py:function`.
        """
        with in_python_terms():
            return self._model().predict(rows, factory=factory).scores

    def predict_table(
        self, rows: Any, *, id: str | int | None = None, factory: "Factory | None" = None
    ) -> "pandas.DataFrame":
        """Each row's id, `score` and calibrated `probability`, as far as the run has them."""
        with in_python_terms():
            return self._model().predict(rows, id=id, factory=factory).frame(rows)

    def _model(self) -> "Model":
        from .model import Model

        return Model(self)

    def _measured(self, row: int) -> dict[str, float]:
        names = ["round", *self.descriptions]
        columns = self._read([f"metrics/{name}" for name in names], np.array([row]))
        return {name: column.item() for name, column in zip(names, columns, strict=True)}

    def _read_head(self) -> None:
        path = self._layout.head() or self._layout.path
        with reading(path) as head:
            require_format(head, path)
            self.attributes = {key: np.asarray(head.attrs[key]).tolist() for key in head.attrs}
            self.status, self._run_id = self.attributes["status"], self.attributes["run_id"]
            self._spec_text = self.attributes["spec"]
            self.rounds_done = int(head["state/round"][()])
            self.solution = Point(**read_group(head["solution"]))
            self.data, self.network = read_group(head["data"]), read_group(head["network"])
            self.model = read_group(head["model"]) if "model" in head else {}
            self.timing = read_group(head["timing"])
            columns = columns_of(head)
            self.descriptions = {
                name.removeprefix("metrics/"): description_of(column)
                for name, column in columns.items()
                if name.startswith("metrics/") and name != "metrics/round"
            }
            self._segments = segments_of(head)
            self._rows = {name: sum(getattr(s, name) for s in self._segments) for name in SERIES}
            self._empty = {
                name: np.empty((0, *column.shape[1:]), column.dtype)
                for name, column in columns.items()
            }
        self.x, self.y = LazyArray(self, "iterates/x"), LazyArray(self, "iterates/y")

    def _read(
        self, names: list[str], rows: Integers | None = None, within: tuple[Any, ...] = ()
    ) -> list[Array]:
        """Ascending rows of datasets in one series. `within` holds slices for the other axes."""
        series = series_of(names[0])
        rows = np.arange(self._rows[series]) if rows is None else rows
        try:
            return self._read_segments(series, names, rows, within)
        except FileNotFoundError as error:
            later = Result(self.path)
            if later._segments == self._segments or later._run_id != self._run_id:
                raise InputError(f"{self.path} has lost one of its parts: {error}") from None
            self._segments = later._segments
            return self._read(names, rows, within)

    def _read_segments(
        self, series: str, names: list[str], rows: Integers, within: tuple[Any, ...]
    ) -> list[Array]:
        starts = offsets([getattr(segment, series) for segment in self._segments])
        pieces = [[self._empty[name][(slice(None), *within)]] for name in names]
        for segment, start, stop in zip(self._segments, starts, starts[1:], strict=False):
            wanted = rows[(start <= rows) & (rows < stop)] - start
            if not len(wanted):
                continue
            with reading(self._layout.segment(segment.number)) as file:
                self._require_same_run(file, series, wanted[-1])
                for name, found in zip(names, pieces, strict=True):
                    found.append(read_rows(dataset_at(file, name), wanted, *within))
        return [found[1] if len(found) == 2 else np.concatenate(found) for found in pieces]

    def _require_same_run(self, file: h5py.File, series: str, row: int) -> None:
        if file.attrs["run_id"] != self._run_id:
            raise InputError(f"{self.path} was overwritten by another run. Load it again.")
        # Resuming drops a last row that was recorded only because the run ended there.
        if read_rows(file[f"{series}/round"], np.array([row]))[0] > self.rounds_done:
            raise InputError(f"{self.path} has been continued since it was loaded. Load it again.")


class LazyArray:
    """Indexed like a NumPy array, and reads only what the index needs."""

    def __init__(self, result: Result, name: str) -> None:
        self._result, self._name = result, name
        self.shape = (result._rows["iterates"], *result._empty[name].shape[1:])
        self.dtype, self.ndim = result._empty[name].dtype, len(self.shape)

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
        block = self._result._read([self._name], axes[0][0], tuple(spans))[0]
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


def load(path: str | os.PathLike[str]) -> Result:
    """Opens a finished, stopped or live result."""
    return Result(path)
