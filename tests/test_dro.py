"""Distributionally robust logistic regression, against a dense statement that SciPy solves."""

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import expit
from sklearn.datasets import dump_svmlight_file, load_svmlight_file
from support import QUIET, plan_of, real_data, refused, solve, write_rows
from test_constraints import onto_simplex
from test_problems import EVERY_ESTIMATOR

from mpi_minimax._io.rows import Rows
from mpi_minimax._kernels.dro import LogisticRows


class Dense:
    """`signed` holds label × row, agent after agent."""

    def __init__(self, signed, counts, groups, rho, ridge=0.01):
        owners = np.repeat(np.arange(len(counts)), counts)
        self.by_agent = (owners == np.arange(len(counts))[:, None]) / np.c_[counts]
        self.means = self.by_agent if groups == "agents" else np.eye(len(signed))
        self.signed, self.ridge, self.groups = signed, ridge, len(self.means)
        self.stiffness = rho * self.groups

    def losses(self, x):
        return self.means @ np.logaddexp(0, -self.signed @ x)

    def slopes(self, x):
        return self.means @ (-expit(-self.signed @ x)[:, None] * self.signed)

    def value(self, x, y):
        pull = self.stiffness * np.sum((y - 1 / self.groups) ** 2)
        return y @ self.losses(x) + (self.ridge * x @ x - pull) / 2

    def gradient(self, x, y):
        in_y = self.losses(x) - self.stiffness * (y - 1 / self.groups)
        return np.concatenate([y @ self.slopes(x) + self.ridge * x, in_y])

    def best_y(self, x):
        return onto_simplex(1 / self.groups + self.losses(x) / self.stiffness)

    def primal(self, x):
        return self.value(x, self.best_y(x)), self.gradient(x, self.best_y(x))[: len(x)]

    def solution(self):
        start = np.zeros(self.signed.shape[1])
        if self.stiffness:
            return minimize(self.primal, start, jac=True, method="BFGS", tol=1e-10).x
        return minimize(  # the least t + ridge term with every loss below t
            lambda v: v[0] + self.ridge / 2 * v[1:] @ v[1:],
            np.append(1, start),
            constraints={"type": "ineq", "fun": lambda v: v[0] - self.losses(v[1:])},
            method="SLSQP",
            options={"ftol": 1e-15, "maxiter": 500},
        ).x[1:]


@pytest.fixture(scope="module")
def hearts(tmp_path_factory):
    """264 rows of heart_scale at unit length, sorted by label, in eight files."""
    features, labels = load_svmlight_file(real_data("heart_scale"))
    order, folder = np.argsort(labels[:264], kind="stable"), tmp_path_factory.mktemp("hearts")
    features, labels = features[order].toarray(), labels[order]
    features /= np.linalg.norm(features, axis=1, keepdims=True)
    for agent, own in enumerate(np.split(np.arange(264), 8)):
        dump_svmlight_file(features[own], labels[own], f"{folder}/{agent}.svm", zero_based=False)
    return {"train": f"{folder}/{{agent}}.svm", "test": 0}, labels[:, None] * features


def spec_of(data, groups, rounds=0, algorithm=None, **keys):
    problem = {"kind": "dro", "groups": groups, **keys}
    algorithm = algorithm or {"method": "dama"}
    return {
        "rounds": rounds,
        "problem": problem,
        "data": data,
        "algorithm": algorithm,
        "output": QUIET,
    }


def test_the_logistic_kernel_is_as_exact_as_numpy_s():
    margins = np.concatenate([np.linspace(-40, 40, 4001), np.geomspace(1e-300, 690, 500), [-1e300]])
    one_row = LogisticRows(Rows.from_matrix([[1.0]]), np.ones(1), np.arange(2), False)
    slopes, losses, right = one_row.sums(margins[:, None], True)[:, 0].T
    np.testing.assert_allclose(losses, np.logaddexp(0, -margins), rtol=1e-15)
    np.testing.assert_allclose(slopes, -expit(-margins), rtol=1e-15)
    np.testing.assert_array_equal(right, (1 + np.sign(margins)) / 2)
    assert np.isnan(one_row.sums(np.array([[np.nan]]), True)[0, 0, :2]).all()


@pytest.mark.parametrize(
    ("groups", "intercept"), [("agents", True), ("rows", False), ("rows", True)]
)
def test_gradients_and_metrics_are_those_of_the_definition(tmp_path, groups, intercept):
    features, labels = write_rows(tmp_path / "rows", rows=700)
    data = {"train": str(tmp_path / "rows"), "partition": "dirichlet"}
    spec = spec_of(data, groups, rho=0.2, ridge=0.3, intercept=intercept)
    problem = plan_of(spec | {"network": {"agents": 3}}).problem
    record, random = problem.setting.data.record, np.random.default_rng(0)
    signed = labels[:, None] * np.c_[features, np.ones((700, int(intercept)))]
    dense = Dense(signed[record["train_rows"]], record["rows"], groups, 0.2, 0.3)
    xs = random.normal(size=(11, 6 + intercept))
    points = np.hstack([xs, random.dirichlet(np.ones(dense.groups), 11)])
    step = 0.01
    metrics = problem.measure(points, (1, step))
    x, y = np.split(points[9], [problem.dim_x])
    for name, values in problem.measure(points[9:10], (1, step)).items():
        assert (values[0] == metrics[name][9]).all() and problem.describe(name), name

    z = np.tile(points[9], (3, 1))
    estimate, gradients = np.zeros((2, *z.shape))
    problem.loss.add_gradient(estimate, z, problem.batch(None))
    problem.completion(gradients, estimate, z)()
    np.testing.assert_allclose(gradients.mean(axis=0), dense.gradient(x, y), atol=1e-13)
    in_x, in_y = np.split(dense.gradient(x, y), [len(x)])
    held = signed[record["test_rows"]] @ x
    expected = {
        "objective": dense.value(x, y),
        "stationarity_x": in_x @ in_x,
        "stationarity_y": np.sum((onto_simplex(y + step * in_y) - y) ** 2) / step**2,
        "primal_value": dense.primal(x)[0],
        "primal_stationarity": np.sum(dense.primal(x)[1] ** 2),
        "worst_loss": max(dense.by_agent @ np.logaddexp(0, -dense.signed @ x)),
        "worst_accuracy": min(dense.by_agent @ (1 + np.sign(dense.signed @ x)) / 2),
        "test_loss": np.logaddexp(0, -held).mean(),
        "test_accuracy": (1 + np.sign(held)).mean() / 2,
    }
    assert {name: metrics[name][9] for name in expected} == pytest.approx(expected, rel=1e-9)
    own_losses = dense.by_agent @ np.logaddexp(0, -dense.signed @ x)
    np.testing.assert_allclose(metrics["agent_loss"][9], own_losses)


@pytest.mark.parametrize(
    ("groups", "rho", "value"),
    [
        ("rows", 0.1, 0.64129515),
        ("rows", 1, 0.51177505),
        ("agents", 1, 0.46059483),
        ("agents", 0, 0.51693876),
    ],
)
@pytest.mark.parametrize("method", ["dama", pytest.param("dsgda", marks=pytest.mark.full)])
def test_auto_steps_reach_the_solution(hearts, method, groups, rho, value):
    data, signed = hearts
    rounds = 6000 if method == "dama" else 30_000
    spec = spec_of(data, groups, rounds, {"method": method, "batch": "full"}, rho=rho)
    result, dense = solve(spec), Dense(signed, [33] * 8, groups, rho)
    np.testing.assert_allclose(result.solution.x, dense.solution(), atol=1e-4)
    assert result.final["objective"] == pytest.approx(value, abs=1e-6)
    assert result.final["primal_value"] == pytest.approx(value, abs=1e-6)


@pytest.mark.parametrize("groups", ["agents", "rows"])
@pytest.mark.parametrize("estimator", EVERY_ESTIMATOR)
def test_every_estimator_works_on_minibatches(hearts, groups, estimator):
    data, signed = hearts
    spec = spec_of(data, groups, 2500, {"estimator": estimator, "strategy": "ed"})
    final, dense = solve(spec).final, Dense(signed, [33] * 8, groups, 1)
    exact = estimator in ("zerosarah", "page", "loopless-sarah", "spider")
    assert final["primal_value"] - dense.primal(dense.solution())[0] < (1e-6 if exact else 0.03)


def test_the_worst_site_s_test_rows_are_judged_only_where_sites_have_their_own(hearts):
    data = hearts[0] | {"test": 0.3}
    result = solve(spec_of(data, "agents", 50))
    own = result.by_agent["agent_test_accuracy"].iloc[-1]
    assert len(own) == 8 and result.final["worst_test_accuracy"] == own.min() < own.max()
    assert result.final["test_accuracy"] == pytest.approx(own.mean())
    pooled = spec_of({"train": str(real_data("heart_scale"))}, "agents") | {
        "network": {"agents": 2}
    }
    assert "worst_test_accuracy" not in solve(pooled).final


def test_y_takes_no_other_constraint(hearts):
    with refused("key-conflict", "problem.constraint_y"):
        plan_of(spec_of(hearts[0], "agents", constraint_y="ball"))
