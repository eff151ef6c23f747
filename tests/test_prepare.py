"""`data.prepare`, and the notes on data that would need it."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from raw_tables import clinic, dense, loaded, saved, spec_of, trained
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from studies import invoke
from support import assert_same_run, real_data, solve

from mpi_minimax import InputError
from mpi_minimax._data.opened import Opened
from mpi_minimax._data.split import split_by_class
from mpi_minimax._results.remarks import remarks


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


def test_a_raw_table_gives_a_linear_model_as_good_as_logistic_regression(tmp_path, capsys):
    table = clinic(1500)
    result = trained(tmp_path, saved(table, tmp_path / "t.csv"))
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
    said = capsys.readouterr().err
    for line in ("patient: left out", "seen: date", "east, north, west", "150 gaps filled"):
        assert line in said


def test_the_recipe_is_blind_to_held_out_rows():
    table = clinic()
    first = loaded(table, validation=0.1)[0]
    held = np.concatenate([part.origins for part in first.held_out.values()])
    table.loc[held, ["pressure", "dose", "ward"]] = [5.0, np.nan, "annex"]
    second = loaded(table, validation=0.1)[0]
    np.testing.assert_equal(second.record["recipe"], first.record["recipe"])
    assert dense(first.train).tobytes() == dense(second.train).tobytes()


def test_rare_and_unseen_categories_score_alike_and_spellings_do_not_matter(tmp_path):
    table = clinic()
    table.loc[0, "ward"] = "annex"
    table["ward"] = table.ward.replace("east", "côte\0")
    result = trained(tmp_path, table, test=0)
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
    ("cell", "keys", "message"),
    [
        ("high", {}, r"t\.csv, line 9, column 3 \(pressure\): 'high' is not a number"),
        ("1e200", {"test": 0}, "too large to square"),
        ("1000", {"prepare": False, "id": "patient", "drop": "seen"}, r"column 4 \(ward\)"),
        ("1000", {"drop": ["wrad"]}, "data.drop has 'wrad'"),
        ("1000", {"id": "patent"}, "Did you mean patient"),
        ("1000", {"features": ["ill"]}, "the label has a second role"),
        ("1000", {"features": ["patient"]}, "no column to learn from"),
        ("1000", {"categories": ["ill"]}, "which is no feature"),
    ],
)
def test_faults_are_named(tmp_path, cell, keys, message):
    table = clinic().astype({"pressure": object})
    table.loc[7, "pressure"] = cell
    with pytest.raises(InputError, match=message):
        loaded(saved(table, tmp_path / "t.csv"), **keys)


def test_rows_with_no_label_are_left_out_and_graded_labels_are_grouped():
    table = clinic().assign(ill=[0, 1, 2, 3, None, 0] * 50)
    data, notes = loaded(table, positive=[1, 2, 3, 7], test=0)
    assert "50 rows with no label" in notes and "data.positive has 7" in notes
    np.testing.assert_array_equal(data.train.labels > 0, table.ill[data.train.origins] > 0)
    assert data.rows.sum() == 250


@pytest.mark.parametrize("positives", [3, 40, 198])
def test_a_stratified_split_keeps_both_classes_and_its_test_set(positives):
    positive = np.arange(200) < positives
    both, alone = (
        split_by_class(positive, fractions, np.random.RandomState(1))
        for fractions in ({"test": 0.2, "validation": 0.1}, {"test": 0.2})
    )
    assert sorted(np.concatenate(list(both.values()))) == list(range(200))
    np.testing.assert_array_equal(both["test"], alone["test"])
    assert len(both["test"]) == 40 and abs(positive[both["test"]].sum() - positives / 5) < 1
    assert all(0 < positive[rows].mean() < 1 for rows in alone.values())


def test_rare_positives_run_under_every_seed():
    rows = np.random.default_rng(0).normal(size=(60, 2)), np.arange(60) < 3
    notes = [loaded(rows, sections={"seed": seed})[1] for seed in range(6)]
    assert 0 < sum("stratified" in note for note in notes) < 6


def test_wide_sparse_rows_stay_sparse(tmp_path):
    random = np.random.default_rng(0)
    labels = random.random(400) < 0.3
    rare = sparse.random_array((400, 5000), density=0.002, rng=random) * 1e4
    rows = sparse.hstack([random.normal(500 + 2 * labels)[:, None], rare], format="csr")
    data = loaded((rows, labels), prepare=True, test=0)[0]
    assert len(data.train.rows.values) == rows.nnz
    result = trained(tmp_path, (rows, labels), prepare=True)
    assert result.final["test_auc"] > 0.8
    expected = rows @ result.coefficients.to_numpy() + result.intercept
    np.testing.assert_allclose(result.predict(rows), expected, atol=1e-9)


def test_collinear_columns_converge_to_ridge_regression_on_balanced_classes(tmp_path):
    random = np.random.default_rng(0)
    labels, common = random.random(2000) < 0.1, random.normal(size=(2000, 1))
    rows = common + 0.1 * random.normal(size=(2000, 3)) + 0.1 * labels[:, None] * [1, -1, 0]
    result = trained(tmp_path, (rows, labels), sections={"rounds": 600}, prepare=True, test=0)
    weights = np.where(labels, 0.5 / labels.sum(), 0.5 / (~labels).sum())
    scaled = (rows - weights @ rows) / rows.std(axis=0)
    found = result.coefficients.to_numpy() * rows.std(axis=0)
    # Those solutions are the θ for which the slope Δ lies in the span of Cθ and θ.
    slope, product = (weights * (2 * labels - 1)) @ scaled, scaled.T @ (weights * (scaled @ found))
    (bend, ridge), miss, *_ = np.linalg.lstsq(np.column_stack([product, found]), slope)
    assert miss < 1e-4 * slope @ slope and 0 < ridge / bend < 0.02


def test_a_long_tail_gets_a_second_feature_unless_x_is_constrained(tmp_path):
    random = np.random.default_rng(0)
    cost = random.lognormal(3, 2, 800)
    table = pd.DataFrame({"cost": cost, "ill": np.log(cost) + random.logistic(size=800) > 4})
    result = trained(tmp_path, table, prepare=True, test=0)
    knee = float(f"{np.exp(np.log(cost).mean()):.2g}")
    expected = result.coefficients[["cost", f"asinh(cost / {knee:g})"]] @ [
        cost,
        np.arcsinh(cost / knee),
    ]
    np.testing.assert_allclose(result.predict(table), expected + result.intercept, atol=1e-9)
    l1 = {"problem": {"constraint_x": {"kind": "l1", "weight": 0.01}}}
    record = loaded(table, sections=l1, prepare=True)[0].record
    assert record["feature_names"] == ["cost"] and "whitening" not in record["recipe"]


def test_real_targets_are_judged_and_predicted_in_their_own_unit(tmp_path):
    table = clinic().assign(ill=lambda table: 5e4 + 300 * (table.pressure - 1000))
    sections = {"rounds": 1500, "problem": {"kind": "robust-regression"}}
    result = trained(tmp_path, table, sections=sections)
    test = table.iloc[result.data["test_rows"]]
    error = ((result.predict(test) - test.ill) ** 2).mean()
    assert result.final["test_mse"] == pytest.approx(error) and error < 0.3 * table.ill.var()


def test_a_resumed_run_keeps_its_stored_recipe(tmp_path, monkeypatch):
    spec = spec_of(saved(clinic(), tmp_path / "t.csv"))
    whole = solve(spec, tmp_path / "whole.h5")
    solve(spec, tmp_path / "parts.h5", {"rounds": 70})
    monkeypatch.setattr("mpi_minimax._data.prepare.conditioning.FEW_GAPS", 1000)
    resumed = solve(spec, tmp_path / "parts.h5", resume=True)
    assert_same_run(resumed, whole)
    np.testing.assert_equal(resumed.data, whole.data)


NORMAL = np.random.default_rng(0).normal(size=(200, 2))


@pytest.mark.parametrize(
    ("columns", "keys", "words"),
    [
        (NORMAL * [3000, 0.2], {}, ["beside 'a'", "'b' will hardly move"]),
        (NORMAL + np.array([0, 300]), {"scale": "max-abs"}, ["far from zero", "'b'"]),
        (NORMAL + 11, {}, ["far from zero", "'a', 'b'"]),
        (NORMAL * 1e-8, {}, ["all are tiny"]),
        (NORMAL * [0, 1] + np.arange(200)[:, None] * [1, 0], {"scale": "max-abs"}, ["identifier"]),
        (NORMAL * [3000, 0.2], {"scale": "standard"}, []),
        (NORMAL * [3, 0.5] + 1, {}, []),
        (NORMAL * [1, 0] + 2, {}, []),
    ],
)
def test_columns_that_will_spoil_a_run_are_named(columns, keys, words):
    table = pd.DataFrame(columns, columns=["a", "b"]).assign(label=NORMAL[:, 1] > 0)
    notes = loaded(table, **keys)[1]
    assert all(word in notes for word in words) and ("data.prepare: true" in notes) == bool(words)
    assert "data.scale" not in notes
    assert "data.prepare: true" not in loaded(table, prepare=True)[1]


def test_the_summary_repeats_the_notes_on_columns_and_class_shares(tmp_path):
    sites = [(NORMAL * [3000, 1], NORMAL[:, 1] > 1), (NORMAL[:20] * [3000, 1], NORMAL[:20, 1] > -1)]
    summary = invoke("inspect", trained(tmp_path, sites).path).stdout
    assert "will spoil the run" in summary and "as J weighs them" in summary
    assert "as J weighs them" not in loaded(sites, prepare=True)[1]


@pytest.mark.parametrize("name", ["a9a", "w8a", pytest.param("ijcnn1", marks=pytest.mark.full)])
def test_the_papers_data_gets_no_note(name):
    real_data(name + ".bz2" * (name == "ijcnn1"))
    assert loaded(name, sections={"algorithm": {"step": 0.01}})[1] == ""


def test_a_run_on_libsvm_rows_imports_no_table_library(tmp_path):
    (tmp_path / "rows").write_text("1 1:1 2:2\n0 2:1\n")
    spec = spec_of(str(tmp_path / "rows"), 1, test=0)
    code = f"import sys, mpi_minimax; mpi_minimax.run({spec}); print(*sys.modules)"
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True
    )
    assert {"h5py", "pandas", "pyarrow", "sklearn"}.intersection(done.stdout.split()) == {"h5py"}


def test_libsvm_files_that_count_from_different_bases_are_noted(tmp_path):
    (tmp_path / "a").write_text("1 0:1 1:2\n0 1:1\n")
    (tmp_path / "b").write_text("1 1:1 2:2\n0 2:1\n")
    zero, one = str(tmp_path / "a"), str(tmp_path / "b")
    assert "b has no index 0" in loaded(zero, 1, test=one)[1]
    assert "b has no index 0" in loaded([zero, one], test=0)[1]
    assert "no index 0" not in loaded(zero, 1, test=one, index_base=0)[1]


def test_slow_progress_on_tiny_features_is_not_called_unstable(tmp_path):
    sections = {"rounds": 2000, "problem": {"kind": "robust-regression"}}
    result = trained(tmp_path, (NORMAL * 1e-8, NORMAL @ [1, 2] + 1), sections=sections)
    first, last = result.metrics.stationarity
    said = " ".join(remarks(result))
    assert last > 100 * first and "too long" not in said and "all are tiny" in said


def test_a_result_of_the_first_release_resumes_and_predicts_with_its_row_names(
    tmp_path, monkeypatch
):
    table = pd.DataFrame(NORMAL, columns=["a", "b"]).assign(label=NORMAL[:, 1] > 0)
    path = saved(table.rename_axis("rownames").reset_index(), tmp_path / "t.csv")
    assert loaded(path)[0].record["features"] == 2
    with monkeypatch.context() as patch:
        patch.setattr("mpi_minimax._run.resolve.open_data", lambda *x: Opened(*x[:3], True))
        whole = solve(spec_of(path), tmp_path / "whole.h5")
        solve(spec_of(path), tmp_path / "old.h5", {"rounds": 50})
    solve(spec_of(path), tmp_path / "old.h5", {"rounds": 100}, resume=True)
    resumed = solve(spec_of(path), tmp_path / "old.h5", resume=True)
    assert_same_run(resumed, whole)
    expected = np.column_stack([np.arange(200), NORMAL]) @ resumed.solution.x[:3]
    np.testing.assert_allclose(resumed.predict(path), expected)


CLINIC = clinic()


@pytest.mark.parametrize(
    ("extra", "note"),
    [
        (CLINIC.ill.rank(method="first") * 7, "'extra' alone separates the classes"),
        (CLINIC.ill * 2 + np.arange(300) % 2, "list it in data.drop"),
        (np.array(list("acbd"))[CLINIC.ill * 2 + np.arange(300) % 2], "'extra' alone separates"),
        (CLINIC.seen.where(CLINIC.ill == 1), "'extra' (by where it is empty) alone"),
        (CLINIC.dose.fillna(-999), "a code for a gap: -999 in 'extra'."),
        (np.resize([*range(20, 70), -999, 999], 300), "-999, 999 in 'extra'"),
        (np.resize([*range(20, 70), -1], 300), "-1 in 'extra'"),
        (np.resize([0, 1, 0, 1, 9], 300), " 9 in 'extra'"),
        ([999, 999, *np.arange(298) % 30], "a value like 999 in 'extra'"),
        (np.resize([0, 0, 0, 5, 6], 300), None),
        (np.resize([-1, 0, 1, 2], 300), None),
        (np.arange(300) % 100, None),
        ([f"c{at % 60}" for at in range(300)], None),
    ],
)
def test_a_leak_or_a_code_for_gaps_is_noted(extra, note):
    warnings = loaded(CLINIC.assign(extra=extra), label="ill")[0].record.get("warnings", [])
    assert [note in text for text in warnings] == [True] * bool(note)


def test_numbers_that_are_used_as_written_get_those_notes_too():
    table = pd.DataFrame({"dose": CLINIC.dose.fillna(-9), "copy": CLINIC.ill, "ill": CLINIC.ill})
    data, notes = loaded(table)
    assert not data.prepared and "-9 in 'dose'" in notes and "'copy' alone separates" in notes
