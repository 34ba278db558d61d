"""Values that a log of changes leaves out of an update, as they have stayed the same."""

import json
from collections.abc import Collection, Sequence
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc
from attrs import evolve

from levada_sql.database import ROW, Column, Database, Merge, Table
from levada_sql.load.absence import Absence
from levada_sql.load.plan import Plan
from levada_sql.load.stage import Stage
from levada_toolkit.columns import Column as Data
from levada_toolkit.deletes import FORMER, UNCHANGED
from levada_toolkit.fit import fit
from levada_toolkit.forms import SEPARATOR, as_text


def allow(
    plan: Plan, keys: Sequence[Column], fields: Sequence[str], named: Collection[str]
) -> None:
    """`fields` are those of the keys, and `named` those that some update leaves out."""
    found = {f: c for f, c in plan.targets.items() if _is_among(f, named) and c not in keys}
    plan.absence = Absence(found, _left_out)
    plan.stream.derived.update(plan.absence.derived())
    for place, (field, key) in enumerate(zip(fields, keys, strict=True)):
        plan.marks.append(evolve(key, name=f"{FORMER}{place}", key=0, nullable=True))
        to = plan.stream.schema.field(field).type
        plan.stream.derived[f"{FORMER}{place}"] = partial(_former, FORMER + field, to)


def _is_among(field: str, named: Collection[str]) -> bool:
    return any(field == name or field.startswith(name + SEPARATOR) for name in named)


def _left_out(batch: pa.RecordBatch, fields: Sequence[str]) -> list[pa.Array]:
    texts = as_text(Data(batch.schema.field(UNCHANGED), batch[UNCHANGED]))
    lists = {text: json.loads(text) for text in texts.drop_null().unique().to_pylist()}
    having = ([text for text in lists if _is_among(field, lists[text])] for field in fields)
    return [pc.is_in(texts, pa.array(each, pa.string())) for each in having]


def _former(name: str, to: pa.DataType, batch: pa.RecordBatch) -> pa.Array:
    if name not in batch.schema.names:
        return pa.nulls(batch.num_rows, to)
    return fit(Data(batch.schema.field(name), batch[name]), to).column.values


def follow_keys(db: Database, stage: Stage, current: str) -> None:
    """An update that changes its key takes such values from under the old one.

    One by one and in order, as each may move on what the last has moved.
    """
    absence, first = stage.plan.absence, f"{FORMER}0"
    lacks = " OR ".join(f"{word.name} > 0" for word in absence.words)
    moved = f"SELECT {ROW} FROM {stage.sql} WHERE {first} IS NOT NULL AND ({lacks}) ORDER BY 1"
    if not (rows := db.rows(moved)):
        return
    columns = [*stage.matched, *absence.columns, *stage.plan.hidden]
    names = f"{db.names(columns)}, {ROW}"
    # MySQL opens a temporary table only once in a statement.
    one, found = (db.create_stage(columns, ()) for _ in range(2))
    pairs = enumerate(db.quote(key.name) for key in stage.matched)
    was = " AND ".join(f"t.{name} = s.{FORMER}{place}" for place, name in pairs)
    for (row,) in rows:
        db.later(f"DELETE FROM {one}")
        db.later(f"INSERT INTO {one} ({names}) SELECT {names} FROM {stage.sql} WHERE {ROW} = {row}")
        for column in absence.columns:
            name, has = db.quote(column.name), f"NOT {absence.condition(column, 't.')}"
            take = f"INSERT INTO {found} ({name}, {ROW}) SELECT t.{name}, 0 FROM {one} AS s JOIN"
            earlier = f"{stage.sql} AS t ON {was} WHERE t.{ROW} < {row} AND {has}"
            db.later(f"DELETE FROM {found}")
            if db.execute(f"{take} {earlier} ORDER BY t.{ROW} DESC LIMIT 1") or db.execute(
                f"{take} {stage.table.own} AS t ON {was} WHERE {current}"
            ):
                _fill(db, stage, column, found, f"t.{ROW} = {row}")
    for each in (one, found):
        db.later(f"{db.drop_stage} {each}")


def take_from_table(db: Database, stage: Stage, current: str) -> None:
    """A new version needs every value."""
    for column in stage.plan.absence.columns:
        names = db.names([*stage.matched, column])
        rows = f"(SELECT {names} FROM {stage.table.own} AS t WHERE {current})"
        _fill(db, stage, column, rows, stage.on)


def _fill(db: Database, stage: Stage, column: Column, rows: str, on: str) -> None:
    absence = stage.plan.absence
    word, bit = absence.bit(column)
    merge = Merge(Table(stage.sql, ()), rows, (), (), [column])
    merge = merge._replace(also={word.name: f"t.{word.name} - {bit}"})
    db.execute(db.update_from(merge, f"{on} AND {absence.condition(column, 't.')}"))
