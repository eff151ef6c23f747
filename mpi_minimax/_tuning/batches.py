"""What `privacy` asks of an estimator: full batches, and no state for each row."""

from .._core.errors import InputError
from .._methods.algorithm import Algorithm
from .._methods.estimator import filled
from .._problems.base import minibatch_refusal


def with_full_batches(algorithm: Algorithm) -> Algorithm:
    """In place of `auto`. `Problem.batch` refuses what a user's estimator draws beyond its keys."""
    estimator = algorithm.estimator
    if estimator.state_by_sample:
        raise InputError(
            f"estimator {estimator.name} keeps a gradient for each row, which under privacy may "
            "not enter a result.",
            "Name no method, or set algorithm.estimator: sgd. Full batches need no reduction of "
            "variance.",
            code="privacy-refused",
        )
    sizes = {"batch": estimator.batch} | algorithm.batches
    for key, size in sizes.items():
        if isinstance(size, int):
            raise minibatch_refusal(f"algorithm.{key} is {size}")
    return algorithm.with_estimator(filled(estimator, dict.fromkeys(sizes, "full")))
