"""Evaluates a mapping's graph on demand, reading each source once."""

import re
import time
from collections.abc import Generator, Iterator, Mapping
from contextlib import ExitStack
from functools import partial
from itertools import takewhile
from typing import Any

import pyarrow as pa

from levada.contract import Dropped, Reader, Split
from levada.errors import JobError, LevadaError, suggest
from levada.secrets import redact
from levada.shape import Incremental
from levada_engine.jobs.graph import REJECTS, Link, Step, upstream
from levada_engine.jobs.mapping import digest
from levada_engine.running.context import Scope
from levada_engine.running.intake import Intake, Throttle, normalised
from levada_engine.running.ledger import Ledger
from levada_engine.running.records import (
    Records,
    Spooled,
    Streamed,
    records_of,
    with_position,
    without_position,
)
from levada_engine.running.source import TableSource, declared_types
from levada_engine.running.spool import Spool
from levada_engine.running.state import TableState
from levada_toolkit.columns import POSITION
from levada_toolkit.forms import present
from levada_toolkit.threads import ahead


class Flow:
    """`limit` reads only the first rows of each table. `keep_all` lets nothing stream."""

    def __init__(
        self, scope: Scope, ledger: Ledger, limit: int | None = None, keep_all: bool = False
    ) -> None:
        self._scope, self._ledger, self._steps = scope, ledger, scope.job.steps
        self._limit, self._keep_all = limit, keep_all
        self._throttle = Throttle(scope.job.settings.speed.max_mb_per_second)
        self._readers: dict[str, dict[str, Reader]] = {}
        self._unread: dict[str, set[str]] = {}
        self._records: dict[tuple[Link, str], Records] = {}
        self._as_read: dict[tuple[str, str], Spooled] = {}  # Before `types`.
        self._cleanup = ExitStack()
        self.states: dict[tuple[str, str], TableState] = {}

    def close(self) -> None:
        self._cleanup.close()

    def readers(self, name: str) -> Mapping[str, Reader]:
        """A source's tables."""
        if name not in self._readers:
            context = self._scope.contexts[name]
            with context.attributing():
                tables = self._steps[name].component.tables(context)
                self._readers[name] = {table or name: reader for table, reader in tables.items()}
                self._ledger.confidential |= any(r.confidential for r in tables.values())
            self._unread[name] = set(self._readers[name])
        return self._readers[name]

    def tables(self, link: Link) -> list[str]:
        step = self._steps[link.step]
        if link.part == REJECTS:
            return [f"{link.step}_{REJECTS}"]
        found = (
            list(self.readers(step.name)) if step.kind == "reader" else self.tables(step.sources[0])
        )
        if link.part and link.part not in found:
            raise JobError(f'"{link.step}" has no table "{link.part}". {suggest(link.part, found)}')
        return [link.part] if link.part else found

    def origins(self, link: Link, table: str) -> list[tuple[str, str]]:
        """The source steps and tables whose records end up in a table."""
        step = self._steps[link.step]
        if link.part == REJECTS:
            return []
        if step.kind == "reader":
            return [(step.name, table)]
        return [
            found
            for each in step.sources
            for found in self.origins(each, self._matching(each, table))
        ]

    def lineage(self, step: str, table: str) -> Iterator[tuple[str, str]]:
        """A source's table, and then those that it is read for."""
        yield step, table
        if parent := self.readers(step)[table].parent:
            yield from self.lineage(step, parent)

    def _matching(self, link: Link, table: str) -> str:
        tables = self.tables(link)
        if table not in tables and len(tables) != 1:
            raise JobError(
                f'"{link}" holds several tables. Name one, as in {link}.{"".join(tables[:1])}.'
            )
        return table if table in tables else tables[0]

    def _consumers(self, name: str) -> list[Step]:
        return [
            step
            for step in self._steps.values()
            for link in step.inputs
            if link.step == name and link.part != REJECTS
        ]

    def _may_stream(self, name: str) -> bool:
        consumers = self._consumers(name)
        if self._keep_all or len(consumers) != 1 or name in self._ledger.routed:
            return False
        if (
            consumers[0].kind == "transform"
        ):  # One input may be read again for each table of another.
            return len(self.tables(consumers[0].sources[0])) == 1 or len(consumers[0].inputs) == 1
        return bool(consumers[0].component.streaming)

    def _source_may_stream(self, name: str, reader: Reader) -> bool:
        """A target that cannot undo its work needs the very same records when it resumes."""
        targets = (
            s for s in self._steps.values() if s.kind == "writer" and not s.component.streaming
        )
        needed = any(name in (s.name for s in upstream(target, self._steps)) for target in targets)
        return reader.fixed_schema and self._may_stream(name) and not (needed or reader.incremental)

    def read_ahead_of_targets(self, names: list[str]) -> None:
        """Spools all that needs it now, so that no target holds locks while an API is read."""
        for name in names:
            for table, reader in self.readers(name).items():
                if not self._source_may_stream(name, reader) and self._is_wanted(name, table):
                    self.records(Link(name), table)

    def _is_wanted(self, name: str, table: str) -> bool:
        links = [link for step in self._steps.values() for link in step.inputs if link.step == name]
        return any(link.part in (None, table, REJECTS) for link in links)

    def records(self, link: Link, table: str) -> Records:
        key = (link if link.part == REJECTS else Link(link.step), table)
        if key not in self._records:
            step = self._steps[link.step]
            with self._scope.contexts[step.name].attributing():
                if link.part == REJECTS:
                    self._records[key] = self._rejects(step, table)
                else:
                    make = self._read if step.kind == "reader" else self._transform
                    self._records[key] = make(step, table)
                    if (rows := self._records[key].rows) is not None:
                        self._scope.contexts[step.name].report.tables[table] = rows
        return self._records[key]

    def _spool(self, step: str, table: str, stage: str) -> Spool:
        spool = Spool(self._scope.folder() / digest(step, table, stage))
        self._cleanup.callback(spool.close)
        return spool

    def keep(self, step: str, table: str, records: Streamed) -> Spooled:
        kept = records_of(iter(records), False, partial(self._spool, step, table, "kept"))
        assert isinstance(kept, Spooled)
        return kept

    def _read(self, step: Step, table: str) -> Records:
        reader, context = self.readers(step.name)[table], self._scope.contexts[step.name]
        intake = Intake(reader, table, context, self._ledger, self._throttle, self._limit)
        spool = partial(self._spool, step.name, table)
        source = TableSource(reader, table, context, self._ledger, intake, spool)
        for earlier in takewhile(table.__ne__, self.readers(step.name)):
            context.earlier_tables.setdefault(earlier, partial(self._as_json, step.name, earlier))
        state = self.states.get((step.name, table))
        splits, cursor, loaded = self._scope.inputs.splits(step.name, table, reader), None, None
        if isinstance(reader.incremental, Incremental):
            from levada_engine.running.cursor import Cursor

            cursor = Cursor(reader, reader.incremental, state.old if state else None)
            splits = [split._replace(since=cursor.since) for split in splits]
        elif state:
            splits, loaded = _unloaded(splits, state.old)
        shaped = bool(reader.exclude or declared_types(reader))
        as_json = all(
            s.kind == "writer" and s.component.form in ("json", "sparse")
            for s in self._consumers(step.name)
        )
        depth = 0 if as_json and not (shaped or self._keep_all) else reader.flatten_depth

        def done() -> None:
            self._unread[step.name].discard(table)
            if not self._unread[step.name]:
                context.resources.close()

        records = source.read(splits, self._source_may_stream(step.name, reader), depth, done)
        if isinstance(records, Spooled):
            settled_by_hand = [f'"{name}"' for name in (*declared_types(reader), *reader.exclude)]
            for note in records.settler.notes:
                if not note.startswith(tuple(settled_by_hand)):
                    context.note(f"{table}: {note}")
        if cursor and isinstance(records, Spooled):
            batches = cursor.fresh(records, partial(self._drop, step.name, table))
            records = records_of(batches, False, partial(spool, "new"), depth)
        if isinstance(records, Spooled):
            self._as_read[step.name, table] = records
        if shaped:
            may_stream = self._may_stream(step.name) and not cursor
            records = records_of(
                source.shaped(iter(records)), may_stream, partial(spool, "typed"), depth
            )
        if state and not source.cut_short:
            state.new = cursor.state if cursor else loaded
        for origin in self.lineage(step.name, table) if source.cut_short else ():
            if origin in self.states:
                self.states[origin].new = None
        return records

    def _as_json(self, step: str, table: str) -> Iterator[pa.RecordBatch]:
        self.records(Link(step), table)
        if (step, table) not in self._as_read:
            raise LevadaError(f'the table "{table}" has streamed by, and cannot be read again.')
        return (present(without_position(batch), "json") for batch in self._as_read[step, table])

    def _drop(
        self, step: str, table: str, batch: pa.RecordBatch, reasons: dict[int, str], filtered: int
    ) -> None:
        self._ledger.count(step, filtered=filtered)
        if reasons:
            self._ledger.reject(step, table, self._ledger.rejects_of(batch, reasons))

    def _transform(self, step: Step, table: str) -> Records:
        inputs = {
            str(link): self.records(link, self._matching(link, table)) for link in step.inputs
        }
        batches = ahead(self._transformed(step, table, inputs))
        self._cleanup.callback(_close, batches)
        may_stream = step.component.fixed_schema and self._may_stream(step.name)
        records = records_of(batches, may_stream, partial(self._spool, step.name, table, "out"))
        for note in (
            records.settler.notes if isinstance(records, Spooled) and not may_stream else ()
        ):
            self._scope.contexts[step.name].note(f"{table}: {note}")
        return records

    def _transformed(
        self, step: Step, table: str, inputs: dict[str, Records]
    ) -> Iterator[pa.RecordBatch]:
        context, started, count = self._scope.contexts[step.name], time.monotonic(), 0
        with context.attributing():
            readings = {name: iter(records) for name, records in inputs.items()}
            for item in step.component.apply(context, readings):
                context.sleep(0)
                given = item.records if isinstance(item, Dropped) else item
                if isinstance(item, Dropped) and item.reasons is None:
                    self._ledger.count(step.name, filtered=given.num_rows)
                    continue
                if POSITION in given.schema.names:
                    positions, given = given[POSITION], given.drop_columns(POSITION)
                else:
                    positions = self._ledger.positions(
                        f"step {step.name}, row", count + 1, given.num_rows
                    )
                batch = with_position(normalised(given), positions)
                if isinstance(item, Dropped):
                    self._drop(step.name, table, batch, dict(enumerate(item.reasons or ())), 0)
                    continue
                count += batch.num_rows
                self._ledger.count(step.name, passed=batch.num_rows)
                yield batch
            for name, rest in readings.items():  # A LIMIT, say, leaves rows of a source unread.
                if inputs[name].rows is None:
                    for _ in rest:
                        context.sleep(0)
        context.report.seconds += time.monotonic() - started

    def _rejects(self, step: Step, table: str) -> Records:
        for each in self.tables(Link(step.name)) if step.kind != "writer" else ():
            self.records(Link(step.name), each)

        def numbered() -> Iterator[pa.RecordBatch]:
            count = 0
            for batch in self._ledger.routed_rejects(step.name):
                yield with_position(
                    batch, self._ledger.positions(f"{table}, record", count + 1, batch.num_rows)
                )
                count += batch.num_rows

        return records_of(
            numbered(), False, partial(self._spool, step.name, table, self._scope.attempt)
        )


def _close(batches: Generator[Any, None, None]) -> None:
    if not batches.gi_running:  # type: ignore[attr-defined]
        batches.close()


def _stored_name(name: str) -> str:
    return str(redact(name)) if re.search(r"(?i)^https?://|://.*[@?]", name) else name


def _unloaded(splits: list[Split], state: Any) -> tuple[list[Split], dict[str, Any]]:
    """The files that are new or have changed, and the state once they are loaded."""
    if any(split.version is None for split in splits):
        raise JobError(
            "`incremental: true` needs files with a version; "
            "for other sources give `incremental: {field: NAME}`."
        )
    # An earlier run may have masked less of a name.
    loaded = {_stored_name(name): v for name, v in (state or {}).get("files", {}).items()}
    new = [split for split in splits if loaded.get(_stored_name(split.name)) != split.version]
    return new, {"files": loaded | {_stored_name(split.name): split.version for split in new}}
