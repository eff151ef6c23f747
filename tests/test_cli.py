import json
import os
import pty
import subprocess
import sys
import termios
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from support import ROOT, assert_same_run, cli, codes_in, command, real_data, solve

import mpi_minimax

SPEC = "rounds: 50\nproblem: {kind: quadratic}\nnetwork: {agents: 4}\nalgorithm: {method: dama}\n"


@pytest.fixture
def spec(tmp_path):
    (tmp_path / "my spec.yaml").write_text(SPEC)
    return tmp_path / "my spec.yaml"


def test_run_starts_its_own_ranks_and_inspect_reads_the_result(spec, tmp_path):
    done = command("run", spec.name, "-n", 2, "--set", "network={agents: 3}", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith("my spec.h5: finished at round 50 of 50")
    assert "3 agents on 2 ranks" in done.stderr and "\r" not in done.stderr
    facts = json.loads(cli("inspect", tmp_path / "my spec.h5", "--json").stdout)
    assert (facts["status"], facts["ranks"], facts["metrics"]["exchanges"]) == ("finished", 2, 50)
    assert set(facts["timing"]) > {"gradients", "exchange", "update", "measuring", "writing"}
    assert all(0 < phase["mean"] <= phase["slowest"] for phase in facts["timing"].values())
    assert "time, exchange" in cli("inspect", tmp_path / "my spec.h5").stdout


@pytest.mark.parametrize("ranks", [None, 3])
@pytest.mark.parametrize(
    ("option", "codes", "named"),
    [("--set=algorithm.bach=3", ["key-unknown"], "batch?"), ("--nope", [], "--nope")],
)
def test_bad_input_is_one_message_and_exit_2(spec, tmp_path, ranks, option, codes, named):
    done = command("run", spec, option, ranks=ranks, cwd=tmp_path)
    assert (done.returncode, done.stdout, done.stderr.count("Error")) == (2, "", 1)
    assert codes_in(done.stderr) == codes
    assert named in done.stderr and "Traceback" not in done.stderr
    assert list(tmp_path.iterdir()) == [spec]


@pytest.mark.parametrize("launcher", [[], ["mpiexec", "-n", "2"]])
def test_a_terminal_gets_a_bar(spec, tmp_path, launcher):
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 100))
    words = ["timeout", "100", *launcher, sys.executable, "-m", "mpi_minimax", "run", spec]
    words += ["--set=rounds=1e12", "--set=output=auto"]  # until its bar has been seen
    job = subprocess.Popen(words, stdin=subprocess.DEVNULL, stderr=terminal, cwd=tmp_path)
    os.close(terminal)
    shown = b""
    try:
        while b"%|" not in shown:
            shown += os.read(screen, 65536)  # which fails once the job has gone
    finally:
        job.terminate()
        job.wait()
    assert b"\rround " in shown


@pytest.mark.parametrize(
    ("overrides", "codes", "named"),
    [
        ({"rounds": 500}, [], []),
        ({"rounds": 500, "algorithm.step": 1e-5}, ["run-stalled"], ["Stationarity"]),
        ({"rounds": 12, "algorithm.step": 3}, ["run-unstable"], ["Stationarity"]),
        ({"stop_at": {"metric": "distance", "below": 1e-9}}, [], ["distance did not reach"]),
        ({"rounds": 500, "stop_at": {"metric": "samples", "above": 9}}, [], ["samples reached"]),
    ],
)
def test_inspect_remarks_on_how_a_run_went(spec, tmp_path, overrides, codes, named):
    solve(spec, tmp_path / "run.h5", overrides)
    said = json.loads(cli("inspect", tmp_path / "run.h5", "--json").stdout)["remarks"]
    assert codes_in("\n".join(said)) == codes
    assert all(value in text for value, text in zip(named, said, strict=True))


def test_a_run_that_diverges_ends_with_its_note_and_exit_3(spec, tmp_path):
    done = cli("run", spec, "-o", tmp_path / "run.h5", "--set", "algorithm.step=1e6")
    assert (done.returncode, codes_in(done.stderr)[-1]) == (3, "run-diverged")


def test_inspect_tells_a_live_run_from_one_that_lost_its_writer(spec, tmp_path, monkeypatch):
    said = []

    def die(self):
        said.append(cli("inspect", tmp_path / "run.h5").stdout)
        raise KeyboardInterrupt

    monkeypatch.setattr("mpi_minimax._run.session.Session._block", die)
    with pytest.raises(KeyboardInterrupt):
        solve(spec, tmp_path / "run.h5")
    assert "running" in said[0] and not codes_in(said[0])
    after = cli("inspect", tmp_path / "run.h5").stdout
    assert codes_in(after) == ["run-killed"] and "--resume" in after


def test_check_prints_a_spec_that_runs_the_same(spec, tmp_path):
    report = cli("check", spec).stdout
    for fact in (
        "spectral gap 0.333333",
        "rows per agent: 256 256",
        "Lemma 7: rho",
        "Eq. 154",
        "Memory",
        "Output",
    ):
        assert fact in report
    (tmp_path / "resolved.yaml").write_text(report)
    assert_same_run(solve(tmp_path / "resolved.yaml"), solve(spec))


def test_check_predicts_the_size_of_the_output(spec, tmp_path):
    report = cli("check", spec, "--set", "rounds=5000").stdout
    megabytes = float(report.split("Output: about ")[1].split(" MB")[0])
    written = solve(spec, tmp_path / "run.h5", {"rounds": 5000}).path.stat().st_size
    assert written == pytest.approx(megabytes * 1e6, rel=0.05)


@pytest.mark.parametrize("path", sorted(ROOT.glob("configs/*.yaml")), ids=lambda path: path.name)
def test_the_shipped_specs_run(path):
    if "a9a" in path.read_text():
        real_data("a9a")
    result = solve(path, overrides={"rounds": 20, "sweep": None})
    assert result.final["stationarity"] < result.metrics["stationarity"][0]


def imports_of(code, ranks=1):
    with TemporaryDirectory() as folder:  # the launcher can run two ranks' lines together
        names = "' '.join({name.split('.')[0] for name in sys.modules})"
        listing = f"pathlib.Path({folder!r}, str(os.getpid())).write_text({names})"
        script = f"import atexit, os, pathlib, sys; atexit.register(lambda: {listing}); {code}"
        words = ["timeout", "100", "mpiexec", "-n", str(ranks), sys.executable, "-c", script]
        subprocess.run(words, check=True, stdout=subprocess.DEVNULL)
        return [set(path.read_text().split()) for path in Path(folder).iterdir()]


def test_help_imports_nothing_slow():
    (modules,) = imports_of(
        "import sys, mpi_minimax.__main__ as m; sys.argv[1:] = ['-h']; m.main()"
    )
    assert "click" in modules and not modules & {"numpy", "mpi4py", "h5py"}


def test_only_rank_0_imports_the_libraries_for_setting_up(spec, tmp_path):
    arguments = ["run", str(spec), "-o", str(tmp_path / "run.h5")]
    code = f"import sys, mpi_minimax.__main__ as m; sys.argv[1:] = {arguments}; m.main()"
    other, root = sorted(imports_of(code, 2), key=len)
    assert "h5py" in root and not root & {"pandas", "sklearn", "matplotlib"}
    assert "numpy" in other and not other & {"h5py", "scipy", "networkx", "ruamel"}


@pytest.mark.parametrize(("chosen", "expected"), [({}, 1), ({"OMP_NUM_THREADS": "2"}, 2)])
def test_ranks_use_one_blas_thread_unless_told(tmp_path, chosen, expected):
    (tmp_path / "threads.py").write_text(
        "import threadpoolctl, mpi_minimax\n"
        "def make(agent):\n"
        "    most = max(pool['num_threads'] for pool in threadpoolctl.threadpool_info())\n"
        "    return mpi_minimax.LocalProblem(x0=most, y0=0, gradient=lambda x, y, _: (x, -y))\n"
    )
    (tmp_path / "s.yaml").write_text(
        "{rounds: 0, problem: {kind: custom, factory: 'threads.py:make'}, network: {agents: 1}}"
    )
    env = {key: value for key, value in os.environ.items() if not key.endswith("_THREADS")}
    assert command("run", "s.yaml", cwd=tmp_path, env=env | chosen).returncode == 0
    assert mpi_minimax.load(tmp_path / "s.h5").solution.x == min(expected, os.cpu_count())
