"""The `data` section of a spec."""

import os
from typing import Annotated, Literal, Self

from msgspec import Meta
from msgspec.structs import replace

from .._core.errors import InputError
from .._core.keys import Auto, Part, Positive, Section
from .._core.plugins import is_object

AGENT_MARK = "{agent}"
HELD_OUT = ("test", "validation")
SETS = ("train", *HELD_OUT)

Files = str | list[str] | dict[str, str]
_Path = Annotated[str, Meta(min_length=1)]
_Files = (
    _Path
    | Annotated[list[_Path], Meta(min_length=1)]
    | Annotated[dict[_Path, _Path], Meta(min_length=1)]
)
HeldOutSource = Annotated[
    Annotated[float, Meta(ge=0, lt=1)] | _Files,
    Meta(description="a fraction from 0 to below 1, a known name, a path, or one for each site"),
]
Train = Annotated[
    _Files,
    Meta(description="a name or a path, a list of paths, or `site: path` lines"),
]
Format = Literal[
    "libsvm", "csv", "tsv", "npz", "hdf5", "parquet", "feather", "excel", "arff", "mat",
    "stata", "sas", "spss",
]  # fmt: skip
SheetKey = Annotated[int | str, Meta(description="a sheet's name or number")]
ColumnKey = Annotated[int | str, Meta(description="a column's name or number")]
ColumnKeys = Annotated[
    int | str | list[int | str], Meta(description="a list of columns' names or numbers")
]
_Label = bool | int | float | str
Labels = Annotated[
    _Label | Annotated[list[_Label], Meta(min_length=1)],
    Meta(description="a label, or a list of labels"),
]
Prepare = Annotated[bool | Auto, Meta(description="true, false or auto")]
Scale = Literal["none", "max-abs", "unit-rows", "standard"]


class DataSpec(Part, frozen=True):
    train: Train
    test: HeldOutSource = 0.2
    validation: HeldOutSource = 0.0
    partition: Literal["iid", "dirichlet", "sorted"] | None = None
    concentration: Positive | None = None
    scale: Scale = "none"
    format: Format | None = None
    sheet: SheetKey | None = None
    label: ColumnKey | None = None
    positive: Labels | None = None
    target: Literal["classes"] | None = None
    site: ColumnKey | None = None
    id: ColumnKey | None = None
    drop: ColumnKeys | None = None
    features: ColumnKeys | None = None
    categories: ColumnKeys | None = None
    prepare: Prepare | None = None  # None is auto
    index_base: Annotated[int, Meta(ge=0, le=1, description="0 or 1")] | None = None

    @classmethod
    def parse(cls, section: Section) -> Self:
        data = section.only(cls)
        if sum(data.fractions().values()) >= 1:
            raise InputError(
                "data.test and data.validation leave no rows to train on.", code="key-conflict"
            )
        for name, files in data.held_out_files().items():
            if are_several(files) and not data.has_sites:
                raise InputError(
                    f"data.{name} has a file for each site, but data.train has no sites.",
                    "Give one file.",
                    code="key-value",
                )
        if data.concentration and data.partition != "dirichlet":
            raise InputError(
                "data.concentration applies only to data.partition: dirichlet.", code="key-conflict"
            )
        if data.has_sites and data.partition not in (None, "iid"):
            raise InputError(
                "each site's rows are used as they are.",
                "Remove data.partition.",
                code="key-conflict",
            )
        if data.per_agent and data.site is not None:
            raise InputError(
                "data.site deals out one table, but data.train has several.",
                "Remove it.",
                code="key-conflict",
            )
        if data.target and data.positive is not None:
            raise InputError(
                "data.positive makes two classes, and data.target: classes keeps them all.",
                "Keep one.",
                code="key-conflict",
            )
        if data.drop and data.features:
            raise InputError(
                "data.drop and data.features each choose the columns.",
                "Keep one.",
                code="key-conflict",
            )
        if data.categories and data.prepare is False:
            raise InputError(
                "data.categories needs data.prepare.", "Remove one of them.", code="key-conflict"
            )
        is_digits = data.train == "digits" and not data.target
        return replace(
            data,
            partition=None if data.has_sites else data.partition or "iid",
            concentration=data.concentration or (0.5 if data.partition == "dirichlet" else None),
            positive=8 if is_digits and data.positive is None else data.positive,
            prepare=None if data.prepare == "auto" else data.prepare,
            **{key: data.columns(key) or None for key in ("drop", "features", "categories")},
        )

    @property
    def per_agent(self) -> bool:
        """Whether each agent has a file of its own."""
        return are_several(self.train)

    @property
    def has_sites(self) -> bool:
        return self.per_agent or self.site is not None

    @property
    def title(self) -> str:
        """The training data, for messages."""
        return title_of(self.train) if isinstance(self.train, str) else "data.train"

    def title_of_set(self, name: str) -> str:
        """Where the rows of `train`, `test` or `validation` come from."""
        files = self.held_out_files().get(name, self.title)
        return title_of(files) if isinstance(files, str) else f"data.{name}"

    def columns(self, key: str) -> list[int | str]:
        given = getattr(self, key)
        return given if isinstance(given, list) else [] if given is None else [given]

    def fractions(self) -> dict[str, float]:
        sources = {name: getattr(self, name) for name in HELD_OUT}
        return {name: part for name, part in sources.items() if isinstance(part, float) and part}

    def held_out_files(self) -> dict[str, Files]:
        sources = {name: getattr(self, name) for name in HELD_OUT}
        return {name: files for name, files in sources.items() if not isinstance(files, float)}


def are_several(files: Files) -> bool:
    """Whether there is one for each site."""
    if not isinstance(files, str) or AGENT_MARK in files:
        return True
    return "*" in files and not os.path.exists(files)  # noqa: PTH110


def title_of(reference: str) -> str:
    """For messages: a path as it is, and an object by the name that it is held under."""
    return reference.partition(":")[2] if is_object(reference) else reference
