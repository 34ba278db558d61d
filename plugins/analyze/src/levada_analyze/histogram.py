"""The two histograms: equal ranges for numbers and times, the commonest values for the rest."""

import math
from collections.abc import Callable
from decimal import Context, Decimal
from fractions import Fraction
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from levada_toolkit.dates import ticks_of

BINS = 10
Shown = Callable[[pa.Array], list[Any]]


def measurable(values: pa.Array) -> pa.Array:
    """Values that ranges can be laid over: times as their ticks, and no NaN or infinity."""
    if pa.types.is_temporal(values.type):
        return ticks_of(values)
    if values.type == pa.string():  # Numbers that are too long for Arrow.
        values = values.cast(pa.float64())
    return values.filter(pc.is_finite(values)) if pa.types.is_floating(values.type) else values


class Ranges:
    """Each range holds its `from` and stops short of its `to`; the last holds both."""

    def __init__(self, extremes: pa.Array, like: pa.DataType) -> None:
        low, high = (Fraction(bound.as_py()) for bound in pc.min_max(extremes).values())
        cuts = [_nearest(low + (high - low) * at / BINS, extremes.type) for at in range(BINS + 1)]
        self._edges = pa.array(cuts, extremes.type).unique()
        self._like = like
        self._at_least = [0] * max(len(self._edges) - 1, 1)

    def add(self, values: pa.Array) -> None:
        values = measurable(values)
        for at in range(len(self._at_least)):
            self._at_least[at] += pc.greater_equal(values, self._edges[at]).true_count

    def bins(self, shown: Shown) -> list[dict[str, Any]]:
        temporal = pa.types.is_temporal(self._like)
        edges = shown(self._edges.view(self._like) if temporal else self._edges)
        above = [*self._at_least[1:], 0]
        return [
            {"from": edges[at], "to": edges[min(at + 1, len(edges) - 1)], "count": n - above[at]}
            for at, n in enumerate(self._at_least)
        ]


def _nearest(number: Fraction, arrow: pa.DataType) -> float | Decimal:
    if pa.types.is_floating(arrow):
        return float(number)
    if pa.types.is_decimal(arrow):
        steps = math.ceil(number * Fraction(10) ** arrow.scale)
        return Decimal(steps).scaleb(-arrow.scale, Context(prec=arrow.precision))
    return math.ceil(number)


class MostFrequent:
    def __init__(self, values: pa.Array) -> None:
        self._values, self._counts = values, [0] * len(values)

    def add(self, values: pa.Array) -> None:
        for found in pc.index_in(values, self._values).drop_null().value_counts().to_pylist():
            self._counts[found["values"]] += found["counts"]

    def bins(self, shown: Shown) -> list[dict[str, Any]]:
        pairs = sorted(zip(shown(self._values), self._counts, strict=True), key=lambda p: -p[1])
        return [{"value": value, "count": count} for value, count in pairs]
