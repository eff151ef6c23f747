"""The product as a scikit-learn estimator."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_consistent_length, check_random_state, column_or_1d
from sklearn.utils.multiclass import check_classification_targets, type_of_target
from sklearn.utils.validation import check_is_fitted, validate_data

from ._core.arrays import Array, Floats
from ._core.errors import InputError
from ._core.plugins import holding
from ._data.encoder import Encoder
from ._data.new_rows import read_new_rows, without_advice_on_training
from ._data.sites import naturally
from ._kernels.scoring import linear_scores
from ._results.remarks import blew_up, has_stalled
from ._run.check import checked_plan
from ._run.solver import Solver
from ._run.spec import Spec, read_document


class AUCClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """A linear classifier for two classes that maximizes the AUC over a network of agents.

    X may be an array, a sparse matrix or a raw DataFrame, and is always prepared. All agents run
    in this process. `agents` share the rows at random, unless `fit` is given `sites`. `overrides`
    maps any other dotted keys of a spec to values.

    After `fit`, `coefficients_` holds each term's weight in the log odds, in the columns' own
    units. `coef_` and `intercept_` are those weights and the constant, as scikit-learn has them.
    """

    def __init__(
        self,
        *,
        method: str = "dsgda",
        rounds: int = 2000,
        step: float | str = "auto",
        penalty: float = 0.001,
        agents: int = 1,
        topology: str = "ring",
        random_state: Any = 0,
        overrides: Mapping[str, Any] | None = None,
    ) -> None:
        self.method = method
        self.rounds = rounds
        self.step = step
        self.penalty = penalty
        self.agents = agents
        self.topology = topology
        self.random_state = random_state
        self.overrides = overrides

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        tags.input_tags.sparse = tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def fit(self, X: Any, y: Any, sites: Any = None) -> Self:
        """`sites` gives each row's site, or names a column of X that does. Each is one agent."""
        X, y = self._checked(X, reset=True), self._classes(y)
        check_consistent_length(X, y)
        with _as_value_errors(), holding(), np.errstate(all="ignore"):
            self._train(Spec.parse(read_document(self._document(X, y, sites), self.overrides)))
        return self

    def decision_function(self, X: Any) -> Floats:
        """The calibrated log odds of the second of `classes_`."""
        check_is_fitted(self)
        X, encoder = self._checked(X, reset=False), self._encoder
        with _as_value_errors(), without_advice_on_training():
            sample = read_new_rows(X, encoder, self._roles, lambda _: None)
            raw = encoder.raw(sample)
        for text in encoder.doubts(sample, raw):
            warnings.warn(text, UserWarning, stacklevel=2)
        return np.asarray(linear_scores(encoder.terms(raw), self.coef_)[0] + self.intercept_)

    def predict_proba(self, X: Any) -> Floats:
        return np.asarray(expit(self.decision_function(X)[:, None] * [-1, 1]))

    def predict(self, X: Any) -> Array:
        positive = self.decision_function(X) > 0
        return np.asarray(self.classes_[positive.astype(int)])

    def _checked(self, X: Any, reset: bool) -> Any:
        if isinstance(X, pd.DataFrame):
            return validate_data(self, X, reset=reset, skip_check_array=True)
        options = {"accept_sparse": "csr", "dtype": None, "ensure_all_finite": "allow-nan"}
        return validate_data(self, X, reset=reset, **options)

    def _classes(self, y: Any) -> Array:
        """0 and 1."""
        if y is None:
            raise ValueError("AUCClassifier requires y to be passed, but the target y is None.")
        y = column_or_1d(y, warn=True)
        check_classification_targets(y)
        if (kind := type_of_target(y, "y")) != "binary":
            raise ValueError(f"Only binary classification is supported, but y is {kind}.")
        self.classes_, codes = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError("y has only one class, and an AUC needs two.")
        return np.asarray(codes)

    def _document(self, X: Any, y: Array, sites: Any) -> dict[str, Any]:
        data: dict[str, Any] = {"train": (X, y), "test": 0, "prepare": True}
        if isinstance(sites, str):
            data["site"] = sites
        elif sites is not None:
            check_consistent_length(X, sites)
            if pd.isna(sites := column_or_1d(sites)).any():
                raise ValueError("sites has a missing value. Give every row a site.")
            names, take = sites.astype(str), X.iloc if isinstance(X, pd.DataFrame) else X
            rows = {name: np.flatnonzero(names == name) for name in naturally(set(names.tolist()))}
            data["train"] = {name: (take[own], y[own]) for name, own in rows.items()}
        seed = self.random_state
        if not isinstance(seed, int | np.integer):
            seed = check_random_state(seed).randint(2**31)
        return {
            "seed": seed,
            "rounds": self.rounds,
            "problem": {"penalty": self.penalty},
            "data": data,
            "network": {
                "agents": self.agents if sites is None else None,
                "topology": self.topology,
            },
            "algorithm": {"method": self.method, "step": self.step},
        }

    def _train(self, spec: Spec) -> None:
        """With no result file, which would take longer than the rounds."""
        plan = checked_plan(spec, lambda _: None)
        problem, solver = plan.problem, Solver(plan)
        assert problem.setting.data and problem.held_out and plan.spec.data
        if diverged := solver.advance(spec.rounds, (), lambda: None):
            raise InputError(f"the fit diverged at round {diverged}. Lower step.")
        point, record = solver.z.mean(axis=0), problem.setting.data.record
        for text in record.get("warnings", ()):
            warnings.warn(text, UserWarning, stacklevel=3)
        ends = problem.measure(np.array([problem.start, point]))
        first, last = ends["stationarity"]
        if blew_up(ends, ends.__getitem__) or has_stalled(first, last, spec.rounds):
            text = f"Stationarity went from {first:.3g} to {last:.3g}. Change step, or add rounds."
            warnings.warn(text, ConvergenceWarning, stacklevel=3)
        self._encoder, self._roles = Encoder.from_record(record), plan.spec.data.settings()
        assert self._encoder.recipe is not None
        weights, intercept = self._encoder.recipe.weights(point)
        slope, offset = problem.held_out.judge(*np.split(point, [problem.dim_x]))["calibration"]
        self.coef_, self.intercept_ = slope * weights[None], np.array([slope * intercept + offset])
        self.coefficients_ = pd.Series(self.coef_[0], self._encoder.feature_names, name="weight")


@contextmanager
def _as_value_errors() -> Iterator[None]:
    """Which is what scikit-learn's callers catch."""
    try:
        yield
    except InputError as error:
        raise ValueError(str(error).replace("python:data.train", "X")) from None
