"""Projections against their definitions, and the metrics of a constrained problem."""

import re

import numpy as np
import pytest
from scipy.optimize import minimize
from support import Notes, parse, plan_of, refused, write_rows

from mpi_minimax import LocalProblem

STEPS = 0.3, 0.05

CONSTRAINTS = {
    "box": {"kind": "box", "low": -0.1, "high": 0.2},
    "ball": {"kind": "ball", "radius": 0.3},
    "simplex": {"kind": "simplex"},
    "l1": {"kind": "l1", "weight": 0.1},
}


def onto_simplex(v):
    shift = ((np.cumsum(np.sort(v)[::-1]) - 1) / np.arange(1, len(v) + 1)).max()
    return np.maximum(v - shift, 0)


BY_DEFINITION = {
    "box": lambda v, step: np.clip(v, -0.1, 0.2),
    "ball": lambda v, step: v / max(1, np.linalg.norm(v) / 0.3),
    "simplex": lambda v, step: onto_simplex(v),
    "l1": lambda v, step: np.sign(v) * np.maximum(np.abs(v) - 0.1 * np.abs(step), 0),
    None: lambda v, step: v,
}


def spec_of(kind="quadratic", **keys):
    algorithm = {"method": "dama", "step_x": 0.3, "step_y": 0.05}
    return {"problem": {"kind": kind, **keys}, "network": {"agents": 3}, "algorithm": algorithm}


def game(x=None, y=None, **keys):
    given = {"constraint_x": CONSTRAINTS.get(x), "constraint_y": CONSTRAINTS.get(y)}
    return plan_of(spec_of(**given, **keys)).problem


@pytest.mark.parametrize(
    ("x", "y"),
    [("box", "ball"), ("ball", "l1"), ("simplex", None), ("l1", "simplex"), (None, "box")],
)
def test_each_block_is_projected_as_defined_and_row_by_row(x, y):
    problem, random = game(x, y, dim_x=21, dim_y=3), np.random.default_rng(0)
    z = random.normal(size=(40, 24)) * np.geomspace(1e-3, 30, 40)[:, None]
    before = z.copy()
    for step in (random.normal(size=24), random.normal(size=(40, 24)), random.normal(size=(40, 1))):
        found, steps = problem.project(z, step), np.broadcast_to(step, z.shape)
        for row, own, image in zip(z, steps, found, strict=True):
            expected = [
                *BY_DEFINITION[x](row[:21], own[:21]),
                *BY_DEFINITION[y](row[21:], own[21:]),
            ]
            np.testing.assert_allclose(image, expected, rtol=0, atol=2e-14)
            assert problem.project(row[None], own).tobytes() == image.tobytes()
    assert (z == before).all() and problem.constrained and not game().constrained


@pytest.mark.parametrize("kind", CONSTRAINTS)
@pytest.mark.parametrize("column", [0, 3, 9])
def test_no_projection_hides_nan(kind, column):
    z = np.ones((1, 20))
    z[0, column] = np.nan
    assert np.isnan(game(kind).project(z, np.ones(20))).any()


def test_huge_and_tied_entries_still_land_on_the_simplex():
    z = np.array([[1e17] * 20, [-1e17] * 20, [5, 5] + [0] * 18])
    found = game("simplex").project(z, np.ones(20))[:, :10]
    np.testing.assert_array_equal(found, [[0.1] * 10, [0.1] * 10, [0.5, 0.5] + [0] * 8])


def test_a_box_may_be_open_on_one_side_or_differ_by_coordinate():
    box = {"kind": "box", "low": [0, -np.inf], "high": 1}
    spec = spec_of(dim_x=2, dim_y=1, constraint_x=box, constraint_y={"kind": "box", "low": 0})
    found = plan_of(spec).problem.project(np.array([[-5.0] * 3, [5.0] * 3]), np.ones(3))
    np.testing.assert_array_equal(found, [[0, -5, 0], [1, 1, 5]])
    assert parse(parse(spec).document()) == parse(spec)
    assert "constraint_x" not in parse(spec_of()).document()["problem"]
    assert parse(spec_of(constraint_y="simplex")) == parse(
        spec_of(constraint_y={"kind": "simplex"})
    )


@pytest.mark.parametrize(
    ("given", "code", "named"),
    [
        ({"low": 0}, "key-missing", ["constraint_x.kind"]),
        ("bal", "key-value", ["'bal'", "ball"]),
        ({"kind": "box"}, "key-missing", ["low", "high"]),
        ({"kind": "box", "low": 1, "high": -1}, "key-value", ["low", "high"]),
        ({"kind": "box", "low": np.nan}, "key-value", ["low", "high"]),
        ({"kind": "box", "low": [0, 0]}, "key-value", ["constraint_x.low", 2, 10]),
        ({"kind": "box", "low": "few"}, "key-value", ["constraint_x.low", "few"]),
        ({"kind": "box", "radius": 1}, "key-conflict", ["constraint_x.radius", "ball"]),
        ({"kind": "ball", "radius": 0}, "key-value", ["constraint_x.radius"]),
        ({"kind": "l1"}, "key-missing", ["constraint_x.weight"]),
        (3, "key-value", [3]),
    ],
)
def test_a_faulty_constraint_is_named(given, code, named):
    with refused(code, "problem.constraint_x", *named):
        plan_of(spec_of(constraint_x=given))


@pytest.mark.parametrize("kind", CONSTRAINTS)
def test_stationarity_is_the_proximal_residual_and_distance_is_to_its_zero(kind):
    problem, step = game(kind, kind), np.repeat([-0.3, 0.05], 10)

    def move(z):
        ahead = z + step * (problem.hessian @ (z - problem.saddle))
        return np.concatenate([BY_DEFINITION[kind](ahead[at], step[at]) for at in blocks]) - z

    blocks, z = (slice(10), slice(10, None)), np.random.default_rng(0).normal(size=20)
    metrics, residual = problem.measure(z[None], STEPS), move(z) / step
    assert metrics["stationarity_x"] == pytest.approx(residual[:10] @ residual[:10])
    assert metrics["stationarity"] == pytest.approx(residual @ residual)
    assert "primal_value" not in metrics and "proximal" in problem.describe("stationarity")
    for _ in range(3000):
        z += move(z)
    metrics = problem.measure(z[None], STEPS)
    assert metrics["distance"] < 1e-8 and metrics["stationarity"] < 1e-16
    assert np.linalg.norm(z - problem.saddle) > 0.1


def test_l1_terms_enter_the_objective_and_the_primal():
    z = np.random.default_rng(0).normal(size=(1, 20))
    free, both = game().measure(z, STEPS), game("l1", "l1").measure(z, STEPS)
    sizes = np.abs(z).reshape(2, 10).sum(axis=1)
    assert both["objective"] == pytest.approx(free["objective"] + 0.1 * (sizes[0] - sizes[1]))
    problem = game("l1", dim_x=2)

    def primal(x):
        return problem.measure(np.append(x, np.zeros(10))[None], STEPS)

    options = {"xatol": 1e-10, "fatol": 1e-15}
    best = minimize(
        lambda x: primal(x)["primal_value"][0], [1, 1], method="Nelder-Mead", options=options
    )
    assert (
        primal(best.x)["primal_stationarity"] < 1e-12 < 1e-2 < primal([1, 1])["primal_stationarity"]
    )


def test_the_pl_game_has_a_distance_only_while_zero_is_allowed():
    z = np.ones((1, 2))
    assert "distance" in game("box", "l1", kind="pl-game").measure(z, STEPS)
    assert "distance" not in game("simplex", kind="pl-game").measure(z, STEPS)


@pytest.mark.parametrize("kind", ["auc", "robust-regression", "dro"])
def test_problems_on_data_take_constraints(tmp_path, kind):
    write_rows(tmp_path / "rows")

    def start_with(weight):
        spec = spec_of(kind, constraint_x={"kind": "l1", "weight": weight})
        with Notes() as notes:
            problem = plan_of(spec | {"data": {"train": str(tmp_path / "rows")}}).problem
        at_rest = problem.measure(problem.start[None], STEPS)["stationarity_x"] == 0
        return at_rest, notes.naming("solution-zero")

    at_rest, (note,) = start_with(100)
    assert at_rest
    least = float(re.search(r"0\.\d+", note)[0])
    for factor in (0.98, 1.02):
        at_rest, notes = start_with(factor * least)
        assert at_rest == bool(notes) == (factor > 1)


def custom(project, **keys):
    def make(agent):
        def gradient(x, y, batch):
            return x - 2, 3 - y

        return LocalProblem(
            x0=[0, 0], y0=[1, 1], rows=1, gradient=gradient, project_y=lambda y: project(y, agent)
        )

    return plan_of(spec_of("custom", factory=make, **keys)).problem


def test_a_custom_problem_has_its_own_projection():
    problem = custom(lambda y, agent: onto_simplex(y), constraint_x=CONSTRAINTS["box"])
    found = problem.project(np.array([[1.0, -1, 3, 2.5], [0, 0, np.nan, 0]]), np.ones(4))
    np.testing.assert_array_equal(found, [[0.2, -0.1, 0.75, 0.25], [0, 0, np.nan, 0]])
    assert problem.measure(np.array([[0.2, 0.2, 0.5, 0.5]]), STEPS)["stationarity"] < 1e-28
    assert custom(lambda y, agent: y.clip(0)).constrained


@pytest.mark.parametrize(
    ("project", "keys", "code", "named"),
    [
        (lambda y, agent: y[:1], {}, "code-invalid", "(1,)"),
        (lambda y, agent: y / 2, {}, "code-invalid", "its own result"),
        (lambda y, agent: abs(y) / abs(y).sum(), {}, "code-invalid", "constraint_y"),
        (lambda y, agent: y * np.nan, {}, "code-invalid", "NaN"),
        (lambda y, agent: y.clip(0, 1 + agent.index), {}, "code-invalid", "0 and 1"),
        (lambda y, agent: y.clip(0), {"constraint_y": "ball"}, "key-conflict", "constraint_y"),
    ],
)
def test_a_faulty_projection_is_named(project, keys, code, named):
    with refused(code, "project_y", named):
        custom(project, **keys)
