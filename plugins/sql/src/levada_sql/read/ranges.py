"""Cuts a table into ranges of a column, so that each row is in exactly one."""

from collections.abc import Sequence

from levada_sql.database import Column, Database, Part, Selection, Statement, bind


def bounds(db: Database, selection: Selection, column: Column, parts: int) -> list[str]:
    """The first value of each range but the first, in rising order, as the server spells it."""
    name = db.quote(column.name)
    if column.kind == "integer":
        low, high = db.rows(*selection.select(f"min({name}), max({name})"))[0]
        steps = range(1, parts) if low != high else ()
        return list(dict.fromkeys(str(low + (high - low + 1) * step // parts) for step in steps))
    shares = ", ".join(str(step / parts) for step in range(1, parts))
    quantiles = f"percentile_disc(ARRAY[{shares}]::float8[]) WITHIN GROUP (ORDER BY {name})"
    return list(dict.fromkeys(db.rows(*selection.select(f"({quantiles})::text[]"))[0][0] or ()))


def condition(db: Database, column: Column, bounds: Sequence[str], part: int) -> Statement:
    name = db.quote(column.name)
    start: list[Part] = [f"{name} >= ", bind(bounds[part - 1])] if part else ["true"]
    if part < len(bounds):
        return [*start, f" AND {name} < ", bind(bounds[part])]
    return [*start, f" OR {name} IS NULL"]
