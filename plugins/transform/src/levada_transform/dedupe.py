"""Keeps one record for each key."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import pyarrow as pa
from attrs import frozen

from levada.contract import Context, Dropped, Transform
from levada.hooks import hookimpl
from levada.options import option
from levada_toolkit.columns import Column, data_columns
from levada_toolkit.deletes import RowFilter
from levada_toolkit.projection import split_rows
from levada_toolkit.threads import ordered_map
from levada_toolkit.values import Sql
from levada_transform.binding import bind
from levada_transform.database import Database, open_database
from levada_transform.keys import identity, is_costly, may_repeat, with_nulls
from levada_transform.replay import Replay, open_replay
from levada_transform.rows import Inputs, Output, first_input, peek, pick
from levada_transform.strays import Mixtures, named, surveyed
from levada_transform.syntax import Query, find
from levada_transform.tables import Table

Numbered = tuple[pa.RecordBatch, pa.Array]
_RANKED = (
    f"SELECT _levada_n FROM _levada_rows WHERE {may_repeat('_levada_key', '_levada_rows')} "
    "QUALIFY row_number() OVER (PARTITION BY _levada_key ORDER BY {}\n, _levada_n) > 1 ORDER BY 1"
)


@frozen
class Dedupe(Transform, RowFilter):
    """Keep the first record of each key, and filter out the others."""

    keys: list[str] = option([], help="The fields that identify a record; all if unset.")
    order_by: list[Sql] = option([], help="Which comes first, such as `updated_at desc`.")

    def _query(self) -> Query:
        parts = [part for sql in self.order_by for part in (*sql.parts, "\n,")][:-1]
        query = Query(Sql.of("", parts=tuple(parts or ["_levada_n"])), ("order_by",), _RANKED)
        windows = find(query.node, "WINDOW")
        # SQL would take `2 desc` for a constant here, and not for the second column.
        orders = [order["expression"]["class"] for each in windows for order in each["orders"]]
        if query.tables() != ["_levada_rows"] * 2 or len(windows) != 1 or "CONSTANT" in orders:
            raise query.refusal("expected fields or expressions, each with `asc` or `desc`")
        return query

    def check(self, context: Context) -> None:
        self._query()

    def apply(self, context: Context, inputs: Inputs) -> Output:
        query = self._query()
        ordered = named(query.names())
        mixtures, batches = surveyed(
            context, first_input(inputs), lambda batch: ordered(batch) + self._keys(batch)
        )
        first, batches = peek(batches)
        table = Table("_levada_rows", "ranked", first, query, mixtures)
        table.own_items += ["n AS _levada_n", "key AS _levada_key"]
        with open_database(context) as database, open_replay(context) as replay:
            rows: Iterator[Numbered] = ((batch, replay.add(batch)) for batch in batches)
            cheap = [at for at, column in enumerate(self._keys(first)) if not is_costly(column)]
            if 0 < len(cheap) < len(self._keys(first)):
                rows = _suspects(database, replay, rows, partial(self._key, mixtures, cheap))
            key_of = partial(self._key, mixtures, None)
            keyed = ordered_map(lambda pair: (*pair, key_of(pair[0])), rows)
            for count, (batch, numbers, key) in enumerate(keyed):
                stored = table.typed(batch).set_column(0, "n", numbers)
                database.append(table.stored, stored.append_column("key", key))
                if not count:
                    bind(database, query, [table])
            repeats = database.batches(database.relation(query.text(), query.values()))
            for batch, found in replay.beside(repeats):
                if found.num_rows:
                    batch, dropped = split_rows(batch, found["row"])
                    yield Dropped(dropped)
                yield batch

    def _keys(self, batch: pa.RecordBatch) -> list[Column]:
        return pick(batch, self.keys, ("keys",)) if self.keys else data_columns(batch)

    def _key(self, mixtures: Mixtures, places: list[int] | None, batch: pa.RecordBatch) -> pa.Array:
        columns = self._keys(batch)
        parts = [identity(columns[at], mixtures) for at in places or range(len(columns))]
        return parts[0] if len(parts) == 1 else with_nulls(parts, batch.num_rows)


def _suspects(
    database: Database,
    replay: Replay,
    rows: Iterator[Numbered],
    key_of: Callable[[pa.RecordBatch], pa.Array],
) -> Iterator[Numbered]:
    """The rows that share a part of their key with another. Only those need the costly rest."""
    for numbers, key in ordered_map(lambda pair: (pair[1], key_of(pair[0])), rows):
        database.append("_levada_parts", pa.record_batch({"n": numbers, "key": key}))
    statement = (
        f"SELECT n, n AS number FROM _levada_parts WHERE {may_repeat('key', '_levada_parts')}"
    )
    found = database.relation(f"{statement} ORDER BY 1", {})
    for batch, shared in replay.beside(database.batches(found)):
        yield batch.take(shared["row"]), shared["number"]


@hookimpl
def levada_transforms() -> dict[str, Any]:
    return {"dedupe": Dedupe}
