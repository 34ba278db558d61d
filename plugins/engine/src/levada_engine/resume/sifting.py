"""Sets aside the records that a mirrored API holds already, a column at a time in flat memory."""

from collections.abc import Callable, Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from levada_engine.resume.model import Entry
from levada_engine.running.scratch import Scratch
from levada_engine.state.digests import json_digests
from levada_engine.state.index import Flags
from levada_toolkit.replicas import Wanted
from levada_toolkit.strings import concatenated

Record = tuple[int, str, bytes | None, str | None, str]  # Row, key, body, digest and address.
_COMPARED_AT_ONCE = 200_000
_MARKS = pa.schema({"at": pa.int64(), "hash": pa.int64(), "key": "string", "digest": "string"})


class Sieve:
    """On either side, only the last one of a key counts. Call `sift` once both are added."""

    def __init__(self, scratch: Callable[[], Scratch]) -> None:
        self._held, self._wanted, self._records = scratch(), scratch(), scratch()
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
        for part in range(parts):
            held, wanted = (_latest(side, part, parts) for side in (self._held, self._wanted))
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
        self._held.close()
        self._wanted.close()

    def records(self, chosen: Flags) -> Iterator[Record]:
        for batch in chosen.chosen(self._records) if 1 in chosen else ():
            yield from zip(*(column.to_pylist() for column in batch.columns), strict=True)


def _mark(side: Scratch, keys: list[str], digests: pa.Array) -> None:
    places = pa.arange(side.rows, side.rows + len(keys))
    side.add(pa.record_batch([places, list(map(hash, keys)), keys, digests], _MARKS))


def _latest(side: Scratch, part: int, parts: int) -> pa.RecordBatch:
    """The last mark of each key that belongs to one of so many parts."""
    own = [b.filter(pc.equal(pc.bit_wise_and(b["hash"], parts - 1), part)) for b in side]
    marks = pa.concat_batches([pa.RecordBatch.from_pylist([], _MARKS), *own])[::-1]
    return marks.filter(pc.equal(pc.index_in(marks["key"], marks["key"]), pa.arange(0, len(marks))))


def _set(flags: Flags, places: pa.Array) -> None:
    for place in places.to_pylist():
        flags[place] = 1
