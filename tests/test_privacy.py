"""What `privacy: sums` keeps at the sites while tables are loaded, and what it says was sent."""

from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
from support import Notes, assert_same_run, cli, iterates, parse, refused, solve, write_rows

from mpi_minimax._data.gate import Gate
from mpi_minimax._data.privacy import Privacy
from mpi_minimax._parallel.world import World

SITES = "east", "north", "west"


def table(rows=200, seed=0):
    random = np.random.default_rng(seed)
    ill = random.random(rows) < 0.4
    return pd.DataFrame(
        {
            "age": random.normal(60 + 5 * ill, 10).round(1),
            "sodium": random.normal(139 - 2 * ill, 3).round(1),
            "ward": random.choice(["medical", "medical", "surgery"], rows),
            "ill": np.where(ill, "yes", "no"),
        }
    )


def tables(rows=200):
    return {site: table(rows, seed) for seed, site in enumerate(SITES)}


def saved(folder, by_site):
    folder.mkdir(exist_ok=True)
    for site, rows in by_site.items():
        rows.to_csv(folder / f"{site}.csv", index=False)
    return f"{folder}/*.csv"


def spec(train, privacy="sums", **data):
    return {"data": {"train": train, "label": "ill", **data}, "privacy": privacy, "rounds": 5}


def datasets(path):
    found = {}
    with h5py.File(path) as file:
        file.visititems(
            lambda name, x: found.update({name: x[()]}) if isinstance(x, h5py.Dataset) else None
        )
    return found


@pytest.mark.parametrize(
    ("keys", "code"),
    [
        ({"privacy": "sum"}, "key-value"),
        ({"privacy": {"kind": "sums", "min_rows": 1}}, "key-value"),
        ({"privacy": {"min_rows": 5}}, "key-missing"),
        ({"privacy": {"kind": "none", "min_rows": 5}}, "key-conflict"),
        ({"privacy": "sums", "data": None, "problem": {"kind": "quadratic"}}, "key-conflict"),
    ],
)
def test_a_wrong_key_is_refused(keys, code):
    with refused(code, "privacy"):
        parse({"data": {"train": "a.csv"}} | keys)


def secret(column, usual, values):
    def plant(rows, which):
        rows[column] = rows[column] if usual is ... else usual
        rows.loc[: len(values[which]) - 1, column] = values[which]

    return plant


def few_gaps(rows, which):
    """Filled with the site's mean, they are no different from cells that hold it."""
    rows.loc[:1, "sodium"] = [rows.sodium[2:].mean(), np.nan][which]


SECRETS = {
    "a rare category": secret("ward", ..., (["hospice"] * 4, ["psychiatry"] * 2)),
    "a category that is common elsewhere": secret("ward", "medical", (["surgery"] * 4, ["x"])),
    "a column with few cells": secret("sodium", np.nan, ([77.7, 88.8], [1.5])),
    "a column with few that are not zero": secret("sodium", 0.0, ([77.7] * 4, [1.5])),
    "a column with few that differ": secret("sodium", 140.0, ([77.7, 0], [1.5])),
    "a few gaps": few_gaps,
}


@pytest.mark.parametrize("name", SECRETS)
def test_what_few_rows_have_changes_nothing_in_the_result(name, tmp_path):
    stored = []
    for which in (0, 1):
        by_site = tables()
        if name == "a rare category":
            by_site["north"].loc[:3, "ward"] = "medical"
        SECRETS[name](by_site["north"], which)
        solve(spec(saved(tmp_path / "sites", by_site), test=0), tmp_path / f"{which}.h5")
        stored.append(datasets(tmp_path / f"{which}.h5"))
    assert stored[0].keys() == stored[1].keys()
    for key, value in stored[0].items():
        if not key.startswith("timing") and "seconds" not in key:
            np.testing.assert_equal(value, stored[1][key], key)


@pytest.mark.parametrize("name", SECRETS)
def test_a_site_alone_is_told_which_columns_were_concealed(name, tmp_path):
    by_site = tables()
    SECRETS[name](by_site["north"], 1)
    with Notes() as notes:
        result = solve(spec(saved(tmp_path / "sites", by_site), test=0))
    [text] = notes.naming("cells-concealed")
    column, other = ("ward", "sodium") if "category" in name else ("sodium", "ward")
    assert column in text and "north" in text
    assert not any(word in text for word in (other, "'age'", "east", "west"))
    assert not {"cells-concealed", "site-note"} & {note.code for note in result.notes}


def test_a_site_alone_is_told_of_a_few_rows_with_no_label(tmp_path):
    by_site = tables()
    by_site["north"].loc[:1, "ill"] = ""
    with Notes() as notes:
        result = solve(spec(saved(tmp_path / "sites", by_site)))
    [text] = notes.naming("rows-unlabelled")
    assert "north.csv has 2 rows" in text
    assert "cells-concealed" not in notes.codes
    assert "rows-unlabelled" not in [note.code for note in result.notes]


@pytest.mark.parametrize(
    ("column", "data"),
    [
        ("name", {"id": "number"}),
        ("name", {"id": "number", "categories": ["name"]}),
        ("mrn", {"drop": ["number"]}),
    ],
)
def test_many_visits_do_not_make_a_person_a_category(column, data, tmp_path):
    by_site = tables()
    for site, rows in by_site.items():
        rows["number"] = rows.index // 20
        rows[column] = [f"Smith {site} {number}" for number in rows.number]
    result = solve(spec(saved(tmp_path / "sites", by_site), **data), tmp_path / "a.h5")
    assert b"Smith" not in (tmp_path / "a.h5").read_bytes()
    assert list(result.data["recipe"]["levels"]) == ["medical", "surgery"]


def test_rows_with_no_id_count_as_different_people(tmp_path):
    by_site = {site: rows.assign(number=np.nan) for site, rows in tables().items()}
    by_site["north"].loc[:9, "number"] = 7
    result = solve(spec(saved(tmp_path / "sites", by_site), id="number"))
    assert list(result.data["recipe"]["levels"]) == ["medical", "surgery"]


def test_a_class_with_few_rows_is_left_out_and_said():
    by_site = tables()
    healthy = by_site["north"].query("ill == 'no'")
    few = pd.concat([healthy, by_site["north"].query("ill == 'yes'")[:4]])
    with Notes() as notes:
        result = solve(spec(by_site | {"north": few}, test=0))
    assert notes.naming("class-withheld", "north", 5)
    assert result.data["positives"][1] == 0
    assert_same_run(result, solve(spec(by_site | {"north": healthy}, test=0)))
    with refused("rows-too-few", "north", 5):
        solve(spec(by_site | {"north": few[-8:]}, test=0))


def test_a_gap_code_is_told_to_its_site_and_not_to_the_result(tmp_path):
    by_site = tables()
    by_site["west"].loc[:9, "sodium"] = -9999
    with Notes() as notes:
        result = solve(spec(by_site), tmp_path / "out.h5")
    assert notes.naming("gap-code", "-9999", "west")
    assert "site-note" in [note.code for note in result.notes]
    assert not [note for note in result.notes if "9999" in note.text]


def test_what_would_send_a_cell_is_refused(tmp_path):
    numbers = {site: rows.drop(columns="ward") for site, rows in tables().items()}
    with refused("privacy-refused", "max-abs"):
        solve(spec(numbers, scale="max-abs"))
    # Without a header, pandas and the package alike take a first row for one.
    rows = table().assign(age="old", sodium="low")
    rows.iloc[0] = "Ada", "Byron", "hospice", "dead"
    rows.to_csv(tmp_path / "north.csv", index=False, header=False)
    table().to_csv(tmp_path / "numbers.csv", index=False, header=False)
    for train in ([tmp_path / "north.csv"], {"north": pd.read_csv(tmp_path / "numbers.csv")}):
        with refused("privacy-refused", "north"):
            solve(spec(train, label=None))


def test_a_rare_index_does_not_widen_the_model(tmp_path):
    for seed, site in enumerate(SITES):
        write_rows(tmp_path / f"{site}.svm", seed=seed)
    with (tmp_path / "west.svm").open("a") as file:
        file.write("1 0:3 1:1 4711:1\n")
    data = solve(spec(f"{tmp_path}/*.svm", label=None)).data
    assert (data["features"], data["index_base"]) == (6, 1)


def test_the_result_has_each_column_by_site():
    by_site = tables()
    by_site["north"].loc[3:, "sodium"] = np.nan
    columns = solve(spec(by_site, test=0)).data["columns"]
    assert columns["names"] == ["age", "sodium", "ward=medical", "ward=surgery"]
    for at, rows in enumerate(by_site.values()):
        expected = rows.age.mean(), rows.age.std(ddof=0), (rows.ward == "surgery").mean()
        found = columns["mean"][at, 0], columns["deviation"][at, 0], columns["mean"][at, 3]
        assert found == pytest.approx(expected)
    assert columns["cells"][1, 1] == 0 and np.isnan(columns["mean"][1, 1])


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("a new idea", 1),
        ("class counts", np.zeros(200)),
        ("column summaries", list(range(200))),
        ("column names", ["age", 61.5]),
        ("checksums", np.zeros(2)),
        ("recipe", object()),
    ],
)
def test_the_gate_checks_what_passes(name, value):
    with refused("privacy-refused", name):
        Gate(World(), Privacy(kind="sums", min_rows=5)).summaries(name, [value])


def test_state_for_each_row_is_caught_at_the_gate():
    gate = Gate(World(), Privacy(kind="sums", min_rows=5))
    gate.extent.coordinates = 10
    gate.show_state({"z": np.zeros((1, 10))}, saved=True)
    for shape in ((200, 3), (1, 200)):
        with refused("privacy-refused"):
            gate.show_state({"table": np.zeros(shape)}, saved=True)


def test_check_foretells_what_is_sent_and_a_resume_adds_to_it(tmp_path):
    document, out = spec(saved(tmp_path / "sites", tables())), tmp_path / "out.h5"
    document["network"] = {"topology": "line"}
    first = solve(document, out)
    (tmp_path / "spec.yaml").write_text(first.attributes["spec_given"])
    foretold = cli("check", tmp_path / "spec.yaml").stdout
    assert all(f" {x.what}, to {x.to}, " in foretold for x in first.sent.itertuples())
    assert first.sent.description.all()

    result = solve(document, out, {"rounds": 12}, resume=True)
    assert_same_run(result, solve(document, overrides={"rounds": 12}))
    np.testing.assert_equal(result.data["columns"], first.data["columns"])
    numbers = result.sent.groupby(["what", "site"])["numbers"].sum()
    assert numbers["iterates"].tolist() == [iterates(result)[:, 0].size] * 3
    a_link = result.final["bytes"] / 8 / 4
    assert numbers["method's messages"].tolist() == [a_link, 2 * a_link, a_link]
    assert numbers["class counts"].tolist() == [4] * 3
    assert numbers["checkpoint"].min() > 0


def test_a_resume_notices_any_changed_row_without_the_file_s_checksum(tmp_path):
    by_site, out = {"east": table(60), "west": table(60, 1)}, tmp_path / "out.h5"
    document = spec(saved(tmp_path / "sites", by_site), test=0.4)
    solve(document, out)
    edits = [by_site["west"].copy() for _ in range(6)]
    for row, rows in enumerate(edits):
        rows.loc[row, "age"] += 0.1
    for rows in (*edits, by_site["west"][::-1]):
        saved(tmp_path / "sites", {"west": rows})
        with refused("resume-changed", "sites"):
            solve(document, out, resume=True)
    saved(tmp_path / "sites", {"west": by_site["west"].assign(ill=by_site["west"].ill + " ")})
    assert solve(document, out, resume=True).status == "finished"
    for privacy in ("none", None, {"kind": "sums", "min_rows": 4}):
        with refused("resume-changed", "privacy"):
            solve(document, out, {"privacy": privacy}, resume=True)


def test_without_the_key_sites_are_told_and_none_silences_it(tmp_path):
    document, out = spec(saved(tmp_path / "sites", tables()), None), tmp_path / "out.h5"
    (tmp_path / "spec.yaml").write_text(str(document).replace("None", "null"))
    done = cli("run", tmp_path / "spec.yaml", "-o", out)
    assert "[privacy-unset]" in done.stderr and "[privacy-unset]" in done.stdout
    with refused("resume-changed", "privacy"):
        solve(document, out, {"privacy": "sums"}, resume=True)
    with Notes() as notes:
        silenced = solve(document, out, {"privacy": "none", "rounds": 9}, resume=True)
    assert "privacy-unset" not in notes.codes + [note.code for note in silenced.notes]
    assert_same_run(silenced, solve(document, overrides={"rounds": 9}))
    assert "held-out scores" in set(silenced.sent.what)


@pytest.mark.parametrize("privacy", ["none", "sums"])
def test_each_site_may_have_a_test_file(privacy, tmp_path):
    from sklearn.metrics import roc_auc_score

    held_out = {site: table(80 + 10 * at, 9 + at) for at, site in enumerate(SITES)}
    pattern, train = saved(tmp_path / "test", held_out), tables()
    result = solve(spec(train, privacy, test=pattern), tmp_path / "out.h5")
    exact = [roc_auc_score(x.ill == "yes", result.predict(x)) for x in held_out.values()]
    assert result.model["site_test_auc"] == pytest.approx(exact)
    assert result.data["rows"].tolist() == [200] * 3

    by_name = {site: Path(pattern).with_stem(site) for site in reversed(SITES)}
    one_table = pd.concat([rows.assign(site=site) for site, rows in train.items()])
    for keys in (
        {"train": train, "test": by_name},
        {"train": train, "test": list(held_out.values())},
        {"train": one_table, "site": "site", "test": pattern},
    ):
        same = solve(spec(privacy=privacy, **keys))
        assert same.model["site_test_auc"] == pytest.approx(exact)
    with refused("key-conflict", "data.test", "west"):
        solve(spec(train, privacy, test={"east": by_name["east"]}))
    saved(tmp_path / "test", {"west": table(80, 1)})
    with refused("resume-changed", "test"):
        solve(spec(train, privacy, test=pattern), tmp_path / "out.h5", resume=True)


def test_agents_that_share_a_table_count_as_sites():
    document = spec(table(300), partition="sorted") | {"network": {"agents": 4}}
    with Notes() as notes:
        result = solve(document)
    assert "privacy-shared" in notes.warnings
    counts = np.array([result.data["positives"], result.data["rows"] - result.data["positives"]])
    assert ((counts == 0) | (counts >= 5)).all()
    assert not [key for key in result.data if key.endswith("_rows")]
