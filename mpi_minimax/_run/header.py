"""What a result says about how it was made. Only rank 0 imports this."""

import os
import platform
from collections.abc import Collection, Mapping
from typing import Any

import h5py
import numpy as np

from .. import __version__
from .._io import was_misread
from .._results.sources import Header, Recorded
from .recorder import DESCRIPTIONS
from .resolved import Resolved


def data_record(resolved: Resolved) -> dict[str, Any]:
    """The data's own record, with the checksums of users' code."""
    record = dict(resolved.data.record) if resolved.data else {"checksums": {}}
    record |= resolved.problem.record
    if resolved.rows is not None:
        record["rows"] = resolved.rows
    if resolved.data and resolved.data_warnings:
        record["warnings"] = list(resolved.data_warnings)
    code = resolved.algorithm.checksums | {
        "network.compression.kind": resolved.conditions.checksum,
        "factory": resolved.problem.checksum,
    }
    record["checksums"] = record["checksums"] | {key: own for key, own in code.items() if own}
    return record


def _format_version(resolved: Resolved) -> int:
    """The least that suffices, so that an earlier release refuses only what it would misread."""
    needs_format_2: list[bool] = [
        # One condition a line, each with its row in docs/reference/result-file.md.
        resolved.problem.gate.promise is not None,
        _has_corrected_reading(resolved),
        bool(resolved.data and (resolved.data.classes or resolved.data.shape)),
        resolved.problem.buffers.size > 0,
        resolved.problem.dim == resolved.problem.dim_x,
        resolved.algorithm.rule.solution != "z",
        "model" in resolved.spec.problem.settings(),
    ]
    return 2 if any(needs_format_2) else 1


def _has_corrected_reading(resolved: Resolved) -> bool:
    """Unprepared, an earlier release refuses the gaps and text that its misreading would give."""
    data, spec = resolved.data, resolved.spec.data
    if not (data and spec and data.prepared and data.record["reading"] > 2):
        return False
    files: list[str] = []
    for given in (spec.train, *spec.held_out_files().values()):
        several = given.values() if isinstance(given, dict) else given
        files += [given] if isinstance(given, str) else several
    return any(was_misread(file, spec.format) for file in files)


def make_header(
    resolved: Resolved, metrics: Mapping[str, float], by_agent: Collection[str]
) -> Header:
    """`metrics` has a value of each, which shows its type."""
    spec, problem, agents = resolved.spec, resolved.problem, resolved.agents
    attributes = {
        "format_version": _format_version(resolved),
        "run_id": os.urandom(16).hex(),
        "ranks": resolved.world.size,
        "version": __version__,
        "python_version": platform.python_version(),
        "numpy_version": np.__version__,
        "hdf5_version": h5py.version.hdf5_version,
        "mpi_version": resolved.world.library,
    }
    assert resolved.matrix is not None
    network = resolved.matrix.record() | {"description": spec.network.description}
    rounds = Recorded("rounds done; 0 is the starting point", dtype=np.int64)
    columns = {
        "iterates/round": rounds,
        "iterates/x": Recorded("each agent's x", (agents, problem.dim_x), spec.dtype),
        "iterates/y": Recorded("each agent's y", (agents, problem.dim - problem.dim_x), spec.dtype),
        "metrics/round": rounds,
    }
    for name in metrics.keys() - {"round"}:
        description = DESCRIPTIONS.get(name) or problem.describe(name)
        dtype = np.int64 if isinstance(metrics[name], int) else np.float64
        columns[f"metrics/{name}"] = Recorded(description, dtype=dtype)
    for name in by_agent:
        columns["by_agent/round"] = rounds
        columns[f"by_agent/{name}"] = Recorded(problem.describe(name), (agents,))
    groups = {"data": data_record(resolved), "network": network}
    documents = {"spec": spec.document(), "spec_given": resolved.given.document()}
    return Header(attributes, groups, columns, documents)
