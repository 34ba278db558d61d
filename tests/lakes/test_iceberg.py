"""Hidden partitions, tables that other engines have changed, and catalogs that fail."""

import datetime as dt
import threading
from pathlib import Path
from uuid import UUID

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyiceberg import manifest
from pyiceberg.typedef import Record

import levada_engine
from levada.errors import LevadaError
from tests.lakes.rest_catalog import TOKEN, behind_rest, error
from tests.lakes.test_nights import feed, ids


def test_an_upsert_moves_a_row_to_another_day(iceberg):
    first = "id,ts,v\n1,2026-01-01T10:00:00,a\n2,2026-01-01T11:00:00,a\n3,1969-12-31T23:00:00,a\n"
    iceberg.load(first, partition_by=["day(ts)", "bucket(1, id)"])
    iceberg.load(
        "id,ts,v\n1,2026-01-01T10:00:00,b\n3,2026-01-03T00:00:00,b\n", mode="upsert", keys=["id"]
    )
    assert [(row[0], row[1].day, row[2]) for row in iceberg.pairs()] == [
        (1, 1, "b"),
        (2, 1, "a"),
        (3, 3, "b"),
    ]
    (task,) = iceberg.table().scan("ts >= '2026-01-02T00:00:00'").plan_files()
    assert "/ts_day=2026-01-03/id_bucket=0/" in task.file.file_path
    assert "no partition for a column" in iceberg.failure(
        first, table="a.b", partition_by=["day(v)"]
    )


def test_replace_by_covers_rows_from_before_a_change_of_partitions_and_names(iceberg):
    iceberg.load("a,b,v\nx,1,old\nx,2,old\n", partition_by=["a"])
    iceberg.table().update_spec().add_identity("b").commit()
    iceberg.table().update_schema().rename_column("v", "w").commit()
    iceberg.load("a,b,w\nx,1,new\n", mode="replace", replace_by=["a", "b"])
    assert iceberg.pairs() == [("x", 1, "new"), ("x", 2, "old")]


def add_delete_file(iceberg, content, rows, monkeypatch):
    """pyiceberg writes none itself."""
    table, path = iceberg.table(), str(Path(f"deletes-{content.value}.parquet").absolute())
    pq.write_table(rows, path)
    file = manifest.DataFile.from_args(
        content=content,
        file_path=path,
        file_format=manifest.FileFormat.PARQUET,
        partition=Record(),
        record_count=len(rows),
        file_size_in_bytes=Path(path).stat().st_size,
        equality_ids=[1] * (content == manifest.DataFileContent.EQUALITY_DELETES),
    )
    with monkeypatch.context() as patched, table.transaction() as transaction:
        patched.setattr(
            manifest.ManifestWriterV2, "content", lambda _: manifest.ManifestContent.DELETES
        )
        with transaction.update_snapshot().fast_append() as snapshot:
            snapshot.append_data_file(file)


def test_rows_in_delete_files_stay_deleted_or_it_stops(iceberg, monkeypatch):
    iceberg.load("id,v\n1,a\n2,a\n3,a\n")
    (task,) = iceberg.table().scan().plan_files()
    positions = pa.table({"file_path": [task.file.file_path], "pos": [1]})
    add_delete_file(iceberg, manifest.DataFileContent.POSITION_DELETES, positions, monkeypatch)
    assert iceberg.read()["id"].to_pylist() == [1, 3]
    iceberg.load("id,v\n3,b\n", mode="upsert", keys=["id"])
    assert iceberg.pairs() == [(1, "a"), (3, "b")]
    add_delete_file(
        iceberg, manifest.DataFileContent.EQUALITY_DELETES, pa.table({"id": [1]}), monkeypatch
    )
    with pytest.raises(LevadaError, match="equality deletes"):
        iceberg.read()


def test_a_table_of_format_1_with_its_own_key_and_uuids(iceberg):
    one = UUID(int=0xAB)
    schema = pa.schema([pa.field("id", pa.uuid(), False), ("at", pa.time64("us"))])
    iceberg.create(
        pa.table([pa.array([one.bytes], pa.uuid()), [None]], schema),
        properties={"format-version": "1"},
    )
    with iceberg.table().update_schema() as columns:
        columns.set_identifier_fields("id")
    iceberg.load(f"id,at\n{str(one).upper()},10:00\nx,11:00\n", mode="upsert", rejects=1)
    assert iceberg.library().to_pylist() == [{"id": one, "at": dt.time(10)}]
    assert iceberg.read()["at"].to_pylist() == [dt.time(10)]


def test_a_rest_catalog_that_loses_replies(iceberg):
    def failing(code, applies, times=1):
        def around(commit):
            calls.append(code)
            if len(calls) > times:
                return commit()
            if applies:
                commit()
            return error(code)

        calls, rest.around_commit = [], around

    with behind_rest(iceberg) as rest:
        for count, fault in enumerate([(502, True), (409, True), (502, False)], 1):
            failing(*fault)
            assert iceberg.load(feed(count), mode="append", partition_by=["v"]).written == 1
        failing(403, False)
        assert "refused the commit" in iceberg.failure(feed(4), mode="append")
        assert len(iceberg.data_files()) == 3

        late = []
        rest.around_commit = lambda commit: late.append(commit) or error(504)
        report = levada_engine.run(iceberg.job(feed(4), mode="append"), check=False)
        assert report.steps[-1].outcome == "in doubt"
        late[0]()
        rest.around_commit = lambda commit: commit()
        iceberg.load(feed(5), mode="append")
        iceberg.load("id,v,w\n0,b,1.5\n", mode="upsert", keys=["id"])
        assert ids(iceberg) == [0, 1, 2, 3, 4]


def test_a_rest_catalog_that_refuses_or_is_silent(iceberg):
    with behind_rest(iceberg) as rest:
        wrong = iceberg.options["catalog"] | {"token": f"not-the-{TOKEN}"}
        said = iceberg.failure("id\n1\n", catalog=wrong)
        assert "is unknown" in said and TOKEN not in said
        released = threading.Event()
        rest._route = lambda *_: released.wait(10) and error(500)
        assert "no answer within 0.1 s" in iceberg.failure("id\n1\n", timeout_seconds=0.1)
        released.set()


def test_the_command_with_paths_from_the_jobs_folder(levada):
    Path("jobs").mkdir()
    Path("jobs/in.csv").write_text("id\n1\n")
    Path("jobs/job.yaml").write_text(
        "steps:\n- {read: csv, path: in.csv}\n- write: iceberg\n  table: a.b.t\n"
        "  catalog: {uri: 'sqlite:///lake/catalog.db', warehouse: lake}\n"
    )
    levada("run", "jobs/job.yaml", anew=True)
    catalog = {"uri": "sqlite:///jobs/lake/catalog.db"}
    assert levada_engine.read("a.b.t", read="iceberg", catalog=catalog).read_all().num_rows == 1
    assert list(Path("jobs/lake").rglob("*.parquet"))


def test_partitions_wait_for_their_types_and_take_free_names(iceberg):
    options = {"mode": "append", "partition_by": ["day(ts)"]}
    assert iceberg.load("ts,ts_day\n", **options).written == 0
    iceberg.load("ts,ts_day\n2026-01-01 10:00:00,Thu\n", **options)
    assert [file.parent.name for file in iceberg.data_files()] == ["ts_day_2=2026-01-01"]


def test_a_table_under_another_name_of_the_catalog_gets_no_twin(iceberg):
    iceberg.load("id\n1\n", catalog=iceberg.properties | {"name": "lake"})
    assert 'in the catalog "lake"' in iceberg.failure("id\n2\n", mode="append")
