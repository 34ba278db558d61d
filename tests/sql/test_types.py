"""Values survive, between like engines and between unlike ones."""

import datetime as dt
import itertools
from decimal import Decimal
from unittest.mock import patch

import pyarrow as pa
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import levada_engine
from tests import servers
from tests.sql.helper import LENIENT, NOT_DUCKDB, copy, ok, rejected, run

UNLIKE = list(itertools.permutations(["sqlite", "postgres", "mysql"], 2))
POSTGRES = {
    "smallint": ["-32768"],
    "bigint": ["9223372036854775807"],
    "numeric": ["1.10", "0.000000000000000000000000000000000000000001", "1e50"],
    "numeric(10,2)": ["-1.25", "NaN"],
    "numeric(60,20)": ["1234567890123456789012345678901234567890.12345678901234567891"],
    "numeric(3,-2)": ["12300"],
    "money": ["1.50"],
    "real": ["0.1", "NaN", "3.4028235e38"],
    "double precision": ["0.30000000000000004", "-Infinity", "-0"],
    "boolean": ["t"],
    "character(3)": ["a"],
    "character varying(5)": ["", "\\N\t\n"],
    '"char"': ["x"],
    "bytea": ["\\x00ff", ""],
    "date": ["2026-01-01", "infinity", "0044-03-15 BC"],
    "time(3) without time zone": ["10:00:00.123", "24:00"],
    "time with time zone": ["10:00+05:30"],
    "timestamp without time zone": ["0001-01-01 00:00:00.000001"],
    "timestamp(0) with time zone": ["2026-01-01 10:00+02"],
    "timestamp with time zone": ["2026-01-01 10:00:00.123456+02", "-infinity"],
    "interval": ["1 year -2 days 3.000001 seconds"],
    "uuid": ["a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"],
    "json": ['{"b": 1,  "b": 1.10}', "null", '"text"'],
    "jsonb": ['{"a": [12345678901234567890.10]}', "null"],
    "xml": ["<a>b</a>"],
    "inet": ["10.0.0.1", "10.0.0.1/8"],
    "cidr": ["10.0.0.0/8"],
    "macaddr": ["08:00:2b:01:02:03"],
    "bit(3)": ["010"],
    "bit varying(5)": ["01"],
    "point": ["(1.5,2)"],
    "box[]": ["{(1,1),(0,0);(2,2),(1,1)}"],
    "tsvector": ["a:1 b:2"],
    "int4range": ["[1,5)", "empty"],
    "tstzmultirange": ['{["2026-01-01 00:00+00",)}'],
    "oid": ["4294967295"],
    "pg_lsn": ["16/B374D848"],
    "integer[]": ["{{1,NULL},{3,4}}", "{}"],
    "bigint[]": ["[0:1]={1,2}", "{3}"],
    "text[]": ['{"a,b","NULL",NULL,"\\"\\\\",""}'],
    "numeric[]": ["{1.10,NaN}"],
    "double precision[]": ["{1e-300,Infinity}"],
    "boolean[]": ["{t,f}"],
    "bytea[]": ['{"\\\\x00ff"}'],
    "timestamp with time zone[]": ['{"2026-01-01 10:00+02",infinity}'],
    "jsonb[]": ['{"[1]","null",NULL}'],
}
MYSQL = {
    "tinyint(1)": ["5"],
    "bigint(20) unsigned": ["18446744073709551615"],
    "int(5) unsigned zerofill": ["42"],
    "decimal(65,30)": ["'12345678901234567890123456789012345.123456789012345678901234567891'"],
    "decimal(10,2)": ["-1.25"],
    "float": ["16777215", "0.1", "3.4028234e38"],
    "double": ["0.30000000000000004e0"],
    "double(6,2)": ["1.25"],
    "bit(9)": ["b'100000001'"],
    "year(4)": ["2026", "0"],
    "date": ["'2026-01-01'", "'0000-00-00'", "'2026-02-00'"],
    "datetime": ["'1000-01-01 00:00:00'"],
    "datetime(6)": ["'2026-01-01 10:00:00.123456'", "'0000-00-00'"],
    "timestamp(3)": ["'2026-01-01 10:00:00.123'", "0"],
    "time(6)": ["'10:00:00.5'", "'-838:59:59'", "'24:00:00'"],
    "time": ["'23:59:59'"],
    "char(3)": ["'a'"],
    "varchar(9)": ["''", "'\\\\N\\t\\n\\0😀'", "'NULL'"],
    "longtext": ["'long'"],
    "binary(3)": ["x'00ff'"],
    "blob": ["x'fffe005c'", "''"],
    "enum('a','it''s')": ["'it''s'"],
    "set('a','b')": ["'a,b'", "''"],
    "json": ["'{\"a\": 12345678901234567890.10}'", "'null'"],
    "uuid": ["'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11'"],
    "inet6": ["'::1'"],
    "point": ["Point(1, 2)"],
}
if servers.is_real_mysql():
    del MYSQL["uuid"], MYSQL["inet6"]
SQLITE = {
    "": ["1", "'1'", "1.0", "x'00'", "9007199254740993", "0.1234567890123456"],
    "INTEGER": ["1", "'N/A'", "1.5"],
    "REAL": ["0.30000000000000004", "1e300", "9e999"],
    "TEXT": ["'007'", "''", "'a' || char(0) || 'b'"],
    "VARCHAR(2)": ["'too long'"],
    "BLOB": ["x'00ff'", "x''"],
    "DECIMAL(10,2)": ["1.125", "2", "1e-7"],
    "BOOLEAN": ["1", "0"],
    "BOOL": ["1", "5"],
    "DATE": ["'2026-01-01'", "1767225600"],
    "DATETIME": ["'2026-01-01 10:00:00'", "'2026-01-01T10:00:00.50'"],
    "JSON": ["'{\"a\":  1.10}'", "5"],
    "JSONB": ["'not json'"],
}


def _fill(db, types, spell=str, suffix=""):
    columns = ", ".join(f"c{n} {declared}{suffix}" for n, declared in enumerate(types))
    rows = itertools.zip_longest(
        *([*map(spell, v), "NULL"] for v in types.values()), fillvalue="NULL"
    )
    values = ", ".join(f"({n}, {', '.join(row)})" for n, row in enumerate(rows))
    db.sql(
        f"CREATE TABLE t (id integer NOT NULL PRIMARY KEY, {columns})",
        f"INSERT INTO t VALUES {values}",
    )


def _contents(db):
    if db.engine == "postgres":
        types = "format_type(atttypid, atttypmod), attnotnull FROM pg_attribute WHERE attnum > 0"
        shape = db.sql(f"SELECT {types} AND attrelid = 't'::regclass ORDER BY attnum")
        return shape, db.rows(columns=", ".join(f"{name}::text" for name in db.columns()))
    if db.engine == "mysql":
        return db.sql("DESCRIBE t"), db.rows(), db.rows(columns="id, c5 + 0e0")
    return db.sql("PRAGMA table_info(t)"), repr(db.rows())


def _filled(db):
    if db.engine == "postgres":
        _fill(db, POSTGRES, "'{}'".format)
    else:
        _fill(db, *((MYSQL, str, " NULL") if db.engine == "mysql" else (SQLITE,)))
    return db


@pytest.mark.parametrize("fetch_size", [None, 1])
@pytest.mark.parametrize("db", NOT_DUCKDB, indirect=True)
def test_every_type_survives_between_like_engines(db, new_database, fetch_size):

    target = new_database(_filled(db).engine)
    for mode in (None, "upsert"):  # Into a new table, and then into the existing one.
        ok(run(db.reader(fetch_size=fetch_size), target.writer(mode=mode)))
        assert _contents(target) == _contents(db)


@pytest.mark.parametrize("ends", UNLIKE, ids="-".join)
def test_values_survive_between_unlike_engines(ends, new_database):
    origin, target = map(new_database, ends)
    types = {
        "sqlite": [
            "INTEGER",
            "DECIMAL(10,2)",
            "REAL",
            "TEXT",
            "BLOB",
            "DATE",
            "TIMESTAMPTZ",
            "JSON",
        ],
        "postgres": [
            "bigint",
            "numeric(10,2)",
            "float8",
            "text",
            "bytea",
            "date",
            "timestamptz",
            "json",
        ],
        "mysql": [
            "bigint",
            "decimal(10,2)",
            "double",
            "text",
            "blob",
            "date",
            "timestamp(6) NULL",
            "json",
        ],
    }[origin.engine]
    binary = "'\\x00ff'" if origin.engine == "postgres" else "x'00ff'"
    moment = "'2026-01-01 10:00:00.123456" + ("'" if origin.engine == "mysql" else "+00:00'")
    values = [
        str(2**63 - 1),
        "-1.25",
        "0.30000000000000004",
        "''",
        binary,
        "'2026-01-31'",
        moment,
        "'[1.10]'",
    ]
    _fill(origin, {declared: [value] for declared, value in zip(types, values, strict=True)})
    for mode in (None, "replace"):
        copy(origin, target, mode=mode)
    filled, empty = sorted(target.read(), key=lambda record: record["id"])
    assert Decimal(filled.pop("c1")) == Decimal("-1.25")
    assert list(filled.values()) == [
        0,
        2**63 - 1,
        "0.30000000000000004",
        "",
        "AP8=",
        "2026-01-31",
        "2026-01-01T10:00:00.123456Z",
        ["1.1"]
        if origin.engine == "mysql" and servers.is_real_mysql()
        else target.as_read("[1.10]"),
    ]
    assert set(empty.values()) == {1, None}
    with pytest.raises(Exception, match=r"(?i)unique|duplicate"):
        target.sql("INSERT INTO t (id) VALUES (0)")


@pytest.mark.parametrize("ends", UNLIKE, ids="-".join)
def test_odd_types_reach_unlike_engines(ends, new_database):
    refused = {  # The id of the one row that the target cannot hold, and a word of the reason.
        ("sqlite", "postgres"): (2, "NUL"),
        ("sqlite", "mysql"): (2, "finite"),
        ("postgres", "mysql"): (1, "finite"),
        ("mysql", "postgres"): (1, "NUL"),
    }
    lost, word = refused.get(ends, (None, None))
    origin, target = map(new_database, ends)
    report = ok(run(_filled(origin).reader(), target.writer(), job=LENIENT))
    assert [word in why for why in rejected(report).values()] == ([True] if word else [])
    assert target.rows(columns="id") == [row for row in origin.rows(columns="id") if row != (lost,)]
    found = target.read()[0]
    if origin.engine == "mysql":
        assert [found["c0"], Decimal(found["c1"]), found["c8"]] == [5, 2**64 - 1, 257]
        dates = enumerate(["2026-01-01", "0000-00-00", "2026-02-00", None])
        assert [record["c10"] for record in target.read()] == [d for n, d in dates if n != lost]
    elif origin.engine == "postgres":
        assert (found["c21"], found["c37"]) == (
            POSTGRES["uuid"][0],
            target.as_read("[[1,null],[3,4]]"),
        )
        assert found["c4"] == POSTGRES["numeric(60,20)"][0]
    else:
        assert [record["c0"] for record in target.read()][-3:-1] == [
            "9007199254740993",
            "0.1234567890123456",
        ]


def test_enums_and_json_arrays_in_postgres(pg, new_database):
    pg.sql(
        "CREATE TYPE mood AS ENUM ('ok', 'sad')", "CREATE TABLE t (m mood, ms mood[], tags text[])"
    )
    ok(pg.load([{"m": "ok", "ms": ["sad"], "tags": ['a"b', None]}]))
    assert pg.read() == [{"m": "ok", "ms": ["sad"], "tags": ['a"b', None]}]
    copy(pg, without_the_type := new_database("postgres"))
    assert without_the_type.read() == pg.read()


def test_a_native_type_from_a_file_is_not_taken_as_sql(db):
    from levada_toolkit.columns import marked

    engine = {"postgres": "postgresql"}.get(db.engine, db.engine)
    field = marked(pa.field("a", pa.string()), native=f"{engine}:text, b text")
    levada_engine.write(pa.table([["x"]], pa.schema([field])), db.url, table="t")
    assert db.columns() == ["a"]


def _nullable(values):
    return st.lists(st.none() | values, min_size=6, max_size=6)


@settings(max_examples=12, suppress_health_check=list(HealthCheck))
@given(
    scale=st.integers(0, 9),
    digits=_nullable(st.integers(-(10**6), 10**6) | st.integers(-(10**15) + 1, 10**15 - 1)),
    texts=_nullable(
        st.text(
            st.characters(min_codepoint=1, exclude_categories=["Cs"])
            | st.sampled_from("\\\t\n\r'N")
        )
    ),
    floats=_nullable(st.floats(allow_nan=False, allow_infinity=False)),
    blobs=_nullable(st.binary()),
    moments=_nullable(st.datetimes(dt.datetime(1000, 1, 1))),
)
def test_any_values_come_back(db, scale, digits, texts, floats, blobs, moments):
    decimals = [None if n is None else Decimal(n).scaleb(-scale) for n in digits]
    columns = [decimals, texts, floats, blobs, moments]
    types = [pa.decimal128(15, scale), pa.string(), pa.float64(), pa.binary(), pa.timestamp("us")]
    data = pa.table([list(range(6)), *map(pa.array, columns, types)], names=list("nabcde"))
    db.sql("DROP TABLE IF EXISTS t")
    with patch("levada_sql.load.transfer._SMALL_ROWS", 6 * (scale % 2)):  # Or else in bulk.
        levada_engine.write(data, db.url, table="t")
    found = levada_engine.read(db.url, table="t").read_all().to_pydict()
    assert list(found.values())[1:] == columns


def test_a_mysql_boolean_judges_each_value(my):
    my.sql("CREATE TABLE t (n int, b boolean)")
    report = my.load("n,b\n1,TRUE\n2,5\n3,false\n4,maybe\n", job={"errors": {"max_rejects": 1}})
    assert (ok(report).rejected, my.rows()) == (1, [(1, 1), (2, 5), (3, 0)])


@pytest.mark.parametrize(("zone", "rows"), [("+02:00", []), ("+00:00", [("2026-03-01 10:00:00",)])])
def test_a_zoneless_time_fits_a_mysql_timestamp_only_in_utc(my, zone, rows):
    my.sql("CREATE TABLE t (at timestamp NULL)", f"SET GLOBAL time_zone = '{zone}'")
    my.load("at\n2026-03-01 10:00:00\n")
    my.sql("SET GLOBAL time_zone = DEFAULT")
    assert my.rows(columns="CAST(at AS char)") == rows


def test_a_short_float_prints_the_same_in_sqlite(pg, lite):
    ok(run(pg.reader(query="SELECT 0.1::real AS r"), lite.writer()))
    assert lite.rows() == [(0.1,)]


@pytest.mark.parametrize("number", ["0.10000000000000001", "50889887174996306952192"])
def test_a_floats_long_spelling_is_kept_in_sqlite(lite, number):
    ok(lite.load(f"a\n{number}\n0.5\n"))
    assert [Decimal(text) for (text,) in lite.sql("SELECT a FROM t")] == [Decimal(number), 0.5]


def test_an_instant_before_year_one_is_a_reject_in_mysql(my):
    assert my.load([{"at": "0001-01-01T00:00:00+05:30"}]).rejected == 1
