from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import levada_engine
from tests.datasets.helper import files, read, write
from tests.files.helper import load, move, save


def filtered(where, reader="parquet", **options):
    steps = [
        {"read": reader, "path": "lake", **options},
        {"transform": "filter", "where": where},
        {"write": "json", "path": "out.jsonl"},
    ]
    report = levada_engine.run({"steps": steps, "params": {"year": 2026}})
    return len(report.steps[0].inputs), Path("out.jsonl").read_text()


def test_a_filter_skips_folders_and_gives_the_same_records():
    rows = [
        {"n": n, "year": 2025 + n % 2, "zip": zip}
        for n, zip in enumerate(["00501", "00501", "501", "501", None, None])
    ]
    write(rows, ["year", "zip"])
    for where, count in {
        "year = ${year} AND n > 1": 3,
        "zip = '501' AND YEAR < 2026": 1,
        "zip IS NULL": 2,
        "(year = 2025 AND n = 0) OR (zip = '501' AND n = 3)": 4,
        "year = 2025 OR n = 1": 6,
        "year + random() < 3000 AND year = 2025": 3,
        "year = 1999": 1,
    }.items():
        assert filtered(where) == (count, filtered(f"coalesce({where}, n < 0)")[1]), where
    assert filtered("year = '2025'", types={"year": "text"})[0] == 3
    for path in files("lake/year=2025"):
        path.write_text("damaged")
    assert filtered("year = 2026")[1].count("\n") == 3


def test_a_folders_type_rests_on_all_folders_whichever_are_read():
    for zip in ("00501", "501"):
        save(f"lake/zip={zip}/a.csv", "n\n1\n")
    assert filtered("zip = '501'", "csv") == (1, '{"n":1,"zip":"501"}\n')
    reader = {"read": "csv", "path": "lake", "incremental": True}
    for zip in ("502", "503", "K1A"):
        save(f"lake/zip={zip}/a.csv", "n\n1\n")
        move(reader, {"write": "json", "path": "out/{uuid}.jsonl"})
    found = sorted(record["zip"] for record in load("json", "out").records)
    assert found == ["00501", "501", "502", "503", "K1A"]


@pytest.mark.parametrize("renamed", [False, True])
def test_a_column_in_the_files_is_not_judged_by_its_folder(renamed):
    for year in (2025, 2026):
        Path(f"lake/year={year}").mkdir(parents=True)
        table = pa.table({"due" if renamed else "year": [2026]})
        pq.write_table(table, f"lake/year={year}/a.parquet")
    options = {"fields": [{"name": "year", "path": "due"}]} if renamed else {}
    assert filtered("year = 2026", **options) == (2, '{"year":2026}\n' * 2)


def test_a_glob_or_one_partition_has_the_types_that_were_written():
    write([{"a": "1", "n": 1, "b": "2"}], ["a", "b"])
    assert read("lake/**/*.parquet").to_pylist() == [{"a": "1", "n": 1, "b": "2"}]
    assert read("lake/a=1").to_pylist() == [{"n": 1, "b": "2"}]


@pytest.mark.parametrize("kind", ["parquet", "csv"])
def test_a_column_that_only_skipped_files_have_is_still_there(kind):
    write("k,n\na,1\n", ["k"], writer=kind)
    write("k,n,new\nb,2,3\n", ["k"], writer=kind, mode="append")
    assert filtered("k = 'a' AND new IS NULL", kind) == (1, '{"k":"a","n":1,"new":null}\n')


def test_a_data_set_may_lie_in_a_partition_and_have_a_column_named_much_like_one():
    write([{"k": "7", "K": 1}], ["k"], "lake/day=1")
    assert read().to_pylist() == [{"k": "7", "K": 1, "day": 1}]
