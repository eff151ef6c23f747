"""One agent's PyTorch module and its rows, as a `LocalProblem`."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor
from torch.nn import Module

from ..._core.arrays import Floats, Integers
from ..._core.errors import InputError
from ..._core.random import Stream
from ..custom.interface import Agent, Differentiated, LocalProblem
from .flat import FlatLoss, one_thread, seeded

Buildable: TypeAlias = Module | Callable[[], Module]
_DENSE_ENTRIES = 2**26  # larger sparse rows are made dense a batch at a time


class AgentModule:
    """One agent's copy of a module, and its rows."""

    def __init__(
        self, agent: Agent, module: Buildable, data: tuple[Any, Any] | None, rows_at_once: int
    ) -> None:
        if data is None and agent.features is None:
            raise InputError(
                "the spec has no `data`.", "Pass data=(inputs, targets).", code="code-invalid"
            )
        if data is not None and not (isinstance(data, tuple | list) and len(data) == 2):
            raise InputError("data must be a pair: (inputs, targets).", code="code-invalid")
        self._agent, self._at_once, self._has_own_data = agent, rows_at_once, data is not None
        self.module = private_copy(module, agent.seed, "the module")
        self._weights = trainable(self.module, "the module")
        pair = data or (agent.features, agent.labels)
        self._inputs, self._targets = (_TensorRows(part, self._weights[0]) for part in pair)
        if self._inputs.count != self._targets.count or not self._inputs.count:
            raise InputError(
                f"agent {agent.index} has {self._inputs.count} inputs and {self._targets.count} "
                "targets.",
                "It needs as many of each, and one or more.",
                code="code-invalid",
            )
        self._rows = np.arange(self._inputs.count)
        whole = not self._targets[self._rows[:1]].is_floating_point()
        self.classifies = whole if self._has_own_data else agent.positive_share is not None

    def require_two_classes(self) -> None:
        others = set(self._targets[self._rows].unique().tolist()) - {-1, 0, 1}
        if others:
            raise InputError(
                f"agent {self._agent.index} has the target {min(others):g}, where two classes "
                "are needed: 1, and 0 or -1.",
                "For the spec's data, set data.positive.",
                code="code-invalid",
            )
        self.classifies = True

    def variable(self, start: Tensor) -> Tensor:
        return start.detach().to(self._weights[0], copy=True).requires_grad_()

    def scores(self, inputs: Tensor) -> Tensor:
        outputs = self.module(inputs)
        if outputs.numel() != len(inputs):
            raise InputError(
                f"the module must give one score a row, but gives the shape {tuple(outputs.shape)} "
                f"for {len(inputs)}.",
                code="code-invalid",
            )
        return outputs.reshape(-1)

    def with_ridge(self, loss: Tensor, ridge: float) -> Tensor:
        if not ridge:
            return loss
        return loss + ridge / 2 * sum(weights.square().sum() for weights in self._weights)

    def mean(self, judge: Callable[[Tensor, Tensor], Tensor], x: Floats) -> float:
        """Of a function of inputs and targets, over all this agent's rows."""
        self._x.set(x)
        with _evaluating(self.module):
            sums = [
                len(part) * judge(self._inputs[part], self._targets[part]).item()
                for part in self._parts(len(self._rows))
            ]
        return float(sum(sums) / len(self._rows))

    def problem(
        self,
        loss: Callable[[Tensor, Tensor], Tensor],
        y: Sequence[Tensor],
        keys: dict[str, Any],
        more_x: Sequence[Tensor] = (),
    ) -> LocalProblem:
        agent = self._agent
        objective = FlatLoss(
            [*self._weights, *more_x],
            y,
            lambda batch: loss(self._inputs[batch], self._targets[batch]),
            self._at_once,
            agent.index,
            int(Stream.AGENT.seeds(agent.seed, agent.index, 0).generate_state(1)[0]),
        )
        x0, y0 = objective.x.values(), objective.y.values()
        objective.try_out(self._rows[:2])
        self._x, self._at_once = objective.x, objective.measured_at_once
        if "score" not in keys and not self._has_own_data:
            with _evaluating(self.module):
                if self.module(self._inputs[self._rows[:1]]).numel() == 1:
                    keys = keys | {"score": self._score}
        return Differentiated(
            x0=x0,
            y0=y0,
            rows=len(self._rows),
            gradient=objective,
            value=objective.value,
            **keys,
        )

    def _score(self, x: Floats, features: Any) -> Floats:
        self._x.set(x)
        rows = _TensorRows(features, self._weights[0])
        with _evaluating(self.module):
            scores = [self.scores(rows[part]) for part in self._parts(rows.count)]
        return _as_floats(torch.cat(scores))

    def _parts(self, count: int) -> list[Integers]:
        return np.split(np.arange(count), range(self._at_once, count, self._at_once))


class _TensorRows:
    """Rows in any form, handed out in the dtype and on the device of some parameter."""

    def __init__(self, rows: Any, like: Tensor) -> None:
        if hasattr(rows, "toarray") and np.prod(rows.shape) <= _DENSE_ENTRIES:
            rows = rows.toarray()
        self._like, self._sparse = like, hasattr(rows, "toarray")
        self._rows = rows.tocsr() if self._sparse else self._tensor(rows)
        self.count: int = self._rows.shape[0]

    def __getitem__(self, chosen: Integers) -> Tensor:
        if self._sparse:
            return self._tensor(self._rows[chosen].toarray())
        return self._rows[torch.from_numpy(chosen)]

    def _tensor(self, rows: Any) -> Tensor:
        """Whole numbers stay whole, as classes and tokens must."""
        tensor = rows.detach() if isinstance(rows, Tensor) else torch.tensor(np.asarray(rows))
        dtype = self._like.dtype if tensor.is_floating_point() else None
        return tensor.to(device=self._like.device, dtype=dtype)


def built(module: Buildable, seed: int, role: str) -> Module:
    """A function is called with PyTorch's generators seeded, so that all agents get one start."""
    if not isinstance(module, Module) and callable(module):
        with seeded(int(Stream.PROBLEM.seeds(seed, *role.encode()).generate_state(1)[0])):
            module = module()
    if not isinstance(module, Module):
        raise InputError(
            f"{role} must be a torch.nn.Module or a function that builds one, not "
            f"{type(module).__name__}.",
            code="code-invalid",
        )
    return module


def private_copy(module: Buildable, seed: int, role: str) -> Module:
    own = deepcopy(built(module, seed, role))
    for name, layer in own.named_modules():
        if layer.training and getattr(layer, "track_running_stats", False):
            raise InputError(
                f"the layer {name} of {role}, a {type(layer).__name__}, keeps running statistics, "
                "which agents would not share and the result would not hold.",
                "Use LayerNorm or GroupNorm, or freeze them by calling the layer's eval().",
                code="code-invalid",
            )
    return own


def trainable(module: Module, role: str) -> list[Tensor]:
    parameters = [weights for weights in module.parameters() if weights.requires_grad]
    kinds = {(weights.dtype, weights.device) for weights in parameters}
    if not parameters:
        raise InputError(f"{role} has no parameter that requires a gradient.", code="code-invalid")
    if len(kinds) > 1 or parameters[0].dtype not in (torch.float32, torch.float64):
        found = ", ".join(sorted(f"{dtype} on {device}" for dtype, device in kinds))
        raise InputError(
            f"the parameters of {role} must be all float32 or all float64, on one device. They "
            f"are {found}.",
            code="code-invalid",
        )
    return parameters


@contextmanager
def _evaluating(module: Module) -> Iterator[None]:
    """Without dropout or gradients."""
    modes = [(layer, layer.training) for layer in module.modules()]
    try:
        with torch.no_grad(), one_thread():
            module.eval()
            yield
    finally:
        for layer, training in modes:
            layer.training = training


def _as_floats(tensor: Tensor) -> Floats:
    return np.asarray(tensor.detach().cpu().numpy(), np.float64)
