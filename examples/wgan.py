"""A WGAN-GP for eight Gaussians on a circle, of which each agent sees only its own arc."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import Linear, Module, ReLU, Sequential

import mpi_minimax.torch
from mpi_minimax import Agent, LocalProblem, Strategy

MODES, SPREAD, NOISE = 8, 0.05, 8
ANGLES = torch.arange(MODES) * 2 * torch.pi / MODES
CENTRES = torch.stack([ANGLES.cos(), ANGLES.sin()], dim=1)


def network(inputs: int = NOISE, outputs: int = 2) -> Module:
    return Sequential(Linear(inputs, 32), ReLU(), Linear(32, 32), ReLU(), Linear(32, outputs))


def loss(generator: Module, critic: Module, real: Tensor, _: None) -> Tensor:
    fake = generator(torch.randn(len(real), NOISE))
    # The penalty is on slopes above 1. It is the critic's alone, so the fakes are detached.
    between = torch.lerp(real, fake.detach(), torch.rand(len(real), 1)).requires_grad_()
    (slope,) = torch.autograd.grad(critic(between).sum(), between, create_graph=True)
    penalty = (slope.norm(dim=1) - 1).relu().square().mean()
    return critic(real).mean() - critic(fake).mean() - penalty


def modes(generator: Module, critic: Module, real: Tensor, _: None) -> Tensor:
    """How many modes have half their fair share of samples within three standard deviations."""
    near = torch.cdist(generator(torch.randn(2000, NOISE)), CENTRES) < 3 * SPREAD
    return (near.float().mean(dim=0) > 0.5 / MODES).sum()


def make(agent: Agent) -> LocalProblem:
    own = CENTRES.tensor_split(agent.count)[agent.index].numpy()
    points = agent.rng.normal(agent.rng.choice(own, 1000), SPREAD)
    return mpi_minimax.torch.problem(
        agent, network, loss, lambda: network(2, 1), data=(points, None), measures={"modes": modes}
    )


class TrackedRMSProp(Strategy):
    """RMSProp on the tracked mean gradient, since an agent's own pulls towards its own modes."""

    state = ("tracker", "last_g", "square")
    keeps_sum = ("tracker",)

    def round(self, s, run):
        g = run.gradient(s.z)
        s.tracker = run.mix(tracker=s.tracker + g - s.last_g)
        s.last_g = g
        z, s.square = run.mix(z=s.z, square=0.9 * s.square + 0.1 * s.tracker**2)
        scale = np.sqrt(s.square / (1 - 0.9 ** (run.round + 1))) + 1e-8
        s.z = run.project(z + run.step * s.tracker / scale)
