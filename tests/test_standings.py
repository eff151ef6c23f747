"""The script behind docs/explanations/standings.md."""

import csv

import pytest
from studies import GAME, invoke, write_spec

from mpi_minimax._methods.algorithm import RECIPES
from mpi_minimax._studies.metrics import Budget


@pytest.fixture
def contests(monkeypatch, request):
    monkeypatch.syspath_prepend(request.config.rootpath)
    from standings import contests

    return contests


def test_the_page_has_every_recipe_and_a_figure_for_every_network(contests, request):
    docs = request.config.rootpath / "docs/explanations"
    page = (docs / "standings.md").read_text()
    assert [recipe for recipe in RECIPES if f"\n| {recipe} " not in page] == ["d-adam"]
    assert "but `d-adam`" in page
    assert page.count("<img") == len(contests.NETWORKS) == len(list(docs.glob("standings/*")))


@pytest.mark.full
@pytest.mark.parametrize("method", ["dama", "dream"])
def test_runs_in_memory_give_what_compare_gives(contests, method, tmp_path):
    from standings.in_memory import winner

    contest = contests.Contest("", "", GAME, Budget("samples", 4000, False), "distance", "distance")
    found = winner(contest, method)
    options = "--budget", contest.budget, "--metric", "distance", "-o", tmp_path, "--jobs", 1
    invoke("compare", write_spec(tmp_path, GAME), "--method", method, *options)
    [row] = csv.DictReader((tmp_path / "table.csv").read_text().splitlines())
    assert float(row.get("step") or row["step_x"]) == found.steps.x
    finals = [run.column("distance")[-1] for run in found.setting.runs]
    assert float(row["distance_mean"]) == pytest.approx(sum(finals) / len(finals), rel=1e-6)
