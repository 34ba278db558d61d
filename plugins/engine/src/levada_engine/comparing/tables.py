"""Compares two tables in flat memory: both are dealt into buckets by key, and each pair is joined.

No result depends on an end's order, so collations play no part. Of records that are found equal on
the way only the key is kept, to see whether it comes again.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from functools import reduce
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from levada.secrets import redact
from levada_engine.comparing.aligning import BOTH, KEY, Sifted, sifted
from levada_engine.comparing.fields import Pair
from levada_engine.comparing.result import EXAMPLES, Difference
from levada_engine.running.records import Loader, concatenated
from levada_engine.running.sampling import Sample
from levada_engine.running.scratch import Scratch
from levada_toolkit.forms import native_text
from levada_toolkit.json import quote
from levada_toolkit.strings import side_by_side
from levada_toolkit.threads import ordered_map

BUCKET_BYTES = 12 << 20
_ENDS = ("source", "target")
_TIMES = "times"  # The columns but this and KEY have the numbers of their pairs.
_LONGEST_EXAMPLE = 1000


class _Buckets:
    def __init__(self, folder: Path) -> None:
        self._scratch, self._pieces = Scratch(folder), defaultdict[int, list[int]](list)

    def add(self, bucket: int, batch: pa.RecordBatch) -> None:
        self._pieces[bucket].append(self._scratch.count)
        self._scratch.add(batch)

    def pieces(self, bucket: int) -> list[pa.RecordBatch]:
        return [self._scratch[number] for number in self._pieces[bucket]]

    def close(self) -> None:
        self._scratch.close()


class TableComparison:
    def __init__(self, found: Difference, keys: Sequence[Pair], others: Sequence[Pair]) -> None:
        """Without `keys` a record is its own key, and may well come twice."""
        self._found, self._keys, self._pairs = found, keys or others, [*keys, *others]
        self._is_keyless = not keys
        self._schemas: dict[int, pa.Schema] = {}

    def run(self, source: Sample, target: Sample, folder: Path) -> None:
        self._found.source_rows, self._found.target_rows = source.rows or 0, target.rows or 0
        count = max(source.size, target.size) // BUCKET_BYTES + 1
        keyless = Difference(), Difference()
        left, right = map(self._keyed, (source, target), range(2), keyless)
        groups = self._grouped(sifted(left, right, self._differ))
        with ExitStack() as stack:
            sides = [stack.enter_context(closing(_Buckets(folder))) for _ in range(3)]
            for side, pieces in ordered_map(lambda g: (g[0], _dealt(count, g[1])), groups):
                for bucket, piece in pieces:
                    sides[side].add(bucket, piece)
            each = ([side.pieces(bucket) for side in sides] for bucket in range(count))
            for part in chain(keyless, ordered_map(lambda pieces: self._judged(*pieces), each)):
                self._found.include(part)

    def _grouped(self, batches: Sifted) -> Iterator[tuple[int, list[pa.RecordBatch]]]:
        held, sizes = defaultdict[int, list[pa.RecordBatch]](list), Counter[int]()
        for side, batch in (each for each in batches if len(each[1])):
            if side == BOTH and self._is_keyless:
                self._found.same += len(batch)
                continue
            if side == BOTH:  # A copy, which does not hold on to the other columns.
                batch = pa.concat_batches([batch.select([*range(len(self._keys)), KEY])])
            held[side].append(batch)
            sizes[side] += batch.get_total_buffer_size()
            if sizes[side] >= BUCKET_BYTES:
                del sizes[side]
                yield side, held.pop(side)
        yield from held.items()

    def _keyed(self, records: Sample, end: int, found: Difference) -> Iterator[pa.RecordBatch]:
        def keyed(load: Loader) -> pa.RecordBatch:
            batch = load()
            values = [pair.values(batch, end) for pair in self._pairs]
            parts = [key.comparison.keys(own) for key, own in zip(self._keys, values, strict=False)]
            if parts[1:] or self._is_keyless:
                parts = [quote(part.cast(pa.string())) for part in parts]
                parts = [part.fill_null("") for part in parts] if self._is_keyless else parts
                parts = [side_by_side(parts, ",")]
            return pa.record_batch([*values, *parts], [*map(str, range(len(values))), KEY])

        for batch in ordered_map(keyed, records.loaders() if records.rows else ()):
            self._schemas[end] = batch.schema
            if batch[KEY].null_count:
                keyless = batch.filter(batch[KEY].is_null())
                examples = self._shown(keyless, found.room("null_keys"), record=True)
                found.add("null_keys", len(keyless), [e | {"in": _ENDS[end]} for e in examples])
                batch = batch.filter(batch[KEY].is_valid())
            yield batch

    def _judged(self, *sides: list[pa.RecordBatch]) -> Difference:
        """Of one bucket. A key of equal records that has come again goes back to both ends."""
        ends, same = sides[:BOTH], 0
        if sides[BOTH]:
            equal = _once_each(sides[BOTH])
            is_repeated = pc.greater(equal[_TIMES], 1)
            if others := [piece[KEY] for piece in chain(*ends)]:
                is_repeated = pc.or_(is_repeated, pc.is_in(equal[KEY], pa.chunked_array(others)))
            same = is_repeated.false_count
            for end, pieces in enumerate(ends if is_repeated.true_count else ()):
                pieces.append(_filled(equal.filter(is_repeated), self._schemas[end]))
        found = self._joined(*ends)
        found.same += same
        return found

    def _joined(self, *ends: list[pa.RecordBatch]) -> Difference:
        found = Difference()
        distinct = [_once_each(pieces) if pieces else None for pieces in ends]
        if self._is_keyless:
            return self._counted(*distinct)
        source, target = self._without_repeats(found, distinct)
        if source is None or target is None:
            self._add(found, "missing", source)
            self._add(found, "extra", target)
            return found
        if not source[KEY].equals(target[KEY]):
            at = pc.index_in(source[KEY], target[KEY])
            self._add(found, "missing", source.filter(at.is_null()))
            if len(target) > len(at) - at.null_count:
                is_extra = pc.invert(pc.is_in(target[KEY], source[KEY]))
                self._add(found, "extra", target.filter(is_extra))
            source, target = source.filter(at.is_valid()), target.take(at.drop_null())
        self._compare(found, source, target)
        return found

    def _counted(self, source: pa.RecordBatch | None, target: pa.RecordBatch | None) -> Difference:
        found = Difference()
        for kind, own, other in (("missing", source, target), ("extra", target, source)):
            if own:
                spare = own[_TIMES]
                if other:
                    theirs = other[_TIMES].take(pc.index_in(own[KEY], other[KEY]))
                    spare = pc.max_element_wise(pc.subtract(spare, theirs.fill_null(0)), 0)
                found.add(
                    kind, pc.sum(spare).as_py(), self._shown(own.filter(pc.greater(spare, 0)))
                )
        found.same = pc.sum(source[_TIMES]).as_py() - found.missing if source else 0
        return found

    def _without_repeats(
        self, found: Difference, ends: list[pa.RecordBatch | None]
    ) -> list[pa.RecordBatch | None]:
        """Nothing says which of a key's records to compare with which."""
        repeated = [b.filter(pc.greater(b[_TIMES], 1)) if b else None for b in ends]
        if not any(repeated):
            return ends
        keys = pa.concat_arrays([batch[KEY] for batch in repeated if batch]).unique()
        examples = [
            example | {"in": end, "times": times.as_py()}
            for end, batch in zip(_ENDS, repeated, strict=True)
            if batch
            for example, times in zip(self._shown(batch), batch[_TIMES], strict=False)
        ]
        found.add("duplicate_keys", len(keys), examples)
        return [b.filter(pc.invert(pc.is_in(b[KEY], keys))) if b else None for b in ends]

    def _differ(self, source: pa.RecordBatch, target: pa.RecordBatch) -> pa.Array | None:
        differing = self._differing(source, target)
        return reduce(pc.or_, differing.values()) if differing else None

    def _differing(self, source: pa.RecordBatch, target: pa.RecordBatch) -> dict[int, pa.Array]:
        """For each pair that differs anywhere, in which rows."""
        differing = {}
        for number, pair in list(enumerate(self._pairs))[len(self._keys) :]:
            left, right = source.column(number), target.column(number)
            if None in pair.paths:
                differs = pc.or_(left.is_valid(), right.is_valid())
            else:
                differs = None if left.equals(right) else pair.comparison.differ(left, right)
            if differs and differs.true_count:
                differing[number] = differs
        return differing

    def _compare(self, found: Difference, source: pa.RecordBatch, target: pa.RecordBatch) -> None:
        differing = self._differing(source, target)
        found.fields = {self._pairs[n].name: rows.true_count for n, rows in differing.items()}
        rows = pc.indices_nonzero(reduce(pc.or_, differing.values())) if differing else []
        examples = []
        for row in (each.as_py() for each in rows[: found.room("changed")]):
            fields = {
                self._pairs[number].name: {
                    end: _text(batch.column(number), row)
                    for end, batch in zip(_ENDS, (source, target), strict=True)
                }
                for number, differs in differing.items()
                if differs[row].as_py()
            }
            examples.append(self._shown(source.slice(row, 1))[0] | {"fields": fields})
        found.add("changed", len(rows), examples)
        found.same = len(source) - len(rows)

    def _add(self, found: Difference, kind: str, batch: pa.RecordBatch | None) -> None:
        if batch:
            found.add(kind, len(batch), self._shown(batch))

    def _shown(
        self, batch: pa.RecordBatch, most: int = EXAMPLES, record: bool = False
    ) -> list[dict[str, Any]]:
        label, pairs = ("record", self._pairs) if record else ("key", self._keys)
        return [
            {label: {pair.name: _text(batch.column(at), row) for at, pair in enumerate(pairs)}}
            for row in range(min(most, len(batch)))
        ]


def _text(values: pa.Array, row: int) -> str | None:
    text: str | None = redact(native_text(values.slice(row, 1))[0].as_py())
    return text and text[:_LONGEST_EXAMPLE] + "…" * (len(text) > _LONGEST_EXAMPLE)


def _once_each(pieces: list[pa.RecordBatch]) -> pa.RecordBatch:
    """One record for each key, with how often that came. So no bucket grows with repeats."""
    batch = concatenated(pieces)
    if _TIMES not in batch.schema.names:
        batch = batch.append_column(_TIMES, pa.repeat(1, len(batch)))
    keys = batch[KEY]
    if pc.all(pc.less(keys[:-1], keys[1:]), min_count=0).as_py():
        return batch
    if len(distinct := keys.unique()) == len(keys):
        return batch
    sums = pa.table(batch.select([KEY, _TIMES])).group_by(KEY).aggregate([(_TIMES, "sum")])
    times = sums[f"{_TIMES}_sum"].take(pc.index_in(distinct, sums[KEY])).combine_chunks()
    firsts = batch.take(pc.index_in(distinct, keys))
    return firsts.set_column(batch.num_columns - 1, _TIMES, times)


def _filled(keys: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    """With nulls for the other fields, which play no part where a key is repeated."""
    given = dict(zip(keys.schema.names, keys.columns, strict=True))
    blank = {field.name: pa.nulls(len(keys), field.type) for field in schema}
    return pa.record_batch(blank | given)


def _dealt(count: int, group: list[pa.RecordBatch]) -> list[tuple[int, pa.RecordBatch]]:
    batch = _once_each(group)
    if count == 1:
        return [(0, batch)]
    buckets = _buckets_of(batch[KEY], count)
    order = pc.sort_indices(buckets)
    batch, runs = batch.take(order), pc.run_end_encode(buckets.take(order))
    stops = runs.run_ends.to_pylist()
    pieces = zip(runs.values.to_pylist(), [0, *stops], stops, strict=False)
    return [(bucket, batch[start:stop]) for bucket, start, stop in pieces]


def _buckets_of(keys: pa.Array, count: int) -> pa.Array:
    if not pa.types.is_integer(keys.type):
        keys = pa.array(list(map(hash, keys.to_pylist())), pa.int64())
    # Multiplying by the golden ratio spreads keys that go in even steps.
    mixed = pc.multiply(keys.cast(pa.uint64(), safe=False), _whole(0x9E3779B97F4A7C15))
    return pc.shift_right(pc.multiply(pc.shift_right(mixed, _whole(32)), _whole(count)), _whole(32))


def _whole(number: int) -> pa.Scalar:
    return pa.scalar(number, pa.uint64())
