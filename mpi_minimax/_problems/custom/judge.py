"""A custom problem's metrics beside J: its own, those of its scores, and a module's measures."""

from collections.abc import Callable
from functools import partial

import numpy as np
from msgspec.structs import replace

from ..._core.arrays import Floats
from ..._core.errors import InputError
from ..._core.notes import inform
from ..._core.plugins import invalid
from ..._data.shards import Data, Shards
from ..._io.rows import Rows
from ..base import ProblemSetting
from ..held_out import HeldOut
from .checks import OVER_AGENTS
from .functions import AgentFunctions, Team

_SETS = {"train": "training", "test": "test", "validation": "validation"}


class Judge:
    """Each agent counts on its own rows. All ranks call its methods together."""

    def __init__(self, setting: ProblemSetting, team: Team, ways: dict[str, str]) -> None:
        """`ways` has the key in `OVER_AGENTS` of each of the problem's own metrics."""
        first, data = team.agents[0], setting.data
        self._team, self._setting, self._gate = team, setting, setting.gate
        self._ways, self._classes, self._sets = ways, first.classes, list(first.sets)
        self._measures = first.learner.measures if first.learner else ()
        self.has_own_test = bool(first.learner and "test" in first.learner.sets)
        # These sets were spread over the agents, and a row of them is no agent's own.
        self._dealt = data.held_out.keys() - data.own_held_out if data else set()
        self.descriptions = {
            name: f"the problem's own metric at the centroid, {OVER_AGENTS[way]}"
            for name, way in ways.items()
        }
        with self._gate.together():
            if first.local.score and not data:
                fact = f"{team.name} gives a score, which needs the spec's `data`."
                raise InputError(fact, code="key-missing")
        self.held_out: HeldOut | None = None
        if first.learner and self.has_own_test:
            self._dealt = set()
            if first.learner.has_score:
                self.held_out = HeldOut(self._own_test_set(), partial(self._scores, _of_own_test))
        elif data and first.local.score and not data.classes:
            if not first.scores_rows:  # once, and not at every point
                sets = {name: replace(x, rows=x.rows.sparse()) for name, x in data.held_out.items()}
                data = replace(data, held_out=sets)
            self.held_out = HeldOut(data, partial(self._scores, AgentFunctions.scores))
        if first.logits and not self._classes:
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
                own = self._team.each(work, points, 2)
                sums, rows = self._setting.mean("sums of measures", own).T
                metrics[f"{name}_{measure}"] = sums / rows
                text = f"mean {measure} of the centroid on the {_SETS[name]} rows"
                self.descriptions.setdefault(f"{name}_{measure}", text)
        return metrics

    def own_metrics(self, points: Floats) -> dict[str, Floats]:
        if not self._ways:
            return {}
        what, largest = "the problem's own metrics", self._setting.largest
        parts = self._team.each(self._listed, points, len(self._ways))
        taken = {"each": parts, "mean": self._setting.mean(what, parts)}
        if {"max", "min"}.intersection(self._ways.values()):
            taken |= {"max": largest(what, parts), "min": -largest(what, -parts)}
        return {name: taken[way][..., at] for at, (name, way) in enumerate(self._ways.items())}

    def _listed(self, agent: AgentFunctions, z: Floats) -> list[float]:
        if (values := agent.metrics(z)).keys() != self._ways.keys():
            raise invalid(f"{agent.name('metrics')} must return the same names every time.")
        return [values[name] for name in self._ways]

    def _accuracies(self, points: Floats) -> dict[str, Floats]:
        metrics, counts = {}, {}
        for name in self._sets:
            own = self._team.each(partial(self._count, name=name), points, 2 * self._classes)
            right, counts[name] = np.split(own, 2, axis=2)
            means = self._setting.mean("rows of each class", own)
            totals = np.round(means * self._setting.total_agents)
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
                metrics[metric] = values
                self.descriptions.setdefault(metric, description)
        return metrics

    def _count(self, agent: AgentFunctions, z: Floats, name: str) -> Floats:
        """For each class the rows that are right, and then all its rows."""
        scores, labels = agent.set_scores(z, name)
        known = (labels >= 0) & (labels < self._classes)  # a loss may be told to ignore others
        scores, labels = scores[known], labels[known].astype(np.int64)
        right = (scores.argmax(axis=1) == labels) & ~np.isnan(scores).any(axis=1)
        return np.concatenate([np.bincount(labels, x, self._classes) for x in (right, None)])

    def _scores(
        self,
        score: Callable[[AgentFunctions, Floats, Rows], Floats],
        shards: Shards,
        points: Floats,
    ) -> Floats:
        scores, starts = np.empty((len(points), len(shards.labels))), shards.first_row
        for local, agent in enumerate(self._team.agents):
            rows, own = shards.of_agent(local)[0], slice(starts[local], starts[local + 1])
            for point, z in enumerate(points):
                scores[point, own] = self._team.deferring(partial(score, agent, z, rows), len(rows))
        return scores

    def _own_test_set(self) -> Data:
        """The targets of the agents' `test=`, for a module that gives one score a row."""
        gate, name = self._gate, self._team.name
        with gate.together():
            own = [agent.set_scores(agent.start, "test")[1] for agent in self._team.agents]
        labels, counts = np.concatenate(own), np.array(list(map(len, own)))
        found = (~np.isin(labels, (-1, 0, 1))).any(), (labels > 0).any(), (labels <= 0).any()
        is_real, *classes = gate.max("classes present", np.array(found, np.float64))
        with gate.together():
            if not (is_real or all(classes)):
                fact = f"the test= rows of {name} have one class only, and an AUC needs two."
                raise InputError(fact, code="label-classes")
        labels = labels if is_real else np.where(labels > 0, 1.0, -1.0)
        no_features = Rows.from_matrix(np.empty((len(labels), 0)))
        test = Shards(no_features, labels, counts, np.arange(len(labels)))
        none = np.zeros(self._setting.total_agents, np.int64)
        return Data(test, {"test": test}, not is_real, none, none, {}, gate=gate)


def _of_own_test(agent: AgentFunctions, z: Floats, rows: Rows) -> Floats:
    return agent.set_scores(z, "test")[0]
