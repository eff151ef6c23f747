import os

from mpi_minimax._parallel.launch import THREAD_VARIABLES

# As the command line does. Idle BLAS threads spin, and would slow the tests that run side by side.
os.environ.update(dict.fromkeys(THREAD_VARIABLES, "1"))
