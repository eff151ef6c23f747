"""`mpi_minimax.run` inside someone else's program."""

import os
import signal
import threading

import pytest
import yaml
from faults.fault_jobs import QUADRATIC, game
from faults.troubled_game import game as factory
from support import Notes, refused

import mpi_minimax
from mpi_minimax import InputError
from mpi_minimax._core.documents import dump_yaml, parse_yaml
from mpi_minimax._core.plugins import held

SHORT = QUADRATIC | {"rounds": 3}


def test_errors_name_python_s_arguments(tmp_path):
    out = tmp_path / "my --force-d run.h5"
    mpi_minimax.run(SHORT, out)
    with refused("output-exists", out, "resume=True", "force=True", "output="):
        mpi_minimax.run(SHORT, out)
    with refused("key-conflict", 'overrides={"sweep": None}'):
        mpi_minimax.run(SHORT | {"sweep": {"seed": [1]}}, out)


def test_a_stop_names_python_s_argument_once(tmp_path):
    with Notes() as notes:
        result = mpi_minimax.run(game(warned_at_start=True), tmp_path / "out.h5")
    assert result.status == "stopped"
    assert notes.naming("run-stopped", "resume=True") == [result.notes[-1].text]
    spec = game(warned_at_start=True)
    again = mpi_minimax.run(spec, tmp_path / "out.h5", resume=True)
    assert again.notes == result.notes


def test_a_run_leaves_the_program_as_it_was(tmp_path):
    def state():
        handlers = [signal.getsignal(number) for number in signal.valid_signals()]
        files = len(os.listdir("/proc/self/fd"))  # noqa: PTH208
        return handlers, files, os._exit, threading.active_count(), signal.set_wakeup_fd(-1)

    mpi_minimax.run(SHORT, tmp_path / "first.h5")
    before = state()
    overrides = {"problem.factory": factory, "rounds": 3, "stall_seconds": 60}
    result = mpi_minimax.run(game(), tmp_path / "out.h5", overrides=overrides)
    assert state() == before
    with pytest.raises(InputError):
        held(result.spec["problem"]["factory"])


def test_a_run_works_outside_the_main_thread(tmp_path):
    thread = threading.Thread(target=mpi_minimax.run, args=(SHORT, tmp_path / "out.h5"))
    thread.start()
    thread.join()
    assert mpi_minimax.load(tmp_path / "out.h5").status == "finished"


def test_pyyaml_reads_a_stored_spec_as_we_do(tmp_path):
    result = mpi_minimax.run(SHORT, tmp_path / "out.h5", overrides={"algorithm.step": 1e-6})
    assert yaml.safe_load(result.attributes["spec"]) == result.spec
    assert result.spec["algorithm"]["step_x"] == 1e-6


def test_both_versions_of_yaml_read_every_awkward_value_alike():
    texts = "yes No ON off y n null ~ true 010 0o7 0x1F 0b1 1_000 1:30 1e3 .inf 2024-01-02 = << ''"
    values = {"texts": texts.split(), "yes": [1e-6, 1e22, -2.5e-300, 0.1, float("inf"), True, 10]}
    text = dump_yaml(values)
    assert repr(yaml.safe_load(text)) == repr(parse_yaml(text, "text")) == repr(values)


@pytest.mark.parametrize("spec", [None, [("rounds", 5)]])
def test_what_is_no_spec_is_refused(spec, tmp_path):
    with refused("option-value", type(spec).__name__):
        mpi_minimax.run(spec, tmp_path / "run.h5")
