"""The forms, as someone uses them who writes no YAML."""

import re
import sqlite3
from contextlib import closing
from pathlib import Path

import yaml
from playwright.sync_api import expect

import levada_engine
from levada_engine import home
from levada_monitor.sealing import unsealed
from tests.monitor.helpers import (
    COPY,
    ORDERS,
    PASSWORD,
    button,
    field,
    fill,
    fits,
    holding,
    lines_of,
    open_more,
    status,
    write,
)

BY_HAND = """\
# Loads the shop.
steps:
  - read: rest   # The API.
    url: https://shop.test/a
    method: POST
  - transform: sql
    query: |  # Only these.
      SELECT *
      -- # no comment
      FROM rest
  - {write: sql, url: "postgresql://me:in%40file@db.test/shop", mode: append}
"""


def upload(name, text):
    return {"name": name, "mimeType": "text/csv", "buffer": text.encode()}


def test_a_file_is_mirrored_from_a_narrow_screen_and_nothing_typed_is_lost(page, address):
    write({"in/old.json": '[{"id": 7}]', "uploads/orders.csv": "another\n"})
    many = ORDERS + "".join(f"{n},1,x\n" for n in range(5, 1201))
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(address)
    page.get_by_role("link", name="New job").click()
    page.get_by_label("Or pick a file").select_option("in/old.json")
    button(page, "Use").click()
    expect(page.get_by_label("Source")).to_have_value("json")
    page.get_by_label("Upload a file").set_input_files(upload("orders.csv", many))
    expect(field(page, "steps.0.path")).to_have_value("uploads/orders-2.csv")
    open_more(page, "steps.0")
    fill(page, "steps.0", delimiter=",", skip_last_rows="one")

    page.get_by_label("Source").focus()  # Through two other sources, and back.
    for key, last in (("ArrowDown", "json"), ("ArrowUp", "csv")):
        while page.get_by_label("Source").input_value() != last:
            page.keyboard.press(key)
        expect(page.locator("#editor")).not_to_have_attribute("aria-busy", "true")
    expect(field(page, "steps.0.delimiter")).to_have_value(",")
    expect(page.get_by_label("Source")).to_be_focused()

    page.get_by_label("Target").select_option("sql")
    field(page, "steps.1.mode").select_option("upsert")
    expect(field(page, "steps.1.update_fields")).to_be_visible()
    field(page, "steps.1.mode").focus()
    page.keyboard.press("Tab")
    expect(field(page, "steps.1.keys")).to_be_focused()
    page.keyboard.type("id")
    button(page, "Save").click()
    expect(field(page, "steps.0.skip_last_rows")).to_be_focused()
    expect(field(page, "steps.1.url")).to_have_accessible_description(re.compile("^Fill this in"))
    expect(page.locator(".mistake")).to_contain_text(["whole number", "Fill this", "file a name"])
    assert fits(page)

    fill(page, "steps.0", skip_last_rows="")
    page.get_by_label("New parameter").fill("region")
    page.keyboard.press("Enter")
    page.get_by_label("region", exact=True).fill("north")
    fill(page, "steps.1", url="sqlite:///shop.db", table="${region}_${year}")
    page.get_by_label("File name").fill("night/shop")
    button(page, "Preview").click()
    expect(page.locator("h3")).to_contain_text("orders_2: 1,200 records")
    page.get_by_role("checkbox", name="note").uncheck()
    page.get_by_label("year", exact=True).fill("2026")
    field(page, "steps.1.mode").select_option("mirror")
    expect(field(page, "steps.1.deleted_at_field")).to_be_visible()
    page.get_by_label("New parameter").fill("unsent")
    assert fits(page)
    page.reload()
    expect(page.get_by_label("New parameter")).to_have_value("unsent")
    page.go_back()
    page.go_forward()
    expect(page.get_by_label("year", exact=True)).to_have_value("2026")
    expect(page.get_by_role("checkbox", name="note")).not_to_be_checked()
    button(page, "Save and run").press("Enter")
    expect(status(page)).to_have_text("succeeded")
    with closing(sqlite3.connect("night/shop.db")) as database:
        assert database.execute("SELECT * FROM north_2026").fetchall()[1] == (2, "many")
    assert Path("uploads/orders.csv").read_text() == "another\n"

    page.go_back()
    expect(page.locator("h1")).to_have_text("Edit night/shop.yaml")
    fill(page, "steps.0", path="absent.csv")
    page.get_by_role("link", name="Discard changes").click()
    expect(field(page, "steps.0.path")).to_have_value("../uploads/orders-2.csv")


def test_a_login_is_typed_once_and_the_preview_finds_paging_and_count(page, address, shop):
    page.goto(address.replace("/?", "/new?"))
    page.get_by_label("Source").select_option("rest")
    fill(page, "steps.0", url=f"{shop.url}/v1/paged")
    field(page, "steps.0.auth").select_option("login")
    open_more(page, "steps.0.auth")
    fill(page, "steps.0.auth", url="/login", username="ana", username_field="email")
    fill(page, "steps.0.auth", password=PASSWORD)
    expect(page.locator("#discard")).to_be_visible()
    page.wait_for_function("() => sessionStorage.length")
    assert "Bang99" not in page.evaluate("JSON.stringify([sessionStorage, history.state])")
    page.reload()
    expect(field(page, "steps.0.auth.password")).to_have_value(PASSWORD)
    for choice in ("bearer", "", "login"):
        field(page, "steps.0.auth").select_option(choice)
    button(page, "Preview").click()
    expect(page.locator("h3")).to_contain_text("1,500 records As the API counts them")
    button(page, "Keep this paging").click()
    expect(field(page, "steps.0.paginate.cursor_path")).to_have_value("next_cursor")

    page.get_by_label("Target").select_option("json")
    fill(page, "steps.1", path="${day}.jsonl")
    page.get_by_label("File name").fill("shop")
    button(page, "Save and run").click()
    expect(page.get_by_text("What you typed is kept")).to_be_visible()
    page.get_by_label("day").fill("monday")
    button(page, "Run").click()
    expect(status(page)).to_have_text("succeeded")
    assert len(lines_of("monday.jsonl")) == 1500 and not holding("Bang99", ".", home())


def test_editing_leaves_what_was_written_by_hand_and_saves_no_secret(page, address):
    write({"shop.yaml": BY_HAND})
    page.goto(address.replace("/?", "/job/edit?file=shop.yaml&"))
    expect(field(page, "steps.2.url")).to_have_value("postgresql://db.test/shop")
    assert "in%40file" not in page.content()
    open_more(page, "steps.0")
    body = f"pass: {PASSWORD}\njwt: s-2\nshop: s-3"
    fill(page, "steps.0", url="https://shop.test/a?appid=s-4", headers="X-Auth-Key: s-5", json=body)
    fill(page, "steps.2.url", user="ana@shop")
    page.get_by_label("Keep a value secret").fill("s-3")
    button(page, "Hide").click()
    expect(page.get_by_label("Keep a value secret")).to_be_empty()
    held = unsealed(page.locator("[name=draft]").input_value()).secrets
    assert set(held.values()) == {PASSWORD, "s-2", "s-3", "s-4", "s-5"}
    button(page, "Save").click()
    expect(page.locator("h1")).to_contain_text("shop.yaml needs input")
    text = Path("shop.yaml").read_text()
    assert text.startswith(BY_HAND.partition("    url")[0]) and "s-" not in text
    assert BY_HAND[BY_HAND.index("  - transform") : BY_HAND.index("  - {write")] in text
    source, _, target = yaml.safe_load(text)["steps"]
    assert source["json"]["pass"] == "${env:SHOP_PASS}"
    assert target["url"] == "postgresql://ana%40shop:in%40file@db.test/shop"


def test_an_old_run_is_neither_resumed_nor_given_a_later_ones_file(page, address):
    write({"copy.yaml": COPY})
    failed = levada_engine.run("copy.yaml", check=False).run
    page.goto(address.replace("/?", f"/runs/{failed}?"))
    button(page, "Resume").click()
    write({"orders.csv": ORDERS})
    newer = levada_engine.run("copy.yaml").run  # While the question is on the screen.
    button(page, "Resume").click()
    expect(page.get_by_role("alert")).to_contain_text("has succeeded since")
    page.get_by_role("link", name="Back").click()
    expect(button(page, "Resume")).to_have_count(0)
    page.get_by_role("link", name="A newer run").click()
    assert page.url.endswith(newer)
    download = page.locator("#files a").get_attribute("href")

    write({"copy.yaml": COPY.replace("csv}", 'csv, null_values: "${env:GAP}"}')})
    page.get_by_role("link", name="Jobs").click()
    page.get_by_role("link", name="Run", exact=True).click()
    page.get_by_label("csv", exact=True).set_input_files(upload("new.csv", "id,a\n9,void\n"))
    page.get_by_label("GAP").fill("void")
    page.get_by_text("More options").click()
    page.get_by_label("Profile").fill("absent")
    button(page, "Run").click()
    expect(page.get_by_role("alert")).to_contain_text("Nothing ran")
    page.get_by_label("Profile").fill("")
    button(page, "Run").click()
    expect(status(page)).to_have_text("succeeded")
    assert lines_of("copy.jsonl") == [{"id": 9, "a": None}]
    page.evaluate("address => { location = address }", download)
    expect(page.get_by_role("alert")).to_contain_text("changed since")
