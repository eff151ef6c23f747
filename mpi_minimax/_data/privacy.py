"""The `privacy` key: what a spec promises the sites."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from msgspec import Meta
from msgspec.structs import replace

from .._core.errors import InputError, unset
from .._core.keys import Count, Number, Part, Section, Whole
from .._io.cells import loosely
from .spec import DataSpec, are_several

MinRows = Annotated[int, Meta(ge=2, le=10**15, description="a whole number, 2 or more")]
Epsilon = Annotated[float, Meta(ge=1e-3, le=50, description="a number from 0.001 to 50")]
Delta = Annotated[float, Meta(ge=1e-12, le=0.1, description="a number from 1e-12 to 0.1")]
Columns = Annotated[dict[str, Any], Meta(min_length=1, description="`name: declaration` lines")]
MIN_ROWS = 5
_KEYS = {"sums": ("min_rows",), "differential": ("epsilon", "delta", "columns", "public_seed")}


class Range(Part, frozen=True):
    low: Number
    high: Number

    def __post_init__(self) -> None:
        if not 1e-100 < self.high - self.low < 1e100:
            fact = f"privacy.columns has a range from {self.low:g} to {self.high:g}."
            raise InputError(fact, "Give a low that is below high.", code="key-value")


class Matrix(Range, frozen=True):
    width: Count
    nonzeros: Count | None = None  # the most in a row

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.nonzeros and not self.low <= 0 <= self.high:
            raise InputError(
                "privacy.columns.nonzeros needs a range that holds 0.", code="key-conflict"
            )


class Privacy(Part, frozen=True):
    kind: Literal["none", "sums", "differential"]
    min_rows: MinRows | None = None
    epsilon: Epsilon | None = None
    delta: Delta | None = None
    columns: Columns | None = None
    public_seed: Whole | None = None

    @classmethod
    def parse(cls, section: Section, has_data: bool) -> Self:
        privacy = section.only(cls)
        for kind, keys in _KEYS.items():
            if kind != privacy.kind and (given := [x for x in keys if x in privacy.settings()]):
                raise InputError(
                    f"privacy.{given[0]} applies only to privacy.kind: {kind}.", code="key-conflict"
                )
        if privacy.kind == "none":
            return privacy
        if not has_data:
            raise InputError(
                "privacy covers the rows that `data` names, and this spec has no `data`.",
                "Give the sites' files in data.train, or remove privacy.",
                code="key-conflict",
            )
        if privacy.kind == "sums":
            return replace(privacy, min_rows=privacy.min_rows or MIN_ROWS)
        for key in ("epsilon", "delta", "columns"):
            if getattr(privacy, key) is None:
                raise InputError(f"privacy: differential needs privacy.{key}.", code="key-missing")
        privacy.declared()
        return privacy

    @property
    def is_differential(self) -> bool:
        return self.kind == "differential"

    def declared(self) -> Matrix | dict[str, Range | tuple[str, ...]]:
        """A table's columns each have a range or a list, and a matrix's keys have numbers."""
        columns = self.columns or {}
        if "width" in columns and not isinstance(columns["width"], dict | list):
            return Section("privacy.columns", columns).only(Matrix)
        return {name: _declared(f"privacy.columns.{name}", x) for name, x in columns.items()}

    def parse_data(self, section: Section, is_linear_auc: bool) -> DataSpec:
        """Under `differential`, where no rows are held out by default."""
        has_test = "test" in section
        data = DataSpec.parse(section)
        data = data if has_test else replace(data, test=0.0)
        self._require_within_budget(data, is_linear_auc)
        return data

    def _require_within_budget(self, data: DataSpec, is_linear_auc: bool) -> None:
        """Refuses the keys that would look at rows outside the two noisy releases."""

        def refusal(fact: str, remedy: str) -> InputError:
            fact = f"{fact}, which privacy: differential does not allow."
            return InputError(fact, remedy, code="privacy-refused")

        if not is_linear_auc:
            raise refusal("this problem needs rows", "Use linear auc, or privacy: sums.")
        for name in (*data.fractions(), *data.held_out_files()):
            if name in data.fractions() or are_several(getattr(data, name)):
                remedy = f"Give one file that is public, or remove it ({unset(f'data.{name}')})."
                raise refusal(f"data.{name} measures on the sites' own rows", remedy)
        for key in ("prepare", "scale", "categories", "features", "drop"):
            if getattr(data, key) not in (None, False, "none"):
                remedy = f"Remove it ({unset(f'data.{key}')}): privacy.columns takes its place."
                raise refusal(f"data.{key} chooses or scales undeclared columns", remedy)
        if data.site is not None:
            raise refusal("data.site finds the sites in the rows", "Give a file for each site.")
        if data.partition not in (None, "iid"):
            raise refusal(f"data.partition: {data.partition} deals rows by label", "Use iid.")
        if data.positive is None:
            fact = "privacy: differential needs data.positive, as it infers nothing from rows."
            raise InputError(fact, code="key-missing")
        if isinstance(columns := self.declared(), Matrix):
            return
        if not isinstance(data.label, str):
            fact = "privacy: differential needs the name of the labels' column in data.label."
            raise InputError(fact, code="key-missing")
        if loosely(data.label) in map(loosely, columns):
            fact = f"privacy.columns has the label, {data.label!r}."
            raise InputError(fact, "Declare only the features.", code="key-conflict")


def _declared(key: str, value: object) -> Range | tuple[str, ...]:
    if isinstance(value, dict):
        return Section(key, value).only(Range)
    if isinstance(value, list) and value and all(isinstance(x, str | int | float) for x in value):
        return tuple(dict.fromkeys(str(level).strip() for level in value))
    raise InputError(
        f"{key} must be a range like {{low: 0, high: 110}}, or a list of categories.",
        "A matrix declares width, low, high and nonzeros in place of its columns.",
        code="key-value",
    )


def budget_in_words(keys: Mapping[str, Any]) -> str:
    """Of a differential promise."""
    budget = f"ε = {keys['epsilon']:g} and δ = {keys['delta']:g}"
    if "public_seed" in keys:
        return f"NOT private, as the noise for {budget} has a public seed"
    return f"differential, with {budget}"


def promise_of(privacy: Privacy | None) -> Privacy | None:
    """None for a spec that promises nothing, whether it has no key or `none`."""
    return privacy if privacy and privacy.kind != "none" else None
