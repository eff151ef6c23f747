"""The ends of W's spectrum, and the polynomials in W that bring agents closer faster."""

from collections.abc import Callable, Sequence
from math import sqrt
from typing import Any, NamedTuple, Self

import numpy as np

from .._core.arrays import Array

_DENSE_UP_TO = 400
_OUTLINE = 24
ROUNDING = 1e-12


class Spectrum(NamedTuple):
    """Of the eigenvalues other than the 1 of consensus. All are 0 for a single agent.

    Where W is not symmetric, `second` and `smallest` bound their real parts.
    """

    second: float
    smallest: float
    smallest_positive: float | None  # unknown for a large W that is not positive definite
    outline: tuple[complex, ...] = ()  # the outer eigenvalues of a W that is not symmetric

    @classmethod
    def around(cls, values: Array) -> Self:
        """The outline keeps the largest in each narrow sector, and those next to 1."""
        values = values[values.imag >= 0]
        values = values[np.argsort(-abs(values))]
        sectors = np.unique((np.angle(values) * _OUTLINE / np.pi).round(), return_index=True)[1]
        outline = values[np.union1d(sectors, np.arange(min(len(values), _OUTLINE)))]
        ends = float(values.real.max()), float(values.real.min())
        return cls(*ends, None, tuple(outline.astype(complex).tolist()))

    @property
    def eigenvalues(self) -> Array:
        """Enough to judge a rule's stability by."""
        return (
            np.array(self.outline) if self.outline else np.linspace(self.smallest, self.second, 9)
        )

    @property
    def gap(self) -> float:
        return 1 - max(self.second, -self.smallest, *map(abs, self.outline))

    @property
    def semi_definite(self) -> bool:
        return self.smallest >= -ROUNDING


def spectrum_of(matrix: Any, exploit_circulant: bool = True) -> Spectrum:
    """For a symmetric, doubly stochastic SciPy matrix of a connected graph."""
    if matrix.shape[0] == 1:
        return Spectrum(0.0, 0.0, 1.0)
    if matrix.shape[0] <= _DENSE_UP_TO:
        values = np.linalg.eigvalsh(matrix.toarray())
        return Spectrum(float(values[-2]), float(values[0]), float(values[values > ROUNDING][0]))
    matrix = matrix.tocsr()
    if exploit_circulant and (waves := _circulant_eigenvalues(matrix)) is not None:
        second, smallest = float(waves.real.max()), float(waves.real.min())
        return Spectrum(second, smallest, smallest if smallest > ROUNDING else None)
    floor = 2 * matrix.diagonal().min() - 1  # Gershgorin's bound
    second = _extremes(matrix, 2, "LA", 1 + 1e-9).min()
    smallest = float(_extremes(matrix, 1, "SA", floor - 1e-9)[0])
    return Spectrum(float(second), smallest, smallest if smallest > ROUNDING else None)


def complex_spectrum(*matrices: Any) -> Spectrum:
    """Over stochastic matrices of a strongly connected graph."""
    return Spectrum.around(np.concatenate([_others(matrix) for matrix in matrices]))


def _others(matrix: Any) -> Array:
    from scipy.sparse.linalg import ArpackNoConvergence, eigs

    if (values := _circulant_eigenvalues(matrix)) is not None:
        return values
    if matrix.shape[0] <= _DENSE_UP_TO:
        values = np.linalg.eigvals(matrix.toarray())
    else:
        start = np.random.RandomState(0).standard_normal(matrix.shape[0])
        options = {"v0": start, "ncv": 60, "tol": 1e-6, "return_eigenvectors": False}
        try:
            values = eigs(matrix, 8, maxiter=100, **options)
        except ArpackNoConvergence:
            values = eigs(matrix.tocsc(), _OUTLINE, sigma=1 + 1e-6, **options)
        values = np.append(
            values, [*values.conj()[values.imag < 0], 2 * matrix.diagonal().min() - 1]
        )
    return np.delete(values, abs(values - 1).argmin())


def _circulant_eigenvalues(matrix: Any) -> Array | None:
    """If each row is the one above moved along, they are the Fourier transform of the first."""
    agents, listed = matrix.shape[0], matrix.tocoo()
    first = matrix[[0]].toarray()[0]
    moved = first[(listed.col - listed.row) % agents]
    if listed.nnz != agents * np.count_nonzero(first) or abs(listed.data - moved).max() > 1e-15:
        return None
    return np.fft.fft(first)[1:]


def _extremes(matrix: Any, count: int, end: str, just_beyond: float) -> Any:
    """Lanczos is quick on well-connected graphs. The others factorise cheaply, so shift-invert."""
    from scipy.sparse.linalg import ArpackNoConvergence, eigsh

    start = np.random.RandomState(0).standard_normal(matrix.shape[0])
    options = {"v0": start, "ncv": 40, "tol": 1e-11, "return_eigenvectors": False}
    try:
        return eigsh(matrix, count, which=end, maxiter=40, **options)
    except ArpackNoConvergence:
        return eigsh(matrix.tocsc(), count, sigma=just_beyond, **options)


class Polynomial(NamedTuple):
    """From a = a₋ = v, each exchange gives a₊ = a + pace (W a − a) + momentum (a − a₋).

    The result is a + kept (v − a). In this form an agreed value comes out exactly.
    """

    paces: tuple[float, ...] = (1.0,)
    momenta: tuple[float, ...] = (0.0,)
    kept: float = 0.0

    @classmethod
    def of(cls, mixing: str, mixes: int, spectrum: Spectrum) -> Self:
        if mixing == "plain" or mixes == 1:
            return cls((1.0,) * mixes, (0.0,) * mixes)
        # Rounded, so that the iterates do not depend on the eigensolver's last bits.
        near, far = (float(f"{1 - end:.9g}") for end in (spectrum.second, spectrum.smallest))
        if mixing == "fastmix":
            root = sqrt(1 - max(1 - near, far - 1) ** 2)
            momentum = (1 - root) / (1 + root)
            return cls((1 + momentum,) * mixes, (momentum,) * mixes)
        # Chebyshev's semi-iteration. `left` bounds the disagreement that it leaves.
        left = spread = (far - near) / (far + near)
        omegas, omega = [1.0], 2.0
        for _ in range(mixes - 1):
            omegas.append(omega := 1 / (1 - spread**2 * omega / 4))
            left *= spread * omega / 2
        return cls(
            tuple(2 * omega / (far + near) for omega in omegas),
            tuple(omega - 1 for omega in omegas),
            left / (1 + left),  # which lifts the least eigenvalue to zero
        )

    def apply(
        self, mix: Callable[[int, Sequence[Array]], Sequence[Array]], vectors: Sequence[Array]
    ) -> Sequence[Array]:
        """`mix` is given the number of the exchange, and returns new arrays."""
        before = now = vectors
        for repeat, (pace, momentum) in enumerate(zip(self.paces, self.momenta, strict=True)):
            mixed = mix(repeat, now)
            if (pace, momentum) != (1, 0):
                mixed = [
                    a + pace * (new - a) + momentum * (a - old)
                    for new, a, old in zip(mixed, now, before, strict=True)
                ]
            before, now = now, mixed
        if not self.kept:
            return now
        return [a + self.kept * (v - a) for a, v in zip(now, vectors, strict=True)]

    def at(self, eigenvalues: Array) -> Array:
        return self.apply(lambda _, values: [eigenvalues * values[0]], [eigenvalues * 0 + 1])[0]
