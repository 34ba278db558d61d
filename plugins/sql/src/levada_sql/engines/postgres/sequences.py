"""Moves a sequence past the explicit ids of a load, and never back."""

from levada_sql.database import Column, Database, Table, bind

_MOST_DRAWN = 10**7


def advance(db: Database, table: Table, column: Column) -> bool:
    assert column.numbering
    sequence, values, rights, source = column.numbering
    rows, name = source or (table.sql, db.quote(column.name))
    low, high = sorted((values.start, values[-1]))
    furthest, reaches = ("max", ">=") if values.step > 0 else ("min", "<=")
    last = f"SELECT {furthest}({name})::int8 FROM {rows} WHERE {name} BETWEEN {low} AND {high}"
    if rights == "set":
        db.later(
            "SELECT setval(",
            bind(sequence),
            f", id) FROM ({last}) AS used(id), {sequence} WHERE id {reaches} last_value",
        )
    if rights == "read":
        coming = f"last_value::numeric + is_called::int * {values.step}"
        return not db.rows(f"SELECT 1 FROM {sequence} WHERE ({last}) {reaches} {coming}")
    if rights != "use":
        return bool(rights)
    ((used, drawn),) = db.rows(f"SELECT ({last}), nextval(", bind(sequence), ")")
    gap = 0 if used is None else -((drawn - used) // values.step)
    if gap <= _MOST_DRAWN:
        db.later("SELECT count(nextval(", bind(sequence), f")) FROM generate_series(1, {gap})")
    return bool(gap <= _MOST_DRAWN)
