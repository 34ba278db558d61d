"""What the suites of readers, writers and transforms share: records of awkward values."""

from collections.abc import Collection
from typing import ClassVar

import pyarrow as pa

from levada_devkit.conformance import samples, stand_ins
from levada_devkit.conformance.samples import Record
from levada_devkit.conformance.suite import Options, Suite, require_same

FEW, MANY = 24, 1200


class TabularSuite(Suite):
    cannot_hold: ClassVar[Collection[str]] = ()  # The kinds of value that the format lacks.
    nests: ClassVar[bool] = True  # False if this suite cannot handle objects and arrays.

    def expected(self, records: list[Record]) -> list[Record]:
        """What should come out when these records go in."""
        return records

    def table(self, records: list[Record]) -> pa.Table:
        """The kit's records with their Arrow types. It has its columns even without records."""
        if not records:
            return samples.schema_of(self._kinds).empty_table()
        whole = samples.schema_of(samples.KINDS)
        for name, (type, _) in samples.NESTED.items():
            whole = whole.append(pa.field(name, type))
        return pa.Table.from_pylist(records, pa.schema(map(whole.field, records[0])))

    @property
    def _kinds(self) -> frozenset[str]:
        if unknown := set(self.cannot_hold) - samples.KINDS:
            raise ValueError(f"cannot_hold: {min(unknown)} is not in {sorted(samples.KINDS)}.")
        return samples.KINDS.difference(self.cannot_hold)

    def _records(self, count: int) -> list[Record]:
        return samples.records_of(self._kinds, count)

    def _nested_records(self) -> list[Record]:
        nested = {name: values for name, (_, values) in samples.NESTED.items()}
        return [
            record | {name: values[row % len(values)] for name, values in nested.items()}
            for row, record in enumerate(self._records(FEW))
        ]

    def _require_nested(self, records: list[Record], found: list[Record]) -> None:
        expected = list(map(samples.leaves_of, self.expected(records)))
        require_same(expected, list(map(samples.leaves_of, found)))

    def _source_step(self, records: list[Record]) -> Options:
        """A source step."""
        batch = pa.RecordBatch.from_pylist(records, self.table(records[:1]).schema)
        return stand_ins.source(lambda _: [batch], fixed=True)
