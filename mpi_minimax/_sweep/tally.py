"""What a sweep says as its points end, and how it ends itself."""

from collections import Counter
from collections.abc import Callable

from .._runner.execute import EXIT_CODES
from .attempt import Report


class Tally:
    def __init__(self, total: int, say: Callable[[str], None]) -> None:
        self._total, self._say = total, say
        self._reports: list[Report] = []
        self._notes: set[str] = set()

    def add(self, report: Report) -> None:
        self._reports.append(report)
        for note in report.notes:
            if note not in self._notes:
                self._notes.add(note)
                self._say(f"Note: {note}")
        self._say(f"[{len(self._reports)}/{self._total}] {report.name}: {report.status}")

    def summary(self) -> str:
        return ", ".join(f"{count} {status}" for status, count in self._counts().items() if count)

    def exit_code(self) -> int:
        """Points that remain come first, so that a batch job is requeued for them."""
        if self._counts()["remaining"]:
            self._say("Stopped by a signal. The same command, without --force, continues.")
            return EXIT_CODES["stopped"]
        for report in self._reports:
            if report.error:
                others = self._counts()["failed"] - 1
                where = report.name + (f" (and {others} more failed)" if others else "")
                raise type(report.error)(f"{where}: {report.error}")
        return EXIT_CODES["finished"]

    def _counts(self) -> dict[str, int]:
        seen = Counter(report.status for report in self._reports)
        ended = {status: seen[status] for status in ("finished", "diverged", "failed")}
        return ended | {"remaining": self._total - sum(ended.values())}
