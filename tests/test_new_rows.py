"""What users are told about the label, about a site, and about new rows unlike the old."""

import numpy as np
import pandas as pd
import pytest
from raw_tables import clinic, fitted, saved, trained
from studies import assert_refused, invoke, notes, refusal
from support import Notes, codes_in, refused, solve

from mpi_minimax import AUCClassifier, load


def table(count, seed):
    rows, random = clinic(count, seed), np.random.default_rng(seed)
    rows.insert(1, "label_size", random.lognormal(0, 0.5, count).round(2))
    rows.insert(1, "rarely", np.where(random.random(count) < 0.9, np.nan, np.arange(count) % 2))
    return rows.assign(ill=rows.ill.map({0: "survived", 1: "died"}))


OLD, NEW = table(400, 0), table(100, 1).drop(columns="ill")


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    return trained(folder, saved(OLD, folder / "old.csv", date_format="%d/%m/%Y"))


@pytest.mark.parametrize(
    ("new", "code", "named"),
    [
        (NEW.assign(label_size=NEW.label_size * 88), "rows-unlike", ["'label_size'"]),
        (NEW.assign(label_size=NEW.label_size / 88), "rows-unlike", ["'label_size'"]),
        (NEW.assign(pressure=NEW.pressure + 20), "rows-unlike", ["'pressure'", 1020]),
        (NEW.assign(dose=NEW.dose * np.resize([1, 1, 1000], 100)), "rows-unlike", ["'dose'"]),
        (NEW.assign(pressure=133)[:1], "rows-unlike", ["'pressure'", 133]),
        (NEW.assign(ward=None, dose=np.nan), "rows-unlike", ["'ward'", "'dose'"]),
        (NEW.assign(ward="W")[:1], "category-unseen", ["'ward'", "'W'", "'east'", "'west'"]),
        (NEW.assign(ward=np.resize(["east"] * 3 + ["W"], 100)), "category-unseen", ["'ward'", 25]),
        (NEW.assign(pressure=NEW.pressure.mask(NEW.index < 7, -999)), "rows-unlike", ["7 of"]),
        (NEW.assign(pressure=NEW.pressure.mask(NEW.index < 1, 0)), "rows-unlike", ["'pressure'"]),
        (NEW.assign(smoker=np.resize([0, 1] * 20 + [9], 100)), "rows-unlike", ["'smoker'", 9]),
    ],
)
def test_rows_unlike_the_training_rows_are_noted(model, new, code, named):
    with Notes() as said:
        model.predict(new)
    assert said.warnings == said.codes == [code] and said.naming(code, *named)


def test_ordinary_rows_get_no_note(model):
    few = [NEW[at : at + size] for at, size in enumerate([1, 1, 1, 2, 3, 5, 8, 20, 100])]
    odd = NEW.assign(dose=np.nan, ward=None)[:3], NEW.assign(ward=["annex", *NEW.ward[1:]])
    with Notes() as said:
        for rows in (*few, *odd, NEW.nlargest(1, "label_size"), NEW[NEW.smoker == "Yes"]):
            model.predict(rows)
    assert said.codes == []


@pytest.mark.parametrize(
    ("new", "named"),
    [
        (NEW.replace({"smoker": {"Yes": "current"}}), ["smoker", "'current'"]),
        (NEW.assign(pressure=["no", *map(str, NEW.pressure[1:])]), ["pressure", "'no'"]),
    ],
)
def test_a_fault_in_new_rows_names_the_cell_and_no_key_of_the_spec(model, new, named):
    with refused("cell-value", *named) as caught:
        model.predict(new)
    assert "data." not in str(caught.value)


def test_the_classifier_warns_of_another_unit():
    X = OLD[["pressure", "label_size"]].to_numpy()
    classifier = AUCClassifier(rounds=20).fit(X, OLD.ill)
    with pytest.warns(UserWarning, match="'x2'"):
        classifier.predict_proba(X * [1, 88])


def test_the_label_and_the_positive_class_are_named(model, tmp_path):
    named = "'ill'", "data.label", "'survived', not 'died'"
    shown = invoke("inspect", model.path).stdout.splitlines()
    assert any(all(value in line for value in named) for line in shown)
    done = invoke("predict", model.path, saved(NEW, tmp_path / "new.csv"))
    assert notes(done, "label-meaning", *named)


@pytest.mark.parametrize("shuffled", [False, True])
def test_a_model_no_better_than_guessing_is_noted(shuffled):
    rows = clinic(600, 1)
    if shuffled:
        rows["ill"] = np.random.default_rng(0).permutation(rows.ill)
    said = [note.text for note in fitted(rows).notes if note.code == "auc-within-chance"]
    assert len(said) == shuffled and all("120 rows" in text for text in said)


@pytest.mark.parametrize(("high", "noted"), [(0, True), (1, False)])
def test_an_unprepared_model_no_better_than_guessing_is_noted(high, noted):
    X = np.random.default_rng(0).normal(size=(200, 3))
    spec = {
        "rounds": 500,
        "data": {"train": (X, X.sum(axis=1) > 0)},
        "problem": {"constraint_x": {"kind": "box", "low": 0, "high": high}},
        "network": {"agents": 2},
    }
    said = [note.text for note in solve(spec).notes if note.code == "auc-within-chance"]
    assert len(said) == noted and all("constraint_x" in text for text in said)


def test_only_a_site_with_reversed_labels_is_noted(tmp_path):
    odd = clinic(150, 3)
    sites = {"a": clinic(200, 1), "b": clinic(200, 2), "c": odd.assign(ill=1 - odd.ill)}
    result = trained(tmp_path, sites, None)
    shown = invoke("inspect", result.path).stdout
    (line,) = (line for line in shown.splitlines() if codes_in(line) == ["site-reversed"])
    assert f"c ({result.model['site_test_auc'][2]:.3f})" in line and "a (" not in line
    for others, error, noted in ((0.75, 0.12, True), (0.75, 0.25, False), (0.55, 0.12, False)):
        altered = load(result.path)
        altered.final["test_auc"] = others
        altered.model["site_test_auc"] = np.array([others, np.nan, 0.41])
        altered.model["site_test_auc_error"] = np.array([0.05, np.nan, error])
        assert ("site-reversed" in [note.code for note in altered.notes]) == noted


def test_scores_are_written_in_the_format_that_the_name_promises(model, tmp_path):
    arguments = "predict", model.path, saved(NEW, tmp_path / "new.csv"), "-o"
    for name, read in (("out.parquet", pd.read_parquet), ("out.tsv", pd.read_table)):
        invoke(*arguments, tmp_path / name)
        assert read(tmp_path / name).patient.tolist() == NEW.patient.tolist()
        np.testing.assert_allclose(read(tmp_path / name).score, model.predict(NEW))
    for name in ("out.XLSX", "out.csv.gz", "out.json"):
        assert_refused([*arguments, tmp_path / name], "option-value", "-o", ".parquet")
        assert not (tmp_path / name).exists()


def test_a_date_in_doubt_is_read_as_in_training_if_the_sites_agreed(model):
    def score(result, *dates):
        return result.predict(NEW[: len(dates)].assign(seen=dates)).tolist()

    with Notes() as said:
        in_doubt = score(model, "03/04/2024")
    assert said.naming("date-order", "'seen'", "day")
    assert in_doubt == score(model, "2024-04-03") != score(model, "2024-03-04")
    assert score(model, "03/04/2024", "03/24/2024") == score(model, "2024-03-04", "2024-03-24")
    forms = {"a": "%d/%m/%Y", "b": "%m/%d/%Y"}
    sites = {x: OLD.assign(seen=OLD.seen.dt.strftime(form)) for x, form in forms.items()}
    with refused("cell-ambiguous", "seen"):
        score(fitted(sites, None), "03/04/2024")


@pytest.mark.parametrize("content", [b"PK\x03\x04\xff", b"a,b\n1,2\n", b"a,b\n1,x: y\n"])
def test_data_given_as_the_spec_is_told_what_a_spec_is(tmp_path, content):
    (path := tmp_path / ("a.xlsx" if content.startswith(b"PK") else "a.csv")).write_bytes(content)
    error = refusal("check", path)
    assert path.name in error and "YAML" in error and "train:" in error
