import os
import random
import shutil
import signal
import subprocess
import sys
import time

import pytest
from support import first_only

from faults.fault_jobs import (
    ON_OPEN_MPI,
    Job,
    assert_resumes,
    assert_same_run,
    assert_start_of,
    committed,
    wait_until,
)

FULL = pytest.mark.full


def assert_stopped(job, out, unbroken):
    assert job.end() == 75, job.said()
    result = assert_start_of(out, unbroken)
    assert result.status == "stopped" and out.exists()
    assert job.said().count(f"by a signal at round {result.rounds_done}.") == 1
    assert result.notes[-1].code == "run-stopped"
    return result


@pytest.mark.parametrize("name", first_only(["SIGUSR1", "SIGTERM", "SIGINT"]))
@pytest.mark.openmpi
def test_a_signal_to_the_launcher_saves(name, game_spec, unbroken_game, out, brake):
    if ON_OPEN_MPI and name != "SIGUSR1":
        pytest.skip("Open MPI's mpirun kills its ranks on TERM and INT")
    with Job(game_spec, out) as job:
        wait_until(lambda: committed(out) > 0)
        job.launcher.send_signal(signal.Signals[name])
        assert_stopped(job, out, unbroken_game)
    brake.unlink()
    assert_resumes(game_spec, out, unbroken_game)


@pytest.mark.full
def test_a_signal_to_one_rank_stops_all_and_fewer_resume(game_spec, unbroken_game, out, brake):
    with Job(game_spec, out, ranks=3) as job:
        wait_until(lambda: committed(out) > 0)
        job.ranks()[2].send_signal(signal.SIGUSR2)
        assert_stopped(job, out, unbroken_game)
    brake.unlink()
    with Job(game_spec, out, "--resume") as job:
        assert job.end() == 0, job.said()
    assert_same_run(out, unbroken_game)


@pytest.mark.full
@pytest.mark.parametrize("ranks", ["-n1", "-n2"])
def test_signals_that_keep_coming_do_not_spoil_the_exit(
    ranks, game_spec, unbroken_game, out, brake
):
    with Job(game_spec, out, ranks, ranks=1) as job:
        wait_until(lambda: committed(out) > 0)
        while job.launcher.poll() is None:
            for number in (signal.SIGUSR1, signal.SIGTERM, signal.SIGINT):
                job.launcher.send_signal(number)
            time.sleep(0.001)
        assert_stopped(job, out, unbroken_game)


def test_a_signal_during_start_up_runs_no_round(quadratic_spec, unbroken_quadratic, out):
    fault = {"do": "warn", "before": "_run.output.FileSink.__init__", "ranks": [1]}
    with Job(quadratic_spec, out, fault=fault) as job:
        assert assert_stopped(job, out, unbroken_quadratic).rounds_done == 0
    assert_resumes(quadratic_spec, out, unbroken_quadratic)


def test_a_signal_during_the_last_merge_changes_nothing(quadratic_spec, unbroken_quadratic, out):
    fault = {"do": "warn", "before": "_results.writing._copy_rows"}
    with Job(quadratic_spec, out, fault=fault) as job:
        assert job.end() == 0, job.said()
    assert_same_run(out, unbroken_quadratic)


@pytest.mark.parametrize(
    "name", ["SIGINT", pytest.param("SIGTERM", marks=() if ON_OPEN_MPI else FULL)]
)
@pytest.mark.openmpi
def test_run_n_saves_on_any_mpi(name, game_spec, unbroken_game, out, brake, mpiexec_under_test):
    with Job(game_spec, out, "-n2", ranks=1, prefix=["setsid"], fault=mpiexec_under_test) as job:
        wait_until(lambda: committed(out) > 0)
        os.killpg(job.launcher.pid, signal.Signals[name])  # as a terminal does
        result = assert_stopped(job, out, unbroken_game)
    assert result.attributes["ranks"] == 2


def stop_by_timeout(name, spec, out, wait):
    """GNU timeout signals its child and then its group. ALRM makes its time run out at once."""
    prefix = ["timeout", "--preserve-status", f"--signal={name}", "600"]
    with Job(spec, out, "-n2", "--resume", ranks=1, prefix=prefix) as job:
        wait(job)
        job.launcher.send_signal(signal.SIGALRM)
        assert job.end() == 75, job.said()
        assert "Traceback" not in job.said()


@pytest.mark.full
@pytest.mark.skipif(not shutil.which("timeout"), reason="needs GNU timeout")
@pytest.mark.parametrize("batch", first_only(range(11)))
def test_stops_by_gnu_timeout_all_save(batch, game_spec, unbroken_game, out, brake):
    """The quick batch has two stops, and the ten others a hundred, at any moment of a run."""
    dice = random.Random(batch)

    def anywhere(job):
        wait_until(job.ranks, every=0)  # the command has its handlers, but the ranks may not yet
        time.sleep(dice.choice([0, dice.random()]))

    def in_rounds(job):
        before = max(committed(out), 0)
        wait_until(lambda: committed(out) > before)
        time.sleep(dice.random() / 10)

    for stop in range(10 if batch else 2):
        name = ["TERM", "INT", "TERM", "USR1", "TERM"][stop % 5]
        stop_by_timeout(name, game_spec, out, anywhere if stop % 4 == 1 else in_rounds)
        assert assert_start_of(out, unbroken_game).status == "stopped"
    brake.unlink()
    assert_resumes(game_spec, out, unbroken_game)


def test_only_a_ctrl_c_well_after_the_last_ends_the_process():
    code = """
import signal, time
from mpi_minimax._parallel.signals import catch_stop_signals
catch_stop_signals()
for _ in range(50):
    signal.raise_signal(signal.SIGINT)
print("alive", flush=True)
time.sleep(1.1)
signal.raise_signal(signal.SIGINT)"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.stdout, done.returncode) == ("alive\n", -signal.SIGINT)
