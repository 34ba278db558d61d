"""`mode: mirror`: says what each record should be, and sends the changes that the engine finds."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from functools import cache
from urllib.parse import unquote

import httpx
import pyarrow as pa
import pyarrow.compute as pc
from attrs import evolve

from levada.contract import Json, Stream
from levada.errors import LevadaError
from levada_rest import fields, replies, urls
from levada_rest.client import Call, Client, shown
from levada_rest.write.batches import Batch, Packer, Record, grouped, slices
from levada_rest.write.bodies import Bodies, BodyField, Tree, tree_of
from levada_rest.write.forms import REMOTE_ID, Request
from levada_rest.write.outlines import clearing, outline_of
from levada_rest.write.results import Answer, Outcome, Unclear
from levada_rest.write.sending import Rules, Send, Sender, Tally
from levada_toolkit import paths
from levada_toolkit.deletes import DELETE
from levada_toolkit.json import encode, objects
from levada_toolkit.replicas import Action, Change, Changes, Wanted
from levada_toolkit.retry import Transient
from levada_toolkit.strings import only
from levada_toolkit.threads import ordered_map

_NOT_THERE = (404, 410)
_STILL_THERE = (
    "it was answered {0}, but the record is still at {1}. Mend `delete`, or if that answer means "
    "done, set `replies: [{{status: {0}, then: ok}}]`."
)
_NO_ID = (
    "its id in the API is unknown, as the reply to its create was lost. Remove it there, and run "
    "once with --start-over"
)


class Wishes:
    """A stream's records, as the API should have them."""

    def __init__(self, stream: Stream, keys: Sequence[str], names: Sequence[str]) -> None:
        self._stream, columns = stream, stream.schema.names
        self._keys = [fields.route_to(key, columns, "`keys`") for key in sorted(keys)]
        self.columns = list(dict.fromkeys(str(route[0]) for route in self._keys))
        own = (n for n in names if n != REMOTE_ID and (n != "table" or n in columns))
        self._names = sorted({*own, *keys})

    def keys_of(self, batch: pa.RecordBatch) -> list[str | None]:
        """7, 7.0 and "7" are one key, as a column's type may change from night to night."""
        columns = [list(map(_spelt, fields.values_at(batch, route))) for route in self._keys]
        if len(columns) == 1:
            return columns[0]
        return [None if None in parts else encode(parts) for parts in zip(*columns, strict=True)]

    def all(self, wanted: Sequence[BodyField] | None, unsteady: str | None) -> Iterator[Wanted]:
        """A change of the `unsteady` field alone is no change."""
        start, columns = 0, self._stream.schema.names
        bodies_of = cache(lambda: Bodies(wanted, columns))

        def spelt(batch: pa.RecordBatch) -> tuple[Wanted, dict[int, str]]:
            size, nothing = len(batch), pa.nulls(len(batch), pa.string())
            is_gone = batch[DELETE] if DELETE in batch.schema.names else pa.repeat(False, size)
            batch, is_gone = batch.select(columns), is_gone.fill_null(False)
            bodies = steady = addresses = pa.repeat("{}", size)
            reasons: dict[int, str] = {}
            if is_gone.false_count:  # Deletes need have only their keys.
                (bodies, reasons), addresses = bodies_of().of(batch), self._addresses(batch)
                steady = bodies
            if is_gone.false_count and unsteady:
                blanked = batch.set_column(columns.index(unsteady), unsteady, nothing)
                steady = bodies_of().of(blanked)[0]
            keys = pa.array(self.keys_of(batch), pa.string())
            reasons = {at: why for at, why in reasons.items() if not is_gone[at].as_py()}
            keyless = pc.indices_nonzero(keys.is_null()).to_pylist()
            bodies = only(pc.invert(is_gone), bodies)
            found = Wanted(pa.arange(0, size), keys, bodies, steady, addresses)
            return found, reasons | dict.fromkeys(keyless, "a key has no value")

        for found, reasons in ordered_map(spelt, slices(self._stream), 1):
            self._stream.reject({start + at: why for at, why in reasons.items()})
            is_fit = pc.invert(pc.is_in(found.rows, pa.array(list(reasons), pa.int64())))
            found = found._replace(rows=pc.add(found.rows, start))
            yield Wanted(*(each.filter(is_fit) for each in found)) if reasons else found
            start += len(is_fit)

    def _addresses(self, batch: pa.RecordBatch) -> pa.Array:
        routes = (fields.route_to(name, batch.schema.names, "the URL") for name in self._names)
        columns = [fields.texts_at(batch, route) for route in routes]
        return objects(self._names, columns, len(batch), keep_absent=False)


def _spelt(value: Json) -> str | None:
    if type(value) is int:
        return str(value)
    if isinstance(value, Decimal) and "." in (text := f"{value:f}"):
        return text.rstrip("0").removesuffix(".")
    return value if value is None or isinstance(value, str) else encode(value)


class Mirroring:
    """Sends the changes of one table."""

    def __init__(
        self,
        requests: Mapping[Action, Request],
        tally: Tally,
        stream: Stream,
        id_path: str | None,
        wanted: Sequence[BodyField] | None,
    ) -> None:
        self._merges = requests["update"].template.method != "PUT"
        self._tree = None if wanted is None else tree_of(wanted)
        self._columns: Tree = dict.fromkeys(stream.schema.names, 0)
        self._requests, self._tally, self._table, self.id_path = (
            requests,
            tally,
            stream.table,
            id_path,
        )
        self.needs_ids = any(REMOTE_ID in request.names for request in requests.values())
        self.has_updated = self.has_deleted = False
        self.lost: dict[int, Change] = {}  # The creates of records that an update has not found.
        self.deleting: dict[int, Change] = {}  # Until a delete has worked.

    def send(
        self, action: Action, changes: Changes, client: Client, packer: Packer, rules: Rules
    ) -> None:
        def send_of(batch: Batch) -> Send:
            return _Send(self, action, changes, client, packer, rules, batch)

        records = self._records(action, changes)
        groups = grouped(records, changes.resent, packer.batch_size)
        sender = Sender(client, rules, self._tally, changes, send_of)
        sender.send_all(Batch(group, bool(packer.batch_size or group[1:])) for group in groups)

    def _records(self, action: Action, changes: Changes) -> Iterator[Record]:
        request = self._requests[action]
        for row, change in enumerate(changes):
            if change.is_lost and not self.has_updated:
                self.lost[row] = change
            if action == "delete" and not self.has_deleted:
                self.deleting[row] = change
            try:
                template = request.filled(self.values(action, change)) if request.names else None
            except ValueError as error:
                is_lost = REMOTE_ID in request.names and change.remote_id is None
                changes.reject({row: _NO_ID if is_lost else str(error)})
            else:
                body, is_form = change.body, request.template.is_form
                if self._merges and action != "delete":
                    changes.outline(row, outline_of(body))
                if self._merges and action == "update" and change.outline:
                    # What an edit of the job leaves out is no longer ours to clear.
                    known = self._tree or (self._columns if change.is_edited else 0)
                    body = clearing(body, change.outline, known, is_form)
                yield row, body, template or request.template, None

    def values(self, action: Action, change: Change) -> dict[str, Json]:
        """The fields that the delete needs say where a record is, so they are those that it had."""
        former, found = paths.decode(change.former), paths.decode(change.address)
        if action != "create":
            found |= {n: former[n] for n in self._requests["delete"].names if n in former}
        remote_id = change.remote_id and paths.decode(change.remote_id)
        return {"table": self._table, **found, REMOTE_ID: remote_id}

    def prove_update(self, change: Change, client: Client, packer: Packer) -> None:
        """A wrong `update` finds nothing either, and would double each record that changes."""
        template = self._requests["update"].filled(self.values("update", change))
        call = Call(client, packer.request(Batch([(0, change.body, template, None)], False), {}))
        if (response := call.retried(call.exchange)).status_code in _NOT_THERE:
            raise LevadaError(
                "its update found no record, so it was created anew, but an update does not find "
                f"that one either: {shown(call.request.url)} gave {replies.described(response)}. "
                "Mend `update`, and remove the older copy from the API."
            )
        self.has_updated = True

    def still_at(self, change: Change, deleting: Call) -> str | None:
        """A wrong `delete` finds nothing either. Where else a record shows itself, if anywhere."""
        values, requests = self.values("delete", change), self._requests
        template = evolve(requests["create"].template, method="GET", kind=None)
        own = requests["update"].template.url
        places = [own] * bool({*requests["update"].in_url} - {"table"})
        places += [template.url.partition("?")[0].rstrip("/") + "/{remote_id}"] * self.needs_ids
        for place in dict.fromkeys(places):
            with suppress(ValueError, KeyError, RecursionError, Transient):
                call = Call(deleting.client, evolve(template, url=place).filled(values).request())
                if call.request.url.path == deleting.request.url.path:
                    continue
                if (response := call.exchange()).status_code == httpx.codes.OK:
                    its_id = paths.find(response.content, self.id_path or "id")
                    if place == own or _spelt(its_id) == _spelt(values[REMOTE_ID]):
                        return shown(call.request.url)
        return None


class _Send(Send):
    def __init__(
        self,
        mirroring: Mirroring,
        action: Action,
        changes: Changes,
        client: Client,
        packer: Packer,
        rules: Rules,
        batch: Batch,
    ) -> None:
        super().__init__(client, packer, rules, changes, batch)
        self._mirroring, self._action, self._changes = mirroring, action, changes
        self._packer, self._ids, self._is_missing = packer, list[Json](), False

    def run(self) -> None:
        super().run()
        mirroring, lost = self._mirroring, self._mirroring.lost
        for row in self.batch.rows if self._action == "create" and self.delivered and lost else ():
            is_made = row in lost and row not in self.refused and not self.parts
            if is_made and not mirroring.has_updated and self.verdict != "skip":
                remote_id = encode(self._ids[self.batch.rows.index(row)]) if self._ids else None
                change = lost[row]._replace(former=lost[row].address, remote_id=remote_id)
                mirroring.prove_update(change, self.client, self._packer)

    def count_in(self, tally: Tally) -> None:
        if self._action == "delete":
            tally.deleted += self.delivered * (self.verdict != "skip")
        elif not self._is_missing:
            super().count_in(tally)

    def _judge(self, response: httpx.Response) -> Outcome | None:
        is_addressed = self._action != "create" and not self._packer.batch_size
        self._is_missing = is_addressed and response.status_code in _NOT_THERE and not self.verdict
        mirroring = self._mirroring
        if self._action == "delete":
            change = mirroring.deleting.get(self.batch.rows[0])
            is_doubted = self._is_missing and not mirroring.has_deleted
            if is_doubted and change and (place := mirroring.still_at(change, self)):
                return Outcome({0: _STILL_THERE.format(response.status_code, place)})
            mirroring.has_deleted |= response.is_success
        if self._is_missing:
            return Outcome()
        outcome = super()._judge(response)
        is_made = outcome is not None and self.verdict != "skip"
        if outcome and is_made and self._action == "create" and self._mirroring.needs_ids:
            self._ids = self._ids_in(response, {*outcome.refused, *outcome.unsent})
        return outcome

    def _ids_in(self, response: httpx.Response, left: set[int]) -> list[Json]:
        path, places = self._mirroring.id_path, set(range(len(self.batch.rows))) - left
        if not places:
            return []
        ids = Answer(response, self.batch).ids(path or "id", self._rules.results)
        if ids == [None] and not path and (link := response.headers.get("location")):
            ids = [
                unquote(urls.parsed(link, response.url).path.rstrip("/").rpartition("/")[2]) or None
            ]
        if len({encode(ids[at]) for at in places if ids[at] is not None}) < len(places):
            raise Unclear(
                f'the reply has no id of its own for each record at "{path or "id"}": '
                f"{replies.described(response)}. Say where it is with `id_path`."
            )
        return ids

    def _arrived(self, rows: list[int]) -> None:
        if self.verdict == "skip":
            self._changes.settle(rows, arrived=False)
        elif self._is_missing and self._action == "update":
            self._changes.missing(rows[0])
        else:
            ids = dict(zip(self.batch.rows, self._ids, strict=False))
            self._changes.name({row: encode(ids[row]) for row in rows} if ids else {})
            self._mirroring.has_updated |= self._action == "update"
            super()._arrived(rows)
