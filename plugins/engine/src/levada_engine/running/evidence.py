"""What a run can tell of the records that its target did not get, and that are not gone."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence

import pyarrow as pa
from attrs import evolve

from levada.contract import Batch, Reader, Reject
from levada_engine.jobs.graph import Step, upstream
from levada_engine.jobs.selection import as_json, selection_of
from levada_engine.running.checks import settled
from levada_engine.running.context import Scope
from levada_engine.running.flow import Flow
from levada_engine.running.intake import normalised
from levada_engine.running.ledger import Ledger
from levada_engine.running.records import without_position
from levada_engine.running.scratch import Scratch
from levada_engine.running.source import declared_types
from levada_toolkit.columns import is_settled, match_name
from levada_toolkit.deletes import KeyScanReader, RowFilter
from levada_toolkit.forms import SEPARATOR
from levada_toolkit.json import python_batch
from levada_toolkit.projection import with_types


class Unproven(Exception):
    """Why a row that the records lack need not be gone."""


class Evidence:
    """For one target table."""

    def __init__(self, step: Step, table: str, scope: Scope, flow: Flow, ledger: Ledger) -> None:
        self._step, self._table, self._scope = step, table, scope
        self._flow, self._ledger = flow, ledger
        self.origins = flow.origins(step.sources[0], table)
        self._steps = [each for each in upstream(step, scope.job.steps) if each is not step]
        self.transforms = [each for each in self._steps if each.kind == "transform"]
        self._scanned: Scratch | None = None
        ledger.keeps_records = True

    def scan(self, names: Sequence[str]) -> None:
        """The keys of an incremental source, from the snapshot that its new records come from."""
        ((step, table),) = self.origins
        reader, context = self._flow.readers(step)[table], self._scope.contexts[step]
        assert isinstance(reader, KeyScanReader)
        self._scanned = context.scratch()
        with context.attributing():
            for item in reader.scan_keys(context, names):
                context.sleep(0)
                records = item.records if isinstance(item, Batch) else item
                records = python_batch(records) if isinstance(records, list) else records
                if isinstance(item, Reject):
                    self._ledger.unproven[step, table] = f"a key cannot be read: {item.reason}"
                elif isinstance(records, pa.RecordBatch) and records.num_rows:
                    self._scanned.add(normalised(records))

    @property
    def scanned_names(self) -> list[str]:
        return next((batch.schema.names for batch in self._scanned or ()), [])

    def scanned(self, keys: Sequence[str]) -> Iterator[pa.RecordBatch]:
        return self.typed(self._scanned or (), keys)

    def typed(
        self, batches: Iterable[pa.RecordBatch], keys: Sequence[str]
    ) -> Iterator[pa.RecordBatch]:
        """Records of the one source, as they were read."""
        for batch in batches:
            ((step, table),) = self.origins
            yield _typed(batch, self._flow.readers(step)[table], keys)

    def require_whole(self) -> None:
        for (step, table), why in self._ledger.unproven.items():
            if self._concerns(step, table):
                raise Unproven(f'in reading "{table}", {why}')

    def _concerns(self, step: str, table: str) -> bool:
        """Whether these records lead to the table. Any that a transform looks up may."""
        steps = self._scope.job.steps
        if step == self._step.name:
            return table == self._table
        looked_up = (link for each in self.transforms for link in each.others)
        if any(step == s.name for link in looked_up for s in upstream(steps[link.step], steps)):
            return True
        if steps[step].kind == "reader":
            return any((step, table) in self._flow.lineage(*origin) for origin in self.origins)
        tables = {self._table, *(name for _, name in self.origins)}
        return steps[step] in self._steps and table in tables

    def rejected(self, keys: Sequence[str]) -> Iterator[pa.RecordBatch]:
        """The rejected records, in source form and with the keys that they would have had."""
        steps = self._scope.job.steps
        for (name, table), batches in list(self._ledger.rejected_records.items()):
            if not self._concerns(name, table):
                continue
            is_source = (name, table) in self.origins
            if batches is None or (steps[name].kind == "reader" and not is_source):
                raise Unproven(f'the key of a record that "{name}" has rejected is not known')
            later = (each for each in self.transforms if steps[name] in upstream(each, steps))
            if changer := next((each for each in later if _may_change(each, keys)), None):
                raise Unproven(f'a record was rejected before "{changer.name}" gave it its key')
            for batch in map(without_position, batches):
                yield _typed(batch, self._flow.readers(name)[table], keys) if is_source else batch


def _typed(batch: pa.RecordBatch, reader: Reader, keys: Sequence[str]) -> pa.RecordBatch:
    """With the types that the reader declares for the keys."""
    types = {
        name: evolve(wanted, required=False)
        for name, wanted in declared_types(reader).items()
        if match_name(name.replace(".", SEPARATOR), keys)
    }
    typed, misfits, _ = with_types(_settled(batch), types)
    if misfits:
        raise Unproven("a record has a key that is not of its declared type")
    return _settled(typed)


def _settled(batch: pa.RecordBatch) -> pa.RecordBatch:
    return batch if all(map(is_settled, batch.schema)) else settled([batch])


def _may_change(transform: Step, keys: Sequence[str]) -> bool:
    """One that does not name a field leaves its values alone."""
    if isinstance(transform.component, RowFilter):
        return False
    options = json.dumps(as_json(selection_of(transform.component, object)), ensure_ascii=False)
    words = re.sub(r"\\[nrt]", " ", options)
    tops = {name for key in keys for name in (key, key.partition(SEPARATOR)[0])}
    return any(re.search(rf"(?i)(?<!\w){re.escape(name)}(?!\w)", words) for name in tops)
