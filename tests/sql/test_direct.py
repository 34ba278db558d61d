"""A copy without a spool gives what one through a spool gives."""

import random
import time
from pathlib import Path

import pytest

import levada_engine
from levada.errors import InDoubt, JobError
from levada_csv.writer import CsvWriter
from levada_engine.running import intake, provisional, spooling
from levada_engine.running.flow import Flow
from levada_engine.running.spool import Spool
from levada_engine.running.targets import Target
from levada_sql import seats
from levada_sql.engines.postgres import snapshot
from levada_sql.engines.postgres.database import Postgres
from levada_sql.load.writer import SqlWriter
from levada_sql.read import reader
from tests import servers
from tests.sql.helper import LENIENT, copy, failure, ok, rejected, run

SERIES = "FROM generate_series(1, 300) AS n"


class Seen:
    def __init__(self):
        self.spools = self.copies = 0


@pytest.fixture(autouse=True)
def seen(monkeypatch):
    """Makes a few rows a large table, and counts spools and undecoded statements."""
    seen, opening, sending = Seen(), Spool.__init__, Postgres.send_blocks
    for module in (provisional, spooling):
        monkeypatch.setattr(module, "HEAD_BYTES", 1)
    monkeypatch.setattr(reader, "SMALL_BYTES", 0)
    monkeypatch.setattr(intake, "BATCH_ROWS", 20)
    monkeypatch.setattr(snapshot, "_PASSED_BYTES", 100)

    def opened(*arguments):
        seen.spools += 1
        opening(*arguments)

    def sent(*arguments):
        seen.copies += 1
        return sending(*arguments)

    monkeypatch.setattr(Spool, "__init__", opened)
    monkeypatch.setattr(Postgres, "send_blocks", sent)
    return seen


def facts(report):
    steps = [(s.read, s.passed, s.rejected, s.written, s.details) for s in report.steps]
    reasons = [
        (r["table"], r["position"], r["reason"].split(":")[0], r["raw"])
        for r in levada_engine.rejects(report.run)
    ]
    return report.status, steps, report.steps[1].tables, sorted(reasons)


@pytest.fixture
def both_ways(new_database, monkeypatch, seen):
    """Copies into two new databases, directly and by a spool. Returns the first's spools."""

    def both(source, engine, prepare=(), reading=None, **options):
        results, spools = [], seen.spools
        for is_direct in (True, False):
            target = new_database(engine)
            if prepare:
                target.sql(*prepare)
            with monkeypatch.context() as patch:
                if not is_direct:
                    spools = seen.spools - spools
                    patch.setattr(Flow, "may_be_direct", lambda *_: False)
                read = source.reader(tables="*", fetch_size=10, **reading or {})
                report = ok(run(read, target.writer(table=None, **options), job=LENIENT))
            tables = {name: target.read(table=name) for name in target.tables()}
            results.append((facts(report), tables))
        assert results[0] == results[1]
        return spools

    return both


def three_tables(pg, late):
    pg.sql(
        f"CREATE TABLE a AS SELECT n AS id, 'a' || n AS name, (n * n)::numeric AS size {SERIES}",
        f"CREATE TABLE b AS SELECT n AS id, date '2026-01-01' + n AS day, 1.5 AS rate {SERIES}",
        "ALTER TABLE b ADD PRIMARY KEY (id)",
        f"INSERT INTO b VALUES (301, {late})",
        "CREATE TABLE c AS SELECT * FROM a",
    )


@pytest.mark.parametrize("engine", ["sqlite", "mysql", "duckdb"])
def test_a_late_value_restarts_only_its_table(pg, both_ways, engine):
    three_tables(pg, "'infinity', 1.23456789")
    assert both_ways(pg, engine) == 1


MOMENTS = ["2026-03-04 05:06:07", "2026-03-04 05:06:07.5", "0999-01-01 00:00:00.000120+02"]
ODD_MOMENTS = ["infinity", "-infinity", "0044-03-15 BC", "9999-12-31 23:59:59.9", "10000-01-01"]
TEXTS = ["", " a ", "a,b", 'q"', "l\nl", "\r", "\\.", "\ufeffé", "# no", "Total", "007", "a;b\t"]
SPELT = {
    "bigint": ["0", "-9223372036854775808"],
    "numeric": ["1.50", "-0.000000000001", "1e30"],
    "numeric(30,12)": ["0", "1e-12", "-5"],
    "boolean": ["t", "f"],
    "uuid": ["a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"],
    "interval": ["1 day 0.5 s"],
    "json[]": ["{1,2}"],
    **dict.fromkeys(["text", "char(6)"], TEXTS),
    **dict.fromkeys(
        ["date", "timestamp", "timestamp(0)", "timestamptz", "timestamptz(2)"], MOMENTS
    ),
}


@pytest.mark.parametrize("seed", range(3))
def test_the_server_spells_csv_as_the_writer_does(pg, monkeypatch, seed):
    chance, passed, real = random.Random(seed), [], CsvWriter.encode_blocks
    monkeypatch.setattr(CsvWriter, "encode_blocks", lambda *a: passed.append(1) or real(*a))
    kinds = chance.sample(list(SPELT), len(SPELT))
    odd = {kind: ODD_MOMENTS if SPELT[kind] is MOMENTS else [] for kind in kinds}
    odd |= {kind: ["NaN"] for kind in kinds if "numeric" in kind}
    pg.sql(f"CREATE TABLE t ({', '.join(f'c{n} {kind}' for n, kind in enumerate(kinds))})")
    with pg.connect() as connection, connection.cursor().copy("COPY t FROM STDIN") as rows:
        for _ in range(80):
            rows.write_row([chance.choice([None, *SPELT[k], *odd[k] * seed]) for k in kinds])
        rows.write_row([None] * len(kinds) if seed == 1 else [SPELT[k][0] for k in kinds])
    for name, options in {"direct": {}, "spooled": {"spool": True}}.items():
        assert ok(run(pg.reader(**options), {"write": "csv", "path": name})).written == 81
    assert passed == [1] and Path("direct").read_bytes() == Path("spooled").read_bytes()


@pytest.mark.parametrize("suffix", ["parquet", "csv", "jsonl"])
def test_files_have_the_same_bytes(pg, seen, monkeypatch, suffix):
    three_tables(pg, "'infinity', 'NaN'")
    writer = {"write": {"jsonl": "json"}.get(suffix, suffix)}
    writer |= {"line_ending": "crlf"} if suffix == "csv" else {}  # Which no server spells.
    for folder in ("direct", "spooled"):
        path = f"{folder}/{{table}}.{suffix}"
        assert ok(run(pg.reader(tables="*", fetch_size=10), writer | {"path": path})).written == 901
        assert seen.spools == (1 if folder == "direct" else 4)
        monkeypatch.setattr(Flow, "may_be_direct", lambda *_: False)
    direct, spooled = (
        {p.name: p.read_bytes() for p in Path(folder).glob("[!_]*")}
        for folder in ("direct", "spooled")
    )
    assert len(direct) == 3 and direct == spooled


def test_any_mix_of_values_in_sqlite(lite, both_ways):
    chance = random.Random(18)
    values = ["NULL", "7", "1.25", "1e-9", "'x'", "'2026-01-02'", "x'00ff'", "9007199254740993"]
    for number in range(8):
        declared, (usual, odd) = chance.choice(["", "DATE", "DECIMAL"]), chance.sample(values, 2)
        place = chance.randrange(40)
        rows = ", ".join(f"({n}, {odd if n == place else usual})" for n in range(40))
        lite.sql(
            f"CREATE TABLE t{number} (id INTEGER PRIMARY KEY, v {declared})",
            f"INSERT INTO t{number} VALUES {rows}",
        )
    assert 0 < both_ways(lite, "postgres") < 8


@pytest.mark.parametrize("late", ["1.5", "1.2345"])
def test_declared_types_apply_on_the_way(pg, both_ways, late):
    pg.sql(
        f"CREATE TABLE t AS SELECT n AS id, 'x' AS secret, n::text AS code, 1.5 AS rate {SERIES}",
        f"INSERT INTO t VALUES (301, 'x', 'none', {late})",
    )
    reading = {"exclude": ["secret"], "types": {"code": "float", "rate": "decimal"}}
    assert bool(both_ways(pg, "postgres", reading=reading)) == (late != "1.5")


@pytest.mark.parametrize("mode", ["append", "replace", "upsert"])
def test_rejects_are_those_of_a_spool(pg, both_ways, mode):
    pg.sql(f"CREATE TABLE t AS SELECT n AS id, n % 140 AS v {SERIES}")
    prepare = ["CREATE TABLE t (id integer PRIMARY KEY, v integer CHECK (v <> 3))"]
    prepare += [] if mode == "append" else ["INSERT INTO t VALUES (1, 99), (999, 99)"]
    # An upsert learns of a refusal only after the last row.
    assert both_ways(pg, "postgres", prepare, mode=mode) == (mode == "upsert")


@pytest.mark.parametrize("extra", ["", ", interval '1 mon 2 s' AS i, 'pg_class'::regclass AS r"])
def test_like_engines_pass_the_bytes(pg, new_database, seen, extra):
    pg.sql(
        f"""CREATE TABLE t AS SELECT n AS id, nullif(E'\\\\.\\n\\t' || n, E'\\\\.\\n\\t5') AS s,
        (CASE n WHEN 299 THEN 'NaN' ELSE '1.500' END)::numeric AS x, '-infinity'::timestamptz AS at,
        '[0:1]={{1,NULL}}'::int[] AS a, '{{"k":  1.0}}'::json AS j, 0.1::real AS f
        {extra} {SERIES}""",
        "CREATE TABLE u AS SELECT * FROM t LIMIT 0",
    )
    target = new_database("postgres")
    report = ok(run(pg.reader(tables="*"), target.writer(table=None)))
    assert (report.read, report.written, seen.spools) == (300, 300, 0) and seen.copies > 1
    assert report.steps[0].tables == report.steps[1].tables == {"t": 300, "u": 0}
    assert target.rows("t", "t::text") == pg.rows("t", "t::text")


def test_a_failure_leaves_nothing(pg, new_database):
    target = new_database("postgres")
    target.sql("CREATE TABLE t (id integer CHECK (id <> 250))", "INSERT INTO t VALUES (0)")
    report = run(pg.reader(query=f"SELECT n AS id {SERIES}"), target.writer(mode="replace"))
    assert "query, row 250" in failure(report) and list(rejected(report)) == [250]
    broken = pg.reader(query=f"SELECT 1000 / (n - 290) AS id {SERIES}")
    report = run(broken, target.writer(mode="replace"))
    assert "division by zero" in failure(report) and not report.steps[1].touched
    assert target.rows() == [(0,)]


@pytest.mark.parametrize("edited", ["source", "target"])
def test_a_run_that_ends_just_past_its_commit_doubles_nothing(pg, lite, seen, monkeypatch, edited):
    def unheard(target):
        commit(target)
        raise InDoubt("the reply was lost.")

    pg.sql(f"CREATE TABLE t AS SELECT n AS id {SERIES}")
    steps, commit = (pg.reader(fetch_size=10), lite.writer(mode="append")), Target.commit
    with monkeypatch.context() as patch:
        patch.setattr(Target, "commit", unheard)
        assert failure(run(*steps)) and not seen.spools
    (pg if edited == "source" else lite).sql("UPDATE t SET id = 0 WHERE id = 7")
    delivered = lite.rows()
    if edited == "source":
        ok(run(*steps))
        assert lite.rows() == [(0,), *delivered]
        return
    with pytest.raises(JobError, match="--resume ends that run"):
        run(*steps)
    ok(run(*steps, resume=True))
    assert lite.rows() == delivered and len(delivered) == 300


def test_a_table_that_is_refilled_meanwhile_is_not_taken_for_empty(pg, lite, monkeypatch):
    def refilling(*arguments):
        pg.sql("TRUNCATE b; INSERT INTO b VALUES (2)")
        write(*arguments)

    pg.sql("CREATE TABLE a AS SELECT 1 AS id", "CREATE TABLE b AS SELECT 1 AS id")
    write = SqlWriter.write_direct
    monkeypatch.setattr(SqlWriter, "write_direct", refilling)
    assert "b was truncated" in failure(run(pg.reader(tables="*"), lite.writer(table=None)))
    assert lite.tables() == []


def test_a_table_gains_a_column_from_itself(db):
    db.load([{"id": n} for n in range(100)], keys=["id"])
    read = db.reader(query="SELECT id, id + 1 AS more FROM t", fetch_size=10)
    ok(run(read, db.writer(mode="upsert", timeout_seconds=5)))
    assert db.rows() == [(n, n + 1) for n in range(100)]


def test_a_slow_target_does_not_time_the_source_out(db, monkeypatch):
    series = "(SELECT 0 AS n UNION ALL SELECT n FROM t)"
    db.load([{"n": n} for n in range(1, 100)])
    query = f"SELECT a.n, '{'x' * 4000}' AS s FROM {series} AS a, {series} AS b"
    encode = CsvWriter.encode

    def late(*arguments):
        time.sleep(2.1)
        encode(*arguments)

    monkeypatch.setattr(CsvWriter, "encode", late)
    read = db.reader(query=query, timeout_seconds=2, fetch_size=500)
    assert ok(run(read, {"write": "csv", "path": "out.csv"})).written == 10_000


def test_a_later_table_gains_a_column(lite, db):
    lite.sql("CREATE TABLE a AS SELECT 1 AS id", "CREATE TABLE b AS SELECT 1 AS id")
    copy(lite, db)
    lite.sql("ALTER TABLE b ADD more DEFAULT 2", "CREATE TABLE c AS SELECT 3 AS id")
    assert copy(lite, db, mode="replace", timeout_seconds=5).written == 3
    assert [db.rows(name) for name in "abc"] == [[(1,)], [(1, 2)], [(3,)]]


@pytest.fixture
def one_seat(request, pg, my):
    """The database, and its URL for a user who can have one connection."""
    db, name = my if request.param == "mysql" else pg, f"lone_{request.param}"
    if request.param == "pooler":
        with servers.pgbouncer(pg.server) as pooler:
            yield db, pooler.url_of(pg.url.rpartition("/")[2])
        return
    if db is my:
        login = f"CREATE USER {name} IDENTIFIED BY '{servers.PASSWORD}' WITH MAX_USER_CONNECTIONS 1"
        db.sql(login, f"GRANT ALL ON *.* TO {name}")
    else:
        login = f"CREATE USER {name} PASSWORD '{servers.PASSWORD}' CONNECTION LIMIT 1"
        db.sql(login, f"GRANT ALL ON SCHEMA public TO {name}")
    yield db, db.url.replace("//levada:", f"//{name}:")


@pytest.mark.parametrize("one_seat", ["postgres", "mysql", "pooler"], indirect=True)
def test_a_source_and_its_target_share_one_connection(one_seat, monkeypatch):
    monkeypatch.setattr(seats, "_QUEUED_SECONDS", 0.3)
    db, url = one_seat
    db.load([{"id": n} for n in range(100)], url=url, keys=["id"])
    ok(run(db.reader(url=url, fetch_size=10), db.writer(url=url, table="copied")))
    assert db.rows("copied") == db.rows()
    nightly = db.reader(url=url, incremental={"field": "id"})
    for written in (100, 1):
        report = ok(run(nightly, db.writer(url=url, table="nightly", mode="append")))
        assert report.written == written
        db.sql(f"INSERT INTO t VALUES ({1000 // written + 100})")
