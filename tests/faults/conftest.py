import shutil

import pytest

import mpi_minimax
from faults.fault_jobs import MPIEXEC, ON_OPEN_MPI, QUADRATIC, game, write_spec


@pytest.fixture(scope="session")
def quadratic_spec(tmp_path_factory):
    return write_spec(tmp_path_factory.mktemp("quadratic") / "spec.yaml", QUADRATIC)


@pytest.fixture(scope="session")
def unbroken_quadratic(quadratic_spec):
    return mpi_minimax.run(quadratic_spec, quadratic_spec.with_suffix(".h5"))


@pytest.fixture(scope="session")
def game_spec(tmp_path_factory):
    return write_spec(tmp_path_factory.mktemp("game") / "spec.yaml", game())


@pytest.fixture(scope="session")
def unbroken_game(game_spec):
    return mpi_minimax.run(game_spec, game_spec.with_suffix(".h5"))


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.h5"


@pytest.fixture
def brake(tmp_path, monkeypatch):
    """The game crawls until this file is removed."""
    path = tmp_path / "brake"
    path.touch()
    monkeypatch.setenv("BRAKE", str(path))
    monkeypatch.setenv("BRAKE_SECONDS", "0.02")  # a gradient, so over half a minute in all
    return path


@pytest.fixture
def mpiexec_under_test(tmp_path):
    """A fault for `run -n`, which would take the mpiexec beside Python's scripts."""
    (tmp_path / "mpiexec").symlink_to(shutil.which(MPIEXEC))
    return {"scripts": str(tmp_path)} if ON_OPEN_MPI else None
