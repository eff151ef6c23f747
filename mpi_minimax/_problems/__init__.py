"""Problems give gradients of each agent's loss, and know no graph and no method."""

from . import auc, custom, dro, games, policy_evaluation, robust  # noqa: F401 (they register)
from .base import PROBLEMS, Curvature, Problem, ProblemSetting, ProblemSpec

__all__ = ["PROBLEMS", "Curvature", "Problem", "ProblemSetting", "ProblemSpec"]
