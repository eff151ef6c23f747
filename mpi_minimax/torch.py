"""Problems made of PyTorch modules, for a custom problem's factory.

`problem`, `auc` and `dro` each describe one agent. `load` and `load_adversary` put a result's
solution back into a module.

x is the module's parameters that require a gradient. The arithmetic is in their dtype, float32 or
float64, and on their device. Buffers that training changes, such as BatchNorm's, are each agent's
own, and the solution holds their mean. A module that is passed is never changed, except by the two
that load.

Examples
--------
>>> import tempfile
>>> from torch.nn import Linear, Sequential, Tanh
>>> import mpi_minimax.torch
>>> def network():
...     return Sequential(Linear(64, 16), Tanh(), Linear(16, 1))
>>> def make(agent):
...     return mpi_minimax.torch.auc(agent, network)
>>> spec = {
...     "rounds": 20,
...     "problem": {"kind": "custom", "factory": make},
...     "data": {"train": "digits", "scale": "max-abs"},
...     "network": {"agents": 2},
...     "algorithm": {"method": "gt-sgda", "step": 0.3},
... }
>>> result = mpi_minimax.run(spec, f"{tempfile.mkdtemp()}/network.h5")
>>> trained = mpi_minimax.torch.load(network, result)
"""

# So that `help()` shows the annotations as they are typed.
from __future__ import annotations

try:
    import torch
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "mpi_minimax.torch needs PyTorch: pip install 'mpi-minimax[torch]'", name="torch"
    ) from error
from torch.nn import Module

from ._core.arrays import Floats
from ._core.plugins import invalid
from ._problems.neural.buffers import restore
from ._problems.neural.frozen import frozen_in
from ._problems.neural.modules import Buildable, built, trainable
from ._problems.neural.objectives import AUC_CENTRES, auc, dro, problem
from ._results.reader import Result

__all__ = ["auc", "dro", "load", "load_adversary", "problem"]


def load(module: Buildable, result: Result) -> Module:
    """Puts the x of a result's solution into a module.

    Parameters
    ----------
    module : torch.nn.Module or callable
        The model of the run, which is changed in place, or the function that builds it.
        A function is called with PyTorch seeded as in the run, which restores frozen weights too.
    result : Result
        Of that run.

    Returns
    -------
    torch.nn.Module
        With the trained weights, and the mean of the agents' buffers. Its mode is left as it was,
        so call its ``eval()`` before predicting.

    Raises
    ------
    InputError
        If the module has another number of weights to train than the result holds, or other frozen
        weights than the run had.
    """
    return _loaded(module, result, "module", result.solution.x, AUC_CENTRES)


def load_adversary(module: Buildable, result: Result) -> Module:
    """As `load`, but puts the y of the solution into the run's adversary.

    Parameters
    ----------
    module, result
        As for `load`, with the adversary for the model.

    Returns
    -------
    torch.nn.Module
        The adversary, with its trained weights.
    """
    return _loaded(module, result, "adversary", result.solution.y, 0)


def _loaded(module: Buildable, result: Result, role: str, values: Floats, spare: int) -> Module:
    module = built(module, result.spec["seed"], role)
    parameters = trainable(module, role)
    sizes = [weights.numel() for weights in parameters]
    if len(values) - sum(sizes) not in (0, spare):
        raise invalid(
            f"the {role} has {sum(sizes):,} weights to train, and the result has {len(values):,}.",
            "Pass the module that the run trained.",
        )
    source = str(result.path)
    restore(role, module, result.model.get("buffers", {}), frozen_in(result.data), source)
    with torch.no_grad():
        pieces = torch.tensor(values[: sum(sizes)]).split(sizes)
        for weights, piece in zip(parameters, pieces, strict=True):
            weights.copy_(piece.view_as(weights))
    return module
