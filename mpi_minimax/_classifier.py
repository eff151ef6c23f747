"""The product as a scikit-learn estimator."""

import logging
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.sparse import csr_array
from scipy.special import expit
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_consistent_length, check_random_state, column_or_1d
from sklearn.utils.multiclass import check_classification_targets, type_of_target
from sklearn.utils.validation import check_is_fitted, validate_data

from ._core.arrays import Array, Floats
from ._core.errors import InputError
from ._core.notes import Note, collecting
from ._core.plugins import hold, holding
from ._data.new_rows import encoded_pieces
from ._data.recipe import Recipe
from ._data.sites import naturally
from ._data.statistics import ColumnMoments
from ._io.rows import Rows
from ._results.model import Model
from ._results.reader import Result
from ._run.resolve import resolve
from ._run.session import run_in_memory
from ._run.spec import Spec, read_document

_ON_CONVERGENCE = ("run-unstable", "run-stalled", "agents-disagree")  # codes of notes


class AUCClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """A linear classifier for two classes that maximizes the AUC over a network of agents.

    It solves ``problem.kind: auc`` with ``data.prepare: true``. All agents run in this process, and
    no file is written. What casts doubt on a fit or on new rows is a `UserWarning`, or a
    `ConvergenceWarning` if it is about the rounds.

    Parameters
    ----------
    method : str, default "dsgda"
        The spec's ``algorithm.method``.
    rounds : int, default 2000
        The number of rounds.
    step : float or "auto", default "auto"
        The step in both x and y.
    penalty : float, default 0.001
        The weight of the nonconvex penalty on the weights.
    agents : int, default 1
        How many agents share the rows at random, unless `fit` is given ``sites``.
    topology : str, default "ring"
        The spec's ``network.topology``.
    random_state : int, numpy.random.RandomState or None, default 0
        The spec's ``seed``, or where to draw it from.
    overrides : dict, optional
        Any other keys of a spec, dotted, as in ``{"algorithm.batch": 32}``.

    Attributes
    ----------
    classes_ : numpy.ndarray
        The two labels, sorted. The second is the positive class.
    coefficients_ : pandas.Series
        Each term's weight in the log odds, by name and in the columns' own units.
    coef_ : numpy.ndarray of shape (1, terms)
        The same weights, as scikit-learn has them.
    feature_importances_ : numpy.ndarray of shape (n_features_in_,)
        The standard deviation, over the training rows, of each column's part in the log odds. A
        column may have several terms, so give `RFE` and `SelectFromModel`
        ``importance_getter="feature_importances_"``.
    intercept_ : numpy.ndarray of shape (1,)
        The constant in the log odds.
    n_features_in_ : int
        The number of columns that `fit` saw.
    feature_names_in_ : numpy.ndarray
        Their names, if X had them.

    Examples
    --------
    >>> from sklearn.datasets import load_breast_cancer
    >>> from mpi_minimax import AUCClassifier
    >>> X, y = load_breast_cancer(return_X_y=True)
    >>> AUCClassifier(agents=4).fit(X[:400], y[:400]).score(X[400:], y[400:]) > 0.9
    True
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
        """Trains the model and calibrates its scores.

        Parameters
        ----------
        X : array, sparse matrix, or DataFrame of pandas or Polars
            The rows, which may be raw: with text, dates and gaps.
        y : array_like
            Each row's class, of two.
        sites : array_like or str, optional
            Each row's site, or the name of a column of X that gives it. Each site is one agent.

        Returns
        -------
        AUCClassifier
            Itself.

        Raises
        ------
        ValueError
            If the input is wrong, or the rounds diverge.
        """
        X, y = self._checked(X, reset=True), self._classes(y)
        check_consistent_length(X, y)
        apart = {} if sites is None or isinstance(sites, str) else _by_site(X, y, sites)
        with _as_value_errors(), holding(), collecting(hold=True):
            spec = Spec.parse(read_document(self._document(X, y, sites, apart), self.overrides))
            result = run_in_memory(resolve(spec))
            if result.status == "diverged":
                raise ValueError(f"The fit diverged after round {result.rounds_done}. Lower step.")
            self._model = Model(result)
            weights, intercept = self._model.coefficients()
            tables = [rows for rows, _ in apart.values()] or [X]
            parts = [_parts_of_scores(rows, result, weights.to_numpy()) for rows in tables]
        _reissue(result.notes)
        slope, offset = self._calibration = result.model["calibration"]
        self.coefficients_ = slope * weights
        self.coef_ = self.coefficients_.to_numpy(copy=True)[None]
        self.feature_importances_ = abs(slope) * ColumnMoments(parts).deviations
        self.intercept_ = np.array([slope * intercept + offset])
        return self

    def decision_function(self, X: Any) -> Floats:
        """The calibrated log odds of the second of `classes_`.

        Parameters
        ----------
        X : array, sparse matrix or pandas.DataFrame
            With the columns that `fit` saw.

        Returns
        -------
        numpy.ndarray of shape (rows,)
        """
        check_is_fitted(self, "coef_")  # A fit that fails has set `classes_` too.
        X = self._checked(X, reset=False)
        with _as_value_errors(), collecting(hold=True) as notes:
            scores = self._model.predict(X).scores
        _reissue(notes)
        slope, offset = self._calibration
        return np.asarray(slope * scores + offset)

    def predict_proba(self, X: Any) -> Floats:
        """The calibrated probability of each of `classes_`.

        Parameters
        ----------
        X : array, sparse matrix or pandas.DataFrame
            With the columns that `fit` saw.

        Returns
        -------
        numpy.ndarray of shape (rows, 2)
        """
        return np.asarray(expit(self.decision_function(X)[:, None] * [-1, 1]))

    def predict(self, X: Any) -> Array:
        """The likelier of `classes_`.

        Parameters
        ----------
        X : array, sparse matrix or pandas.DataFrame
            With the columns that `fit` saw.

        Returns
        -------
        numpy.ndarray of shape (rows,)
        """
        positive = self.decision_function(X) > 0
        return np.asarray(self.classes_[positive.astype(int)])

    def _checked(self, X: Any, reset: bool) -> Any:
        if hasattr(X, "columns") and hasattr(X, "to_pandas"):  # Polars and Arrow
            X = X.to_pandas()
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

    def _document(self, X: Any, y: Array, sites: Any, apart: dict[str, Any]) -> dict[str, Any]:
        data: dict[str, Any] = {"train": hold("X", (X, y)), "test": 0, "prepare": True}
        if isinstance(sites, str):
            data["site"] = sites
        elif apart:
            data["train"] = {name: hold(f"X.{name}", rows) for name, rows in apart.items()}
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
            "output": {"iterates_every": 0, "metrics_every": 0},
        }


def _by_site(X: Any, y: Array, sites: Any) -> dict[str, tuple[Any, Array]]:
    """Each site's rows and labels."""
    check_consistent_length(X, sites)
    sites = column_or_1d(sites)
    if pd.isna(sites).any():
        raise ValueError("sites has a missing value. Give every row a site.")
    names, take = sites.astype(str), X.iloc if isinstance(X, pd.DataFrame) else X
    rows = {name: np.flatnonzero(names == name) for name in naturally(set(names.tolist()))}
    return {name: (take[own], y[own]) for name, own in rows.items()}


def _parts_of_scores(X: Any, result: Result, weights: Floats) -> Rows:
    """What each column adds to each row's score, from the weights of the terms."""
    recipe = Recipe.from_record(result.data)
    ((source, encoded),) = encoded_pieces(X, recipe, result.spec["data"])
    schema, owners = recipe.schema, np.arange(encoded.width)
    if schema.fields:
        places = [column.position - 1 for column in schema.used_columns(source)]
        owners = np.repeat(places, [len(field.outputs) for field in schema.used])
    elif source.columns:
        owners = np.array([column.position - 1 for column in source.columns])
    if recipe.preparation:
        terms = recipe.preparation.terms
        owners = np.concatenate([owners, owners[terms.marked], owners[terms.bent]])
    by_column = csr_array((weights, (np.arange(len(owners)), owners)), (len(owners), X.shape[1]))
    return Rows.from_matrix(recipe.terms(encoded).matrix() @ by_column)


def _reissue(notes: Iterable[Note]) -> None:
    """As warnings to the caller's caller, since those are what scikit-learn's users filter."""
    for note in notes:
        if note.level >= logging.WARNING:
            category = ConvergenceWarning if note.code in _ON_CONVERGENCE else UserWarning
            warnings.warn(note.text, category, stacklevel=3)


@contextmanager
def _as_value_errors() -> Iterator[None]:
    """Which is what scikit-learn's callers catch."""
    try:
        yield
    except InputError as error:
        raise ValueError(str(error)) from error
