"""Files that grow, are touched or are renamed give each row once and whole."""

import gzip
import os
from pathlib import Path

import pytest

import levada_engine
from tests.nights.places import records, refusal, run

FILES = {"read": "csv", "path": "*.csv*", "incremental": True}
LONG_AGO = (1e9, 1e9)


def add(name, text):
    with open(name, "a") as file:
        file.write(text)


def test_a_file_is_known_by_its_records(target):
    def new():
        return run(FILES, target.writer()).written

    add("a.csv", "id,v\n1,1.50\n1,1.50\n")
    assert new() == 2
    os.utime("a.csv", LONG_AGO)
    assert new() == 0
    add("a.csv", "1,1.50\n2,2\n")
    os.rename("a.csv", "b.csv")
    add("a.csv", "id,v\n3,3\n")
    assert new() == 3
    Path("b.csv.gz").write_bytes(gzip.compress(Path("b.csv").read_bytes()))
    os.remove("b.csv")
    Path("a.csv").write_text("id,v\n4,4\n3,3\n")
    assert new() == 1
    assert target.values() == [1.5, 1.5, 1.5, 2, 3, 4]


@pytest.mark.parametrize("incremental", [True, {"field": "id"}])
def test_a_half_written_row_waits(target, incremental):
    steps = FILES | {"incremental": incremental}, target.writer()
    add("a.csv", "id,v\n1,5\n2,12")
    assert "left for the next run" in run(*steps).warnings[0]
    add("a.csv", "345\n3,6")
    assert [run(*steps).written for _ in range(2)] == [1, 1]
    assert target.values() == [5, 6, 12345]


@pytest.mark.parametrize("incremental", [True, {"field": "id"}])
def test_a_row_that_was_taken_for_whole_and_then_grows_stops_an_append(target, incremental):
    steps = FILES | {"incremental": incremental}, target.writer()
    add("a.csv", "id,v\n1,5\n2,12")
    os.utime("a.csv", LONG_AGO)
    assert [run(*steps).written for _ in range(2)] == [2, 0]
    add("a.csv", "345\n")
    assert "has grown since" in refusal(*steps)


def test_an_upsert_takes_a_last_row_without_a_line_break_at_once(target):
    add("a.csv", "id,v\n1,5\n2,12")
    assert run(FILES, target.writer("upsert")).written == 2
    add("a.csv", "345\n")
    run(FILES, target.writer("upsert"))
    assert target.values() == [5, 12345]


def test_a_file_that_is_written_anew_for_each_run_needs_no_line_break(target):
    add("a.csv", "id,v\n1,a\n2,b")
    run(FILES, target.writer())
    Path("a.csv").write_text("id,v\n3,c\n2,b\n4,d")
    run(FILES, target.writer())
    assert target.values() == ["a", "b", "c", "d"]


@pytest.mark.parametrize("incremental", [True, {"field": "id"}])
def test_a_row_that_waits_does_not_go_with_its_file(target, incremental):
    steps = FILES | {"incremental": incremental}, target.writer()
    add("a.csv", "id,v\n1,a\n2,b")
    run(*steps)
    os.rename("a.csv", "archived")
    add("a.csv", "id,v\n3,c\n")
    assert "is gone or has been replaced" in refusal(*steps)
    add("archived", "\n")
    os.rename("archived", "b.csv")
    run(*steps)
    assert target.values() == ["a", "b", "c"]


@pytest.mark.parametrize("pattern", ["", "/*", "/**", "/**/*"])
def test_readers_pass_over_the_state(source, place, pattern):
    source.hold(records((1, 1, "a")))
    run(source.reader(), (target := place("jsonl")).writer())
    assert (target.path.parent / "_levada").is_dir()
    found = levada_engine.read(f"{target.path.parent}{pattern}", read="json").read_all()
    assert found.to_pylist() == records((1, 1, "a"))
