"""A result as a model: it scores new rows, prepared as the training rows were."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from .._core.arrays import Array, Floats
from .._core.errors import InputError, python_terms
from .._core.plugins import hold, holding, load
from .._data.encoder import Encoder
from .._data.new_rows import Key, Note, read_new_rows, without_advice_on_training
from .._data.sample import Sample
from .._data.scaling import Scaling
from .._io.rows import Rows
from .._kernels.scoring import linear_scores
from .._problems.custom.scoring import custom_scores
from .._problems.scoring import auc, mean_squared_error, probabilities
from .remarks import is_unstable

if TYPE_CHECKING:
    import pandas

    from .reader import Result

_LINEAR = ("auc", "robust-regression", "dro")
Factory = str | Callable[..., Any]


class Prediction(NamedTuple):
    scores: Floats
    probabilities: Floats | None  # of the positive class
    id_name: str
    ids: Array | None  # as they were typed
    quality: str | None  # like `auc 0.9 on 50 rows`, where the rows have labels

    def columns(self, with_probability: bool = True) -> dict[str, Array]:
        name = "id" if self.id_name in ("", "score", "probability") else self.id_name
        chances = self.probabilities if with_probability else None
        columns = {name: self.ids, "score": self.scores, "probability": chances}
        return {name: values for name, values in columns.items() if values is not None}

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


def python_note(text: str) -> None:
    """In a notebook, only what casts doubt on the scores is worth a line."""
    if "the labels" not in text and "not judged" not in text:
        print(f"Note: {python_terms(text)}", file=sys.stderr)


class Model:
    def __init__(self, result: "Result", note: Note = python_note) -> None:
        self._result, self._note, self._kind = result, note, result.spec["problem"]["kind"]
        if self._kind not in (*_LINEAR, "custom") or "data" not in result.spec:
            raise InputError(
                f"{result.path} solves a {self._kind} problem without data, so it scores no rows. "
                "Read its point with mpi_minimax.load(path).solution."
            )
        if result.status == "diverged":
            raise InputError(
                f"{result.path} diverged, so it has no model. Lower the steps and rerun."
            )
        if is_unstable(result):
            note(f"{result.path} is unstable: it was blowing up when it ended. Lower the steps.")
        if result.status != "finished":
            rounds = result.rounds_done
            note(f"{result.path} is {result.status}. This is its model at round {rounds}.")
        self._encoder = Encoder.from_record(result.data)
        self._scaling = Scaling(result.data["scale"], result.data.get("scale_divisors"))

    def predict(
        self,
        rows: Any,
        *,
        label: Key | None = None,
        id: Key | None = None,
        factory: Factory | None = None,
    ) -> Prediction:
        result = self._result
        self._require_factory(factory)
        keys: dict[str, Any] = {"label": label, "id": id, "usual_id": result.data.get("id_name")}
        keys["as_released"] = result.data["reading"] == 1
        sample = read_new_rows(rows, self._encoder, result.spec["data"], self._note, **keys)
        with without_advice_on_training():
            raw = self._encoder.raw(sample)
        for text in self._encoder.doubts(sample, raw):
            self._note(text)
        scores, calibration = self._scores(raw, factory), result.model.get("calibration")
        return Prediction(
            scores,
            None if calibration is None else probabilities(scores, calibration),
            sample.id.name if sample.id else "",
            sample.id.text() if sample.id else None,
            self._quality(scores, sample),
        )

    def scores(self, sample: Sample, factory: Factory | None = None) -> Floats:
        return self._scores(self._encoder.raw(sample), factory)

    def _scores(self, raw: Rows, factory: Factory | None) -> Floats:
        encoder, x = self._encoder, self._result.solution.x
        rows = self._scaling.apply(encoder.finish(raw))
        if factory is None:
            scores = linear_scores(rows, x[None])[0] + self._offset()
        else:
            scores = self._custom_scores(rows, factory)
        centre, scale = encoder.recipe.target if encoder.recipe else (0, 1)
        return np.asarray(scores if (centre, scale) == (0, 1) else scores * scale + centre)

    def coefficients(self) -> tuple["pandas.Series", float]:
        """The weight of each term in its own unit, and the intercept."""
        import pandas

        if self._kind not in _LINEAR or self._scaling.kind == "unit-rows":
            reason = "scales each row" if self._kind in _LINEAR else "solves a custom problem"
            raise InputError(
                f"{self._result.path} {reason}, so its columns have no weights of their own. Read "
                "its point from the result's solution."
            )
        weights, intercept = self._result.solution.x[: self._result.data["features"]], 0.0
        if recipe := self._encoder.recipe:
            weights, intercept = recipe.weights(weights)
        elif self._scaling.divisors is not None:
            weights = weights / self._scaling.divisors
        named = pandas.Series(weights, self._encoder.feature_names, name="weight")
        return named, intercept + self._offset()

    def _offset(self) -> float:
        """`dro` may have an intercept after its weights."""
        rest = self._result.solution.x[self._result.data["features"] :]
        return float(rest.sum()) if self._kind == "dro" else 0.0

    def _require_factory(self, factory: Factory | None) -> None:
        path = self._result.path
        if self._kind == "custom" and factory is None:
            raise InputError(
                f"{path} solves a custom problem, and a result never runs code by itself. Name "
                f"its function with --factory. It was {self._result.spec['problem']['factory']}."
            )
        if self._kind != "custom" and factory is not None:
            raise InputError(f"{path} solves {self._kind}, which is built in. Leave out --factory.")

    def _custom_scores(self, rows: Rows, factory: Factory) -> Floats:
        result = self._result
        with holding():
            reference = factory if isinstance(factory, str) else hold(factory.__name__, factory)
            function, checksum = load("--factory", reference, "function")
        if checksum != result.data["checksums"].get("factory"):
            self._note(f"{reference} is not the very code that {result.path} was trained with.")
        options, agents = (
            result.spec["problem"].get("options", {}),
            result.spec["network"]["agents"],
        )
        name, seed = Path(reference).name, result.spec["seed"]
        return custom_scores(function, name, options, seed, agents, result.solution.x, rows)

    def _quality(self, scores: Floats, sample: Sample) -> str | None:
        if sample.labels is None:
            return None
        rule, scores = self._encoder.labels, scores[None, sample.usable]
        try:
            targets = rule.encode(sample.source, sample.labels)[sample.usable]
            if rule.classifies and len(np.unique(targets)) < 2:
                raise InputError(f"{sample.source} has one class only, and an AUC needs two.")
        except InputError as error:  # new rows often carry dummy labels, and still need scores
            self._note(f"the scores are not judged: {error}")
            return None
        if rule.classifies:
            return f"auc {auc(scores, targets)[0]:.6f} on {len(targets):,} rows"
        return f"mse {mean_squared_error(scores, targets)[0]:.6g} on {len(targets):,} rows"
