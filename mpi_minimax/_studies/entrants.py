"""The methods that a comparison was given, each with a name and its variants."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from .._core.documents import Document, flatten, parse_yaml
from .._core.errors import InputError
from .._run.spec import Spec, read_document, with_values
from .markup import value_text
from .settings import short_name
from .sweep import file_names, grid_in

STEP_KEYS = ("step", "step_x", "step_y")
PART_KEYS = ("estimator", "strategy")
_MOST_VARIANTS = 100


class Variant(NamedTuple):
    """One combination of the lists in a method's block."""

    block: Document
    choice: str  # like `eta=0.5`, and empty if the block has no lists
    stem: str  # of its files' names


class Entrant(NamedTuple):
    name: str
    stem: str  # like `method=dsgda`
    variants: list[Variant]
    searches: bool  # false if its steps are listed, and so are the only ones to try


def entrants(methods: Sequence[str], base: Document, shared: Mapping[str, Any]) -> list[Entrant]:
    """`shared` holds dotted keys of `algorithm` that apply where a block does not set them."""
    blocks = [with_values(with_values({}, shared), _block(text)) for text in methods]
    grids = [grid_in(block) for block in blocks]
    if (count := sum(map(len, grids))) > _MOST_VARIANTS:
        raise InputError(
            f"the methods' lists make {count:,} variants to tune, over the limit of "
            f"{_MOST_VARIANTS}.",
            "Shorten them.",
            code="limit-exceeded",
        )
    names = _distinct([_name(*pair, base) for pair in zip(methods, grids, strict=True)], blocks)
    found, stems = [], _stems([{"method": name} for name in names])
    for name, stem, block, grid in zip(names, stems, blocks, grids, strict=True):
        choices = _differences(grid)
        if len(set(map(repr, choices))) < len(choices):
            raise InputError(
                f"--method {name} has a value twice in a list.", "Remove one.", code="option-value"
            )
        variants = [
            Variant(one, _phrase(choice), f"{stem},{ending}" if choice else stem)
            for one, choice, ending in zip(grid, choices, _stems(choices), strict=True)
        ]
        listed = any(isinstance(block.get(key), list) for key in STEP_KEYS)
        found.append(Entrant(name, stem, variants, searches=not listed))
    return found


def gives_steps(block: Document) -> bool:
    return any(block.get(key) not in (None, "auto") for key in STEP_KEYS)


def _stems(choices: Sequence[dict[str, Any]]) -> list[str]:
    """Short enough for two of them, the steps and the seed to make a file's name."""
    return [name.removesuffix(".h5") for name in file_names(choices, longest=70)]


def _block(text: str) -> Document:
    """By dotted keys, and with absolute paths."""
    if text.endswith((".yaml", ".yml")):
        document = read_document(Path(text))
        if "algorithm" not in document:
            raise InputError(f"--method {text} has no algorithm section.", code="key-missing")
        value = document["algorithm"]
    else:
        value = parse_yaml(text, f"--method {text}")
    if isinstance(value, str) and ":" not in value:
        value = {"method": value}
    if not isinstance(value, dict):
        raise InputError(
            "--method takes a recipe's name, a spec's file, or a block such as "
            f"'{{estimator: page, strategy: mine.py:Mine}}', not {text!r}.",
            code="option-value",
        )
    return flatten(read_document({"algorithm": value})["algorithm"])


def _name(text: str, grid: Sequence[Document], base: Document) -> str:
    """Checks every variant on the way."""
    names = []
    for block in grid:
        # A rule that has no `auto` step gets one later.
        steps = {} if gives_steps(block) else {"step": 1}
        try:
            spec = Spec.parse(base | {"algorithm": block | steps})
        except InputError as error:
            raise error.within(f"with --method {text}") from None
        algorithm = spec.for_study().document()["algorithm"]
        recipe = None if set(PART_KEYS) & set(block) else algorithm.get("method")
        pairing = " + ".join(Path(algorithm[part]).name for part in PART_KEYS)
        names.append(block.get("label") or recipe or pairing)
    return " or ".join(map(str, dict.fromkeys(names)))


def _distinct(names: Sequence[str], blocks: Sequence[Document]) -> list[str]:
    """Namesakes are told apart by the keys in which they differ."""
    told = list(names)
    for name in set(names):
        places = [at for at, other in enumerate(names) if other == name]
        for at, own in zip(places, _differences([blocks[at] for at in places]), strict=True):
            told[at] = ", ".join(filter(None, [name, _phrase(own)]))
    for name in told:
        if told.count(name) > 1:
            raise InputError(f"--method {name} is there twice.", "Remove one.", code="option-value")
    return told


def _differences(blocks: Sequence[Document]) -> list[dict[str, Any]]:
    flat = [flatten(block) for block in blocks]
    return [
        {key: value for key, value in own.items() if any(one.get(key) != value for one in flat)}
        for own in flat
    ]


def _phrase(values: Mapping[str, Any]) -> str:
    return ", ".join(f"{short_name(key, values)}={value_text(values[key])}" for key in values)
