"""A table's load while its source is still being read, which may have to start over."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from itertools import chain, islice

import pyarrow as pa

from levada.contract import Stream
from levada.errors import LevadaError
from levada_sql.database import Column, DatabaseError, Refused, Table
from levada_sql.load.options import LoadOptions
from levada_sql.load.session import Step
from levada_sql.load.survey import Found
from levada_sql.load.table_load import Load
from levada_sql.load.watching import watch
from levada_toolkit.direct import (
    Blocks,
    Restart,
    allow_changes,
    await_types,
    confirm_types,
    keep_rows,
)

_BLOCKS_PER_STATEMENT = 64  # So that no statement lasts as long as the whole table.
# All that the cells of a file can turn out to be, as far as a column's `wanted` type goes by it.
_KINDS = {
    "text": [pa.string()],
    "boolean": [pa.bool_()],
    "integer": [pa.int64()],
    "decimal": [pa.decimal128(18, 2)],
    "date": [pa.date32()],
    "timestamp": [pa.timestamp("us"), pa.timestamp("us", "UTC")],
}


class DirectLoad(Load):
    def __init__(
        self, options: LoadOptions, step: Step, stream: Stream, blocks: Blocks | None
    ) -> None:
        super().__init__(options, step, stream)
        self._blocks, self._is_new = blocks, False
        self._found: Found | None = None
        self._has_begun = False

    def run(self) -> None:
        loaded, last = dict(self.session.loaded), len(self.session.last)
        try:
            self._run()
        except Restart:
            if self._is_new:
                self.db.discard(self.name, self.table)
            elif self._found:  # A second look would take a lock that holds up MySQL's ALTER.
                self.session.survey.put_back(self.name, self._found)
            self.session.loaded = loaded
            del self.session.last[last:]
            raise

    def _run(self) -> None:
        try:
            super().run()
        except LevadaError as error:
            if not (self._has_begun or isinstance(error, DatabaseError)):
                confirm_types(self.stream)
            raise

    def _find(self) -> Found:
        self._found = super()._find()
        return self._found

    def _create(self) -> None:
        super()._create()
        self._is_new = True

    def _extend(self, table: Table) -> None:
        if self.filled and self.options.mode not in ("replace", "upsert"):
            keep_rows(self.stream)
        super()._extend(table)
        if self.options.mode != "upsert" and self._leaves_traces(table):
            await_types(self.stream)
        if self.altering:
            raise Restart  # ALTER would wait for the source, should that read this table.

    def _leaves_traces(self, table: Table) -> bool:
        """No rollback gives back the numbers of a sequence, nor all that a trigger has done."""
        lacking = (column for column in table.columns if column.name in self.plan.missing)
        draws = any(c.numbering or (c.defaulted and not c.inert) for c in lacking)
        return (table.triggers or draws) and not self.db.undoes_all

    def _allow_changes(self) -> None:
        """A column that the table has keeps its type, whatever the later values are."""
        schema, kinds = self.stream.schema, {}
        for name, column in self.plan.targets.items():
            if not (column.fresh or column.untyped or column.verbatim or column in self.matched):
                kinds[name] = [
                    kind
                    for kind, types in _KINDS.items()
                    if {self.db.wanted(pa.field(name, each), column) for each in types}
                    == {schema.field(name).type}
                ]
        has_defaults = any(c.defaulted and not c.key for c in self.plan.targets.values())
        allow_changes(self.stream, kinds, not (has_defaults or self.options.mode == "upsert"))

    def _shows_what_arrived(self) -> bool:
        """Whether the table will give back just these records, each value as it was sent."""
        if self._blocks or self.stream.rows is not None:
            return True
        options, targets = self.options, self.plan.targets
        is_shared = self.stream.several and options.has_one_table
        if is_shared or options.after_sql or self.table.triggers:
            return False
        return list(targets) == self.stream.schema.names and all(
            name.casefold() == column.name.casefold() and _keeps_spelling(column)
            for name, column in targets.items()
        )

    def _transfer(self) -> None:
        self._has_begun = True
        if self.options.mode not in ("replace", "upsert") and not self._shows_what_arrived():
            keep_rows(self.stream)
        if self.stream.rows is None and not self._blocks:
            self._allow_changes()
        if self.stream.rows is None and not (self.db.savepoints or self._is_new):
            super()._keep_rows()  # Its rows could not be taken back.
        with self._undoing() if self.stream.rows is None else nullcontext():
            if self._blocks:
                self._pass_on(self._blocks)
            else:
                super()._transfer()

    def _keep_rows(self) -> None:
        """The refusal of a row that has gone by restarts the table."""

    @contextmanager
    def _undoing(self) -> Iterator[None]:
        if not self.db.savepoints:  # The table is new, and goes as a whole.
            yield
            return
        try:
            with self.db.attempt():
                try:
                    yield
                except Restart as restart:
                    raise DatabaseError(f"{self.name} could not start over.") from restart
        except DatabaseError as error:
            if isinstance(error.__cause__, Restart):
                raise Restart from None
            raise

    def _pass_on(self, blocks: Blocks) -> None:
        """If the server does not take every row as it is, batches will tell which and why."""
        plan, rows = self.plan, 0
        is_alike = list(plan.targets) == self.stream.schema.names and not plan.nulled
        is_alike = is_alike and all(column.verbatim for column in plan.columns)
        if self._needs_stage or not is_alike:
            raise Restart

        def counted(some: Blocks) -> Iterator[bytes]:
            nonlocal rows
            for count, block in some:
                rows += count
                yield block

        if self.options.mode == "replace":
            self._delete("")
        self.db.changed, confirmed = True, 0
        lost = watch(self.step, self.name, self.table)
        try:
            for first in blocks:
                some = chain([first], islice(blocks, _BLOCKS_PER_STATEMENT - 1))
                with self.db.timed(f"LOAD {self.table.sql}"):
                    confirmed += self.db.send_blocks(self.table.sql, plan.columns, counted(some))
        except Refused:
            raise Restart from None
        if confirmed != rows or (lost and lost(rows)):
            raise Restart
        self.counts.update(rows=rows, written=rows, inserted=rows)
        self.step.written += rows
        self.session.filled[self.name] = self.filled or bool(rows)
        self._remember()


def _keeps_spelling(column: Column) -> bool:
    is_exact = column.arrow is not None or column.kind == "decimal"
    return column.verbatim or (is_exact and column.base not in ("character", "bpchar", "char"))
