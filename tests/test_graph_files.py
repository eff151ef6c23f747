import io
from fractions import Fraction

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse
from numpy.testing import assert_array_equal
from support import Notes, refused

from mpi_minimax._io.graphs import read_graphs
from mpi_minimax._io.matrices import read_weights

RING = "0 1\n1 2\n2 3\n3 0\n"
EDGES = [[0, 1], [0, 3], [1, 2], [2, 3]]
SITES = ("oslo", "bern", "site10", "site2")
MARKET = "%%MatrixMarket matrix coordinate {} symmetric\n3 3 5\n"
MARKET += "1 1 .75\n2 1 0.25\n2 2 0.25\n3 2 {}\n3 3 0.5\n"
W = np.array([[0.75, 0.25, 0], [0.25, 0.25, 0.5], [0, 0.5, 0.5]])
CSV = "0.75,0.25,0\n0.25,0.25,0.5\n0,0.5,0.5\n"


@pytest.fixture
def file(tmp_path):
    def write(content, name="graph.txt"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write


@pytest.fixture
def notes():
    with Notes() as notes:
        yield notes


def read_matrix(given, sites=None):
    return read_weights(given, "W", sites)


def read_graph(given, agents, **options):
    return read_graphs([given], agents, **options)[0]


def indexed(names):
    return "".join(f"{name},{row}\n" for name, row in zip(names, CSV.split(), strict=True))


def matlab(**variables):
    return saved(scipy.io.savemat, variables)


def written(write, graph):
    write(graph, content := io.BytesIO())
    return content.getvalue()


def saved(save, matrix):
    save(content := io.BytesIO(), matrix)
    return content.getvalue()


@pytest.mark.parametrize(
    "text",
    [
        RING,
        *(RING.replace(" ", delimiter) for delimiter in (",", ";", "\t", ", ", "   ")),
        "\ufeff" + RING.replace("\n", "\r\n\r\n"),
        "1 2\n2 3\n3 4\n4 1",
        "0 1\n1\t2\n2\t3\n3\t0\n",
        "#ring\n% of four\n0 1 # first\n1 2\n2 3\n3 0\n",
        "A ring of 4 agents\nsource target\n" + RING,
        "My ring\n\nnode1,node2\n" + RING.replace(" ", ","),
        ",source,target\n0,0,1\n1,1,2\n2,2,3\n3,3,0\n",
        RING + "0 1\n2 2\n",
        "# Undirected graph, not directed\n" + RING + "1 0\n",
        "To,From\n" + RING.replace(" ", ","),
        "sender receiver\n" + RING + "1 0\n2 1\n3 2\n0 3\n",
        "from to\n" + RING + "1 0\n2 1\n3 2\n0 3\n",
        RING.replace("\n", " {}\n"),
        RING.replace("\n", " 1\n"),
        *(counts + RING for counts in ("4\n", "4\n4\n", "4 4 4\n")),
        "id,Source,Target,Type\n7,0,1,Undirected\n8,1,2,Undirected\n9,2,3,Mixed\n10,3,0,Mixed\n",
        "0,1,0,1\n1,0,1,0\n0,1,0,1\n1,0,1,0\n",
        "%%MatrixMarket matrix coordinate pattern symmetric\n% ring\n4 4 4\n2 1\n3 2\n4 3\n4 1\n",
        "%MatrixMarket matrix coordinate pattern general\n4 4 4\n2 1\n3 2\n4 3\n4 1",
        "0.0 1.0\n1.0 2.0\n2.0 3.0\n3.000e+00 0.0\n",
    ],
)
def test_edge_lists_as_people_save_them(file, notes, text):
    graph = read_graph(file(text), None)
    assert (graph.agents, graph.names, notes.codes) == (4, None, [])
    assert_array_equal(graph.edges, np.array([[0, 1], [0, 3], [1, 2], [2, 3]]), strict=True)


@pytest.mark.parametrize(
    "text",
    [
        "sender receiver\n" + RING,
        "Source Target Type\n" + RING.replace("\n", " Directed\n"),
        "# Directed graph: ring.txt\n" + RING,
        "% asym unweighted\n" + RING,
    ],
)
def test_a_list_that_says_it_is_directed_is_made_two_way_with_a_note(file, notes, text):
    read_graph(file(text), None, directed=True)
    assert notes.codes == []
    assert read_graph(file(text), None).edges.tolist() == EDGES
    assert notes.warnings == ["graph-direction-ignored"]


@pytest.mark.parametrize("arrow", [" -> ", "->", " → ", " <-> ", " -- ", ",=>,"])
@pytest.mark.parametrize("text", [RING, "lyon oslo\noslo rome\nrome lyon\n"])
def test_an_arrow_is_told_how_to_write_an_edge(file, text, arrow):
    with refused("graph-directed", "line ", "arrow"):
        read_graph(file(text.replace(" ", arrow)), None)


def test_one_and_two_agents(file):
    count, edges, *_ = read_graph(file("0 0"), 1)
    assert (count, edges.shape) == (1, (0, 2))
    assert read_graph(file("1 2"), 2)[1].tolist() == [[0, 1]]


@pytest.mark.parametrize(
    ("text", "agents", "code", "values"),
    [
        (RING, 5, "graph-size", ["4 agents", "0 to 3", 5]),
        ("0 1\n1 2000000000\n", None, "graph-agents", ["agent 2"]),
        ("0 1\n1 2\n2 x\n", None, "cell-value", ["line 3", "'x'"]),
        ("5\n" + RING, None, "file-layout", ["line 1", "'5'", "4 agents", "4 edges"]),
        ("0 1 2 3 4\n1 2 3 4 0\n", None, "file-layout", ["5 cells"]),
        ("new york rome\nnew york paris\n", None, "file-layout", ["line 1, column 3", "'rome'"]),
        ("alice bob\nbob carol\n", 4, "graph-size", ["3 agents", "alice", "carol"]),
        ("0 1\n1 -2\n", None, "cell-value", ["line 2", "'-2'"]),
        ("0 1\n1 2.5\n", None, "cell-value", ["line 2", "'2.5'"]),
        ("0,1\n#N/A,2\n", None, "cell-value", ["line 2", "'#N/A'"]),
        ("0 1\n2\n1 2\n", None, "file-layout", ["line 2"]),
        ("0\n1\n", None, "file-layout", ["line 1"]),
        ("# nothing\n", None, "file-empty", []),
        ("source,target\n", None, "file-empty", []),
    ],
)
def test_edge_list_refusals(file, text, agents, code, values):
    with refused(code, *values):
        read_graph(file(text), agents)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("W.csv", CSV),
        ("W.tsv", CSV.replace(",", "\t")),
        ("W.txt", "# weights\n" + CSV.replace(",", "  ")),
        ("W.txt", CSV.replace(",", " ").replace(".", ",")),
        ("W.csv", "Weights;;\n;;\n" + CSV.replace(",", ";").replace(".", ",")),
        ("W.csv", "3/4,1/4,0\n1/4,1/4,1/2\n0,1/2,1/2\n"),
        ("W.csv", "3/4;1/4;0\n1/4;1/4;1/2\n0;1/2;1,25/2,5\n"),
        ("W.csv", "a,b,c\n" + CSV),
        ("W.csv", "0,1,2\n" + CSV),
        ("W.csv", indexed("123")),
        ("W.csv", indexed("abc")),
        ("W.csv", ",a,b,c\n" + indexed("abc")),
        ("W.csv", ",0,1,2\n" + indexed("012")),
        ("W.csv", "agent,1,2,3\n" + indexed("123")),
        ("W.npy", saved(np.save, W)),
        ("W.mat", matlab(weights=W, agents=3)),
        ("W.mat", matlab(W=scipy.sparse.csc_array(W), L=np.eye(3) - W)),
        ("W.mat", matlab(Problem={"A": scipy.sparse.csc_array(W), "name": "three"})),
        ("W.mat", CSV.replace(",", "   ")),
        *(("W.mtx", MARKET.format("real", half)) for half in ("+0.5", "5.0D-01", "0,5", "5E-1 ")),
        *(("W.mtx", MARKET.format(field, "0.5")) for field in ("double", "integer", "Real")),
        ("W.mtx", saved(scipy.io.mmwrite, W)),
        ("W.mtx", saved(scipy.io.mmwrite, scipy.sparse.coo_array(W))),
    ],
)
def test_matrices_as_people_save_them(file, notes, name, content):
    matrix = read_matrix(file(content, name))
    assert_array_equal(matrix.toarray(), W)
    assert (matrix.nnz, notes.codes) == (7, [])


@pytest.mark.parametrize("form", ["%.2f", "%.3f", "%.6f", "%.2g", "%.3g"])
def test_rounded_weights_equal_the_clean_ones(file, notes, form):
    rows = ["1/3 1/3 1/3 0", "1/3 1/3 1/4 1/12", "1/3 1/4 1/4 1/6", "0 1/12 1/6 3/4"]
    clean = np.array([[float(Fraction(cell)) for cell in row.split()] for row in rows])
    matrix = read_matrix(file("\n".join(",".join(form % w for w in row) for row in clean)))
    assert_array_equal(matrix.toarray(), clean)
    assert notes.warnings == ["weights-restored"]


def test_weights_rounded_unevenly(file):
    matrix = read_matrix(file("0.33,0.33,1/3\n0.33,0.54,0.125\n1/3,0.125,0.54\n"))
    assert_array_equal(matrix.toarray(), np.array([[8, 8, 8], [8, 13, 3], [8, 3, 13]]) / 24)


@pytest.mark.parametrize(
    "rows",
    [
        [[0.667, 0.333], [0.333, 0.667]],
        [[0.5, 0.4], [0.4, 0.5]],
        [[0.664, 0.333], [0.333, 0.664]],
        [[1.333, -0.334], [-0.334, 1.333]],
        [[0, 1], [1, 0]],
        [[0, 0], [0, 0]],
        [[1]],
    ],
)
def test_other_matrices_stay_as_read(file, notes, rows):
    matrix = read_matrix(file("\n".join(",".join(map(str, row)) for row in rows)))
    assert (matrix.toarray().tolist(), notes.codes) == (rows, [])


@pytest.mark.parametrize(
    ("name", "content", "code", "named"),
    [
        ("W.txt", RING, "matrix-shape", "(4, 2)"),
        ("W.csv", CSV.replace(",0\n", ",\n"), "cell-missing", "line 1, column 3"),
        ("W.csv", CSV.replace("0.75", "1/0"), "cell-value", "line 1, column 1: '1/0'"),
        ("W.csv", CSV.replace("0.75", "1e999"), "cell-value", "row 1, column 1"),
        ("W.csv", ",a,c,b\n" + indexed("abc"), "file-layout", "line 1"),
        ("W.npy", saved(np.save, W.astype(object)), "cell-value", "object"),
        ("W.csv", indexed("abc") + "total,1,1,1\n", "matrix-shape", "(4, 3)"),
        ("W.npy", saved(np.save, W[0]), "matrix-shape", "(3,)"),
        ("W.npy", saved(np.save, W)[:-8], "file-damaged", "W.npy"),
        ("W.npy", CSV, "file-damaged", "W.npy"),
        *(
            ("W.mtx", MARKET.format("real", bad), "cell-value", "line 6")
            for bad in ("1/2", "5.0-01", "0.5 7")
        ),
        ("W.mtx", MARKET.format("pattern", ""), "file-format", "W.mtx"),
        ("W.gml", "graph [ ]", "file-format", "W.gml"),
        ("W.mat", matlab(P=W, Q=W), "column-ambiguous", "Q (3, 3)"),
        ("W.mat", matlab(W=W * 1j), "cell-value", "complex"),
        ("W.mat", matlab(W=W)[:-20], "file-damaged", "W.mat"),
        ("W.mtx", CSV, "file-damaged", "Matrix Market"),
        ("W.mtx", saved(scipy.io.mmwrite, W * 1j), "cell-value", "complex"),
        (
            "W.mtx",
            f"%%MatrixMarket matrix coordinate real general\n9 9 {10**15}\n",
            "memory-limit",
            "W.mtx",
        ),
    ],
)
def test_matrix_refusals(file, name, content, code, named):
    with refused(code, named):
        read_matrix(file(content, name))


def test_a_round_weight_stays_as_typed_beside_a_rounded_one(tmp_path):
    (tmp_path / "W.csv").write_text("0.66,0.33,0\n0.33,0.62,0.05\n0,0.05,0.95\n")
    matrix = read_matrix(tmp_path / "W.csv")
    assert (matrix[0, 1], matrix[1, 2]) == (1 / 3, 0.05)


@pytest.mark.parametrize(
    "text",
    [
        RING.replace("\n", " 2.5\n"),
        RING.replace("\n", " {'weight': 2, 'km': 7}\n", 2),
        "4 4\n" + RING.replace("\n", " 3\n"),
        "from,to,weight\n0,1,2\n1,2,2\n0,2,0\n2,3,2\n3,0,2\n",
    ],
)
def test_weights_only_say_which_edges_exist(file, notes, text):
    graph = read_graph(file(text), None)
    assert graph.edges.tolist() == EDGES
    assert notes.warnings == ["graph-weights-ignored"]


def test_a_weighted_triangle_is_no_matrix(file):
    graph = read_graph(file("0 1 1\n1 2 1\n2 0 1\n"), None)
    assert graph.edges.tolist() == [[0, 1], [0, 2], [1, 2]]


def test_a_first_line_that_may_be_counts(file, notes):
    path = file("5 4\n0 1\n1 2\n2 3\n3 4\n")
    as_edge, as_counts = read_graph(path, None), read_graph(path, 5)
    assert (as_edge.agents, len(as_edge.edges)) == (6, 5)
    assert notes.naming("row-doubtful", "line 1")
    assert as_counts.edges.tolist() == [[0, 1], [1, 2], [2, 3], [3, 4]]
    assert notes.codes == ["row-doubtful", "counts-skipped"]
    assert read_graph(file("4 6\n" + RING + "0 2\n1 3\n"), None).agents == 4


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("g.gml", nx.write_gml),
        ("g.graphml", nx.write_graphml),
        ("g.edges", nx.write_edgelist),
        ("g.csv", lambda graph, to: nx.to_pandas_edgelist(graph).to_csv(to)),
        ("g.csv", lambda graph, to: nx.to_pandas_adjacency(graph).to_csv(to)),
    ],
)
def test_nodes_are_numbers_or_the_names_of_sites(file, notes, name, write):
    shuffled = nx.Graph([(2, 3), (0, 3), (1, 2), (0, 1)])
    assert read_graph(file(written(write, shuffled), name), 4).edges.tolist() == EDGES

    path = file(written(write, nx.relabel_nodes(shuffled, dict(enumerate(SITES)))), name)
    graph = read_graph(path, 4, sites=SITES)
    assert (graph.edges.tolist(), graph.names, notes.codes) == (EDGES, SITES, [])
    graph = read_graph(path, None)
    assert graph.edges.tolist() == [[0, 1], [0, 3], [1, 2], [2, 3]]
    assert graph.names == ("bern", "oslo", "site2", "site10")
    assert notes.naming("agents-ordered", "bern, oslo, site2, site10")
    with refused("graph-agents", "'bern'", "berne"):
        read_graph(path, 4, sites=("oslo", "berne", "site10", "site2"))
    with refused("graph-agents", "'rome'"):
        read_graph(path, 5, sites=(*SITES, "rome"))


def test_sites_decide_the_order_even_when_their_names_are_numbers(file):
    path = file("20 007\n007 3\n")
    assert read_graph(path, 3, sites=("007", "3", "20")).edges.tolist() == [[0, 1], [0, 2]]


def test_gml_may_repeat_edges_and_labels(file):
    nodes = "".join(f'node [ id {n} label "None" ]\n' for n in range(4))
    edges = "".join(f"edge [ source {u} target {v} ]\n" for u, v in EDGES + EDGES[:1])
    assert read_graph(file(f"graph [\n{nodes}{edges}]", "g.gml"), 4).edges.tolist() == EDGES


@pytest.mark.parametrize("name", ["g.gml", "g.graphml"])
@pytest.mark.parametrize("content", ["", RING, "graph [ node 1 ]", "<graphml><graph>"])
def test_damaged_graph_files(file, name, content):
    with refused("file-damaged", name):
        read_graph(file(content, name), None)


def test_directions(file):
    cycle, one_way = nx.cycle_graph(3, nx.DiGraph), [[0, 1], [1, 2], [2, 0]]
    declared = [
        cycle,
        nx.to_numpy_array(cycle),
        file(written(nx.write_gml, cycle), "g.gml"),
        file(matlab(A=nx.to_numpy_array(cycle)), "g.mat"),
    ]
    for given in [*declared, file("0 1\n1 2\n2 0\n")]:
        assert read_graph(given, 3, directed=True).edges.tolist() == one_way
    for given in declared:
        with refused("graph-directed", "0 sends to 1"):
            read_graph(given, 3)
    both = read_graph(nx.path_graph(2), 2, directed=True)
    assert both.edges.tolist() == [[0, 1], [1, 0]]


@pytest.mark.parametrize("names", ["1234", "abcd"])
def test_a_sequence_shares_its_agents(file, names):
    a, b, c, d = names
    graphs = read_graphs([file(f"{a} {b}\n{c} {d}\n", "odd"), file(f"{c} {b}\n", "even")], None)
    assert [(g.agents, g.edges.tolist()) for g in graphs] == [(4, [[0, 1], [2, 3]]), (4, [[1, 2]])]


def test_a_named_matrix_follows_the_sites(file):
    path, frame = file(",a,b,c\n" + indexed("abc"), "W.csv"), pd.DataFrame(W, [*"abc"], [*"abc"])
    expected = W[np.ix_([2, 0, 1], [2, 0, 1])]
    assert_array_equal(read_matrix(path, [*"cab"]).toarray(), expected)
    assert_array_equal(read_matrix(frame[[*"bca"]], [*"cab"]).toarray(), expected)
    with refused("graph-agents", "'c'"):
        read_matrix(path, [*"abd"])


def test_matrices_as_objects():
    for given in (W, W.tolist(), scipy.sparse.coo_array(W)):
        assert_array_equal(read_matrix(given).toarray(), W)
    for given in (W[:2], [[1], [1, 2]]):
        with refused("matrix-shape"):
            read_matrix(given)
    with refused("cell-value", "complex"):
        read_matrix(W * 1j)
