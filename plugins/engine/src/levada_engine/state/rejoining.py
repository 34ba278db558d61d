"""Takes a log's deletes past transforms, which can make nothing of a record that is only a key.

That is sound if each record that they have ever passed on has kept its key, which every run checks.
"""

from collections.abc import Iterable, Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from levada_engine.running.records import Records
from levada_toolkit.capture import OWN_FIELDS
from levada_toolkit.columns import (
    POSITION,
    Column,
    batch_of,
    columns_of,
    match_name,
    source_key,
)
from levada_toolkit.deletes import CHANGE


class KeysChanged(Exception):
    """The transforms' records cannot be matched one for one with the source's, key by key."""


class Rejoining:
    """A record for each change: what the transforms made of it, or else a delete."""

    def __init__(
        self,
        given: Iterable[pa.RecordBatch],
        made: Records,
        keys: Sequence[str],
        rejected: pa.Array,
    ) -> None:
        self._given, self._made, self._keys, self._rejected = given, made, keys, rejected
        self.dropped = 0  # The changes that the transforms have filtered out.

    def _pairs(self, given: pa.Schema) -> dict[str, str]:
        """The source's field for each of the target's keys."""
        own, made = source_key(given), self._made.schema
        keys = [match_name(key, made.names) or "" for key in self._keys or own]
        if not own or len(keys) != len(own) or not all(keys) or set(made.names) & {*OWN_FIELDS}:
            raise KeysChanged
        pairs = dict(zip(keys, keys if {*keys} == {*own} else own, strict=True))
        if self._made.rows and any(
            made.field(k).type != given.field(n).type for k, n in pairs.items()
        ):
            raise KeysChanged
        return pairs

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        coming = iter(self._made)
        held = next(coming)
        for given in self._given:
            last = given[POSITION][-1].as_py() if len(given) else -1
            while not (len(held) and held[POSITION][-1].as_py() > last):
                if (more := next(coming, None)) is None:
                    break
                held = pa.concat_batches([held, more])
            rows = pc.index_in(given[POSITION], held[POSITION])
            yield self._joined(given, held.take(rows))
            held = held.slice(len(rows) - rows.null_count)
            if pc.less_equal(held[POSITION], last).true_count:  # Out of order, or multiplied.
                raise KeysChanged
        if len(held) or any(map(len, coming)):
            raise KeysChanged

    def _joined(self, given: pa.RecordBatch, made: pa.RecordBatch) -> pa.RecordBatch:
        is_made, pairs = made[POSITION].is_valid(), self._pairs(given.schema)
        for key, name in pairs.items() if is_made.true_count else ():
            if not made[key].filter(is_made).equals(given[name].filter(is_made)):
                raise KeysChanged
        source = {column.field.name: column for column in columns_of(given)}
        columns = [
            Column(source[own].field.with_name(field.name), source[own].values)
            if (own := pairs.get(field.name))
            else Column(field.with_nullable(True), values)
            for field, values in columns_of(made)[:-1]
        ]
        stays = pc.or_(is_made, pc.is_in(given[CHANGE], pa.array(["delete", "truncate"])))
        source[CHANGE] = source[CHANGE]._replace(values=pc.if_else(stays, given[CHANGE], "delete"))
        columns += [source[name] for name in (*OWN_FIELDS, POSITION)]
        is_wanted = pc.invert(pc.is_in(given[POSITION], self._rejected))
        self.dropped += pc.and_not(is_wanted, stays).true_count
        return batch_of(columns, len(given)).filter(is_wanted)
