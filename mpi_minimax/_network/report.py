from .matrix import describe

__all__ = ["describe"]
