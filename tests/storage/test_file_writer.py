"""What every file format's writer inherits, on local files."""

import gzip
import json
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from levada.errors import JobError
from levada_engine import read, rejects, run, write
from levada_toolkit.files.destination import Destination
from tests.storage.helper import NEW, OLD, failure, noise

DELTA = "out/(%now|%Y%m%d%).csv"


def job(text, path, format="csv", reader=None, **options):
    Path("in.csv").write_text(text)
    source = {"read": "csv", "path": "in.csv", **(reader or {})}
    return {"name": "export", "steps": [source, {"write": format, "path": path, **options}]}


def names(folder="out"):
    return sorted(path.name for path in Path(folder).glob("[!_]*"))


def tables_job(path, *tables):
    with closing(sqlite3.connect("in.db")) as database:
        for table in tables:
            database.execute(f'CREATE TABLE "{table}" AS SELECT 1 AS id')
    source = {"read": "sql", "url": "sqlite:///in.db", "tables": "*"}
    return {"steps": [source, {"write": "csv", "path": path}]}


@pytest.mark.parametrize(
    ("format", "suffix"),
    [("csv", "csv.gz"), ("json", "json"), ("parquet", "parquet"), ("excel", "xlsx")],
)
def test_parts_are_whole_files_within_the_limit_and_the_manifest_lists_them(format, suffix):
    options = {"max_file_mb": 0.02, "manifest": "all.json"}
    run(job(noise(600, width=200), f"out/{{part}}.{suffix}", format, **options))
    manifest, ids = json.loads(Path("all.json").read_text()), []
    assert [Path(file["path"]).name for file in manifest["files"]] == names()
    sizes = [Path(file["path"]).stat().st_size for file in manifest["files"]]
    assert 10_000 <= min(sizes[:-1]) <= max(sizes) <= 20_000
    for file in manifest["files"]:
        part = read(file["path"]).read_all()["id"].to_pylist()
        assert len(part) == file["rows"]
        ids += map(int, part)
    assert (ids, manifest["rows"]) == (list(range(600)), 600)


@settings(max_examples=15)
@given(st.lists(st.integers(1, 400), min_size=1, max_size=30), st.integers(1, 9))
def test_the_cuts_depend_on_the_records_alone(widths, batch_rows):
    table, exports = pa.table({"text": ["x" * width for width in widths]}), []
    with pytest.MonkeyPatch.context() as patch, tempfile.TemporaryDirectory() as folder:
        patch.setattr("levada_toolkit.files.parts._HELD_BYTES", 500)
        for rows in (batch_rows, 99):
            batches = pa.RecordBatchReader.from_batches(table.schema, table.to_batches(rows))
            write(batches, f"{folder}/{rows}/{{part}}.csv", max_file_mb=0.0003)
            exports.append([p.read_text() for p in sorted(Path(folder, str(rows)).iterdir())])
    assert exports[0] == exports[1]
    assert [len(line) for part in exports[0] for line in part.split()[1:]] == widths
    assert all(len(part) <= 300 or len(part.split()) == 2 for part in exports[0])


def test_a_reject_in_a_later_part_counts_once_and_keeps_its_position():
    text = noise(200).replace("\n150,x", "\n150,€")
    options = {"max_file_mb": 0.001, "encoding": "ascii", "manifest": "all.json"}
    report = run(job(text, "out/{part}.csv", **options) | {"errors": {"max_rejects": 1}})
    [reject] = rejects(report.run)
    assert "150" in reject["raw"]
    assert report.written == json.loads(Path("all.json").read_text())["rows"] == 199


def test_hundreds_of_parts_need_few_descriptors():
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (200, limits[1]))
    try:
        run(job(noise(250), "out/{part}.csv", max_file_mb=0.00004))
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert len(names()) == 250
    assert Path("out/00250.csv").read_text().startswith("id,text\n249,")


def test_a_smaller_export_removes_only_the_parts_that_would_follow_its_own():
    run(job(noise(200), "out/p{part}.csv", max_file_mb=0.001))
    Path("out/p20260301.csv").write_text(OLD)
    run(job(NEW, "out/p{part}.csv", max_file_mb=0.001))
    assert names() == ["p00001.csv", "p20260301.csv"]

    Path("out/p00001.csv").rename("out/p00002.csv")
    assert "larger export" in failure(job(NEW, "out/p{part}.csv", if_absent=True)).error
    assert names() == ["p00002.csv", "p20260301.csv"]


def test_table_names_stay_inside_the_folder():
    run(tables_job("out/{table}/t.csv", "..", "../up", "a/b", "a%2Fb", "{part}"))
    assert names() == ["%2E.", "%2E.%2Fup", "a%252Fb", "a%2Fb", "{part}"]


@given(st.text(min_size=1))
def test_a_table_name_is_one_visible_name_that_can_be_read_back(table):
    name = Destination("{table}", None, None, False).fill(table)
    assert not name.startswith(".")
    assert not set(name) & set("/\\\0")
    assert unquote(name) == table


def test_two_tables_cannot_share_a_file():
    assert "Put {table} in the path" in failure(tables_job("out/t.csv", "a", "b")).error
    assert names() == []


@pytest.mark.parametrize(
    ("path", "options", "message"),
    [
        ("t.csv", {"max_file_mb": 1}, "needs {part}"),
        ("t.csv", {"if_etag": "a"}, "no such condition"),
        ("t.csv", {"idempotency_key": "a"}, "no such condition"),
        ("t.csv", {"if_absent": True, "overwrite": True}, "cannot be combined"),
        ("t.csv", {"manifest": "t.csv"}, "same file"),
        ("t.csv", {"manifest": "{table}.json"}, "one file"),
        ("t.csv", {"reader": {"incremental": True}}, "fixed path"),
        (DELTA, {"reader": {"incremental": True}, "manifest": "m.json"}, "fixed path"),
    ],
)
def test_bad_options_are_refused(path, options, message):
    with pytest.raises(JobError) as refusal:
        run(job(NEW, path, **options))
    assert message in str(refusal.value)


def test_a_local_file_is_replaced_unless_it_must_be_absent():
    Path("t.csv.gz").write_text(OLD)
    report = failure(job(NEW, "t.csv.gz", if_absent=True))
    assert (report.read, Path("t.csv.gz").read_text()) == (0, OLD)
    run(job(NEW, "t.csv.gz"))
    assert gzip.decompress(Path("t.csv.gz").read_bytes()).decode() == NEW


def test_a_dry_run_says_what_it_would_write():
    report = run(job(NEW, "out/{part}.csv", max_file_mb=1, manifest="out/m.json"), dry_run=True)
    assert f"would write {Path.cwd()}/out/00001.csv" in " ".join(report.notes)
    assert not Path("out").exists()


def test_deltas_only_add_files():
    delta = job(OLD, DELTA, reader={"incremental": True})
    run(delta, now="2026-03-01T10:00:00")
    run(delta, now="2026-03-01T11:00:00")
    run(delta, now="2026-03-02T10:00:00")
    assert names() == ["20260301.csv"]

    Path("in.csv").write_text(NEW)
    assert "never replaces" in failure(delta, now="2026-03-01T12:00:00").error
    run(delta, now="2026-03-03T10:00:00")
    assert [Path("out", name).read_text() for name in names()] == [OLD, NEW]


def test_a_data_set_is_replaced_by_partition_and_read_back(store):
    options = {"partition_by": ["k"], "mode": "replace", "replace_by": ["k"]}
    for text in ("k,n\nx/é,1\n007,2\n", "k,n\nx/é,3\n"):
        run(store.job(text, "set", "parquet", **options))
    run(store.reading("set", "parquet"))
    assert Path("got.csv").read_text() == "k,n\n007,2\nx/é,3\n"
    folders = [name.split("/")[1] for name in store.names() if "_levada" not in name]
    assert folders == ["k=007", "k=x%2Fé"]
