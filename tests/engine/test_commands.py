import json
import os
import pty
import select
import sqlite3
import subprocess
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

import levada_engine
from levada.errors import LevadaError
from levada_engine.jobs.document import assignments
from levada_engine.jobs.saving import save_job
from levada_engine.jobs.shorthand import component_for, copy_job, source_step, target_step
from tests.conftest import LEVADA
from tests.engine.support import api, lines, mapping, page, paged

PEOPLE = "id,name\n1,Ana\n2,Luis\n"


def test_copy_keeps_two_records_and_overwrites_only_when_told(levada, save):
    save("a.csv", PEOPLE)
    report = levada("copy", "a.csv", "b.csv", "--json").report
    assert Path("b.csv").read_text() == PEOPLE
    counts = [report[name] for name in ("read", "written", "rejected", "filtered", "in_doubt")]
    assert (report["status"], counts) == ("succeeded", [2, 2, 0, 0, 0])
    assert "--mode replace" in levada("copy", "a.csv", "b.csv", code=1).stderr
    levada(
        "copy", "a.csv", "b.csv", "--mode", "replace", "-w", "delimiter=;", "-r", "fields=[name]"
    )
    assert Path("b.csv").read_text() == "name\nAna\nLuis\n"


def test_json_lines_pass_through_the_standard_streams(levada):
    records = '{"id":9007199254740993,"o":{"zip":"007"}}\n{"id":1.10,"o":[1]}\n'
    assert levada("copy", "-", "-", input=records).stdout == records


def test_a_missing_input_exits_1_with_a_report(levada):
    done = levada("copy", "none.csv", "b.csv", "--json", code=1)
    assert "none.csv" in done.report["error"]
    assert "Traceback" not in done.stderr


def test_a_saved_job_holds_no_secret_and_runs_from_anywhere(levada):
    with api(lambda query: [{"id": 1}]) as (url, seen):
        auth = ["-r", "auth.type=bearer", "-r", "auth.token=hunter2-token"]
        assert (
            "LEVADA_TOKEN"
            in levada("copy", url, "out.jsonl", *auth, "--save", "jobs/a.yaml").stderr
        )
        assert not Path("out.jsonl").exists()
        levada("run", "jobs/a.yaml", env={"LEVADA_TOKEN": "hunter2-token"})
        levada("copy", f"{url}?api_key=hunter2-key", "other.jsonl", *auth)
    assert seen[0]["headers"]["Authorization"] == "Bearer hunter2-token"
    assert lines() == [{"id": 1}]
    stored = [Path("jobs/a.yaml"), *Path(os.environ["LEVADA_HOME"]).rglob("*")]
    assert not [path for path in stored if path.is_file() and b"hunter2" in path.read_bytes()]


def test_preview_and_check_write_nothing(levada, save):
    with api(
        lambda query: (
            page(query, last=10**6)
            | {"data": [{"id": int(query.get("page", 1)), "o": {"a": "\x1b[2J"}}] * 500}
        )
    ) as (url, seen):
        job = save("job.yaml", levada_engine.to_yaml(mapping(paged(url))))
        assert "is valid" in levada("check", job).stderr
        assert not seen
        shown = levada("preview", job, "-n", "1").stdout
    assert shown.split() == ["id", "o__a", "integer", "text", "1", "\\x1b[2J"]
    assert len(seen) < 10
    assert os.listdir() == ["job.yaml"]


def test_runs_and_rejects_come_from_the_journal(levada, save):
    save("a.csv", "a,b\n1,2\n3\n")
    run = levada("copy", "a.csv", "-", "--max-rejects", "1", "--json").report["run"]
    assert levada("runs").stdout.splitlines()[1].split()[:2] == [run, "succeeded"]
    assert levada("runs", "last", "--json").report["rejected"] == 1
    reject = json.loads(levada("rejects", "last").stdout)
    assert (reject["position"], reject["raw"]) == ("a.csv, line 3", "3")


def test_a_terminal_shows_rows_and_rate():
    screen, terminal = pty.openpty()
    with api(lambda query: time.sleep(0.4) or page(query, last=3)) as (url, _):
        Path("job.yaml").write_text(levada_engine.to_yaml(mapping(paged(url))))
        subprocess.run(
            [LEVADA, "run", "job.yaml"],
            stderr=terminal,
            check=True,
            env=os.environ | {"TERM": "xterm"},
        )
    shown = ""
    while select.select([screen], [], [], 0.2)[0]:
        shown += os.read(screen, 100_000).decode(errors="replace")
    assert "rows/s" in shown
    assert "read 3, written 3" in shown


def test_twenty_jobs_share_one_new_journal():
    with ThreadPoolExecutor(20) as pool:
        list(pool.map(lambda n: levada_engine.write([{"n": n}], f"{n}.csv"), range(20)))
    with levada_engine.Journal() as journal:
        assert [run["status"] for run in journal.runs(100)] == ["succeeded"] * 20


def test_a_journal_of_a_later_format_is_left_alone():
    with levada_engine.Journal() as journal:
        sqlite3.connect(journal.path).execute("PRAGMA user_version = 999").connection.close()
    with pytest.raises(LevadaError, match="newer Levada"):
        levada_engine.Journal()


def test_output_is_utf8_in_any_locale(levada, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "cp1252")
    Path("a.csv").write_text("city\n東京\n", "utf-8")
    assert "東京" in levada("preview", "a.csv").stdout


def test_writing_from_python_leaves_no_growing_state():
    for number in range(2):
        levada_engine.write([{"id": number}], "sqlite:///a.db", table="t", mode="append")
    with closing(sqlite3.connect("a.db")) as database:
        assert database.execute("select name from sqlite_master").fetchall() == [("t",)]


def test_copy_tells_a_format_from_an_archive_and_from_a_key_with_a_hash():
    with zipfile.ZipFile("in.zip", "w") as archive:
        archive.writestr("march/a.csv", "id\n1\n")
        archive.writestr("__MACOSX/._a.json", "")
    assert levada_engine.read("in.zip").read_all().to_pylist() == [{"id": 1}]
    assert component_for("writer", "s3://lake/run#1/day=1?/a.csv") == "csv"
    assert component_for("reader", "https://shop.example/a.csv?raw#top") == "csv"


def test_a_job_that_is_saved_as_json_is_json(save):
    save("in.csv", "id\n1\n")
    options = assignments(["header=true", "null_value=007"], "-w")
    save_job(copy_job(source_step("in.csv", {}), target_step("out.csv", options)), "job.json")
    target = json.loads(Path("job.json").read_text())["steps"][1]
    assert (target["header"], target["null_value"]) == (True, "007")
    assert levada_engine.run("job.json").written == 1


def test_a_table_is_named_after_the_last_part_without_a_wildcard():
    Path("report[1].csv").touch()
    names = {
        "in/**/*.csv": "in",
        "in/2026-*/day=?/part-[0-9].csv.gz": "in",
        "in/*/orders.csv": "orders",
        "**/*.csv": "records",
        "report[1].csv": "report[1]",
    }
    assert {path: source_step(path, {})["name"] for path in names} == names
