"""The `algorithm` section of a spec, and the strategies and recipes that it can name."""

from typing import Annotated, Any, Literal, NamedTuple, Self, cast

import msgspec
from msgspec import Meta
from msgspec.structs import replace

from .. import strategies
from .._core.errors import InputError
from .._core.keys import Auto, AutoPositive, Flag, Registry, Section
from .._core.plugins import users_code
from .estimator import Estimator
from .estimators import ESTIMATORS
from .plugins import Plugin, require_declarations
from .schedules import SCHEDULES, Schedule
from .strategy import Strategy, has_auto_step, local_form

Tuning = Literal["auto", "theory"]
Mixing = Literal["chebyshev", "fastmix", "plain"]
LocalSteps = Annotated[int, Meta(ge=1, le=1000, description="a whole number from 1 to 1,000")]
Mixes = Annotated[
    Annotated[int, Meta(ge=1, le=10**6)] | Auto,
    Meta(description="a whole number from 1 to 1e6, or auto"),
]
Label = Annotated[str, Meta(min_length=1, description="text, in quotes if it looks like a number")]

STRATEGIES = Registry[Strategy]()
STRATEGIES.register("ed")(strategies.ExactDiffusion)
STRATEGIES.register("extra")(strategies.Extra)
STRATEGIES.register("atc-gt")(strategies.AtcTracking)
STRATEGIES.register("semi-atc-gt")(strategies.SemiAtcTracking)
STRATEGIES.register("non-atc-gt")(strategies.NonAtcTracking)
STRATEGIES.register("damped-gt")(strategies.DampedTracking)
STRATEGIES.register("project-gt")(strategies.ProjectedTracking)
STRATEGIES.register("extragradient")(strategies.Extragradient)
STRATEGIES.register("gossip")(strategies.Gossip)
STRATEGIES.register("adaptive-gossip")(strategies.AdaptiveGossip)
STRATEGIES.register("adaptive-gt")(strategies.AdaptiveTracking)
STRATEGIES.register("adam-gossip")(strategies.AdamGossip)


class MethodRecipe(NamedTuple):
    estimator: str
    strategy: str
    mixes: int | Auto = 1
    mixing: Mixing = "chebyshev"
    is_family: bool = False  # any other, with a part replaced, is no longer that method


RECIPES = {
    "dsgda": MethodRecipe("zerosarah", "damped-gt"),
    "dama": MethodRecipe("page", "ed", is_family=True),
    "dm-hsgd": MethodRecipe("storm", "atc-gt"),
    "gt-srvr": MethodRecipe("spider", "non-atc-gt"),
    "gt-sgda": MethodRecipe("sgd", "non-atc-gt"),
    "gossip-sgda": MethodRecipe("sgd", "gossip"),
    "dream": MethodRecipe("partial-page", "project-gt", mixes="auto", mixing="fastmix"),
    "d-adast": MethodRecipe("sgd", "adaptive-gossip"),
    "d-adam": MethodRecipe("sgd", "adam-gossip"),
}
PLAIN_RECIPE = "gt-sgda"  # whose `auto` steps are a fair first guess for a rule that has none
_PRIVATE_RECIPE = MethodRecipe("sgd", "atc-gt")  # keeps nothing of a row, and suits any network


class Algorithm(msgspec.Struct, frozen=True):
    method: str | None
    chosen_estimator: Estimator | Plugin
    chosen_strategy: Strategy | Plugin
    step_x: float | Auto
    step_y: float | Auto
    tuning: Tuning
    cap_batches: bool  # whether an agent with fewer rows than a batch uses them all
    optimistic: bool
    local_steps: int
    mixes: int | Auto
    mixing: Mixing
    schedule: Schedule | None
    label: str | None
    overruled: str | None  # a method that was named, but of which no part is left

    @classmethod
    def parse(cls, section: Section, private: bool = False) -> Self:
        method, recipe, overruled = _recipe(section, private)
        if "mixing" in section and "mixes" not in section and recipe.mixes == 1:
            raise InputError(
                "algorithm.mixing combines several exchanges.",
                "Set algorithm.mixes too.",
                code="key-missing",
            )
        step = section.take("step", AutoPositive, "auto")
        algorithm = cls(
            method,
            _part(section, "estimator", recipe.estimator, ESTIMATORS),
            _part(section, "strategy", recipe.strategy, STRATEGIES),
            _step(section, "step_x", step),
            _step(section, "step_y", step),
            tuning=section.take("tuning", Tuning, "auto"),
            cap_batches=section.take("cap_batches", Flag, False),
            optimistic=section.take("optimistic", Flag, False),
            local_steps=section.take("local_steps", LocalSteps, 1),
            mixes=section.take("mixes", Mixes, recipe.mixes),
            mixing=section.take("mixing", Mixing, recipe.mixing),
            schedule=_schedule(section),
            label=section.take("label", Label),
            overruled=overruled,
        )
        for role, plugin in algorithm.plugins.items():
            for key in plugin.options:
                if key in section:
                    raise InputError(
                        f"algorithm.{key} is an option of {plugin.reference}.",
                        f"Write algorithm.{role}_options.{key}.",
                        code="key-unknown",
                    )
        section.finish(ESTIMATORS, STRATEGIES)
        with users_code(algorithm.strategy.name, InputError):
            algorithm._require_sound()
        return algorithm

    @property
    def estimator(self) -> Estimator:
        chosen = self.chosen_estimator
        return cast(Estimator, chosen.build()) if isinstance(chosen, Plugin) else chosen

    @property
    def strategy(self) -> Strategy:
        """As the spec names it."""
        chosen = self.chosen_strategy
        return cast(Strategy, chosen.build()) if isinstance(chosen, Plugin) else chosen

    @property
    def rule(self) -> Strategy:
        """What runs: the strategy, in its form for the local steps."""
        return local_form(self.strategy, self.local_steps)

    @property
    def plugins(self) -> dict[str, Plugin]:
        """Users' parts, by `estimator` and `strategy`."""
        parts = self.chosen_estimator, self.chosen_strategy
        return {part.role: part for part in parts if isinstance(part, Plugin)}

    @property
    def checksums(self) -> dict[str, str]:
        return {f"algorithm.{role}": plugin.checksum for role, plugin in self.plugins.items()}

    @property
    def title(self) -> str:
        parts = f"{self.estimator.name} + {self.strategy.name}"
        return f"{self.label or self.method} ({parts})" if self.label or self.method else parts

    @property
    def steps(self) -> tuple[float, float]:
        """In x and in y, once they are settled."""
        return float(self.step_x), float(self.step_y)

    @property
    def is_fused(self) -> bool:
        """From the spec alone: tracing silently freezes a branch, so it is never just tried."""
        rule = self.rule
        return rule.linear and not rule.scalars and not self.schedule and self.local_steps == 1

    @property
    def batches(self) -> dict[str, int | str]:
        keys = (estimator := self.estimator).options_that_are_batches
        return {key: size for key, size in estimator.settings().items() if key in keys}

    def table_size(self, rows: int, compact_dim: int) -> int:
        """How many numbers the estimator keeps about that many rows."""
        return len(self.estimator.state_by_sample) * rows * compact_dim

    @property
    def looks_ahead(self) -> bool:
        return self.optimistic or bool(self.strategy.solves_bilinear_games)

    def with_estimator(self, estimator: Estimator) -> Self:
        plugin = self.plugins.get("estimator")
        return replace(self, chosen_estimator=plugin.holding(estimator) if plugin else estimator)

    def settings(self) -> dict[str, Any]:
        estimator, strategy = (
            _keys(part) for part in (self.chosen_estimator, self.chosen_strategy)
        )
        repeats = self.mixes != 1 or RECIPES[self.method or "dsgda"].mixes != 1
        values = {
            "method": self.method,
            "estimator": estimator.pop("estimator", self.estimator.name),
            "strategy": strategy.pop("strategy", self.strategy.name),
            "step_x": self.step_x,
            "step_y": self.step_y,
            **estimator,
            **strategy,
            "tuning": self.tuning,
            "cap_batches": self.cap_batches or None,
            "optimistic": self.optimistic or None,
            "local_steps": self.local_steps if self.local_steps > 1 else None,
            **({"mixes": self.mixes, "mixing": self.mixing} if repeats else {}),
            "schedule": self.schedule and self.schedule.document(),
            "label": self.label,
        }
        return {key: value for key, value in values.items() if value is not None}

    def _require_sound(self) -> None:
        rule, name = self.rule, self.strategy.name
        require_declarations(rule, rule.name)  # a local form has its own
        if self.optimistic and self.strategy.solves_bilinear_games:
            raise InputError(
                f"strategy {name} looks ahead already.",
                "Remove algorithm.optimistic, or use it with atc-gt, which takes half the "
                "gradients and exchanges.",
                code="pairing-refused",
            )
        if not has_auto_step(rule) and "auto" in (self.step_x, self.step_y):
            raise InputError(
                f"strategy {name} needs a step: `auto` follows only from a rule that says linear = "
                "True, or that declares step_bound, the largest step × smoothness that it stands.",
                "Set algorithm.step.",
                code="step-missing",
            )


def _recipe(section: Section, private: bool) -> tuple[str | None, MethodRecipe, str | None]:
    method = section.choose("method", RECIPES)
    given = {
        role: name
        for role, registry in (("estimator", ESTIMATORS), ("strategy", STRATEGIES))
        if (name := section.choose_or_refer(role, registry))
    }
    if method is None and len(given) == 1:
        other = "estimator: page" if "strategy" in given else "strategy: ed"
        raise InputError(
            "give algorithm.method, or both algorithm.estimator and .strategy.",
            f"A good partner is algorithm.{other}.",
            code="key-missing",
        )
    if method is None and given:
        return None, MethodRecipe(**given), None
    if method is None and private:
        return None, _PRIVATE_RECIPE, None
    method = method or "dsgda"
    recipe = RECIPES[method]._replace(**given)
    is_member = recipe.is_family and not any(":" in name for name in given.values())
    if is_member or recipe == RECIPES[method]:
        return method, recipe, None
    return None, recipe, method if len(given) == 2 and recipe.mixes == 1 else None


def _part(section: Section, role: str, name: str, registry: Registry[Any]) -> Any:
    if name not in registry:
        return Plugin.parse(role, name, section)
    if section.take(f"{role}_options", dict[str, Any]):
        raise InputError(
            f"algorithm.{role}_options is for a class of your own.",
            f"The keys of {name} stand directly under algorithm.",
            code="key-conflict",
        )
    return section.build(registry[name])


def _keys(part: Estimator | Strategy | Plugin) -> dict[str, Any]:
    if not isinstance(part, Plugin):
        return part.settings()
    options = dict(part.options)
    keys: dict[str, Any] = {part.role: part.reference}
    if part.role == "estimator":
        keys["batch"] = options.pop("batch")
    return keys | {f"{part.role}_options": options or None}


def _step(section: Section, key: str, both: float | Auto) -> float | Auto:
    own: float | Auto = section.take(key, AutoPositive, "auto")
    if "auto" not in (own, both):
        raise InputError(
            "algorithm.step sets both steps.", f"Remove it or algorithm.{key}.", code="key-conflict"
        )
    return both if own == "auto" else own


def _schedule(section: Section) -> Schedule | None:
    given, keys = "schedule" in section, section.section("schedule", shorthand="kind")
    return keys.of_kind(SCHEDULES) if given else None
