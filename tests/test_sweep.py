import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager

import numpy as np
import psutil
import pytest
from studies import (
    GAME,
    assert_refused,
    invoke,
    labelled_rows,
    notes,
    stored,
    swept,
    write_libsvm,
    write_spec,
)
from support import codes_in, refused

from mpi_minimax import load
from mpi_minimax._studies.sweep import points

PROGRAM = [sys.executable, "-m", "mpi_minimax"]
ENDLESS = GAME | {
    "rounds": 10**9,
    "output": {"iterates_every": 0, "metrics_every": 1000, "checkpoint_seconds": 0},
    "sweep": {"seed": [0, 1, 2]},
}


def names(sweep, base=GAME):
    return [point.name for point in points(base | {"sweep": sweep})]


def assert_same_numbers(folder, other):
    files = sorted(path.name for path in folder.iterdir())
    assert files and files == sorted(path.name for path in other.iterdir())
    for name in files:
        one, two = load(folder / name), load(other / name)
        assert one.metrics.drop(columns="seconds").equals(two.metrics.drop(columns="seconds"))
        assert np.array_equal(one.solution.x, two.solution.x)


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@contextmanager
def two_points_under_way(spec, runs):
    command = [*PROGRAM, "sweep", spec, "-o", runs, "--jobs", "2"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        try:
            wait_for(lambda: len(list(runs.glob("*.parts/checkpoint.h5"))) == 2)
            wait_for(lambda: all(load(path).rounds_done for path in runs.glob("*.parts")))
            yield process, psutil.Process(process.pid).children()
        finally:
            process.kill()


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_points_are_the_product_with_the_last_key_fastest():
    assert names({"seed": [0, 1], "algorithm.step": [0.5, 1.0]}) == [
        "step=0.5,seed=0.h5",
        "step=1,seed=0.h5",
        "step=0.5,seed=1.h5",
        "step=1,seed=1.h5",
    ]


def test_a_block_replaces_its_section_before_deeper_keys_apply():
    sweep = {"algorithm.step": [0.1], "algorithm": [{"method": "dama"}, {"eta": 0.5}]}
    dama, dsgda = (
        point.spec.algorithm for point in points(GAME | {"algorithm": {"batch": 7}, "sweep": sweep})
    )
    assert (dama.method, dama.step_x, dama.estimator.batch) == ("dama", 0.1, "auto")
    assert (dsgda.method, dsgda.step_y, dsgda.strategy.eta) == ("dsgda", 0.1, 0.5)


def test_lists_in_a_method_s_block_are_a_grid_of_its_own():
    blocks = [{"eta": [0.1, 0.5], "step": [1, 2]}, {"method": "dama", "step": [3]}]
    assert names({"algorithm": blocks}) == [
        *(f"eta={eta},step={step}.h5" for eta in (0.1, 0.5) for step in (1, 2)),
        "method=dama,step=3.h5",
    ]


def test_names_are_safe_distinct_and_stay_as_a_list_grows():
    files = ["/a/x.svm", "/b/x.svm", "/a/X.svm", "/a/$(x) ;'.svm", "/a/" + "y" * 250, "/a/.."]
    made = names({"data.train": files}, base={})
    assert len({name.lower() for name in made}) == len(files)
    assert all(len(name) < 240 and not set(name) & set("/$( ;'") for name in made)
    assert made[:3] == names({"data.train": files[:3]}, base={})


@pytest.mark.parametrize(
    ("sweep", "code", "named"),
    [
        (None, "key-missing", "sweep"),
        ([1], "key-value", "sweep"),
        ({"seed": 3}, "key-value", "sweep.seed"),
        ({"seed": []}, "key-value", "sweep.seed"),
        ({"algorithm": {"step": [1]}}, "key-value", "algorithm.step"),
        ({"algorithm": [{"step": []}]}, "key-value", "step"),
        ({"algorithm": [dict.fromkeys("abcdef", [1] * 100)]}, "limit-exceeded", "10,000"),
        ({"algorithm.stp": [1]}, "key-unknown", "step?"),
        ({"algorithm.step": [0.1, -1]}, "key-value", "step=-1: algorithm.step"),
        ({"algorithm.step": [1, 1.0]}, "key-value", "step=1.h5"),
        ({"seed": list(range(10**4)), "rounds": list(range(10**4))}, "limit-exceeded", "10,000"),
    ],
)
def test_a_bad_sweep_is_refused(sweep, code, named):
    with refused(code, named):
        names(sweep)


def test_nothing_runs_if_a_point_or_an_option_is_bad(tmp_path):
    spec = write_spec(tmp_path, GAME | {"sweep": {"seed": [0, 1]}})
    command = "sweep", spec, "-o", tmp_path / "o"
    assert_refused([*command, "--set", "sweep.seed=[0, -1]"], "key-value", "seed=-1")
    assert_refused([*command, "--set", "seed=5"], "option-conflict", "sweep.seed=[VALUE]")
    assert_refused([*command, "--index", 2], "option-value", "0 to 1")
    assert not (tmp_path / "o").exists()


def test_check_counts_the_points_and_prints_the_first(tmp_path):
    spec = write_spec(tmp_path, GAME | {"sweep": {"seed": [7, 8, 9]}})
    assert invoke("check", spec).stdout.startswith(
        "# Sweep: 3 points. This is the first, seed=7.h5\nseed: 7\n"
    )
    assert_refused(["check", spec, "--set", "sweep.seed=[0, x]"], "key-value", "seed=x")


def test_methods_under_one_seed_share_the_split_and_the_graph(tmp_path):
    base = {
        "rounds": 1,
        "data": {"train": str(write_libsvm(tmp_path / "a.svm", *labelled_rows(200)))},
        "network": {"agents": 8, "topology": "erdos-renyi"},
    }
    runs = swept(tmp_path, base, {"algorithm.method": ["dsgda", "dm-hsgd"], "seed": [0, 1]})
    for name in ("data/train_rows", "data/test_rows", "network/edges"):
        first = stored(runs / "method=dsgda,seed=0.h5", name)
        assert np.array_equal(first, stored(runs / "method=dm-hsgd,seed=0.h5", name))
        assert not np.array_equal(first, stored(runs / "method=dsgda,seed=1.h5", name))


def test_it_goes_on_past_divergence_and_failure(tmp_path):
    blocks = [{"step": 50}, {"batch": 10**6}, {"step": 0.01}]
    spec = write_spec(tmp_path, GAME | {"sweep": {"algorithm": blocks}})
    outcome = invoke("sweep", spec, "-o", tmp_path / "runs", "--jobs", 1, code=2)
    assert "1 finished, 1 diverged, 1 failed" in outcome.stdout
    assert "Error: batch=1000000.h5: algorithm.batch" in outcome.stderr
    invoke("sweep", spec, "-o", tmp_path / "runs", "--index", 0)


def test_each_reason_for_failure_is_given_once(tmp_path):
    sweep = {"algorithm.batch": [10**6, 10**7], "seed": [0, 1]}
    spec = write_spec(tmp_path, GAME | {"sweep": sweep})
    said = invoke("sweep", spec, "-o", tmp_path / "runs", "--jobs", 1, code=2).stderr
    for batch in sweep["algorithm.batch"]:
        assert f"batch={batch},seed=0.h5 (and 1 more like it): algorithm.batch" in said
    assert said.count(": algorithm.batch") == 2


@pytest.mark.parametrize("jobs", [1, 2])
def test_a_note_is_given_once_and_every_point_shows_the_codes_of_its_warnings(tmp_path, jobs):
    rows, labels = labelled_rows(200)
    train = write_libsvm(tmp_path / "a.svm", rows * [1e7, 1, 1, 1, 1], labels)
    base = {"rounds": 1, "data": {"train": str(train)}, "network": {"agents": 2}}
    alone = invoke("check", write_spec(tmp_path, base))
    spec = write_spec(tmp_path, base | {"sweep": {"seed": [0, 1, 2]}})
    said = invoke("sweep", spec, "-o", tmp_path / "runs", "--jobs", jobs).stderr
    assert codes_in(said) == codes_in(alone.stderr)
    [code] = [note.code for note in load(tmp_path / "runs/seed=1.h5").notes if note.level > 20]
    assert said.count(f"finished ({code})") == 3


def test_an_error_in_a_worker_keeps_its_code_and_names_the_command_s_flags(tmp_path):
    runs = swept(tmp_path, GAME, {"seed": [0, 1]})
    command = "sweep", tmp_path / "spec.yaml", "-o", runs, "--set", "problem.noise=0"
    assert_refused([*command, "--jobs", 2], "resume-changed", "problem.noise", "--force")


def test_a_grown_sweep_reuses_its_points_and_a_changed_one_needs_force(tmp_path):
    first = swept(tmp_path, GAME, {"seed": [1]}) / "seed=1.h5"
    written, run_id = first.stat().st_mtime_ns, load(first).attributes["run_id"]
    swept(tmp_path, GAME, {"seed": [0, 1]})
    assert first.stat().st_mtime_ns == written

    longer = GAME | {"rounds": 70}
    runs = swept(tmp_path, longer, {"seed": [0, 1]})
    assert load(first).attributes["run_id"] == run_id
    assert_same_numbers(runs, swept(tmp_path / "direct", longer, {"seed": [0, 1]}))

    changed = "sweep", tmp_path / "spec.yaml", "-o", runs, "--set=problem.noise=0", "--index=1"
    assert_refused(changed, "resume-changed", "problem.noise", 0.5)
    invoke(*changed, "--force")
    assert load(first).spec["problem"]["noise"] == 0


def test_other_results_in_the_folder_are_pointed_out(tmp_path):
    runs = swept(tmp_path, GAME, {"seed": [0, 1]})
    outcome = invoke("sweep", tmp_path / "spec.yaml", "-o", runs, "--set", "sweep.seed=[0]")
    assert notes(outcome, "results-unrelated", "seed=1.h5")


@pytest.mark.parametrize("way", ["workers without MPI", "ranks"])
def test_every_way_of_running_gives_the_same_numbers(tmp_path, way):
    expected = swept(tmp_path, GAME, {"algorithm.step": [0.05, 50], "seed": [0, 1]})
    command = [*PROGRAM, "sweep", tmp_path / "spec.yaml", "-o", tmp_path / "again"]
    environment = dict(os.environ)
    if way != "ranks":
        command += ["--jobs", "3"]
        environment["MPI4PY_LIBMPI"] = str(tmp_path / "absent.so")
    elif shutil.which("mpiexec"):
        command = ["mpiexec", "-pmi-port", "-n", "2", *command]  # which sets no count of tasks
    else:
        pytest.skip("no mpiexec")
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stdout) == (0, f"{tmp_path}/again: 2 finished, 2 diverged\n")
    assert_same_numbers(expected, tmp_path / "again")


@pytest.mark.parametrize(
    ("sent", "code", "status"),
    [
        (signal.SIGTERM, 75, "stopped"),
        (signal.SIGKILL, -signal.SIGKILL, "running"),
    ],
)
@pytest.mark.full
def test_workers_end_with_the_sweep_and_it_resumes_to_the_same_numbers(
    tmp_path, sent, code, status
):
    spec, runs = write_spec(tmp_path, ENDLESS), tmp_path / "runs"
    with two_points_under_way(spec, runs) as (process, workers):
        assert "2 of 2 running" in invoke("table", runs).stdout
        invoke("plot", runs, "-o", tmp_path / "live.svg")
        process.send_signal(sent)
        assert process.wait(120) == code
        assert len(workers) == 2
        wait_for(lambda: all(map(has_ended, workers)))
    begun = [load(path) for path in runs.iterdir()]
    assert [run.status for run in begun] == [status, status]

    rounds = f"rounds={max(run.rounds_done for run in begun) + 10}"
    for folder in (runs, tmp_path / "direct"):
        invoke("sweep", spec, "-o", folder, "--set", rounds, "--jobs", 1)
    assert_same_numbers(runs, tmp_path / "direct")


def test_a_killed_worker_fails_only_its_own_point(tmp_path):
    spec, runs = write_spec(tmp_path, ENDLESS), tmp_path / "runs"
    with two_points_under_way(spec, runs) as (process, workers):
        workers[0].kill()
        wait_for((runs / "seed=2.h5.parts/checkpoint.h5").exists)
        process.terminate()
        assert b"1 failed, 2 remaining" in process.communicate(timeout=120)[0]
