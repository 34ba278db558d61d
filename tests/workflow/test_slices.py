import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from levada.errors import JobError
from levada_engine.running import pruning
from levada_toolkit.datasets.stored import StoredFiles
from tests.workflow.support import mapping, put, run, statuses, workflow

APPEND = {"write": "sql", "url": "sqlite:///all.db", "table": "t", "mode": "append"}


def ids():
    with closing(sqlite3.connect("all.db")) as db:
        return sorted(id for (id,) in db.execute("SELECT id FROM t"))


@pytest.mark.parametrize(
    ("for_each", "to"),
    [
        (["a", "007"], "${item}"),
        ("${names}", "${item}"),
        ({"items": "${names}", "as": "who"}, "${who}"),
        ([{"who": "a"}, {"who": "007"}], "${who}"),
    ],
)
def test_a_list(for_each, to):
    task = {"run": "good.yaml", "for_each": for_each, "params": {"to": f"out/{to}"}}
    workflow(task, params={"names": ["a", "007"]})
    assert run().written == 4
    assert sorted(path.name for path in Path("out").iterdir()) == ["007.csv", "a.csv"]


@pytest.mark.parametrize(
    ("first", "last", "expected"),
    [
        ("2028-02-28", "2028-03-01", [(f"2028-{d}",) * 2 for d in ("02-28", "02-29", "03-01")]),
        (
            "2026-03-28T22:00",
            "2026-03-29T06:30",
            [
                ("2026-03-28T22:00:00", "2026-03-28T23:59:59.999999"),
                ("2026-03-29T00:00:00", "2026-03-29T06:30:00"),
            ],
        ),
        ("20260301", "20260301", [("20260301", "20260301")]),
        ("2026-03-01 08:00", "2026-03-01", [("2026-03-01 08:00:00", "2026-03-01 23:59:59.999999")]),
        (
            "2026-03-29T00:00Z",
            "2026-03-29T12:00Z",
            [("2026-03-29T00:00:00Z", "2026-03-29T13:00:00+01:00")],
        ),
    ],
)
def test_days(api, first, last, expected):
    mapping("get.yaml", api.reader(a="${dateMin}", b="${dateMax}"), "${item}.csv")
    put("session.yaml", "session: get.yaml\nparams: {dateMin: 2000-01-01}")
    workflow({"run": "session.yaml", "for_each": "days"}, timezone="Europe/Lisbon")
    assert run(params={"dateMin": first, "dateMax": last}).status == "succeeded"
    assert sorted((query["a"], query["b"]) for query in api.got) == expected


@pytest.mark.parametrize(("last", "message"), [("2026-02-01", "before"), ("9026-01-01", "10,000")])
def test_a_range_that_makes_no_sense(last, message):
    workflow({"run": "good.yaml", "for_each": "days"})
    with pytest.raises(JobError, match=message):
        run(params={"dateMin": "2026-03-01", "dateMax": last})


def test_files_are_listed_when_the_task_is_due():
    for number, name in enumerate(["a[1]", "a1", "${x}", "b c", "d", "e"], 3):
        put(f"jobs/in/{name}.csv", f"id\n{number}\n")
    put("jobs/in/_temporary/0/a1.csv", "id\n4\n")
    put("jobs/in/_SUCCESS", "")
    mapping("load.yaml", "${item}", APPEND)
    workflow(
        {"run": "../good.yaml", "params": {"to": "jobs/in/made"}},
        {"run": "../load.yaml", "after": "good", "for_each": {"files": "in"}},
        file="jobs/flow.yaml",
    )
    assert run("jobs/flow.yaml").status == "succeeded"
    assert ids() == list(range(1, 9))


def test_the_files_may_be_the_jobs():
    for name in "ab":
        mapping(f"jobs/{name}.yaml", "../two.csv", f"{name}.csv")
    workflow({"name": "all", "run": "${item}", "for_each": {"files": "jobs/*.yaml"}})
    assert run().written == 4


@pytest.mark.parametrize("allowed", [False, True])
def test_no_files(allowed):
    mapping("load.yaml", "${item}", APPEND)
    each = {"files": "in/*.csv", "allow_empty": allowed}
    workflow({"run": "load.yaml", "for_each": each}, {"run": "good.yaml", "after": "load"})
    report = run()
    assert Path("good.csv").exists() == allowed == (report.status == "succeeded")
    assert allowed or "no file matches" in report.error


def test_a_failed_slice_spares_the_others_and_alone_is_resumed():
    for name, text in {"a": "1", "b": "2,2", "c": "3", "junk": "4,4"}.items():
        put(f"in/{name}.csv", f"id\n{text}\n")
    mapping("load.yaml", "${item}", APPEND)
    workflow({"run": "load.yaml", "for_each": {"files": "in"}})
    assert [status for _, status in statuses(run())] == ["succeeded", "failed"] * 2
    put("in/b.csv", "id\n2\n")
    put("in/d.csv", "id\n4\n")
    for gone in ("in/a.csv", "in/junk.csv"):
        Path(gone).unlink()
    report = run(resume=True)
    assert (report.status, report.written, ids()) == ("succeeded", 4, [1, 2, 3, 4])


@pytest.mark.parametrize("for_each", [["two.csv", "good.csv"], {"files": "*.csv"}])
@pytest.mark.parametrize("target", ["all.csv", APPEND | {"mode": "replace"}])
def test_slices_may_not_replace_each_other(for_each, target):
    mapping("load.yaml", "${item}", target)
    workflow({"run": "load.yaml", "for_each": for_each})
    with pytest.raises(JobError, match="replace each other's records"):
        run()


def test_later_slices_that_replaced_each_other_fail_the_task():
    each = [{"to": to, "n": n} for n, to in enumerate("aba")]
    then = {"name": "then", "run": "good.yaml", "after": "good"}
    mapping("each.yaml", "two.csv", "${to}.csv", params={"n": 0})
    workflow({"name": "good", "run": "each.yaml", "for_each": each}, then, concurrency=1)
    report = run()
    assert (report.exit_code, statuses(report)[-1]) == (1, ("then", "skipped"))
    assert "a.csv" in report.error


@pytest.mark.parametrize(
    "target",
    [{"write": "sql", "url": "sqlite:///all.db", "mode": "replace"}, "out/{table}.csv"],
)
def test_slices_may_replace_tables_only_of_different_names(target):
    with closing(sqlite3.connect("in.db")) as db:
        db.executescript("CREATE TABLE a AS SELECT 1 AS n; CREATE TABLE b AS SELECT 1 AS n")
    source = {"read": "sql", "url": "sqlite:///in.db", "table": "${of}", "where": "n < ${below}"}
    mapping("load.yaml", source, target)
    for second, status in (("b", "succeeded"), ("a", "failed")):
        each = [{"of": "a", "below": 2}, {"of": second, "below": 3}]
        workflow({"run": "load.yaml", "for_each": each}, concurrency=1)
        assert (report := run()).status == status
    assert 'replace each other\'s records in "a"' in report.error


def test_each_file_may_have_a_target_beside_it():
    put("in/a.csv", "id\n1\n")
    mapping("load.yaml", "${item}", {"write": "json", "path": "${item}.jsonl"})
    workflow({"run": "load.yaml", "for_each": {"files": "in/*.csv"}})
    assert run().status == "succeeded"
    assert Path("in/a.csv.jsonl").read_text() == '{"id":1}\n'


def test_slices_do_not_each_read_what_all_the_others_have_left(monkeypatch):
    looks, originals = [], (pruning._is_done_with, StoredFiles._fields)

    def counted(original):
        return lambda *arguments: looks.append(original) or original(*arguments)

    monkeypatch.setattr(pruning, "_is_done_with", counted(originals[0]))
    monkeypatch.setattr(StoredFiles, "_fields", counted(originals[1]))
    mapping(
        "day.yaml", str(put("in.csv", "id\n1\n")), {"write": "parquet", "path": "${item}.parquet"}
    )
    workflow({"run": "day.yaml", "for_each": list(map(str, range(6)))}, concurrency=1)
    assert run().written == 6
    assert list(map(looks.count, originals)) == [0, 5]


@pytest.mark.parametrize("run_", ["load.yaml", "inner.yaml"])
def test_days_whose_job_asks_for_their_month_load_it_once(run_):
    for month in (1, 2):
        put(f"2026-0{month}.csv", f"id\n{month}\n")
    days = {"dateMin": "2026-01-30", "dateMax": "2026-02-02"}
    mapping("load.yaml", "(%dateMin|%Y-%m%).csv", APPEND)
    put("load.yaml", json.loads(Path("load.yaml").read_text()) | {"name": "load ${item}"})
    workflow({"run": "load.yaml"}, file="inner.yaml")
    workflow({"name": "t", "run": run_, "for_each": "days"}, params=days)
    (warning,) = run().warnings
    assert ids() == [1, 2]
    assert "2 of 4 slices are left out" in warning


def test_slices_differ_by_all_that_a_session_or_a_connection_takes_of_them():
    for number in (1, 2, 3):
        put(f"{number}.csv", f"id\n{number}\n")
    connections = {"one": {"path": "1.csv"}, "any": {"path": "${n}.csv"}}
    mapping("a.yaml", {"read": "csv", "connection": "${c}"}, APPEND, connections=connections)
    mapping("b.yaml", "two.csv", "${c}.csv")
    put("session.yaml", "session: ${job}.yaml")
    each = [("a", "one", 1), ("a", "one", 2), ("a", "any", 2), ("a", "any", 3), ("b", "one", 1)]
    each = [dict(zip(("job", "c", "n"), values, strict=True)) for values in each]
    workflow({"run": "session.yaml", "for_each": each})
    assert (run().written, ids()) == (5, [1, 2, 3])
