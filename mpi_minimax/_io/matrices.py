"""Square matrices from files and objects: mixing weights, or a graph's adjacency."""

import io
import math
import re
from collections.abc import Iterator, Sequence
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np
from scipy.io import mminfo, mmread
from scipy.sparse import csr_array, issparse

from .._core.arrays import Floats
from .._core.errors import InputError, nearest
from .._core.limits import MAX_AGENTS
from .._core.notes import inform, warn
from .archives import not_real, npy_header, usual, variables
from .cells import is_missing, is_value, value_of
from .sheet import Row, Sheet
from .sniffing import counts_up, open_sheet
from .source import extension, first_lines, quoted, read_bytes, read_text, reading, require_room

Names = list[str] | None

# A spreadsheet's #N/A or #REF! is a fault to report, not a comment.
COMMENT = re.compile(r"^ *%.*|#(?!N/A|[A-Z/0]+[!?]).*", re.MULTILINE)
_BANNER = re.compile(r"\s*%+MatrixMarket", re.IGNORECASE)
_REAL = r"-?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?"
_BYTES_PER_WEIGHT = 64
# A row sum this close to 1 is off by floating-point error alone.
_NOISE = 1e-13
# One decimal is taken as exact: 0.5 + 0.4 is a mistake, not a rounding.
_FEWEST_DECIMALS = 2


def read_weights(given: Any, source: str, sites: Sequence[str] | None = None) -> Any:
    """W as a `csr_array`, in the order of `sites` if it names them.

    `given` is a path, an array, a sparse matrix or a DataFrame, and `source` names it in messages.
    """
    if isinstance(given, Path):
        matrix, names = matrix_in_file(given, pattern=False)
    else:
        matrix, names = matrix_in_object(given, source)
    if names and sites:
        matrix = _in_order_of_sites(source, matrix, names, sites)
    if (exact := _unrounded(matrix)) is None:
        return matrix
    warn(
        "weights-restored",
        f"{source}: the weights are rounded, so rows miss 1 by up to "
        f"{np.abs(matrix.sum(axis=1) - 1).max():.2g}. Each is read as the simplest fraction "
        "that rounds to it, as 1/3 for 0.333, and the diagonal takes the rest of its row.",
    )
    return exact


def is_matrix_file(path: Path) -> bool:
    if extension(path) in (".npy", ".mat"):
        return True
    return _BANNER.match(first_lines(path)) is not None


def matrix_in_file(path: Path, *, pattern: bool) -> tuple[Any, Names]:
    """With `pattern`, a file that only says where the entries are will do."""
    names = None
    if extension(path) in (".gml", ".graphml"):
        raise InputError(f"{path} is a graph, not a mixing matrix.", code="file-format")
    if extension(path) == ".npy":
        matrix = _npy_matrix(path)
    elif extension(path) == ".mat" and not _is_text(path):
        matrix = _matlab_matrix(path)
    elif extension(path) == ".mtx" or _BANNER.match(first_lines(path)):
        matrix = _market_matrix(path, pattern)
    else:
        matrix, names = text_matrix(open_sheet(path, COMMENT))
    return tidy(matrix, str(path)), names


def matrix_in_object(given: Any, source: str) -> tuple[Any, Names]:
    names = None
    if hasattr(given, "columns") and set(given.columns) == set(given.index):
        given, names = given[given.index], list(map(str, given.index))
    try:
        matrix = given if issparse(given) else np.asarray(given)
        if matrix.dtype.kind not in "biufO":
            raise not_real(source, matrix.dtype)
        matrix = matrix.astype(np.float64)
    except (TypeError, ValueError):
        remedy = "Give a square array of numbers."
        raise InputError(f"{source} is not a matrix.", remedy, code="matrix-shape") from None
    _require_square(source, matrix.shape)
    return tidy(matrix, source), names


def tidy(values: Any, source: str) -> Any:
    """As a `csr_array` of finite numbers, with no zero stored."""
    matrix = csr_array(values, dtype=np.float64)
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    entries = matrix.tocoo()
    if not (finite := np.isfinite(entries.data)).all():
        bad = finite.argmin()
        place = f"{source}, row {entries.row[bad] + 1}, column {entries.col[bad] + 1}"
        remedy = "Write a finite number, and 0 where there is no edge."
        raise InputError(f"{place}: the weight is {entries.data[bad]}.", remedy, code="cell-value")
    return matrix


def _in_order_of_sites(source: str, matrix: Any, names: list[str], sites: Sequence[str]) -> Any:
    if sorted(names) == sorted(sites):
        places = {name: place for place, name in enumerate(names)}
        order = [places[site] for site in sites]
        return tidy(matrix[order][:, order], source)
    if counts_up(names):
        return matrix
    if set(names).isdisjoint(sites):
        inform("agents-ordered", f"{source} names no site, so its rows are the sites in order.")
        return matrix
    if strangers := [name for name in names if name not in sites]:
        fact = f"{source}: the agent {strangers[0]!r} is no site."
        raise InputError(fact, nearest(strangers[0], sites), code="graph-agents")
    fact = f"{source} does not name each of the {len(sites)} sites once."
    raise InputError(fact, code="graph-agents")


def _require_square(source: object, shape: tuple[int, ...]) -> None:
    if len(shape) != 2 or shape[0] != shape[1] or not shape[0]:
        fact = f"{source} has shape {shape}, but a network's matrix is square."
        raise InputError(fact, "Give a row and a column for each agent.", code="matrix-shape")
    if shape[0] > MAX_AGENTS:
        fact = f"{source} is for {shape[0]:,} agents, and {MAX_AGENTS:,} is the most."
        raise InputError(fact, "Check the size that it states.", code="limit-exceeded")


def _is_text(path: Path) -> bool:
    """As MATLAB's `save -ascii` writes it. Its binary files have a zero byte in their header."""
    return b"\0" not in read_bytes(path)[:128]


def _npy_matrix(path: Path) -> Any:
    content = read_bytes(path)
    with reading(path, "a .npy file"):
        declared = npy_header(io.BytesIO(content))
        _require_square(path, declared.shape)
        if declared.dtype.kind not in "biuf":
            raise not_real(path, declared.dtype)
        require_room(path, declared.memory())
        return np.asarray(np.load(io.BytesIO(content), allow_pickle=False), dtype=np.float64)


def _matlab_matrix(path: Path) -> Any:
    with variables(path) as archive:
        shapes = {name: array.shape for name, array in archive.arrays.items()}
        square = [name for name, shape in shapes.items() if shape == (max(shape[0], 2),) * 2]
        found = usual(square, ("w", "a", "adj", "adjacency")) or square
        if len(found) != 1:
            remedy = "Save one square matrix, or name it W."
            raise InputError(archive.unclear("the network"), remedy, code="column-ambiguous")
        _require_square(path, shapes[found[0]])
        return archive.numbers(found[0])


def _market_matrix(path: Path, pattern: bool) -> Any:
    """SciPy reads as much of a number as it understands, so each line is checked first."""
    banner, _, body = read_text(path).lower().partition("\n")
    banner = re.sub(
        r"\b(double|(unsigned-)?integer)\b", "real", _BANNER.sub("%%MatrixMarket", banner)
    )
    body = re.sub(r"%.*|(?<![^\s])\+", "", body).replace("d", "e").replace(",", ".")
    content = f"{banner}\n{body.strip()}\n".encode()
    with reading(path, "a Matrix Market file"):
        rows, columns, entries, layout, field, _ = mminfo(io.BytesIO(content))
        _require_square(path, (rows, columns))
        if field == "pattern" and not pattern:
            raise InputError(f"{path} holds edges without weights.", code="file-format")
        if field not in ("real", "pattern"):
            raise not_real(path, field)
        require_room(path, _BYTES_PER_WEIGHT * (rows + entries))
        parts = [r"\d+", r"\d+"] if layout == "coordinate" else []
        if field == "real":
            parts.append(_REAL)
        entry = re.compile(r"\s*" + r"\s+".join(parts) + r"\s*", re.ASCII)
        filled = [(n, line) for n, line in enumerate(body.split("\n"), 2) if line.strip()]
        if faulty := [n for n, line in filled[1:] if not entry.fullmatch(line)]:
            example = " ".join("1" if part != _REAL else "0.25" for part in parts)
            fact = f"{path}, line {faulty[0]}: this is not an entry like '{example}'."
            raise InputError(fact, code="cell-value")
        return mmread(io.BytesIO(content))


def text_matrix(sheet: Sheet) -> tuple[Floats, Names]:
    header, rows = sheet.dialect.header, list(sheet.rows())
    if header is None and len(rows) > 1 and _is_numbered_header(rows[0], len(rows) - 1):
        header, *rows = rows
    index = [row.cells[0] for row in rows]
    headed = header is not None and sorted(header.cells[1:]) == sorted(index)
    numbered = sheet.dialect.width > len(rows) and (headed or counts_up(index))
    indexed = numbered or not any(map(is_value, index))
    columns = range(indexed, sheet.dialect.width)
    weights = np.array([[_weight(sheet, row, column) for column in columns] for row in rows])
    _require_square(sheet.path, (len(rows), len(columns)))
    if header and indexed:
        _require_same_order(sheet, header, index)
    names = index if indexed else header.filled() if header else []
    return weights, names if len(set(names)) == len(rows) else None


def _is_numbered_header(row: Row, agents: int) -> bool:
    """Whether the row is 0, 1, 2, ... over that many rows, perhaps after an index's heading."""
    corner, names = row.cells[:-agents], row.cells[-agents:]
    if len(names) != agents or len(corner) > 1 or any(map(is_value, corner)):
        return False
    return counts_up(names) or (bool(corner) and all(map(str.isdigit, names)))


def _require_same_order(sheet: Sheet, header: Row, index: list[str]) -> None:
    names = header.filled()[-len(index) :]
    if names != index and sorted(names) == sorted(index):
        fact = "the columns name the agents in another order than the rows."
        raise sheet.misfit(header.line, fact, "Put both in the same order.")


def _weight(sheet: Sheet, row: Row, column: int) -> float:
    cell = row.cells[column]
    if cell == "0":
        return 0.0
    if is_value(cell):
        numerator, _, denominator = cell.partition("/")
        if divisor := value_of(denominator or "1"):
            return value_of(numerator) / divisor
    fact = f"{sheet.where(row.line, column)}: {quoted(cell)} is not a number."
    if is_missing(cell):
        raise InputError(fact, "Write 0 where there is no edge.", code="cell-missing")
    raise InputError(fact, "Write a weight like 0.25 or 1/3.", code="cell-value")


def _unrounded(matrix: Any) -> Any | None:
    """The CSR matrix with rows that sum to 1, if rounding is all that keeps it from that."""
    misses = np.abs(matrix.sum(axis=1) - 1)
    if misses.max() <= _NOISE or not matrix.nnz or not 0 < matrix.data.min() <= matrix.max() <= 1:
        return None
    weights, which = np.unique(matrix.data, return_inverse=True)
    typed = [Decimal(repr(weight)) for weight in weights.tolist()]
    for decimals in _precisions(typed):
        errors = [Fraction(1, 2 * 10 ** max(places, _FEWEST_DECIMALS)) for places in decimals]
        slack = _like(matrix, np.array(errors, dtype=float)[which]).sum(axis=1)
        if (misses <= slack + _NOISE).all():
            exact = [_simplest_near(Fraction(t), e) for t, e in zip(typed, errors, strict=True)]
            return _with_diagonal(matrix, [exact[n] for n in which])
    return None


def _precisions(typed: list[Decimal]) -> Iterator[list[int]]:
    """How many decimals of each weight may be right, the strictest reading first.

    A program rounds all weights to the same decimals or significant digits, so its 0.25 next to
    0.333 means 0.250. A person may write 0.33 next to 0.125.
    """
    own = [-int(weight.as_tuple().exponent) for weight in typed]
    most, significant = max(own), max(len(weight.as_tuple().digits) for weight in typed)
    yield [min(most, significant - 1 - weight.adjusted()) for weight in typed]
    yield own


def _simplest_near(weight: Fraction, error: Fraction) -> Fraction:
    # A fraction typed as such arrives as its nearest double, which the error must reach.
    error = max(error, Fraction(math.ulp(weight)))
    simplest = _simplest(weight - error, weight + error)
    # 0.05 is 1/20 as typed, although 1/19 rounds to it too.
    return weight if weight.denominator <= simplest.denominator + 1 else simplest


def _simplest(low: Fraction, high: Fraction) -> Fraction:
    """The fraction of smallest denominator in [low, high], by continued fractions."""
    if math.ceil(low) <= high:
        return Fraction(math.ceil(low))
    whole = math.floor(low)
    return whole + 1 / _simplest(1 / (high - whole), 1 / (low - whole))


def _like(matrix: Any, values: Floats) -> Any:
    return csr_array((values, matrix.indices, matrix.indptr), shape=matrix.shape)


def _with_diagonal(matrix: Any, weights: list[Fraction]) -> Any | None:
    """The weights off the diagonal and the rest of each row on it, unless that is negative."""
    entries = matrix.tocoo()
    apart = entries.row != entries.col
    rests = [Fraction(1)] * matrix.shape[0]
    for entry in np.flatnonzero(apart):
        rests[entries.row[entry]] -= weights[entry]
    if min(rests) < 0:
        return None
    agents = np.arange(len(rests))
    values = np.append(np.array(weights, dtype=float)[apart], np.array(rests, dtype=float))
    places = np.append(entries.row[apart], agents), np.append(entries.col[apart], agents)
    result = csr_array((values, places), shape=matrix.shape)
    result.eliminate_zeros()
    return result
