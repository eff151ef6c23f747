"""The PyTorch examples do what their page says. The default runs are shortened."""

import os
import runpy

import numpy as np
import pytest
from support import ROOT, solve

if not os.environ.get("CI"):
    pytest.importorskip("torch", reason="PyTorch is an extra")
import torch

import mpi_minimax.torch

ENDS_ONLY = {"output.metrics_every": 0}


def run_example(name, changes):
    return solve(ROOT / f"examples/{name}.yaml", overrides=ENDS_ONLY | changes)


def names_in(name):
    return runpy.run_path(str(ROOT / f"examples/{name}.py"))


@pytest.mark.parametrize(
    "changes, least", [({"rounds": 40}, 0.8), pytest.param({}, 0.95, marks=pytest.mark.full)]
)
def test_the_worst_site_is_served_well(changes, least):
    result = run_example("worst_site", changes)
    by_site = result.by_agent["agent_test_accuracy"].iloc[-1]
    assert result.final["worst_test_accuracy"] == by_site.min()
    assert result.final["worst_test_accuracy"] > least


@pytest.mark.full
def test_weighing_the_worst_site_lowers_its_loss():
    robust = run_example("worst_site", {})
    plain = run_example("worst_site", {"problem.options.rho": 100})
    assert robust.solution.y.argmax() == robust.by_agent["agent_loss"].iloc[-1].argmax()
    assert robust.final["worst_loss"] < 0.95 * plain.final["worst_loss"]


def test_the_attack_is_the_worst_case_of_a_linear_model_with_two_classes():
    torch.manual_seed(0)
    model, images, labels = torch.nn.Linear(64, 2), torch.rand(20, 64), torch.arange(20) % 2
    uphill = (model.weight[1 - labels] - model.weight[labels]).sign()
    attacked = names_in("adversarial_training")["attack"](model, images, labels, 0.15, 3)
    assert torch.allclose(attacked, (images + 0.15 * uphill).clamp(0, 1))


@pytest.mark.parametrize(
    "changes, gain, accuracy",
    [
        ({"rounds": 80, "network.agents": 2}, 0.1, 0.8),
        pytest.param({}, 0.45, 0.93, marks=pytest.mark.full),
    ],
)
def test_adversarial_training_beats_plain_training_under_attack(changes, gain, accuracy):
    robust = run_example("adversarial_training", changes).final
    plain = run_example("adversarial_training", changes | {"problem.options.steps": 0}).final
    assert robust["test_robust_accuracy"] > plain["test_robust_accuracy"] + gain
    assert min(robust["test_accuracy"], plain["test_accuracy"]) > accuracy


def test_a_ring_through_the_modes_covers_none():
    gan = names_in("wgan")
    torch.manual_seed(0)

    def covered(generator):
        return gan["modes"](generator, None, None, None)

    def from_the_first(count):
        return lambda noise: gan["CENTRES"][torch.randint(count, [len(noise)])]

    assert [covered(from_the_first(count)) for count in (2, 8)] == [2, 8]
    assert covered(lambda noise: torch.nn.functional.normalize(noise[:, :2])) == 0


def samples_of(result):
    """The trained generator's points, as complex numbers."""
    gan = names_in("wgan")
    generator = mpi_minimax.torch.load(gan["network"], result)
    torch.manual_seed(0)
    return generator(torch.randn(4000, gan["NOISE"])).detach().numpy() @ [1, 1j]


def nearest_mode(points):
    return np.round(np.angle(points) * 4 / np.pi).astype(int) % 8


@pytest.mark.full
def test_the_generator_spreads_towards_every_agent_s_modes():
    points = samples_of(run_example("wgan", {"rounds": 200}))
    assert 0.6 < np.median(abs(points)) < 1.3
    assert np.bincount(nearest_mode(points) // 2, minlength=4).min() > 0.1 * len(points)


@pytest.mark.full
def test_the_generator_covers_every_mode():
    result = run_example("wgan", {})
    assert result.final["train_modes"] == 8
    points = samples_of(result)
    modes = nearest_mode(points)
    near = abs(points - np.exp(1j * np.pi / 4 * modes)) < 0.15
    assert near.mean() > 0.75
    assert np.bincount(modes[near], minlength=8).min() > len(points) / 16
