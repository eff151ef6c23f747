"""The `report` page: its numbers against scikit-learn's, what it lacks, and users' text in it."""

import base64
import re
import shutil
import tarfile
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from raw_tables import clinic, saved, spec_of
from scipy.stats import binomtest
from sklearn.metrics import precision_score, recall_score, roc_auc_score, roc_curve
from studies import GAME, assert_refused, invoke
from support import ROOT, first_only, solve

from mpi_minimax._studies.bands import Bands
from mpi_minimax._studies.intervals import auc_interval

FIXTURES = ROOT / "tests/fixtures"
ALWAYS = {"brief", "warnings", "convergence", "cost"}
OF_SCORES = {"quality", "thresholds", "sites", "coefficients", "columns", "privacy"}


class Page(HTMLParser):
    """The report of a result: each section's text and table rows, and all tags and attributes."""

    def __init__(self, result):
        super().__init__()
        self.text, self.rows, self.tags, self.attributes = {}, {}, set(), []
        self._section, self._in_cell = None, False
        self.path = result.with_name("page.html")
        invoke("report", result, "-o", self.path)
        self.feed(self.path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes += attributes
        if tag == "section":
            self._section = dict(attributes)["id"]
            self.text[self._section], self.rows[self._section] = "", []
        elif tag == "tr":
            self.rows[self._section].append([])
        elif tag in ("td", "th"):
            self.rows[self._section][-1].append("")
            self._in_cell = True

    def handle_endtag(self, tag):
        self._in_cell &= tag not in ("td", "th")
        if tag == "section":
            self._section = None

    def handle_data(self, text):
        if self._section:
            self.text[self._section] += text
        if self._in_cell:
            self.rows[self._section][-1][-1] += text

    def table(self, section):
        header, *rows = self.rows[section]
        rows = [row for row in rows if row != header]
        return pd.DataFrame(rows, columns=header).set_index(header[0])

    def values(self, attribute):
        return [value for name, value in self.attributes if name == attribute]


def numbers(text):
    return [float(x) for x in re.findall(r"[-+]?\d[\d.]*(?:e[-+]\d+)?", text.replace(",", ""))]


@pytest.fixture(scope="module", params=first_only(["sums", "none"]))
def study(request, tmp_path_factory):
    """A run on three sites whose data is then deleted, its page, and its rows with their scores."""
    folder = tmp_path_factory.mktemp("report")
    tables = [clinic(size, at).assign(home=f"s{at}") for at, size in enumerate([900, 700, 400])]
    rows = pd.concat(tables, ignore_index=True)
    spec = spec_of(saved(rows, folder / "all.csv"), None, site="home", label="ill", test=0.4)
    split = solve(spec | {"rounds": 1}).data  # which a private result does not hold
    result = solve(spec | {"privacy": request.param}, folder / "run.h5")
    (folder / "all.csv").unlink()
    scored = rows.join(result.predict_table(rows)[["score", "probability"]])
    return result, Page(result.path), *(scored.iloc[split[f"{x}_rows"]] for x in ("train", "test"))


def test_thresholds_and_the_roc_curve_are_scikit_learn_s(study):
    result, page, _, test = study
    table = page.table("thresholds")
    assert len(table) >= 8
    for threshold, row in table.iterrows():
        flagged = test.score >= float(threshold)
        expected = {
            "Rows flagged": flagged.mean(),
            "Sensitivity": recall_score(test.ill, flagged),
            "Specificity": recall_score(test.ill, flagged, pos_label=0),
            "Precision": precision_score(test.ill, flagged),
        }
        assert dict(row[list(expected)]) == {name: f"{x:.1%}" for name, x in expected.items()}
        risk = numbers(row["Risk at least"])[0] / 100
        assert (
            test.probability[~flagged].max() - 5e-4 < risk < test.probability[flagged].min() + 5e-4
        )

    from matplotlib.figure import Figure

    Bands.of(result.model).draw_roc(axes := Figure().subplots())
    exact = np.round(roc_curve(test.ill, test.score, drop_intermediate=False)[:2], 12).T
    drawn = np.round(axes.lines[0].get_xydata(), 12)
    assert len(drawn) > 20 and set(map(tuple, drawn)) <= set(map(tuple, exact))
    shown = numbers(page.text["brief"])[0]
    error = result.model["test_auc_bound"] + 5e-4
    assert shown == pytest.approx(roc_auc_score(test.ill, test.score), abs=error)


def test_calibration_is_that_of_the_rows_in_each_group(study):
    result, page, _, test = study
    groups = Bands.of(result.model).groups()
    assert len(groups) == 10 and sum(group.rows for group in groups) == len(test)
    ordered, first = test.sort_values("score"), 0
    for rows, predicted, observed in groups:
        own, first = ordered[first : first + rows], first + rows
        wilson = binomtest(own.ill.sum(), rows).proportion_ci(method="wilson")
        assert observed == pytest.approx((own.ill.mean(), *wilson), abs=1e-6)
        assert predicted == pytest.approx(own.probability.mean(), abs=0.01)
        assert f"{rows} rows: {predicted:.1%} against {own.ill.mean():.1%}" in str(
            page.values("alt")
        )


def test_sites_coefficients_and_columns_are_those_of_the_rows(study):
    result, page, train, test = study
    sites, columns = page.table("sites"), page.table("columns")
    for site, own in test.groupby("home"):
        _, low, high = auc_interval(own.score.to_numpy(), 2.0 * own.ill.to_numpy() - 1)
        expected = roc_auc_score(own.ill, own.score), low, high
        assert numbers(" ".join(sites.loc[site, "AUC":])) == pytest.approx(expected, abs=5.1e-4)
        assert sites.loc[site, "Test rows":"Positive"].tolist() == [
            f"{len(own)}",
            f"{own.ill.sum()}",
        ]
    for heading, own in [("All rows", train), ("At s1", train[train.home == "s1"])]:
        expected = own.dose.mean(), own.dose.std(ddof=0), round(100 * own.dose.isna().mean())
        assert numbers(columns[heading]["dose"]) == pytest.approx(expected, rel=1e-3)
        assert columns[heading]["ward=west"] == f"{(own.ward == 'west').mean():.1%}"

    weights = page.table("coefficients")
    assert dict(weights.Weight.astype(float)) == pytest.approx(dict(result.coefficients), rel=1e-3)
    step = float(weights.Step["pressure"])
    assert step == pytest.approx(2 * train.pressure.std(), rel=0.01)
    pair = pd.concat([test[:1], test[:1].assign(pressure=test.pressure[:1] + step)])
    before, after = (p / (1 - p) for p in result.predict_table(pair).probability)
    assert numbers(weights["Odds, per step"]["pressure"]) == pytest.approx([after / before], 0.01)


def test_the_page_says_what_was_promised_and_sent(study):
    result, page, *_ = study
    assert set(page.text) >= ALWAYS | OF_SCORES
    lines = [line for note in result.notes for line in note.text.splitlines()]
    assert lines and all(line in page.text["warnings"] + page.text["notes"] for line in lines)
    if result.spec["privacy"]["kind"] == "none":
        assert "sent" not in page.text and "privacy: sums" in page.text["privacy"]
        return
    [shared] = [note.text for note in result.notes if note.code == "privacy-shared"]
    assert shared in page.text["privacy"]
    assert 5 in numbers(page.text["privacy"]) and "absent" not in page.text
    assert all(text in page.text["sent"] for text in (*result.sent.what, *result.sent.description))


def test_users_text_stays_text_and_nothing_is_loaded(tmp_path):
    nasty = ["<script>alert(1)</script>", '"><img src=x onerror=y>', "{{ 7*7 }} $\\frac$ &lt;"]
    rows = clinic(400).assign(home=np.resize([*nasty, "a\u202eb"], 400))
    rows = rows.rename(columns={"pressure": nasty[0], "ill": nasty[1]})
    rows["ward"] = rows.ward.replace("west", nasty[2])
    spec = spec_of(saved(rows, tmp_path / "all.csv"), None, site="home", label=nasty[1])
    page = Page(solve(spec, tmp_path / "<b>.h5").path)
    assert set(page.table("sites").index) == {*nasty, "a\\u202eb"}
    assert {nasty[0], f"ward={nasty[2]}"} <= set(page.table("coefficients").index)
    assert not page.tags & {"script", "link", "iframe", "a"} and not page.values("onerror")
    assert "<b>.h5" not in page.path.read_text() and len(page.values("src")) == 6
    for source in page.values("src"):
        figure = base64.b64decode(source.removeprefix("data:image/svg+xml;base64,"), validate=True)
        assert ElementTree.fromstring(figure).tag.endswith("svg")


@pytest.mark.full
def test_long_tables_show_their_most_telling_rows_and_fold_the_rest(tmp_path):
    random = np.random.default_rng(0)
    rows = pd.DataFrame(random.normal(size=(4000, 60))).add_prefix("x")
    rows = rows.assign(home=np.arange(4000) % 50, label=rows.x37 + random.normal(size=4000) > 0)
    spec = spec_of(saved(rows, tmp_path / "all.csv"), None, site="home", prepare=True)
    result = solve(spec, tmp_path / "run.h5")
    page = Page(result.path)
    assert page.path.read_text().count("<details>") == 3
    sites, weights = page.table("sites"), page.table("coefficients")
    assert (len(sites), len(weights), weights.index[0]) == (50, 60, "x37")
    assert sites.index[0] == result.data["sites"][result.model["site_test_auc"].argmin()]
    assert page.table("columns").shape == (60, 3)


@pytest.mark.halved
@pytest.mark.parametrize("kind", ["game", "diverged", "regression"])
def test_any_other_result_shows_its_run_and_says_what_is_absent(kind, tmp_path):
    table = saved(clinic(), tmp_path / "rows.csv")
    spec, more = {
        "game": (GAME, set()),
        "diverged": (spec_of(table, 2, {"algorithm": {"step": 1e6}}, label="ill"), {"privacy"}),
        "regression": (
            spec_of(table, 2, {"problem": {"kind": "robust-regression"}}, label="pressure"),
            {"privacy", "coefficients"},
        ),
    }[kind]
    result = solve(spec, tmp_path / "run.h5")
    page = Page(result.path)
    assert set(page.text) - {"notes", "columns"} == ALWAYS | {"absent"} | more
    assert result.final["exchanges"] in numbers(page.text["cost"])
    assert (
        (result.status == "diverged") == ("diverged" in page.text["brief"]) == (kind == "diverged")
    )


def released():
    with tarfile.open(FIXTURES / "83dec6c/results.tar.xz") as archive:
        names = {name.partition(".")[0] for name in archive.getnames()}
    return ["sites-killed", "sites-files", *sorted(names - {"sites-killed", "sites-files"})]


@pytest.mark.parametrize("name", first_only(released()))
def test_a_released_result_has_a_page(name, tmp_path):
    with tarfile.open(FIXTURES / "83dec6c/results.tar.xz") as archive:
        own = [member for member in archive if member.name.startswith(f"{name}.")]
        archive.extractall(tmp_path, own, filter="data")
    page = Page(tmp_path / f"{name}.h5")
    assert set(page.text) >= ALWAYS | {"absent"} and "quality" not in page.text
    assert not re.search(r"\b(nan|inf)\b", " ".join(page.text.values()))


def test_the_page_is_named_after_the_result_and_never_replaces_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = shutil.copy(FIXTURES / "format-1/finished.h5", "old.h5")
    invoke("report", result)
    assert (tmp_path / "old.html").read_text().startswith("<!DOCTYPE html>")
    assert_refused(("report", result, "-o", "page.pdf"), "option-value", "page.pdf")
    assert_refused(("report", result, "-o", result), "option-value")
    assert_refused(("report", "absent.h5"), "file-missing", "absent.h5")
