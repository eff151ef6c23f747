"""What a run says of a held-out metric that has not settled."""

import numpy as np
import pytest
from scipy import sparse
from support import QUIET, first_only, solve, write_rows

from mpi_minimax._core.plugins import holding


@pytest.fixture(scope="module")
def rare_words(tmp_path_factory):
    """Each feature is in a few rows only, so it takes many passes to learn them all."""
    random, rows, width = np.random.default_rng(0), 6_000, 1_500
    columns = random.integers(width, size=10 * rows)
    cells = sparse.csr_matrix((np.ones(10 * rows), columns, 10 * np.arange(rows + 1)))
    labels = np.sign(cells @ random.normal(size=width) + random.normal(size=rows))
    path = tmp_path_factory.mktemp("rare") / "words.svm"
    with path.open("w") as file:
        for label, row in zip(labels, columns.reshape(rows, -1), strict=True):
            print(f"{label:g}", *(f"{at + 1}:1" for at in sorted(set(row))), file=file)
    return {"data": {"train": str(path)}, "network": {"agents": 2}, "algorithm": {"batch": 5}}


def improving(result):
    return [note.text for note in result.notes if note.code == "run-improving"]


@pytest.mark.parametrize("every", [0, 50])
def test_a_run_that_ends_while_its_auc_rises_says_so(rare_words, every):
    result = solve(rare_words | {"rounds": 400, "output": QUIET | {"metrics_every": every}})
    longer = solve(rare_words | {"rounds": 800, "output": QUIET})
    assert longer.final["test_auc"] > result.final["test_auc"] + 0.01
    (text,) = improving(result)
    assert f"{result.final['test_auc']:.4g}" in text
    assert len(result.metrics) == (9 if every else 2)


def test_the_note_is_the_same_after_a_resume_and_absent_once_a_target_is_met(rare_words, tmp_path):
    spec = rare_words | {"rounds": 400, "output": QUIET}
    solve(spec | {"rounds": 300}, tmp_path / "out.h5")
    assert improving(solve(spec, tmp_path / "out.h5", resume=True)) == improving(solve(spec)) != []
    target = {"metric": "test_auc", "above": solve(spec).final["test_auc"]}
    reached = solve(spec | {"rounds": 401, "stop_at": target})
    assert reached.rounds_done == 400 and not improving(reached)


def test_a_falling_error_counts_too_until_it_is_negligible():
    features = np.random.default_rng(0).normal(size=(300, 3))
    data = {"train": (features, features @ [0.2, -0.1, 0.1])}
    spec = {"data": data, "problem": {"kind": "robust-regression"}, "network": {"agents": 2}}
    with holding():
        assert improving(solve(spec | {"rounds": 200, "algorithm": {"step": 0.003}}))
        assert not improving(solve(spec | {"rounds": 200, "algorithm": {"step": 0.1}}))


@pytest.mark.parametrize("method", first_only(["gt-sgda", "dsgda", "dm-hsgd", "gossip-sgda"]))
def test_a_run_that_only_jitters_raises_no_alarm(method, tmp_path):
    write_rows(tmp_path / "rows")
    spec = {"data": {"train": str(tmp_path / "rows")}, "network": {"agents": 3}, "rounds": 600}
    spec |= {"algorithm": {"method": method, "batch": 2}, "output": QUIET}
    assert not [seed for seed in range(12) if improving(solve(spec | {"seed": seed}))]


def test_a_short_run_on_raw_columns_that_learnt_nothing_says_so():
    random = np.random.default_rng(0)
    rows, labels = random.normal(size=(4000, 3)), random.random(4000) < 0.5
    rows[:, 0] += 2 * labels
    rows[:, 1] = 1e4 * random.random(4000)
    for prepare in (False, True):
        spec = {"data": {"train": (rows, labels), "prepare": prepare}, "network": {"agents": 2}}
        with holding():
            result = solve(spec | {"rounds": 100})
        assert (result.final["test_auc"] > 0.85) == prepare
        assert ("auc-within-chance" in [note.code for note in result.notes]) != prepare
