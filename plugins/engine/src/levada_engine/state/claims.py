"""The keys that each selection has mirrored to a table, so that none deletes another's rows."""

from base64 import b64decode, b64encode
from collections.abc import Iterable, Iterator, Sequence

import msgspec
import pyarrow as pa
from msgspec import Struct, structs
from pyarrow import csv
from xxhash import xxh3_128_hexdigest

from levada.contract import Json
from levada_engine.jobs.mapping import digest
from levada_engine.state.missed import joined
from levada_engine.state.model import Signature, stored
from levada_engine.state.shelves import Overtaken, Shelf
from levada_toolkit.forms import native_text
from levada_toolkit.matching import is_in, unique

KEY = "mirrors"
_NO_FILTERS = ("fields", "types", "exclude", "flatten_depth", "incremental")
_PIECE_CHARACTERS = 1 << 20


class Claim(Struct, frozen=True):
    """A selection, by digests, and the keys that it last had."""

    shown: str
    source: str
    filters: str
    server: str
    caller: str  # The job, with its profile, parameters and variables.
    keys: list[str] = []
    rows: int = 0
    pieces: list[str] = []
    run: str = ""
    job: str = ""
    lacking: int = 0  # How many of them it left without a row, if it reads incrementally.

    @property
    def name(self) -> str:
        return digest(self.source, self.filters, self.server)[:12]

    def may_succeed(self, other: "Claim") -> bool:
        """Another caller's other filter is a second selection, whatever keys they share."""
        return self.caller == other.caller or self.filters == other.filters


def claim_of(signatures: Sequence[Signature], job: str, profile: str | None, shown: str) -> Claim:
    def over(*names: str) -> list[list[str]]:
        return [[getattr(each.digests, name) for name in names] for each in signatures]

    caller = [job, profile, over("params", "environment", "account")]
    filters = [{k: v for k, v in s.filters.items() if k not in _NO_FILTERS} for s in signatures]
    parts = (over("source"), filters, over("server", "account"), caller)
    source, selected, server, called = (digest(part)[:12] for part in parts)
    return Claim(shown, source, selected, server, called, job=job)


def as_stored(batch: pa.RecordBatch) -> pa.RecordBatch:
    """As text, which means the same after a column has been widened."""
    arrays = [each if each.type == pa.string() else native_text(each) for each in batch.columns]
    return pa.record_batch(arrays, [str(place) for place in range(len(arrays))]).drop_null()


def table_of(batches: Iterable[pa.RecordBatch]) -> pa.Table | None:
    """The distinct keys."""
    found = [batch for batch in batches if batch.num_rows]
    table = pa.Table.from_batches(found) if found else None
    return table and table.group_by(table.schema.names, use_threads=False).aggregate([])


def _distinct(batches: Iterable[pa.RecordBatch]) -> tuple[int, pa.Array]:
    """How many fields the keys have, if there are any, and each key once as one text."""
    fields, texts = 0, [pa.nulls(0, pa.large_string())]
    for batch in filter(len, batches):
        fields = batch.num_columns
        texts.append(joined(batch.columns).cast(pa.large_string()))
    texts = [pa.concat_arrays(texts)]
    return fields, unique(texts[0])


class Claims:
    """Those of one target table."""

    def __init__(self, shelf: Shelf, own: Claim) -> None:
        self.shelf, self.own = shelf, own
        self._all = self._decoded(shelf.get(KEY))
        self._began_from = self._all.get(own.name)
        self._replaced: list[Claim] = []

    @staticmethod
    def _decoded(value: Json) -> dict[str, Claim]:
        return msgspec.convert(value or {}, dict[str, Claim])

    def refresh(self) -> None:
        """Once the writer has its turn at the table."""
        self._all = self._decoded(self.shelf.get(KEY))
        if (saved := self.saved) and saved != self._began_from:
            raise Overtaken  # Its records may be newer than these.

    @property
    def exist(self) -> bool:
        return bool(self._all)

    @property
    def saved(self) -> Claim | None:
        return self._all.get(self.own.name)

    @property
    def earlier(self) -> list[Claim]:
        """Its own, and those that it has taken over."""
        return [*filter(None, [self.saved]), *self._replaced]

    @property
    def others(self) -> list[Claim]:
        return [claim for claim in self._all.values() if claim not in self.earlier]

    def take_over(self, claims: Iterable[Claim]) -> None:
        self._replaced += claims

    def overlaps(self, present: Iterable[pa.RecordBatch]) -> Iterator[tuple[Claim, float]]:
        """Of a new selection: those that it may succeed, with the share of the smaller's keys."""
        fields, keys = _distinct(present)
        for other in filter(self.own.may_succeed, others := self.others):
            if not fields:
                if len(others) == 1 and other.caller == self.own.caller:
                    yield other, 1
            elif len(other.keys) == fields and len(theirs := _distinct(self.keys_of([other]))[1]):
                yield other, is_in(theirs, keys).true_count / min(len(keys), len(theirs))

    def keys_of(self, claims: Iterable[Claim]) -> Iterator[pa.RecordBatch]:
        for claim in (claim for claim in claims if claim.pieces):
            text = "".join(map(self.shelf.require, claim.pieces))
            names = [str(place) for place in range(len(claim.keys))]
            yield from csv.open_csv(
                pa.CompressedInputStream(pa.BufferReader(b64decode(text)), "zstd"),
                csv.ReadOptions(use_threads=False, column_names=names),
                csv.ParseOptions(newlines_in_values=True),
                csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
            )

    def save(
        self, names: Sequence[str], keys: Iterable[pa.RecordBatch], run: str, lacking: int
    ) -> None:
        """A piece is named for its content, so that the same keys are not written again."""
        before = {piece for claim in self.earlier for piece in claim.pieces}
        text, rows = _packed(keys)
        pieces = []
        for start in range(0, len(text), _PIECE_CHARACTERS):
            piece = text[start : start + _PIECE_CHARACTERS]
            pieces.append(f"keys:{self.own.name}:{xxh3_128_hexdigest(piece.encode())}")
            if pieces[-1] not in before:
                self.shelf.put(pieces[-1], piece)
        new = structs.replace(
            self.own, keys=list(names), rows=rows, pieces=pieces, run=run, lacking=lacking
        )
        kept = {claim.name: claim for claim in self.others} | {new.name: new}

        def change(old: Json) -> Json:
            if self._decoded(old) != self._all:
                raise Overtaken
            return stored(kept)

        self.shelf.swap(KEY, change)
        self.shelf.drop(before - set(pieces))


def _packed(keys: Iterable[pa.RecordBatch]) -> tuple[str, int]:
    """As CSV, which packs several times smaller than Arrow's offsets do."""
    sink, rows = pa.BufferOutputStream(), 0
    with pa.CompressedOutputStream(sink, "zstd") as packing:
        for batch in keys:
            csv.write_csv(batch, packing, csv.WriteOptions(include_header=False))
            rows += batch.num_rows
    return b64encode(sink.getvalue()).decode() if rows else "", rows
