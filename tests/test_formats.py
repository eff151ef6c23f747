import bz2
import gzip
import hashlib
import io
import subprocess
import sys
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from support import real_data, refused, solve

import mpi_minimax
from mpi_minimax._io import Dataset, Table, format_of, read_raw
from mpi_minimax._io.rows import Rows
from mpi_minimax._kernels.tokens import BadToken, tokenize

X = np.array([[31, 1200.5, -0.25], [45, 0, 0.5], [27, 830.75, 1.125]])
Y = np.array([1.0, 0.0, 1.0])
NAMES = ("age", "income", "score")
HEADER = "age,income,score,label\n"
BODY = "31,1200.5,-0.25,1\n45,0,0.5,0\n27,830.75,1.125,1\n"
CSV = HEADER + BODY
SVM = "+1 1:0.5 3:2\n-1\n+1 2:-1e-3\n"


def read_dataset(path, **options):
    """A table's last column is the label. No cell may be a gap."""
    raw = read_raw(path, **options)
    if not isinstance(raw, Table):
        return raw
    *features, label = raw.columns
    rows = Rows.from_columns([column.numbers() for column in features])
    for column in raw.columns:
        if column.gaps().any():
            raise column.gap_error(column.gaps().argmax())
    labels = label.numbers() if label.kind == "number" else label.text()
    return Dataset(rows, labels, tuple(x.name for x in features) if raw.named else None, None)


def train(path, **keys):
    """The result of a run of no rounds on the file, and the agent that holds its rows."""
    agents = []

    def factory(agent):
        agents.append(agent)
        return mpi_minimax.LocalProblem(x0=[0.0], y0=[0.0], gradient=lambda x, y, _: (x, -y))

    spec = {
        "rounds": 0,
        "problem": {"kind": "custom", "factory": factory},
        "data": {"train": str(path), "test": 0, "prepare": False} | keys,
        "algorithm": {"estimator": "sgd", "strategy": "atc-gt", "step_x": 0.1, "step_y": 0.1},
        "network": {"agents": 1},
    }
    return mpi_minimax.run(spec, path.with_name("run.h5")), agents[0]


@pytest.fixture
def read(tmp_path):
    def read(name, content, **options):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_dataset(path, **options)

    return read


def dense(dataset):
    return dataset.rows.matrix().toarray()


def each_line(text, form):
    return "".join(form.format(n=n, line=line) + "\n" for n, line in enumerate(text.splitlines()))


def npz(**arrays):
    np.savez(file := io.BytesIO(), **arrays)
    return file.getvalue()


def hdf5(**arrays):
    with h5py.File(file := io.BytesIO(), "w") as root:
        for name, array in arrays.items():
            root[name] = array
    return file.getvalue()


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("a9a.t", "libsvm"),
        ("a.CSV.gz", "csv"),
        ("a.tsv.BZ2", "tsv"),
        ("a.h5", "hdf5"),
        ("a.gz", "libsvm"),
    ],
)
def test_format_follows_the_extension(name, expected):
    assert format_of(Path(name)) == expected


@pytest.mark.parametrize(
    "text",
    [
        SVM,
        SVM.rstrip(),
        "\ufeff" + SVM.replace("\n", "\r\n"),
        SVM.replace("\n", "\r"),
        SVM.replace(" ", "\t").replace("\n", " \n\n"),
        "# café: 1\n1.0 qid:3 1:.5 3:2. # 9:9\n-1 qid:3\n1 2:-0.001#x\n",
        "1 3:2 2:0 1:0.5\n-1 1:0\n1 2:-1E-3 3:-0.0\n",
    ],
)
def test_libsvm_spellings(read, text):
    data = read("d", text)
    assert data.rows.starts.tolist() == [0, 2, 2, 3]
    assert data.rows.columns.tolist() == [1, 3, 2]
    assert data.rows.values.tolist() == [0.5, 2, -0.001]
    assert data.labels.tolist() == [1, -1, 1]
    assert (data.rows.width, data.lowest_index, data.names) == (4, 1, None)


@pytest.mark.parametrize(("text", "lowest", "width"), [("1 0:0 2:1 5:0", 0, 6), ("1\n-1", 1, 0)])
def test_explicit_zeros_count_as_indices(read, text, lowest, width):
    data = read("d", text)
    assert (data.lowest_index, data.rows.width) == (lowest, width)


def test_libsvm_numbers_are_correctly_rounded():
    random = np.random.default_rng(0)
    doubles = random.integers(0, 2**64, 3000, np.uint64).view(float)
    numerals = [*map(repr, doubles[np.isfinite(doubles)].tolist()), "5e-324", "9007199254740993"]
    for whole, places in random.integers((1, 0), (11, 13), (3000, 2)):
        digits = "".join(map(str, random.integers(10, size=whole + places)))
        power = f"e{random.integers(-99, 99)}" * random.integers(2)
        numerals.append(f"{random.choice(['', '+', '-'])}{digits[:whole]}.{digits[whole:]}{power}")
    text = "".join(f"1 1:{numeral}\n" for numeral in numerals)
    assert tokenize(text.encode())[4].tolist() == list(map(float, numerals))


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.text("0123456789.+-eE_xn\0", max_size=20))
def test_libsvm_takes_only_what_is_a_number(text):
    try:
        value = tokenize(f"1 1:{text}".encode())[4][0]
    except BadToken as error:
        assert error.args[::2] == (1, "value")
    else:
        assert value == float(text)


@pytest.mark.parametrize(
    ("text", "code", "values"),
    [
        ("1 1:1\r\n\r\n1 2:1 1:1 2:0", "file-layout", ["line 3", "index 2"]),
        ("1 1:1\n1 1:nan", "cell-value", ["line 2", "'1:nan'"]),
        ("1 1:1e999", "cell-value", ["1e999"]),
        ("1 1:0,5", "cell-value", ["0,5"]),
        ("1 1:", "cell-value", ["'1:'"]),
        ("inf 1:1", "file-format", ["line 1", "'inf'"]),
        ("1 1:1 7", "file-format", ["'7'"]),
        ("1 -1:1", "file-format", ["'-1:1'"]),
        ("1 1:2:3", "file-format", ["'1:2:3'"]),
        ("1 2147483647:1", "limit-exceeded", ["2,147,483,646"]),
        ("1 99999999999999999999999:1", "limit-exceeded", []),
        ("1 1:1\n2:1", "cell-missing", ["line 2"]),
        ("# nothing\n", "file-empty", []),
        (CSV, "file-format", ["line 1"]),
        (BODY.replace(",", "\t"), "file-format", ["'1200.5'"]),
    ],
)
def test_libsvm_refusals(read, text, code, values):
    with refused(code, *values):
        read("d", text)


def test_libsvm_labels_are_optional_for_a_model(read):
    data = read("d", "1:2\n2:3\n\n", features=2)
    assert data.labels is None
    assert dense(data).tolist() == [[0, 2, 0], [0, 0, 3]]
    assert read("d", SVM, features=3).labels.tolist() == [1, -1, 1]
    with refused("file-layout", "line 2"):
        read("d", "1:2\n\n2:3\n", features=2)


@pytest.mark.parametrize(
    "name",
    [
        "a9a.t",
        "heart_scale",
        *(pytest.param(name, marks=pytest.mark.full) for name in ("a9a", "w8a", "ijcnn1.bz2")),
    ],
)
def test_real_libsvm_files_match_scikit_learn(name):
    from sklearn.datasets import load_svmlight_file

    matrix, labels = load_svmlight_file(str(real_data(name)), zero_based=True)
    matrix.eliminate_zeros()
    data = read_dataset(real_data(name))
    assert_array_equal(data.rows.starts, matrix.indptr)
    assert_array_equal(data.rows.columns, matrix.indices)
    assert_array_equal(data.rows.values, matrix.data)
    assert_array_equal(data.labels, labels)
    assert data.rows.width == matrix.shape[1]


def test_libsvm_imports_no_heavy_library(tmp_path):
    (tmp_path / "d").write_text(SVM)
    script = (
        "import pathlib, sys; from mpi_minimax import _io; from mpi_minimax._data import known;"
        "_io.read_raw(pathlib.Path(sys.argv[1]));"
        "print({'pandas', 'scipy', 'h5py', 'pyarrow', 'sklearn', 'pooch'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script, tmp_path / "d"]) == b"set()\n"


@pytest.mark.parametrize(("suffix", "pack"), [(".gz", gzip.compress), (".bz2", bz2.compress)])
@pytest.mark.parametrize(("name", "text"), [("d.svm", SVM), ("d.csv", CSV)])
def test_compressed_text(read, tmp_path, suffix, pack, name, text):
    packed = pack(text.encode())
    data = read(name + suffix, packed)
    assert_array_equal(dense(data), dense(read(name, text)))
    result, _ = train(tmp_path / (name + suffix))
    assert hashlib.sha256(packed).hexdigest() in str(result.data)
    with refused("file-damaged", suffix):
        read(name + suffix, packed[:-5])


@pytest.mark.parametrize("name", ["d.svm", "d.csv", "d.npz", "d.h5", "d.gz"])
def test_what_is_not_a_data_file(read, tmp_path, name):
    with refused("file-missing", name):
        read_dataset(tmp_path / name)
    for junk in (b"", bytes(range(256)), b"PK\x03\x04junk"):
        with pytest.raises(mpi_minimax.InputError, match=name):
            read(name, junk)
    (tmp_path / f"folder{name}").mkdir()
    with refused("file-unreadable", name):
        read_dataset(tmp_path / f"folder{name}")


@pytest.mark.parametrize(
    ("name", "content", "code", "place"),
    [
        ("d.svm", SVM.encode("utf-16"), "file-encoding", "line 1"),
        ("d.csv", CSV.encode("utf-16-le"), "file-encoding", "line 1"),
        ("d.csv", "a,b\n1,café\n".encode("cp1252"), "file-encoding", "line 2"),
        ("d.csv", "a,b\r1,café\r".encode("mac-roman"), "file-encoding", "line 2"),
        ("d.csv", b"PK\x03\x04", "file-format", "d.csv"),
    ],
)
def test_other_encodings_are_named(read, name, content, code, place):
    with refused(code, place):
        read(name, content)


@pytest.mark.parametrize("header", [HEADER, ""], ids=["header", "no header"])
@pytest.mark.parametrize(
    "save",
    [
        lambda text: text,
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace(",", "\t"),
        lambda text: text.replace(",", ";"),
        lambda text: text.replace(",", "  "),
        lambda text: text.replace(",", " , "),
        lambda text: text.replace(",", ", "),
        lambda text: text.replace(",", ";").replace(".", ","),
        lambda text: text.replace(",", "\t").replace(".", ","),
        lambda text: each_line(text.replace(",", '","').replace(".", ","), '"{line}"'),
        lambda text: text.replace("-", "−"),
        lambda text: "Survey of 2024\n\n" + text,
        lambda text: "Survey,,,\n,,,\n" + text + ",,,\n",
        lambda text: "sep=;\n" + text.replace(",", ";"),
        lambda text: text.replace("\n", "\n# a comment, of sorts\n\n"),
        lambda text: each_line(text, "{line},,"),
        lambda text: each_line(text, ",{line}"),
    ],
)
def test_tables_as_people_save_them(read, header, save):
    data = read("d.csv", save(header + BODY))
    assert_array_equal(dense(data), X)
    assert_array_equal(data.labels, Y, strict=True)
    assert (data.names, data.lowest_index) == (NAMES if header else None, None)


@pytest.mark.parametrize(
    "header", ["," + HEADER, "Unnamed: 0," + HEADER, ",0,1,2,3\n", ",0,1,2,label\n"]
)
def test_a_pandas_index_is_no_feature(read, header):
    assert_array_equal(dense(read("d.csv", header + each_line(BODY, "{n},{line}"))), X)


@pytest.mark.parametrize("header", ["0,1,2,label\n", "age,2024,score,label\n"])
def test_a_header_may_hold_numbers_if_it_is_plainly_one(read, header):
    assert_array_equal(dense(read("d.csv", header + BODY)), X)


@pytest.mark.parametrize("header", ["a,b,class\n", ""])
def test_text_labels(read, header):
    data = read("d.csv", header + '1,2,"spam, canned"\n3,4, None\n5,6,"spam, canned"\n')
    assert data.labels.tolist() == ["spam, canned", "None", "spam, canned"]
    assert dense(data).tolist() == [[1, 2], [3, 4], [5, 6]]


@pytest.mark.parametrize("label", ["income", "Income", 2, -3])
def test_label_column_by_name_or_number(tmp_path, label):
    (path := tmp_path / "d.csv").write_text(CSV)
    result, agent = train(path, label=label)
    assert_array_equal(agent.labels, X[:, 1])
    assert list(result.data["feature_names"]) == ["age", "score", "label"]


def test_table_numbers_are_correctly_rounded(read):
    values = np.random.default_rng(0).lognormal(0, 30, (200, 3))
    text = "\n".join(",".join(map(repr, row)) for row in values.tolist())
    assert_array_equal(dense(read("d.csv", text)), values[:, :2])


@pytest.mark.parametrize(
    ("text", "code", "values"),
    [
        (CSV.replace("1200.5", ""), "cell-missing", ["line 2, column 2 (income)"]),
        (BODY.replace("31", "NaN"), "cell-missing", ["line 1, column 1", "'NaN'"]),
        (BODY.replace("45", "#N/A"), "cell-missing", ["line 2, column 1", "'#N/A'"]),
        (BODY.replace("45", "1e999"), "cell-value", ["line 2, column 1"]),
        (BODY.replace("31", "old"), "cell-value", ["line 1, column 1", "'old'"]),
        (BODY.replace("45", "4_5"), "cell-value", ["'4_5'"]),
        ("NA,NA,NA,NA\n" + BODY, "cell-missing", ["line 1, column 1"]),
        ("5,6,yes\n3,4,\n5,6,no\n7,8,no", "cell-missing", ["line 2, column 3"]),
        (CSV + "1,2,3,x\n", "cell-value", ["line 5, column 4"]),
        (CSV + "1,2,3\n", "file-layout", ["line 5", "column 3"]),
        (CSV + "1,2,3,4,5\n", "file-layout", ["line 5", "column 5"]),
        ("yes,1\nno,3,4,5\nno,6,7,8\n", "file-layout", ["line 1", "column 2"]),
        ("a,b,label\n1,5,2,5,1\n3,5,4,5,0\n", "file-layout", ["line 1, column 4"]),
        ("a,b,label\n1,2,\n3,4,\n", "cell-missing", ["line 2, column 3"]),
        ('a,b,label\n1,2,"yes\n3,4,no\n5,6,no\n', "file-layout", ["line 2"]),
        ('a,label\n"1,234",1\n"5,678",0\n', "cell-ambiguous", ["line 2, column 1"]),
        ("a;label\n1.234;1\n12;0\n", "cell-ambiguous", ["line 2, column 1"]),
        ("a;b;label\n0,5;1.234;1\n", "cell-ambiguous", ["'0,5'", "'1.234'"]),
        ("0,1,2,3\n" + BODY, "file-layout", ["line 1", "'0,1,2,3'"]),
        (HEADER, "file-empty", ["d.csv"]),
        ("1 1:1 2:1\n-1 3:1\n", "file-format", ["LIBSVM"]),
    ],
)
def test_table_refusals(tmp_path, text, code, values):
    (path := tmp_path / "d.csv").write_text(text)
    with refused(code, *values):
        read_dataset(path)
    with refused(code, *values):
        train(path)


@pytest.mark.parametrize(
    ("text", "label", "code", "named"),
    [
        ("label,a,b\n1,2,3\n", None, "column-ambiguous", "'label'"),
        ("1\n2\n", None, "column-missing", "one column"),
        (CSV, "lable", "column-missing", "Did you mean label"),
        ("a,a,b\n1,2,3\n", "a", "column-ambiguous", "'a'"),
        (BODY, "label", "column-missing", "no header"),
        ("5,6,yes\n3,4,no\n7,8,yes\n", "yes", "column-missing", "no header"),
        (CSV, 0, "column-missing", "1 to 4"),
        (CSV, 5, "column-missing", "1 to 4"),
        (SVM, None, "file-format", "data.format"),
    ],
)
def test_a_label_that_cannot_be_found(tmp_path, text, label, code, named):
    (path := tmp_path / "d.csv").write_text(text)
    with refused(code, named):
        train(path, label=label)


def test_table_columns_follow_the_model(tmp_path):
    (path := tmp_path / "d.csv").write_text(CSV + BODY)
    data = {"train": str(path), "test": 0, "prepare": False}
    result = solve({"rounds": 5, "data": data, "network": {"agents": 1}}, tmp_path / "run.h5")

    def scores(text):
        (rows := tmp_path / "new.csv").write_text(text)
        return result.predict(rows)

    expected = result.predict(np.array([[1.0, 2, 3]]))
    assert_array_equal(scores("score,label,age,income\n3,1,1,2\n"), expected)
    assert_array_equal(scores("income,age,score\n2,1,3\n"), expected)
    assert_array_equal(scores(BODY), result.predict(X))
    assert_array_equal(scores("31,1200.5,-0.25\n45,0,0.5\n"), result.predict(X[:2]))
    with refused("column-count", "5 columns", "3 features"):
        scores(each_line(BODY, "{line},7"))
    with refused("column-missing", "'income'"):
        scores("age,pay,score\n1,2,3\n")


@pytest.mark.parametrize(("name", "skip"), [("shuttle.csv", 1), ("ionosphere.csv", 0)])
def test_real_tables_match_numpy(name, skip):
    expected = np.loadtxt(real_data(name), delimiter=",", skiprows=skip)
    data = read_dataset(real_data(name))
    assert_array_equal(np.column_stack([dense(data), data.labels]), expected)


@pytest.mark.parametrize(("name", "save"), [("d.npz", npz), ("d.h5", hdf5)])
class TestArchives:
    @pytest.mark.parametrize(
        ("arrays", "label"),
        [
            ({"X": X, "y": Y, "weights": -Y}, None),
            ({"features": X.astype(">f4"), "Labels": Y.astype(bool)}, None),
            ({"a": np.asfortranarray(X), "b": Y[:, None]}, None),
            ({"train/X": X, "train/y": Y}, None),
            ({"X": X, "y": -Y, "spam": Y}, "spam"),
        ],
    )
    def test_arrays_are_found(self, read, name, save, arrays, label):
        data = read(name, save(**arrays), label=label)
        assert_array_equal(dense(data), X)
        assert_array_equal(data.labels, Y, strict=True)

    def test_text_labels(self, read, name, save):
        content = save(X=X, y=np.array([b"yes", b"no", b"yes"]))
        assert read(name, content).labels.tolist() == ["yes", "no", "yes"]

    def test_labels_are_optional_for_a_model(self, read, name, save):
        assert read(name, save(X=X), features=3, label="spam").labels is None
        with refused("column-missing", 3, 4):
            read(name, save(X=X), features=4)

    def test_sparse_features(self, read, name, save):
        csr = scipy.sparse.csr_array(X)
        parts = {"data": csr.data, "indptr": csr.indptr, "shape": csr.shape, "format": b"csr"}
        assert_array_equal(dense(read(name, save(**parts, indices=csr.indices, y=Y))), X)
        with refused("file-damaged"):
            read(name, save(**parts, indices=csr.indices + 9, y=Y))

    @pytest.mark.parametrize(
        ("arrays", "code", "named"),
        [
            ({"X": X}, "column-ambiguous", "X (3, 3)"),
            ({"X": X, "a": Y, "b": Y}, "column-ambiguous", "b (3,)"),
            ({"a": X, "b": X, "y": Y}, "file-layout", "b (3, 3)"),
            ({"X": X, "y": Y[:2]}, "file-layout", "3 rows"),
            ({"X": np.where(X == 0, np.nan, X), "y": Y}, "cell-missing", "X[1, 1]"),
            ({"X": X, "y": [1, 0, np.inf]}, "cell-value", "y[2]"),
            ({"X": X * 1j, "y": Y}, "cell-value", "complex"),
            ({"X": X[:0], "y": Y[:0]}, "file-empty", "X"),
        ],
    )
    def test_refusals(self, read, name, save, arrays, code, named):
        with refused(code, named):
            read(name, save(**arrays))

    def test_truncated(self, read, name, save):
        with refused("file-damaged"):
            read(name, save(X=X, y=Y)[:-40])


def test_pickles_are_never_loaded(read):
    with refused("file-layout", "pickled"):
        read("d.npz", npz(X=X, y=Y.astype(object)))


def test_declared_sizes_are_checked_before_loading(tmp_path):
    with h5py.File(tmp_path / "d.h5", "w") as root:
        root.create_dataset("X", (10**8, 10**6), "f8", chunks=(8, 8))
        root["y"] = Y
    with zipfile.ZipFile(tmp_path / "d.npz", "w") as members:
        for name, shape in (("X.npy", (10**8, 10**6)), ("y.npy", (10**8,))):
            with members.open(name, "w") as file:
                header = {"descr": "<f8", "fortran_order": False, "shape": shape}
                np.lib.format.write_array_header_1_0(file, header)
    for name in ("d.h5", "d.npz"):
        with refused("memory-limit"):
            read_dataset(tmp_path / name)


@pytest.mark.parametrize("header", ["", "age,red,blue,label\n"])
def test_flags_are_features_of_one_and_zero(tmp_path, header):
    (tmp_path / "rows.csv").write_text(header + "3,True,FALSE,1\n4,False,TRUE,0\n5,False,TRUE,1\n")
    rows = read_dataset(tmp_path / "rows.csv").rows
    assert rows.matrix().toarray().tolist() == [[3, 1, 0], [4, 0, 1], [5, 0, 1]]
