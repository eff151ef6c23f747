"""Objects in specs, predictions from Python, and `AUCClassifier`."""

import io
import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from raw_tables import clinic, dense, fitted, loaded, saved, spec_of, trained
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV
from sklearn.utils.estimator_checks import check_estimator
from studies import assert_refused, invoke, labelled_rows
from support import ROOT, Notes, refused, solve

from mpi_minimax import AUCClassifier, LocalProblem, load_runs

ROWS, LABELS = labelled_rows(200)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return trained(tmp_path_factory.mktemp("model"), clinic(600), id="patient", test=0)


def test_objects_are_the_same_rows_as_a_file(tmp_path):
    frame = pd.DataFrame(ROWS, columns=list("abcde")).assign(label=LABELS)
    expected = loaded(saved(frame, tmp_path / "t.csv"))[0]
    words = np.where(LABELS > 0, "yes", "no")
    for train in (
        frame,
        (frame[list("abcde")], frame.label),
        (ROWS, list(LABELS)),
        (sparse.csc_matrix(ROWS), words.astype(object)),
        (ROWS.astype(object), LABELS > 0),
    ):
        data = loaded(train, test=(ROWS, LABELS) if train is frame else 0.2)[0]
        if train is not frame:
            assert dense(data.train).tobytes() == dense(expected.train).tobytes()
            np.testing.assert_array_equal(data.train.labels, expected.train.labels)
        else:
            np.testing.assert_array_equal(dense(data.held_out["test"]), ROWS)


@pytest.mark.parametrize(
    ("train", "code", "named"),
    [
        (ROWS, "label-missing", ["(X, y)"]),
        ((ROWS, LABELS[:5]), "array-shape", [200, "(5,)"]),
        ((np.where(ROWS[6, 2] == ROWS, np.inf, ROWS), LABELS), "cell-value", ["row 7", "column 3"]),
        ({"a": (ROWS, LABELS), "b": None}, "key-value", ["site b", None]),
    ],
)
def test_bad_objects_are_refused(train, code, named):
    with refused(code, *named):
        loaded(train)


@pytest.mark.parametrize("as_object", [np.array, pd.DataFrame])
def test_resuming_notices_that_an_object_has_changed(tmp_path, as_object):
    solve(spec_of((as_object(ROWS), LABELS)), tmp_path / "run.h5", {"rounds": 5})
    with refused("resume-changed", "data.train"):
        solve(spec_of((as_object(2 * ROWS), LABELS)), tmp_path / "run.h5", resume=True)


def test_coefficients_undo_the_scale_of_unprepared_data(tmp_path):
    result = trained(tmp_path, (ROWS * [1, 100, 1, 1, 1], LABELS), scale="standard")
    assert list(result.coefficients.index) == ["x1", "x2", "x3", "x4", "x5"]
    np.testing.assert_allclose(result.predict(ROWS), ROWS @ result.coefficients)
    assert list(result.predict_table(ROWS)) == ["score", "probability"]
    np.savez(tmp_path / "new.npz", X=ROWS)
    text = invoke("predict", result.path, tmp_path / "new.npz", "--probability").stdout
    assert text.startswith("score,probability\n")
    with refused("cell-missing", "row 1", "column 1"):
        result.predict(ROWS * np.nan)


def test_probabilities_are_platt_s(model):
    table = clinic(600)
    found = model.predict_table(table)
    # Soft targets, as two weighted copies of each row.
    positives, negatives = table.ill.sum(), (1 - table.ill).sum()
    soft = np.where(table.ill, (positives + 1) / (positives + 2), 1 / (negatives + 2))
    twice = np.tile(found.score, 2)[:, None], np.repeat([1, 0], 600), np.append(soft, 1 - soft)
    curve = LogisticRegression(C=1e12, tol=1e-10).fit(*twice)
    expected = curve.predict_proba(found[["score"]].to_numpy())[:, 1]
    np.testing.assert_allclose(found.probability, expected, atol=1e-5)


def test_ids_come_back_as_they_were_typed(model, tmp_path):
    ids = ["007", "a,b", "NA", "=1+1"]
    new = clinic(4, 9).assign(patient=ids).drop(columns="ill").iloc[:, ::-1]
    text = invoke("predict", model.path, saved(new, tmp_path / "new.csv")).stdout
    found = pd.read_csv(io.StringIO(text), dtype={"patient": str}, keep_default_na=False)
    assert found.patient.tolist() == [*ids[:3], "'=1+1"]
    np.testing.assert_allclose(found.score, model.predict(new))
    new = new.assign(patient=range(4)).set_axis([5, 6, 7, 8])
    assert model.predict_table(new).patient.equals(new.patient)
    assert list(model.predict_table(new.set_index("patient"))) == ["score", "probability"]
    with refused("column-missing", "id=", "'nope'"):
        model.predict_table(new, id="nope")


def test_a_table_with_no_header_is_predicted_by_position(tmp_path):
    table = clinic()[["patient", "pressure", "ward", "ill"]]
    result = fitted(saved(table, tmp_path / "t.csv", header=False), id=1, test=0)
    terms = np.column_stack([table.pressure, pd.get_dummies(table.ward)])
    for new in (table, table.drop(columns="ill")):
        found = result.predict_table(saved(new, tmp_path / "new.csv", header=False))
        assert found.id.tolist() == table.patient.tolist()
        np.testing.assert_allclose(found.score, terms @ result.coefficients + result.intercept)


def test_columns_that_share_a_name_go_by_position():
    table = clinic().set_axis(["patient", "seen", "x", "ward", "smoker", "x", "ill"], axis=1)
    result = fitted(table, test=table)
    assert roc_auc_score(table.ill, result.predict(table)) == pytest.approx(
        result.final["test_auc"]
    )


def test_a_custom_problem_predicts_when_its_code_is_named(tmp_path):
    factory, new = (
        f"{ROOT}/examples/robust_logistic.py:make",
        saved(clinic(60, 1), tmp_path / "n.csv"),
    )
    sections = {"rounds": 30, "problem": {"kind": "custom", "factory": factory}}
    result = trained(tmp_path, clinic(), sections=sections, test=new)
    assert_refused(["predict", result.path, new], "code-missing", "--factory")
    said = invoke("predict", result.path, new, "--factory", factory)
    assert f"auc {result.final['test_auc']:.6f}" in said.stderr and "probability" in said.stdout
    with refused("code-missing", "factory="):
        result.predict(new)

    def leaky(agent):
        size, shift = len(result.solution.x), agent.features.mean()
        return LocalProblem(
            x0=np.zeros(size), y0=0, gradient=print, score=lambda x, a: a @ x[: a.shape[1]] + shift
        )

    with Notes() as notes, refused("code-invalid", "leaky", "agent.features"):
        result.predict(new, factory=leaky)
    assert "code-changed" in notes.warnings
    with refused("model-nonlinear", "custom"):
        _ = result.coefficients


def test_load_runs_takes_lists_too(tmp_path):
    path = trained(tmp_path, clinic(), sections={"rounds": 1}).path
    for given in ([path], (str(path),), tmp_path.glob("*.h5")):
        assert load_runs(given).file.tolist() == [str(path)]
    with refused("option-value", "empty"):
        load_runs([])


@pytest.mark.filterwarnings("ignore")
def test_the_classifier_passes_scikit_learn_s_checks():
    outcomes = check_estimator(AUCClassifier(rounds=60))
    assert sum(outcome["status"] == "passed" for outcome in outcomes) > 50


def test_the_classifier_is_the_product_and_works_in_a_search(model):
    table, new = clinic(600), clinic(300, 1)
    X, y = table.drop(columns="ill"), table.ill.map({0: "no", 1: "yes"})
    same = pickle.loads(pickle.dumps(AUCClassifier(rounds=200, agents=2).fit(X, y)))
    chances = same.predict_proba(new.drop(columns="ill"))[:, 1]
    np.testing.assert_allclose(chances, model.predict_table(new).probability)
    grid = {"step": [1e-9, "auto"], "method": ["dama"]}
    search = GridSearchCV(AUCClassifier(rounds=100), grid, scoring="roc_auc", cv=2)
    with pytest.warns(UserWarning, match="100 rounds"):  # of the step that is far too short
        search.fit(X, y, sites=np.arange(600) % 3)
    assert roc_auc_score(new.ill, search.decision_function(new.drop(columns="ill"))) > 0.8
    with pytest.raises(ValueError, match="diverged"):
        AUCClassifier(step=100).fit(X, y)


def test_the_classifier_s_log_odds_are_those_of_its_coefficients():
    classifier = AUCClassifier(rounds=50).fit(ROWS, LABELS)
    expected = ROWS @ classifier.coef_[0] + classifier.intercept_
    np.testing.assert_allclose(classifier.decision_function(ROWS), expected, atol=1e-12)
    assert classifier.coefficients_.tolist() == classifier.coef_[0].tolist()


@pytest.mark.parametrize(
    ("keys", "X", "category"),
    [
        ({}, ROWS, None),
        ({}, np.column_stack([ROWS, LABELS + ROWS[:, 0] / 9]), UserWarning),
        ({"step": 1e-9}, ROWS, ConvergenceWarning),
    ],
)
def test_the_classifier_gives_its_doubts_as_warnings_and_logs_nothing(keys, X, category):
    with Notes() as notes, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        AUCClassifier(rounds=500, **keys).fit(X, LABELS).predict(X)
    assert [(x.category, x.filename) for x in caught] == (
        [(category, __file__)] if category else []
    )
    assert notes.codes == []


@pytest.mark.parametrize(("sites", "name"), [(None, "X"), (["a", "b"] * 100, "X.a")])
def test_the_classifier_s_errors_call_the_rows_x(sites, name):
    X = pd.DataFrame(np.where(ROWS[0, 2] == ROWS, np.inf, ROWS), columns=list("abcde"))
    with pytest.raises(ValueError, match=rf"(?<!:)\b{name}, ") as caught:
        AUCClassifier().fit(X, LABELS, sites)
    assert caught.value.__cause__.code == "cell-value"


def test_a_classifier_whose_fit_failed_is_not_fitted():
    X, model = np.arange(8.0).reshape(4, 2), AUCClassifier(topology="no such")
    with pytest.raises(ValueError, match="topology"):
        model.fit(X, [0, 1, 0, 1])
    with pytest.raises(NotFittedError):
        model.predict(X)
