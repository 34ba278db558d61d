"""Files that are written while they are read give what they give through a spool."""

import csv
import gzip
import json
import math
import os
import random
import shutil
import time
from collections import Counter
from decimal import Decimal
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import levada_engine
from levada_engine.running import guess, intake, provisional, spooling, tail
from levada_engine.running.delivery import Delivery
from levada_engine.running.flow import Flow
from levada_engine.running.spool import Spool
from levada_engine.running.targets import Target
from levada_sql.load.transfer import Transfer
from levada_sql.load.writer import SqlWriter
from levada_toolkit.files import text_window
from tests.sql.helper import LENIENT, Database, ok, run, source

ROWS = 120
NOTE = "a long note about this order"
SEEDS = int(os.environ.get("LEVADA_TEST_SEEDS", "6"))
# A column's usual cells, and those that may turn up once.
CELLS = [
    (["1", "22", "-3"], ["007", "1.5", " 4 ", "12345678901234567890", "n/a", "1,000", "−5", ""]),
    (["1.5", "2.25"], ["1.125", "1e-05", "1234567890123.5", "3,5", "$4.00", "1" * 20 + ".5"]),
    (["1,5", "2,25"], ["1.000,5", "x", "3,10"]),
    (["01/02/2026", "03/04/2026"], ["13/02/2026", "02/13/2026", "2026-01-01"]),
    (["2026-01-01 10:00:00"], ["2026-01-01 10:00:00.123456789", "2026-01-01 10:00:00Z", "soon"]),
    (["true", "false"], ["TRUE", "1"]),
    ([""], ["5", "late", "2026-01-01"]),
    (["ann", "b, c"], ["1.5", "two\nlines"]),
    (["n/a", "1,000", "01/02/2026"], ["1,5", "1.25", "13/02/2026", "02/13/2026", "$4"]),
]
ABSENT = object()
VALUES = [
    ([1, 22], [1.5, "x", None, 2**70, ABSENT, [1], 1e-30]),
    (["2026-01-01"], ["2026-01-01T10:00:00Z", "soon", 3, ABSENT]),
    ([{"a": 1, "b": {"c": "x"}}], [{"a": 1.5}, {"d": 1}, {"a": 10**12, "b": None}, 5, None, {}]),
    ([ABSENT], [1, {"a": 1}, None]),
    ([None], [True, {"a": 1}]),
]


@pytest.fixture(autouse=True)
def seen(monkeypatch):
    """Makes a few rows a large file, and counts spools and the tables that writers are given."""
    seen, opening, staging = Counter(), Spool.__init__, Target._stage
    for module in (provisional, spooling):
        monkeypatch.setattr(module, "HEAD_BYTES", 1)
    monkeypatch.setattr(spooling, "CHEAP_BYTES", 0)
    monkeypatch.setattr(SqlWriter, "holds_gil", False)
    monkeypatch.setattr(intake, "BATCH_ROWS", 20)
    monkeypatch.setattr(text_window, "BLOCK_BYTES", 600)
    monkeypatch.setattr(text_window, "_BYTES_PER_COLUMN", 1)
    monkeypatch.setattr(Spool, "__init__", lambda *a: seen.update(["spools"]) or opening(*a))
    monkeypatch.setattr(Target, "_stage", lambda *a: seen.update(["writes"]) or staging(*a))
    return seen


def columns(chance, pools):
    found = {"id": range(ROWS), "part": ["ab"[row % 2] for row in range(ROWS)]}
    for name, (usual, rare) in zip("uvw", chance.sample(pools, 3), strict=True):
        found[name] = chance.choices(usual, k=ROWS)
        for _ in range(chance.choice([0, 0, 1, 2])):
            found[name][chance.randrange(ROWS)] = chance.choice(rare)
    return [dict(zip(found, row, strict=True)) for row in zip(*found.values(), strict=True)]


def random_source(chance):
    Path("in").mkdir()
    kind, files = chance.choice(["csv", "csv", "jsonl"]), chance.choice([1, 1, 3])
    rows, size = columns(chance, CELLS if kind == "csv" else VALUES), ROWS // files
    for number in range(files):
        own = rows[number * size :][:size]
        with open(f"in/{number}.{kind}", "w", newline="") as file:
            if kind == "jsonl":
                lines = (json.dumps({k: v for k, v in r.items() if v is not ABSENT}) for r in own)
                file.writelines(f"{line}\n" for line in lines)
                continue
            names = list(own[0])[: -1 if number and chance.random() < 0.3 else None]
            writer = csv.DictWriter(file, names, extrasaction="ignore")
            writer.writeheader()
            writer.writerows(own[:-9])
            file.write("1,a,ragged\r\n" * (chance.random() < 0.3))
            writer.writerows(own[-9:])
    reader = {"name": "source", "read": kind.removesuffix("l"), "path": f"in/*.{kind}"}
    if files == 1 and chance.random() < 0.2:
        Path(f"in/0.{kind}.gz").write_bytes(gzip.compress(Path(f"in/0.{kind}").read_bytes()))
        reader["path"] += ".gz"
    if chance.random() < 0.3:
        reader["types"] = {"u": chance.choice(["decimal", "integer", "text", "timestamp", "date"])}
    return [reader, *random_transforms(chance)]


def random_transforms(chance):
    steps = [
        {"transform": "filter", "where": "id % 7 != 3"},
        {"transform": "filter", "where": "u IS NOT NULL"},
        {"transform": "derive", "columns": {"x": "v", "y": "id * 2.5"}},
        {"transform": "derive", "columns": {"x": "u * 2"}},
        {"transform": "cast", "types": {"v": "decimal"}},
        {"transform": "sql", "query": "SELECT * FROM source WHERE id > 5"},
    ]
    count = chance.choice([0, 0, 1, 2])
    return sorted(chance.sample(steps, count), key=lambda step: step["transform"] != "sql")


def with_a_tail(monkeypatch, seed):
    """Of two seeds in three; for one of them, ahead of a slow writer."""
    if seed % 3:
        monkeypatch.setattr(tail, "GRACE_BYTES", 0)
        monkeypatch.setattr(tail, "SHARE_BEFORE", 0.5)
        monkeypatch.setattr(tail, "ENOUGH_CORES", math.inf)
        monkeypatch.setattr(tail, "SLOW_WRITER", 0 if seed % 3 == 1 else math.inf)


def facts(report):
    rejects = [(r["position"], r["reason"], r["raw"]) for r in levada_engine.rejects(report.run)]
    if report.status == "failed":
        return [str(report.error).replace(report.run, ""), None, None, None]
    steps = [(s.read, s.passed, s.rejected, s.filtered, s.written, s.inputs) for s in report.steps]
    return steps, sorted(rejects), sorted(report.notes), sorted(report.warnings)


def both_ways(monkeypatch, load):
    results = []
    for is_direct in (True, False):
        shutil.rmtree("out", ignore_errors=True)
        Path("out").mkdir()
        with monkeypatch.context() as patch:
            if not is_direct:
                patch.setattr(Flow, "may_be_direct", lambda *_: False)
            results.append(load())
    for found, wanted in zip(*results, strict=True):
        assert found == wanted


@pytest.mark.parametrize("seed", range(SEEDS))
def test_any_files_to_files(monkeypatch, seed):
    steps = random_source(chance := random.Random(seed))
    with_a_tail(monkeypatch, seed)
    monkeypatch.setattr(provisional, "usual_workers", lambda: 2 + seed % 3)
    writer = chance.choice(
        [
            {"write": "parquet", "path": "out/a.parquet"},
            {"write": "parquet", "path": "out/", "partition_by": ["part"]},
            {"write": "csv", "path": "out/a.csv", "quoting": "non_numeric"},
            {"write": "json", "path": "out/a.jsonl"},
        ]
    )

    def load():
        report = run(*steps, writer, job=LENIENT)
        parts = [pq.read_table(p) for p in sorted(Path("out").glob("part=*/*.parquet"))]
        return *facts(report), parts, [path.read_bytes() for path in Path("out").glob("a.*")]

    both_ways(monkeypatch, load)


@pytest.mark.parametrize("seed", range(SEEDS))
def test_any_files_to_a_table(monkeypatch, seed):
    steps = random_source(chance := random.Random(f"table {seed}"))
    with_a_tail(monkeypatch, seed // 2)
    kinds = ["INTEGER", "TEXT", "DECIMAL(9,2)", "DATE", "TIMESTAMP", "REAL", "TEXT DEFAULT 'x'"]
    kinds = chance.choices(kinds, k=3)
    table = "CREATE TABLE t (id INTEGER PRIMARY KEY CHECK (id != 7), part TEXT, u {}, v {}, w {})"
    mode = chance.choice([None, None, "append", "upsert", "replace"])
    monkeypatch.setattr(SqlWriter, "holds_gil", seed % 2)
    changes = chance.choice(["add_columns", "evolve"])

    def load():
        db = Database("sqlite", "sqlite:///out/a.db")
        if mode:
            db.sql(table.format(*kinds), "INSERT INTO t (id) VALUES (50)")
        report = run(*steps, db.writer(mode=mode, schema_changes=changes), job=LENIENT)
        made = db.sql("SELECT sql FROM sqlite_master WHERE name = 't'")
        return *facts(report), made, made and db.rows()

    both_ways(monkeypatch, load)


def orders(last="1.5", rows=ROWS, name="in.csv"):
    lines = ["id,price", *(f"{row},2.5" for row in range(rows - 1)), f"{rows - 1},{last}\n"]
    Path(name).write_text("\n".join(lines).replace(",", f",{NOTE},"))
    return {"read": "csv", "path": name}


@pytest.mark.parametrize(("last", "writes"), [("1.5", 1), (" 12345.5", 1), ("1.25", 2), ("-", 2)])
def test_a_file_needs_no_spool_even_to_start_over(db, seen, last, writes):
    assert ok(run(orders(last), db.writer())).written == ROWS
    assert (seen["spools"], seen["writes"]) == (0, writes)
    assert str(db.rows(columns="id, price")[-1][1]).rstrip("0") == last.strip()


def test_floats_near_zero_are_not_read_twice_for_their_places(seen):
    scores = ["0.012345678901234567"] * ROWS + ["1.2345678901234567e-07"]
    Path("in.jsonl").write_text("".join(f'{{"a":{{"score":{each}}}}}\n' for each in scores))
    ok(run({"read": "json", "path": "in.jsonl"}, {"write": "parquet", "path": "a.parquet"}))
    assert (seen["spools"], seen["writes"]) == (1, 1)
    assert pq.read_table("a.parquet")["a__score"].to_pylist() == list(map(Decimal, scores))


@pytest.mark.parametrize(("last", "writes"), [("$1.5", 1), ("$1.25", 2)])
def test_a_declared_type_is_settled_on_the_way(seen, monkeypatch, last, writes):
    reading = intake.Intake.events
    monkeypatch.setattr(intake.Intake, "events", lambda *a: seen.update(["reads"]) or reading(*a))
    reader = orders(last) | {"types": {"price": "decimal"}}
    Path("in.csv").write_text(Path("in.csv").read_text().replace(",2.5", ",$2.5"))
    steps = {"transform": "filter", "where": "id > 0"}, {"write": "parquet", "path": "a.parquet"}
    report = ok(run(reader, *steps))
    assert (seen["reads"], seen["writes"], report.read, report.filtered) == (1, writes, ROWS, 1)
    prices = pq.read_table("a.parquet")["price"].to_pylist()
    assert prices == [Decimal("2.5")] * (ROWS - 2) + [Decimal(last[1:])]


def test_transforms_start_over_with_their_source(seen):
    Path("names.csv").write_text("id,name\n119,last\n")
    steps = [
        {"name": "names", "read": "csv", "path": "names.csv"},
        orders("1.25"),
        {"transform": "filter", "where": "id >= 20"},
        {"transform": "lookup", "with": "names", "keys": ["id"]},
        {"transform": "derive", "columns": {"twice": "price * 2"}},
    ]
    report = ok(run(*steps, {"write": "csv", "path": "a.csv"}))
    assert (seen["spools"], seen["writes"]) == (1, 2)
    assert (report.read, report.filtered, report.written) == (ROWS + 1, 20, ROWS - 20)
    assert Path("a.csv").read_text().endswith(",1.25,last,2.50\n")


@pytest.mark.parametrize("target", ["table", "folder"])
def test_a_field_that_an_option_names_may_come_late(lite, target):
    lines = [{"id": row, "note": "x" * 30} for row in range(ROWS)] + [{"id": ROWS, "day": 1}]
    writer = {
        "table": lite.writer(mode="replace", replace_by=["day"]),
        "folder": {"write": "parquet", "path": "out/", "partition_by": ["day"]},
    }
    assert ok(run(source(lines), writer[target])).written == ROWS + 1


@pytest.mark.parametrize(("kind", "last"), [("csv", "1.5"), ("json", "1.25")])
def test_the_end_of_a_large_file_is_read_once_and_written_once(monkeypatch, kind, last):
    with_a_tail(monkeypatch, 2)
    rows, reading, taking = Counter(), intake.Intake._batch, Delivery._convert
    monkeypatch.setattr(
        intake.Intake, "_batch", lambda i, b: rows.update(read=len(b.records)) or reading(i, b)
    )
    monkeypatch.setattr(
        Delivery, "_convert", lambda d, b: rows.update(taken=len(b)) or taking(d, b)
    )
    reader = orders(last, rows=1500)
    if kind == "json":
        reader = source(
            [{"id": n, NOTE: NOTE, "price": 1.25 if n == 1499 else 2.5} for n in range(1500)]
        )
    report = ok(run(reader, {"write": "parquet", "path": "a.parquet"}))
    found = pq.read_table("a.parquet")
    assert found["id"].to_pylist() == list(range(1500)) and str(found["price"][-1]) == last
    assert report.read == report.written == 1500
    assert max(rows.values()) <= 1500 * (1 if last == "1.5" else 1.6)


@pytest.mark.parametrize("moment", ["settle", "conform"])
def test_a_file_that_changes_between_its_readings_is_spooled(lite, seen, monkeypatch, moment):
    reader, real = orders("1.25"), getattr(guess.Guess, moment)

    def changing(own, *arguments, **options):
        if (options.get("is_final") or own.is_final) and not seen["changes"]:
            seen["changes"] += 1
            Path("in.csv").write_text(Path("in.csv").read_text().replace("1.25", "0125"))
        return real(own, *arguments, **options)

    monkeypatch.setattr(guess.Guess, moment, changing)
    assert ok(run(reader, lite.writer())).written == ROWS
    assert lite.rows(columns="id, price")[-1][1] == "0125" and seen["spools"] == 1


def test_a_second_reading_may_find_a_value_that_the_types_cannot_hold(lite, monkeypatch):
    reader, real = orders("1.25"), provisional.Provisional.__init__

    def changing(own, source, form, known=None, *again):
        if known:
            Path("in.csv").write_text(Path("in.csv").read_text().replace("2.5", "soon", 1))
        real(own, source, form, known, *again)

    monkeypatch.setattr(provisional.Provisional, "__init__", changing)
    assert ok(run(reader, lite.writer())).written == ROWS
    assert lite.rows(columns="id, price")[:2] == [(0, "soon"), (1, "2.5")]


@pytest.mark.parametrize("trouble", ["refusals", "a stall"])
def test_batches_that_shared_a_failed_statement_go_again_alone(pg, seen, monkeypatch, trouble):
    refused, prepare = [1, 40, 119] * (trouble == "refusals"), Transfer._prepare
    check = f"CHECK (id != ALL ('{{{str(refused)[1:-1]}}}'))"
    pg.sql(f'CREATE TABLE t (id int {check}, price numeric, "a long note about this order" text)')

    def slowly(transfer, first, batch):
        if not refused and first and not seen["stalls"]:
            seen["stalls"] += 1
            time.sleep(1.2)
        return prepare(transfer, first, batch)

    monkeypatch.setattr(Transfer, "_prepare", slowly)
    report = ok(run(orders(), pg.writer(timeout_seconds=1), job=LENIENT))
    assert [row[0] for row in pg.rows()] == [n for n in range(ROWS) if n not in refused]
    assert (report.written, report.rejected, seen["writes"]) == (
        ROWS - len(refused),
        len(refused),
        1,
    )
