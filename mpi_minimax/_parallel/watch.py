from .watchdog import Watchdog as Watch

__all__ = ["Watch"]
