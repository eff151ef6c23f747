"""Gradients and metrics against independent statements of them."""

import numpy as np
import pytest
import reference
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import minimize_scalar
from scipy.stats import chisquare
from sklearn.datasets import dump_svmlight_file
from sklearn.metrics import roc_auc_score
from support import Notes, iterates, plan_of, solve, write_rows

from mpi_minimax._kernels.sampling import Batch, coin
from mpi_minimax._kernels.scoring import Auc
from mpi_minimax._methods.estimators import ESTIMATORS
from mpi_minimax._problems import PROBLEMS
from mpi_minimax._problems.games import PL_CONSTANT, PL_SMOOTHNESS
from mpi_minimax._problems.linear import LinearSpec
from mpi_minimax._problems.robust import RobustRegressionSpec

UNCONSTRAINED = ["auc", "robust-regression", "quadratic", "pl-game", "policy-evaluation"]
# The other estimators ask nothing more of a problem than these two do.
EVERY_ESTIMATOR = [
    pytest.param(name, marks=() if name in ("zerosarah", "page") else pytest.mark.full)
    for name in ESTIMATORS
]


def differences(function, point, nudge=1e-6):
    steps = nudge * np.eye(len(point))
    return np.array([function(point + step) - function(point - step) for step in steps]) / (
        2 * nudge
    )


def full_gradients(problem, z, size=None):
    points = np.tile(z, (problem.loss.agents, 1))
    estimate, out, batch = np.zeros_like(points), np.zeros_like(points), problem.batch(size)
    batch.draw(0)
    problem.loss.add_gradient(estimate, points, batch)
    problem.completion(out, estimate, points)()
    return out


def problem_of(tmp_path, kind, **keys):
    document = {"problem": {"kind": kind, **keys}, "network": {"agents": 3}}
    if kind in ("auc", "robust-regression"):
        write_rows(tmp_path / "rows", rows=700)
        document["data"] = {"train": str(tmp_path / "rows"), "partition": "dirichlet"}
    return plan_of(document, **{"algorithm.method": "dama"}).problem


@pytest.mark.parametrize("kind", UNCONSTRAINED)
def test_gradients_match_finite_differences_of_the_objective(tmp_path, kind):
    problem = problem_of(tmp_path, kind, **{"penalty": 0.2} if kind == "auc" else {})
    z = np.random.default_rng(0).normal(size=problem.dim)
    expected = differences(lambda z: problem.measure(z[None])["objective"][0], z)
    np.testing.assert_allclose(full_gradients(problem, z).mean(axis=0), expected, atol=1e-7)
    metrics = problem.measure(z[None])
    assert metrics["stationarity_x"] == pytest.approx(np.sum(expected[: problem.dim_x] ** 2))
    assert metrics["stationarity_y"] == pytest.approx(np.sum(expected[problem.dim_x :] ** 2))
    assert metrics["stationarity"] == pytest.approx(expected @ expected)


@pytest.mark.parametrize(
    ("kind", "keys"), [("auc", {"penalty": 0.2}), ("quadratic", {"dim_y": 1}), ("pl-game", {})]
)
def test_primal_metrics_match_a_numerical_maximum(tmp_path, kind, keys):
    problem = problem_of(tmp_path, kind, **keys)

    def primal(x):
        def negated(y):
            return -problem.measure(np.append(x, y)[None])["objective"][0]

        return -minimize_scalar(negated, tol=1e-12).fun

    z = np.random.default_rng(1).normal(size=problem.dim)
    metrics, slope = problem.measure(z[None]), differences(primal, z[:-1], 1e-4)
    assert metrics["primal_value"] == pytest.approx(primal(z[:-1]))
    assert metrics["primal_stationarity"] == pytest.approx(slope @ slope)


@pytest.mark.parametrize("kind", UNCONSTRAINED)
def test_a_point_s_metrics_do_not_depend_on_its_block(tmp_path, kind):
    problem = problem_of(tmp_path, kind)
    points = np.random.default_rng(2).normal(size=(19, problem.dim))
    together = problem.measure(points)
    for index in (0, 9, 18):
        for name, values in problem.measure(points[index : index + 1]).items():
            assert values[0] == together[name][index], name


@pytest.mark.parametrize("kind", ["auc", "robust-regression"])
def test_recorded_metrics_are_those_of_the_recorded_iterates(tmp_path, kind):
    features, labels = write_rows(tmp_path / "rows", rows=300)
    data = {"train": str(tmp_path / "rows"), "partition": "dirichlet", "validation": 0.2}
    spec = {"rounds": 30, "problem": {"kind": kind}, "data": data, "network": {"agents": 4}}
    result = solve(spec)
    shards, dx = reference.shards(result, features, labels), result.x.shape[2]
    assert len(set(result.data["rows"])) > 1
    p = np.mean(labels[result.data["train_rows"]] == 1)
    loss = reference.auc_loss(p, 0.001) if kind == "auc" else reference.robust_loss(1)
    for round in (0, 7, 30):
        z, row = iterates(result)[round], result.metrics.loc[round]
        x, y = np.split(z.mean(axis=0), [dx])
        means = [np.mean([loss(x, y, *pair) for pair in zip(*own, strict=True)]) for own in shards]
        assert row["objective"] == pytest.approx(np.mean(means), abs=1e-14)
        assert row["consensus_error"] == pytest.approx(z.var(axis=0).sum(), abs=1e-18)
        for name in ("test", "validation"):
            held = result.data[f"{name}_rows"]
            expected = roc_auc_score(labels[held], features[held] @ x[:6])
            assert row[f"{name}_auc"] == pytest.approx(expected, abs=1e-14)
    np.testing.assert_allclose(result.solution.x, result.x[-1].mean(axis=0), atol=1e-16)


@pytest.mark.parametrize("size", [1e-9, 1, 1e9])
def test_auc_s_metrics_from_moments_are_those_from_the_rows(tmp_path, monkeypatch, size):
    features, labels = write_rows(tmp_path / "rows", rows=300)
    dump_svmlight_file(size * features, labels, str(tmp_path / "rows"), zero_based=False)
    spec = {"data": {"train": str(tmp_path / "rows")}, "network": {"agents": 3}}
    points = np.random.default_rng(0).normal(size=(5, 9)) / ([size] * 6 + [1] * 3)
    problem = plan_of(spec).problem
    problem.measure(points)
    problem.loss = None  # the rows are not visited again
    found = problem.measure(points)
    monkeypatch.setattr("mpi_minimax._problems.auc._WIDEST", 0)
    for name, expected in plan_of(spec).problem.measure(points).items():
        np.testing.assert_allclose(found[name], expected, rtol=1e-12)


def test_real_targets_are_regressed_on(tmp_path):
    features = np.random.default_rng(0).normal(size=(400, 3)).round(3)
    targets = (features @ [1, -2, 0.5]).round(6)
    dump_svmlight_file(features, targets, str(tmp_path / "rows"), zero_based=False)
    spec = {"problem": {"kind": "robust-regression"}, "data": {"train": str(tmp_path / "rows")}}
    result = solve(spec | {"network": {"agents": 3}})
    np.testing.assert_allclose(result.solution.x, [1, -2, 0.5], atol=1e-6)
    held = result.data["test_rows"]
    assert result.metrics["test_mse"][0] == pytest.approx(np.mean(targets[held] ** 2))
    for shift in (0, 150):
        dump_svmlight_file(features, targets + shift, str(tmp_path / "rows"), zero_based=False)
        with Notes() as notes:
            plan_of(result.spec)
        assert ("target-scale" in notes.warnings) == bool(shift)


def test_a_newly_registered_linear_problem_predicts(monkeypatch):
    class Mine(LinearSpec, frozen=True):
        name = "mine"

        def build(self, setting):
            return RobustRegressionSpec().build(setting)

    monkeypatch.setitem(PROBLEMS, "mine", Mine)
    features = np.random.default_rng(0).normal(size=(400, 3)) * [1, 10, 100]
    targets = features @ [1, -0.2, 0.005] + 7
    data = {"train": (features, targets), "prepare": True}
    spec = {"problem": {"kind": "mine"}, "data": data, "network": {"agents": 2}}
    result = solve(spec | {"rounds": 300})
    np.testing.assert_allclose(result.predict(features), targets, atol=0.1)
    np.testing.assert_allclose([*result.coefficients, result.intercept], [1, -0.2, 0.005, 7], 0.02)


@pytest.mark.parametrize(
    ("keys", "more"),
    [
        ({"kind": "auc"}, set()),
        ({"kind": "robust-regression"}, set()),
        ({"kind": "dro"}, set()),
        ({"kind": "dro", "groups": "rows"}, {"loss of each group"}),
    ],
)
def test_the_gate_knows_all_that_a_problem_sends_for_each_row(tmp_path, keys, more):
    write_rows(tmp_path / "rows")
    data = {"train": str(tmp_path / "rows")}
    resolved = plan_of({"problem": keys, "data": data, "network": {"agents": 2}})
    problem = resolved.problem
    problem.gate.counts = True
    problem.measure(problem.start[None] + 1, (1, 1))
    problem.judge(*np.split(problem.start + 1, [problem.dim_x]))
    sent = dict(problem.gate.sent().keys())
    assert {name for name in sent if "row by row" in sent[name]} == {"held-out scores"} | more
    assert "sum" in sent["calibration sums"]


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.lists(st.tuples(st.integers(-3, 3), st.booleans()), max_size=40))
def test_auc_matches_scikit_learn_with_ties(pairs):
    scores, positive = np.array([(0, True), (0, False), *pairs], dtype=float).T
    found = Auc(2 * positive - 1)(scores[None])[0]
    assert found == pytest.approx(roc_auc_score(positive, scores), abs=1e-15)


def test_the_quadratic_game_is_as_described(tmp_path):
    problem = problem_of(tmp_path, "quadratic", dim_x=6, dim_y=4, condition=50)
    np.testing.assert_allclose(problem.hessians.mean(axis=0), problem.hessian, atol=1e-15)
    assert np.linalg.eigvalsh(problem.hessians[:, :6, :6]).min() < 0
    concavities = -np.linalg.eigvalsh(problem.hessian[6:, 6:])
    assert (concavities.min(), concavities.max()) == pytest.approx((1 / 50, 1))
    at_saddle = full_gradients(problem, problem.saddle)
    assert np.abs(at_saddle.mean(axis=0)).max() < 1e-14 < 0.1 < np.abs(at_saddle).max()
    assert problem.measure(problem.saddle[None] + 0.5)["distance"] == pytest.approx(0.5 * 10**0.5)


def test_the_pl_game_has_its_declared_constants(tmp_path):
    problem = problem_of(tmp_path, "pl-game")
    points = np.array(np.meshgrid(np.linspace(0, 3.2, 33), np.linspace(1e-3, 9, 900))).reshape(
        2, -1
    )
    metrics = problem.measure(points.T.copy())
    ratios = metrics["stationarity_y"] / (2 * (metrics["primal_value"] - metrics["objective"]))
    assert PL_CONSTANT <= ratios.min() < 1.02 * PL_CONSTANT
    assert ratios.max() == pytest.approx(PL_SMOOTHNESS, rel=1e-4)
    assert problem.measure(np.array([[0.5, 2.0]]))["objective"] == pytest.approx(
        0.25 + 3 * np.sin(0.5) ** 2 * np.sin(2) ** 2 - 16 - 10 * np.sin(2) ** 2
    )


@pytest.mark.parametrize("kind", ["quadratic", "pl-game"])
def test_a_stream_is_unbiased_with_the_stated_noise(tmp_path, kind):
    stream, exact = (problem_of(tmp_path, kind, samples="stream", noise=s) for s in (0.5, 0))
    z = np.full(stream.dim, 2.0)
    error = full_gradients(stream, z, 40_000) - full_gradients(exact, z, 1)
    assert 0 < np.abs(error).max() < 0.02
    points, batch, squares = np.tile(z, (3, 1)), stream.batch(1), []
    for round in range(2000):
        batch.draw(round)
        error = -full_gradients(exact, z, 1)
        stream.loss.add_gradient(error, points, batch)
        squares.append((error**2).sum(axis=1))
    assert np.mean(squares) == pytest.approx(0.25 * (1 + 4), rel=0.05)


def test_batches_are_uniform_subsets_and_independent_between_agents():
    batch, seen = Batch(1, range(2), np.array([5, 5]), 2), {}
    for round in range(20_000):
        batch.draw(round)
        key = frozenset(batch.samples[:2].tolist()), frozenset(batch.samples[2:].tolist())
        seen[key] = seen.get(key, 0) + 1
    assert len(seen) == 100 and all(len(a) == len(b) == 2 for a, b in seen)
    assert chisquare(list(seen.values())).pvalue > 0.001


def test_the_coin_is_uniform():
    counts, _ = np.histogram([coin(5, round) for round in range(20_000)], 20, (0, 1))
    assert chisquare(counts).pvalue > 0.001
