"""The `privacy` key: what a spec promises the sites."""

from typing import Annotated, Literal, Self

from msgspec import Meta
from msgspec.structs import replace

from .._core.errors import InputError
from .._core.keys import Part, Section

MinRows = Annotated[int, Meta(ge=2, le=10**15, description="a whole number, 2 or more")]
MIN_ROWS = 5


class Privacy(Part, frozen=True):
    kind: Literal["none", "sums"]
    min_rows: MinRows | None = None

    @classmethod
    def parse(cls, section: Section, has_data: bool) -> Self:
        privacy = section.only(cls)
        if privacy.kind == "none":
            if privacy.min_rows:
                raise InputError(
                    "privacy.min_rows applies only to privacy.kind: sums.", code="key-conflict"
                )
            return privacy
        if not has_data:
            raise InputError(
                "privacy covers the rows that `data` names, and this spec has no `data`.",
                "Give the sites' files in data.train, or remove privacy.",
                code="key-conflict",
            )
        return replace(privacy, min_rows=privacy.min_rows or MIN_ROWS)


def promise_of(privacy: Privacy | None) -> Privacy | None:
    """None for a spec that promises nothing, whether it has no key or `none`."""
    return privacy if privacy and privacy.kind != "none" else None
