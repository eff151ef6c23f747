"""Metrics on test and validation rows, and the calibration of scores."""

from collections.abc import Callable
from functools import partial

import numpy as np

from .._core.arrays import Array, Floats, auc_error_by_chance, squared_norms
from .._data.gate import Gate
from .._data.shards import Data, Shards
from .._kernels.scoring import auc_of_nearly_sorted, auc_of_sorted

_SCORES_AT_ONCE = 2**17
_MOVES_A_ROW = 2  # beyond which mending a ranking is slower than sorting
_LONGEST_WAIT = 128
_ENOUGH_TO_CALIBRATE = 50  # rows of each class
_NEWTON_STEPS = 60

# From this rank's rows of a set and some points, to scores of shape (points, rows).
Scorer = Callable[[Shards, Floats], Floats]


class HeldOut:
    """Each rank scores its own rows at every point, then judges all rows at some of the points.

    All ranks call its methods together.
    """

    def __init__(self, data: Data, scorer: Scorer) -> None:
        self._data, self._gate, self._scorer, self._sets = data, data.gate, scorer, data.held_out
        self._metric = "auc" if data.classifies else "mse"
        self._labels: dict[str, Floats] = {}
        self._judges: dict[str, Callable[[Floats], Floats]] = {}
        for name, shards in self._sets.items():
            self._labels[name] = labels = self._gate.rows("held-out labels", shards.labels)
            if data.classifies:
                self._judges[name] = Ranking(labels)
            else:
                self._judges[name] = partial(mean_squared_error, labels=labels)

    def measure(self, points: Floats) -> dict[str, Floats]:
        unit = self._data.target_scale**2  # errors are in the targets' own units
        return {f"{name}_{self._metric}": unit * self._measure(name, points) for name in self._sets}

    def judge(self, x: Floats, y: Floats) -> dict[str, Floats]:
        """A classifier's calibration, and its test AUC at each site."""
        data, point = self._data, np.concatenate([x, y])[None]
        if not data.classifies:
            return {}
        # Training rows flatter a model, but a few validation rows would say too little.
        spare = self._labels.get("validation", np.empty(0))
        enough = min((spare > 0).sum(), (spare < 0).sum()) >= _ENOUGH_TO_CALIBRATE
        rows = self._sets["validation"] if enough else data.train
        scores = self._scorer(rows, point)[0]
        model = {"calibration": calibrate(scores, rows, self._gate, len(data.rows))}
        if "test" in data.own_held_out:
            test = self._sets["test"]
            scores, sites = (
                self._scorer(test, point),
                map(slice, test.first_row, test.first_row[1:]),
            )
            own = np.array([_auc_and_error(scores[:, rows], test.labels[rows]) for rows in sites])
            joined = self._gate.numbers("test AUC of each site", own.ravel())
            model["site_test_auc"], model["site_test_auc_error"] = joined.reshape(-1, 2).T.copy()
        return model

    def _measure(self, name: str, points: Floats) -> Floats:
        gate, rows = self._gate, len(self._labels[name])
        at_once = gate.ranks * max(1, _SCORES_AT_ONCE // rows)
        values = []
        for first in range(0, len(points), at_once):
            scores = self._scorer(self._sets[name], points[first : first + at_once])
            whole = gate.rows_by_point("held-out scores", scores).reshape(-1, rows)
            values.append(gate.numbers("held-out metric", self._judges[name](whole)))
        return np.concatenate(values)


def auc(scores: Floats, labels: Floats) -> Floats:
    """Of each row of scores against labels of ±1. A tie counts as half."""
    classes = np.flatnonzero(labels > 0), np.flatnonzero(labels < 0)
    areas = np.empty(len(scores))
    for point, row in enumerate(scores):  # one at a time, to stay in the cache
        positives, negatives = row[classes[0]], row[classes[1]]
        positives.sort()
        negatives.sort()
        areas[point] = auc_of_sorted(positives, negatives)
    return areas


def _auc_and_error(scores: Floats, labels: Floats) -> tuple[float, float]:
    """Of one row of scores. The standard error is that of random scores."""
    if not (pairs := int((labels > 0).sum()) * int((labels < 0).sum())):
        return np.nan, np.nan
    return auc(scores, labels)[0], auc_error_by_chance(len(labels), pairs)


def mean_squared_error(scores: Floats, labels: Floats) -> Floats:
    return squared_norms(scores - labels) / len(labels)


class Ranking:
    """`auc`, to the bit, for points that mostly rank the rows much as the one before did."""

    def __init__(self, labels: Floats) -> None:
        self._labels, self._order = labels, np.empty(0, np.int64)
        # After each failure in a row, twice as many points are sorted afresh before the next try.
        self._wait = self._patience = 2

    def __call__(self, scores: Floats) -> Floats:
        scores, areas, done = np.ascontiguousarray(scores), np.empty(len(scores)), 0
        while done < len(scores):
            if afresh := min(self._wait, len(scores) - done):
                areas[done : done + afresh] = auc(scores[done : done + afresh], self._labels)
                done, self._wait = done + afresh, self._wait - afresh
                if not self._wait:
                    order = np.argsort(scores[done - 1])
                    self._order = 2 * order + (self._labels[order] > 0)
                continue
            moves = _MOVES_A_ROW * len(self._labels)
            mended = auc_of_nearly_sorted(scores[done:], self._order, moves, areas[done:])
            done, self._patience = done + mended, max(2, self._patience - mended)
            if done < len(scores):
                self._wait = self._patience = min(2 * self._patience, _LONGEST_WAIT)
        return areas


def calibrate(scores: Floats, shards: Shards, gate: Gate, agents: int) -> Floats:
    """Platt's slope and offset, from sums over each agent's rows. All ranks call this together."""

    def sums(*terms: Array) -> Floats:
        own = np.array([shards.sum_by_agent(term) for term in terms])
        return np.asarray(gate.mean("calibration sums", own.T[None], agents)[0] * agents)

    positive = shards.labels > 0
    rows, positives, total = sums(np.ones(len(scores)), positive * 1.0, scores)
    mean, negatives = total / rows, rows - positives
    spread = np.sqrt(sums((scores - mean) ** 2)[0] / rows)
    line = np.array([0, np.log((positives + 1) / (negatives + 1))])
    if not 0 < spread < np.inf:
        return line
    # Targets just inside 0 and 1 keep the slope finite when the classes are separated.
    targets = np.where(positive, (positives + 1) / (positives + 2), 1 / (negatives + 2))
    standard, step, least = (scores - mean) / spread, np.zeros(2), np.inf
    for _ in range(_NEWTON_STEPS):
        logits = (line + step)[0] * standard + (line + step)[1]
        smaller = np.exp(-np.abs(logits))
        losses = np.maximum(logits, 0) + np.log1p(smaller) - targets * logits
        errors = np.where(logits > 0, 1, smaller) / (1 + smaller) - targets
        bends = smaller / (1 + smaller) ** 2
        terms = errors * standard, errors, bends * standard**2, bends * standard, bends
        loss, by_slope, by_offset, a, b, c = sums(losses, *terms)
        if loss > least:
            step /= 2
        else:
            line, least = line + step, loss
            step = np.array([b * by_offset - c * by_slope, b * by_slope - a * by_offset])
            step /= a * c - b * b + 1e-12
        if np.abs(step).max() < 1e-4:
            break
    slope, offset = line + step
    return np.array([slope / spread, offset - slope * mean / spread])


def probabilities(scores: Floats, calibration: Floats) -> Floats:
    """`calibration` is a slope and an offset."""
    return np.asarray(np.exp(-np.logaddexp(0, -(calibration[0] * scores + calibration[1]))))
