import datetime as dt
import json
import random
import uuid
from decimal import Decimal
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import levada_engine
from levada_engine import RunFailed
from levada_parquet.reader import ParquetReader


def copy(source, target, max_rejects=0, **options):
    names = {"jsonl": "json"}
    reader, writer = (names.get(p.split(".")[-1], p.split(".")[-1]) for p in (source, target))
    steps = [{"read": reader, "path": source, **options}, {"write": writer, "path": target}]
    return levada_engine.run({"steps": steps, "errors": {"max_rejects": max_rejects}})


def read(path="in.parquet", **options):
    return levada_engine.read(path, **options).read_all()


def test_parquet_to_parquet_keeps_types_and_nesting():
    columns = {
        "small": pa.array([1, None], pa.int8()),
        "huge": pa.array([2**64 - 1, 0], pa.uint64()),
        "single": pa.array([0.1, float("inf")], pa.float32()),
        "money": pa.array([Decimal("1.50"), None], pa.decimal128(9, 2)),
        "wide": pa.array([Decimal(10**60), None], pa.decimal256(70, 0)),
        "at": pa.array([1, None], pa.timestamp("ns", "Europe/Lisbon")),
        "span": pa.array([1, None], pa.duration("s")),
        "text": ["", None],
        "bytes": [b"\xff", b""],
        "uuid": pa.array([uuid.UUID(int=1).bytes, None], pa.uuid()),
        "json": pa.array(['{"a":1}', None], pa.json_()),
        "list": [[1, None], []],
        "struct": [{"a": {"b": 1}, "c": ["x"]}, None],
        "map": pa.array([[("k", 1)], None], pa.map_(pa.string(), pa.int64())),
        "nothing": pa.nulls(2),
    }
    pq.write_table(pa.table(columns), "in.parquet")
    copy("in.parquet", "out.parquet")
    assert pq.read_table("out.parquet").equals(pq.read_table("in.parquet"))


def test_csv_gets_types_that_other_programs_read_and_no_metadata(levada):
    Path("in.csv").write_text("id,price,zip,day\n1,1.50,007,2026-03-01\n")
    levada("copy", "in.csv", "out.parquet", "-w", "compression=zstd", anew=True)
    assert duckdb.sql("from 'out.parquet'").fetchall() == [
        (1, Decimal("1.50"), "007", dt.date(2026, 3, 1))
    ]
    file = pq.ParquetFile("out.parquet")
    assert not any(field.metadata for field in file.schema_arrow)
    assert file.metadata.row_group(0).column(0).compression == "ZSTD"


def test_json_and_very_long_numbers_come_back():
    line = '{"tags":[1,{"a":null}],"n":%s.5,"t":"[1]"}\n' % ("9" * 90)
    Path("in.jsonl").write_text(line)
    copy("in.jsonl", "out.parquet")
    assert pq.ParquetFile("out.parquet").schema.column(0).logical_type.type == "JSON"
    copy("out.parquet", "out.jsonl")
    assert Path("out.jsonl").read_text() == line


def test_a_json_column_that_holds_other_text_gives_rejects():
    pq.write_table(pa.table({"j": pa.array(["1", "{", None], pa.json_())}), "in.parquet")
    assert copy("in.parquet", "out.jsonl", max_rejects=1).written == 2
    (reject,) = levada_engine.rejects()
    assert (reject["position"], json.loads(reject["raw"])) == ("in.parquet, row 2", {"j": "{"})


def test_types_that_parquet_lacks_are_written_as_text():
    interval = pa.array([(1, 2, 3)], pa.month_day_nano_interval())
    levada_engine.write(pa.table({"i": interval, "e": pa.array([{}])}), "out.parquet")
    assert pq.read_table("out.parquet").to_pylist() == [{"i": "P1M2DT0.000000003S", "e": "{}"}]


def test_only_the_columns_that_fields_need_are_read():
    table = pa.table({"s": [{"x": 1, "y": 2}], "bad": ["needle"], "a.b": [3], "Id": [4]})
    pq.write_table(table, "in.parquet", compression="none", write_page_checksum=True)
    Path("in.parquet").write_bytes(Path("in.parquet").read_bytes().replace(b"needle", b"noodle", 1))
    fields = ["id", "a.b", {"name": "y", "path": "s.y"}]
    assert read(fields=fields).to_pylist() == [{"id": 4, "a.b": 3, "y": 2}]
    with pytest.raises(RunFailed, match="checksum"):
        copy("in.parquet", "out.csv")
    with pytest.raises(RunFailed, match='Did you mean "bad"'):
        copy("in.parquet", "out.csv", fields=["id", "badd"])


@pytest.mark.parametrize("path", ["data.parquet/*.parquet", "data.parquet"])
def test_files_are_joined_by_name(path):
    Path("data.parquet").mkdir()
    Path("data.parquet/_SUCCESS").touch()
    pq.write_table(pa.table({"a": pa.array([1], pa.int8())}), "data.parquet/1.parquet")
    pq.write_table(pa.table({"b": ["x"], "a": [2**40]}), "data.parquet/2.parquet")
    copy(path, "out.csv")
    assert Path("out.csv").read_text() == f"a,b\n1,\n{2**40},x\n"


def test_repeated_names_and_no_rows():
    pq.write_table(pa.table([[1], [2]], ["a", "a"]).slice(0, 0), "in.parquet")
    copy("in.parquet", "out.parquet")
    assert pq.read_table("out.parquet").schema == pa.schema({"a": "int64", "a_2": "int64"})


@pytest.mark.parametrize(
    "values", [pa.array([dt.datetime(9999, 12, 31)]), pa.array([123], pa.timestamp("ns"))]
)
def test_int96_timestamps_neither_overflow_nor_lose_digits(values):
    pq.write_table(pa.table({"t": values}), "in.parquet", use_deprecated_int96_timestamps=True)
    assert read()["t"].combine_chunks().equals(values)


@pytest.mark.parametrize("keep", [0, 3, 100])
def test_a_file_that_is_cut_short_is_named(keep):
    pq.write_table(pa.table({"a": [1]}), "in.parquet")
    Path("in.parquet").write_bytes(Path("in.parquet").read_bytes()[:keep])
    with pytest.raises(RunFailed, match=r"in\.parquet cannot be read as Parquet"):
        copy("in.parquet", "out.csv")
    assert not Path("out.csv").exists()


def test_positions_count_across_row_groups():
    pq.write_table(pa.table({"a": ["1", "2", "x"]}), "in.parquet", row_group_size=2)
    with pytest.raises(RunFailed, match=r"in\.parquet, row 3"):
        copy("in.parquet", "out.csv", types={"a": "integer"})


@settings(max_examples=5, suppress_health_check=list(HealthCheck))
@given(st.integers(9_000, 140_000))
def test_the_bytes_do_not_depend_on_batches(size):
    table = pa.table({"n": pa.arange(0, 140_000), "t": pa.arange(0, 140_000).cast("string")})
    levada_engine.write(table, "whole.parquet", overwrite=True)
    levada_engine.write(table.to_reader(size), "cut.parquet", overwrite=True)
    assert Path("cut.parquet").read_bytes() == Path("whole.parquet").read_bytes()
    assert pq.read_table("cut.parquet").equals(table)


def test_long_values_behind_a_dictionary_come_in_small_batches():
    values = pa.DictionaryArray.from_arrays(pa.repeat(0, 8000), ["x" * 10_000])
    pq.write_table(pa.table({"a": values}), "in.parquet", store_schema=False)
    with open("in.parquet", "rb") as file:
        items = ParquetReader(path="in.parquet").decode(None, file, "in.parquet")
        rows = [item.records.num_rows for item in items]
    assert sum(rows) == 8000 and max(rows) <= 1024


@pytest.mark.parametrize("seed", range(4))
def test_a_plain_file_is_read_as_it_is_column_by_column(seed, monkeypatch):
    def items():
        with open("in.parquet", "rb") as file:
            found = list(ParquetReader(path="in.parquet").decode(None, file, "in.parquet"))
        return [(item.records.schema.serialize(), item) for item in found]

    draw, numbers = random.Random(seed), pa.array([1, None, -3, 2**31 - 1])
    kinds = ["int32", "int64", "double", "string", "bool", "int8", "large_string", "timestamp[ns]"]
    notes = [None] * 8 + [{"levada.kind": "integer"}, {"note": "x"}]
    for _ in range(25):
        names = draw.choices(["a", "b", "c", "d", "e", " a", ""], k=draw.randint(1, 3))
        fields = [pa.field(n, draw.choice(kinds), metadata=draw.choice(notes)) for n in names]
        columns = [numbers.cast(field.type, safe=False) for field in fields]
        table = pa.table(columns, schema=pa.schema(fields, {"by": "test"}))[: draw.randint(0, 4)]
        old = draw.random() < 0.5
        pq.write_table(table, "in.parquet", 2, use_deprecated_int96_timestamps=old)
        quick = items()
        with monkeypatch.context() as patch:
            patch.setattr("levada_parquet.reader._is_as_stored", lambda *_: False)
            assert items() == quick
