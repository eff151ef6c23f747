"""Small sweeps, and the command line in this process, for the tests of the analysis commands."""

import csv
import io
import json
import shutil
from functools import cache

import h5py
import numpy as np
from support import cli, codes_in

GAME = {"rounds": 40, "problem": {"kind": "quadratic"}, "network": {"agents": 4}}
# It is not linear, and so has no `auto` step.
RULE = """
import numpy as np
from mpi_minimax import Strategy


class Mine(Strategy):
    limit: float = 1.0

    def round(self, s, run):
        s.z = run.mix(z=s.z + run.step * np.clip(run.gradient(s.z), -self.limit, self.limit))
"""


def invoke(*arguments, code=0):
    done = cli(*arguments)
    assert done.returncode == code, done.stdout + done.stderr
    done.output = done.stdout + done.stderr
    return done


def refusal(*arguments):
    return invoke(*arguments, code=2).stderr


def assert_refused(arguments, code, *values):
    """The command exits with 2 for an error with that code, which names the values."""
    error = refusal(*arguments).rpartition("Error: ")[2]
    assert codes_in(error) == [code], error
    assert all(str(value) in error for value in values), error


def notes(done, code, *values):
    """The notes with that code that a command printed, and that name all the values."""
    lines = (line for line in done.stderr.splitlines() if codes_in(line) == [code])
    return [line for line in lines if all(str(value) in line for value in values)]


def write_spec(folder, spec):
    folder.mkdir(exist_ok=True)
    (folder / "spec.yaml").write_text(json.dumps(spec, ensure_ascii=False))
    return folder / "spec.yaml"


def swept(folder, base, sweep):
    """The folder of the sweep's results."""
    spec = write_spec(folder, base | {"sweep": sweep})
    invoke("sweep", spec, "-o", folder / "runs", "--jobs", 1)
    return folder / "runs"


def labelled_rows(count, seed=0):
    random = np.random.default_rng(seed)
    rows = random.normal(size=(count, 5)) * [1, 2, 0.5, 1, 1] / 4
    return rows, np.where(rows[:, 0] - rows[:, 1] + 0.3 * random.normal(size=count) > 0.3, 1, -1)


def write_libsvm(path, rows, labels):
    lines = (
        " ".join([str(label), *(f"{at}:{value!r}" for at, value in enumerate(row, start=1))])
        for row, label in zip(rows.tolist(), labels, strict=True)
    )
    path.write_text("\n".join(lines) + "\n")
    return path


def tuning_study(tmp_path_factory):
    """Two methods, three seeds, and steps that are too small, good and ruinous. Made once."""
    return _tuning_study(tmp_path_factory.getbasetemp() / "tuning-study")


@cache
def _tuning_study(folder):
    folder.mkdir()
    train = write_libsvm(folder / "train.svm", *labelled_rows(600))
    base = {
        "rounds": 100,
        "data": {"train": str(train), "validation": 0.2},
        "network": {"agents": 4},
        "output": {"iterates_every": 0, "metrics_every": 5},
    }
    sweep = {"algorithm.method": ["dsgda", "dama"], "algorithm.step": [0.002, 0.2, 50]}
    return swept(folder, base, sweep | {"seed": [0, 1, 2]})


def stored(path, name):
    with h5py.File(path) as file:
        return file[name][()]


def altered_copy(source, folder, pattern, change):
    """A copy of a sweep in which `change` has edited the files that match."""
    shutil.copytree(source, folder)
    for path in folder.glob(pattern):
        with h5py.File(path, "r+") as file:
            change(file)
    return folder


def csv_rows(*arguments):
    text = invoke("table", *arguments, "--format", "csv").stdout
    return list(csv.DictReader(io.StringIO(text)))
