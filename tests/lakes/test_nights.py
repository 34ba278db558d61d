"""State, races and other tools' work between two runs."""

import sqlite3
from contextlib import closing, contextmanager
from pathlib import Path
from unittest.mock import patch

import pyarrow as pa
import pytest

import levada_engine
from levada.errors import LevadaError
from levada_toolkit.lakes import state
from levada_toolkit.lakes.table import Table


def feed(count):
    Path("feed.csv").write_text("id,v\n" + "".join(f"{n},a\n" for n in range(count)))
    return {"read": "csv", "path": "feed.csv", "incremental": {"field": "id"}}


def ids(lake):
    return sorted(row["id"] for row in lake.rows())


@pytest.fixture
def elsewhere(monkeypatch, tmp_path_factory):
    """Moves to a machine that knows of no earlier run."""
    return lambda: monkeypatch.setenv("LEVADA_HOME", str(tmp_path_factory.mktemp("home")))


@contextmanager
def before_commit(work, nth=1):
    real, calls = Table.commit, []

    def commit(table):
        calls.append(table)
        if len(calls) == nth:
            work()
        return real(table)

    with patch.object(Table, "commit", commit):
        yield


def test_the_state_outlives_compaction_and_expiry_but_no_rollback(lake, elsewhere, monkeypatch):
    monkeypatch.setattr(state, "_INLINE_BYTES", 10)
    for count in (2, 4):
        lake.load(feed(count), mode="append")
    lake.maintain()
    elsewhere()
    report = lake.load(feed(6), mode="append")
    assert report.written == 2 and not report.notes and not report.warnings
    assert len(list(lake.folder.rglob("_levada/state-*"))) == 1
    commits = lake.commits()
    assert lake.load(feed(6), mode="append").written == 0 and lake.commits() == commits
    lake.roll_back(1)
    assert lake.load(feed(7), mode="append").written == 3
    assert ids(lake) == list(range(7))
    lake.empty()
    assert lake.load(feed(7), mode="append").written == 7


def test_of_two_runs_from_one_state_one_commits(lake, elsewhere):
    for count in (2, 4):

        def rival(count=count):
            elsewhere()
            lake.load(feed(count), mode="append")

        with before_commit(rival), pytest.raises(LevadaError, match="another run has just"):
            lake.load(feed(count), mode="append")
    assert ids(lake) == [0, 1, 2, 3] and len(lake.data_files()) == 2


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"mode": "replace", "replace_by": ["p"]}, [(1, "ours", "a"), (3, "theirs", "b")]),
        (
            {"mode": "upsert", "keys": ["id"]},
            [(1, "ours", "a"), (2, "theirs", "a"), (3, "theirs", "b")],
        ),
    ],
)
def test_a_load_that_is_overtaken_goes_on_from_the_new_version(lake, options, expected):
    theirs = [{"id": n, "v": "theirs", "p": p} for n, p in enumerate("aab", 1)]
    for _ in ("as the table is made", "and once it has rows"):
        with before_commit(lambda: lake.load(theirs, mode="replace", partition_by=["p"])):
            lake.load("id,v,p\n1,ours,a\n", partition_by=["p"], **options)
        assert lake.pairs() == expected


def test_it_stops_if_the_columns_have_changed_meanwhile(lake):
    lake.load("id\n1\n")
    with (
        before_commit(lambda: lake.load([{"w": 1}], mode="append")),
        pytest.raises(LevadaError) as raised,
    ):
        lake.load("id,w\n2,x\n", mode="append")
    assert "has changed the columns" in str(raised.value)
    assert lake.pairs() == [(1, None), (None, 1)] and len(lake.data_files()) == 2


def test_rows_that_another_engine_adds_meanwhile_stay(lake):
    lake.load(feed(1), mode="append")
    with before_commit(lambda: lake.append(pa.table({"id": [9], "v": ["z"]}))):
        lake.load(feed(2), mode="append")
    assert lake.load(feed(2), mode="append").written == 0
    assert ids(lake) == [0, 1, 9]


def shop(script):
    with closing(sqlite3.connect("shop.db")) as db:
        db.executescript(script)
    return {"read": "sql", "url": "sqlite:///shop.db"}


def test_a_failure_between_two_tables_is_told_and_its_rerun_doubles_nothing(lake):
    source = shop("CREATE TABLE t AS SELECT 1 id UNION SELECT 2; CREATE TABLE s AS SELECT 3 id")
    option = "path" if lake.format == "delta" else "table"
    each = {option: lake.options[option][:-1] + "{table}", "mode": "append"}
    job = lake.job(source | {"tables": "*"}, **each)

    def fail():
        raise LevadaError("the disk is full.")

    with before_commit(fail, nth=2):
        report = levada_engine.run(job, check=False)
    assert (report.steps[-1].outcome, report.written) == ("partly written", 1)
    levada_engine.run(job)
    assert ids(lake) == [1, 2]
    assert lake.read(**{option: each[option].format(table="s")}).to_pydict() == {"id": [3]}
    assert "{table}" in lake.failure(source | {"tables": "*"}, mode="append")


def test_an_incremental_mirror_follows_deletes(lake):
    source = shop(
        "CREATE TABLE t (id INTEGER PRIMARY KEY, seq INT);"
        "INSERT INTO t VALUES (1, 1), (2, 2), (3, 3)"
    ) | {"table": "t", "incremental": {"field": "seq"}}
    lake.load(source, mode="mirror")
    shop("DELETE FROM t WHERE id = 1")
    assert lake.load(source, mode="mirror").deleted == 1
    shop("UPDATE t SET seq = 4 WHERE id = 2")
    assert lake.load(source, mode="mirror").written == 1
    assert lake.pairs() == [(2, 4), (3, 3)]


def test_a_table_is_an_incremental_source(lake):
    source = {"read": lake.format, **lake.options, "incremental": {"field": "id"}}
    job = {"steps": [source, {"write": "sql", "url": "sqlite:///o.db", "mode": "append"}]}
    for count, new in ((2, 2), (5, 3)):
        lake.load(feed(count), mode="append")
        lake.maintain()
        assert levada_engine.run(job).written == new
