"""The way from a source's rows to a model's features, as a result keeps it."""

from collections.abc import Mapping
from typing import Any, Self

from .._core.arrays import Floats
from .._io.rows import Rows
from .encoder import Encoder
from .sample import Sample
from .scaling import Scaling


class Recipe:
    def __init__(self, record: Mapping[str, Any]) -> None:
        self.stored, self.encoder = record, Encoder.from_record(record)
        self._scaling = Scaling(record["scale"], record.get("scale_divisors"))
        self.labels, self.scale = self.encoder.labels, self._scaling.kind
        self.feature_names, self.prepared = self.encoder.feature_names, "recipe" in record
        self.target = self.encoder.recipe.target if self.encoder.recipe else (0.0, 1.0)

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> Self:
        return cls(record)

    def encode(self, source: Sample) -> Rows:
        return self.encoder.raw(source)

    def terms(self, encoded: Rows) -> Rows:
        return self.encoder.terms(encoded) if self.prepared else encoded

    def features(self, encoded: Rows) -> Rows:
        return self._scaling.apply(self.encoder.finish(encoded))

    def coefficients(self, x: Floats) -> tuple[Floats, float]:
        weights, divisors = x[: len(self.feature_names)], self._scaling.divisors
        if self.encoder.recipe:
            return self.encoder.recipe.weights(weights)
        return weights if divisors is None else weights / divisors, 0.0
