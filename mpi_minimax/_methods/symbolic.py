"""A linear rule, run once on symbols, yields the linear maps that it stands for."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal, NamedTuple, NoReturn, cast

import numpy as np

from .._core.arrays import Floats
from .state import holding
from .strategy import Run, Strategy

Factor = float | Floats
StageKind = Literal["gradient", "mix", "project"]
_NOT_LINEAR = (
    "a rule with linear = True may only add vectors, and multiply them by numbers or run.step. "
    "To write any NumPy, put linear = False in the class, with a step_bound for `auto` steps."
)


class Vector:
    """A linear combination of named vectors."""

    __array_ufunc__ = None  # so that `array * vector` reaches __rmul__

    def __init__(self, terms: Mapping[str, Factor]) -> None:
        self.terms = dict(terms)

    @classmethod
    def named(cls, name: str) -> "Vector":
        return cls({name: 1.0})

    @property
    def plain_name(self) -> str | None:
        """The name of the stored vector that this one is, if it needs no arithmetic."""
        (name, factor), *others = self.terms.items()
        return name if not others and np.all(factor == 1) else None

    def times(self, scale: Any) -> "Vector":
        return Vector({name: scale * factor for name, factor in self.terms.items()})

    def __add__(self, other: "Vector") -> "Vector":
        terms = _linear(other).terms
        return Vector(
            self.terms | {name: self.terms.get(name, 0.0) + terms[name] for name in terms}
        )

    def __sub__(self, other: "Vector") -> "Vector":
        return self + -_linear(other)

    def __neg__(self) -> "Vector":
        return -1.0 * self

    def __mul__(self, scale: Factor) -> "Vector":
        if isinstance(scale, Vector) or np.shape(scale) not in ((), (2,)):
            raise TypeError(_NOT_LINEAR)
        return self.times(scale)

    __rmul__ = __mul__

    def __truediv__(self, scale: Factor) -> "Vector":
        return self * (1 / scale)

    def _refuse(self, *others: object, **options: object) -> NoReturn:
        raise TypeError(_NOT_LINEAR)

    __radd__ = __rsub__ = __rtruediv__ = __pow__ = __abs__ = __bool__ = __len__ = _refuse
    __lt__ = __le__ = __gt__ = __ge__ = __getitem__ = __setitem__ = __array__ = _refuse
    __getattr__ = _refuse


class Stage(NamedTuple):
    """Something between a round's linear maps."""

    kind: StageKind
    inputs: dict[str, Vector]  # by the names of their results
    messages: tuple[str, ...] = ()  # the rule's names for what it mixes
    step: Factor = 0  # of a projection


class Symbolic:
    """The `run` of a linear rule. A subclass says what gradients and mixes give."""

    def __init__(self, strategy: Strategy, step_x: float, step_y: float) -> None:
        self.step = np.array([-step_x, step_y])
        names = dict.fromkeys(("z", *strategy.state, *strategy.scalars))
        s = holding({name: Vector.named(name) for name in names})
        strategy.round(s, cast(Run, self))
        self.updates = {name: _linear(getattr(s, name)) for name in names}

    def gradient(self, z: Vector, *, only: object = None, same_batch: bool = False) -> Vector:
        if only is not None or same_batch:
            raise TypeError(f"run.gradient takes only a point: {_NOT_LINEAR}")
        return self._gradient(_linear(z))

    def mix(self, **vectors: Vector) -> Any:
        results = self._mix({name: _linear(vector) for name, vector in vectors.items()})
        return tuple(results) if len(results) > 1 else results[0]

    def project(self, z: Vector, step: Factor | None = None) -> Vector:
        return z

    def __getattr__(self, name: str) -> NoReturn:
        raise TypeError(f"run.{name} is not there: {_NOT_LINEAR}")

    def _gradient(self, z: Vector) -> Vector:
        raise NotImplementedError

    def _mix(self, vectors: dict[str, Vector]) -> list[Vector]:
        raise NotImplementedError


class Trace(Symbolic):
    """One round, in terms of the old state and the results of each stage."""

    def __init__(self, strategy: Strategy, step_x: float, step_y: float, constrained: bool) -> None:
        self.stages: list[Stage] = []
        self._constrained = constrained
        super().__init__(strategy, step_x, step_y)

    def project(self, z: Vector, step: Factor | None = None) -> Vector:
        if not self._constrained:
            return z
        return self._add("project", [_linear(z)], step=self.step if step is None else step)[0]

    def _gradient(self, z: Vector) -> Vector:
        return self._add("gradient", [z])[0]

    def _mix(self, vectors: dict[str, Vector]) -> list[Vector]:
        return self._add("mix", vectors.values(), messages=tuple(vectors))

    def _add(self, kind: StageKind, vectors: Iterable[Vector], **more: Any) -> list[Vector]:
        inputs = {f"stage {len(self.stages)}.{i}": vector for i, vector in enumerate(vectors)}
        self.stages.append(Stage(kind, inputs, **more))
        return list(map(Vector.named, inputs))


class MessageCount(Symbolic):
    """The vectors in each mix of a round. Unlike a `Trace`, it stays small in a long round."""

    def __init__(self, strategy: Strategy) -> None:
        self.vectors: list[int] = []
        super().__init__(strategy, 1, 1)

    def _gradient(self, z: Vector) -> Vector:
        return z

    def _mix(self, vectors: dict[str, Vector]) -> list[Vector]:
        self.vectors.append(len(vectors))
        return list(vectors.values())


def _linear(value: object) -> Vector:
    if not isinstance(value, Vector):
        raise TypeError(_NOT_LINEAR)
    return value
