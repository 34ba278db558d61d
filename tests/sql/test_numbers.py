"""Long decimals, which take whole-column paths of their own into PostgreSQL and SQLite."""

import random
from decimal import Context, Decimal

import pyarrow as pa
import pytest

import levada_engine
from levada_sql.engines.sqlite.types import maybe_inexact
from levada_toolkit.columns import Column
from levada_toolkit.fit import fit
from tests.sql.helper import LENIENT, ok, rejected


def test_postgres_takes_decimals_of_every_length_and_scale(pg, monkeypatch):
    monkeypatch.setattr("levada_sql.load.transfer._SMALL_ROWS", 0)  # For the binary format.
    chance, columns = random.Random(1), {"n": pa.array(range(60))}
    for length in range(14, 39):
        for scale in {0, *chance.sample(range(length + 1), 4)}:
            edges = [10**length - 1, 1 - 10**length, 0, -1, min(2**64, 10 ** (length - 1))]
            sizes = (10 ** chance.randint(1, length) for _ in range(54))
            whole = [*edges, *(chance.randrange(1 - size, size) for size in sizes)]
            values = [None, *(Decimal(n).scaleb(-scale, Context(prec=50)) for n in whole)]
            columns[f"d{length}_{scale}"] = pa.array(values, pa.decimal128(38, scale))
    table = pa.table(columns)
    levada_engine.write(table, pg.url, table="t", batch_size=25)
    assert pg.rows() == list(zip(*table.to_pydict().values(), strict=True))


def test_a_number_is_doubtful_just_if_its_float_prints_as_another():
    chance = random.Random(2)
    floats = [chance.uniform(-9, 9) * 10 ** chance.randint(-25, 25) for _ in range(500)]
    numbers = [Decimal(form.format(f)) for f in floats for form in ("{!r}", "{:.17g}", "{:.3g}")]
    texts = [f"{n:f}" for n in numbers] + ["0", "0.000", "100", "1e-400", "1e400", "1.50e3"]
    expected = [None if Decimal(repr(float(t))) == Decimal(t) else t for t in texts]
    assert maybe_inexact(pa.array([*texts, None])).to_pylist() == [*expected, None]


@pytest.mark.parametrize(
    ("last", "stored"),
    [
        ("0.30000000000000004", 0.30000000000000004),
        ("12000000000000000", 1.2e16),
        ("0.10000000000000001", "0.10000000000000001"),
        ("9007199254740993", "9007199254740993.00000000000"),
    ],
)
def test_sqlite_stores_computed_floats_as_numbers_if_all_print_back(lite, last, stored):
    ok(lite.load(f"n,v\n1,51234.56789012345\n2,\n3,{last}\n"))
    first, null, found = (value for _, value in lite.rows())
    assert (float(first), type(first), null, found) == (
        51234.56789012345,
        type(stored),
        None,
        stored,
    )


def test_a_numeric_column_of_sqlite_keeps_long_integers_and_refuses_long_fractions(lite):
    lite.sql("CREATE TABLE t (v NUMERIC)")
    records = "v\n51234.56789012345\n0.10000000000000001\n9007199254740993\n"
    assert list(rejected(ok(lite.load(records, LENIENT)))) == [3]
    assert lite.rows() == [(51234.56789012345,), (9007199254740993,)]


def test_a_real_takes_just_the_doubles_that_are_floats():
    chance = random.Random(3)
    doubles = [chance.uniform(-9, 9) * 10 ** chance.randint(-40, 37) for _ in range(200)]
    floats = pa.array(doubles).cast(pa.float32()).to_pylist()
    for spell in (float, repr, "{:.17g}".format):
        given = pa.array(map(spell, floats + doubles))
        fitted = fit(Column(pa.field("v", given.type), given), pa.float32())
        assert fitted.column.values.to_pylist() == floats + [None] * 200


def test_a_strict_table_of_sqlite_keeps_text_in_any_and_takes_new_columns(lite):
    lite.sql("CREATE TABLE t (id INTEGER PRIMARY KEY, v ANY) STRICT", "INSERT INTO t VALUES (1, 1)")
    ok(lite.load([{"id": 1, "v": "007", "day": "2026-01-01", "none": None}], mode="upsert"))
    assert lite.rows() == [(1, "007", "2026-01-01", None)]


def test_diff_finds_a_real_equal_to_its_double(pg):
    pg.sql("CREATE TABLE t (id integer PRIMARY KEY, v real)")
    ok(pg.load("id,v\n1,0.10000000149011612\n2,0.1\n3,0.5\n"))
    pg.sql("UPDATE t SET v = 0.25 WHERE id = 3")
    found = levada_engine.diff("in.csv", pg.url, ["id"], target_options={"table": "t"})
    assert (found.same, found.changed) == (2, 1)
