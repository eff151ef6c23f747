"""From YAML text to the checked, typed description of one run, and back to a document."""

import copy
import os
from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import msgspec
import numpy as np
from msgspec import Meta

from .._core.arrays import Precision
from .._core.documents import (
    CODE_KEYS,
    DATA_KEYS,
    GRAPH_KEYS,
    PATH_KEYS,
    Document,
    parse_yaml,
    read_yaml,
)
from .._core.errors import InputError, unset
from .._core.keys import AutoSeconds, Number, Part, Seconds, Section, Text, Whole
from .._core.plugins import hold, is_object
from .._data.known import is_known
from .._data.objects import hold_data
from .._data.privacy import Privacy, promise_of
from .._data.spec import DataSpec
from .._io import format_of
from .._methods.algorithm import Algorithm
from .._network.spec import NetworkSpec
from .._problems import ProblemSpec, problem_kind

Source = str | os.PathLike[str] | Mapping[str, Any]
Seed = Annotated[int, Meta(ge=0, le=2**63 - 1, description="a whole number from 0 to 2^63 - 1")]
PrecisionName = Literal["float32", "float64"]
Every = Annotated[
    Annotated[int, Meta(ge=0, le=10**15)] | Literal["auto"],
    Meta(description="a whole number from 0 to 1e15, or auto"),
]


class Output(Part, frozen=True):
    iterates_every: Every = 1
    metrics_every: Every = 1
    checkpoint_seconds: Seconds = 60.0


class StopAt(Part, frozen=True):
    metric: Text
    below: Number | None = None
    above: Number | None = None

    def __post_init__(self) -> None:
        if (self.below is None) == (self.above is None):
            raise InputError("stop_at needs exactly one of below and above.", code="key-conflict")

    def is_met(self, value: float) -> bool:
        if self.below is not None:
            return value <= self.below
        return self.above is not None and value >= self.above


class Spec(msgspec.Struct, frozen=True):
    """The checked keys of one run. Any may still be `auto`, until `resolve` has settled them."""

    seed: int
    rounds: int
    problem: ProblemSpec
    data: DataSpec | None
    network: NetworkSpec
    algorithm: Algorithm
    output: Output
    stop_at: StopAt | None
    stall_seconds: float | None = None  # None is `auto`
    precision: PrecisionName = "float64"
    privacy: Privacy | None = None

    @classmethod
    def parse(cls, document: dict[str, Any]) -> Self:
        top = Section("", document)
        if "sweep" in top:
            raise InputError(
                "this spec has a sweep block.",
                f"Run it with `mpi-minimax sweep`, or add {unset('sweep')} for the one run it "
                "describes without that block.",
                code="key-conflict",
            )
        seed, rounds = top.take("seed", Seed, 0), top.take("rounds", Whole, 2000)
        stall_seconds = top.take("stall_seconds", AutoSeconds, "auto")
        precision = top.take("precision", PrecisionName, "float64")
        has_data, has_target = "data" in top, "stop_at" in top
        problem, data, network, algorithm, stop_at = map(
            top.section, ("problem", "data", "network", "algorithm", "stop_at")
        )
        output = top.section("output", meant=lambda _: "{metrics_every: 100}, or be auto")
        has_privacy, privacy = "privacy" in top, top.section("privacy", shorthand="kind")
        top.take("sweep", Literal[None])  # only so that a misspelt `sweep` is recognised
        top.finish()
        kind = problem_kind(problem)
        kind.set_defaults(data, algorithm, output)
        if has_data and kind.data_use == "never":
            raise InputError(
                f"problem {kind.name} generates its own data.",
                "Remove `data`.",
                code="key-conflict",
            )
        if precision == "float32" and not kind.has_float32:
            raise InputError(
                f"precision: float32 is for custom and PyTorch problems, and problem {kind.name} "
                "is compiled for float64.",
                "Remove `precision`.",
                code="pairing-refused",
            )
        reads_data = has_data or kind.data_use == "always"
        stated = Privacy.parse(privacy, reads_data) if has_privacy else None
        if "target" in data and not kind.takes_many_classes:
            raise InputError(
                f"data.target: classes is for custom and PyTorch problems, and problem {kind.name} "
                f"takes {'two classes' if kind.needs_classes else 'one number a row'}.",
                "Remove it. data.positive names the labels that count as positive.",
                code="pairing-refused",
            )
        parse_data = DataSpec.parse
        if stated and stated.is_differential:
            is_linear_auc = kind.name == "auc" and "model" not in problem
            parse_data = partial(stated.parse_data, is_linear_auc=is_linear_auc)
        return cls(
            seed,
            rounds,
            kind.parse(problem),
            parse_data(data) if reads_data else None,
            NetworkSpec.parse(network),
            Algorithm.parse(algorithm, private=promise_of(stated) is not None),
            output.only(Output),
            stop_at.only(StopAt) if has_target else None,
            None if stall_seconds == "auto" else stall_seconds,
            precision,
            privacy=stated,
        )

    def for_study(self) -> Self:
        """Itself, if it may run on the same rows again and again."""
        if self.privacy and self.privacy.is_differential and self.privacy.public_seed is None:
            raise InputError(
                "each run of a study would spend the budget of privacy: differential again.",
                "Make one run, or study rows that are public and set privacy.public_seed.",
                code="privacy-refused",
            )
        return self

    @property
    def dtype(self) -> Precision:
        return np.dtype(self.precision)

    def document(self) -> dict[str, Any]:
        """With every default written out. Parsing it gives this spec again."""
        sections = {
            "seed": self.seed,
            "rounds": self.rounds,
            "precision": None if self.precision == "float64" else self.precision,
            "problem": {"kind": self.problem.name, **self.problem.settings()},
            "data": self.data and self.data.settings(),
            "privacy": self.privacy and self.privacy.settings(),
            "network": self.network.settings(),
            "algorithm": self.algorithm.settings(),
            "output": self.output.settings(),
            "stop_at": self.stop_at and self.stop_at.settings(),
            "stall_seconds": self.stall_seconds,
        }
        return {key: value for key, value in sections.items() if value is not None}


def read_document(spec: Source, overrides: Mapping[str, Any] | None = None) -> Document:
    """With every path absolute: a file's are relative to it, and others to the working folder."""
    if isinstance(spec, Mapping):
        document = _plain(spec)
    elif isinstance(spec, str | os.PathLike):
        document = _anchor("", _read_file(Path(spec)), Path(spec).absolute().parent)
    else:
        raise InputError(
            f"a spec is the path of a YAML file or a mapping, not a {type(spec).__name__}.",
            code="option-value",
        )
    anchored: Document = _anchor("", with_values(document, _plain(overrides or {})), Path.cwd())
    return anchored


def _read_file(path: Path) -> Document:
    try:
        if isinstance(document := read_yaml(path), dict):
            return document
    except InputError:
        if not (os.path.isfile(path) and _is_named_like_data(path)):  # noqa: PTH113
            raise
    raise InputError(
        f"{path} is no spec: it must hold `key: value` lines.",
        "A spec is a YAML file that names the data, as in "
        "`data: {train: table.csv, label: outcome}`.",
        code="file-format",
    )


def _is_named_like_data(path: Path) -> bool:
    others = (".svm", ".libsvm", ".gz", ".bz2", ".xz", ".zst", ".zip")
    return path.suffix.lower() in others or format_of(path) != "libsvm"


def hold_objects(spec: Source, overrides: Mapping[str, Any] | None) -> None:
    """Under the names that `read_document` gives them, for a rank that does not call it."""
    for values in (spec, overrides):
        if isinstance(values, Mapping):
            _plain(values)


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """The values of `--set KEY=VALUE` options."""
    values = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals or not key.strip():
            raise InputError(
                f"--set takes KEY=VALUE, as in rounds=500, not {assignment!r}.", code="option-value"
            )
        values[key.strip()] = parse_yaml(text, f"--set {key}")
    return values


def with_values(document: Document, values: Mapping[str, Any]) -> Document:
    """A copy in which dotted keys have new values. None unsets a key."""
    document = copy.deepcopy(document)
    for dotted, value in values.items():
        # The keys of a sweep block are themselves dotted.
        *parents, last = dotted.split(".", 1 if dotted.startswith("sweep.") else -1)
        place = document
        for depth, parent in enumerate(parents, 1):
            inner = _spelled_out(".".join(parents[:depth]), place.get(parent))
            if not isinstance(inner, dict | None):
                raise InputError(
                    f"cannot set {dotted}: {parent} is a value, not a section.", code="key-value"
                )
            place[parent] = place = dict(inner or {})  # a copy, in case it is a YAML alias
        place[last] = copy.deepcopy(value)
    if "output" in document:
        document["output"] = _spelled_out("output", document["output"])
    return document


def _spelled_out(key: str, value: Any) -> Any:
    """The keys that one word stands for, where a section may be given so."""
    if not isinstance(value, str):
        return value
    if key == "output" and value.strip().lower() == "auto":
        return {"iterates_every": "auto", "metrics_every": "auto"}
    return {"kind": value} if key in ("privacy", "algorithm.schedule") else value


def _plain(value: Any, key: str = "") -> Any:
    """Paths, tuples and NumPy values from a Python caller, as YAML would have given them."""
    if key in CODE_KEYS and callable(value):
        return hold(getattr(value, "__name__", key), value)
    if key in GRAPH_KEYS and _is_graph(value):
        return hold(key, value)
    if key in GRAPH_KEYS and isinstance(value, list | tuple) and all(map(_is_graph, value)):
        return [hold(f"{key}[{turn}]", graph) for turn, graph in enumerate(value)]
    if key in DATA_KEYS and (given := hold_data(key, value)) is not value:
        return given
    if isinstance(value, Mapping):
        prefix = f"{key}." if key else ""
        return {name: _plain(inner, f"{prefix}{name}") for name, inner in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(inner) for inner in value]
    if isinstance(value, os.PathLike):
        return str(Path(value).absolute())
    return value.tolist() if hasattr(value, "tolist") else value


def _is_graph(value: Any) -> bool:
    """A networkx graph, or a matrix of any kind."""
    return hasattr(value, "is_directed") or getattr(value, "ndim", 0) == 2


def _anchor(key: str, value: Any, folder: Path) -> Any:
    if isinstance(value, dict) and key in DATA_KEYS:
        return {str(site): _anchor(key, path, folder) for site, path in value.items()}
    if isinstance(value, dict):
        prefix = "" if key in ("", "sweep") else f"{key}."
        return {name: _anchor(f"{prefix}{name}", inner, folder) for name, inner in value.items()}
    if isinstance(value, list):
        return [_anchor(key, inner, folder) for inner in value]
    if key not in PATH_KEYS or not isinstance(value, str) or not value or is_object(value):
        return value
    if key in DATA_KEYS:
        if is_known(value.lower()):
            return value.lower()
        if key != "data.train" and value.replace(".", "", 1).isdecimal():
            return float(value)
    if key in CODE_KEYS and not value.rpartition(":")[0].endswith(".py"):
        return value
    return str(folder / os.path.expanduser(value))  # noqa: PTH111 (Path's form can raise)
