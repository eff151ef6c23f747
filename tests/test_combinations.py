"""Features in combination: each pairing gives a useful answer, or is refused naming both parts."""

import csv
from functools import cache

import numpy as np
import pandas as pd
import pytest
from networks import CONDITIONS
from studies import invoke, write_spec
from support import QUIET, ROOT, assert_same_run, refused, solve

from mpi_minimax import LocalProblem, Strategy, load
from mpi_minimax._core.plugins import holding

CLIPPED = f"{ROOT}/examples/clipped.py:Clipped"
AGENTS, DIM_X = 5, 3
CENTRE = np.array([0.9, -0.6, 0.1, 0.7, 0.5])  # of all rows
L1 = {"kind": "l1", "weight": 0.3}
RANGES = {"a": {"low": -4, "high": 4}}
SOLUTIONS = {
    "box": ({"kind": "box", "low": -0.5, "high": 0.5}, [0.5, -0.5, 0.1]),
    "ball": ({"kind": "ball", "radius": 0.5}, 0.5 * CENTRE[:3] / np.linalg.norm(CENTRE[:3])),
    "simplex": ("simplex", [0.9, 0, 0.1]),
    "l1": (L1, [0.6, -0.3, 0]),
}


@pytest.fixture(autouse=True)
def let_go():
    with holding():
        yield


def pulls(agent):
    """J = ½‖x − c‖² − ½‖y − c′‖² and a constant, so the solution is the proximal map of CENTRE."""
    rows = agent.shared_rng.normal(size=(agent.count, 4, len(CENTRE)))
    rows = (rows - rows.mean(axis=(0, 1)) + CENTRE)[agent.index]

    def gradient(x, y, batch):
        own = rows[batch].mean(axis=0)
        return x - own[:DIM_X], own[DIM_X:] - y

    return LocalProblem(x0=np.zeros(DIM_X), y0=np.zeros(2), rows=4, gradient=gradient)


def pulled(algorithm, network=(), rounds=150, **problem):
    return {
        "rounds": rounds,
        "problem": {"kind": "custom", "factory": pulls, **problem},
        "network": {"agents": AGENTS, **dict(network)},
        "algorithm": {"estimator": "sgd", "batch": "full", **algorithm},
        "output": QUIET,
    }


def codes(result):
    return {note.code for note in result.notes}


def assert_resumes(spec, folder):
    spec = spec | {"rounds": 6}  # too few for a trial
    solve(spec | {"rounds": 3}, folder / "run.h5")
    assert_same_run(solve(spec, folder / "run.h5", resume=True), solve(spec))


# float32, a user's strategy and constraints


class Told(Strategy):
    """`Clipped`, but the proximal map is told the step that was taken."""

    state = ("tracker", "last_g")
    keeps_sum = ("tracker",)

    def round(self, s, run):
        g = run.gradient(s.z)
        s.tracker, s.last_g = run.mix(tracker=s.tracker + g - s.last_g), g
        step = run.step * 0.2 / np.maximum(0.2, run.norm(s.tracker))
        s.z = run.project(run.mix(z=s.z + step * s.tracker), step)


class Plain(Strategy):
    """Linear, though it does not say so."""

    state = ("tracker", "last_g")

    def round(self, s, run):
        g = run.gradient(s.z)
        s.tracker, s.last_g = run.mix(tracker=s.tracker + g - s.last_g), g
        s.z = run.project(run.mix(z=s.z + run.step * s.tracker))


@pytest.mark.parametrize("name", SOLUTIONS)
def test_a_users_rule_in_float32_finds_the_constrained_solution(name):
    constraint, x = SOLUTIONS[name]
    spec = pulled({"strategy": Told, "step": 0.3}, constraint_x=constraint)
    result = solve(spec | {"precision": "float32"})
    assert result.solution.x.dtype == np.float32 and not codes(result)
    np.testing.assert_allclose(result.solution.x, x, atol=1e-4)
    np.testing.assert_allclose(result.solution.y, CENTRE[DIM_X:], atol=1e-4)


@pytest.mark.parametrize("precision", ["float32", "float64"])
def test_a_rule_that_hides_its_steps_from_an_l1_term_is_warned_of(precision):
    def solved(constraint, **keys):
        spec = pulled({"step": 0.3, **keys}, constraint_x=constraint, rounds=100)
        return solve(spec | {"precision": precision})

    clipped = {"strategy": CLIPPED, "strategy_options": {"limit": 0.2}}
    wrong = solved(L1, **clipped)
    assert np.abs(wrong.solution.x - SOLUTIONS["l1"][1]).max() > 0.1
    assert codes(wrong) == {"rule-misweighted", "run-stalled"}
    assert not codes(solved("simplex", **clipped)) and not codes(solved(L1, strategy=Plain))


def test_compare_tunes_a_users_rule_in_float32_under_a_constraint(tmp_path):
    spec = pulled({}, factory=f"{__file__}:pulls", constraint_x="simplex")
    words = ["compare", write_spec(tmp_path, spec | {"precision": "float32", "algorithm": None})]
    words += ["--budget", "rounds=30", "--seeds", 1, "--tuning-seeds", 1, "--jobs", 1]
    ours = f"{{estimator: sgd, batch: full, strategy: '{CLIPPED}', step: [0.003, 0.3]}}"
    invoke(*words, "--method", ours, "-o", tmp_path / "out")
    with (tmp_path / "out" / "table.csv").open() as file:
        assert [row["step"] for row in csv.DictReader(file)] == ["0.3"]
    runs = [load(path) for path in (tmp_path / "out").glob("*/*seed=*.h5")]
    assert {run.spec["precision"] for run in runs} == {"float32"}
    best = min(runs, key=lambda run: run.final["stationarity"])
    np.testing.assert_allclose(best.solution.x, SOLUTIONS["simplex"][1], atol=0.01)


# A user's problem, schedules, local steps and directed graphs


@pytest.mark.halved
@pytest.mark.parametrize(
    ("strategy", "schedule", "lags"),
    [
        ("atc-gt", "cosine", True),
        ("damped-gt", {"kind": "steps", "at": [30], "factor": 0.5}, False),
        ("adaptive-gt", {"kind": "power", "offset": 50}, False),
        (CLIPPED, "cosine", False),
    ],
    ids=["lagging", "steps", "adaptive", "own"],
)
def test_a_schedule_with_local_steps_on_a_directed_graph(strategy, schedule, lags, tmp_path):
    algorithm = {"strategy": strategy, "schedule": schedule, "local_steps": 2}
    algorithm |= {"step": 0.1} if strategy == CLIPPED else {}
    constraint, x = SOLUTIONS["box"]
    spec = pulled(algorithm, CONDITIONS["directed"], constraint_x=constraint)
    result = solve(spec)
    error = np.abs(np.r_[result.solution.x - x, result.solution.y - CENTRE[DIM_X:]]).max()
    assert error < 0.1 and (error > 0.01) == ("schedule-lags" in codes(result)) == lags
    spec["algorithm"] |= {"schedule": result.spec["algorithm"]["schedule"]}
    assert_resumes(spec, tmp_path)


def test_a_correction_lags_behind_a_schedule_where_a_tracker_does_not():
    spec = {"problem": {"kind": "quadratic", "samples": 2, "condition": 2}, "output": QUIET}
    for strategy, lags in (("ed", True), ("atc-gt", False)):
        algorithm = pulled({"strategy": strategy, "schedule": "cosine"})["algorithm"]
        result = solve(spec | {"rounds": 200, "network": {"agents": 6}, "algorithm": algorithm})
        assert (result.final["distance"] > 1e-6) == ("schedule-lags" in codes(result)) == lags


@pytest.mark.parametrize(
    ("algorithm", "network", "named"),
    [
        ({"strategy": "ed", "local_steps": 2}, CONDITIONS["directed"], ["ed", "directed"]),
        ({"strategy": "extra", "local_steps": 2}, {}, ["extra", "algorithm.local_steps"]),
        ({"strategy": Plain, "step": 0.1}, CONDITIONS["message_loss"], ["Plain", "message_loss"]),
    ],
)
def test_what_would_stop_at_a_wrong_point_is_refused(algorithm, network, named):
    with refused("pairing-refused", *named):
        solve(pulled(algorithm, network))


# problem.model, compression, lossy links, privacy and resume


@cache
def rings():
    """Classes by the distance from a point, which no linear score tells apart."""
    points = np.random.default_rng(0).normal(size=(600, 2))
    return pd.DataFrame(points, columns=["a", "b"]).assign(near=1 * (np.hypot(*points.T) < 1.1))


def modelled(kind="auc", network=(), **keys):
    pytest.importorskip("torch")
    return {
        "rounds": 50,
        "problem": {"kind": kind, "model": {"hidden": [16]}},
        "data": {"train": rings(), "label": "near"},
        "network": {"agents": 4, **dict(network)},
        "algorithm": {"step": 0.03},  # the default is for more rounds
        "output": QUIET,
        **keys,
    }


@pytest.mark.parametrize(
    ("kind", "network", "keys"),
    [
        ("auc", "quantize", {"privacy": "sums", "precision": "float32"}),
        ("dro", "message_loss", {"privacy": "sums"}),
        pytest.param("dro", "top-k", {}, marks=pytest.mark.full),
        pytest.param("auc", "link_loss", {}, marks=pytest.mark.full),
        pytest.param("dro", "directed", {"precision": "float32"}, marks=pytest.mark.full),
    ],
)
def test_a_model_learns_and_resumes_on_imperfect_links(kind, network, keys, tmp_path):
    spec = modelled(kind, CONDITIONS[network], **keys)
    result = solve(spec)
    assert result.final["test_auc"] > 0.9
    assert ("gradients-sent" in codes(result)) == ("privacy" in keys)
    assert_resumes(spec, tmp_path)


@pytest.mark.parametrize(
    ("keys", "code", "named"),
    [
        (
            {"network": CONDITIONS["top-k"] | CONDITIONS["link_loss"]},
            "pairing-refused",
            ["network.compression", "network.link_loss"],
        ),
        ({"privacy": "sums", "algorithm": {"batch": 8}}, "privacy-refused", ["privacy", "batch"]),
        (
            {"privacy": {"kind": "differential", "epsilon": 1, "delta": 1e-5, "columns": RANGES}},
            "privacy-refused",
            ["differential", "linear auc"],
        ),
    ],
)
def test_what_a_model_cannot_go_with_is_refused(keys, code, named):
    with refused(code, *named):
        solve(modelled(**keys))


def test_a_module_gets_the_same_dense_rows_whether_or_not_its_factory_reads_them():
    torch = pytest.importorskip("torch")
    import mpi_minimax.torch

    rows = np.random.default_rng(0).normal(size=(1000, 200))

    def solved(read):
        def make(agent):
            read(agent)
            return mpi_minimax.torch.auc(agent, lambda: torch.nn.Linear(200, 1))

        data = {"train": (rows, rows[:, 0] > 0), "prepare": False}
        algorithm = {"strategy": "gossip", "step": 0.1, "batch": 8}
        return solve(pulled(algorithm, {"agents": 2}, 5, factory=make) | {"data": data})

    def double(agent):
        agent.features.data *= 2

    unread = solved(lambda agent: None)
    assert_same_run(unread, solved(lambda agent: agent.features.toarray()))
    assert not np.array_equal(unread.solution.x, solved(double).solution.x)
