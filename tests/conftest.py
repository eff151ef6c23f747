import gc
import os
from collections import defaultdict
from itertools import count

from mpi_minimax._parallel.launch import THREAD_VARIABLES

# As the command line does. Idle BLAS threads spin, and would slow the tests that run side by side.
os.environ.update(dict.fromkeys(THREAD_VARIABLES, "1"))


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="also run the tests marked full")


def pytest_collection_modifyitems(config, items):
    places = defaultdict(count)

    def is_quick(item):
        if item.get_closest_marker("full"):
            return False
        # Unlike every other case, these take both values of each two-valued parameter.
        is_odd = next(places[item.function]).bit_count() % 2
        return not (is_odd and item.get_closest_marker("halved"))

    if not config.getoption("--full"):
        items[:] = filter(is_quick, items)


def pytest_collection_finish():
    gc.freeze()  # or every full collection would go through all that the tests import
