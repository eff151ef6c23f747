"""What a result says about how it was made."""

import os
import platform
from typing import Any

import h5py
import numpy as np

from .. import __version__
from .._core.documents import dump_yaml
from .._results.store import Column, Header
from .recorder import DESCRIPTIONS, Monitor
from .resolve import Plan


def data_record(plan: Plan) -> dict[str, Any]:
    data = plan.problem.setting.data
    record = dict(data.record) if data else {"checksums": {}}
    if plan.rows is not None:
        record["rows"] = plan.rows
    record["checksums"] = record["checksums"] | plan.spec.algorithm.checksums
    if plan.conditions.checksum:
        record["checksums"] |= {"network.compression.kind": plan.conditions.checksum}
    if plan.problem.checksum:
        record["checksums"] = record["checksums"] | {"factory": plan.problem.checksum}
    return record


def make_header(plan: Plan, monitor: Monitor, given: dict[str, Any], run_id: str = "") -> Header:
    problem, network = plan.problem, plan.network
    assert network.matrix is not None
    attributes = {
        "run_id": run_id or os.urandom(16).hex(),
        "spec": dump_yaml(plan.spec.document()),
        "spec_given": dump_yaml(given),
        "ranks": plan.world.size,
        "version": __version__,
        "python_version": platform.python_version(),
        "numpy_version": np.__version__,
        "hdf5_version": h5py.version.hdf5_version,
        "mpi_version": plan.world.library,
    }
    graph = network.matrix.record() | {"description": plan.spec.network.description}
    rounds = Column("rounds done; 0 is the starting point", dtype=np.int64)
    columns = {
        "iterates/round": rounds,
        "iterates/x": Column("each agent's x", (network.agents, problem.dim_x)),
        "iterates/y": Column("each agent's y", (network.agents, problem.dim - problem.dim_x)),
        "metrics/round": rounds,
    }
    for name in monitor.latest.keys() - {"round"}:
        dtype = np.int64 if isinstance(monitor.latest[name], int) else np.float64
        columns[f"metrics/{name}"] = Column(
            DESCRIPTIONS.get(name) or problem.describe(name), (), dtype
        )
    for name in monitor.by_agent:
        column = Column(problem.describe(name), (network.agents,))
        columns |= {"by_agent/round": rounds, f"by_agent/{name}": column}
    return Header(attributes, {"data": data_record(plan), "network": graph}, columns)
