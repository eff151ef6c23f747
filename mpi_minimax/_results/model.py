"""A result as a model: it scores new rows, prepared as the training rows were."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise
from typing import IO, TYPE_CHECKING, Any, NamedTuple

import numpy as np

from .._core.arrays import Array, Floats, squared_norms
from .._core.errors import InputError
from .._core.keys import Section
from .._core.notes import collecting, emit, inform, warn
from .._data.labels import LabelRule
from .._data.new_rows import Key, encoded_pieces
from .._data.recipe import Recipe
from .._data.sources import Source
from .._io.rows import Rows
from .._kernels.scoring import linear_scores
from .._problems import problem_kind
from .._problems.base import Factory, StoredSolution
from .._problems.held_out import probabilities
from .record import Record
from .remarks import is_unstable

if TYPE_CHECKING:
    import pandas

_AT_ONCE = 2**16  # scores
_STEP = 2**7  # of a sorted run, one score in this many stays in memory
_ENTRY_BYTES = 24


class Prediction(NamedTuple):
    scores: Floats
    probabilities: Floats | None  # of the positive class, or of each class
    id_name: str
    ids: Array | None  # as they were typed
    classes: Array | None = None  # their labels, if the scores are a row of logits for each row

    @staticmethod
    def join(parts: Sequence["Prediction"]) -> "Prediction":
        of_rows = [
            x for x in ("scores", "probabilities", "ids") if getattr(parts[0], x) is not None
        ]
        joined: Any = {x: np.concatenate([getattr(part, x) for part in parts]) for x in of_rows}
        return parts[0]._replace(**joined)

    @property
    def answers(self) -> Array:
        return _answers(self.scores, self.classes)

    def columns(self, with_probability: bool = True) -> dict[str, Array]:
        columns = {"score" if self.classes is None else "class": self.answers}
        if with_probability and self.probabilities is not None:
            if self.classes is None:
                columns["probability"] = self.probabilities
            else:
                names = [f"probability_{label}" for label in self.classes]
                columns |= dict(zip(names, self.probabilities.T, strict=True))
        if self.ids is None:
            return columns
        name = "id" if self.id_name in ("", "score", "probability", *columns) else self.id_name
        return {name: self.ids} | columns

    def frame(self, rows: Any) -> "pandas.DataFrame":
        """If the rows were a DataFrame, with its index, and with ids of their own type."""
        import pandas

        given = rows if isinstance(rows, pandas.DataFrame) else None
        frame = pandas.DataFrame(self.columns(), None if given is None else given.index)
        if given is not None and self.ids is not None:
            if list(given.columns).count(self.id_name) == 1:
                frame[frame.columns[0]] = given[self.id_name].to_numpy()
            elif self.id_name == (given.index.name or ""):
                del frame[frame.columns[0]]
        return frame


class Model:
    """The recipe gives the features, and the problem scores them. It keeps no hold of the run."""

    def __init__(self, run: Record) -> None:
        _require_model(run)
        section = Section("problem", run.spec["problem"])
        self._problem = problem_kind(section).parse(section)
        self._data_spec, self._recipe = run.spec["data"], Recipe.from_record(run.data)
        self._classes = self._recipe.labels.class_labels() if self._recipe.labels.classes else None
        self._solution = StoredSolution(
            source=str(run.path),
            x=run.solution.x,
            features=int(run.data["features"]),
            seed=run.spec["seed"],
            agents=run.spec["network"]["agents"],
            checksum=run.data["checksums"].get("factory"),
            data=run.data,
            model=run.model,
        )
        self.calibration: Floats | None = run.model.get("calibration")  # a slope and an offset
        self.gives_probabilities = self.calibration is not None or self._classes is not None

    def predict(
        self, rows: Any, *, id: Key | None = None, factory: Factory | None = None
    ) -> Prediction:
        """`rows` is a path, a known name or an object. Any labels in it are passed over."""
        with _silent_on_labels():
            pieces = self._scored(rows, factory, id=id)
            return Prediction.join([self._prediction(*piece) for piece in pieces])

    def answers(self, rows: Any, factory: Factory | None = None) -> Array:
        """Those of `predict`, which are all that is held of a file."""
        with _silent_on_labels():
            pieces = self._scored(rows, factory)
            return np.concatenate([_answers(scores, self._classes) for _, scores in pieces])

    def quality(self, scratch: IO[bytes]) -> "Quality":
        return Quality(self._recipe.labels, scratch)

    def assess(
        self,
        rows: Any,
        quality: "Quality",
        *,
        label: Key | None,
        id: Key | None,
        factory: Factory | None,
    ) -> Iterator[Prediction]:
        """As `predict`, a piece at a time. The scores of rows with labels add to the `quality`."""
        for source, scores in self._scored(rows, factory, label=label, id=id):
            quality.add(source, scores)
            yield self._prediction(source, scores)

    def scores(self, source: Source, factory: Factory | None = None) -> Floats:
        """Of rows that are already read."""
        return self._scorer(factory)(self._recipe.encode(source))

    def coefficients(self) -> tuple["pandas.Series", float]:
        """The weight of each term in its own unit, and the intercept."""
        import pandas

        recipe, own = self._recipe, self._problem.coefficients(self._solution)
        if own is None or recipe.scale == "unit-rows":
            reason = "scales each row" if own else "has no linear score"
            raise InputError(
                f"{self._solution.source} {reason}, so its columns have no weights of their own.",
                "Read its point from the result's solution.",
                code="model-nonlinear",
            )
        weights, intercept = self._of_terms(*own)
        return pandas.Series(weights, recipe.feature_names, name="weight"), intercept

    def _of_terms(self, weights: Floats, intercept: float) -> tuple[Floats, float]:
        """From a linear score of the features to the same score of the recipe's terms."""
        weights, shift = self._recipe.coefficients(weights)
        return weights, shift + intercept * self._recipe.target[1]

    def _scored(
        self, rows: Any, factory: Factory | None, **columns: Key | None
    ) -> Iterator[tuple[Source, Floats]]:
        score = self._scorer(factory)
        for source, encoded in encoded_pieces(rows, self._recipe, self._data_spec, **columns):
            yield source, score(encoded)

    def _scorer(self, factory: Factory | None) -> Callable[[Rows], Floats]:
        """From encoded rows to their scores, in the targets' own units."""
        recipe, score = self._recipe, self._problem.scorer(self._solution, factory)
        if not recipe.prepared:
            return lambda rows: score(recipe.features(rows))
        if linear := self._problem.coefficients(self._solution):
            weights, intercept = self._of_terms(*linear)  # which spares whitening each row
            return lambda rows: linear_scores(recipe.terms(rows), weights[None])[0] + intercept
        centre, scale = recipe.target
        return lambda rows: score(recipe.features(rows)) * scale + centre

    def _prediction(self, source: Source, scores: Floats) -> Prediction:
        chances = None if self.calibration is None else probabilities(scores, self.calibration)
        if (classes := self._classes) is not None:
            chances = np.exp(scores - np.logaddexp.reduce(scores, axis=1, keepdims=True))
        if source.id is None:
            return Prediction(scores, chances, "", None, classes)
        return Prediction(scores, chances, source.id.name, source.id.text(), classes)


def _answers(scores: Floats, classes: Array | None) -> Array:
    """Each row's likeliest class, or else its score."""
    return scores if classes is None else classes[scores.argmax(axis=1)]


@contextmanager
def _silent_on_labels() -> Iterator[None]:
    try:
        with collecting(hold=True) as notes:
            yield
    finally:  # A note may explain an error.
        for note in notes:
            if note.code != "label-column":
                emit(note)


def _require_model(run: Record) -> None:
    if "data" not in run.spec:
        raise InputError(
            f"{run.path} solves a {run.spec['problem']['kind']} problem without data, so it scores "
            "no rows.",
            "Read its point with mpi_minimax.load(path).solution.",
            code="model-missing",
        )
    if run.status == "diverged":
        fact = f"{run.path} diverged, so it has no model."
        raise InputError(fact, "Lower the steps and rerun.", code="model-missing")
    if is_unstable(run):
        text = f"{run.path} is unstable: it was blowing up when it ended. Lower the steps."
        warn("run-unstable", text)
    if run.status != "finished":
        text = f"{run.path} is {run.status}. This is its model at round {run.rounds_done}."
        warn("model-unfinished", text)


# How well scores fit their labels, in bounded memory


class Quality:
    """An accuracy, a mean squared error or an AUC, whose scores wait in the `scratch` file."""

    def __init__(self, rule: LabelRule, scratch: IO[bytes]) -> None:
        self._rule, self._ranking = rule, _Ranking(scratch)
        self._name, self._rows, self._total = "", 0, 0.0
        self._fault: str | None = None

    def add(self, source: Source, scores: Floats) -> None:
        """New rows often carry dummy labels, and still need their scores."""
        if source.labels is None or self._fault:
            return
        try:
            targets = self._rule.encode(source.name, source.labels)[source.usable]
        except InputError as error:
            self._fault = error.fact
            return
        self._name, self._rows, scores = (
            source.name,
            self._rows + len(targets),
            scores[source.usable],
        )
        if self._rule.classes:
            self._total += (scores.argmax(axis=1) == targets).sum()
        elif self._rule.is_real:
            self._total += squared_norms(scores[None] - targets)[0]
        else:
            self._total += (targets > 0).sum()
            self._ranking.add(scores, targets)

    def in_words(self) -> str | None:
        """Like `auc 0.9 on 50 rows`. If labels cannot judge the scores, a note says why."""
        rule, rows, total, fault = self._rule, self._rows, self._total, self._fault
        if self._name and rule.classifies and total in (0, rows):
            fault = fault or f"{self._name} has one class only, and an AUC needs two."
        if fault:
            inform("scores-unjudged", f"the scores are not judged: {fault}")
        if fault or not rows:
            return None
        if rule.classes:
            return f"accuracy {total / rows:.6f} on {rows:,} rows"
        if rule.is_real:
            return f"mse {total / rows:.6g} on {rows:,} rows"
        return f"auc {self._ranking.wins() / (total * (rows - total)):.6f} on {rows:,} rows"


class _Ranking:
    """Scores in sorted runs in a file, to be merged a range at a time.

    An entry is a score, and how many positive and how many negative rows have it.
    """

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._waiting, self._has_nan = file, list[Floats](), False
        self._runs: list[tuple[int, int, Floats]] = []  # its offset, its size, and its marks

    def add(self, scores: Floats, labels: Floats) -> None:
        self._has_nan |= bool(np.isnan(scores).any())
        self._waiting.append(np.column_stack([scores, labels > 0, labels < 0]))
        if sum(map(len, self._waiting)) >= _AT_ONCE:
            self._write_run()

    def wins(self) -> float:
        """The pairs in which the positive row scores higher. A tie counts as half."""
        if self._has_nan:
            return math.nan
        if self._waiting:
            self._write_run()
        edges = np.sort(np.concatenate([marks for *_, marks in self._runs]))[:: _AT_ONCE // _STEP]
        wins = below = 0.0
        for bounds in pairwise([*np.unique(edges), math.nan]):  # which sorts after infinity
            _, positives, negatives = _merged([self._read(*run, bounds) for run in self._runs]).T
            wins += positives @ (below + np.cumsum(negatives) - negatives / 2)
            below += negatives.sum()
        return wins

    def _write_run(self) -> None:
        run, self._waiting = _merged(self._waiting), []
        self._runs.append((self._file.tell(), len(run), run[::_STEP, 0].copy()))
        self._file.write(run.tobytes())

    def _read(self, offset: int, size: int, marks: Floats, bounds: Any) -> Floats:
        """A run's entries from the lower bound on, and below the upper."""
        first, stop = np.clip((np.searchsorted(marks, bounds) - [1, 0]) * _STEP, 0, size)
        self._file.seek(offset + _ENTRY_BYTES * first)
        entries = np.frombuffer(self._file.read(_ENTRY_BYTES * (stop - first))).reshape(-1, 3)
        return entries[slice(*np.searchsorted(entries[:, 0], bounds))]


def _merged(parts: list[Floats]) -> Floats:
    """Sorted, with one entry for each score."""
    scores, *counts = np.concatenate(parts).T
    scores, places = np.unique(scores, return_inverse=True)
    return np.column_stack([scores, *(np.bincount(places, own) for own in counts)])
