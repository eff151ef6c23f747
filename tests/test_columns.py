"""Tables as typed columns, from every format that holds one."""

import csv
import datetime
import gzip
import io
import sys
import time

import h5py
import numpy as np
import openpyxl
import pandas as pd
import pytest
import scipy.io
import scipy.sparse
from numpy.testing import assert_array_equal
from support import Notes, refused

import mpi_minimax
from mpi_minimax._io import read_frame, read_raw

NAMES = ["id", "dose", "ward", "seen", "ill"]
DAYS = ["2024-01-31", "2024-02-01", None, "2023-12-05"]
FRAME = pd.DataFrame(
    {
        "id": ["007", "010", "3", "12"],
        "dose": [0.1, None, -2.5, 1e-7],
        "ward": ["east, 2nd", "west", None, "west"],
        "seen": pd.to_datetime(DAYS),
        "ill": [True, False, False, True],
    }
)
ARFF = """% made up
@RELATION 'ward round'

@attribute id string
@attribute 'dose' NUMERIC
@attribute\tward\t{'east, 2nd', west}
@attribute seen date "yyyy-MM-dd"
@attribute ill integer
@data
007,0.1,'east, 2nd',2024-01-31,1
% a comment
010,?,west,2024-02-01,0
3,-2.5,?,?,0
12,1e-7,west,2023-12-05,1
"""
X, Y = np.array([[1.5, 0], [0, -2], [3, 4]]), np.array([1.0, 0, 1])


@pytest.fixture
def read(tmp_path):
    def read(content, name="d.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_raw(tmp_path / name, **options)

    return read


@pytest.fixture
def column(read):
    def column(cells):
        return read("n,x,y\n" + "".join(f'1,"{cell}",0\n' for cell in cells)).columns[1]

    return column


def saved(save, *arguments, **options):
    save(file := io.BytesIO(), *arguments, **options)
    return file.getvalue()


def workbook(**sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    return saved(book.save)


def names(table):
    return [column.name for column in table.columns]


def numbers(table):
    return np.column_stack([column.numbers() for column in table.columns])


def assert_is_the_frame(table):
    id, dose, ward, seen, ill = table.columns
    assert (names(table), len(table)) == (NAMES, 4)
    assert [x.kind for x in (dose, ward, seen, ill)] == ["number", "text", "date", "number"]
    assert id.text().tolist() == ["007", "010", "3", "12"]
    assert_array_equal(dose.numbers(), [0.1, np.nan, -2.5, 1e-7])
    levels, codes = ward.categories()
    assert (levels, codes.tolist()) == (["east, 2nd", "west"], [0, 1, -1, 1])
    assert_array_equal(seen.dates(), np.array(DAYS, "datetime64[s]"), strict=True)
    assert ill.numbers().tolist() == [1, 0, 0, 1]
    assert [x.gaps().sum() for x in table.columns] == [0, 1, 1, 1, 0]


@pytest.mark.parametrize(
    ("name", "content", "second_row"),
    [
        ("d.csv", lambda: FRAME.to_csv(index=False), "line 3, column 2"),
        ("d.csv", lambda: "Wards\n\n" + FRAME.to_csv(na_rep="NA"), "line 5, column 3"),
        ("d.csv", lambda: FRAME.to_csv(sep=";", decimal=",", date_format="%d.%m.%Y"), "line 3"),
        ("d.tsv", lambda: FRAME.to_csv(sep="\t", na_rep="?", date_format="%m/%d/%y"), "line 3"),
        ("d.csv.gz", lambda: gzip.compress(FRAME.to_csv(quoting=1).encode()), "line 3"),
        ("d.parquet", lambda: FRAME.to_parquet(), "row 2, column 2"),
        ("d.parquet", lambda: FRAME.set_axis([9, 4, 2, 7]).to_parquet(), "row 2, column 2"),
        ("d.xlsx", lambda: saved(FRAME.to_excel, startrow=2, startcol=1), "row 5, column 4"),
        ("d.arff", lambda: ARFF, "line 12, column 2"),
    ],
)
def test_every_format_gives_the_same_columns(read, name, content, second_row):
    table = read(content(), name)
    assert_is_the_frame(table)
    assert f"{name}, {second_row}" in str(table.columns[1].gap_error(1))


def test_a_frame_is_typed_as_a_file_is():
    assert_is_the_frame(read_frame(FRAME, "rows"))
    assert read_frame(FRAME.set_index("id"), "rows").index.text()[0] == "007"
    assert not read_frame(pd.DataFrame(X), "rows").named
    odd = {"code": pd.Categorical([3, 1, 3]), "mixed": [1, 2.5, "x"], "id": [1e15, None, 2]}
    code, mixed, id = read_frame(pd.DataFrame(odd), "rows").columns
    assert (code.kind, code.categories()[0]) == ("text", ["1", "3"])
    assert id.text().tolist() == ["1000000000000000", "", "2"]
    with refused("cell-value", "rows, row 3, column 2 (mixed)", "'x'"):
        mixed.numbers()


@pytest.mark.parametrize(
    ("cells", "kind", "code", "line", "cell"),
    [
        (["2", "3", "4", "5more"] * 5, "text", "cell-value", 5, "5more"),
        (["0", "fraud"], "text", "cell-value", 3, "fraud"),
        (["1.5", "2.5", "3.5", "oops"], "number", "cell-value", 5, "oops"),
        ([*range(30), *["<5"] * 9], "number", "cell-value", 32, "<5"),
        *(
            (["7", cell, cell], "number", "cell-value", 3, cell)
            for cell in ("$5", "1,200.5", "1.200,5", "1\xa0200", "(0.5)", "0.5-")
        ),
        (["5 mg", "10 mg", "10-19", "1.2.3"], "text", "cell-value", 2, "5 mg"),
        ([f"{n} kg" for n in range(30)], "number", "cell-value", 2, "0 kg"),
        ([f"P{n}" for n in range(30)], "text", "cell-value", 2, "P0"),
        (["1", "-inf"], "number", "cell-value", 3, "-inf"),
        (["1,234", "5"], "number", "cell-ambiguous", 2, "1,234"),
    ],
)
def test_words_among_numbers_are_faults_only_when_used(column, cells, kind, code, line, cell):
    found = column(cells)
    assert (found.kind, found.text().tolist()) == (kind, list(map(str, cells)))
    with refused(code, f"line {line}, column 2 (x)", repr(cell)):
        found.numbers()


@pytest.mark.parametrize(
    "cells",
    [
        ["2024-02-01", "2024-03-25T00:00:00"],
        ["2024-02-01 01:00+01:00", "2024/3/25"],
        ["01/02/2024", "25/03/2024"],
        ["2/1/2024 12:00 AM", "3/25/24"],
        ["01.02.24", "25.03.24"],
        ["1 Feb 2024", "March 25, 2024"],
        ["01-Feb-24", "25MAR2024"],
        ["2024-02-01", "25-03-2024"],
    ],
)
def test_dates_as_people_write_them(column, cells):
    assert column(cells).kind == "date"
    assert_array_equal(column(cells).dates(), np.array(["2024-02-01", "2024-03-25"], "M8[s]"))


@pytest.mark.parametrize(
    ("cells", "code", "row"),
    [
        (["01/01/2024", "01/02/2024"], "cell-ambiguous", 1),
        (["13/01/2024", "01/13/2024"], "cell-ambiguous", 1),
        (["25/04/98", "25/04/68"], "cell-ambiguous", 1),
        (["25 Apr 69", "25 Apr 2001"], "cell-ambiguous", 0),
        (["2024-01-01", "2024-02-30"], "cell-value", 1),
        (["2024-01-01", "2024-01-02", "soon"], "cell-value", 2),
    ],
)
def test_dates_are_not_guessed(column, cells, code, row):
    with refused(code, f"line {row + 2},", cells[row]):
        column(cells).dates()


@pytest.mark.parametrize("year", [2025, 2050, 2080])
def test_years_of_two_digits_do_not_follow_the_clock(column, monkeypatch, year):
    monkeypatch.setattr(time, "gmtime", lambda *_: time.struct_time((year, 1, 1, 0, 0, 0, 0, 1, 0)))
    found = column(["25/04/70", "25-Apr-75 10:30", "25/04/00", "25APR24"]).dates()
    expected = ["1970-04-25", "1975-04-25T10:30", "2000-04-25", "2024-04-25"]
    assert_array_equal(found, np.array(expected, "M8[s]"))


@pytest.mark.parametrize(
    ("text", "released"),
    [
        ("# u,v,y\n1.5,0,1\n0,-2,0\n3,4,1\n", ["", "", ""]),
        ("# made up\n# u v y\n1.5 0 1\n0 -2 0\n3 4 1\n", ["", "", ""]),
        ("'u' 'v' 'y'\n1.5 0 1\n0 -2 0\n3 4 1\n", ["'u'", "'v'", "'y'"]),
        ("rownames,u,v,y\n1,1.5,0,1\n2,0,-2,0\n3,3,4,1\n", ["rownames", "u", "v", "y"]),
        ("u\tv\ty\n1\t1.5\t0\t1\n2\t0\t-2\t0\n3\t3\t4\t1\n", ["u", "v", "y"]),
        ('"u" "v" "y"\n"Fiat 128" 1.5 0 1\n"b" 0 -2 0\n"c" 3 4 1\n', ["u", "v", "y"]),
    ],
)
def test_headers_of_numpy_and_r(read, text, released):
    table = read(text)
    assert names(table) == ["u", "v", "y"]
    assert_array_equal(numbers(table), np.column_stack([X, Y]))
    assert names(table.as_released()) == released


@pytest.mark.parametrize(
    ("text", "header", "first"),
    [
        ("cap,gill,class\nx,n,p\nx,b,e\n", ["cap", "gill", "class"], ["x", "n", "p"]),
        ("Fungi\ncap;gill\nx;n, b\nx;b, n\n", ["cap", "gill"], ["x", "n, b"]),
        ("x,n,p\nx,b,e\nf,b,p\n", ["", "", ""], ["x", "n", "p"]),
        ("red,?,?,yes\nblue,1,2,no\nred,3,4,no\n", [""] * 4, ["red", "?", "?", "yes"]),
        ("Ann,f,3,\nBo,m,4,1\nCy,m,5,0\n", [""] * 4, ["Ann", "f", "3", ""]),
        ("n,tags,y\n1,a|b,0\n2,b|c,1\n", ["n", "tags", "y"], ["1", "a|b", "0"]),
        ("n,y,note\n1,0,\n2,1,\n3,1,late\n", ["n", "y", "note"], ["1", "0", ""]),
        ('n,note,y\n1,"two\nlines",0\n2,5" nail,1\n', ["n", "note", "y"], ["1", "two\nlines", "0"]),
        ('n, note, y\n1, "a, b", 0\n2, c, 1\n', ["n", "note", "y"], ["1", "a, b", "0"]),
    ],
)
def test_text_and_gaps_do_not_hide_the_shape(read, text, header, first):
    table = read(text)
    assert (names(table), [column.text()[0] for column in table.columns]) == (header, first)


@pytest.mark.parametrize("second", ["u,v,fault", "kg,cm,", "-,-,-"])
def test_a_second_header_is_named(read, second):
    with refused("file-layout", "line 2"):
        read(f"X1,X2,Y\n{second}\n1.5,2,0\n3,4,1\n")


@pytest.mark.parametrize("rows", ["1,2.5,a\n2,3.5,b\n", "1 2.5 a\n2 3.5 b\n"])
@pytest.mark.parametrize("title", ["", '"A title of\ntwo lines"\n'])
@pytest.mark.parametrize("name", ["blood\npressure", "pulse\n"])
def test_a_name_may_have_several_lines(read, rows, title, name):
    table = read(title + rows[1].join(["n", f'"{name}"', "y\n"]) + rows)
    assert names(table) == ["n", name.strip(), "y"]
    assert table.columns[1].numbers().tolist() == [2.5, 3.5]


def test_a_comment_that_may_be_a_row_is_noted(read):
    with Notes() as notes:
        table = read("# a,b,c\nnote,x,y\n# of falls: 2,1,0\nnone,2,1\n# the end\nfew,3,0\n")
        read("# a,b,c\nnote,x,y\nnone,2,1\n# the end\nfew,3,0\n")
    assert (len(table), notes.codes) == (2, ["row-doubtful"])
    assert notes.naming("row-doubtful", "# of falls: 2,1,0")


def test_a_quoted_cell_holds_no_comment(read):
    notes = ['seen "twice"\n# of falls: 2', "a\n#\nb", "# of beds"]
    frame = pd.DataFrame({"note": notes, "x": [1, 2, 3], "y": [0, 1, 0]})
    with Notes() as told:
        table = read('# 5" nails\n' + frame.to_csv(index=False, quoting=csv.QUOTE_NONNUMERIC))
    assert (table.columns[0].text().tolist(), told.codes) == (notes, [])


def test_a_released_result_takes_no_comment_for_a_header(tmp_path):
    rows = np.column_stack([np.random.default_rng(0).normal(size=(20, 2)), np.arange(20) % 2])
    np.savetxt(bare := tmp_path / "bare.csv", rows, delimiter=",")
    np.savetxt(headed := tmp_path / "headed.csv", rows, delimiter=",", header="label,u,flag")
    spec = {"rounds": 5, "data": {"train": str(bare), "test": 0}, "network": {"agents": 2}}
    mpi_minimax.run(spec, output=(path := tmp_path / "r.h5"))
    with h5py.File(path, "r+") as root:
        del root["data/reading"]
    result = mpi_minimax.load(path)
    assert_array_equal(result.predict(headed), result.predict(bare))


def test_a_row_of_totals_is_no_sample(read):
    with refused("file-layout", "line 4, column 1", "Total"):
        read("name,x,y\nAnn,1,0\nBo,2,1\nTotal,3,1\n")
    assert len(read("cover,x,y\ntotal,1,0\npartial,2,1\ntotal,3,1\n")) == 3


@pytest.mark.parametrize(
    ("corner", "options"), [("", {}), ("name", {"label": "name"}), ("name", {"features": 2})]
)
def test_totals_that_the_release_read_get_a_note(read, corner, options):
    with Notes() as notes:
        table = read(f"{corner},x,y\nAnn,1,0\nBo,2,1\nTotal,3,1\n", **options)
    assert len(table) == 3
    assert notes.naming("row-doubtful", "line 4", "'Total'")


def test_the_largest_sheet_of_a_workbook_is_read(read):
    day = datetime.datetime(2024, 1, 31, 8, 30)
    rows = [["Survey"], [], ["n", "at", "y"], [1, day, "two\nlines"], [0.1 + 0.7, day, "b"]]
    with Notes() as notes:
        table = read(workbook(cover=[["Read me"]], rows=rows), "d.xlsx")
    assert table.columns[0].numbers().tolist() == [1, 0.1 + 0.7]
    assert table.columns[1].dates().tolist() == [day, day]
    assert table.columns[2].where(1).endswith("row 5, column 3 (y)")
    assert notes.naming("sheet-chosen", "'rows'", "'cover'")


def test_workbooks_name_their_extra(read, monkeypatch):
    monkeypatch.setitem(sys.modules, "python_calamine", None)
    with refused("extra-missing", "mpi-minimax[excel]"):
        read(b"", "d.xlsx")


def test_keel(read):
    table = read(
        "@relation r\n@attribute Y{1, 0}\n@attribute U real[-4, 5]\n@attribute V integer [0,9]\n"
        "@inputs U, V\n@outputs Y\n@data\n1, 1.5, <null>\n0, 0, 2\n",
        "d.dat",
    )
    assert (table.label, [x.kind for x in table.columns]) == ("Y", ["text", "number", "number"])
    assert_array_equal(numbers(table), [[1, 1.5, np.nan], [0, 0, 2]])
    assert read("1 1:2\n", "d.dat").lowest_index == 1


@pytest.mark.parametrize("label", ["y", 2, -2])
def test_sparse_arff_stays_sparse(read, label):
    header = "@relation r\n@attribute u real\n@attribute y {no,yes}\n@attribute v real\n@data\n"
    data = read(header + "{0 1.5, 1 yes}\n{2 -2}\n{0 3,1 yes,2 4}\n", "d.arff", label=label)
    assert_array_equal(data.rows.matrix().toarray(), X)
    assert (data.labels.tolist(), data.names) == (["yes", "no", "yes"], ("u", "v"))


@pytest.mark.parametrize(
    ("name", "content", "code", "named"),
    [
        ("d.arff", ARFF + "1,50%,d\n", "file-damaged", "line 15"),
        ("d.arff", ARFF.partition("007")[0], "file-empty", "d.arff"),
        ("d.arff", "a,b\n1,2\n", "file-format", "@data"),
        ("d.parquet", "a,b\n1,2\n", "file-damaged", "Parquet"),
        ("d.xlsx", "a,b\n1,2\n", "file-damaged", "workbook"),
        ("d.mat", "a,b\n1,2\n" * 20, "file-damaged", "MATLAB"),
        ("d.mat", "", "file-damaged", "MATLAB"),
    ],
)
def test_damaged_files(read, name, content, code, named):
    with refused(code, named):
        read(content, name)


def matlab_in_hdf5(file, variables):
    """As `save -v7.3` lays it out."""
    with h5py.File(file, "w", userblock_size=512) as root:
        for name, value in variables.items():
            if scipy.sparse.issparse(value):
                group = root.create_group(name)
                group.attrs["MATLAB_sparse"] = value.shape[0]
                group.update(data=value.data, ir=value.indices, jc=value.indptr)
            else:
                root[name] = np.atleast_2d(value).T
    file.seek(0)
    file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")


@pytest.mark.parametrize("save", [scipy.io.savemat, matlab_in_hdf5])
@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csc_array])
def test_matlab(read, save, form):
    data = read(saved(save, {"fea": form(X), "gnd": Y, "other": 2 * X}), "d.mat")
    assert_array_equal(data.rows.matrix().toarray(), X)
    assert_array_equal(data.labels, Y, strict=True)


def test_matlab_structs_text_and_gaps(read):
    labels = np.array(["yes", "no", "yes"], dtype=object)
    content = saved(scipy.io.savemat, {"data": {"X": np.where(X, X, np.nan), "y": labels}})
    data = read(content, "d.mat", gaps=True)
    assert (data.labels.tolist(), np.isnan(data.rows.values).sum()) == (labels.tolist(), 2)
    with refused("cell-missing", "data/X[0, 1]"):
        read(content, "d.mat")
