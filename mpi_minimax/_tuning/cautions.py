"""What to tell a user before a run that is allowed, but is bound to disappoint."""

from collections.abc import Iterator

from .._methods.algorithm import Algorithm
from .._methods.schedules import Cosine
from .._network.spectrum import Spectrum
from .stability import circles, instability, is_stable

CIRCLING = (
    "J is bilinear, so its gradients turn about the solution and nothing pulls towards it: "
    "descent and ascent spiral outwards at every step size. Use algorithm: {method: dama, "
    "optimistic: true}, or {estimator: page, strategy: extragradient}."
)


def cautions(
    algorithm: Algorithm, rounds: int, spectrum: Spectrum, bilinear: bool
) -> Iterator[str]:
    if algorithm.overruled:
        yield (
            f"algorithm.method: {algorithm.overruled} has no effect, since algorithm.estimator and "
            f".strategy name both parts: this runs {algorithm.title}. Set those two to null."
        )
    if not is_stable(algorithm, spectrum):
        yield instability(algorithm, spectrum)
    if bilinear and circles(algorithm):
        yield CIRCLING
    schedule = algorithm.schedule
    if isinstance(schedule, Cosine) and not schedule.floor and int(schedule.rounds) < rounds:
        yield (
            f"The cosine schedule reaches a step of 0 at round {schedule.rounds}, and later rounds "
            "only mix. A new run can set algorithm.schedule.rounds or .floor."
        )
