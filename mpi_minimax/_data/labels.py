"""From the labels in files to ±1, to the numbers of classes, or to real targets."""

import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import chain
from typing import Any, Self

import numpy as np
from msgspec import Struct

from .._core.arrays import Array, Floats
from .._core.errors import InputError, listed
from .._core.notes import inform, warn

Label = float | str
Seen = Mapping[str, Sequence[Label]]  # the smallest labels of each source, by its title

_MANY = 12  # distinct labels that a source tells of
MOST_CLASSES = 30_000
_ANSWERS = {"yes": 1.0, "y": 1.0, "no": 0.0, "n": 0.0}


class LabelRule(Struct, frozen=True, dict=True):
    """With no `positive`, labels are `classes` or else real targets.

    With no `negative`, all labels that are not positive are negative.
    """

    positive: tuple[Label, ...]
    negative: Label | None
    lenient: bool = False  # whether Yes, yes and 1 are one label
    classes: tuple[Label, ...] = ()  # in the order of their numbers

    @classmethod
    def of_classes(cls, title: str, seen: Seen) -> Self:
        values = _sorted(chain(*seen.values()))
        if not 1 < len(values) <= MOST_CLASSES:
            count = "one class only" if len(values) == 1 else f"over {MOST_CLASSES:,} classes"
            fact = f"{title} has {count} ({_shown(values)})."
            raise InputError(fact, "Check data.label.", code="label-classes")
        return cls((), None, classes=tuple(values))

    @classmethod
    def settle(
        cls,
        title: str,
        seen: Seen,
        positive: Label | Sequence[Label] | None,
        needs_classes: bool,
        prepared: bool,
    ) -> Self:
        if positive is not None:
            several = [positive] if isinstance(positive, int | float | str) else positive
            return cls(tuple(map(_canonical, several)), None, prepared)
        values = _sorted(chain(*seen.values()))
        for fold in _FOLDS:
            if len(values) > 2 and len(folded := _sorted(map(fold, values))) == 2:
                values = folded
        if len(values) == 2:
            return cls((values[1],), values[0])
        if not needs_classes and not any(isinstance(value, str) for value in values):
            return cls((), None)
        if len(values) == 1:
            raise InputError(
                f"{title} has one class only ({_shown(values)}), and two are needed.",
                code="label-classes",
            )
        fact = f"{title} has more than two classes ({_shown(values)})"
        remedy = (
            "Name the positive ones in data.positive, or the label column in data.label. For real "
            "targets, use problem.kind: robust-regression. A custom or PyTorch problem takes many "
            "classes with data.target: classes."
        )
        if sites := _by_site(seen):
            fact += f": {sites}"
            if _are_pairs(seen):  # one site's positive label may then be another's negative
                remedy = "Recode the labels so that all sites have the same two."
            else:
                remedy += " If the sites code their labels differently, recode them first."
        raise InputError(f"{fact}.", remedy, code="label-classes")

    @property
    def classifies(self) -> bool:
        """Into two classes, as ±1."""
        return bool(self.positive)

    @property
    def is_real(self) -> bool:
        return not (self.positive or self.classes)

    def in_words(self) -> str:
        """Which class is positive."""
        if (self.positive, self.negative) == ((1,), 0):
            return "the positive class is 1 (yes, true)"
        other = "" if self.negative is None else f", not {_shown([self.negative])}"
        return f"the positive class is {_shown(self.positive)}{other}"

    def check(self, seen: Seen) -> None:
        """Where all other labels count as negative, a slip in spelling would go unnoticed."""
        spellings: dict[Label, list[Label]] = {}
        for label in self.classes:
            spellings.setdefault(_folded(label), []).append(label)
        if alike := next((labels for labels in spellings.values() if len(labels) > 1), None):
            text = (
                f"{_shown(alike)} are taken as different classes. If they are one, spell it alike."
            )
            warn("label-doubtful", text)
        if self.negative is not None and _normal(self.negative) == _normal(self.positive[0]):
            warn(
                "label-doubtful",
                f"the two classes are both {_shown(self.positive)}, in two Unicode forms. Check "
                "data.label.",
            )
        if self.negative is not None or not self.classifies:
            return
        known = {self._key(label): label for label in chain(*seen.values())}
        if len(others := [x for x in _sorted(known.values()) if self._sign("", x) < 0]) > 1:
            text = f"{self.in_words()}, and the negative one includes {_shown(others)}."
            inform("labels-merged", text)
        if any(len(labels) >= _MANY for labels in seen.values()):
            return
        if absent := [label for label in self.positive if self._key(label) not in known]:
            warn(
                "label-doubtful", f"data.positive has {_shown(absent)}, but no row has that label."
            )
        if len(known) > 2 and _are_pairs(seen, self._key):
            warn(
                "site-unlike",
                f"no site has more than two labels, but they differ: {_by_site(seen, self._key)}. "
                "Check that data.positive means the same class at each.",
            )

    def encode(self, source: str, labels: Array | None) -> Floats:
        """NaN for a row that has no label."""
        assert labels is not None
        if self.is_real:
            if labels.dtype.kind != "f":
                raise InputError(
                    f"{source} has text labels, but the training data has numbers.",
                    code="label-unknown",
                )
            return labels
        values, which = np.unique(labels, return_inverse=True)
        code, values = self._number if self.classes else self._sign, values.tolist()
        codes = [np.nan if x == "" or x != x else code(source, _canonical(x)) for x in values]
        return np.array(codes)[which]

    def class_labels(self) -> Array:
        """Whole numbers, other numbers, or text."""
        if any(isinstance(label, str) for label in self.classes):
            return np.array([x if isinstance(x, str) else f"{x:.15g}" for x in self.classes])
        numbers = np.array(self.classes, np.float64)
        is_whole = (numbers == np.round(numbers)).all() and (np.abs(numbers) < 2**53).all()
        return numbers.astype(np.int64) if is_whole else numbers

    def record(self) -> dict[str, Any]:
        if self.classes:
            return {"classes": self.class_labels()}
        several = [f"{label!r}" if isinstance(label, float) else label for label in self.positive]
        positive = self.positive[0] if len(several) == 1 else several or None
        return {"positive_label": positive, "negative_label": self.negative}

    @classmethod
    def from_record(cls, record: Mapping[str, Any], prepared: bool) -> Self:
        positive = record.get("positive_label", [])
        several = positive if isinstance(positive, list) else [positive]
        classes = tuple(map(_canonical, record.get("classes", ())))
        return cls(tuple(map(_canonical, several)), record.get("negative_label"), prepared, classes)

    @cached_property
    def _numbers(self) -> dict[Label, int]:
        return {label: number for number, label in enumerate(self.classes)}

    def _number(self, source: str, label: Label) -> float:
        if label not in self._numbers:
            raise InputError(
                f"{source} has the label {_shown([label])}, but the training data has the classes "
                f"{_shown(self.classes)}.",
                code="label-unknown",
            )
        return float(self._numbers[label])

    def _key(self, label: Label) -> Label:
        return _folded(label) if self.lenient else _normal(label)

    def _sign(self, source: str, label: Label) -> float:
        if self.negative is None:
            return 1.0 if self._key(label) in map(self._key, self.positive) else -1.0
        signs = {self.positive[0]: 1.0, self.negative: -1.0}
        sign = signs.get(label)
        for fold in _FOLDS:
            sign = sign or {fold(x): y for x, y in signs.items()}.get(fold(label))
        if sign is None:
            raise InputError(
                f"{source} has the label {_shown([label])}, but the training labels are "
                f"{_shown([self.negative, *self.positive])}.",
                "Use the same two in every file.",
                code="label-unknown",
            )
        return sign


def smallest_labels(labels: Array, are_classes: bool = False) -> list[Label]:
    return [_canonical(label) for label in some_labels(labels, are_classes, 0).tolist()]


def some_labels(labels: Array, are_classes: bool, least: int) -> Array:
    """Few that stand for them here: any pieces' together give what all their labels would."""
    values, counts = np.unique(labels, return_counts=True)
    if least:
        return np.repeat(values, np.minimum(counts, least))
    return values[: MOST_CLASSES + 1 if are_classes else _MANY]


def common_labels(labels: Array, least: int) -> list[Label]:
    """The smallest of those that so many rows have."""
    values, counts = np.unique(labels, return_counts=True)
    return smallest_labels(values[counts >= least])


def has_label(labels: Array | None, text: str) -> bool:
    """In any spelling."""
    values = [] if labels is None or labels.dtype.kind == "f" else np.unique(labels).tolist()
    return _folded(text) in map(_folded, values)


def plain_spelling(text: str, cased: bool) -> str:
    """The same for texts that differ in Unicode form, spaces, a final point and perhaps case."""
    text = unicodedata.normalize("NFKC", text).removesuffix(".") or text
    return " ".join((text if cased else text.casefold()).split())


def _canonical(label: Label | bool) -> Label:
    """So that 1, 1.0 and "+1" are one label, and so are true, True and TRUE."""
    if str(label).lower() in ("true", "false"):
        return float(str(label).lower() == "true")
    with suppress(ValueError):
        if np.isfinite(number := float(label)):
            return number
    return str(label)


def _caseless(label: Label) -> Label:
    return _ANSWERS.get(label.casefold(), label.casefold()) if isinstance(label, str) else label


def _normal(label: Label) -> Label:
    return _canonical(unicodedata.normalize("NFKC", label)) if isinstance(label, str) else label


def _folded(label: Label) -> Label:
    return _caseless(_canonical(plain_spelling(label, True))) if isinstance(label, str) else label


# The first that leaves two labels decides, since a further fold can change their order.
_FOLDS = (_caseless, _normal, _folded)


def _by_site(seen: Seen, key: Callable[[Label], Label] = _folded) -> str:
    """Which sites have which labels, the fewest sites first. Empty if all have the same."""
    groups: dict[frozenset[Label], list[str]] = {}
    for site, labels in seen.items():
        groups.setdefault(frozenset(map(key, labels)), []).append(site)
    if len(groups) == 1:
        return ""
    ordered = sorted(groups.values(), key=len)[:4]
    return "; ".join(f"{_shown(seen[sites[0]])} at {listed(sites, 3)}" for sites in ordered)


def _are_pairs(seen: Seen, key: Callable[[Label], Label] = _folded) -> bool:
    return all(len(set(map(key, labels))) <= 2 for labels in seen.values())


def _sorted(labels: Iterable[Label]) -> list[Label]:
    return sorted(set(labels), key=lambda label: (isinstance(label, str), label))


def _shown(values: Sequence[Label | None]) -> str:
    shown = [f"{value:g}" if isinstance(value, float) else repr(value) for value in values]
    return ", ".join(shown[: _MANY - 1]) + (", ..." if len(shown) >= _MANY else "")
