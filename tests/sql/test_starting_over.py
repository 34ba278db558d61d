"""A table that starts over leaves no trace of its first pass."""

# ruff: noqa: F811

import gzip
from collections import Counter
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from levada.errors import LevadaError
from levada_csv.reader import CsvReader
from levada_csv.writer import CsvWriter
from levada_toolkit.datasets import series
from levada_toolkit.objects.client import Fault
from tests.sql.helper import failure, ok, rejected, run, source
from tests.sql.test_overlap import NOTE, ROWS, seen  # noqa: F401


def cells(usual, *last):
    lines = [f"{row},{NOTE},{usual}" for row in range(ROWS)]
    return source("\n".join(["id,note,value", *lines, *last, ""]))


@pytest.mark.parametrize(
    ("engine", "key"), [("postgres", "serial"), ("mysql", "int AUTO_INCREMENT")]
)
def test_new_rows_are_numbered_from_the_first_number(new_database, engine, key):
    db = new_database(engine)
    db.sql(f"CREATE TABLE t (n {key} PRIMARY KEY, id int, note text, value numeric(9, 2))")
    ok(run(cells("2.5", "0,last,1.25"), db.writer()))
    assert db.rows(columns="n") == [(n + 1,) for n in range(ROWS + 1)]


@pytest.mark.parametrize("engine", ["sqlite", "postgres", "mysql"])
def test_a_table_with_types_of_its_own_is_written_once(new_database, seen, engine):
    db = new_database(engine)
    db.sql(
        "CREATE TABLE t (id int, price numeric(9, 3), code text, day date, o__n numeric(9, 3), "
        "state varchar(9) DEFAULT 'new')"
    )
    if engine == "sqlite":
        db.sql(
            "CREATE TABLE log (id)",
            "CREATE TRIGGER logs AFTER INSERT ON t BEGIN INSERT INTO log VALUES (NEW.id); END",
        )
    usual = [{"id": n, "price": 2, "code": 1, "day": None, "o": {"n": 0.5}} for n in range(ROWS)]
    late = {"id": ROWS, "price": 1.125, "code": "x", "day": "2026-01-02", "o": {"n": 0.25}}
    ok(run(source([*usual, late, {"id": ROWS + 1}]), db.writer()))
    assert (seen["spools"], seen["writes"]) == (engine == "sqlite", 1)
    found = db.rows(columns="id, price, code, day, o__n, state")[ROWS]
    assert [str(v).removesuffix("0") for v in found[1:]] == [
        "1.125",
        "x",
        "2026-01-02",
        "0.25",
        "new",
    ]


def test_a_trigger_fires_once_for_a_row(my):
    my.sql(
        "CREATE TABLE t (id int, note text, value numeric(9, 2))",
        "CREATE TABLE log (id int) ENGINE = MyISAM",
        "CREATE TRIGGER logs AFTER INSERT ON t FOR EACH ROW INSERT INTO log VALUES (NEW.id)",
    )
    ok(run(cells("2.5", "0,last,1.25"), my.writer()))
    assert len(my.rows("log")) == ROWS + 1


@pytest.mark.parametrize("types", [{}, {"value": "date"}])
def test_rejects_that_a_later_value_takes_back_count_against_no_limit(lite, types):
    lite.sql("CREATE TABLE t (id INTEGER, note TEXT, value DATE)")
    filler = [f"0,{NOTE},01/02/2026"] * ROWS
    reader = cells("01/02/2026", "1,2,3,ragged", *filler, "0,last,13/02/2026") | {"types": types}
    report = ok(run(reader, lite.writer(), job={"errors": {"max_rejects": 1}}))
    assert (report.written, list(rejected(report))) == (2 * ROWS + 1, [ROWS + 2])


def test_the_rejects_of_all_steps_count_together(lite):
    lite.sql("CREATE TABLE t (id INTEGER CHECK (id != 1), note TEXT, value TEXT)")
    reader = cells("x", *[f"0,{NOTE},x"] * 600, "1,2,3,ragged")
    error = failure(run(reader, lite.writer(), job={"errors": {"max_rejects": 1}}))
    assert "2 records were rejected, and the job allows 1" in error and not lite.rows()


@pytest.mark.parametrize("path", ["out/", "out/2026-01-02.parquet"])
def test_a_late_long_number_widens_the_earlier_files(path):
    Path("out").mkdir()
    earlier = pa.table({"value": pa.array([1], pa.decimal128(12, 2))})
    pq.write_table(earlier, "out/part-0.parquet" if path == "out/" else "out/2026-01-01.parquet")
    writer = {"write": "parquet", "path": path, "schema_changes": "evolve"}
    writer |= {"mode": "append"} if path == "out/" else {}
    ok(run(cells("2.25", "0,last,12345678901.25"), writer))
    found = [
        v for p in Path("out").glob("*.parquet") for v in pq.read_table(p)["value"].to_pylist()
    ]
    assert Counter(found) == {1: 1, Decimal("2.25"): ROWS, Decimal("12345678901.25"): 1}


def test_a_series_that_cannot_be_read_remembers_only_final_types(monkeypatch):
    def denied(*_):
        raise Fault("denied", 403)

    monkeypatch.setattr(series, "earlier_files", denied)
    ok(run(cells("2", "0,last,1.5"), {"write": "parquet", "path": "2026-01-02.parquet"}))
    assert pq.read_table("2026-01-02.parquet")["value"][-1].as_py() == Decimal("1.5")


def test_an_encoder_may_hand_its_batches_to_a_library(monkeypatch):
    def encode(writer, context, stream, file):
        try:
            file.write(b"%d" % sum(map(len, stream)))
        except BaseException as error:
            raise OSError(f"its callback raised {error!r}") from None

    monkeypatch.setattr(CsvWriter, "encode", encode)
    ok(run(cells("2", "0,last,x"), {"write": "csv", "path": "a.csv"}))
    assert Path("a.csv").read_text() == str(ROWS + 1)


def test_an_encoder_may_name_any_row(monkeypatch):
    def encode(writer, context, stream, file):
        list(stream)
        raise LevadaError(f"{stream.position(0)} is wrong.")

    monkeypatch.setattr(CsvWriter, "encode", encode)
    reader = cells("2", *[f"0,{NOTE},2"] * 600)
    assert "in.csv, line 2 is" in failure(run(reader, {"write": "csv", "path": "a.csv"}))


@pytest.mark.parametrize("slowed", ["by gzip", "by a limit"])
def test_a_slow_source_is_read_once(monkeypatch, slowed):
    reads, reading = [], CsvReader.read
    monkeypatch.setattr(CsvReader, "read", lambda *a: reads.append(a) or reading(*a))
    reader, job = cells("2", "1,2,3,ragged", "9,last,1.5") | {"types": {"id": "text"}}, {}
    if slowed == "by gzip":
        Path("in.csv.gz").write_bytes(gzip.compress(Path("in.csv").read_bytes()))
        reader["path"] += ".gz"
    else:
        job["speed"] = {"max_mb_per_second": 100}
    steps = {"transform": "filter", "where": "id != '0'"}, {"write": "json", "path": "a.jsonl"}
    report = ok(run(reader, *steps, job=job | {"errors": {"max_rejects": 1}}))
    assert (report.read, report.filtered, report.rejected) == (ROWS + 2, 1, 1)
    assert (len(reads), report.written) == (1, ROWS)


@pytest.mark.parametrize(
    ("usual", "last", "types", "path"),
    [
        ("a remark", "1.5", {}, "a.parquet"),
        ("12345", "01234", {"value": "text"}, "a.parquet"),
        ("2026-01-01 10:00:00", "2026-01-01 10:00:00.125", {}, "a.parquet"),
        ("1.5", "1.125", {}, "a.csv"),
    ],
)
def test_a_late_value_that_changes_no_type_needs_no_second_pass(seen, usual, last, types, path):
    reader = cells(usual, f"0,last,{last}") | {"types": types}
    ok(run(reader, {"write": path[2:], "path": path}))
    is_csv = path == "a.csv"
    found = Path(path).read_text().split(",") if is_csv else pq.read_table(path)["value"]
    assert str(found[-1]).startswith(last) and seen["writes"] == 1


def test_a_failure_of_the_source_outlasts_a_second_pass(lite):
    reader = cells("2", *[f"0,{NOTE},2"] * 600, "1,2,3,ragged") | {"types": {"value": "decimal"}}
    assert "in.csv, line 722" in failure(run(reader, lite.writer(mode="append")))
