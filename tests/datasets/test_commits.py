"""Failures amid a commit, two runs at once, and feeds."""

import sqlite3
from contextlib import closing
from itertools import count
from pathlib import Path
from unittest.mock import patch

import pytest

import levada_engine
from levada.errors import LevadaError
from levada_toolkit.datasets import reading
from levada_toolkit.datasets.load import DatasetLoad
from levada_toolkit.datasets.log import Log
from tests.datasets.helper import agreed, bag, files, read, write
from tests.files.helper import failure, load, move, save

BY_DAY = {"by": ["day"], "mode": "replace", "replace_by": ["day"]}
APPEND = {"by": ["day"], "mode": "append"}


def before(owner, name, action, nth=1):
    """Runs `action` before one call of a method."""
    real, calls = getattr(owner, name), count(1)

    def changed(*arguments):
        if next(calls) == nth:
            action()
        return real(*arguments)

    return patch.object(owner, name, changed)


def full_disk():
    raise LevadaError("the disk is full.")


def other(records, **options):
    """Another job's run."""
    target = {"write": "parquet", "path": "lake", "partition_by": options.pop("by"), **options}
    levada_engine.run(
        {"name": "other", "steps": [{"read": "csv", "path": save("o.csv", records)}, target]}
    )


@pytest.mark.parametrize(
    ("options", "method", "nth"), [(APPEND, "_create", 3), (BY_DAY, "_remove", 1)]
)
def test_a_load_that_is_partly_in_place_is_not_read_and_the_next_run_ends_it(
    options, method, nth, monkeypatch
):
    monkeypatch.setattr(reading, "_WAIT_SECONDS", 0.1)
    write("day,n\nmon,1\n", **APPEND)
    with before(Log, method, full_disk, nth):
        assert "The next run" in failure(write, "day,n\nmon,2\ntue,3\n", **options)
    assert "only partly in place" in failure(read)
    write("day,n\nmon,2\ntue,3\n", **options)
    assert agreed(["n"]) == {(2,): 1, (3,): 1} | ({(1,): 1} if options is APPEND else {})
    assert not list(Path("lake").rglob("pending-*"))


def test_a_failure_before_the_commit_leaves_nothing():
    with before(Log, "commit_load", full_disk):
        assert "disk is full" in failure(write, "day,n\nmon,1\n", **APPEND)
    assert not [path for path in Path("lake").rglob("*") if path.is_file()]


@pytest.mark.parametrize(
    ("ours", "records", "theirs", "rows"),
    [
        (APPEND, "day,n\nmon,3\n", APPEND, [1, 2, 3]),
        (BY_DAY, "day,n\ntue,3\n", BY_DAY, [2, 3]),
        (BY_DAY, "day,n\nmon,3\n", APPEND, [2]),
        (APPEND, "day,n\nmon,3.5\n", APPEND | {"schema_changes": "evolve"}, None),
        (BY_DAY | {"replace_by": ["n"]}, "day,n\nmon,2\n", APPEND, None),
    ],
)
def test_two_runs_at_once_end_as_one_after_the_other_or_one_stops(ours, records, theirs, rows):
    write("day,n\nmon,1\n", **APPEND)
    with before(DatasetLoad, "commit", lambda: other(records, **theirs)):
        if rows:
            write("day,n\nmon,2\n", **ours)
        else:
            assert "another run has just changed" in failure(write, "day,n\nmon,2\n", **ours)
    assert agreed(["n"]) == {(n,): 1 for n in rows or (1, float(records[10:]))}


def test_a_slow_run_does_not_bring_back_what_a_later_one_has_replaced():
    with before(Log, "_create", lambda: other("day,n\nmon,3\n", **BY_DAY)):
        write("day,n\nmon,1\ntue,2\n", **APPEND)
    assert agreed(["n"]) == {(3,): 1, (2,): 1}


@pytest.mark.parametrize("writer", ["parquet", "csv"])
def test_a_feed_adds_only_what_the_data_set_lacks(writer):
    write("day,zip,v\nmon,007,1.5\n", ["day"], writer=writer)
    target = {"write": writer, "path": "lake", "partition_by": ["day"]}
    for rows in ("mon,007,1.5\nmon,7,2\n", "mon,007,1.5\nmon,7,2\ntue,8,3\n", None):
        rows and save("in.csv", f"day,zip,v\n{rows}")
        report = move({"read": "csv", "path": "in.csv", "incremental": True}, target)
        assert report.written == bool(rows)
    assert sorted(row["zip"] for row in load(writer, "lake").records) == ["007", "7", "8"]


def test_a_feed_that_replaces_days_gives_each_day_all_of_its_rows():
    reader = {"read": "csv", "path": "in", "incremental": True}
    target = {"write": "parquet", "path": "lake", "partition_by": ["day"], "mode": "replace"}
    for n in (1, 2):
        save(f"in/{n}.csv", f"day,n\nmon,{n}\n")
        move(reader, target | {"replace_by": ["day"]})
    assert agreed(["n"]) == {(1,): 1, (2,): 1}
    assert "only the new records" in failure(move, reader, target)


@pytest.mark.parametrize("head_bytes", [1, 1000], ids=["without a spool", "spooled"])
def test_several_tables_commit_together(monkeypatch, head_bytes):
    monkeypatch.setattr("levada_engine.running.provisional.HEAD_BYTES", head_bytes)
    with closing(sqlite3.connect("in.db")) as db:
        db.executescript("CREATE TABLE a AS SELECT 1 k, 2 n; CREATE TABLE b AS SELECT 3 n")
    reader = {"read": "sql", "url": "sqlite:///in.db", "tables": "*"}
    target = {"write": "parquet", "path": "lake/{table}/", "mode": "append"}
    target["tables"] = {"a": {"partition_by": ["k"]}}
    with before(Log, "_create", full_disk, 4):
        failure(move, reader, target)
    move(reader, target)
    assert (agreed(["k", "n"], "lake/a"), bag(read("lake/b"))) == ({(1, 2): 1}, {(3,): 1})
    assert len(files()) == 2


def test_a_feed_can_go_into_workbooks():
    for rows in ("1\n", "1\n2\n"):
        reader = {"read": "csv", "path": save("in.csv", f"n\n{rows}"), "incremental": True}
        move(reader, {"write": "excel", "path": "out/{uuid}.xlsx"})
    assert sorted(row["n"] for row in load("excel", "out").records) == [1, 2]


def test_a_run_whose_pack_was_taken_for_a_leftover_stores_it_again(monkeypatch):
    monkeypatch.setattr("levada_toolkit.datasets.log._ORPHAN_SECONDS", -1)

    def rival():
        other("day,n\ntue,2\n", **APPEND)
        assert not list(Path("lake").rglob("pending-*"))

    with before(Log, "commit_load", rival), before(Log, "carry_out", full_disk, 2):
        failure(write, "day,n\nmon,1\n", **APPEND)
    other("day,n\nwed,3\n", **APPEND)
    assert agreed(["n"]) == {(1,): 1, (2,): 1, (3,): 1}


def test_an_incremental_read_knows_the_records_of_a_replaced_file():
    read_on = {"read": "parquet", "path": "lake/", "incremental": True}
    job = {
        "name": "on",
        "steps": [read_on, {"write": "sql", "url": "sqlite:///t.db", "mode": "append"}],
    }
    nights = (
        ("k,v\na,1\na,2\nb,1\n", {}, 3),
        ("k,v\na,2\n", {"mode": "append"}, 1),
        ("k,v\na,3\na,2\na,2\na,1\n", {"mode": "replace", "replace_by": ["k"]}, 1),
        ("k,v\nb,1\na,2\na,2\na,2\n", {"mode": "replace"}, 1),
    )
    for text, options, new in nights:
        write(text, ["k"], **options)
        assert levada_engine.run(job).written == new
