"""The text of the page. Every number and verdict in it comes from the rankings."""

import textwrap
from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import mean
from typing import NamedTuple

from mpi_minimax._studies.leaderboard import Leaderboard
from mpi_minimax._studies.markup import Cell, Spread, Tabular, as_markdown
from mpi_minimax._studies.metrics import title
from mpi_minimax._studies.search import Winner

from .contests import AGENTS, LOSS, METHODS, SEEDS, TUNING_SEEDS, WAN, Contest
from .in_memory import measure


class Outcome(NamedTuple):
    contest: Contest
    winners: dict[str, Winner]  # by method, without those that were refused

    def ranking(self, methods: Sequence[str] = ()) -> Leaderboard:
        chosen = [self.winners[method] for method in methods or self.winners]
        return Leaderboard(chosen, measure(self.contest.metric))

    def order(self) -> list[str]:
        return [winner.entrant.name for winner in self.ranking().winners]

    def leaders(self, methods: Sequence[str] = ()) -> list[str]:
        """The first, and those that the seeds do not tell from it."""
        ranking = self.ranking(methods)
        return [one.entrant.name for one in ranking.winners if ranking.is_level_with_first(one)]

    def cell(self, method: str) -> Cell:
        if method not in self.winners:
            return "refused"
        setting = self.winners[method].setting
        return setting.trouble() or Spread.of(setting.final(self.contest.metric))

    @property
    def figure(self) -> str:
        return f"standings/{self.contest.case.lower().replace(',', '').replace(' ', '-')}.png"


class Claim(NamedTuple):
    paper: str
    method: str
    rival: str
    cost: str


CLAIMS = [
    Claim("DSGDA", "dsgda", "gt-srvr", "samples"),
    Claim("DSGDA", "dsgda", "gt-srvr", "bytes"),
    Claim("DSGDA", "dsgda", "dm-hsgd", "bytes"),
    Claim("DAMA", "dama", "page + atc-gt", "samples"),
    Claim("DAMA", "dama", "page + atc-gt", "bytes"),
    *(
        Claim("DREAM", "dream", rival, cost)
        for rival in ("gt-srvr", "dm-hsgd")
        for cost in ("samples", "bytes")
    ),
]
PROBLEM_NOTES = {
    "AUC": "`auc` on a9a, with steps chosen on a tenth of the rows",
    "DRO": "`dro` by agents on a9a",
    "Game": "`matrix-game`, 10 by 10, where like and unlike are a `heterogeneity` of 0 and 1",
}


def page(problems: Sequence[Outcome], networks: Sequence[Outcome]) -> str:
    blocks = [
        "# Standings",
        "Every recipe but `d-adam`, and a few variants, each tuned for the same budget by the "
        f"search of [`compare --keep-ratio`](../how-to/sweeps.md) on {TUNING_SEEDS} seeds, and "
        f"ranked on {SEEDS} others. `make standings` writes this page, from "
        "`standings/contests.py`.",
        f"There are {AGENTS} agents on a ring with `lazy: true`, so that all methods share one W. "
        "[Another W](#by-network) can change their order. *Like* shards are rows dealt at "
        "random. *Unlike* shards are sorted by label, so that most agents see one class. Rows have "
        "unit length. Only the steps are tuned, and other keys keep their defaults. Metrics are "
        "taken at the agents' centroid. The budgets buy a few hundred rounds, and the order may "
        "change with a larger one, so run `compare` on your own problem before you publish.",
        *_advice(problems),
        *_claims([one for one in problems if one.contest.problem != "Game"]),
        *_problems(problems),
        *_networks(networks),
    ]
    return "\n\n".join(map(_wrapped, blocks)) + "\n"


def _advice(outcomes: Sequence[Outcome]) -> Iterator[str]:
    yield "## Which method to pick"
    learning = [one for one in outcomes if one.contest.problem != "Game"]
    groups = {
        "For AUC and DRO, when gradients are dear": _by(learning, "samples"),
        "For AUC and DRO, when bytes are dear": _by(learning, "bytes"),
        "For a bilinear game": [one for one in outcomes if one.contest.problem == "Game"],
    }
    lines = []
    for when, group in groups.items():
        orders = [one.order() for one in group]
        places = {name: mean(order.index(name) + 1 for order in orders) for name in METHODS}
        first, second = sorted(places, key=places.__getitem__)[:2]
        lines.append(
            f"- {when}: **`{first}`**. Its mean place is {places[first]:.1f} of {len(METHODS)} in "
            f"{len(group)} contests, and that of `{second}` {places[second]:.1f}."
        )
    yield "\n".join(lines)
    yield "In brackets after each winner are those that a paired 95% interval cannot tell from it."
    cells = defaultdict(list)
    for one in outcomes:
        first, *level = one.leaders()
        cells[_place(one)].append(f"{first} ({'; '.join(level)})" if level else first)
    yield _markdown(["", "by samples", "by bytes"], [[at, *own] for at, own in cells.items()])


def _claims(outcomes: Sequence[Outcome]) -> Iterator[str]:
    yield "## The papers' claims"
    yield (
        "DSGDA's experiments put it ahead of GT-SRVR and DM-HSGD by rounds, which cost all three "
        "the same bytes, and of GT-SRVR by samples. "
        "DAMA's bounds put ED ahead of "
        "ATC-GT on sparse networks. DREAM's abstract reports a lead over earlier methods. Here "
        "each is tried with both sides tuned, on AUC and DRO only, as none covers a bilinear "
        "game. [Another page](claims.md) uses the papers' own settings."
    )
    rows: list[list[Cell]] = []
    for paper, method, rival, cost in CLAIMS:
        sides = defaultdict(list)
        for one in _by(outcomes, cost):
            leaders = one.leaders([method, rival])
            sides[leaders[0] if len(leaders) == 1 else "level"].append(_place(one))
        verdict = "holds" if not sides[rival] and not sides["level"] else "holds in part"
        where = [", ".join(sides[side]) for side in (method, "level", rival)]
        claim = f"{method} beats {rival} by {cost}"
        rows.append([paper, claim, verdict if sides[method] else "does not hold", *where])
    yield _markdown(["paper", "claim", "verdict", "ahead on", "level on", "behind on"], rows)


def _problems(outcomes: Sequence[Outcome]) -> Iterator[str]:
    yield "## By problem"
    yield (
        "A cell is the mean ± the standard deviation over seeds. Bold marks the winner and those "
        "level with it. Methods share their seeds, so a gap can be real and yet smaller than a "
        "deviation."
    )
    for problem, note in PROBLEM_NOTES.items():
        own = [one for one in outcomes if one.contest.problem == problem]
        samples, size = (_by(own, cost)[0].contest.budget.amount for cost in ("samples", "bytes"))
        yield f"### {problem}"
        yield (
            f"The {title(own[0].contest.metric)} of {note}, after {samples:,.0f} samples an agent "
            f"or {size / 1e6:g} MB over all links."
        )
        header = [f"{one.contest.case}, {one.contest.budget.cost}" for one in own]
        rows = [[method, *(one.cell(method) for one in own)] for method in METHODS]
        bold = [
            (list(METHODS).index(method), column)
            for column, one in zip(header, own, strict=True)
            for method in one.leaders()
        ]
        yield _markdown(["method", *header], rows, bold)


def _networks(outcomes: Sequence[Outcome]) -> Iterator[str]:
    yield "## By network"
    methods = outcomes[0].contest.methods
    yield (
        f"The {title(outcomes[0].contest.metric)} of `auc` on unlike shards, under each "
        "[condition](networks.md), with every method tuned for it. A refused pairing is one known "
        "to diverge or to be biased. The graph is the lazy ring, but for the directed exponential "
        "graph, which is lazy too, and the changing graphs, which are not. Top-k keeps a fifth. "
        f"Lossy links fail {LOSS:.0%} of the time. `dream` repeats its mixes only on a fixed, "
        "undirected, lossless and uncompressed network. "
        f"The slow link has a latency of {WAN['latency'] * 1e3:g} ms and carries "
        f"{WAN['bandwidth'] * 8 / 1e6:g} Mbit/s."
    )
    rows: list[list[Cell]] = [
        [one.contest.case, str(one.contest.budget), *map(one.cell, methods)] for one in outcomes
    ]
    bold = [(row, method) for row, one in enumerate(outcomes) for method in one.leaders()]
    yield _markdown(["network", "budget", *methods], rows, bold)
    yield "\n".join(
        f'<img src="{one.figure}" width="32%" alt="{one.contest.case}">' for one in outcomes
    )


def _markdown(
    header: Sequence[str], rows: Sequence[Sequence[Cell]], bold: Sequence[tuple[int, str]] = ()
) -> str:
    return as_markdown(Tabular.of([dict(zip(header, row, strict=True)) for row in rows], bold))


def _by(outcomes: Sequence[Outcome], cost: str) -> list[Outcome]:
    return [one for one in outcomes if one.contest.budget.cost == cost]


def _place(outcome: Outcome) -> str:
    return f"{outcome.contest.problem} ({outcome.contest.case})"


def _wrapped(block: str) -> str:
    if block.startswith(("|", "<")):
        return block.rstrip()
    indent = "  " if block.startswith("- ") else ""
    lines = block.splitlines()
    return "\n".join(
        textwrap.fill(line, 100, subsequent_indent=indent, break_on_hyphens=False) for line in lines
    )
