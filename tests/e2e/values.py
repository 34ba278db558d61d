"""Awkward tables, and what it means for a value to come back equal."""

import json
import math
import re
from base64 import b64encode
from datetime import UTC, date, datetime, time
from decimal import Decimal, InvalidOperation

import pyarrow as pa
from hypothesis import strategies as st

NAMES = ["a", "Größe", "名", "select", "a b", "a.b", 'q"q', "q`'q", "50%", "%s", ":x", "?", "a\\b"]
NAMES += ["=1+1", "a,b", "a;b", "1", "$", "{x}", "x" * 60, "l\nf", "_x0041_"]
TEXTS = ["", " ", " a ", "007", "+55", "1E5", "NA", "null", "NULL", "\\N", "\\.", "=1+1", "'a", '"']
TEXTS += ["a,b", "a\r\nb", "\r", "\t", "\0", "\x1b", "\ufeff", "\uffff", "😀", "_x000D_", "#N/A"]
TEXTS += ["{", "[1]", "\\", "nan", "2026-02-30", "é" * 300, "<&>", "\u2028"]
NUMBERS = ["1e400", "1e-400", "1E+2", "0.10", "-0.0", "1e22", "0." + "1" * 40, "9" * 70]
EDGES = [sign * 2**bits + step for sign in (1, -1) for bits in (31, 53, 63, 64) for step in (-1, 0)]

texts = st.sampled_from(TEXTS) | st.text(st.characters(codec="utf-8"), max_size=5)
integers = st.integers(-9, 9) | st.sampled_from(EDGES) | st.integers()
decimals = st.decimals(-(10**9), 10**9, places=3) | st.sampled_from(NUMBERS).map(Decimal)
far = st.sampled_from([datetime.min, datetime.max, datetime(1900, 2, 28), datetime(1582, 10, 10)])
moments = st.datetimes() | st.datetimes(datetime(1969, 1, 1), datetime(2040, 1, 1)) | far
instants = moments.map(lambda moment: moment.replace(tzinfo=UTC))
inland = st.datetimes(datetime(2, 1, 1), datetime(9998, 1, 1))  # Within 1 to 9999 in any zone.
offsets = st.sampled_from(["Z", "+05:30", "-11:00"])
spelt_times = [
    st.dates().map(date.isoformat),
    moments.map(datetime.isoformat),
    st.builds(str.__add__, inland.map(datetime.isoformat), offsets),
]
scalars = [texts, integers, decimals, st.booleans(), *spelt_times]
arrays = st.lists(
    st.recursive(st.one_of(st.none(), *scalars), lambda v: st.dictionaries(texts, v, max_size=2)),
    max_size=2,
)
ARROW = {
    pa.string(): texts,
    pa.large_string(): texts,
    pa.int8(): st.integers(-128, 127),
    pa.int64(): st.integers(-(2**63), 2**63 - 1),
    pa.uint64(): st.integers(0, 2**64 - 1),
    pa.float64(): st.floats(),
    pa.decimal128(12, 3): st.decimals(-(10**8), 10**8, places=3),
    pa.decimal128(38, 0): st.integers(1 - 10**38, 10**38 - 1).map(Decimal),
    pa.decimal256(60, 30): st.integers(-(10**59), 10**59).map(lambda n: Decimal(f"{n}e-30")),
    pa.bool_(): st.booleans(),
    pa.date32(): st.dates(),
    pa.time64("us"): st.times(),
    pa.timestamp("us"): moments,
    pa.timestamp("ms"): moments.map(lambda moment: moment.replace(microsecond=0)),
    pa.timestamp("us", "Asia/Tokyo"): instants,
    pa.binary(): st.binary(max_size=4),
    pa.list_(pa.int64()): st.lists(st.none() | st.integers(-9, 9), max_size=2),
}


@st.composite
def tables(draw, kinds):
    """Parts, such as files or pages, of records with an `id`. A column may change its kind.

    Each part is the kind of each of its columns, and its records.
    """
    names = draw(st.lists(st.sampled_from(NAMES), min_size=1, max_size=4, unique=True))
    usual = {name: draw(st.sampled_from(list(kinds))) for name in names}
    parts, count = [], 0
    for _ in range(draw(st.integers(1, 3))):
        changes = st.dictionaries(st.sampled_from(names), st.sampled_from(list(kinds)), max_size=1)
        own = usual | draw(changes)
        cells = st.fixed_dictionaries({n: st.none() | kinds[kind] for n, kind in own.items()})
        records = draw(st.lists(cells, min_size=not parts, max_size=4))
        parts.append((own, [{"id": count + n} | record for n, record in enumerate(records)]))
        count += len(records)
    return parts


json_tables = tables(dict(enumerate([*scalars, arrays, st.one_of(*scalars, arrays)])))
arrow_tables = tables(ARROW)


def decoded(text):
    return json.loads(text, parse_float=Decimal)


def is_equal(found, value):
    """Whether JSON holds the value: as itself or, from a target without its type, as its text."""
    if value is None or found is None:
        return found is value
    if isinstance(value, bool):
        return found in (value, str(value).lower())
    if isinstance(value, list):
        return (decoded(found) if isinstance(found, str) else found) == value
    if isinstance(value, bytes):
        return found == b64encode(value).decode()
    if isinstance(value, int | float | Decimal):
        return _is_number(found, value)
    if isinstance(value, date | time):
        return _is_time(found, value.isoformat())
    return found == value or _is_time(found, value)


def _is_number(found, value):
    try:
        number = Decimal(found)
    except (InvalidOperation, TypeError, ValueError):
        return False
    if isinstance(value, float):
        return number.is_nan() if math.isnan(value) else float(number) == value
    return number == value


def _is_time(found, text):
    def point(spelt):
        return (time if re.match(r"\d\d:", spelt) else datetime).fromisoformat(spelt)

    try:
        return point(found) == point(text)
    except (ValueError, TypeError):
        return False
