"""Values and partitions come back as they went, or are rejects."""

import datetime as dt
import resource
from decimal import Decimal
from uuid import UUID

import pyarrow as pa
import pytest

import levada_engine
from levada.errors import LevadaError
from tests.lakes.test_modes import reasons

MOMENT = dt.datetime(2026, 3, 29, 2, 30, 0, 123456)
PARTITIONS = {
    "text": ["00501", "501", "K1A", None, "NULL", "eu", "EU", "x/y", "x/", "5%20", "12:30", "né"],
    "odd text": ["..", "a b+c", "#?*[", "é" * 300, "a=b"],
    "integer": [-1, 2**62, None],
    "date": [dt.date(1969, 12, 31), dt.date(9999, 12, 31)],
    "timestamp": [MOMENT, dt.datetime(1960, 1, 1)],
    "instant": [MOMENT.replace(tzinfo=dt.UTC), None],
    "decimal": [Decimal("-0.00000001"), Decimal("12.50000000")],
    "float": [0.1, 1e300, float("nan")],
    "boolean": [True, False],
}


def test_partition_values_of_every_kind_come_back_also_after_a_rewrite(lake):
    rows = [
        {"id": n} | {name: values[n % len(values)] for name, values in PARTITIONS.items()}
        for n in range(12)
    ]
    table = pa.Table.from_pylist(rows)
    lake.load(table, partition_by=list(PARTITIONS))
    lake.load(table[:3], mode="replace", replace_by=["id"])
    found = sorted(lake.rows(), key=lambda row: row["id"])
    assert [str(row.pop("float")) for row in found] == [str(row.pop("float")) for row in rows]
    assert found == rows
    assert any("/text=x%2Fy/" in str(path) for path in lake.data_files())
    assert "Leave it out" in lake.failure(table, mode="append", partition_by=["id"])


def test_many_partitions_get_one_file_each_with_few_open(delta):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    table = pa.table({"p": [n * 7 % 300 for n in range(3000)], "v": range(3000)})
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, hard))
    try:
        delta.load(pa.Table.from_batches(table.to_batches(500)), partition_by=["p"])
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
    assert len(delta.data_files()) == 300
    assert delta.read().sort_by("v").equals(table)


def test_types_that_the_formats_lack(lake):
    nanos = pa.array([1_000, 1_001, 0], pa.timestamp("ns"))
    table = pa.table(
        {
            "ns": nanos,
            "inner": pa.StructArray.from_arrays(
                [nanos, pa.array([255] * 3, pa.uint8())], ["t", "u"]
            ),
            "day": pa.array([0, 0, 3_000_000], pa.date32()),
            "big": pa.array([2**64 - 1] * 3, pa.uint64()),
            "long": pa.array([Decimal("1" * 45)] * 3, pa.decimal256(50, 0)),
            "span": pa.array([1] * 3, pa.duration("s")),
            "clock": [dt.time(1, 2, 3)] * 3,
            "Big": [float("nan")] * 3,
            "a.b c": [b"\xff"] * 3,
        }
    )
    assert lake.load(table, rejects=2).written == 1
    assert "microseconds" in reasons()[0] and "9999" in reasons()[1]
    (row,) = lake.read().to_pylist()
    micro = dt.datetime(1970, 1, 1, microsecond=1)
    assert repr(row) == repr(lake.library().to_pylist()[0])
    assert str(row.pop("clock")) == "01:02:03" and str(row.pop("Big_2")) == "nan"
    assert row == {
        "ns": micro,
        "inner": {"t": micro, "u": 255},
        "day": dt.date(1970, 1, 1),
        "big": 2**64 - 1,
        "long": "1" * 45,
        "span": "PT1S",
        "a.b c": b"\xff",
    }
    assert lake.load(table[:1], mode="mirror", keys=["inner"]).written == 0


def test_what_lies_within_a_nested_column(lake):
    required = pa.struct([pa.field("x", pa.int64(), False)])
    lake.create(pa.table({"id": [0], "at": pa.array([{"x": 0}], required)}))
    uuids = pa.ListArray.from_arrays([0, 1, 1, 1], pa.array([bytes(16)], pa.uuid()))
    table = pa.table({"id": [1, 2, 3], "at": [{"x": 1}, None, {"x": None}], "uuids": uuids})
    assert lake.load(table, mode="append", rejects=1).written == 2
    lake.load(pa.table({"id": [4], "long": ["x" * 5000]}), mode="upsert", keys=["id"])
    lake.load(
        pa.table({"id": [5], "at": [{"x": 5, "y": "a"}]}), mode="append", schema_changes="evolve"
    )
    assert lake.read().select(["at", "uuids"]).to_pydict() == {
        "at": [{"x": 0, "y": None}, {"x": 1, "y": None}, None, None, {"x": 5, "y": "a"}],
        "uuids": [None, [str(UUID(int=0))], [], None, None],
    }


def test_required_items_of_lists_and_maps(lake):
    item = pa.field("element", pa.int64(), False)
    types = {"l": pa.list_(item), "m": pa.map_(pa.string(), item.with_name("value"))}
    lake.create(pa.Table.from_pylist([{"l": [1], "m": {"a": 1}}], pa.schema(types)))
    records = [{"l": None, "m": None}, {"l": [2, None]}, {"m": {"a": None}}, {"l": [3], "m": {}}]
    assert lake.load(records, mode="append", rejects=2).written == 2
    assert lake.read().to_pydict() == {"l": [[1], None, [3]], "m": [[("a", 1)], None, []]}


def test_one_schema_from_night_to_night(lake):
    for line in ("1.5,1,", "12345.678,2,", "10,3,2026-01-02"):
        lake.load(f"price,n,late\n{line}\n", mode="append")
    assert "expected an integer" in lake.failure("n\n1.5\n", mode="append")
    lake.load("n,late\n1.5,soon\n", mode="append", schema_changes="evolve")
    assert lake.commits() == 4
    assert lake.read(**lake.labels()[2])["late"].type == pa.date32()
    assert lake.read().to_pydict() == {
        "price": [Decimal("1.5"), Decimal("12345.678"), 10, None],
        "n": [1, 2, 3, Decimal("1.5")],
        "late": [None, None, "2026-01-02", "soon"],
    }
    assert len(lake.rows()) == 4


def test_a_failed_load_leaves_no_file(lake):
    job = lake.job("id,p\n1,a\n2,b\n", partition_by=["p"])
    job["steps"][0]["name"] = "source"
    job["steps"].append(
        {"from": "source", "write": "delta", "path": "other", "partition_by": ["q"]}
    )
    with pytest.raises(LevadaError, match='no field "q"'):
        levada_engine.run(job)
    assert not [path for path in lake.folder.rglob("*") if path.is_file()]
