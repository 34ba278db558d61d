"""Declared formats, bytes and nested JSON come out as Python makes them of each value."""

import base64
import json
import random
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone
from decimal import ROUND_HALF_UP, Context, Decimal
from zoneinfo import ZoneInfo

import duckdb
import pyarrow as pa
import pytest

from levada.shape import FieldType
from levada_duckdb import types, values
from levada_sql import database
from levada_sql.engines.postgres.copy import array_literals
from levada_toolkit import binary
from levada_toolkit.columns import Column, adjustments, time_formats
from levada_toolkit.fit import declare, fit
from levada_toolkit.json import items_of, member_named, members_of, valid_json


def cells(make, count=300, damage=0.15):
    """Seeded texts, of which some have a character more, less or changed."""
    rng = random.Random(count)

    def one():
        text = make(rng)
        at, new = rng.randrange(len(text) + 1), rng.choice(["", *'069 -.,"]'])
        return text[:at] + new + text[at + rng.randrange(2) :] if rng.random() < damage else text

    return [None, *(one() for _ in range(count))]


def sliced(texts):
    return pa.array(["00", *texts, "00"], pa.string())[1:-1]


def for_each(convert, texts):
    def or_none(text):
        with suppress(ValueError, ArithmeticError):
            return None if text is None else convert(text)

    return list(map(or_none, texts))


def moment(rng):
    """Often near a change of the clocks."""
    year, month = rng.choice([1880, 1969, 2020, 2020, 2040]), rng.choice([2, 3, 10])
    clock = rng.choice([0, 1, 2, 12, 23]), rng.randrange(60), rng.randrange(60)
    start = datetime(year, month, 23, *clock, rng.choice([0, 500_000, 123_456]))
    return start + timedelta(rng.randrange(8))


def number(rng):
    whole = rng.choice(["0", "99", str(rng.randrange(10 ** rng.randint(1, 19)))])
    fraction = rng.choice(["", ".000", ".5", ".995", f".{rng.randrange(10 ** rng.randrange(23))}"])
    return rng.choice(["", "-"]) + whole + fraction + rng.choice(["", "", "", "e2", "e-07"])


@pytest.mark.parametrize(
    "pattern",
    [
        "%d/%m/%Y %H:%M:%S",
        "%m/%d/%y %I:%M %p",
        "%Y%m%d%H%M%S",
        "%a, %d %b %Y %H:%M:%S %z",
        "%Y-%m-%dT%H:%M:%S.%f%z",
        "%H:%M",
        "%j %H%%%M",
    ],
)
def test_patterns_are_read_as_by_strptime(pattern):
    def spelt(rng):
        zone = timezone(timedelta(minutes=rng.choice([0, -210])))
        text = moment(rng).replace(tzinfo=zone).strftime(pattern)
        return rng.choice([text, text.lower(), text.replace("/0", "/").replace("+0000", "Z")])

    texts = cells(spelt)
    expected = for_each(lambda text: datetime.strptime(text, pattern).isoformat(), texts)
    assert time_formats.parsed(sliced(texts), pattern).to_pylist() == expected


@pytest.mark.parametrize(("name", "places"), [("unix", 6), ("unix_ms", 3), ("unix_us", 0)])
def test_counts_since_1970(name, places):
    def instant(text):
        if (micros := Decimal(text).scaleb(places)) == int(micros):
            return (datetime.fromtimestamp(0, UTC) + timedelta(0, 0, int(micros))).isoformat()
        return None

    texts = cells(number)
    found = adjustments.by_format(sliced(texts), name, "timestamp")
    assert found.to_pylist() == for_each(instant, texts)


@pytest.mark.parametrize("zone", ["Europe/Lisbon", "Asia/Beirut", "America/Nuuk"])
def test_local_times_get_their_zone_unless_a_change_of_clocks_is_in_the_way(zone):
    def instant(text):
        local = datetime.fromisoformat(text).replace(tzinfo=ZoneInfo(zone))
        return (
            local.astimezone(UTC)
            if local.utcoffset() == local.replace(fold=1).utcoffset()
            else None
        )

    texts = cells(lambda rng: moment(rng).isoformat()[: rng.choice([10, 16, 26, 26])], 1000, 0)
    found = adjustments.zoned(sliced(texts), ZoneInfo(zone)).to_pylist()
    assert found.count(None) > 1
    assert for_each(datetime.fromisoformat, found) == for_each(instant, texts)


def test_an_impossible_offset_is_a_misfit():
    texts = sliced([f"2020-01-01T00:00{end}" for end in ("+01:00", "+24:00", ":00-01:60", "Z")])
    declared = declare(Column(pa.field("c", pa.string()), texts), FieldType(type="timestamp"))
    assert list(declared.misfits) == [1, 2]


@pytest.mark.parametrize("places", [0, 2, 20, 25])
def test_halves_are_rounded_away_from_zero(places):
    def rounded(text):
        return f"{Decimal(text).quantize(Decimal(10) ** -places, ROUND_HALF_UP, Context(99)):f}"

    texts = cells(number, damage=0)
    assert adjustments.rounded(sliced(texts), places).to_pylist() == for_each(rounded, texts)


def test_a_number_fits_a_float_that_prints_as_it():
    def held(text):
        digits = len(Decimal(text).normalize(Context(99)).as_tuple().digits)
        near = f"{float(text):.{min(digits, 17) - 1}e}"
        return float(text) if Decimal(text) in (Decimal(near), Decimal(float(text))) else None

    texts = cells(number, 1000, 0)
    fitted = fit(Column(pa.field("c", pa.string()), sliced(texts)), pa.float64())
    assert fitted.column.values.to_pylist() == for_each(held, texts)


@pytest.mark.parametrize("damage", [0, 0.2])
def test_bytes_as_base64_and_hexadecimal(damage):
    texts = cells(
        lambda rng: base64.b64encode(rng.randbytes(rng.randrange(9))).decode(), 99, damage
    )
    expected = for_each(lambda text: base64.b64decode(text, validate=True), texts)
    found = binary.from_base64(sliced(texts))
    assert found.to_pylist() == expected
    for rows in (slice(None), slice(5, 50), slice(0, 0), slice(0, 1)):
        assert binary.to_hex(found[rows]).to_pylist() == for_each(bytes.hex, expected[rows])
        assert binary.from_hex(binary.to_hex(found)[rows]).to_pylist() == expected[rows]


def document(rng, depth=0):
    size, kind = rng.randrange(4), rng.randrange(2 + 3 * depth)
    if kind > 1:
        return rng.choice([None, True, -5, 1.5, "", "a", "b,c", 'é"\\', "null", "{[", "\n"])
    items = [document(rng, depth + 1) for _ in range(size)]
    return dict(zip(["a", 'b"', "é"], items, strict=False)) if kind else items


def tight(value):
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def literal(item):
    if isinstance(item, list):
        return "{" + ",".join(map(literal, item)) + "}"
    text = item if isinstance(item, str) else tight(item)
    return "NULL" if item is None else '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'


@pytest.mark.parametrize(
    "texts",
    [
        cells(
            lambda rng: tight(rng.sample([1, -2.5, None, "a b", "", False], rng.randrange(4))),
            50,
            0,
        ),
        cells(lambda rng: json.dumps(document(rng), ensure_ascii=False, indent=1), 200, 0),
        [*cells(lambda rng: tight(document(rng)), 200), ' "{1,2}"', "", "[1],[2]", "[3", "4]"],
        ["[1],[2]", "[3", "4]"],
        [None],
        [],
    ],
)
def test_json_is_taken_apart(texts):
    def of_type(kind):
        return [each if isinstance(each, kind) else None for each in for_each(json.loads, texts)]

    given, lists, objects = sliced(texts), of_type(list), of_type(dict)
    assert for_each(json.loads, valid_json(given).to_pylist()) == for_each(json.loads, texts)
    assert for_each(lambda row: [*map(json.loads, row)], items_of(given).to_pylist()) == lists
    found = members_of(given)
    assert for_each(lambda row: {k: json.loads(v) for k, v in row}, found.to_pylist()) == objects
    firsts = for_each(json.loads, member_named(found, "a").to_pylist())
    assert firsts == for_each(lambda row: row.get("a"), objects)
    rows = zip(for_each(literal, lists), of_type(str), texts, strict=True)
    assert array_literals(given, database.Column("a", "text[]", "array")).to_pylist() == [
        a or b or c for a, b, c in rows
    ]


def test_an_object_with_two_values_for_a_key_has_no_members():
    found = members_of(sliced(['{"a":1,"a":2}', '{"a":1,"a":1}', '{"a":{"b":1,"b":2}}']))
    assert found.to_pylist() == [None, [("a", "1")], [("a", '{"b":1,"b":2}')]]


def test_iso_durations_reach_duckdb_exactly():
    rng, texts, expected = random.Random(1), [], []
    for _ in range(200):
        counts = [rng.choice([0, 0, 1, -3, 99]) for _ in range(6)]
        seconds = Decimal(rng.choice(["0", "-0.5", "7", "59.000001", "-86400.1234560"]))
        parts = [
            f"{n}{unit}" * bool(n) for n, unit in zip([*counts, seconds], "YMWDHMS", strict=True)
        ]
        texts.append("P{}{}{}{}T{}{}{}".format(*parts))
        years, months, weeks, days, hours, minutes = counts
        nanoseconds = int(((hours * 60 + minutes) * 60 + seconds) * 10**9)
        expected.append((12 * years + months, 7 * weeks + days, nanoseconds))
    encoded = values.encoded(types.column_of("c", "INTERVAL"), sliced(texts))
    with duckdb.connect() as connection:
        connection.register("given", pa.table({"c": encoded}))
        found = connection.sql("SELECT c::INTERVAL AS c FROM given").to_arrow_table()["c"]
    assert list(map(tuple, found.to_pylist())) == expected
