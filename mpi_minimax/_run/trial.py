"""`auto`'s last word: its first guess is tried on the run's own rounds, and mended if it fails.

A trial starts as the run will, with state of its own, and every draw is keyed, so it leaves no
trace. It decides by means over agents that have the same bits on any ranks.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal, NamedTuple

import numpy as np
from msgspec.structs import replace

from .._core.arrays import Floats, squared_norms
from .._core.errors import Failure
from .._core.notes import collecting, inform
from .._methods.estimator import filled
from .._problems.base import UNSTABLE_RISE
from .._tuning.stability import circles
from .._tuning.steps import rounded
from .footprint import require_memory_for
from .resolved import Resolved
from .solver import Solver

_SHORTEST, _USUAL, _LONGEST = 8, 128, 2048  # rounds of a trial; only one in doubt goes on
_USUAL_DIM = 2**13  # wider problems are tried for fewer rounds
_MOST_CHECKED = 2**13  # agents, whose rounds `check` would have to run in one process
_SETTLED = 500  # rounds, before which a level above the start may be a passing hump
_ABOVE = 2  # times the first stationarity, beyond which a level is no mere jitter
_MOST_CUTS = 10
_APART = 0.1  # agents' squared spread, as a share of their centroid's squared length
_BURST = 12  # rounds at each step of a range test
_BURSTS_TO_LEARN = 4  # a run crawls if all its rounds go less far than these at the best step
_RUNG = 3  # the factor between its steps
_TINY = 1e-300

_Kind = Literal["contracts", "hovers", "soars", "explodes"]  # to soar is to end far too high


class _Look(NamedTuple):
    """Stationarity in x and in y, and the squares of the agents' spread and centroid."""

    in_x: float
    in_y: float
    spread: float
    size: float

    @property
    def level(self) -> float:
        return self.in_x + self.in_y


class _Verdict(NamedTuple):
    kind: _Kind
    last: _Look = _Look(math.inf, math.inf, math.inf, math.inf)

    @property
    def is_high(self) -> bool:
        return self.kind in ("hovers", "soars")


class _UsersFailure(Exception):
    """The problem's code failed. The run will meet that too, and keep the rounds before it."""


def tried(guess: Resolved, dry: bool = False) -> Resolved:
    """With values for `auto` that have stood a trial. All ranks call this together."""
    given, world = guess.given.algorithm, guess.world
    if "auto" not in (given.step_x, given.step_y) or guess.spec.rounds < _SHORTEST:
        return guess
    if dry and guess.agents > _MOST_CHECKED:
        inform(
            "steps-untried",
            f"for more than {_MOST_CHECKED:,} agents, check shows `auto`'s first guess of the "
            "steps. A run with `auto` tries it on some rounds, and may take other steps.",
        )
        return guess
    with world.together():
        require_memory_for(guess)
    try:
        with collecting(hold=True):
            chosen = _mended(_lengthened(guess))
    except _UsersFailure:
        chosen = guess
    guess.problem.restart()
    _say_what_changed(guess, chosen)
    return chosen


def _mended(guess: Resolved) -> Resolved:
    """Takes each change that lowers rounds which do not contract, the least harmful first."""
    verdict = _judge(guess, is_first=True)
    if verdict.kind == "explodes" and (damped := _with_half_gamma(guess)):
        found = _judge(damped)
        if found.kind != "explodes":
            guess, verdict = damped, found
    best, verdict = _calmed(guess, verdict, "explodes")
    if verdict.is_high and (whole := _with_all_rows(guess)):
        whole, found = _calmed(whole, _judge(whole), "explodes")
        if found.last.level < verdict.last.level:
            best, verdict = whole, found
    best, verdict = _balanced(best, verdict)
    # Cutting both keeps a run near its start, which looks calm and is slow, so it comes last.
    return _calmed(best, verdict, "soars")[0]


def _balanced(best: Resolved, verdict: _Verdict) -> tuple[Resolved, _Verdict]:
    """Halves, then doubles, the step of the side further from rest, while that lowers the level."""
    for factor in (0.5, 2):
        for _ in range(_MOST_CUTS):
            if not verdict.is_high:
                return best, verdict
            last = verdict.last
            shares = (factor, 1.0) if last.in_x > last.in_y else (1.0, factor)
            if factor < 1 and last.spread > _APART * last.size:
                shares = factor, factor
            other = _scaled(best, *shares)
            if not (found := _judge(other)).last.level < 0.9 * last.level:
                break
            best, verdict = other, found
    return best, verdict


def _calmed(guess: Resolved, verdict: _Verdict, fault: _Kind) -> tuple[Resolved, _Verdict]:
    """Halves both steps until the fault is gone. If it never is, the guess stays."""
    candidate, found = guess, verdict
    if verdict.kind == fault:
        for _ in range(_MOST_CUTS):
            candidate = _scaled(candidate, 0.5, 0.5)
            found = _judge(candidate)
            if found.kind not in (fault, "explodes"):
                return candidate, found
    return guess, verdict


def _judge(candidate: Resolved, is_first: bool = False) -> _Verdict:
    """Doubles the rounds until they explode or the run would have ended, or clearly contract."""
    problem, curvature = candidate.problem, candidate.tuned.measured
    stiffens = curvature and curvature.smoothness_y  # as z grows, so no early calm counts
    has_risen = not is_first
    with _trial(candidate) as trial:
        start = last = trial.look()
        for end in _doublings(candidate.spec.rounds, problem.dim):
            if not (found := trial.typical_until(end)):
                return _Verdict("explodes")
            before, last = last, found
            has_risen |= last.level > _ABOVE * start.level
            if before is start:
                continue
            # A network leaves a flat start with ever larger gradients, and yet it learns.
            learns = problem.is_uncharted and last.level > start.level and trial.gain() > 0
            if _explodes(start, before, last, learns):
                return _Verdict("explodes")
            is_suspect = has_risen and not problem.is_uncharted  # whose rounds are dear
            if is_suspect or (stiffens and last.size > 1.2 * before.size):
                continue
            if learns or (last.level <= start.level and not _is_growing(before, last)):
                return _Verdict("contracts", last)
        final = trial.look()
    if _explodes(start, last, final, learns):  # too late for a mean to show it
        return _Verdict("explodes")
    return _Verdict("contracts" if learns else _ending(candidate, start, before, last, final), last)


def _doublings(rounds: int, dim: int) -> list[int]:
    """The rounds after which a trial is judged. The second is about its usual length."""
    usual = min(_USUAL, rounds / 4, _USUAL * _USUAL_DIM / dim)
    ends = [min(rounds, _LONGEST)]
    while ends[0] >= max(0.7 * usual, _SHORTEST):
        ends.insert(0, ends[0] // 2)
    return ends


def _ending(candidate: Resolved, start: _Look, before: _Look, last: _Look, final: _Look) -> _Kind:
    """Of a trial that stayed in doubt. Other steps are tried only where they could help."""
    problem, rounds = candidate.problem, candidate.spec.rounds
    is_hopeless = problem.bilinear and circles(candidate.algorithm)
    is_falling = rounds > _LONGEST and last.level < 0.8 * before.level
    if rounds < _SETTLED or is_hopeless or is_falling:
        return "contracts"
    at_end = final if rounds <= _LONGEST else last  # where the trial is the whole run, it knows
    if at_end.level > UNSTABLE_RISE * start.level > 0 and not problem.is_uncharted:
        return "soars"
    return "hovers" if last.level > _ABOVE * start.level > 0 else "contracts"


def _is_growing(before: _Look, last: _Look) -> bool:
    """In any part that is above rounding."""
    in_level, in_spread = 1e-12 * last.level, 1e-28 * last.size
    pairs = zip(before, last, (in_level, in_level, in_spread), strict=False)
    return any(now > max(2 * then, least) for then, now, least in pairs)


def _explodes(start: _Look, before: _Look, last: _Look, learns: bool) -> bool:
    """Faster than the fourth power of the round, which a mere drift does not reach."""
    if last.spread > max(16 * before.spread, last.size, start.size):
        return True
    return not learns and last.level > 16 * max(before.level, start.level)


def _lengthened(guess: Resolved) -> Resolved:
    """A range test, for a problem whose curvature at the start says little about the way ahead."""
    problem, given = guess.problem, guess.given.algorithm
    factor = guess.spec.rounds / (_BURSTS_TO_LEARN * _BURST)
    if not problem.is_uncharted or problem.bilinear or factor < _RUNG:
        return guess
    if given.step_x != "auto" or given.tuning == "theory":
        return guess
    step_x, step_y = guess.algorithm.steps
    curvature = guess.tuned.measured
    follows = given.step_y == "auto" and not (curvature and curvature.own_y)

    def longer(times: float) -> Resolved:
        step = rounded(times * step_x)
        return guess.with_steps(step, max(step, step_y) if follows else step_y)

    def gain(candidate: Resolved) -> float:
        with _trial(candidate) as trial:
            return trial.gain() if trial.advance(_BURST) else -math.inf

    # On one ladder whatever the rounds, so that a run that is extended gets the same step.
    factor = _RUNG**2 if factor <= _RUNG**2 else _RUNG**3
    most = gain(longer(factor))
    if not (most > 0 and most > factor ** (2 / 3) * gain(guess)):  # a crawl gains in proportion
        return guess
    for _ in range(_MOST_CUTS):
        if not (found := gain(longer(_RUNG * factor))) > most:
            break
        factor, most = _RUNG * factor, found
    return longer(factor / 2)  # the step that gains most at first is too noisy to end with


def _scaled(candidate: Resolved, in_x: float, in_y: float) -> Resolved:
    """Steps that the spec gives stay."""
    given, (step_x, step_y) = candidate.given.algorithm, candidate.algorithm.steps
    if given.step_x == "auto":
        step_x = rounded(in_x * step_x)
    if given.step_y == "auto":
        step_y = rounded(in_y * step_y)
    return candidate.with_steps(step_x, step_y)


def _with_all_rows(candidate: Resolved) -> Resolved | None:
    """Where y has an entry for each row, a minibatch saves little, and kicks the rows it draws."""
    problem, given = candidate.problem, candidate.given.algorithm
    if candidate.rows is None or problem.dim - problem.dim_x < candidate.rows.sum():
        return None
    if given.estimator.batch != "auto":
        return None
    whole = given.with_estimator(filled(given.estimator, {"batch": "full"}))
    return candidate.retuned(whole, candidate.spec.network.compression)


def _with_half_gamma(candidate: Resolved) -> Resolved | None:
    """Compressed copies can run away at any step, on vectors unlike those that set γ."""
    given, compression = candidate.given, candidate.spec.network.compression
    if not (
        compression and given.network.compression and given.network.compression.gamma == "auto"
    ):
        return None
    damped = replace(compression, gamma=float(compression.gamma) / 2)
    step_x, step_y = given.algorithm.step_x, given.algorithm.step_y
    return candidate.retuned(replace(candidate.algorithm, step_x=step_x, step_y=step_y), damped)


def _say_what_changed(guess: Resolved, chosen: Resolved) -> None:
    old, new = guess.algorithm, chosen.algorithm
    taken = f"`auto` takes step_x {new.step_x:g} and step_y {new.step_y:g}"
    if (compression := chosen.spec.network.compression) != guess.spec.network.compression:
        assert compression
        taken += f", with gamma {compression.gamma:g}"
    first = f"Its first guess was {old.step_x:g} and {old.step_y:g}, at which a trial"
    if new.estimator.batch != old.estimator.batch:
        noise = f"stayed in the noise of batches of {old.estimator.batch}"
        inform("batch-raised", f"{taken}, with batch: full. {first} {noise}.")
    elif max(np.divide(new.steps, old.steps)) > 1:
        pace = f"moved too slowly for {guess.spec.rounds:,} rounds"
        inform("steps-lengthened", f"{taken}. {first} {pace}.")
    elif chosen.spec != guess.spec:
        text = f"{taken}. {first} did not settle."
        if isinstance(guess.given.algorithm.estimator.batch, int):
            text += " A larger batch may allow longer steps."
        inform("steps-shortened", text)


class _Trial:
    """The first rounds of a run. All ranks call its methods together."""

    def __init__(self, candidate: Resolved) -> None:
        self._problem, self._agents = candidate.problem, candidate.agents
        self._steps, self._solver = candidate.algorithm.steps, Solver(candidate)
        self._start = self._centroid()

    def advance(self, last: int) -> bool:
        """Whether the iterates stayed within the bound."""
        diverged = self._solver.advance(last, (), lambda: None)
        try:
            with self._problem.gate.together():
                self._problem.raise_deferred()
        except Failure as error:
            raise _UsersFailure from error
        return not self._problem.gate.max("trial of the steps", [diverged is not None])[0]

    def look(self) -> _Look:
        problem, centroid = self._problem, self._centroid()
        spread = self._mean(squared_norms(self._solver.z - centroid)[:, None])
        gradients = problem.glance(centroid).gradients
        in_x, in_y = map(squared_norms, problem.residuals(centroid, gradients, self._steps))
        return _Look(in_x.item(), in_y.item(), spread.item(), squared_norms(centroid).item())

    def typical_until(self, end: int) -> _Look | None:
        """The geometric mean of some looks on the way, or None if the rounds diverge."""
        first, looks = self._solver.round, []
        count = min(max(4, (end - first) // 16), 16, end - first)
        for part in range(1, count + 1):
            if not self.advance(first + (end - first) * part // count):
                return None
            looks.append(self.look())
        if not np.isfinite(looks).all():
            return None
        return _Look(*np.exp(np.log(np.maximum(looks, _TINY)).mean(axis=0)).tolist())

    def gain(self) -> float:
        """J(x₀, y) − J(x, y₀): what each has won against the other's start. NaN with no J."""
        in_x, now = np.arange(self._problem.dim) < self._problem.dim_x, self._centroid()
        after_x = self._problem.glance(np.where(in_x, now, self._start)).values
        after_y = self._problem.glance(np.where(in_x, self._start, now)).values
        if after_x is None or after_y is None:
            return math.nan
        return float((after_y - after_x).item())

    def _centroid(self) -> Floats:
        return self._mean(self._solver.z)

    def _mean(self, parts: Floats) -> Floats:
        return self._problem.gate.mean("trial of the steps", parts[None], self._agents)


@contextmanager
def _trial(candidate: Resolved) -> Iterator[_Trial]:
    yield _Trial(candidate)
    candidate.world.close_channels()
