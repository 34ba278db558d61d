"""Works out what a mirrored API is due, from what it was sent before."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from functools import cached_property
from itertools import chain, compress, starmap
from typing import Any

import pyarrow as pa
from msgspec.structs import astuple, replace

from levada.contract import Writer
from levada.errors import JobError, LevadaError
from levada.secrets import redact
from levada_engine.jobs.mapping import digest
from levada_engine.resume.changes import Changes, key_digests
from levada_engine.resume.holdings import Holdings, LastingLoad
from levada_engine.resume.kinship import has_other_audience
from levada_engine.resume.loads import BUSY, log_of
from levada_engine.resume.model import MIRROR, Entry, LoadLog
from levada_engine.resume.sifting import Sieve
from levada_engine.resume.tracking import Tracker
from levada_engine.running.context import Busy, Scope, StepContext
from levada_engine.running.delivery import Delivery
from levada_engine.state.index import Flags
from levada_engine.state.shelves import StoreShelf
from levada_toolkit.replicas import Action, Plan, Wanted

_SHOWN = 5
_CHANGED = """
INSERT INTO due SELECT key, iif(held.address IS NULL OR doubt != '', 'create', 'update'), row,
    coalesce(doubt, ''), place
FROM wanted LEFT JOIN held USING (key)
WHERE body IS NOT NULL AND (held.digest IS NOT wanted.digest OR doubt != '' OR ?)
"""
_DELETED = """
INSERT INTO due SELECT key, 'delete', row, doubt, place FROM wanted JOIN held USING (key)
WHERE body IS NULL
"""
_GONE = """
INSERT INTO due SELECT key, 'delete', NULL, doubt, place FROM held
WHERE key NOT IN (SELECT key FROM wanted) AND key NOT IN kept AND (? OR origin = ? OR key IN own)
"""
_NEVER_SENT = (
    "SELECT key FROM due JOIN held USING (key) WHERE action = 'delete' AND address IS NULL"
)
_OWED = """
INSERT INTO wanted SELECT -row_number() OVER (), key, CAST(json_extract(owed, '$[0]') AS BLOB),
    json_extract(owed, '$[1]'), json_extract(owed, '$[2]')
FROM held
WHERE owed != '' AND key NOT IN (SELECT key FROM wanted) AND key NOT IN (SELECT key FROM due)
"""
_MOVED = """
UPDATE due SET action = 'delete' WHERE action = 'update' AND (
    SELECT CAST(json_extract(wanted.address, ?1) AS TEXT)
        != CAST(json_extract(held.address, ?1) AS TEXT)
    FROM wanted JOIN held USING (key) WHERE key = due.key
)
"""
_MOVING = "action = 'delete' AND (SELECT body IS NOT NULL FROM wanted WHERE key = due.key)"
_CREATED_ANEW = f"""
UPDATE due SET action = 'create'
WHERE key IN lost OR ({_MOVING} AND key NOT IN (SELECT key FROM held))
"""
_DUE_AGAIN = """
SELECT count(*), total(wanted.digest = held.digest)
FROM due JOIN wanted USING (key) JOIN held USING (key) WHERE action = 'create' AND due.doubt = ?
"""


class Replica(Tracker):
    """The toolkit's Replica. Its entries take the place of a delivery set."""

    load: LastingLoad

    def __init__(
        self,
        load: LastingLoad,
        writer: Writer,
        scope: Scope,
        context: StepContext,
        origin: str,
        is_delta: bool,
    ) -> None:
        """`origin` stands for the selection."""
        super().__init__(load, writer, scope, context)
        self._origin, self._needs_ids = origin, False
        self._is_delta, self._made = is_delta, dict[Action, Changes]()
        if not load.is_listed:
            self._follow_edit()

    def _follow_edit(self) -> None:
        """To forget the ids would create every record a second time."""
        load, request = self.load, self._scope.job.request
        for key, name in load.others.items() if not request.start_over else ():
            if not ((log := log_of(load.shelf, key)) and _has_entries(log)):
                continue
            if has_other_audience(name, load.name) and not request.full_refresh:
                raise JobError(
                    f"{self._context.report.where} was mirrored with other headers, another query "
                    "or body, or as another user. If the API holds the same records there, run "
                    "once with --full-refresh; if they are to be created, with --start-over."
                )
            if log.owner and not load.is_abandoned(key, log):
                raise Busy(BUSY)
            load.take_over(key, log)
            return

    def follow_move(self, source: str) -> None:
        """Another host or path may lead to the same records, which must not be created again."""
        load, scope, request = self.load, self._scope, self._scope.job.request
        sender = digest(MIRROR, load.name.place, source, request.profile, request.session)
        note = StoreShelf(scope.store, self._context, digest(sender, request.bind))
        where = redact(self._context.report.where)
        last, own = note.get(MIRROR), [load.shelf.name, load.key, where]
        if last and last[0] != own[0] and not (_has_entries(load.log) or request.start_over):
            shelf = StoreShelf(scope.store, self._context, last[0])
            self._take_entries(
                LastingLoad(shelf, last[1], load.name, scope, self._context), last[2]
            )
        if last != own and not request.dry_run:
            note.swap(MIRROR, lambda _: own)

    def _take_entries(self, old: LastingLoad, where: str) -> None:
        load, request = self.load, self._scope.job.request
        if not _has_entries(log := log_of(old.shelf, old.key)):
            return
        if not request.full_refresh or (log and log.doubts):
            resolving = "`levada resolve` its records in doubt, and " * bool(log and log.doubts)
            raise JobError(
                f"this job has mirrored its records to {where}. If {self._context.report.where} "
                f"holds the same ones, {resolving}run once with --full-refresh; if they are to be "
                "created, with --start-over."
            )
        with closing(old):
            old.open("" if request.dry_run else self._scope.owner, lambda _: False, False)
            load.take_entries(old, self._context.dry_run)

    @property
    def may_skip(self) -> bool:
        return False

    def attach(self, stream: Delivery) -> None:
        self._stream, stream.replica = stream, self

    @cached_property
    def _holdings(self) -> Holdings:
        made = Holdings(self._context.folder())
        return self._context.shared(self, lambda: closing(made))

    @cached_property
    def _sieve(self) -> Sieve:
        return Sieve(self._context.scratch)

    def compare(
        self,
        wanted: Iterable[Wanted],
        columns: Sequence[str],
        keys_of: Callable[[pa.RecordBatch], Iterable[str | None]],
        needs_ids: bool,
        resends: str,
        placed_by: Sequence[str] = (),
    ) -> Plan:
        held, request, self._needs_ids = self._holdings, self._scope.job.request, needs_ids
        stream: Any = self._stream
        sieve, is_all_due = self._sieve, request.full_refresh or request.start_over
        for entries in self.load.groups():
            sieve.hold(entries)
        for records in wanted:
            sieve.want(records)
        sieve.sift(is_all_due)
        held.put("wanted", sieve.records(sieve.changed))
        if 1 in sieve.open:
            held.put("held", map(astuple, compress(self.load.entries(), sieve.open)))
        self._check_keys(sorted(name.casefold() for name in columns), 1 in sieve.live)
        self._clear_doubts(sieve.live)
        held.run(_CHANGED, is_all_due)
        held.run(_DELETED)
        among = held.count("held") + sieve.unchanged
        if proof := stream.deletes.proof(columns):
            for table, batches in (("kept", proof.kept), ("own", proof.own or ())):
                keys = chain.from_iterable(map(keys_of, batches))
                held.put(table, ([key] for key in keys if key is not None))
            held.run(_GONE, proof.own is None, self._origin)
            among = proof.held or among
        self._forget_unsent()
        owed = self._add_owed()
        for name in placed_by:
            held.run(_MOVED, f'$."{name}"')
        self._keep_doubts(resends)
        create, update, delete = (
            held.count("due WHERE action = ?", each) for each in ("create", "update", "delete")
        )
        create += held.count(f"due WHERE {_MOVING}") + sieve.new.count(1)
        self._writer.check_deletes(self._context.report.where, delete, among)  # type: ignore[attr-defined]
        doubted = held.count("due WHERE action = 'doubt' AND row IS NOT NULL")
        return Plan(create, update, delete, stream.accepted + owed - create - update - doubted)

    def _check_keys(self, names: list[str], holds_any: bool) -> None:
        """Under other keys, a record could be taken for another and get its id."""
        log, is_vouched = self.load.log, self._scope.job.request.full_refresh
        if log.fields not in ([], names) and not is_vouched and holds_any:
            raise JobError(
                f"{self._context.report.where} was mirrored by {', '.join(log.fields)}. If the new "
                "`keys` have the same values, run once with --full-refresh. If not, first empty "
                "the mirror by its old keys."
            )
        log.fields = names

    def _forget_unsent(self) -> None:
        """What is gone before the API ever took it needs no delete."""
        gone = [Entry(key) for (key,) in self._holdings.run(_NEVER_SENT)]
        if gone and not self._context.dry_run:
            self.load.change(lambda: self.load.note(gone))
        self._holdings.run(f"DELETE FROM held WHERE key IN ({_NEVER_SENT})")
        self._holdings.run(
            "DELETE FROM due WHERE action = 'delete' AND key NOT IN (SELECT key FROM held)"
        )

    def _add_owed(self) -> int:
        held = self._holdings
        held.run(_OWED)
        held.run(f"{_CHANGED} AND row < 0", False)
        return held.count("wanted WHERE row < 0")

    def _clear_doubts(self, live: Flags) -> None:
        """Takes in what the user has resolved, and what no longer matters."""
        held, load, starts_over = self._holdings, self.load, self._scope.job.request.start_over
        arrived = {each for part in load.digests(load.log.arrived) for each in part.to_pylist()}
        still, changes = {doubt.key for doubt in load.log.doubts}, []
        unsure = "SELECT * FROM held WHERE doubt != '' OR (? AND remote_id IS NULL)"
        for entry in starmap(Entry, held.run(unsure, starts_over and self._needs_ids)):
            if not starts_over and entry.digest and key_digests([entry.key])[0].as_py() in arrived:
                changes.append(replace(entry, doubt="", owed=""))
            elif entry.remote_id or not self._needs_ids:  # An update will tell what is there.
                changes.append(replace(entry, digest="", doubt=""))
            elif starts_over or entry.doubt not in still:
                changes.append(
                    Entry(
                        entry.key, "" if entry.owed else None, origin=entry.origin, owed=entry.owed
                    )
                )
        held.put("held", map(astuple, changes))
        held.run("DELETE FROM held WHERE digest IS NULL")
        of_creates = {doubt for (doubt,) in held.run("SELECT DISTINCT doubt FROM held")}

        def change() -> None:
            load.log.arrived, load.log.owes = [], bool(held.count("held WHERE owed != ''"))
            load.log.doubts = [doubt for doubt in load.log.doubts if doubt.key in of_creates]
            load.compact(compress(load.entries(), live), live.count(1))
            load.note(changes)

        if not self._context.dry_run:
            load.change(change)

    def _keep_doubts(self, resends: str) -> None:
        """A create in doubt goes again only as the very request, and only if that is safe."""
        held = self._holdings
        for doubt, size in held.run(
            "SELECT doubt, count(*) FROM held WHERE doubt != '' GROUP BY 1"
        ):
            ((due, unchanged),) = held.run(_DUE_AGAIN, doubt)
            if size != {"always": due, "same request": unchanged}.get(resends):
                held.run("UPDATE due SET action = 'doubt' WHERE doubt = ?", doubt)

    def changes(self, action: Action) -> Changes:
        assert self._stream
        self._holdings.run(_CREATED_ANEW)
        parts = self.load, self._holdings, self._stream, self._origin, self.on_arrival
        new = self._sieve.records(self._sieve.new) if action == "create" else iter(())
        self._made[action] = Changes(action, *parts, self._is_delta, new)
        return self._made[action]

    def finish(self) -> None:
        if again := [*self._made["update"].refusals, *self._made["create"].refusals]:
            self._context.warn(
                f"The API still refuses {len(again):,} of the records that earlier runs have "
                f"rejected, such as {again[0]}"
            )
        if refused := self._made["delete"].refusals:
            raise LevadaError(
                f"{len(refused):,} of the deletes could not be made, and the next run tries them "
                "again. All else has been sent.\n" + "\n".join(refused[:_SHOWN])
            )

    def doubted(self) -> list[str]:
        doubts, found = {doubt.key for doubt in list(self.load.log.doubts)}, dict[str, str]()
        for entry in self.load.entries():
            found.pop(entry.key, None)
            if entry.doubt in doubts:
                found[entry.key] = f"the record with the key {entry.key}"
        return list(found.values())


def _has_entries(log: LoadLog | None) -> bool:
    return bool(log and (log.pieces or log.tail))
