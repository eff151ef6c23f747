"""From numbers with gaps to the features that a problem sees."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from ..._core.arrays import Floats, Integers
from ..._io.rows import Rows

_CELLS_AT_ONCE = 2**19


@dataclass(frozen=True)
class Terms:
    """The filled columns, then a mark for the gaps of some, then asinh(x / knee) of some."""

    fills: Floats
    marked: Integers
    bent: Integers
    knees: Floats

    def of(self, raw: Rows) -> Any:
        matrix, gaps = raw.matrix(), np.isnan(raw.values)
        if not (gaps.any() or len(self.marked) or len(self.bent)):
            return matrix
        marks = replace(raw, values=gaps.astype(np.float64)).matrix()[:, self.marked]
        matrix.data = np.where(gaps, self.fills[raw.columns], raw.values)
        bends = matrix[:, self.bent]
        bends.data = np.arcsinh(bends.data / self.knees[bends.indices])
        if marks.shape[1] or bends.shape[1]:
            matrix = sparse.hstack([matrix, marks, bends], format="csr")
        else:
            matrix = matrix.copy()  # the next line must not change `raw`
        matrix.eliminate_zeros()
        return matrix

    def names(self, columns: Sequence[str]) -> list[str]:
        bends = zip(self.bent, self.knees, strict=True)
        return [
            *columns,
            *(f"{columns[at]} is missing" for at in self.marked),
            *(f"asinh({columns[at]} / {knee:g})" for at, knee in bends),
        ]


@dataclass(frozen=True)
class Affine:
    """features = ((terms − centres) × factors) @ whitening, which may be left out."""

    centres: Floats
    factors: Floats
    whitening: Floats | None = None

    def apply(self, terms: Any) -> Rows:
        count = terms.shape[0]
        if self.whitening is not None and count:
            whitened = (block @ self.whitening for _, block in self.blocks(terms))
            return Rows.stack(list(map(Rows.from_matrix, whitened)))
        centres = sparse.csr_array(self.centres[None])
        moved = terms - centres[np.zeros(count, np.int64)] if centres.nnz else terms.copy()
        moved.data *= self.factors[moved.indices]
        return Rows.from_matrix(moved)

    def blocks(self, terms: Any) -> Iterator[tuple[slice, Floats]]:
        """Centred and scaled, a few dense rows at a time."""
        size = max(1, _CELLS_AT_ONCE // terms.shape[1])
        for first in range(0, terms.shape[0], size):
            rows = slice(first, first + size)
            yield rows, (terms[rows].toarray() - self.centres) * self.factors

    def folded(self, weights: Floats) -> tuple[Floats, float]:
        """The terms' weights and the intercept that give the same scores as these of features."""
        own = (weights if self.whitening is None else self.whitening @ weights) * self.factors
        return own, -float(own @ self.centres)
