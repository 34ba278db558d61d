"""A target's reply counts for what it says, not for its status."""

import itertools
import logging

import pytest

import levada_engine
from levada.errors import JobError
from levada_rest import client
from tests.rest.jobs import failure, ids, send
from tests.rest.server import Reply, in_turn, rows

OK = Reply(status=201)
LENIENT = {"max_rejects": 10}
UPSERT = {"mode": "upsert", "keys": ["id"], "provider_enforces_unique": True}
SIGN_IN = Reply(b'<!DOCTYPE html><form><input type="password">', 200, {"Content-Type": "text/html"})


def counts(report):
    return report.status, report.written, report.rejected, report.in_doubt


def batches(api):
    return [[record["id"] for record in request.json] for request in api.requests]


@pytest.mark.parametrize(
    "refusal",
    [
        {"ok": False},
        {"success": "false", "message": "no"},
        {"status": "error"},
        {"errcode": 40003, "errmsg": "bad id"},
        {"data": None, "errors": [{"message": "no"}]},
        {"data": {"add": {"userErrors": [{"message": "no"}]}}},
        {"results": [{"success": False}]},
        {"status": False, "message": "Invalid request"},
        {"error": "No data received"},
        {"data": {"add": {"ok": False}}},
        {"response": {"error": {"code": 7, "message": "no"}}},
        {"success": True, "result": [{"status": "skipped", "reasons": [{"code": "1005"}]}]},
        {"error": {"code": None, "message": "no such list"}},
        {"code": 7, "msg": "Could not be saved"},
    ],
)
def test_a_200_that_says_no_is_a_reject(serve, refusal):
    api = serve(in_turn(OK, refusal, OK))
    assert counts(send(rows(1, 2, 3), api.url, errors=LENIENT)) == ("succeeded", 2, 1, 0)


def test_what_only_looks_like_a_refusal_is_written(serve):
    replies = [
        {"ok": True, "errors": [], "error": None, "failed": 0},
        {"errcode": 0, "errmsg": "ok", "error": {"code": 0, "message": "fine"}},
        {"result": "created", "_shards": {"failed": 1}},
        Reply({"id": 7, "status": "failed", "attempts": [{"status": "failed"}]}, 201),
        Reply(b"OK", 200, {"Content-Type": "text/html"}),
    ]
    assert send(rows(*range(5)), serve(in_turn(*replies)).url).written == 5
    record = {"id": 1, "ok": False, "error": "disk full", "status": "failed"}
    for echo in (lambda r: r.json, lambda r: {"data": r.json}):
        assert send([record], serve(echo).url).written == 1
        assert send([record] * 2, serve(echo).url, batch_size=2).written == 2
    assert send([record], serve({"ok": False}).url).rejected == 1


def test_a_stored_record_may_hold_an_error_of_its_own(serve):
    log = {"status": "error", "message": "Rate limit exceeded"}
    xml = Reply(b"<job><id>1</id><Status>failed</Status></job>", 200, {"Content-Type": "text/xml"})
    pairs = [
        (log, log),
        (log, Reply({"id": 1} | log, 201)),
        ({"status": 404, "error_code": "E7"}, {"Id": 1, "Status": "404", "ErrorCode": "E7"}),
        ({"tests": {"failed": 2}}, {"data": {"tests": {"failed": 2, "passed": 0}}}),
        ({"status": "Failed"}, xml),
        ({"n": 1}, Reply({"_id": 1, "code": "V-77", "message": "Ready for use"}, 201)),
        ({"ok": False}, {"check": {"ok": False}}),
        ({"n": 4}, {"payment": {"reference": "p1", "status": "failed"}}),
        ({"n": 2}, {"code": 1, "msg": "Record saved"}),
        ({"n": 3}, {"id": "sub_1", "object": "subscription", "n": 3, "status": "incomplete"}),
    ]
    api = serve(in_turn(*(reply for _, reply in pairs)))
    assert send([record for record, _ in pairs], api.url).written == len(api.requests) == len(pairs)
    stored = {"id": 7, "sku": "A", "note": "x", "status": "payment_failed"}
    api = serve(in_turn(stored, {"id": 7, "sku": "A", "status": "rejected"}))
    report = send([{"sku": "A", "note": "x"}] * 2, api.url, errors=LENIENT, method="PATCH")
    assert counts(report) == ("succeeded", 1, 1, 0)


def test_a_flag_a_meta_block_or_a_validation_message_may_refuse(serve):
    warning = {"validationState": "Warning", "validationMessage": "no such street"}
    refusals = [
        Reply(b"false"),
        Reply(b"False\n", 200, {"Content-Type": "text/plain"}),
        {"jsonrpc": "2.0", "id": 1, "result": False},
        {"meta": {"status": "error"}},
        {"meta": {"code": 4003, "message": "It exists"}, "data": {}},
        {"response": {"status": "error", "message": "no"}},
        {"validationMessages": [{"fieldPath": "info", "validationCode": "NAME_INVALID"}]},
        {"data": {"validation_messages": [warning, {"level": "ERROR", "message": "no"}]}},
    ]
    successes = [
        *(Reply(body) for body in (b"true", b"OK", b"{}", b"[]", b"0", b"null", b"[true]")),
        {"status": "ok", "data": False},
        {"data": {"code": "A1", "message": "Queued for delivery"}},
        {"duplicate": False, "flags": [False]},
        {"meta": {"status": 200, "msg": "OK"}},
        {"id": 9, "meta": {"status": "failed"}, "result": False},
        {"validationMessages": []},
        {"validationMessages": [warning, "Warning: cut short"]},
        {"id": 9, "validationMessages": ["was cut short"]},
        {"success": True, "validationMessages": ["was cut short"]},
        Reply({"validationMessages": ["was cut short"]}, 201),
    ]
    records = [{"n": n} for n in range(len(refusals + successes))]
    report = send(records, serve(in_turn(*refusals, *successes)).url, errors={"max_rejects": 99})
    assert counts(report) == ("succeeded", len(successes), len(refusals), 0)
    assert [each["raw"] for each in levada_engine.rejects()][-1] == f'{{"n":{len(refusals) - 1}}}'
    own = [{"ok": False}, {"meta": {"status": "error"}}, {"result": False}, {"results": [False]}]
    own += [{"validationMessages": ["no"]}, {"errors": [{"ok": False}], "status": "failed"}]
    assert send(own, serve(lambda request: request.json).url).written == len(own)
    assert send(own[:1], serve(Reply(b"false")).url).rejected == 1


def test_an_echo_of_the_steps_own_body_is_no_refusal(serve):
    def echo(request):
        body = request.query | (request.form if b"=" in request.body else request.json)
        listed = [each | {"id": n} for n, each in enumerate(body.get("errors", ()))]
        return body | ({"errors": listed} if listed else {})

    api, records = serve(echo), [{"message": f"disk {name} is full"} for name in "abc"]
    fixed = {"status": "failed"}
    for options in (
        {"json": fixed},
        {"form": fixed},
        {"query": fixed},
        {"json": fixed, "records": "data"},
        {"json": fixed, "records": "errors", "batch_size": 2},
        {"records": "log.failures", "batch_size": 2},
    ):
        assert counts(send(records, api.url, **options)) == ("succeeded", 3, 0, 0), options
    api = serve(in_turn(fixed, records[1] | fixed | {"reason": "it is too long"}))
    assert send(records[:2], api.url, errors=LENIENT, json=fixed).rejected == 2
    for errors in records[:2], [each | {"reason": "too long"} for each in records]:
        report = send(records, serve({"errors": errors}).url, records="errors", batch_size=3)
        assert counts(report) == ("failed", 0, 0, 3)


def test_a_failure_among_too_few_results_leaves_the_batch_in_doubt(serve):
    records = [{"n": "a"}, {"n": "b", "status": "error"}, {"n": "c"}]
    assert send(records, serve(records[:2]).url, batch_size=3).written == 3
    for reply in [{"index": 2, "error": "bad"}], {"results": [{"ok": True}, {"ok": False}]}:
        assert counts(send(records, serve(reply).url, batch_size=3)) == ("failed", 0, 0, 3)


@pytest.mark.parametrize("refusal", [SIGN_IN, {"ok": False, "error": "invalid_auth"}])
def test_a_refused_login_stops_and_leaves_no_doubt(serve, refusal):
    api = serve(in_turn(OK, refusal, OK))
    report = send(rows(1, 2), api.url, errors=LENIENT)
    assert counts(report) == ("failed", 1, 0, 0) and "`auth`" in report.error
    send(rows(1, 2), api.url, errors=LENIENT)
    assert [request.json["id"] for request in api.requests] == [1, 2, 2]


@pytest.mark.parametrize(
    ("reply", "results"),
    [
        ({"errors": True, "items": [{"index": {"status": s}} for s in (201, 400, 201)]}, None),
        (Reply([{"success": each} for each in (True, False, True)], 207), None),
        (Reply([{"success": each} for each in (True, False, True)], 400), None),
        ([True, False, True], None),
        ({"results": [True, False, True]}, {"path": "results"}),
        ([{}, {"validationMessages": ["no"]}, {"id": 3, "validationMessages": None}], None),
        ({"insertErrors": [{"index": 1, "reason": "no"}]}, None),
        ({"r": [{}, {"fel": "nej"}, {"fel": None}]}, {"path": "r", "error_path": "fel"}),
        ([{"ok": each} for each in (True, False, True)], {"path": "$", "error_path": "ok"}),
    ],
)
def test_only_the_refused_records_of_a_batch_are_rejects(serve, reply, results):
    api = serve(reply)
    report = send(rows(1, 2, 3), api.url, errors=LENIENT, batch_size=3, results=results)
    assert (counts(report), len(api.requests)) == (("succeeded", 2, 1, 0), 1)
    assert [reject["raw"] for reject in levada_engine.rejects()] == ['{"id":2}']


def test_a_rerun_sends_only_the_refused_part_of_a_batch(serve):
    for bad in (0, 1):
        api = serve(in_turn([{"ok": place != bad} for place in range(3)], OK))
        assert counts(send(rows(0, 1, 2), api.url, batch_size=3)) == ("failed", 2, 1, 0)
        assert send(rows(0, 1, 2), api.url, batch_size=3).status == "succeeded"
        assert batches(api) == [[0, 1, 2], [bad]]


@pytest.mark.parametrize(
    ("reply", "results"),
    [
        ({"errors": ["one is bad"]}, None),
        ({"inserted": 2, "failed": 1}, None),
        (Reply({"inserted": 2, "error": "bad"}, 400), None),
        ({"r": [{}, {}]}, {"path": "r"}),
        ([True, False], None),
        (Reply(b"<html><title>Maintenance"), None),
    ],
)
def test_a_batch_whose_fate_is_unclear_is_in_doubt(serve, reply, results):
    report = send(rows(1, 2, 3), serve(reply).url, errors=LENIENT, batch_size=3, results=results)
    assert counts(report) == ("failed", 0, 0, 3)


@pytest.mark.parametrize("safe", [UPSERT, {"atomic_batches": True, "concurrency": 3}, {}])
def test_a_refused_batch_is_split_where_that_is_safe(serve, safe):
    def answer(request):
        sent = [record["id"] for record in request.json]
        return Reply(b"bad", 422) if {2, 5} & set(sent) else stored.extend(sent) or OK

    stored = []
    report = send(rows(*range(10)), serve(answer).url, errors=LENIENT, batch_size=8, **safe)
    assert sorted(stored) == ([0, 1, 3, 4, 6, 7, 8, 9] if safe else [8, 9])
    assert counts(report) == ("succeeded", len(stored), 10 - len(stored), 0)


@pytest.mark.parametrize(
    "reply",
    [
        Reply([{}, {"qty": ["is required"]}, {}], 400),
        Reply({"errors": [{"index": 1, "message": "bad"}]}, 422),
    ],
)
def test_a_check_that_names_the_bad_records_lets_the_others_go_again(serve, reply):
    api = serve(in_turn(reply, OK))
    assert send(rows(1, 2, 3), api.url, errors=LENIENT, batch_size=3).written == 2
    assert batches(api) == [[1, 2, 3], [1, 3]]


def test_records_that_met_a_rate_limit_go_again(serve):
    some = {"errors": True, "items": [{"status": 201}, {"status": 429}]}
    api = serve(in_turn({"ok": False, "error": "ratelimited"}, some, OK))
    assert counts(send(rows(1, 2), api.url, batch_size=2)) == ("succeeded", 2, 0, 0)
    assert batches(api) == [[1, 2], [1, 2], [2]]


def test_a_job_states_its_own_rules(serve):
    rules = [
        {"path": "svar", "equals": "senare", "then": "retry"},
        {"status": 409, "then": "skip"},
        {"header": "X-Svar", "matches": "^nej", "then": "reject"},
        {"path": "ok", "equals": False, "then": "ok"},
        {"matches": "stopp", "then": "fail"},
    ]
    replies = {"svar": "senare"}, OK, Reply(status=409), Reply({}, 200, {"X-Svar": "nej tack"})
    api = serve(in_turn(*replies, {"ok": False}, Reply(b"stopp")))
    report = send(rows(1, 2, 3, 4, 5), api.url, errors=LENIENT, replies=rules)
    assert (counts(report), report.filtered) == (("failed", 2, 1, 0), 1)
    with pytest.raises(JobError, match=r"replies\.0\.equals"):
        send(rows(1), api.url, replies=[{"equals": 1, "then": "ok"}])


@pytest.mark.parametrize(
    "limit",
    [
        Reply(status=429),
        Reply({"message": "You have exceeded a secondary rate limit."}, 403),
        {"errors": [{"message": "Throttled", "extensions": {"code": "THROTTLED"}}]},
    ],
)
def test_a_rate_limit_uses_up_no_retries_and_is_told(serve, limit, caplog, monkeypatch):
    monkeypatch.setattr(client, "_WORTH_TELLING_SECONDS", 0)
    monkeypatch.setattr("levada_toolkit.retry._LONGEST_BACKOFF_SECONDS", 0.001)
    with caplog.at_level(logging.WARNING, "levada"):
        assert ids(serve(in_turn(*itertools.repeat(limit, 9), rows(1))).url) == [1]
    assert "limits the rate" in caplog.text


def test_the_wait_for_a_rate_limit_has_an_end(serve):
    assert "max_wait_seconds" in failure(serve(Reply(status=429)).url, max_wait_seconds=0.01)
    assert "2 attempts" in failure(serve(Reply(status=429)).url, retries=1)


@pytest.mark.parametrize(
    ("reply", "refused"),
    [
        ([{"sku": "C", "error": "no"}, {"sku": "A", "id": 1}, {"sku": "B", "id": 2}], "C"),
        ([{"ref": "C", "ok": True}, {"ref": "A", "ok": False}, {"ref": "B", "ok": True}], "A"),
        ([{"error": "no"}, {"item": {"sku": "A"}}, {"item": {"sku": "C"}}], "B"),
        ([{"error": "no"}, {"error": "no"}, {"sku": "A"}], None),
    ],
)
def test_results_in_another_order_are_matched_by_what_they_repeat(serve, reply, refused):
    report = send([{"sku": s} for s in "ABC"], serve(reply).url, errors=LENIENT, batch_size=3)
    assert counts(report) == (("succeeded", 2, 1, 0) if refused else ("failed", 0, 0, 3))
    assert [each["raw"][8] for each in levada_engine.rejects()] == list(refused or "")


@pytest.mark.parametrize(
    ("body", "written"),
    [
        (b"ERROR: invalid key", 0),
        (b"<reply><error>invalid key</error></reply>", 0),
        (b"<reply><success>false</success></reply>", 0),
        (b"<reply><error><code>7</code><message>no such list</message></error></reply>", 0),
        (b"<reply><id>1</id><status>failed</status><errors>0</errors></reply>", 1),
        (b"ERROR: no data received", 0),
        (b"failed: 0, stored: 1", 1),
        (b"failed=0 stored=1", 1),
        (b"error=&id=5", 1),
        (b"Error log entry stored", 1),
        (b'{"results": [{"id": 1, "err', 0),
        (b"[OK] stored", 1),
        (b"{", 0),
    ],
)
def test_text_or_xml_may_tell_of_a_failure(serve, body, written):
    api = serve(Reply(body, 200, {"Content-Type": "text/plain"}))
    report = send([{"id": 1, "status": "failed"}], api.url)
    assert (report.written, report.in_doubt) == (written, 1 - written)
