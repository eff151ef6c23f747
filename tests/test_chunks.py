"""A file in chunks: joined, they are the whole, and reading them takes bounded memory."""

import gzip
import json
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal, assert_equal
from scipy import sparse
from support import Notes, refused

from mpi_minimax import InputError
from mpi_minimax._io import Table, join, read_chunks, read_raw

FOLDER = Path(__file__).parent / "fixtures" / "dialects"
GIVEN = [pin["given"] for pin in json.loads((FOLDER / "pins.json").read_text("utf-8")).values()]
PINNED = [keys["data"] for keys in GIVEN if "data/" in str(keys.get("data", {}).get("train"))]
X = np.arange(60.0).reshape(20, 3) % 7
Y = np.arange(20.0)


def outcome(action):
    try:
        return action()
    except InputError as error:
        return error.code, str(error)


def contents(raw):
    """All that a caller can learn from it, with the errors."""
    if not isinstance(raw, Table):
        rows = raw.rows
        return vars(raw) | {"rows": (rows.starts, rows.columns, rows.values, rows.width)}
    found = [len(raw), raw.named, raw.label, [x.name for x in raw.as_released().columns]]
    for column in filter(None, [raw.index, *raw.columns]):
        places = [column.where(row) for row in range(0, len(raw), 1 + len(raw) // 12)]
        values = outcome(column.dates if column.kind == "date" else column.numbers)
        found += [column.kind, column.text().tolist(), column.gaps(), places, values]
    return found


def assert_joins_to_the_whole(path, size, **options):
    with Notes() as of_whole:
        whole = read_raw(path, **options)
    with Notes() as of_chunks:
        chunks = list(read_chunks(path, size, **options))
    assert all(map(len, chunks))
    assert_equal(contents(join(chunks)), contents(whole))
    assert [x.getMessage() for x in of_chunks.records] == [x.getMessage() for x in of_whole.records]
    return chunks


@pytest.mark.parametrize("keys", PINNED, ids=lambda keys: keys["train"])
def test_every_pinned_dialect(keys):
    options = {key: keys[key] for key in ("format", "label") if key in keys}
    assert_joins_to_the_whole(FOLDER / keys["train"], 1, gaps=True, **options)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize(
    ("early", "late", "kind", "code"),
    [
        ("1", ["a", "b"] * 20, "text", "cell-value"),
        ("", ["2024-01-31"], "date", None),
        ("01/02/2024", ["25/03/2024"], "date", None),
        ("25/03/2024", ["03/25/2024"], "date", "cell-ambiguous"),
        ("1,234", ["0,5"], "number", None),
        ("1,234", ["7"], "number", "cell-ambiguous"),
        ("7", ["0,5"], "number", None),
        ("1e-3", ["0,5"], "number", None),
        ("0,5", ["0.5"], "number", "cell-ambiguous"),
    ],
)
def test_what_shows_only_late(tmp_path, suffix, early, late, kind, code):
    frame = pd.DataFrame({"n": 1, "x": [early] * 300 + late, "y": 0})
    path = tmp_path / f"d.{suffix}"
    frame.to_parquet(path) if suffix == "parquet" else frame.to_csv(path, sep=";", index=False)
    chunks = assert_joins_to_the_whole(path, 500)
    column = join(chunks).columns[1]
    found = outcome(column.dates if kind == "date" else column.numbers)
    assert len(chunks) > 2
    assert (column.kind, found[0] if isinstance(found, tuple) else None) == (kind, code)


def test_an_exponent_shows_no_decimal_mark(tmp_path):
    text = "n;a;b;c;y\n1;0,5;1e-3;7;0.5\n2;1;2e-3;8;0.5\n3;2;0.5;9;0.5\n"
    (path := tmp_path / "d.csv").write_text(text)
    joined = join(assert_joins_to_the_whole(path, 1))
    assert joined.columns[2].numbers().tolist() == [0.001, 0.002, 0.5]


def test_a_stray_quote_does_not_hold_the_rest_of_the_file(tmp_path):
    (path := tmp_path / "d.csv").write_text('n,item\n1,5" nails\n' + f"2,{'x' * 997}\n" * 9000)
    lengths = list(map(len, read_chunks(path, 1 << 20)))
    assert sum(lengths) == 9001
    assert max(lengths) < 6000


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_a_chunk_knows_its_lines(tmp_path, ending):
    text = 'Title\n\na,b,y\n1,2,"x\ny"\n# a note\n\n3,4,z\n5,oops,z\n'
    (path := tmp_path / "d.csv.gz").write_bytes(gzip.compress(text.replace("\n", ending).encode()))
    *_, last = assert_joins_to_the_whole(path, 1)
    with refused("cell-value", "line 9, column 2 (b)"):
        last.columns[1].numbers()


def test_what_is_known_only_at_the_end(tmp_path):
    (path := tmp_path / "d.csv").write_text("name,x,y\nAnn,1,0\n# Al,4,1\nBo,2,1\nTotal,3,1\n\n")
    assert len(assert_joins_to_the_whole(path, 1, label="name")) == 3
    with refused("file-layout", "line 5"):
        list(read_chunks(path, 1))


@pytest.mark.parametrize(
    ("text", "code", "line"),
    [
        ("1 1:1\n\n1 2:1\n1 2:x\n", "cell-value", 4),
        ("1 1:1\r\n1 2:1\r\n1 2:1 2:1\r\n", "file-layout", 3),
        ("1:1\n2:1\n1 2:1\n", "cell-missing", 1),
        ("1 1:1\n1 2:1\n2:1\n", "cell-missing", 3),
        ("1:1\n2:1\n\n# end\n2:1\n", "file-layout", 3),
    ],
)
def test_a_late_fault_in_libsvm(tmp_path, text, code, line):
    (path := tmp_path / "d").write_bytes(text.encode())
    for size in (1, None):
        with refused(code, f"line {line}:"):
            list(read_chunks(path, size, features=2))


def test_libsvm_has_the_width_and_base_of_all_its_chunks(tmp_path):
    (path := tmp_path / "d").write_bytes(b'-1\n1 9:0 # 5" caf\xe9\n1 3:1\n1 4:1\n')
    whole = join(assert_joins_to_the_whole(path, 1))
    assert (whole.rows.width, whole.lowest_index) == (10, 3)


def save_hdf5(path, matrix, labels):
    with h5py.File(path, "w") as root:
        if sparse.issparse(matrix):
            root.update(data=matrix.data, indices=matrix.indices, indptr=matrix.indptr)
            root.update(shape=matrix.shape, format="csr", y=labels)
        else:
            root.update(X=matrix, y=labels)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("labels", [Y, Y[None], Y[:, None]])
def test_slices_of_hdf5(tmp_path, form, labels):
    save_hdf5(path := tmp_path / "d.h5", form(X), labels)
    chunks = assert_joins_to_the_whole(path, 150)
    assert len(chunks) > 2
    assert_array_equal(join(chunks).rows.matrix().toarray(), X)
    assert_array_equal(join(chunks).labels, Y)
    save_hdf5(path, form(np.where(Y[:, None] == 17, np.inf, X)), labels)
    with refused("cell-value", "[17, 0]"):
        list(read_chunks(path, 150))


# A process of its own, since Arrow and HDF5 allocate where tracemalloc does not look.
PEAKS = """
import pathlib, re, sys
from mpi_minimax._io import Table, read_chunks
for path in sys.argv[1:]:
    rows = 0
    for chunk in read_chunks(pathlib.Path(path), 1 << 18):
        rows += len(chunk)
        _ = [x.numbers() for x in chunk.columns] if isinstance(chunk, Table) else None
    print(rows, re.findall(r"VmHWM:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[0])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
@pytest.mark.parametrize("suffix", ["csv", "csv.gz", "svm", "parquet", "h5"])
def test_memory_does_not_grow_with_the_file(tmp_path, suffix):
    values = np.random.default_rng(0).integers(1, 10, (300_000, 20)).astype(float)

    def save(rows):
        path = tmp_path / f"{rows}.{suffix}"
        if suffix == "h5":
            save_hdf5(path, values[:rows], values[:rows, 0])
        elif suffix == "parquet":
            frame = pd.DataFrame(values[:rows]).add_prefix("x")
            frame.to_parquet(path, compression=None, use_dictionary=False, data_page_size=1 << 14)
        else:
            pairs = " ".join(f"{n}:0.5" for n in range(1, 21))
            line = f"1 {pairs}\n" if suffix == "svm" else "0.125," * 19 + "1\n"
            text = line.encode() * rows
            path.write_bytes(gzip.compress(text, 1) if suffix == "csv.gz" else text)
        return path

    output = subprocess.check_output([sys.executable, "-c", PEAKS, save(30_000), save(300_000)])
    few, before, many, after = map(int, output.split())
    assert (few, many) == (30_000, 300_000)
    assert 1024 * (after - before) < values.nbytes / 4
