import random
import resource
from collections import Counter
from datetime import UTC, date, datetime, time
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import levada_engine
from levada_toolkit.datasets import folders as naming
from levada_toolkit.datasets import grouping
from tests.datasets.helper import agreed, files, folders, read, source, tree, write
from tests.files.helper import failure, load, move, save

AWKWARD = [None, "", "007", "7", "NULL", "null", "x/y", "x/", "5%20", "12:30", "né", "東京", "eu"]
AWKWARD += [
    "EU",
    "..",
    ".",
    " a ",
    "a=b",
    "a+b",
    "a\\b",
    "a\nb",
    "*",
    "[a]",
    "_temporary",
    "{table}",
]


def test_awkward_values_get_a_folder_each_and_come_back_in_every_reader():
    rows = [{"k": value, "n": n} for n, value in enumerate(AWKWARD * 2)]
    write(rows, ["k"])
    assert agreed(["k", "n"]) == Counter((row["k"], row["n"]) for row in rows)
    assert len(set(folders())) == len(files()) == len(AWKWARD)
    assert {"k=x%2Fy", "k=5%2520", "k=12%3A30", "k=né", "k=", "k=EU"} <= set(folders())
    assert read().column_names == ["k", "n"]


@pytest.mark.parametrize(
    ("writer", "path", "suffix"),
    [
        ("csv", "lake", "csv"),
        ("csv", "lake.tsv.gz", "tsv.gz"),
        ("json", "lake", "jsonl"),
        ("excel", "lake", "xlsx"),
    ],
)
def test_every_format_has_data_sets(writer, path, suffix):
    rows = [{"id": n, "k": k, "v": "a,b"} for n, k in enumerate([None, "", "007", "7", "x/é"])]
    write(rows, ["k"], path, writer)
    write([{"v": "c", "k": "7", "id": 3}], ["k"], path, writer, mode="replace", replace_by=["k"])
    rows[3]["v"] = "c"
    assert len(files(path, suffix)) == 5
    back = sorted(load(writer, path).records, key=lambda row: row["id"])
    assert [list(row.items()) for row in back] == [list(row.items()) for row in rows]


@pytest.mark.parametrize("writer", ["csv", "json", "excel"])
def test_rows_that_hold_nothing_but_their_partition_are_kept(writer):
    for number, others in enumerate(({"a": None}, {"a": None, "b": None})):
        rows = [{"k": 1} | others, {"k": 1} | others, {"k": 2} | others | {"a": "x"}]
        report = write(rows, ["k"], f"lake{number}", writer)
        assert report.written == 3
        assert load(writer, f"lake{number}").records == rows


def test_json_keeps_a_partition_field_that_its_folder_would_change():
    nights = [[1, "1", True, None, "x"], [2], ["y"]]
    rows = [{"k": k, "t": "2026-01-01T00:00:00+02:00", "n": 0} for keys in nights for k in keys]
    for night in (rows[:5], rows[5:6], rows[6:]):
        write(night, ["k", "t"], writer="json", mode="append")
    assert sorted(map(repr, load("json", "lake").records)) == sorted(map(repr, rows))


def test_partition_columns_keep_their_types():
    table = pa.table(
        {
            "day": [date(2026, 1, 5), None],
            "n": pa.array([-1, 20], pa.int16()),
            "text": ["501", "502"],
            "yes": [True, False],
            "price": [Decimal("1.50"), Decimal("100.00")],
            "f": [1.5, 1e300],
            "at": [datetime(2026, 1, 5, 10, tzinfo=UTC), datetime(2026, 1, 5, 0, 0, 0, 500, UTC)],
            "clock": [time(12, 30), time(0, 0, 0, 120000)],
            "v": [1, 2],
        }
    )
    write(table, keys := table.column_names[:-1])
    write(table, keys, mode="replace", replace_by=keys)
    assert read().sort_by("v").equals(table)


def test_a_value_that_no_folder_can_say_is_a_reject():
    rows = [{"k": k, "n": 1} for k in ("a", "__HIVE_DEFAULT_PARTITION__", "é" * 200)]
    assert "stands for null" in failure(write, rows, ["k"])
    assert not Path("lake").exists()
    report = write(rows, ["k"], rejects=2)
    assert (report.written, agreed(["k"])) == (1, {("a",): 1})
    assert "line 3" in list(levada_engine.rejects(report.run))[1]["position"]


def test_an_encoders_rejects_name_their_own_rows():
    rows = [{"k": n % 2, "v": "é" if n == 3 else "e"} for n in range(6)]
    report = write(rows, ["k"], writer="csv", encoding="ascii", rejects=1)
    assert report.written == len(load("csv", "lake").records) == 5
    assert "line 4" in next(iter(levada_engine.rejects(report.run)))["position"]


def test_values_stay_apart_on_a_disk_that_ignores_case(monkeypatch):
    assert not naming.is_case_blind(str(Path("lake").absolute()))
    monkeypatch.setattr(naming, "is_case_blind", lambda _: True)
    write([{"k": "eu", "n": 1}], ["k"])
    write([{"k": "EU", "n": 2}, {"k": "Eu", "n": 3}], ["k"], mode="append")
    write([{"k": "EU", "n": 4}], ["k"], mode="replace", replace_by=["k"])
    assert len({folder.lower() for folder in folders()}) == 3
    assert agreed(["k", "n"]) == {("eu", 1): 1, ("EU", 4): 1, ("Eu", 3): 1}


def test_many_partitions_in_random_order_take_few_open_files_and_one_file_each(monkeypatch):
    for name, size in (
        ("RUN_BYTES", 2000),
        ("CHUNK_BYTES", 500),
        ("SHARE_BYTES", 3000),
    ):
        monkeypatch.setattr(grouping, name, size)
    rng = random.Random(1)
    keys = [rng.choice((0, rng.randrange(120))) for _ in range(6000)]
    table = pa.table({"a": [k % 7 for k in keys], "b": keys, "n": range(6000)})
    pq.write_table(table, "in.parquet", row_group_size=500)
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (len([*Path("/dev/fd").iterdir()]) + 80, limits[1]))
    try:
        target = {"write": "parquet", "path": "lake", "partition_by": ["a", "b"]}
        move({"read": "parquet", "path": "in.parquet"}, target)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert len(files()) == len(set(keys))
    assert read().sort_by("n").equals(table)
    largest = pq.read_table(files("lake/a=0/b=0")[0])["n"].to_pylist()
    assert largest == sorted(largest)


def test_large_partitions_are_split_by_size():
    rows = [{"k": n % 2, "v": f"{n:040}x"} for n in range(200)]
    write(rows, ["k"], writer="csv", max_file_mb=0.001)
    sizes = [path.stat().st_size for path in files("lake", "csv")]
    assert max(sizes) <= 1000 < sum(sizes) / 5
    assert sorted(load("csv", "lake").records, key=lambda row: row["v"]) == rows


@pytest.mark.parametrize("by", [["day", "shop"], ["shop"]])
def test_random_nights_match_a_model(by):
    rng, model, names = random.Random(len(by)), [], ["day", "shop", "n"]
    for night in range(6):
        rows = [
            (rng.choice([None, "mon", "tue"]), rng.choice([None, "007", "7"]), night * 10 + n)
            for n in range(rng.randint(1, 6))
        ]
        scope = [None, [0], [0, 1], None, [1], []][night]
        options = {"mode": "append"}
        if scope is not None:
            options = {"mode": "replace", "replace_by": [names[at] for at in scope]}
            gone = {tuple(row[at] for at in scope) for row in rows}
            model = [row for row in model if tuple(row[at] for at in scope) not in gone]
        model += rows
        write([dict(zip(names, row, strict=True)) for row in rows], by, **options)
        assert agreed(names) == Counter(model)
    assert all(any(path.iterdir()) for path in Path("lake").rglob("*=*"))


def test_replace_by_keeps_the_null_rows_of_a_file_and_leaves_other_files_alone():
    write("day,n\nmon,1\n,2\n", mode="append")
    write("day,n\ntue,3\n", mode="append")
    before = set(files())
    write("day,n\nmon,4\n", mode="replace", replace_by=["day"])
    assert agreed(["day", "n"]) == {(None, 2): 1, ("tue", 3): 1, ("mon", 4): 1}
    assert len(before & set(files())) == 1


def test_a_folder_that_another_program_wrote_keeps_its_spelling_and_types():
    for folder in ("k=n%C3%A9", "k=b"):
        Path("lake", folder).mkdir(parents=True)
        pq.write_table(pa.table({"n": pa.array([1], pa.int32())}), f"lake/{folder}/data_0.parquet")
    save("lake/_SUCCESS", ""), save("lake/_README.md", "Ours")
    write("k,n\nné,2\n", ["k"], mode="replace", replace_by=["k"])
    assert agreed(["k", "n"]) == {("né", 2): 1, ("b", 1): 1}
    assert (folders(), read()["n"].type) == (["k=b", "k=n%C3%A9"], pa.int32())
    write("k,n\nc,2\n", ["n"], mode="replace")
    assert (folders(), Path("lake/_README.md").exists()) == (["n=2"], True)


MISTAKES = [
    ({}, "Choose a `mode`"),
    ({"mode": "append", "by": ["n"]}, "is partitioned by k, and this job partitions by n"),
    ({"mode": "append", "by": ["kk"]}, 'there is no field "kk"'),
    ({"mode": "append", "by": ["k", "n"]}, "names every field"),
    ({"mode": "append", "by": ["k", "K"]}, "twice"),
    ({"mode": "append", "replace_by": ["k"]}, "needs `mode: replace`"),
    ({"mode": "replace", "replace_by": ["x"]}, 'there is no field "x"'),
    ({"mode": "replace", "records": "k,n\n"}, "allow_empty"),
    ({"mode": "replace", "writer": "csv"}, "no part of a data set of .csv files"),
    ({"mode": "replace", "writer": "csv", "path": "./"}, "no part of a data set"),
    ({"mode": "replace", "writer": "csv", "replace_by": ["n"]}, "must be in `partition_by`"),
    ({"mode": "append", "manifest": "m.json"}, "is for single files"),
    ({"path": "in.csv"}, "is a file"),
    ({"by": [], "path": "lake/k={k}/part.parquet"}, "set `partition_by: [k]`"),
    ({"by": [], "path": "a.parquet", "mode": "append"}, "its only mode is replace"),
]


def test_a_mistake_changes_nothing():
    write("k,n\na,1\n", ["k"])
    before = tree()
    for options, message in MISTAKES:
        assert message in failure(write, **{"records": "k,n\na,2\n", "by": ["k"]} | options)
        assert tree() == before


def test_an_empty_load_may_empty_it_and_a_dry_run_does_nothing():
    write("k,n\na,1\n", ["k"])
    before, target = tree(), {"write": "parquet", "path": "lake", "partition_by": ["k"]}
    job = {"steps": [source("k,n\nb,1\n"), target | {"mode": "replace"}]}
    levada_engine.run(job, dry_run=True)
    assert tree() == before
    write("k,n\n", ["k"], mode="replace", allow_empty=True)
    assert files() == []


def test_the_command_writes_and_reads_a_data_set(levada):
    save("in.csv", "id,zip\n1,00501\n2,501\n")
    copy = ("copy", "in.csv", "lake", "--to", "parquet", "-w", "partition_by=zip")
    write("id,zip\n1,00501\n2,501\n", ["zip"])
    levada(*copy, "--mode", "append")
    levada("copy", "lake", "out.csv")
    assert Path("out.csv").read_text() == "id,zip\n1,00501\n1,00501\n2,501\n2,501\n"


@pytest.mark.parametrize("by", [["v"], []])
def test_cells_that_are_one_number_stay_two_keys(by):
    write("v,n\n1.1,1\n1.10,2\n", by, mode="replace", replace_by=["v"])
    write("v,n\n1.10,3\n", by, mode="replace", replace_by=["v"])
    assert read().sort_by("n").to_pydict() == {"v": ["1.1", "1.10"], "n": [1, 3]}


def test_folders_and_files_as_arrow_names_them():
    pq.write_to_dataset(pa.table({"v": ["1.1", "1.10"], "n": [1, 2]}), "lake", ["v"])
    write("v,n\n1.10,3\n", ["v"], mode="replace", replace_by=["v"])
    assert read().sort_by("n").to_pydict() == {"v": ["1.1", "1.10"], "n": [1, 3]}
    pq.write_to_dataset(pa.table({"n": [1]}), "flat")
    write("n\n2\n", path="flat/", mode="append")
    assert sorted(read("flat")["n"].to_pylist()) == [1, 2]
