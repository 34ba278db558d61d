"""The changes of one action for a mirrored API, each noted before it leaves and once it is made."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from heapq import merge
from itertools import chain, islice
from typing import Any

import pyarrow as pa
from msgspec import Struct
from msgspec.structs import replace

from levada_engine.resume.holdings import Holdings, LastingLoad
from levada_engine.resume.model import Doubt, Entry
from levada_engine.resume.sifting import Record
from levada_engine.running.delivery import Delivery
from levada_engine.state.digests import hashed
from levada_toolkit.replicas import Action, Change

_DUE = """
SELECT due.row, body, wanted.digest, wanted.address, key, held.digest, remote_id, held.address,
    coalesce(origin, ''), due.doubt, coalesce(due.place, 0),
    coalesce(outline, ''), coalesce(owed, '')
FROM due LEFT JOIN wanted USING (key) LEFT JOIN held USING (key)
WHERE action = ? ORDER BY due.doubt DESC, iif(due.doubt = '', due.row, due.place), key
"""
_RESENT = (
    "SELECT count(*) FROM due WHERE action = ? AND doubt != '' GROUP BY doubt ORDER BY doubt DESC"
)


def key_digests(keys: Sequence[str]) -> pa.Array:
    return hashed([key.encode() for key in keys])


def _unsent(entry: Entry) -> Entry:
    """As it is if its create has no effect."""
    digest = "" if entry.owed else None
    return Entry(entry.key, digest, origin=entry.origin, doubt=entry.doubt, owed=entry.owed)


class _Due(Struct, gc=False):
    row: int | None  # Of the stream; below 0 if it is owed from an earlier run.
    before: Entry
    after: Entry
    body: bytes | None


class Changes:
    """The toolkit's Changes. Requests for different records may call it from several threads."""

    def __init__(
        self,
        action: Action,
        load: LastingLoad,
        holdings: Holdings,
        stream: Delivery,
        origin: str,
        on_arrival: Callable[[int], None],
        is_delta: bool,
        new: Iterator[Record],
    ) -> None:
        """The `new` records are not among the holdings, as nothing is known of their keys."""
        self._action, self._load, self._holdings = action, load, holdings
        self._stream, self._origin, self._on_arrival = stream, origin, on_arrival
        self.delivered, self._is_delta, self._new = 0, is_delta, new
        self.resent: Sequence[int] = [size for (size,) in holdings.run(_RESENT, action)]
        self.refusals: list[str] = []  # Of what has no record in the stream to reject.
        self._open: dict[int, _Due] = {}  # Until they are made or refused.
        self._sent: dict[int, tuple[Doubt, Sequence[int]]] = {}  # With the others of their request.

    def __iter__(self) -> Iterator[Change]:
        known = map(self._known, self._holdings.rows(_DUE, self._action))
        origin, first = self._origin, list(islice(known, sum(self.resent)))
        new = (
            (
                _Due(row, Entry(key), Entry(key, digest, None, address, origin), body),
                Change(body or b"{}", address, "{}", None, False, "", True),
            )
            for row, key, body, digest, address in self._new
        )
        in_order = merge(known, new, key=lambda each: each[0].row or 0)
        for number, (due, change) in enumerate(chain(first, in_order)):
            self._open[number] = due
            yield change

    def _known(self, found: Sequence[Any]) -> tuple[_Due, Change]:
        row, body, digest, address, *held = found
        before = Entry(*held)
        is_lost = self._action == "create" and bool(before.address) and not before.doubt
        remote_id = None if self._action == "create" else before.remote_id
        after = Entry(before.key, digest, remote_id, address, self._origin)
        if self._action == "create":
            before = replace(before, digest="") if is_lost else _unsent(before)
        elif self._action == "delete":
            after, body = Entry(before.key), None
        former = before.address or "{}", before.remote_id, is_lost, before.outline
        change = Change(body or b"{}", address or "{}", *former, before.origin != self._origin)
        return _Due(row, before, after, body), change

    def position(self, row: int) -> str:
        if not (due := self._open.get(row)):
            return "a record that was delivered"
        if self._action == "delete" or due.row is None or due.row < 0:
            return f"the {self._action} of {due.before.key}"
        return self._stream.position(due.row)

    def reject(self, reasons: Mapping[int, str]) -> None:
        rejects, owed = {}, []
        for row, why in reasons.items():
            if (due := self._open[row]).body is None or due.row is None or due.row < 0:
                self.refusals.append(f"{self.position(row)}: {why}")
            else:
                rejects[due.row] = why
            if due.body and self._is_delta and not due.before.doubt:
                version = json.dumps([due.body.decode(), due.after.digest, due.after.address])
                owed.append(replace(due.before, digest="", origin=self._origin, owed=version))
            del self._open[row]
        if owed:
            self._load.change(partial(self._load.owe, owed))
        if rejects:
            self._stream.reject(rejects)

    def name(self, remote_ids: Mapping[int, str]) -> None:
        for row, remote_id in remote_ids.items():
            due = self._open[row]
            due.after = replace(due.after, remote_id=remote_id)

    def outline(self, row: int, text: str) -> None:
        due = self._open[row]
        due.after = replace(due.after, outline=text)

    def send(self, rows: Sequence[int], key: str = "") -> str:
        if rows[0] not in self._sent:
            dues = [self._open[row] for row in rows]

            def note(doubt: Doubt) -> None:
                # What an update or a delete has left is unknown, so the next run sends it anew.
                key, is_new = doubt.key, self._action == "create"
                self._load.note(
                    replace(d.after, owed=d.before.owed, doubt=key, place=n)
                    if is_new
                    else replace(d.before, digest="", doubt=key, place=n)
                    for n, d in enumerate(dues)
                )

            digests = [key_digests([due.before.key for due in dues])]
            doubt = self._load.doubt(digests, dues[0].before.doubt, note)
            self._sent.update(dict.fromkeys(rows, (doubt, rows)))
            self._load.shelf.sync()
        return self._sent[rows[0]][0].key

    def settle(self, rows: Sequence[int], arrived: bool) -> None:
        if not (sent := [row for row in rows if row in self._sent]):
            return
        doubt, request = self._sent[sent[0]]
        for row in sent:
            del self._sent[row]
            if (due := self._open[row]).before.doubt:
                due.before = replace(due.before, doubt="")
        entries = [self._open.pop(row).after if arrived else self._open[row].before for row in sent]
        note = partial(self._load.note, entries)
        if any(row in self._sent for row in request):
            self._load.change(note)
        else:
            self._load.settle(doubt, False, note)
        for entry in entries if arrived and self._action == "delete" else ():
            self._holdings.run("DELETE FROM held WHERE key = ?", entry.key)
        self._on_arrival(len(sent) * (arrived and self._action != "delete"))

    def missing(self, row: int) -> None:
        """Its id stays until it has a new one, as the fault may lie with the update."""
        self.settle([row], arrived=False)
        self._holdings.run("INSERT INTO lost VALUES (?)", self._open.pop(row).before.key)
