"""The former home of the registry, until its last user has moved."""

from .algorithm import STRATEGIES

__all__ = ["STRATEGIES"]
