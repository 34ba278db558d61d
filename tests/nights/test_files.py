"""Files that grow, are touched or are renamed give each row once and whole."""

import gzip
import os
import random
from itertools import product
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


def show(files):
    """Leaves just these files, each with these values."""
    for path in Path().glob("*.csv*"):
        if path.name not in files:
            path.unlink()
    for name, values in files.items():
        data = "".join(f"{value}\n" for value in ["v", *values]).encode()
        Path(name).write_bytes(gzip.compress(data) if name.endswith(".gz") else data)


OLD = list(range(40))
EDITED = [-1, *OLD[:7], *OLD[9:], 40]
DRAWS = list(product((10, 100, 400), "ab"))
MONDAY, TUESDAY = "s-2026-03-02.csv", "s-2026-03-03.csv"


@pytest.mark.parametrize(
    ("nights", "added"),
    [
        ([{"a.csv": OLD}, {"a.csv": [50], "a.1.csv.gz": EDITED}], [-1, 40, 50]),
        ([{"a.csv": OLD}, {"b.csv": [50]}, {"c.csv": EDITED[::-1]}], [-1, 40]),
        ([{"a.csv": OLD}, {"a.csv": [50]}, {"a.csv": [50], "c.csv": EDITED}], [-1, 40]),
        ([{"a.csv": OLD}, {"a.csv": OLD[15:], "b.csv": [*OLD[1:15], 40]}], [40]),
        ([{"a.csv": OLD[:20], "b.csv": OLD[20:]}, {"c.csv": [*OLD, 3]}], [3]),
        ([{"a.csv": [1, 2, 3]}, {"b.csv": [1, 4, 3]}], [4]),
        ([{MONDAY: OLD}, {TUESDAY: [*OLD, 40]}], [40]),
        ([{MONDAY: OLD}, {"s-2026-03-02-v2.csv": EDITED}], [-1, 40]),
    ],
    ids=["rotated", "back", "back later", "split", "merged", "small", "growing export", "dated"],
)
def test_a_file_that_repeats_most_of_a_gone_one_stops_until_the_job_says_what_it_is(
    target, nights, added
):
    for files in nights[:-1]:
        show(files)
        run(FILES, target.writer())
    before = target.values()
    show(nights[-1])
    assert "`similar_files: new`" in refusal(FILES, target.writer())
    run(FILES | {"similar_files": "same"}, target.writer())
    assert run(FILES, target.writer()).written == 0
    assert target.values() == sorted(before + added)


def test_snapshots_and_files_that_share_records_by_chance_are_loaded_whole(target):
    rng = random.Random(1)
    nights = [
        {MONDAY: OLD},
        {TUESDAY: OLD},
        {"s 4.3.2026.csv": EDITED},
        {"2026-03 s-2026-03-05.csv": OLD},
        {"2026-03 s-2026-03-06.csv": EDITED},
        {"a.csv": [50, 51, 52, 53]},
        {"b.csv": [53, 54, 50, 55], "c.csv": [52]},
        *({f"{kinds}-{n}.csv": rng.choices(range(100, 100 + kinds), k=200)} for kinds, n in DRAWS),
    ]
    for files in nights:
        show(files)
        assert run(FILES, target.writer()).written == sum(map(len, files.values()))
    for name, values in ("d.csv", EDITED), ("e.csv", EDITED), ("e.csv", OLD):
        show({name: values})
        assert run(FILES | {"similar_files": "new"}, target.writer()).written == len(values)


def test_a_file_is_known_when_its_date_is_corrected_or_it_comes_back_compressed(target):
    show({MONDAY: OLD, "a.csv": [50, 51]})
    run(FILES, target.writer())
    os.rename(MONDAY, TUESDAY)
    Path("a.csv").write_text("v\n52\n")
    assert run(FILES, target.writer()).written == 1
    show({"a.1.csv.gz": [50, 51, 53]})
    assert run(FILES, target.writer()).written == 1


def test_a_new_file_is_not_taken_for_what_another_held_before_it_was_rewritten(target):
    nights = [{"north.csv": [7]}, {"north.csv": [8]}, {"north.csv": [8], "south.csv": [7]}]
    for files in nights:
        show(files)
        assert run(FILES, target.writer()).written == 1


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
