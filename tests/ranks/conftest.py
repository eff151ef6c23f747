from pathlib import Path

import pytest


@pytest.fixture
def comm():
    from mpi4py import MPI

    if MPI.COMM_WORLD.size != 4:
        pytest.fail("these tests need mpiexec -n 4")
    return MPI.COMM_WORLD


@pytest.fixture
def shared(comm, tmp_path):
    """One folder for all ranks."""
    yield Path(comm.bcast(str(tmp_path)))
    comm.Barrier()
