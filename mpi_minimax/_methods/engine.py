"""Sets a settled algorithm to work on one rank's agents."""

from functools import partial

from .._network.links import Links
from .algorithm import Algorithm
from .direct import Direct
from .estimator import Gradients
from .fused import Connect, Fused
from .protocols import EngineProblem


def build_engine(
    algorithm: Algorithm, problem: EngineProblem, network: Connect | Links
) -> Fused | Direct:
    """Only a fused algorithm with one mix, on a plain network, can do without `Links`."""
    estimate = partial(Gradients, algorithm.estimator, algorithm.optimistic, problem)
    if algorithm.is_fused:
        return Fused(algorithm.rule, problem, estimate, network, algorithm.steps)
    assert isinstance(network, Links)
    return Direct(algorithm.rule, algorithm.schedule, problem, estimate, network, algorithm.steps)
