"""Networks for tests, and their links driven directly."""

import numpy as np
from support import ROOT

from mpi_minimax._core.keys import Section
from mpi_minimax._network.links import Conditions, Links, Message
from mpi_minimax._network.matrix import build_matrix
from mpi_minimax._network.spec import NetworkSpec
from mpi_minimax._network.spectrum import Polynomial
from mpi_minimax._parallel.world import World

CONDITIONS = {
    "directed": {"directed": True, "topology": "erdos-renyi", "edge_probability": 0.35},
    "matching": {"changing": "matching"},
    "one-peer": {"changing": "one-peer"},
    "link_loss": {"link_loss": 0.3},
    "message_loss": {"message_loss": 0.3},
    "quantize": {"compression": {"kind": "quantize"}},
    "top-k": {"compression": {"kind": "top-k", "share": 0.3}},
    "rand-k": {"compression": {"kind": "rand-k", "share": 0.3}},
}
SIGNS = {"compression": {"kind": f"{ROOT}/examples/sign_compressor.py:Signs"}}
# Between them, these have every kind of state that a network keeps.
REMEMBERING = {
    "directed, lossy": CONDITIONS["directed"] | {"link_loss": 0.2, "message_loss": 0.2},
    "directed, rand-k": CONDITIONS["directed"] | CONDITIONS["rand-k"],
    "matching, lossy": {"changing": "matching", "link_loss": 0.2},
}


def game_on(network, agents=8, **algorithm):
    """A quadratic game, on minibatches unless the algorithm says otherwise."""
    return {
        "rounds": 24,
        "problem": {"kind": "quadratic", "samples": 4, "condition": 4},
        "network": {"agents": agents, "link": {"latency": 0.01, "bandwidth": 3e4}, **network},
        "algorithm": {"estimator": "sgd", "strategy": "atc-gt", "batch": 2, **algorithm},
    }


def matrix_of(network, seed=0, balance=""):
    spec = NetworkSpec.parse(Section("network", network))
    return spec, build_matrix(spec, seed, False, wants_balance=balance)


def links_of(network, world=None, seed=0, mixing="plain", mixes=1, balance=""):
    """The links, and the mean W."""
    (spec, matrix), world = matrix_of(network, seed, balance), world or World()
    conditions = Conditions(spec, seed, 100, Polynomial.of(mixing, mixes, matrix.spectrum))
    links = Links(world, matrix.around(world.block(matrix.agents)), conditions)
    return links, matrix.entries.toarray()


def weights_by_round(network, rounds, **options):
    """What each round's mix does to the identity: the receivers' W, and the senders'."""
    links, mean = links_of(network, **options)
    eye = np.eye(len(mean))
    mix = links.route([Message("z", len(eye)), Message("t", len(eye), keeps_sum=True)])
    return np.array([mix(round, [eye, eye]) for round in range(rounds)]).transpose(1, 0, 2, 3)
