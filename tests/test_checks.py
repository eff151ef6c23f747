"""The notes on columns and sites that would give a useless model without any error."""

import numpy as np
import pandas as pd
import pytest
from raw_tables import clinic, fitted, loaded, trained
from support import cli, codes_in, real_data

NORMAL = np.random.default_rng(0).normal(size=(200, 2))
CLINIC = clinic()
TABLES = {"s1": clinic(200, 1), "s2": clinic(120, 2), "s10": clinic(90, 3)}


def assert_notes(notes, expected):
    """`expected` is the code of the only warning and values that it names, or empty for none."""
    assert notes.warnings == expected[:1]
    assert not expected or notes.naming(*expected)


@pytest.mark.parametrize(
    ("columns", "keys", "expected"),
    [
        (NORMAL * [3000, 0.2], {}, ["column-scale", "'a'", "'b'"]),
        (NORMAL + np.array([0, 300]), {"scale": "max-abs"}, ["column-scale", "'b'"]),
        (NORMAL + 11, {}, ["column-scale", "'a', 'b'"]),
        (NORMAL * 1e-8, {}, ["column-scale", "'a', 'b'"]),
        (
            NORMAL * [0, 1] + np.arange(200)[:, None] * [1, 0],
            {"scale": "max-abs"},
            ["column-identifier", "'a'"],
        ),
        (NORMAL * [3000, 0.2], {"scale": "standard"}, []),
        (NORMAL * [3, 0.5] + 1, {}, []),
        (NORMAL * [1, 0] + 2, {}, []),
    ],
)
def test_columns_that_will_spoil_a_run_are_named(columns, keys, expected):
    table = pd.DataFrame(columns, columns=["a", "b"]).assign(label=np.arange(200) % 3 == 0)
    assert_notes(loaded(table, **keys)[1], expected and [*expected, "data.prepare: true"])
    assert_notes(loaded(table, prepare=True)[1], [])


def test_the_summary_repeats_the_notes_on_columns_and_class_shares(tmp_path):
    sites = [(NORMAL * [3000, 1], NORMAL[:, 1] > 1), (NORMAL[:20] * [3000, 1], NORMAL[:20, 1] > -1)]
    given = set(loaded(sites)[1].warnings)
    assert given > {"column-scale"} and not given & set(loaded(sites, prepare=True)[1].warnings)
    assert given <= set(codes_in(cli("inspect", trained(tmp_path, sites).path).stdout))


@pytest.mark.parametrize("name", ["a9a", "w8a", pytest.param("ijcnn1", marks=pytest.mark.full)])
def test_the_papers_data_gets_no_note(name):
    real_data(name + ".bz2" * (name == "ijcnn1"))
    assert loaded(name, sections={"algorithm": {"step": 0.01}})[1].codes == []


def test_libsvm_files_that_count_from_different_bases_are_noted(tmp_path):
    (tmp_path / "a").write_text("1 0:1 1:2\n0 1:1\n")
    (tmp_path / "b").write_text("1 1:1 2:2\n0 2:1\n")
    zero, one = str(tmp_path / "a"), str(tmp_path / "b")
    assert loaded(zero, 1, test=one)[1].naming("index-base", one)
    assert loaded([zero, one], test=0)[1].naming("index-base", "site b")
    assert "index-base" not in loaded(zero, 1, test=one, index_base=0)[1].codes


def test_slow_progress_on_tiny_features_is_not_called_unstable():
    sections = {"rounds": 2000, "problem": {"kind": "robust-regression"}}
    rows = NORMAL * 1e-8, NORMAL @ [1, 2] + 1
    untried = fitted(rows, sections=sections | {"rounds": 0}).spec["algorithm"]
    result = fitted(rows, sections=sections | {"algorithm": untried})
    first, last = result.metrics.stationarity
    codes = [note.code for note in result.notes]
    assert last > 100 * first and "run-unstable" not in codes and "column-scale" in codes


@pytest.mark.parametrize(
    ("extra", "expected"),
    [
        (CLINIC.ill.rank(method="first") * 7, ["label-leak", "'extra'"]),
        (CLINIC.ill * 2 + np.arange(300) % 2, ["label-leak", "'extra'", "data.drop"]),
        (np.array(list("acbd"))[CLINIC.ill * 2 + np.arange(300) % 2], ["label-leak", "'extra'"]),
        (CLINIC.seen.where(CLINIC.ill == 1), ["label-leak", "'extra'", "empty"]),
        (CLINIC.ward.where(CLINIC.ill == 1), ["label-leak", "'extra'", "empty"]),
        (CLINIC.dose.fillna(-999), ["gap-code", "-999 in 'extra'"]),
        (np.resize([*range(20, 70), -999, 999], 300), ["gap-code", "-999, 999 in 'extra'"]),
        (np.resize([*range(20, 70), -1], 300), ["gap-code", "-1 in 'extra'"]),
        (np.resize([*range(40, 90), 0], 300), ["gap-code", " 0 in 'extra'"]),
        (np.resize([0, 1, 0, 1, 9], 300), ["gap-code", " 9 in 'extra'"]),
        ([9999, 9999, *np.arange(298) % 30], ["gap-code", "like 999 in 'extra'"]),
        (np.resize([0, 0, 0, 5, 6], 300), []),
        (np.resize([0] * 50 + [*range(5, 100)], 300), []),
        (np.resize([-1, 0, 1, 2], 300), []),
        (np.resize([-1, *np.linspace(-0.3, 1, 30)], 300), []),
        (np.resize([*range(7), 9], 300), []),
        (np.arange(300) % 100, []),
        ([f"c{at % 60}" for at in range(300)], []),
    ],
)
def test_a_leak_or_a_code_for_gaps_is_noted(extra, expected):
    assert_notes(loaded(CLINIC.assign(extra=extra), label="ill")[1], expected)


def test_numbers_that_are_used_as_written_get_those_notes_too():
    table = pd.DataFrame({"dose": CLINIC.dose.fillna(-9), "copy": CLINIC.ill, "ill": CLINIC.ill})
    data, notes = loaded(table)
    assert not data.prepared
    assert notes.naming("gap-code", "-9 in 'dose'") and notes.naming("label-leak", "'copy'")


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda x: x.assign(pressure=x.pressure / 10), ["site-unlike", "'pressure'"]),
        (lambda x: x.assign(pressure=x.pressure * 2.2), ["site-unlike", "'pressure'"]),
        (lambda x: x.assign(ward=x.ward.str[0]), ["site-unlike", "'ward'", "'e', 'n', 'w'"]),
        (lambda x: x.assign(dose=x.dose * 10), ["site-unlike", "'dose'"]),
        (lambda x: x.assign(dose=x.dose / 10), ["site-unlike", "'dose'"]),
        (lambda x: x.assign(smoker=1 + (x.smoker == "No")), ["site-unlike", "'smoker'", "1, 2"]),
        (lambda x: x.assign(dose=None), ["site-unlike", "'dose'"]),
        (lambda x: x.assign(ward=None), ["site-unlike", "'ward'"]),
        (lambda x: x.assign(ill=x.ill + 1), ["site-unlike", "1, 2 at site s2", "0, 1 at site s1"]),
        (lambda x: x.assign(ill=x.ill * 2), ["site-unlike", "0, 2 at site s2"]),
        (lambda x: x.assign(dose=x.dose.fillna(-9)), ["gap-code", "-9 in 'dose'"]),
        (lambda x: x.assign(pressure=0), ["gap-code", "0 in 'pressure'"]),
        (lambda x: x.assign(dose=x.ill / 1000), ["label-leak", "'dose'"]),
        (lambda x: TABLES["s1"], ["site-duplicate", "site s1"]),
        (lambda x: x.assign(ward=x.ward.replace("east", "annex")), []),
        (lambda x: x.assign(smoker="No"), []),
    ],
)
def test_a_site_that_means_something_else_is_noted(change, expected):
    notes = loaded(TABLES | {"s2": change(TABLES["s2"])}, None, positive=1)[1]
    assert_notes(notes, expected and [*expected, "site s2"])


def test_zeros_that_stand_for_gaps_are_noted_at_each_site_that_has_them():
    random = np.random.default_rng(0)
    sites = {
        name: pd.DataFrame(
            {
                "lipid": random.normal(240, 40, 100).round() * (np.arange(100) >= zeros),
                "ill": random.integers(2, size=100),
            }
        )
        for name, zeros in {"east": 0, "north": 0, "south": 100, "west": 25}.items()
    }
    notes = loaded(sites, None, prepare=True)[1]
    assert_notes(notes, ["gap-code", "0 in 'lipid' (at site south, site west)"])


def test_sites_that_are_not_prepared_are_compared_too():
    sites = {name: table[["dose", "ill"]].dropna() for name, table in TABLES.items()}
    sites["s2"] = sites["s2"].assign(dose=sites["s2"].dose * 10)
    data, notes = loaded(sites, None)
    assert not data.prepared and notes.naming("site-unlike", "'dose'", "site s2")


@pytest.mark.parametrize(
    ("rows", "expected"), [(8, ["site-small", "site small (6 rows)", "24 rows"]), (200, [])]
)
def test_sites_too_small_to_count_alike_are_noted(rows, expected):
    sites = {"big": clinic(400, 1), "small": clinic(rows, 2)}
    assert_notes(loaded(sites, None, label="ill")[1], expected)


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda y: y.mask(y.index < 10, -999), ["gap-code", "-999 in 'stay'", "site s2"]),
        (lambda y: y / 1000, ["site-unlike", "'stay'", "site s2"]),
        (lambda y: y, []),
    ],
)
def test_real_targets_are_checked_like_a_column(change, expected):
    sites = {name: x.assign(stay=5 + np.sin(np.arange(len(x)))) for name, x in TABLES.items()}
    sites["s2"] = sites["s2"].assign(stay=change(sites["s2"].stay))
    robust = {"problem": {"kind": "robust-regression"}}
    assert_notes(loaded(sites, None, robust, label="stay")[1], expected)
