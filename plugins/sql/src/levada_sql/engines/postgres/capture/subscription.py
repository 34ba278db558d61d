"""One run's reading of a slot: the changes up to a snapshot, and copies from that very snapshot.

The log has commits in their order, which is nearly that in which snapshots come to show them. A run
takes exactly those that its snapshot shows, and leaves the others to the next. So any table can be
copied anew in any run, and still all of them are as of one moment.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from typing import NamedTuple, cast

import msgspec
from attrs import evolve

from levada.contract import Batch, Checkpoint, Item, Json
from levada.errors import LevadaError
from levada_sql.connection import engine_of
from levada_sql.database import Capturing, Database, Selection, Snapshot
from levada_sql.engines.postgres.capture.backlog import Backlog, Changes
from levada_sql.engines.postgres.capture.chunks import Chunks
from levada_sql.engines.postgres.capture.completion import LargeValues, with_survivors
from levada_sql.engines.postgres.capture.protocol import Visibility, lsn_text
from levada_sql.engines.postgres.capture.publication import Publication
from levada_sql.engines.postgres.capture.records import Records
from levada_sql.engines.postgres.capture.slot import Slot, Status
from levada_sql.engines.postgres.capture.stream import Stream
from levada_sql.engines.postgres.capture.tables import Facts, Version, facts_of
from levada_toolkit.capture import Captured, Place, Want
from levada_toolkit.columns import match_name
from levada_toolkit.threads import in_background

_CURE = (
    "so changes since the last run may be missing. `levada run FILE --full-refresh` makes a new "
    "copy; so does the next run after `levada state reset FILE`."
)
_NOW = "SELECT txid_current_snapshot()::text, (extract(epoch FROM now()) * 1e6)::int8"


class _Table(NamedTuple):
    changes: Changes
    wants: Sequence[Want]
    version: Version
    reasons: list[str]  # For each want that has a place, why the log is not enough.
    starts: list[int]  # Of the places that are positions in this log.
    is_settled: bool  # Whether it has been published as it is since before the last run.


class SlotSubscription:
    def __init__(self, capturing: Capturing) -> None:
        self._context, self._source, self._name, self._publication, self._wanted = capturing
        self._address, self._asked = self._source.address, list(self._wanted.values())
        self._tables: dict[Hashable, _Table] = {}
        self._is_new = False  # Whether this run has begun to set the source up.
        self._confirmed = 0  # Where the slot was.
        self._created: Status | None = None
        self._goal, self._moment, self._waiting = 0, 0, list[int]()

    def _slot(self) -> closing[Slot]:
        return closing(Slot(self._context, self._connect(), self._name))

    def _connect(self, **settings: str) -> Database:
        address = evolve(self._address, settings={**self._address.settings, **settings})
        return engine_of(address.url)(address, self._source.timeout_seconds)

    def _facts(self, slot: Slot) -> tuple[list[Facts], Publication]:
        with slot.transaction() as db:
            return facts_of(db, self._asked), self._published(slot)

    def _published(self, slot: Slot) -> Publication:
        return Publication(slot.db, self._publication, self._name)

    @contextmanager
    def _coming_stream(self) -> Iterator[Future[Stream]]:
        """It logs in while the caller goes on, which saves the round trips of one login."""
        coming = in_background(lambda: Stream(self._context, self._connect(replication="database")))

        def close(_: object) -> None:
            if not coming.exception():
                coming.result().close()

        try:
            yield coming
        finally:
            coming.add_done_callback(close)

    def _chunks(self) -> Chunks:
        return self._context.shared("sql backlog", lambda: closing(Chunks(self._context.folder())))

    def check(self) -> None:
        with self._slot() as slot:
            self._refuse(slot, *self._facts(slot))
        with self._coming_stream() as coming:
            coming.result()

    def _refuse(self, slot: Slot, tables: list[Facts], publication: Publication) -> None:
        db, problems = slot.db, list(slot.problems)
        for table in tables:
            problems += [problem for _, problem in table.flaws(db)]
            if not table.is_readable:
                name, user = table.parts[0].sql(db), db.quote(db.owner)
                problems.append(f"{name} may not be read. Run: GRANT SELECT ON {name} TO {user};")
        if problems := [*problems, *publication.problems(tables)]:
            raise LevadaError(
                "\n  ".join([f"{self._address} is not ready for capture:", *problems])
            )

    def _places(self) -> list[Place]:
        places = (want.place for each in self._wanted.values() for want in each.wants)
        return [place for place in places if place and place.subscription == self._name]

    def _require_log(self, status: Status | None, start: int | None) -> None:
        if status is None or status.confirmed is None:
            what = "is gone"
        elif status.is_lost:
            what = "has lost its log, as by `max_slot_wal_keep_size`"
        elif start is not None and status.confirmed > start:
            what = (
                "is past the saved position: it was made anew, or something else has read from it"
            )
        else:
            return
        raise LevadaError(f'{self._address}: the slot "{self._name}" {what}, {_CURE}')

    def _judged(self, server: str, facts: list[Facts], publication: Publication) -> list[_Table]:
        """Each table, with the changes that its targets can use."""
        judged = []
        for table, (_, _, wants, keys, _) in zip(facts, self._wanted.values(), strict=True):
            version = table.version(f"{server}/{publication.oid}", publication.version(table))
            reasons, places, starts, is_settled = [], [], [], False
            for place, kind in wants:
                why = ""
                if place and place.subscription != self._name:
                    why = "it has another slot"
                elif place:
                    old = msgspec.convert(place.version, Version)
                    why = table.difference(old, version, publication.is_own)
                    # The slot may well have moved on while the job left this table out.
                    was_away = old.published != version.published and place.start < self._confirmed
                    if old.server == version.server and not was_away:
                        starts.append(place.start)
                        places += [place] * (kind in ("log", "upsert") or not why)
                        is_settled |= old.published == version.published
                reasons.append(why)
            names = [column.name for column in table.columns]
            # The writer has words for a key that the records lack.
            given = [name for key in keys if (name := match_name(key, names))]
            key = table.key(publication.db, given if len(given) == len(keys) else ())
            changes = Changes(table, key, places)
            judged.append(_Table(changes, wants, version, reasons, starts, is_settled))
        return judged

    def _prepare(self, slot: Slot, server: str) -> tuple[list[_Table], int | None]:
        """Sets the source up. If it had to, all commits before the position given are visible."""
        db, is_dry = slot.db, self._context.dry_run
        facts, publication = self._facts(slot)
        flawed = {part.oid for table in facts for part, _ in table.flaws(db)}
        sound = [part for table in facts for part in table.leaves if part.oid not in flawed]
        if flawed and not is_dry:  # As after its primary key was dropped.
            with slot.transaction():
                publication.keep_only(sound)
        self._refuse(slot, facts, publication)
        status = slot.idle_status()
        self._confirmed = (status and status.confirmed) or 0
        tables = self._judged(server, facts, publication)
        if self._places():
            self._require_log(status, _start_of(tables))
        if is_dry:
            return tables, None
        self._is_new = status is None or bool(status.is_lost)
        if not publication.lists_only(sound):
            with slot.transaction():
                publication.publish(sound)
            tables = self._judged(server, facts, self._published(slot))
        if all(table.is_settled for table in tables):
            return tables, None
        slot.await_writers()  # What they wrote before it was published is not in the stream.
        if self._is_new:
            slot.drop()
            slot.create()
            self._created = slot.status()
            self._context.note(
                f'The server now keeps its log for the slot "{self._name}". '
                "When this job is retired, `levada state reset FILE` drops it."
            )
        position = slot.position()
        slot.await_writers()
        return tables, position

    def _begin(self) -> None:
        with self._coming_stream() as coming, self._slot() as slot:
            self._refuse_early(slot)
            stream = coming.result()
            prepared, position = self._prepare(slot, server := stream.server())
            db = (snapshot := self._source.reopened()).db
            with snapshot.lock:
                shown, self._moment = db.rows(_NOW)[0]
                publication = Publication(db, self._publication, self._name)
                tables = self._judged(server, facts_of(db, self._asked), publication)
            if [t.version.published for t in tables] != [t.version.published for t in prepared]:
                raise LevadaError("a table or its publication has just changed. Run it again.")
            self._goal = slot.goal()
            since = min((p.as_of + 1 for t in tables for p in t.changes.places), default=0)
            changes = (table.changes for table in tables)
            self._chunks().shorten = {
                table.changes: table.changes.latest
                for table in tables
                if table.changes.key and all(want.kind == "mirror" for want in table.wants)
            }
            backlog = Backlog(self._chunks(), changes, Visibility(shown), since)
            if starts := [each for each in (_start_of(tables), position) if each is not None]:
                stream.start(self._name, self._publication, min(starts))
                self._require_log(slot.status(), min(starts))
                backlog.fill(stream.transactions(self._goal))
        self._moment, self._waiting = max(self._moment, backlog.as_of), backlog.waiting
        self._tables = dict(zip(self._wanted, tables, strict=True))
        for slot_name in {w.place.subscription for t in tables for w in t.wants if w.place}:
            if slot_name != self._name:
                self._context.warn(
                    f'This job no longer reads the slot "{slot_name}". Unless another does, free '
                    f"its log with: SELECT pg_drop_replication_slot('{slot_name}');"
                )

    def _refuse_early(self, slot: Slot) -> None:
        """Or the replication connection would fail on the first of them, and name no cure."""
        if slot.problems:
            self._refuse(slot, *self._facts(slot))

    def read(
        self,
        table: Hashable,
        selection: Callable[[Snapshot], Selection],
        copy: Iterator[Item],
    ) -> Iterator[Item]:
        if not self._tables:
            self._begin()
        changes, wants, version, reasons, *_ = self._tables[table]
        with (snapshot := self._source.snapshot()).lock:
            name, records = (
                changes.facts.name,
                Records(changes, self._source, selection(snapshot), self._wanted[table].dropped),
            )
        reasons = [
            why or (changes.misfit if want.place else "")
            for want, why in zip(wants, reasons, strict=True)
        ]
        starts_over = [
            not place or bool(why) or (kind.startswith("copy") and changes.has_changed)
            for (place, kind), why in zip(wants, reasons, strict=True)
        ]
        is_copied = any(starts_over) or any(want.kind == "copy" for want in wants)
        pieces = self._chunks().take(changes)
        if all(want.kind.startswith("copy") for want in wants):
            pieces = iter(())
        large = LargeValues(changes, records.fetch, any(reasons))
        pieces = large.filled_in(pieces) if changes.has_gaps else pieces
        is_matched = changes.key and any(
            want.kind in ("upsert", "mirror", "history") for want in wants
        )
        if is_matched and not changes.facts.is_unique(changes.key):
            pieces = with_survivors(changes, records.fetch, pieces, self._chunks())
        count = 0
        for batch in (batch for piece in pieces for batch in records.changes(piece)):
            yield Batch(batch, f"{name}, change", count + 1)
            count += len(batch)
        truncates = any(
            w.kind == "log" and anew for w, anew in zip(wants, starts_over, strict=True)
        )
        # A copy comes after every change that it holds, and before all that are to come.
        ending = [[*[None] * len(changes.facts.columns), b"truncate", self._goal - 1, self._moment]]
        yield from records.changes(ending if truncates else [])
        for why in filter(None, dict.fromkeys(reasons)):
            self._context.note(f"{name} is copied anew, as {why}.")
        for item in copy if is_copied else ():
            batch = cast(Batch, item)
            yield batch._replace(
                records=records.copied(batch.records, self._goal - 1, self._moment)
            )
        place = Place(self._name, self._goal, self._waiting, self._moment, version)
        holds = [want.place in changes.places for want in wants]
        unfillable = large.unfillable if changes.has_gaps else None
        yield Checkpoint(
            Captured(msgspec.to_builtins(place), count, truncates, starts_over, holds, unfillable)
        )

    def confirm(self) -> None:
        with self._slot() as slot:
            slot.advance(min([self._goal, *self._waiting]))

    def abandon(self) -> None:
        if self._is_new:
            with self._slot() as slot:
                status, created = slot.idle_status(), self._created
                # Another run of the job may have gone on with it.
                if not status or (created and status.confirmed == created.confirmed):
                    self._drop(slot)

    def cancel(self) -> None:
        with self._slot() as slot:
            self._drop(slot)

    def _drop(self, slot: Slot) -> None:
        slot.drop()
        with slot.transaction():
            self._published(slot).drop()

    def describe(self, place: Place | None) -> dict[str, Json]:
        with self._slot() as slot:
            status, now, clock = slot.status(), slot.position(), slot.db.rows(_NOW)[0][1]
        if not status:
            condition = "missing"
        elif status.is_lost or (place and (status.confirmed or 0) > place.start):
            condition = "lost"
        else:
            condition = "active" if status.process else "idle"
        lag = place and max(now - place.start, 0)
        return {
            "slot": self._name,
            "slot_status": condition,
            "publication": self._publication,
            "position": place and lsn_text(place.start),
            "as_of": place
            and f"{datetime.fromtimestamp(place.as_of / 1e6, UTC):%Y-%m-%dT%H:%M:%SZ}",
            "lag_bytes": lag,
            "lag_seconds": place and (round(max(clock - place.as_of, 0) / 1e6, 1) if lag else 0),
            "retained_bytes": (status and status.retained) or 0,
        }


def _start_of(tables: Sequence[_Table]) -> int | None:
    return min((start for table in tables for start in table.starts), default=None)
