import json
import signal
import socket
import subprocess
import threading
import time
from pathlib import Path
from unittest.mock import Mock

import pytest

import levada_engine
from levada.errors import JobError
from levada_rest.write import sending
from levada_toolkit.threads import in_background
from tests.conftest import LEVADA
from tests.rest.jobs import send
from tests.rest.server import Raw, Reply, in_turn, rows

OK = Reply(status=201)
EMPTY = b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n"
NO_CONTENT = b"HTTP/1.1 204 No Content\r\nContent-Length: 2\r\n\r\n"
RESUME = {"resume": True}
UPSERT = {"mode": "upsert", "keys": ["id"], "provider_enforces_unique": True}


def sent_ids(api):
    return [request.json["id"] for request in api.requests]


def test_a_column_that_a_file_lacks_is_left_out(serve):
    api = serve(OK)
    Path("1.csv").write_text("id,a\n1,\n2,x\n")
    Path("2.csv").write_text("id,b\n3,y\n")
    steps = [{"read": "csv", "path": "?.csv"}, {"write": "rest", "url": api.url}]
    levada_engine.run({"steps": steps})
    sent = sorted((request.json for request in api.requests), key=lambda record: record["id"])
    assert sent == [{"id": 1, "a": None}, {"id": 2, "a": "x"}, {"id": 3, "b": "y"}]


def test_records_arrive_unchanged(serve):
    records = [{"id": 2**70, "a": {"b": [1, None]}}, {"id": "007", "note": None}, {}]
    api = serve(OK)
    assert send(records, api.url, method="PATCH").written == 3
    assert [(r.method, r.json) for r in api.requests] == [("PATCH", each) for each in records]


def test_batches_go_into_an_envelope(serve):
    api = serve(OK)
    send(rows(1, 2, 3), api.url, batch_size=2, records="d.items", json={"d": {"v": 1}})
    assert [r.json for r in api.requests] == [
        {"d": {"v": 1, "items": rows(*part)}} for part in ((1, 2), (3,))
    ]


def test_fixed_values_join_each_record(serve):
    api = serve(OK)
    send([{"a.b": 1}], api.url, json={"v": 1})
    send([{"id": 1, "to": "a b"}], api.url, form={"v": "1"})
    assert api.requests[0].json == {"v": 1, "a.b": 1}
    assert api.requests[1].body == b"v=1&id=1&to=a+b"


def test_fields_nest_and_type_a_csv(serve):
    Path("in.csv").write_text("id,a.b,city,qty\n1,1.50,,007\n2,2,Faro,x\n")
    fields = [
        {"name": "id", "type": "text"},
        "a.b",
        {"name": "city", "path": "a.places[0].city"},
        {"name": "n.qty", "position": 4, "type": "integer"},
    ]
    api = serve(OK)
    steps = [{"read": "csv", "path": "in.csv"}, {"write": "rest", "url": api.url, "fields": fields}]
    report = levada_engine.run({"steps": steps, "errors": {"max_rejects": 1}})
    assert (report.written, report.rejected) == (1, 1)
    assert (
        api.requests[0].body == b'{"id":"1","a":{"b":1.50,"places":[{"city":null}]},"n":{"qty":7}}'
    )


def test_a_field_in_the_url_is_one_segment(serve):
    api = serve(OK)
    records = rows("a/b?c", "a/b?c", "..", None, 7)
    options = {"batch_size": 5, "query": {"of": "{id}"}, "errors": {"max_rejects": 2}}
    assert send(records, api.url + "/items/{id}", **options).rejected == 2
    assert [(r.target, len(r.json)) for r in api.requests] == [
        ("/items/a%2Fb%3Fc?of=a%2Fb%3Fc", 2),
        ("/items/7?of=7", 1),
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mode": "upsert"}, "keys"),
        ({"mode": "upsert", "keys": "id"}, "provider_enforces_unique"),
        ({"fields": ["a", "a.b"]}, "earlier field"),
        ({"batch_size": 2, "json": {"v": 1}}, "where a batch goes"),
        ({"method": "GET"}, "POST, PUT, PATCH"),
    ],
)
def test_bad_options(serve, options, message):
    with pytest.raises(JobError, match=message):
        send(rows(1), serve(OK).url, **options)


def test_a_missing_field_sends_nothing(serve):
    api = serve(OK)
    assert 'Did you mean "id"' in send(rows(1), api.url + "/{ids}").error
    assert not api.requests


def test_202_is_counted_apart(serve):
    report = send(rows(1, 2, 3), serve(in_turn(Reply(status=202), OK)).url)
    assert (report.written, report.steps[1].details) == (3, {"confirmed": 2, "accepted": 1})
    assert "accepted (HTTP 202), not confirmed" in report.notes[0]


@pytest.mark.parametrize("mishap", [Raw(), Reply(status=500), Reply(status=504), Reply(status=207)])
def test_an_unknown_outcome_is_never_resent(serve, mishap):
    api = serve(in_turn(OK, mishap, OK))
    report = send(rows(1, 2, 3), api.url)
    assert (report.exit_code, report.written, report.in_doubt) == (1, 1, 1)
    assert sent_ids(api) == [1, 2]
    report = send(None, api.url, RESUME)
    assert (report.exit_code, report.written, sent_ids(api)) == (1, 2, [1, 2, 3])
    assert report.steps[1].in_doubt_records[0].endswith("in.jsonl, line 2")


@pytest.mark.parametrize("safe", [UPSERT, {"method": "PUT"}, {"idempotency_header": "X-Once"}])
def test_a_safe_request_is_resent(serve, safe):
    api = serve(in_turn(Raw(), Reply(status=409), OK))
    report = send(rows(1, 2), api.url, **safe)
    assert (report.status, report.written, sent_ids(api)) == ("succeeded", 2, [1, 1, 1, 2])


def test_a_request_keeps_its_key_across_retries_and_resume(serve):
    api = serve(in_turn(OK, Raw(), Raw(), OK))
    options = {"idempotency_header": "X-Once", "retries": 1}
    assert send(rows(1, 1), api.url, **options).in_doubt == 1
    assert send(None, api.url, RESUME, **options).status == "succeeded"
    send(rows(1), api.url, **options)
    keys = [request.headers["X-Once"] for request in api.requests]
    assert keys[1] == keys[2] == keys[3]
    assert len(set(keys)) == 3


@pytest.mark.parametrize(
    "refusal",
    [Reply(status=429), Reply(b"", 503, {"Retry-After": "0"}), Reply(b"", 307, {"Location": "/b"})],
)
def test_what_was_not_acted_on_is_sent_again(serve, refusal):
    api = serve(in_turn(refusal, OK))
    assert (send(rows(1), api.url).written, sent_ids(api)) == (1, [1, 1])


def test_records_follow_no_redirect_to_another_origin(serve):
    other = serve(OK)
    report = send(rows(1), serve(Reply(b"", 307, {"Location": other.url})).url)
    assert (report.status, report.in_doubt, other.requests) == ("failed", 0, [])


@pytest.mark.parametrize("status", [400, 409, 422])
def test_a_refusal_is_a_reject_with_the_reply(serve, status):
    api = serve(lambda request: Reply(b"bad qty", status) if request.json["id"] == 4 else OK)
    report = send(rows(*range(10)), api.url, errors={"max_rejects": 1})
    assert (report.status, report.written, report.rejected) == ("succeeded", 9, 1)
    (reject,) = levada_engine.rejects()
    assert "bad qty" in reject["reason"] and reject["raw"] == '{"id":4}'


@pytest.mark.parametrize("status", [401, 403])
def test_resume_sends_only_what_was_not_delivered(serve, status):
    api = serve(in_turn(OK, Reply(status=422), Reply(status=status), OK))
    report = send(rows(1, 2, 3, 4), api.url, errors={"max_rejects": 1})
    assert (report.written, report.in_doubt, report.steps[1].outcome) == (1, 0, "partly written")
    report = send(None, api.url, RESUME, errors={"max_rejects": 1})
    assert (report.status, report.written, report.rejected) == ("succeeded", 4, 0)
    assert sent_ids(api) == [1, 2, 3, 2, 3, 4]


def test_one_key_is_never_in_flight_twice(serve):
    def answer(request):
        key = request.json["id"]
        clashes.extend(busy & {key})
        busy.add(key)
        time.sleep(0.02)
        busy.discard(key)
        return OK

    api, busy, clashes = serve(answer), set(), []
    records = [{"id": n // 2 % 5, "n": n} for n in range(30)]
    assert send(records, api.url, concurrency=4, **UPSERT).written == 30
    assert not clashes and 1 < api.most_active <= 4
    arrived = sorted((request.json for request in api.requests), key=lambda each: each["id"])
    assert arrived == sorted(records, key=lambda each: each["id"])


def test_a_failure_waits_for_the_requests_under_way(serve):
    def answer(request):
        time.sleep(0.05 if request.json["id"] == 2 else 0.2)
        return Reply(status=403) if request.json["id"] == 2 else OK

    api = serve(answer)
    report = send(rows(*range(50)), api.url, concurrency=4)
    assert (report.written, report.in_doubt) == (len(api.requests) - 1, 0)


def test_a_dry_run_sends_nothing(serve):
    api = serve(OK)
    report = send(rows(1, 2, 3), api.url, {"dry_run": True}, batch_size=2)
    assert "2 POST requests" in report.notes[0] and not api.requests


def test_a_killed_run_resends_nothing(serve, levada):
    def answer(request):
        if request.json["id"] == 2:
            process.send_signal(signal.SIGKILL)
            ended.wait(10)
        return OK

    api, ended = serve(answer), threading.Event()
    Path("in.jsonl").write_text('{"id":1}\n{"id":2}\n{"id":3}\n')
    steps = [{"read": "json", "path": "in.jsonl"}, {"write": "rest", "url": api.url}]
    Path("job.json").write_text(json.dumps({"steps": steps}))
    process = subprocess.Popen([LEVADA, "run", "job.json"])
    process.wait()
    ended.set()
    done = levada("run", "job.json", "--resume", "--json", code=1)
    assert (done.report["written"], done.report["in_doubt"], sent_ids(api)) == (2, 1, [1, 2, 3])
    assert "in.jsonl, line 2" in done.stderr


def test_a_reply_that_is_too_late_leaves_a_doubt(serve):
    api = serve(lambda _: time.sleep(0.5) or OK)
    report = send(rows(1, 2, 3), api.url, timeout_seconds=0.1, batch_size=2)
    assert (report.in_doubt, report.steps[1].outcome, len(api.requests)) == (2, "in doubt", 1)


def test_a_refused_connection_leaves_no_doubt():
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        report = send(rows(1), f"http://127.0.0.1:{unheard.getsockname()[1]}", retries=2)
    assert (report.in_doubt, report.steps[1].outcome) == (0, "unchanged")
    assert "3 attempts" in report.error


@pytest.mark.parametrize("proxy", ["hangs up", "http://me:s3c/ret@127.0.0.1", "http://a..b"])
def test_a_proxy_that_fails_before_the_request_leaves_no_doubt(serve, monkeypatch, proxy):
    api = serve(Raw())
    monkeypatch.setenv("HTTPS_PROXY", api.url if proxy == "hangs up" else proxy)
    report = send(rows(1), api.url.replace("http", "https"), retries=0)
    assert (report.in_doubt, report.steps[1].outcome) == (0, "unchanged")
    assert "It was not delivered" in report.error and "s3c" not in report.error


@pytest.mark.parametrize("reply", [EMPTY * 2, EMPTY + b"\r\n", NO_CONTENT + b"{}"])
def test_the_surplus_of_a_reply_does_not_answer_the_next_request(serve, reply):
    api = serve(Raw([reply], closes=False))
    assert (send(rows(1, 2), api.url, concurrency=1).written, sent_ids(api)) == (2, [1, 2])


def test_a_thread_that_cannot_start_fails_the_run(serve, monkeypatch):
    def start_once(work):
        monkeypatch.setattr(sending, "in_background", Mock(side_effect=RuntimeError("no thread")))
        in_background(work)

    monkeypatch.setattr(sending, "in_background", start_once)
    report = send(rows(1, 2), serve(OK).url, concurrency=2)
    assert "no thread" in report.error and report.in_doubt == 0


def test_an_expired_token_is_renewed_for_a_post(serve):
    replies = in_turn(OK, Reply(status=401), OK)
    api = serve(lambda r: {"token": "t0ken-value"} if r.path == "/login" else replies(r))
    assert send(rows(1, 2), api.url, auth={"type": "login", "url": "/login"}).written == 2
    assert [request.json["id"] for request in api.at("/")] == [1, 2, 2]


def test_records_without_a_key_or_a_required_field_are_rejects(serve):
    api, records = serve(OK), [{"id": 1, "u": {"n": 1}}, {"u": {"n": 2}}, {"id": 3, "u": {}}]
    fields = [{"name": "u.n", "path": "n", "required": True}]
    report = send(records, api.url + "/{table}", errors={"max_rejects": 2}, fields=fields, **UPSERT)
    assert report.rejected == 2
    assert [(request.path, request.json) for request in api.requests] == [("/json", {"n": 1})]
