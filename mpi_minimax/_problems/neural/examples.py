"""Arrays or a Dataset, as batches of tensors for a module."""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, IterableDataset, default_collate

from ..._core.arrays import Floats, Integers
from ..._core.plugins import invalid
from ..._io.rows import Rows

_DENSE_ENTRIES = 2**26  # larger sparse rows are made dense a batch at a time
_COPIED_ENTRIES = 2**16  # more of the spec's dense rows are converted a batch at a time
_SAMPLED = 32  # rows of a Dataset, whose targets stand for all while a run is set up


class Examples:
    """Inputs and targets, which it hands out in the dtype and on the device of some parameter.

    Rows without targets have None for them.
    """

    def __init__(self, like: Tensor, count: int) -> None:
        self._like, self.rows = like, np.arange(count)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, chosen: Integers) -> tuple[Tensor, Any]:
        raise NotImplementedError

    def known_targets(self) -> tuple[Integers, Any]:
        """Some rows and their targets: all of them, where that costs nothing."""
        rows = np.unique(np.linspace(0, len(self) - 1, _SAMPLED).astype(np.int64))
        return rows, self[rows][1]

    def parts(self, at_once: int) -> Iterator[tuple[Tensor, Any]]:
        """All rows in order. None is left alone at the end, which batch statistics cannot take."""
        if len(self):
            for part in np.array_split(self.rows, math.ceil(len(self) / at_once)):
                yield self[part]

    def _tensor(self, rows: Any) -> Tensor:
        """Whole numbers stay whole, as classes and tokens must."""
        tensor = rows.detach() if isinstance(rows, Tensor) else torch.tensor(np.asarray(rows))
        dtype = self._like.dtype if tensor.is_floating_point() else None
        return tensor.to(device=self._like.device, dtype=dtype)


class Arrays(Examples):
    """Dense or sparse. `shape` is that of one row, if the inputs were flattened."""

    def __init__(
        self, inputs: Any, targets: Any, like: Tensor, shape: tuple[int, ...] | None = None
    ) -> None:
        super().__init__(like, inputs.shape[0] if hasattr(inputs, "shape") else len(inputs))
        if hasattr(inputs, "toarray"):
            is_small = math.prod(inputs.shape) <= _DENSE_ENTRIES
            inputs = inputs.toarray() if is_small else Rows.from_matrix(inputs)
        elif isinstance(inputs, Rows):
            most = _COPIED_ENTRIES if inputs.is_dense else _DENSE_ENTRIES
            inputs = inputs.cells() if len(inputs) * inputs.width <= most else inputs
        self._shape = shape
        self._inputs = inputs if isinstance(inputs, Rows) else self._tensor(inputs)
        if hasattr(targets, "toarray"):
            targets = targets.toarray()
        self._targets = None if targets is None else self._tensor(targets)

    def __getitem__(self, chosen: Integers) -> tuple[Tensor, Any]:
        at = torch.from_numpy(chosen).to(self._like.device)
        if isinstance(self._inputs, Rows):
            inputs = self._tensor(self._inputs.take(chosen).cells())
        else:
            inputs = self._inputs.index_select(0, at)
        if self._shape:
            inputs = inputs.reshape(-1, *self._shape)
        return inputs, None if self._targets is None else self._targets.index_select(0, at)

    def known_targets(self) -> tuple[Integers, Any]:
        return self.rows, self._targets


class _Items(Examples):
    """A map-style Dataset, of which only the rows of a batch are read."""

    def __init__(self, dataset: Any, like: Tensor, name: str) -> None:
        super().__init__(like, len(dataset))
        self._name = name
        self._read: Callable[[list[int]], Any] = getattr(dataset, "__getitems__", None) or (
            lambda rows: [dataset[row] for row in rows]
        )

    def __getitem__(self, chosen: Integers) -> tuple[Tensor, Any]:
        items = self._read(chosen.tolist())
        parts = items[0] if isinstance(items[0], tuple | list) else items[:1]
        if len(parts) > 2 or not all(map(_is_numeric, parts)):
            kinds = ", ".join(type(part).__name__ for part in parts)
            raise invalid(
                f"an item of {self._name} must be (input, target) or an input alone, as tensors, "
                f"arrays or numbers. It is ({kinds}).",
                "Give the Dataset a transform that makes them so.",
            )
        batch = default_collate(items)
        inputs, *targets = map(self._tensor, [batch] if isinstance(batch, Tensor) else batch)
        return inputs, targets[0] if targets else None


def examples_of(given: Any, like: Tensor, name: str) -> Examples:
    """Of what a user passed as `data` or `test`. `name` says which, and whose."""
    found: Examples
    if isinstance(given, tuple | list) and len(given) == 2:
        inputs, targets = given
        if targets is not None and not _is_numeric(targets):
            raise invalid(
                f"the targets of {name} are not numbers.",
                "Number the classes from 0, alike on all agents.",
            )
        found = Arrays(inputs, targets, like)
        count = len(found) if targets is None else len(found.known_targets()[1])
        if count != len(found):
            raise invalid(
                f"{name} has {len(found)} inputs and {count} targets.", "It needs as many of each."
            )
    elif _is_map_style(given):
        found = _Items(given, like, name)
    else:
        raise invalid(
            f"{name} must be a pair (inputs, targets) or a map-style Dataset, not "
            f"{type(given).__name__}.",
            "The run draws the batches itself, so for a DataLoader pass its dataset.",
        )
    if not len(found):
        raise invalid(f"{name} has no rows.")
    return found


def as_floats(tensor: Tensor) -> Floats:
    return np.asarray(tensor.detach().cpu().numpy(), np.float64)


def _is_map_style(given: Any) -> bool:
    if isinstance(given, DataLoader | IterableDataset | Mapping | tuple | str):
        return False
    return hasattr(given, "__getitem__") and hasattr(given, "__len__")


def _is_numeric(value: Any) -> bool:
    if isinstance(value, Tensor) or hasattr(value, "toarray"):
        return True
    return not hasattr(value, "getpixel") and np.asarray(value).dtype.kind in "biuf"
