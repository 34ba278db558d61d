import gzip
import os
import ssl
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import trustme

from tests.files.helper import failure, load, move

BODY, RECORDS = b"x\n1\n2\n", [{"x": 1}, {"x": 2}]


def reply(body=BODY, status=200, **headers):
    headers = {"Content_Length": len(body), **headers}
    lines = "".join(f"{name.replace('_', '-')}: {value}\r\n" for name, value in headers.items())
    return [f"HTTP/1.0 {status} Status\r\n{lines}\r\n".encode() + body]


@pytest.fixture
def serve():
    """Starts a server that gives these replies in turn, then repeats the last."""
    servers = []

    def start(*replies, tls=None):
        seen = []

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                seen.append(self.headers)
                with suppress(OSError):
                    for piece in replies[min(len(seen), len(replies)) - 1]:
                        self.wfile.write(piece)
                        time.sleep(0.02)

        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        servers.append(server)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        return f"http{'s' * bool(tls)}://127.0.0.1:{server.server_port}", seen

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


@pytest.mark.parametrize("name", ["a.csv", "a.csv.gz"])
def test_a_file_encoded_in_transit_is_unpacked_once(serve, name):
    url, seen = serve(reply(gzip.compress(BODY), Content_Encoding="gzip"))
    assert load("csv", f"{url}/{name}?v=[1]").records == RECORDS
    assert len(seen) == 1


def test_a_busy_server_and_a_cut_body_are_retried(serve):
    url, _ = serve(reply(status=503), reply(BODY[:4], Content_Length=6), reply())
    assert load("csv", f"{url}/a.csv").records == RECORDS


@pytest.mark.parametrize(
    ("status", "headers", "pause"),
    [
        (429, {"Retry_After": "Thu, 01 Jan 2026 00:00:07 GMT"}, 7),
        (403, {"Retry_After": "9"}, 9),
        (403, {"X_RateLimit_Remaining": "0", "X_RateLimit_Reset": "5"}, 5),
        (520, {}, 0),
        (425, {}, 0),
        (403, {}, None),
        (501, {}, None),
    ],
)
def test_a_status_means_what_it_means_to_rest(serve, status, headers, pause):
    url, _ = serve(reply(b"", status, Date="Thu, 01 Jan 2026 00:00:00 GMT", **headers))
    limits = {"retries": 1, "max_wait_seconds": 0}
    for source in (
        {"read": "json", "path": f"{url}/a.json", "storage": limits},
        {"read": "rest", "url": f"{url}/a.json"} | limits,
    ):
        message = failure(move, source, {"write": "json", "path": "-"})
        assert ("(2 attempts)" in message) == (pause == 0)
        assert (f"a pause of {pause} s" in message) == bool(pause)


def test_a_steady_download_may_outlast_the_timeout_and_the_limit_on_a_reply(serve, monkeypatch):
    monkeypatch.setattr("levada_toolkit.http.client.MAX_REPLY_MB", 0)
    pieces = [b"x\n", *[b"1234567\n" * 2500] * 40]
    url, seen = serve(reply(b"", Content_Length=sum(map(len, pieces))) + pieces)
    storage = {"timeout_seconds": 0.5, "retries": 0}
    assert len(load("csv", f"{url}/a.csv", storage=storage).records) == 100_000
    assert len(seen) == 1


def test_a_signed_link_is_not_logged(serve, caplog):
    caplog.set_level("DEBUG")
    url, _ = serve(reply())
    assert load("csv", f"{url}/a.csv?s=hush").records == RECORDS
    assert caplog.records and "hush" not in caplog.text


def test_a_refusal_is_named_without_the_query(serve):
    url, seen = serve(reply(status=404))
    message = failure(load, "csv", f"{url}/a.csv?s=hush")
    assert "a.csv answered 404" in message
    assert "hush" not in message
    assert len(seen) == 1


def test_a_drip_meets_the_deadline(serve):
    url, _ = serve([bytes([byte]) for byte in reply(BODY * 100)[0]])
    storage = {"timeout_seconds": 0.2, "retries": 0}
    assert "timeout_seconds" in failure(load, "csv", f"{url}/a.csv", storage=storage)


def test_credentials_stay_with_their_origin(serve):
    elsewhere, seen_elsewhere = serve(reply())
    moves = (reply(b"", 302, Location=place) for place in ("/b.csv", f"{elsewhere}/c.csv"))
    url, seen = serve(*moves)
    url = url.replace("//", "//ana:open-sesame@")
    assert load("csv", f"{url}/a.csv", storage={"headers": {"X-Key": "k"}}).records == RECORDS
    assert [("X-Key" in h, "Authorization" in h) for h in seen + seen_elsewhere] == [
        (True, True),
        (True, True),
        (False, False),
    ]


def test_certificates_are_verified(serve):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path("ca.pem")
    url, _ = serve(reply(), tls=tls)
    assert "`storage.verify`" in failure(load, "csv", f"{url}/a.csv")
    assert load("csv", f"{url}/a.csv", storage={"verify": "ca.pem"}).records == RECORDS


def test_incremental_goes_by_content_and_stores_no_secret(serve):
    url, _ = serve(reply(), reply(), reply(b"x\n3\n"))
    reader = {"read": "csv", "path": f"{url}/a.csv?token=open-sesame", "incremental": True}
    assert [move(reader, {"write": "json", "path": "-"}).written for _ in range(3)] == [2, 0, 1]
    stored = [path for path in Path(os.environ["LEVADA_HOME"]).rglob("*") if path.is_file()]
    assert stored
    assert not any(b"open-sesame" in path.read_bytes() for path in stored)
