"""A file in pieces: however it is cut and shared out, they mean what the whole means."""

import csv
import gzip
import io
import json
import pickle
import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from threading import Barrier

import h5py
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal, assert_equal
from scipy import sparse
from support import refused

from mpi_minimax import InputError
from mpi_minimax._core.notes import collecting
from mpi_minimax._io import Share, Table, pieces, plan_file, read_raw
from mpi_minimax._io.source import ends_in_quote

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


def sent(value):
    return pickle.loads(pickle.dumps(value))


def shares_of(plan, ranks, dealt=False, keep=True):
    """Each settled by a thread of its own, which learns of the others only what is pickled."""
    barrier, told = Barrier(ranks, timeout=20), [None] * ranks
    cuts = sent(list(plan.cuts())) if dealt or plan.count is None else None

    def gather(rank, work):
        try:
            told[rank] = work()
        except InputError as error:
            told[rank] = error
        barrier.wait()
        found = sent(told)
        barrier.wait()
        if errors := [x for x in found if isinstance(x, InputError)]:
            raise errors[0]
        return found

    def read(rank):
        if cuts is None:
            own = range(rank * plan.count // ranks, (rank + 1) * plan.count // ranks)
        else:
            own = cuts[rank::ranks]
        with collecting(hold=True) as notes:
            share = Share(sent(plan), own, partial(gather, rank), keep=keep)
        share.settle(share.outline.with_index() if isinstance(share.outline, Table) else ())
        return share, notes

    with ThreadPoolExecutor(ranks) as pool:
        shares, notes = zip(*pool.map(read, range(ranks)), strict=True)
    assert all(own == notes[0] for own in notes)
    return shares, notes[0]


def meaning(outline, parts):
    """All that a caller can learn from the parts of a file, with the first error of each column."""
    if not isinstance(outline, Table):
        cells = np.vstack([part.rows.matrix().toarray() for part in parts])
        labels = None if outline.labels is None else np.concatenate([x.labels for x in parts])
        alike = {(x.rows.width, x.lowest_index, x.names, x.shape) for x in [outline, *parts]}
        return cells, labels, alike
    found = [outline.named, outline.label, [x.name for x in outline.as_released().columns]]
    for column, *own in zip(*(x.with_index() for x in [outline, *parts]), strict=True):
        (kind, parsed), *others = {(x.kind, x.values is not None) for x in [column, *own]}
        values = [outcome(x.dates if kind == "date" else x.numbers) for x in own]
        if errors := [x for x in values if isinstance(x, tuple)]:  # in the order of the checks
            checks = ("month first", "century") if kind == "date" else ("cell-value",)
            values = min(errors, key=lambda error: [x not in str(error) for x in checks])
        else:
            values = np.concatenate(values)
        text = [cell for x in own for cell in x.text()]
        places = [x.where(row) for x in own for row in range(len(x.text()))]
        found += [kind, parsed, others, values, text, places]
    return found


def assert_pieces_are_the_whole(path, size, ranks=3, dealt=False, keep=True, **options):
    def as_whole():
        with collecting(hold=True) as notes:
            whole = read_raw(path, **options)
        return len(whole), meaning(whole, [whole]), notes

    def in_pieces():
        with collecting(hold=True) as of_head:
            plan = plan_file(path, size, **options)
        shares, notes = shares_of(plan, ranks if plan.count != 1 else 1, dealt, keep)
        firsts, parts = zip(*sorted(pair for share in shares for pair in share), strict=True)
        assert list(firsts) == [sum(map(len, parts[:n])) for n in range(len(parts))]
        found = meaning(shares[-1].outline, parts)
        with collecting(hold=True):
            joined = read_raw(path, size=size, **options)
        assert_equal(meaning(joined, [joined]), found)
        counts.append(len(parts))
        return len(shares[0]), found, of_head + notes

    counts = [0]
    assert_equal(outcome(in_pieces), outcome(as_whole))
    return counts[-1]


@pytest.mark.parametrize("keys", PINNED, ids=lambda keys: keys["train"])
def test_every_pinned_dialect(keys):
    options = {key: keys[key] for key in ("format", "label") if key in keys}
    size = (FOLDER / keys["train"]).stat().st_size // 5 + 1
    assert assert_pieces_are_the_whole(FOLDER / keys["train"], size, gaps=True, **options)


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
    assert assert_pieces_are_the_whole(path, 700) > 2
    column = read_raw(path, size=700).columns[1]
    found = outcome(column.dates if kind == "date" else column.numbers)
    assert (column.kind, found[0] if isinstance(found, tuple) else None) == (kind, code)


def test_an_exponent_shows_no_decimal_mark(tmp_path):
    text = "n;a;b;c;y\n1;0,5;1e-3;7;0.5\n2;1;2e-3;8;0.5\n3;2;0.5;9;0.5\n"
    (path := tmp_path / "d.csv").write_text(text)
    assert assert_pieces_are_the_whole(path, 1) == 3
    assert read_raw(path, size=1).columns[2].numbers().tolist() == [0.001, 0.002, 0.5]


CELLS = {
    "whole": lambda draw: str(draw.randrange(-50, 50)),
    "points": lambda draw: f"{draw.uniform(-9, 9):.2f}",
    "commas": lambda draw: f"{draw.uniform(-9, 9):.2f}".replace(".", ","),
    "thousands": lambda draw: f"{draw.randrange(1000, 9999):,}",
    "millions": lambda draw: f"{draw.randrange(10**6, 10**7):,}",
    "gaps": lambda draw: draw.choice(["", "NA", "-", "?"]),
    "words": lambda draw: draw.choice("abcdefgh") + draw.choice("xyz"),
    "units": lambda draw: f"{draw.randrange(99)} kg",
    "either": lambda draw: f"{draw.randrange(1, 13):02}/{draw.randrange(1, 13):02}/2024",
    "day first": lambda draw: f"{draw.randrange(13, 29)}/{draw.randrange(1, 13):02}/2024",
    "month first": lambda draw: f"{draw.randrange(1, 13):02}/{draw.randrange(13, 29)}/2024",
    "any century": lambda draw: f"25/04/{draw.randrange(60, 69)}",
    "prose": lambda draw: draw.choice(["one\ntwo", '5" nails', "a, b; c", 'x\n"y"\n', "a\n# b"]),
}
STRAY_LINES = ["", "# a note", '# 5," nails', "# 1,2,3,4", "1,2", '7,"a', "Total,1,2,3"]


def random_table(draw):
    """Each column is of one sort, but for some cells of another, which mostly come late."""
    delimiter, columns = draw.choice(",,;\t"), []
    for _ in range(2):
        usual, other = draw.choices(list(CELLS.values()), k=2)
        cells = [usual(draw) for _ in range(160)]
        for row in draw.sample(range(draw.choice([0, 120]), 160), draw.choice([0, 1, 3, 30])):
            cells[row] = other(draw)
        columns.append(cells)
    lines = []
    for row in [("n", "a", "b", "y"), *zip(range(160), *columns, [0.5, 1] * 80, strict=True)]:
        csv.writer(line := io.StringIO(), delimiter=delimiter, lineterminator="\n").writerow(row)
        lines.append(line.getvalue().replace('"5"" nails"', '5" nails'))
    for stray in draw.sample(STRAY_LINES, draw.choice([0, 0, 1])):
        lines.insert(draw.choice([130, 161]), stray.replace(",", delimiter) + "\n")
    text = draw.choice(["", "\ufeff", "A title\n\n"]) + "".join(lines)
    return text.replace("\n", draw.choice(["\n", "\r\n", "\r"])).encode()


@pytest.mark.halved
@pytest.mark.parametrize("seed", range(40))
def test_any_table_with_any_cuts(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(pieces, "_MOST_OF_A_FORM", 21)
    draw = random.Random(seed)
    path, text = tmp_path / draw.choice(["d.csv", "d.csv", "d.csv.gz"]), random_table(draw)
    path.write_bytes(gzip.compress(text) if path.suffix == ".gz" else text)
    dealt, keep = draw.random() < 0.2, draw.random() < 0.7
    assert_pieces_are_the_whole(path, draw.randrange(300, 1200), draw.randint(1, 4), dealt, keep)


def test_an_open_quote_is_found_as_the_csv_module_finds_it():
    draw = random.Random(0)
    for _ in range(5000):
        text = "".join(draw.choices('""",,a \n', k=draw.randrange(14))) + "\n"
        *_, last = csv.reader(io.StringIO(text + "end\n"), skipinitialspace=True)
        assert ends_in_quote(text.encode(), ",") == (last != ["end"]), text


@pytest.mark.parametrize(("numbers", "kind"), [(3000, "text"), (3001, "number")])
def test_many_numbers_among_many_words_are_counted_in_full(tmp_path, numbers, kind):
    cells = [*map(str, range(numbers)), *(f"w{n}" for n in range(300))]
    (path := tmp_path / "d.csv").write_text("x,y\n" + "".join(f"{cell},1\n" for cell in cells))
    shares, _ = shares_of(plan_file(path, 8000), 2)
    assert [share.outline.columns[0].kind for share in shares] == [kind, kind]


def test_findings_do_not_grow_with_the_file(tmp_path):
    (path := tmp_path / "d.csv").write_text("x,y\n" + "".join(f"p{n},1\n" for n in range(5000)))
    (share,), _ = shares_of(plan_file(path, 8000), 1)
    census = share.outline.columns[0].census()
    assert (len(census), sum(census.values())) == (256, 5000)


@pytest.mark.parametrize("ending", ["\n", "\r"])
def test_a_stray_quote_does_not_hold_the_rest_of_the_file(tmp_path, ending):
    text = 'n,item\n1,5" nails\n' + f"2,{'x' * 97}\n" * 900
    (path := tmp_path / "d.csv").write_bytes(text.replace("\n", ending).encode())
    assert max(len(cut.content) for cut in plan_file(path, 10_000).cuts()) < 10_100


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("name", ["d.csv", "d.csv.gz"])
def test_a_piece_knows_its_lines(tmp_path, name, ending):
    text = 'Title\n\na,b,y\n1,2,"x\ny"\n# a note\n\n3,4,z\n5,oops,z\n'.replace(
        "\n", ending
    ).encode()
    (path := tmp_path / name).write_bytes(gzip.compress(text) if "gz" in name else text)
    assert assert_pieces_are_the_whole(path, 1) == 3
    with refused("cell-value", "line 9, column 2 (b)"):
        read_raw(path, size=1).columns[1].numbers()


def test_the_first_fault_is_told(tmp_path):
    lines = [b"a,b,y\n", *[b"1,2,3\n"] * 30_000]
    lines[15_000], lines[25_000] = b"1,2\n", b"1,\xe9,3\n"
    (path := tmp_path / "d.csv").write_bytes(b"".join(lines))
    with refused("file-layout", "line 15001:"):
        shares_of(plan_file(path, 10_000), 4)


def test_what_is_known_only_at_the_end(tmp_path):
    (path := tmp_path / "d.csv").write_text("name,x,y\nAnn,1,0\n# Al,4,1\nBo,2,1\nTotal,3,1\n\n")
    assert assert_pieces_are_the_whole(path, 1, label="name") == 3
    with refused("file-layout", "line 5"):
        read_raw(path, size=1)


def test_a_file_that_changes_between_passes(tmp_path):
    (path := tmp_path / "d.csv").write_text("a,y\n" + "100,1\n" * 50)
    (share,), _ = shares_of(plan_file(path, 100), 1, keep=False)
    path.write_text("a,y\n" + "1,1\n" * 75)
    with refused("file-damaged", "d.csv"):
        list(share)


@pytest.mark.parametrize("group", [3, 7, 20])
def test_pieces_of_parquet_cross_its_row_groups(tmp_path, group):
    pd.DataFrame(X, columns=list("abc")).to_parquet(path := tmp_path / "d.pq", row_group_size=group)
    assert assert_pieces_are_the_whole(path, 8 * 3 * 4) == 5
    assert_array_equal([x.numbers() for x in read_raw(path, size=100).columns], X.T)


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
            read_raw(path, size=size, features=2)


def test_libsvm_has_the_width_and_base_of_all_its_pieces(tmp_path):
    (path := tmp_path / "d").write_bytes(b'-1\n1 9:0 # 5" caf\xe9\n1 3:1\n1 4:1\n')
    assert assert_pieces_are_the_whole(path, 1) == 4
    whole = read_raw(path, size=1)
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
    assert assert_pieces_are_the_whole(path, 150) > 2
    whole = read_raw(path, size=150)
    assert_array_equal(whole.rows.matrix().toarray(), X)
    assert_array_equal(whole.labels, Y)
    save_hdf5(path, form(np.where(Y[:, None] == 17, np.inf, X)), labels)
    with refused("cell-value", "[17, 0]"):
        read_raw(path, size=150)


# A process of its own, since Arrow and HDF5 allocate where tracemalloc does not look.
PEAKS = """
import pathlib, re, sys
from mpi_minimax._io import Share, Table, plan_file
for path in sys.argv[1:]:
    rows, share = 0, Share(plan_file(pathlib.Path(path), 1 << 18), keep=False)
    share.settle()
    for _, piece in share:
        rows += len(piece)
        _ = [x.numbers() for x in piece.columns] if isinstance(piece, Table) else None
    print(rows, re.findall(r"VmHWM:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[0])
"""


@pytest.mark.halved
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


@pytest.mark.parametrize("number", [7, 2**53 + 1, 0.1, True])
@pytest.mark.parametrize("size", [16, None])
def test_parquet_gives_the_text_of_its_numbers(tmp_path, number, size):
    kind = {int: "Int64", float: "Float32", bool: "boolean"}[type(number)]
    pd.DataFrame({"x": pd.array([number, None, number], kind)}).to_parquet(
        path := tmp_path / "d.pq"
    )
    text = str(number).lower()
    assert read_raw(path, size=size).columns[0].text().tolist() == [text, "", text]
