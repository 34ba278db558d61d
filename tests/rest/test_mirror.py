import json
import random
import sqlite3
from contextlib import closing
from itertools import count
from pathlib import Path

import pytest

import levada_engine
from levada.errors import JobError
from levada_engine.jobs.loading import load_mapping
from levada_engine.request import Request
from levada_engine.resume import holdings, sifting
from levada_engine.resume.mirror_states import mirror_states
from levada_engine.resume.resolving import resolve
from levada_rest.write.matching import places_of
from tests.rest.jobs import files_holding, query, send
from tests.rest.server import Raw, Reply

ONE = {"url": "/items/{remote_id}"}
MIRROR = {"mode": "mirror", "keys": ["sku"], "update": ONE, "delete": ONE, "retries": 0}
LENIENT = {"max_rejects": 99}


class Shop:
    """Gives ids of its own. `trouble` may answer in its place, or lose the reply."""

    def __init__(self, serve):
        self.items, self.ids, self.seen = {}, count(100), {}
        self.trouble = self.loses = lambda _: None
        self.api = serve(self.answer)

    def answer(self, request):
        key = request.headers.get("Idempotency-Key")
        if reply := self.trouble(request):
            return reply
        reply = self.seen[key] = (key and self.seen.get(key)) or self.act(request)
        return Raw() if self.loses(request) else reply

    def act(self, request):
        if request.method == "POST" and isinstance(request.json, list):
            return Reply({"results": list(map(self.create, request.json))[::-1]})
        if request.method == "POST":
            return Reply(self.create(request.json), 201)
        name = request.path.removeprefix("/items/")
        found = [at for at, item in self.items.items() if name in (str(at), item["sku"])]
        if not found:
            return Reply({"message": "not found"}, 404)
        if request.method == "DELETE":
            assert not request.body
            del self.items[found[0]]
            return Reply(status=204)
        if request.method != "GET":
            self.items[found[0]] = request.json
        return Reply(self.items[found[0]])

    def create(self, item):
        if item.get("v") == "bad":
            return {"sku": item["sku"], "error": "no"}
        self.items[at := next(self.ids)] = item
        return {"id": at, "sku": item["sku"]}

    def night(self, values, **options):
        self.api.requests.clear()
        records = (
            [{"sku": k, "v": v} for k, v in values.items()] if isinstance(values, dict) else values
        )
        return send(records, f"{self.api.url}/items", **MIRROR | options)

    @property
    def held(self):
        return sorted((item["sku"], item["v"]) for item in self.items.values())

    @property
    def sent(self):
        return [f"{request.method} {request.path[7:]}".strip() for request in self.api.requests]


@pytest.fixture
def shop(serve):
    return Shop(serve)


def counts(report):
    return report.status, report.written, report.deleted, report.filtered, report.in_doubt


def test_only_changes_are_sent(shop):
    assert counts(shop.night({"a": 1, "b": 1, "c": 1})) == ("succeeded", 3, 0, 0, 0)
    again = [{"v": 1.0, "sku": sku} for sku in "cba"]
    assert counts(shop.night(again, loaded_at_field="at")) == ("succeeded", 0, 0, 3, 0)
    dry = shop.night({"a": 2, "c": 1, "d": 1}, request={"dry_run": True})
    assert "1 created, 1 updated and 1 deleted" in " ".join(dry.notes) and not shop.sent
    assert counts(shop.night({"a": 2, "c": 1, "d": 1})) == ("succeeded", 2, 1, 1, 0)
    assert shop.sent == ["DELETE 101", "PUT 100", "POST"]
    assert counts(shop.night({"a": 1, "b": 1})) == ("succeeded", 2, 2, 0, 0)
    assert shop.night({"a": 1, "b": 1}, request={"full_refresh": True}).written == 2
    assert (shop.sent, shop.held) == (["PUT 100", "PUT 104"], [("a", 1), ("b", 1)])
    assert counts(shop.night({})) == ("succeeded", 0, 2, 0, 0)


def test_a_delete_may_send_an_array(shop):
    delete = {"url": "/archive", "method": "POST", "json": [{"sku": "{sku}"}]}
    shop.night({"a": 1}, delete=delete)
    assert shop.night({}, delete=delete).deleted == 1
    assert [request.json for request in shop.api.requests] == [[{"sku": "a"}]]


def test_too_many_deletes_send_nothing(shop):
    shop.night(dict.fromkeys("abcdefghijkl", 1))
    assert "max_delete_ratio" in shop.night({"z": 1}).error and not shop.sent
    assert shop.night({"z": 1}, max_delete_ratio=1).deleted == 12


def test_keys_are_needed_and_stay_the_same(shop):
    assert "keys" in shop.night({"a": 1}, keys=[]).error and not shop.sent
    shop.night({"a": "b", "b": "a"})
    assert "by sku" in shop.night({"a": "b", "b": "a"}, keys=["v"]).error and not shop.sent


def test_the_last_record_of_a_key_holds(shop):
    shop.night({"a": 1, "b": 1})
    records = [{"sku": "a", "v": 2}, {"sku": "a", "gone": True}, {"sku": "b", "gone": True}]
    report = shop.night(
        [*records, {"sku": "b", "v": 2}, {"v": 3}], delete_when="gone", errors=LENIENT
    )
    assert (shop.held, report.rejected, report.filtered) == ([("b", 2)], 1, 3)


def test_what_was_refused_goes_again(shop):
    shop.night({"a": 1, "b": 1})
    shop.trouble = lambda _: Reply({"error": "no"}, 422)
    report = shop.night({"a": 2, "c": 1}, errors=LENIENT)
    assert report.rejected == 2 and "the delete of b" in report.error
    shop.trouble = lambda _: None
    assert counts(shop.night({"a": 2, "c": 1})) == ("succeeded", 2, 1, 0, 0)


def test_a_record_that_someone_removed(shop):
    shop.night({"a": 1, "b": 1})
    shop.items.clear()
    assert counts(shop.night({"a": 2})) == ("succeeded", 1, 1, 0, 0)
    shop.night({"a": 3})
    assert (shop.sent, shop.held) == (["PUT 102"], [("a", 3)])


def test_a_wrong_update_stops_after_one_record(shop):
    shop.night({"a": 1, "b": 1})
    report = shop.night({"a": 2, "b": 2}, update={"url": "/item/{remote_id}"})
    assert "Mend `update`" in report.error and len(shop.items) == 3
    del shop.items[100]
    assert not shop.night({"a": 2, "b": 2}).error and shop.held == [("a", 2), ("b", 2)]


def test_a_wrong_delete_does_not_count_as_done(shop):
    shop.night({"a": 1, "b": 1})
    assert "Mend `delete`" in shop.night({"a": 1}, delete={"url": "/item/{remote_id}"}).error
    assert shop.night({"a": 1}).deleted == 1 and shop.held == [("a", 1)]


def test_a_record_moves_with_a_field_in_its_address(shop):
    forms = {name: {"url": ONE["url"] + "?team={v}"} for name in ("update", "delete")}
    forms["create"] = {"url": "/items?team={v}"}
    shop.night({"a": 1, "b": 1}, **forms)
    shop.trouble = lambda request: request.method == "POST" and Reply(status=403)
    assert counts(shop.night({"a": 2, "b": "1"}, **forms)) == ("failed", 1, 1, 0, 0)
    assert shop.api.requests[0].target == "/items/100?team=1"
    shop.trouble = lambda _: None
    assert counts(shop.night({"a": 2, "b": 3}, **forms)) == ("succeeded", 2, 1, 0, 0)
    assert shop.held == [("a", 2), ("b", 3)]


def test_an_update_that_merges_names_what_is_gone(shop):
    def sent(record, **options):
        shop.night([{"sku": "a"} | record], update=ONE | {"method": "PATCH"}, **options)
        return shop.api.requests[0].body

    sent({"v": 1, "w": 1, "o": {"x": 1, "y": 1}})
    assert sent({"v": 1, "o": {"x": 2}}) == b'{"sku":"a","v":1,"o":{"x":2,"y":null},"w":null}'
    assert sent({"v": 2, "o": {"x": 2}}, fields=["sku", "v"]) == b'{"sku":"a","v":2}'
    shop.trouble = lambda _: Reply({"id": 1})
    assert sent({"v": 1, "l": [1]}, form={"by": "us"}, request={"start_over": True})
    assert sent({"v": None, "l": [], "n": None}, form={"by": "us"}) == b"by=us&sku=a&v=&l="


def test_another_body_is_another_list_or_an_edit(shop):
    def night(body, params=(), **request):
        read = {"read": "csv", "path": "in.csv"}
        write = {"write": "rest", "url": f"{shop.api.url}/items", "create": {"json": body}}
        job = {"name": "j", "params": {"list": 1}, "steps": [read, write | MIRROR]}
        return levada_engine.run(job, dict(params), check=False, **request)

    Path("in.csv").write_text("sku,v\na,1\n")
    body = {"list": "${list}", "at": "(%now%)"}
    assert [night(body, params).written for params in ({}, {"list": 2}, {})] == [1, 1, 0]
    assert "--full-refresh" in night(body | {"by": "us"}).error
    assert night(body | {"by": "us"}, full_refresh=True).written == 1 and len(shop.items) == 2


def test_another_address_has_the_same_records_or_is_due_all(shop, serve):
    def night(api, **request):
        return send(records, f"{api.url}/items", request, **MIRROR)

    records, moved = [{"sku": "a", "v": 1}], serve(shop.answer)
    night(shop.api)
    assert "--full-refresh" in night(moved).error and not moved.requests
    assert night(moved, full_refresh=True, dry_run=True).status == "succeeded"
    assert night(moved, full_refresh=True).written == 1 and shop.held == [("a", 1)]
    records = [{"sku": "b", "v": 2}]
    assert night(moved).deleted == 1 and shop.held == [("b", 2)]
    assert "--start-over" in night(shop.api).error
    other = Shop(serve)
    assert night(other.api, start_over=True).written == 1 and other.held == shop.held
    assert night(moved).written == night(other.api).written == 0


def test_each_table_needs_its_own_list_and_a_reset_keeps_the_ids(shop):
    with closing(sqlite3.connect("in.db")) as database:
        for table in "tu":
            database.execute(f"CREATE TABLE {table} AS SELECT 'a' AS sku, '{table}' AS v")
    read = {"read": "sql", "url": "sqlite:///in.db", "tables": ["t", "u"]}
    write = {"write": "rest", "url": f"{shop.api.url}/items"} | MIRROR
    assert "{table}" in levada_engine.run({"steps": [read, write]}, check=False).error
    job = {"name": "j", "steps": [read, write | {"create": {"json": {"kind": "{table}"}}}]}
    assert [levada_engine.run(job).written for _ in range(2)] == [2, 0]
    (state,) = mirror_states(load_mapping(Request(job=job)), "u", resets=True)
    assert (state["mirrored"], state["to_send_again"]) == (1, 1)
    assert levada_engine.run(job).written == 1 and shop.held == [("a", "t"), ("a", "u")]


def test_ids_and_errors_of_a_batch_are_matched_by_key(shop):
    report = shop.night({"a": 1, "b": "bad", "c": 1}, batch_size=9, errors=LENIENT)
    assert (report.written, report.rejected) == (2, 1)
    assert not shop.night({"a": 2, "b": 1}, batch_size=9, id_path="$.results[*].id").error
    assert not shop.night({"a": 2, "b": 2}, batch_size=9).error
    assert (shop.sent, shop.held) == (["PUT 102"], [("a", 2), ("b", 2)])


@pytest.mark.parametrize(
    ("told", "places"),
    [("c@x a@x b@x", [2, 0, 1]), ("c@x a@x b.@x", [2, 0, 1]), ("c@x a.@x b.@x", None)],
)
def test_results_are_matched_by_keys_that_the_api_has_respelt(told, places):
    results = [{"id": f"r{n}", "email": email} for n, email in enumerate(told.split())]
    assert places_of(results, [{"email": e} for e in ("A@x", "b@x ", "c@X")], "id") == places


@pytest.mark.parametrize("delivered", [True, False])
def test_a_create_in_doubt_waits_for_the_user(shop, delivered):
    shop.loses = lambda request: request.json["sku"] == "a"
    assert counts(shop.night({"a": 1, "b": 1})) == ("failed", 0, 0, 0, 1)
    shop.loses = lambda _: False
    assert counts(report := shop.night({"a": 1, "b": 1})) == ("failed", 1, 0, 0, 1)
    assert report.steps[1].in_doubt_records == ["the record with the key a"]
    assert resolve(report.run, delivered) == 1
    if delivered:
        assert counts(shop.night({"a": 1, "b": 1})) == ("succeeded", 0, 0, 2, 0)
        assert "--start-over" in shop.night({"a": 2, "b": 1}).error
    del shop.items[100]
    assert shop.night({"a": 2, "b": 1}, request={"start_over": delivered}).status == "succeeded"
    assert shop.held == [("a", 2), ("b", 1)]


def test_a_reply_without_an_id(shop):
    shop.trouble = lambda _: Reply(b"", 201, {"Location": "/items/a%20b/"})
    shop.night({"a": 1})
    shop.night({"a": 2})
    assert shop.api.requests[0].path == "/items/a%20b"
    shop.trouble = lambda _: Reply({"key": 1}, 201)
    assert "`id_path`" in (report := shop.night({"a": 2, "b": 1})).error and report.in_doubt == 1


def test_each_account_has_its_own_ids_and_a_new_token_keeps_them(shop, monkeypatch):
    for variable, token, written in ("A", "first-key", 1), ("A", "next-key", 0), ("B", "b-key", 1):
        monkeypatch.setenv(variable, token)
        auth = {"type": "bearer", "token": f"${{env:{variable}}}"}
        assert shop.night({"a": 1}, auth=auth).written == written and not files_holding(token)
    assert shop.night({"a": 1}, auth=auth, headers={"Version": "1"}).written == 0
    assert "--full-refresh" in shop.night({"a": 1}, auth=auth, headers={"Version": "2"}).error
    shop.night({"a": 1}, auth=auth, headers={"Version": "2"}, request={"full_refresh": True})
    assert shop.sent == ["PUT 101"]


def test_an_incremental_table_and_two_selections(shop):
    def night(team, *statements):
        with closing(sqlite3.connect("in.db")) as database, database:
            database.executescript(";".join(statements))
        read = {"read": "sql", "url": "sqlite:///in.db", "incremental": {"field": "v"}}
        read["query"] = "SELECT * FROM t WHERE team = ${team}"
        write = {"write": "rest", "url": f"{shop.api.url}/items"} | MIRROR
        job = {"name": "j", "params": {"team": 0}, "steps": [read, write]}
        return counts(levada_engine.run(job, {"team": team}))[1:3]

    rows = "INSERT INTO t VALUES ('a', 1, 1), ('b', 2, 1), ('c', 3, 2)"
    assert night(1, "CREATE TABLE t (sku text, v int, team int)", rows) == (2, 0)
    assert night(2) == (1, 0)
    assert night(1, "DELETE FROM t WHERE sku = 'a'") == (0, 1)
    assert night(1, "UPDATE t SET v = 9") == (1, 0)
    assert shop.held == [("b", 9), ("c", 3)]


def test_what_an_incremental_source_gives_only_once_is_owed_until_it_is_taken(shop):
    def night(*statements):
        with closing(sqlite3.connect("in.db")) as database, database:
            database.executescript(";".join(statements))
        read = {"read": "sql", "url": "sqlite:///in.db", "incremental": {"field": "v"}}
        write = {"write": "rest", "url": f"{shop.api.url}/items"} | MIRROR
        return levada_engine.run({"steps": [read | {"table": "t"}, write], "errors": LENIENT})

    night("CREATE TABLE t (sku text, v int)", "INSERT INTO t VALUES ('a', 1)")
    shop.trouble = lambda _: Reply({"error": "no"}, 422)
    assert night("UPDATE t SET v = 2", "INSERT INTO t VALUES ('b', 3), ('c', 4)").rejected == 3
    assert "still refuses 2" in night("DELETE FROM t WHERE sku = 'c'").warnings[0]
    shop.trouble = lambda _: None
    assert [night().written, night().written, shop.held] == [2, 0, [("a", 2), ("b", 3)]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"delete": None}, "delete: must name one record"),
        ({"delete": {"url": "/items"}}, "delete: must name one record"),
        ({"update": None}, "update: must name one record"),
        ({"mode": "append"}, "is for `mode: mirror`"),
        (
            {
                "auth": {"type": "bearer", "token": "t-123"},
                "delete": {"url": "http://127.0.0.1:9/{sku}"},
            },
            "origin",
        ),
        ({"create": {"json": {"list": 1}}, "batch_size": 5}, "where a batch goes in `create`"),
        ({"create": {"json": [1]}}, "create: must be a JSON object"),
    ],
)
def test_mistakes(shop, options, message):
    with pytest.raises(JobError, match=message):
        shop.night({"a": 1}, **options)


def test_a_long_log_stays_short_and_leaves_no_piece_behind(shop, monkeypatch):
    for name in ("_TAIL_ENTRIES", "_SMALL_PIECES", "_PIECE_ENTRIES"):
        monkeypatch.setattr(holdings, name, 2)
    for value in (0, 1, 2, 2):
        assert shop.night(dict.fromkeys("abcdefghijklmnop", value)).error is None
        state = dict(query("SELECT * FROM state", levada_engine.home() / "journal.db"))
        state = {key.rpartition("/")[2]: json.loads(text) for key, text in state.items()}
        (log,) = (each for key, each in state.items() if key.startswith("load:"))
        listed = json.loads(state.pop(log["older"][0])) + log["pieces"]
        assert {key for key in state if key.startswith("feed:")} == {p[1][0] for p in listed}
        assert len(log["pieces"]) < 6
    assert shop.sent == [] and shop.held == [(sku, 2) for sku in "abcdefghijklmnop"]


@pytest.mark.parametrize(
    "options",
    [
        {"idempotency_header": "Idempotency-Key", "batch_size": 3, "concurrency": 3},
        {"update": {"url": "/items/{sku}"}, "delete": {"url": "/items/{sku}"}},
        {"concurrency": 2},
    ],
)
def test_nights_with_lost_replies_and_failures(shop, monkeypatch, options):
    monkeypatch.setattr(holdings, "_TAIL_ENTRIES", 2)
    monkeypatch.setattr(holdings, "_SMALL_PIECES", 3)
    monkeypatch.setattr(holdings, "_PIECE_ENTRIES", 12)
    monkeypatch.setattr(sifting, "_COMPARED_AT_ONCE", 12)
    dice, options = random.Random(20), options | {"max_delete_ratio": 1}
    for _ in range(8):
        source = {sku: dice.randrange(2) for sku in dice.sample("abcdefghij", 7)}
        shop.trouble = lambda _: dice.random() < 0.1 and Reply(status=dice.choice([403, 500]))
        shop.loses = lambda _: dice.random() < 0.15
        shop.night(source, **options)
        shop.trouble = shop.loses = lambda _: None
        if (report := shop.night(source, **options)).in_doubt:
            assert options.keys() == {"concurrency", "max_delete_ratio"}
            doubted = [line[-1] for line in report.steps[1].in_doubt_records]
            shop.items = {at: item for at, item in shop.items.items() if item["sku"] not in doubted}
            resolve(report.run, delivered=False)
            report = shop.night(source, **options)
        assert (report.error, shop.held) == (None, sorted(source.items()))


@pytest.mark.parametrize(("left_out", "written"), [("v", 2), ("team", 0), ("sku", 0)])
def test_a_part_of_the_sources_key_is_no_key(shop, left_out, written):
    with closing(sqlite3.connect("in.db")) as database, database:
        database.execute("CREATE TABLE t (team int, sku text, v int, PRIMARY KEY (team, sku))")
        database.execute("INSERT INTO t VALUES (1, 'a', 1), (2, 'a', 1)")
    read = {"read": "sql", "url": "sqlite:///in.db", "table": "t", "exclude": [left_out]}
    write = {"write": "rest", "url": f"{shop.api.url}/items"} | MIRROR | {"keys": []}
    report = levada_engine.run({"steps": [read, write]}, check=False)
    assert (report.written, "keys" in (report.error or "")) == (written, not written)
