"""DSGDA for AUC as a careful researcher would write it with mpi4py and SciPy: the yardstick.

One agent a rank on a ring, an O(n) table, both points in one sparse product, and one packed
exchange. It records nothing.

    mpiexec -n 10 python benchmarks/plain.py a9a 2000
"""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from mpi4py import MPI

STEP, ETA, PENALTY = 0.03, 0.9, 0.001
Mix = Callable[[np.ndarray], np.ndarray]


def load(comm: MPI.Intracomm, path: str) -> tuple[Any, Any]:
    """This rank's training rows, and on rank 0 the test rows."""
    shards = test = None
    if comm.rank == 0:
        from sklearn.datasets import load_svmlight_file

        rows, labels = load_svmlight_file(path)
        order = np.random.default_rng(0).permutation(len(labels))
        held, train = np.split(order, [len(order) // 5])
        shards = [(rows[part], labels[part] > 0) for part in np.array_split(train, comm.size)]
        test = rows[held], labels[held] > 0
    return comm.scatter(shards), test


def ring_neighbours(comm: MPI.Intracomm) -> list[int]:
    return sorted({(comm.rank - 1) % comm.size, (comm.rank + 1) % comm.size})


def ring_mix(comm: MPI.Intracomm, shape: tuple[int, int]) -> Mix:
    neighbours = ring_neighbours(comm)
    graph = comm.Create_dist_graph_adjacent(neighbours, neighbours)
    outbox, inbox = np.empty((2, len(neighbours), *shape))

    def mix(packed: np.ndarray) -> np.ndarray:
        outbox[:] = packed
        graph.Neighbor_alltoall([outbox, packed.size, MPI.DOUBLE], [inbox, packed.size, MPI.DOUBLE])
        return (packed + inbox.sum(axis=0)) / (1 + len(neighbours))

    return mix


def train(comm: MPI.Intracomm, shard: Any, rounds: int, mix: Mix | None = None) -> np.ndarray:
    rows, positive = shard
    n, d = rows.shape
    p = comm.allreduce(positive.sum()) / comm.allreduce(n)
    batch = int(np.ceil(np.sqrt(n)))
    weight, sign = np.where(positive, 2 * (1 - p), 2 * p), np.where(positive, -1.0, 1.0)
    centre_of = np.where(positive, d, d + 1)
    mu = np.append(np.full(d + 2, -STEP), STEP)
    random = np.random.default_rng(comm.rank)
    mix = mix or ring_mix(comm, (2, d + 3))

    state = np.zeros((2, d + 3))  # z and the tracker
    points = np.zeros((d + 3, 2))  # z and the z before
    estimate, last_g, table_mean = np.zeros((3, d + 3))
    table, sums = np.zeros((3, n)), np.empty((d + 3, 2))
    for round in range(rounds):
        rho = batch / (2 * n) if round else 1.0
        chosen = random.choice(n, batch, replace=False)
        a, w, s = rows[chosen], weight[chosen, None], sign[chosen, None]
        points[:, 1], points[:, 0] = points[:, 0], state[0]
        scores, y = a @ points[:d], points[-1]
        off = w * (scores - points[centre_of[chosen]])
        slopes = np.array([off + w * s * (1 + y), -off, w * s * scores - 2 * p * (1 - p) * y])
        fresh, old, stored = slopes[..., 0], slopes[..., 1], table[:, chosen]
        table[:, chosen] = fresh
        slopes[..., 1] = (fresh - (1 - rho) * old - rho * stored) / batch
        slopes[..., 0] = (fresh - stored) / n
        sums[:d] = a.T @ slopes[0]
        sums[d], sums[d + 1] = positive[chosen] @ slopes[1], ~positive[chosen] @ slopes[1]
        sums[d + 2] = slopes[2].sum(axis=0)
        estimate = (1 - rho) * estimate + rho * table_mean + sums[:, 1]
        table_mean += sums[:, 0]
        g, theta = estimate.copy(), state[0, :d]
        g[:d] += 2 * PENALTY * theta / (1 + theta**2) ** 2

        mixed = mix(state)
        state[1] = mixed[1] + g - last_g
        state[0] += ETA * (mixed[0] + mu * state[1] - state[0])
        last_g = g
    return comm.allreduce(state[0]) / comm.size


def main(path: str, rounds: int) -> None:
    comm = MPI.COMM_WORLD
    shard, test = load(comm, path)
    z = train(comm, shard, rounds)
    if comm.rank == 0:
        from sklearn.metrics import roc_auc_score

        print(roc_auc_score(test[1], test[0] @ z[:-3]))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
