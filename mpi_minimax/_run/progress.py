"""How far a run has come, on standard error."""

import sys
import time
from collections.abc import Mapping
from typing import Any, Literal

Style = Literal["bar", "lines", "none"]
_HEADLINES = ("test_auc", "within_site_test_auc", "test_accuracy", "test_mse", "stationarity")
_LEAST_SECONDS, _MOST_SECONDS = 2.0, 1800.0  # between lines in a log


class Progress:
    """Only rank 0's is ever called."""

    def __init__(self, style: Style) -> None:
        self._style = style
        self._bar: Any = None

    def begin(self, title: str, done: int, rounds: int) -> None:
        self._rounds, self._said = rounds, (done, time.monotonic())
        if self._style != "none":
            self._say(title)
        if self._style == "bar":
            from tqdm import tqdm

            self._bar = tqdm(total=rounds, initial=done, unit=" rounds", leave=False)

    def update(self, done: int, metrics: Mapping[str, float]) -> None:
        values = _headlines(metrics, done)
        if self._bar is not None:
            self._bar.set_postfix_str(values, refresh=False)
            self._bar.update(done - self._bar.n)
        elif self._style == "lines" and self._line_is_due(done):
            self._said = done, time.monotonic()
            self._say(f"round {done} of {self._rounds}: {values}".removesuffix(": "))

    def end(self) -> None:
        if self._bar is not None:
            self._bar.close()
            self._bar = None

    def _line_is_due(self, done: int) -> bool:
        rounds, seconds = done - self._said[0], time.monotonic() - self._said[1]
        return seconds > (_LEAST_SECONDS if rounds >= self._rounds / 10 else _MOST_SECONDS)

    def _say(self, text: str) -> None:
        print(text, file=sys.stderr, flush=True)


def _headlines(metrics: Mapping[str, float], done: int) -> str:
    """The latest, which may be an earlier round's. Those of the start say nothing of progress."""
    if not (round := metrics.get("round")):
        return ""
    values = ", ".join(f"{name} {metrics[name]:.4g}" for name in _HEADLINES if name in metrics)
    return values if round == done else f"{values} at round {round}"
