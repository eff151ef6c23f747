"""What every registered estimator and strategy must do together."""

import numpy as np
import pytest
from support import (
    COVERING,
    PAIRINGS,
    QUIET,
    assert_same_run,
    first_only,
    plan_of,
    refused,
    solve,
    write_rows,
)

from mpi_minimax._methods.algorithm import RECIPES, STRATEGIES, Algorithm
from mpi_minimax._methods.estimators import ESTIMATORS
from mpi_minimax._run.solver import Solver

EXACT = {"zerosarah", "page", "loopless-sarah", "partial-page", "spider"}


def stationarity(document, rounds, last=1):
    """At the start, and as a mean over the last few hundreds of rounds."""
    plan = plan_of(document)
    solver, points = Solver(plan), [plan.problem.start]
    for end in range(rounds - 100 * (last - 1), rounds + 1, 100):
        assert solver.advance(end, (), None) is None, f"diverged: {document}"
        points.append(solver.z.mean(axis=0))
    values = plan.problem.measure(np.array(points), plan.algorithm.steps)["stationarity"]
    return values[0], values[1:].mean()


def quadratic(estimator, strategy, **keys):
    return {
        "problem": {"kind": "quadratic", "dim_x": 4, "dim_y": 3, "samples": 100},
        "network": {"agents": 6},
        "algorithm": {"estimator": estimator, "strategy": strategy, **keys},
    }


@pytest.mark.parametrize(("estimator", "strategy"), PAIRINGS)
def test_on_minibatches_of_differing_agents(estimator, strategy, request):
    if not (STRATEGIES[strategy].linear or request.config.getoption("--full")):
        pytest.skip("thousands of uncompiled rounds need --full")
    document = quadratic(estimator, strategy)
    assert plan_of(document).spec.algorithm.estimator.batch <= 10
    first, floor = stationarity(document, 8000, last=30)
    if "gossip" in strategy:
        # Its bias goes with the step, and adaptive steps shrink.
        assert (1e-6 if strategy == "gossip" else 1e-8) < floor < first / 10
    elif estimator in EXACT:
        assert floor < 1e-16
    else:
        assert 1e-8 < floor < first / 100


@pytest.mark.parametrize(
    ("estimator", "key", "values", "strategy"),
    [("storm", "beta", (0.5, 0.005), "atc-gt"), ("sgd", "step", (0.1, 0.01), "ed")],
)
@pytest.mark.full
def test_the_noise_floor_falls(estimator, key, values, strategy):
    high, low = (
        stationarity(quadratic(estimator, strategy, **{key: value}), 16_000, last=80)[1]
        for value in values
    )
    assert low < high / 3


def test_the_bias_of_gossip_comes_from_differing_agents():
    document = quadratic("page", "gossip", step=0.1)
    assert stationarity(document, 4000)[1] > 1e-5
    document["problem"]["heterogeneity"] = 0
    assert stationarity(document, 4000)[1] < 1e-16


@pytest.mark.parametrize("topology", first_only(["ring", "star", "complete"]))
@pytest.mark.parametrize(
    "name",
    first_only(
        ["auc", "pl-game", "robust-regression", "quadratic", "quadratic stream", "pl-game stream"],
        2,
    ),
)
def test_nothing_diverges_under_auto(tmp_path, name, topology):
    kind, *stream = name.split()
    document = {"problem": {"kind": kind}, "network": {"agents": 10, "topology": topology}}
    if kind in ("auc", "robust-regression"):
        write_rows(tmp_path / "rows", rows=600)
        document["data"] = {"train": str(tmp_path / "rows"), "partition": "sorted"}
    elif kind == "quadratic":
        document["problem"] |= {"dim_x": 3, "dim_y": 2}
    if stream:
        document["problem"]["samples"] = "stream"
    for estimator, strategy in COVERING:
        if not (stream and estimator == "zerosarah"):
            document["algorithm"] = {"estimator": estimator, "strategy": strategy}
            first, last = stationarity(document, 600)
            assert last < first, (estimator, strategy)


@pytest.mark.parametrize(
    ("samples", "method", "reach"), [(64, "dama", 1e-12), ("stream", "dm-hsgd", 0.02)]
)
def test_the_pl_game_converges(samples, method, reach):
    problem = {"kind": "pl-game", "samples": samples, "dim": 2}
    spec = {"problem": problem, "network": {"agents": 8}, "algorithm": {"method": method}}
    assert solve(spec | {"output": QUIET}).final["distance"] < reach


@pytest.mark.halved
@pytest.mark.parametrize(("estimator", "strategy"), PAIRINGS)
def test_a_resumed_run_is_the_same_run(tmp_path, estimator, strategy):
    spec = quadratic(estimator, strategy) | {"rounds": 40, "output": {"metrics_every": 5}}
    if estimator != "zerosarah":
        spec["problem"]["samples"] = "stream"
    solve(spec, tmp_path / "broken.h5", {"rounds": 17})
    resumed = solve(spec, tmp_path / "broken.h5", resume=True)
    assert_same_run(resumed, solve(spec))


def test_a_table_of_gradients_is_refused_on_a_stream():
    with refused("pairing-refused", "zerosarah", "quadratic"):
        plan_of(quadratic("zerosarah", "ed"), **{"problem.samples": "stream"})


def test_exchanges_and_vectors_a_round():
    sent = {name: plan_of(quadratic("sgd", name)).traffic for name in STRATEGIES}
    found = {name: (traffic.exchanges, traffic.numbers) for name, traffic in sent.items()}
    assert found == {
        "ed": (1, 7),
        "extra": (1, 7),
        "atc-gt": (2, 14),
        "semi-atc-gt": (1, 14),
        "non-atc-gt": (1, 14),
        "damped-gt": (1, 14),
        "project-gt": (2, 14),
        "extragradient": (4, 28),
        "gossip": (1, 7),
        "adaptive-gossip": (1, 9),
        "adaptive-gt": (2, 16),
        "adam-gossip": (1, 14),
    }


@pytest.mark.parametrize("name", [name for name, rule in STRATEGIES.items() if rule.linear])
@pytest.mark.parametrize("plain", [True, False], ids=["plain", "l1 and two mixes"])
def test_the_compiled_round_is_the_rule_as_written(name, plain):
    # Wider than one window, with the end of x inside the second.
    document = {
        "problem": {"kind": "pl-game", "dim": 2001, "samples": 4},
        "network": {"agents": 5, "topology": "star"},
        "algorithm": {"estimator": "sgd", "strategy": name, "step_x": 0.01, "step_y": 0.02},
    }
    if not plain:
        document["problem"]["constraint_y"] = {"kind": "l1", "weight": 2}
        document["algorithm"]["mixes"] = 2
    fused = plan_of(document)
    direct = plan_of(document, **{"algorithm.schedule": {"kind": "steps", "at": [99]}})
    assert fused.algorithm.is_fused and not direct.algorithm.is_fused
    solvers = Solver(fused), Solver(direct)
    for solver in solvers:
        solver.advance(5, (), None)
    np.testing.assert_allclose(solvers[0].z, solvers[1].z, rtol=0, atol=1e-13)
    assert solvers[0].costs | {"seconds": 0} == solvers[1].costs | {"seconds": 0}


def test_no_two_parts_share_a_key():
    own = set(Algorithm.__struct_fields__)
    estimators, strategies = (
        {key for part in registry.values() for key in part.__struct_fields__}
        for registry in (ESTIMATORS, STRATEGIES)
    )
    assert len(own | estimators | strategies) == len(own) + len(estimators) + len(strategies)


@pytest.mark.parametrize("method", RECIPES)
def test_a_method_s_name_is_enough(method):
    spec = {"problem": {"kind": "quadratic"}, "network": {"agents": 5}, "output": QUIET}
    result = solve(spec | {"algorithm": {"method": method}})
    assert result.final["distance"] < result.metrics["distance"][0] / 2
    assert "auto" not in [
        value for key, value in result.spec["algorithm"].items() if key != "tuning"
    ]
