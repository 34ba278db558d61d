"""A large PostgreSQL table is read over several connections, as one scan would give it."""

from pathlib import Path

import pytest

from levada_sql.engines.postgres import stripes
from levada_sql.engines.postgres.snapshot import PostgresSnapshot
from levada_sql.read import reader
from tests import servers
from tests.sql.helper import failure, ok, run
from tests.sql.test_server_behaviour import as_user

TABLE = [
    "SELECT setseed(0.25)",
    """CREATE TABLE t AS SELECT n AS id, random() AS "levada_stripe %", timestamp '2026-01-01'
        + n * interval '1.5 s' AS at, chr(65279) || repeat(e'a"\\n', n % 40) AS text
        FROM generate_series(1, 3000) AS n""",
    "UPDATE t SET text = NULL WHERE random() < 0.1",
    "DELETE FROM t WHERE id BETWEEN 500 AND 1200",
]


@pytest.fixture
def export(pg, monkeypatch):
    """Gives a run's report, the file's bytes, and the connections that shared the read."""
    pg.sql(*TABLE)
    monkeypatch.setattr(reader, "SMALL_BYTES", 0)
    monkeypatch.setattr(stripes, "STRIPE_BYTES", 8_000)
    monkeypatch.setattr(stripes, "_PER_MESSAGE", 3)
    shared, real = [], stripes.read
    monkeypatch.setattr(stripes, "read", lambda dbs, *a: shared.append(len(dbs)) or real(dbs, *a))

    def export(concurrency, writer="csv", **options):
        shared.clear()
        path = Path(f"{len(list(Path().iterdir()))}.out")
        job = {"speed": {"concurrency": concurrency}}
        report = run(pg.reader(**options), {"write": writer, "path": str(path)}, job=job)
        return report, path.exists() and path.read_bytes(), shared[:]

    return export


def before_joining(monkeypatch, action):
    real = PostgresSnapshot._several
    monkeypatch.setattr(PostgresSnapshot, "_several", lambda *a: (action(), real(*a))[1])


@pytest.mark.parametrize("writer", ["csv", "json"])
def test_the_rows_and_their_order_are_those_of_one_scan(pg, export, monkeypatch, writer):
    report, alone, shared = export(1, writer)
    assert ok(report).written == 2299 and shared == []
    changes = ["UPDATE t SET id = -id", "INSERT INTO t SELECT * FROM t", "VACUUM t"]
    before_joining(monkeypatch, lambda: pg.sql(*changes))
    assert export(3, writer)[1:] == (alone, [3])


def test_a_table_of_dead_rows_and_one_that_is_truncated(pg, export, monkeypatch):
    pg.sql("DELETE FROM t")
    assert export(2)[1:] == (b"id,levada_stripe %,at,text\n", [2])
    before_joining(monkeypatch, lambda: pg.sql("TRUNCATE t"))
    assert "t was truncated" in failure(export(2)[0])


def test_a_connection_that_is_lost_fails_the_run(pg, export, monkeypatch):
    def lose_one(dbs, *rest):
        pg.sql(f"SELECT pg_terminate_backend({dbs[1].connection.info.backend_pid}, 1000)")
        return real(dbs, *rest)

    real = stripes.read
    monkeypatch.setattr(stripes, "read", lose_one)
    report, written, _ = export(2)
    assert failure(report) and not written


def test_no_scarce_connection_is_taken(pg, export):
    assert export(60)[2] == []
    with servers.pgbouncer(pg.server, pool_size=3) as pooler:
        assert export(2, url=pooler.url_of(pg.url.rpartition("/")[2]))[1:] == (export(1)[1], [])
    pg.sql(f"ALTER DATABASE {pg.url.rpartition('/')[2]} CONNECTION LIMIT 50")
    report, _, shared = export(2)
    assert ok(report).written == 2299 and shared == []


def test_a_user_who_may_not_see_the_servers_load_reads_alone(pg, export):
    user = as_user(pg, "REVOKE SELECT ON pg_stat_database FROM public")
    report, _, shared = export(2, url=user.url)
    assert ok(report).written == 2299 and shared == []


def test_an_earlier_table_is_not_kept_locked(pg, export, monkeypatch):
    def note_locks(*given):
        locked.extend(pg.sql("SELECT count(*) FROM pg_locks WHERE relation = 'a'::regclass"))
        return real(*given)

    pg.sql("CREATE TABLE a AS SELECT 1 AS id")
    locked, real = [], stripes.read
    monkeypatch.setattr(stripes, "read", note_locks)
    source = pg.reader(table=None, tables=["a", "t"])
    ok(run(source, {"write": "csv", "path": "{table}.csv"}, job={"speed": {"concurrency": 2}}))
    assert locked == [(0,)]
