"""A small PyTorch network x, trained against one perturbation y that is added to every input."""

import numpy as np
import torch
from torch.func import functional_call
from torch.nn.functional import softplus

from mpi_minimax import Agent, LocalProblem


def make(agent: Agent, hidden: int = 16, strength: float = 2.0) -> LocalProblem:
    rows, labels = torch.tensor(agent.features.toarray()), torch.tensor(agent.labels)
    torch.manual_seed(agent.shared_rng.integers(2**32))  # the same start on every agent
    network = torch.nn.Sequential(
        torch.nn.Linear(rows.shape[1], hidden), torch.nn.Tanh(), torch.nn.Linear(hidden, 1)
    ).double()
    start = dict(network.named_parameters())

    def outputs(x, inputs):
        pieces = x.split([weights.numel() for weights in start.values()])
        weights = {
            name: part.view_as(start[name]) for name, part in zip(start, pieces, strict=True)
        }
        return functional_call(network, weights, inputs)[:, 0]

    def loss(x, y, batch):
        return softplus(-labels[batch] * outputs(x, rows[batch] + y)).mean() - strength / 2 * y @ y

    def gradient(x, y, batch):
        x, y = torch.tensor(x, requires_grad=True), torch.tensor(y, requires_grad=True)
        return [part.numpy() for part in torch.autograd.grad(loss(x, y, batch), (x, y))]

    return LocalProblem(
        x0=torch.nn.utils.parameters_to_vector(start.values()).detach().numpy(),
        y0=np.zeros(rows.shape[1]),
        gradient=gradient,
        value=lambda x, y, batch: loss(torch.tensor(x), torch.tensor(y), batch).item(),
        score=lambda x, held: outputs(torch.tensor(x), torch.tensor(held.toarray())).numpy(),
    )
