import json
import re
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import yaml
from playwright.sync_api import expect

import levada_engine
from levada_engine import Report, home
from tests.monitor.helpers import (
    COPY,
    LEVADA,
    MAPPING,
    ORDERS,
    TOKEN,
    button,
    holding,
    lines_of,
    slow_job,
    started,
    status,
    write,
)


def test_a_job_is_run_by_keyboard_and_its_run_read(page):
    write({"jobs/orders.yaml": MAPPING, "jobs/orders.csv": ORDERS})
    with started("--jobs", "jobs") as address:
        assert re.fullmatch(r"http://127\.0\.0\.1:\d+/\?token=[\w-]{32,}", address)
        page.goto(address)
        expect(page.get_by_text("Nothing has run yet")).to_be_visible()
        assert "token" not in page.url
        for tabs in (4, 8):  # Jobs; then past the job's name and Edit, to Run.
            for _ in range(tabs):
                page.keyboard.press("Tab")
            with page.expect_navigation():
                page.keyboard.press("Enter")
        expect(page.locator("#forecast")).to_contain_text("Its target is out.csv")
        upload = {"name": "new.csv", "mimeType": "text/csv", "buffer": ORDERS.encode()}
        write({"jobs/orders.csv": "id,qty,note\n7,7,old\n"})
        page.get_by_label("orders", exact=True).set_input_files(upload)
        page.get_by_label("min_qty").fill("three")
        page.keyboard.press("Enter")
        expect(page.get_by_text("new.csv is kept")).to_be_visible()
        page.get_by_label("min_qty").fill("3")
        page.keyboard.press("Enter")
        expect(status(page)).to_have_text("succeeded")
        counts = page.locator(".graph .rows").all_text_contents()
        assert counts == ["3from orders to large", "1from large to export"]
        expect(page.locator("#targets .badge")).to_have_text("committed")
        expect(page.locator("#about")).to_contain_text("min_qty = 3")
        with page.expect_download() as output:
            page.locator("#files a").click()
        assert output.value.path().read_text() == "id,qty,note\n3,9,third\n"
        page.get_by_label("Search the rejects").fill("ONERROR")
        button(page, "Search").click()
        expect(page.locator("#onward")).to_contain_text("No more rejects match")
        expect(page.locator("#rejects")).to_contain_text("<img src=x onerror=alert(1)>")
        with page.expect_download() as rejects:
            page.get_by_role("link", name="Download matches").click()
        assert lines_of(rejects.value.path()) == list(levada_engine.rejects())


def test_a_run_from_a_terminal_is_followed_killed_resumed_and_cancelled(
    page, address, shop, monkeypatch
):
    write({"slow.yaml": slow_job(shop)})
    page.goto(address)
    with monkeypatch.context() as patch:
        patch.setenv("SHOP_TOKEN", TOKEN)
        process = subprocess.Popen([LEVADA, "run", "slow.yaml"], stderr=subprocess.DEVNULL)
    with process:
        try:
            expect(page.locator("tbody .badge")).to_have_text("running")
            page.locator(".result a").click()
            read = page.locator("#counts dd").first
            button(page, "Cancel").focus()
            expect(read).not_to_have_text(read.inner_text())
            expect(button(page, "Cancel")).to_be_focused()
        finally:
            process.kill()
    expect(status(page)).to_have_text("interrupted")
    expect(page.locator("#targets .badge")).to_have_text("unchanged")
    run = page.url

    def resume():
        button(page, "Resume").click()
        page.get_by_label("SHOP_TOKEN").fill(TOKEN)
        button(page, "Resume").click()

    resume()
    expect(status(page)).to_have_text("running")
    place = button(page, "Cancel").bounding_box()
    button(page, "Cancel").click()
    expect(status(page)).to_have_text("interrupted")
    expect(button(page, "Cancel")).to_be_disabled()
    assert button(page, "Cancel").bounding_box() == place
    shop.gate.set()
    resume()
    expect(status(page)).to_have_text("succeeded")
    assert page.url == run
    expect(page.locator("#attempts .badge")).to_have_text(["interrupted"] * 2 + ["succeeded"])
    numbers = [record["id"] for record in lines_of("slow.jsonl")]
    assert numbers == list(range(len(numbers))) and len(numbers) > 1
    assert not holding(TOKEN, ".", home())


def test_a_job_is_made_from_curl_and_then_given_endpoints(page, address, shop):
    page.goto(address)
    page.get_by_role("link", name="New job").click()
    page.get_by_label("curl command").fill(f"curl {shop.url}/a -H 'Authorization: Bearer {TOKEN}'")
    button(page, "Import").click()
    button(page, "Preview").click()
    expect(page.locator(".sample")).to_contain_text("<b>2</b>")
    profile = page.locator(".profile tr", has_text="at__city").locator("td")
    expect(profile).to_contain_text(["at__city", "text", "0", "2", "Faro", "Porto"])
    page.get_by_role("checkbox", name="a", exact=True).uncheck()
    page.get_by_label("Target").select_option("sql")
    page.locator("[id='steps.1.url']").fill("sqlite:///shop.db")
    page.locator("[id='steps.1.mode']").select_option("replace")
    page.get_by_label("File name").fill("shop")
    assert TOKEN not in page.content()
    button(page, "Save and run").click()
    expect(status(page)).to_have_text("succeeded")
    assert Path("shop.yaml").read_text() == (
        f"steps:\n  - read: rest\n    url: {shop.url}/a\n"
        "    auth:\n      type: bearer\n      token: ${env:SHOP_API_TOKEN}\n"
        "    exclude:\n      - a\n"
        "  - write: sql\n    url: sqlite:///shop.db\n    mode: replace\n"
    )

    page.get_by_role("link", name="Jobs").click()
    page.get_by_role("link", name="Edit").click()
    for number, name in enumerate(["spare", "people"], 1):
        button(page, "Add endpoint").click()
        page.locator(f"[id='steps.0.endpoints.{number}.table']").fill(name)
        page.locator(f"[id='steps.0.endpoints.{number}.url']").fill(f"/{name}")
    page.locator("[id='steps.0.endpoints.0.table']").fill("orders")
    button(page, "Remove endpoint 2").dblclick(delay=150)
    button(page, "Save and run").click()
    expect(status(page)).to_have_text("succeeded")
    source = yaml.safe_load(Path("shop.yaml").read_text())["steps"][0]
    assert source["base_url"] == shop.url and source["endpoints"] == [
        {"table": "orders", "url": "/a", "exclude": ["a"]},
        {"table": "people", "url": "/people"},
    ]
    with closing(sqlite3.connect("shop.db")) as database:
        assert database.execute("SELECT * FROM people").fetchall()[1] == (1, "<b>1</b>", "Porto")
    assert not holding(TOKEN, ".", home())


def test_a_search_goes_on_through_all_rejects(page, address, monkeypatch):
    monkeypatch.setattr("levada_monitor.runs.rejects.SECONDS_A_PAGE", 0)
    monkeypatch.setattr("levada_monitor.runs.rejects._ROWS_A_SCAN", 10)
    write({"copy.yaml": COPY, "orders.csv": ORDERS})
    run = levada_engine.run("copy.yaml").run
    with levada_engine.Journal() as journal:
        journal.add_rejects(run, [("csv", "", "line", "bad", json.dumps([n])) for n in range(50)])
        journal.correct(Report.from_dict(journal.run(run)["report"] | {"rejected": 50}))
    page.goto(address.replace("/?", f"/runs/{run}/rejects?q=9%5D&"))
    expect(page.locator("#onward")).to_contain_text("No more rejects match")
    expect(page.locator("#rejects code")).to_have_text(["[9]", "[19]", "[29]", "[39]", "[49]"])
    expect(page.locator("#progress")).to_be_empty()
    with page.expect_response(re.compile("q=absent$")) as first:
        page.get_by_label("Search the rejects").fill("absent")
        page.keyboard.press("Enter")
    assert "Searched 20% of the rejects" in first.value.text()
    expect(page.locator("#onward")).to_have_text("No rejects match.")


def test_another_server_on_this_host_is_told_nothing(page, address, shop):
    page.goto(address)
    page.reload()
    expect(page.get_by_text("Nothing has run yet")).to_be_visible()
    (cookie,) = page.context.cookies()
    with page.expect_navigation():
        page.evaluate("url => { location = url }", f"{shop.url}/jobs")
    heard = "".join(shop.heard).lower()
    assert "user-agent" in heard and "cookie" not in heard and "referer" not in heard
    assert cookie["value"] not in address
