"""One table's records, staged as data files that the table does not list yet."""

import re
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from levada.contract import Context, Receipt, Stream
from levada.errors import JobError, LevadaError
from levada_toolkit.columns import columns_of, match_name, meta_of, source_key
from levada_toolkit.deletes import deletes_of
from levada_toolkit.files.lakes import flat_name
from levada_toolkit.lakes.edits import Changes, Edit, Overwrite, Replacement
from levada_toolkit.lakes.incoming import Incoming
from levada_toolkit.lakes.merge import Merge, Terms
from levada_toolkit.lakes.model import Commit, Conflict, Version
from levada_toolkit.lakes.names import Names
from levada_toolkit.lakes.options import LoadOptions
from levada_toolkit.lakes.output import Output
from levada_toolkit.lakes.plan import Plan, field_names
from levada_toolkit.lakes.state import State
from levada_toolkit.lakes.values import converted, key_of
from levada_toolkit.modes import refuse_empty, refuse_rows
from levada_toolkit.streams import scratch_file

_UNTYPED = "untyped columns"
_CHANGE_FOLDER = "_change_data/"


class Load:
    """The new rows are written once. The edit of the old ones is made for each version anew."""

    def __init__(self, options: LoadOptions, context: Context, version: Version) -> None:
        self._options, self._context, self._first = options, context, version
        self._version, self._schema = version, version.schema
        self._partition_by: Sequence[str] = ()
        self._new_edit: Callable[..., Edit] = Edit
        self._new = self._rewritten = self._changed = Output(context, None)
        self._edit = Edit(context, version, version.schema)
        self._scratches, self._inserts = ExitStack(), Changes(None)
        self._rows = self._keys = 0  # That were taken; and of a merge, those that are no deletes.
        self._details: dict[str, list[str]] = {}
        self._began = time.time_ns() // 1000
        self.draft: Any = None

    def stage(self, stream: Stream, state: State) -> None:
        options, version = self._options, self._version
        self._refuse_rows()
        if not stream.schema.names:
            if sum(map(len, stream)):
                raise LevadaError("the records have no fields, so there is nothing to write.")
            if options.mirrors and version.has_rows:
                raise JobError(f"there are no records, so {version.name} needs its `keys` named.")
            if not version.identity:
                self._refuse_emptiness()
                return
        if self._is_too_early(stream):
            sum(map(len, stream))
            self._refuse_emptiness()
            self._context.note(f"{version.name} waits for rows, which give its partitions a type.")
            return
        names = self._names = Names(version, stream, state)
        names.trace(options.flattened)
        keys = self._key_fields(stream) if options.upserts and stream.schema.names else []
        by = field_names(stream, options.replace_by, "replace_by") if stream.schema.names else []
        parts = [flat_name(name, stream.schema.names) or name for name in options.partition_by]
        untyped = state.get(_UNTYPED) or ()
        # The field that marks a delete says what to do, and is not worth a new column.
        mark = options.delete_when
        is_spare = mark == options.deleted_at_field or (
            version.identity and not match_name(mark or "", version.schema.names)
        )
        left_out = match_name(mark, stream.schema.names) if mark and is_spare else None
        plan = Plan(
            version, stream, names, options.schema_changes, {*keys, *by, *parts}, untyped, left_out
        )
        deleted_at = options.deleted_at_field and plan.add_own(
            options.deleted_at_field, pa.timestamp("us", "UTC")
        )
        self._adopt(plan, parts)
        state.put(_UNTYPED, sorted(plan.untyped) or None)
        if options.absent_fields == "keep":
            plan.take_defaults(self.draft)
        if keys:
            self._stage_merge(stream, plan, keys, deleted_at, state)
        else:
            self._stage_rows(plan, [plan.column_of[name] for name in by])
        names.save(plan.column_of)
        self._make_edit()
        self._summarise()

    def _is_too_early(self, stream: Stream) -> bool:
        """A table that is made now would be partitioned by text for good."""
        if self._version.identity or self._version.retypes_partitions or stream.rows != 0:
            return False
        untyped = (re.escape(field.name) for field in stream.schema if meta_of(field).empty)
        named = (re.compile(rf"(^|[(,] *){name} *\)?$", re.IGNORECASE) for name in untyped)
        return any(name.search(each) for name in named for each in self._options.partition_by)

    def _refuse_rows(self) -> None:
        if self._version.has_rows:
            refuse_rows(self._context, self._options.mode, self._version.name)

    def _refuse_emptiness(self) -> None:
        if self._options.mode == "replace" and not self._options.allow_empty:
            refuse_empty(self._context, self._version.name)

    def _key_fields(self, stream: Stream) -> list[str]:
        own = source_key(stream.schema)
        if not (keys := self._options.keys or stream.keys or own or self._version.keys):
            raise JobError(f"`mode: {self._options.mode}` needs `keys`, which identify a row.")
        return field_names(stream, keys, "keys")

    def _adopt(self, plan: Plan, partition_by: Sequence[str]) -> None:
        old, self._schema = self._version.schema, plan.schema
        added = self._schema.names[len(old) :] if self._version.identity else []
        if added and self._options.schema_changes == "fail":
            raise LevadaError(
                f"{self._version.name} has no column for {', '.join(added)}, and `schema_changes` "
                "is `fail`. Use `exclude`, or `schema_changes: add_columns`."
            )
        widened = [c.name for c in old if c.type != self._schema.field(c.name).type]
        pairs = plan.column_of.items()
        renamed = [f"{f} to {column}" for f, column in pairs if f.casefold() != column.casefold()]
        self._details = {
            "added": added,
            "missing": plan.missing,
            "widened": widened,
            "renamed": renamed,
        }
        self._partition_by = [plan.column_of.get(name, name) for name in partition_by]
        self.draft = self._version.draft(self._schema, self._partition_by)

    def _output(self, is_new: bool = False, folder: str | None = None) -> Output:
        draft = None if self._context.dry_run else self.draft
        return Output(self._context, draft, self._began + is_new, folder)

    def _change_log(self) -> Changes:
        is_kept = self.draft.logs_changes and (self._options.upserts or self._options.replace_by)
        return Changes(
            self._scratches.enter_context(scratch_file(self._context)) if is_kept else None
        )

    def _stage_rows(self, plan: Plan, by: Sequence[str]) -> None:
        values: list[pa.Array] = []

        def batches() -> Iterator[pa.RecordBatch]:
            for rows in plan.rows(self.draft.violations):
                self._rows += len(rows.batch)
                if by:
                    values.append(pc.unique(key_of([rows.batch[name] for name in by])))
                yield self._inserts.add("insert", rows.batch)

        self._new, self._inserts = self._output(is_new=True), self._change_log()
        self._new.write(batches())
        if not self._rows:
            self._refuse_emptiness()
        if values:
            distinct = pc.unique(pa.concat_arrays(values))
            self._new_edit = partial(Replacement, names=by, values=distinct)
        elif self._options.mode == "replace" and not self._options.replace_by:
            self._new_edit = Overwrite

    def _stage_merge(
        self, stream: Stream, plan: Plan, fields: list[str], deleted_at: str | None, state: State
    ) -> None:
        options, names, deletes = self._options, self._names, deletes_of(stream)
        keys = [plan.column_of[name] for name in fields]
        if options.absent_fields == "keep" and not options.mirrors:
            plan.keep_absent()
        else:  # What the job has never written is not its to clear.
            entry, others = f"columns:{self._context.job}", deletes.forerunners if deletes else ()
            entries = [entry, *(f"columns:{job}" for job in others)]
            written = {name for each in entries for name in state.get(each) or ()}
            state.put(entry, sorted(written | {*self._schema.names} - {*plan.missing}))
            names.nesting.keep_doubts(False, lambda field: names.column_of[field] not in written)
            foreign = (name for name in plan.missing if name not in written)
            plan.unsaid.update(
                name for name in foreign if not names.nesting.is_other_shape(names.field_of[name])
            )
        file = self._scratches.enter_context(scratch_file(self._context))
        incoming = Incoming(plan, plan.rows(self.draft.violations, fields), keys, stream, file)
        self._rows, self._keys = incoming.count, incoming.deletes.false_count
        proof = deletes.proof(fields) if deletes and options.mirrors else None

        def keys_in(batches: Iterable[pa.RecordBatch]) -> pa.Array:
            types, found = [self._schema.field(name).type for name in keys], [incoming.keys[:0]]
            for batch in batches:
                found.append(key_of([each[0] for each in map(converted, columns_of(batch), types)]))
            return pa.concat_arrays(found)

        names.settle_doubts(
            keys, keys_in, lambda field, part: incoming.saying([plan.column_of.get(field, part)])
        )

        def check_deletes(going: int, held: int) -> None:
            options.check_deletes(self._version.name, going, (proof and proof.held) or held)

        stamp = options.mirrors and plan.column_of.get(options.loaded_at_field or "")
        terms = Terms(
            keys,
            options.mirrors,
            kept=keys_in(proof.kept) if proof else None,
            own=keys_in(proof.own) if proof and proof.own is not None else None,
            ignored=[stamp] if stamp else [],
            deleted_at=deleted_at,
            check=self.draft.violations,
            check_deletes=check_deletes,
        )
        self._new_edit = partial(Merge, incoming=incoming, terms=terms)

    def _make_edit(self) -> None:
        self._rewritten.discard()
        self._changed.discard()
        self._rewritten, self._changed = self._output(), self._output(folder=_CHANGE_FOLDER)
        edit = self._edit = self._new_edit(self._context, self._version, self._schema)
        edit.changes = self._change_log()
        self._rewritten.write(edit.rows())
        if edit.removed:
            self._changed.write(batch for log in (edit.changes, self._inserts) for batch in log)

    def move_to(self, version: Version, has_moved: bool) -> None:
        """After another writer's commit. Raises if the staged files do not suit that version."""
        first, self._version = self._first, version
        changed = Conflict(
            f"another writer has changed the columns or settings of {version.name}, or replaced "
            "it, while this run was loading it. Run it again."
        )
        if first.identity not in (None, version.identity):
            raise changed
        if version.schema not in (first.schema, self._schema):
            raise changed
        draft = version.draft(self._schema, self._partition_by)
        if draft.layout != self.draft.layout:
            raise changed
        self.draft = draft
        if has_moved:
            self._refuse_rows()
            self._make_edit()

    @property
    def has_changes(self) -> bool:
        is_altered = self._schema != self._version.schema
        return bool(is_altered or self._new.files or self._rewritten.files or self._edit.removed)

    @property
    def leaves_no_rows(self) -> bool:
        version, removed = self._version, self._edit.removed
        is_cleared = len(removed) == len(version.files) if removed else not version.has_rows
        return is_cleared and not (self._new.files or self._rewritten.files)

    def commit_of(self, mark: int) -> Commit:
        added = [*self._rewritten.files, *self._new.files]
        is_blind = self._options.mode == "append" and not self._edit.removed
        return Commit(added, self._edit.removed, self._changed.files, mark, is_blind)

    def receipt(self) -> Receipt:
        edit, written = self._edit, self._keys if self._options.upserts else self._rows
        if self._options.mirrors:
            written = edit.inserted + edit.updated
        inserted = edit.inserted if self._options.upserts else written
        totals = {"inserted": inserted, "updated": written - inserted, "deleted": edit.deleted}
        columns = {f"columns_{change}": names for change, names in self._details.items()}
        details = {"tables": {self._version.name: totals | columns}} if self._details else {}
        filtered = self._rows - written
        return Receipt(written=written, filtered=filtered, deleted=edit.deleted, details=details)

    def _summarise(self) -> None:
        name, note = self._version.name, self._context.note
        if self._context.dry_run:
            wording = "would insert {inserted:,}, update {updated:,} and delete {deleted:,} rows."
            note(f"{name}: {wording.format(**self.receipt().details['tables'][name])}")
        for change, names in self._details.items():
            if names:
                note(f"{name}: columns {change}: {', '.join(names)}.")

    def close(self, discard: bool) -> None:
        self._scratches.close()
        for output in (self._new, self._rewritten, self._changed) if discard else ():
            output.discard()
