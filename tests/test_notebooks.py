"""Objects in specs, predictions from Python, and `AUCClassifier`."""

import io
import pickle

import numpy as np
import pandas as pd
import pytest
from raw_tables import clinic, dense, loaded, saved, spec_of, trained
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV
from sklearn.utils.estimator_checks import check_estimator
from studies import invoke, labelled_rows, refusal
from support import ROOT, solve

from mpi_minimax import AUCClassifier, InputError, LocalProblem, load_runs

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
    ("train", "message"),
    [
        (ROWS, r"has no labels\. Give the pair \(X, y\)"),
        ((ROWS, LABELS[:5]), r"X has 200 rows, but y has the shape \(5,\)"),
        ((np.where(ROWS > 1, np.inf, ROWS), LABELS), r"row \d+, column \d: the value is infinite"),
        ({"a": (ROWS, LABELS), "b": None}, "site b: .* is None"),
    ],
)
def test_bad_objects_are_refused(train, message):
    with pytest.raises(InputError, match=message):
        loaded(train)


@pytest.mark.parametrize("as_object", [np.array, pd.DataFrame])
def test_resuming_notices_that_an_object_has_changed(tmp_path, as_object):
    solve(spec_of((as_object(ROWS), LABELS)), tmp_path / "run.h5", {"rounds": 5})
    with pytest.raises(InputError, match="checksum"):
        solve(spec_of((as_object(2 * ROWS), LABELS)), tmp_path / "run.h5", resume=True)


def test_coefficients_undo_the_scale_of_unprepared_data(tmp_path):
    result = trained(tmp_path, (ROWS * [1, 100, 1, 1, 1], LABELS), scale="standard")
    assert list(result.coefficients.index) == ["x1", "x2", "x3", "x4", "x5"]
    np.testing.assert_allclose(result.predict(ROWS), ROWS @ result.coefficients)
    assert list(result.predict_table(ROWS)) == ["score", "probability"]
    np.savez(tmp_path / "new.npz", X=ROWS)
    text = invoke("predict", result.path, tmp_path / "new.npz", "--probability").stdout
    assert text.startswith("score,probability\n")
    with pytest.raises(InputError, match="row 1, column 1: the value is NaN"):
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
    with pytest.raises(InputError, match="id= 'nope' is not a column"):
        model.predict_table(new, id="nope")


def test_a_table_with_no_header_is_predicted_by_position(tmp_path):
    table = clinic()[["patient", "pressure", "ward", "ill"]]
    result = trained(tmp_path, saved(table, tmp_path / "t.csv", header=False), id=1, test=0)
    terms = np.column_stack([table.pressure, pd.get_dummies(table.ward)])
    for new in (table, table.drop(columns="ill")):
        found = result.predict_table(saved(new, tmp_path / "new.csv", header=False))
        assert found.id.tolist() == table.patient.tolist()
        np.testing.assert_allclose(found.score, terms @ result.coefficients + result.intercept)


def test_columns_that_share_a_name_go_by_position(tmp_path):
    table = clinic().set_axis(["patient", "seen", "x", "ward", "smoker", "x", "ill"], axis=1)
    result = trained(tmp_path, table, test=table)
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
    assert "--factory" in refusal("predict", result.path, new)
    said = invoke("predict", result.path, new, "--factory", factory)
    assert f"auc {result.final['test_auc']:.6f}" in said.stderr and "probability" in said.stdout
    with pytest.raises(InputError, match="with factory="):
        result.predict(new)

    def leaky(agent):
        size, shift = len(result.solution.x), agent.features.mean()
        return LocalProblem(
            x0=np.zeros(size), y0=0, gradient=print, score=lambda x, a: a @ x[: a.shape[1]] + shift
        )

    with pytest.raises(InputError, match=r"depends on agent\.features"):
        result.predict(new, factory=leaky)


def test_load_runs_takes_lists_too(tmp_path):
    path = trained(tmp_path, clinic(), sections={"rounds": 1}).path
    for given in ([path], (str(path),), tmp_path.glob("*.h5")):
        assert load_runs(given).file.tolist() == [str(path)]
    with pytest.raises(InputError, match="empty list"):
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
    search.fit(X, y, sites=np.arange(600) % 3)
    assert roc_auc_score(new.ill, search.decision_function(new.drop(columns="ill"))) > 0.8
    with pytest.raises(ValueError, match="diverged"):
        AUCClassifier(step=100).fit(X, y)
