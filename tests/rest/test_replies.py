import gzip
from pathlib import Path

import pytest

import levada_engine
from tests.rest.jobs import failure, ids, load, loaded
from tests.rest.server import Reply, rows

LINES = b'{"id":1}\r\n\n{"id":2}\n'


@pytest.mark.parametrize(
    ("reply", "records"),
    [
        (rows(1, 2), None),
        ({"tags": ["a"], "content": {"DATA": rows(1, 2)}}, None),
        ({"a": rows(9), "b": {"c": rows(1, 2)}}, "b.c"),
        ({"groups": [{"items": rows(1)}, {"items": rows(2)}]}, "$.groups[*].items[*]"),
        ([{"page": 1}, rows(1, 2)], "[1]"),
        (Reply(b'{"ok":1,"data":[{"id":1},{"id":2}],"ok":true}'), "data"),
        (Reply(LINES), None),
        (Reply(LINES, headers={"Content-Type": "application/x-ndjson"}), None),
        (Reply(b'{"r":{"id":1}}\n{"r":[{"id":2}]}'), "r"),
        (Reply(gzip.compress(LINES), headers={"Content-Encoding": "gzip"}), None),
        (Reply(b'\xef\xbb\xbf [{"id":1},{"id":2}]\n'), None),
    ],
)
def test_records_are_found(serve, reply, records):
    assert ids(serve(reply).url, records=records) == [1, 2]


@pytest.mark.parametrize(("reply", "records"), [({"id": 1}, "$"), ({"u": {"id": 1}}, "u")])
def test_an_object_is_one_record(serve, reply, records):
    assert ids(serve(reply).url, records=records) == [1]


@pytest.mark.parametrize(
    ("reply", "records"),
    [
        ([], None),
        ({"data": []}, None),
        ({"data": None, "msg": "ok"}, "data"),
        (Reply(status=204), "a"),
    ],
)
def test_no_records_is_a_success(serve, reply, records):
    assert ids(serve(reply).url, records=records) == []


@pytest.mark.parametrize(
    ("reply", "records", "message"),
    [
        (Reply(b"<html>Sign in", headers={"Content-Type": "text/html"}), None, "<html>Sign in"),
        (Reply(b""), None, "It is empty"),
        (Reply(b'{"data": [1,,]}'), None, "not a JSON"),
        ({"a": rows(1), "b": rows(2)}, None, "`records: a` or `records: b`"),
        ({"id": 1, "tags": []}, None, "`records: $`"),
        ({"meta": {"n": 1}, "items": []}, "data", "has: meta.n, items (an array)"),
        ({"items": rows(1)}, "$.data[*]", "has: items"),
        ({"data": 5}, "data", "a single value"),
        (Reply(b'{"data": [{"id":1}], "data": [{"id":2}]}'), None, 'the key "data" twice'),
        (Reply(b'{"a":{"b":[{"id":1}],"n":1,"b":[]}}'), "a.b", 'the key "b" twice'),
        (Reply(b'[{"b":[{"id":1}],"b":[{"id":2}]}]'), "[0].b", 'the key "b" twice'),
        (Reply(b'{"data":[{"id":1,"id":2}]}'), "$..data[*]", 'the key "id" twice'),
        ({"error": "quota"}, "data", "quota"),
        ({"error": "quota"}, None, "quota"),
        ({"error": "quota", "data": []}, "data", "quota"),
        ({"errors": [{"message": "quota"}]}, None, "quota"),
        ({"code": 429, "msg": "quota", "data": None}, "data", "quota"),
    ],
)
def test_a_reply_without_records_fails(serve, reply, records, message):
    assert message in failure(serve(reply).url, records=records)


def test_values_keep_their_digits_and_text(serve):
    record = '{"n":9007199254740993,"x":0.1234567890123456789012,"s":"007 é"}'
    headers = {"Content-Type": "application/json; charset=iso-8859-1"}
    load(serve(Reply(f"[{record}]".encode("latin-1"), 200, headers)).url)
    assert Path("out.jsonl").read_text() == record + "\n"


def test_what_is_no_object_is_a_reject(serve):
    assert load(serve([{"id": 1}, 5, {"id": 2}]).url).rejected == 1
    (reject,) = levada_engine.rejects()
    assert (reject["position"], reject["raw"]) == ("page 1, record 2", "5")


def test_a_reply_past_the_limit_is_refused(serve, monkeypatch):
    monkeypatch.setattr("levada_toolkit.http.client.MAX_REPLY_MB", 1)
    api = serve(Reply(gzip.compress(b" " * 3_000_000), headers={"Content-Encoding": "gzip"}))
    assert "larger than 1 MB" in failure(api.url)
    assert len(api.requests) == 1


def test_skip_status(serve):
    report = load(serve(Reply(b"gone", 410)).url, skip_status=[410])
    assert (report.status, loaded()) == ("succeeded", [])
    assert "410" in report.steps[0].stopped[0]
