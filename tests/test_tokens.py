"""The CSV tokenizer, against Python's `float` and its csv module."""

import csv
import io
import random
import re
from decimal import Decimal

import numpy as np
from numpy.testing import assert_array_equal

from mpi_minimax._kernels.tokens import cells_at, split_table


def test_numbers_have_the_bits_that_python_gives_them():
    draw, cells = random.Random(0), ["-0", "0e999", "0.0e-25", "1e-999", "9007199254740993", "1."]
    for _ in range(5000):
        value = draw.uniform(-10, 10) * 10.0 ** draw.randrange(-30, 30)
        halfway = (Decimal(value) + Decimal(np.nextafter(value, 0))) / 2
        cells += [
            repr(value),
            f"{halfway:.18e}",
            f"{halfway:+.19E}",
            f"{value:.{draw.randrange(25)}f}",
        ]
    _, values, _, words, _ = split_table("\n".join([*cells, ""]).encode(), ord(","), 0, 1, [])
    assert words.tolist() == [-1]
    assert values.tobytes() == np.array(list(map(float, cells))).tobytes()


def test_rows_are_those_of_the_csv_module_or_left_to_it():
    draw, taken = random.Random(0), 0
    parts = [*'""11 \t.,-ea\xa0', "NA", "234", '"1,5"', '"a""b"']
    for _ in range(20_000):
        delimiter = draw.choice(",;\t")
        cells = ("".join(draw.choices(parts, k=draw.randrange(4))) for _ in range(4))
        ends = delimiter, draw.choice(["\n", "\r\n", "\r", "\n\n"]), delimiter, "\n"
        text = "".join(cell + end for cell, end in zip(cells, ends, strict=True))
        if not (found := split_table(text.encode(), ord(delimiter), 0, 2, [b"", b"na"])):
            continue
        taken += 1
        reader = csv.reader(io.StringIO(text, None), delimiter=delimiter, skipinitialspace=True)
        rows = ((reader.line_num - 1, list(map(str.strip, row))) for row in reader)
        rows = {line: row for line, row in rows if any(row)}
        assert found[0].tolist() == list(rows), text
        assert all(len(row) >= 2 and not any(row[2:]) for row in rows.values()), text
        for n, (values, offsets, word, marks) in enumerate(zip(*found[1:], strict=True)):
            own = [row[n] for row in rows.values()]
            typed = cells_at(text.encode(), ord(delimiter), offsets).decode().split("\0")[:-1]
            assert list(map(str.strip, typed)) == own, text
            if word < 0:
                plain = ["nan" if x in ("", "NA") else x.replace(",", ".") for x in own]
                assert_array_equal(values, list(map(float, plain)))
                for mark, seen in zip(".,", marks, strict=True):
                    groups = [re.fullmatch(r"-?\d{1,3}.\d{3}", x) for x in own if mark in x]
                    assert seen == (0 if not groups else 1 if all(groups) else 2), text
    assert taken > 2000
