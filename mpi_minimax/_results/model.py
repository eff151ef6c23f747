"""A result as a model: it scores new rows, prepared as the training rows were."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from .._core.arrays import Array, Floats
from .._core.errors import InputError
from .._core.keys import Section
from .._core.notes import collecting, emit, inform, warn
from .._data.new_rows import Key, encode_new_rows
from .._data.recipe import Recipe
from .._data.sources import Source
from .._io.rows import Rows
from .._kernels.scoring import linear_scores
from .._problems import problem_kind
from .._problems.base import Factory, StoredSolution
from .._problems.held_out import auc, mean_squared_error, probabilities
from .record import Record
from .remarks import is_unstable

if TYPE_CHECKING:
    import pandas


class Prediction(NamedTuple):
    scores: Floats
    probabilities: Floats | None  # of the positive class, or of each class
    id_name: str
    ids: Array | None  # as they were typed
    classes: Array | None = None  # their labels, if the scores are a row of logits for each row
    quality: str | None = None  # like `auc 0.9 on 50 rows`, if they were judged by their labels

    @property
    def answers(self) -> Array:
        """Each row's likeliest class, or else its score."""
        return self.scores if self.classes is None else self.classes[self.scores.argmax(axis=1)]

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

    def predict(
        self, rows: Any, *, id: Key | None = None, factory: Factory | None = None
    ) -> Prediction:
        """`rows` is a path, a known name or an object. Any labels in it are passed over."""
        score = self._scorer(factory)
        with collecting(hold=True) as notes:
            source, encoded = encode_new_rows(rows, self._recipe, self._data_spec, id=id)
        for note in notes:
            if note.code != "label-column":
                emit(note)
        return self._prediction(source, score(encoded))

    def assess(
        self, rows: Any, *, label: Key | None, id: Key | None, factory: Factory | None
    ) -> Prediction:
        """As `predict`, and with the quality of the scores if the rows have labels."""
        score = self._scorer(factory)
        source, encoded = encode_new_rows(rows, self._recipe, self._data_spec, label=label, id=id)
        found = self._prediction(source, score(encoded))
        return found._replace(quality=self._quality(source, found.scores))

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
        classes = self._recipe.labels.class_labels() if self._recipe.labels.classes else None
        if classes is not None:
            chances = np.exp(scores - np.logaddexp.reduce(scores, axis=1, keepdims=True))
        if source.id is None:
            return Prediction(scores, chances, "", None, classes)
        return Prediction(scores, chances, source.id.name, source.id.text(), classes)

    def _quality(self, source: Source, scores: Floats) -> str | None:
        """New rows often carry dummy labels, and still need their scores."""
        if source.labels is None:
            return None
        rule, scores = self._recipe.labels, scores[None, source.usable]
        try:
            targets = rule.encode(source.name, source.labels)[source.usable]
        except InputError as error:
            inform("scores-unjudged", f"the scores are not judged: {error.fact}")
            return None
        if rule.classes:
            accuracy = (scores[0].argmax(axis=1) == targets).mean()
            return f"accuracy {accuracy:.6f} on {len(targets):,} rows"
        if rule.is_real:
            return f"mse {mean_squared_error(scores, targets)[0]:.6g} on {len(targets):,} rows"
        if len(np.unique(targets)) < 2:
            reason = f"{source.name} has one class only, and an AUC needs two."
            inform("scores-unjudged", f"the scores are not judged: {reason}")
            return None
        return f"auc {auc(scores, targets)[0]:.6f} on {len(targets):,} rows"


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
