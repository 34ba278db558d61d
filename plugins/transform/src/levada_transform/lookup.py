"""Adds fields from the one record of another step that has the same key."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain
from typing import Any, Literal

import pyarrow as pa
import pyarrow.compute as pc
from attrs import frozen

from levada.contract import Context, Need, Transform
from levada.errors import JobError, LevadaError, Problem
from levada.hooks import hookimpl
from levada.options import option
from levada.shape import Field
from levada_toolkit.columns import Column, batch_of, columns_of, data_columns
from levada_toolkit.forms import as_text, typed_field
from levada_transform.absence import LookedUp
from levada_transform.keys import among_strays, combined, described
from levada_transform.replay import open_replay
from levada_transform.rows import (
    Inputs,
    Output,
    first_input,
    is_blank,
    peek,
    pick,
    positions_of,
    refuse_repeats,
    rejecting,
    repeatable,
    rest_of,
    select,
    with_columns,
)
from levada_transform.shelf import open_shelf
from levada_transform.sizes import pieces, row_bytes
from levada_transform.spellings import as_instants, by_value, family, is_iso
from levada_transform.strays import Mixtures, mixture_of, refuse_respelt, surveyed

# Arrow hashes the table anew for each batch, so past these sizes a join on disk is quicker.
MEMORY_ROWS = 200_000
MEMORY_BYTES = 64 << 20
WIDE_BYTES = 1000
_MOMENTS = {"date", "timestamp"}
Keyed = tuple[pa.Array, pa.RecordBatch]
Match = tuple[pa.RecordBatch, list[Column], pa.Array]  # Rows, their new fields, which had a match.


@frozen
class Lookup(Transform):
    """Add fields from the record of another step that has the same key."""

    with_: str = option(help="The step that holds the lookup table.")
    keys: list[str] | dict[str, str] = option(
        help="The fields to match, or for each one its name in the lookup table."
    )
    fields: list[Field] | None = option(None, help="The fields to add; all but the keys if unset.")
    missing: Literal["keep", "reject"] = option("keep", help="What becomes of an unmatched record.")

    def __attrs_post_init__(self) -> None:
        if not self.keys:
            raise JobError(Problem("name at least one field.", ("keys",)))
        refuse_repeats((field.name for field in self.fields or ()), ("fields",))

    def other_inputs(self) -> Sequence[str]:
        return (self.with_,)

    @property
    def _right_keys(self) -> list[str]:
        return list(self.keys.values() if isinstance(self.keys, dict) else self.keys)

    @property
    def depends_on(self) -> Need:
        return "row"

    def apply(self, context: Context, inputs: Inputs) -> Output:
        if len(inputs) > 1:
            yield from self._apply(context, first_input(inputs), inputs[self.with_])
            return
        # A step that is looked up in itself arrives only once.
        with open_replay(context) as records, open_replay(context) as table:
            for batch in inputs[self.with_]:
                records.add(batch)
                table.add(batch)
            yield from self._apply(context, records.again(), table.again())

    def _apply(
        self, context: Context, batches: Iterable[pa.RecordBatch], table: Iterable[pa.RecordBatch]
    ) -> Output:
        theirs, table = peek(table)
        ours, batches = peek(batches)
        if is_blank(ours):
            yield ours
            return
        sides = (list(self.keys), self._right_keys)
        own, batches = surveyed(context, batches, partial(self._keys, names=sides[0]))
        other, table = surveyed(context, table, partial(self._keys, names=sides[1]))
        pairs = zip(self._keys(ours, sides[0]), self._keys(theirs, sides[1]), strict=True)
        spellings = [_spellings((a, b), (own, other)) for a, b in pairs]

        def key_of(batch: pa.RecordBatch, side: int) -> pa.Array:
            spelt = (pair[side] for pair in spellings)
            columns = zip(spelt, self._keys(batch, sides[side]), strict=True)
            return combined([spell(column) for spell, column in columns])

        refuse_repeats(
            (c.field.name for batch in (ours, self._added(theirs)) for c in data_columns(batch)),
            ("fields",),
            "List the fields to add, and rename one like this: {name: new_name, path: old_name}.",
        )
        absence = LookedUp(self._keys(ours, self.keys))
        entries = ((key_of(b, 1), absence.entries(self._added(b), positions_of(b))) for b in table)
        records = ((key_of(batch, 0), batch) for batch in batches)
        for batch, added, matched in self._join(context, records, entries):
            added = absence.fields(added, self._keys(batch, self.keys), positions_of(batch))
            rows = (
                pc.indices_nonzero(pc.invert(matched)).to_pylist()
                if self.missing == "reject"
                else []
            )
            reasons = {
                row: f'no record of "{self.with_}" has this key: {key}'
                for row, key in zip(
                    rows, described(self._keys(batch, self.keys), rows), strict=True
                )
            }
            yield from rejecting(batch, with_columns(batch, data_columns(batch) + added), reasons)

    @staticmethod
    def _keys(batch: pa.RecordBatch, names: Iterable[str]) -> list[Column]:
        return pick(batch, names, ("keys",))

    def _added(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        if self.fields is None:
            chosen = rest_of(batch, self._right_keys)
        else:
            chosen, reasons = select(batch, self.fields, ("fields",))
            if reasons:
                raise LevadaError(f'in "{self.with_}", {reasons[min(reasons)]}.')
        columns = [Column(repeatable(field), values) for field, values in data_columns(chosen)]
        return batch_of(columns, batch.num_rows)

    def _join(
        self, context: Context, records: Iterable[Keyed], entries: Iterator[Keyed]
    ) -> Iterator[Match]:
        held, rows, size = [], 0, 0
        for key, batch in entries:
            held.append((key, batch))
            rows, size = rows + len(key), size + key.nbytes + batch.nbytes
            if rows > MEMORY_ROWS or size > MEMORY_BYTES:
                return self._join_on_disk(context, records, chain(held, entries))
        return self._join_in_memory(records, held)

    def _join_in_memory(self, records: Iterable[Keyed], entries: list[Keyed]) -> Iterator[Match]:
        keys = pa.concat_arrays([key for key, _ in entries])
        table = pa.concat_batches([batch for _, batch in entries])
        distinct, counts = keys.drop_null().value_counts().flatten()
        if len(repeated := distinct.filter(pc.greater(counts, 1))):
            raise self._repeated(repeated[0].as_py())
        widths = row_bytes(table.columns, table.num_rows)
        for key, batch in records:
            indices = pc.index_in(key, keys, skip_nulls=True)
            for piece in pieces(widths.take(indices)):
                yield _matched(batch[piece], columns_of(table), indices[piece])

    def _join_on_disk(
        self, context: Context, records: Iterable[Keyed], entries: Iterable[Keyed]
    ) -> Iterator[Match]:
        from levada_transform.database import open_database
        from levada_transform.values import packed, unpacked

        with (
            open_database(context) as database,
            open_replay(context) as replay,
            open_shelf(context) as shelf,
        ):
            count = widest = 0
            for key, added in entries:
                width = row_bytes(added.columns, added.num_rows)
                own = {"key": key, "entry": pa.arange(count, count + len(key)), "width": width}
                carried = {f"c{i}": packed(column) for i, column in enumerate(columns_of(added))}
                database.append("entries", pa.record_batch(own | carried))
                count, widest = count + len(key), max(widest, pc.max(width).as_py() or 0)
            twice = "SELECT key FROM entries GROUP BY key HAVING count(key) > 1 LIMIT 1"
            if keys := [k for b in database.batches(database.relation(twice)) for k in b["key"]]:
                raise self._repeated(keys[0].as_py())
            for key, batch in records:
                database.append("records", pa.record_batch({"n": replay.add(batch), "key": key}))
            # Wide rows would fill the memory if each copy of them went through the join's sort.
            if is_wide := widest > WIDE_BYTES:
                for stored in database.appended("entries"):
                    shelf.add(stored.select(list(carried)))
            items = "n, entry, width" if is_wide else "* EXCLUDE (key, entry, width)"
            joined = database.relation(
                f"SELECT {items} FROM records JOIN entries USING (key) ORDER BY n"
            )
            for batch, found in replay.beside(database.batches(joined, may_sort_all=True)):
                indices = pc.index_in(pa.arange(0, len(batch)), found["row"])
                if not is_wide:
                    yield _matched(
                        batch, [*map(unpacked, added.schema, found.columns[1:])], indices
                    )
                    continue
                for piece in pieces(found["width"].take(indices)):
                    table, places = shelf.take(found["entry"].take(indices[piece]))
                    yield _matched(
                        batch[piece], [*map(unpacked, added.schema, table.columns)], places
                    )

    def _repeated(self, key: str) -> LevadaError:
        return LevadaError(
            f'"{self.with_}" has more than one record with the key {", ".join(self._right_keys)} = '
            f"{key[:200]}. Put a `dedupe` step before the lookup, or join with `sql`."
        )


def _spellings(
    keys: Sequence[Column], known: Sequence[Mixtures]
) -> list[Callable[[Column], pa.Array]]:
    """How each side spells a key, so that equal values are equal text."""
    mixtures = [mixture_of(key.field, each) for key, each in zip(keys, known, strict=True)]
    mixtures = [None if each and each.untyped else each for each in mixtures]
    if any(each and (each.is_spelt or each.is_doubtful) for each in mixtures) and all(mixtures):
        refuse_respelt(list(filter(None, mixtures)))
    mixtures = [None if m and m.is_doubtful and m.spellings.is_plain else m for m in mixtures]
    families = {
        family(each.typed(key) if each and each.figures else key)
        for key, each in zip(keys, mixtures, strict=True)
    }
    if unread := next((each for each in mixtures if each and not each.figures), None):
        if families & ({"number"} if unread.kind == "number" else {"date", "timestamp"}):
            raise JobError(Problem(f"{unread.advice()}.", ("keys",)))
        return [as_text, as_text]
    is_spelt = all(mixtures) and any(each and each.is_spelt for each in mixtures)
    spellings: list[Callable[[Column], pa.Array]]
    spellings = [partial(among_strays, mixture=each) if each else by_value for each in mixtures]
    has_iso = any(family(key) == "text" and is_iso(as_text(key)).true_count for key in keys)
    is_one_type = len({typed_field(key.field).type for key in keys}) == 1 and not any(mixtures)
    are_moments = families & _MOMENTS and families - _MOMENTS <= ({"text"} if has_iso else set())
    if are_moments and not (is_spelt or is_one_type):
        return [partial(_as_instants, spell) for spell in spellings]
    return [as_text, as_text] if len(families) > 1 or is_spelt else spellings


def _as_instants(spell: Callable[[Column], pa.Array], key: Column) -> pa.Array:
    return as_instants(spell(key))


def _matched(batch: pa.RecordBatch, table: list[Column], indices: pa.Array) -> Match:
    added = [Column(field, values.take(indices)) for field, values in table]
    return batch, added, indices.is_valid()


@hookimpl
def levada_transforms() -> dict[str, Any]:
    return {"lookup": Lookup}
