"""What happens after the first rows, which are all that a table's shape is found from."""

import csv
import io

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support import refused

from mpi_minimax._io import read_raw

VALUES = np.random.default_rng(0).lognormal(0, 30, (6000, 3))
LINES = ("a,b,c,y", *(f"{a!r},{b!r},{c!r},{'xy'[a > 1]}" for a, b, c in VALUES.tolist()))
PROSE = "Seen twice.\nPaid $3,300,000 for rooms, beds, lamps, and chairs."


@pytest.fixture(params=[None, 1 << 16], ids=["one piece", "many"])
def read(request, tmp_path):
    def read(text):
        (path := tmp_path / "long.csv").write_bytes(text.encode())
        return read_raw(path, size=request.param)

    return read


def text_with(late):
    return "\n".join([*LINES[:5000], *late, *LINES[5000:]])


@pytest.mark.parametrize("late", [[], [",,,"], ["# 1,2,3,x"], ['# 5" nails', "  "]])
@pytest.mark.parametrize("marks", [",.\n", ";,\n", " .\n", (",", ".", "\r\n"), (" ", ".", " \r\n")])
def test_numbers_are_correctly_rounded(read, late, marks):
    table = read(text_with(late).translate(dict(zip(b",.\n", marks, strict=True))))
    assert_array_equal([column.numbers() for column in table.columns[:3]], VALUES.T)
    assert table.columns[3].text().tolist() == ["xy"[a > 1] for a in VALUES[:, 0].tolist()]


@pytest.mark.parametrize(
    ("late", "code", "named"),
    [
        ("1,2,3", "file-layout", "column 3"),
        ("1,2,3,x,5", "file-layout", "column 5"),
        ('1,2,3,"x', "file-layout", "quote"),
        ('1,2,3,"x\n4,NA,6,y"', "file-layout", "quote"),
        ("1,2\0\0.5,3,x", "file-encoding", "UTF-8"),
        ("1,1_0,3,x", "cell-value", "column 2 (b): '1_0'"),
        ("1,1e999,3,x", "cell-value", "column 2"),
        ('1,"2,5",3,x', "cell-ambiguous", "line 2 "),
    ],
)
def test_a_late_fault_is_named(read, late, code, named):
    with refused(code, "line 5001", named):
        read(text_with([late])).columns[1].numbers()


@pytest.mark.parametrize("gap", ["", "-", "NA", " n/a ", "#DIV/0!"])
def test_a_late_gap(read, gap):
    _, b, _, y = read(text_with([f"1,{gap},3,"])).columns
    assert_array_equal(b.numbers(), np.insert(VALUES[:, 1], 4999, np.nan))
    assert (b.text()[4999], np.flatnonzero(y.gaps()).tolist()) == (gap.strip(), [4999])


def test_a_late_mark_is_not_taken_for_decimal(read):
    with refused("cell-ambiguous", "line 202,"):
        read("a;b;y\n" + "1;2;0\n" * 200 + "1;1.234;0\n").columns[1].numbers()


@pytest.mark.halved
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("note", ["naïve", '5" nails, boxed', "\n" * 40 + "end", PROSE])
def test_text_comes_back_as_the_csv_module_wrote_it(read, ending, note):
    notes = [note if row % 7 == 3 and 1500 < row < 4500 else "none" for row in range(len(VALUES))]
    rows = [[a, own, b, "y"] for (a, b, _), own in zip(VALUES.tolist(), notes, strict=True)]
    csv.writer(text := io.StringIO(), lineterminator="\n").writerows([list("anby"), *rows])
    a, found, b, _ = read(text.getvalue().replace("\n", ending)).columns
    assert found.text().tolist() == [own.strip() for own in notes]
    assert_array_equal([a.numbers(), b.numbers()], VALUES.T[:2])


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_two_spaces_are_no_gap(read, ending):
    with refused("file-layout", "line 5001", "column 3"):
        read(text_with(["1,,3,x"]).replace(",", " ").replace("\n", ending))


def test_rows_that_get_shorter(read):
    found = read(text_with(["1,2,3,x"] * 100_000)).columns[1].numbers()
    assert_array_equal(found, np.insert(VALUES[:, 1], 4999, np.full(100_000, 2.0)))
