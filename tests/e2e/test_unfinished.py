"""What a rerun gives each target when the source, the job or the machine has changed."""

from pathlib import Path

import pytest

import levada_engine
from levada_engine.resume.resolving import resolve
from tests.e2e.accounts import accounts, bearer
from tests.e2e.trial import killed
from tests.engine.support import into_sqlite, mapping, rows
from tests.workflow.support import put, run, workflow

CSV = {"read": "csv", "path": "in.csv"}
STORES = ["state", "sqlite:///state.db"]


@pytest.fixture
def api():
    put("in.csv", "id\n1\n2\n3\n4\n")
    with accounts() as found:
        found.fail(3)
        yield found


@pytest.fixture
def lose_home(monkeypatch, tmp_path_factory):
    monkeypatch.setattr("levada_engine.resume.loads.LEASE_SECONDS", 0)
    return lambda: monkeypatch.setenv("LEVADA_HOME", str(tmp_path_factory.mktemp("home")))


@pytest.mark.parametrize("options", [{}, {"batch_size": 2}, {"concurrency": 3}])
def test_equal_records_are_each_sent(api, options):
    put("in.csv", "id\n" + "1\n" * 7)
    job = mapping(CSV, write=api.writer(**options))
    assert [run(job).status, run(job).status, api.ids()] == ["failed", "succeeded", "1" * 7]
    assert run(job).written == 7


def test_a_touched_file_is_resumed(api):
    run(job := mapping(CSV, write=api.writer()))
    Path("in.csv").touch()
    assert ("may have changed" in run(job, resume=True).notes[0], api.ids()) == (True, "1234")


def test_every_target_gets_the_current_prices(api):
    api.records[""] = [{"id": 1, "price": 10}, {"id": 2, "price": 20}]
    targets = [into_sqlite(mode="replace"), {"write": "csv", "path": "out.csv"}, api.writer()]
    job = {"steps": [api.reader(name="in"), *(each | {"from": "in"} for each in targets)]}
    api.fail(2)
    assert run(job).status == "failed"
    api.records[""][1]["price"] = 25
    assert run(job).status == "succeeded"
    assert rows("SELECT * FROM t") == [(1, 10), (2, 25)]
    assert (Path("out.csv").read_text().split()[-1], api.stored[""]) == ("2,25", api.records[""])


def test_a_delivered_row_that_has_moved_and_changed_is_said_to_go_again(api):
    put("in.csv", "id,v\n1,a\n2,a\n3,bad\n4,a\n")
    api.fail(3, 422)
    run(job := mapping(CSV, write=api.writer()))
    put("in.csv", "id,v\n3,a\n4,a\n2,a\n1,new\n")
    assert "changed or removed 1 of the records" in run(job).notes[-1]
    assert api.ids() == "11234"


def test_a_new_column_doubles_no_record(api):
    run(job := mapping(CSV, write=api.writer()))
    put("in.csv", "id,v\n1,a\n2,b\n3,c\n4,d\n")
    assert (run(job).status, api.ids(), api.stored[""][-1]["v"]) == ("succeeded", "1234", "d")


@pytest.mark.parametrize("options", [{}, {"incremental": {"field": "id"}}])
def test_nor_does_a_link_that_is_signed_anew(api, options):
    job = mapping(api.reader(keys=["id"], **options), write=api.writer())
    for night in (1, 2):
        link = f"https://example.com/a?signature={night}"
        api.records[""] = [{"id": number, "link": link} for number in (1, 2, 3, 4)]
        report = run(job)
    assert (report.status, api.ids()) == ("succeeded", "1234")


def test_nor_does_the_time_of_the_run(api):
    stamp = {"transform": "derive", "columns": {"at": "now()"}}
    job = mapping(CSV | {"incremental": {"field": "id"}}, stamp, write=api.writer())
    assert [run(job).status, run(job).status, api.ids()] == ["failed", "succeeded", "1234"]


def test_an_upsert_sends_again_only_what_an_older_version_would_hide(api):
    upsert = api.writer(mode="upsert", keys=["id"], provider_enforces_unique=True)
    put("in.csv", "id,v\n1,a\n2,new\n3,a\n")
    run(job := mapping(CSV, write=upsert))
    put("in.csv", "id,v\n2,old\n3,a\n2,new\n1,a\n")
    assert (run(job).status, api.ids(), api.stored[""][-1]["v"]) == ("succeeded", "12223", "new")


def test_starting_over_after_an_edit_leaves_no_load_behind(api):
    run(mapping(CSV, write=api.writer()))
    job = mapping(CSV, {"transform": "filter", "where": "id > 1"}, write=api.writer())
    assert [run(job, start_over=True).written, run(job).written] == [3, 3]


def test_nor_does_a_rerun_that_finds_all_delivered(api):
    run(mapping(CSV, write=api.writer()))
    job = mapping(CSV, {"transform": "filter", "where": "id < 3"}, write=api.writer())
    assert [run(job).written, run(job).written, api.ids()] == [0, 2, "1122"]


def test_a_full_refresh_that_failed_goes_on(api):
    job = mapping(CSV | {"incremental": {"field": "id"}}, write=api.writer())
    statuses = [run(job, full_refresh=True).status for _ in range(2)]
    assert (statuses, api.ids()) == (["failed", "succeeded"], "1234")


@pytest.mark.parametrize("delivered", [True, False])
@pytest.mark.parametrize("state", STORES)
def test_a_doubt_blocks_nothing_and_stays_listed_on_any_machine(api, lose_home, state, delivered):
    job = mapping(CSV | {"incremental": {"field": "id"}}, write=api.writer(), state=state)
    put("job.json", job)
    api.fail(2, 502)
    run("job.json")
    put("in.csv", "id\n1\n2\n3\n4\n5\n")
    for _ in range(2):
        lose_home()
        report = run("job.json")
        assert (report.exit_code, report.steps[1].in_doubt_records) == (1, ["in.csv, line 3"])
        assert (f"levada resolve {report.run}" in report.error, api.ids()) == (True, "12345")
    assert resolve(report.run, delivered) == 1
    lose_home()
    assert [run("job.json").status, run("job.json").written] == ["succeeded", 0]
    assert api.ids() == ("12345" if delivered else "122345")


@pytest.mark.parametrize(
    ("state", "moment", "nth"), [(STORES[0], "before finish", 1), (STORES[1], "before reply", 2)]
)
def test_a_killed_run_is_resumed_in_a_new_home(api, lose_home, state, moment, nth):
    put("job.json", mapping(CSV, write=api.writer(idempotency_header="Key"), state=state))
    api.fail(0)
    assert killed(moment, nth, "run", "job.json")
    lose_home()
    assert (run("job.json", resume=True).status, api.ids()) == ("succeeded", "1234")


def test_a_request_in_doubt_keeps_its_key_in_a_new_home(api, lose_home):
    job = mapping(CSV, write=api.writer(idempotency_header="Key", batch_size=2), state="state")
    api.fail(1, 502)
    assert run(job).in_doubt == 2
    lose_home()
    job["steps"][1]["batch_size"] = 3
    assert (run(job, resume=True).status, api.ids()) == ("succeeded", "1234")


def test_a_run_killed_at_its_very_end_is_not_repeated_for_a_renewed_token(api, monkeypatch):
    api.records["a"] = [{"id": 1}]
    put("job.json", mapping(api.reader(**bearer("${env:IN}")), write=api.writer()))
    monkeypatch.setenv("IN", "token-of-a")
    assert killed("before finish", 1, "run", "job.json")
    monkeypatch.setenv("IN", "renewed-a")
    assert (run("job.json").status, api.ids()) == ("succeeded", "1")
    assert (run("job.json").status, api.ids()) == ("succeeded", "11")


@pytest.mark.parametrize("options", [{}, {"mode": "append"}])
def test_a_new_home_resumes_a_table_by_what_it_holds(api, lose_home, options):
    run(job := mapping(CSV, write=into_sqlite(**options)))
    lose_home()
    assert "had committed" in run(job, resume=True).notes[1]
    put("in.csv", "id\n4\n5\n")
    lose_home()
    assert run(job, resume=True).written == (2 if options else 0)
    assert len(rows("SELECT id FROM t")) == (6 if options else 4)


def test_a_table_made_by_a_failed_run_is_added_to_under_a_renewed_token(api, monkeypatch):
    api.records["a"] = [{"id": 1}, {"id": 2}]
    put("get.json", mapping(api.reader(**bearer("${env:IN}")), write=into_sqlite()))
    workflow({"run": "get.json"}, {"run": "send.json", "after": "get"})
    put("send.json", mapping(CSV, write=api.writer()))
    for token in ("token-of-a", "renewed-a"):
        monkeypatch.setenv("IN", token)
        api.records["a"].append({"id": len(api.records["a"]) + 1})
        report = run()
    assert (report.error, rows("SELECT id FROM t")) == (None, [(1,), (2,), (3,), (4,)])


@pytest.mark.parametrize("elsewhere", [False, True])
def test_a_workflows_doubt_is_resolved_from_any_shell(api, lose_home, monkeypatch, elsewhere):
    put("job.json", mapping(CSV, write=api.writer()))
    workflow({"run": "job.json"})
    monkeypatch.setenv("LEVADA_STATE", str(Path("state").absolute()))
    api.fail(2, 502)
    failed = run()
    with monkeypatch.context() as shell:
        lose_home() if elsewhere else shell.delenv("LEVADA_STATE")
        assert resolve(failed.run, delivered=True) == 1
    assert (run().status, api.ids()) == ("succeeded", "1234")


def test_a_put_leaves_the_value_that_the_source_has_now(api):
    job = mapping(CSV, write=api.writer(method="PUT", url=api.url + "/{id}"))
    for value, nth in (("open", 2), ("closed", 2), ("open", 0)):
        put("in.csv", f"id,v\n1,{value}\n2,{value}\n")
        api.fail(nth, 502)
        report = run(job)
    assert report.status == "succeeded"
    assert {each["id"]: each["v"] for each in api.stored[""]} == {1: "open", 2: "open"}


def test_a_rerun_names_its_own_rejects_and_is_the_last_run(api):
    job = mapping(CSV, write=api.writer())
    api.fail(3, 422)
    first = run(job)
    run(mapping(CSV | {"types": {"id": "date"}}, name="other"))
    api.fail(1, 422)
    assert f"levada rejects {first.run}`" in run(job, bind=None).error
    assert [each["position"] for each in levada_engine.rejects()] == ["in.csv, line 4"]


@pytest.mark.parametrize("options", [{}, {"after_sql": "ANALYZE"}])
def test_a_workflow_finishes_once_its_row_is_corrected(api, options):
    put("a.json", mapping(api.reader(), write=into_sqlite(mode="append", **options)))
    put("b.json", mapping(CSV | {"types": {"id": "integer"}}))
    workflow({"run": "a.json"}, {"run": "b.json", "after": "a"})
    for number, value in enumerate(["bad", "bad", "1"]):
        api.records[""].append({"id": number})
        put("in.csv", f"id\n{value}\n")
        assert run().exit_code == (value == "bad")
    assert rows("SELECT id FROM t") == [(0,), (1,), (2,)]
