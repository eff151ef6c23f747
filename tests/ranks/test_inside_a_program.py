"""`mpi_minimax.run` as one step of an MPI program."""

import platform

import numpy as np
import pytest
from faults.fault_jobs import QUADRATIC
from support import assert_same_run, solve

import mpi_minimax
from mpi_minimax import InputError, LocalProblem, Strategy
from mpi_minimax._parallel.launch import join_world

pytestmark = pytest.mark.mpi


class Plain(Strategy):
    def round(self, s, run):
        s.z = run.mix(z=s.z + run.step * run.gradient(s.z))


def spec_of(factory):
    return {
        "rounds": 5,
        "problem": {"kind": "custom", "factory": factory},
        "network": {"matrix": np.full((4, 4), 0.25)},
        "algorithm": {"strategy": Plain, "estimator": "sgd", "step": 0.1},
    }


def pulled_to(target):
    def factory(agent):
        def gradient(x, y, batch):
            return x - target(agent.index) + y, x - y

        return LocalProblem(x0=np.zeros(2), y0=np.zeros(2), gradient=gradient, rows=1)

    return factory


def test_the_caller_s_pending_messages_are_left_alone(comm, shared):
    after, before = (comm.rank + 1) % comm.size, (comm.rank - 1) % comm.size
    sent = [comm.isend(("mine", tag), after, tag) for tag in range(3)]
    mpi_minimax.run(QUADRATIC | {"rounds": 5}, shared / "sent.h5")
    assert [comm.recv(source=before) for _ in sent] == [("mine", tag) for tag in range(3)]
    sent[0].waitall(sent)
    posted = comm.irecv()
    mpi_minimax.run(QUADRATIC | {"rounds": 5}, shared / "posted.h5")
    comm.send("mine", after)
    assert posted.wait() == "mine"


def test_each_rank_uses_its_own_objects(comm, shared):
    on_ranks = mpi_minimax.run(spec_of(pulled_to(lambda agent: comm.rank)), shared / "ranks.h5")
    alone = join_world(comm).on_root(lambda: solve(spec_of(pulled_to(float))))
    assert_same_run(on_ranks, alone)


def test_ranks_with_different_functions_are_refused(comm, shared):
    factory = pulled_to(float) if comm.rank < 3 else lambda agent: None
    factory.__name__ = "factory"
    with pytest.raises(InputError, match=r"problem\.factory differs between rank 0 .* and rank 3"):
        mpi_minimax.run(spec_of(factory), shared / "out.h5")


def test_an_error_from_another_rank_names_its_host(comm, shared):
    factory = pulled_to(lambda agent: 1 / (agent - 2))
    with pytest.raises(mpi_minimax.RunError, match=f"^rank 2 on {platform.node()}: the gradient"):
        mpi_minimax.run(spec_of(factory), shared / "out.h5")


@pytest.mark.parametrize("ranks", [2, 3, 4])
def test_a_broadcast_reaches_every_rank(comm, ranks):
    part = comm.Split(comm.rank < ranks, comm.rank)
    assert join_world(part).broadcast(f"from {part.rank}") == "from 0"
    part.Free()
