"""Running the product from tests, and small data to run it on."""

import logging
import os
import re
import subprocess
import sys
from contextlib import contextmanager
from itertools import cycle, product
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import mpi_minimax
from mpi_minimax._cli import cli as program
from mpi_minimax._methods.algorithm import STRATEGIES
from mpi_minimax._methods.estimators import ESTIMATORS
from mpi_minimax._run.check import check
from mpi_minimax._run.resolve import resolve
from mpi_minimax._run.session import run_in_memory, run_to_file
from mpi_minimax._run.spec import Spec, read_document

ROOT = Path(__file__).parents[1]
# Every estimator and every strategy at least once. The rest of the matrix needs --full.
COVERING = list(zip(cycle(ESTIMATORS), STRATEGIES))
PAIRINGS = [
    pytest.param(*pair, marks=() if pair in COVERING else pytest.mark.full)
    for pair in product(ESTIMATORS, STRATEGIES)
]


def first_only(values, count=1):
    """Parameters of which the others need --full."""
    return [
        pytest.param(v, marks=pytest.mark.full if i >= count else ()) for i, v in enumerate(values)
    ]


QUIET = {"iterates_every": 0, "metrics_every": 0}


def real_data(name):
    """The path of a real data set. CI must have it; elsewhere the test is skipped."""
    path = Path(os.environ.get("MPI_MINIMAX_DATA", "-"), name).absolute()
    if not path.exists():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"MPI_MINIMAX_DATA has no {name}")
    return path


def parse(document, **overrides):
    return Spec.parse(read_document(document, overrides))


def plan_of(document, **overrides):
    """The resolved spec, as `check` makes it."""
    return check(parse(document, **overrides))


def solve(document, path=None, overrides=None, **options):
    """In this process, without MPI. With no path, in memory."""
    spec = parse(document, **overrides or {})
    if path is None:
        return run_in_memory(resolve(spec))
    run_to_file(spec, path, **options)
    return mpi_minimax.load(path)


def command(*arguments, ranks=None, cwd=None, env=None):
    launcher = ["mpiexec", "-n", ranks] if ranks else []
    words = ["timeout", "-k", 5, 200, *launcher, sys.executable, "-m", "mpi_minimax", *arguments]
    return subprocess.run(list(map(str, words)), capture_output=True, text=True, cwd=cwd, env=env)


def cli(*arguments):
    """The command in this process, with a `returncode`, `stdout` and `stderr` as `command` has."""
    done = CliRunner().invoke(program, list(map(str, arguments)), catch_exceptions=False)
    return subprocess.CompletedProcess(arguments, done.exit_code, done.stdout, done.stderr)


def codes_in(output):
    """Of the notes and errors that a command printed, in order."""
    return re.findall(r"(?m) \[([a-z][a-z0-9-]+)\]$", output)


@contextmanager
def refused(code, *values, kind=mpi_minimax.InputError):
    """The block fails with that code, and the message names the values: a file, a line, a key."""
    with pytest.raises(kind) as caught:
        yield caught
    assert caught.value.code == code, caught.value
    for value in values:
        assert str(value) in str(caught.value)


class Notes(logging.Handler):
    """`with Notes() as notes:` listens as a user's handler would."""

    def __enter__(self):
        self.records = []
        logging.getLogger("mpi_minimax").addHandler(self)
        return self

    def __exit__(self, *failure):
        logging.getLogger("mpi_minimax").removeHandler(self)

    def emit(self, record):
        self.records.append(record)

    @property
    def codes(self):
        return [record.code for record in self.records]

    @property
    def warnings(self):
        """The codes of those that cast doubt on the answer."""
        return [record.code for record in self.records if record.levelno >= logging.WARNING]

    def naming(self, code, *values):
        """The texts of the notes with that code that name all the values."""
        texts = (record.getMessage() for record in self.records if record.code == code)
        return [text for text in texts if all(str(value) in text for value in values)]


def iterates(result):
    return np.concatenate([result.x[:], result.y[:]], axis=2)


def mixing_matrix(result):
    matrix = np.zeros([result.spec["network"]["agents"]] * 2)
    matrix[tuple(result.network["edges"].T)] = result.network["weights"]
    return matrix


def assert_same_run(first, second):
    np.testing.assert_array_equal(first.iterate_rounds, second.iterate_rounds)
    assert iterates(first).tobytes() == iterates(second).tobytes()
    assert first.metrics.drop(columns="seconds").equals(second.metrics.drop(columns="seconds"))
    assert first.solution.x.tobytes() == second.solution.x.tobytes()
    assert first.spec["algorithm"] == second.spec["algorithm"]


def write_rows(path, rows=157, features=6, seed=0):
    """A LIBSVM file of sparse, imbalanced rows. Returns them as they were written."""
    random = np.random.default_rng(seed)
    labels = np.where(random.random(rows) < 0.3, 1.0, -1.0)
    dense = random.normal(0.4 * labels[:, None], 1, (rows, features)).round(3)
    dense *= random.random(dense.shape) < 0.7
    dense[0, -1] = 1
    lines = (
        " ".join([f"{label:g}", *(f"{at + 1}:{row[at]:.16g}" for at in np.flatnonzero(row))])
        for label, row in zip(labels, dense, strict=True)
    )
    Path(path).write_text("".join(f"{line}\n" for line in lines))  # scikit-learn is slow to import
    return dense, labels
