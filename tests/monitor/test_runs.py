import ast
import html
import json
import re
import subprocess
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import levada_engine
from levada.errors import JobError
from levada_engine import Journal, Report, Request, StepReport, home, new_run_id
from levada_monitor import graph
from levada_monitor.advice import retold
from levada_monitor.runs import rejects
from tests.e2e.accounts import accounts, bearer
from tests.monitor.helpers import COPY, LEVADA, ORDERS, TOKEN, Form, holding, lines_of, write

MARKUP = "<script>alert(1)</script>"


def record(job="job", status="succeeded", parent=None, **fields):
    with Journal() as journal:
        report = Report(job=job, run=new_run_id(), **fields)
        journal.start(report, Request(parent=parent))
        report.status = status
        journal.finish(report) if status != "running" else journal.save(report)
    return report.run


def listed(reply):
    return re.findall(r'<tr id="run-([^"]+)"', reply.text)


def test_runs_are_listed_newest_first_filtered_and_paged(client):
    runs = [record("ab"[n % 2], "failed" if n % 3 == 0 else "succeeded") for n in range(60)]
    first = client.get("/runs")
    older = client.get(first.url.join(re.search(r'href="([^"]+)">Older', first.text)[1]))
    assert listed(first) + listed(older) == runs[::-1] and "Older" not in older.text
    assert listed(client.get("/runs?job=a&status=failed")) == runs[::6][::-1]
    assert first.text.count('class="bars"') == 4


def test_each_outcome_is_shown_and_all_text_stays_text(client):
    outcomes = ["unchanged", "committed", "partly written", "in doubt"]
    steps = [StepReport(name=MARKUP, kind="reader", component=MARKUP, where=MARKUP)] + [
        StepReport(name=o, kind="writer", component="c", sources=[MARKUP], where=MARKUP, outcome=o)
        for o in outcomes
    ]
    steps[-1].in_doubt_records = [f"{MARKUP} line 7"]
    words = {"error": MARKUP, "params": {MARKUP: MARKUP}, "notes": [MARKUP]}
    run = record(MARKUP, "failed", steps=steps, profile="prod", worker="tcp://w:1", **words)
    with Journal() as journal:
        journal.add_rejects(run, [[MARKUP] * 5])
    for path in ("/", "/runs", f"/runs/{run}", f"/runs/{run}/rejects?q={MARKUP}"):
        text = client.get(path).text
        assert html.escape(MARKUP) in text and "<script>" not in text
    text = client.get(f"/runs/{run}").text
    assert re.findall(r'<td><span class="badge [^"]+">([^<]+)', text) == outcomes
    assert all(part in text for part in ("line 7", "<dd>prod</dd>", "tcp://w:1"))


def test_a_workflow_shows_its_decisions_and_attempts_and_is_resumed(client, ended):
    flow = """\
workflow:
  - {name: load, run: copy.yaml, retries: 1, retry_delay_seconds: 0}
  - {name: publish, run: again.yaml, after: [load], when: load.written > 0}
"""
    write({"flow.yaml": flow, "copy.yaml": COPY, "again.yaml": COPY.replace("copy", "again")})
    report = levada_engine.run("flow.yaml", check=False)
    text = html.unescape(client.get(f"/runs/{report.run}").text)
    assert 'aria-label="failed, then failed"' in text and "`load.written > 0` is false" in text
    task = report.details["tasks"][0]["run"]
    assert client.post(f"/runs/{task}/resume").status_code == 400
    write({"orders.csv": ORDERS})
    assert ended(client.post(f"/runs/{report.run}/resume"))["status"] == "succeeded"
    assert len(lines_of("again.jsonl")) == 4
    assert "failed, then failed, then succeeded" in client.get(f"/runs/{report.run}").text


def test_a_dead_workflow_has_no_running_task_and_failures_are_not_cut_off(client):
    attempt = {"started": 1.0, "ended": None, "status": "running", "error": None}
    task = {"name": "t", "after": [], "written": 0, "status": "succeeded", "attempts": []}
    tasks = [task | {"slice": f"slice-{n}"} for n in range(300)]
    tasks[-1] |= {"status": "running", "attempts": [attempt]}
    run = record(status="running", details={"tasks": tasks})
    text = client.get(f"/runs/{run}").text
    assert "running" not in text and "slice-299" in text and "slice-298" not in text
    assert "slice-298" in client.get(f"/runs/{run}?all=1").text


def test_a_copy_is_run_again_in_its_own_folder_with_its_secret_asked_for(
    client, shop, ended, monkeypatch
):
    Path("elsewhere").mkdir()
    source = {"read": "rest", "url": f"{shop.url}/a", "auth": {"type": "bearer", "token": TOKEN}}
    with monkeypatch.context() as patch:
        patch.chdir("elsewhere")
        run = levada_engine.run({"steps": [source, {"write": "json", "path": "a.jsonl"}]}).run
    Path("elsewhere/a.jsonl").unlink()
    asked = client.post(f"/runs/{run}/again")
    assert list(Form(asked.text).values) == ["masked.token", "agreed"]
    again = ended(client.post(asked.url, data={"masked.token": TOKEN}))
    assert again["id"] != run and len(lines_of("elsewhere/a.jsonl")) == 3
    assert not holding(TOKEN, home())


def test_a_copy_whose_address_is_masked_is_resumed_as_the_same_job(client, ended):
    Path("in.csv").write_text("id\n1\n2\n")
    with accounts() as api:
        api.fail(2)
        target = api.writer(url=f"{api.url}?appid=game%26440", **bearer(TOKEN))
        job = {"steps": [{"read": "csv", "path": "in.csv"}, target]}
        run = levada_engine.run(job, check=False).run
        asked = client.post(f"/runs/{run}/resume")
        answers = dict(
            zip(Form(asked.text).values, ["game&440", TOKEN, f"continue {run}"], strict=True)
        )
        again = ended(client.post(asked.url, data=answers))
    assert (again["id"], again["status"], api.ids(TOKEN[-1])) == (run, "succeeded", "12")
    assert not holding("game", home())


def test_a_session_is_run_again_as_it_was_called(client, ended):
    session = "session: ../copy.yaml\nbind: {json: {path: '${name}.jsonl'}}\n"
    write({"copy.yaml": COPY, "orders.csv": ORDERS, "night/session.yaml": session})
    run = levada_engine.run("night/session.yaml", {"name": "bound"}).run
    Path("night/bound.jsonl").unlink()
    assert ended(client.post(f"/runs/{run}/again"))["status"] == "succeeded"
    assert len(lines_of("night/bound.jsonl")) == 4
    write({"night/other.yaml": "session: ../copy.yaml\n"})
    other = levada_engine.run("night/other.yaml").run
    assert client.get("/runs").text.count(">night/session.yaml</a>") == 3  # And its chart.
    assert listed(client.get("/job?file=night/other.yaml")) == [other]


def test_records_that_came_from_a_program_cannot_be_run_again(client):
    run = levada_engine.write([{"a": 1}], "a.csv").run
    assert "Run again" not in client.get(f"/runs/{run}").text
    assert client.post(f"/runs/{run}/again").status_code == 400


@pytest.mark.parametrize(
    "job, source", [("flow.yaml", ""), ("copy.yaml", ""), ("copy.yaml", "b.csv")]
)
def test_a_run_is_not_resumed_once_a_newer_one_has_succeeded(client, job, source):
    write({"flow.yaml": "workflow:\n  - run: copy.yaml\n", "copy.yaml": COPY})
    old = levada_engine.run(job, check=False).run
    write({"orders.csv": ORDERS, "b.csv": ORDERS})
    bind = {"csv": {"path": source}} if source else {}
    levada_engine.execute(Request(file=job, bind=bind, dry_run=True))
    assert 'id="resume"' in client.get(f"/runs/{old}").text
    new = levada_engine.execute(Request(file=job, bind=bind)).run
    text = client.get(f"/runs/{old}").text
    assert 'id="resume"' not in text and f'/runs/{new}">A newer run' in text
    refused = client.post(f"/runs/{old}/resume")
    assert refused.status_code == 400 and f"run {new} has succeeded since" in refused.text
    if not source:
        with pytest.raises(JobError, match="has succeeded since"):
            levada_engine.execute(Request(file=job, resume=True, run=old))


def test_a_run_is_not_resumed_over_what_a_newer_one_wrote_with_other_parameters(client):
    write(
        {
            "copy.yaml": COPY.replace("orders.csv", "'${a}.csv'").replace(
                "copy.jsonl", "'${b}.jsonl'"
            )
        }
    )
    write({"new.csv": ORDERS})
    old = levada_engine.run("copy.yaml", params={"a": "old", "b": "x"}, check=False).run
    for target, is_offered in [("y", True), ("x", False)]:
        levada_engine.run("copy.yaml", params={"a": "new", "b": target})
        assert ('id="resume"' in client.get(f"/runs/{old}").text) == is_offered


def test_a_download_is_never_what_a_later_task_or_run_wrote(client):
    flow = "workflow:\n  - {run: a.yaml}\n  - {run: b.yaml, after: [a]}\n"
    flow += "  - {run: c.yaml, after: [b]}\n"
    jobs = {f"{name}.yaml": COPY.replace("orders", name) for name in "ab"}
    write(jobs | {"flow.yaml": flow, "a.csv": "n\n1\n", "b.csv": "n\n2\n"})
    write({"c.yaml": COPY.replace("copy", "other")})
    run = levada_engine.run("flow.yaml", check=False).run
    assert client.get(f"/runs/{run}/files/0").status_code == 410
    assert client.get(f"/runs/{run}/files/1").text == '{"n":2}\n'
    levada_engine.run("a.yaml")
    write({"orders.csv": ORDERS})
    assert levada_engine.run("flow.yaml", resume=True).run == run
    assert client.get(f"/runs/{run}/files/1").status_code == 410


def test_killed_runs_count_as_failed_and_dry_runs_are_marked(client):
    runs = [record(status=status) for status in ("failed", "running", "succeeded", "failed")]
    assert listed(client.get("/runs?status=failed")) == [runs[3], runs[1], runs[0]]
    assert "dry run" not in client.get("/runs").text
    write({"copy.yaml": COPY, "orders.csv": ORDERS})
    levada_engine.run("copy.yaml", dry_run=True)
    assert client.get("/runs").text.count(">dry run<") == 1


def test_a_job_that_fails_its_check_leaves_a_run_that_is_not_the_last(client):
    write({"copy.yaml": COPY, "orders.csv": ORDERS})
    good = levada_engine.run("copy.yaml").run
    write({"copy.yaml": COPY.replace("path", "pth")})
    call = [LEVADA, "run", "copy.yaml", "--param", f"t={TOKEN}"]
    assert subprocess.run(call, capture_output=True).returncode == 2
    refused, earlier = listed(client.get("/runs", params={"job": str(Path("copy.yaml").resolve())}))
    text = client.get(f"/runs/{refused}").text
    assert "pth" in text and "Run again" not in text and not holding(TOKEN, home())
    with Journal() as journal:
        assert journal.run("last")["id"] == good == earlier


def test_a_cancelled_task_is_not_shown_as_failed(client):
    attempt = {"started": 1.0, "ended": 2.0, "status": "interrupted", "error": None}
    task = {"name": "t", "after": [], "written": 0, "status": "failed", "attempts": [attempt]}
    run = record(status="interrupted", details={"tasks": [task | {"slice": None}]})
    assert "failed" not in client.get(f"/runs/{run}").text


def test_a_resumed_workflow_has_all_of_its_time_and_no_old_rejects(client):
    typed = COPY.replace("orders.csv", "orders.csv, types: {qty: integer}")
    write({"flow.yaml": "workflow:\n  - run: a.yaml\n", "a.yaml": typed, "orders.csv": ORDERS})
    first = levada_engine.run("flow.yaml", check=False)
    assert "many" in client.get(f"/runs/{first.run}/rejects").text
    write({"orders.csv": ORDERS.replace("many", "5")})
    second = levada_engine.run("flow.yaml", resume=True)
    assert "many" not in client.get(f"/runs/{first.run}/rejects").text
    with Journal() as journal:
        assert list(journal.rejects(first.run)) == []
        (summary,) = journal.runs(kind="workflow")
    assert summary["seconds"] == pytest.approx(first.seconds + second.seconds)


def test_rejects_are_found_by_what_they_say_however_it_is_escaped():
    run, said = record(), 'Évora "a b" c/d\\e'
    raws = [json.dumps({"n": said}), json.dumps([said], ensure_ascii=False).replace("/", "\\/")]
    raws += ['1,"' + said.replace('"', '""') + '"', '{"n":"x"}']
    with Journal() as journal:
        journal.add_rejects(run, [("", "", "", "", raw) for raw in raws])
        for text, expected in [(said, raws[:3]), ("évora", raws[:3]), ('"n": "x"', raws[3:])]:
            found = rejects.every(journal, run, text)
            assert [reject["raw"] for batch in found for reject in batch] == expected


def test_no_advice_about_a_run_is_left_for_a_shell():
    flags = re.compile(
        r"--(resume|start-over|full-refresh|resend)|`levada (rejects|state re|state ad)"
    )
    said = []
    for path in Path(__file__).parents[2].glob("plugins/*/src/**/*.py"):
        is_for_shell = {"commands", "devkit", "monitor", "dispatch.py"}.intersection(path.parts)
        if is_for_shell or not flags.search(source := path.read_text()):
            continue
        nodes = list(ast.walk(ast.parse(source)))
        unsaid = [node.value for node in nodes if isinstance(node, ast.Expr)]
        for node in (node for node in nodes if isinstance(node, ast.JoinedStr)):
            said.append("".join(v.value if type(v) is ast.Constant else "X" for v in node.values))
            unsaid += node.values
        said += [str(n.value) for n in nodes if type(n) is ast.Constant and n not in unsaid]
    advice = list(filter(flags.search, said))
    assert len(advice) > 20
    assert [text for text in map(retold, advice) if re.search(r"--\w|`levada ", text)] == []


def test_the_end_of_a_log_is_kept_whatever_the_program_shows(shop, caplog, monkeypatch):
    monkeypatch.setattr("levada_engine.journal.history.MAX_LOG_LINES", 3)
    source = {"read": "rest", "url": f"{shop.url}/a", **bearer(TOKEN)}
    job = {"steps": [source, {"write": "json", "path": "a.jsonl"}]}
    with Journal() as journal:
        run = levada_engine.run(job).run
        assert [line["message"] for line in journal.log(run)][2:] == [f"Run {run} succeeded."]
    assert caplog.records == []


def test_a_job_stands_by_the_run_that_ended_last(client):
    def verdict():
        return re.search(r'id="verdict"[^>]*>\s*(.*?)\s*<', client.get("/").text)[1]

    with Journal() as journal:
        journal.start(slow := Report(job="job"), Request())
        record(status="failed")
        assert verdict() == "1 of 1 job needs attention"
        slow.status = "succeeded"
        journal.finish(slow)
    assert verdict() == "Everything is all right"
    record(status="running")  # It dies, and nobody looks before the next has succeeded.
    record()
    assert verdict() == "Everything is all right"
    for number in range(60):
        record(f"z{number}", "running" if number == 59 else "succeeded")
    assert verdict() == "1 of 61 jobs needs attention"
    pages = [re.findall(r'id="job-(\w+)"', client.get(f"/?skip={n}").text) for n in (0, 50)]
    assert pages[0][0] == "z59" and len({*pages[0], *pages[1]}) == 61


def test_a_file_that_was_too_flawed_to_have_a_name_leaves_the_overview_once_it_runs(client, levada):
    write({"copy.yaml": "steps: [", "orders.csv": ORDERS})
    levada("run", "copy.yaml", code=2)
    assert "needs attention" in client.get("/").text
    write({"copy.yaml": f"name: orders\n{COPY}"})
    levada_engine.run("copy.yaml")
    assert "Everything is all right" in client.get("/").text


def test_doubts_are_resolved_only_as_they_were_shown(client):
    Path("in.csv").write_text("id\n1\n2\n3\n")
    with accounts() as api:
        source = {"read": "csv", "path": "in.csv", "incremental": {"field": "id"}}
        job, runs = {"steps": [source, api.writer(concurrency=1)]}, []
        for _ in range(2):
            api.fail(1, 502)
            runs.append(levada_engine.run(job, check=False).run)
    old, new = (f"/runs/{run}/resolve" for run in runs)
    reply = client.post(old, data={"doubts": "1 1", "fate": "resend"})
    assert f'{runs[1]}">A later run has taken them over' in reply.text
    reply = client.post(new, data={"doubts": "1 1", "fate": "resend"})
    assert reply.status_code == 400 and "2 in doubt" in reply.text


WORDS = st.text("aAéÉß%_\\*?[]^-'", max_size=4)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=40)
@given(st.lists(st.tuples(st.integers(0, 2), WORDS), max_size=25), WORDS.map(lambda s: s[:2]))
def test_paging_finds_each_matching_reject_once(monkeypatch, rows, wanted):
    monkeypatch.setattr(rejects, "_ROWS_A_SCAN", 3)
    monkeypatch.setattr(rejects, "SECONDS_A_PAGE", 0)
    run = record()
    owners = [run, record(parent=run), record()]
    with Journal() as journal:
        for number, (owner, raw) in enumerate(rows):
            journal.add_rejects(owners[owner], [("", "", str(number), "", raw)])
        expected = [r for r in journal.rejects(run) if wanted.lower() in r["raw"].lower()]
        found, cursor = [], rejects.Cursor()
        while cursor is not None:
            page, cursor = rejects.find(journal, run, wanted, cursor, 2)
            found += [reject["position"] for reject in page]
        assert found == [reject["position"] for reject in expected]
        assert [r for batch in rejects.every(journal, run, wanted) for r in batch] == expected


def test_a_long_reject_is_cut_on_the_page_and_whole_in_the_download(client):
    run = record()
    with Journal() as journal:
        journal.add_rejects(run, [("s", "", "p", "r", "x" * 100_000), ("s", "", "p", "r", None)])
    assert len(client.get(f"/runs/{run}/rejects").text) < 10_000
    lines = client.get(f"/runs/{run}/rejects.jsonl").text.splitlines()
    assert list(map(json.loads, lines)) == list(levada_engine.rejects(run))


def test_an_edge_from_one_table_has_its_count():
    Path("a.csv").write_text("n\n1\n2\n3\n")
    Path("b.csv").write_text("n\n1\n")
    for name in "ab":
        levada_engine.write(levada_engine.read(f"{name}.csv"), "sqlite:///in.db", table=name)
    steps = [
        {"name": "db", "read": "sql", "url": "sqlite:///in.db", "tables": "*"},
        {"transform": "union", "from": ["db.a", "db.b"]},
        {"write": "csv", "path": "out.csv"},
    ]
    drawn = graph.of_steps(levada_engine.run({"steps": steps})["steps"])
    assert {edge.label: edge.rows for edge, *_ in drawn.edges} == {"a": 3, "b": 1, "": 4}


@pytest.mark.parametrize("cyclic", [False, True])
@given(links=st.sets(st.tuples(st.integers(0, 6), st.integers(0, 6)), max_size=12))
def test_boxes_never_overlap_and_edges_run_rightwards(cyclic, links):
    edges = [graph.Edge(str(a), str(b)) for a, b in links if cyclic or a > b]
    drawn = graph.laid_out([graph.Node(str(n), "") for n in range(7)], edges)
    places = {node.name: (x, y) for node, x, y in drawn.nodes}
    for name, (x, y) in places.items():
        assert x + graph.WIDTH <= drawn.width and y + graph.HEIGHT <= drawn.height
        near = [n for n, (u, v) in places.items() if u == x and abs(v - y) < graph.HEIGHT]
        assert near == [name]
    assert cyclic or all(places[edge.source][0] < places[edge.target][0] for edge in edges)


@pytest.mark.parametrize("button", ["again", "run"])
def test_a_failed_append_is_finished_and_not_doubled(client, ended, button):
    flow = "workflow:\n  - {run: load.yaml}\n  - {run: late.yaml, after: [load]}\n"
    load = COPY.replace("json, path: copy.jsonl", 'sql, url: "sqlite:///a.db", mode: append')
    write({"flow.yaml": flow, "load.yaml": load, "orders.csv": ORDERS})
    write({"late.yaml": COPY.replace("orders.csv", "late.csv")})
    failed = levada_engine.run("flow.yaml", check=False)
    assert (failed.status, failed.written) == ("failed", 4)
    write({"late.csv": ORDERS})
    address = f"/runs/{failed.run}/again" if button == "again" else "/job/run?file=flow.yaml"
    if button == "run":
        asked = client.get(address)
        assert "so this call finishes it" in asked.text
        assert Form(asked.text).values["agreed"] == f"continue {failed.run}"
    else:  # From a page that had promised a new run.
        assert "Nothing has run yet" in client.post(address, data={"agreed": "new "}).text
    run = ended(client.post(address, data={"agreed": f"continue {failed.run}"}))
    assert levada_engine.read("sqlite:///a.db").read_all().num_rows == 4
    assert (run["id"], run["status"]) == (failed.run, "succeeded")
