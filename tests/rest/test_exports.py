import gzip
import io
import json
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import levada_engine
from levada_rest.read import exports
from tests.rest.jobs import failure, files_holding, load, loaded
from tests.rest.server import Raw, Reply, in_turn, rows

CSV, TEXT = b"id,name\n1,a\n2,b\n", {"Content-Type": "text/csv"}
BYTES = {"Content-Type": "application/octet-stream"}
POLL = {"url": "/jobs/{id}", "done": "done", "failed": ["failed"], "every_seconds": 0.001}
DONE = {"status": "done", "url": "/file"}


def exporting(serve, status, files=None):
    def answer(request):
        if request.method == "POST":
            return Reply({"id": f"j/{len(api.at('/'))}"}, 202, {"Location": "/jobs/at"})
        found = status if request.path.startswith("/jobs/") else files
        return found(request) if callable(found) else found

    return (api := serve(answer))


def job(poll=None, **options):
    poll = POLL | {"result_url_path": "url"} | (poll or {})
    return {"json": {"all": True}, "poll": poll} | options


def exported(api, poll=None, **options):
    report = load(api.url, **job(poll, **options))
    assert report.status == "succeeded", report.error
    return [int(record["id"]) for record in loaded()]


def zipped(*others):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name in others:
            archive.writestr(name, '{"id":9}')
        archive.writestr("a.csv", "id,name\n1,a\n")
        archive.writestr("b.csv", "id,name\n2,b\n")
    return file.getvalue()


def parquet():
    pq.write_table(pa.table({"id": [1, 2]}), file := io.BytesIO())
    return file.getvalue()


def test_a_result_that_is_utf8_is_read_so_whatever_its_label(serve):
    text = "id,name\n" + "1,a\n" * 20_000 + "2,Malmö\n"
    file = Reply(gzip.compress(text.encode()), 200, {"Content-Type": "text/csv; charset=latin1"})
    assert exported(exporting(serve, DONE, file))[-1] == 2 and loaded()[-1]["name"] == "Malmö"


def test_a_line_of_complaint_is_no_empty_result(serve):
    api = exporting(serve, DONE, Reply(b"Error: the report has expired, try again", 200, TEXT))
    assert "has expired" in load(api.url, **job()).error


def test_a_status_may_repeat_the_filters(serve):
    status = DONE | {"filters": {"after": "2026-01-01"}}
    assert exported(exporting(serve, status, Reply(CSV, 200, TEXT))) == [1, 2]


def test_formats_are_told_by_their_bytes(serve):
    for file in (
        Reply(CSV, 200, TEXT),
        Reply(gzip.compress(CSV), 200, BYTES),
        Reply(gzip.compress(b'{"id":1}\n{"id":2}\n'), 200, BYTES),
        Reply(zipped("manifest.json", "notes.txt"), 200, BYTES),
        Reply(parquet(), 200, BYTES),
        {"data": rows(1, 2)},
    ):
        assert exported(exporting(serve, in_turn({"status": "busy"}, DONE), file)) == [1, 2]


def test_a_packed_or_large_envelope_is_read_as_a_small_one_is(serve, monkeypatch):
    def packed(*parts):
        files = [Reply(gzip.compress(part.encode()), 200, BYTES) for part in parts]
        links = [f"/{n}" for n in range(len(parts))]
        return exporting(serve, DONE | {"url": links}, in_turn(*files))

    assert exported(packed('{"data":[{"id":1},{"id":2}]}\n', '{"data":[]}')) == [1, 2]
    line = '{"id":3,"items":[{"id":9}]}'
    assert exported(packed('{"id":3,"lines":[{"id":9}]}\n', '{"id":4,"tags":[]}')) == [3, 4]
    assert "one record or many" in load(packed(line + "\n").url, **job()).error
    assert exported(packed('{"id":1}\n{"id":2}', line)) == [1, 2, 3]
    assert "expired" in load(packed('{"error":"expired"}').url, **job()).error
    monkeypatch.setattr(exports, "_IN_MEMORY_BYTES", 0)
    long = [{"id": n, "text": "x" * 70_000} for n in (1, 2)]
    assert exported(packed(json.dumps({"columns": rows(9), "data": long}))) == [1, 2]
    assert exported(packed("\n".join(map(json.dumps, long)))) == [1, 2]
    api = exporting(serve, DONE, {"users": long, "orders": long})
    assert "`records: users` or `records: orders`" in load(api.url, **job()).error


def test_a_signed_url_elsewhere_gets_no_credentials_and_is_not_kept(serve):
    cut = Raw([b"HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\nid,name\n1,a\n"])
    store, link = serve(in_turn(cut, Reply(CSV, 200, TEXT))), "/f.csv?Sig=s1gned%2Fvalue&a=b,c"
    api = exporting(serve, {"status": "done", "url": store.url + link})
    secrets = {"headers": {"X-Key": "header-secret"}, "query": {"api_key": "query-secret"}}
    assert exported(api, auth={"type": "bearer", "token": "t0ken-value"}, **secrets) == [1, 2]
    assert store.requests[1].target == link and not files_holding("s1gned")
    assert not {"Authorization", "X-Key"} & set(store.requests[1].headers)
    assert api.requests[1].target == "/jobs/j%2F1?api_key=query-secret"
    assert api.requests[1].headers["X-Key"] == "header-secret" and not api.requests[1].body


def test_a_status_may_redirect_to_the_result(serve):
    store = serve(lambda _: Reply(CSV, 200, TEXT))
    slash, done = (Reply(b"", 303, {"Location": to}) for to in ("/jobs/at/", f"{store.url}/f?s=1"))
    api = exporting(serve, in_turn(slash, {"status": "busy"}, done))
    options = {"json": {}, "poll": {"every_seconds": 0.001}, "headers": {"X-Key": "header-secret"}}
    assert load(api.url, **options).written == 2
    (download,) = store.requests
    assert "X-Key" not in download.headers


def test_every_part_is_read(serve, monkeypatch):
    def part(request):
        number = int(request.query.get("locator") or request.query.get("n", 1))
        onward = {
            "/locator": {"Sforce-Locator": "2" if number == 1 else "null"},
            "/link": {"Link": '</link?n=2>; rel="next"'} if number == 1 else {},
        }
        if request.path == "/json":
            padded = [{"id": number, "text": "x" * 70_000}]
            return {"data": padded, "next": "/json?n=2" if number == 1 else None}
        return Reply(f"id,name\n{number},a\n".encode(), 200, TEXT | onward.get(request.path, {}))

    files = [{"url": "/f?n=1"}, {"url": "/f?n=2"}]
    api = exporting(serve, {"status": "done", "files": files, "rows": 2}, part)
    assert exported(api, {"result_url_path": "$.files[*].url"}) == [1, 2]
    assert exported(api, {"result_url_path": "files", "url": None}) == [1, 2]
    for path in ("/locator", "/link", "/json"):
        assert exported(api, {"result_url_path": None, "result_url": path}) == [1, 2]
    monkeypatch.setattr(exports, "_IN_MEMORY_BYTES", 0)
    assert exported(api, {"result_url_path": None, "result_url": "/json"}) == [1, 2]
    assert "lists 2 parts" in load(api.url, **job({"result_url_path": "files[0].url"})).error


@pytest.mark.parametrize(
    ("status", "file", "message"),
    [
        ({"status": "failed", "why": "no quota", "url": "/f?sig=s1gned"}, None, "no quota"),
        ({"status": "done", "rowCount": 3}, None, "no URL"),
        ({"status": "done", "url": []} | {"rows": 1}, None, "no URL"),
        (DONE | {"error": {"message": "cut off"}}, Reply(CSV, 200, TEXT), "cut off"),
        ({"status": "cancelled"}, None, 'status "cancelled"'),
        (DONE | {"row_count": 3}, Reply(CSV, 200, TEXT), "says 3 records"),
        (DONE | {"next": "/jobs/more"}, None, "more parts"),
        (DONE, Reply(b"<html>Sorry</html>"), "expected a whole file"),
        (DONE, Reply({"error": "gone"}, 200, TEXT), "gone"),
        (DONE, Reply(b"<?xml version='1.0'?><Error><Code>No</Code></Error>"), "a whole file"),
        (DONE, Reply(zipped("0.json"), 200, BYTES), "holds csv and json files"),
        (Reply(CSV, 200, TEXT), None, "status is not JSON"),
        (
            DONE | {"url": ["/a", "/b"]},
            in_turn(Reply(CSV, 200, TEXT), Reply(b"code,title\nx,y\n", 200, TEXT)),
            "none of the columns",
        ),
        (DONE, Reply(b"Not ready", 200, BYTES), "Set `format`"),
        (DONE, Reply(CSV, 200, TEXT | {"X-Has-More": "true"}), "more pages"),
    ],
)
def test_what_is_no_whole_result_fails(serve, status, file, message):
    error = failure(exporting(serve, status, file).url, **job({"timeout_seconds": 0.02}))
    assert message in error and "s1gned" not in error


def test_an_expired_link_is_asked_for_again(serve):
    status = in_turn(DONE | {"url": "/f?sig=old"}, DONE | {"url": "/f?sig=new"})
    line = Reply(b'{"id":1,"lines":[{"id":8},{"id":9}]}\n', 200, BYTES)
    api = exporting(serve, status, lambda r: Reply(status=403) if "old" in r.target else line)
    assert exported(api) == [1]


def test_a_last_part_of_one_line_is_a_record(serve):
    parts = in_turn(Reply(b'{"id":1}\n{"id":2}'), Reply(b'{"id":3,"lines":[{"id":9}]}'))
    assert exported(exporting(serve, DONE | {"url": ["/a", "/b"]}, parts)) == [1, 2, 3]


def test_an_export_that_counts_nothing_needs_no_url(serve):
    assert exported(exporting(serve, {"status": "done", "objectCount": "0", "url": None})) == []


@pytest.mark.parametrize(("then", "started"), [([DONE], 1), ([Reply(status=404), DONE], 2)])
def test_a_resumed_run_polls_the_same_export_if_it_is_there(serve, then, started):
    api = exporting(serve, in_turn(Reply(status=500), *then), Reply(CSV, 200, TEXT))
    assert "500" in failure(api.url, **job(retries=0))
    assert exported(api, retries=0, request={"resume": True}) == [1, 2]
    assert len(api.at("/")) == started and len(api.at("/jobs/j%2F1")) == 2


def test_a_mirror_resumes_its_export_too(serve):
    statuses = in_turn({"status": "busy"}, Reply(status=500), DONE)
    api = exporting(serve, statuses, Reply(CSV, 200, TEXT))
    mirror = {"write": "sql", "url": "sqlite:///shop.db", "mode": "mirror", "keys": ["id"]}
    steps = {"steps": [{"read": "rest", "url": api.url} | job(retries=0), mirror]}
    assert "500" in levada_engine.run(steps, check=False).error
    assert levada_engine.run(steps, resume=True).written == 2 and len(api.at("/")) == 1


def test_each_window_has_its_export(serve):
    from tests.rest.test_windows import DATE, Ledger, assert_has_all, at_the_boundaries, night

    def answer(request):
        if request.method == "POST":
            return {"id": "{from}_{to}".format(**request.json)}
        if request.path.startswith("/jobs/"):
            return {"status": "done"}
        found = ledger.between(*map(ledger.bound, request.path[1:].split("_")))
        return Reply("".join(json.dumps(each) + "\n" for each in found).encode(), 200, BYTES)

    ledger = at_the_boundaries(Ledger(has_end=True, by_day=True))
    options = {"json": {"from": "", "to": ""}, "poll": POLL | {"result_url": "/{id}"}}
    assert_has_all(night(serve(answer), DATE, "3d", format="jsonl", **options), ledger)
