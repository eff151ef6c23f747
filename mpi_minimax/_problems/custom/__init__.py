"""The user's own problem: one Python function that describes one agent."""

from . import spec  # noqa: F401 (registers itself)
