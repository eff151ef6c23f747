"""From the labels in files to ±1, or to real targets."""

import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from .._core.arrays import Array, Floats
from .._core.errors import InputError, listed

Label = float | str
_MANY = 12  # distinct labels that a message lists
_ANSWERS = {"yes": 1.0, "y": 1.0, "no": 0.0, "n": 0.0}


def distinct(labels: Array) -> list[Label]:
    """The first few values that occur."""
    return [_canonical(label) for label in np.unique(labels)[:_MANY].tolist()]


@dataclass(frozen=True)
class LabelRule:
    """With no `positive`, labels are real targets. With no `negative`, all others are negative."""

    positive: tuple[Label, ...]
    negative: Label | None
    lenient: bool = False  # whether Yes, yes and 1 are one label

    @classmethod
    def settle(
        cls,
        source: str,
        seen: Mapping[str, Sequence[Label]],
        positive: Label | Sequence[Label] | None,
        needs_classes: bool,
        prepared: bool,
    ) -> Self:
        """`seen` holds the first few labels of each source."""
        values = _sorted([label for labels in seen.values() for label in labels])
        if positive is not None:
            several = [positive] if isinstance(positive, int | float | str) else positive
            return cls(tuple(map(_canonical, several)), None, prepared)
        for fold in _FOLDS:
            if len(values) > 2 and len(folded := _sorted(list(map(fold, values)))) == 2:
                values = folded
        if len(values) == 2:
            return cls((values[1],), values[0])
        if needs_classes or any(isinstance(value, str) for value in values):
            if len(values) == 1:
                raise InputError(f"{source} has one class only ({_shown(values)}). Two are needed.")
            raise InputError(
                f"{source} has more than two classes ({_shown(values)}). {_remedy(seen)}"
            )
        return cls((), None)

    @property
    def classifies(self) -> bool:
        return bool(self.positive)

    def in_words(self) -> str:
        """Which class is positive."""
        if (self.positive, self.negative) == ((1,), 0):
            return "the positive class is 1 (yes, true)"
        other = "" if self.negative is None else f", not {_shown([self.negative])}"
        return f"the positive class is {_shown(self.positive)}{other}"

    def doubts(self, seen: Mapping[str, Sequence[Label]]) -> Iterator[str]:
        """Where all other labels count as negative, a slip in spelling would go unnoticed."""
        if self.negative is not None and _normal(self.negative) == _normal(self.positive[0]):
            yield (
                f"the two classes are both {_shown(self.positive)}, in two Unicode forms. Check "
                "data.label."
            )
        if self.negative is not None or any(len(labels) >= _MANY for labels in seen.values()):
            return
        known = {site: set(map(self._key, labels)) for site, labels in seen.items()}
        positive = set(map(self._key, self.positive))
        if absent := [
            x for x in self.positive if not any(self._key(x) in y for y in known.values())
        ]:
            yield f"data.positive has {_shown(absent)}, but no row has that label."
        usual = {key for keys in known.values() if keys & positive for key in keys}
        for site, keys in known.items():
            if usual and not keys & positive and keys - usual:
                yield f"{site} has no positive row: its labels are {_shown(seen[site])}."
        model, odd = _odd_sites(seen)
        if all(len(keys) <= 2 for keys in known.values()) and known.get(model, set()) & positive:
            for site in (x for x in odd if len(known[x] & positive & known[model]) == 1):
                if len(known[site] - positive) == 1:
                    yield (
                        f"{site} has the labels {_shown(seen[site])}, but {model} has "
                        f"{_shown(seen[model])}. If data.positive means another class there, "
                        "recode that site's labels."
                    )

    def encode(self, source: str, labels: Array | None) -> Floats:
        """NaN for a row that has no label."""
        assert labels is not None
        if not self.classifies:
            if labels.dtype.kind != "f":
                raise InputError(f"{source} has text labels, but the training data has numbers.")
            return labels
        values, which = np.unique(labels, return_inverse=True)
        return np.array([self._sign(source, value) for value in values.tolist()])[which]

    def record(self) -> dict[str, Any]:
        several = [f"{label!r}" if isinstance(label, float) else label for label in self.positive]
        positive = self.positive[0] if len(several) == 1 else several or None
        return {"positive_label": positive, "negative_label": self.negative}

    @classmethod
    def from_record(cls, record: Mapping[str, Any], prepared: bool) -> Self:
        positive = record.get("positive_label", [])
        several = positive if isinstance(positive, list) else [positive]
        return cls(tuple(map(_canonical, several)), record.get("negative_label"), prepared)

    def _key(self, label: Label) -> Label:
        return _folded(label) if self.lenient else _normal(label)

    def _sign(self, source: str, value: Label) -> float:
        if value == "" or value != value:
            return np.nan
        label = _canonical(value)
        if self.negative is None:
            return 1.0 if self._key(label) in map(self._key, self.positive) else -1.0
        signs = {self.positive[0]: 1.0, self.negative: -1.0}
        sign = signs.get(label)
        for fold in _FOLDS:
            sign = sign or {fold(x): y for x, y in signs.items()}.get(fold(label))
        if sign is None:
            raise InputError(
                f"{source} has the label {_shown([label])}, but the training labels are "
                f"{_shown([self.negative, *self.positive])}. Use the same two in every file."
            )
        return sign


def plain_spelling(text: str, cased: bool) -> str:
    """The same for texts that differ in Unicode form, spaces, a final point and perhaps case."""
    text = unicodedata.normalize("NFKC", text).removesuffix(".") or text
    return " ".join((text if cased else text.casefold()).split())


def _odd_sites(seen: Mapping[str, Sequence[Label]]) -> tuple[str, list[str]]:
    """A site with the two labels that most have, and the sites that have another."""
    sets = {site: set(map(_folded, labels)) for site, labels in seen.items()}
    pairs = [labels for labels in sets.values() if len(labels) == 2]
    usual = max(pairs[:50], key=pairs.count, default=None)
    model = next((site for site, labels in sets.items() if labels == usual), "")
    return model, [site for site, labels in sets.items() if usual and labels - usual]


def _remedy(seen: Mapping[str, Sequence[Label]]) -> str:
    """For more than two classes."""
    model, odd = _odd_sites(seen)
    general = (
        "the positive ones in data.positive, or the label column in data.label. For real "
        "targets, use problem.kind: robust-regression."
    )
    if not odd:
        return f"Name {general}"
    recode = (
        f"While {model} has {_shown(seen[model])}, {odd[0]} has {_shown(seen[odd[0]])}. Recode "
        f"the labels of {listed(odd)} to match."
    )
    # Where a site has two labels of its own, one of them may be another site's other class.
    only_pairs = all(len(set(map(_folded, seen[site]))) <= 2 for site in odd)
    return recode if only_pairs else f"{recode} If there are more classes, name {general}"


def _sorted(labels: Sequence[Label]) -> list[Label]:
    return sorted(set(labels), key=lambda label: (isinstance(label, str), label))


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


def _shown(values: Sequence[Label | None]) -> str:
    shown = [f"{value:g}" if isinstance(value, float) else repr(value) for value in values]
    return ", ".join(shown[: _MANY - 1]) + (", ..." if len(shown) >= _MANY else "")
