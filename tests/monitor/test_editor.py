import html
import subprocess
import sys
from pathlib import Path
from typing import Literal

import pytest
import yaml
from attrs import frozen
from hypothesis import given
from hypothesis import strategies as st

from levada.contract import Reader
from levada.errors import JobError
from levada.options import option
from levada.secrets import Secret
from levada_devkit.conformance.suite import standing_in
from levada_engine import parse, to_yaml
from levada_monitor.editor import logins
from levada_monitor.editor.comments import with_comments
from levada_monitor.editor.controls import component_control
from levada_monitor.editor.rewriting import rewritten
from levada_monitor.masking import accepted, masked
from levada_monitor.sealing import unsealed
from levada_toolkit.options import options_of
from levada_toolkit.schema import components
from tests.monitor.helpers import COPY, ORDERS, TOKEN, Form, press, slow_job, write

FULL = """\
# Loads the shop.
name: shop
notify: [{url: "https://chat.test/hooks/in-hook"}]
params: {since: 2026-03-01, n: 7}
connections:
  spare: {base_url: "https://me:in-connection@shop.test"}
steps:
  # The API.
  - name: api
    read: rest
    base_url: https://me:in%40url@shop.test/v1?api_key=in-query
    method: POST
    auth: {type: bearer, token: literal-token}
    headers: {Accept: "*/*", Cookie: in-header, X-Empty: ""}
    query: {tag: [a, "b # c"], key: in-pairs}
    json: {price: 1.10, code: "1", nothing: null, login: {password: in-body}}
    retries: ${n}  # Few, as it is slow.
    types: {id: text}
    endpoints:
      # The first.
      - {table: a, url: /a, fields: [id, {name: city, path: at.city}]}
      # The second.
      - table: b
        url: /b  # Moved in March.
        incremental: {field: at, param: since}
  - transform: sql
    from: [api.a]
    query: |  # Only these.
      SELECT *
      -- # not a comment
      FROM "api.a"
  - {write: csv, path: out.csv, delimiter: "\\t", null_value: ""}
errors: {max_rejects: null}
# The end.
"""
SECRETS = ["in-connection", "in%40url", "in-query", "literal-token", "in-header", "in-pairs"]


@pytest.fixture
def full(client):
    write({"shop.yaml": FULL})
    return client.get("/job/edit?file=shop.yaml")


def saved(reply, name="shop.yaml"):
    assert reply.url.path.endswith("/job"), html.unescape(
        reply.text.partition('role="alert"')[2][:500]
    )
    return yaml.safe_load(Path(name).read_text())


def test_opening_shows_no_secret_and_saving_changes_nothing(client, full):
    before = Path("shop.yaml").read_text()
    assert not [secret for secret in [*SECRETS, "in-body", "in-hook"] if secret in full.text]
    saved(press(client, full, "save"))
    assert Path("shop.yaml").read_text() == before


def test_a_change_leaves_all_else_and_the_comments(client, full):
    expected, shown = yaml.safe_load(Path("shop.yaml").read_text()), Form(full.text).values
    changes = {
        "steps.0.base_url": shown["steps.0.base_url"].replace("v1", "v2"),
        "steps.0.json": shown["steps.0.json"] + "\nmore: 1",
        "steps.0.query": shown["steps.0.query"] + "\npage: 1",
    }
    page = press(client, full, "remove steps.0.endpoints.0", **changes)
    api = expected["steps"][0]
    api["base_url"] = api["base_url"].replace("v1", "v2")
    api["json"]["more"] = api["query"]["page"] = 1
    del api["endpoints"][0]
    assert saved(press(client, page, "save")) == expected
    text = Path("shop.yaml").read_text()
    assert text.startswith("# Loads the shop.\n") and text.endswith("# The end.\n")
    kept = ["# The API.\n  - name: api", "# The second.\n      - table: b", "/b  # Moved in March."]
    assert all(part in text for part in [*kept, "# Only these.", "price: 1.10"])
    assert FULL[FULL.index("      # The second.") :] in text
    assert FULL[: FULL.index("    base_url: https://me:in%")] in text
    assert "The first" not in text


def test_typed_secrets_become_variables_of_this_job(client, monkeypatch):
    monkeypatch.setenv("MY_SHOP_TOKEN", "another job's")
    page = press(client, client.get("/new"), steps__0="rest", steps__1="sql")
    page = press(client, page, steps__0__auth="bearer")
    page = press(
        client,
        page,
        steps__0__url="https://shop.test/a?api_key=secret-1&size=5",
        steps__0__auth__token="secret-2",
        steps__0__headers="X-Api-Key: secret-3\nAccept: */*",
        steps__1__url="postgresql://me:secret-4@db.test/shop",
    )
    assert "secret-" not in page.text
    source, target = saved(press(client, page, "save", file="my shop"), "my shop.yaml")["steps"]
    assert source["url"] == "https://shop.test/a?api_key=${env:MY_SHOP_API_KEY}&size=5"
    assert source["auth"] == {"type": "bearer", "token": "${env:MY_SHOP_TOKEN_2}"}
    assert source["headers"] == {"X-Api-Key": "${env:MY_SHOP_X_API_KEY}", "Accept": "*/*"}
    assert target["url"] == "postgresql://me:${env:MY_SHOP_PASSWORD}@db.test/shop"


def test_any_value_can_be_a_secret_and_signs_in_a_box_are_text(client):
    page = press(client, client.get("/new"), steps__0="rest", steps__1="csv")
    page = press(
        client,
        page,
        steps__0__url="https://shop.test/a?appid=s-1&user[pass]=s-2&shop=s-3%2B&n=xs-3%2B",
        steps__0__headers="X-Auth-Key: s-4",
        steps__0__method="POST",
        steps__0__json="jwt: s-5\npass: !Bang99\nmore: {a: &b, c: *d}\n'@e': #f",
        steps__1__path="a.csv",
        hide="s-3%2B",
    )
    held = unsealed(Form(page.text).values["draft"]).secrets
    assert set(held.values()) == {"s-1", "s-2", "s-3+", "s-4", "s-5", "!Bang99"}
    assert "no option above" in press(client, page, "save", file="x", hide="absent").text
    source = saved(press(client, page, "save", file="x"), "x.yaml")["steps"][0]
    assert source["url"].endswith("=${env:X_USER_PASS_}&shop=${env:X_SECRET}&n=xs-3%2B")
    assert (source["json"]["more"], source["json"]["@e"]) == ({"a": "&b", "c": "*d"}, "#f")
    with pytest.raises(JobError, match="put quotes"):
        parse("password: !Bang99")


@given(st.text(min_size=1).filter(lambda user: "$" not in user), st.sampled_from(["", "mysql://"]))
def test_any_user_is_joined_to_an_address_and_split_off_again(user, scheme):
    login = {"user": user, "password": "${env:A}"}
    url = logins.joined(f"{scheme}db.test:5/shop?a=b@c", login)
    assert logins.split(url) == (f"{scheme}db.test:5/shop?a=b@c", login)


def test_an_unticked_field_stays_out_when_endpoints_change(client, shop):
    source = {"read": "rest", "base_url": shop.url, "auth": {"type": "bearer", "token": TOKEN}}
    source["endpoints"] = [{"table": name, "url": f"/{name}"} for name in "ab"]
    write({"shop.yaml": to_yaml({"steps": [source, {"write": "sql", "url": "sqlite:///a.db"}]})})
    page = press(client, client.get("/job/edit?file=shop.yaml"), "preview steps.0")
    changes = {"field.1.1": None, "steps.0.endpoints.1.table": "c"}
    page = press(client, page, "remove steps.0.endpoints.0", **changes)
    endpoints = saved(press(client, page, "save"))["steps"][0]["endpoints"]
    assert endpoints == [{"table": "c", "url": "/b", "exclude": ["b"]}]


BY_HAND = """\
steps:
- read: sql   # Source.
  url: &db 'sqlite:///a.db'

  query: >
    SELECT 1
    # text
  types: {a: text}
-
  transform: sql
  query: |
    SELECT 2
# Target.
- write: sql
  url: *db
  mode: append  # For now.
"""


@pytest.mark.parametrize(
    "old, new",
    [
        ("append", "replace"),
        ("    SELECT 2\n", "    SELECT 3\n    FROM b\n"),
        ("  types: {a: text}\n", ""),
        ("now.\n", "now.\n  table: t\n"),
    ],
)
def test_only_the_changed_lines_of_a_file_change(old, new):
    wanted = BY_HAND.replace(old, new)
    if "SELECT 3" in new:
        wanted = wanted.replace("-\n  transform", "- transform")
    assert rewritten(BY_HAND, parse(wanted)) == wanted


def test_a_third_party_reader_gets_a_form(client, monkeypatch):
    monkeypatch.setattr("levada_monitor.launching.problems", lambda *_: [])  # It is only in here.

    @frozen
    class Tickets(Reader):
        """Reads the help desk."""

        queue: Literal["open", "closed"] = option(help="Which tickets.")
        pin: Secret = option(help="The desk's PIN.")
        labels: list[str] = option([], help="Only these.")
        newest: int = option(10, help="How many.")

    with standing_in("reader", "tickets", Tickets):
        page = press(client, client.get("/new"), steps__0="tickets", steps__1="csv")
        assert "Reads the help desk." in page.text and "Which tickets." in page.text
        typed = {"queue": "open", "pin": "9876", "labels": "no\n007", "newest": "ten"}
        typed = {f"steps.0.{key}": text for key, text in typed.items()}
        page = press(client, page, "save", file="desk", steps__1__path="a.csv", **typed)
        assert "expected a whole number" in page.text and not Path("desk.yaml").exists()
        source = saved(press(client, page, "save", steps__0__newest="3"), "desk.yaml")["steps"][0]
    options = {"queue": "open", "pin": "${env:DESK_PIN}", "labels": ["no", "007"], "newest": 3}
    assert source == {"read": "tickets"} | options


@pytest.mark.parametrize("kind", ["reader", "writer", "transform", "auth", "paginator", "storage"])
def test_every_option_of_every_component_has_a_control(kind):
    for name, cls in components(kind).items():
        control = component_control("x", "x", kind, "type", {"type": name})
        assert {child.key for child in control.children} == set(options_of(cls))


def test_a_remote_path_brings_its_storages_options(client):
    page = press(client, client.get("/new"), steps__0="csv")
    page = press(client, page, steps__0__path="s3://bucket/a.csv")
    assert 'type="password" id="steps.0.storage.secret_key"' in page.text


def test_fields_are_chosen_and_taken_back(client):
    write(
        {"in/job.yaml": COPY.replace("csv}", "csv, fields: [note, id]}"), "in/orders.csv": ORDERS}
    )
    page = press(client, client.get("/job/edit?file=in/job.yaml"), "preview steps.0")
    assert "<img src=x" not in page.text and "&lt;img src=x" in page.text
    values = Form(page.text).values
    assert [name for name in values if name.startswith("field.")] == ["field.0.0", "field.0.2"]
    assert "at least one" in press(client, page, field__0__0=None, field__0__2=None).text
    everything = client.post("/draft", data=values | {"field.0.1": "on", "action": "save"})
    assert "fields" not in saved(everything, "in/job.yaml")["steps"][0]


IMPATIENT = """
import signal, sys
from levada_engine import parse, sample
from levada_monitor.editor import previewing
signal.signal(signal.SIGTERM, signal.default_int_handler)
job = {"steps": parse(sys.argv[1])["steps"][:1]}
with sample(job, limit=1):  # So that no import is interrupted.
    previewing.SECONDS_TO_READ = previewing.SECONDS_TO_COUNT = 0.2
(table,) = previewing.preview(job, may_repeat=True, count_all=False)["tables"]
print(table["rows"], table["total"])
"""


def test_an_endless_slow_source_is_previewed_by_its_first_rows(shop, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", TOKEN)
    command = [sys.executable, "-c", IMPATIENT, slow_job(shop)]
    assert subprocess.check_output(command, text=True, timeout=90) == "10 None\n"


def test_a_failed_preview_says_why(client, shop):
    command = f"curl {shop.url}/a -H 'Authorization: Bearer wrong-{TOKEN}'"
    page = press(client, press(client, client.get("/new"), "curl", curl=command), "preview steps.0")
    assert "401" in page.text and TOKEN not in page.text
    assert "expected one URL" in press(client, page, "curl", curl="curl").text


def test_saving_overwrites_nothing_and_stays_in_the_folder(client):
    write({"a.yaml": COPY, "b.yaml": "mine"})
    page = client.get("/job/edit?file=a.yaml")
    for name in ("../c.yaml", str(Path("c.yaml").absolute()), ".c.yaml", "", "connections", "b"):
        assert press(client, page, "save", file=name).status_code == 400
    write({"a.yaml": f"# Edited.\n{COPY}"})
    assert "has changed since" in press(client, page, "save").text
    assert sorted(p.read_text()[:4] for p in Path().iterdir()) == ["# Ed", "mine"]
    assert "earlier monitor" in press(client, page, "save", draft="é").text


def test_what_cannot_be_read_is_shown_again_and_not_saved(client, full):
    page = press(client, full, "save", steps__0__types="{id: ")
    assert "not valid YAML" in page.text and Form(page.text).values["steps.0.types"] == "{id: "


TEXT = st.text("a #:'\"\n-|", max_size=8)
DATA = st.recursive(TEXT, lambda x: st.lists(x, max_size=3) | st.dictionaries(TEXT, x, max_size=3))


@given(st.dictionaries(st.sampled_from("abc"), DATA, min_size=1))
def test_comments_never_change_a_value(data):
    old = "".join(f"# above {key}\n{key}: 1  # beside {key}\n" for key in data) + "# last\n"
    text = with_comments(to_yaml(data), old)
    assert parse(text) == data
    assert all(f"# {where} {key}" in text for key in data for where in ("above", "beside"))


@given(*[st.dictionaries(st.sampled_from("abc"), DATA, min_size=1)] * 2)
def test_a_rewritten_file_reads_back_as_the_job(before, after):
    assert parse(rewritten(to_yaml(before, blocks=True), before | after)) == before | after


def test_a_column_called_like_a_secret_is_no_secret(client):
    write({"shop.yaml": COPY})
    page = press(client, client.get("/job/edit?file=shop.yaml"), steps__0__types="token: text")
    assert saved(press(client, page, "save"))["steps"][0]["types"] == {"token": "text"}


def test_a_mask_is_never_given_the_secret_of_a_namesake():
    old = parse("{a: {password: 1234}, b: {password: two}}")
    assert to_yaml(accepted(masked(old), old, "json", None)) == to_yaml(old)
    rest = accepted({"b": masked(old)["b"]}, old, "json", lambda name, value: f"<{name}{value}>")
    assert rest == {"b": {"password": "<password>"}}


def test_a_columns_name_never_becomes_a_placeholder(client, ended):
    write({"job.yaml": COPY, "orders.csv": "${env:HOME},b\n1,2\n"})
    page = press(client, client.get("/job/edit?file=job.yaml"), "preview steps.0")
    ended(press(client, page, "run", field__0__1=None))
    assert Path("copy.jsonl").read_text() == '{"${env:HOME}":1}\n'
