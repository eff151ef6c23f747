"""The methods, problems, networks and budgets of the standings."""

from typing import NamedTuple

from mpi_minimax._core.documents import Document
from mpi_minimax._methods.algorithm import RECIPES
from mpi_minimax._studies.metrics import Budget

METHODS: dict[str, Document] = {
    **{recipe: {"method": recipe} for recipe in RECIPES if recipe != "d-adam"},  # for PyTorch
    "page + atc-gt": {"estimator": "page", "strategy": "atc-gt"},
    "page + extragradient": {"estimator": "page", "strategy": "extragradient"},
    "dama, optimistic": {"method": "dama", "optimistic": True},
    "dama, 5 local steps": {"method": "dama", "local_steps": 5},
}
SEEDS, TUNING_SEEDS = 5, 2
AGENTS = 10
# Left to `auto`, only some methods would get the lazy W.
RING = {"agents": AGENTS, "topology": "ring", "lazy": True}


class Contest(NamedTuple):
    problem: str
    case: str
    spec: Document
    budget: Budget
    metric: str
    tuned_by: str
    methods: tuple[str, ...] = tuple(METHODS)


def _a9a(partition: str, validation: float = 0) -> Document:
    return {"train": "a9a", "scale": "unit-rows", "partition": partition, "validation": validation}


def _four(
    problem: str, like: Document, unlike: Document, samples: float, size: float, *metrics: str
) -> list[Contest]:
    budgets = Budget("samples", samples, False), Budget("bytes", size, False)
    return [
        Contest(problem, case, spec | {"network": RING}, budget, *metrics)
        for case, spec in (("like", like), ("unlike", unlike))
        for budget in budgets
    ]


_AUC = [{"data": _a9a(partition, 0.1)} for partition in ("iid", "sorted")]
_DRO = [{"problem": {"kind": "dro"}, "data": _a9a(partition)} for partition in ("iid", "sorted")]
_GAME = [{"problem": {"kind": "matrix-game", "heterogeneity": level}} for level in (0, 1)]
PROBLEMS = [
    *_four("AUC", *_AUC, 3e4, 6e6, "test_auc", "validation_auc"),
    *_four("DRO", *_DRO, 3e4, 6e6, "primal_stationarity", "primal_stationarity"),
    *_four("Game", *_GAME, 1.5e4, 1e6, "duality_gap", "duality_gap"),
]

NETWORK_METHODS = ("dsgda", "dama", "dm-hsgd", "dream")
LOSS = 0.3
WAN = {"latency": 0.02, "bandwidth": 1.25e6}


def _network(case: str, keys: Document, cost: str = "exchanges", amount: float = 300) -> Contest:
    spec, metric = {"data": _a9a("sorted"), "network": keys}, "primal_stationarity"
    return Contest(
        "Network", case, spec, Budget(cost, amount, False), metric, metric, NETWORK_METHODS
    )


NETWORKS = [
    _network("Lazy ring", RING),
    _network("Ring, not lazy", RING | {"lazy": False}),
    _network("Directed", RING | {"topology": "exponential", "directed": True}),
    _network("Random matchings", {"agents": AGENTS, "topology": "ring", "changing": "matching"}),
    _network("One peer", {"agents": AGENTS, "changing": "one-peer"}),
    _network("Links down", RING | {"link_loss": LOSS}),
    _network("One-way loss", RING | {"message_loss": LOSS}),
    _network("Uncompressed", RING, "bytes", 1e6),
    _network("4 bits", RING | {"compression": {"kind": "quantize", "bits": 4}}, "bytes", 1e6),
    _network("Top-k", RING | {"compression": {"kind": "top-k", "share": 0.2}}, "bytes", 1e6),
    _network("Slow link", RING | {"link": WAN}, "link_seconds", 6),
]
