"""A BatchNorm CNN for 8x8 digits, trained for the site that it serves worst."""

from torch import nn

import mpi_minimax.torch
from mpi_minimax import Agent, LocalProblem


def network() -> nn.Module:
    return nn.Sequential(
        nn.Unflatten(1, (1, 8, 8)),
        nn.Conv2d(1, 8, 3, padding=1),
        nn.BatchNorm2d(8),
        nn.ReLU(),
        nn.Conv2d(8, 16, 3, stride=2, padding=1),
        nn.BatchNorm2d(16),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(16 * 4 * 4, 10),
    )


def make(agent: Agent, rho: float = 0.01) -> LocalProblem:
    """The adversary weighs the sites' cross-entropies. A large `rho` keeps the weights equal."""
    return mpi_minimax.torch.dro(agent, network, rho=rho)
