"""`predict` on a file in pieces: the answers of the whole, and never half an output."""

import io
import signal
import subprocess
import sys
from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from raw_tables import clinic, saved, trained
from sklearn.metrics import roc_auc_score
from studies import assert_refused, invoke, labelled_rows, write_libsvm
from support import codes_in

from mpi_minimax._data import new_rows
from mpi_minimax._io import plan_file

DAY_FIRST = {"date_format": "%d/%m/%Y"}
NEW = clinic(200, 1)
LATE = NEW.index > 150


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    return trained(folder, saved(clinic(400), folder / "old.csv", **DAY_FIRST))


@pytest.fixture
def cut_small(monkeypatch):
    monkeypatch.setattr("mpi_minimax._results.model._AT_ONCE", 16)
    monkeypatch.setattr("mpi_minimax._results.model._STEP", 4)
    return partial(monkeypatch.setattr, new_rows, "plan_file", partial(plan_file, size=1800))


def assert_pieces_give_the_whole(cut_small, *arguments):
    whole = invoke("predict", *arguments)
    cut_small()
    pieces = invoke("predict", *arguments)
    assert (pieces.stdout, pieces.stderr) == (whole.stdout, whole.stderr)
    return pieces


@pytest.mark.parametrize(
    ("rows", "codes"),
    [
        (NEW, []),
        (NEW.assign(ill=NEW.ill.where(LATE)), []),
        (NEW.assign(ill=NEW.ill.mask(LATE, 7)), ["scores-unjudged"]),
        (NEW.assign(pressure=NEW.pressure.mask(NEW.index % 40 == 9, -999)), ["rows-unlike"]),
        (NEW.assign(dose=NEW.dose.where(LATE), ward=NEW.ward.where(LATE)), ["rows-unlike"]),
        (NEW.assign(ward=np.where(LATE, "V", "W")), ["category-unseen"]),
        (NEW.assign(seen="01/02/2024"), ["date-order"]),
        (NEW.assign(seen=np.where(LATE, "02/25/2024", "01/02/2024")), []),
    ],
)
def test_scores_and_notes_do_not_depend_on_the_cuts(tmp_path, model, cut_small, rows, codes):
    path = saved(rows, tmp_path / ("new.csv" if codes else "new.csv.gz"), **DAY_FIRST)
    done = assert_pieces_give_the_whole(cut_small, model.path, path)
    assert codes_in(done.stderr) == ["label-column", *codes, "label-meaning"]


def test_sparse_rows_in_pieces(tmp_path, cut_small):
    rows, labels = labelled_rows(200)
    result = trained(tmp_path, str(write_libsvm(tmp_path / "old.svm", rows[:, :4], labels)))
    rows[:150, 4] = 0
    new = write_libsvm(tmp_path / "new.svm", rows, labels)
    done = assert_pieces_give_the_whole(cut_small, result.path, new)
    assert "features-dropped" in codes_in(done.stderr)


def test_parquet_and_python_get_the_same(tmp_path, model, cut_small):
    NEW.to_parquet(path := tmp_path / "new.parquet")
    expected = model.predict_table(NEW)
    cut_small()
    invoke("predict", model.path, path, "-o", tmp_path / "scores.parquet")
    for found in (pd.read_parquet(tmp_path / "scores.parquet"), model.predict_table(path)):
        assert found.to_dict("list") == expected.to_dict("list")
    assert_array_equal(model.predict(path), expected.score)


@pytest.mark.parametrize("order", ["patient", "pressure"])
@pytest.mark.parametrize("distinct", [1, 7, 200])
def test_the_auc_of_merged_runs_is_exact(tmp_path, model, cut_small, order, distinct):
    rows = NEW.iloc[np.arange(200) % distinct].assign(ill=NEW.ill.values).sort_values(order)
    cut_small()
    done = invoke("predict", model.path, saved(rows, tmp_path / "new.csv"))
    auc = roc_auc_score(rows.ill, pd.read_csv(io.StringIO(done.stdout)).score)
    assert done.stderr.splitlines()[-1].split()[1] == f"{auc:.6f}"


@pytest.mark.parametrize("name", ["scores.csv", "scores.parquet"])
def test_a_late_fault_leaves_the_output_as_it_was(tmp_path, model, cut_small, name):
    path = saved(
        NEW.assign(dose=NEW.dose.astype(object).mask(NEW.index == 190, "x")), tmp_path / "n.csv"
    )
    (output := tmp_path / name).write_text("old")
    cut_small()
    assert_refused(["predict", model.path, path, "-o", output], "cell-value", "line 192")
    assert output.read_text() == "old" and len(list(tmp_path.iterdir())) == 2
    assert invoke("predict", model.path, path, code=2).stdout == ""


# The signal comes when the scores are written, and not yet in place.
SIGNALLED = """
import signal, sys
from mpi_minimax.__main__ import main
from mpi_minimax._results.model import Quality
signal.signal(signal.SIGINT, signal.default_int_handler)
number = int(sys.argv.pop())
Quality.in_words = lambda _: signal.raise_signal(number)
main()
"""


@pytest.mark.parametrize(("number", "code"), [(signal.SIGINT, 1), (signal.SIGTERM, -15)])
def test_a_signal_leaves_the_output_as_it_was(tmp_path, model, number, code):
    (output := tmp_path / "scores.csv").write_text("old")
    arguments = (
        "predict",
        model.path,
        saved(NEW, tmp_path / "new.csv"),
        "-o",
        output,
        str(number.value),
    )
    done = subprocess.run([sys.executable, "-c", SIGNALLED, *arguments], capture_output=True)
    assert (done.returncode, output.read_text()) == (code, "old"), done.stderr
    assert sorted(path.name for path in tmp_path.iterdir()) == ["new.csv", "scores.csv"]
