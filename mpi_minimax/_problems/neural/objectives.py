"""The objectives that `mpi_minimax.torch` offers for a module."""

# So that `help()` shows the annotations as they are typed.
from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, pad, softplus

from ..._core.arrays import Floats
from ..._core.plugins import invalid
from ..._kernels.projection import Map, OntoSimplex, Projection
from ..dro import smoothness_of_weights
from ..interface import Agent, LocalProblem
from .agent import Learner, Measures
from .modules import Buildable

_ROWS_AT_ONCE = 4096
AUC_CENTRES = 2


def problem(
    agent: Agent,
    module: Buildable,
    loss: Callable[..., Tensor],
    adversary: Tensor | Buildable | None = None,
    *,
    data: Any = None,
    test: Any = None,
    measures: Measures | None = None,
    rows_at_once: int = _ROWS_AT_ONCE,
    **more: Any,
) -> LocalProblem:
    """Any loss, which a module descends and any adversary ascends.

    Parameters
    ----------
    agent : Agent
        What the factory was passed.
    module : torch.nn.Module or callable
        The model, or a function that builds it.
        A function is called with PyTorch seeded alike on every agent. A module is copied, and must
        have the same weights on every rank.
    loss : callable
        ``loss(module, adversary, inputs, targets)`` returns the batch's mean, as a tensor.
        One that needs less may be ``loss(module, inputs, targets)`` or, as ``cross_entropy`` is,
        ``loss(outputs, targets)``.
    adversary : torch.Tensor, torch.nn.Module or callable, optional
        y: a tensor of any shape that holds its start, or a second module, given as `module` is.
        Without one, the loss is simply minimized.
    data, test : tuple or torch.utils.data.Dataset, optional
        This agent's own training and test rows: ``(inputs, targets)`` as arrays or tensors of any
        shape, or a map-style Dataset. By default, its rows of the spec's ``data``.
    measures : dict of callable, optional
        Functions like `loss`, by name. Their means in ``eval()`` mode become the
        metrics ``train_NAME`` and ``test_NAME``.
    rows_at_once : int, default 4096
        A larger batch goes through the module in parts.
    **more
        Passed on to `LocalProblem`, such as ``metrics``.

    Returns
    -------
    LocalProblem
        For the factory to return. x is the module's weights.

    Examples
    --------
    An adversary shifts all inputs, at a cost.

    >>> import torch
    >>> def loss(module, shift, inputs, targets):
    ...     return ((module(inputs + shift)[:, 0] - targets) ** 2).mean() - shift @ shift
    >>> def make(agent):
    ...     return problem(agent, lambda: torch.nn.Linear(9, 1), loss, torch.zeros(9))
    """
    model = Learner(agent, module, data, test, rows_at_once)
    y: list[Tensor] = []
    if isinstance(adversary, Tensor):
        model.adversary = start = model.variable(adversary)
        y = [start]
    elif adversary is not None:
        model.adversary, y = model.adopt(adversary, "adversary")
    of_batch = model.of_batch(loss, needs_adversary=bool(y))
    model.prepare(of_batch, is_of_outputs=False)
    return model.problem(of_batch, y, more, measures=measures, test_loss=of_batch)


def auc(
    agent: Agent,
    module: Buildable,
    *,
    ridge: float = 0.0,
    positive_share: float | None = None,
    data: Any = None,
    test: Any = None,
    measures: Measures | None = None,
    rows_at_once: int = _ROWS_AT_ONCE,
    **more: Any,
) -> LocalProblem:
    """The objective of ``problem.kind: auc`` on a module's scores. Targets above 0 are positive.

    Parameters
    ----------
    agent, module
        As for `problem`. The module gives one score a row.
    ridge : float, default 0
        Adds (ridge/2) ‖weights‖² to the loss.
    positive_share : float, optional
        The mean over all agents of their shares of positive rows. It is needed only with `data`.
    data, test, measures, rows_at_once, **more
        As for `problem`.

    Returns
    -------
    LocalProblem
        For the factory to return. x is the module's weights, and then the two classes' centres.

    Examples
    --------
    >>> from torch.nn import Linear
    >>> def make(agent):
    ...     return auc(agent, lambda: Linear(9, 1), ridge=0.001)
    """
    p = agent.positive_share if positive_share is None and data is None else positive_share
    if p is None or not 0 < p < 1:
        raise invalid(
            "auc needs two classes in the spec's `data`, with no data.target, or with data of your "
            "own a positive_share above 0 and below 1, which is the same on all agents."
        )
    model = Learner(agent, module, data, test, rows_at_once)
    model.require_two_classes()
    centres, y = model.variable(torch.zeros(AUC_CENTRES)), model.variable(torch.zeros(1))

    def loss(inputs: Tensor, targets: Tensor) -> Tensor:
        scores, positive = model.one_score(inputs), (targets.reshape(-1) > 0).to(y.dtype)
        weights = p + (1 - 2 * p) * positive
        squares = weights * (scores - torch.where(positive > 0, centres[0], centres[1])) ** 2
        rows = squares + 2 * (1 + y) * (p - positive) * scores
        return model.with_ridge(rows.mean() - p * (1 - p) * y**2, ridge)

    model.prepare(loss, is_of_outputs=False)
    keys = {"concavity": 2 * p * (1 - p)} | more
    return model.problem(loss, [y], keys, measures=measures, test_loss=None, more_x=[centres])


def dro(
    agent: Agent,
    module: Buildable,
    loss: Callable[[Tensor, Tensor], Tensor] | None = None,
    *,
    rho: float = 1.0,
    ridge: float = 0.0,
    data: Any = None,
    test: Any = None,
    measures: Measures | None = None,
    rows_at_once: int = _ROWS_AT_ONCE,
    **more: Any,
) -> LocalProblem:
    """The objective of ``problem.kind: dro`` over agents, with a module for the linear model.

    It adds the metrics ``worst_loss`` and ``agent_loss``, and for classes ``worst_accuracy`` and
    ``agent_accuracy``, all on training rows.

    Parameters
    ----------
    agent, module
        As for `problem`.
    loss : callable, optional
        ``loss(outputs, targets)`` returns the batch's mean, as ``cross_entropy`` does. By default
        it is the logistic loss, with targets above 0 as positive, or with ``data.target: classes``
        the cross-entropy.
    rho : float, default 1
        A large value weighs all agents alike, and 0 minimizes the worst agent's loss.
    ridge : float, default 0
        Adds (ridge/2) ‖weights‖² to the loss.
    data, test, measures, rows_at_once, **more
        As for `problem`.

    Returns
    -------
    LocalProblem
        For the factory to return. y is the agents' weights, on the simplex.

    Examples
    --------
    >>> from torch.nn import Linear
    >>> def make(agent):
    ...     return dro(agent, lambda: Linear(9, 1), rho=0.1)
    """
    if not rho >= 0:
        raise invalid(f"dro's rho must be a number, 0 or more, not {rho!r}.")
    model, count = Learner(agent, module, data, test, rows_at_once), agent.count
    if loss is None and agent.classes and data is None:
        loss = _cross_entropy
    if loss is None:
        model.require_two_classes()
    y = model.variable(torch.full((count,), 1 / count, dtype=torch.float64))

    def own_loss(inputs: Tensor, targets: Tensor) -> Tensor:
        if loss:
            return loss(model.module(inputs), targets)
        return softplus(
            torch.where(targets.reshape(-1) > 0, -1, 1) * model.one_score(inputs)
        ).mean()

    def weighted(inputs: Tensor, targets: Tensor) -> Tensor:
        pull = rho * count / 2 * ((y - 1 / count) ** 2).sum()
        return model.with_ridge(count * y[agent.index] * own_loss(inputs, targets) - pull, ridge)

    model.prepare(own_loss, is_of_outputs=True)
    judges: dict[str, Callable[[Tensor, Tensor], Tensor]] = {"loss": own_loss}
    ways = {"worst_loss": "max", "agent_loss": "each"}
    if model.classifies and model.has_score and not model.classes:  # or the run itself counts
        judges["accuracy"] = model.accuracy
        ways |= {"worst_accuracy": "min", "agent_accuracy": "each"}
    own_metrics, train = more.pop("metrics", None), model.sets["train"]

    def metrics(x: Floats, weights: Floats) -> dict[str, float]:
        found = {name: model.mean(judge, x, weights, train) for name, judge in judges.items()}
        named = {f"{whose}_{name}": found[name] for whose in ("worst", "agent") for name in found}
        return named | (own_metrics(x, weights) if own_metrics else {})

    keys = {
        "project_y": _onto_simplex,
        "metrics": metrics,
        "over_agents": ways | (more.pop("over_agents", None) or {}),
        "concavity": rho * count or None,
        "smoothness_y": smoothness_of_weights(count, count, rho),
    }
    return model.problem(weighted, [y], keys | more, measures=measures, test_loss=own_loss)


def _cross_entropy(outputs: Tensor, classes: Tensor) -> Tensor:
    """One score a row stands for the second of two classes."""
    if outputs.numel() == len(classes):
        outputs = pad(outputs.reshape(-1, 1), (1, 0))
    return cross_entropy(outputs, classes)


def _onto_simplex(weights: Floats) -> Floats:
    rows = np.array([weights])
    Projection(OntoSimplex(), Map(), len(weights), len(weights))(rows, (1.0, 1.0))
    return np.asarray(rows[0])
