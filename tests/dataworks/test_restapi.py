import json
import time
from pathlib import Path

import pytest

from levada.errors import JobError
from tests.dataworks.scripts import PRINT, columns, constants, dataworks, printed, reasons, run
from tests.rest.server import Reply


def reading(server, *listed, writer=PRINT, setting={}, **parameter):  # noqa: B006
    usual = {"url": server.url + "/x", "method": "get", "dataMode": "multiData"}
    parameter = usual | {"responseType": "json", "column": columns(*listed)} | parameter
    return dataworks(("restapi", parameter), writer, **{"errorLimit": {"record": ""}} | setting)


def writing(server, reader, *listed, **parameter):
    usual = {"url": server.url + "/in", "method": "post", "column": columns(*listed)}
    return dataworks(reader, ("restapi", usual | parameter))


def test_one_request_is_made_whatever_the_reply_offers(api):
    body = {"content": {"DATA": [{"a": {"b": 1}, "t": ["x", 2]}]}, "total": 9, "next": "/x?page=2"}
    server = api(Reply(body, headers={"Link": '</x?page=2>; rel="next"'}))
    listed = ("a.b:long", "t[0]", "t:string", "a", "a.b:STRING", "$.a.b")
    run(reading(server, *listed, dataPath="content.DATA", parameters="abc=1&d=a%20b"))
    assert printed() == [["1", "x", '["x",2]', '{"b":1}', "1", "1"]]
    assert [request.target for request in server.requests] == ["/x?abc=1&d=a%20b"]


def test_one_data_and_the_whole_record(api):
    run(reading(api({"id": 1, "rows": [{"x": None}]}), "id", ".:string", dataMode="oneData"))
    assert printed() == [["1", '{"id":1,"rows":[{"x":null}]}']]


@pytest.mark.parametrize(("mode", "rows"), [("dirty", 2), ("null", 3)])
def test_an_absent_path_is_dirty_or_null_and_a_null_is_a_value(api, mode, rows):
    server = api([{"id": 1, "v": "a"}, {"id": 2, "v": None}, {"id": 3}])
    report = run(reading(server, "id:long", "v:string", dirtyData=mode))
    assert printed() == [["1", "a"], ["2", "null"], ["3", "null"]][:rows]
    assert (report.read, report.written, report.rejected) == (3, rows, 3 - rows)


CONVERSIONS = {
    "long": {'"12"': "12", "3.0": "3", "1e3": "1000", "1.9": None, '"1.9"': None, '"1,000"': None}
    | {'"0x1F"': None, '""': None, "9223372036854775807": "9223372036854775807", "1" * 25: None},
    "double": {"1.50": "1.50", "1e-7": "0.0000001", '"2.5"': "2.5", '"x"': None, '".5"': "0.5"}
    | {"0.12345678901234567890123": "0.12345678901234567890123"},
    "boolean": {"true": "true", '"FALSE"': "false", "1": "true", '"1"': None, '"yes"': None},
    "date": {
        '"2026-03-01"': "2026-03-01 00:00:00",
        '"20260301"': "2026-03-01 00:00:00",
        '"2026-3-1 8:05:09"': "2026-03-01 08:05:09",
        '"10:20:30"': "1970-01-01 10:20:30",
        '"2026-03-01T20:00:00Z"': "2026-03-02 04:00:00",
        '"2026-03-01 10:00:00.250"': "2026-03-01 10:00:00.250",
        "1772323200000": "2026-03-01 08:00:00",
        '"2026-02-30"': None,
        '"2026-03-01 junk"': None,
    },
}


@pytest.mark.parametrize("kind", CONVERSIONS)
def test_a_lossy_conversion_is_dirty(api, kind):
    cases = CONVERSIONS[kind]
    server = api(("[" + ",".join(f'{{"v": {raw}}}' for raw in cases) + "]").encode())
    report = run(reading(server, f"v:{kind}"))
    assert printed() == [[text] for text in cases.values() if text]
    found = reasons(report)
    assert len(found) == list(cases.values()).count(None)
    assert all(f'column "v": expected a {kind}' in reason for reason in found)


@pytest.mark.parametrize("kind", ["long", "double", "date"])
def test_a_value_converts_alike_whatever_else_its_column_holds(api, kind):
    cases = [(raw, text) for raw, text in CONVERSIONS[kind].items() if text]
    record = ",".join(f'"v{number}": {raw}' for number, (raw, _) in enumerate(cases))
    listed = (f"v{number}:{kind}" for number in range(len(cases)))
    run(reading(api(f"[{{{record}}}]".encode()), *listed))
    assert printed() == [[text for _, text in cases]]


def test_the_zone_and_a_format_come_from_the_script(api):
    listed = [
        {"name": "a", "type": "date"},
        {"name": "b", "type": "date", "format": "dd/MM/yyyy'T'HH"},
    ]
    setting = {"common": {"column": {"timeZone": "GMT-3"}}}
    run(reading(api([{"a": 0, "b": "02/03/2026T17"}]), column=listed, setting=setting))
    assert printed() == [["1969-12-31 21:00:00", "2026-03-02 17:00:00"]]


@pytest.mark.parametrize("method", ["get", "POST"])
def test_the_loop_is_inclusive_and_goes_past_empty_and_repeated_pages(api, method):
    def page(request):
        return int(request.query["p.n"]) if method == "get" else request.json["p.n"]

    server = api(lambda request: {"data": [] if page(request) == 2 else [{"id": 7}]})
    loop = {"requestParam": "p.n", "startIndex": "0", "endIndex": 6, "step": "2"}
    parameters = "p.n=99&size=5" if method == "get" else '{"p.n": 99, "size": 5}'
    options = {"requestTimes": "multiple", "parameters": parameters, "dataPath": "data", **loop}
    assert run(reading(server, "id", method=method, **options)).written == 3
    assert sorted(map(page, server.requests)) == [0, 2, 4, 6]
    assert all(r.query.get("size") == "5" or r.json["size"] == 5 for r in server.requests)


@pytest.mark.parametrize(
    ("reply", "message"), [({"other": []}, 'nothing at "data"'), (Reply({}, 500), "500")]
)
def test_a_missing_data_path_or_a_bad_status_fails_at_once(api, reply, message):
    server = api(reply)
    assert message in run(reading(server, "id", dataPath="data"), check=False).error
    assert len(server.requests) == 1 and not Path("printed").exists()


def test_the_socket_timeout_is_in_milliseconds(api):
    report = run(
        reading(api(lambda _: time.sleep(0.5) or []), "id", socketTimeout="50"), check=False
    )
    assert report.status == "failed" and "0.05" in report.error


@pytest.mark.parametrize(
    ("auth", "header"),
    [
        ({"authType": "Basic Auth", "authUsername": "u", "authPassword": "pw"}, "Basic dTpwdw=="),
        ({"authToken": "t0ken"}, "Bearer t0ken"),
        ({"authType": "token", "authToken": "Bearer t0ken"}, "Bearer t0ken"),
        ({"authType": "authTypeNone", "authToken": "t0ken"}, None),
    ],
)
def test_authentication_and_headers(api, auth, header):
    server = api([])
    headers = {"defaultHeader": '{"X-A": "old", "X-B": 1}', "customHeader": {"x-a": "new"}}
    assert run(reading(server, "id", **headers, **auth)).written == 0
    sent = server.requests[0].headers
    assert (sent["Authorization"], sent.get_all("X-A"), sent["X-B"]) == (header, ["new"], "1")


def test_a_datasource_is_a_connection(api):
    server = api([{"id": 1}])
    options = {"base_url": server.url + "/v1", "headers": {"X-A": "old", "X-B": "kept"}}
    Path("connections.yaml").write_text(json.dumps({"shop": options}))
    run(reading(server, "id", url="/orders", datasource="shop", customHeader={"x-a": "new"}))
    (request,) = server.requests
    assert request.path == "/v1/orders"
    assert (request.headers.get_all("X-A"), request.headers["X-B"]) == (["new"], "kept")
    with pytest.raises(JobError, match=r'no connection "shpo".*Did you mean "shop"'):
        run(reading(server, "id", datasource="shpo"))


def test_variables_stay_values_in_a_request(api):
    server, odd = api([]), 'a&b=c/"${x}(%now|date%)'
    url = server.url + "/${v}/x?q=${v}"
    run(reading(server, "id", url=url, parameters="w=${v}&j={k}#1"), {"v": odd})
    body = '{"text": "<${v}>", "n": ${n}, "exact": 1.10, "day": "$[yyyy-mm-dd]"}'
    given = {"v": odd, "n": "5"}
    run(reading(server, "id", method="post", parameters=body), given, now="2026-03-01")
    get, post = server.requests
    assert get.path.count("/") == 2 and get.query == {"q": odd, "w": odd, "j": "{k}#1"}
    assert post.json == {"text": f"<{odd}>", "n": 5, "exact": 1.1, "day": "2026-03-01"}
    assert b"1.10" in post.body


RECORD = {"a": {"b": 1, "c": "x"}}


@pytest.mark.parametrize(
    ("options", "bodies"),
    [
        ({"dataMode": "oneData"}, [RECORD] * 3),
        ({"dataMode": "oneData", "dataPath": "d.items"}, [{"d": {"items": RECORD}}] * 3),
        ({"dataMode": "multiData"}, [[RECORD] * 2, [RECORD]]),
        ({"dataMode": "multiData", "dataPath": "d"}, [{"d": [RECORD] * 2}, {"d": [RECORD]}]),
    ],
)
def test_the_writer_builds_nested_bodies(api, options, bodies):
    server = api({})
    options |= {
        "batchSize": "2",
        "parameters": "k=v",
        "customHeader": {"X-A": "1"},
        "method": "put",
    }
    report = run(writing(server, constants("1", "x", count=3), "a.b:long", "a.c:string", **options))
    assert [request.json for request in server.requests] == bodies and report.written == 3
    assert {(r.method, r.target, r.headers["X-A"]) for r in server.requests} == {
        ("PUT", "/in?k=v", "1")
    }


def test_the_writer_converts_to_its_own_types(api):
    source = api(
        b'[{"n": 7, "o": {"k": [1.10]}, "d": 0, "z": null, "f": "2.50"}, {"n": 1, "f": "x"}]'
    )
    server = api({})
    script = reading(source, "n:long", "o", "d:date", "z", "f", dirtyData="null")
    listed = ("text:string", "nested", "at:date", "none:long", "price:double")
    script["steps"][1] = writing(server, PRINT, *listed, dataMode="oneData")["steps"][1]
    assert run(script).rejected == 1
    assert [request.body for request in server.requests] == [
        b'{"text":"7","nested":{"k":[1.10]},"at":"1970-01-01 08:00:00","none":null,"price":2.50}'
    ]


def test_an_empty_stream_reader_sends_nothing(api):
    server = api({})
    report = run(writing(server, ("stream", {}), "a.b:long", "a.c:string", dataMode="oneData"))
    assert (report.written, server.requests) == (0, []) and "no records" in report.warnings[0]


def test_a_resumed_run_keeps_its_day(api):
    failing = {3}
    server = api(lambda r: Reply({}, 500) if int(r.query["p"]) in failing else [dict(r.query)])
    loop = {"requestTimes": "multiple", "requestParam": "p", "startIndex": 1, "endIndex": 3}
    script = reading(server, "p", "ds", parameters="ds=${bizdate}", **loop)
    assert run(script, now="2025-07-20T10:30", check=False).status == "failed"
    failing.clear()
    run(script, resume=True)
    assert printed() == [[page, "20250719"] for page in "123"]
