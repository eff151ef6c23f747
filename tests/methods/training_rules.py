"""Rules that ask for one side's gradient, a batch twice, the layers, or another solution."""

import numpy as np

from mpi_minimax import Strategy, strategies


class Alternating(Strategy):
    def round(self, s, run):
        step = run.step.copy()
        step[run.y] = 0
        z = run.project(s.z + run.step * run.gradient(s.z, only=run.x), step)
        s.z = run.project(run.mix(z=z) + run.step * run.gradient(z, only=run.y))


class SameSample(Strategy):
    def round(self, s, run):
        ahead = run.project(s.z + run.step * run.gradient(s.z))
        s.z = run.project(run.mix(z=s.z) + run.step * run.gradient(ahead, same_batch=True))


class Layerwise(Strategy):
    def round(self, s, run):
        g = run.gradient(s.z)
        for layer in run.layers:
            g[:, layer] /= np.maximum(run.norm(g[:, layer]), 1e-12)
        s.z = run.project(run.mix(z=s.z) + run.step * g)


class Averaged(Alternating):
    state = ("mean",)
    solution = "mean"

    def round(self, s, run):
        super().round(s, run)
        s.mean += (s.z - s.mean) / (run.round + 1)


class Smoothed(strategies.AtcTracking):
    state = ("tracker", "last_g", "mean")
    solution = "mean"

    def round(self, s, run):
        super().round(s, run)
        s.mean = 0.75 * s.mean + 0.25 * s.z
