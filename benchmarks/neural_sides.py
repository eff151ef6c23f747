"""One side of the `neural` group, under mpiexec: ours|ddp|alone resnet|mlp SCRATCH.

Prints the mean seconds from one round's first forward pass to the next, and the whole process's
peak bytes, each for the worst rank. Every side takes the same batches through the same model.
"""

import json
import resource
import sys
from collections.abc import Callable
from contextlib import nullcontext
from itertools import pairwise
from pathlib import Path
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
import torch
from mpi4py import MPI
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, relu

BATCH, ROWS, CLASSES, STEP = 32, 96, 10, 1e-3
WARM_UP = 2


def convolution(inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False), nn.BatchNorm2d(outputs)
    )


class Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.first = convolution(inputs, outputs, 3, stride)
        self.second = convolution(outputs, outputs, 3)
        self.shortcut = nn.Identity() if stride == 1 else convolution(inputs, outputs, 1, stride)

    def forward(self, images: Tensor) -> Tensor:
        return relu(self.second(relu(self.first(images))) + self.shortcut(images))


def resnet() -> nn.Module:
    """ResNet-18, with 11.2 million weights."""
    widths = 64, 64, 64, 128, 128, 256, 256, 512, 512
    return nn.Sequential(
        convolution(3, widths[0], 7, 2),
        nn.ReLU(),
        nn.MaxPool2d(3, 2, 1),
        *(Residual(*pair) for pair in pairwise(widths)),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(widths[-1], CLASSES),
    )


def mlp() -> nn.Module:
    return nn.Sequential(
        nn.Linear(784, 1024), nn.ReLU(), nn.Linear(1024, 192), nn.ReLU(), nn.Linear(192, CLASSES)
    )


class Case(NamedTuple):
    build: Callable[[], nn.Module]
    row_shape: tuple[int, ...]
    agents: int  # on each rank
    rounds: int

    def rows(self, agent: int) -> tuple[Tensor, Tensor]:
        random = torch.Generator().manual_seed(agent)
        return torch.randn(ROWS, *self.row_shape, generator=random), torch.arange(ROWS) % CLASSES


CASES = {"resnet": Case(resnet, (3, 32, 32), 1, 15), "mlp": Case(mlp, (784,), 4, 80)}


def ours(case: Case, scratch: Path) -> list[float]:
    """A whole run, with its set-up, its first and last metrics, and its checkpoints."""
    import mpi_minimax.torch

    # A new list starts whenever an agent's metrics end, so the rounds open the longest.
    stamps: list[list[float]] = [[]]

    def loss(module: nn.Module, shift: Tensor, inputs: Tensor, targets: Tensor) -> Tensor:
        stamps[-1].append(perf_counter())
        return cross_entropy(module(inputs) + shift, targets) - shift @ shift

    def metrics(x: Any, y: Any) -> dict[str, float]:
        stamps.append([])
        return {}

    def make(agent: mpi_minimax.Agent) -> mpi_minimax.LocalProblem:
        shift, data = torch.zeros(CLASSES), case.rows(agent.index)
        return mpi_minimax.torch.problem(agent, case.build, loss, shift, data=data, metrics=metrics)

    spec = {
        "rounds": case.rounds,
        "precision": "float32",
        "problem": {"kind": "custom", "factory": make},
        "network": {"agents": case.agents * MPI.COMM_WORLD.size},
        "algorithm": {"method": "gt-sgda", "batch": BATCH, "step": STEP},
        "output": {"iterates_every": 0, "metrics_every": 0},
    }
    mpi_minimax.run(spec, scratch / "neural.h5", force=True)
    return max(stamps, key=len)[:: case.agents][: case.rounds]


def theirs(case: Case, scratch: Path, together: bool) -> list[float]:
    """A rank adds up the gradients of its agents' batches, and so exchanges once in a round."""
    world, model = MPI.COMM_WORLD, case.build()
    if together:
        store = f"file://{scratch}/store-{world.bcast(perf_counter())}"
        torch.distributed.init_process_group("gloo", store, rank=world.rank, world_size=world.size)
        model = nn.parallel.DistributedDataParallel(model)
    shards = [case.rows(world.rank * case.agents + agent) for agent in range(case.agents)]
    optimizer, stamps = torch.optim.SGD(model.parameters(), STEP), []
    for _ in range(case.rounds):
        stamps.append(perf_counter())
        optimizer.zero_grad()
        for left, (inputs, targets) in enumerate(shards, 1 - len(shards)):
            batch = torch.randperm(ROWS)[:BATCH]
            with model.no_sync() if together and left else nullcontext():
                cross_entropy(model(inputs[batch]), targets[batch]).backward()
        optimizer.step()
    if together:
        torch.distributed.destroy_process_group()
    return stamps


def main(side: str, name: str, folder: str) -> None:
    torch.set_num_threads(1)
    case, scratch = CASES[name], Path(folder)
    stamps = ours(case, scratch) if side == "ours" else theirs(case, scratch, side == "ddp")
    own = (
        np.diff(stamps[WARM_UP:]).mean(),
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024,
    )
    if ranks := MPI.COMM_WORLD.gather(own):
        print(json.dumps(np.max(ranks, axis=0).tolist()))


if __name__ == "__main__":
    main(*sys.argv[1:])
