"""Several sites: their files and names, what they tell each other, and the `sites` command."""

import io
import runpy
import shutil

import numpy as np
import pandas as pd
import pytest
import yaml
from raw_tables import clinic, dense, fitted, loaded, saved, spec_of
from sklearn.metrics import roc_auc_score
from support import ROOT, assert_same_run, cli, codes_in, refused, solve

from mpi_minimax import load
from mpi_minimax._studies.intervals import auc_interval, gain_interval

TABLES = {"s1": clinic(200, 1), "s2": clinic(120, 2), "s10": clinic(90, 3)}


def test_every_way_of_giving_sites_gives_the_same_rows(tmp_path):
    paths = {name: saved(table, tmp_path / f"{name}.csv") for name, table in TABLES.items()}
    one = pd.concat([table.assign(home=name) for name, table in TABLES.items()]).sort_index()
    expected = loaded(paths, None)[0]
    pairs = {name: (table.drop(columns="ill"), table.ill) for name, table in TABLES.items()}
    for train, keys in [
        (list(paths.values()), {}),
        (str(tmp_path / "s*.csv"), {}),
        (TABLES, {}),
        (pairs, {}),
        (saved(one, tmp_path / "all.csv"), {"site": "home"}),
    ]:
        data = loaded(train, None, **keys)[0]
        assert data.record["sites"] == ("s1", "s2", "s10")
        assert dense(data.train).tobytes() == dense(expected.train).tobytes()
        assert dense(data.held_out["test"]).tobytes() == dense(expected.held_out["test"]).tobytes()


def test_how_a_site_saves_its_file_does_not_matter(tmp_path):
    odd = TABLES["s2"].iloc[:, ::-1].rename(columns=str.upper)
    odd = odd.assign(WARD=odd.WARD.str.title(), SMOKER=odd.SMOKER == "Yes")
    odd = odd.assign(ILL=odd.ILL.map({0: "No", 1: "Yes"}))
    path = saved(odd, tmp_path / "s2.csv", sep=";", decimal=",", date_format="%d.%m.%Y")
    clean, found = (loaded(x, None, label="ill")[0] for x in (TABLES, TABLES | {"s2": path}))
    assert dense(found.train).tobytes() == dense(clean.train).tobytes()
    np.testing.assert_array_equal(found.train.labels, clean.train.labels)


@pytest.mark.parametrize(
    ("change", "refusal"),
    [
        (lambda x: x.drop(columns="dose"), ["column-missing", "'dose'", "site s1", "data.drop"]),
        (lambda x: x.assign(weight=1), ["column-mismatch", "'weight'", "site s1", "data.drop"]),
        (lambda x: x.assign(ward=np.arange(120) % 3), ["column-mismatch", "'ward'", "site s2"]),
        (
            lambda x: x.assign(ill=x.ill.map({0: "well", 1: "ill"})),
            ["label-classes", "'ill', 'well' at site s2"],
        ),
        (lambda x: x.assign(ill=x.ill + 1), ["label-classes", "1, 2 at site s2"]),
        (lambda x: x.drop(columns="ill"), ["column-missing", "site s2", "'ill'"]),
    ],
)
def test_a_mismatch_names_the_site_and_the_column(change, refusal):
    with refused(*refusal, "s2") as caught:
        loaded(TABLES | {"s2": change(TABLES["s2"])}, None, label="ill")
    assert "data.positive" not in caught.value.remedy  # it would mix one class with the other


def test_files_may_move_between_the_parts_of_a_run_but_not_change(tmp_path):
    (tmp_path / "old").mkdir()
    paths = {name: saved(table, tmp_path / f"old/{name}.csv") for name, table in TABLES.items()}
    whole = solve(spec_of(paths, None), tmp_path / "whole.h5")
    solve(spec_of(paths, None), tmp_path / "run.h5", {"rounds": 50})
    (tmp_path / "old").rename(tmp_path / "new")
    spec = spec_of({name: str(tmp_path / f"new/{name}.csv") for name in paths}, None)
    assert_same_run(solve(spec, tmp_path / "run.h5", resume=True), whole)
    saved(clinic(120, 4), tmp_path / "new/s2.csv")
    with refused("resume-changed"):
        solve(spec, tmp_path / "run.h5", resume=True)


def test_a_refusal_to_resume_names_the_sites_that_changed(tmp_path):
    def resumed(**tables):
        for path in tmp_path.glob("*.csv"):
            path.unlink()
        for name, table in tables.items():
            saved(table[["pressure", "ill"]], tmp_path / f"{name}.csv")
        spec = spec_of(str(tmp_path / "*.csv"), None, {"rounds": 1})
        solve(spec, tmp_path / "run.h5", resume=True)

    a, b, c = TABLES.values()
    resumed(a=a, b=b, c=c)
    for tables, values in [
        ({"a": a, "b": b[:100], "c": c}, ["site b", 80, 96]),
        ({"a": a, "b": b.assign(ill=1 - b.ill), "c": c}, ["site b", "positive"]),
        ({"a": a, "c": c, "d": b}, ["gone: b", "new: d"]),
        ({"a": a, "c": c}, ["3 sites", "gone: b"]),
    ]:
        with refused("resume-changed", *values):
            resumed(**tables)


def test_too_many_agents_are_refused_before_the_network_is_built(monkeypatch):
    monkeypatch.setattr("mpi_minimax._run.resolve.build_matrix", None)
    with refused("rows-too-few", 240, 1_000_000):
        loaded(clinic(), 1_000_000)


def test_the_example_goes_from_five_files_to_scores_by_id(tmp_path):
    runpy.run_path(str(ROOT / "examples/make_sites.py"))["write"](tmp_path)
    result = solve(shutil.copy(ROOT / "examples/sites.yaml", tmp_path), tmp_path / "run.h5")
    assert result.data["sites"] == ["central", "east", "harbour", "north", "west"]
    assert result.final["test_auc"] > 0.7 and "warnings" not in result.data
    new = tmp_path / "new_patients.csv"
    scores = pd.read_csv(io.StringIO(cli("predict", result.path, new).stdout))
    assert list(scores) == ["patient_id", "score", "probability"]
    assert scores.patient_id.equals(pd.read_csv(new).patient_id)


def test_sites_compares_three_models_on_each_site_s_own_test_rows(tmp_path):
    tables = TABLES | {"=well": clinic(40, 4).assign(ill=0)}
    one = pd.concat([x.assign(home=name) for name, x in tables.items()], ignore_index=True)
    spec = tmp_path / "spec.yaml"
    spec.write_text(yaml.dump(spec_of(saved(one, tmp_path / "all.csv"), None, site="home")))
    said = cli("sites", spec, "-o", tmp_path / "out")
    table = pd.read_csv(tmp_path / "out/sites.csv", index_col="site")
    assert list(table.index) == ["'=well", "s1", "s2", "s10"]
    assert table.iloc[0][["alone", "together", "pooled"]].isna().all() and "=well" in said.stderr
    assert (tmp_path / "out/sites.pdf").read_bytes().startswith(b"%PDF")

    together = load(tmp_path / "out/together.h5")
    np.testing.assert_allclose(together.model["site_test_auc"], table.together)
    train, test = (one.iloc[together.data[key]] for key in ("train_rows", "test_rows"))
    own = test[test.home == "s2"]
    for way, rows in {
        "together": None,
        "alone": train[train.home == "s2"],
        "pooled": train,
    }.items():
        model = together if rows is None else fitted(rows, 1, drop="home", test=0)
        assert table[way]["s2"] == pytest.approx(roc_auc_score(own.ill, model.predict(own)))
    without = cli("sites", spec, "-o", tmp_path, "--set", "data.site=null")
    assert without.returncode == 2 and codes_in(without.stderr) == ["key-missing"]


def test_intervals_cover_the_truth_about_nineteen_times_in_twenty():
    from scipy.stats import norm

    random, labels = np.random.default_rng(0), np.where(np.arange(120) < 30, 1.0, -1.0)
    better, worse = norm.cdf(1.5 / 2**0.5), norm.cdf(1.5 / 2)
    covered = []
    for _ in range(400):
        scores = random.normal(1.5 * (labels > 0))
        area, gain = (
            auc_interval(scores, labels),
            gain_interval(scores, random.normal(scores), labels),
        )
        covered.append([area.low < better < area.high, gain.low < better - worse < gain.high])
    np.testing.assert_allclose(np.mean(covered, axis=0), 0.95, atol=0.035)
    assert area.mean == pytest.approx(roc_auc_score(labels, scores))
    assert 0.5 < auc_interval(labels[25:35], labels[25:35]).low < 0.9
