"""Upserts and mirrors."""

from collections.abc import Callable, Iterator, Sequence
from datetime import UTC
from functools import reduce
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from levada.errors import LevadaError
from levada_toolkit.columns import Column
from levada_toolkit.fit import fit
from levada_toolkit.lakes.edits import Edit, in_step
from levada_toolkit.lakes.incoming import Incoming
from levada_toolkit.lakes.plan import Check
from levada_toolkit.lakes.values import differs, replaced
from levada_toolkit.matching import index_in, is_in

_BATCH_ROWS = 32_768


class Terms(NamedTuple):
    """Columns are named as in the table."""

    keys: Sequence[str]
    mirrors: bool
    kept: pa.Array | None  # Keys that stay although the records lack them. None if all do.
    own: pa.Array | None  # The only keys that may go for being absent.
    ignored: Sequence[str]  # Columns whose change alone is none.
    deleted_at: str | None
    check: Check
    check_deletes: Callable[[int, int], None]


class Merge(Edit):
    def __init__(self, *arguments: Any, incoming: Incoming, terms: Terms) -> None:
        super().__init__(*arguments)
        self._incoming, self._terms = incoming, terms

    def rows(self) -> Iterator[pa.RecordBatch]:
        incoming = self._incoming
        touched, found = self._survey()
        for file, entries, goes in touched:
            # Most files of a mirror are unchanged, so they are compared before any is written.
            if self.is_retyped or goes.true_count or self._has_changes(file, entries):
                self.removed.append(file)
                for batch, parts in in_step(self.read(file), entries, goes):
                    yield self._merged(batch, *parts)
        new = pc.indices_nonzero(pc.invert(pc.or_(found, incoming.deletes)))
        self.inserted = len(new)
        for start in range(0, len(new), _BATCH_ROWS):
            batch = self._checked(incoming.rows(new[start : start + _BATCH_ROWS]))
            yield self.changes.add("insert", batch)

    def _survey(self) -> tuple[list[tuple[Any, pa.Array, pa.Array]], pa.Array]:
        """For each file that may change: each row's entry among the records, and whether it goes.

        And for each entry, whether the table has it.
        """
        incoming, terms, held = self._incoming, self._terms, 0
        found = pa.repeat(False, len(incoming.keys))

        def find(keys: pa.Array) -> list[pa.Array]:
            nonlocal found
            entries = index_in(keys, incoming.keys)
            goes = incoming.deletes.take(entries).fill_null(False)
            if terms.kept is not None:
                absent = pc.and_not(entries.is_null(), is_in(keys, terms.kept))
                absent = absent if terms.own is None else pc.and_(absent, is_in(keys, terms.own))
                goes = pc.or_(goes, absent)
            rows = pc.inverse_permutation(entries, max_index=len(found) - 1) if len(found) else None
            if rows is not None:
                # Of the rows of one key, one stays in a mirror, or after a delete and an insert.
                is_other = pc.not_equal(rows.take(entries), pa.arange(0, len(keys)))
                is_single = pc.or_(pc.invert(incoming.inherits), terms.mirrors).take(entries)
                is_spare = pc.and_(pc.or_(is_other, found.take(entries)), is_single)
                goes, found = (
                    pc.or_(goes, is_spare.fill_null(False)),
                    pc.or_(found, rows.is_valid()),
                )
            return [pc.if_else(goes, None, entries), goes]

        touched = []
        for file, (entries, goes) in self.search(terms.keys, find, len(incoming.keys)):
            held += len(goes)
            if terms.deleted_at and len(goes):
                times = (batch[0].is_null() for batch in self.read(file, [terms.deleted_at]))
                is_live = pa.concat_arrays(list(times))
                goes, held = pc.and_(goes, is_live), held - is_live.false_count
            self.deleted += goes.true_count
            if self.is_retyped or goes.true_count or entries.null_count < len(entries):
                touched.append((file, entries, goes))
        terms.check_deletes(self.deleted, held)
        return touched, found

    def _updates(
        self, batch: pa.RecordBatch, entries: pa.Array
    ) -> tuple[pa.Array, pa.RecordBatch] | None:
        """Which rows change, and what they become."""
        if not (is_found := entries.is_valid()).true_count:
            return None
        old = batch.filter(is_found)
        new = self._incoming.rows(entries.filter(is_found), old)
        names = (name for name in self.schema.names if name not in self._terms.ignored)
        changed = reduce(pc.or_, (differs(old[name], new[name]) for name in names))
        if not changed.true_count:
            return None
        return pc.replace_with_mask(is_found, is_found, changed), new.filter(changed)

    def _has_changes(self, file: Any, entries: pa.Array) -> bool:
        return any(self._updates(batch, *part) for batch, part in in_step(self.read(file), entries))

    def _merged(self, batch: pa.RecordBatch, entries: pa.Array, goes: pa.Array) -> pa.RecordBatch:
        if updates := self._updates(batch, entries):
            self.updated += len(updates[1])
            batch = self._updated(batch, updates[0], self._checked(updates[1]))
        if not goes.true_count:
            return batch
        gone = batch.filter(goes)
        if not (name := self._terms.deleted_at):
            self.changes.add("delete", gone)
            return batch.filter(pc.invert(goes))
        column = self.schema.field(name)
        now = pa.repeat(pa.scalar(self.context.now.astimezone(UTC)), len(gone))
        if pa.types.is_timestamp(column.type) and not column.type.tz:  # It gets the time in UTC.
            now = now.cast(pa.timestamp("us"))
        if (fitted := fit(Column(column.with_type(now.type), now), column.type)).misfits:
            raise LevadaError(f"deleted_at_field: {fitted.misfits[0]}.")
        at = self.schema.get_field_index(name)
        return self._updated(batch, goes, gone.set_column(at, column, fitted.column.values))

    def _updated(
        self, batch: pa.RecordBatch, mask: pa.Array, new: pa.RecordBatch
    ) -> pa.RecordBatch:
        if self.changes.are_kept:
            self.changes.add("update_preimage", batch.filter(mask))
            self.changes.add("update_postimage", new)
        return replaced(batch, mask, new)

    def _checked(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """What a partial record comes to is known only now."""
        if self._incoming.is_partial:
            required = (c.name for c in self.schema if not c.nullable and batch[c.name].null_count)
            reasons = [f'column "{name}" takes no null' for name in required]
            for reason in reasons or self._terms.check(batch).values():
                raise LevadaError(
                    f"a record that lacks some fields gives a row that {self.version.name} "
                    f"refuses: {reason}."
                )
        return batch
