"""A delete needs proof: tells a writer which of its rows the source has lost."""

import glob
import json
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from levada.contract import Reader
from levada.errors import JobError, LevadaError, Problem, suggest
from levada.secrets import redact
from levada.shape import Incremental
from levada_engine.jobs.graph import Step
from levada_engine.jobs.mapping import digest
from levada_engine.running.context import Scope
from levada_engine.running.delivery import Delivery
from levada_engine.running.evidence import Evidence, Unproven
from levada_engine.running.flow import Flow
from levada_engine.running.ledger import Ledger
from levada_engine.running.marks import after_truncate, column_named, marks_of
from levada_engine.running.records import Chosen, Records, with_position, without_position
from levada_engine.running.scratch import Scratch
from levada_engine.state.claims import Claim, Claims, as_stored, claim_of, table_of
from levada_engine.state.feeds import FeedState
from levada_engine.state.lost_rows import HeldKeys, texts_of
from levada_engine.state.missed import fitted, joined, unknown
from levada_engine.state.needs import is_log, refuse_blind, tells_deletes
from levada_engine.state.planning import own_shelf, route_of, store_shelf
from levada_engine.state.shelves import Overtaken, TargetShelf
from levada_engine.state.signature import signature_of
from levada_toolkit.capture import COMMITTED_AT
from levada_toolkit.columns import Column, empty_batch, json_field, kind_of, match_name, meta_of
from levada_toolkit.deletes import CHANGE, DeletingWriter, KeyScanReader, Proof
from levada_toolkit.fit import fit
from levada_toolkit.forms import as_text, as_typed, flatten, typed_field

_SHOWN = 200  # Characters of a source's name.


class Deleting:
    """The toolkit's Deletes, for one target table."""

    def __init__(self, step: Step, table: str, scope: Scope, flow: Flow, ledger: Ledger) -> None:
        self._step, self._table, self._scope, self._flow = step, table, scope, flow
        self._ledger, self._context = ledger, scope.contexts[step.name]
        self._writer: Any = step.variants.get(table, step.component)
        self._options: DeletingWriter = self._writer
        self._evidence = Evidence(step, table, scope, flow, ledger)
        self._incremental = [s for o in self._evidence.origins for s in flow.incremental(*o)]
        self._shelf = own_shelf(self._writer, self._context, table) or store_shelf(
            scope, step, table
        )
        self._claims: Claims | None = None
        self._stream: Delivery
        self._records: Records
        self._keys: Sequence[str] = ()
        self._present: Scratch | None = None  # The keys that this selection has from now on.
        self._held: HeldKeys | None = None
        self._lacks_only_new = False  # Whether the table has all of the source's older keys.
        self._is_part = False  # Whether the job itself says that it selects only some records.
        self._is_whole: bool = self._options.needs_deletes
        self.are_named = self.are_timed = self._is_log = False

    def _reader(self, source: tuple[str, str]) -> Reader:
        return self._flow.readers(source[0])[source[1]]

    def open(self, account: str) -> None:
        """Raises if the source cannot tell what is gone."""
        if account:
            self._shelf.name = digest(self._shelf.name, account)
        if not self._options.mirrors:
            return
        if blind := [s for s in self._incremental if not tells_deletes(self._reader(s))]:
            refuse_blind(self._writer, blind[0][1])
            self._is_whole = False
        scope, job, signatures, shown = self._scope, self._scope.job, [], []
        for source in self._evidence.origins:
            route = route_of(scope.job.timeless, scope, self._flow, source, self._step, self._table)
            signatures.append(signature := signature_of(route, scope.job))
            filters, cursor = json.dumps(signature.filters), route.reader.incremental
            used = {name for step in route.steps[:-1] for name in scope.job.steps[step.name].uses}
            is_varied = any(str(v) in filters for k, v in signature.params.items() if k in used)
            has_start = isinstance(cursor, Incremental) and cursor.start is not None
            self._is_part |= is_varied or signature.uses_variables
            self._is_part |= has_start and bool(self._evidence.transforms)
            shown += [route.reader.identity(), *(f"{k}={v}" for k, v in signature.params.items())]
        own = claim_of(signatures, job.name, job.request.profile, redact(" ".join(shown))[:_SHOWN])
        self._claims = Claims(self._shelf, own)
        if isinstance(self._shelf, TargetShelf) and not self._claims.exist:
            with suppress(LevadaError):  # A user with few rights has left them in the store.
                stored = Claims(store_shelf(scope, self._step, self._table), own)
                self._claims = stored if stored.exist else self._claims

    @property
    def forerunners(self) -> list[str]:
        claims, scope = self._claims, self._options.delete_scope
        if not claims or (scope != "table" and (scope or claims.saved)):
            return []
        return [other.job for other in claims.others if scope or claims.own.may_succeed(other)]

    def join(self, transaction: Any) -> None:
        if isinstance(self._shelf, TargetShelf):
            self._shelf.transaction = transaction

    def scan(self) -> None:
        """Before the source is read. Records that pass a transform are all read instead."""
        if self._is_whole and self._incremental and not self._evidence.transforms:
            reader = self._reader(self._incremental[0])
            if isinstance(reader, KeyScanReader) and not is_log(reader):
                self._evidence.scan(self._writer.record_keys or reader.keys)
                for feed in self._feeds(self._incremental[0]):
                    feed.shortfall = self._shortfall
                self._read_held_keys()

    def _read_held_keys(self) -> None:
        saved, names = self._claims and self._claims.saved, self._evidence.scanned_names
        with self._context.attributing():
            names = saved.keys if saved and names else self._writer.record_keys or names
            held = self._options.held_keys(self._context, self._table, names) if names else None
            self._held = None if held is None else HeldKeys(held, self._context.scratch)

    def _feeds(self, source: tuple[str, str]) -> list[FeedState]:
        return [f for f in self._flow.increments[source].feeds if f.context is self._context]

    def _shortfall(self, new: Iterator[pa.RecordBatch]) -> str:
        if not (self._claims and (saved := self._claims.saved)):
            return ""
        keys = self._claims.keys_of([saved])
        if (lacking := self._held.lacking(saved.keys, keys) if self._held else 0) > saved.lacking:
            return f"somebody has deleted rows from {self._context.report.where}"
        try:
            if self._has_missed(self._claims, saved, new):
                return "the source has gained records behind its cursor"
        except Unproven:
            return "its keys are not all of one type"
        self._lacks_only_new = not lacking
        return ""

    def _has_missed(self, claims: Claims, saved: Claim, new: Iterator[pa.RecordBatch]) -> bool:
        """Whether the source lists a key that it neither had last time, nor has sent now."""
        listed, known, types = self._context.scratch(), self._context.scratch(), None
        for batch in self._evidence.scanned(saved.keys):
            keys = _typed_keys(batch, saved.keys, types)
            listed.add(joined(keys))
            types = [each.type for each in keys]
        for batch in self._evidence.typed(new, saved.keys) if types else ():
            known.add(joined(_typed_keys(batch, saved.keys, types)))
        for batch in claims.keys_of([saved]) if types else ():
            is_json = self._writer.form in ("json", "sparse")
            texts = (as_text(Column(json_field(""), a)) if is_json else a for a in batch.columns)
            known.add(joined(list(map(fitted, texts, types or ()))))
        return any(map(len, unknown(listed, known)))

    def prepared(self, records: Records) -> Records:
        """Spooled, without what a `truncate` has taken, and with keys even if there are none."""
        name, flow = self._step.name, self._flow
        kept = records
        if records.rows is None:
            kept = flow.keep(name, self._table, records, f"mirrored{self._scope.attempt}")
        logs = [source for source in self._incremental if is_log(self._reader(source))]
        self._is_log = bool(logs) and CHANGE in kept.schema.names
        if not (self._is_log or all(map(self._has_read_all, logs))):
            raise JobError(f'a transform has dropped "{CHANGE}", which tells the deletes.')
        if self._is_log and (rest := after_truncate(kept)):
            if not self._options.mirrors:
                raise LevadaError(f'"{self._table}" was truncated, which only a mirror can follow.')
            self._ledger.count(name, filtered=(kept.rows or 0) - (rest.rows or 0))
            kept = rest
        elif self._is_log:
            self._is_whole = False
        for source in (each for each in self._incremental if self._is_whole and each not in logs):
            if not (isinstance(self._reader(source), KeyScanReader) or self._has_read_all(source)):
                refuse_blind(self._writer, source[1])
                self._is_whole = False
        return kept if kept.rows else self._with_keys(kept)

    def _has_read_all(self, source: tuple[str, str]) -> bool:
        return all(feed.is_whole for feed in self._feeds(source))

    def _with_keys(self, records: Records) -> Records:
        batch = without_position(empty_batch(records.schema))
        known = self._claims.saved.keys if self._claims and self._claims.saved else []
        for key in self._writer.record_keys or known:
            if not column_named(batch, key):
                batch = batch.append_column(pa.field(key, pa.null()), pa.nulls(0))
        batch = with_position(batch, pa.nulls(0, pa.int64()))
        return Chosen(batch.schema, 0, [lambda: batch])

    @property
    def may_delete(self) -> bool:
        """Whether the writer has work to do even with no records."""
        return self._is_whole

    def attach(self, stream: Delivery, records: Records) -> None:
        self._stream, field, names = stream, self._options.delete_when, records.schema.names
        self.are_named, self._records = bool(field or self._is_log), records
        self.are_timed = self._is_log and COMMITTED_AT in names and not self._is_whole
        stream.deletes = self
        if self.are_named:
            stream.marks = partial(marks_of, field, self._is_log)
        if any(is_log(self._reader(source)) for source in self._incremental):
            stream.hidden = [name for name in names[:-1] if name.startswith("_levada_")]
            stream.fit({})
        empty = without_position(empty_batch(records.schema))
        if field and records.rows and not column_named(empty, field):
            hint = suggest(field, flatten(empty).schema.names, "The fields are")
            if not any(meta_of(each).form == "json" for each in empty.schema):
                raise JobError(Problem(f'there is no field "{field}". {hint}', ("delete_when",)))
            self._context.note(f'{self._table}: no record has the field "{field}".')

    def proof(self, keys: Sequence[str]) -> Proof | None:
        if not self._options.mirrors:
            return None
        self._keys, kept = keys, self._context.scratch()
        if claims := self._claims:
            claims.refresh()
        is_shared = bool(claims and (claims.others or self._is_narrow))
        if not (self._is_whole or is_shared or (claims and not claims.saved)):
            return None  # Nobody needs the keys of a lone feed's changes.
        present = self._present = self._context.scratch()
        for batch in self._stream.scan(keys):
            present.add(as_stored(batch))
        try:
            try:
                for batch in self._unsent() if self._is_whole else ():
                    kept.add(batch)
                    present.add(as_stored(batch))
            finally:
                self._take_over()
            if not self._is_whole:
                raise Unproven
            return self._within_claims(kept)
        except Unproven as why:
            if why.args:
                self._context.warn(f"Rows that the source lacks stay in {self._where}, as {why}.")
            self._keep_earlier_keys()
            return None

    @property
    def _where(self) -> str:
        return f'"{self._table}" at {self._context.report.where}'

    @property
    def _is_narrow(self) -> bool:
        scope = self._options.delete_scope
        return scope == "feed" or (self._is_part and scope is None)

    def _unsent(self) -> Iterator[pa.RecordBatch]:
        """The keys that the source has, and the stream has not."""
        evidence, keys = self._evidence, self._keys
        evidence.require_whole()
        for is_scan, batches in ((False, evidence.rejected(keys)), (True, evidence.scanned(keys))):
            for batch in batches:
                found, misfits = self._stream.keys_in(batch, keys)
                if found is None and is_scan:
                    raise JobError(Problem("must be named for an incremental source.", ("keys",)))
                # A listed key that the target's type cannot hold is in none of its rows.
                if found is None or (misfits and not (is_scan and self._stream.is_fitted(keys))):
                    raise Unproven("the key of a record that was left out cannot be read")
                yield found

    def _take_over(self) -> None:
        """A source that has moved or was edited goes on with the rows that it had."""
        claims, scope = self._claims, self._options.delete_scope
        if claims and scope == "table":
            claims.take_over(claims.others)
        elif claims and scope is None and claims.others and not claims.saved:
            for other, share in list(claims.overlaps(self._present or ())):
                if share >= 0.5:
                    self._context.note(f"{self._where} now follows this source, not {other.shown}.")
                    claims.take_over([other])
                elif self._is_whole and self._may_replace(claims.own, other, share):
                    raise JobError(
                        f"{self._where} mirrors {other.shown}, which shares "
                        f"{'only some' if share else 'no'} keys with this source. If this one "
                        "takes its place, run once with `delete_scope: table`; if both count, "
                        "with `delete_scope: feed`."
                    )

    def _may_replace(self, own: Claim, other: Claim, share: float) -> bool:
        """Another path is a second feed, unless the first one's job or file is no more."""
        job = self._scope.job
        if job.request.file and own.caller == other.caller:
            return True
        path, is_lone = other.shown, len(self._evidence.origins) == 1 and not job.params
        is_path = is_lone and os.path.isabs(path) and len(path) < _SHOWN
        is_gone = is_path and not (os.path.exists(path) or glob.glob(path, recursive=True))
        return own.filters == other.filters and not self._is_part and bool(share or is_gone)

    def _within_claims(self, kept: Scratch) -> Proof:
        claims, scope = self._claims, self._options.delete_scope
        if not (claims and (claims.others or self._is_narrow)):
            return Proof(kept)
        if claims.others and not claims.saved and scope is None:
            tell = self._context.note if self._is_part else self._context.warn
            tell(
                f"{self._where} also mirrors {claims.others[0].shown}, whose rows stay. If only "
                "this source is to count from now on, set `delete_scope: table`."
            )
        elif not claims.earlier and scope is None:
            self._context.note(
                f"As the job selects only some records, it deletes from {self._where} only rows "
                "that it has delivered. With `delete_scope: table`, any row may go."
            )
        theirs, own = self._typed(claims.others), self._typed(claims.earlier)
        return Proof(chain(kept, theirs), own, sum(claim.rows for claim in claims.earlier))

    def _is_alike(self, claim: Claim) -> bool:
        names = [match_name(name, self._keys) for name in claim.keys]
        return names == list(self._keys)

    def _typed(self, claims: Sequence[Claim]) -> Scratch:
        assert self._claims
        if odd := next((each for each in claims if each.rows and not self._is_alike(each)), None):
            raise JobError(
                f"{odd.shown} was mirrored to {self._where} by other keys, so its rows are not "
                "known by these. Go back to those keys, or run once with `delete_scope: table`, "
                "which deletes every row that this source lacks."
            )
        found, fields = self._context.scratch(), map(self._stream.schema.field, self._keys)
        types = [field.type for field in fields]
        for batch in self._claims.keys_of(claims):
            columns = [fitted(*pair) for pair in zip(batch.columns, types, strict=True)]
            found.add(pc.drop_null(pa.record_batch(columns, list(self._keys))))
        return found

    def _keep_earlier_keys(self) -> None:
        """Their rows stay, and so does the claim to them."""
        if self._claims and self._present:
            earlier = self._claims.keys_of(filter(self._is_alike, self._claims.earlier))
            table, self._present = table_of(chain(self._present, earlier)), self._context.scratch()
            for batch in table.to_batches(1 << 16) if table else ():
                self._present.add(batch)

    def stage(self) -> None:
        if not (self._claims and isinstance(self._claims.shelf, TargetShelf)):
            return
        try:
            self._save()
        except LevadaError as error:
            if isinstance(error, Overtaken) or self._claims.exist:
                raise
            self._context.note(f"The keys of {self._where} are kept in the job's state store.")
            shelf = store_shelf(self._scope, self._step, self._table)
            self._claims = Claims(shelf, self._claims.own)

    def after_commit(self) -> None:
        if self._claims and not isinstance(self._claims.shelf, TargetShelf):
            self._save()

    def _save(self) -> None:
        if self._claims and self._present:
            run = f"{self._scope.run} {self._scope.attempt}"
            self._claims.save(self._keys, self._present, run, self._left_lacking(self._present))

    def _left_lacking(self, present: Scratch) -> int:
        stream, keys, marks = self._stream, self._keys, self._stream.marks
        is_clean = not (marks or self._ledger.rejected_records)
        if not self._held or (self._lacks_only_new and is_clean):
            return 0

        def keys_in(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            found = (stream.keys_in(batch, keys)[0] for batch in batches)
            return (as_stored(batch) for batch in found if batch is not None)

        try:
            rejected, nameless = list(texts_of(keys_in(self._evidence.rejected(keys)))), 0
        except Unproven:
            rejected, nameless = [], (stream.rows or 0) - stream.accepted
        added = unknown(texts_of(map(as_stored, stream.scan(keys))), rejected)
        deletes = (b.filter(marks(b)[0]) for b in self._records if len(b)) if marks else ()
        return nameless + self._held.lacking(keys, present, added, keys_in(deletes))


def _typed_keys(
    batch: pa.RecordBatch, names: Sequence[str], types: Sequence[pa.DataType] | None
) -> list[pa.Array]:
    columns = list(filter(None, (column_named(batch, name) for name in names)))
    own = (column.field for column in columns if column.field.name in batch.schema.names)
    if len(columns) < len(names) or any(map(_is_mixed, own)):
        raise Unproven
    if types is None:
        return [as_typed(column).values for column in columns]
    return [fit(*pair).column.values for pair in zip(columns, types, strict=True)]


def _is_mixed(field: pa.Field) -> bool:
    """A few new rows of such a column may well settle on a type that the others do not fit."""
    if meta_of(field).form != "json":
        return False
    typed = typed_field(field)
    return kind_of(typed) in ("text", "json") or bool(getattr(typed.type, "scale", 0))
