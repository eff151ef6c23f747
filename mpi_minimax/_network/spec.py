"""The `network` section of a spec."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import msgspec
from msgspec import Meta

from .._core.errors import InputError, nearest, unset
from .._core.keys import Auto, AutoFraction, Flag, Fraction, Part, Registry, Seconds, Section, Text
from .._core.limits import MAX_AGENTS
from .topologies import TOPOLOGIES, Topology

Agents = Annotated[int, Meta(ge=1, le=MAX_AGENTS, description="a whole number from 1 to 1e6")]
Lazy = Annotated[bool | Auto, Meta(description="true, false or auto")]
Loss = Annotated[float, Meta(ge=0, le=0.95, description="a probability from 0 to 0.95")]
Bandwidth = Annotated[float, Meta(gt=0, le=1e100, description="a number of bytes a second above 0")]
Files = Annotated[
    Text | Annotated[list[Text], Meta(min_length=1)],
    Meta(description="a path, or a list of paths to take in turn"),
]
WeightRule = Literal["metropolis", "max-degree", "best-constant"]
Changing = Literal["matching", "one-peer"]
Bits = Annotated[int, Meta(ge=2, le=32, description="a whole number from 2 to 32")]
Options = Annotated[dict[str, Any], Meta(description="a mapping of the class's arguments")]


class Scheme(Part, frozen=True):
    pass


SCHEMES = Registry[Scheme]()


@SCHEMES.register("quantize")
class Quantize(Scheme, frozen=True):
    bits: Bits = 4


@SCHEMES.register("top-k")
class TopK(Scheme, frozen=True):
    share: Fraction = 0.2


@SCHEMES.register("rand-k")
class RandK(TopK, frozen=True):
    pass


class UsersScheme(Scheme, frozen=True):
    options: Options | None = None


class Compression(msgspec.Struct, frozen=True):
    kind: str  # a built-in name, or where the user's class is
    scheme: Scheme
    gamma: float | Auto

    @classmethod
    def parse(cls, section: Section) -> Self:
        kind = section.take("kind", Text, "quantize")
        if ":" not in kind:
            kind = re.sub(r"^(top|rand)[ _]?k$", r"\1-k", kind.lower().replace("ise", "ize"))
            if kind not in SCHEMES:
                fact = f"network.compression.kind cannot be {kind!r}."
                remedy = f"{nearest(kind, SCHEMES)} For your own, write file.py:Class."
                raise InputError(fact, remedy, code="key-value")
        gamma = section.take("gamma", AutoFraction, "auto")
        return cls(kind, section.only(SCHEMES.get(kind, UsersScheme), SCHEMES), gamma)

    @staticmethod
    def meant_by(value: object) -> str:
        """The keys that a bare value most likely stands for."""
        if bits := re.fullmatch(r"(\d+)[ -]?(bits?)?", str(value)):
            return f"{{bits: {bits[1] if bits[1] in map(str, range(2, 33)) else 4}}}"
        if isinstance(value, float) and 0 < value <= 1:
            return f"{{kind: top-k, share: {value}}}"
        is_kind = isinstance(value, str) and (value in SCHEMES or ".py:" in value)
        return f"{{kind: {value}}}" if is_kind else "{bits: 4} or {kind: top-k}"

    @property
    def description(self) -> str:
        if isinstance(self.scheme, Quantize):
            return f"{self.scheme.bits} bits"
        if isinstance(self.scheme, TopK):
            return f"{self.kind} {100 * self.scheme.share:g}%"
        return f"compressed by {self.kind.rpartition(':')[2]}"

    def settings(self) -> dict[str, Any]:
        return {"kind": self.kind, **self.scheme.settings(), "gamma": self.gamma}


class Link(Part, frozen=True):
    latency: Seconds = 0.0
    bandwidth: Bandwidth | None = None

    def __post_init__(self) -> None:
        if not self.latency and not self.bandwidth:
            fact = "network.link needs latency (seconds) or bandwidth (bytes a second)."
            raise InputError(fact, code="key-missing")

    def seconds(self, size: float) -> float:
        """For one exchange in which the busiest link carries `size` bytes."""
        return self.latency + (size / self.bandwidth if self.bandwidth else 0.0)


class NetworkSpec(msgspec.Struct, frozen=True):
    """One of `topology`, `edges` and `matrix` is set, except under `changing: one-peer`."""

    agents: int | None
    topology: Topology | None
    edges: str | list[str] | None
    matrix: str | list[str] | None
    weights: WeightRule | None
    lazy: bool | Auto
    directed: bool = False
    changing: Changing | None = None
    link_loss: float = 0.0
    message_loss: float = 0.0
    compression: Compression | None = None
    link: Link | None = None
    sites: tuple[str, ...] | None = None  # no key: the names that the data gives its agents

    @classmethod
    def parse(cls, section: Section) -> Self:
        directed = section.take("directed", Flag, False)
        changing = section.take("changing", Changing)
        graph = [key for key in ("edges", "matrix", "topology") if key in section]
        if changing == "one-peer":
            graph.insert(0, "changing: one-peer")
        if len(graph) > 1:
            raise _conflict(graph[0], graph[1], "graph")
        weighing = {"matrix": "matrix" in section, "changing": changing, "directed": directed}
        weighed_by = next((key for key, given in weighing.items() if given), None)
        if weighed_by and "weights" in section:
            raise _conflict(weighed_by, "weights", "weights")
        edges, matrix = section.take("edges", Files), section.take("matrix", Files)
        topology = section.choose("topology", TOPOLOGIES, "complete" if changing else "ring")
        compresses, timed = "compression" in section, "link" in section
        compression = section.section("compression", meant=Compression.meant_by)
        link = section.section("link", meant=lambda _: "{latency: 0.02, bandwidth: 1.25e6}")
        network = cls(
            section.take("agents", Agents),
            section.build(TOPOLOGIES[topology]) if graph in ([], ["topology"]) else None,
            edges,
            matrix,
            section.take("weights", WeightRule, None if weighed_by else "metropolis"),
            section.take("lazy", Lazy, "auto"),
            directed and changing != "one-peer",
            changing,
            section.take("link_loss", Loss, 0.0),
            section.take("message_loss", Loss, 0.0),
            Compression.parse(compression) if compresses else None,
            link.only(Link) if timed else None,
        )
        section.finish(TOPOLOGIES)
        if changing and (network.directed or matrix or len(network.files) > 1):
            raise InputError(
                "network.changing: matching pairs neighbours in one undirected graph.",
                "Give it a topology or one file of edges, without network.directed.",
                code="key-conflict",
            )
        return network

    @property
    def files(self) -> list[str]:
        """The graphs or matrices that are taken in turn, a round each."""
        given = self.edges or self.matrix or []
        return [given] if isinstance(given, str) else given

    @property
    def changes(self) -> bool:
        return bool(self.changing) or len(self.files) > 1

    @property
    def is_one_way(self) -> bool:
        return self.directed or self.changing == "one-peer"

    @property
    def is_plain(self) -> bool:
        """Fixed, undirected, lossless and uncompressed."""
        lossy = self.link_loss or self.message_loss
        return not (self.directed or self.changes or lossy or self.compression)

    @property
    def description(self) -> str:
        """Such as `directed ring, 30% of links down, 4 bits`."""
        if self.changing == "one-peer":
            graph = "one-peer exponential"
        elif len(self.files) > 1:
            graph = f"{len(self.files)} graphs in turn"
        else:
            graph = self.topology.name if self.topology else Path(self.files[0]).name
        if self.changing == "matching":
            graph = f"random matchings of {'all agents' if graph == 'complete' else graph}"
        words = [
            f"directed {graph}" if self.directed else graph,
            self.link_loss and f"{100 * self.link_loss:g}% of links down",
            self.message_loss and f"{100 * self.message_loss:g}% of messages lost",
            self.compression and self.compression.description,
        ]
        return ", ".join(str(word) for word in words if word)

    def settings(self) -> dict[str, Any]:
        values: dict[str, Any] = {"agents": self.agents}
        if self.topology:
            values |= {"topology": self.topology.name, **self.topology.settings()}
        values |= {key: getattr(self, key) for key in ("edges", "matrix", "weights", "lazy")}
        for key in ("directed", "changing", "link_loss", "message_loss"):
            values[key] = getattr(self, key) or None
        values["compression"] = self.compression and self.compression.settings()
        values["link"] = self.link and self.link.settings()
        return {key: value for key, value in values.items() if value is not None}


def _conflict(first: str, second: str, what: str) -> InputError:
    fact = f"network.{first} and network.{second} each give the {what}."
    remedy = f"Keep one: {unset(f'network.{second}')} removes the second."
    return InputError(fact, remedy, code="key-conflict")
