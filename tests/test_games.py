"""The matrix game and policy evaluation, against solutions found another way."""

import numpy as np
import pytest
from scipy.optimize import linprog, minimize
from support import QUIET, plan_of, refused, solve
from test_problems import EVERY_ESTIMATOR, full_gradients

STEPS = 0.3, 0.3


def spec_of(kind, **keys):
    return {"problem": {"kind": kind, **keys}, "network": {"agents": 4}, "output": QUIET}


def equilibrium(payoffs):
    """The least v with Aᵀx ≤ v, whose multipliers are y."""
    m, n = payoffs.shape
    limits = [(0, None)] * m + [(None, None)]
    found = linprog(
        np.eye(m + 1)[m], np.c_[payoffs.T, -np.ones(n)], np.zeros(n), [[1] * m + [0]], [1], limits
    )
    return np.append(found.x[:m], -found.ineqlin.marginals), found.fun


def test_the_gap_of_a_matrix_game_closes_at_the_linear_program_s_solution():
    problem = plan_of(spec_of("matrix-game", dim_x=6, dim_y=5)).problem
    (z, value), payoffs = equilibrium(problem.payoffs), problem.payoffs
    metrics = problem.measure(np.array([z, problem.start]), STEPS)
    assert metrics["duality_gap"][0] < 1e-12 and metrics["stationarity"][0] < 1e-20
    assert (metrics["objective"][0], metrics["primal_value"][0]) == pytest.approx((value, value))
    assert metrics["duality_gap"][1] == pytest.approx(payoffs.mean(0).max() - payoffs.mean(1).min())
    gradients = full_gradients(problem, z)
    np.testing.assert_allclose(gradients.mean(0), [*payoffs @ z[6:], *z[:6] @ payoffs], atol=1e-15)
    assert gradients.std(axis=0).max() > 0.01 and problem.bilinear


def test_a_matrix_game_takes_payoffs_and_other_sets():
    sets = {"constraint_x": "ball", "constraint_y": {"kind": "box", "low": -1, "high": 2}}
    problem = plan_of(spec_of("matrix-game", payoffs=[[3, 0], [0, -4]], **sets)).problem
    # y's best reply to Aᵀx = (1.5, −2) earns 3 + 2, and x's to Ay = (3, −4) pays −5.
    assert problem.measure(np.array([[0.5, 0.5, 1, 1]]), STEPS)["duality_gap"] == 10
    unbounded = plan_of(spec_of("matrix-game", constraint_x={"kind": "box", "low": 0})).problem
    assert "duality_gap" not in unbounded.measure(unbounded.start[None], STEPS)


@pytest.mark.parametrize(
    ("kind", "keys", "code", "named"),
    [
        ("matrix-game", {"payoffs": [[1, 2], [3]]}, "key-value", "problem.payoffs"),
        ("matrix-game", {"payoffs": [1, 2]}, "key-value", "problem.payoffs"),
        ("matrix-game", {"payoffs": [[1]], "dim_x": 3}, "key-conflict", "problem.dim_x"),
        ("matrix-game", {"dim_x": 10**6, "dim_y": 10**6}, "memory-limit", "matrix-game"),
        ("policy-evaluation", {"features": 21}, "key-conflict", "20 states"),
        ("policy-evaluation", {"samples": 1}, "key-conflict", "problem.samples"),
        ("policy-evaluation", {"states": 10**7}, "memory-limit", "problem.states"),
    ],
)
def test_a_faulty_game_is_named(kind, keys, code, named):
    with refused(code, named):
        plan_of(spec_of(kind, **keys))


def bellman_error(problem, x, ridge=0.01):
    """Half the mean square of the errors' least-squares fit by the features, and the ridge term."""
    now, then = (
        problem.features[states.ravel()] for states in (problem.paths[:, :-1], problem.paths[:, 1:])
    )
    errors = problem.rewards.ravel() + 0.9 * then @ x - now @ x
    fitted = now @ np.linalg.lstsq(now, errors)[0]
    return (np.mean(fitted**2) + ridge * x @ x) / 2


@pytest.mark.parametrize("estimator", EVERY_ESTIMATOR)
def test_policy_evaluation_minimizes_the_projected_bellman_error(estimator):
    spec = spec_of("policy-evaluation", ridge=0.01, samples=64)
    spec |= {"rounds": 4000, "algorithm": {"estimator": estimator, "strategy": "ed"}}
    problem, result = plan_of(spec).problem, solve(spec)
    best = minimize(lambda x: bellman_error(problem, x), np.zeros(5), tol=1e-12)
    np.testing.assert_allclose(problem.saddle[:5], best.x, atol=1e-6)
    assert result.final["primal_value"] == pytest.approx(bellman_error(problem, result.solution.x))
    exact = estimator in ("zerosarah", "page", "loopless-sarah", "spider")
    assert result.final["distance"] < (1e-3 if exact else 0.3) * result.metrics["distance"][0]


@pytest.mark.parametrize(
    "algorithm", [{"strategy": "ed", "optimistic": True}, {"strategy": "extragradient"}]
)
def test_looking_ahead_solves_a_matrix_game(algorithm):
    spec = spec_of("matrix-game", dim_x=4, dim_y=3, samples=16)
    spec |= {"rounds": 6000, "algorithm": {"estimator": "page"} | algorithm}
    result = solve(spec)
    solution = np.append(result.solution.x, result.solution.y)
    np.testing.assert_allclose(solution, equilibrium(plan_of(spec).problem.payoffs)[0], atol=1e-3)
    assert result.final["duality_gap"] < 1e-3
