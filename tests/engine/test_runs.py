import json
import os
import time
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pytest

import levada_engine
from levada.errors import JobError, LevadaError
from levada_engine import run
from tests.engine.support import api, into_sqlite, lines, mapping, page, paged, rows

CSV = {"read": "csv", "path": "in.csv"}
JSON = {"read": "json", "path": "in.jsonl"}


def spools():
    return list(Path(os.environ["LEVADA_HOME"]).glob("spool/*"))


def test_a_late_text_makes_the_column_text_with_every_value_intact(save):
    numbers = [str(number) for number in range(1_000_000)] + ["N/A"]
    save("in.csv", "n\n" + "\n".join(numbers))
    assert levada_engine.read("in.csv").read_all()["n"].to_pylist() == numbers
    assert not spools()


def test_a_field_first_seen_on_the_last_page_becomes_a_column():
    def answer(query):
        reply = page(query)
        reply["data"][0] |= {} if reply["next"] else {"late": {"n": 9007199254740993, "zip": "007"}}
        return reply

    with api(answer) as (url, _):
        report = run(mapping(paged(url), write=into_sqlite()))
    assert (report.read, report.written) == (9, 9)
    assert rows("SELECT id, late__n, late__zip FROM t")[-2:] == [
        (8, None, None),
        (9, 9007199254740993, "007"),
    ]
    assert not spools()


def test_a_failure_on_page_7_changes_nothing_and_resumes_there():
    broken = [True]
    rows("CREATE TABLE t AS SELECT 0 AS id")
    with api(lambda q: 500 if broken and q.get("page") == "7" else page(q)) as (url, seen):
        job = mapping(paged(url, retries=1, max_wait_seconds=1), write=into_sqlite(mode="append"))
        failed = run(job, check=False)
        assert (failed.exit_code, failed.written, failed.steps[1].outcome) == (1, 0, "unchanged")
        for part in ("page 7", "500", "2 attempts"):
            assert part in failed.error
        assert rows("SELECT id FROM t") == [(0,)]
        with pytest.raises(JobError, match="changed since"):
            run(job | {"steps": [paged(url, query={"a": "b"}), job["steps"][1]]}, resume=True)
        broken.clear()
        seen.clear()
        resumed = run(job, resume=True)
    assert [request["page"] for request in seen] == ["7", "8", "9"]
    assert (resumed.run, resumed.now, resumed.read) == (failed.run, failed.now, 9)
    assert rows("SELECT id FROM t") == [(number,) for number in range(10)]
    assert not spools()
    with pytest.raises(JobError, match="nothing to resume"):
        run(job, resume=True)


def test_a_changed_input_refuses_to_resume(save):
    save("in.csv", "n\n1\n")
    job = mapping(CSV, expect={"rows": 2})
    assert "expects `rows: 2`" in run(job, check=False).error
    assert not Path("out.jsonl").exists()
    save("in.csv", "n\n1\n2\n")
    with pytest.raises(JobError, match="input has changed"):
        run(job, resume=True)
    assert run(job).written == 2
    assert not spools()


def test_fields_pick_rename_and_type(save):
    save(
        "in.jsonl",
        [
            {"ID": "1", "address": {"city": "Porto", "geo": {"x": 1}}, "tags": ["a", "b"], "t": 0},
            {"address": {"city": "Faro"}},
        ],
    )
    fields = [
        {"name": "id", "type": "integer", "required": True},
        {"name": "city", "path": "address.city"},
        {"name": "geo", "path": "address.geo", "type": "json"},
        {"name": "tag", "path": "tags[-1]"},
        {"name": "at", "path": "t", "type": "timestamp", "format": "unix"},
        "typo",
    ]
    report = run(
        mapping(
            JSON | {"fields": fields},
            write={"write": "csv", "path": "out.csv"},
            errors={"max_rejects": 1},
        )
    )
    assert (
        Path("out.csv").read_text()
        == 'id,city,geo,tag,at,typo\n1,Porto,"{""x"":1}",b,1970-01-01T00:00:00+00:00,\n'
    )
    assert (report.read, report.written, report.rejected) == (2, 1, 1)
    assert report.warnings == ['json: no record has the field "typo".']


def test_types_and_exclude_reach_nested_fields(save):
    save("in.jsonl", [{"id": 1, "user": {"age": "42", "password": "x"}}])
    run(mapping(JSON | {"types": {"user.age": "integer"}, "exclude": ["user__password"]}))
    assert lines() == [{"id": 1, "user": {"age": 42}}]


def test_exclude_reaches_into_arrays(save):
    users = [{"name": "a", "pin": 1}, None, [{"pin": 2}]]
    save("in.jsonl", [{"a": users, "b": {"c": users}, "d": users}, {"a": {"pin": 3}}])
    run(mapping(JSON | {"exclude": ["a.pin", "$.b.c[*].pin", "d[-3].pin", "$.gone[*].pin"]}))
    left = [{"name": "a"}, None, [{}]]
    assert lines() == [
        {"a": left, "b": {"c": left}, "d": [*left[:2], users[2]]},
        {"a": {}, "b": None, "d": None},
    ]
    assert "Name each key" in run(mapping(JSON | {"exclude": ["$..pin"]}), check=False).error
    moved = {"transform": "rename", "names": {"a.pin": "pin"}}
    run({"steps": [JSON, moved, {"write": "json", "path": "out.jsonl", "overwrite": True}]})
    assert [(each["a"], each["pin"]) for each in lines()] == [(users, None), ({}, 3)]


@pytest.mark.parametrize(
    "options", [{"fields": ["nme"]}, {"types": {"nme": "text"}}, {"exclude": ["nme"]}]
)
def test_a_header_that_the_file_lacks_is_an_error(save, options):
    save("in.csv", "id,name\n1,a\n")
    assert 'no field "nme". Did you mean "name"?' in run(mapping(CSV | options), check=False).error


def test_a_reject_fails_the_run_by_default_and_keeps_its_place(save):
    save("in.csv", 'id,note,qty\n1,"two\nlines",5\n2,x,twelve\n3,y,7\n4,z,8\n')
    job = mapping(CSV | {"types": {"qty": "integer"}})
    failed = run(job, check=False)
    assert failed.error.startswith(
        'in.csv, line 4: column "qty": expected an integer, found "twelve".'
    )
    assert not Path("out.jsonl").exists()
    (reject,) = levada_engine.rejects()
    assert json.loads(reject["raw"]) == {"id": "2", "note": "x", "qty": "twelve"}
    assert run(job | {"errors": {"max_reject_ratio": 0.2}}, check=False).status == "failed"
    assert run(job | {"errors": {"max_reject_ratio": 0.25}}).written == 3


def test_rejects_of_any_step_can_go_to_a_target(save):
    save("in.csv", "id,qty\n1,5\n2,x\n3\n")
    rows("CREATE TABLE t (id INTEGER, qty INTEGER)")
    steps = [CSV, into_sqlite()] + [
        {"write": "json", "from": f"{step}.rejects", "path": f"{step}.jsonl"}
        for step in ("csv", "sql")
    ]
    assert run({"steps": steps}).rejected == 2
    assert [lines(f"{step}.jsonl")[0]["position"] for step in ("csv", "sql")] == [
        "in.csv, line 4",
        "in.csv, line 3",
    ]


def test_a_source_is_read_once_and_no_target_commits_unless_all_are_staged():
    rows("CREATE TABLE t (id DATE)")
    with api(page) as (url, seen):
        steps = [paged(url), {"write": "json", "path": "out.jsonl"}, into_sqlite()]
        failed = run({"steps": steps}, check=False)
        assert [step.outcome for step in failed.steps] == [None, "unchanged", "unchanged"]
        assert not Path("out.jsonl").exists()
        rows("DROP TABLE t")
        seen.clear()
        assert run({"steps": steps}).written == 18
    assert len(seen) == 9


def test_two_targets_cannot_share_a_file(save):
    save("in.csv", "n\n1\n")
    failed = run(mapping(CSV, {"write": "json", "path": "out.jsonl"}), check=False)
    assert "would both write" in failed.error
    assert os.listdir() == ["in.csv"]


def test_check_knows_the_declared_fields():
    job = mapping(CSV | {"fields": ["id"]}, write=into_sqlite(mode="upsert", keys=["idd"]))
    with pytest.raises(JobError, match='no field "idd"'):
        run(job, action="check")


def test_many_files_keep_their_order_and_join_by_name(save):
    for number in range(70):
        save(f"in/{number:02}.csv", f"n,c{number % 2}\n{number},x\n")
    run(mapping(CSV | {"path": "in/*.csv"}, speed={"concurrency": 4}))
    assert [record["n"] for record in lines()] == list(range(70))
    assert list(lines()[1].items()) == [("n", 1), ("c0", None), ("c1", "x")]


def test_a_reject_among_many_files_names_its_own_file_and_line(save):
    for number in range(70):
        save(f"in/{number:02}.csv", "a,b\n1,2\n3,4\n" + ("5\n6,7\n" if number == 42 else ""))
    report = run(mapping(CSV | {"path": "in/*.csv"}, errors={"max_rejects": 1}))
    assert (report.read, report.written) == (142, 141)
    assert [reject["position"] for reject in levada_engine.rejects()] == ["42.csv, line 4"]


def test_a_dry_run_changes_nothing(save):
    save("in.csv", "n\n1\n")
    report = run(mapping(CSV), dry_run=True)
    assert (report.read, report.written) == (1, 0)
    assert os.listdir() == ["in.csv"]


def test_the_throttle_waits_for_what_was_read(save, monkeypatch):
    waits = []
    monkeypatch.setattr(
        "levada_engine.running.context.StepContext.sleep",
        lambda _, s: waits.append(s + time.monotonic()),
    )
    save("in.csv", "text\n" + ("x" * 999 + "\n") * 1000)
    started = time.monotonic()
    run(mapping(CSV, speed={"max_mb_per_second": 0.001}))
    assert max(waits) - started == pytest.approx(1000, rel=0.05)


def test_the_python_api_writes_dicts_and_arrow_and_reads_them_back():
    records = [{"n": 2**70, "d": Decimal("0.10"), "o": {"a": None}}, {"n": 1, "late": "x"}]
    assert levada_engine.write(iter(records), "out.jsonl", loaded_at_field="at")["written"] == 2
    table = levada_engine.read("out.jsonl", exclude=["at"]).read_all()
    assert table.to_pydict() == {
        "n": [2**70, 1],
        "d": [Decimal("0.10"), None],
        "o__a": [None, None],
        "late": [None, "x"],
    }
    with pytest.raises(levada_engine.RunFailed, match="exists"):
        levada_engine.write(table, "out.jsonl")
    levada_engine.write(pa.table({"n": range(300_000)}), "sqlite:///out.db", table="t")
    assert rows("SELECT count(*), sum(n) FROM t") == [(300_000, sum(range(300_000)))]


def test_read_does_not_pass_over_a_reject(save):
    with pytest.raises(LevadaError, match="line 3"):
        levada_engine.read(save("in.csv", "a,b\n1,2\n3\n"))
