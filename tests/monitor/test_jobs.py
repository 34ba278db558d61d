import re
from pathlib import Path

import httpx
import openpyxl
from msoffcrypto.format.ooxml import OOXMLFile

import levada_engine
from levada_engine import Journal, home
from levada_monitor.jobs.folder import named_steps
from tests.monitor.helpers import (
    COPY,
    MAPPING,
    ORDERS,
    TOKEN,
    Form,
    holding,
    lines_of,
    slow_job,
    started,
    write,
)


def test_the_folders_jobs_are_listed_with_graph_and_check(client, shop):
    write(
        {
            "orders.yaml": MAPPING,
            "slow.yaml": slow_job(shop),
            "night/session.yaml": "session: ../orders.yaml\n",
            "flow.yaml": "workflow:\n  - run: orders.yaml\n  - {run: slow.yaml, after: orders}\n",
            "typo.yaml": COPY.replace("path: orders", "pth: orders"),
            "torn.yaml": "steps: [{read: csv",
            "odd.yaml": "steps: [1, {read: [x]}, {write: csv, from: {a: b}}]\nparams: 3\n",
            "connections.yaml": "session: {base_url: x}\n",
            "data.json": '[{"session": 1}]',
            "compose.yaml": "services: {}\n",
        }
    )

    def cards():
        pattern = r'">([^<]+)</a>\s*<span class="badge [^"]+">([^<]+)</span>\s*<span[^>]+>(\w+)'
        articles = client.get("/jobs").text.split("<article")[1:]
        return [(*re.search(pattern, a).groups(), a.count('class="node')) for a in articles]

    assert cards() == [
        ("flow.yaml", "needs input", "workflow", 2),
        ("night/session.yaml", "valid", "session", 3),
        ("odd.yaml", "invalid", "mapping", 1),
        ("orders.yaml", "valid", "mapping", 3),
        ("slow.yaml", "needs input", "mapping", 2),
        ("torn.yaml", "invalid", "job", 0),
        ("typo.yaml", "invalid", "mapping", 2),
    ]
    assert "Did you mean" in client.get("/job?file=typo.yaml").text
    for name in ("odd", "torn"):
        assert client.get(f"/job/run?file={name}.yaml").status_code == 200
        assert client.get(f"/job/edit?file={name}.yaml").status_code == 400
    assert "env.SHOP_TOKEN" in Form(client.get("/job/run?file=flow.yaml").text).values
    write({"orders.yaml": MAPPING.replace("filter", "filtre")})
    assert "checking" in client.get("/jobs", headers={"Sec-Fetch-Mode": "navigate"}).text
    assert cards()[1][1] == "invalid"
    write(
        {
            "m.yaml": COPY.replace(
                "json, path: copy.jsonl", "sql, url: 'sqlite:///a', mode: mirror, keys: id"
            )
        }
    )
    assert "no longer has is deleted" in client.get("/job/run?file=m.yaml").text


def test_steps_are_named_as_the_engine_names_them():
    write({"a.csv": "a\n1\n"})
    targets = [{"write": "csv", "path": f"{n}.csv"} for n in range(3)]
    job = {"steps": [{"read": "csv", "path": "a.csv"}, *targets]}
    targets[2]["name"] = "csv_2"
    assert list(named_steps(job)) == [step.name for step in levada_engine.run(job).steps]


def test_the_form_asks_for_what_is_used_and_shows_no_secret(client):
    job = """\
params: {limit: 5, t: hunter2-literal, tags: [a, b]}
connections:
  used: {base_url: "https://${env:USER_1}:${env:PASS_1}@shop.test"}
  spare: {base_url: "${env:SPARE}"}
steps:
  - read: rest
    connection: used
    url: /a/${region}/(%dateMin|date%)/$${literal}
    auth: {type: bearer, token: "${t}"}
  - {write: json, path: a.json}
"""
    write({"job.yaml": job})
    reply = client.get("/job/run?file=job.yaml")
    empty = ["param.t", "param.region", "param.dateMin", "env.USER_1", "env.PASS_1", "profile"]
    filled = {"param.limit": "5", "param.tags": '["a","b"]', "agreed": "new "}
    assert Form(reply.text).values == dict.fromkeys(empty, "") | filled
    refused = client.post(reply.url, data={"param.limit": "x", "env.PASS_1": "typed-password"})
    assert refused.status_code == 400 and "Nothing ran" in refused.text
    assert Form(refused.text).values["param.limit"] == "x"
    assert not re.search("hunter2|typed-password", reply.text + refused.text)


def test_an_uploaded_workbook_is_opened_with_a_password_that_is_not_stored(client, ended):
    book = openpyxl.Workbook()
    for row in [["id"], *([n] for n in range(300))]:
        book.active.append(row)
    book.save("plain.xlsx")
    with open("plain.xlsx", "rb") as plain, open("locked.xlsx", "wb") as locked:
        OOXMLFile(plain).encrypt("s3cret-of-the-book", locked)
    write(
        {"job.yaml": "steps:\n  - {read: excel, path: no.xlsx}\n  - {write: json, path: o.jsonl}"}
    )
    upload = {"file.excel": ("../${x}*.xlsx", Path("locked.xlsx").read_bytes())}
    password = {"password.excel password": "s3cret-of-the-book"}
    refused = client.post("/job/run?file=job.yaml", data=password | {"profile": "no"}, files=upload)
    assert refused.status_code == 400 and "s3cret" not in refused.text
    run = ended(client.post(refused.url, data=Form(refused.text).values | {"profile": ""}))
    assert run["status"] == "succeeded" and len(lines_of("o.jsonl")) == 300
    assert Path(run["report"]["steps"][0]["where"]).parent.parent == home() / "uploads"
    assert not holding("s3cret-of-the-book", ".", home())
    assert "env.EXCEL_PASSWORD" in Form(client.post(f"/runs/{run['id']}/again").text).values


def test_a_job_whose_output_would_go_nowhere_is_refused(client):
    write({"job.yaml": COPY.replace("copy.jsonl", "'-'")})
    reply = client.post("/job/run?file=job.yaml", files={"file.csv": ("a.csv", ORDERS)})
    assert reply.status_code == 400 and "standard input or output" in reply.text
    with Journal() as journal:
        assert journal.runs() == []


def test_a_workflows_task_is_given_an_input_file(client, ended):
    write({"flow.yaml": "workflow:\n  - {name: load, run: copy.yaml}\n", "copy.yaml": COPY})
    reply = client.post("/job/run?file=flow.yaml", files={"file.load/csv": ("new.csv", ORDERS)})
    assert ended(reply)["status"] == "succeeded" and len(lines_of("copy.jsonl")) == 4


def test_a_script_is_listed_and_not_offered_for_editing(client):
    example = Path(__file__).parents[2] / "docs/examples/dataworks/files.json"
    write({"script.json": example.read_text()})
    text = client.get("/jobs").text
    assert "script.json" in text and "invalid" not in text and "Edit" not in text


def test_a_run_outlives_the_monitor(shop, ended):
    write({"slow.yaml": slow_job(shop)})
    with started() as address, httpx.Client(follow_redirects=True, timeout=90) as client:
        form = address.replace("/?", "/job/run?file=slow.yaml&")
        reply = client.post(form, data={"env.SHOP_TOKEN": TOKEN})
    assert "Cancel" in reply.text
    shop.gate.set()
    assert ended(reply)["status"] == "succeeded"
