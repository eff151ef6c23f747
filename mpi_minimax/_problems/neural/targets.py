"""Handing a loss its targets in the form that PyTorch's own losses expect.

A loss is tried on two rows while the calls that it makes are watched. Given another form, several
of them return a wrong number and no error.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from ..._core.errors import InputError

_OF_CLASSES = (functional.cross_entropy, functional.nll_loss, functional.multi_margin_loss)
_OF_CHANCES = (functional.binary_cross_entropy, functional.binary_cross_entropy_with_logits)
_OF_SIGNS = (functional.soft_margin_loss, functional.hinge_embedding_loss)
_OF_NUMBERS = (
    functional.mse_loss,
    functional.l1_loss,
    functional.smooth_l1_loss,
    functional.huber_loss,
)
_CASTS = (Tensor.long, Tensor.int, Tensor.to, Tensor.type)
_SET_CLASSES = "For the spec's data, data.target: classes numbers the classes from 0."


class Form(NamedTuple):
    """What is done to targets on their way to a loss. The default does nothing."""

    dtype: torch.dtype | None = None
    row: tuple[int, ...] | None = None  # the shape of one target
    unsigned: bool = False  # 0 in place of -1

    def of(self, targets: Any) -> Any:
        if self.unsigned:
            targets = targets.clamp(min=0)
        if self.row is not None:
            targets = targets.reshape(len(targets), *self.row)
        return targets if self.dtype is None else targets.to(self.dtype)


class _MismatchError(Exception):
    def __init__(self, fact: str, remedy: str, form: Form | None = None) -> None:
        self.error, self.form = InputError(fact, remedy, code="target-mismatch"), form


def fitting_form(
    loss: Callable[[Any], object], targets: Any, signed: bool, whole: bool
) -> tuple[Form, bool]:
    """The form that the loss needs, and whether it takes the targets as numbers of classes.

    `signed` targets are two classes as ±1, and `whole` says that no row's target has a fraction.
    """
    if targets is None:
        loss(None)
        return Form(), False

    def attempt(form: Form) -> tuple[Form, bool]:
        with _Watch(given := form.of(targets.clone()), signed, whole) as watch:
            loss(given)
        return form, watch.saw_classes

    try:
        return attempt(Form())
    except _MismatchError as first:
        try:
            if first.form:
                return attempt(first.form)
        except _MismatchError:
            pass
        raise first.error from None


class _Watch(TorchFunctionMode):  # type: ignore[misc]
    def __init__(self, targets: Tensor, signed: bool, whole: bool) -> None:
        super().__init__()
        self._targets, self._signed, self._whole = targets, signed, whole
        self.saw_classes = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in _OF_CLASSES:
            self._check_classes(func.__name__, args[0], args[1], kwargs.get("ignore_index", -100))
        elif func in (*_OF_CHANCES, *_OF_SIGNS, *_OF_NUMBERS):
            self._check_numbers(func, args[0], args[1])
        result = func(*args, **kwargs)
        if func in _CASTS and not self._whole and self._is_cut_short(args[0], result):
            raise _MismatchError(
                "the loss cuts its targets to whole numbers, but they have fractions. Unless they "
                "are classes, data.prepare centres and scales them.",
                _SET_CLASSES,
            )
        return result

    def _check_classes(self, name: str, outputs: Tensor, targets: Tensor, ignored: int) -> None:
        if outputs.ndim == 1 and not self._are_ours(targets):  # one row's scores
            return
        if outputs.ndim == 1 or outputs.shape[1] == 1:
            raise _MismatchError(
                f"{name} needs a score for each class, and the module gives one a row.",
                "Give it more outputs, or use binary_cross_entropy_with_logits.",
            )
        if targets.shape == outputs.shape:  # each class's probability
            return
        count, row = outputs.shape[1], tuple(outputs.shape[2:])
        counted = targets[targets != ignored]
        is_outside = bool(((counted < 0) | (counted >= count)).any())
        if targets.dtype != torch.long or targets.ndim != outputs.ndim - 1 or is_outside:
            fits = self._whole and self._targets.numel() * count == outputs.numel()
            raise _MismatchError(
                f"{name} needs the number of a class, from 0 to {count - 1}, for outputs of shape "
                f"{tuple(outputs.shape)}. {_described(targets)}",
                _SET_CLASSES,
                Form(torch.long, row, self._signed) if fits else None,
            )
        ours = Form(torch.long, unsigned=self._signed).of(self._targets)
        self.saw_classes |= outputs.ndim == 2 and torch.equal(targets, ours.reshape(-1))

    def _check_numbers(self, func: Any, outputs: Tensor, targets: Tensor) -> None:
        needs, is_outside = "real targets", False
        if func in _OF_CHANCES:
            needs, is_outside = "targets from 0 to 1", bool(((targets < 0) | (targets > 1)).any())
        elif func in _OF_SIGNS:
            needs, is_outside = "targets of ±1", bool((targets == 0).any())
        # A row and a column would be broadcast to a square.
        is_crossed = outputs.shape != targets.shape and outputs.numel() == targets.numel()
        is_whole = self._are_ours(targets) and not targets.is_floating_point()
        if is_outside or is_whole or (is_crossed and outputs.ndim and targets.ndim):
            fits = self._targets.numel() == outputs.numel()
            unsigned = self._signed and func in _OF_CHANCES
            raise _MismatchError(
                f"{func.__name__} needs {needs}, in the outputs' shape {tuple(outputs.shape)}. "
                f"{_described(targets)}",
                "Convert them in the loss. Two classes of the spec's data are ±1.",
                Form(outputs.dtype, tuple(outputs.shape[1:]), unsigned) if fits else None,
            )

    def _are_ours(self, tensor: Tensor) -> bool:
        """Whether it is the targets, or a view of them."""
        return bool(tensor.data_ptr() == self._targets.data_ptr())

    def _is_cut_short(self, tensor: Tensor, result: Any) -> bool:
        is_whole = isinstance(result, Tensor) and not result.is_floating_point()
        return is_whole and self._are_ours(tensor)


def _described(targets: Tensor) -> str:
    kind = str(targets.dtype).removeprefix("torch.")
    low, high = targets.min().item(), targets.max().item()
    return f"Its targets are {kind}, of shape {tuple(targets.shape)}, from {low:g} to {high:g}."
