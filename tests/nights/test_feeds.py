"""A feed is known by what it selects, and its state lives with its target."""

import json
import os
import select
import socket
import socketserver
import threading
from pathlib import Path

import pytest

import levada_engine
from levada_engine.state import editing
from tests.nights.places import records, refusal, run

REGIONS = records((1, 9000, "north"), (2, 1, "south"), (3, 9001, "north"))


def selecting(how, source, value="${region}"):
    condition = f"v LIKE {value}"
    if how == "where":
        return [source.reader(where=condition)]
    if how == "filter":
        return [source.reader(), {"transform": "filter", "where": condition}]
    query = f"SELECT v FROM orders WHERE {condition}"
    return [source.reader(name="orders"), {"transform": "sql", "query": query}]


def edit_state(edit, *steps):
    request = levada_engine.Request(job={"name": "test", "steps": list(steps)})
    return editing.job_states(levada_engine.load_mapping(request), edit=edit)


@pytest.mark.parametrize("how", ["where", "filter", "sql"])
def test_regions_skip_nothing_and_overlaps_double_nothing(source, target, how):
    source.hold(REGIONS)
    steps = *selecting(how, source), target.writer()
    written = [run(*steps, params={"region": r}).written for r in ("north", "south", "%")]
    assert written == [2, 1, 0]
    source.hold(REGIONS + records((4, 9002, "north")))
    assert [run(*steps, params={"region": r}).written for r in ("south", "%", "north")] == [0, 1, 0]


def test_regions_that_filter_one_file_each_get_their_rows(place, target):
    (source := place("jsonl")).hold(REGIONS)
    steps = source.reader(incremental=True), *selecting("filter", source)[1:], target.writer()
    assert [run(*steps, params={"region": r}).written for r in ("north", "south", "%")] == [2, 1, 0]


def test_a_header_selects_too(serve, target):
    api = serve(lambda request: [r for r in REGIONS if r["v"] == request.headers["X-Region"]])
    reader = {"read": "rest", "url": api.url, "headers": {"X-Region": "${region}"}}
    for region in ("north", "south"):
        run(reader | {"incremental": {"field": "u"}}, target.writer(), params={"region": region})
    assert target.values() == ["north", "north", "south"]


@pytest.mark.parametrize("how", ["where", "filter"])
def test_two_jobs_append_their_regions_to_one_table(source, target, how):
    source.hold(REGIONS)
    for name, new in (("north", 2), ("south", 1), ("north", 0)):
        steps = *selecting(how, source, f"'{name}'"), target.writer()
        assert run(*steps, job={"name": name}).written == new
    edited = *selecting(how, source, "'n%'"), target.writer()
    assert "the job has changed" in refusal(*edited, job={"name": "north"})


def test_two_jobs_append_the_like_source_of_two_servers(place, target):
    for name in ("north", "south"):
        (api := place("rest")).hold([r for r in REGIONS if r["v"] == name])
        run(api.reader(), target.writer(), job={"name": name})
    assert target.values() == ["north", "north", "south"]


@pytest.mark.parametrize("how", ["where", "filter", "file"])
def test_a_day_that_is_run_after_a_later_one_is_whole(place, target, how):
    source, days = place("sqlite" if how == "where" else "jsonl"), ["2025-03-03", "2025-03-02"]
    source.hold(records((1, 9000, days[0]), (2, 1, days[1])))
    reader, condition = source.reader(), {"where": "v = (%now|date%)"}
    reader |= {"where": condition, "file": {"incremental": True}}.get(how, {})
    steps = reader, *[{"transform": "filter", **condition}] * (how != "where"), target.writer()
    assert [run(*steps, now=f"{day}T05:00:00Z").written for day in (*days, days[0])] == [1, 1, 0]


def test_a_date_in_the_job_makes_no_unchanged_record_new(source, target):
    source.hold(records(*((n, n, "a") for n in range(1200))))
    stamp = {"transform": "derive", "columns": {"day": "(%now|date%)"}}
    for steps, read in (
        ([source.reader(), stamp], 1000),
        ([source.reader(where="v > (%now|date%)")], 1200),
    ):
        run(*steps, target.writer("upsert") | {"table": f"t{read}"}, now="2025-03-01T00:00:00Z")
        again = run(
            *steps, target.writer("upsert") | {"table": f"t{read}"}, now="2025-03-02T00:00:00Z"
        )
        assert (again.read, again.written) == (read, 0)


class Pooler(socketserver.BaseRequestHandler):
    def handle(self):
        with socket.create_connection(("127.0.0.1", self.server.behind)) as far:
            peer = {self.request: far, far: self.request}
            while data := (ready := select.select(peer, [], [])[0][0]).recv(65536):
                peer[ready].sendall(data)


def test_a_moved_renamed_and_reformatted_job_goes_on_through_a_pooler(place, new_home):
    source, target = place("postgres"), place("postgres")
    source.hold(records((1, 1, "a"), (2, 2, "b")))
    steps = [source.reader(where="id>0 and u>0"), target.writer()]
    Path("one.yaml").write_text(json.dumps({"steps": steps}))
    levada_engine.run("one.yaml")
    source.db.sql("INSERT INTO t VALUES (3, 3, 'c')")
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Pooler) as pooler:
        pooler.behind, pooler.daemon_threads = source.db.server.port, True
        threading.Thread(target=pooler.serve_forever, args=(0.005,), daemon=True).start()
        steps[0] |= {"name": "orders", "where": "id > 0 -- all\nAND u > 0"}
        text = json.dumps({"steps": steps}).replace(
            f"127.0.0.1:{pooler.behind}", f"127.0.0.1:{pooler.server_address[1]}"
        )
        os.mkdir("jobs")
        Path("jobs/two.yaml").write_text(text)
        new_home()
        report = levada_engine.run("jobs/two.yaml")
        pooler.shutdown()
    assert (report.notes, target.values()) == ([], ["a", "b", "c"])


@pytest.mark.parametrize("cure", ["adopt", "name"])
def test_an_edit_that_changes_the_records_goes_on_once_vouched_for(source, target, cure):
    source.hold(records((1, 1, "a"), (2, 2, "b")), key=False)
    reader = source.reader(table=None, query="SELECT u, v FROM t")
    reader["incremental"] |= {"name": "orders"} if cure == "name" else {}
    run(reader, target.writer())
    source.db.sql("INSERT INTO t VALUES (3, 2, 'c')")
    steps = reader | {"query": "SELECT u, upper(v) AS v FROM t"}, target.writer()
    if cure == "adopt":
        assert "levada state adopt" in refusal(*steps)
        edit_state(editing.adopt, *steps)
    assert [run(*steps).written for _ in range(2)] == [1, 0]
    assert target.values() == ["C", "a", "b"]


def test_an_edited_upsert_reads_from_the_start(source, target):
    source.hold(REGIONS)
    run(source.reader(where="v = 'north'"), target.writer("upsert"))
    assert "read from the start" in run(source.reader(), target.writer("upsert")).notes[0]
    assert len(target.values()) == 3


@pytest.mark.parametrize("store", ["s3", "postgres"])
def test_an_api_gets_only_what_is_new_by_the_jobs_state(
    place, source, new_home, monkeypatch, store
):
    kept, api = place(store), place("rest")
    if store == "s3":
        settings = {"ENDPOINT_URL": kept.bucket.endpoint, "DEFAULT_REGION": "us-east-1"}
        settings |= {"ACCESS_KEY_ID": "dummy-id", "SECRET_ACCESS_KEY": "dummy-secret"}
        for name, value in settings.items():
            monkeypatch.setenv(f"AWS_{name}", value)
    for count in (2, 3):
        new_home()
        source.hold(records(*((n, n, n) for n in range(count))))
        state = kept.bucket.url("state") if store == "s3" else kept.db.url
        run(source.reader(), api.writer(), job={"state": state})
    assert api.values() == ["0", "1", "2"]


@pytest.mark.parametrize("kind", ["postgres", "jsonl", "s3"])
def test_of_two_machines_one_commits_and_the_other_says_so(place, serve, new_home, kind):
    target, held, others = place(kind), records((1, 1, "a")), []

    def answer(_):
        if others:  # The first machine has seen the state, and waits for this reply.
            new_home()
            run(*others.pop())
        return held

    steps = (
        {"read": "rest", "url": serve(answer).url, "incremental": {"field": "u"}},
        target.writer(),
    )
    for record in records((2, 2, "b"), (3, 3, "c")):
        held.append(record)
        others.append(steps)
        assert "another run has just" in refusal(*steps)
        assert target.values() == [each["v"] for each in held]


@pytest.mark.parametrize(("other", "stops"), [("south", False), ("%", True)])
def test_another_region_may_commit_meanwhile_unless_it_overlaps(serve, target, other, stops):
    held, others = list(REGIONS), []

    def answer(_):
        if others:
            run(*steps, params={"region": others.pop()})
        return held

    reader = {"read": "rest", "url": serve(answer).url, "incremental": {"field": "u"}}
    steps = reader, {"transform": "filter", "where": "v LIKE ${region}"}, target.writer()
    for region in ("north", other):
        run(*steps, params={"region": region})
    held += records((4, 9002, "north"), (5, 9002, "south"))
    others.append(other)
    report = run(*steps, params={"region": "north"}, check=False)
    assert ("another run has just" in (report.error or "")) == stops
    assert target.values() == ["north"] * 3 + ["south"] * 2


def test_two_steps_append_their_regions_to_one_table(source, target):
    steps = [source.reader(name="orders")]
    for region in ("north", "south"):
        only = {"transform": "filter", "from": "orders", "where": f"v = '{region}'"}
        steps += [only, target.writer()]
    for held in (REGIONS, REGIONS + records((4, 9002, "north"), (5, 9002, "south"))):
        source.hold(held)
        run(*steps)
    assert len(target.values()) == 5


def test_rows_that_a_script_moves_on_do_not_come_again(source, target):
    source.hold(REGIONS)
    target.db.sql("CREATE TABLE final (v text)")
    writer = target.writer() | {"after_sql": "INSERT INTO final SELECT v FROM t; DELETE FROM t"}
    assert [run(source.reader(), writer).written for _ in range(3)] == [3, 0, 0]
    assert len(target.db.rows("final")) == 3


def test_a_dry_run_moves_no_state_and_a_full_refresh_reads_all(source, place):
    source.hold(REGIONS)
    steps = source.reader(), (target := place("jsonl")).writer()
    run(*steps, dry_run=True)
    assert not os.listdir(target.path.parent)
    assert [run(*steps, full_refresh=full).written for full in (False, True, False)] == [3, 3, 0]


def test_no_state_holds_a_secret(place, monkeypatch):
    (api := place("rest")).hold(REGIONS)
    monkeypatch.setenv("ACCOUNT", "hidden-1")
    url = api.server.url.replace("//", "//me:hidden-2@") + "/${env:ACCOUNT}?api_key=hidden-3"
    reader = api.reader(url=url, headers={"X-Token": "hidden-4"}, query={"p": "${pwd}"})
    for writer in (place("sqlite").writer(), api.writer() | {"url": url}):
        run(reader, writer, params={"pwd": "hidden-5"}, job={"state": "state"})
    stored = b"".join(path.read_bytes() for path in Path().rglob("*") if path.is_file())
    assert stored.count(b"/***") >= 2
    assert b"hidden" not in stored
