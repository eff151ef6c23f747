import networkx
import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from networks import matrix_of
from support import Notes, mixing_matrix, refused, solve, write_rows

from mpi_minimax._network.topologies import TOPOLOGIES


def build(seed=0, **network):
    return matrix_of(network, seed)[1]


def graph_of(matrix):
    graph = networkx.from_scipy_sparse_array(matrix.entries.tocsr())
    graph.remove_edges_from(networkx.selfloop_edges(graph))
    return graph


@settings(derandomize=True, deadline=None, max_examples=120)
@given(
    st.sampled_from(list(TOPOLOGIES)),
    st.integers(1, 30),
    st.sampled_from(["metropolis", "max-degree", "best-constant"]),
    st.booleans(),
    st.integers(0, 99),
)
def test_every_w_has_the_properties_the_papers_assume(topology, agents, weights, lazy, seed):
    assume(topology != "random-regular" or agents > 4)
    matrix = build(seed=seed, topology=topology, agents=agents, weights=weights, lazy=lazy)
    W, graph = matrix.entries.toarray(), graph_of(matrix)
    assert (W == W.T).all() and (W >= 0).all()
    np.testing.assert_allclose(W.sum(axis=0), 1, atol=1e-11)
    others = np.linalg.norm(W - 1 / agents, 2)
    assert others < 1 and matrix.spectrum.gap == pytest.approx(1 - others, abs=1e-10)
    assert matrix.directed_edges == 2 * graph.number_of_edges()
    most = max(degree for _, degree in graph.degree)
    laplacian = np.linalg.eigvalsh(networkx.laplacian_matrix(graph, weight=None).toarray())
    for i, j in graph.edges:
        expected = {
            "metropolis": 1 / (1 + max(graph.degree[i], graph.degree[j])),
            "max-degree": 1 / (1 + most),
            "best-constant": min(2 / (laplacian[1] + laplacian[-1]), 1 / most),
        }
        assert W[i, j] == pytest.approx(expected[weights] / (1 + lazy))


@pytest.mark.parametrize(
    ("network", "expected"),
    [
        ({"topology": "ring", "agents": 2}, networkx.path_graph(2)),
        ({"topology": "ring", "agents": 7}, networkx.cycle_graph(7)),
        ({"topology": "line", "agents": 7}, networkx.path_graph(7)),
        ({"topology": "star", "agents": 7}, networkx.star_graph(6)),
        ({"topology": "complete", "agents": 7}, networkx.complete_graph(7)),
        ({"topology": "grid", "agents": 12}, networkx.grid_2d_graph(3, 4)),
        ({"topology": "grid", "agents": 12, "rows": 2}, networkx.grid_2d_graph(2, 6)),
        ({"topology": "torus", "agents": 20}, networkx.grid_2d_graph(4, 5, periodic=True)),
        ({"topology": "exponential", "agents": 17}, networkx.circulant_graph(17, [1, 2, 4, 8, 16])),
    ],
)
def test_topologies_are_the_graphs_of_their_names(network, expected):
    expected = networkx.convert_node_labels_to_integers(expected, ordering="sorted")
    assert set(map(frozenset, graph_of(build(**network)).edges)) == set(
        map(frozenset, expected.edges)
    )


def test_random_graphs_have_the_density_asked_for_and_follow_the_seed():
    first, again, other = (
        build(seed=seed, topology="erdos-renyi", agents=300, edge_probability=0.1)
        for seed in (1, 1, 2)
    )
    assert networkx.density(graph_of(first)) == pytest.approx(0.1, rel=0.05)
    first, again, other = (matrix.entries.toarray() for matrix in (first, again, other))
    assert np.array_equal(first, again) and not np.array_equal(first, other)
    for degree in (3, 17):
        graph = graph_of(build(topology="random-regular", agents=20, degree=degree))
        assert {count for _, count in graph.degree} == {degree}


@pytest.mark.parametrize("topology", sorted(set(TOPOLOGIES) - {"complete", "erdos-renyi"}))
def test_the_sparse_spectrum_matches_the_dense_one(topology):
    matrix = build(topology=topology, agents=900)
    values = np.linalg.eigvalsh(matrix.entries.toarray())
    assert matrix.spectrum[:2] == pytest.approx((values[-2], values[0]), abs=1e-9)


def test_a_ring_of_ten_thousand():
    gap = build(topology="ring", agents=10_000).spectrum.gap
    assert gap == pytest.approx(2 / 3 * (1 - np.cos(2 * np.pi / 10_000)), rel=1e-6)


@pytest.mark.parametrize(
    ("method", "network", "lazy"),
    [
        ("dama", {}, True),
        ("dsgda", {}, False),
        ("dama", {"topology": "complete"}, False),
        ("dama", {"lazy": False}, False),
    ],
)
def test_lazy_auto_applies_only_where_it_is_needed_and_says_so(method, network, lazy, tmp_path):
    algorithm = {"method": method, "step": 0.01}
    spec = {"rounds": 1, "problem": {"kind": "pl-game"}, "algorithm": algorithm}
    with Notes() as notes:
        result = solve(spec | {"network": {"agents": 6, **network}}, tmp_path / "r.h5")
    assert result.spec["network"]["lazy"] == lazy == notes.codes.count("matrix-made-lazy")
    assert not lazy or result.network["smallest_eigenvalue"] == pytest.approx(1 / 3)


def test_files_give_the_same_w_as_the_topology(tmp_path):
    expected = build(agents=4, topology="line").entries.toarray()
    (tmp_path / "edges.txt").write_text("1 2\n2 3\n4 3\n")
    np.savetxt(tmp_path / "W.csv", expected, "%.3f", ",")
    for network in ({"edges": str(tmp_path / "edges.txt")}, {"matrix": str(tmp_path / "W.csv")}):
        np.testing.assert_array_equal(build(**network).entries.toarray(), expected)


@pytest.mark.parametrize(
    ("text", "agents", "refusal"),
    [
        ("0.5,0.5\n0.5,0.5", 3, ("graph-size", "2 × 2", "3 agents")),
        ("1.5,-0.5\n-0.5,1.5", None, ("matrix-invalid", "row 1, column 2 is -0.5")),
        ("0.5,0.5\n0.25,0.75", None, ("graph-directed", "row 1, column 2 is 0.5")),
        ("0.5,0.1\n0.1,0.5", None, ("matrix-invalid", "row 1", 0.6)),
        ("1,0\n0,1", None, ("graph-disconnected",)),
        ("0,1\n1,0", None, ("matrix-no-consensus", -1, "network.lazy")),
    ],
)
def test_each_property_of_a_user_s_w_is_checked(tmp_path, text, agents, refusal):
    (tmp_path / "W.csv").write_text(text)
    with refused(*refusal):
        build(matrix=str(tmp_path / "W.csv"), agents=agents)


@pytest.mark.parametrize(
    ("network", "code", "named"),
    [
        ({}, "key-missing", "network.agents"),
        pytest.param(
            {"agents": 40, "topology": "erdos-renyi", "edge_probability": 1e-3},
            "graph-disconnected",
            "network.edge_probability",
            marks=pytest.mark.full,
        ),
        ({"agents": 5, "topology": "random-regular", "degree": 3}, "key-conflict", "degree"),
        ({"agents": 10, "topology": "grid", "rows": 3}, "key-conflict", "network.rows"),
        ({"agents": 100_000, "topology": "complete"}, "limit-exceeded", "5,000,000"),
        ({"agents": 10**9}, "key-value", "1e6"),
    ],
)
def test_impossible_graphs_are_refused(network, code, named):
    with refused(code, named):
        build(**network)


def test_a_disconnected_edge_list_is_refused(tmp_path):
    (tmp_path / "edges.txt").write_text("0 1\n2 3\n")
    with refused("graph-disconnected", "agent 0", "agent 2"):
        build(edges=str(tmp_path / "edges.txt"))


def test_what_readers_say_of_a_file_names_the_key_that_would_mend_it(tmp_path):
    path = tmp_path / "edges.txt"
    path.write_text("0 1 0.5\n1 2 0.25\n")
    with Notes() as notes:
        build(edges=str(path))
    assert notes.naming("graph-weights-ignored", path, "network.matrix")
    path.write_text("0 1\n1 2\n2 3\n3 0\n")
    with refused("matrix-shape", path, "network.edges"):
        build(matrix=str(path))
    path.write_text("a -> b\nb -> c\nc -> a\n")
    with refused("graph-directed", path, "network.directed"):
        build(edges=str(path))


def test_a_directed_edge_goes_from_sender_to_receiver(tmp_path):
    (tmp_path / "edges.txt").write_text("0 1\n1 2\n2 0\n0 2\n")
    network = {"edges": str(tmp_path / "edges.txt"), "directed": True}
    W = build(**network).entries.toarray()
    np.testing.assert_allclose(W, [[1 / 2, 0, 1 / 2], [1 / 2, 1 / 2, 0], [1 / 3, 1 / 3, 1 / 3]])


def test_a_graph_that_is_not_strongly_connected_is_refused_by_its_parts(tmp_path):
    (tmp_path / "edges.txt").write_text("bern graz\ngraz bern\noslo pisa\npisa oslo\noslo bern\n")
    with refused("graph-disconnected", "2 parts, {bern, graz}, {oslo, pisa}", "{oslo, pisa}."):
        build(edges=str(tmp_path / "edges.txt"), directed=True)
    with refused("graph-disconnected", "9 parts, {0}, {1}, {2}, {3} and 5 more"):
        build(topology="line", agents=9, directed=True)


@pytest.mark.parametrize(
    ("topology", "agents"),
    [("ring", 450), ("torus", 12), ("torus", 420), ("random-regular", 420), ("complete", 5)],
)
def test_a_directed_gap_is_that_of_the_complex_spectrum(topology, agents):
    matrix = build(topology=topology, agents=agents, directed=True)
    values = np.linalg.eigvals(matrix.entries.toarray() - 1 / agents)
    assert matrix.spectrum.gap == pytest.approx(1 - abs(values).max(), rel=1e-3)


def test_a_sequence_need_only_be_connected_as_a_whole(tmp_path):
    def run(**network):
        spec = {"rounds": 1, "problem": {"kind": "pl-game"}, "network": network}
        return solve(spec, tmp_path / "r.h5", force=True).network

    halves = [networkx.Graph([(0, 1), (2, 3)]), networkx.Graph([(1, 2)])]
    turns = run(edges=halves)
    assert turns["links"].tolist() == [[1, 0], [0, 1], [2, 1], [1, 2], [3, 2], [2, 3]]
    assert (2 * turns["pull"]).tolist() == [[1, 1, 0, 0, 1, 1], [0, 0, 1, 1, 0, 0]]
    with refused("graph-disconnected"):
        run(edges=[halves[0], halves[0]])
    with refused("matrix-no-consensus"):
        run(matrix=[np.eye(2)[::-1], np.eye(2)])


def test_python_objects_give_the_graph_and_a_changed_one_does_not_resume(tmp_path):
    spec = {"rounds": 2, "problem": {"kind": "pl-game"}}
    W = build(agents=4, topology="line").entries.toarray()
    for key, value in ("matrix", W), ("edges", networkx.path_graph(4)):
        result = solve(spec | {"network": {key: value}}, tmp_path / f"{key}.h5")
        np.testing.assert_array_equal(mixing_matrix(result), W)
    with refused("resume-changed", "network.edges"):
        other = {"rounds": 4, "network": {"edges": networkx.cycle_graph(4)}}
        solve(spec | other, tmp_path / "edges.h5", resume=True)


@pytest.mark.parametrize(
    ("network", "refusal"),
    [
        ({"changing": "one-peer", "topology": "ring"}, ("key-conflict", "network.topology")),
        ({"changing": "matching", "directed": True}, ("key-conflict", "network.directed")),
        ({"directed": True, "weights": "metropolis"}, ("key-conflict", "network.weights")),
        ({"matrix": "W.csv", "weights": "metropolis"}, ("key-conflict", "network.weights")),
        ({"edges": "e.txt", "topology": "ring"}, ("key-conflict", "network.edges", "topology")),
        ({"link_loss": 30}, ("key-value", "network.link_loss", 0.95)),
        ({"link": {}}, ("key-missing", "latency")),
        ({"compression": {"kind": "top"}}, ("key-value", "top-k")),
        ({"compression": {"kind": "top-k", "bits": 4}}, ("key-conflict", "bits", "quantize")),
    ],
)
def test_conditions_that_contradict_themselves_are_refused(network, refusal):
    with refused(*refusal):
        build(agents=4, **network)


def test_named_nodes_are_the_sites_of_those_names(tmp_path):
    sites = {name: str(tmp_path / name) for name in ("pisa", "bern", "oslo")}
    for seed, path in enumerate(sites.values()):
        write_rows(path, rows=40, seed=seed)
    network = {"edges": networkx.Graph([("bern", "oslo"), ("oslo", "pisa")])}
    result = solve({"rounds": 1, "data": {"train": sites}, "network": network}, tmp_path / "r.h5")
    assert (mixing_matrix(result) > 0).tolist() == [[1, 0, 1], [0, 1, 1], [1, 1, 1]]
