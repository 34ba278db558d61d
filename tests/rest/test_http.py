import ssl
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from email.utils import formatdate
from pathlib import Path

import pytest
import trustme

import levada_engine
from levada.errors import JobError
from levada_rest.throttle import Throttle
from tests.rest.jobs import failure, files_holding, ids, load
from tests.rest.server import Raw, Reply, in_turn, rows

HEAD = b"HTTP/1.1 200 OK\r\nContent-Length: 500\r\n\r\n"


@pytest.mark.parametrize(
    ("body", "media_type", "sent"),
    [
        ({"json": {"a": [1, "é"]}}, "application/json", '{"a":[1,"é"]}'),
        ({"form": {"a": ["x y", "&"]}}, "application/x-www-form-urlencoded", "a=x+y&a=%26"),
        ({"multipart": {"a": "é"}}, "multipart/form-data; boundary=", 'name="a"\r\n\r\né\r\n'),
        ({"body": "a  b"}, "text/plain", "a  b"),
    ],
)
def test_bodies(serve, body, media_type, sent):
    api = serve(rows(1))
    load(
        "/v?fixed=a,b",
        base_url=f"{api.url}/api/",
        query={"q": "a b&c"},
        headers={"X-N": "é"},
        **body,
    )
    (request,) = api.requests
    assert (request.method, request.target) == ("POST", "/api/v?fixed=a,b&q=a%20b%26c")
    assert request.headers["Content-Type"].startswith(media_type)
    assert sent in request.body.decode()


def test_placeholders_stay_values(serve):
    api = serve(rows(1))
    Path("job.yaml").write_text(f"""
        steps:
          - read: rest
            url: {api.url}/(%now|%Y/%m%)/${{name}}
            query: {{zip: 007, day: (%now-1d|date%)}}
            headers: {{X-Day: (%now|date%)}}
            body: '{{"name": "${{name}}", "day": "(%now|date%)"}}'
          - {{write: json, path: out.jsonl}}
    """)
    levada_engine.run("job.yaml", {"name": 'a/"b'}, now="2026-03-02")
    (request,) = api.requests
    assert request.target == "/2026/03/a%2F%22b?zip=007&day=2026-03-01"
    assert request.headers["X-Day"] == "2026-03-02"
    assert request.json == {"name": 'a/"b', "day": "2026-03-02"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"url": "/orders"}, "base_url"),
        ({"url": "ftp://127.0.0.1/a"}, "not a web address"),
        ({"json": {}, "form": {"a": "b"}}, "one body"),
        ({"headers": {"X": "a\r\nY: b"}}, "not a valid header"),
        ({"records": "a..b"}, "not a path"),
        ({"verify": "missing.pem"}, "CA file"),
        ({"paginate": {"type": "cursor"}}, "cursor_path"),
        ({"body": "text", "paginate": {"type": "page", "in": "body"}}, "not JSON"),
        ({"auth": {"type": "api_key", "key": "k3y"}}, "`header` and `param`"),
    ],
)
def test_bad_options_are_refused_before_any_request(serve, options, message):
    api = serve([])
    with pytest.raises(JobError, match=message):
        load(**{"url": api.url} | options)
    assert not api.requests


@pytest.mark.parametrize(
    "mishap",
    [
        Reply(status=503),
        Raw(),
        Raw([HEAD + b'[{"id":1},']),
        Raw([b'HTTP/1.0 200 OK\r\n\r\n[{"id":1},']),
    ],
)
def test_a_page_is_fetched_again_after_a_mishap(serve, mishap):
    assert ids(serve(in_turn(mishap, rows(1, 2))).url) == [1, 2]


def test_a_client_error_is_not_retried(serve):
    api = serve(Reply(b"no such filter", 400))
    assert "400 Bad Request: no such filter" in failure(api.url)
    assert len(api.requests) == 1


@pytest.mark.parametrize("start", [HEAD, HEAD[:20]])
def test_a_drip_of_bytes_meets_the_deadline(serve, start):
    def drip():
        yield start
        for _ in range(400):
            time.sleep(0.02)
            yield b"x"

    api = serve(lambda _: Raw(drip()))
    error = failure(api.url, timeout_seconds=0.2, retries=1)
    assert "within timeout_seconds, 0.2 (2 attempts)" in error


@pytest.mark.parametrize(
    ("status", "headers"),
    [
        (429, lambda: {"Retry-After": "1"}),
        (403, lambda: {"Retry-After": formatdate(time.time() + 2, usegmt=True)}),
        (
            403,
            lambda: {"x-ratelimit-remaining": "0", "x-ratelimit-reset": f"{time.time() + 1:.2f}"},
        ),
    ],
)
def test_a_rate_limit_is_waited_out(serve, status, headers):
    api = serve(lambda _: rows(1) if api.requests[1:] else Reply(b"", status, headers()))
    assert ids(api.url) == [1]
    assert api.requests[1].time - api.requests[0].time > 0.9


def test_too_long_a_wait_fails_at_once(serve):
    api = serve(Reply(b"", 429, {"Retry-After": "3600"}))
    assert "max_wait_seconds" in failure(api.url)
    assert len(api.requests) == 1


def test_fetching_ahead_backs_off(serve):
    def answer(request):
        if api.active > 1:
            return Reply(status=429)
        time.sleep(0.01)
        return rows(int(request.query["page"]))

    api = serve(answer)
    assert ids(api.url, paginate={"type": "page", "end": 30}) == list(range(1, 31))
    assert len(api.requests) < 70


def test_turns_are_given_in_the_order_of_asking():
    def ask(number):
        with throttle.admitted(lambda _: has_asked[number].set()):
            order.append(number)

    throttle, order, has_asked = Throttle(2000, 1), [], [threading.Event() for _ in range(9)]
    with ThreadPoolExecutor(9) as pool, throttle.admitted(time.sleep):
        for number, event in enumerate(has_asked):
            pool.submit(ask, number)
            event.wait()
    assert order == list(range(9))


def test_a_gap_is_noticed_though_later_pages_wait_for_their_turn(serve):
    api = serve(lambda r: Reply(status=404) if (n := int(r.query["page"])) == 6 else rows(n))
    error = failure(api.url, paginate={"type": "page", "start": 1}, max_requests_per_second=50)
    assert "a later page has records" in error


def test_the_rate_is_kept(serve):
    api, started = serve(rows(1)), time.monotonic()
    load(api.url, paginate={"type": "page", "end": 6}, max_requests_per_second=20)
    assert api.requests[-1].time - started >= 0.25


@pytest.mark.parametrize("way", ["redirect", "link"])
def test_another_origin_sees_no_credentials(serve, monkeypatch, way):
    monkeypatch.setenv("KEY", "s3cret-key")
    other = serve(rows(2))
    target = f"{other.url}/b?p=2&appid=s3cret-key"
    headers = {"Location": target} if way == "redirect" else {"Link": f"<{target}>; rel=next"}
    home = serve(Reply(rows(1), 307 if way == "redirect" else 200, headers))
    auth = {"type": "api_key", "key": "${env:KEY}", "header": "X-Custom"}
    assert 2 in ids(home.url, auth=auth, headers={"X-Own": "s3cret"}, query={"appid": "${env:KEY}"})
    assert home.requests[0].headers["X-Custom"] == "s3cret-key"
    assert other.requests[0].target == "/b?p=2"
    assert "s3cret" not in str(other.requests[0].headers)


def test_a_body_with_a_credential_stays_at_home(serve):
    other = serve(rows(2))
    home = serve(Reply(b"", 307, {"Location": other.url}))
    assert "another origin" in failure(home.url, json={"api_key": "s3cret-key"})
    assert not other.requests


def test_a_key_that_the_server_repeats_is_stored_nowhere(serve):
    def answer(request):
        if "p" in request.query:
            return Reply(b"x" * 280 + request.target.encode(), 400)
        return {"data": rows(1), "next": f"{request.target}&p=2"}

    error = failure(
        serve(answer).url, auth={"type": "api_key", "key": "s3cret/key-42", "param": "k"}
    )
    assert "400" in error and "s3cret" not in error
    assert not files_holding("s3cret")


def test_a_link_gets_the_key_that_it_leaves_out(serve):
    api = serve(in_turn({"data": rows(1), "next": "/?p=2"}, {"data": rows(2)}))
    assert ids(api.url, query={"api_key": "s3cret-key", "top": "1"}) == [1, 2]
    assert api.requests[1].target == "/?p=2&api_key=s3cret-key"


def test_tls_is_verified(serve):
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path("ca.pem")
    api = serve(rows(1), tls)
    assert "not trusted" in failure(api.url)
    assert ids(api.url, verify="ca.pem") == ids(api.url, verify=False) == [1]


def test_proxies_come_from_the_environment(serve, monkeypatch):
    api, proxy = serve(rows(1)), serve(rows(2))
    monkeypatch.setenv("HTTP_PROXY", proxy.url)
    assert ids(f"{api.url}/a") == [2]
    assert proxy.requests[0].target == f"{api.url}/a"
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    assert ids(api.url) == [1]
