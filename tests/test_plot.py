import os

import numpy as np
import pytest
from studies import GAME, assert_refused, invoke, notes, stored, swept, tuning_study
from support import codes_in, command

from mpi_minimax._studies.figures import Chart, draw, overview
from mpi_minimax._studies.panels import band
from mpi_minimax._studies.selection import Selection
from mpi_minimax._studies.style import MOST_LINES, pens


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    return tuning_study(tmp_path_factory)


def drawn(paths, metrics=(), against=(), panel=None, target=None, best=()):
    return draw(Chart(Selection.load(paths, metrics, target, best=best), against, panel))


def legends(figure):
    return [[text.get_text() for text in one.get_texts()] for one in figure.subfigs[1].legends]


@pytest.mark.parametrize(
    ("format", "start"), [("png", b"\x89PNG"), ("pdf", b"%PDF"), ("SVG", b"<?xml")]
)
def test_each_format_is_written_and_is_the_same_every_time(study, tmp_path, format, start):
    outputs = [tmp_path / "new" / f"{name}.{format}" for name in "ab"]
    for output in outputs:
        invoke("plot", *study.glob("method=dama,step=0.2,*"), "-o", output)
    assert outputs[0].read_bytes().startswith(start)
    assert outputs[0].read_bytes() == outputs[1].read_bytes()
    assert sorted((tmp_path / "new").iterdir()) == outputs


def test_a_curve_is_the_mean_over_seeds_in_a_band_of_their_range(study):
    paths = list(study.glob("method=dama,step=0.2,*"))
    seeds = np.array([stored(path, "metrics/stationarity") for path in paths])
    [axes] = drawn(paths, ["stationarity"]).axes
    assert axes.get_yscale() == "log"
    np.testing.assert_allclose(axes.lines[0].get_ydata(), seeds.mean(axis=0))
    x, y = axes.collections[0].get_paths()[0].vertices.T
    np.testing.assert_allclose(np.unique(y[x == 50]), np.sort(seeds[:, 10])[[0, -1]])


def test_seeds_with_different_costs_are_interpolated_and_never_extended():
    curves = [(np.array([0, 4]), np.array([1.0, 1e-4])), (np.array([0, 2, 9]), np.ones(3))]
    straight, logarithmic = band(curves, False), band(curves, True)
    assert straight.x.tolist() == [0, 2, 4]
    np.testing.assert_allclose(straight.low, [1, 0.50005, 1e-4])
    np.testing.assert_allclose(logarithmic.mean, [1, 0.505, 0.50005])


@pytest.mark.full
def test_a_figure_takes_its_size_and_fits_its_scale_to_the_range_shown(study, tmp_path):
    paths = list(study.glob("method=dama,step=0.2,*"))
    selection = Selection.load(paths, ["stationarity"])
    [axes] = draw(Chart(selection, (), None), window=(50, 100)).axes
    later = [stored(path, "metrics/stationarity")[10:] for path in paths]
    assert np.max(later) < axes.get_ylim()[1] < 2 * np.max(later)
    invoke("plot", *paths, "--xlim", 50, 100, "--size", 5, 2.5, "-o", tmp_path / "a.svg")
    assert 'width="360pt" height="180pt"' in (tmp_path / "a.svg").read_text()
    assert "<!-- 20 -->" not in (tmp_path / "a.svg").read_text()


def test_diverged_settings_are_named_and_do_not_set_the_scale(study):
    figure = drawn([study], ["stationarity"])
    assert legends(figure)[0][:3] == [
        "dsgda, step=0.002",
        "dsgda, step=0.2",
        "dsgda, step=50 (3 of 3 diverged)",
    ]
    assert figure.axes[0].get_ylim()[1] < 10
    assert sum(line.get_marker() == "x" for line in figure.axes[0].lines) == 6


def test_panels_split_by_a_key_and_name_their_best_step(study):
    figure = drawn([study], ["stationarity"], ["rounds", "bytes"], panel="method", best=["step"])
    assert [(axes.get_title(), axes.get_xlabel()) for axes in figure.axes] == [
        (method, cost) for cost in ("rounds", "bytes sent") for method in ("dsgda", "dama")
    ]
    assert legends(figure) == [["step=0.2"]]


def test_final_values_against_a_key_leave_a_marked_gap_for_divergence(study):
    figure = drawn([study], against=["step"])
    finals = [stored(path, "metrics/test_auc")[-1] for path in study.glob("*dsgda,step=0.2,*")]
    x, y = figure.axes[0].lines[0].get_data()
    assert (x.tolist(), figure.axes[0].get_xscale()) == ([0.002, 0.2, 50], "log")
    np.testing.assert_allclose(y[1:], [np.mean(finals), np.nan])
    assert legends(figure) == [["dsgda", "dama", "a seed blew up"]]


def test_rounds_to_a_target_against_the_spectral_gap(tmp_path):
    sweep = {"network.agents": [4, 6], "algorithm.step": [0.001, 0.1]}
    runs = swept(tmp_path, GAME | {"rounds": 100}, sweep)
    figure = drawn([runs], against=["spectral_gap"], target="stationarity=0.01", best=["step"])
    [line] = figure.axes[0].lines
    curves = [stored(runs / f"step=0.1,agents={k}.h5", "metrics/stationarity") for k in (6, 4)]
    np.testing.assert_allclose(line.get_xdata(), [1 / 3, 2 / 3])
    assert line.get_ydata().tolist() == [np.flatnonzero(curve <= 0.01)[0] for curve in curves]


def test_text_values_go_along_the_axis_by_name(study):
    [axes] = drawn([study], against=["method"], best=["step"]).axes
    assert [label.get_text() for label in axes.get_xticklabels()] == ["dsgda", "dama"]


@pytest.mark.halved
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("view", [("--xlim", 0, 0.5), ("--against", "step", "--xlim", 1e-3, 2e-3)])
def test_a_cross_beyond_the_range_shown_does_not_break_the_layout(study, tmp_path, view):
    invoke("plot", study, "--metric", "stationarity", *view, "-o", tmp_path / "a.svg")


def test_a_single_run_gets_an_overview_with_its_graph(study):
    selection = Selection.load([study / "method=dama,step=0.2,seed=0.h5"])
    *curves, graph = overview(selection, "rounds").axes
    assert [axes.get_ylabel() for axes in curves] == ["test AUC", "stationarity", "consensus error"]
    assert len(graph.collections[0].get_segments()) == 4


def test_an_overview_shows_one_way_links_the_conditions_and_the_time_on_them(tmp_path):
    network = {"agents": 4, "directed": True, "link": {"latency": 0.5, "bandwidth": 1e12}}
    runs = swept(tmp_path, GAME | {"network": network}, {"seed": [0]})
    selection = Selection.load([runs], at="link_seconds=10.1")
    first, *_, graph = overview(selection, "link_seconds").axes
    assert first.get_xlabel() == "seconds on the link"
    np.testing.assert_allclose(first.lines[0].get_xdata(), np.arange(21) / 2, rtol=1e-6)
    assert "directed" in graph.get_title()
    links, arrows, agents = graph.collections
    senders = np.column_stack([arrows.X, arrows.Y])
    ends = senders + np.column_stack([arrows.U, arrows.V]) / 0.7
    assert len(links.get_segments()) == 4
    for sender, end in zip(senders, ends, strict=True):
        [at] = np.flatnonzero((agents.get_offsets() == sender).all(axis=1))
        np.testing.assert_allclose(end, agents.get_offsets()[(at + 1) % 4], atol=1e-12)


@pytest.mark.halved
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "change", [{"rounds": 0}, {"network": {"agents": 1}}, {"algorithm": {"step": 1e30}}]
)
def test_degenerate_runs_are_drawn_without_a_warning(tmp_path, change):
    invoke("plot", swept(tmp_path, GAME | change, {"seed": [0]}), "-o", tmp_path / "a.svg")
    assert "spectral gap" in (tmp_path / "a.svg").read_text()


def test_dollar_signs_in_a_name_are_not_a_formula(tmp_path):
    files = [tmp_path / name for name in (r"$\oops$.txt", "_b.txt")]
    for file in files:
        file.write_text("0 1\n1 2\n")
    runs = swept(tmp_path, GAME | {"network": {}}, {"network.edges": list(map(str, files))})
    invoke("plot", runs, "-o", tmp_path / "a.svg")
    assert r"edges=$\oops$.txt" in (tmp_path / "a.svg").read_text()


def install_font(folder, signs):
    """A font with a triangle for each character, where fonts of the user's own are looked for."""
    from fontTools.fontBuilder import FontBuilder
    from fontTools.pens.ttGlyphPen import TTGlyphPen

    pen = TTGlyphPen(None)
    pen.moveTo((0, 0))
    pen.lineTo((450, 800))
    pen.lineTo((900, 0))
    pen.closePath()
    glyphs = dict.fromkeys([".notdef", "triangle"], pen.glyph())
    font = FontBuilder(1000)
    font.setupGlyphOrder(list(glyphs))
    font.setupCharacterMap(dict.fromkeys(map(ord, signs), "triangle"))
    font.setupGlyf(glyphs)
    font.setupHorizontalMetrics(dict.fromkeys(glyphs, (1000, 0)))
    font.setupHorizontalHeader(ascent=800, descent=-200)
    font.setupNameTable({"familyName": "A Sans", "styleName": "Regular", "psName": "ASans"})
    font.setupOS2()
    font.setupPost()
    (folder / "fonts").mkdir()
    font.save(folder / "fonts/triangles.ttf")


@pytest.mark.full
def test_a_name_in_another_script_gets_a_font_that_has_it_or_one_note(tmp_path):
    import matplotlib.font_manager  # noqa: F401  (so that its cache is older than the font)

    rare = "\U0003134a\U00031349"  # the last ideographs of their block, which fonts hardly have
    labels = {"algorithm.label": ["北京", rare, f"{rare} 2"]}
    runs = swept(tmp_path, GAME, labels)
    install_font(tmp_path, "北京")
    env = os.environ | {"XDG_DATA_HOME": str(tmp_path)}
    done = command("plot", runs, "-o", tmp_path / "a.svg", env=env)
    assert (codes_in(done.stderr), done.stderr.count("\n")) == (["font-missing"], 1)
    figure = (tmp_path / "a.svg").read_text()
    assert "<!-- 北京 -->" in figure and "#ASans" in figure
    assert "<!-- ?? 2 -->" in figure and "LastResort" not in figure


@pytest.mark.parametrize("families", ["aabbb", "a" * 9, "abcdefghh", "a" * (MOST_LINES - 1) + "b"])
def test_no_two_lines_look_alike(families):
    assert len({repr(pen.line()) for pen in pens(families)}) == len(families)


@pytest.mark.parametrize(
    ("options", "code", "named"),
    [
        (["-o", "a.jpg"], "option-value", ".png, .pdf or .svg"),
        (["--against", "sample"], "option-value", "samples?"),
        (["--against", "step", "--against", "rounds"], "option-conflict", "--against"),
        (["--panels", "colour"], "option-value", "--panels: colour"),
        (["--ylim", "1", "0"], "option-value", "--ylim"),
        (["--xlim", "0", "inf"], "option-value", "--xlim"),
        (["--xlim", 0, 9, "--against=rounds", "--against=bytes"], "option-conflict", "--against"),
        (["--size", "300", "200"], "option-value", "1 to 50"),
        (["--size", "3", "1"], "option-value", "0.9"),
        (["--against", "link_seconds"], "metric-missing", "network.link"),
        (["--ylim", "0", "1", "--metric", "stationarity"], "option-value", "--ylim: stationarity"),
        (
            ["--ylim", 1, 2, "--metric=test_auc", "--metric=objective"],
            "option-conflict",
            "--metric",
        ),
    ],
)
def test_bad_options_are_refused(study, tmp_path, options, code, named):
    paths = study.glob("*dama,step=0.*seed=0.h5")
    assert_refused(["plot", *paths, "-o", tmp_path / "a.png", *options], code, named)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("against", ["rounds", "step"])
@pytest.mark.parametrize(("metric", "edge"), [("test_auc", 0), ("stationarity", 1)])
def test_crosses_lie_at_the_bad_end_and_are_explained(study, against, metric, edge):
    figure = drawn(list(study.glob("*dama*seed=0.h5")), [metric], [against])
    [cross] = [line for line in figure.axes[0].lines if line.get_marker() == "x"]
    assert list(cross.get_ydata()) == [edge]
    assert legends(figure)[0][-1] == "a seed blew up"


def test_unequal_seeds_a_missed_target_and_a_chosen_range_show(study, tmp_path):
    paths = [*study.glob("*dsgda,step=0.2,*"), study / "method=dama,step=0.2,seed=0.h5"]
    options = "--target", "test_auc=2", "--ylim", -70, -30, "-o", tmp_path / "a.svg"
    done = invoke("plot", *paths, *options)
    assert notes(done, "seeds-unequal", "1 for dama", 3)
    assert notes(done, "target-missed", "test_auc 2")
    for text in ("dsgda (3 seeds)", "dama (1 seed)", "\N{MINUS SIGN}50"):
        assert f"<!-- {text} -->" in (tmp_path / "a.svg").read_text()
