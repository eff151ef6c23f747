"""What users are told about the label, about a site, and about new rows unlike the old."""

import numpy as np
import pandas as pd
import pytest
from raw_tables import clinic, saved, trained
from studies import invoke, refusal

from mpi_minimax import AUCClassifier, InputError
from mpi_minimax._results.remarks import remarks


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
    ("new", "words"),
    [
        (NEW.assign(label_size=NEW.label_size * 88), "'label_size' averages"),
        (NEW.assign(label_size=NEW.label_size / 88), "'label_size' averages"),
        (NEW.assign(pressure=NEW.pressure + 20), "'pressure' averages 1020 against"),
        (NEW.assign(dose=NEW.dose * np.resize([1, 1, 1000], 100)), "'dose' averages"),
        (NEW.assign(pressure=133)[:1], "'pressure' averages 133 against"),
        (NEW.assign(ward=None, dose=np.nan), "lack 'ward', 'dose': blank"),
        (NEW.assign(ward="W")[:1], "'ward' ('W', where it knows 'east', 'north', 'west')"),
        (NEW.assign(ward=np.resize(["east"] * 3 + ["W"], 100)), "25 of the 100 rows in 'ward'"),
        (NEW.assign(pressure=NEW.pressure.mask(NEW.index < 7, -999)), "of 7 of the 100 rows"),
        (NEW.assign(pressure=NEW.pressure.mask(NEW.index < 1, 0)), "'pressure' has 0 where"),
        (NEW.assign(smoker=np.resize([0, 1] * 20 + [9], 100)), "'smoker' has 9 where"),
    ],
)
def test_rows_unlike_the_training_rows_are_noted(model, capsys, new, words):
    model.predict(new)
    (note,) = capsys.readouterr().err.splitlines()
    assert words in note


def test_ordinary_rows_get_no_note(model, capsys):
    few = [NEW[at : at + size] for at, size in enumerate([1, 1, 1, 2, 3, 5, 8, 20, 100])]
    odd = NEW.assign(dose=np.nan, ward=None)[:3], NEW.assign(ward=["annex", *NEW.ward[1:]])
    for rows in (*few, *odd, NEW.nlargest(1, "label_size"), NEW[NEW.smoker == "Yes"]):
        model.predict(rows)
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize(
    ("new", "words"),
    [
        (NEW.replace({"smoker": {"Yes": "current"}}), "'current' is not a number, nor yes or no"),
        (NEW.assign(pressure=["no", *map(str, NEW.pressure[1:])]), "'no' is not a number"),
    ],
)
def test_a_fault_in_new_rows_names_the_cell_and_no_key_of_the_spec(model, new, words):
    with pytest.raises(InputError, match=words) as caught:
        model.predict(new)
    assert "data." not in str(caught.value)


def test_the_classifier_warns_of_another_unit():
    X = OLD[["pressure", "label_size"]].to_numpy()
    fitted = AUCClassifier(rounds=20).fit(X, OLD.ill)
    with pytest.warns(UserWarning, match="'x2' averages"):
        fitted.predict_proba(X * [1, 88])


def test_the_label_and_the_positive_class_are_named(model, tmp_path):
    line = "column 'ill' (data.label is not set); the positive class is 'survived', not 'died'"
    assert line in invoke("inspect", model.path).stdout
    assert line in invoke("predict", model.path, saved(NEW, tmp_path / "new.csv")).stderr


@pytest.mark.parametrize("shuffled", [False, True])
def test_a_model_no_better_than_guessing_is_noted(tmp_path, shuffled):
    rows = clinic(600, 1)
    if shuffled:
        rows["ill"] = np.random.default_rng(0).permutation(rows.ill)
    said = invoke("inspect", trained(tmp_path, rows).path).stdout
    assert ("on 120 rows, a test AUC of" in said) == ("is within chance" in said) == shuffled


def test_only_a_site_with_reversed_labels_is_noted(tmp_path):
    odd = clinic(150, 3)
    sites = {"a": clinic(200, 1), "b": clinic(200, 2), "c": odd.assign(ill=1 - odd.ill)}
    result = trained(tmp_path, sites, None)
    area = result.model["site_test_auc"][2]
    assert f"below 0.5 at c ({area:.3f}), lower" in invoke("inspect", result.path).stdout
    for others, error, noted in ((0.75, 0.12, True), (0.75, 0.25, False), (0.55, 0.12, False)):
        result.model["site_test_auc"] = np.array([others, np.nan, 0.41])
        result.model["site_test_auc_error"] = np.array([0.05, np.nan, error])
        assert ("below 0.5 at c" in " ".join(remarks(result))) == noted


def test_scores_are_written_in_the_format_that_the_name_promises(model, tmp_path):
    arguments = "predict", model.path, saved(NEW, tmp_path / "new.csv"), "-o"
    for name, read in (("out.parquet", pd.read_parquet), ("out.tsv", pd.read_table)):
        invoke(*arguments, tmp_path / name)
        assert read(tmp_path / name).patient.tolist() == NEW.patient.tolist()
        np.testing.assert_allclose(read(tmp_path / name).score, model.predict(NEW))
    for name in ("out.XLSX", "out.csv.gz", "out.json"):
        assert "does not write" in refusal(*arguments, tmp_path / name)
        assert not (tmp_path / name).exists()


def test_a_date_in_doubt_is_read_as_in_training_if_the_sites_agreed(model, tmp_path, capsys):
    def score(result, *dates):
        return result.predict(NEW[: len(dates)].assign(seen=dates)).tolist()

    assert score(model, "03/04/2024") == score(model, "2024-04-03") != score(model, "2024-03-04")
    assert "'seen' is read with the day first" in capsys.readouterr().err
    assert score(model, "03/04/2024", "03/24/2024") == score(model, "2024-03-04", "2024-03-24")
    forms = {"a": "%d/%m/%Y", "b": "%m/%d/%Y"}
    sites = {x: OLD.assign(seen=OLD.seen.dt.strftime(form)) for x, form in forms.items()}
    with pytest.raises(InputError, match="day or the month first"):
        score(trained(tmp_path, sites, None), "03/04/2024")


@pytest.mark.parametrize("content", [b"PK\x03\x04\xff", b"a,b\n1,2\n", b"a,b\n1,x: y\n"])
def test_data_given_as_the_spec_is_told_what_a_spec_is(tmp_path, content):
    (path := tmp_path / ("a.xlsx" if content.startswith(b"PK") else "a.csv")).write_bytes(content)
    assert "A spec is a YAML file that names the data" in refusal("check", path)
