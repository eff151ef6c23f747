"""What leaves the sites of a run: told beforehand, and kept in the result."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from .._core.notes import warn
from .._core.plugins import is_object
from .._data.gate import Gate
from .._data.messages import MESSAGES, RELEASES
from .._data.opening import OpenedData
from .spec import Spec

EXPOSED = "privacy-unset"


def warn_of_exposure(spec: Spec, opened: OpenedData) -> None:
    """Objects that one process holds have no other rank to hide from."""
    in_one_process = opened.gate.ranks == 1 and all(map(is_object, opened.files.values()))
    if spec.privacy is None and len(opened.files) > 1 and not in_one_process:
        warn(
            EXPOSED,
            "other ranks can rebuild each site's rows from what this run sends, and the result "
            "tells of single rows. `privacy: sums` stops that, and `privacy: none` silences this "
            "note.",
        )


def _description(what: str, gate: Gate) -> str:
    if gate.rows_are_dropped and what not in RELEASES:
        return "worked out from the noisy releases alone"
    return MESSAGES[what].description if what in MESSAGES else ""


def sent_group(gate: Gate, earlier: Mapping[str, Any]) -> dict[str, Any]:
    """On rank 0, a result's `/sent`, added to that of the run that is being resumed.

    All ranks call this together.
    """
    sent = {}
    if earlier:
        keys = zip(earlier["what"], earlier["to"], strict=True)
        sent = dict(zip(keys, earlier["numbers"].T, strict=True))
    for key, numbers in gate.sent().items():
        sent[key] = sent.get(key, 0) + numbers
    return {
        "what": [what for what, _ in sent],
        "to": [to for _, to in sent],
        "description": [_description(what, gate) for what, _ in sent],
        "numbers": np.array(list(sent.values())).T,
    }
