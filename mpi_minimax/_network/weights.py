"""Weights for a graph. Row i of a matrix holds the weights of what agent i receives."""

from typing import Any, NamedTuple, Self

import numpy as np

from .._core.arrays import Floats, Integers, offsets
from .._core.errors import InputError
from .spec import Changing, WeightRule
from .spectrum import ROUNDING, spectrum_of

_TOLERANCE = 1e-7  # admits a matrix saved in single precision


class _Symmetric(NamedTuple):
    """An undirected graph's W without SciPy, which takes longer to import than a small run takes.

    It has compressed rows, with sorted columns and no stored zero. The names are SciPy's.
    """

    indptr: Integers
    indices: Integers
    data: Floats

    @classmethod
    def of(cls, agents: int, edges: Integers, weights: Floats) -> Self:
        """With the diagonal that makes the sums 1. Each edge is given once."""
        between = cls._sorted(agents, np.vstack([edges, edges[:, ::-1]]), np.tile(weights, 2))
        linked, rest = np.flatnonzero(np.diff(between.indptr)), np.ones(agents)
        rest[linked] -= np.add.reduceat(between.data, between.indptr[linked])
        return between._with_diagonal(np.where(rest > ROUNDING, rest, 0))

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.indptr) - 1, len(self.indptr) - 1

    def lazier(self) -> Self:
        return self._replace(data=self.data / 2)._with_diagonal((self.diagonal() + 1) / 2)

    def diagonal(self) -> Floats:
        rows, columns = places_of(self).T
        return np.bincount(rows, self.data * (rows == columns), self.shape[0]).astype(np.float64)

    def toarray(self) -> Floats:
        dense = np.zeros(self.shape)
        dense[tuple(places_of(self).T)] = self.data
        return dense

    def tocsr(self) -> Any:
        from scipy.sparse import csr_array

        return csr_array((self.data, self.indices, self.indptr), self.shape)

    def _with_diagonal(self, diagonal: Floats) -> Self:
        places, own = places_of(self), np.arange(len(diagonal)).repeat(2).reshape(-1, 2)
        off = places[:, 0] != places[:, 1]
        return self._sorted(
            len(own), np.vstack([places[off], own]), np.append(self.data[off], diagonal)
        )

    @classmethod
    def _sorted(cls, agents: int, places: Integers, values: Floats) -> Self:
        kept = np.flatnonzero(values)
        order = kept[np.argsort(places[kept] @ [agents, 1], kind="stable")]
        starts = offsets(np.bincount(places[order, 0], minlength=agents))
        return cls(starts, places[order, 1], values[order])


class Weights(NamedTuple):
    """The rows of `pull` sum to 1, and the columns of `push`. If they are one matrix, both do."""

    pull: Any
    push: Any

    @property
    def balanced(self) -> bool:
        return self.pull is self.push

    def lazier(self) -> "Weights":
        if isinstance(self.pull, _Symmetric):
            return Weights(*[self.pull.lazier()] * 2)
        from scipy import sparse

        pull, push = (_tidy((each + sparse.eye_array(each.shape[0])) / 2) for each in self)
        return Weights(pull, pull if self.balanced else push)


def undirected(agents: int, edges: Integers, rule: WeightRule | Changing | None) -> Weights:
    matrix = _Symmetric.of(agents, edges, _edge_weights(agents, edges, rule))
    return Weights(matrix, matrix)


def push_pull(agents: int, arrows: Integers) -> Weights:
    """Each agent splits equally what it sends, and averages equally what it receives."""
    from scipy import sparse

    senders, receivers = arrows.T
    pull, push = (
        sparse.csr_array((1 / (1 + np.bincount(own)[own]), (receivers, senders)), (agents, agents))
        for own in (receivers, senders)
    )
    return _completed(pull, push)


def balanced(weights: Weights) -> Weights:
    """Doubly stochastic weights on the same strongly connected graph.

    Each sender's weights are scaled by its share of the mass that pushing settles to.
    """
    from scipy import sparse
    from scipy.sparse.linalg import spsolve

    push = _off_diagonal(weights.push)
    leaving = push.sum(axis=0)
    flow = sparse.csc_array(sparse.diags_array(leaving) - push)
    mass = np.append(1, spsolve(flow[1:, 1:], -flow[1:, [0]].toarray()))
    matrix = push @ sparse.diags_array(mass * leaving.max() / (mass * leaving).max())
    return _completed(matrix, matrix)


def given(matrix: Any, directed: bool, source: str) -> Weights:
    """A user's W. If only its rows or its columns sum to 1, the other weights are equal shares."""
    from scipy import sparse

    _require_stochastic(matrix, directed, source)
    agents = matrix.shape[0]
    if not directed:
        upper = _tidy(sparse.triu((matrix + matrix.T) / 2, k=1)).tocoo()
        symmetric = _Symmetric.of(agents, np.column_stack(upper.coords), upper.data)
        return Weights(symmetric, symmetric)
    between = _off_diagonal(matrix.multiply(matrix > 0))
    equal = push_pull(agents, arrows_of(between))
    pull, push = (
        between if _sums_to_one(matrix, axis).all() else _off_diagonal(otherwise)
        for axis, otherwise in ((1, equal.pull), (0, equal.push))
    )
    return _completed(pull, push)


def arrows_of(matrix: Any) -> Integers:
    """(sender, receiver) for each link, sorted by receiver and then by sender."""
    return np.column_stack(_off_diagonal(matrix).tocoo().coords[::-1]).astype(np.int64)


def places_of(matrix: Any) -> Integers:
    """The (row, column) of each entry of any matrix in compressed rows."""
    rows = np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))
    return np.column_stack([rows, matrix.indices]).astype(np.int64)


def _completed(pull: Any, push: Any) -> Weights:
    """With the diagonals that make the sums 1."""
    pull, push = _tidy(pull + _rest(pull, 1)), _tidy(push + _rest(push, 0))
    return Weights(pull, pull if abs(pull - push).max() <= ROUNDING else push)


def _edge_weights(agents: int, edges: Integers, rule: WeightRule | Changing | None) -> Floats:
    degrees = np.bincount(edges.ravel(), minlength=agents)
    if rule == "matching":  # The mean W, if an agent shares its turns equally among its neighbours.
        return np.asarray(0.5 / degrees[edges].max(axis=1))
    if rule == "metropolis":
        return np.asarray(1 / (1 + degrees[edges].max(axis=1)))
    weights = np.full(len(edges), 1 / (1 + degrees.max()))
    if rule == "max-degree" or agents == 1:
        return weights
    # The max-degree matrix is I − L / (1 + d_max), which gives the Laplacian's eigenvalues.
    ends = spectrum_of(_Symmetric.of(agents, edges, weights), exploit_circulant=False)
    laplacian_ends = (1 + degrees.max()) * (2 - ends.second - ends.smallest)
    best = float(f"{2 / laplacian_ends:.12g}")  # free of the eigensolver's last bits
    return np.full(len(edges), min(best, 1 / degrees.max()))


def _rest(between: Any, axis: int) -> Any:
    from scipy import sparse

    rest = 1 - between.sum(axis=axis)
    return sparse.diags_array(np.where(rest > ROUNDING, rest, 0))


def _off_diagonal(matrix: Any) -> Any:
    from scipy import sparse

    return _tidy(matrix.tocsr() - sparse.diags_array(matrix.diagonal()))


def _tidy(matrix: Any) -> Any:
    matrix = matrix.tocsr()
    matrix.eliminate_zeros()
    matrix.sort_indices()
    return matrix


def _sums_to_one(matrix: Any, axis: int) -> Any:
    return abs(matrix.sum(axis=axis) - 1) <= _TOLERANCE


def _require_stochastic(matrix: Any, directed: bool, path: str) -> None:
    def entry(row: int, column: int) -> str:
        return f"row {row + 1}, column {column + 1} is {matrix[row, column]:.10g}"

    def first(mask: Any) -> tuple[int, int] | None:
        return next(zip(*mask.nonzero(), strict=True), None)

    if place := first(matrix < -ROUNDING):
        fact = f"{path}: W must not be negative, but {entry(*place)}."
        raise InputError(fact, code="matrix-invalid")
    if not directed and (place := first(abs(matrix - matrix.T) > _TOLERANCE)):
        fact = f"{path}: W must be symmetric, but {entry(*place)} and {entry(*place[::-1])}."
        remedy = "For a directed graph, set network.directed: true."
        raise InputError(fact, remedy, code="graph-directed")
    rows = np.flatnonzero(~_sums_to_one(matrix, 1))
    if len(rows) and not (directed and _sums_to_one(matrix, 0).all()):
        raise InputError(
            f"{path}: W must be {'row or column' if directed else 'doubly'} stochastic, but row "
            f"{rows[0] + 1} sums to {matrix.sum(axis=1)[rows[0]]:.10g}.",
            "To have weights chosen for a graph, list its edges, a pair a line, in network.edges.",
            code="matrix-invalid",
        )
