"""The promises of a transform."""

from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager
from itertools import chain
from typing import Any, ClassVar

import pyarrow as pa

from levada.contract import Context
from levada_devkit.conformance import stand_ins
from levada_devkit.conformance.samples import Record, difference, text_of
from levada_devkit.conformance.suite import (
    Options,
    Refused,
    altered,
    require,
    require_failure,
    require_same,
    require_success,
)
from levada_devkit.conformance.tabular import FEW, MANY, TabularSuite
from levada_engine import Report
from levada_toolkit.columns import Column, batch_of, json_field, text_field
from levada_toolkit.json import encode
from levada_toolkit.options import build


def _own(options: Options) -> Options:
    return {name: value for name, value in options.items() if name != "from"}


def _without(records: list[Record], others: list[Record]) -> list[Record]:
    """Each of the `others` takes away one record, whichever of the two has a value as text."""
    left = list(records)
    for other in others:
        alike = (r for r in left if not (difference([r], [other]) and difference([other], [r])))
        if (found := next(alike, None)) is not None:
            left.remove(found)
    return left


class TransformSuite(TabularSuite):
    """The records come from a step named `source`."""

    kind = "transform"
    other: ClassVar[list[Record]] = []  # If there are any, the records of a step named `other`.
    reshapes: ClassVar[bool] = False  # True if a record may become several, or part of one.

    def steps_before(self) -> list[Options]:
        """Transforms that make what this one needs of the kit's records, such as an array."""
        return []

    def promise_values(self) -> None:
        """Awkward values come out as expected, from a typed source."""
        records = self._records(FEW)
        self._require_transformed(self._source_step(records), records)

    def promise_text_source(self) -> None:
        """Text cells, as from CSV, give the same result."""
        self._require_from_form(text_field, lambda value: None if value is None else text_of(value))

    def promise_json_source(self) -> None:
        """JSON values give the same result."""
        self._require_from_form(json_field, encode)

    def promise_nested(self) -> None:
        """Objects and arrays, as from JSON, come out as expected."""
        records = self._nested_records()
        report, found = self._transform(stand_ins.source(lambda _: [records]))
        require_success(report)
        self._require_nested(records, found)

    def promise_incremental(self) -> None:
        """Two incremental runs deliver what one full run would, as far as `depends_on` says."""
        records, nights = self._records(FEW), []
        need = build(self.tested, _own(self.options())).depends_on
        for count in (FEW // 2, FEW):
            source = self._source_step(records[:count]) | {"incremental": {"field": "id"}}
            try:
                report, found = self._transform(source)
            except Refused:  # The engine has seen that the whole result would be appended again.
                require(need == "all" or self.tested.joins, "an incremental job is refused")
                return
            if need == "table" and report.exit_code == 2:  # Its rows have no position.
                return
            require_success(report)
            nights.append(found)
        whole, (first, second) = self.expected(records), nights
        # Only with `table` may a row of the first run have been superseded.
        lacking = _without(whole, first + second)
        surplus = _without(first + second if need == "row" else second, whole)
        require(
            not (lacking or surplus),
            f"`depends_on` is {need}, but beside a full run {len(lacking)} records are missing "
            f"and {len(surplus)} are wrong",
        )

    def promise_no_rows(self) -> None:
        """A source without records is a success."""
        self._require_transformed(self._source_step([]), [])

    def promise_no_fields(self) -> None:
        """An input without records or fields, as `levada check` gives it, is a success."""
        self._require_transformed(stand_ins.source(lambda _: []), [])

    def promise_many_rows(self) -> None:
        """The result does not depend on how the records are cut into batches."""
        records = self._records(MANY)
        with self._in_pieces(MANY // 3 - 1):
            self._require_transformed(self._source_step(records), records)

    def promise_counts(self) -> None:
        """Each record ends as passed on, rejected or filtered."""
        report, _ = self._transform(self._source_step(self._records(FEW)))
        step = report.steps[-2]
        ends = f"{step.passed} passed, {step.rejected} rejected and {step.filtered} filtered"
        counted = step.passed + step.rejected + step.filtered
        require(counted == FEW, f"{FEW} records went in; {ends}. Yield the others as Dropped")

    def promise_failure(self) -> None:
        """An input that fails in mid-stream fails the run."""
        with self._in_pieces(FEW // 4, fail_after=2):
            report, _ = self._transform(self._source_step(self._records(FEW)))
        require_failure(report, "its input failed")

    def _applies(self, promise: str) -> bool:
        return {"counts": not self.reshapes, "nested": self.nests}.get(promise, True)

    def _transform(self, source: Options) -> tuple[Report, list[Record]]:
        other = [stand_ins.source(lambda _: [self.other]) | {"name": "other"}] * bool(self.other)
        step = {"name": "tested", "transform": self.name} | self.options()
        return self.collect(*other, source, *self.steps_before(), step)

    def _require_transformed(self, source: Options, records: list[Record]) -> None:
        report, found = self._transform(source)
        require_success(report)
        require_same(self.expected(records), found)

    def _require_from_form(self, field_of: Any, encoded: Any) -> None:
        records = self._records(FEW)
        columns = [
            Column(field_of(name), pa.array([encoded(each[name]) for each in records], pa.string()))
            for name in records[0]
        ]
        self._require_transformed(stand_ins.source(lambda _: [batch_of(columns, FEW)]), records)

    def _in_pieces(self, rows: int, fail_after: int | None = None) -> AbstractContextManager[None]:
        tested = self.tested

        def cut(batches: Iterable[pa.RecordBatch]) -> Iterable[pa.RecordBatch]:
            pieces = stand_ins.in_pieces(batches, rows, fail_after)
            first = next(pieces)
            return chain([first.slice(0, 0), first], pieces)  # An empty batch is not the end.

        def apply(transform: Any, context: Context, inputs: Mapping[str, Any]) -> Any:
            return tested.apply(transform, context, {k: cut(v) for k, v in inputs.items()})

        return altered(self.kind, self.name, apply=apply)
