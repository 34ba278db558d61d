"""Values on their way in. DuckDB's casts round, cut and guess, so only exact ones reach them."""

import json
import re
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from levada_duckdb.opening import ArrowStream, scratch
from levada_sql.database import Column, escaped, places_of, text_of
from levada_toolkit.dates import ticks_of
from levada_toolkit.strings import concatenated, content, rewritten, where

# The spellings that DuckDB reads without changing what they say, if it reads them at all.
_INTEGER = r"(0|-?[1-9]\d*)(\.0+)?"
_CLOCK = r"\d+:\d\d(:\d\d(\.\d{1,6})?)?"
_PATTERNS = {
    "hugeint": _INTEGER,
    "uhugeint": _INTEGER,
    "bignum": _INTEGER,
    "bit": "[01]+",
    "interval": rf"(-?\d+ ?[a-zA-Z]+ ?)+|(-?\d+ ?[a-zA-Z]+ )*-?{_CLOCK}",
    "time with time zone": rf"{_CLOCK}(Z|[-+]\d\d(:\d\d){{0,2}})",
    '"null"': r"[^\s\S]",
}
_ISO_DURATION = r"^P(nY)?(nM)?(nW)?(nD)?(T(nH)?(nM)?(n(\.\d{1,6}0*)?S)?)?$".replace("n", r"-?\d+")
_DATE_UNITS = {"Y": " years ", "M": " months ", "W": " weeks ", "D": " days ", "P": "0 days "}
_CLOCK_UNITS = {"H": " hours ", "M": " minutes ", "S": "000000 microseconds"}
# In microseconds. DuckDB keeps the two ends of each type's range for the infinities.
_EARLIEST, _LATEST = -9_223_372_022_400_000_000, 2**63 - 2
_EARLIEST_NANOSECOND = -9_223_286_400_000_000_000
TEMPORAL = ("date", "time", "timestamp")
UNION_TAG = "_levada_tag"


def encoded(column: Column, values: pa.Array) -> pa.Array:
    """Values that have passed `limits`, in an Arrow type from which DuckDB's cast is exact."""
    if values.type == column.arrow:
        return values
    if values.type != pa.string():
        is_number = pa.types.is_decimal128(values.type) or pa.types.is_integer(values.type)
        if column.kind == "decimal" and is_number and getattr(values.type, "scale", 0) >= 0:
            return values
        if column.kind in (*TEMPORAL, "binary", "integer") and column.arrow:
            return values.cast(column.arrow)
        values = text_of(values)
    if column.base == "interval":
        return _intervals(values)
    return (
        pa.ExtensionArray.from_storage(pa.json_(), values) if column.base == "variant" else values
    )


def _intervals(texts: pa.Array) -> pa.Array:
    """DuckDB does not read ISO 8601, which is how other sources give a duration."""

    def in_words(iso: pa.Array) -> pa.Array:
        halves = pc.split_pattern(concatenated(iso, "T"), "T")
        date, clock = (pc.list_element(halves, place) for place in (0, 1))
        clock = rewritten(escaped(clock, _CLOCK_UNITS), r"\.(\d{6})0*", r"\1")
        return concatenated(escaped(date, _DATE_UNITS), clock)

    is_iso = pc.and_(pc.match_substring_regex(texts, _ISO_DURATION), pc.not_equal(texts, "P"))
    return where(is_iso, texts, in_words)


def limits(column: Column, values: pa.Array) -> Iterator[tuple[pa.Array, str]]:
    """For a column that is not nested."""
    expected = f"a value that {column.declared[:80]} holds unchanged"
    if column.kind in ("date", "timestamp") and values.type != pa.string():
        yield from _out_of_range(values, expected)
    if column.base == "json" and not re.search(rb"\\u[dD]", content(values)):
        return  # Of valid JSON, DuckDB refuses only half of a surrogate pair.
    if column.arrow is None or (column.kind in TEMPORAL and values.type == pa.string()):
        texts = values if values.type == pa.string() else text_of(values)
        yield refused_texts(column, texts), expected


def _out_of_range(values: pa.Array, expected: str) -> Iterator[tuple[pa.Array, str]]:
    places = places_of(values.type)
    if pa.types.is_date32(values.type):
        low, high = 2 - 2**31, 2**31 - 2
    elif places == 9:
        low, high = _EARLIEST_NANOSECOND, _LATEST
    else:
        micros = 1000 if pa.types.is_date64(values.type) else 10 ** (6 - places)
        low, high = _EARLIEST // micros, _LATEST // micros
    ticks = ticks_of(values)
    least, most = (bound.as_py() or 0 for bound in pc.min_max(ticks).values())
    if least < low or most > high:
        yield pc.or_(pc.less(ticks, low), pc.greater(ticks, high)), expected


def refused_texts(column: Column, texts: pa.Array) -> pa.Array:
    """Which of these DuckDB cannot read as the column's type, or would change."""
    if column.base == "interval":
        texts = _intervals(texts)
    given = "text::JSON" if column.base == "variant" else "text"
    back = "JSON" if column.base == "variant" else "VARCHAR"
    with scratch() as connection:
        connection.register("given", ArrowStream(pa.table({"text": texts})))
        query = f"SELECT try({given}::{column.declared}::{back}::VARCHAR) FROM given"
        table: pa.Table = connection.sql(query).to_arrow_table()
        connection.unregister("given")
    returned = table.column(0).combine_chunks()
    if meaning := {"variant": _json_meaning, "geometry": _numbers_and_words}.get(column.base):
        pairs = zip(texts.to_pylist(), returned.fill_null("null").to_pylist(), strict=True)
        return pa.array(
            [a not in (None, b) and meaning(a) != meaning(b) for a, b in pairs], pa.bool_()
        )
    wrong = returned.is_null()
    if pattern := _PATTERNS.get(column.base) or _temporal_pattern(column):
        wrong = pc.or_kleene(wrong, pc.invert(pc.match_substring_regex(texts, f"^({pattern})$")))
    return pc.and_kleene(texts.is_valid(), wrong)


def _temporal_pattern(column: Column) -> str | None:
    """What the reader gives for a column with a value that Arrow cannot hold."""
    if column.kind not in TEMPORAL:
        return None
    day, places = r"-?\d{4,}-\d\d-\d\d", places_of(column.arrow)
    clock = r"\d\d:\d\d:\d\d" + (rf"(\.\d{{1,{places}}})?" if places else "")
    moment = f"{day}T{clock}{'Z' if getattr(column.arrow, 'tz', None) else ''}"
    return {"time": clock, "date": f"{day}|-?infinity"}.get(column.kind, f"{moment}|-?infinity")


def _json_meaning(text: str) -> Any:
    def by_key(pairs: list[tuple[str, Any]]) -> tuple[tuple[str, Any], ...]:
        return tuple(sorted(pairs, key=lambda pair: pair[0]))

    return json.loads(text, parse_float=Decimal, parse_int=Decimal, object_pairs_hook=by_key)


def _numbers_and_words(text: str) -> list[Decimal | str]:
    found = re.findall(r"(-?\d+(?:\.\d+)?(?:e[-+]?\d+)?)|(\S)", text.lower())
    return [Decimal(number) if number else mark for number, mark in found]
