"""Small PyTorch problems and their data, for tests in one process and on ranks."""

import os

import numpy as np
import pytest

if not os.environ.get("CI"):
    pytest.importorskip("torch", reason="PyTorch is an extra")
from torch import nn
from torch.nn.functional import cross_entropy
from torch.nn.utils.parametrizations import spectral_norm

import mpi_minimax.torch as adapter


def blobs(rows=120, classes=3, seed=0):
    """Four features, and unequal classes that they mostly tell apart."""
    random = np.random.default_rng(seed)
    shares = np.arange(2, classes + 2)
    labels = random.choice(classes, rows, p=shares / shares.sum())
    return (2.5 * np.eye(4)[labels] + random.normal(size=(rows, 4))).round(2), labels


def spec_of(factory, data=None, rounds=8, agents=2, **algorithm):
    return {
        "rounds": rounds,
        "problem": {"kind": "custom", "factory": factory},
        "data": data,
        "network": {"agents": agents, "topology": "complete"},
        "algorithm": {"method": "gt-sgda", "step": 0.2, "batch": 8} | algorithm,
        "output": {"metrics_every": 0},
    }


def normalized():
    layers = nn.Linear(4, 5), nn.BatchNorm1d(5), nn.Tanh(), nn.Dropout(0.1)
    return nn.Sequential(*layers, spectral_norm(nn.Linear(5, 3)))


def with_buffers(agent):
    return adapter.problem(agent, normalized, cross_entropy)


def digits_network():
    layers = nn.Linear(784, 64), nn.BatchNorm1d(64), nn.ReLU(), nn.Linear(64, 10)
    return nn.Sequential(nn.Flatten(), *layers)


def of_digits(agent):
    return adapter.problem(agent, digits_network, cross_entropy)
