"""Metrics on test and validation rows, and the calibration of scores."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import Any

import numpy as np
from msgspec.structs import replace

from .._core.arrays import Array, Floats, auc_error_by_chance
from .._core.notes import inform
from .._data.gate import Gate
from .._data.shards import Data, Shards
from .._kernels.scoring import Auc, halves_won
from .histograms import Histogram, summed_histogram

MOST_ROWS_ON_A_RANK = 2**21  # of a set whose scores at one point may all go to one rank
_CACHED_SCORES = 2**17
_MOST_SCORES = 2**22  # that a rank makes at once, unless one point has more
_POINTS_A_PASS = 16  # that `linear_scores` takes for the price of one
_SAMPLE_FOR_A_RANGE = 64  # scores
_ROWS_AT_ONCE = 2**14  # of those that a calibration sums over
_ENOUGH_TO_CALIBRATE = 50  # rows of each class
_NEWTON_STEPS = 60

# From this rank's rows of a set and some points, to scores of shape (points, rows).
Scorer = Callable[[Shards, Floats], Floats]
# From some rows' scores and whether each is positive, to arrays with an entry for each row.
Terms = Callable[[Floats, Array], Sequence[Array]]
# To the sum of each term over the rows of all sites.
Sums = Callable[[Terms], Floats]


class HeldOut:
    """The metrics of each held-out set. All ranks call its methods together."""

    def __init__(self, data: Data, scorer: Scorer) -> None:
        if data.noisy_moments:  # beside which held-out rows are public
            data = replace(data, gate=data.gate.for_public_rows())
        self._data, self._gate, self._scorer, self._sets = data, data.gate, scorer, data.held_out
        self._meters: dict[str, Callable[[Floats], Floats]] = {}
        for name, shards in self._sets.items():
            score = partial(scorer, shards)
            if not data.classifies:
                self._meters[f"{name}_mse"] = partial(_summed_error, data, shards, score)
            elif not self._gate.promise:
                self._meters[f"{name}_auc"] = _on_all_rows(self._gate, shards, score)
            elif (within := _WithinSites(self._gate, shards, score)).pairs:
                self._meters[f"within_site_{name}_auc"] = within
            else:
                inform(
                    "auc-unmeasured",
                    f"no site has {name} rows of both classes, so the rounds measure no AUC on "
                    f"them. {name}_auc comes at the end.",
                )

    def measure(self, points: Floats) -> dict[str, Floats]:
        unit = self._data.target_scale**2  # errors are in the targets' own units
        return {name: unit * meter(points) for name, meter in self._meters.items()}

    def judge(self, x: Floats, y: Floats) -> dict[str, Any]:
        """A classifier's calibration, the histogram of its test scores, and each site's AUC."""
        data, gate, point = self._data, self._gate, np.concatenate([x, y])[None]
        if not data.classifies or (data.noisy_moments and not self._sets):
            return {}
        sets = {"train": data.train, **self._sets}
        scores = cache(lambda name: self._scorer(sets[name], point)[0])
        fitted = self._set_to_calibrate_on()
        sums = partial(_sums, scores(fitted), sets[fitted], data)
        middle, spread = _middle_and_spread(sums)

        @cache
        def histogram(name: str) -> Histogram:
            return summed_histogram(scores(name), sets[name], middle, spread, gate)

        model: dict[str, Any] = {}
        if gate.promise:
            model["calibration"] = _calibrate_on_bins(histogram(fitted), spread)
            for name in self._sets:
                model[f"{name}_auc"], model[f"{name}_auc_bound"] = histogram(name).auc()
        elif fitted != "test":
            model["calibration"] = _calibrate(sums, middle, spread)
        if "test" in sets:
            model["test_histogram"] = histogram("test")._asdict()
            model["test_auc_bound"] = histogram("test").auc()[1]
        if "test" in data.own_held_out:
            model |= _by_site(scores("test"), sets["test"], gate)
        return model

    def _set_to_calibrate_on(self) -> str:
        """Training rows flatter a model, but a few validation rows would say too little."""
        if self._data.noisy_moments:  # with no training rows. Test rows only place the bins
            return "validation" if "validation" in self._sets else "test"
        if "validation" not in self._sets:
            return "train"
        labels = self._sets["validation"].labels
        counts = self._gate.sum("held-out counts", [(labels > 0).sum(), (labels < 0).sum()])
        return "validation" if counts.min() >= _ENOUGH_TO_CALIBRATE else "train"


def _on_all_rows(
    gate: Gate, shards: Shards, score: Callable[[Floats], Floats]
) -> Callable[[Floats], Floats]:
    """The exact AUC. Each rank scores its own rows. Both ways of counting give the same bits."""
    rows = int(gate.sum("held-out counts", [len(shards.labels)])[0])
    if gate.ranks > 1 and rows > MOST_ROWS_ON_A_RANK:
        at_once = _at_once(rows // gate.ranks)
        area = partial(_by_ranges, gate, shards.labels > 0, rows)
        return lambda points: np.array(
            [area(scores) for block in _blocks(points, at_once) for scores in score(block)]
        )
    return partial(_by_points, gate, Auc(gate.rows("held-out labels", shards.labels)), rows, score)


def _by_points(
    gate: Gate, area: Auc, rows: int, score: Callable[[Floats], Floats], points: Floats
) -> Floats:
    """Each rank counts the pairs of all rows, at some of the points."""
    own, at_once = np.zeros(len(points)), _at_once(rows // gate.ranks)
    at_once += -at_once % gate.ranks
    for block, found in zip(_blocks(points, at_once), _blocks(own, at_once), strict=True):
        whole = gate.rows_by_point("held-out scores", score(block))
        found[gate.block(len(block))] = area(whole.reshape(-1, rows))
    return gate.merge("held-out metric", own, "site")


def _by_ranges(gate: Gate, positive: Array, rows: int, scores: Floats) -> float:
    """Each rank counts the pairs within one range of the score, at one point.

    Scores that are equal to a bound are only counted, so that ties swamp no rank.
    """
    if gate.max("held-out metric", [np.isnan(scores).sum()])[0]:
        return math.nan
    step = max(1, rows // (gate.ranks * _SAMPLE_FOR_A_RANGE))
    sample = np.sort(gate.rows("held-out scores", scores[::step]))
    bounds = np.unique(sample[len(sample) * np.arange(1, gate.ranks) // gate.ranks])
    counts, within = [], []
    for of_class in (positive, ~positive):
        ascending = np.sort(scores[of_class])
        ends = [np.searchsorted(ascending, bounds, side) for side in ("left", "right")]
        bins = np.split(ascending, np.ravel(ends, "F"))  # a range, a bound, a range, and so on
        counts.append([len(one) for one in bins])
        came = gate.exchange("held-out scores", dict(enumerate(bins[::2])))
        within.append(np.concatenate([np.empty(0), *came]))
    positives, negatives = gate.sum("held-out counts", np.array(counts)).astype(np.int64)
    halves = 2 * positives @ (np.cumsum(negatives) - negatives) + positives[1::2] @ negatives[1::2]
    halves += sum(gate.summaries("ordered pairs", [halves_won(*within)]))
    return float(halves / (2.0 * (positives.sum() * negatives.sum())))


class _WithinSites:
    """The AUC over the pairs of a positive and a negative row of one site. Sites send counts."""

    def __init__(self, gate: Gate, shards: Shards, score: Callable[[Floats], Floats]) -> None:
        self._gate, self._score, self._rows = gate, score, len(shards.labels)
        self._sites = [
            (rows, pairs, Auc(shards.labels[rows]))
            for rows in _site_rows(shards)
            if (pairs := math.prod(_class_counts(shards.labels[rows])))
        ]
        (self.pairs,) = gate.sum("held-out counts", [sum(site[1] for site in self._sites)])

    def __call__(self, points: Floats) -> Floats:
        halves = []  # whole numbers, so their sum has the same bits in any order
        for block in _blocks(points, _at_once(self._rows)):
            scores, own = self._score(block), np.zeros(len(block))
            for rows, pairs, area in self._sites:
                own += np.rint(2 * pairs * area(scores[:, rows]))
            halves.append(own)
        return np.asarray(self._gate.sum("ordered pairs", np.concatenate(halves)) / 2 / self.pairs)


def _summed_error(
    data: Data, shards: Shards, score: Callable[[Floats], Floats], points: Floats
) -> Floats:
    """The mean squared error, from each site's sum of squares and number of rows."""
    sums, filled = np.zeros((len(points), len(shards.counts), 2)), shards.counts > 0
    sums[:, :, 1], at_once = shards.counts, _at_once(len(shards.labels))
    for block, found in zip(_blocks(points, at_once), _blocks(sums, at_once), strict=True):
        errors = np.square(score(block) - shards.labels)
        found[:, filled, 0] = np.add.reduceat(errors, shards.first_row[:-1][filled], axis=1)
    squares, rows = data.gate.mean("held-out squared error", sums, len(data.rows)).T
    return np.asarray(squares / rows)


def _at_once(rows: int) -> int:
    """Points to score: so few that the scores of that many rows stay in the cache, but a pass."""
    rows = max(rows, 1)
    passes = max(1, _CACHED_SCORES // (rows * _POINTS_A_PASS))
    return max(1, min(passes * _POINTS_A_PASS, _MOST_SCORES // rows))


def _blocks(array: Array, size: int) -> Iterator[Array]:
    return (array[first : first + size] for first in range(0, len(array), size))


def _site_rows(shards: Shards) -> list[slice]:
    return list(map(slice, shards.first_row, shards.first_row[1:]))


def _class_counts(labels: Floats) -> tuple[int, int]:
    return int((labels > 0).sum()), int((labels < 0).sum())


def _by_site(scores: Floats, test: Shards, gate: Gate) -> dict[str, Array]:
    """The standard error is that of random scores."""
    own = np.full((len(test.counts), 4), np.nan)
    for found, rows in zip(own, _site_rows(test), strict=True):
        labels = test.labels[rows]
        found[2:] = counts = _class_counts(labels)
        if pairs := math.prod(counts):
            found[:2] = Auc(labels)(scores[None, rows])[0], auc_error_by_chance(len(labels), pairs)
    joined = gate.numbers("test AUC of each site", own.ravel())
    areas, errors, positives, negatives = joined.reshape(-1, 4).T.copy()
    return {
        "site_test_auc": areas,
        "site_test_auc_error": errors,
        "site_test_positives": positives.astype(np.int64),
        "site_test_negatives": negatives.astype(np.int64),
    }


def _sums(scores: Floats, shards: Shards, data: Data, terms: Terms) -> Floats:
    """A few rows at a time, since all terms together would be as large as the rows."""
    own = np.zeros((len(terms(scores[:0], scores[:0] > 0)), len(shards.counts)))
    columns = scores, shards.labels > 0, np.repeat(np.arange(len(shards.counts)), shards.counts)
    for some, positive, owners in zip(*(_blocks(x, _ROWS_AT_ONCE) for x in columns), strict=True):
        for total, term in zip(own, terms(some, positive), strict=True):
            np.add.at(total, owners, term)
    agents = len(data.rows)
    return np.asarray(data.gate.mean("calibration sums", own.T[None], agents)[0] * agents)


def _middle_and_spread(sums: Sums) -> tuple[float, float]:
    rows, total = sums(lambda scores, _: (np.ones(len(scores)), scores))
    return total / rows, np.sqrt(sums(lambda scores, _: [(scores - total / rows) ** 2])[0] / rows)


def _calibrate_on_bins(histogram: Histogram, spread: float) -> Floats:
    """As if each row had the score in the middle of its bin."""
    scores = np.tile(histogram.centres(spread), 2)
    counts = np.concatenate([histogram.positives, histogram.negatives])
    positive = np.repeat([True, False], len(histogram.positives))

    def sums(terms: Terms) -> Floats:
        return np.asarray((np.array(terms(scores, positive)) * counts).sum(axis=1))

    return _calibrate(sums, *_middle_and_spread(sums))


def _calibrate(sums: Sums, mean: float, spread: float) -> Floats:
    """Platt's slope and offset, for scores of that mean and spread."""
    positives, negatives = sums(lambda _, positive: (positive * 1.0, ~positive * 1.0))
    line = np.array([0, np.log((positives + 1) / (negatives + 1))])
    if not 0 < spread < np.inf:
        return line

    def loss_and_derivatives(line: Floats, scores: Floats, positive: Array) -> Sequence[Floats]:
        # Targets just inside 0 and 1 keep the slope finite when the classes are separated.
        targets = np.where(positive, (positives + 1) / (positives + 2), 1 / (negatives + 2))
        standard = (scores - mean) / spread
        logits = line[0] * standard + line[1]
        smaller = np.exp(-np.abs(logits))
        losses = np.maximum(logits, 0) + np.log1p(smaller) - targets * logits
        errors = np.where(logits > 0, 1, smaller) / (1 + smaller) - targets
        bends = smaller / (1 + smaller) ** 2
        return losses, errors * standard, errors, bends * standard**2, bends * standard, bends

    step, least = np.zeros(2), np.inf
    for _ in range(_NEWTON_STEPS):
        loss, by_slope, by_offset, a, b, c = sums(partial(loss_and_derivatives, line + step))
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
