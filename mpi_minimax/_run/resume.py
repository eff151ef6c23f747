"""Continuing a stored run: what may change, what is compared, and what is restored.

The outcome is the same run, or a refusal that says what differs. A stored spec is compared, and
code is never imported from it.
"""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from msgspec.structs import replace

from .._core.arrays import Floats, Integers, offsets
from .._core.costs import COSTS
from .._core.documents import CODE_KEYS, PATH_KEYS, flatten, parse_yaml
from .._core.errors import InputError, listed, option
from .._core.keys import Section
from .._core.notes import Note, collecting
from .._methods.algorithm import Algorithm
from .._network.matrix import MixingMatrix
from .._parallel.world import World
from .._problems.neural.frozen import first_difference, frozen_in
from .disclosure import EXPOSED
from .recorder import grids_of
from .resolve import new_matrix, resolve
from .resolved import Resolved
from .solver import Solver
from .spec import Spec

if TYPE_CHECKING:
    from .._results.sources import Header

_MAY_CHANGE = ("rounds", "stop_at", "stall_seconds", "output")
_NAMES_ONLY = ("algorithm.method", "algorithm.label")  # the parts themselves are compared


class Earlier:
    """A stored run that is to go on. All ranks call its methods together, unless they say not."""

    def __init__(self, world: World, path: Path, given: Spec) -> None:
        self._world, self._path, self._given = world, path, given
        self.status, self.rounds_done, self.timing, self.closing_rows, self._spec = world.on_root(
            self._open
        )

    @property
    def sent(self) -> Mapping[str, Any]:
        """On rank 0, what the sites had sent by the last commit."""
        return self._source.header.groups["sent"] if self._world.is_root else {}

    def resolve(self) -> Resolved:
        """With the network, the reading of the data and the `auto` values that the run had."""
        data = self._stored.data if self._world.is_root else None
        resolved = resolve(self._spec, self._world, make_matrix=self._matrix, stored_data=data)
        self._world.on_root(lambda: self._require_same_data(resolved))
        return replace(resolved, given=self._given)

    def metrics(self) -> set[str]:
        """The names of those that it recorded, which may be fewer than this release has."""
        columns = self._world.on_root(lambda: list(self._source.header.columns))
        return {name.partition("/")[2] for name in columns}

    def restore(self, solver: Solver) -> dict[str, Any]:
        """Deals the state, which is kept by agent, to the ranks of today. Returns the counters."""
        world = self._world
        counters, shapes = world.on_root(
            lambda: (self._source.header.groups["state"], self._source.state_shapes())
        )
        if not world.is_root:  # rank 0 carries the sums over ranks
            counters = counters | {name: 0 for name in COSTS if COSTS[name].over_ranks == "sum"}
        solver.carry_on(counters)
        rooms = {name: solver.room_for(name, shape[1]) for name, shape in shapes.items()}
        for name, room in (solver.state | rooms).items():
            if room is None:
                continue
            ends = offsets(world.allgather(len(room)))
            with world.together():
                if shapes.get(name) != (ends[-1], room.shape[1]):
                    raise self._refusal(f"/state/{name} does not fit this run")
            room[:] = world.scatter(partial(self._state_rows, name, ends))
        return dict(counters)

    def continued(self, header: "Header") -> "Header":
        """On rank 0: a new run's header, with what stays as the stored run had it."""
        first = {key: value for key, value in self._first_given().items() if key not in _MAY_CHANGE}
        data = dict(header.groups["data"])
        if data.get("reading") == 1:  # to earlier releases, any number means today's reading
            del data["reading"]
        if "warnings" in self._stored.data:
            data["warnings"] = self._stored.data["warnings"]
        return replace(
            header,
            attributes=header.attributes | {"run_id": self._stored.attributes["run_id"]},
            groups=header.groups | {"data": data},
            documents=header.documents | {"spec_given": self._given.document() | first},
        )

    def notes_with(self, new: Iterable[Note], data_warnings: Iterable[str]) -> list[Note]:
        """On rank 0: the stored notes, and then those of a kind that the run has not given yet."""
        from .._results.record import stored_notes

        kept = [note for note in stored_notes(self._stored) if note.code != "run-stopped"]
        if self._given.privacy:
            kept = [note for note in kept if note.code != EXPOSED]
        codes, texts = {note.code for note in kept}, {note.text for note in kept}
        if "data-warning" in codes:  # an earlier release gave them, in its own words
            texts.update(data_warnings)
        return kept + [note for note in new if note.code not in codes and note.text not in texts]

    def _open(self) -> tuple[str, int, dict[str, dict[str, float]], list[str], Spec]:
        from .._results.record import Record
        from .._results.sources import FileSource

        self._source = FileSource(self._path)
        self._stored = stored = Record(self._source)
        self._require_same_spec()
        # A row that is there only because the run ended goes, as if it had never stopped.
        closing_rows = [
            series
            for series, grid in grids_of(stored.spec["output"]).items()
            if stored.status != "running" and grid.closes_with(stored.rounds_done)
        ]
        spec = _with_stored_values(self._given, stored.spec)
        return stored.status, stored.rounds_done, stored.timing, closing_rows, spec

    def _require_same_spec(self) -> None:
        """A key may have the value that it was given, or the one that `auto` gave it."""
        spec, stored = self._given, self._stored
        new, given, resolved = map(flatten, (spec.document(), self._first_given(), stored.spec))
        for keys in (new, given, resolved):
            if keys.get("privacy.kind") == "none":  # which only silences a note
                del keys["privacy.kind"]
        given = _defaults(spec, new.keys() - given.keys() - resolved.keys()) | given
        changes = [
            f"{key} was {resolved.get(key, 'not set')} and is now {new.get(key, 'not set')}"
            for key in {**given, **new}
            if not key.startswith(_MAY_CHANGE + _NAMES_ONLY)
            and new.get(key) not in (given.get(key), resolved.get(key))
            # Files may move: their contents are compared once they are read.
            and not (key in PATH_KEYS and _outline(key, new) == _outline(key, given))
        ]
        if changes:
            raise self._refusal("; ".join(changes))
        if spec.rounds < stored.rounds_done:
            reason = f"it has {stored.rounds_done} rounds, and rounds is {spec.rounds}"
            raise self._refusal(reason).with_remedy("A run can only be extended.")

    def _matrix(self, spec: Spec) -> MixingMatrix:
        """As stored, since another version of a library might draw another graph."""
        stored, files = self._stored, spec.network.files
        # The stored matrix has an agent for each site, so this cannot wait for the checksums.
        before, now = list(stored.data.get("sites", ())), list(spec.network.sites or ())
        if len(before) != len(now):
            counts = f"the run had {len(before):,} sites, and there are now {len(now):,}"
            raise self._refusal(f"{counts} ({_changed_names(before, now)})")
        with collecting(hold=True):
            checksum = new_matrix(spec).source_checksum if files else ""
        if checksum != stored.network["checksum"]:
            raise self._refusal(f"{' or '.join(files)} has changed")
        return MixingMatrix.restored(stored.network, stored.spec["network"])

    def _require_same_data(self, resolved: Resolved) -> None:
        from .header import data_record

        old, new, keys = self._stored.data, data_record(resolved), flatten(resolved.spec.document())
        changed = [
            str(keys.get(name) or keys["problem.factory" if name == "factory" else f"data.{name}"])
            for name, checksum in new["checksums"].items()
            if checksum != old["checksums"].get(name)
        ]
        if not changed and (name := first_difference(frozen_in(old), frozen_in(new))):
            raise self._refusal(f"the frozen tensor {name} has changed")
        dealt = {"rows", "train_rows", "positives"} & old.keys()
        if not changed and all(np.array_equal(new.get(key, ()), old[key]) for key in dealt):
            return
        what = " and ".join(changed) or "the rows that the agents get"
        reason = f"the checksum of {what} differs from the stored one"
        reason += ", so the data or code has changed"
        if signs := _changed_sites(old, new):
            reason += f" ({signs})"
        raise self._refusal(reason)

    def _state_rows(self, name: str, ends: Integers) -> Iterable[Floats]:
        return self._source.state_rows(name, ends)

    def _first_given(self) -> Any:
        return parse_yaml(self._stored.attributes["spec_given"], f"the spec in {self._path}")

    def _refusal(self, reason: str) -> InputError:
        return InputError(
            f"cannot resume {self._path}: {reason}.",
            f"Only {', '.join(_MAY_CHANGE)} and labels may change. Undo that, or start afresh with "
            f"{option('--force')}.",
            code="resume-changed",
        )


def _with_stored_values(spec: Spec, stored: Mapping[str, Any]) -> Spec:
    """With the values that `auto` took before. Code comes from `spec`, never from a result."""
    own = {role: plugin.reference for role, plugin in spec.algorithm.plugins.items()}
    keys = stored["algorithm"] | own | {"label": spec.algorithm.label}
    network = spec.network
    if network.compression:
        gamma = stored["network"]["compression"]["gamma"]
        network = replace(network, compression=replace(network.compression, gamma=gamma))
    return replace(spec, algorithm=Algorithm.parse(Section("algorithm", keys)), network=network)


def _defaults(spec: Spec, keys: set[str]) -> dict[str, Any]:
    """Of keys that a stored spec lacks, as it does those that came after its release."""

    def pruned(section: dict[str, Any], prefix: str) -> dict[str, Any]:
        kept = {
            key: pruned(value, f"{prefix}{key}.") if isinstance(value, dict) else value
            for key, value in section.items()
            if f"{prefix}{key}" not in keys
        }
        return {key: value for key, value in kept.items() if value != {}}

    try:
        defaults = flatten(Spec.parse(pruned(spec.document(), "")).document()) if keys else {}
    except InputError:
        return {}
    return {key: value for key, value in defaults.items() if key in keys}


def _outline(key: str, values: Mapping[str, Any]) -> Any:
    """A key's value with its paths left out."""
    value = values.get(key)
    if key in CODE_KEYS:  # a built-in's name, or which of a file's classes
        return (":" in value, value.rpartition(":")[2]) if value else None
    if isinstance(value, dict):
        return list(value)
    return [""] * len(value) if isinstance(value, list) else "" if isinstance(value, str) else value


def _changed_sites(old: Mapping[str, Any], new: Mapping[str, Any]) -> str:
    """One checksum covers all sites, so only their names and counts can show which changed."""
    before, now = list(old.get("sites", ())), list(new.get("sites", ()))
    if before != now:
        return _changed_names(before, now)
    for key, rows in (("rows", "training rows"), ("positives", "positive training rows")):
        if not now or key not in old:
            continue
        counts = zip(now, new[key], old[key], strict=True)
        if signs := [f"site {x} has {n:,} {rows} and had {m:,}" for x, n, m in counts if n != m]:
            return listed(signs)
    return ""


def _changed_names(before: Sequence[str], now: Sequence[str]) -> str:
    changes = {"gone": set(before) - set(now), "new": set(now) - set(before)}
    named = [f"{change}: {listed(sorted(sites))}" for change, sites in changes.items() if sites]
    return "; ".join(named) or f"the sites' order changed, from {listed(before)} to {listed(now)}"
