"""Whole methods under each network condition: what converges, and what is refused."""

import networkx
import numpy as np
import pytest
from networks import CONDITIONS, REMEMBERING, SIGNS, game_on, weights_by_round
from numpy.testing import assert_allclose
from support import (
    QUIET,
    ROOT,
    assert_same_run,
    iterates,
    parse,
    plan_of,
    refused,
    solve,
    write_rows,
)

from mpi_minimax import InputError, Strategy
from mpi_minimax._core.documents import parse_yaml
from mpi_minimax._methods.estimator import Gradients
from mpi_minimax._methods.estimators import Sgd
from mpi_minimax._run.check import report
from mpi_minimax._run.solver import Solver


def error_of(document, rounds=20_000):
    """Of the worst agent, once it is below 1e-8 or has stopped falling."""
    plan = plan_of(document, **{"algorithm.batch": "full"})
    solver, errors = Solver(plan), [np.inf, np.inf]
    while solver.round < rounds and errors[-1] > 1e-8:
        assert solver.advance(solver.round + 150, (), None) is None
        errors.append(plan.problem.measure(solver.z, plan.algorithm.steps)["distance"].max())
        if abs(errors[-1] - errors[-3]) < 1e-3 * errors[-1]:
            break
    return errors[-1]


def notes_of(document):
    return [note.code for note in plan_of(document).notes]


def cells_of_the_table():
    """All refusals run by default, and one other cell of each row, in a column that moves on."""
    page = (ROOT / "docs/explanations/networks.md").read_text()
    table = page[page.index("| strategy | with") :].split("\n\n")[0].replace("`", "")
    head, _, *rows = (
        [cell.strip() for cell in line.split("|")[1:-1]] for line in table.split("\n")
    )
    lines = [(name, *row[1:]) for row in rows for name in row[0].split(", ")]
    for number, (strategy, extra, *outcomes) in enumerate(lines):
        for column, (condition, outcome) in enumerate(zip(head[2:], outcomes, strict=True)):
            quick = outcome == "refused" or column == (number + 1) % len(outcomes)
            yield pytest.param(
                strategy, extra, condition, outcome, marks=() if quick else pytest.mark.full
            )


@pytest.mark.parametrize(("strategy", "extra", "condition", "outcome"), [*cells_of_the_table()])
def test_the_table_of_what_composes(strategy, extra, condition, outcome):
    document = game_on({} if condition == "fixed" else CONDITIONS[condition], strategy=strategy)
    for key, value in parse_yaml(f"{{{extra}}}", "the table").items():
        in_network = key in ("directed", "link_loss", "message_loss", "compression")
        section = "network" if in_network else "problem" if "constraint" in key else "algorithm"
        document[section].setdefault(key, value)
    if "directed" in extra and "changing" not in document["network"]:
        document["network"] |= CONDITIONS["directed"]
    if outcome == "refused":
        with pytest.raises(InputError) as refusal:
            plan_of(document)
        assert refusal.value.code in ("pairing-refused", "key-conflict") and refusal.value.remedy
    elif outcome == "exact":
        assert error_of(document) <= 1e-8
    else:
        assert 1e-3 < error_of(document, 600) < 2


def test_a_bare_directed_ring_gets_a_step_that_its_complex_spectrum_allows():
    assert error_of(game_on({"directed": True}, 6)) <= 1e-8
    assert "network-slow" in notes_of(game_on({"directed": True}, 20))
    plan = plan_of(game_on({"directed": True}, 6, step=plan_of(game_on({}, 6)).algorithm.step_x))
    assert Solver(plan).advance(2000, (), None) is not None


@pytest.mark.full
def test_lagging_copies_do_not_upset_a_bare_directed_ring():
    assert error_of(game_on({"directed": True} | CONDITIONS["top-k"])) <= 1e-8


def sequence(directed):
    """Three graphs, of which none is connected."""
    edges = [(0, 1), (2, 3), (0, 3)], [(1, 2), (1, 3)], [(3, 0)]
    kind = networkx.DiGraph if directed else networkx.Graph
    return {"agents": 4, "directed": directed, "edges": [kind(each) for each in edges]}


@pytest.mark.parametrize("network", [sequence(False), sequence(True), SIGNS | {"agents": 3}])
def test_a_user_s_own_sequence_or_compressor_converges(network):
    assert error_of(game_on(network)) <= 1e-8


@pytest.mark.parametrize("name", [name for name in CONDITIONS if name != "rand-k"])
def test_tracking_on_minibatches_equals_its_dense_statement(name):
    network, rounds = {"agents": 8, **CONDITIONS[name]}, 12
    document = game_on(network, strategy="non-atc-gt", step=0.05) | {"rounds": rounds}
    result = solve(document)
    gamma = result.spec["network"].get("compression", {}).get("gamma")
    pulls, pushes = weights_by_round({"agents": 8} if gamma else network, rounds)
    W = weights_by_round({"agents": 8}, 1)[0, 0]

    problem = plan_of(document).problem
    z, t, last, public, in_flight = np.zeros((8, 20)), 0, 0, np.zeros((2, 8, 20)), 0
    t, step, gradient = 0 * z, np.repeat([-0.05, 0.05], 10), minibatch_gradients(problem)
    for round, expected in enumerate(iterates(result)[1:]):
        mixed = pulls[round] @ z, pushes[round] @ t
        if name == "message_loss":
            in_flight, arrives = in_flight + W[:, :, None] * t, pulls[round][:, :, None] > 0
            mixed, in_flight = (mixed[0], (in_flight * arrives).sum(1)), in_flight * ~arrives
        if gamma:
            change = np.array([z, t]) - public
            unit = abs(change).max(2, keepdims=True) / 7 + 1e-300
            largest = np.argsort(np.argsort(-abs(change))) < 6
            public += change * largest if name == "top-k" else unit * np.round(change / unit)
            mixed = [z, t] + gamma * (W @ public - public)
        g = gradient(z)
        t, last = mixed[1] + g - last, g
        z = mixed[0] + step * t
        assert_allclose(z, expected, atol=1e-12)


def minibatch_gradients(problem):
    point, g = np.zeros((2, 8, problem.dim))
    gradients = Gradients(Sgd(batch=2), False, problem, point, g)

    def gradient(z):
        point[:] = z
        gradients.update()
        return g.copy()

    return gradient


@pytest.mark.parametrize("network", [*REMEMBERING.values(), sequence(True)])
def test_a_resume_keeps_the_bits(tmp_path, network):
    document = game_on(network, strategy="extragradient", mixes=2, mixing="plain")
    solve(document, tmp_path / "parts.h5", {"rounds": 7})
    resumed = solve(document, tmp_path / "parts.h5", resume=True)
    assert_same_run(resumed, solve(document))


def test_both_engines_time_a_round_on_the_link():
    for network, size in ({}, 160), (CONDITIONS["quantize"], 18):
        final = solve(game_on(network)).final
        assert (final["exchanges"], final["bytes"]) == (48, 48 * 16 * size)
        assert final["link_seconds"] == pytest.approx(48 * (0.01 + size / 3e4))


def test_x_and_y_on_unlike_scales_are_compressed_apart(tmp_path):
    write_rows(tmp_path / "rows", rows=1200, features=10)
    document = {
        "rounds": 600,
        "problem": {"kind": "dro", "groups": "rows"},
        "data": {"train": str(tmp_path / "rows"), "partition": "sorted"},
        "network": {"agents": 8, **CONDITIONS["quantize"]},
        "output": QUIET,
    }
    final = solve(document).final
    assert final["stationarity"] < 1e-5
    assert final["bytes"] == 600 * 16 * 2 * (8 + 10 / 2 + 8 + 960 / 2)  # 960 rows train


def test_check_shows_the_network_in_use():
    network = {"directed": True, "topology": "exponential", "compression": {"bits": 2}}
    text = report(plan_of(game_on(network, mixes=2, mixing="plain")))
    for line in (
        "24 one-way edges\n#   directed exponential, 2 bits",
        "a round: 4 exchanges, 1.25 kB\n",
        f"on network.link: {4 * (0.01 + 13 / 3e4):.3g} s",
    ):
        assert line in text
    assert "2 exchanges, 2.56 kB on average" in report(plan_of(game_on(CONDITIONS["matching"])))


class Undeclared(Strategy):
    linear = True
    state = ("t", "last_g")

    def round(self, s, run):
        g = run.gradient(s.z)
        s.t = run.mix(t=s.t + g - s.last_g)
        s.z, s.last_g = run.mix(z=s.z + run.step * s.t), g


class Declared(Undeclared):
    keeps_sum = ("t",)


class Diffusion(Strategy):
    """`ed`, without saying what it needs."""

    linear = True
    state = ("c",)

    def round(self, s, run):
        u = s.z + run.step * run.gradient(s.z)
        s.z = run.mix(z=u + s.c)
        s.c = s.z - u


def test_a_user_s_rule_is_exact_or_refused():
    directed, lossy = CONDITIONS["directed"], CONDITIONS["message_loss"]
    assert "matrix-balanced" in notes_of(game_on(directed, strategy=Undeclared))
    assert error_of(game_on(directed, strategy=Undeclared)) <= 1e-8
    assert error_of(game_on(lossy, strategy=Declared)) <= 1e-8
    for network in lossy, directed | {"link_loss": 0.1}, sequence(True):
        with refused("pairing-refused", "keeps_sum"):
            plan_of(game_on(network, strategy=Undeclared))
    for network in CONDITIONS["matching"], {"directed": True}:
        with refused("method-unstable", "Diffusion"):
            plan_of(game_on(network, strategy=Diffusion))


@pytest.mark.parametrize(
    ("network", "algorithm", "code", "named"),
    [
        ({"link_loss": 0.8}, {"strategy": "ed"}, "pairing-refused", "atc-gt"),
        (
            {"agents": 32},
            {"strategy": "extra", "mixes": 10, "mixing": "fastmix"},
            "method-unstable",
            "chebyshev",
        ),
        (sequence(True), {"strategy": "gossip"}, "pairing-refused", "atc-gt"),
    ],
)
def test_other_pairings_that_fail_are_refused(network, algorithm, code, named):
    with refused(code, named):
        plan_of(game_on(network, **algorithm))


def test_dream_repeats_its_mixes_only_where_that_accelerates():
    dream = {"algorithm": {"method": "dream"}}
    assert plan_of(game_on({}, 16) | dream).spec.algorithm.mixes == 7
    assert plan_of(game_on(CONDITIONS["link_loss"], 16) | dream).spec.algorithm.mixes == 1


COMPRESSOR = """
import numpy as np
class Mine:
    def __init__(self, scale=1):
        self.scale = scale
    def encode(self, v, random):
        return v[random.permutation(len(v))[:5]].astype("f4")
    def decode(self, data, size, random):
        v = np.zeros(size)
        v[random.permutation(size)[:5]] = self.scale * np.frombuffer(data, "f4")
        return v
"""


def with_compressor(folder, source, **keys):
    (folder / "mine.py").write_text(source)
    return game_on({"compression": {"kind": f"{folder}/mine.py:Mine", **keys}})


def test_a_user_s_compressor_shares_its_draws_and_must_not_change_before_a_resume(tmp_path):
    result = solve(with_compressor(tmp_path, COMPRESSOR), tmp_path / "run.h5")
    assert result.final["bytes"] == 48 * 16 * 20
    # It keeps a quarter of a vector's squared length, and the ring's least eigenvalue is −1/3.
    gamma = 0.6 * (0.75**-0.5 - 1) / (4 / 3)
    assert result.spec["network"]["compression"]["gamma"] == pytest.approx(gamma, rel=0.15)
    edited = with_compressor(tmp_path, COMPRESSOR.replace("f4", "f2")) | {"rounds": 30}
    with refused("resume-changed", "mine.py:Mine"):
        solve(edited, tmp_path / "run.h5", resume=True)


@pytest.mark.parametrize(
    ("old", "new", "options", "code", "named"),
    [
        ("", "", {"scale": 4}, "code-invalid", "network.compression"),
        ("", "", {"scales": 4}, "code-raised", "'scales'"),
        ("def decode", "def unpack", {}, "code-invalid", "decode"),
        ('[:5]].astype("f4")', "][v > 0]", {}, "code-invalid", "length"),
        ('.astype("f4")', ".tolist()", {}, "code-invalid", "list"),
        ("        return v\n", "        return v[1:]\n", {}, "code-invalid", "20 numbers"),
    ],
)
def test_a_faulty_compressor_is_refused_before_the_run(tmp_path, old, new, options, code, named):
    with refused(code, named):
        plan_of(with_compressor(tmp_path, COMPRESSOR.replace(old, new), options=options))


@pytest.mark.parametrize(
    ("network", "algorithm", "noted"),
    [
        ({"compression": {"bits": 4}}, {}, True),
        ({"link_loss": 0.1}, {}, True),
        ({"directed": True}, {}, True),
        ({}, {}, False),
        ({"link_loss": 0.1}, {"mixes": 1}, False),
        ({"link_loss": 0.1, "topology": "complete", "lazy": False}, {}, False),
    ],
)
def test_auto_says_when_it_drops_repeated_mixing(network, algorithm, noted):
    document = {
        "problem": {"kind": "quadratic"},
        "network": {"agents": 8} | network,
        "algorithm": {"method": "dream", "step": 0.01} | algorithm,
    }
    assert ("mixes-dropped" in notes_of(document)) == noted


@pytest.mark.parametrize(
    ("key", "value", "hint"),
    [
        ("network.compression", 4, "{bits: 4}"),
        ("network.compression", "8 bits", "{bits: 8}"),
        ("network.compression", 0.1, "{kind: top-k, share: 0.1}"),
        ("network.compression", "rand-k", "{kind: rand-k}"),
        ("network.compression", True, "{bits: 4} or"),
        ("network.link", "20ms", "{latency: 0.02"),
        ("network.link.latency", "20ms", "a number of seconds"),
        ("network.link.bandwidth", "10Mbit", "a number of bytes a second"),
        ("output.checkpoint_seconds", "5min", "a number of seconds"),
        ("stall_seconds", "5min", "a number of seconds"),
    ],
)
def test_a_bare_value_or_a_unit_is_told_what_to_write(key, value, hint):
    with refused("key-value", key, hint):
        parse({"problem": {"kind": "quadratic"}, "network": {"agents": 4}}, **{key: value})
