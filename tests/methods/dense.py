"""The field's methods on `game`, in matrices. Only the random draws are shared with the product."""

from itertools import count

import numpy as np
import reference
from support import ROOT, iterates, mixing_matrix

from methods import game
from mpi_minimax._core.random import Stream
from mpi_minimax._methods.state import Keyed

SEED, ROUNDS, BATCH = 3, 12, 4
MU = np.repeat([-0.05, 0.08], [3, 2])
CLIPPED, MOMENTUM = f"{ROOT}/examples/clipped.py:Clipped", f"{ROOT}/examples/momentum.py:Momentum"
RULES = f"{ROOT}/tests/methods/training_rules.py"


def prox(V, steps=MU):
    """A box on x, and the l1 norm with the weight 0.3 on y."""
    threshold = 0.3 * np.abs(np.broadcast_to(steps, V.shape)[:, 3:])
    Y = V[:, 3:]
    return np.hstack([V[:, :3].clip(-0.4, 0.5), np.sign(Y) * (abs(Y) - threshold).clip(0)])


def gradients(Z, call, size=BATCH):
    batches = reference.minibatches(SEED, [game.ROWS] * game.AGENTS, size, call)
    return np.array([game.mean_gradient(k, Z[k], batch) for k, batch in enumerate(batches)])


def sgd():
    calls = count()
    return lambda Z: gradients(Z, next(calls))


def momentum(beta):
    fresh, seen = sgd(), []

    def estimate(Z):
        seen.append(fresh(Z))
        weights = beta * (1 - beta) ** np.arange(len(seen))[::-1]
        weights[0] /= beta
        return np.tensordot(weights, seen, 1)

    return estimate


def optimistic(fresh):
    seen = []

    def estimate(Z):
        seen.append(fresh(Z))
        return 2 * seen[-1] - seen[max(len(seen) - 2, 0)]

    return estimate


def dream_estimator(p, q):
    points, estimates = [], []

    def estimate(Z):
        call = len(points)
        if call == 0 or reference.refreshes(SEED, call, p):
            estimates.append(gradients(Z, call, None))
        else:
            coins = [Keyed(Stream.PARTICIPATION, SEED, k).at(call).random() for k in range(len(Z))]
            change = gradients(Z, call) - gradients(points[-1], call)
            estimates.append(estimates[-1] + np.diag(np.less(coins, q) / q) @ change)
        points.append(Z)
        return estimates[-1]

    return estimate


def fastmix(W, rounds):
    root = np.sqrt(1 - np.linalg.eigvalsh(W)[-2] ** 2)
    eta, before, now = (1 - root) / (1 + root), np.eye(len(W)), np.eye(len(W))
    for _ in range(rounds):
        before, now = now, (1 + eta) * W @ now - eta * before
    return now


def tracking(move, factor=lambda t: 1):
    """T ← W(T + G − G₋), and then Z ← move(W, Z, T, μ)."""

    def method(W, Z, G):
        T = last = 0
        for t in count():
            now = G(Z)
            T, last = W @ (T + now - last), now
            yield (Z := move(W, Z, T, MU * factor(t)))

    return method


def atc(W, Z, T, mu):
    return prox(W @ (Z + mu * T), mu)


def clipped(W, Z, T, mu):
    assert max(np.linalg.norm(T, axis=1)) > 0.5
    return atc(W, Z, np.array([t * min(1, 0.5 / np.linalg.norm(t)) for t in T]), mu)


def dream(W, Z, G):
    return tracking(lambda M, Z, T, mu: M @ prox(Z + mu * T))(fastmix(W, 3), Z, G)


def exact_diffusion(W, Z, G):
    """In its two-step form, on the point before the projection."""
    V = U_before = Z
    while True:
        U = Z + MU * G(Z)
        V, U_before = W @ (V + U - U_before), U
        yield (Z := prox(V))


def pg_extra(W, Z, G):
    D = 0 * Z
    while True:
        D = D + (np.eye(len(W)) - W) @ Z
        yield (Z := prox(W @ Z + MU * G(Z) - D))


def extragradient(W, Z, G):
    T = G_half = 0
    while True:
        G_here = G(Z)
        T = W @ (T + G_here - G_half)
        G_half = G(prox(W @ (Z + MU * T)))
        T = W @ (T + G_half - G_here)
        yield (Z := prox(W @ (Z + MU * T)))


def local(kind, tau, eta=1):
    def method(W, Z, G):
        C, away = 0 * Z, W - np.eye(len(W))
        while True:
            V = Z
            for _ in range(tau):
                V = prox(U := V + MU * G(V) + C)
            if kind == "ed":
                Z, C = prox(W @ U), C + away @ U / tau
            else:
                Z, C = W @ (Z + eta * (V - Z)), C + (kind == "k-gt") * away @ (V - Z) / tau
            yield Z

    return method


def adaptive(tracks):
    def method(W, Z, G):
        T, last, sums = 0, 0, np.full((len(Z), 2), 1e-6)
        while True:
            now = G(Z)
            T, last = W @ (T + now - last) if tracks else now, now
            sums = sums + np.column_stack([(T[:, :3] ** 2).sum(1), (T[:, 3:] ** 2).sum(1)])
            shrink = np.column_stack([sums.max(1) ** 0.6, sums[:, 1] ** 0.4])
            steps = MU / np.repeat(shrink, [3, 2], axis=1)
            Z, sums = prox(W @ (Z + steps * T), steps), W @ sums
            yield Z

    return method


def adam(W, Z, G):
    M = V = 0
    for t in count(1):
        now = G(Z)
        M, V = 0.8 * M + 0.2 * now, W @ (0.95 * V + 0.05 * now**2)
        steps = MU / (np.sqrt(V / (1 - 0.95**t)) + 1e-3)
        yield (Z := prox(W @ Z + steps * M / (1 - 0.8**t), steps))


def alternating(W, Z, G):
    in_x = np.arange(5) < 3
    while True:
        Z = prox(Z + MU * G(Z) * in_x, MU * in_x)
        yield (Z := prox(W @ Z + MU * G(Z) * ~in_x))


def same_sample(W, Z, G):
    for call in count(0, 2):
        ahead = prox(Z + MU * gradients(Z, call))
        yield (Z := prox(W @ Z + MU * gradients(ahead, call)))


def layerwise(W, Z, G):
    while True:
        parts = [part / np.sqrt((part**2).sum(1))[:, None] for part in np.hsplit(G(Z), [3])]
        yield (Z := prox(W @ Z + MU * np.hstack(parts)))


def averaged(method):
    def mean_so_far(W, Z, G):
        seen = []
        for point in method(W, Z, G):
            seen.append(point)
            yield np.mean(seen, axis=0)

    return mean_so_far


def smoothed(W, Z, G):
    mean = Z
    for point in tracking(atc)(W, Z, G):
        yield (mean := 0.75 * mean + 0.25 * point)


def clipped_skipping(W, Z, G):
    T = last = 0
    for call in count(1):
        now, M = G(Z), np.eye(len(W)) if call % 3 else W
        T, last = M @ (T + now - last), now
        Z = clipped(M, Z, T, MU)
        if call % 3 == 0:
            yield Z


def _scheduled(schedule, factor):
    return {"strategy": "atc-gt", "schedule": schedule}, tracking(atc, factor), sgd


_CLIPPED = {"strategy": CLIPPED, "strategy_options": {"limit": 0.5}}
CASES = {
    "clipped": (_CLIPPED, tracking(clipped), sgd),
    "user's estimator": (
        {**_CLIPPED, "estimator": MOMENTUM, "estimator_options": {"beta": 0.3}},
        tracking(clipped),
        lambda: momentum(0.3),
    ),
    "clipped, local": ({**_CLIPPED, "local_steps": 3}, clipped_skipping, sgd),
    "ed": ({"strategy": "ed"}, exact_diffusion, sgd),
    "extra": ({"strategy": "extra"}, pg_extra, sgd),
    "optimistic ed": (
        {"strategy": "ed", "optimistic": True},
        exact_diffusion,
        lambda: optimistic(sgd()),
    ),
    "optimistic atc-gt": (
        {"strategy": "atc-gt", "optimistic": True},
        tracking(atc),
        lambda: optimistic(sgd()),
    ),
    "extragradient": ({"strategy": "extragradient"}, extragradient, sgd),
    "local ed": ({"strategy": "ed", "local_steps": 3}, local("ed", 3), sgd),
    "k-gt": ({"strategy": "non-atc-gt", "local_steps": 4}, local("k-gt", 4), sgd),
    "damped k-gt": ({"strategy": "damped-gt", "local_steps": 2}, local("k-gt", 2, 0.9), sgd),
    "local sgda": ({"strategy": "gossip", "local_steps": 3}, local("sgda", 3), sgd),
    "adaptive-gt": ({"strategy": "adaptive-gt"}, adaptive(True), sgd),
    "d-adast": ({"method": "d-adast"}, adaptive(False), sgd),
    "d-adam": ({"method": "d-adam", "beta1": 0.8, "beta2": 0.95, "epsilon": 1e-3}, adam, sgd),
    "alternating": ({"strategy": f"{RULES}:Alternating"}, alternating, sgd),
    "alternating, with memory": (
        {"strategy": f"{RULES}:Alternating", "estimator": MOMENTUM},
        alternating,
        lambda: momentum(0.1),
    ),
    "alternating, optimistic": (
        {"strategy": f"{RULES}:Alternating", "optimistic": True},
        alternating,
        lambda: optimistic(sgd()),
    ),
    "same sample": ({"strategy": f"{RULES}:SameSample"}, same_sample, sgd),
    "layerwise": ({"strategy": f"{RULES}:Layerwise"}, layerwise, sgd),
    "averaged": ({"strategy": f"{RULES}:Averaged"}, averaged(alternating), sgd),
    "smoothed, compiled": ({"strategy": f"{RULES}:Smoothed"}, smoothed, sgd),
    "dream": (
        {"method": "dream", "mixes": 3, "refresh_probability": 0.2, "participation": 0.5},
        dream,
        lambda: dream_estimator(0.2, 0.5),
    ),
    "power": _scheduled({"kind": "power", "offset": 2}, lambda t: (2 / (2 + t)) ** 0.5),
    "cosine": _scheduled("cosine", lambda t: np.cos(np.pi * t / 24) ** 2),
    "steps": _scheduled({"kind": "steps", "at": [3, 9]}, lambda t: [1, 0.1, 0.01][(t + 3) // 6]),
}


def spec_of(case):
    algorithm = CASES[case][0]
    return {
        "seed": SEED,
        "rounds": ROUNDS,
        "problem": {
            "kind": "custom",
            "factory": f"{game.__file__}:make",
            "constraint_x": {"kind": "box", "low": -0.4, "high": 0.5},
            "constraint_y": {"kind": "l1", "weight": 0.3},
        },
        "network": {"agents": game.AGENTS, "topology": "line", "lazy": True},
        "algorithm": ({} if "method" in algorithm else {"estimator": "sgd"})
        | {"step_x": 0.05, "step_y": 0.08, "batch": BATCH, **algorithm},
    }


def assert_equals_dense(result, case):
    _, method, estimator = CASES[case]
    start = prox(np.tile(game.START, (game.AGENTS, 1)))
    steps = method(mixing_matrix(result), start, estimator())
    expected = [start, *(next(steps) for _ in range(ROUNDS))]
    assert np.abs(expected[-1] - start).max() > 0.02
    np.testing.assert_allclose(iterates(result), expected, rtol=0, atol=1e-10)
