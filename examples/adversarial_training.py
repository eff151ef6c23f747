"""A digit classifier trained on its own worst inputs, which PGD finds inside the loss."""

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

import mpi_minimax.torch
from mpi_minimax import Agent, LocalProblem


def network() -> nn.Module:
    return nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 10))


def attack(module: nn.Module, images: Tensor, labels: Tensor, radius: float, steps: int) -> Tensor:
    """Projected gradient ascent on the loss. Each pixel stays within `radius`, and in [0, 1]."""
    low, high = (images - radius).clamp(min=0), (images + radius).clamp(max=1)
    for _ in range(steps):
        images = images.detach().requires_grad_()
        (slope,) = torch.autograd.grad(cross_entropy(module(images), labels), images)
        images = (images + 2.5 * radius / steps * slope.sign()).clamp(low, high)
    return images.detach()


def make(agent: Agent, radius: float = 0.15, steps: int = 3) -> LocalProblem:
    """With `steps` 0 this is plain training. Either is judged by an attack of 20 steps."""

    def loss(module: nn.Module, images: Tensor, labels: Tensor) -> Tensor:
        return cross_entropy(module(attack(module, images, labels, radius, steps)), labels)

    def robust_accuracy(module: nn.Module, images: Tensor, labels: Tensor) -> Tensor:
        scores = module(attack(module, images, labels, radius, steps=20))
        return (scores.argmax(dim=1) == labels).float().mean()

    measures = {"robust_accuracy": robust_accuracy}
    return mpi_minimax.torch.problem(agent, network, loss, measures=measures)
