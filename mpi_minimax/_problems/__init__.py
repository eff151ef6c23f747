"""Problems give gradients of each agent's loss, and know no graph and no method."""

from .._core.keys import Section
from . import auc, custom, dro, games, policy_evaluation, robust  # noqa: F401 (they register)
from .base import PROBLEMS, Curvature, Problem, ProblemSetting, ProblemSpec
from .perceptron import PERCEPTRONS

__all__ = ["PROBLEMS", "Curvature", "Problem", "ProblemSetting", "ProblemSpec", "problem_kind"]


def problem_kind(section: Section) -> type[ProblemSpec]:
    """The part whose keys a spec's `problem` has."""
    name = section.choose("kind", PROBLEMS, "auc")
    return PERCEPTRONS[name] if "model" in section and name in PERCEPTRONS else PROBLEMS[name]
