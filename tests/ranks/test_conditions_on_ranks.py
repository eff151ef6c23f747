"""Network conditions on real ranks."""

import numpy as np
import pytest
from networks import CONDITIONS, REMEMBERING, SIGNS, game_on, links_of
from support import assert_same_run, solve

import mpi_minimax
from mpi_minimax._network.links import Message
from mpi_minimax._parallel.launch import join_world
from mpi_minimax._parallel.mpi import MpiPeers

pytestmark = pytest.mark.mpi
NETWORKS = CONDITIONS | REMEMBERING | {"signs": SIGNS}


def with_gamma(network):
    compression = network.get("compression")
    return network | ({"compression": compression | {"gamma": 0.5}} if compression else {})


@pytest.mark.parametrize("agents", [4, 7])
@pytest.mark.parametrize("name", NETWORKS)
def test_a_mix_has_the_bits_of_one_process(comm, name, agents):
    network, world = with_gamma(NETWORKS[name]) | {"agents": agents}, join_world(comm)
    messages = [Message("z", 9), Message("t", 5, keeps_sum=True)]
    (ranks, _), (alone, _) = links_of(network, world), links_of(network)
    mixes, block = (ranks.route(messages), alone.route(messages)), world.block(agents)
    for round, v in enumerate(np.random.default_rng(0).normal(size=(5, agents, 14))):
        mine = np.hstack(mixes[0](round, np.hsplit(v[block], [9])))
        assert mine.tobytes() == np.hstack(mixes[1](round, np.hsplit(v, [9])))[block].tobytes()
    assert world.sum([ranks.costs["bytes"]]) == alone.costs["bytes"]
    world.close_channels()


@pytest.mark.parametrize("name", NETWORKS)
def test_bytes_are_what_mpi_carries(comm, monkeypatch, name):
    sent, channel, exchange = [], MpiPeers.channel, MpiPeers.exchange

    def counting_channel(self, outbox, inbox, counts):
        start, wait = channel(self, outbox, inbox, counts)
        return lambda: (sent.append(outbox.nbytes), start()), wait

    def counting_exchange(self, outbox, inbox, counts):
        sent.append(outbox.nbytes)
        exchange(self, outbox, inbox, counts)

    monkeypatch.setattr(MpiPeers, "channel", counting_channel)
    monkeypatch.setattr(MpiPeers, "exchange", counting_exchange)
    world = join_world(comm)
    links, _ = links_of(with_gamma(NETWORKS[name]) | {"agents": 4}, world)
    mix = links.route([Message("t", 30, keeps_sum=True)])
    for round in range(4):
        mix(round, [np.ones((1, 30))])
    carried, counted = world.sum([sum(sent), links.costs["bytes"]])
    world.close_channels()
    assert (len(sent), carried) == (4, counted)


@pytest.mark.parametrize("name", REMEMBERING)
def test_a_run_begun_alone_resumes_on_four_ranks(comm, shared, name):
    spec, world = game_on(REMEMBERING[name], 7) | {"rounds": 10}, join_world(comm)
    expected = world.on_root(lambda: solve(spec, shared / "alone.h5"))
    world.on_root(lambda: solve(spec, shared / "ranks.h5", {"rounds": 5}))
    assert_same_run(mpi_minimax.run(spec, shared / "ranks.h5", resume=True), expected)
