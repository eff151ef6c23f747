"""Building a user's modules, what can be told from their layers, and running them repeatably."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import TypeAlias

import torch
from torch import Tensor
from torch.nn import Module
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.parameter import is_lazy

from ..._core.errors import InputError
from ..._core.plugins import invalid
from ..._core.random import Stream
from ..._parallel.launch import user_chose_threads

Buildable: TypeAlias = Module | Callable[[], Module]
_RESHAPING = ("View", "UnsafeView", "Reshape", "Squeeze", "Unsqueeze", "Select")


def built(module: Buildable, seed: int, role: str) -> Module:
    """A function is called with PyTorch's generators seeded, so that all agents get one start."""
    if not isinstance(module, Module) and callable(module):
        with seeded(int(Stream.PROBLEM.seeds(seed, *f"the {role}".encode()).generate_state(1)[0])):
            module = module()
    if not isinstance(module, Module):
        raise invalid(
            f"the {role} must be a torch.nn.Module or a function that builds one, not "
            f"{type(module).__name__}."
        )
    for name, layer in module.named_modules():
        if any(map(is_lazy, (*layer.parameters(False), *layer.buffers(False)))):
            raise invalid(
                f"{_title(role, name, layer)} has no weights until it first sees a batch.",
                "Give the layer its sizes, or call the module on a batch of zeros in the function "
                "that builds it.",
            )
    return module


def trainable(module: Module, role: str) -> list[Tensor]:
    parameters: list[Tensor] = [weights for weights in module.parameters() if weights.requires_grad]
    kinds = {(weights.dtype, weights.device) for weights in parameters}
    if not parameters:
        raise invalid(f"the {role} has no parameter that requires a gradient.")
    if len(kinds) > 1 or parameters[0].dtype not in (torch.float32, torch.float64):
        found = ", ".join(sorted(f"{dtype} on {device}" for dtype, device in kinds))
        raise invalid(
            f"the parameters of the {role} must be all float32 or all float64, on one device. They "
            f"are {found}."
        )
    return parameters


def guard_batch_statistics(module: Module, role: str) -> bool:
    """Whether a layer normalizes by the batch. From now on, one that gets one row says so."""

    def by_batch(layer: Module) -> bool:
        return layer.training or layer.running_mean is None

    def guard(title: str) -> Callable[[Module, tuple[Tensor, ...]], None]:
        def check(layer: Module, inputs: tuple[Tensor, ...]) -> None:
            shape = list(inputs[0].shape) if inputs else []
            if len(shape) > 1 and inputs[0].numel() == shape[1] and by_batch(layer):
                raise InputError(
                    f"{title} normalizes by the batch, and was given one row.",
                    "Use batches of two rows or more, and a method such as gt-sgda: dsgda's "
                    "zerosarah takes rows singly. LayerNorm and GroupNorm have no such need.",
                    code="batch-single",
                )

        return check

    layers = {name: x for name, x in module.named_modules() if isinstance(x, _BatchNorm)}
    for name, layer in layers.items():
        layer.register_forward_pre_hook(guard(_title(role, name, layer)))
    return any(map(by_batch, layers.values()))


def ends_in_probabilities(outputs: Tensor) -> bool:
    """Whether they come from a sigmoid or a softmax, and so are no logits."""
    step = outputs.grad_fn
    while step is not None and step.name().startswith(_RESHAPING):
        step = step.next_functions[0][0]
    return step is not None and step.name().startswith(("SigmoidBackward", "SoftmaxBackward"))


@contextmanager
def evaluating(modules: Iterable[Module]) -> Iterator[None]:
    """In `eval()` mode, and with the same random numbers each time."""
    modules = list(modules)
    modes = [(layer, layer.training) for module in modules for layer in module.modules()]
    try:
        with seeded(0):
            for module in modules:
                module.eval()
            yield
    finally:
        for layer, training in modes:
            layer.training = training


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    if any(map(_is_present, ("cuda", "mps", "xpu"))):
        with torch.random.fork_rng(range(torch.cuda.device_count())):
            torch.manual_seed(seed)
            yield
        return
    before = torch.get_rng_state()
    torch.default_generator.manual_seed(seed)  # many times quicker than seeding all devices
    try:
        yield
    finally:
        torch.set_rng_state(before)


@cache
def _is_present(device: str) -> bool:
    return bool(getattr(torch, device).device_count())


@contextmanager
def one_thread() -> Iterator[None]:
    """A sum's bits depend on the number of threads, and ranks would fight for the cores."""
    before = torch.get_num_threads()
    if before == 1 or user_chose_threads():
        yield
        return
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def _title(role: str, name: str, layer: Module) -> str:
    place = f"the layer {name} of the {role}" if name else f"the {role}"
    return f"{place}, a {type(layer).__name__},"
