"""Has the server spell values just as a CSV file of Levada's has them."""

from levada_sql.database import Column, places_of

_AS_IT_IS = ("integer", "decimal", "date", "text")
# Outside these years, a value is the server's text in any case.
_TIMESTAMP = """CASE WHEN {{0}} < '0001-01-01' OR {{0}} >= '10000-01-01' THEN {{0}}::text
    WHEN {{0}} = {{0}}::{whole} THEN {iso}{zone} ELSE rpad({iso}, {size}, '0'){zone} END"""


def as_in_csv(column: Column) -> str | None:
    """An expression, with a place for the column's name. None if only a client can write it."""
    if column.kind == "timestamp":
        has_zone = bool(column.arrow.tz)
        local = "{0}::timestamp" if has_zone else "{0}"  # The session is in UTC.
        return _TIMESTAMP.format(
            whole="timestamptz(0)" if has_zone else "timestamp(0)",
            iso=f"replace({local}::text, ' ', 'T')",
            size=20 + places_of(column.arrow),
            zone=" || 'Z'" * has_zone,
        )
    if column.kind == "boolean":
        return "{}::text"
    return "{}" if column.kind in _AS_IT_IS and column.base != "money" else None
