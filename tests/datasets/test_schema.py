from datetime import date, datetime, time
from decimal import Decimal
from pathlib import Path
from uuid import UUID

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from levada.contract import Entry
from levada_toolkit.datasets import series
from levada_toolkit.datasets.layout import Notes
from levada_toolkit.datasets.stored import StoredFiles
from levada_toolkit.object_store import Fault
from tests.datasets.helper import agreed, bag, by_duckdb, files, read, source, tree, types, write
from tests.files.helper import failure, move
from tests.naming import assert_apart, nights

PLACES = {
    "partitions": lambda _: {"by": ["k"], "mode": "append"},
    "days": lambda night: {"path": f"lake/orders-2026-01-0{night}.parquet"},
}


@pytest.fixture(params=PLACES)
def night(request):
    nights = iter(range(1, 10))
    return lambda records, **options: write(
        records, **PLACES[request.param](next(nights)) | options
    )


def test_later_numbers_fit_the_first_nights_type_or_follow_schema_changes(night):
    values = ["1.5", "12345.678", "10"]
    for value in values:
        assert "widen" not in str(night(f"k,v\na,{value}\n").notes)
    assert types("v") == {pa.decimal128(38, 10)}
    assert agreed(["v"]) == {(Decimal(value),): 1 for value in values}
    before, fine = tree(), "0.123456789012"
    assert "at most 28 digits and 10 places" in failure(night, f"k,v\nb,{fine}\n")
    assert tree() == before
    night(f"k,v\nb,{fine}\n", schema_changes="evolve")
    assert types("v") == {pa.decimal128(38, 20)}
    assert agreed(["v"]) == {(Decimal(value),): 1 for value in (*values, fine)}


def test_columns_come_and_go(night):
    night("k,id,zip\na,1,007\n")
    night("ZIP,k\n7,a\n")
    assert agreed(["id", "zip"]) == {(1, "007"): 1, (None, "7"): 1}
    assert 'lacks the columns "new"' in failure(night, "k,new\na,1\n", schema_changes="fail")
    night("k,new\na,1\n")
    rows = {(1, "007", None): 1, (None, "7", None): 1, (None, None, 1): 1}
    assert bag(read(), names := ["id", "zip", "new"]) == rows
    assert bag(by_duckdb(more=", union_by_name=true"), names) == rows


@pytest.mark.parametrize(
    ("first", "second", "values"),
    [
        ("10", "1.5", [Decimal(10), Decimal("1.5")]),
        ("10", "n/a", ["10", "n/a"]),
        ("2026-01-05", "2026-01-05T10:00:00", [datetime(2026, 1, 5), datetime(2026, 1, 5, 10)]),
    ],
)
def test_evolve_widens_the_earlier_files_too(first, second, values):
    write(f"k,v\na,{first}\n", ["k"])
    assert write(f"k,v\nb,{second}\n", ["k"], mode="append", rejects=1).rejected == 1
    write(f"k,v\nb,{second}\n", ["k"], mode="append", schema_changes="evolve")
    assert agreed(["v"]) == {(value,): 1 for value in values}
    assert len(types("v")) == 1


def test_a_column_of_nulls_gets_its_type_with_its_first_values():
    for value in ("", "5", ""):
        write(f"k,id,v\n{value},1,{value}\n", ["k"], mode="append")
        write(f"id,v\n1,{value}\n", path="nightly/{uuid}.parquet")
    assert (types("v"), agreed(["k", "v"])) == ({pa.int64()}, {(None, None): 2, (5, 5): 1})
    # Files that the job has named itself are rewritten only under `evolve`.
    assert agreed(["v"], "nightly") == {(None,): 2, ("5",): 1}


def test_a_partition_column_has_one_type_on_every_night():
    write("zip,n\n00501,1\n501,2\n", ["zip"])
    write("zip,n\n501,3\n", ["zip"], mode="replace")
    assert read()["zip"].to_pylist() == ["501"]
    write("zip,n\n501,1\n", ["zip"], "numbers")
    assert "expected an integer" in failure(
        write, "zip,n\nK1A,2\n", ["zip"], "numbers", mode="append"
    )
    write("zip,n\nK1A,2\n", ["zip"], "numbers", mode="append", schema_changes="evolve")
    assert agreed(["zip"], "numbers") == {("501",): 1, ("K1A",): 1}


def test_types_are_those_that_spark_reads_unless_a_value_would_change(night):
    nanos = pa.timestamp("ns")
    table = pa.table(
        {
            "k": ["a"],
            "round": pa.array([1000], nanos),
            "fine": pa.array([1001], nanos),
            "inner": pa.array([[1000]], pa.list_(nanos)),
            "clock": [time(12, 30)],
            "wide": pa.array([Decimal("1.5")], pa.decimal256(60, 30)),
            "huge": pa.array([Decimal(10**45)], pa.decimal256(60, 0)),
            "id": pa.array([UUID(int=1).bytes], pa.uuid()),
        }
    )
    night(table), night(table)
    stored = {name: types(name) for name in table.column_names[1:]}
    assert stored == {
        "round": {pa.timestamp("us")},
        "fine": {nanos},
        "inner": {pa.list_(pa.field("element", pa.timestamp("us")))},
        "clock": {pa.string()},
        "wide": {pa.decimal128(38, 20)},
        "huge": {pa.decimal256(60, 0)},
        "id": {pa.string()},
    }
    assert bag(read(), ["clock", "wide", "id"]) == {(time(12, 30), 1.5, str(UUID(int=1))): 2}
    finer = table.set_column(1, "round", table["fine"])
    assert "in microseconds" in failure(night, finer)
    write(table, ["k"], "exact", portable_types=False)
    assert read("exact").equals(table)


def test_nested_columns_gain_fields_and_never_lose_one():
    for item in ({"a": 1}, {"b": "x"}, {"a": 2}):
        write(pa.table({"k": ["a"], "items": [[item]]}), ["k"], mode="append")
    found = [tuple(items[0].values()) for items in by_duckdb()["items"].to_pylist()]
    assert sorted(found, key=str) == [(1, None), (2, None), (None, "x")]
    other = pa.table({"k": ["a"], "items": [[{"a": 1.5}]]})
    assert "cannot keep one schema" in failure(write, other, ["k"], mode="append")


def test_json_and_long_numbers_survive_a_rewrite():
    rows = [{"day": day, "tags": [1, "a"], "big": 10**40} for day in ("mon", "tue")]
    write(rows, mode="append")
    before = read().sort_by("day")
    write(rows[:1], mode="replace", replace_by=["day"])
    assert read().sort_by("day").equals(before, check_metadata=True)


def test_only_the_jobs_own_earlier_files_decide():
    Path("lake").mkdir()
    for name in ("orders-old.parquet", "returns-2026-01-01.parquet", "orders-2026-01-02.parquet"):
        pq.write_table(pa.table({"v": [date(2026, 1, 1)]}), f"lake/{name}")
    write("v\n1\n", path="lake/orders-2026-01-02.parquet")
    write("v\n1.5\n", path="lake/plain.parquet")
    assert pq.read_schema("lake/plain.parquet")[0].type == pa.decimal128(18, 1)
    assert "expected an integer" in failure(
        write, "v\nx\n", path="lake/orders-(%now|%Y-%m-%d%).parquet"
    )
    assert len(files()) == 4


@pytest.mark.parametrize("is_archived", [False, True])
def test_nightly_types_hold_where_earlier_files_cannot_be_read(monkeypatch, is_archived):
    def fields(self, entry, own=StoredFiles._fields):
        if "0101" in entry.path or not is_archived:
            raise Fault("denied", 403)
        return own(self, entry)

    def night(day, price):
        return write(f"price\n{price}\n", path=f"out/a-2026010{day}.parquet")

    if not is_archived:
        monkeypatch.setattr(series, "earlier_files", lambda *_: fields(None, Entry("")))
    night(1, "1.5"), night(2, "2.5")
    monkeypatch.setattr(StoredFiles, "_fields", fields)
    assert not night(3, "10").warnings and len(types("price", "out")) == 1


def test_a_store_that_fails_does_not_show_that_a_load_is_whole(monkeypatch):
    def failing(*_):
        raise Fault("try later", 503)

    write("k,n\n1,2\n", ["k"])
    monkeypatch.setattr(Notes, "of", failing)
    assert "try later" in failure(read)


def test_a_numbered_parameter_makes_a_series_but_another_tables_file_is_no_part_of_it():
    target = {"write": "parquet", "path": "lake/${n}.parquet"}
    for n, text in enumerate(("other\nx\n", "v\n10\n", "v\n1.5\n")):
        declared = {"types": {"v": "decimal"}} if n else {}
        move(source(text) | declared, target, params={"n": n})
    assert pq.read_schema("lake/1.parquet").equals(pq.read_schema("lake/2.parquet"))
    assert pq.read_schema("lake/2.parquet").names == ["v"]


@pytest.mark.parametrize("writer", ["parquet", "csv"])
def test_nightly_files_keep_their_names_without_a_state_store(writer, monkeypatch):
    for day, records in enumerate(nights(writer, 1), 1):
        monkeypatch.setenv("LEVADA_HOME", str(Path(f"home{day}").absolute()))
        write(records, path=f"lake/t-2026-01-0{day}.{writer}", writer=writer)
    found = read(f"lake/*.{writer}", writer)
    assert_apart(found.column_names, [row.values() for row in found.to_pylist()])


def test_a_data_set_keeps_its_names():
    for records in nights("set", 2):
        write(records, mode="append")
    assert_apart((found := read()).column_names, [row.values() for row in found.to_pylist()])


def test_a_plain_field_takes_no_column_of_its_twin_but_follows_a_change_of_case():
    for day, record in enumerate(({"a": 1, "A": {"x": 2}, "b": 3}, {"A": 4, "B": 5}), 1):
        write([record], path=f"lake/t-2026-01-0{day}.parquet")
    assert pq.read_table(files()[1]).to_pylist() == [{"a": None, "A__x": None, "b": 5, "A": 4}]


def test_ordinary_names_and_failed_runs_leave_no_record_beside_nightly_files(monkeypatch):
    def night(day, record, **options):
        target = {"write": "csv", "path": f"lake/t-2026-01-0{day}.csv", **options}
        return source([record]), target

    failure(move, *night(1, {"a__b": "é", "a": {"b": 1}}, encoding="ascii"))
    move(*night(1, {"a": {"b": 1}, "Type__c": 2, "Owner__r": {"Id": 3}, "__v": 4, "q_1": 5}))
    assert list(tree().values()) == [b"a__b,Type__c,Owner__r__Id,__v,q_1\n1,2,3,4,5\n"]
    both = {"Type": {"c": "path"}, "Type__c": "key"}
    with monkeypatch.context() as elsewhere:
        elsewhere.setenv("LEVADA_HOME", str(Path("other").absolute()))
        assert "nothing shows which" in failure(move, *night(2, both))
    move(*night(2, both))
    assert Path("lake/t-2026-01-02.csv").read_text() == "Type__c_2,Type__c\npath,key\n"
