"""The field's methods: what each computes, where it arrives, and what it costs."""

import numpy as np
import pytest
from support import QUIET, Notes, assert_same_run, cli, parse, plan_of, refused, solve, write_rows

from methods import dense, game
from mpi_minimax._methods.algorithm import STRATEGIES
from mpi_minimax._run.solver import Solver
from mpi_minimax.testing import check_method

QUADRATIC = {"kind": "quadratic", "dim_x": 4, "dim_y": 3, "samples": 16, "condition": 4}
CONSTRAINTS = {
    "box": {"kind": "box", "low": -0.1, "high": 0.2},
    "ball": {"kind": "ball", "radius": 0.2},
    "simplex": {"kind": "simplex"},
    "l1": {"kind": "l1", "weight": 0.1},
}
EXACT = {name: {"strategy": name} for name in STRATEGIES if "gossip" not in name} | {
    "local ed": {"strategy": "ed", "local_steps": 4},
    "k-gt": {"strategy": "atc-gt", "local_steps": 4},
    "dream": {"method": "dream", "estimator": "partial-page", "participation": 0.5},
}


def worst_error(spec, solution, most):
    """Of any agent, once it is below 1e-8 or the rounds are spent."""
    plan = plan_of(spec)
    solver, solution = Solver(plan), plan.problem._solution if solution is None else solution
    while (error := np.abs(solver.z - solution).max()) > 1e-8 and solver.round < most:
        solver.advance(solver.round + 100, (), None)
    return error


@pytest.mark.parametrize("case", dense.CASES)
def test_a_method_is_its_dense_statement_across_a_resume(tmp_path, case):
    spec = dense.spec_of(case)
    if case != "cosine":  # whose horizon is the rounds that it starts with
        solve(spec, tmp_path / "run.h5", {"rounds": 5})
    dense.assert_equals_dense(solve(spec, tmp_path / "run.h5", resume=True), case)


@pytest.mark.parametrize(
    ("name", "constraint"),
    [
        pytest.param(name, constraint, marks=pytest.mark.full if (i + j) % 4 else ())
        for i, name in enumerate(EXACT)
        for j, constraint in enumerate(CONSTRAINTS)
    ],
)
def test_the_planted_solution_is_reached_under_a_constraint(name, constraint):
    sides = dict.fromkeys(("constraint_x", "constraint_y"), CONSTRAINTS[constraint])
    spec = {
        "problem": QUADRATIC | sides,
        "network": {"agents": 5},
        "algorithm": {"estimator": "page", **EXACT[name]},
    }
    problem = plan_of(spec).problem
    assert np.abs(problem._solution - problem.saddle).max() > 0.05
    assert worst_error(spec, None, 20_000) <= 1e-8


def bilinear(**algorithm):
    return {
        "problem": {"kind": "custom", "factory": f"{game.__file__}:bilinear"},
        "network": {"agents": 3, "topology": "line", "lazy": True},
        "algorithm": {"estimator": "sgd", "batch": "full", **algorithm},
        "output": QUIET,
    }


@pytest.mark.parametrize(
    "algorithm",
    [
        {"strategy": "ed", "optimistic": True},
        {"strategy": "atc-gt", "optimistic": True},
        {"strategy": "extragradient"},
        *(
            pytest.param({"strategy": name, "optimistic": True}, marks=pytest.mark.full)
            for name in ("extra", "semi-atc-gt", "non-atc-gt", "damped-gt", "project-gt")
        ),
    ],
    ids=str,
)
def test_looking_ahead_solves_a_bilinear_game(algorithm):
    assert worst_error(bilinear(**algorithm), np.repeat([1, -1], 3), 60_000) <= 1e-8


@pytest.mark.parametrize("step", ["auto", 0.01, 3])
def test_descent_ascent_is_told_why_it_fails_on_a_bilinear_game(step):
    result = solve(bilinear(strategy="ed", step=step) | {"rounds": 100})
    assert "method-circles" in [note.code for note in result.notes]


@pytest.mark.parametrize(("strategy", "noted"), [("extragradient", False), ("adaptive-gt", True)])
def test_only_a_method_that_looks_ahead_gets_no_such_note(strategy, noted):
    result = solve(bilinear(strategy=strategy) | {"rounds": 5})
    assert ("method-circles" in [note.code for note in result.notes]) == noted


@pytest.mark.parametrize(
    ("method", "keys"),
    [
        ("dream", {"exact": True}),
        ("d-adast", {}),
        *(
            pytest.param(*case, marks=pytest.mark.full)
            for case in [
                ("adaptive-gt", {"exact": True}),
                ("extragradient", {"exact": True}),
                ("ed", {"optimistic": True, "exact": True}),
                ("ed", {"local_steps": 3, "exact": True}),
                ("atc-gt", {"local_steps": 3, "exact": True}),
                ("gossip", {"local_steps": 3}),
            ]
        ),
    ],
    ids=str,
)
def test_a_method_passes_the_contract(method, keys):
    check_method(method, rounds=1200 if keys.get("exact") else 400, **keys)


@pytest.mark.parametrize(
    ("algorithm", "samples", "exchanges", "numbers"),
    [
        ({"strategy": "extragradient"}, 2, 4, 28),
        ({"strategy": "ed", "optimistic": True}, 1, 1, 7),
        ({"strategy": "ed", "local_steps": 5}, 5, 1, 7),
        ({"strategy": "atc-gt", "local_steps": 5}, 5, 1, 14),
        ({"strategy": "adaptive-gossip"}, 1, 1, 9),
        ({"strategy": "project-gt", "mixes": 3}, 1, 6, 42),
    ],
    ids=str,
)
def test_costs_are_counted_as_they_happen(algorithm, samples, exchanges, numbers):
    spec = {"rounds": 10, "problem": QUADRATIC, "network": {"agents": 5}}
    spec["algorithm"] = {"estimator": "sgd", "batch": 3, **algorithm}
    final = solve(spec).final
    assert final["samples"] == 10 * 3 * samples
    assert (final["exchanges"], final["bytes"]) == (10 * exchanges, 10 * 10 * 8 * numbers)


@pytest.mark.parametrize("groups", ["rows", "agents"])
def test_adaptive_steps_outlast_a_gradient_that_a_constraint_keeps_alive(tmp_path, groups):
    write_rows(tmp_path / "rows", rows=200)
    spec = {
        "rounds": 600,
        "problem": {"kind": "dro", "groups": groups},
        "data": {"train": str(tmp_path / "rows"), "partition": "sorted"},
        "network": {"agents": 4},
        "algorithm": {"estimator": "page", "strategy": "adaptive-gt"},
        "output": QUIET,
    }
    first, last = solve(spec).metrics["primal_stationarity"]
    assert last < 1e-5 * first


def test_a_variant_says_so_in_its_name(tmp_path):
    spec = {"rounds": 2, "problem": QUADRATIC, "network": {"agents": 3}}
    solve(spec | {"algorithm": {"method": "gt-sgda", "local_steps": 5}}, tmp_path / "a.h5")
    solve(spec | {"algorithm": {"method": "dama", "optimistic": True}}, tmp_path / "b.h5")
    said = cli("table", tmp_path).stdout
    assert "gt-sgda, 5 local steps" in said and "dama, optimistic" in said


@pytest.mark.parametrize("topology", ["torus", "grid"])
def test_dream_s_defaults_suit_a_w_with_negative_eigenvalues(topology):
    network = {"agents": 36, "topology": topology}
    spec = {"problem": QUADRATIC, "network": network, "algorithm": {"method": "dream"}}
    assert worst_error(spec, None, 3000) <= 1e-8


def test_an_agent_that_sits_out_takes_no_samples():
    keys = {"method": "dream", "batch": 2, "first_batch": 2, "refresh_probability": 1e-9}
    spec = {"rounds": 401, "problem": QUADRATIC, "network": {"agents": 5}, "output": QUIET}
    final = solve(spec | {"algorithm": keys | {"participation": 0.25}}).final
    assert final["samples"] == pytest.approx(2 + 400 * 4 * 0.25, rel=0.12)


def test_a_cosine_keeps_its_horizon_when_the_run_is_extended(tmp_path):
    spec = {"problem": QUADRATIC, "network": {"agents": 3}, "algorithm": {"schedule": "cosine"}}
    solve(spec | {"rounds": 10}, tmp_path / "run.h5")
    with Notes() as notes:
        longer = solve(spec | {"rounds": 15}, tmp_path / "run.h5", resume=True)
    assert notes.naming("schedule-ended", "round 10")
    overrides = {"rounds": 15, "algorithm.schedule": {"kind": "cosine", "rounds": 10}}
    assert_same_run(longer, solve(spec, overrides=overrides))


@pytest.mark.parametrize(
    ("algorithm", "code", "named"),
    [
        (
            {"method": "dama", "strategy": "extra", "local_steps": 2},
            "pairing-refused",
            "local_steps",
        ),
        (
            {"method": "dama", "strategy": "extragradient", "optimistic": True},
            "pairing-refused",
            "atc-gt",
        ),
        ({"mixing": "fastmix"}, "key-missing", "algorithm.mixes"),
        ({"schedule": {"exponent": 1}}, "key-missing", "schedule.kind"),
        ({"schedule": {"kind": "cosine", "exponent": 1}}, "key-conflict", "power"),
        ({"schedule": {"kind": "steps"}}, "key-conflict", "every"),
        ({"schedule": {"kind": "steps", "at": [5, 2]}}, "key-value", "schedule.at"),
        ({"strategy_options": {"eta": 1}}, "key-conflict", "strategy_options"),
        ({"local_steps": 10**6}, "key-value", "1,000"),
    ],
)
def test_what_cannot_work_is_refused(algorithm, code, named):
    with refused(code, named):
        parse({"problem": QUADRATIC, "network": {"agents": 3}, "algorithm": algorithm})
