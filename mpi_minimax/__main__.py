"""`mpi-minimax` and `python -m mpi_minimax`."""

import gc
import os
import sys

from ._parallel.launch import THREAD_VARIABLES, user_chose_threads
from ._parallel.signals import catch_stop_signals


def main() -> None:
    # Both must come before the slow imports: USR1 kills a rank that has no handler yet, and BLAS
    # starts its threads as it loads.
    if sys.argv[1:2] in (["run"], ["sweep"], ["compare"], ["sites"]):
        catch_stop_signals()
    if not user_chose_threads():
        os.environ.update(dict.fromkeys(THREAD_VARIABLES, "1"))
    # Arrow's own allocator reserves all the address space that a `ulimit` leaves.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    if sys.argv[1:2] == ["run"]:
        gc.disable()  # imports make many objects and no garbage; the command turns it on again
    from ._cli import cli

    cli(prog_name="mpi-minimax")


if __name__ == "__main__":
    main()
