"""`data.prepare`: what it makes of columns, and what it keeps."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from raw_tables import clinic, dense, fitted, loaded, saved, spec_of
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from support import Notes, assert_same_run, refused, solve

NORMAL = np.random.default_rng(0).normal(size=(200, 2))


def by_hand(table, train):
    """What the docs say becomes of `clinic`'s columns, before centring."""
    terms = {
        "seen": (table.seen - pd.Timestamp(0)).dt.days,
        "pressure": table.pressure,
        **{f"ward={ward}": table.ward == ward for ward in ("east", "north", "west")},
        "smoker": table.smoker == "Yes",
        "dose": table.dose.fillna(train.dose.mean()),
        "dose is missing": table.dose.isna(),
    }
    return pd.DataFrame(terms).astype(float)


def test_a_raw_table_gives_a_linear_model_as_good_as_logistic_regression(tmp_path):
    table = clinic(1500)
    with Notes() as notes:
        result = fitted(saved(table, tmp_path / "t.csv"))
    train, test = (table.iloc[result.data[key]] for key in ("train_rows", "test_rows"))
    terms, new = by_hand(train, train), by_hand(test, train)
    assert list(result.coefficients.index) == list(terms)
    scores = new @ result.coefficients + result.intercept
    np.testing.assert_allclose(result.predict(test), scores, atol=1e-9)
    assert result.final["test_auc"] == pytest.approx(roc_auc_score(test.ill, scores))
    rival = LogisticRegression().fit((terms - terms.mean()) / terms.std(), train.ill)
    theirs = roc_auc_score(test.ill, rival.decision_function((new - terms.mean()) / terms.std()))
    assert result.final["test_auc"] > theirs - 0.01 > 0.8
    assert result.spec["data"]["prepare"] is True
    assert notes.naming("columns-prepared", "patient:", "seen:", "east, north, west", "150 gaps")


def test_the_recipe_is_blind_to_held_out_rows():
    table = clinic()
    first = loaded(table, validation=0.1)[0]
    held = np.concatenate([part.origins for part in first.held_out.values()])
    table.loc[held, ["pressure", "dose", "ward"]] = [5.0, np.nan, "annex"]
    second = loaded(table, validation=0.1)[0]
    np.testing.assert_equal(second.record["recipe"], first.record["recipe"])
    assert dense(first.train).tobytes() == dense(second.train).tobytes()


def test_rare_and_unseen_categories_score_alike_and_spellings_do_not_matter():
    table = clinic()
    table.loc[0, "ward"] = "annex"
    table["ward"] = table.ward.replace("east", "côte\0")
    result = fitted(table, test=0)
    wards = ["annex", "unheard of", None, "west", " WEST", "West.", "côte", "co\u0302te"]
    scores = result.predict(table.iloc[[1] * 8].assign(ward=wards))
    assert scores[0] == scores[1] == scores[2] != scores[3] == scores[4] == scores[5]
    assert scores[6] == scores[7] not in scores[:6]


def test_categories_that_differ_only_in_case_stay_apart():
    table = clinic().assign(ward=["AA", "Aa", "aa"] * 100)
    assert {"ward=AA", "ward=Aa", "ward=aa"} < set(loaded(table)[0].record["feature_names"])


@pytest.mark.parametrize(
    ("name", "values", "features"),
    [
        ("case", np.arange(5001, 5301), []),
        ("patient_id", np.arange(300) // 2 * 7919, []),
        ("PatientID", [*map(str, range(299)), "12-B"], []),
        ("paid", np.arange(300) * 7919 % 10007, ["paid"]),
        ("type_id", np.arange(300) % 4, ["type_id"]),
        ("kids", ["0", "1", "2"] * 96 + ["3+"] * 12, ["kids=0", "kids=1", "kids=2", "kids=3+"]),
        ("blank", [None] * 300, []),
    ],
)
def test_what_a_column_is_taken_for(name, values, features):
    table = clinic()[["pressure", "ill"]].assign(**{name: values})
    data = loaded(table, label="ill", prepare=True, test=0)[0]
    assert data.record["feature_names"] == ["pressure", *features]


def test_keys_choose_the_columns():
    table = clinic().assign(code=np.arange(300) % 2 + 7, case=np.arange(300))

    def names(**keys):
        return loaded(table, label="ill", **keys)[0].record["feature_names"]

    assert list(names(features=["code", "pressure"])) == ["code", "pressure"]
    assert names(features=["case"], prepare=True) == ["case"]
    assert names(features="code", categories="code") == ["code=7", "code=8"]
    assert list(names(id=1, drop=["seen", "ward", "smoker", "dose", -1])) == ["pressure", "code"]


@pytest.mark.parametrize(
    ("cell", "keys", "refusal"),
    [
        ("high", {}, ["cell-value", "t.csv, line 9, column 3 (pressure)", "'high'", "data.drop"]),
        ("1e200", {"test": 0}, ["limit-exceeded"]),
        ("1000", {"prepare": False, "id": "patient", "drop": "seen"}, ["cell-value", "4 (ward)"]),
        ("1000", {"drop": ["wrad"]}, ["column-missing", "data.drop", "'wrad'"]),
        ("1000", {"id": "patent"}, ["column-missing", "data.id", "patient?"]),
        ("1000", {"features": ["ill"]}, ["key-conflict", "label"]),
        ("1000", {"features": ["patient"]}, ["features-missing"]),
        ("1000", {"categories": ["ill"]}, ["column-missing", "data.categories", "'ill'"]),
    ],
)
def test_faults_are_named(tmp_path, cell, keys, refusal):
    table = clinic().astype({"pressure": object})
    table.loc[7, "pressure"] = cell
    with refused(*refusal):
        loaded(saved(table, tmp_path / "t.csv"), **keys)


@pytest.mark.parametrize(
    ("labels", "merged"), [(["no", "yes", "No"], 0), (["no", "yes", "stayed", "churned"], 1)]
)
def test_several_negative_labels_are_listed(labels, merged):
    _, notes = loaded(clinic().assign(ill=labels * (300 // len(labels))), positive="yes")
    assert len(notes.naming("labels-merged", "churned", "stayed")) == merged
    assert notes.codes.count("labels-merged") == merged


def test_testing_on_the_training_file_is_told(tmp_path):
    train, copy = (saved(clinic(), tmp_path / name) for name in ("a.csv", "b.csv"))
    assert "rows-seen" in loaded(train, test=copy)[1].warnings
    assert "rows-seen" not in loaded(train, test=saved(clinic(300, 1), tmp_path / "c.csv"))[1].codes


def test_rows_with_no_label_are_left_out_and_graded_labels_are_grouped():
    table = clinic().assign(ill=[0, 1, 2, 3, None, 0] * 50)
    data, notes = loaded(table, positive=[1, 2, 3, 7], test=0)
    assert notes.naming("rows-unlabelled", "50 rows") and notes.naming("label-doubtful", 7)
    np.testing.assert_array_equal(data.train.labels > 0, table.ill[data.train.origins] > 0)
    assert data.rows.sum() == 250


@pytest.mark.parametrize("positives", [3, 40, 198])
def test_a_stratified_split_keeps_both_classes(positives):
    positive = np.arange(200) < positives
    record = loaded((NORMAL, positive), 1, prepare=True)[0].record
    train, test = record["train_rows"], record["test_rows"]
    assert sorted([*train, *test]) == list(range(200))
    assert len(test) == 40 and abs(positive[test].sum() - positives / 5) < 1
    assert all(0 < positive[rows].mean() < 1 for rows in (train, test))


def test_rare_positives_run_under_every_seed():
    rows = np.random.default_rng(0).normal(size=(60, 2)), np.arange(60) < 3
    notes = [loaded(rows, sections={"seed": seed})[1] for seed in range(6)]
    assert 0 < sum("split-stratified" in note.codes for note in notes) < 6


def test_wide_sparse_rows_stay_sparse():
    random = np.random.default_rng(0)
    labels = random.random(400) < 0.3
    rare = sparse.random_array((400, 5000), density=0.002, rng=random) * 1e4
    rows = sparse.hstack([random.normal(500 + 2 * labels)[:, None], rare], format="csr")
    data = loaded((rows, labels), prepare=True, test=0)[0]
    assert len(data.train.rows.values) == rows.nnz
    result = fitted((rows, labels), prepare=True)
    assert result.final["test_auc"] > 0.8
    expected = rows @ result.coefficients.to_numpy() + result.intercept
    np.testing.assert_allclose(result.predict(rows), expected, atol=1e-9)


def test_collinear_columns_converge_to_ridge_regression_on_balanced_classes():
    random = np.random.default_rng(0)
    labels, common = random.random(2000) < 0.1, random.normal(size=(2000, 1))
    rows = common + 0.1 * random.normal(size=(2000, 3)) + 0.1 * labels[:, None] * [1, -1, 0]
    result = fitted((rows, labels), sections={"rounds": 600}, prepare=True, test=0)
    weights = np.where(labels, 0.5 / labels.sum(), 0.5 / (~labels).sum())
    scaled = (rows - weights @ rows) / rows.std(axis=0)
    found = result.coefficients.to_numpy() * rows.std(axis=0)
    # Those solutions are the θ for which the slope Δ lies in the span of Cθ and θ.
    slope, product = (weights * (2 * labels - 1)) @ scaled, scaled.T @ (weights * (scaled @ found))
    (bend, ridge), miss, *_ = np.linalg.lstsq(np.column_stack([product, found]), slope)
    assert miss < 1e-4 * slope @ slope and 0 < ridge / bend < 0.02


def test_a_long_tail_gets_a_second_feature_unless_x_is_constrained():
    random = np.random.default_rng(0)
    cost = random.lognormal(3, 2, 800)
    table = pd.DataFrame({"cost": cost, "ill": np.log(cost) + random.logistic(size=800) > 4})
    result = fitted(table, prepare=True, test=0)
    knee = float(f"{np.exp(np.log(cost).mean()):.2g}")
    expected = result.coefficients[["cost", f"asinh(cost / {knee:g})"]] @ [
        cost,
        np.arcsinh(cost / knee),
    ]
    np.testing.assert_allclose(result.predict(table), expected + result.intercept, atol=1e-9)
    l1 = {"problem": {"constraint_x": {"kind": "l1", "weight": 0.01}}}
    record = loaded(table, sections=l1, prepare=True)[0].record
    assert record["feature_names"] == ["cost"] and "whitening" not in record["recipe"]


def test_real_targets_are_judged_and_predicted_in_their_own_unit():
    table = clinic().assign(ill=lambda table: 5e4 + 300 * (table.pressure - 1000))
    sections = {"rounds": 1500, "problem": {"kind": "robust-regression"}}
    result = fitted(table, sections=sections)
    test = table.iloc[result.data["test_rows"]]
    error = ((result.predict(test) - test.ill) ** 2).mean()
    assert result.final["test_mse"] == pytest.approx(error) and error < 0.3 * table.ill.var()


def test_a_resumed_run_keeps_its_stored_recipe(tmp_path, monkeypatch):
    spec = spec_of(saved(clinic(), tmp_path / "t.csv"))
    whole = solve(spec, tmp_path / "whole.h5")
    solve(spec, tmp_path / "parts.h5", {"rounds": 70})
    monkeypatch.setattr("mpi_minimax._data.statistics._FEW_GAPS", 1000)
    resumed = solve(spec, tmp_path / "parts.h5", resume=True)
    assert_same_run(resumed, whole)
    np.testing.assert_equal(resumed.data, whole.data)


def test_a_run_on_libsvm_rows_imports_no_table_library(tmp_path):
    (tmp_path / "rows").write_text("1 1:1 2:2\n0 2:1\n")
    spec = spec_of(str(tmp_path / "rows"), 1, test=0)
    code = f"import sys, mpi_minimax; mpi_minimax.run({spec}); print(*sys.modules)"
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True
    )
    assert {"h5py", "pandas", "pyarrow", "sklearn"}.intersection(done.stdout.split()) == {"h5py"}


def test_a_result_of_the_first_release_resumes_and_predicts_with_its_row_names(
    tmp_path, monkeypatch
):
    table = pd.DataFrame(NORMAL, columns=["a", "b"]).assign(label=NORMAL[:, 1] > 0)
    path = saved(table.rename_axis("rownames").reset_index(), tmp_path / "t.csv")
    assert loaded(path)[0].record["features"] == 2
    with monkeypatch.context() as patch:
        patch.setattr("mpi_minimax._run.resolve.READING", 1)
        whole = solve(spec_of(path), tmp_path / "whole.h5")
        solve(spec_of(path), tmp_path / "old.h5", {"rounds": 50})
    solve(spec_of(path), tmp_path / "old.h5", {"rounds": 100}, resume=True)
    resumed = solve(spec_of(path), tmp_path / "old.h5", resume=True)
    assert_same_run(resumed, whole)
    expected = np.column_stack([np.arange(200), NORMAL]) @ resumed.solution.x[:3]
    np.testing.assert_allclose(resumed.predict(path), expected)
