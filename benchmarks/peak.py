"""Runs a spec given as JSON, and prints each rank's peak memory in bytes."""

import json
import resource
import sys

from mpi4py import MPI

import mpi_minimax

if __name__ == "__main__":
    mpi_minimax.run(json.loads(sys.argv[1]), sys.argv[2], force=True)
    peaks = MPI.COMM_WORLD.gather(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024)
    if peaks:
        print(json.dumps(peaks))
