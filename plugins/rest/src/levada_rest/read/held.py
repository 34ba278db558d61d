"""One query's records, held until they are known to be whole and it is their turn."""

import hashlib
import math
import pickle
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc

from levada.contract import Batch, Reject
from levada.errors import LevadaError
from levada_rest import fields
from levada_rest.paging import hints
from levada_rest.paging.page import count_of
from levada_rest.read.spans import Spelling
from levada_toolkit.strings import concatenated

_IN_MEMORY_BYTES = 16 << 20
_DIGEST_BYTES = 12
_TIME = pa.timestamp("ns", "UTC")


class Held:
    """In memory while they are few. A record is known by its `keys` and `cursor`, or content."""

    def __init__(
        self, folder: Callable[[], Path], keys: Sequence[str], cursor: str, declared: str | None
    ) -> None:
        self._declared = declared  # The cursor's format.
        self._folder, self._keys, self._cursor = folder, keys, cursor
        self._items: list[Batch | Reject] = []
        self._file: IO[bytes] | None = None
        self._bytes = self._spills = self.rows = 0
        self._is_known_by_content = False

    def add(self, item: Batch | Reject) -> None:
        self._items.append(item)
        self.rows += count_of(item)
        if isinstance(item, Batch) and isinstance(item.records, pa.RecordBatch):
            self._bytes += item.records.get_total_buffer_size()
        if self._bytes > _IN_MEMORY_BYTES:
            if self._file is None:
                self._file = tempfile.TemporaryFile(dir=self._folder())  # noqa: SIM115
                weakref.finalize(self, self._file.close)
            pickle.dump(self._items, self._file, pickle.HIGHEST_PROTOCOL)
            self._items, self._bytes, self._spills = [], 0, self._spills + 1

    def __iter__(self) -> Iterator[Batch | Reject]:
        if self._file:
            self._file.seek(0)
            for _ in range(self._spills):
                yield from pickle.load(self._file)
        yield from self._items

    @cached_property
    def identities(self) -> pa.ChunkedArray:
        return pa.chunked_array(list(map(self._identify, self)), pa.string())

    def without(self, seen: Iterable[pa.ChunkedArray]) -> Iterator[Batch | Reject]:
        """Less those that other queries gave. Equal records come together, so none is lost."""
        known, start = joined(seen), 0
        if not (len(known) and self.rows):
            yield from self
            return
        new = pc.invert(pc.is_in(self.identities, known.combine_chunks())).combine_chunks()
        for item in self:
            own, start = new.slice(start, count_of(item)), start + count_of(item)
            if not own.false_count:
                yield item
            elif own.true_count and isinstance(item, Batch):
                first = item.numbers
                every = range(first, first + len(own)) if isinstance(first, int) else first
                numbers = every if isinstance(every, pa.Array) else pa.array(every, pa.int64())
                yield Batch(pc.filter(item.records, own), item.origin, numbers.filter(own))

    def lookalikes(self, seen: Iterable[pa.ChunkedArray]) -> pa.Array:
        """The identities of those that have the cursor of another query's, and other content."""
        others = joined(seen)
        if not (len(others) and len(own := self.identities) and self._is_known_by_content):
            return pa.array([], pa.string())
        known = others.combine_chunks()
        cursors = (pc.utf8_slice_codeunits(each, 2 * _DIGEST_BYTES) for each in (own, known))
        return own.filter(pc.and_not(pc.is_in(*cursors), pc.is_in(own, known))).combine_chunks()

    @cached_property
    def times(self) -> list[float]:
        """Of the records that are first, halfway and last, if their cursors' texts sort so."""
        texts = self._cursors().drop_null().sort()
        with suppress(LevadaError, IndexError):
            chosen = [texts[at].as_py() for at in (0, len(texts) // 2, -1)]
            spelt = [(Spelling.of(text, self._declared), text) for text in chosen]
            return sorted(own.read(text) + own.has_fraction(text) / 2 for own, text in spelt)
        return []

    @property
    def middle_time(self) -> int | None:
        return math.floor(self.times[1]) if self.times else None

    @property
    def is_in_order(self) -> bool:
        """Whether they came by their cursors, from either end."""
        texts = self._cursors()
        return any(texts.equals(texts.sort(order)) for order in ("ascending", "descending"))

    def _cursors(self) -> pa.ChunkedArray:
        found = (self._column(i.records, self._cursor) for i in self if isinstance(i, Batch))
        texts = pa.chunked_array([each for each in found if each is not None], pa.string())
        return pc.ascii_trim(texts, '"')

    def strays_from(self, start: int, end: int) -> bool:
        """Whether a cursor that names its zone lies outside these seconds."""
        with suppress(pa.ArrowException):
            times = pc.min_max(self._cursors().cast(_TIME).cast(pa.int64())).as_py()
            if times["min"] is not None:
                return not start <= times["min"] // 10**9 <= times["max"] // 10**9 <= end
        return False

    def _identify(self, item: Batch | Reject) -> pa.Array:
        if isinstance(item, Reject):
            return _digests([item.raw])
        batch: pa.RecordBatch = item.records
        for names in filter(None, (self._keys, hints.id_fields(batch.schema.names)[:1])):
            parts = [self._column(batch, name) for name in (*names, self._cursor)]
            if all(part is not None for part in parts):
                known = pc.binary_join_element_wise(*parts, "\t")
                if known.null_count:
                    return pc.coalesce(known, self._contents(batch))
                return known
        return self._contents(batch)

    def _contents(self, batch: pa.RecordBatch) -> pa.Array:
        self._is_known_by_content, cursors = True, self._column(batch, self._cursor)
        digests = _digests(fields.record_texts(batch))
        return digests if cursors is None else concatenated(digests, cursors.fill_null(""))

    @staticmethod
    def _column(batch: pa.RecordBatch, name: str) -> pa.Array | None:
        with suppress(LevadaError, ValueError, TypeError, pa.ArrowException):
            route = (name,) if name in batch.schema.names else None
            texts = fields.texts_at(batch, route or fields.route_to(name, batch.schema.names, ""))
            texts = texts.cast(pa.string())
            return pc.if_else(pc.equal(texts, "null"), None, texts)
        return None


def joined(identities: Iterable[pa.ChunkedArray]) -> pa.ChunkedArray:
    return pa.chunked_array([chunk for each in identities for chunk in each.chunks], pa.string())


def _digests(texts: Iterable[str]) -> pa.Array:
    hashed = (hashlib.blake2s(t.encode(errors="replace"), digest_size=_DIGEST_BYTES) for t in texts)
    return pa.array([each.hexdigest() for each in hashed], pa.string())
