"""Sets a settled algorithm to work on one rank's agents."""

from functools import partial

from .._network.links import Links
from .algorithm import Algorithm
from .direct import Direct
from .estimator import Gradients
from .fused import Fused
from .protocols import EngineProblem


def build_engine(algorithm: Algorithm, problem: EngineProblem, links: Links) -> Fused | Direct:
    estimate = partial(Gradients, algorithm.estimator, algorithm.optimistic, problem)
    if algorithm.is_fused:
        return Fused(algorithm.rule, problem, estimate, links, algorithm.steps)
    return Direct(algorithm.rule, algorithm.schedule, problem, estimate, links, algorithm.steps)
