"""Accuracy over several classes, and a module's measures, on training and held-out rows."""

from collections.abc import Callable, Container, Sequence
from functools import partial
from typing import Any

import numpy as np

from ..._core.arrays import Floats
from ..._core.notes import inform
from ..._data.gate import Gate
from .functions import AgentFunctions

_SETS = {"train": "training", "test": "test", "validation": "validation"}


class Judge:
    """Each agent counts on its own rows. All ranks call `measure` together."""

    def __init__(
        self,
        agents: Sequence[AgentFunctions],
        total_agents: int,
        gate: Gate,
        dealt: Container[str],
        deferring: Callable[[Callable[[], Any], int], Any],
    ) -> None:
        """The `dealt` sets were spread over the agents, and a row of them is no agent's own."""
        self._agents, self._total_agents, self._gate = agents, total_agents, gate
        self._dealt, self._deferring = dealt, deferring
        self._classes, self._sets = agents[0].classes, list(agents[0].sets)
        self._measures = agents[0].learner.measures if agents[0].learner else ()
        self.descriptions: dict[str, str] = {}
        if agents[0].logits and not self._classes:
            inform(
                "scores-unjudged",
                "the problem gives no score for each class from the rows alone, so the run has no "
                "accuracy and cannot predict.",
            )

    def measure(self, points: Floats) -> dict[str, Floats]:
        metrics = self._accuracies(points) if self._classes else {}
        for name in self._sets:
            for measure in self._measures:
                if (name, measure) == ("train", "loss"):  # the objective has that
                    continue
                work = partial(AgentFunctions.set_measure, name=name, measure=measure)
                own = self._each(work, points, 2)
                sums, rows = self._gate.mean("sums of measures", own, self._total_agents).T
                metrics[f"{name}_{measure}"] = sums / rows
                text = f"mean {measure} of the centroid on the {_SETS[name]} rows"
                self.descriptions[f"{name}_{measure}"] = text
        return metrics

    def _accuracies(self, points: Floats) -> dict[str, Floats]:
        metrics, counts = {}, {}
        for name in self._sets:
            own = self._each(partial(self._count, name=name), points, 2 * self._classes)
            right, counts[name] = np.split(own, 2, axis=2)
            means = self._gate.mean("rows of each class", own, self._total_agents)
            totals = np.round(means * self._total_agents)
            all_right, all_rows = np.split(totals, 2, axis=1)
            text = f"accuracy of the centroid on the {_SETS[name]} rows"
            if name in self._dealt:
                rows = counts["train"] * (all_rows > 0)[:, None]
                right = rows * (all_right / np.where(all_rows, all_rows, 1))[:, None]
                whose = "with the classes weighted as in each agent's training rows"
            else:
                rows, whose = counts[name], "of each agent"
            by_agent = right.sum(axis=2) / rows.sum(axis=2)
            by_agent[:, rows[0].sum(axis=1) < self._gate.min_rows] = np.nan
            least = np.fmin.reduce(by_agent, axis=1, initial=np.inf)
            part = "accuracy" if name == "train" else f"{name}_accuracy"
            found = {
                f"{name}_accuracy": (all_right.sum(axis=1) / all_rows.sum(axis=1), text),
                f"agent_{part}": (by_agent, f"{text}, {whose}"),
                f"worst_{part}": (-self._gate.max("accuracy", -least), f"the least agent_{part}"),
            }
            for metric, (values, description) in found.items():
                metrics[metric], self.descriptions[metric] = values, description
        return metrics

    def _count(self, agent: AgentFunctions, z: Floats, name: str) -> Floats:
        """For each class the rows that are right, and then all its rows."""
        scores, labels = agent.set_scores(z, name)
        known = (labels >= 0) & (labels < self._classes)  # a loss may be told to ignore others
        scores, labels = scores[known], labels[known].astype(np.int64)
        right = (scores.argmax(axis=1) == labels) & ~np.isnan(scores).any(axis=1)
        return np.concatenate([np.bincount(labels, x, self._classes) for x in (right, None)])

    def _each(
        self, work: Callable[[AgentFunctions, Floats], Any], points: Floats, size: int
    ) -> Floats:
        parts = np.empty((len(points), len(self._agents), size))
        for point, local in np.ndindex(parts.shape[:2]):
            call = partial(work, self._agents[local], points[point])
            parts[point, local] = self._deferring(call, size)
        return parts
