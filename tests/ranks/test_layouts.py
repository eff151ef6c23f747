"""However agents are laid out on ranks, the run is the same run."""

import numpy as np
import pytest
from networks import links_of
from support import PAIRINGS, ROOT, assert_same_run, first_only, solve, write_rows

import mpi_minimax
from mpi_minimax._methods.algorithm import STRATEGIES
from mpi_minimax._network.topologies import TOPOLOGIES
from mpi_minimax._parallel.launch import join_world

pytestmark = pytest.mark.mpi


def on_first(comm, ranks, spec, path, **options):
    """Runs on the first few ranks, while the others wait without spinning."""
    part = comm.Split(comm.rank < ranks, comm.rank)
    with join_world(comm).together():
        if comm.rank < ranks:
            mpi_minimax.run(spec, path, comm=part, **options)
    part.Free()
    return mpi_minimax.load(path)


def alone(comm, spec, path):
    return join_world(comm).on_root(lambda: solve(spec, path))


def written_rows(comm, path, **options):
    join_world(comm).on_root(lambda: write_rows(path, **options))
    return str(path)


@pytest.mark.halved
@pytest.mark.parametrize(("estimator", "strategy"), PAIRINGS)
def test_four_ranks_resumed_on_two_equal_one_process(comm, shared, estimator, strategy):
    spec = {
        "rounds": 24,
        "data": {"train": written_rows(comm, shared / "rows"), "partition": "sorted"},
        "network": {"agents": 4, "topology": "star"},
        "algorithm": {"estimator": estimator, "strategy": strategy},
        "output": {"iterates_every": 2, "metrics_every": 6},
    }
    mpi_minimax.run(spec, shared / "ranks.h5", overrides={"rounds": 11})
    resumed = on_first(comm, 2, spec, shared / "ranks.h5", resume=True)
    assert_same_run(resumed, alone(comm, spec, shared / "alone.h5"))


PROBLEMS = {
    "auc": {"data": {"scale": "standard", "partition": "dirichlet", "validation": 0.2}},
    "robust-regression": {"data": {"scale": "max-abs"}},
    "quadratic": {},
    "dro": {"data": {"partition": "dirichlet"}},
    "dro rows": {"problem": {"groups": "rows", "intercept": True}, "data": {}},
    "matrix-game": {"problem": {"constraint_x": "ball"}},
    "policy-evaluation": {"problem": {"constraint_x": {"kind": "l1", "weight": 0.01}}},
    "pl-game wide": {"problem": {"dim": 5001, "samples": 4}, "rounds": 5},
    "quadratic stream": {"problem": {"samples": "stream"}, "algorithm": {"method": "dama"}},
    "pl-game stream": {"problem": {"samples": "stream"}, "algorithm": {"method": "dm-hsgd"}},
    "custom": {"problem": {"factory": f"{ROOT}/examples/robust_logistic.py:make"}, "data": {}},
}


@pytest.mark.parametrize("name", first_only(PROBLEMS, 3))
def test_uneven_blocks_equal_one_process(comm, shared, name):
    spec = {"rounds": 30, "network": {"agents": 7, "topology": "erdos-renyi"}, **PROBLEMS[name]}
    spec["problem"] = {"kind": name.split()[0], **spec.get("problem", {})}
    if "data" in spec:
        spec["data"] = {"train": written_rows(comm, shared / "rows", rows=400), **spec["data"]}
    expected = alone(comm, spec, shared / "alone.h5")
    assert_same_run(mpi_minimax.run(spec, shared / "four.h5"), expected)
    assert_same_run(on_first(comm, 3, spec, shared / "three.h5"), expected)


def test_a_per_agent_file_is_read_by_its_own_rank_only(comm, shared, monkeypatch):
    from mpi_minimax._data import sources

    for agent in range(4):
        written_rows(comm, shared / f"{agent}.svm", rows=30 + 9 * agent, features=3 + agent)
    spec = {"rounds": 20, "data": {"train": str(shared / "{agent}.svm"), "scale": "standard"}}
    expected = alone(comm, spec, shared / "alone.h5")
    read, original = [], sources.plan_file
    monkeypatch.setattr(
        sources,
        "plan_file",
        lambda path, size, **keys: read.append(path.name) or original(path, size, **keys),
    )
    assert_same_run(mpi_minimax.run(spec, shared / "ranks.h5"), expected)
    assert read == [f"{comm.rank}.svm"]


def test_all_ranks_stop_at_the_target_and_at_a_divergence(comm, shared):
    spec = {"problem": {"kind": "quadratic"}, "network": {"agents": 6}, "rounds": 5000}
    for name, more, status in [
        ("target", {"stop_at": {"metric": "distance", "below": 0.01}}, "finished"),
        ("diverging", {"algorithm": {"step": 0.6}}, "diverged"),
    ]:
        result = mpi_minimax.run(spec | more, shared / f"{name}.h5")
        assert (result.status, 0 < result.rounds_done < 5000) == (status, True)
        assert_same_run(result, alone(comm, spec | more, shared / f"{name}-alone.h5"))


def test_more_ranks_than_agents_is_refused_on_every_rank(shared):
    with pytest.raises(mpi_minimax.InputError, match="4 ranks were started for 3 agents"):
        mpi_minimax.run({"problem": {"kind": "pl-game"}, "network": {"agents": 3}}, shared / "r.h5")


@pytest.mark.parametrize("agents", first_only([6, 4, 12]))
@pytest.mark.parametrize("topology", TOPOLOGIES)
def test_the_exchange_multiplies_by_w(comm, topology, agents):
    network = {"agents": agents, "topology": topology}
    network |= {"degree": 3} if topology == "random-regular" else {}
    world, vectors = join_world(comm), np.random.default_rng(0).normal(size=(2, agents, 700))
    block = world.block(agents)
    stack = np.concatenate([vectors[:, block], np.zeros((2, len(block), 700))]).copy()
    links, W = links_of(network, world)
    mixer = links.mixer(stack, [0, 1], [2, 3])
    mixer.start()
    mixer.wait()
    mixer.add_up(0, 700)
    world.close_channels()
    np.testing.assert_allclose(stack[2:], (W @ vectors)[:, block], atol=1e-14)


@pytest.mark.parametrize("strategy", first_only(sorted(STRATEGIES), 3))
def test_costs_are_what_goes_through_mpi(comm, shared, monkeypatch, strategy):
    from mpi_minimax._parallel.mpi import MpiPeers

    sent, original = [], MpiPeers._repeatable

    def counting(self, collective, outbox, inbox):
        assert collective in ("alltoall", "allgather")  # one agent a rank: equal counts
        start, wait = original(self, collective, outbox, inbox)
        return lambda: (sent.append(8 * outbox[1] * self._graph.outdegree), start()), wait

    monkeypatch.setattr(MpiPeers, "_repeatable", counting)
    spec = {
        "rounds": 9,
        "problem": {"kind": "quadratic"},
        "network": {"agents": 4, "topology": "star"},
        # With a step, since the rounds of `auto`'s trial are no cost of the method.
        "algorithm": {"estimator": "page", "strategy": strategy, "step": 0.01},
    }
    final = mpi_minimax.run(spec, shared / "run.h5").final
    assert (final["exchanges"], final["bytes"]) == (len(sent), comm.allreduce(sum(sent)))
