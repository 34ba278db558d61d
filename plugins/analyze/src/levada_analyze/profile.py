"""Profiles tables in two passes: one for counts and extremes, one for histograms."""

from collections.abc import Callable
from decimal import Decimal
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

import levada_engine
from levada.secrets import redact
from levada_analyze.histogram import BINS, MostFrequent, Ranges, measurable
from levada_analyze.tally import AT_ONCE, Tally, keep_within_budget
from levada_toolkit.columns import kind_of
from levada_toolkit.forms import native_text
from levada_toolkit.threads import ordered_map

_NUMBERS = ("integer", "decimal", "float")
_LONGEST_TEXT = 1000
_WORTH_THREADS = 8192  # Rows in a batch.


class _ColumnProfile:
    def __init__(self, field: pa.Field) -> None:
        self.name, self._kind, self._type = field.name, kind_of(field), field.type
        self._ranged = self._kind in _NUMBERS or pa.types.is_temporal(field.type)
        self.tally, self._nulls, self._filled = Tally(), 0, 0
        self._extremes = pa.array([], field.type)
        self._span: pa.Array = measurable(self._extremes) if self._ranged else None
        self.histogram: Ranges | MostFrequent | None = None

    def add(self, values: pa.Array) -> None:
        self._nulls += values.null_count
        if not len(values := _comparable(values)):
            return
        self._filled += len(values)
        self.tally.add(values)
        both = pa.concat_arrays([self._extremes, self._least_and_most(values)])
        self._extremes = self._least_and_most(both)
        if self._ranged:
            self._span = _min_max(pa.concat_arrays([self._span, _min_max(measurable(values))]))

    def _least_and_most(self, values: pa.Array) -> pa.Array:
        if self._kind not in _NUMBERS or self._type != pa.string():
            return _min_max(values)
        texts = [text for text in values.unique().to_pylist() if not Decimal(text).is_nan()]
        return pa.array(texts and [min(texts, key=Decimal), max(texts, key=Decimal)], pa.string())

    def choose_histogram(self) -> None:
        if self._ranged and len(self._span) and self.tally.distinct() > BINS:
            self.histogram = Ranges(self._span, self._type)
        elif self._filled:
            self.histogram = MostFrequent(self.tally.commonest()["value"].combine_chunks())

    def count(self, values: pa.Array) -> None:
        if self.histogram:
            self.histogram.add(_comparable(values))

    def _shown(self, values: pa.Array) -> list[Any]:
        if self._kind == "boolean":
            return list(values.to_pylist())
        texts = native_text(values).to_pylist()
        if self._kind in _NUMBERS:
            numbers = map(Decimal, texts)
            return [number if number.is_finite() else str(number) for number in numbers]
        return [t if len(t) <= _LONGEST_TEXT else f"{t[:_LONGEST_TEXT]}…" for t in redact(texts)]

    def result(self) -> dict[str, Any]:
        ordered = self._kind not in ("json", "binary") and len(self._extremes)
        least, most = self._shown(self._extremes) if ordered else (None, None)
        estimated = ["distinct", *["histogram"] * isinstance(self.histogram, MostFrequent)]
        return {
            "name": self.name,
            "type": self._kind,
            "nulls": self._nulls,
            "distinct": min(self.tally.distinct(), self._filled),
            "min": least,
            "max": most,
            "histogram": self.histogram.bins(self._shown) if self.histogram else [],
            "estimated": [] if self.tally.exact else estimated,
        }


def _comparable(values: pa.Array) -> pa.Array:
    """Without nulls, and without a negative zero, which would count as a value of its own."""
    values = values.drop_null()
    floating = pa.types.is_floating(values.type)
    return pc.add(values, pa.scalar(0, values.type)) if floating else values


def _min_max(values: pa.Array) -> pa.Array:
    return pa.array(list(pc.min_max(values).values()), values.type).drop_null()


def _side_by_side(
    take: Callable[[_ColumnProfile, pa.Array], None],
    columns: list[_ColumnProfile],
    batch: pa.RecordBatch,
) -> None:
    """Short columns would only make the threads wait for each other."""
    each = ordered_map if len(batch) >= _WORTH_THREADS else map
    list(each(lambda column: take(column, batch[column.name]), columns))


def profile_table(batches: Any) -> dict[str, Any]:
    """`batches` has a `schema`, and can be iterated twice."""
    columns = [_ColumnProfile(field) for field in batches.schema]
    tallies, rows = [column.tally for column in columns], 0
    for batch in batches:
        rows += batch.num_rows
        _side_by_side(_ColumnProfile.add, columns, batch)
        keep_within_budget(tallies)
    list(ordered_map(_ColumnProfile.choose_histogram, columns, AT_ONCE))
    for batch in batches:
        _side_by_side(_ColumnProfile.count, columns, batch)
    return {"rows": rows, "columns": [column.result() for column in columns]}


def profile_source(source: Any, **choices: Any) -> dict[str, Any]:
    """`columns` lists those of every table, each with the name of its `table`."""
    with levada_engine.sample(source, form="typed", **choices) as tables:
        found = {name: profile_table(batches) for name, batches in tables.items()}
        first = next(iter(tables.values()), None)
    limit, rejected = choices.get("limit"), first.report.rejected if first else 0
    return {
        "rows": sum(table["rows"] for table in found.values()),
        "rejected": rejected,
        "sampled": any(table["rows"] == limit for table in found.values()),
        "tables": [{"name": name, "rows": table["rows"]} for name, table in found.items()],
        "columns": [
            {**column, "table": name}
            for name, table in found.items()
            for column in table["columns"]
        ],
        "notes": first.remarks if first else [],
    }
