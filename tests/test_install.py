"""The package as users get it, run outside the checkout."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import manual
import pytest
from support import ROOT, assert_same_run, real_data

import mpi_minimax

pytestmark = [pytest.mark.install, pytest.mark.timeout(900)]

JOB = "mpi-minimax", "run", "dsgda-a9a.yaml", "--set", "rounds=300", "-o"


def call(*words, **options):
    subprocess.run(list(map(str, words)), check=True, **options)


def wheel():
    built = list(ROOT.glob("dist/*.whl"))
    if len(built) != 1:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("run `make test-install`")
    return built[0].as_uri()


def git_url():
    return ROOT.as_uri().replace("file://", "git+file://localhost")  # pip 23 insists on a host


@pytest.fixture(scope="module", params=[wheel, pytest.param(git_url, marks=pytest.mark.full)])
def fresh(request, tmp_path_factory):
    """A new environment, in which the main job ran without MPI before MPICH was added."""
    url, folder = request.param(), tmp_path_factory.mktemp("fresh")
    bin = folder / "venv/bin"
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    env |= {"MPI_MINIMAX_DATA": str(real_data("a9a").parent), "PATH": f"{bin}:{os.defpath}"}
    shutil.copy(ROOT / "configs/dsgda-a9a.yaml", folder)

    uv = Path(sys.executable).with_name("uv")  # which CI has, with the dependencies in its cache
    call(sys.executable, "-m", "venv", *["--without-pip"] * uv.exists(), folder / "venv")
    if uv.exists():
        install = uv, "pip", "install", "-q", "--python", bin / "python"
    else:
        install = bin / "pip", "--disable-pip-version-check", "install", "-q", "--no-compile"
    call(*install, f"mpi-minimax @ {url}")
    assert not (bin / "mpiexec").exists()
    hidden = {"MPI4PY_LIBMPI": str(folder / "absent")}  # any MPI that the system has
    call("timeout", 200, *JOB, "alone.h5", cwd=folder, env=env | hidden)
    call(*install, f"mpi-minimax[mpich] @ {url}")
    return folder, env


def test_the_main_job_gives_the_same_bits_without_mpi_and_with_mpich(fresh):
    folder, env = fresh
    call("timeout", 200, "mpirun", "-n", 2, *JOB, "ranks.h5", cwd=folder, env=env)
    alone, ranks = (mpi_minimax.load(folder / name) for name in ("alone.h5", "ranks.h5"))
    assert (alone.attributes["ranks"], ranks.attributes["ranks"]) == (1, 2)
    assert ranks.final["test_auc"] > 0.88
    assert_same_run(ranks, alone)


@pytest.mark.parametrize("page", manual.TUTORIALS, ids=lambda page: page.stem)
def test_a_tutorial_gives_what_it_shows(fresh, page, tmp_path):
    _, env = fresh
    outputs = list(manual.follow(page, tmp_path, env))
    assert len(outputs) == page.read_text().count("```text") > 0
    for block, printed in outputs:
        assert manual.agree(block["shown"], printed), f"renew {page.name}, as it prints\n{printed}"
    assert [picture for picture, made in manual.pictures(page, tmp_path) if not made] == []
