"""The tensors of modules that no gradient moves: buffers that training changes, and frozen ones."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import Module

from ..._core.arrays import Array, Floats
from ..._core.plugins import invalid
from .frozen import Fingerprints, require_same_frozen
from .modules import one_thread

_AT_ONCE = 2**20  # values


class _Place(NamedTuple):
    """A layer may put a new tensor in a buffer's place."""

    layer: Module
    key: str

    @property
    def tensor(self) -> Tensor:
        found: Tensor = getattr(self.layer, self.key)
        return found

    @property
    def is_registered(self) -> bool:
        """Or else it is a plain attribute, which is no part of a module's state."""
        return self.key not in vars(self.layer)


class Buffers:
    """Of some modules, by their roles. A tensor's name is like `module.1.running_mean`.

    The modules hold no state of their own: each use first loads a vector of the changing buffers.
    """

    def __init__(self, modules: Mapping[str, Module]) -> None:
        self._fixed = _untrained(modules)
        self._changing: dict[str, _Place] = {}
        self.own = self.shared = np.empty(0)  # for rounds, which change it, and for measuring
        self.are_held = True  # while gradients are no round's, and so must change none

    @contextmanager
    def finding_changes(self) -> Iterator[None]:
        """Around a trial of the loss, whose changes are undone."""
        places = self._fixed
        before = {
            name: (x.tensor, x.tensor._version, x.tensor.clone()) for name, x in places.items()
        }
        yield
        changed = set()
        for name, (tensor, version, values) in before.items():
            now = places[name].tensor
            fits = isinstance(now, Tensor) and now.shape == values.shape
            if fits and now is tensor and now._version == version and _are_equal(now, values):
                continue
            if fits and places[name].is_registered:
                changed.add(places[name].layer)
            else:  # a cache, which the layer fills itself
                del places[name]
        # A layer's other buffers may change later, as may those of a layer that was skipped.
        for name, (layer, _) in list(places.items()):
            if layer in changed or (
                layer.training and getattr(layer, "track_running_stats", False)
            ):
                self._changing[name] = places.pop(name)
        if starts := [before[name][2].detach() for name in self._changing]:
            # One vector on the modules' device, so that one transfer serves all the buffers.
            self._flat = torch.cat([start.reshape(-1).double() for start in starts])
            pieces = self._flat.split([start.numel() for start in starts])
            self._pieces = [x.view(start.shape) for x, start in zip(pieces, starts, strict=True)]
            self.own = self.shared = np.array(self._flat.cpu().numpy())
            self.load(self.own)

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {name: tuple(place.tensor.shape) for name, place in self._changing.items()}

    def load(self, values: Floats) -> None:
        if self._changing:
            self._flat.copy_(torch.from_numpy(values))
            for place, piece in zip(self._changing.values(), self._pieces, strict=True):
                place.tensor.data.copy_(piece)

    def values(self) -> Floats:
        """Of the changing buffers, end to end."""
        if not self._changing:
            return np.empty(0)
        for place, piece in zip(self._changing.values(), self._pieces, strict=True):
            piece.copy_(place.tensor.data)
        return np.array(self._flat.cpu().numpy())

    def frozen(self) -> Fingerprints:
        return {name: _fingerprint(place.tensor) for name, place in self._fixed.items()}


def restore(
    role: str, module: Module, buffers: Mapping[str, Array], frozen: Fingerprints, source: str
) -> None:
    """Puts a result's buffers into a module, which must have the frozen tensors of the run."""
    places, prefix = _untrained({role: module}), f"{role}."
    frozen = {name: mark for name, mark in frozen.items() if name.startswith(prefix)}
    found = {name: _fingerprint(places[name].tensor) for name in frozen if name in places}
    require_same_frozen(frozen, found, f"the run in {source} and this {role}")
    buffers = {name: values for name, values in buffers.items() if name.startswith(prefix)}
    for name, values in buffers.items():
        if name not in places or places[name].tensor.shape != np.shape(values):
            raise invalid(
                f"the run had the buffer {name}, of shape {np.shape(values)}, and this {role} "
                "has not.",
                "Pass the module that the run trained.",
            )
    for name, values in buffers.items():  # only now, so that a refusal leaves it as it was
        places[name].tensor.data.copy_(torch.tensor(values, dtype=torch.float64))


def _untrained(modules: Mapping[str, Module]) -> dict[str, _Place]:
    places: dict[str, _Place] = {}
    for role, module in modules.items():
        frozen = [pair for pair in module.named_parameters() if not pair[1].requires_grad]
        for path, layer in module.named_modules(prefix=role):
            plain = [key for key, value in vars(layer).items() if isinstance(value, Tensor)]
            places |= {f"{path}.{key}": _Place(layer, key) for key in plain}
        for name, _ in (*frozen, *module.named_buffers()):
            path, _, key = name.rpartition(".")
            places[f"{role}.{name}"] = _Place(module.get_submodule(path), key)
    return places


def _are_equal(first: Tensor, second: Tensor) -> bool:
    return bool(torch.isclose(first.to_dense(), second.to_dense(), 0, 0, equal_nan=True).all())


def _fingerprint(tensor: Tensor) -> tuple[float, float]:
    """Its product with a fixed wave, and its length. Unlike a hash, they allow for rounding."""
    values = tensor.detach().to_dense().reshape(-1)
    values = torch.view_as_real(values).reshape(-1) if values.is_complex() else values
    product = squares = 0.0
    with one_thread():
        for at, part in enumerate(values.split(_AT_ONCE)):
            part = part.cpu().double().nan_to_num(0.5, 2, -2)
            product += float(part @ torch.arange(at, at + len(part), dtype=part.dtype).cos_())
            squares += float(part @ part)
    return product, squares**0.5
