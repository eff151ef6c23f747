"""Whole specs drawn at random, all with `auto` steps, and a verdict on each that reads no note."""

import numpy as np
from support import ESTIMATORS, QUIET, STRATEGIES, solve

from mpi_minimax._methods.algorithm import RECIPES

TOPOLOGIES = ["ring", "line", "star", "complete", "exponential", "erdos-renyi"]
CONSTRAINTS = [
    {"kind": "box", "low": -0.3, "high": 0.5},
    {"kind": "ball", "radius": 0.5},
    {"kind": "simplex"},
    {"kind": "l1", "weight": 0.01},
]
SCHEDULES = [
    {"kind": "power", "offset": 50},
    {"kind": "cosine", "floor": 0.1},
    {"kind": "steps", "every": 200, "factor": 0.5},
]
LINKS = [
    {"directed": True},
    {"changing": "matching"},
    {"changing": "one-peer"},
    {"link_loss": 0.3},
    {"message_loss": 0.2},
    {"compression": {"kind": "quantize", "bits": 6}},
    {"compression": {"kind": "top-k", "share": 0.5}},
    {"directed": True, "compression": {"kind": "rand-k", "share": 0.5}},
]
# Rows, the spread of the columns' scales, and the share of cells that are not zero.
TABLES = {"plain": (150, 1, 1.0), "sparse": (400, 1, 0.4), "skewed": (200, 4, 0.8)}
# What the survey draws from, written out so that a new method does not change its specs.
SURVEYED = {
    "methods": [
        "dsgda",
        "dama",
        "dm-hsgd",
        "gt-srvr",
        "gt-sgda",
        "gossip-sgda",
        "dream",
        "d-adast",
    ],
    "estimators": [
        "zerosarah",
        "grace",
        "storm",
        "page",
        "loopless-sarah",
        "partial-page",
        "spider",
        "sgd",
    ],
    "strategies": [
        "ed",
        "extra",
        "atc-gt",
        "semi-atc-gt",
        "non-atc-gt",
        "damped-gt",
        "project-gt",
        "extragradient",
        "gossip",
        "adaptive-gossip",
        "adaptive-gt",
    ],
}


def write_tables(folder):
    """Their labels follow from the features, so that there is something to learn."""
    for name, (rows, spread, filled) in TABLES.items():
        random = np.random.default_rng(rows)
        labels = np.where(random.random(rows) < 0.35, 1, -1)
        cells = random.normal(0.5 * labels[:, None], 1, (rows, 5)) * np.geomspace(1, spread, 5)
        cells *= random.random(cells.shape) < filled
        np.savez(folder / f"{name}.npz", X=cells.round(3), y=labels)
    for agents in (4, 6, 8):
        half = agents // 2
        pairs = (f"{a} {b}\n" for a in range(half) for b in range(half, agents))
        (folder / f"bipartite-{agents}.txt").write_text("".join(pairs))


def draw(seed, folder, methods=RECIPES, estimators=ESTIMATORS, strategies=STRATEGIES):
    random = np.random.default_rng([20, seed])

    def one(*choices):
        return choices[random.integers(len(choices))]

    def sometimes(share, **keys):
        return keys if random.random() < share else {}

    game = {"heterogeneity": one(0, 1, 1, 3), "samples": one(16, 64)}
    noisy = game | {"noise": one(0, 0.5, 0.5, 1)} | sometimes(0.1, samples="stream")
    sides = {"dim_x": one(2, 5), "dim_y": one(2, 4)}
    problem = one(
        {"kind": "auc"},
        {"kind": "auc", "penalty": one(0, 0.1)},
        {"kind": "robust-regression", "concavity": one(1, 3)},
        {"kind": "dro", "rho": one(0, 0.1, 1, 10)},
        {"kind": "dro", "groups": "rows", "rho": one(0, 0.1, 1, 1, 10)},
        {"kind": "quadratic", "condition": one(2, 10, 50), **sides, **noisy},
        {"kind": "quadratic", **sides, **noisy},
        {"kind": "pl-game", "dim": one(1, 3), **noisy},
        {"kind": "matrix-game", **sides, **noisy},
        {"kind": "policy-evaluation", "states": 6, "features": 3, "ridge": one(0, 0.1), **game},
    )
    problem |= sometimes(0.2, constraint_x=one(*CONSTRAINTS))
    if problem["kind"] != "dro":
        problem |= sometimes(0.2, constraint_y=one(*CONSTRAINTS))

    network = {"agents": one(1, 2, 3, 4, 5, 5, 6, 8), "topology": one(*TOPOLOGIES)}
    if random.random() < 0.2:
        network = {"edges": str(folder / f"bipartite-{one(4, 6, 8)}.txt")}
    links = sometimes(0.4, **one(*LINKS))
    if links.get("changing") == "one-peer":
        network = {"agents": one(3, 4, 8)}
    if not links.keys() & {"directed", "changing"}:
        network |= sometimes(0.4, weights=one("max-degree", "best-constant", "best-constant"))

    algorithm = one(
        {"method": one(*methods)}, {"estimator": one(*estimators), "strategy": one(*strategies)}
    )
    algorithm |= sometimes(0.4, local_steps=one(2, 2, 3, 8))
    algorithm |= sometimes(0.7 if problem["kind"] == "matrix-game" else 0.15, optimistic=True)
    algorithm |= sometimes(0.3, batch=one(1, 4, "full"), cap_batches=True)
    algorithm |= sometimes(0.2, schedule=one(*SCHEDULES))
    algorithm |= sometimes(0.1, mixes=one(2, 3), mixing=one("plain", "chebyshev"))

    spec = {"seed": seed, "rounds": one(500, 500, 1000), "problem": problem}
    if problem["kind"] in ("auc", "robust-regression", "dro"):
        spec["data"] = {
            "train": str(folder / f"{one(*TABLES)}.npz"),
            "partition": one("iid", "iid", "dirichlet", "sorted"),
            **one({}, {}, {"prepare": True}, {"scale": "max-abs"}),
        }
    output = {"iterates_every": 0, "metrics_every": 25}
    return spec | {"network": network | links, "algorithm": algorithm, "output": output}


def verdict(spec, result):
    """`diverged`, `rose`, `useless` or `converged`."""
    first, last = result.initial, result.final
    if result.status == "diverged":
        return "diverged"
    if last["stationarity"] > 100 * first["stationarity"] > 0:
        return "rose"
    before, after = _errors(spec, result)
    return "useless" if after > 0.75 * before + 0.01 else "converged"


def _errors(spec, result):
    """At the start and at the end, by a measure other than stationarity."""
    first, last = result.initial, result.final
    for name in ("duality_gap", "distance"):
        if name in first:
            return first[name], last[name]
    # The same problem, with no noise, a perfect network and a method that suits every game.
    exact = {
        "network": {"agents": result.spec["network"]["agents"], "topology": "complete"},
        "algorithm": {"estimator": "sgd", "strategy": "extragradient", "batch": "full"},
        "rounds": 1000,
        "output": QUIET,
    }
    if spec["problem"].get("samples") == "stream":
        exact["algorithm"]["batch"] = 256
    best = solve(spec | exact).final
    if "primal_value" in first:
        return first["primal_value"] - best["primal_value"], last["primal_value"] - best[
            "primal_value"
        ]
    return abs(first["objective"] - best["objective"]), abs(last["objective"] - best["objective"])


def runaway_copies(folder):
    """Its `gamma: auto` is 1, at which top-k's copies diverge whatever the steps."""
    network = {"agents": 5, "topology": "erdos-renyi", "weights": "best-constant"}
    return {
        "seed": 1867,
        "rounds": 1000,
        "problem": {"kind": "dro", "groups": "rows", "rho": 0},
        "data": {"train": str(folder / "plain.npz"), "partition": "dirichlet"},
        "network": network | {"compression": {"kind": "top-k", "share": 0.5}},
        "algorithm": {"estimator": "sgd", "strategy": "adaptive-gt"},
        "output": QUIET,
    }
