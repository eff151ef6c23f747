"""Saving a run, and continuing a stored one: the same run, or a refusal that says what differs."""

from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from msgspec.structs import replace

from .._core.arrays import Floats, offsets
from .._core.documents import CODE_KEYS, PATH_KEYS, flatten, parse_yaml
from .._core.errors import InputError, listed
from .footprint import require_disk_for
from .output import Output
from .recorder import Monitor, grids_of
from .resolve import Note, Plan, make_plan, new_matrix
from .solver import Solver
from .spec import Spec

if TYPE_CHECKING:
    from .._network.matrix import MixingMatrix
    from .._results.reader import Result
    from .._results.store import Store

_MAY_CHANGE = ("rounds", "stop_at", "stall_seconds", "output")
_REMEDY = "Only rounds, stop_at and output may change. Undo that, or start afresh with --force."


class Checkpoint:
    """All ranks call its methods together. A stored spec is compared, and never imported from."""

    def __init__(self, output: Output, given: Spec, resume: bool, force: bool) -> None:
        self._output, self._world, self._given = output, output.world, given
        self._earlier: Result | None = None  # on rank 0
        # The stored run's status, if there is one, and the values that `auto` took in it.
        self.status, self._spec = self._world.on_root(lambda: self._find(resume, force))

    def plan(self, note: Note) -> Plan:
        earlier = self._earlier
        matrix = partial(_matrix, earlier) if earlier else partial(new_matrix, note=note)
        plan = make_plan(self._spec, self._world, matrix, note, earlier.data if earlier else None)
        with self._world.together():
            if earlier:
                _require_same_data(earlier, plan)
        self._agents = plan.network.agents
        return plan

    def restore(self, solver: Solver) -> None:
        """Deals the stored state, which is kept by agent, to however many ranks there are now."""
        if not self.status:
            return
        world, store = self._world, self._output.store
        counters, shapes = world.on_root(lambda: store and store.stored_state()) or ({}, {})
        solver.carry_on(counters)
        rooms = {name: solver.room_for(name, shape[1]) for name, shape in shapes.items()}
        for name, room in (solver.state | rooms).items():
            if room is not None:
                ends = offsets(world.allgather(len(room)))
                with world.together():
                    if shapes.get(name) != (ends[-1], room.shape[1]):
                        raise _refusal(self._output, f"/state/{name} does not fit this run")
                room[:] = world.scatter(
                    partial(store.stored_rows, name, ends) if store else list[Floats]
                )

    def begin(self, plan: Plan, monitor: Monitor) -> None:
        """The first change to what is stored."""

        def begin(store: "Store") -> None:
            from .header import make_header

            earlier, path, given = self._earlier, store.layout.path, self._given.document()
            if earlier:
                kept = {k: v for k, v in _first_given(earlier).items() if k not in _MAY_CHANGE}
                header = make_header(plan, monitor, given | kept, earlier.attributes["run_id"])
                store.carry_on(header, _closing_rows(earlier))
                require_disk_for(plan, path, earlier.rounds_done, 0)
            else:
                require_disk_for(plan, path, 0, store.bytes_held())
                store.start_afresh(make_header(plan, monitor, given))

        self._output.on_store(begin)

    def save(
        self,
        status: str,
        groups: dict[str, Any],
        seconds: Mapping[str, float],
        state: Mapping[str, Floats],
    ) -> None:
        """`seconds` are this rank's in each phase, since this process began the run."""
        own, world = list(seconds.values()), self._world
        kinds = {"slowest": world.max(own), "mean": world.sum(own) / world.size}
        before = self._earlier.timing if self._earlier else {}
        timing = {
            phase: {kind: kinds[kind][i] + before.get(phase, {}).get(kind, 0) for kind in kinds}
            for i, phase in enumerate(seconds)
        }
        kept = {} if status == "diverged" else state
        attributes: dict[str, Any] = {
            "status": status,
            "saved_at": datetime.now(UTC).isoformat(timespec="seconds"),
        }
        attributes |= self._slowest(seconds["gradients"] + seconds["update"])
        self._output.commit(attributes, groups | {"timing": timing}, kept)

    def _slowest(self, computing: float) -> dict[str, Any]:
        """The rank that computes longest, which is the one that the others wait for."""
        world = self._world
        most, mean = world.max([computing])[0], world.sum([computing])[0] / world.size
        if world.size == 1 or not mean > 0:
            return {}
        rank = int(world.max([world.rank if computing == most else 0])[0])
        return {
            "slowest_rank": rank,
            "slowest_rank_name": world.name_of(rank, self._agents),
            "slowest_rank_ratio": most / mean,
        }

    def _find(self, resume: bool, force: bool) -> tuple[str | None, Spec]:
        from .._results.reader import Result

        path, store = self._output.path, self._output.store
        if not store or store.layout.head() is None or force:
            return None, self._given
        if not resume:
            raise InputError(
                f"{path if path.exists() else store.layout.parts} already holds a run. Continue "
                "it with --resume, replace it with --force, or choose another output with -o."
            )
        self._earlier = Result(store.layout.path)
        return self._earlier.status, _continued(self._earlier, self._given)


def _refusal(stored: "Result | Output", reason: str) -> InputError:
    return InputError(f"cannot resume {stored.path}: {reason}. {_REMEDY}")


def _first_given(earlier: "Result") -> Any:
    return parse_yaml(earlier.attributes["spec_given"], f"the spec in {earlier.path}")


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


def _continued(earlier: "Result", spec: Spec) -> Spec:
    new, given, resolved = map(flatten, (spec.document(), _first_given(earlier), earlier.spec))
    given = _defaults(spec, new.keys() - given.keys() - resolved.keys()) | given
    changes = [
        f"{key} was {resolved.get(key, 'not set')} and is now {new.get(key, 'not set')}"
        for key in {**given, **new}
        if not key.startswith((*_MAY_CHANGE, "algorithm.method", "algorithm.label"))
        and new.get(key) not in (given.get(key), resolved.get(key))
        # Files may move: their contents are compared once they are read.
        and not (key in PATH_KEYS and _outline(key, new) == _outline(key, given))
    ]
    if changes:
        raise _refusal(earlier, "; ".join(changes))
    if spec.rounds < earlier.rounds_done:
        raise InputError(
            f"cannot resume {earlier.path}: it has {earlier.rounds_done} rounds, and "
            f"rounds is {spec.rounds}. A run can only be extended."
        )
    algorithm = spec.algorithm.as_stored(earlier.spec["algorithm"])
    return replace(
        spec, algorithm=algorithm, network=spec.network.as_stored(earlier.spec["network"])
    )


def _outline(key: str, values: Mapping[str, Any]) -> Any:
    """A key's value with its paths left out."""
    value = values.get(key)
    if key in CODE_KEYS:  # a built-in's name, or which of a file's classes
        return (":" in value, value.rpartition(":")[2]) if value else None
    if isinstance(value, dict):
        return list(value)
    return [""] * len(value) if isinstance(value, list) else "" if isinstance(value, str) else value


def _matrix(earlier: "Result", spec: Spec) -> "MixingMatrix":
    """As stored, since another version of a library might draw another graph."""
    from .._network.matrix import MixingMatrix

    files = spec.network.files
    checksum = new_matrix(spec, lambda _: None).source_checksum if files else ""
    if checksum != earlier.network["checksum"]:
        raise _refusal(earlier, f"{' or '.join(files)} has changed")
    return MixingMatrix.restored(earlier.network, earlier.spec["network"])


def _require_same_data(earlier: "Result", plan: Plan) -> None:
    from .header import data_record

    sources, new, old = flatten(plan.spec.document()), data_record(plan), earlier.data
    changed = [
        str(
            sources.get(name) or sources["problem.factory" if name == "factory" else f"data.{name}"]
        )
        for name, checksum in new["checksums"].items()
        if checksum != old["checksums"].get(name)
    ]
    keys = ["rows", "train_rows", *({"positives"} & old.keys())]
    same = (np.array_equal(new.get(key, ()), old.get(key, ())) for key in keys)
    if changed or not all(same):
        what = " and ".join(changed) or "the rows that the agents get"
        reason = "differs from the stored one, so the data or code has changed"
        if not changed or new["checksums"].get("train") != old["checksums"].get("train"):
            reason += _changed_sites(old, new)
        raise _refusal(earlier, f"the checksum of {what} {reason}")


def _changed_sites(old: Mapping[str, Any], new: Mapping[str, Any]) -> str:
    """As far as names and counts show it, since one checksum covers all sites."""
    before, now = list(old.get("sites", ())), list(new.get("sites", ()))
    if not before or len(before) != len(now):
        return ""
    signs, moved = [], [(x, y) for x, y in zip(before, now, strict=True) if x != y]
    if moved:
        was, are = (listed(names) for names in zip(*moved, strict=True))
        what = "order" if set(before) == set(now) else "names"
        signs.append(f"the sites' {what} changed, from {was} to {are}")
    counts = {"rows": "training rows", "positives": "positive training rows"}
    places = {site: at for at, site in enumerate(before)}
    for at, site in enumerate(now):
        # A site that moved draws another split, which may hold other positives.
        keys = [] if site not in places else list(counts) if places[site] == at else ["rows"]
        for key in (key for key in keys if key in old and key in new):
            if (count := new[key][at]) != (stored := old[key][places[site]]):
                signs.append(f"site {site} has {count:,} {counts[key]} and had {stored:,}")
                break
    return f" ({'; '.join(signs[:6]) or 'the counts of rows do not show at which site'})"


def _closing_rows(earlier: "Result") -> Iterator[str]:
    """The series that end in a row that is there only because the run ended."""
    for series, grid in grids_of(earlier.spec["output"]).items():
        if earlier.status != "running" and grid.closes_with(earlier.rounds_done):
            yield series
