"""Edge lists: two agents on each line, by number or by name."""

import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, Self

import numpy as np
from msgspec import Struct

from .._core.arrays import Integers
from .._core.errors import InputError
from .cells import is_missing, is_numeral, value_of
from .matrices import COMMENT, text_matrix, tidy
from .sheet import Dialect, Row, Sheet, only
from .sniffing import is_unnamed, laid_out, open_sheet, sample_of, with_delimiter
from .source import first_lines, quoted, read_text

# networkx ends each line with the edge's attributes, like {'weight': 2}.
_IGNORED = re.compile(COMMENT.pattern + r'|"?\{.*\}"? *$', re.MULTILINE)
_WEIGHT = re.compile(r"\{.*'weight'")
# The nodes of its grids and products are tuples, like (0, 1) or ((0, 1), 2).
_TUPLE = r"(\((?:[^()\n]|\([^()\n]*\))*\))"
_TUPLES = re.compile(rf"^{_TUPLE}([ \t,;]+){_TUPLE}", re.MULTILINE)
_ENDS = (
    re.compile(r"(source|src|from|sender)([ _]?(node|id|site|agent))*|(node|site|agent)[ _]?[1a]"),
    re.compile(r"(target|dst|to|receiver)([ _]?(node|id|site|agent))*|(node|site|agent)[ _]?[2b]"),
)
# As SNAP and KONECT say it in a comment, Gephi in a column, and people in the header.
_DIRECTED = re.compile(r"^[#%] *(directed|asym)\b|^[^#%\n]*\b(directed|sender)\b", re.I | re.M)
_ARROW = re.compile(r"[-=]>|<[-=]|[→←↔⇒⟶]|(^| )--( |$)")
_MOST_COLUMNS = 4  # two agents, a weight and a time


class Listing(Struct):
    """A graph as its source gives it, before its nodes are numbered as agents."""

    source: str
    nodes: list[str]
    pairs: Integers  # places in `nodes`, with repeats and self loops
    directed: bool | None  # None for an edge list, which may be read either way
    weighted: bool = False
    counts_line: int | None = None  # of the first pair, if that may count the agents and edges
    says_directed: bool = False  # of an edge list

    @classmethod
    def of_matrix(cls, source: str, matrix: Any, names: Sequence[str] | None) -> Self:
        """Row i, column j is the edge from i to j. One triangle may stand for both."""
        pairs = np.column_stack(matrix.nonzero()).astype(np.int64)
        steps = pairs[:, 1] - pairs[:, 0]
        triangular = (steps >= 0).all() or (steps <= 0).all()
        nodes = list(names or map(str, range(matrix.shape[0])))
        return cls(source, nodes, pairs, None if triangular else True, (matrix.data != 1).any())

    @classmethod
    def of_networkx(cls, source: str, graph: Any, names: Sequence[str]) -> Self:
        places = {node: place for place, node in enumerate(graph)}
        pairs = np.array([(places[u], places[v]) for u, v in graph.edges()], np.int64)
        weighted = any(weight != 1 for *_, weight in graph.edges(data="weight", default=1))
        return cls(source, list(names), pairs.reshape(-1, 2), graph.is_directed(), weighted)


def read_edge_list(path: Path, sites: Sequence[str] | None, *, alone: bool) -> Listing:
    """A graph that is not `alone` is one of a sequence, and need not be connected."""
    if _TUPLES.search(first_lines(path)):
        text = _TUPLES.sub(r'"\1"\2"\3"', read_text(path))
        sheet = laid_out(with_delimiter(Sheet(path, only(text.encode()), Dialect(_IGNORED))))
    else:
        sheet = open_sheet(path, _IGNORED)
    try:
        return _listed(sheet, sites, alone)
    except InputError:
        for row in sample_of(sheet.split()):
            if _ARROW.search(" ".join(row.cells)):
                raise InputError(
                    f"{sheet.where(row.line)}: an edge has an arrow.",
                    "Write two agents with no arrow, like 'a b', and any sender first.",
                    code="graph-directed",
                ) from None
        raise


def _listed(sheet: Sheet, sites: Sequence[str] | None, alone: bool) -> Listing:
    path, (sheet, counts) = sheet.path, _without_counts(sheet)
    rows = list(sheet.rows())
    if (adjacency := _as_adjacency(sheet, rows)) is not None:
        return adjacency
    rows, header = _without_header(sheet, rows, sites, alone)
    if not rows:
        remedy = "Write a pair like '0 1' on each line."
        raise InputError(f"{path} lists no edges.", remedy, code="file-empty")
    columns, weight = _columns(sheet, header, rows[0])
    cells = [row.cells[column] for row in rows for column in columns]
    names = _names(sheet, rows, cells, sites)
    nodes = list(dict.fromkeys(names.values()))
    places = {node: place for place, node in enumerate(nodes)}
    pairs = np.array([places[names[cell]] for cell in cells], np.int64).reshape(-1, 2)
    listing = Listing(str(path), nodes, pairs, None)
    listing.says_directed = _DIRECTED.search(first_lines(path)) is not None
    if weight is None:
        listing.weighted = _WEIGHT.search(read_text(path)) is not None
    else:
        weights = np.array([_weight(sheet, row, weight) for row in rows])
        listing.pairs, listing.weighted = pairs[weights != 0], bool((weights != 1).any())
    if counts and alone:
        _require_counts(sheet, counts, len(nodes), len(rows))
    elif alone and weight is None and not header:
        others = len(np.unique(pairs[1:]))
        if [names[cell] for cell in cells[:2]] == [str(others), str(len(rows) - 1)]:
            listing.counts_line = rows[0].line
    return listing


def _without_counts(sheet: Sheet) -> tuple[Sheet, list[Row]]:
    """Leading lines of whole numbers that do not fit the rows count the agents and edges."""
    counts: list[Row] = []
    end = sheet.dialect.margin + sheet.dialect.width
    for row in list(islice(sheet.split(), 3))[:-1]:
        if row.extent() == end or not all(map(str.isdecimal, row.filled())):
            break
        counts.append(row)
    return (sheet.using(first_line=counts[-1].line + 1) if counts else sheet), counts


def _require_counts(sheet: Sheet, counts: list[Row], agents: int, edges: int) -> None:
    stated = [cell for row in counts for cell in row.filled()]
    expected = [agents], [edges], [agents, edges], [agents, agents, edges]
    if stated not in [list(map(str, numbers)) for numbers in expected]:
        fact = (
            f"{quoted(' '.join(stated))} is not like the edges below, and does not count their "
            f"{agents} agents and {edges} edges."
        )
        raise sheet.misfit(counts[0].line, fact, "Correct it, or add the missing edges.")


def _as_adjacency(sheet: Sheet, rows: list[Row]) -> Listing | None:
    """A square table is a matrix if, as a weighted list, it would make no sense."""
    if sheet.dialect.width > 2 and abs(sheet.dialect.width - len(rows)) <= 1:
        with suppress(InputError):
            matrix, names = text_matrix(sheet)
            if len(matrix) > 2 and (matrix.max() <= 1 or not matrix.diagonal().any()):
                return Listing.of_matrix(str(sheet.path), tidy(matrix, str(sheet.path)), names)
    return None


def _without_header(
    sheet: Sheet, rows: list[Row], sites: Sequence[str] | None, alone: bool
) -> tuple[list[Row], list[str]]:
    """Above named agents, words are a header only if they name no agent."""
    if sheet.dialect.header is None:
        indexed = len(rows) > 1 and is_unnamed(rows[0].cells[0]) and sheet.dialect.width > 2
        return (rows[1:], rows[0].cells) if indexed or _named_ends(rows[0].cells) else (rows, [])
    words = sheet.dialect.header.cells
    agents = {cell for row in rows for cell in row.cells}.union(sites or ())
    if rows and any(row.has_values() for row in rows):
        return rows, words
    if agents.isdisjoint(words) and (sites or (alone and rows) or _named_ends(words)):
        return rows, words
    return [sheet.dialect.header, *rows], []


def _named_ends(header: list[str]) -> list[int]:
    found = [[n for n, word in enumerate(header) if end.fullmatch(word.lower())] for end in _ENDS]
    return [columns[0] for columns in found] if all(found) else []


def _columns(sheet: Sheet, header: list[str], first: Row) -> tuple[list[int], int | None]:
    """Those of the two ends, and that of the weights."""
    if ends := _named_ends(header):
        return ends, next((n for n, word in enumerate(header) if word.lower() == "weight"), None)
    start = int(bool(header) and is_unnamed(header[0]) and sheet.dialect.width > 2)
    if len(first.cells) < 2:
        raise sheet.misfit(first.line, "an edge needs two agents.", "Write one like '0 1'.")
    if sheet.dialect.width - start > _MOST_COLUMNS:
        fact = f"an edge is two agents and perhaps a weight, but here are {len(first.cells)} cells."
        raise sheet.misfit(first.line, fact, "Head the agents' columns source and target.")
    return [start, start + 1], start + 2 if sheet.dialect.width > start + 2 else None


def _names(
    sheet: Sheet, rows: list[Row], cells: list[str], sites: Sequence[str] | None
) -> dict[str, str]:
    """The node that each cell stands for: 1 and 1.0 are one."""
    names = {cell: cell for cell in cells}
    if sites and set(names) <= set(sites):
        return names
    numbered = 2 * sum(map(is_numeral, names)) > len(names)
    for cell in names:
        number = value_of(cell) if is_numeral(cell) else -1.0
        if numbered and 0 <= number < 2**31 and number.is_integer():
            names[cell] = str(int(number))
        elif numbered or is_missing(cell):
            where = sheet.where(rows[cells.index(cell) // 2].line)
            fact = f"{where}: {quoted(cell)} is not an agent's number."
            remedy = "Number the agents from 0 or 1, or give each a name."
            raise InputError(fact, remedy, code="cell-value")
    return names


def _weight(sheet: Sheet, row: Row, column: int) -> float:
    cell = row.cells[column]
    if not (is_numeral(cell) or is_missing(cell)):
        fact = f"an edge is two agents and perhaps a weight, but {quoted(cell)} follows."
        remedy = "Remove it, or put commas between names that hold spaces."
        raise sheet.misfit(row.line, fact, remedy, column)
    return value_of(cell) if is_numeral(cell) else 1.0
