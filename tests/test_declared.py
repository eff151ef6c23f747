"""Files are read as their format declares, and a size that a file only claims is refused."""

import datetime
import struct
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import polars
import pyarrow as pa
import pyreadstat
import pytest
import scipy.io
from numpy.testing import assert_allclose, assert_array_equal
from pyarrow import feather, parquet
from raw_tables import clinic, dense, fitted, loaded, saved, spec_of
from sklearn.feature_selection import RFE, SelectFromModel
from support import Notes, assert_same_run, refused, solve

from mpi_minimax import AUCClassifier
from mpi_minimax._io import format_of, read_frame, read_raw

DIALECTS = Path(__file__).parent / "fixtures" / "dialects" / "data"
RANDOM = np.random.default_rng(0)
PUMPS = pd.DataFrame(
    {
        "age": RANDOM.integers(20, 70, 40).astype(float),
        "load": np.append(0, RANDOM.normal(size=39).round(2)),
        "fault": np.arange(40) % 2,
    }
)
CSV = PUMPS.to_csv(index=False)
BODY = CSV.partition("\n")[2]


def assert_pumps(path, **keys):
    """All its rows and features arrive exactly. Returns the notes."""
    data, notes = loaded(str(path), 1, test=0, **keys)
    order = np.argsort(data.train.origins)
    assert_array_equal(dense(data.train)[order], PUMPS[["age", "load"]])
    assert_array_equal(data.train.labels[order], 2 * PUMPS.fault - 1)
    return notes


def written(path, text):
    path.write_text(text)
    return path


def columns(path, **options):
    return {column.name: column for column in read_raw(path, **options).columns}


def workbook(path, merged=(), **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
        for cells in merged:
            sheet.merge_cells(cells)
    book.save(path)
    return path


def rows_of(frame):
    return [list(frame.columns), *frame.to_numpy().tolist()]


def repacked(source, path, member, change):
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as new:
        for name in old.namelist():
            new.writestr(name, change(old.read(name)) if name == member else old.read(name))
    return path


def ods(path, rows):
    end = b"</table:table>"

    def extended(xml):
        return xml.replace(end, rows.encode() + end, 1)

    return repacked(DIALECTS / "plain.ods", path, "content.xml", extended)


# Typed files

WRITERS = {
    "t.feather": lambda frame, path: frame.to_feather(path),
    "t.dta": lambda frame, path: frame.to_stata(path, write_index=False),
    "t.xpt": lambda frame, path: pyreadstat.write_xport(frame, path, file_format_version=5),
    "t.sav": lambda frame, path: pyreadstat.write_sav(frame, path),
    "t.zsav": lambda frame, path: pyreadstat.write_sav(frame, path, compress=True),
}


@pytest.mark.parametrize("name", WRITERS)
def test_files_of_other_packages_are_read_exactly_or_called_damaged(tmp_path, name):
    WRITERS[name](PUMPS, path := tmp_path / name)
    assert_pumps(path, label="fault")
    whole = path.read_bytes()
    for content in (whole[: len(whole) // 2 + 1], whole[:90], CSV.encode()):
        path.write_bytes(content)
        with refused("file-damaged", name):
            read_raw(path)


def test_blank_text_does_not_cost_a_sas_file_its_last_row(tmp_path):
    frame = pd.DataFrame({"a": np.arange(8.0), "note": ["", "a text of 20 letters", *[""] * 6]})
    WRITERS["t.xpt"](frame.assign(y=1.0), tmp_path / "t.xpt")
    assert_array_equal(columns(tmp_path / "t.xpt")["a"].numbers(), frame.a)


@pytest.mark.parametrize("write", [pyreadstat.write_dta, pyreadstat.write_sav])
def test_value_labels_make_categories_only_if_every_value_has_one(tmp_path, write):
    path = tmp_path / f"t.{write.__name__[-3:]}"
    frame = pd.DataFrame({"ward": [1, 2, None, 2], "age": [30, 99, 41, 52]})
    labels = {"ward": {1: "icu", 2: "day"}, "age": {99: "refused"}}
    write(frame, path, variable_value_labels=labels)
    ward, age = columns(path).values()
    assert (ward.kind, list(ward.text())) == ("text", ["icu", "day", "", "day"])
    assert (age.kind, list(age.numbers())) == ("number", [30, 99, 41, 52])


@pytest.mark.parametrize("by_pandas", [True, False])
def test_parquet_keeps_categories_that_are_numbers(tmp_path, by_pandas):
    frame = PUMPS.assign(load=pd.Categorical(np.resize([30, 10, 20], 40)))
    table = pa.Table.from_pandas(frame)
    parquet.write_table(table if by_pandas else table.replace_schema_metadata(), tmp_path / "t.pq")
    found, expected = (loaded(rows, prepare=True)[0] for rows in (str(tmp_path / "t.pq"), frame))
    assert found.record["feature_names"] == ["age", "load=10", "load=20", "load=30"]
    assert_array_equal(dense(found.train), dense(expected.train))


def test_the_pinned_parquet_file_now_has_its_categories():
    assert columns(DIALECTS / "typed.parquet")["code"].kind == "text"


def test_a_named_range_index_is_the_id(tmp_path):
    frame = PUMPS.set_axis(pd.RangeIndex(500, 100, -10, name="pump"))
    frame.to_parquet(tmp_path / "t.pq")
    feather.write_feather(frame, tmp_path / "t.feather")
    for name in ("t.pq", "t.feather"):
        index = read_raw(tmp_path / name, size=200).index
        assert (index.name, list(index.text())) == ("pump", list(map(str, frame.index)))
        assert_pumps(tmp_path / name, id="pump")


def test_half_precision_has_text():
    (column,) = read_frame(pd.DataFrame({"a": np.float16([1, 0.5, np.nan])}), "rows").columns
    assert list(column.text()) == ["1", "0.5", ""]


def test_an_empty_matlab_struct_is_passed_over(tmp_path):
    scipy.io.savemat(tmp_path / "t.mat", {"o": {}, "X": PUMPS.values[:, :2], "y": PUMPS.fault})
    assert_pumps(tmp_path / "t.mat")


# ARFF


def arff(path, declaration, cells):
    header = f"@relation r\n@attribute a {declaration}\n@attribute y {{+,-}}\n@data\n"
    return written(path, header + "".join(f"{x},{'+-'[n % 2]}\n" for n, x in enumerate(cells)))


@pytest.mark.parametrize(
    ("format", "cell", "time"),
    [
        ('"yy-MM-dd"', "19-12-01", ""),
        ('"MM.dd.yyyy"', "12.01.2019", ""),
        ("yyyyMMdd", "20191201", ""),
        ("'yyyy-dd-MM'", "2019-01-12", ""),
        ('"yyyy-mm-dd"', "2019-12-01", ""),
        ("\"d MMM yyyy 'at' h:mm a\"", "'1 Dec 2019 at 3:04 PM'", "T15:04"),
        ("\"yyyy-MM-dd'T'HH:mm:ss.SSSZ\"", "2019-12-01T10:00:00.250+0200", "T08:00"),
    ],
)
def test_arff_dates_follow_their_format(tmp_path, format, cell, time):
    column = columns(arff(tmp_path / "t.arff", f"date {format}", [cell, "?"]))["a"]
    assert column.kind == "date"
    assert_array_equal(column.dates(), np.array([f"2019-12-01{time}", "NaT"], "datetime64[s]"))


@pytest.mark.parametrize(
    ("format", "cell", "code"),
    [
        ("MM.dd.yyyy", "31.12.2019", "cell-value"),
        ("yyyy-ww", "2019-50", "cell-value"),
        ("yy-MM-dd", "68-01-02", "cell-ambiguous"),
    ],
)
def test_arff_dates_that_cannot_be_trusted_are_refused(tmp_path, format, cell, code):
    column = columns(arff(tmp_path / "t.arff", f'date "{format}"', [cell]))["a"]
    with refused(code, "line 5, column 1"):
        column.dates()


def test_declared_values_are_no_gaps_in_training_or_in_new_rows(tmp_path):
    cells = np.resize(["NA", "EU", "NA", "-", "?"], 40)
    path = arff(tmp_path / "t.arff", "{'NA', EU, -}", cells)
    result = fitted(str(path), test=0)
    assert result.data["feature_names"] == ["a is missing", "a=-", "a=EU", "a=NA"]
    assert sum(result.data["rows"]) == 40
    new = saved(pd.DataFrame({"a": cells, "b": 1}), tmp_path / "new.csv")
    assert_array_equal(result.predict(new), result.predict(path))


def test_plus_and_minus_are_two_classes_in_any_table(tmp_path):
    table = PUMPS.assign(fault=np.where(PUMPS.fault, "+", "-"))
    assert_pumps(saved(table, tmp_path / "t.csv"), positive="+")


@pytest.mark.parametrize("row", ["2,yes, {%s}", "{0 2, 1 yes}, {%s}", "{0 2, 1 yes} {%s}"])
def test_arff_weights_other_than_one_are_refused(tmp_path, row):
    header = "@relation r\n@attribute a real\n@attribute y {no,yes}\n@data\n"
    assert len(read_raw(written(tmp_path / "t.arff", header + row % "1.0"))) == 1
    with refused("file-layout", "line 5", "weight '5'"):
        read_raw(written(tmp_path / "t.arff", header + row % 5))


@pytest.mark.parametrize("kind", ["real", "{1,2}"])
def test_a_misspelt_arff_attribute_is_refused(tmp_path, kind):
    text = f"@relation r\n@attributes a {kind}\n@attribute y real\n@data\n1,0\n2,1\n"
    with refused("file-damaged", "@attribute"):
        read_raw(written(tmp_path / "t.arff", text))


# Workbooks


def test_the_label_or_a_key_finds_the_sheet(tmp_path):
    log = [["hour", "flow"], *[[n, n / 2] for n in range(200)]]
    sheets = {"log": log, "pumps": rows_of(PUMPS), "2024": rows_of(PUMPS[:20])}
    path = workbook(tmp_path / "t.xlsx", **sheets)
    assert assert_pumps(path, label="Fault").naming("sheet-chosen", "'pumps'", "'log'")
    assert "sheet-chosen" not in assert_pumps(path, sheet=2).codes
    result = fitted(str(path), sheet=2024, test=0)
    assert sum(result.data["rows"]) == len(result.predict(path)) == 20
    assert len(result.predict(workbook(tmp_path / "new.xlsx", new=rows_of(PUMPS)))) == 40
    with refused("sheet-missing", "'pump'", "pumps", "data.sheet"):
        loaded(str(path), sheet="pump")


def test_durations_are_seconds(tmp_path):
    stays = [datetime.timedelta(hours=hours) for hours in (1.5, 30, 255)]
    path = workbook(tmp_path / "t.xlsx", s=[["stay", "y"], *[[stay, 1] for stay in stays]])
    assert list(columns(path)["stay"].numbers()) == [5400, 108_000, 918_000]
    cell = '<table:table-cell office:value-type="time" office:time-value="{}"/>'
    spans = "PT01H30M00S", "PT30H00M00.5S", "-PT01H00M00S"
    rows = "".join(f"<table:table-row>{cell.format(x) * 4}</table:table-row>" for x in spans)
    found = read_raw(ods(tmp_path / "t.ods", rows)).columns[0].numbers()
    assert list(found[-3:]) == [5400, 108_000.5, -3600]


def test_a_merged_value_fills_its_cells_but_a_title_does_not(tmp_path):
    rows = [["Survey"], ["ward", "a", "b", "y"], [], ["icu", 1, 2, 0], [None, 3, None, None], []]
    merged = "A1:D1", "A2:A3", "B2:B3", "A4:A6", "B5:C5", "D4:D5"
    found = columns(workbook(tmp_path / "t.xlsx", merged, s=[*rows, ["day", 5, 6, 1]]))
    assert {name: "".join(column.text()) for name, column in found.items()} == {
        "ward": "icuicuday",
        "a": "135",
        "b": "236",
        "y": "001",
    }


def test_a_stored_result_goes_on_reading_as_it_did(tmp_path, monkeypatch):
    rows = rows_of(PUMPS)
    path = workbook(tmp_path / "t.xlsx", ["A2:A21"], s=rows)
    gaps = PUMPS.assign(age=PUMPS.age.mask(PUMPS.index.isin(range(1, 20))))
    spec = spec_of(str(path), prepare=True)
    with monkeypatch.context() as patch:
        patch.setattr("mpi_minimax._run.resolve.READING", 2)
        whole = solve(spec, tmp_path / "whole.h5")
        solve(spec, tmp_path / "old.h5", {"rounds": 50})
    old, new = solve(spec, tmp_path / "old.h5", resume=True), solve(spec, tmp_path / "new.h5")
    assert_same_run(old, whole)
    assert_array_equal(old.predict(path), old.predict(gaps))
    assert_array_equal(new.predict(path), new.predict(gaps.ffill()))
    assert [x.attributes["format_version"] for x in (old, new)] == [1, 2]


# Sizes that a file claims


@pytest.mark.parametrize("cell", ["Z1048576", "XFD1048576"])
def test_a_stray_cell_is_refused_before_its_sheet_is_read(tmp_path, cell):
    book = openpyxl.load_workbook(workbook(tmp_path / "t.xlsx", s=rows_of(PUMPS), notes=[[1]]))
    book["notes"][cell] = 1
    book["s"][cell].number_format = "0.00"  # An empty cell with a style takes no room.
    book.save(path := tmp_path / "t.xlsx")
    with refused("limit-exceeded", "'notes'", "1,048,576"):
        read_raw(path)
    assert_pumps(path, sheet="s")


def test_a_stray_cell_in_other_kinds_of_workbook(tmp_path):
    gap = '<table:table-row table:number-rows-repeated="1000000"><table:table-cell/>'
    wide = '<table:table-row><table:table-cell table:number-columns-repeated="16000"/>'
    cell, end = (
        '<table:table-cell office:value-type="float" office:value="1"/>',
        "</table:table-row>",
    )
    assert len(read_raw(ods(tmp_path / "t.ods", gap + end + wide + end))) == 4
    with refused("limit-exceeded", "column 16,001"):
        read_raw(ods(tmp_path / "t.ods", gap + end + wide + cell + end))

    def stray(records):
        row = b"\x00\x11" + struct.pack("<I", 2**20 - 1) + bytes(13)
        number = b"\x05\x10" + struct.pack("<IId", 16383, 0, 1)
        return records.replace(b"\x92\x01\x00", row + number + b"\x92\x01\x00")

    member = "xl/worksheets/sheet1.bin"
    with refused("limit-exceeded", "row 1,048,576", "column 16,384"):
        read_raw(repacked(DIALECTS / "plain.xlsb", tmp_path / "t.xlsb", member, stray))


def test_rows_that_a_typed_file_only_claims_are_refused(tmp_path):
    PUMPS.to_stata(path := tmp_path / "t.dta", version=114)
    content = path.read_bytes()
    path.write_bytes(content[:6] + struct.pack("<I", 2**31 - 1) + content[10:])
    with refused("file-damaged"):
        read_raw(path)
    empty = pa.table({"a": pa.Array.from_buffers(pa.null(), 10**12, [None])})
    with pa.ipc.new_file(str(path := tmp_path / "t.feather"), empty.schema) as file:
        file.write_table(pa.Table.from_batches([empty.slice(0, 2**31 - 1).to_batches()[0]] * 500))
    with refused("memory-limit"):
        read_raw(path)


def test_agents_that_a_matrix_only_claims_are_refused(tmp_path):
    text = "%%MatrixMarket matrix coordinate real general\n30000000 30000000 1\n1 2 1\n"
    for key in ("edges", "matrix"):
        with refused("limit-exceeded", "30,000,000"):
            network(**{key: written(tmp_path / "t.mtx", text)})


# Text


@pytest.mark.parametrize(
    "text",
    [
        f"Pump survey,,\nsite:,north,2024\n{CSV}",
        f"2024,3,1\n{CSV}",
        f"X1,X2,Y\n{CSV}",
        f"outcome:,fault\nX1,X2,Y\n\n{CSV}",
    ],
)
def test_the_row_with_the_labels_name_is_the_header(tmp_path, text):
    line = text.split("\n").index("age,load,fault") + 1
    notes = assert_pumps(written(tmp_path / "t.csv", text), label="fault")
    assert notes.naming("header-inferred", f"line {line}")


def test_a_class_is_not_taken_for_the_labels_name(tmp_path):
    path = written(tmp_path / "t.csv", "1,2,ok\n3,4,fault\n5,6,ok\n7,8,ok\n")
    with refused("column-missing"):
        loaded(str(path), label="fault")


@pytest.mark.parametrize("delimiter", [", ", " ", "\t", ";"])
def test_a_data_file_is_a_table_unless_it_is_libsvm(tmp_path, delimiter):
    assert_pumps(written(tmp_path / "t.data", BODY.replace(",", delimiter)))
    for text in ("1 2:3\n", "# a, b\n1\n-1 # c\n", "1\tqid:3 1:2\n", "  +1 1:2\n", "1:2 3:4\n"):
        assert format_of(written(tmp_path / "t.data", text)) == "libsvm"


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [(["227,000", "950"], [227_000, 950]), (["1,227,000", "-1,200.5"], [1_227_000, -1200.5])],
)
def test_commas_group_thousands_where_the_table_has_decimal_points(tmp_path, cells, numbers):
    path = tmp_path / "t.csv"
    saved(pd.DataFrame({"load": [0.5, 1], "cells": cells, "y": 1}), path)
    assert list(columns(path)["cells"].numbers()) == numbers
    assert list(read_raw(path, size=1).columns[1].numbers()) == numbers


def test_commas_stay_in_doubt_where_nothing_or_something_else_shows_the_mark(tmp_path):
    for load, cells in (([5, 1], ["227,000", "9"]), ([0.5, 1], ["227,000", "9,5"])):
        saved(pd.DataFrame({"load": load, "cells": cells, "y": 1}), tmp_path / "t.csv")
        with refused("cell-ambiguous", "'227,000'"):
            columns(tmp_path / "t.csv")["cells"].numbers()
    path = workbook(tmp_path / "t.xlsx", s=[["load", "cells"], [0.5, "227,000"], [1, "1,000"]])
    with refused("cell-ambiguous"):  # A number's point there is none that the user typed.
        columns(path)["cells"].numbers()


@pytest.mark.parametrize(
    ("name", "repeats", "is_id"),
    [
        ("patientid", 1, True),
        ("USUBJID", 2, True),
        ("hhid", 1, True),
        ("triglycerid", 2, False),
        ("amountpaid", 1, False),
        ("lipid", 1, False),
    ],
)
def test_an_id_needs_no_underscore_but_a_word_is_no_id(name, repeats, is_id):
    table = pd.concat([PUMPS] * 2, ignore_index=True)
    table.insert(0, name, 1000 + 977 * (np.arange(80) // repeats))
    assert (name not in loaded(table, prepare=True)[0].record["feature_names"]) == is_id
    assert ("column-identifier" in loaded(table)[1].codes) == is_id


def test_many_classes_at_several_sites_are_first_sent_to_data_positive():
    sites = {"a": PUMPS.assign(fault=np.arange(40) % 5), "b": PUMPS.assign(fault=np.arange(40) % 4)}
    with refused("label-classes") as caught:
        loaded(sites, None)
    assert caught.value.remedy.index("data.positive") < caught.value.remedy.index("recode")


# Graphs


def network(**keys):
    keys = {key: str(path) for key, path in keys.items()}
    return solve({"rounds": 0, "problem": {"kind": "quadratic"}, "network": keys})


def links(result):
    return [(i, j) for i, j in result.network["edges"].tolist() if i < j]


@pytest.mark.parametrize(("between", "end"), [(" ", " {}"), (",", ""), ("\t", "\t2")])
def test_nodes_may_be_tuples(tmp_path, between, end):
    pairs = [((0, 0), (1, 0)), ((0, 0), (0, 1)), ((0, 1), (1, 1)), ((1, 0), (1, 1))]
    path = written(tmp_path / "t.edges", "".join(f"{a}{between}{b}{end}\n" for a, b in pairs))
    assert sorted(links(network(edges=path))) == [(0, 1), (0, 2), (1, 3), (2, 3)]


def test_nodes_that_differ_only_in_case_are_noted(tmp_path):
    path = written(tmp_path / "t.csv", "source,target\nlyon,Oslo\nOslo,Graz\nGraz,Lyon\n")
    with Notes() as notes:
        network(edges=path)
    assert notes.naming("node-doubtful", "'lyon'", "'Lyon'")


def test_nodes_that_differ_only_in_how_an_accent_is_coded_are_noted(tmp_path):
    path = tmp_path / "t.csv"
    path.write_text("source,target\nK\xf6ln,Oslo\nOslo,Graz\nGraz,Ko\u0308ln\n", "utf-8")
    with Notes() as notes:
        network(edges=path)
    assert notes.naming("node-doubtful", "K\xf6ln")


def test_matrix_market_may_hold_unsigned_integers(tmp_path):
    scipy.io.mmwrite(tmp_path / "t.mtx", np.uint32([[0, 1, 0], [1, 0, 1], [0, 1, 0]]))
    assert "unsigned-integer" in (tmp_path / "t.mtx").read_text()
    assert sorted(links(network(edges=tmp_path / "t.mtx"))) == [(0, 1), (1, 2)]


# scikit-learn


def test_a_polars_frame_is_read_as_one_of_pandas():
    X = clinic().assign(code=pd.Categorical(np.resize(["3", "1", "2"], 300)))
    y, frame = X.pop("ill"), polars.from_pandas(X)
    found, expected = (AUCClassifier(rounds=50).fit(rows, y) for rows in (frame, X))
    assert list(found.feature_names_in_) == list(X) and "code=2" in found.coefficients_
    assert_array_equal(found.decision_function(frame), expected.decision_function(X))


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("keys", [{"data.prepare": False}, {"data.prepare": True}])
@pytest.mark.parametrize("named", [True, False])
def test_a_dropped_column_has_no_importance(keys, named):
    X = pd.DataFrame({"a": PUMPS.load, "b": PUMPS.age, "c": PUMPS.age / 50})
    X = X if named else X.set_axis(range(3), axis=1)
    model = AUCClassifier(rounds=20, overrides=keys | {"data.drop": [2]})
    model.fit(X, PUMPS.fault, sites=np.arange(40) // 20)
    expected = abs(np.insert(model.coef_[0], 1, 0)) * X.std(ddof=0)
    assert_allclose(model.feature_importances_, expected)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_columns_importance_is_the_spread_of_its_part_in_the_log_odds():
    X = clinic()
    y, sites = X.pop("ill"), np.resize(["a", "b"], 300)
    X.insert(1, "site", sites)
    model = AUCClassifier(rounds=50).fit(X, y, sites="site")
    alike = X.iloc[[0] * 300].reset_index(drop=True)
    expected = [model.decision_function(alike.assign(**{name: X[name]})).std() for name in X]
    assert_allclose(model.feature_importances_, expected, atol=1e-9)


@pytest.mark.parametrize(
    ("selector", "keys"), [(RFE, {"n_features_to_select": 2}), (SelectFromModel, {})]
)
def test_features_are_selected_though_gaps_add_terms(selector, keys):
    X = np.random.default_rng(1).normal(size=(300, 4)) * [1, 100, 0.01, 1]
    y = X[:, 1] / 100 + X[:, 3] + np.random.default_rng(2).logistic(size=300) > 0
    X[:30, 0] = np.nan
    model = AUCClassifier(rounds=100)
    assert model.fit(X, y).coef_.shape == (1, 5)
    chosen = selector(model, importance_getter="feature_importances_", **keys).fit(X, y)
    assert list(chosen.get_support(indices=True)) == [1, 3]
