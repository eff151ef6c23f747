"""Telling whether modules have the same frozen weights and buffers, without PyTorch."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np

from ..._core.errors import InputError

# By a tensor's name: its product with a fixed vector, and its length.
Fingerprints: TypeAlias = Mapping[str, tuple[float, float]]
_TOLERANCE = 1e-5  # of the length, since processors round differently


def first_difference(first: Fingerprints, second: Fingerprints) -> str | None:
    """The name of a tensor of the first that the second lacks, or has with other values."""
    for name, mark in first.items():
        if not np.allclose(mark, second.get(name, np.nan), rtol=0, atol=_TOLERANCE * mark[1]):
            return name
    return None


def require_same_frozen(first: Fingerprints, second: Fingerprints, whose: str) -> None:
    if name := first_difference(first, second):
        raise InputError(
            f"{whose} differ in {name}, which is frozen, so that no result holds it.",
            "In place of a module, pass a function that builds it alike every time. PyTorch's "
            "random numbers are seeded for that function, and NumPy's are not.",
            code="frozen-differs",
        )


def frozen_record(frozen: Fingerprints) -> dict[str, Any]:
    """Its part of a result's `/data`."""
    if not frozen:
        return {}
    return {"frozen": {"names": list(frozen), "fingerprints": np.array(list(frozen.values()))}}


def frozen_in(record: Mapping[str, Any]) -> Fingerprints:
    stored = record.get("frozen", {"names": [], "fingerprints": []})
    return dict(zip(stored["names"], map(tuple, stored["fingerprints"]), strict=True))
