"""`python -m standings FOLDER` writes FOLDER/standings.md and FOLDER/standings/*.png."""

import sys
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from mpi_minimax._studies.executor import usable_cores

from .contests import NETWORKS, PROBLEMS, Contest
from .figures import draw
from .in_memory import winner
from .page import Outcome, page


def hold(contests: Sequence[Contest]) -> list[Outcome]:
    # A method's two budgets go together, as they share their setup.
    entries = [(contest, method) for contest in contests for method in contest.methods]
    entries.sort(key=lambda entry: (entry[0].problem, entry[0].case, entry[1]))
    outcomes = [Outcome(contest, {}) for contest in contests]
    with ProcessPoolExecutor(usable_cores()) as pool:
        winners = pool.map(winner, *zip(*entries, strict=True), chunksize=2)
        for (contest, method), found in zip(entries, winners, strict=True):
            if found:
                outcomes[contests.index(contest)].winners[method] = found
    return outcomes


def write(problems: Sequence[Outcome], networks: Sequence[Outcome], folder: Path) -> None:
    curves = [
        run.column(one.contest.metric)
        for one in networks
        for found in one.winners.values()
        for run in found.setting.runs
    ]
    ylim = min(curve.min() for curve in curves) / 2, 5 * max(curve[0] for curve in curves)
    for one in networks:
        draw(one, ylim, folder / one.figure)
    (folder / "standings.md").write_text(page(problems, networks))


if __name__ == "__main__":
    write(hold(PROBLEMS), hold(NETWORKS), Path(sys.argv[1]))
