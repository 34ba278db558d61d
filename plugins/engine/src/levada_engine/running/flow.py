"""Evaluates a mapping's graph on demand, reading each source once."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from functools import cached_property, partial
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.compute as pc

from levada.contract import Reader, Split
from levada.errors import LevadaError
from levada_engine.jobs.graph import REJECTS, Link, Step, upstream
from levada_engine.jobs.mapping import digest
from levada_engine.running.context import Scope
from levada_engine.running.inputs import outline_of, version_of
from levada_engine.running.intake import Intake, Throttle
from levada_engine.running.ledger import Ledger
from levada_engine.running.provisional import PASSED, Provisional
from levada_engine.running.records import (
    Records,
    Spooled,
    close_if_idle,
    records_of,
    spooled,
    with_position,
    without_position,
)
from levada_engine.running.shaping import Shape
from levada_engine.running.source import Reading, TableSource, declared_types, is_shaped
from levada_engine.running.spool import Spool
from levada_engine.running.tables import Tables
from levada_engine.running.transforming import transformed
from levada_toolkit.columns import POSITION
from levada_toolkit.direct import DirectReader
from levada_toolkit.file_reader import FileReader, FolderFilter
from levada_toolkit.forms import present
from levada_toolkit.lookahead import LookaheadReader
from levada_toolkit.threads import ahead
from levada_toolkit.values import scheme_of

if TYPE_CHECKING:
    from levada_engine.state.feeds import FeedState
    from levada_engine.state.increment import Increment

Feeds = Mapping[tuple[str, str], "FeedState"]  # By source step and table.


class Flow(Tables):
    """`limit` reads only the first rows of each table. `keep_all` lets nothing stream."""

    def __init__(
        self, scope: Scope, ledger: Ledger, limit: int | None = None, keep_all: bool = False
    ) -> None:
        super().__init__(scope, ledger)
        self._limit, self._keep_all = limit, keep_all
        self._throttle = Throttle(scope.job.settings.speed.max_mb_per_second)
        self._records: dict[tuple[Link, str, str], Records] = {}
        self._variants: dict[object, str] = {}
        self._open: dict[tuple[str, str], bool] = {}
        self._as_read: dict[tuple[str, str], Records] = {}  # Before `types`.
        self._listed: dict[tuple[str, str], list[Split]] = {}
        self._cleanup = ExitStack()
        self.increments: dict[tuple[str, str], Increment] = {}
        self.positionless: set[str] = set()  # Transforms whose rows stand for no source row.
        self.is_local = True  # Whether all that it has read are files on this machine.
        self.recovering = False  # Whether it only goes over an earlier attempt's spools.
        self.reread: set[tuple[str, str]] = set()  # The tables that it then had to read after all.
        self.direct: set[tuple[str, str]] = set()  # Those that are read when their target asks.

    def close(self) -> None:
        self._cleanup.close()

    def _may_stream(self, name: str) -> bool:
        consumers = self._consumers(name)
        targets = sum(step.kind == "writer" for step in self._steps.values())
        if self.increments and targets > 1:  # Each may be due other records.
            return False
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

    def may_be_direct(self, step: str, table: str) -> bool:
        """Whether a step's table could go to the job's one target with the types seen so far."""
        source, *transforms = (each.definition for each in self.leading_to(step))
        targets = sum(each.kind == "writer" for each in self._steps.values())
        if source.kind != "reader" or targets > 1 or self._keep_all or self.increments:
            return False
        if not all(self._may_stream(each.name) for each in (source, *transforms)):
            return False
        reader = (readers := self.readers(source.name))[table]
        if isinstance(reader, FileReader):  # What has to be fetched is spooled for `--resume`.
            is_local = not (reader.is_piped or reader.parent or scheme_of(reader.path))
            return is_local and not (transforms and len(readers) > 1)
        return isinstance(reader, DirectReader) and reader.rereads and not transforms

    def transforming(self, step: Step, table: str) -> Shape:
        """A transform that can be applied again, to other batches of its first input."""
        main, *links = step.inputs
        others = {}
        for link in links:
            own = self._matching(link, table)
            others[str(link)] = self.keep(
                link.step, own, self.records(link, own), self._scope.attempt
            )

        def apply(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            return self._transformed(step, table, {str(main): batches} | others)

        return apply

    def forget_spools(self, step: str, table: str) -> None:
        """Those that would tell a later attempt what a direct copy has delivered."""
        for stage, suffix in product(("read", PASSED), (".arrow", ".log")):
            (self._scope.path / f"{digest(step, table, stage)}{suffix}").unlink(missing_ok=True)
        self.tally_path(step, table).unlink(missing_ok=True)

    def tally_path(self, step: str, table: str) -> Path:
        return self._scope.path / f"{digest(step, table)}.tally"

    def spool(self, step: str, table: str, stage: str) -> Spool:
        return self._spool(step, table, stage, "" if stage == PASSED else self._scope.attempt)

    def end_direct(self, step: str, table: str, records: object, rows: int) -> None:
        """Once the table need not be read again."""
        self._note_types(step, table, records)
        self._scope.contexts[step].report.tables[table] = rows
        self._done(step, table)

    def read_ahead_of_targets(self, names: list[str]) -> None:
        """Spools all that needs it now, so that no target holds locks while an API is read."""
        for name in names:
            self._announce(name)
            for table, reader in self.readers(name).items():
                if not self._is_wanted(name, table) or (name, table) in self.direct:
                    continue
                if (name, table) in self.increments:
                    self.selected(name, table)
                elif not self._source_may_stream(name, reader):
                    self.records(Link(name), table)

    def _announce(self, name: str) -> None:
        readers, context = self.readers(name), self._scope.contexts[name]
        with context.attributing():
            for table, reader in readers.items() if len(readers) > 1 else ():
                if isinstance(reader, LookaheadReader) and self._is_wanted(name, table):
                    increment = self.increments.get((name, table))
                    reader.will_read(context, increment and increment.first_since())

    def records(self, link: Link, table: str, feeds: Feeds | None = None) -> Records:
        """`feeds` are those of the target table that asks. Unset, any target's will do."""
        if feeds is None:
            feeds = self._any_feeds
        variant = self._variant(link, table, feeds) if self.increments else ""
        key = (link if link.part == REJECTS else Link(link.step), table, variant)
        if key not in self._records:
            step = self._steps[link.step]
            spool = partial(self._spool, step.name, table, variant=variant)
            with self._scope.contexts[step.name].attributing():
                if link.part == REJECTS:
                    self._records[key] = self._rejects(step, table)
                else:
                    make = self._read if step.kind == "reader" else self._transform
                    self._records[key] = make(step, table, feeds, spool)
                    if (rows := self._records[key].rows) is not None:
                        self._scope.contexts[step.name].report.tables[table] = rows
        return self._records[key]

    @cached_property
    def _any_feeds(self) -> Feeds:
        return {source: each.feeds[0] for source, each in self.increments.items() if each.feeds}

    def _variant(self, link: Link, table: str, feeds: Feeds) -> str:
        """Targets that are due the same records share all the work on them."""
        step, key = self._steps[link.step], (link, table, *map(id, feeds.values()))
        if link.part == REJECTS or (
            step.kind == "reader" and (step.name, table) not in self.increments
        ):
            return ""
        if key not in self._variants and step.kind == "reader":
            self._variants[key] = self.selected(step.name, table).variant(
                feeds.get((step.name, table))
            )
        elif key not in self._variants:
            inputs = [
                self._variant(each, self._matching(each, table), feeds) for each in step.inputs
            ]
            self._variants[key] = digest(inputs) if any(inputs) else ""
        return self._variants[key]

    def _spool(self, step: str, table: str, stage: str, variant: str = "") -> Spool:
        spool = Spool(self._scope.folder() / digest(step, table, stage + variant), self.recovering)
        self._cleanup.callback(spool.close)
        return spool

    def keep(self, step: str, table: str, records: Records, stage: str = "kept") -> Spooled:
        if isinstance(records, Spooled):
            return records
        kept = records_of(iter(records), False, partial(self._spool, step, table, stage))
        assert isinstance(kept, Spooled)
        return kept

    def source(self, step: str, table: str) -> tuple[TableSource, Intake]:
        reader, context = self.readers(step)[table], self._scope.contexts[step]
        known, names = context.earlier_tables, list(self.readers(step))
        for earlier in names[len(known) : names.index(table)]:
            known[earlier] = partial(self._as_json, step, earlier)
        intake = Intake(reader, table, context, self._ledger, self._throttle, self._limit)
        return TableSource(reader, table, context, self._ledger, intake), intake

    def splits(self, step: str, table: str) -> list[Split]:
        reader, context = self.readers(step)[table], self._scope.contexts[step]
        if (splits := self._listed.get((step, table))) is None:
            with context.attributing():
                splits = self._listed[step, table] = self.listing(step, table)
        context.report.versions[table] = version_of(reader, splits)
        context.report.outlines[table] = outline_of(splits)
        if (step, table) not in self.direct:  # No later attempt goes on from its spool.
            self.is_local &= all(split.version and not scheme_of(split.name) for split in splits)
        return splits

    def flatten_depth(self, step: str, table: str) -> int | None:
        """Objects that only go on as JSON need no flattening."""
        reader = self.readers(step)[table]
        as_json = all(
            s.kind == "writer" and s.component.form in ("json", "sparse")
            for s in self._consumers(step)
        )
        return 0 if as_json and not (is_shaped(reader) or self._keep_all) else reader.flatten_depth

    def _done(self, step: str, table: str) -> None:
        self._unread[step].discard(table)
        if not self._unread[step]:
            self._scope.contexts[step].resources.close()

    def _note_types(self, step: str, table: str, records: object) -> None:
        reader = self.readers(step)[table]
        settled_by_hand = [f'"{name}"' for name in (*declared_types(reader), *reader.exclude)]
        for note in records.settler.notes if isinstance(records, Spooled | Provisional) else ():
            if not note.startswith(tuple(settled_by_hand)):
                self._scope.contexts[step].note(f"{table}: {note}")

    def selected(self, step: str, table: str) -> "Increment":
        """An incremental table, once it is read."""
        increment = self.increments[step, table]
        if (step, table) not in self._as_read:
            if parent := increment.reader.parent:
                self._as_json(step, parent)
            with self._scope.contexts[step].attributing():
                increment.select(self.splits(step, table), partial(self._reading, step, table))
            self._done(step, table)
            used = increment.used
            self._ledger.count(step, filtered=used.count(0) - increment.rejected)
            self._as_read[step, table] = increment.reading.records.only(used.mask)
            self._note_types(step, table, increment.reading.records)
            self._scope.contexts[step].report.tables[table] = used.count(1)
        return increment

    def _reading(self, step: str, table: str, splits: Sequence[Split], stage: str) -> Reading:
        # Only what has no version is worth a replay, and only for the same question.
        fresh = self._scope.attempt if any(split.version for split in splits) else ""
        stage = digest(stage, [split.since for split in splits[:1]], fresh)
        source, intake = self.source(step, table)
        reading = source.reading(
            splits, self._spool(step, table, stage), self.flatten_depth(step, table)
        )
        self._open[step, table] = intake.open
        for origin in self.lineage(step, table) if reading.cut_short else ():
            if origin != (step, table) and origin in self.increments:
                self.increments[origin].stay()
        return reading

    def _read(self, step: Step, table: str, feeds: Feeds, spool: Callable[[str], Spool]) -> Records:
        name, reader = step.name, self.readers(step.name)[table]
        (source, intake), depth = self.source(name, table), self.flatten_depth(name, table)
        records: Records
        if (name, table) in self.increments:
            records = self.selected(name, table).records(feeds.get((name, table)), spool, depth)
            intake.open = self._open[name, table]
        elif self.recovering and (found := self._recovered(name, table, depth)):
            records, intake.open = found, True
        else:
            may_stream = self._source_may_stream(name, reader)
            splits = self.unfiltered(name, reader, self.splits(name, table))
            done = partial(self._done, name, table)
            records = source.read(splits, partial(spool, "read"), may_stream, depth, done)
            if isinstance(records, Spooled) and records.spool.is_paged and not self._limit:
                records = self._each_once(name, table, records, depth)
            self._note_types(name, table, records)
            if isinstance(records, Spooled):
                self._as_read[name, table] = records
        if not is_shaped(reader):
            return records
        shaped = source.shaped(iter(records))
        return records_of(shaped, self._may_stream(name), partial(spool, "typed"), depth)

    def _each_once(self, step: str, table: str, records: Spooled, depth: int | None) -> Spooled:
        from levada_engine.running.relisting import old_versions

        def read_again() -> Spooled:
            (_, intake), spool = self.source(step, table), self._spool(step, table, "again")
            with closing(intake.survey(self.splits(step, table))) as batches:
                again = spooled(batches, spool, depth)
            self._done(step, table)
            return again

        if all(each.kind == "writer" and each.component.upserts for each in self._consumers(step)):
            return records
        if not (old := pa.array(old_versions(records, self.readers(step)[table], read_again))):
            return records
        self._ledger.count(step, filtered=len(old))
        current = (batch.filter(pc.invert(pc.is_in(batch[POSITION], old))) for batch in records)
        return spooled(current, self._spool(step, table, "new"), depth)

    def unfiltered(self, name: str, reader: Reader, splits: Sequence[Split]) -> Sequence[Split]:
        """Without the files that the filters right behind a source would drop whole."""
        context = self._scope.contexts[name]
        while isinstance(reader, FileReader) and len(steps := self._consumers(name)) == 1:
            if self._keep_all or not isinstance(each := steps[0].component, FolderFilter):
                break
            name = steps[0].name
            keeps = partial(each.may_keep, self._scope.contexts[name])
            splits = reader.wanted_splits(context, splits, keeps)
        return splits

    def _recovered(self, step: str, table: str, depth: int | None) -> Spooled | None:
        """What a run that got as far as delivering had read. In format 1, "new" is a delta."""
        for stage in ("new", "read", PASSED):
            if (self._scope.path / f"{digest(step, table, stage)}.log").exists():
                return Spooled(self._spool(step, table, stage), depth).settle()
        self.reread.add((step, table))
        return None

    def _as_json(self, step: str, table: str) -> Iterator[pa.RecordBatch]:
        if (step, table) in self.increments:
            self.selected(step, table)
        else:
            self.records(Link(step), table)
        if (step, table) not in self._as_read:
            raise LevadaError(f'the table "{table}" has streamed by, and cannot be read again.')
        return (present(without_position(batch), "json") for batch in self._as_read[step, table])

    def _transform(
        self, step: Step, table: str, feeds: Feeds, spool: Callable[[str], Spool]
    ) -> Records:
        inputs = {
            str(link): self.records(link, self._matching(link, table), feeds)
            for link in step.inputs
        }
        batches = self._transformed(step, table, inputs)
        may_stream = step.component.fixed_schema and self._may_stream(step.name)
        records = records_of(batches, may_stream, partial(spool, "out"))
        for note in (
            records.settler.notes if isinstance(records, Spooled) and not may_stream else ()
        ):
            self._scope.contexts[step.name].note(f"{table}: {note}")
        return records

    def _transformed(
        self, step: Step, table: str, inputs: Mapping[str, Iterable[pa.RecordBatch]]
    ) -> Iterator[pa.RecordBatch]:
        context = self._scope.contexts[step.name]
        batches = ahead(transformed(context, table, inputs, self._ledger, self.positionless), 1)
        self._cleanup.callback(close_if_idle, batches)
        return batches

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
