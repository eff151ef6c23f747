"""Problems give gradients of each agent's loss, and know no graph and no method."""

from . import auc, custom, pl_game, quadratic, robust  # noqa: F401 (each registers itself)
from .base import PROBLEMS, Problem, ProblemSpec, Setting

__all__ = ["PROBLEMS", "Problem", "ProblemSpec", "Setting"]
