"""Hands one table to a writer, converted once, and takes its rejects back."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Collection, Generator, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from datetime import UTC
from itertools import chain
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from levada.contract import DeliveryLog, Reject, Writer
from levada.errors import LevadaError
from levada_engine.running.context import StepContext
from levada_engine.running.ledger import Ledger
from levada_engine.running.leeway import Leeway
from levada_engine.running.provisional import Kept, Provisional, Undecoded
from levada_engine.running.records import (
    Loader,
    Records,
    Spooled,
    Streamed,
    close_if_idle,
    without_position,
)
from levada_engine.running.spooling import needs_evidence
from levada_toolkit.columns import (
    POSITION,
    Column,
    batch_of,
    columns_of,
    empty_batch,
    match_name,
    meta_of,
)
from levada_toolkit.deletes import DELETE, Deletes
from levada_toolkit.direct import Blocks, DirectWriter, Restart
from levada_toolkit.fit import fit
from levada_toolkit.forms import arranged, flat_paths, in_gaps, present_column
from levada_toolkit.nesting import with_keys
from levada_toolkit.projection import split_rows
from levada_toolkit.threads import ordered_map

STREAMED_BATCHES_KEPT, PROVISIONAL_BATCHES_KEPT = 9, 7
_LEAD_ROWS = 8192


class _Handed(NamedTuple):
    start: int
    load: Loader | None
    misfits: list[int]


class _Unlogged:
    """For a dry run, or a writer that has not said that it is `itemized`."""

    delivered = 0
    resent: Sequence[int] = ()

    def send(self, rows: Sequence[int], key: str = "") -> str:
        return key

    def settle(self, rows: Sequence[int], arrived: bool) -> None:
        pass


class Delivery:
    """The contract's Stream."""

    def __init__(
        self,
        table: str,
        records: Records | Provisional | Undecoded,
        keep: Callable[[Streamed], Spooled],
        writer: Writer,
        context: StepContext,
        ledger: Ledger,
        keys: Sequence[str],
        several: bool,
    ) -> None:
        self.table, self.keys, self.several = table, keys, several
        self._records, self._keep, self._writer = records, keep, writer
        self._context, self._ledger = context, ledger
        self._types: dict[str, pa.DataType] = {}
        self._renamed: Mapping[tuple[str, ...], str] = {}
        self._handed: list[_Handed] = []
        self._cached: tuple[int, pa.RecordBatch] = (-1, None)
        self._refused: set[int] = set()
        self._batches: Generator[pa.RecordBatch, None, None] | None = None
        self._count, self.exhausted = 0, False
        self.log: DeliveryLog = _Unlogged()
        self.derived: dict[str, Callable[[pa.RecordBatch], pa.Array]] = {}
        # Called on any thread with each batch in source form; its result, as that is handed on.
        self.on_batch: Callable[[pa.RecordBatch], Callable[[], None]] | None = None
        self.on_reject: Callable[[int], None] = lambda _: None  # With the number of rows.
        self.deletes: Deletes | None = None
        self.replica: object = None
        # Which rows of a batch in source form are deletes, and a reason for any that cannot tell.
        self.marks: Callable[[pa.RecordBatch], tuple[pa.Array, dict[int, str]]] | None = None
        self.hidden: Sequence[str] = ()  # Fields that are not for the writer.
        self.fit({})

    @property
    def rows(self) -> int | None:
        return self._records.rows

    @property
    def source_schema(self) -> pa.Schema:
        return self._records.schema

    @property
    def paths(self) -> dict[str, tuple[str, ...]]:
        form, batch = self._writer.form, empty_batch(self._records.schema)
        return {} if form in ("json", "sparse") else flat_paths(batch, structs=form != "nested")

    def rename(self, keys: Mapping[tuple[str, ...], str]) -> None:
        """Before `fit`: another last key for each of these `paths`."""
        self._renamed = keys
        self.fit({})

    def _as_named(self, source: pa.RecordBatch) -> pa.RecordBatch:
        return with_keys(source, self._renamed) if self._renamed else source

    @property
    def refused(self) -> set[int]:
        return self._refused

    @property
    def accepted(self) -> int:
        return self._count - len(self._refused)

    def fit(self, types: Mapping[str, pa.DataType]) -> None:
        self._types |= types
        if isinstance(self._records, Provisional):
            self._records.will_parse(name for name, to in types.items() if to != pa.string())
        self.schema = self._convert(empty_batch(self._records.schema))[0].schema

    def is_fitted(self, names: Sequence[str]) -> bool:
        return all(name in self._types for name in names)

    def keys_in(self, source: pa.RecordBatch, keys: Sequence[str]) -> tuple[pa.RecordBatch, int]:
        """Of other records, as its own would come, or None if they lack one; and the misfits."""
        form, columns, misfits = self._writer.form, [], 0
        found = {c.field.name: c for c in columns_of(arranged(self._as_named(source), form))}
        for key in keys:
            if not (name := match_name(key, list(found))):
                return None, 0
            if key in self._types or form in ("typed", "nested"):
                column, reasons = fit(
                    found[name], self._types.get(key, self.schema.field(key).type)
                )
                misfits += len(reasons)
            else:
                column = present_column(found[name], form)
            columns.append(column.values)
        return pc.drop_null(pa.record_batch(columns, list(keys))), misfits

    def _convert(
        self, source: pa.RecordBatch, names: Sequence[str] | None = None
    ) -> tuple[pa.RecordBatch, dict[int, str]]:
        form, rows, source = self._writer.form, source.num_rows, self._as_named(source)
        columns = columns_of(arranged(without_position(source).drop_columns(self.hidden), form))
        if name := self._writer.loaded_at_field:
            if match_name(name, [column.field.name for column in columns]):
                raise LevadaError(f'loaded_at_field: the records already have a field "{name}".')
            now = pa.repeat(
                pa.scalar(self._context.now.astimezone(UTC), pa.timestamp("us", "UTC")), rows
            )
            columns.append(Column(pa.field(name, now.type), now))
        converted, reasons = [], dict[int, str]()
        extras = [n for n in (*self.derived, DELETE) if rows and (names is None or n in names)]
        marks, unclear = self.marks(source) if self.marks and DELETE in extras else (None, {})
        for column in columns:
            if names is not None and column.field.name not in names:
                continue
            if (to := self._types.get(column.field.name)) is None:
                field, values = present_column(column, form)
                if form == "sparse" and meta_of(column.field).gaps:
                    values = pc.if_else(in_gaps(column, source[POSITION]), None, values)
                converted.append(Column(field, values))
                continue
            fitted, misfits = fit(column, to)
            converted.append(fitted)
            if marks and misfits and not match_name(column.field.name, self._writer.record_keys):
                # A delete needs no more than its key.
                misfits = {row: why for row, why in misfits.items() if not marks[row].as_py()}
            reasons = misfits | reasons
        for name, derive in [each for each in self.derived.items() if each[0] in extras]:
            values = derive(source)
            converted.append(Column(pa.field(name, values.type), values))
        if marks:
            converted.append(Column(pa.field(DELETE, marks.type), marks))
            reasons |= unclear
        batch = batch_of(converted, rows)
        return (split_rows(batch, list(reasons))[0] if reasons else batch), reasons

    def scan(self, names: Sequence[str]) -> Iterator[pa.RecordBatch]:
        if isinstance(records := self._records, Streamed | Provisional):
            if self._batches is not None and isinstance(records, Provisional):
                records.restart()
            if self._batches is not None:
                raise RuntimeError("a stream can be scanned only before it is read")
            self._records = self._keep(records) if isinstance(records, Streamed) else records.kept()
        for batch, _ in ordered_map(
            lambda load: self._convert(load(), names), self._records.loaders()
        ):
            self._context.sleep(0)
            # Only a batch with rows gets DELETE, or what is `derived`.
            if len(batch) or {*names} <= {*batch.schema.names}:
                yield batch.select(names)

    def keep_rows(self) -> None:
        if isinstance(self._records, Undecoded):
            raise Restart
        if isinstance(self._records, Provisional):
            self._records.keep()

    def allow_changes(self, kinds: Mapping[str, Collection[str]], absence: bool) -> None:
        if isinstance(self._records, Provisional) and not self._renamed:
            paths = {n: path for n, path in self.paths.items() if n in kinds and n in self._types}
            texts = [path for name, path in paths.items() if self._types[name] == pa.string()]
            self._records.allow(Leeway({paths[n]: kinds[n] for n in paths}, texts, absence))

    def await_types(self) -> None:
        if isinstance(self._records, Provisional) and self._records.is_of_files:
            self._records.restart()

    def confirm_types(self) -> None:
        if isinstance(self._records, Provisional) and self._records.is_of_files:
            self._records.confirm()

    def counted(self, blocks: Blocks) -> Blocks:
        for block in blocks:
            self._count += block[0]
            self._ledger.count(self._context.step, passed=block[0])
            yield block
        self.exhausted = True

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        if self._batches is None:
            self._batches = self._deliver()
        return self._batches

    def close(self) -> None:
        if self._batches is not None:
            close_if_idle(self._batches)

    def _deliver(self) -> Generator[pa.RecordBatch, None, None]:
        def prepare(load: Loader) -> tuple[Loader, pa.RecordBatch, list[int], list[Reject], Any]:
            source = load()
            batch, reasons = self._convert(source)
            rejects = self._ledger.rejects_of(source, reasons) if reasons else []
            kept = split_rows(source, list(reasons))[0] if reasons and self.on_batch else source
            return load, batch, list(reasons), rejects, self.on_batch and self.on_batch(kept)

        is_long, tally = self.rows is None and needs_evidence(self._writer), None
        if is_long and isinstance(self._records, Provisional):
            tally = self._records.start_tally(None if self._renamed else self.schema)
        # A provisional table can start over, so it keeps only what a writer's threads hold.
        recent = STREAMED_BATCHES_KEPT
        if isinstance(self._writer, DirectWriter) and not self._writer.rejects_late:
            recent = 1
        elif isinstance(self._records, Provisional):
            recent = PROVISIONAL_BATCHES_KEPT
        with self._confirming(), closing(ordered_map(prepare, self._loaders())) as prepared:
            for load, batch, misfits, rejects, noted in prepared:
                self._context.sleep(0)
                self._reject(rejects)
                if not batch.num_rows:
                    continue
                if noted:
                    noted()
                if tally:
                    tally.add(batch)
                self._handed.append(_Handed(self._count, load, misfits))
                if self.rows is None and len(self._handed) > recent:
                    old = -recent - 1
                    if not isinstance(self._handed[old].load, Kept):
                        self._handed[old] = self._handed[old]._replace(load=None)
                self._count += batch.num_rows
                self._ledger.count(self._context.step, passed=batch.num_rows)
                yield batch
        self.exhausted = True

    @contextmanager
    def _confirming(self) -> Iterator[None]:
        """A file that has changed since its types were found may no longer fit them."""
        try:
            yield
        except pa.ArrowInvalid:
            self.confirm_types()
            raise

    def _loaders(self) -> Iterator[Loader]:
        """Requests can begin with a few rows, while the others are converted."""
        loaders = iter(self._records.loaders())
        if self._writer.itemized and not self._writer.streaming and (first := next(loaders, None)):
            return chain([lambda: first()[:_LEAD_ROWS], lambda: first()[_LEAD_ROWS:]], loaders)
        return loaders

    def _index(self, row: int) -> int:
        if not 0 <= row < self._count:
            raise IndexError(f"row {row} has not been handed to the writer")
        return bisect_right(self._handed, row, key=lambda handed: handed.start) - 1

    def _source(self, index: int) -> pa.RecordBatch:
        """The rows of a handed batch in source form; None if they have streamed away."""
        cached, (_, load, misfits) = self._cached, self._handed[index]
        if cached[0] != index:
            cached = self._cached = (index, load and split_rows(load(), misfits)[0])
        return cached[1]

    def position(self, row: int) -> str:
        index = self._index(row)
        if (source := self._source(index)) is None:
            self.await_types()
            return f"{self.table}, record {row + 1}"
        return self._ledger.describe(source[POSITION][row - self._handed[index].start].as_py())

    def reject(self, reasons: Mapping[int, str]) -> None:
        by_batch: dict[int, dict[int, str]] = defaultdict(dict)
        for row in sorted(reasons.keys() - self._refused):
            index = self._index(row)
            by_batch[index][row - self._handed[index].start] = reasons[row]
        self._refused.update(reasons)
        self.on_reject(sum(map(len, by_batch.values())))
        rejects = []
        for index, inside in by_batch.items():
            if (source := self._source(index)) is None:
                if isinstance(self._records, Provisional):
                    self._records.restart()
                raise RuntimeError("a streaming writer can reject only rows of its last batches")
            rejects += self._ledger.rejects_of(source, inside)
        self._reject(rejects)

    def _reject(self, rejects: Sequence[Reject]) -> None:
        try:
            self._ledger.reject(self._context.step, self.table, rejects)
        except LevadaError:
            if isinstance(self._records, Provisional):  # With other types, they might have fitted.
                self._records.confirm()
            raise
