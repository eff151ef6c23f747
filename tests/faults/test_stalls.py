"""A run that stops moving says where, and ends if it was told to."""

import platform
import signal
import time

import numpy as np
import pytest
from support import Notes, cli, codes_in, refused

import mpi_minimax
from faults.fault_jobs import Job, assert_resumes, committed, game, wait_until, write_spec
from mpi_minimax import LocalProblem, RunError
from mpi_minimax._parallel import watchdog

HOST = platform.node()
SECOND_RANK = f"rank 1 on {HOST} (agents 2 to 3)"
HASTY = {"_LEAST_FOR_A_NOTE": 1, "_PACES_FOR_A_NOTE": 0, "_LEAST_AFTER_TERM": 1}


def troubled(out, trouble, **keys):
    document = game(trouble=trouble, victim=3, after=200) | keys
    return write_spec(out.with_suffix(".yaml"), document)


def pausing(pause):
    """A problem whose gradient sleeps for `pause(calls)` seconds."""
    calls = iter(range(10**9))

    def gradient(x, y, batch):
        time.sleep(pause(next(calls)))  # the pause
        return x - 1 + y, x - y

    def factory(agent):
        return LocalProblem(x0=np.zeros(1), y0=np.zeros(1), gradient=gradient, rows=1)

    return {
        "rounds": 100,
        "problem": {"kind": "custom", "factory": factory},
        "network": {"agents": 1},
        "algorithm": {"method": "dsgda", "step": 0.01},
        "output": {"checkpoint_seconds": 0, "metrics_every": 0},
    }


def test_a_hung_gradient_raises_in_one_process_and_the_run_resumes(out):
    rank = f"rank 0 on {HOST} (agent 0) is stuck"
    with refused("run-hung", "stall_seconds is 2", "the pause", rank, kind=RunError):
        mpi_minimax.run(pausing(lambda call: 600 * (call == 80)) | {"stall_seconds": 2}, out)
    assert 0 < committed(out) < 100
    headline = cli("inspect", out).stdout.splitlines()[0]
    assert headline.endswith(" of 100, and no process is running it")
    assert '"status": "running"' in cli("inspect", out, "--json").stdout
    unbroken = mpi_minimax.run(pausing(lambda call: 0), out.with_name("unbroken.h5"))
    resumed = mpi_minimax.run(pausing(lambda call: 0), out, resume=True)
    assert resumed.x[:].tobytes() == unbroken.x[:].tobytes()


def test_auto_warns_of_a_pause_and_lets_the_run_finish(out, monkeypatch):
    monkeypatch.setattr(watchdog, "_LEAST_FOR_A_NOTE", 0.5)
    monkeypatch.setattr(watchdog, "_PACES_FOR_A_NOTE", 0)
    with Notes() as notes:
        result = mpi_minimax.run(pausing(lambda call: 1.5 * (call == 80)), out)
    assert result.status == "finished"
    assert notes.naming("run-idle", "the pause")


@pytest.mark.full
def test_auto_learns_the_pace_of_a_slow_run(out, monkeypatch):
    monkeypatch.setattr(watchdog, "_LEAST_FOR_A_NOTE", 0.5)
    monkeypatch.setattr(watchdog, "_PACES_FOR_A_NOTE", 3)
    with Notes() as notes:
        mpi_minimax.run(pausing(lambda call: 1.3 * (call in (60, 75, 90))), out)
    assert notes.codes.count("run-idle") <= 1


@pytest.mark.full
def test_a_slow_set_up_is_no_stall(out):
    spec = pausing(lambda call: 3 * (call == 0)) | {"stall_seconds": 2, "rounds": 3}
    assert mpi_minimax.run(spec, out).status == "finished"


def test_term_in_a_slow_set_up_ends_it_with_one_line(out, monkeypatch):
    def slow(agent):
        signal.raise_signal(signal.SIGTERM)
        time.sleep(600)

    monkeypatch.setattr(watchdog, "_LEAST_AFTER_TERM", 0.3)
    spec = pausing(None) | {"problem": {"kind": "custom", "factory": slow}}
    with refused("run-terminated", kind=RunError) as caught:
        mpi_minimax.run(spec, out)
    assert "\n" not in str(caught.value)
    assert committed(out) == -1


def test_a_stalled_set_up_shows_a_short_stack_and_promises_no_rounds(out):
    def deep(agent, depth=40):
        return (lambda: deep(agent, depth - 1))() if depth else time.sleep(600)

    spec = pausing(None) | {"problem": {"kind": "custom", "factory": lambda agent: deep(agent)}}
    with refused("run-hung", "set-up", "in deep", kind=RunError) as caught:
        mpi_minimax.run(spec | {"stall_seconds": 0.1}, out)
    assert "kept" not in str(caught.value) and str(caught.value).count("\n") < 20


@pytest.mark.parametrize("value", [0, -1, "never", True])
def test_stall_seconds_is_checked(value, out):
    with refused("key-value", "stall_seconds", "auto"):
        mpi_minimax.run(game() | {"stall_seconds": value}, out)


def test_a_hung_gradient_ends_all_ranks_with_its_line(out):
    with Job(troubled(out, "hang", stall_seconds=2), out) as job:
        message = job.error(1, "run-hung")
    assert f"{SECOND_RANK} is stuck" in message and "the line that hangs" in message
    assert committed(out) > 0


def test_a_call_that_holds_the_interpreter_s_lock_is_ended_too(out):
    with Job(troubled(out, "hang with the lock", stall_seconds=2), out, ranks=1) as job:
        message = job.error(1, "run-hung")
    assert f"rank 0 on {HOST} is stuck" in message and "in _troubled" in message


@pytest.mark.openmpi
@pytest.mark.full
def test_a_frozen_first_rank_is_named_by_the_others(game_spec, unbroken_game, out, brake):
    with Job(game_spec, out, "--set=stall_seconds=2", ranks=3) as job:
        wait_until(lambda: committed(out) > 0)
        job.ranks()[0].suspend()
        assert f": rank 0 on {HOST} (agent 0) does not answer." in job.error(1, "run-hung")
    brake.unlink()
    assert_resumes(game_spec, out, unbroken_game)


@pytest.mark.full
def test_auto_names_a_frozen_rank_and_the_run_outlives_it(game_spec, out, brake):
    with Job(game_spec, out, "--set=rounds=60", fault={"watch": HASTY}) as job:
        wait_until(lambda: committed(out) > 0)
        frozen = job.ranks()[1]
        frozen.suspend()
        wait_until(lambda: f"{SECOND_RANK} does not answer" in job.said())
        brake.unlink()
        frozen.resume()
        assert job.end() == 0, job.said()
        assert "run-idle" in codes_in(job.said())


@pytest.mark.parametrize(
    ("trouble", "ranks"),
    [
        ("hang", 2),
        ("hang with the lock", 1),
        pytest.param("hang", 1, marks=pytest.mark.full),
        pytest.param("freeze", 2, marks=pytest.mark.full),
    ],
)
def test_term_ends_a_hung_run(trouble, ranks, out, monkeypatch):
    monkeypatch.setenv("TROUBLE_BEGAN", str(began := out.with_name("began")))
    with Job(troubled(out, trouble), out, ranks=ranks, fault={"watch": HASTY}) as job:
        wait_until(began.exists)
        for process in job.ranks().values() or [job.launcher]:
            process.terminate()
        assert "TERM" in job.error(1, "run-hung")
    assert committed(out) > 0


@pytest.mark.parametrize(("trouble", "ranks"), [("os._exit", 2), ("C's exit", 1)])
def test_a_rank_that_exits_with_0_fails_the_job(trouble, ranks, out):
    with Job(troubled(out, trouble), out, ranks=ranks) as job:
        assert f"rank {ranks - 1} on {HOST} " in job.error(1, "rank-exited")
