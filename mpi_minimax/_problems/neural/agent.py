"""One agent's PyTorch modules and its rows, as a `LocalProblem`."""

import inspect
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from copy import deepcopy
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor
from torch.nn import Module

from ..._core.arrays import Array, Floats, Integers
from ..._core.errors import InputError
from ..._core.plugins import invalid
from ..._core.random import Stream
from ..interface import Agent, LocalProblem, held_features
from .buffers import Buffers, restore
from .examples import Arrays, Examples, as_floats, examples_of
from .flat import FlatLoss
from .frozen import Fingerprints
from .modules import (
    Buildable,
    built,
    ends_in_probabilities,
    evaluating,
    guard_batch_statistics,
    one_thread,
    seeded,
    trainable,
)
from .targets import fitting_form

OfBatch: TypeAlias = Callable[[Tensor, Any], Tensor]  # of inputs and targets: a batch's mean
Measures: TypeAlias = Mapping[str, Callable[..., Tensor | float]]


@dataclass(frozen=True, kw_only=True)
class Differentiated(LocalProblem):
    """Made by `mpi_minimax.torch`, so its gradient is that of its value."""

    learner: "Learner"


class Learner:
    """One agent's copy of a module and of any adversary, and its rows.

    An objective makes one, lets it `prepare` a loss, and returns its `problem`.
    """

    classes: int  # that it tells apart with a score for each, or 0
    has_score: bool  # whether it gives one number a row

    def __init__(
        self, agent: Agent, module: Buildable, data: Any, test: Any, rows_at_once: int
    ) -> None:
        if data is None and held_features(agent) is None:
            raise invalid("the spec has no `data`.", "Pass data=(inputs, targets).")
        if data is None and test is not None:
            raise invalid(
                "test= goes with data=, which is not given.",
                "Hold out rows of the spec's data with data.test.",
            )
        if rows_at_once < 1:
            raise invalid(f"rows_at_once must be 1 or more, not {rows_at_once}.")
        self._agent, self._at_once, self.has_own_data = agent, rows_at_once, data is not None
        self._modules: dict[str, Module] = {}
        self._variables: list[Tensor] = []
        self._by_batch = False  # whether a row's output depends on the rest of its batch
        self.module, self._weights = self.adopt(module, "module")
        self.adversary: Module | Tensor | None = None
        self.sets: dict[str, Examples] = {}
        for name, key, given in (("train", "data", data), ("test", "test", test)):
            if given is not None:
                whose = f"{key}= of agent {agent.index}"
                self.sets[name] = examples_of(given, self._weights[0], whose)
        if data is None:
            self.sets["train"] = self.examples(held_features(agent), agent.labels)
        self._train = self.sets["train"]
        self._signed = data is None and agent.positive_share is not None
        self._width = 0  # of its outputs, or 0 if it takes other inputs, as a generator does
        self._gives_probabilities = False
        self._known_rows, self._known = self._train.known_targets()
        self._is_labelled = self._known is not None and self._known.numel() == len(self._known)
        is_whole = self._is_labelled and not self._known.is_floating_point()
        self.classifies = self._signed or is_whole

    def adopt(self, module: Buildable, role: str) -> tuple[Module, list[Tensor]]:
        """This agent's own copy, and its weights to train."""
        self._modules[role] = own = deepcopy(built(module, self._agent.seed, role))
        self._by_batch |= guard_batch_statistics(own, role)
        self._variables += (weights := trainable(own, role))
        return own, weights

    def variable(self, start: Tensor) -> Tensor:
        self._variables.append(start.detach().to(self._weights[0], copy=True).requires_grad_())
        return self._variables[-1]

    def require_two_classes(self) -> None:
        for name in self.sets:
            if others := set(self._one_target_a_row(name).unique().tolist()) - {-1, 0, 1}:
                raise invalid(
                    f"agent {self._agent.index} has the target {min(others):g} in its {name} set, "
                    "where two classes are needed: 1, and 0 or -1.",
                    "For the spec's data, set data.positive. dro takes more, with a loss such as "
                    "cross_entropy.",
                )
        self.classifies = True

    def one_score(self, inputs: Tensor) -> Tensor:
        outputs: Tensor = self.module(inputs)
        if outputs.numel() != len(inputs):
            raise invalid(
                f"the module must give one score a row, but gives the shape {tuple(outputs.shape)} "
                f"for {len(inputs)}."
            )
        return outputs.reshape(-1)

    def with_ridge(self, loss: Tensor, ridge: float) -> Tensor:
        if not ridge:
            return loss
        return loss + ridge / 2 * sum(weights.square().sum() for weights in self._weights)

    def of_batch(self, function: Callable[..., Any], needs_adversary: bool = False) -> OfBatch:
        """A user's function, whose number of arguments says what it is passed."""
        match 4 if needs_adversary else _arguments_needed(function):
            case 2:
                return lambda inputs, targets: function(self.module(inputs), targets)
            case 3:
                return lambda inputs, targets: function(self.module, inputs, targets)
        return lambda inputs, targets: function(self.module, self.adversary, inputs, targets)

    @one_thread()
    def prepare(self, loss: OfBatch, is_of_outputs: bool) -> None:
        """Tries the loss on two rows, for what it needs and changes, and what the module gives.

        `is_of_outputs` says that the loss surely judges the module's outputs by the targets.
        """
        inputs, targets = self._train[self._trial_rows()]
        if self._signed:  # so that an agent with one class settles on the same form
            targets = targets.new_tensor([-1, 1])
        is_whole = self._known is not None and bool((self._known == self._known.long()).all())
        self.buffers = Buffers(self._modules)
        starts = [(tensor, tensor.detach().clone()) for tensor in self._variables]
        with torch.enable_grad(), seeded(0), self.buffers.finding_changes():
            self._form, takes_classes = fitting_form(
                lambda targets: loss(inputs.clone(), targets), targets, self._signed, is_whole
            )
        # The loss works, so a failure means only that the module takes other inputs.
        with torch.enable_grad(), evaluating([self.module]), suppress(Exception):
            outputs = self.module(inputs)
            if len(outputs) == len(inputs):
                self._width = outputs[0].numel()
                self._gives_probabilities = ends_in_probabilities(outputs)
        for tensor, start in starts:  # which a loss may have clamped
            tensor.data.copy_(start)
        self.classes = self._count_classes(takes_classes or (is_of_outputs and self.classifies))
        self.has_score = self._width == 1 and self._is_labelled
        if "test" in self.sets and (self.classes or self.has_score):  # as the run will judge it
            self._one_target_a_row("test")

    def problem(
        self,
        loss: OfBatch,
        y: Sequence[Tensor],
        keys: dict[str, Any],
        *,
        measures: Measures | None,
        test_loss: OfBatch | None,
        more_x: Sequence[Tensor] = (),
    ) -> LocalProblem:
        agent, self.measures = self._agent, self._named(measures or {})
        if test_loss and (self.classes or "test" in self.sets):
            self.measures["loss"] = test_loss

        def of_rows(batch: Integers) -> Tensor:
            inputs, targets = self._train[batch]
            return loss(inputs, self._form.of(targets))

        x = [*self._weights, *more_x]
        seed = int(Stream.AGENT.seeds(agent.seed, agent.index, 0).generate_state(1)[0])
        self._loss = objective = FlatLoss(
            x, y, of_rows, self.buffers, self._at_once, agent.index, seed, self._by_batch
        )
        x0, y0 = objective.x.values(), objective.y.values()
        objective.try_out(self._trial_rows())
        is_scored = self.has_score or (self.classes and (self._signed or agent.classes))
        if is_scored and not self.has_own_data:
            keys = {"score": self.score} | keys
        return Differentiated(
            x0=x0,
            y0=y0,
            rows=len(self._train),
            gradient=objective,
            value=objective.value,
            learner=self,
            **keys,
        )

    @one_thread()
    def mean(self, judge: OfBatch, x: Floats, y: Floats, examples: Examples) -> float:
        """Over all those rows. The judge may differentiate."""
        total = 0.0
        self._loss.x.set(x)
        self._loss.y.set(y)
        for inputs, targets in examples.parts(self._loss.measured_at_once):
            with torch.enable_grad(), self._evaluating():
                value = torch.as_tensor(judge(inputs, self._form.of(targets)))
            if value.numel() != 1:
                raise invalid(
                    "a measure must return one number, the batch's mean, not the shape "
                    f"{tuple(value.shape)}."
                )
            total += len(inputs) * value.item()
        return total / max(1, len(examples))

    def accuracy(self, inputs: Tensor, targets: Tensor) -> Tensor:
        """Of one score a row, for two classes."""
        boundary = 0.5 if self._gives_probabilities else 0.0
        return ((self.one_score(inputs) > boundary) == (targets.reshape(-1) > 0)).double().mean()

    # What a run asks of it

    def restore(self, buffers: Mapping[str, Array], frozen: Fingerprints, source: str) -> None:
        """From the result in `source`, to predict with."""
        for role, module in self._modules.items():
            restore(role, module, buffers, frozen, source)
        self.buffers.shared = self.buffers.values()

    def examples(self, features: Any, labels: Floats | None) -> Examples:
        """Of rows of the spec's data."""
        targets = labels.astype(np.int64) if self._agent.classes and labels is not None else labels
        return Arrays(features, targets, self._weights[0], self._agent.shape)

    @one_thread()
    def scores(self, x: Floats, examples: Examples) -> tuple[Floats, Floats]:
        """Each row's score or its logits, and its target, with 0 for the spec's class -1."""
        self._loss.x.set(x)
        scores, labels = [np.empty((0, self.classes) if self.classes else 0)], [np.empty(0)]
        score = self._class_scores if self.classes else self.one_score
        for inputs, targets in examples.parts(self._loss.measured_at_once):
            with torch.no_grad(), self._evaluating():
                scores.append(as_floats(score(inputs)))
            if targets is not None:
                labels.append(as_floats(targets).ravel())
        targets = np.concatenate(labels)
        return np.concatenate(scores), np.maximum(targets, 0) if self._signed else targets

    def score(self, x: Floats, features: Any) -> Floats:
        """As `LocalProblem.score`, but also of `Rows`."""
        scores = self.scores(x, self.examples(features, None))[0]
        return scores[:, 1] - scores[:, 0] if self.classes and self._signed else scores

    def _one_target_a_row(self, name: str) -> Tensor:
        """The targets that are known of one of the `sets`, which is refused unless it has that."""
        _, targets = self.sets[name].known_targets()
        if targets is None or targets.numel() != len(targets):
            raise invalid(f"agent {self._agent.index} needs one target a row in its {name} set.")
        return targets

    def _class_scores(self, inputs: Tensor) -> Tensor:
        """Logits, also from a module that gives probabilities, or one score for two classes."""
        outputs: Tensor = self.module(inputs).reshape(len(inputs), -1).double()
        are_probabilities = self._gives_probabilities
        if self._width == 1:
            outputs = torch.hstack([1 - outputs if are_probabilities else 0 * outputs, outputs])
        return outputs.clamp(min=1e-300).log() if are_probabilities else outputs

    def _count_classes(self, is_classifier: bool) -> int:
        """That the module tells apart by a score for each, or 0."""
        width, known = self._width, self._agent.classes
        if self.has_own_data or not known:
            fits = width == 2 if self._signed else width > 1
            return width if is_classifier and self._is_labelled and fits else 0
        if width == len(known) or (width, len(known)) == (1, 2):
            return len(known)
        if is_classifier and width:
            raise InputError(
                f"the data has {len(known)} classes, and the module gives {width} scores a row.",
                "Give it an output for each class: len(agent.classes).",
                code="target-mismatch",
            )
        return 0

    def _trial_rows(self) -> Integers:
        """Two, with the least and the largest target."""
        if self._known is None:
            return np.resize(self._known_rows, 2)
        targets = self._known.reshape(len(self._known), -1).double()
        return self._known_rows[[int(targets.amin(1).argmin()), int(targets.amax(1).argmax())]]

    def _named(self, measures: Measures) -> dict[str, OfBatch]:
        if not isinstance(measures, Mapping) or not all(map(callable, measures.values())):
            raise invalid("measures must be a dict of functions by name.")
        for name in measures:
            if not str(name).isidentifier() or name in ("accuracy", "auc", "loss", "mse"):
                raise invalid(
                    f"a measure cannot have the name {name!r}.",
                    "Use letters, digits and underscores, but not accuracy, auc, loss or mse.",
                )
        return {name: self.of_batch(function) for name, function in measures.items()}

    @contextmanager
    def _evaluating(self) -> Iterator[None]:
        self.buffers.load(self.buffers.shared)
        with evaluating(self._modules.values()):
            yield


def _arguments_needed(function: Callable[..., Any]) -> float:
    parameters = inspect.signature(getattr(function, "forward", function)).parameters.values()
    if any(one.kind == one.VAR_POSITIONAL for one in parameters):
        return math.inf
    by_place = [one for one in parameters if one.kind <= one.POSITIONAL_OR_KEYWORD]
    return sum(one.default is one.empty for one in by_place)
