"""Which feeds lead to a target table, and which of their records it is due."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc
from attrs import evolve

from levada.contract import Reader, StateKeeper, Writer
from levada.errors import JobError, LevadaError
from levada.shape import Incremental
from levada_engine.jobs.graph import Step, upstream
from levada_engine.jobs.mapping import Job, digest
from levada_engine.journal import Journal
from levada_engine.report import Position
from levada_engine.running.context import Scope, StepContext
from levada_engine.running.flow import Flow
from levada_engine.running.ledger import Ledger
from levada_engine.running.looking import looking
from levada_engine.running.records import Records, Spooled
from levada_engine.running.scratch import Scratch
from levada_engine.state import upgrade
from levada_engine.state.by_bookmark import BookmarkIncrement
from levada_engine.state.by_cursor import CursorIncrement
from levada_engine.state.by_file import FileIncrement
from levada_engine.state.by_log import LogIncrement
from levada_engine.state.feeds import FeedState, TargetState
from levada_engine.state.increment import Increment
from levada_engine.state.index import Flags
from levada_engine.state.keys import stated_keys
from levada_engine.state.model import HEAD, Progress, head_of
from levada_engine.state.needs import (
    is_log,
    need_of,
    needs_deletes,
    refuse_mixture,
    tells_deletes,
    transforms_between,
    upserts,
)
from levada_engine.state.outputs import delivered_by_others, output_digests
from levada_engine.state.read_back import held_among
from levada_engine.state.shelves import Shelf, StoreShelf, TargetShelf
from levada_engine.state.signature import Route, has_dates, signature_of, target_key
from levada_toolkit.bookmarks import BookmarkReader
from levada_toolkit.capture import CaptureReader
from levada_toolkit.columns import POSITION
from levada_toolkit.deletes import KeyScanReader, RowFilter
from levada_toolkit.modes import TableMaker

Source = tuple[str, str]  # A step and its table.
FORMER = "former"  # On the shelf of a new address: the one that holds its state.


def route_of(job: Job, scope: Scope, flow: Flow, source: Source, step: Step, table: str) -> Route:
    """`job` is the one that runs, or the same on a fixed day."""
    name, part = source
    reading, target = job.steps[name], job.steps[step.name]
    reader = flow.readers(name)[part]
    if job is not scope.job:
        tables = {}
        with suppress(LevadaError):  # No table has that day in its name.
            tables = reading.component.tables(scope.contexts[name])
        reader = tables.get(part, reading.component)
    transforms = transforms_between(name, target, job.steps)
    is_named = len(flow.readers(name)) > 1 and reader.selects() == reading.component.selects()
    writer = target.variants.get(table, target.component)
    return Route(reading, reader, part, is_named, transforms, target, writer)


def may_move(writer: Writer) -> bool:
    """Whether it would double its records if it took a new host name for a new target."""
    return writer.itemized and not (writer.keeps_state or writer.repeatable)


def store_shelf(scope: Scope, step: Step, table: str) -> StoreShelf:
    target, context = scope.job.timeless.steps[step.name], scope.contexts[step.name]
    key = target_key(target, writer := target.variants.get(table, target.component), table)
    if twin := scope.job.twin_number(step.name):
        key = digest(key, twin)
    if may_move(writer):
        former = partial(scope.store.get, context, key, FORMER)
        key = context.shared((FORMER, key), lambda: nullcontext(former() or key), whole_run=True)
    return StoreShelf(scope.store, context, key)


def own_shelf(writer: Writer, context: StepContext, table: str) -> TargetShelf | None:
    if isinstance(writer, StateKeeper) and writer.keeps_state:
        return TargetShelf(writer, context, table)
    return None


def has_its_file(writer: Writer, context: StepContext, table: str, is_replay: bool) -> bool:
    """Whether this run has committed a delta, and another would need a file of the same name."""
    from levada_toolkit.file_writer import UUID, FileWriter

    has_one_name = isinstance(writer, FileWriter) and UUID not in writer.path
    if writer.rerun_takes != "all" or not (is_replay or (has_one_name and context.report.touched)):
        return False
    shelf = own_shelf(writer, context, table)
    if has_moved := bool(shelf and head_of(shelf.get(HEAD)).run == context.run):
        context.note(f"Records that are newer than {context.report.where} wait for the next run.")
    return has_moved


@contextmanager
def changing(shelf: Shelf, job: Job, journal: Journal) -> Iterator[None]:
    """For a change to a shelf outside a load: in a target it is a transaction of its own."""
    if not isinstance(shelf, TargetShelf):
        yield
        return
    in_earnest = evolve(job, request=evolve(job.request, dry_run=False))
    with looking(in_earnest, journal=journal) as (scope, _, _):
        outer, shelf.context = shelf.context, scope.contexts[shelf.context.step]
        shelf.context.load = "delta"
        shelf.transaction = shelf.writer.begin(shelf.context)
        try:
            yield
            shelf.transaction.commit()
        except BaseException:
            shelf.transaction.abort()
            raise
        finally:
            shelf.context = outer


def increment_of(source: Source, scope: Scope, flow: Flow, ledger: Ledger) -> Increment:
    if source not in flow.increments:
        reader: Reader = flow.readers(source[0])[source[1]]
        by_itself = BookmarkIncrement if isinstance(reader, BookmarkReader) else FileIncrement
        kind = by_itself if reader.incremental else Increment
        made = CursorIncrement if isinstance(reader.incremental, Incremental) else kind
        given = reader, source[1], scope.contexts[source[0]], ledger
        is_captured = isinstance(reader, CaptureReader) and reader.gives_changes
        flow.increments[source] = LogIncrement(*given, scope.job) if is_captured else made(*given)
        ledger.notes_places = True
    return flow.increments[source]


class Delta:
    """One target table that incremental sources feed."""

    def __init__(self, step: Step, table: str, scope: Scope, flow: Flow, ledger: Ledger) -> None:
        self._step, self._table, self._scope, self._flow = step, table, scope, flow
        self._ledger, self._context = ledger, scope.contexts[step.name]
        self._writer: Writer = step.variants.get(table, step.component)
        self._origins = flow.origins(step.sources[0], table)
        self.shelf: Shelf = own_shelf(self._writer, self._context, table) or store_shelf(
            scope, step, table
        )
        self.feeds: dict[Source, FeedState] = {}
        self.state: TargetState
        self._held: Scratch | None = None
        self.makes_table = False  # Whether the writer gets no records, to create its table.

    def open(self, lock: bool = True) -> None:
        scope, flow, step = self._scope, self._flow, self._step
        sources = dict.fromkeys(s for origin in self._origins for s in flow.incremental(*origin))
        routes = {
            s: route_of(scope.job.timeless, scope, flow, s, step, self._table) for s in sources
        }
        signatures = {source: signature_of(route, scope.job) for source, route in routes.items()}
        place = store_shelf(scope, step, self._table).name
        for each in signatures.values() if lock else ():
            own = each.digests
            name = digest(
                place, self._table, own.source, own.filters, own.account, each.login.digest
            )
            scope.exclude_others(f"feed-{name}")
        self.state = TargetState(self.shelf, self._context, scope.run, list(signatures.values()))
        for source, route in routes.items():
            need = need_of(source[0], step, self._writer, scope.job.steps)
            is_listed = tells_deletes(route.reader) and not is_log(route.reader)
            if needs_deletes(self._writer) and is_listed and route.transforms:
                need = "all"  # Its keys do not tell which records the transforms would pass on.
            # Of a table that only leads to others, a record may well be taken twice.
            repeats = upserts(self._writer) or source not in self._origins
            feed = self.feeds[source] = FeedState(
                self.state, route, signatures[source], need, repeats
            )
            self.state.foreign |= upserts(self._writer)
            increment_of(source, scope, flow, self._ledger).feeds.append(feed)
            if feed.relation != "same" and route.reader.incremental:
                upgrade.take_over(scope, feed, source, self._first_table(source))
        for origin in (each for each in self._origins if not flow.incremental(*each)):
            refuse_mixture(self._writer, next(iter(self.feeds.values())).name, origin[1])
            for feed in self.feeds.values():
                feed.is_mixed = True

    def _first_table(self, source: Source) -> str:
        link, flow = self._step.sources[0], self._flow
        fed = (
            t
            for t in flow.tables(link)
            for o in flow.origins(link, t)
            if source in flow.lineage(*o)
        )
        return next(fed)

    def go_on(self) -> None:
        """Raises if an edit of the job leaves it unclear where to read on."""
        for feed in self.feeds.values():
            if self._scope.job.request.full_refresh:
                feed.progress, feed.is_first = Progress(trusted=True, emptied=True), False
            elif feed.relation == "edited":
                feed.part_ways()
            elif feed.signature.name and feed.saved:  # Its name vouches for any edit.
                old, new = feed.saved.signature.digests, feed.signature.digests
                feed.is_edited = old.filters != new.filters and not feed.progress.trusted
                feed.progress.trusted |= feed.is_edited

    def positions(self) -> dict[str, Position]:
        increments = self._flow.increments
        found = {s[1]: increments[s].position(feed) for s, feed in self.feeds.items()}
        return {table: position for table, position in found.items() if position}

    def look_at_target(self) -> None:
        """Once all is read: keeps the target's records, if no index tells whether it has these."""
        head = self.state.head
        feeds = [feed for feed in self._own() if not feed.upserts and any(feed.new)]
        unindexed = [feed for feed in feeds if feed.unindexed and not feed.progress.trusted]
        first = any(feed.is_first for feed in feeds) and (self.state.foreign or not head.feeds)
        if not (first or unindexed):
            return
        if (batches := self._writer.read_back(self._context, self._table)) is None:
            for feed in unindexed:
                feed.part_ways("it has to read records again that an older state does not cover")
            return
        self._held = self._context.scratch()
        for batch in batches:
            self._context.sleep(0)
            self._held.add(batch)
        self.state.foreign |= bool(self._held.rows) and not head.feeds

    def _own(self) -> Iterator[FeedState]:
        for source, feed in self.feeds.items():
            self._flow.selected(*source)
            if source in self._origins:
                yield feed

    def records(self, is_owed: bool) -> Records | None:
        """None if nothing is new, unless the target may have rows to lose, or `is_owed` some."""
        own = list(self._own())
        is_idle = len(own) == len(set(self._origins)) and not any(any(feed.new) for feed in own)
        may_lose = any(feed.is_whole or not is_log(feed.route.reader) for feed in own)
        is_owed &= not any(feed.route.transforms for feed in own)  # They give no empty log.
        self.makes_table = is_idle and self._has_only_columns()
        is_owed |= self.makes_table
        if is_idle and not (is_owed or (may_lose and needs_deletes(self._writer))):
            return None
        records = self._flow.records(self._step.sources[0], self._table, self.feeds)
        if isinstance(log := self._flow.increments[next(iter(self.feeds))], LogIncrement):
            records = log.rejoined(own[0], records, self._kept)
        if any(feed.need == "table" for feed in own):
            records = self._only(records, "new", self._from_new_rows)
        if any(self._is_dated(step) for feed in own for step in feed.route.transforms):
            records = self._note_dropped(records)
        if any(not f.upserts and (f.route.transforms or any(f.others(alike=False))) for f in own):
            records = self._only(records, "own", self._not_from_others)
        if self._held and self._held.rows:
            records = self._only(records, "lacking", self._not_held)
        return records

    def _has_only_columns(self) -> bool:
        """Whether a database's table has yet to give a row, and has no target so far."""
        fields = list[pa.Field]()
        for source, feed in self.feeds.items():
            route, schema = feed.route, self._flow.increments[source].reading.records.schema
            is_plain = all(isinstance(step.component, RowFilter) for step in route.transforms)
            if feed.progress.cursor or not (is_plain and isinstance(route.reader, KeyScanReader)):
                return False
            if self._writer.upserts and not (self._writer.record_keys or stated_keys(feed, schema)):
                return False
            fields += schema
        if not isinstance(self._writer, TableMaker):
            return False
        return self._writer.would_make(self._context, self._table, pa.schema(fields))

    def _kept(self, records: Records, stage: str) -> Spooled:
        return self._flow.keep(self._step.name, self._table, records, stage + self._scope.attempt)

    def _only(self, records: Records, stage: str, choose: Callable[[Spooled], Flags]) -> Records:
        kept = self._kept(records, stage)
        wanted = choose(kept)
        self._ledger.count(self._step.name, filtered=wanted.count(0))
        return kept.only(wanted.mask)

    def _merging(self) -> str | None:
        """A transform whose records stand for no single source record."""
        steps = upstream(self._step, self._scope.job.steps)
        return next((s.name for s in steps if s.name in self._flow.positionless), None)

    def _new_contents(self) -> Iterator[pa.RecordBatch]:
        for source, feed in self.feeds.items():
            yield from self._flow.increments[source].new_contents(feed)

    def _is_dated(self, step: Step) -> bool:
        return has_dates(self._scope.job.steps[step.name])

    def _note_dropped(self, records: Records) -> Records:
        """What a filter drops for its date is not done with: another day may want it."""
        kept = self._kept(records, "passed")
        positions = pa.concat_arrays([batch[POSITION] for batch in kept])
        for source, feed in self.feeds.items():
            if feed.need != "all" and not self._merging():
                dropped = self._flow.increments[source].missing_from(feed, positions)
                undated = (step for step in feed.route.transforms if not self._is_dated(step))
                for_good = sum(self._scope.contexts[step.name].report.filtered for step in undated)
                feed.dropped = dropped if dropped.count(1) > for_good else None
        return kept

    def _not_from_others(self, records: Spooled) -> Flags:
        context, own = self._context, list(self._own())
        sources, outputs = context.scratch(), context.scratch()
        for batch in self._new_contents():
            sources.add(batch)
        for digests in output_digests(records, sources):
            outputs.add(digests)
        found = Flags(outputs.rows)
        for feed in (feed for feed in own if any(feed.new)):
            feed.outputs, found = outputs, found.either(delivered_by_others(feed, outputs))
        if count := found.count(1):
            context.note(
                f"{count:,} records are left out, as another selection has delivered them already."
            )
        return Flags(b"\1" * len(found)).unless(found)

    def _from_new_rows(self, records: Spooled) -> Flags:
        if merging := self._merging():
            raise JobError(
                f'the records of "{merging}" do not stand for single records of its incremental '
                "source, so each run would append all of them again. Upsert them instead."
            )
        new = pa.chunked_array((batch[POSITION] for batch in self._new_contents()), pa.int64())
        positions = pa.chunked_array(batch[POSITION] for batch in records)
        return Flags.of(pc.is_in(positions, new).chunks)

    def _not_held(self, records: Spooled) -> Flags:
        assert self._held
        found = held_among(records, self._held, self._context)
        if count := found.count(1):
            self._context.note(f"{count:,} records are left out, as the target has them already.")
        return Flags(b"\1" * len(found)).unless(found)


def note_lookups(scope: Scope, flow: Flow) -> None:
    """What a transform looks up is read whole, though it be incremental."""
    steps = scope.job.steps
    sides = (steps[link.step] for step in steps.values() for link in step.others)
    names = {source.name for side in sides for source in upstream(side, steps)}
    for (name, _), increment in flow.increments.items():
        increment.looked_up = name in names
