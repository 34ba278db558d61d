"""The pages about runs, as someone uses them who has no shell."""

import json
import re
import sqlite3
import subprocess
import threading
import time
from contextlib import closing, contextmanager
from datetime import UTC, date, datetime, timedelta

import yaml
from playwright.sync_api import expect

import levada_engine
from levada_engine import home
from levada_toolkit.threads import in_background
from tests.e2e.accounts import accounts
from tests.monitor.helpers import COPY, LEVADA, TOKEN, button, fits, slow_job, status, write

SHELL = re.compile(r"`levada |--[a-z]|terminal")
EVENTS = """\
name: events
steps:
  - {read: csv, path: events.csv, incremental: {field: at}}
  - {write: sql, url: "sqlite:///shop.db", table: events, mode: append}
"""
PEOPLE = """\
name: people
steps:
  - {read: csv, path: people.csv, types: {age: integer}}
  - {write: sql, url: "sqlite:///shop.db", table: people, mode: mirror, keys: [id]}
"""
FLOW = """\
name: night
workflow:
  - {name: first, run: copy.yaml}
  - {name: second, run: late.yaml, after: [first]}
"""


def link(page, name):
    return page.get_by_role("link", name=name, exact=True)


def job(page, name):
    return page.locator("#jobs tbody").filter(has=link(page, name))


def counts(page):
    return page.locator("#counts dd")


def sql(path, statement, *values):
    with closing(sqlite3.connect(path)) as db, db:
        return db.execute(statement, values).fetchall()


def test_the_first_page_says_whether_all_is_right_and_stays_true(page, address):
    earlier = f"{datetime.now(UTC) - timedelta(hours=3):%Y-%m-%dT%H:%M:%SZ}"
    write({"events.yaml": EVENTS, "events.csv": f"id,at\n1,{earlier}\n", "orders.csv": "id\n1\n"})
    write({"copy.yaml": f"name: copy\n{COPY}", "eu.yaml": "session: copy.yaml\n"})
    write({"flow.yaml": FLOW, "late.yaml": COPY.replace("orders", "late").replace("copy", "late")})
    for file in ("events.yaml", "eu.yaml", "flow.yaml"):
        levada_engine.run(file, check=False)
    page.goto(address)
    expect(page.locator("h1")).to_have_text("1 of 3 jobs needs attention")
    expect(page.locator(".name")).to_have_text(["night", "eu.yaml", "events"])
    expect(job(page, "events").locator(".cursor")).to_have_text(f"{earlier} 3 h behind")
    expect(job(page, "night").locator(".success")).to_have_text("never")
    tasks = job(page, "night").locator(".tasks .badge")
    expect(tasks.first).to_be_hidden()
    page.get_by_text("2 tasks").press("Enter")
    expect(tasks).to_have_text(["succeeded", "failed"])

    levada_engine.run("copy.yaml", dry_run=True)
    write({"late.csv": "id\n1\n"})
    levada_engine.run("flow.yaml")
    expect(page.locator("h1")).to_have_text("Everything is all right")
    expect(page).to_have_title("Overview · Levada")
    expect(tasks).to_have_text(["succeeded", "succeeded"])
    expect(tasks.first).to_be_visible()
    expect(page.get_by_text("2 tasks")).to_be_focused()

    # A scheduler's call of a session whose mapping is flawed.
    write({"copy.yaml": f"name: copy\n{COPY}".replace("path", "pth")})
    assert subprocess.run([LEVADA, "run", "eu.yaml"], capture_output=True).returncode == 2
    expect(job(page, "eu.yaml")).to_contain_text(re.compile("failed.*s ago.*pth", re.S))
    link(page, "eu.yaml").click()
    expect(page.locator(".chart h2")).to_have_text(["eu.yaml"])
    expect(page.locator("tbody .badge")).to_have_text(["failed", "succeeded"])
    page.locator("tbody a").first.click()
    expect(link(page, "← eu.yaml")).to_have_attribute("href", re.compile("file=eu.yaml"))
    button(page, "Take off the overview").click()
    expect(page.locator("h1")).to_have_text("Everything is all right")

    for _ in range(5):
        levada_engine.run("events.yaml")
    ago = "(SELECT count(*) + 2 FROM runs AS r WHERE r.job = 'events' AND r.number >= runs.number)"
    moved = f"UPDATE runs SET started = ? - 86400 * {ago} WHERE job = 'events'"
    sql(home() / "journal.db", moved, time.mktime(date.today().timetuple()) + 43_200)
    expect(page.locator("h1")).to_have_text("No job has failed, but 1 is overdue")

    page.set_viewport_size({"width": 390, "height": 800})
    assert fits(page)
    link(page, "Runs").click()
    expect(page.locator("tr[id^=run-] td:first-child a", has_text="late")).to_have_count(0)
    page.get_by_text("Tasks", exact=True).click()
    expect(page.locator(".tasks a").last).to_have_text("second")
    expect(page.get_by_text("dry run")).to_have_count(1)
    assert fits(page)
    page.get_by_label("From").fill(str(date.today() - timedelta(5)))
    page.get_by_label("To", exact=True).fill(str(date.today() - timedelta(4)))
    button(page, "Filter").press("Enter")
    days = [re.compile(str(date.today() - timedelta(n))) for n in (4, 5)]
    expect(page.locator("tr[id^=run-]")).to_have_text(days)
    page.route("**/runs?*", lambda route: route.fulfill(status=403))
    expect(page.locator("#offline")).to_contain_text("out of date. The monitor has been started")


def test_a_run_shows_its_changes_and_log_and_its_advice_can_be_followed(page, address):
    def show(report):
        page.goto(address.replace("/?", f"/runs/{report.run}?"))
        assert fits(page) and not SHELL.search(page.locator("main").inner_text())

    page.set_viewport_size({"width": 390, "height": 800})
    write({"people.yaml": PEOPLE, "people.csv": "id,age\n1,30\n2,40\n3,50\n"})
    levada_engine.run("people.yaml")
    write({"people.csv": "id,age,city\n1,31,Faro\n3,50,\n"})
    show(levada_engine.run("people.yaml"))
    expect(page.locator("#counts")).to_contain_text(re.compile(r"Deleted\s*1"))
    expect(page.locator("#changes td")).to_contain_text(["people", "Added: city", "0", "1", "1"])
    expect(page.locator("#log td.wide")).to_contain_text(["began", "people.csv", "succeeded"])

    # The reader refuses a row of the wrong length long before any value is given its type.
    rows = "".join(f"{n},{'old' if n % 2 else '1,2'}\n" for n in range(2, 13))
    write({"people.csv": f"id,age\n{rows}", "people.yaml": PEOPLE + "errors: {max_rejects: 10}\n"})
    show(failed := levada_engine.run("people.yaml", check=False))
    expect(page.locator("#error")).to_contain_text("See them under “Rejects”")
    link(page, "See all 11 rejects").click()
    positions = page.locator("#rejects td:nth-child(2)")
    expect(positions).to_have_text([f"people.csv, line {n}" for n in range(2, 13)])
    assert fits(page)

    write({"people.csv": "id,age\n1,30\n"})
    show(failed)
    button(page, "Resume").click()
    expect(page.locator("#forecast")).to_contain_text("With “Run again”, each target gets")
    expect(button(page, "Resume")).to_have_count(0)
    link(page, "Run again…").click()
    expect(page.locator("#forecast")).to_contain_text("This starts a new run")

    write({"events.yaml": EVENTS, "events.csv": "id,at\n1,1\n"})
    levada_engine.run("events.yaml")
    edited = EVENTS.replace("  - {write", "  - {transform: filter, where: id > 0}\n  - {write")
    write({"events.yaml": edited, "events.csv": "id,at\n1,1\n2,2\n"})
    show(levada_engine.run("events.yaml", check=False))
    expect(page.locator("#error")).to_contain_text("the option “Keep the cursor”")
    button(page, "Run again").click()
    page.get_by_text("More options").click()
    page.get_by_label("Keep the cursor").check()
    button(page, "Run again").click()
    expect(status(page)).to_have_text("succeeded")
    expect(page.locator("#targets")).to_contain_text("Cursor of csv: 2")
    assert sql("shop.db", "SELECT id FROM events") == [(1,), (2,)]

    page.locator("#job").click()
    link(page, "State").click()
    page.get_by_label("Set the cursor").check()
    page.get_by_label("New cursor").fill("1")
    button(page, "Change the state").click()
    expect(page.locator("#state dd").first).to_have_text("1")
    page.reload()  # It sends the form again.
    expect(page.locator("#refusal")).to_contain_text("no longer the one that was shown")
    page.goto(address)
    expect(page.get_by_role("cell", name="set to 1")).to_be_visible()


def test_a_cancelled_workflow_is_shown_as_it_is_and_repeated_as_it_was(
    page, address, shop, monkeypatch
):
    monkeypatch.setenv("SHOP_TOKEN", TOKEN)
    typed = COPY.replace("csv, path: orders.csv", "json, path: '${n}.jsonl', types: {qty: integer}")
    write({"slow.yaml": slow_job(shop), "typed.yaml": typed})
    write({"in.jsonl": json.dumps({"qty": "x", "town": 'São "Brás" de/Alportel'}) + "\n"})
    tasks = "workflow:\n  - run: typed.yaml\n  - {run: slow.yaml, after: typed, when: 'true'}\n"
    write({"flow.yaml": f"params: {{n: none}}\n{tasks}"})
    call = {"params": {"n": "in"}, "full_refresh": True, "check": False}
    first = in_background(lambda: levada_engine.run("flow.yaml", **call))
    page.goto(address)
    page.locator(".result a").click()
    expect(page.locator("#tasks .badge")).to_have_text(["failed", "running"])
    button(page, "Cancel").click()
    expect(page.locator("#tasks .badge")).to_have_text(["failed", "interrupted"])
    run = page.url
    page.get_by_label("Search the rejects").fill('são "brás" de/')
    page.keyboard.press("Enter")
    expect(page.locator("#rejects tbody tr")).to_have_count(1)

    page.goto(f"{run}/rejects")
    write({"in.jsonl": '{"qty": 1}\n'})
    shop.gate.set()
    seconds = first.result().seconds + levada_engine.run("flow.yaml", resume=True, **call).seconds
    expect(page.locator("#onward")).to_have_text("No rejects.")
    page.goto(run)
    assert abs(float(counts(page).last.inner_text().removesuffix(" s")) - seconds) < 0.06
    button(page, "Run again").click()
    said = ["new run", "targets are", "It replaces what is in copy.jsonl", "Full refresh", '"in"']
    expect(page.locator("#forecast p")).to_contain_text(said)


class Turnstile:
    """Stands for an API's lock, and does something as the nth request comes in."""

    def __init__(self, events):
        self._events, self._count = events, 0

    def __enter__(self):
        self._count += 1
        self._events.get(self._count, lambda: None)()

    def __exit__(self, *_):
        pass


@contextmanager
def killable(*arguments):
    with subprocess.Popen([LEVADA, *arguments], stderr=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.kill()


def test_a_killed_send_has_true_counts_and_its_doubts_are_resolved(page, address):
    with accounts() as api:
        source = {"read": "csv", "path": "in.csv", "incremental": {"field": "id"}}
        send = {"steps": [source, api.writer(concurrency=1)]}
        write({"send.yaml": yaml.safe_dump(send), "in.csv": "id\n" + "\n".join("12345678") + "\n"})
        write({"flow.yaml": "workflow:\n  - run: send.yaml\n"})
        seen = threading.Event()
        api.lock = Turnstile({3: lambda: seen.wait(60), 6: lambda: process.kill()})
        page.set_viewport_size({"width": 390, "height": 800})
        page.goto(address)
        with killable("run", "flow.yaml") as process:
            page.locator(".result a").click()
            expect(counts(page).nth(1)).to_have_text("2")
            expect(page.locator("#log")).to_contain_text("Reading")
            place = button(page, "Cancel").bounding_box()
            seen.set()
            expect(status(page)).to_have_text("interrupted")
        assert button(page, "Cancel").bounding_box() == place
        expect(counts(page)).to_contain_text(["at least 8", "5", "0", "0", "1"])
        expect(page.locator("#tasks .badge")).to_have_text("interrupted")
        workflow = page.url
        page.goto(address.replace("/?", "/runs?status=failed&"))
        expect(page.locator("tr[id^=run-] .number")).to_contain_text(["8", "5", "0", "0", "1"])

        page.goto(workflow)
        button(page, "Resume").click()
        expect(page.locator("#forecast")).to_contain_text("goes on")
        button(page, "Resume").click()
        expect(status(page)).to_have_text("failed")
        assert not SHELL.search(page.locator("main").inner_text())
        link(page, "Resolve").click()
        expect(page.locator(".doubts li")).to_have_text(["in.csv, line 7"])
        page.get_by_label("Arrived").press("Space")
        button(page, "Resolve").press("Enter")
        expect(page.locator("#resolved")).to_contain_text("count as delivered")
        expect(counts(page)).to_contain_text(["8", "8", "0", "0", "0"])

        button(page, "Run again").click()
        expect(page.locator("#forecast")).to_contain_text("delivers no record again")
        page.get_by_text("More options").click()
        page.get_by_label("Start over").check()
        button(page, "Run again").click()
        expect(page.locator("#forecast")).to_contain_text(
            re.compile("Nothing has run.*starts over")
        )
        page.goto(f"{workflow}/again")
        button(page, "Run again").click()
        expect(status(page)).to_have_text("succeeded")
        expect(page.locator("#tasks td.number").first).to_have_text("8")
        assert (api.ids(), page.url) == ("12345678", workflow)
