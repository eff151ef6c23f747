"""Decentralized Adam, and what a rule may ask for in training. `dense` has their statements."""

import numpy as np
import pytest
from support import QUIET, assert_same_run, iterates, refused, solve

from methods import dense, game
from methods.training_rules import Alternating, Averaged, Layerwise, SameSample
from mpi_minimax import Strategy
from mpi_minimax.testing import check_method

GAME = {
    "rounds": 10,
    "problem": {"kind": "quadratic", "dim_x": 4, "dim_y": 3, "samples": 16, "condition": 4},
    "network": {"agents": 4},
    "algorithm": {"estimator": "sgd", "step": 0.05},
}


def run_of(rule, **algorithm):
    return solve(GAME | {"algorithm": GAME["algorithm"] | {"strategy": rule} | algorithm})


@pytest.mark.parametrize("method", ["d-adam", Averaged, SameSample], ids=str)
def test_a_method_passes_the_contract(method):
    check_method(method, estimator="sgd", rounds=600)


@pytest.mark.parametrize(
    "constraint",
    ["simplex", {"kind": "ball", "radius": 0.2}, {"kind": "l1", "weight": 0.1}],
    ids=str,
)
def test_adam_settles_at_the_solution_under_a_constraint(constraint):
    problem = GAME["problem"] | dict.fromkeys(("constraint_x", "constraint_y"), constraint)
    algorithm = {"method": "d-adam", "batch": "full", "step": 0.02, "schedule": "cosine"}
    spec = GAME | {"rounds": 800, "problem": problem, "algorithm": algorithm, "output": QUIET}
    assert solve(spec).final["distance"] < 0.01  # a scale for each coordinate gives 0.05 or more


def test_adam_s_steps_stay_bounded_where_compression_spoils_the_squares():
    network = {"agents": 4, "compression": {"kind": "top-k", "share": 0.3}}
    result = solve(GAME | {"rounds": 600, "network": network, "algorithm": {"method": "d-adam"}})
    assert result.final["distance"] < result.initial["distance"] / 2


def test_the_mean_solves_a_bilinear_game_that_z_circles(tmp_path):
    def spec(rule):
        return {
            "rounds": 1500,
            "problem": {"kind": "custom", "factory": game.bilinear},
            "network": {"agents": 1},
            "algorithm": {"estimator": "sgd", "strategy": rule, "step": 0.5},
            "output": {"iterates_every": 500, "metrics_every": 500},
        }

    circling, averaged = solve(spec(Alternating)), solve(spec(Averaged))
    errors = [np.concatenate(one.solution) - np.repeat([1, -1], 3) for one in (circling, averaged)]
    assert np.linalg.norm(errors[0]) > 1 and np.linalg.norm(errors[1]) < 0.02
    assert averaged.final["stationarity"] < 1e-4 * circling.final["stationarity"]
    assert [one.attributes["format_version"] for one in (circling, averaged)] == [1, 2]
    solve(spec(Averaged), tmp_path / "run.h5", {"rounds": 333})
    assert_same_run(solve(spec(Averaged), tmp_path / "run.h5", resume=True), averaged)


class Spoilt(Averaged):
    def round(self, s, run):
        super().round(s, run)
        s.mean /= run.round - 8


def test_a_solution_that_is_not_finite_has_diverged():
    result = run_of(Spoilt)
    assert (result.status, result.rounds_done) == ("diverged", 8)


class Unnamed(Averaged):
    solution = "average"


class Compiled(SameSample):
    linear = True


class Stale(Strategy):
    def round(self, s, run):
        s.z = run.mix(z=s.z + run.step * run.gradient(s.z, same_batch=True))


class ByName(Strategy):
    def round(self, s, run):
        s.z = run.mix(z=s.z + run.step * run.gradient(s.z, only="x"))


@pytest.mark.parametrize(
    ("rule", "estimator", "code", "named"),
    [
        (SameSample, "page", "pairing-refused", "sgd"),
        (SameSample, dense.MOMENTUM, "pairing-refused", "Momentum"),
        (Unnamed, "sgd", "code-invalid", "average"),
        (Compiled, "sgd", "code-raised", "linear = True"),
        (Stale, "sgd", "code-raised", "same_batch"),
        (ByName, "sgd", "code-raised", "run.x"),
    ],
)
def test_what_cannot_work_is_refused_before_the_run(rule, estimator, code, named):
    with refused(code, named):
        run_of(rule, estimator=estimator)


class Masked(Strategy):
    def round(self, s, run):
        in_x = np.arange(len(run.step)) < run.x.stop
        z = s.z + run.step * (run.gradient(s.z) * in_x)
        s.z = run.mix(z=z) + run.step * (run.gradient(z) * ~in_x)


@pytest.mark.parametrize("estimator", ["zerosarah", "page", "storm"])
def test_one_side_s_gradient_is_that_side_of_any_estimate(estimator):
    runs = (run_of(rule, estimator=estimator) for rule in (Alternating, Masked))
    np.testing.assert_array_equal(*map(iterates, runs))


@pytest.fixture
def duel():
    """A module and its adversary, the layers whose weights got a gradient, and a spec."""
    torch = pytest.importorskip("torch")
    from modules import adapter, blobs, nn, spec_of

    torch.manual_seed(0)
    module = nn.Sequential(nn.Linear(4, 3), nn.Tanh(), nn.Linear(3, 1)).double()
    adversary, reached = nn.Linear(4, 4).double(), []
    data = torch.tensor(blobs()[0]), torch.tensor(blobs()[1]).double()

    def loss(module, adversary, inputs, targets):
        shift = adversary(inputs)
        if shift.requires_grad:
            shift.register_hook(lambda gradient: reached.append("adversary"))
        return (module(inputs + 0.1 * shift.tanh())[:, 0] - targets).square().mean()

    def make(agent):
        return adapter.problem(agent, module, loss, adversary, data=data)

    def run(precision="float64", **algorithm):
        reached.clear()
        spec = spec_of(make, agents=1, rounds=12, batch="full", step=0.01)
        spec["algorithm"] |= algorithm
        return solve(spec | {"output": {"metrics_every": 0}, "precision": precision})

    return module, adversary, lambda: loss(module, adversary, *data), run, reached


@pytest.mark.parametrize(("precision", "error"), [("float64", 1e-12), ("float32", 1e-5)])
def test_one_agent_takes_the_steps_of_pytorch_s_adam(duel, precision, error):
    torch = pytest.importorskip("torch")

    module, adversary, loss, run, _ = duel
    result = run(precision, method="d-adam")
    groups = [{"params": module.parameters()}, {"params": adversary.parameters(), "maximize": True}]
    adam = torch.optim.Adam(groups, lr=0.01)
    for _ in range(12):
        adam.zero_grad()
        loss().backward()
        adam.step()
    for found, player in zip(result.solution, (module, adversary), strict=True):
        expected = torch.nn.utils.parameters_to_vector(player.parameters()).detach()
        np.testing.assert_allclose(found, expected, rtol=0, atol=error)
    assert result.x.dtype == precision


@pytest.mark.parametrize("precision", ["float64", "float32"])
def test_a_module_s_gradient_in_x_leaves_the_adversary_out(duel, precision):
    *_, run, reached = duel
    whole, passes = iterates(run(precision, strategy=Masked)), len(reached)
    np.testing.assert_array_equal(iterates(run(precision, strategy=Alternating)), whole)
    assert len(reached) == passes - 12


def test_the_layers_are_the_parameter_tensors(duel):
    *_, run, _ = duel
    first, second = iterates(run(strategy=Layerwise))[:2, 0]
    moves = np.split(second - first, np.cumsum([12, 3, 3, 1, 16]))
    assert list(map(np.linalg.norm, moves)) == pytest.approx([0.01] * 6)


def test_a_loaded_module_and_its_predictions_are_of_the_mean():
    torch = pytest.importorskip("torch")
    from modules import adapter, blobs, cross_entropy, nn, spec_of

    def make(agent):
        return adapter.problem(agent, lambda: nn.Linear(4, 3), cross_entropy)

    rows, classes = blobs()
    data = {"train": (rows, classes), "target": "classes"}
    plain, averaged = (
        solve(spec_of(make, data, strategy=rule)) for rule in (Alternating, Averaged)
    )
    module = adapter.load(nn.Linear(4, 3), averaged)
    weights = nn.utils.parameters_to_vector(module.parameters()).detach()
    np.testing.assert_allclose(weights, plain.x[1:].mean(axis=(0, 1)), atol=1e-6)
    logits = module(torch.tensor(rows).float()).detach()
    predicted = averaged.predict(rows, factory=make)
    assert predicted.tolist() == logits.argmax(1).tolist()
    assert (predicted != plain.predict(rows, factory=make)).any()
