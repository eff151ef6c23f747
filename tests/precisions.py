"""Custom problems that run in either precision."""

import numpy as np

import mpi_minimax

DIM_X, DIM_Y = 151, 22  # with whole gangs of lanes, single lanes and coordinates left over
DIM = DIM_X + DIM_Y


def least_squares(agent):
    """Each row pulls z towards its own point, with a weight of its own, and x and y are coupled."""
    targets = agent.rng.normal(size=(6, DIM)) + agent.rng.normal(size=DIM)
    weights = agent.rng.uniform(0.5, 1, (6, 1))

    def gradient(x, y, batch):
        pull = (weights[batch] * (np.concatenate([x, y]) - targets[batch])).mean(axis=0)
        return pull[:DIM_X] + 0.2 * np.pad(y, (0, DIM_X - DIM_Y)), 0.2 * x[:DIM_Y] - pull[DIM_X:]

    start = agent.shared_rng.normal(size=DIM)
    return mpi_minimax.LocalProblem(x0=start[:DIM_X], y0=start[DIM_X:], rows=6, gradient=gradient)


def custom(network=(), problem=(), factory=least_squares, **algorithm):
    return {
        "rounds": 12,
        "precision": "float32",
        "problem": {"kind": "custom", "factory": factory, **dict(problem)},
        "network": {"agents": 6, **dict(network)},
        "algorithm": {"estimator": "sgd", "strategy": "atc-gt", "batch": 2, "step": 0.1}
        | algorithm,
        "output": {"metrics_every": 6},
    }


def two_networks(agent):
    """On batches of one row, the products' last bits depend on where the weights lie in memory."""
    import torch
    from torch import nn

    import mpi_minimax.torch

    def loss(module, critic, inputs, targets):
        penalty = sum(weights.square().sum() for weights in critic.parameters())
        return ((module(inputs + critic(inputs))[:, 0] - targets) ** 2).mean() - penalty

    def module():
        return nn.Sequential(nn.Linear(300, 50), nn.Tanh(), nn.Linear(50, 1))

    def critic():
        return nn.Sequential(nn.Linear(300, 7), nn.Tanh(), nn.Linear(7, 300, bias=False))

    data = agent.rng.normal(size=(3, 300)), torch.tensor(agent.rng.normal(size=3))
    return mpi_minimax.torch.problem(agent, module, loss, critic, data=data, rows_at_once=1)
