"""Where the package looks for `load_runs`."""

from .tables import load_runs

__all__ = ["load_runs"]
