"""Recording, stopping, diverging, resuming and reading back."""

import json
import pickle
import shutil

import h5py
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import basic_indices
from support import (
    ROOT,
    Notes,
    assert_same_run,
    cli,
    codes_in,
    iterates,
    plan_of,
    refused,
    solve,
    write_rows,
)

import mpi_minimax
from mpi_minimax._results import store
from mpi_minimax._run import output
from mpi_minimax._run.session import run_in_memory

GAME = {
    "rounds": 25,
    "problem": {"kind": "quadratic", "dim_x": 3, "dim_y": 2},
    "network": {"agents": 4},
}


def test_the_file_is_plain_hdf5_in_the_documented_layout(tmp_path):
    solve(GAME, tmp_path / "run.h5")
    assert [path.name for path in tmp_path.iterdir()] == ["run.h5"]
    with h5py.File(tmp_path / "run.h5") as file:
        assert (file.attrs["format_version"], file.attrs["status"]) == (1, "finished")
        assert (file["iterates/x"].shape, file["iterates/y"].shape) == ((26, 4, 3), (26, 4, 2))
        assert (file["network/edges"].shape, file["network/weights"].shape) == ((12, 2), (12,))
        assert not file["iterates/x"][0].any()
        for name, metric in file["metrics"].items():
            counter = name in ("round", "exchanges", "bytes")
            assert (metric.shape, metric.dtype) == ((26,), "i8" if counter else "f8")
            assert metric.attrs["description"] and metric.compression is None
            assert name == "round" or metric.dims[0][0].name == "/metrics/round"
        assert (np.diff(file["metrics/seconds"]) > 0).all()


@pytest.mark.parametrize(
    ("every", "rounds"), [(0, []), (10, [0, 10, 20, 25]), (25, [0, 25]), (99, [0, 25])]
)
def test_what_is_recorded_never_changes_the_run(every, rounds):
    whole = solve(GAME)
    sparse = solve(GAME, None, {"output": {"iterates_every": every, "metrics_every": every}})
    assert sparse.iterate_rounds.tolist() == rounds
    np.testing.assert_array_equal(iterates(sparse), iterates(whole)[rounds])
    expected = whole.metrics.loc[rounds or [0, 25]].drop(columns="seconds")
    assert sparse.metrics.drop(columns="seconds").equals(expected)
    np.testing.assert_array_equal(sparse.solution.x, whole.solution.x)


def test_auto_records_a_geometric_grid_that_a_resume_keeps(tmp_path):
    spec = GAME | {"rounds": 1003, "output": {"iterates_every": "auto", "metrics_every": "auto"}}
    whole = solve(GAME, None, {"rounds": 1003})
    solve(spec, tmp_path / "auto.h5", {"rounds": 101})
    auto = solve(spec, tmp_path / "auto.h5", resume=True)
    rounds = auto.iterate_rounds
    assert rounds.tolist() == auto.metrics.index.tolist()
    assert rounds[:21].tolist() == list(range(21)) and rounds[-2:].tolist() == [1000, 1003]
    decade = rounds[(rounds >= 100) & (rounds <= 1000)]
    np.testing.assert_allclose(decade, np.geomspace(100, 1000, 51), atol=0.5)
    assert iterates(auto).tobytes() == iterates(whole)[rounds].tobytes()
    assert auto.metrics["stationarity"].equals(whole.metrics["stationarity"][rounds])


@pytest.mark.parametrize("agents", [1, 2])
def test_one_and_two_agents_converge(agents):
    spec = GAME | {"rounds": 4000, "network": {"agents": agents}}
    assert solve(spec).final["distance"] < 1e-9


def test_no_rounds_gives_the_starting_point(tmp_path):
    result = solve(GAME, tmp_path / "run.h5", {"rounds": 0})
    assert (result.status, result.x.shape, len(result.metrics)) == ("finished", (1, 4, 3), 1)


def test_the_stored_spec_runs_again_even_where_auto_exceeds_a_shard(tmp_path):
    for agent, rows in enumerate([3, 200]):
        write_rows(tmp_path / f"{agent}.svm", rows=rows)
    first = solve(
        {"rounds": 20, "data": {"train": str(tmp_path / "{agent}.svm")}}, tmp_path / "1.h5"
    )
    assert first.spec["algorithm"]["batch"] > first.data["rows"].min()
    (tmp_path / "stored.yaml").write_text(first.attributes["spec"])
    assert_same_run(solve(tmp_path / "stored.yaml"), first)


@pytest.mark.parametrize("every", [1, 7, 0])
def test_stop_at_ends_at_the_first_hundred_that_meets_it(tmp_path, every):
    distance = solve(GAME, None, {"rounds": 1500}).metrics["distance"]
    expected = -(-distance.index[distance < 1e-3][0] // 100) * 100
    stop = {
        "rounds": 1500,
        "stop_at": {"metric": "distance", "below": 1e-3},
        "output.metrics_every": every,
    }
    for _ in range(2):
        result = solve(GAME, tmp_path / "run.h5", stop, resume=True)
        assert (result.status, result.rounds_done, result.final["round"]) == (
            "finished",
            expected,
            expected,
        )
    further = solve(GAME, tmp_path / "run.h5", stop | {"stop_at.below": 1e-5}, resume=True)
    assert further.rounds_done > expected and further.final["distance"] <= 1e-5
    with refused("key-value", "stop_at.metric", "test_auc"):
        solve(GAME, tmp_path / "other.h5", {"stop_at": {"metric": "test_auc", "above": 0.9}})


def test_a_diverged_run_keeps_every_round_within_the_bound(tmp_path):
    spec = GAME | {"rounds": 5000, "algorithm": {"step": 1.0}}
    result = solve(spec, tmp_path / "run.h5")
    sizes = np.abs(iterates(result)).max(axis=(1, 2))
    assert result.status == "diverged" and 1e11 < sizes[-1] == sizes.max() <= 1e12
    assert (
        result.iterate_rounds.tolist() == result.metrics.index.tolist() == list(range(len(sizes)))
    )
    np.testing.assert_allclose(result.solution.x, result.x[-1].mean(axis=0))
    assert solve(spec, tmp_path / "run.h5", resume=True).status == "diverged"
    sparse = solve(
        spec, tmp_path / "sparse.h5", {"output": {"iterates_every": 0, "metrics_every": 0}}
    )
    np.testing.assert_allclose(sparse.solution.x, result.x[sparse.rounds_done].mean(axis=0))
    assert sparse.final["round"] == sparse.rounds_done


@pytest.fixture(scope="module")
def in_segments(tmp_path_factory):
    """The same run as one file, and as the many segments of a run killed before its merge."""
    folder = tmp_path_factory.mktemp("segments")
    whole = solve(GAME, folder / "whole.h5")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(output, "SEGMENT_BYTES", 1)
        patch.setattr(store.Store, "merge", lambda *_: None)
        parts = solve(GAME, folder / "parts.h5")
    assert len(list((folder / "parts.h5.parts").glob("segment*"))) > 3
    return whole, parts


INDICES = basic_indices((26, 4, 3), allow_newaxis=True) | st.sampled_from(
    [[5, 1, 1, 20], ([0, 25, 3], [1, 0, 3]), (slice(3, 9), [3, 0], 1), np.arange(26) % 5 == 1, []]
)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(INDICES)
def test_lazy_arrays_index_like_numpy(in_segments, index):
    with h5py.File(in_segments[0].path) as file:
        expected = file["iterates/x"][()][index]
    for result in in_segments:
        np.testing.assert_array_equal(result.x[index], expected, strict=True)


def test_a_loaded_result_outlives_the_merge_and_notices_a_replacement(in_segments, tmp_path):
    shutil.copytree(f"{in_segments[1].path}.parts", tmp_path / "run.h5.parts")
    loaded = mpi_minimax.load(tmp_path / "run.h5")
    solve(GAME, tmp_path / "run.h5", resume=True)
    assert not (tmp_path / "run.h5.parts").exists()
    assert_same_run(pickle.loads(pickle.dumps(loaded)), in_segments[0])
    solve(GAME, tmp_path / "run.h5", force=True)
    with refused("result-damaged", "run.h5"):
        loaded.x[0]


def test_a_loaded_result_never_shows_a_later_round_as_its_last(tmp_path):
    loaded = solve(GAME, tmp_path / "run.h5", {"output.iterates_every": 10})
    solve(GAME, tmp_path / "run.h5", {"output.iterates_every": 10, "rounds": 40}, resume=True)
    assert loaded.x[:-1].shape == (3, 4, 3) and loaded.metrics.index[-1] == 25
    with refused("result-changed", "run.h5"):
        loaded.x[-1]


def test_an_existing_result_survives_everything_but_a_sound_forced_run(tmp_path):
    solve(GAME, tmp_path / "run.h5")
    before = (tmp_path / "run.h5").read_bytes()
    force, resume = {"force": True}, {"resume": True}
    other_rule = {"algorithm": {"method": "dsgda", "strategy": "ed"}}
    for overrides, options, *refusal in [
        ({}, {}, "output-exists", "resume=True"),
        ({}, force | resume, "option-conflict"),
        ({"algorithm.batch": 999}, force, "batch-too-large", 256),
        ({"rounds": 10**14}, force, "disk-full"),
        ({"problem.dim_x": 10**7}, force, "memory-limit"),
        ({"seed": 1}, resume, "resume-changed", "seed", 0, 1),
        ({"algorithm.step_x": 0.123}, resume, "resume-changed", "algorithm.step_x", 0.123),
        ({"network.topology": "star"}, resume, "resume-changed", "topology", "ring", "star"),
        (other_rule, resume, "resume-changed", "algorithm.strategy", "damped-gt"),
        ({"rounds": 3}, resume, "resume-changed", "rounds", 25, 3),
    ]:
        with refused(*refusal):
            solve(GAME, tmp_path / "run.h5", overrides, **options)
    solve(GAME, tmp_path / "run.h5", resume=True)
    assert (tmp_path / "run.h5").read_bytes() == before
    assert [path.name for path in tmp_path.iterdir()] == ["run.h5"]


def test_resume_compares_files_by_content_and_keeps_what_auto_chose(tmp_path):
    write_rows(tmp_path / "rows")
    (tmp_path / "edges").write_text("0 1\n1 2\n")
    spec = {
        "rounds": 10,
        "data": {"train": str(tmp_path / "rows")},
        "network": {"edges": str(tmp_path / "edges")},
        "algorithm": {"estimator": "storm", "strategy": "ed", "tuning": "theory"},
    }
    first = solve(spec, tmp_path / "run.h5")
    moved = {"rounds": 900, "data.train": (tmp_path / "rows").rename(tmp_path / "moved")}
    assert (
        solve(spec, tmp_path / "run.h5", moved, resume=True).spec["algorithm"]
        == first.spec["algorithm"]
    )
    write_rows(tmp_path / "moved", seed=1)
    with refused("resume-changed", tmp_path / "moved"):
        solve(spec, tmp_path / "run.h5", moved, resume=True)
    (tmp_path / "edges").write_text("0 1\n0 2\n")
    with refused("resume-changed", tmp_path / "edges"):
        solve(spec, tmp_path / "run.h5", moved, resume=True)


def test_files_that_are_no_result_are_refused(tmp_path):
    whole = solve(GAME, tmp_path / "newer.h5").path.read_bytes()
    (tmp_path / "cut.h5").write_bytes(whole[: len(whole) // 2])
    (tmp_path / "text.h5").write_text("rounds: 3")
    with h5py.File(tmp_path / "foreign.h5", "w") as file:
        file["x"] = 1
    with h5py.File(tmp_path / "newer.h5", "r+") as file:
        file.attrs["format_version"] = 3
    for name, *refusal in [
        ("cut", "result-damaged", "cut.h5"),
        ("text", "result-damaged", "text.h5"),
        ("foreign", "file-format", "foreign.h5"),
        ("newer", "result-version", "newer.h5", 3),
    ]:
        with refused(*refusal):
            mpi_minimax.load(tmp_path / f"{name}.h5")
        with refused(*refusal):
            solve(GAME, tmp_path / f"{name}.h5", resume=True)
    with refused("file-unreadable", tmp_path):
        mpi_minimax.load(tmp_path)
    with refused("file-missing", "absent.h5"):
        mpi_minimax.load(tmp_path / "absent.h5")


def same(first, second):
    if isinstance(first, dict):
        return list(first) == list(second) and all(same(first[key], second[key]) for key in first)
    return type(first) is type(second) and np.array_equal(first, second)


@pytest.mark.parametrize("kind", ["auc", "dro"])
def test_a_run_in_memory_gives_the_result_that_a_file_gives(tmp_path, monkeypatch, kind):
    monkeypatch.chdir(tmp_path)
    rows = write_rows("rows")[0]
    spec = {"rounds": 9, "problem": {"kind": kind}, "data": {"train": "rows", "scale": "max-abs"}}
    spec |= {"network": {"agents": 3}, "output": {"iterates_every": 2, "metrics_every": 4}}
    kept = pickle.loads(pickle.dumps(solve(spec)))
    assert [path.name for path in tmp_path.iterdir()] == ["rows"]
    stored = solve(spec, tmp_path / "run.h5")
    assert_same_run(kept, stored)
    for name in ("spec", "data", "network", "model", "descriptions", "status", "notes"):
        assert same(getattr(kept, name), getattr(stored, name)), name
    assert kept.attributes["spec"] == stored.attributes["spec"]
    assert list(kept.by_agent) == list(stored.by_agent)
    assert all(kept.by_agent[name].equals(stored.by_agent[name]) for name in stored.by_agent)
    np.testing.assert_array_equal(kept.x[[4, 1], 1:, 2], stored.x[[4, 1], 1:, 2])
    np.testing.assert_array_equal(kept.predict(rows), stored.predict(rows))


def test_a_resolved_spec_runs_again_and_at_other_steps():
    spec = GAME | {"problem": GAME["problem"] | {"constraint_x": {"kind": "ball", "radius": 0.1}}}
    resolved = plan_of(spec)
    assert resolved.given.algorithm.step_x == "auto" != resolved.algorithm.step_x
    slower = run_in_memory(resolved.with_steps(0.01, 0.02))
    assert_same_run(slower, solve(spec | {"algorithm": {"step_x": 0.01, "step_y": 0.02}}))
    assert_same_run(run_in_memory(resolved), solve(spec))


def codes(result):
    return [note.code for note in result.notes]


def test_notes_are_kept_once_across_a_resume_and_conclusions_are_renewed(tmp_path):
    parts = {"method": "dm-hsgd", "estimator": "sgd", "strategy": "atc-gt", "step": 1e-7}
    spec = GAME | {"algorithm": parts | {"strategy": "ed"}}
    with Notes() as heard:
        short = mpi_minimax.run(spec, tmp_path / "run.h5")
    assert codes(short) == heard.codes and len(heard.codes) > 1
    for rounds in (500, 510):
        with Notes() as heard:
            longer = mpi_minimax.run(spec | {"rounds": rounds}, tmp_path / "run.h5", resume=True)
        assert longer.notes[:-1] == short.notes[:-1] and codes(longer)[-1] == "run-stalled"
        assert f"{rounds} rounds" in longer.notes[-1].text
        assert heard.codes.count("run-stalled") == 1
    facts = json.loads(cli("inspect", "--json", tmp_path / "run.h5").stdout)
    assert [note["code"] for note in facts["notes"]] == codes(longer)
    assert longer.notes[-1].text in facts["remarks"][-1]


@pytest.mark.parametrize(("step", "code"), [(1e-7, "run-stalled"), (1, "run-diverged")])
def test_the_command_says_once_how_a_run_ended_and_the_result_keeps_it(tmp_path, step, code):
    spec = GAME | {"rounds": 500, "algorithm": {"step": step}}
    (tmp_path / "spec.yaml").write_text(json.dumps(spec))
    done = cli("run", tmp_path / "spec.yaml", "-o", tmp_path / "run.h5")
    [note] = [one for one in mpi_minimax.load(tmp_path / "run.h5").notes if one.code == code]
    assert (done.stdout + done.stderr).count(note.text) == 1
    assert code in codes_in(cli("inspect", tmp_path / "run.h5").stdout)


@pytest.mark.parametrize(
    ("rounds", "step", "expected"),
    [(0, 1e-4, []), (20, 1e-4, ["run-stalled"]), (300, 0.05, []), (300, 6, ["run-stalled"])],
)
def test_a_short_run_says_too_that_its_answer_is_useless(rounds, step, expected):
    """Clipped steps cannot diverge, however long they are."""
    algorithm = {
        "estimator": "page",
        "strategy": f"{ROOT}/examples/clipped.py:Clipped",
        "step": step,
    }
    found = codes(solve(GAME | {"rounds": rounds, "algorithm": algorithm}))
    assert found[-1:] == expected


def test_the_warnings_of_an_older_result_become_notes_and_outlive_a_resume(tmp_path):
    write_rows(tmp_path / "rows")
    spec = {"rounds": 2, "data": {"train": str(tmp_path / "rows")}, "network": {"agents": 2}}
    with h5py.File(solve(spec, tmp_path / "run.h5").path, "r+") as file:
        assert "notes" not in file
        file["data/warnings"] = ["as an older release said it"]
    old = mpi_minimax.load(tmp_path / "run.h5")
    resumed = solve(spec, tmp_path / "run.h5", {"rounds": 4}, resume=True)
    for result in (old, resumed):
        assert codes(result) == ["data-warning", "run-stalled"]
        assert result.notes[0].text == "as an older release said it"
        assert result.data["warnings"] == ["as an older release said it"]
