"""What one mix does under each condition, against dense statements of it."""

import numpy as np
import pytest
from networks import CONDITIONS, links_of, weights_by_round
from numpy.polynomial import Chebyshev
from numpy.testing import assert_allclose, assert_array_equal
from support import refused

from mpi_minimax._network.links import Message

EYE = np.eye(8)
RING = (EYE + np.roll(EYE, 1, 1) + np.roll(EYE, -1, 1)) / 3


def values(*shape):
    return np.random.default_rng(1).normal(size=shape)


def test_a_plain_mix_is_w_times_each_message():
    links, _ = links_of({"agents": 8, "link": {"latency": 0.5, "bandwidth": 100}})
    wide, narrow = values(8, 4100)[:, ::2], values(8, 1)
    mixed = links.route([Message("a", 2050), Message("b", 1, True)])(0, [wide, narrow])
    assert_allclose(np.hstack(mixed), RING @ np.hstack([wide, narrow]), atol=1e-14)
    size = 8 * 2051
    assert links.costs == {"exchanges": 1, "bytes": 16 * size, "link_seconds": 0.5 + size / 100}


def test_push_pull_weighs_by_in_degree_and_by_out_degree():
    network = {"agents": 8, **CONDITIONS["directed"]}
    heard = links_of(network)[1] > 0
    assert (heard.sum(0) != heard.sum(1)).any()
    (pull,), (push,) = weights_by_round(network, 1)
    assert_allclose(pull, heard / heard.sum(1, keepdims=True), atol=1e-15)
    assert_allclose(push, heard / heard.sum(0), atol=1e-15)

    (pull,), (push,) = weights_by_round(network, 1, balance="asked for")
    assert_array_equal(pull > 0, heard > 0)
    assert_allclose([pull.sum(0), pull.sum(1), *(push - pull + 1)], 1, atol=1e-14)


@pytest.mark.parametrize("axis", [0, 1])
def test_a_directed_matrix_keeps_the_weights_that_it_has(tmp_path, axis):
    pattern = EYE + np.roll(EYE, 1, 0) + np.roll(EYE, 3, 0)
    W = pattern * (1 + abs(values(8, 8)))
    W /= W.sum(axis, keepdims=True)
    np.save(tmp_path / "W.npy", W)
    pull, push = weights_by_round({"matrix": str(tmp_path / "W.npy"), "directed": True}, 1)[:, 0]
    assert_allclose([push, pull] if axis == 0 else [pull, push], [W, pattern / 3], atol=1e-15)


def test_one_peer_cycles_through_the_powers_of_two():
    pull, push = weights_by_round({"agents": 6, "changing": "one-peer"}, 4)
    expected = [(np.eye(6) + np.roll(np.eye(6), hop, 1)) / 2 for hop in (1, 2, 4, 1)]
    assert_array_equal([pull, push], [expected] * 2)


@pytest.mark.parametrize("graph", [{}, {"topology": "grid"}])
def test_matchings_are_maximal_and_use_every_edge(graph):
    network = {"agents": 9, "changing": "matching", **graph}
    pull, push = weights_by_round(network, 300)
    edges = (links_of(network)[1] > 0) & ~np.eye(9, dtype=bool)
    assert_array_equal(pull, push)
    for W in pull:
        assert set(W.ravel()) == {0, 0.5, 1} and (W == W.T).all() and (W.sum(0) == 1).all()
        single = W.diagonal() == 1
        assert not edges[single][:, single].any()
    assert_array_equal(pull.any(0), edges | np.eye(9, dtype=bool))
    if not graph:
        assert_allclose(pull.mean(0)[edges], 0.5 / 9, atol=0.03)


def test_a_link_is_down_at_both_ends_as_often_as_asked_and_costs_nothing():
    network = {"agents": 8, "link_loss": 0.3}
    pull, push = weights_by_round(network, 500)
    assert_allclose([push, pull.transpose(0, 2, 1)], [pull] * 2, atol=1e-15)
    assert_allclose(pull.sum(1), 1)
    assert_allclose(pull.mean(0), 0.7 * RING + 0.3 * EYE, atol=0.04)
    assert not np.array_equal(pull, weights_by_round(network, 500, seed=1)[0])
    links, _ = links_of(network)
    links.route([Message("z", 3)])(7, [values(8, 3)])
    assert links.costs["bytes"] == 24 * (np.count_nonzero(pull[7]) - 8) < 24 * 16


def test_a_lost_share_of_a_sum_arrives_with_the_next_message():
    links, _ = links_of({"agents": 8, "message_loss": 0.4})
    mix = links.route([Message("z", 8), Message("t", 3, keeps_sum=True)])
    in_flight, arrivals = np.zeros((8, 8, 3)), []
    for round, t in enumerate(values(200, 8, 3)):
        pull, mixed = mix(round, [EYE, t])
        in_flight += RING[:, :, None] * t
        assert_allclose(mixed, (in_flight * (pull > 0)[:, :, None]).sum(1), atol=1e-12)
        in_flight[pull > 0] = 0
        arrivals.append(pull > 0)
    there, back = (
        np.array(arrivals)[:, range(8), np.roll(range(8), 1)],
        np.array(arrivals)[:, np.roll(range(8), 1), range(8)],
    )
    assert [there.mean(), (there & back).mean()] == pytest.approx([0.6, 0.36], abs=0.04)
    assert links.costs["bytes"] == 200 * 16 * 88  # a lost message was sent all the same


def quantized(v, bits):
    unit = abs(v).max(1, keepdims=True) / (2 ** (bits - 1) - 1)
    return unit * np.round(v / unit)


def largest(v, kept):
    return v * (np.argsort(np.argsort(-abs(v), kind="stable")) < kept)


@pytest.mark.parametrize(
    ("compression", "compress", "size"),
    [
        *(
            ({"bits": b}, lambda v, b=b: quantized(v, b), 8 + -(-25 * b // 8))
            for b in (2, 4, 7, 32)
        ),
        ({"kind": "top-k", "share": 0.2}, lambda v: largest(v, 5), 60),
        ({"kind": "top-k", "share": 0.001}, lambda v: largest(v, 1), 12),
    ],
)
def test_compression_is_chocos_gossip(compression, compress, size):
    links, _ = links_of({"agents": 8, "compression": compression | {"gamma": 0.5}})
    routes = links.route([Message("z", 25)]), links.route([Message("m", 1), Message("z", 25)])
    public, scalars = 0, values(8, 1)
    for round, v in enumerate(values(6, 8, 25).round(1 if "share" in compression else 15)):
        *small, mixed = routes[round % 2](round, [scalars, v][1 - round % 2 :])
        public = public + compress(v - public)
        assert_allclose(mixed, v + 0.5 * (RING @ public - public), atol=1e-8)
    assert_allclose(small[0], (scalars + RING @ scalars) / 2, atol=1e-15)
    assert links.costs["bytes"] == 16 * (6 * size + 3 * 8)


def test_rand_k_sends_an_even_unscaled_sample_without_its_places():
    links, _ = links_of({"agents": 8, "compression": {"kind": "rand-k", "share": 0.3, "gamma": 1}})
    mix, v, chosen = links.route([Message("z", 10)]), values(8, 10), []
    for round in range(300):
        links.state["z.copy"][:] = 0
        mix(round, [v])
        chosen.append(links.state["z.copy"] == v)
    assert (np.sum(chosen, 2) == 3).all() and links.costs["bytes"] == 300 * 16 * 24
    assert_allclose(np.mean(chosen, (0, 1)), 0.3, atol=0.04)
    assert len(np.unique(chosen[0], axis=0)) > 4


@pytest.mark.parametrize("kind", ["quantize", "top-k"])
def test_compression_takes_zeros_and_passes_a_divergence_on(kind):
    links, _ = links_of({"agents": 8, "compression": {"kind": kind, "gamma": 1}})
    mix, v = links.route([Message("z", 10)]), np.zeros((8, 10))
    assert not mix(0, [v])[0].any()
    v[3, 4] = np.nan
    assert np.isnan(mix(1, [v])[0][2:5, 4]).all()
    with refused("code-invalid", "as z"):
        links.route([Message("z", 11)])


@pytest.mark.parametrize("mixing", ["plain", "fastmix", "chebyshev"])
def test_repeated_mixing_is_its_polynomial_in_w(mixing):
    links, W = links_of({"agents": 32, "lazy": True}, mixing=mixing, mixes=10)
    eigenvalues, vectors = np.linalg.eigh(W)
    low, high, eye = eigenvalues[0], eigenvalues[-2], np.eye(32)
    root = np.sqrt(1 - high**2)
    eta, old, fast = (1 - root) / (1 + root), eye, eye
    for _ in range(10):
        old, fast = fast, (1 + eta) * W @ fast - eta * old
    lifted = Chebyshev.basis(10, [low, high]) + 1
    expected, left = {
        "plain": (np.linalg.matrix_power(W, 10), 0.938),
        "fastmix": (fast, 0.666),
        "chebyshev": (vectors * lifted(eigenvalues) / lifted(1) @ vectors.T, 0.431),
    }[mixing]
    mix = links.route([Message("z", 32)])
    assert_allclose(mix(0, [eye])[0], expected, atol=1e-8)
    assert np.linalg.norm(expected - 1 / 32, 2) == pytest.approx(left, abs=1e-3)
    assert links.costs["exchanges"] == 10
    assert (mix(1, [0 * eye + 0.1])[0] == 0.1).all()


def test_chebyshev_on_the_complete_graph_is_the_average():
    options = {"mixing": "chebyshev", "mixes": 3}
    assert_allclose(weights_by_round({"agents": 5, "topology": "complete"}, 1, **options), 0.2)


def test_each_repeat_on_a_changing_graph_takes_the_next_graph():
    assert_array_equal(weights_by_round({"agents": 8, "changing": "one-peer"}, 2, mixes=3), 1 / 8)


@pytest.mark.parametrize("name", CONDITIONS)
def test_one_agent_keeps_its_value(name):
    network = {"agents": 1, **CONDITIONS[name], "link": {"latency": 1}}
    if "compression" in network:
        network["compression"] = network["compression"] | {"gamma": 1}
    links, _ = links_of(network)
    assert_array_equal(links.route([Message("t", 5, True)])(0, [values(1, 5)])[0], values(1, 5))
    assert links.costs == {"exchanges": 1, "bytes": 0, "link_seconds": 0}
