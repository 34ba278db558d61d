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


@pytest.mark.parametrize(
    ("reply", "options"),
    [
        ({"columns": [{"name": "id"}, {"name": "a"}], "rows": [[1, "x"], [2, None]]}, {}),
        ({"columns": ["id", "a"], "rows": [[1, "x"], [2, None]], "facets": rows(9)}, {}),
        ({"namn": ["id", "a"], "rader": [[1, "x"], [2, None]]}, {"columns_path": "namn"}),
        ([[1, "x"], [2, None]], {"field_names": ["id", "a"]}),
        ([["id", "a"], [1, "x"], [2, None]], {"header": True}),
        (Reply(b"id,a\n1,x\n2,\n", 200, {"Content-Type": "text/csv"}), {}),
        (Reply(b"id;a\n1;x\n2;\n", 200, {"Content-Type": "text/plain"}), {"format": "csv"}),
    ],
)
def test_rows_get_the_names_of_their_columns(serve, reply, options):
    assert load(serve(reply).url, **options).error is None
    assert loaded() == [{"id": 1, "a": "x"}, {"id": 2, "a": None}]


def test_columns_and_facets_are_never_the_records(serve):
    assert "field_names" in failure(serve({"rows": [[1, 2]], "facets": rows(9)}).url)
    assert ids(serve({"columns": [{"name": "id"}], "rows": []}).url) == []
    assert load(serve({"columns": ["id", "a"], "rows": [[1, 2], [3]]}).url).rejected == 1


def test_replies_in_other_formats_are_paged(serve):
    def xml(request):
        at = int(request.query.get("marker", 0))
        more = f"<NextMarker>{at + 1}</NextMarker>" * (at < 2)
        text = f"<r><item><id>{at}</id><total>9</total></item>{more}</r>"
        return Reply(text.encode(), 200, {"Content-Type": "application/xml"})

    def csv(request):
        start = (int(request.query.get("page", 1)) - 1) * 5
        text = "".join(f"{n},x\n" for n in range(12)[start : start + 5])
        return Reply(f"id,a\n{text}".encode(), 200, {"Content-Type": "text/csv"})

    assert list(map(int, ids(serve(xml).url, records="item"))) == [0, 1, 2]
    assert ids(serve(csv).url) == list(range(12))


@pytest.mark.parametrize(("sent", "encoding"), [("utf-8", None), ("cp437", "cp437")])
def test_json_is_utf8_whatever_its_label(serve, sent, encoding):
    headers = {"Content-Type": "application/json; charset=ISO-8859-1"}
    api = serve(Reply('[{"id":"Malmö"}]'.encode(sent), 200, headers))
    assert ids(api.url, encoding=encoding) == ["Malmö"]


@pytest.mark.parametrize("sent", ["utf-8", "latin-1"])
def test_csv_that_is_utf8_is_read_so_whatever_its_label(serve, sent):
    api = serve(
        Reply("id\nMalmö\n".encode(sent), 200, {"Content-Type": "text/csv; charset=latin1"})
    )
    assert ids(api.url, paginate={"type": "none"}) == ["Malmö"]


def test_an_error_in_place_of_the_last_record_is_no_record(serve):
    once = {"paginate": {"type": "none"}, "retries": 0}
    for body in b'{"id":1}\n{"error":"the query was killed"}\n', [{"error": "no such key"}]:
        assert "holds an error" in failure(serve(Reply(body)).url, **once)
    for body in [{"errors": 5}], [{"id": 1, "error": "x"}], b'{"status":"ok"}\n{"error":"y"}\n':
        assert load(serve(Reply(body)).url, **once).status == "succeeded"


def test_a_failure_is_told_from_what_only_looks_like_one(serve):
    once = {"paginate": {"type": "none"}, "retries": 0}
    assert "holds an error" in failure(
        serve({"status": False, "message": "Invalid API key", "data": []}).url, **once
    )
    assert "holds an error" in failure(serve({"meta": {"status": "error"}, "data": []}).url, **once)
    notice = Reply(b"Error: you cannot access this", 200, {"Content-Type": "text/csv"})
    assert "holds an error" in failure(serve(notice).url, **once)
    assert ids(serve({"code": 1, "message": "Data fetched", "data": []}).url, **once) == []
    assert ids(serve({"meta": {"status": 200, "msg": "OK"}, "data": []}).url, **once) == []
    job = {"id": 5, "status": "failed", "error": "Rate limit exceeded"}
    assert ids(serve(job).url, records="$", **once) == [5]
    table = Reply(b"[n],id\n1,2\n", 200, {"Content-Type": "text/csv"})
    assert ids(serve(table).url, **once) == [2]
    line = Reply(b'{"id":1,"lines":[{"id":7}]}\n', 200, {"Content-Type": "text/plain"})
    assert ids(f"{serve(line).url}/orders.jsonl", **once) == [1]
    assert ids(serve(Reply(b'[{"id":1,"mean":NaN}]')).url, **once) == [1]


def test_a_page_may_leave_out_its_empty_list(serve):
    pages = {
        None: {"nextPageToken": "a"},
        "a": {"entries": rows(1, 2), "nextPageToken": "b"},
        "b": {"kind": "list", "nextPageToken": "c"},
        "c": {"entries": rows(3), "nextPageToken": "d"},
        "d": {},
    }
    api = serve(lambda request: pages[request.query.get("pageToken")])
    assert failure(api.url, records="items")
    assert ids(api.url) == ids(api.url, records="entries") == [1, 2, 3]
    paginate = {"type": "cursor", "cursor_path": "nextPageToken", "cursor_param": "pageToken"}
    assert ids(serve({}).url, records="entries", paginate=paginate) == []
