"""Problems made of PyTorch modules."""

import os

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score
from support import ROOT, assert_same_run, iterates, plan_of, refused, solve, write_rows

if not os.environ.get("CI"):
    pytest.importorskip("torch", reason="PyTorch is an extra")
import torch
from torch import nn

import mpi_minimax.torch as adapter


@pytest.fixture
def rows(tmp_path):
    return write_rows(tmp_path / "rows", rows=200)


@pytest.fixture
def spec(tmp_path, rows):
    def with_factory(factory, rounds=12, **algorithm):
        problem = factory if isinstance(factory, dict) else {"kind": "custom", "factory": factory}
        return {
            "rounds": rounds,
            "problem": problem,
            "data": {"train": str(tmp_path / "rows"), "partition": "sorted"},
            "network": {"agents": 2},
            "algorithm": {"method": "dama", "step": 0.1} | algorithm,
            "output": {"metrics_every": 6},
        }

    return with_factory


def linear(dtype=torch.float64):
    module = nn.Linear(6, 1, bias=False, dtype=dtype)
    nn.init.zeros_(module.weight)
    return module


def network(middle=nn.Tanh):
    return nn.Sequential(nn.Linear(6, 4), middle(), nn.Linear(4, 1))


@pytest.mark.parametrize(("dtype", "error"), [(torch.float64, 1e-13), (torch.float32, 1e-5)])
def test_auc_of_a_linear_module_is_the_built_in_problem(spec, dtype, error):
    ours = solve(spec(lambda agent: adapter.auc(agent, linear(dtype), rows_at_once=30)))
    built_in = solve(spec({"kind": "auc", "penalty": 0}))
    np.testing.assert_allclose(iterates(ours), iterates(built_in), rtol=0, atol=error)
    for name in ("objective", "test_auc"):
        np.testing.assert_allclose(ours.metrics[name], built_in.metrics[name], rtol=0, atol=error)


def test_dro_of_a_linear_module_is_the_built_in_problem(spec):
    keys = {"rho": 0.5, "ridge": 0.1}
    ours = spec(lambda agent: adapter.dro(agent, linear, **keys), step="auto", batch="full")
    ours = solve(ours)
    steps = {key: ours.spec["algorithm"][key] for key in ("step_x", "step_y")}
    theirs = spec({"kind": "dro", **keys}, step=None, batch="full")
    automatic = solve(theirs, overrides={"rounds": 0}).spec["algorithm"]
    assert steps == pytest.approx({key: automatic[key] for key in steps}, rel=0.02)
    theirs["algorithm"] |= steps
    built_in = solve(theirs)
    np.testing.assert_allclose(iterates(ours), iterates(built_in), rtol=0, atol=1e-12)
    for name in ("objective", "stationarity", "worst_loss"):
        assert ours.final[name] == pytest.approx(built_in.final[name])
    assert ours.final["worst_accuracy"] == pytest.approx(built_in.final["worst_accuracy"], abs=0.02)


def test_dro_takes_many_classes_and_data_of_its_own(spec):
    def make(agent):
        classes = agent.rng.integers(3, size=40)
        images = np.eye(4)[classes].reshape(-1, 1, 2, 2) + agent.rng.normal(0, 0.1, (40, 1, 2, 2))
        return adapter.dro(
            agent,
            lambda: nn.Sequential(nn.Conv2d(1, 3, 2), nn.Flatten()),
            nn.functional.cross_entropy,
            data=(images, classes),
        )

    result = solve(spec(make, 30, step=0.4) | {"data": None})
    assert result.metrics["worst_accuracy"][0] < 0.7 < 0.95 < result.final["worst_accuracy"]


def test_dropout_resumes_exactly_and_the_weights_load_back(spec, rows, tmp_path):
    def build():
        module = network(nn.Dropout)
        module[0].bias.requires_grad_(False)  # random and never stored, so it must be rebuilt
        return module

    document, state = spec(lambda agent: adapter.auc(agent, build)), torch.get_rng_state()
    whole = solve(document, tmp_path / "whole.h5")
    assert torch.equal(state, torch.get_rng_state())
    solve(document, tmp_path / "broken.h5", {"rounds": 6})
    assert_same_run(solve(document, tmp_path / "broken.h5", resume=True), whole)
    (features, labels), held = rows, whole.data["test_rows"]
    scores = adapter.load(build, whole).eval()(torch.tensor(features[held]).float()).detach()
    assert roc_auc_score(labels[held], scores) == pytest.approx(whole.final["test_auc"])
    predicted = whole.predict(features[held], factory=document["problem"]["factory"])
    np.testing.assert_allclose(predicted, scores[:, 0], atol=1e-6)
    with refused("code-invalid", 6, 31):
        adapter.load(linear(), whole)


def test_a_module_can_be_the_adversary(spec, rows):
    def loss(module, critic, inputs, targets):  # least squares, in its dual form
        weights = critic(inputs)[:, 0]
        return (weights * (module(inputs)[:, 0] - targets) - weights**2 / 2).mean()

    given = linear()
    document = spec(lambda agent: adapter.problem(agent, given, loss, given), 150, step=0.3)
    result = solve(document, overrides={"output.metrics_every": 0})
    assert not given.weight.any()
    features, labels = (part[result.data["train_rows"]] for part in rows)
    assert adapter.load(given, result) is given
    np.testing.assert_allclose(
        given.weight.detach()[0], np.linalg.lstsq(features, labels)[0], atol=1e-3
    )
    assert adapter.load_adversary(linear, result).weight.tolist() == [result.solution.y.tolist()]


TWO = np.eye(2, 6), [0, 1]


def one_hot_test(agent):
    loss, test = nn.functional.cross_entropy, (TWO[0], np.eye(2))
    return adapter.dro(agent, lambda: nn.Linear(6, 2), loss, data=TWO, test=test)


@pytest.mark.parametrize(
    ("make", "named"),
    [
        (lambda agent: adapter.auc(agent, network()), "a function that builds it"),
        (lambda agent: adapter.auc(agent, nn.Linear(6, 2)), "(2, 2)"),
        (lambda agent: adapter.auc(agent, nn.Tanh()), "no parameter"),
        (lambda agent: adapter.auc(agent, linear(torch.float16)), "float16"),
        (lambda agent: adapter.auc(agent, 3), "torch.nn.Module"),
        (lambda agent: adapter.auc(agent, linear, rows_at_once=-1), "rows_at_once"),
        (lambda agent: adapter.auc(agent, linear, data=([[0] * 6], [1])), "positive_share"),
        (lambda agent: adapter.dro(agent, linear, data=([[0.0] * 6], [1, 0])), "1 inputs and 2"),
        (lambda agent: adapter.dro(agent, linear, data=([[0.0] * 6], [2])), "target 2"),
        (lambda agent: adapter.dro(agent, linear, data=TWO, test=(TWO[0], [1, 2])), "target 2"),
        (lambda agent: adapter.dro(agent, linear, data=TWO, test=(TWO[0], None)), "test set"),
        (one_hot_test, "test set"),
        (
            lambda agent: adapter.problem(agent, linear, lambda m, y, a, b: m(a), torch.ones(1)),
            "(32, 1)",
        ),
    ],
)
def test_faults_are_named(spec, make, named):
    with refused("code-invalid", named):
        plan_of(spec(make))


QUICK = {"rounds": 100, "network.agents": 2, "data.scale": "standard", "algorithm.step": 0.2}


@pytest.mark.parametrize("changes", [QUICK, pytest.param({}, marks=pytest.mark.full)])
def test_the_example(changes):
    result = solve(ROOT / "examples/adversarial_network.yaml", overrides=changes)
    assert result.final["test_auc"] > 0.9
