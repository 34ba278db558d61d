"""A DuckDB file among other processes, connections and kinds of file."""

import _thread
import subprocess
import sys
import threading
from contextlib import closing, contextmanager
from pathlib import Path

import duckdb
import pyarrow as pa
import pytest

import levada_engine
from levada.errors import Interrupted, JobError
from levada_duckdb import inserting, snapshot
from levada_duckdb.database import DuckDb
from levada_duckdb.opening import few_threads
from levada_sql.connection import address_of
from levada_toolkit.values import Url
from tests.sql.helper import failure, ok, run, source

HOLDING = """import duckdb, sys
held = duckdb.connect(sys.argv[1], read_only=sys.argv[2] == 'r')
input('held\\n')"""
OUT = {"write": "json", "path": "out.jsonl"}


@contextmanager
def held(db, mode):
    command = [sys.executable, "-c", HOLDING, db.path, mode]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, **pipes) as process:
        assert process.stdout.readline()
        yield process.pid


def is_locked(path):
    command = [sys.executable, "-c", HOLDING, path, "w"]
    return b"Conflicting lock" in subprocess.run(command, capture_output=True, input=b"\n").stderr


def test_the_process_that_holds_the_file_is_named(duck):
    ok(duck.load("n\n1\n"))
    with held(duck, "w") as pid:
        for report in (
            duck.load("n\n2\n", mode="append", timeout_seconds=1),
            run(duck.reader(timeout_seconds=1), OUT),
        ):
            assert "another process holds the file" in failure(report)
            assert f"PID {pid}" in report.error
    assert duck.rows() == [(1,)]


def test_a_read_and_a_dry_run_share_the_file_with_other_readers(duck):
    ok(duck.load("n\n1\n"))
    with held(duck, "r"):
        assert duck.read() == [{"n": 1}]
        ok(duck.load("n\n2\n", request={"dry_run": True}, mode="upsert", keys=["n"], table="u"))


def test_the_callers_own_connection_is_joined_and_keeps_its_lock_and_settings():
    with closing(duckdb.connect("shop.duckdb")) as own:
        own.execute("SET autoinstall_known_extensions = false; SET TimeZone = 'Asia/Tokyo'")
        levada_engine.write([{"n": 1}], "shop.duckdb", table="t")
        assert levada_engine.read("shop.duckdb").read_all().to_pylist() == [{"n": 1}]
        assert own.execute("SELECT n, current_setting('TimeZone') FROM t").fetchall() == [
            (1, "Asia/Tokyo")
        ]
        assert is_locked("shop.duckdb")


def test_no_extension_is_installed(duck):
    setting = "SELECT current_setting('autoinstall_known_extensions') AS installs"
    assert duck.read(query=setting) == [{"installs": False}]
    ok(duck.load("n\n1\n", after_sql=f"CREATE TABLE seen AS {setting}"))
    assert duck.rows("seen") == [(False,)]


@pytest.mark.parametrize("content", ["", "n\n1\n"])
def test_another_kind_of_file_is_left_alone(lite, content):
    lite.sql("CREATE TABLE t (n)")
    Path("data.csv").write_text(content)
    for path in (lite.path, Path("data.csv")):
        before = path.read_bytes()
        assert "no DuckDB database" in failure(
            run(source("n\n2\n"), lite.writer(url=f"duckdb:///{path}"))
        )
        assert path.read_bytes() == before


def test_a_failed_read_or_a_dry_run_makes_no_file():
    writer = {"write": "sql", "url": "duckdb:///new.duckdb", "table": "t"}
    assert failure(run(source(["{"]), writer))
    ok(run(source("a\n1\n"), writer, dry_run=True))
    assert "no database file" in failure(
        run({"read": "sql", "url": writer["url"], "table": "t"}, OUT)
    )
    assert not list(Path().glob("new.*"))
    with pytest.raises(JobError, match="no settings"):
        run(source("a\n1\n"), writer | {"url": "duckdb:///new.duckdb?threads=1"})


def test_a_schema_may_have_the_files_name():
    for name in ("sales.t", "Sales.T"):
        levada_engine.write(
            [{"n": 1}], "sales.duckdb", table=name[6:], schema=name[:5], mode="append"
        )
    assert levada_engine.read("sales.duckdb", table="sales.t").read_all().num_rows == 2


def test_a_script_may_not_end_the_transaction(duck):
    ok(duck.load("n\n1\n"))
    assert "transaction" in failure(
        duck.load("n\n2\n", mode="append", before_sql="DELETE FROM t; COMMIT")
    )
    assert duck.rows() == [(1,)]


def test_a_commit_after_a_swallowed_error_is_no_success(duck, monkeypatch):
    def commit(self):
        with pytest.raises(duckdb.Error):
            self.connection.execute("SELECT error('unseen')").fetchall()
        super(DuckDb, self).commit()

    monkeypatch.setattr(DuckDb, "commit", commit)
    assert "aborted" in failure(duck.load("n\n1\n"))
    assert duck.tables() == []


def test_a_long_table_goes_in_and_out_in_parts_and_keeps_its_order(duck, monkeypatch):
    monkeypatch.setattr(inserting, "_GROUPS", 2)
    monkeypatch.setattr(snapshot, "_RANGE_ROWS", 100_000)
    numbers = pa.arange(0, 600_000)
    levada_engine.write(pa.table({"n": numbers}), duck.url, table="t")
    duck.sql(
        "DELETE FROM t WHERE n < 150000",
        "CREATE VIEW v AS FROM t",
        "CREATE TABLE r AS SELECT -n AS rowid, n FROM t",
    )
    for name in "tvr":
        assert (
            levada_engine.read(duck.url, table=name).read_all()["n"].combine_chunks()
            == numbers[150_000:]
        )


def test_a_reject_past_the_limit_in_mid_stream_is_told_as_such(duck):
    duck.sql("CREATE TABLE t (n integer NOT NULL)")
    error = failure(duck.load("n,m\n" + "1,1\n" * 200_000 + ",1\n"))
    assert "line 200002" in error and "Traceback" not in error
    assert (duck.columns(), duck.rows()) == (["n"], [])


def test_processes_that_make_one_file_at_once_all_load(tmp_path):
    script = "import levada_engine as e; e.write([{'n': 1}], 'new.ddb', table='t', mode='append')"
    runs = [subprocess.Popen([sys.executable, "-c", script]) for _ in range(4)]
    assert [each.wait() for each in runs] == [0] * 4
    assert levada_engine.read("new.ddb").read_all().num_rows == 4
    assert [path.name for path in tmp_path.iterdir()] == ["new.ddb"]


def test_ctrl_c_inside_a_statement_is_an_interruption(duck):
    endless = "SELECT sum(range % 7) FROM range(1e12::bigint)"
    # Where the calling thread does the work itself, DuckDB looks for a signal only at the end.
    with closing(DuckDb(address_of(Url(duck.url)), 2)) as db, pytest.raises(Interrupted):
        threading.Timer(0.3, _thread.interrupt_main).start()
        db.rows(endless)


def test_a_connection_that_has_rolled_back_lets_the_next_load_write(duck):
    with closing(DuckDb(address_of(Url(duck.url)), 30, writes=True)) as db:
        db.begin()
        assert "another load" in failure(duck.load("n\n1\n", timeout_seconds=0.2))
        db.rollback()
        ok(duck.load("n\n1\n"))


def test_an_insert_has_few_threads_unless_the_instance_is_shared():
    def threads():
        return db.execute("SELECT current_setting('threads')").fetchall()[0][0]

    with closing(duckdb.connect(config={"threads": 5})) as db:
        with db.cursor(), few_threads(db):
            assert threads() == 5
        db.execute("BEGIN").complete()
        with pytest.raises(duckdb.Error, match="had 2"), few_threads(db):
            db.execute(f"SELECT error('had {threads()}')").fetchall()
        db.execute("ROLLBACK").complete()
        assert threads() == 5
