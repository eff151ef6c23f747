"""A module's weights and gradients as views of the engine's flat rows."""

import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import Module
from torch.nn.modules.module import register_module_forward_hook

from ..._core.arrays import FLOAT32, FLOAT64, Floats, Integers, is_placed, offsets, placed_zeros
from ..._core.plugins import invalid
from .buffers import Buffers
from .modules import one_thread, seeded

_MEASURING_BYTES = 2**25  # of the layers' outputs, for the rows that are measured together
_FEWEST_MEASURED = 32


class _Way(NamedTuple):
    """Of taking a loss. Both decide its last bits, and so must not depend on the ranks."""

    rows: int  # that go through the module at once
    offset: int  # of z, for `is_placed`


class FlatVector:
    """Some tensors, of one dtype and on one device, as the pieces of one vector.

    In a float32 run, float32 tensors on the CPU become views of the rows that they are given.
    Others are views of a vector of their own, which one flat copy fills.
    """

    def __init__(self, tensors: Sequence[Tensor]) -> None:
        self.tensors = list(tensors)
        self._sizes = [tensor.numel() for tensor in tensors]
        pieces = [tensor.detach().reshape(-1) for tensor in tensors]
        self._vector = vector = torch.cat(pieces) if pieces else torch.empty(0, dtype=torch.float32)
        self.size, self.dtype, self.device = len(vector), vector.dtype, vector.device
        self._own_offset: int | None = None  # while the vector is its own
        self._point_at(self._vector)

    def values(self) -> Floats:
        """A copy, in the tensors' precision."""
        return np.array(self._vector.cpu().numpy())

    def set(self, values: Floats, offset: int = 0) -> None:
        """The tensors may be views of the values from now on, if `is_placed` at that offset."""
        can_view, given = self._can_view(values), _as_tensor(values)
        if can_view and is_placed(given.numpy(), offset):
            if given.data_ptr() != self._vector.data_ptr():
                self._point_at(given)
            self._own_offset = None
            return
        if can_view and self._own_offset != offset:
            self._point_at(torch.from_numpy(placed_zeros(values.shape, FLOAT32, offset)))
        elif self._own_offset is None:
            self._point_at(torch.empty(self.size, dtype=self.dtype, device=self.device))
        self._own_offset = offset
        self._vector.copy_(given)

    @contextmanager
    def adding_to(self, out: Floats) -> Iterator[list[Tensor]]:
        """A gradient for each tensor. What the block adds to them is added to `out`."""
        if self._can_view(out):
            yield self._pieces(torch.from_numpy(out))
            return
        own = torch.zeros(self.size, dtype=self.dtype, device=self.device)
        yield self._pieces(own)
        out += own.cpu().numpy()

    def _can_view(self, values: Floats) -> bool:
        is_plain = self.dtype == torch.float32 and self.device.type == "cpu"
        return is_plain and values.dtype == FLOAT32

    def _point_at(self, vector: Tensor) -> None:
        self._vector = vector
        for tensor, piece in zip(self.tensors, self._pieces(vector), strict=True):
            tensor.data = piece

    def _pieces(self, vector: Tensor) -> list[Tensor]:
        pieces = vector.split_with_sizes(self._sizes)
        return [piece.view_as(tensor) for piece, tensor in zip(pieces, self.tensors, strict=True)]


class FlatLoss:
    """One agent's mean loss on a batch and its gradient, at flat x and y.

    A call is a `LocalProblem.gradient`. `add_to` and `measure` instead take z = (x, y) whole, and
    work in the engine's own rows with no copy.
    """

    works_in_place = True  # by which a run knows it, without importing PyTorch
    needed = slice(0, None)  # the columns of a gradient that are used, if only x's or y's are

    def __init__(
        self,
        x: Sequence[Tensor],
        y: Sequence[Tensor],
        loss: Callable[[Integers], Tensor],
        buffers: Buffers,
        rows_at_once: int,
        agent: int,
        seed: int,
        mixes_rows: bool,
    ) -> None:
        """With `mixes_rows`, a row's loss depends on the others in its part, as with BatchNorm."""
        self.x, self.y = FlatVector(x), FlatVector(y)
        # A round's point lies at the agent's row. A centroid is one vector for all, and lies at 0.
        self._in_a_round = _Way(rows_at_once, agent * (self.x.size + self.y.size))
        self.dtype = FLOAT32 if self.x.dtype == torch.float32 else FLOAT64
        self._tensors = self.x.tensors + self.y.tensors
        self._starts = offsets([tensor.numel() for tensor in self._tensors]).tolist()
        self.layers = tuple(slice(low, high) for low, high in pairwise(self._starts) if low < high)
        self._loss, self._buffers, self._seed, self._draws = loss, buffers, seed, True
        self._mixes_rows, self.measured_at_once = mixes_rows, rows_at_once

    def try_out(self, batch: Integers) -> None:
        """Learns from a few rows whether the loss draws random numbers, and its size in memory."""
        outputs: list[int] = []

        def count(layer: Module, inputs: object, output: object) -> None:
            first = output[0] if isinstance(output, tuple) and output else output
            if isinstance(first, Tensor) and next(layer.children(), None) is None:
                outputs.append(first.numel() * first.element_size())

        with torch.enable_grad(), seeded(0), register_module_forward_hook(count):
            before = torch.get_rng_state()
            self._loss(batch)
            on_cpu = self.x.device.type == "cpu"
            # Seeding is dear, and so is skipped unless it is needed.
            self._draws = not (on_cpu and torch.equal(before, torch.get_rng_state()))
        affordable = _MEASURING_BYTES * len(batch) // max(1, sum(outputs))
        self.measured_at_once = min(self._in_a_round.rows, max(_FEWEST_MEASURED, affordable))

    def __call__(self, x: Floats, y: Floats, batch: Integers) -> tuple[Floats, Floats]:
        z = np.concatenate([x, y])
        self.add_to(total := np.zeros_like(z), z, batch, 1.0)
        return total[: len(x)], total[len(x) :]

    def value(self, x: Floats, y: Floats, batch: Integers) -> float:
        self._buffers.load(self._buffers.shared)
        with torch.enable_grad(), one_thread():  # the loss may differentiate
            shares = self._shares(x, y, self._two_or_more(batch), _Way(self.measured_at_once, 0))
            return float(sum(share.item() for share in shares))

    def add_to(self, out: Floats, z: Floats, batch: Integers, weight: float) -> None:
        """out += weight × the batch's mean gradient, for a round."""
        buffers = self._buffers
        buffers.load(buffers.own)
        if buffers.are_held:
            self._add(out, z, self._two_or_more(batch), weight, self._in_a_round)
        else:
            self._add(out, z, batch, weight, self._in_a_round)
            buffers.own[:] = buffers.values()

    def measure(self, out: Floats, z: Floats, batch: Integers) -> float:
        """The same with a weight of 1, for a metric or a probe. Returns the mean loss."""
        self._buffers.load(self._buffers.shared)
        return self._add(out, z, self._two_or_more(batch), 1.0, _Way(self.measured_at_once, 0))

    def _two_or_more(self, batch: Integers) -> Integers:
        return np.repeat(batch, 2) if self._mixes_rows and len(batch) == 1 else batch

    def _add(self, out: Floats, z: Floats, batch: Integers, weight: float, way: _Way) -> float:
        with torch.enable_grad(), one_thread():
            shares = self._shares(z[: self.x.size], z[self.x.size :], batch, way)
            if out.dtype == FLOAT32:
                return self._backward(out, shares, weight)
            # In a float64 run, the parts are added up and weighted as doubles.
            total = np.zeros_like(out)
            value = sum(self._backward(total, [share], 1.0) for share in shares)
            total *= weight
            out += total
            return value

    def _backward(self, out: Floats, shares: Iterable[Tensor], weight: float) -> float:
        """Adds weight × the shares' gradients to `out`, and returns their sum."""
        value, tensors, dim_x = 0.0, self._tensors, self.x.size
        columns = range(len(out))[self.needed]
        needed = [
            one for one, start in zip(tensors, self._starts, strict=False) if start in columns
        ]
        with self.x.adding_to(out[:dim_x]) as in_x, self.y.adding_to(out[dim_x:]) as in_y:
            for share in shares:
                # Only for this step, since a loss may call backward or zero_grad itself.
                for tensor, gradient in zip(tensors, in_x + in_y, strict=True):
                    tensor.grad = gradient
                try:
                    if needed:
                        (weight * share).backward(inputs=needed)
                finally:
                    for tensor in tensors:
                        tensor.grad = None
                value += share.item()
        return value

    def _shares(self, x: Floats, y: Floats, batch: Integers, way: _Way) -> Iterator[Tensor]:
        """The losses of the batch's parts, which add up to its mean."""
        self.x.set(x, way.offset)
        self.y.set(y, way.offset + len(x))
        for part in self._parts(batch, way.rows):
            if self._draws:  # the same batch must meet the same dropout at a second point
                with seeded(zlib.crc32(part.tobytes(), self._seed)):
                    loss = self._loss(part)
            else:
                loss = self._loss(part)
            if not isinstance(loss, Tensor) or loss.numel() != 1:
                found = f"shape {tuple(loss.shape)}" if isinstance(loss, Tensor) else repr(loss)
                raise invalid(
                    f"the loss must return a tensor of one number, the batch's mean, not {found}."
                )
            yield loss if len(part) == len(batch) else loss * (len(part) / len(batch))

    def _parts(self, batch: Integers, at_once: int) -> list[Integers]:
        firsts = range(0, len(batch), at_once)
        if self._mixes_rows:  # each part must be like the whole, even where that is sorted by class
            return [batch[first :: len(firsts)] for first in range(len(firsts))]
        return [batch[first : first + at_once] for first in firsts]


def _as_tensor(values: Floats) -> Tensor:
    """PyTorch takes no read-only array, and the point that an estimator is handed is one."""
    if not values.flags.writeable:
        values = values.view()
        with suppress(ValueError):
            values.flags.writeable = True
    return torch.from_numpy(values if values.flags.carray else values.copy())
