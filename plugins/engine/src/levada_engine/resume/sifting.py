"""Sets aside the records that a mirrored API holds already, a column at a time in flat memory."""

from collections.abc import Callable, Iterator, Sequence
from itertools import groupby

import pyarrow as pa
import pyarrow.compute as pc

from levada_engine.resume.model import Entry
from levada_engine.running.scratch import Scratch
from levada_engine.state.digests import json_digests
from levada_engine.state.index import Flags
from levada_toolkit.columns import empty_batch
from levada_toolkit.replicas import Wanted
from levada_toolkit.strings import concatenated

Record = tuple[int, str, bytes | None, str | None, str]  # Row, key, body, digest and address.
_COMPARED_AT_ONCE = 200_000
_MARKS = pa.schema({"at": pa.int64(), "hash": pa.int64(), "key": "string", "digest": "string"})


class Sieve:
    """On either side, only the last one of a key counts. Call `sift` once both are added."""

    def __init__(self, scratch: Callable[[], Scratch]) -> None:
        self._scratch, self._records = scratch, scratch()
        self._held, self._wanted = scratch(), scratch()
        self.live = Flags()  # The entries that say what is there,
        self.open = Flags()  # and those of them that may need a request.
        self.changed = Flags()  # The records of those keys.
        self.new = Flags()  # The records of keys that are not there.
        self.unchanged = 0

    def hold(self, entries: Sequence[Entry]) -> None:
        digests = ["" if e.digest and (e.doubt or e.owed) else e.digest for e in entries]
        _mark(self._held, [entry.key for entry in entries], pa.array(digests, pa.string()))

    def want(self, wanted: Wanted) -> None:
        digests = json_digests(concatenated("[", wanted.contents, ",", wanted.addresses, "]"))
        digests = pc.if_else(wanted.bodies.is_valid(), digests, None)
        _mark(self._wanted, wanted.keys.to_pylist(), digests)
        columns = [wanted.rows, wanted.keys, wanted.bodies.cast("binary"), digests]
        self._records.add(pa.record_batch([*columns, wanted.addresses], [""] * 5))

    def sift(self, is_all_due: bool) -> None:
        self.live, self.open = Flags(self._held.rows), Flags(self._held.rows)
        self.changed, self.new = Flags(self._wanted.rows), Flags(self._wanted.rows)
        parts = 1 << (max(len(self.new), len(self.live)) // _COMPARED_AT_ONCE).bit_length()
        sides = (_shares(side, parts, self._scratch()) for side in (self._held, self._wanted))
        for held, wanted in zip(*sides, strict=True):
            held = held.filter(held["digest"].is_valid())
            places = pc.index_in(wanted["key"], held["key"]).cast(pa.int64())
            is_equal = pc.equal(held["digest"].take(places), wanted["digest"]).fill_null(False)
            is_known, is_same = places.is_valid(), pc.and_(is_equal, not is_all_due)
            is_met = pc.is_in(pa.arange(0, len(held)), places.filter(is_same))
            _set(self.live, held["at"])
            _set(self.open, held["at"].filter(pc.invert(is_met)))
            _set(self.changed, wanted["at"].filter(pc.and_not(is_known, is_same)))
            _set(self.new, wanted["at"].filter(pc.and_not(wanted["digest"].is_valid(), is_known)))
            self.unchanged += is_same.true_count

    def records(self, chosen: Flags) -> Iterator[Record]:
        for batch in chosen.chosen(self._records) if 1 in chosen else ():
            yield from zip(*(column.to_pylist() for column in batch.columns), strict=True)


def _mark(side: Scratch, keys: list[str], digests: pa.Array) -> None:
    places = pa.arange(side.rows, side.rows + len(keys))
    side.add(pa.record_batch([places, list(map(hash, keys)), keys, digests], _MARKS))


def _shares(side: Scratch, parts: int, dealt: Scratch) -> Iterator[pa.RecordBatch]:
    """The last mark of each key, in so many parts by its hash."""
    for _, run in groupby(filter(len, side), lambda b: b["at"][0].as_py() // _COMPARED_AT_ONCE):
        marks = pa.concat_batches(list(run))
        owners = pc.bit_wise_and(marks["hash"], parts - 1)
        for part in range(parts):
            dealt.add(marks.filter(pc.equal(owners, part)))
    side.close()
    for part in range(parts):
        own = (dealt[piece] for piece in range(part, dealt.count, parts))
        marks = pa.concat_batches([empty_batch(_MARKS), *own])[::-1]
        firsts = pc.index_in(marks["key"], marks["key"])
        yield marks.filter(pc.equal(firsts, pa.arange(0, len(marks))))
    dealt.close()


def _set(flags: Flags, places: pa.Array) -> None:
    for place in places.to_pylist():
        flags[place] = 1
