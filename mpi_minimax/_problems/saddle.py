"""Problems whose J is ½ (z − z*)ᵀ H (z − z*) plus a constant, with H negative definite in y."""

import numpy as np

from .._core.arrays import Floats
from .base import Problem, squared_norms

_ITERATIONS = 20_000


class QuadraticSaddle(Problem):
    def _settle(self, hessian: Floats, saddle: Floats, value: float = 0) -> None:
        """`saddle` is z* with no constraint, and `value` is J there."""
        self.hessian, self.saddle, self._value = hessian, saddle, value
        dx = self.dim_x
        cross, minus_c = hessian[:dx, dx:], hessian[dx:, dx:]
        self._primal_hessian = hessian[:dx, :dx] - cross @ np.linalg.solve(minus_c, cross.T)
        self._solution = self.world.on_root(self._solve) if self.constrained else saddle

    def _measure(self, points: Floats) -> dict[str, Floats]:
        errors = points - self.saddle
        errors_x = errors[:, : self.dim_x]
        # One product a point, so that a point's bits do not depend on how many there are.
        gradients = (self.hessian @ errors[:, :, None])[:, :, 0]
        primal_gradients = (self._primal_hessian @ errors_x[:, :, None])[:, :, 0]
        primal_value = self._value + (errors_x * primal_gradients).sum(axis=1) / 2
        metrics = {
            **self._first_order(points, gradients),
            "objective": self._value + (errors * gradients).sum(axis=1) / 2,
            **self._primal(points, primal_value, primal_gradients),
        }
        if self._solution is not None:
            metrics["distance"] = np.sqrt(squared_norms(points - self._solution))
        return metrics

    def _solve(self) -> Floats | None:
        """The saddle point under the constraints, by extragradient. None if that is too slow."""
        step = self.signed_steps(np.array([-0.7, 0.7])) / np.linalg.norm(self.hessian, 2)
        z = free = self.saddle[None]
        for _ in range(_ITERATIONS):
            ahead = self.project(z + step * ((z - free) @ self.hessian), step)
            if np.abs(ahead - z).max() <= 2e-15 * max(np.abs(z).max(), np.abs(free).max()):
                return np.asarray(ahead[0])
            z = self.project(z + step * ((ahead - free) @ self.hessian), step)
        return None
