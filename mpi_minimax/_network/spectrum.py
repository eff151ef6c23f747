"""The ends of W's spectrum, which decide how fast and how stably agents agree."""

from typing import Any, NamedTuple

import numpy as np

_DENSE_UP_TO = 400
ROUNDING = 1e-12


class Spectrum(NamedTuple):
    """Of the eigenvalues other than the 1 of consensus. All are 0 for a single agent."""

    second: float
    smallest: float
    smallest_positive: float | None  # unknown for a large W that is not positive definite

    @property
    def gap(self) -> float:
        return 1 - max(self.second, -self.smallest)

    @property
    def semi_definite(self) -> bool:
        return self.smallest >= -ROUNDING


def spectrum_of(matrix: Any) -> Spectrum:
    """For a symmetric, doubly stochastic SciPy matrix of a connected graph."""
    if matrix.shape[0] == 1:
        return Spectrum(0.0, 0.0, 1.0)
    if matrix.shape[0] <= _DENSE_UP_TO:
        values = np.linalg.eigvalsh(matrix.toarray())
        return Spectrum(float(values[-2]), float(values[0]), float(values[values > ROUNDING][0]))
    floor = 2 * matrix.diagonal().min() - 1  # Gershgorin's bound
    second = _extremes(matrix, 2, "LA", 1 + 1e-9).min()
    smallest = float(_extremes(matrix, 1, "SA", floor - 1e-9)[0])
    return Spectrum(float(second), smallest, smallest if smallest > ROUNDING else None)


def _extremes(matrix: Any, count: int, end: str, just_beyond: float) -> Any:
    """Lanczos is quick on well-connected graphs. The others factorise cheaply, so shift-invert."""
    from scipy.sparse.linalg import ArpackNoConvergence, eigsh

    start = np.random.RandomState(0).standard_normal(matrix.shape[0])
    options = {"v0": start, "ncv": 40, "tol": 1e-11, "return_eigenvectors": False}
    try:
        return eigsh(matrix, count, which=end, maxiter=40, **options)
    except ArpackNoConvergence:
        return eigsh(matrix.tocsc(), count, sigma=just_beyond, **options)
