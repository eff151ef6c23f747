"""What `mpi-minimax slurm` prints. These need no SLURM."""

import re
import subprocess
from pathlib import Path

import pytest
from faults.fault_jobs import QUADRATIC, write_spec
from support import cli, codes_in

from mpi_minimax._cli.batch import BODY, DIRECTIVES

JOBS = Path(__file__).parents[2] / "jobs"


@pytest.fixture
def slurm(tmp_path, monkeypatch):
    monkeypatch.setattr("mpi_minimax._cli.batch.srun_plugin", lambda: "pmi2")
    monkeypatch.chdir(tmp_path)

    def invoke(*arguments, name="spec.yaml", **keys):
        write_spec(tmp_path / name, QUADRATIC | keys)
        return cli("slurm", name, *arguments)

    return invoke


def directives(script):
    return re.findall(r"^#SBATCH (.*)", script, re.MULTILINE)


@pytest.mark.parametrize("name", ["run.sbatch", "sweep.sbatch"])
def test_the_ready_scripts_match_the_generator(name):
    script = (JOBS / name).read_text()
    assert script.endswith(BODY)
    assert set(DIRECTIVES) < set(directives(script))


def test_a_run_gets_a_rank_for_each_agent(slurm, tmp_path):
    assert directives(slurm().stdout) == ["--job-name=spec", "--ntasks=4", *DIRECTIVES]
    (tmp_path / "graph.txt").write_text("0 1\n1 2\n")
    assert "--ntasks=3" in directives(slurm(network={"edges": "graph.txt"}).stdout)


def test_a_sweep_gets_a_capped_array(slurm):
    sweep = {"seed": [0, 1, 2], "network.agents": [2, 4]}
    assert {"--ntasks=1", "--array=0-5%16"} < set(directives(slurm(sweep=sweep).stdout))
    chosen = slurm("-n2", "--jobs=3", sweep=sweep).stdout
    assert {"--ntasks=2", "--array=0-5%3"} < set(directives(chosen))
    error = slurm("-n3", sweep=sweep).stderr
    assert codes_in(error) == ["option-value"] and "2 agents" in error


def test_names_reach_the_program_as_text(slurm, tmp_path):
    name = """it's "a" $(touch x) `id` 100%j \\ #*;"""
    script = slurm("--set", "rounds=9 # it's $5", name=f"{name}.yaml").stdout
    assert directives(script)[0] == "--job-name=it_s_a_touch_x_id_100_j_"
    show = script.removesuffix(BODY) + 'printf "%s\\n" "${arguments[@]}"'
    assert subprocess.check_output(["bash", "-c", show], text=True).splitlines() == [
        f"{tmp_path}/{name}.yaml",
        f"--output={tmp_path}/{name}.h5",
        "--set=rounds=9 # it's $5",
    ]


@pytest.mark.parametrize(
    ("arguments", "code", "named"),
    [
        (["-o", "a\n#SBATCH --ntasks=9"], "option-value", r"a\n#SBATCH"),
        (["-o", "a\udcff.h5"], "option-value", r"a\udcff.h5"),
        (["-o", "job.sbatch"], "option-value", "> job.sbatch"),
        (["-n", "5"], "option-value", "4 agents"),
        (["--jobs", "2"], "option-conflict", "--jobs"),
        (["--set", "rouds=2"], "key-unknown", "rounds"),
    ],
)
def test_bad_input_prints_no_script(slurm, arguments, code, named):
    done = slurm(*arguments)
    assert (done.returncode, done.stdout, codes_in(done.stderr)) == (2, "", [code])
    assert named in done.stderr


def test_without_an_mpi_library_only_one_rank_is_offered(slurm, monkeypatch):
    monkeypatch.setattr("mpi_minimax._cli.batch.srun_plugin", lambda: None)
    assert codes_in(slurm().stderr) == ["mpi-missing"]
    assert "\nmpi=${SLURM_MPI_TYPE:-none}\n" in slurm("-n1").stdout
