"""Logistic regression against an adversary who shifts every row by y, in NumPy.

A row's loss is log(1 + exp(−b xᵀ(a + y))) − (strength / 2) ‖y‖² + (decay / 2) ‖x‖².
"""

import numpy as np

from mpi_minimax import Agent, LocalProblem


def make(agent: Agent, strength: float = 5.0, decay: float = 0.01) -> LocalProblem:
    rows, labels = agent.features.toarray(), agent.labels

    def value(x, y, batch):
        margins = labels[batch] * ((rows[batch] + y) @ x)
        return np.logaddexp(0, -margins).mean() - strength / 2 * y @ y + decay / 2 * x @ x

    def gradient(x, y, batch):
        shifted, b = rows[batch] + y, labels[batch]
        slopes = -b * np.exp(-np.logaddexp(0, b * (shifted @ x))) / len(batch)
        return slopes @ shifted + decay * x, slopes.sum() * x - strength * y

    start = np.zeros(rows.shape[1])
    return LocalProblem(
        x0=start,
        y0=start,
        gradient=gradient,
        value=value,
        score=lambda x, features: features @ x,
    )
