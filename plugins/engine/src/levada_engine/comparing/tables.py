"""Compares two tables in flat memory: both are dealt into buckets by key, and each pair is joined.

Nothing depends on an end's order, so collations play no part.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import partial, reduce
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from levada.secrets import redact
from levada_engine.comparing.fields import Pair
from levada_engine.comparing.result import EXAMPLES, Difference
from levada_engine.running.records import Loader, concatenated
from levada_engine.running.sampling import Sample
from levada_engine.running.scratch import Scratch
from levada_toolkit.columns import row_groups
from levada_toolkit.forms import native_text
from levada_toolkit.json import quote
from levada_toolkit.strings import side_by_side
from levada_toolkit.threads import ordered_map

BUCKET_BYTES = 12 << 20
_ENDS = ("source", "target")
_KEY, _TIMES = "key", "times"  # The other columns have the numbers of their pairs.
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

    def run(self, source: Sample, target: Sample, folder: Path) -> None:
        self._found.source_rows, self._found.target_rows = source.rows or 0, target.rows or 0
        count = max(source.size, target.size) // BUCKET_BYTES + 1
        with closing(_Buckets(folder)) as left, closing(_Buckets(folder)) as right:
            for end, (records, buckets) in enumerate([(source, left), (target, right)]):
                groups = row_groups(self._keyed(records, end), 1 << 20, BUCKET_BYTES)
                for pieces in ordered_map(partial(_dealt, count), groups):
                    for bucket, piece in pieces:
                        buckets.add(bucket, piece)
            both = ((left.pieces(bucket), right.pieces(bucket)) for bucket in range(count))
            for part in ordered_map(lambda ends: self._joined(*ends), both):
                self._found.include(part)

    def _keyed(self, records: Sample, end: int) -> Iterator[pa.RecordBatch]:
        def keyed(load: Loader) -> pa.RecordBatch:
            batch = load()
            values = [pair.values(batch, end) for pair in self._pairs]
            parts = [key.comparison.keys(own) for key, own in zip(self._keys, values, strict=False)]
            if parts[1:] or self._is_keyless:
                parts = [quote(part.cast(pa.string())) for part in parts]
                parts = [part.fill_null("") for part in parts] if self._is_keyless else parts
                parts = [side_by_side(parts, ",")]
            return pa.record_batch([*values, *parts], [*map(str, range(len(values))), _KEY])

        for batch in ordered_map(keyed, records.loaders() if records.rows else ()):
            if batch[_KEY].null_count:
                keyless = batch.filter(batch[_KEY].is_null())
                examples = self._shown(keyless, self._found.room("null_keys"), record=True)
                self._found.add(
                    "null_keys", len(keyless), [e | {"in": _ENDS[end]} for e in examples]
                )
                batch = batch.filter(batch[_KEY].is_valid())
            yield batch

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
        if not source[_KEY].equals(target[_KEY]):
            at = pc.index_in(source[_KEY], target[_KEY])
            self._add(found, "missing", source.filter(at.is_null()))
            if len(target) > len(at) - at.null_count:
                is_extra = pc.invert(pc.is_in(target[_KEY], source[_KEY]))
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
                    theirs = other[_TIMES].take(pc.index_in(own[_KEY], other[_KEY]))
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
        keys = pa.concat_arrays([batch[_KEY] for batch in repeated if batch]).unique()
        examples = [
            example | {"in": end, "times": times.as_py()}
            for end, batch in zip(_ENDS, repeated, strict=True)
            if batch
            for example, times in zip(self._shown(batch), batch[_TIMES], strict=False)
        ]
        found.add("duplicate_keys", len(keys), examples)
        return [b.filter(pc.invert(pc.is_in(b[_KEY], keys))) if b else None for b in ends]

    def _compare(self, found: Difference, source: pa.RecordBatch, target: pa.RecordBatch) -> None:
        differing = {}
        for number, pair in list(enumerate(self._pairs))[len(self._keys) :]:
            left, right = source.column(number), target.column(number)
            if None in pair.paths:
                differs = pc.or_(left.is_valid(), right.is_valid())
            else:
                differs = None if left.equals(right) else pair.comparison.differ(left, right)
            if differs and differs.true_count:
                differing[number], found.fields[pair.name] = differs, differs.true_count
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
    keys = batch[_KEY]
    if pc.all(pc.less(keys[:-1], keys[1:]), min_count=0).as_py():
        return batch
    if len(distinct := keys.unique()) == len(keys):
        return batch
    sums = pa.table(batch.select([_KEY, _TIMES])).group_by(_KEY).aggregate([(_TIMES, "sum")])
    times = sums[f"{_TIMES}_sum"].take(pc.index_in(distinct, sums[_KEY])).combine_chunks()
    firsts = batch.take(pc.index_in(distinct, keys))
    return firsts.set_column(batch.num_columns - 1, _TIMES, times)


def _dealt(count: int, group: pa.Table) -> list[tuple[int, pa.RecordBatch]]:
    if not len(group):
        return []
    batch = _once_each(group.to_batches())
    if count == 1:
        return [(0, batch)]
    buckets = _buckets_of(batch[_KEY], count)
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
