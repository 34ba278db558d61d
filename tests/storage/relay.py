"""Stands between Levada and a test's server, to record requests and to spoil chosen ones."""

import threading
from contextlib import closing, suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote


class Exchange(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def serve(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.close_connection = True
        if self.concerns(".levada-probe-") and not self.server.shows_probes:
            self.forward()
            return
        self.server.seen.append(self)
        with suppress(ConnectionError):
            self.server.rule(self)

    do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = serve

    @property
    def writes(self):
        return self.command in ("PUT", "POST")

    @property
    def downloads(self):
        return "Range" in self.headers or "x-ms-range" in self.headers

    @property
    def conditional(self):
        headers = "If-Match" in self.headers or "If-None-Match" in self.headers
        return headers or "ifGenerationMatch" in self.path

    def concerns(self, name):
        return name in unquote(self.path) or name.encode() in self.body[:1000]

    def ask(self):
        """The server's status, headers and body."""
        headers = {name: value for name, value in self.headers.items() if name != "Expect"}
        with closing(HTTPConnection("127.0.0.1", self.server.upstream)) as connection:
            connection.request(self.command, self.path, self.body, headers)
            reply = connection.getresponse()
            return reply.status, dict(reply.getheaders()), reply.read()

    def answer(self, status, headers=None, body=b""):
        headers = {name.lower(): value for name, value in (headers or {}).items()}
        headers.pop("transfer-encoding", None)
        self.send_response_only(status)
        for name, value in {"content-length": len(body), **headers, "connection": "close"}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def forward(self):
        self.answer(*self.ask())


class Relay(ThreadingHTTPServer):
    request_queue_size = 64
    shows_probes = False  # Most rules are meant for the requests about a job's own objects.

    def __init__(self, upstream):
        super().__init__(("127.0.0.1", 0), Exchange)
        self.upstream, self.seen, self.rule = upstream, [], Exchange.forward
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def spoil(self, chosen, action, times=1):
        """`action` deals with the next requests that are `chosen`. Doing nothing hangs up."""
        left, otherwise = iter(range(times)), self.rule

        def rule(request):
            hit = chosen(request) and next(left, None) is not None
            (action if hit else otherwise)(request)

        self.rule = rule

    @property
    def writes(self):
        return [request for request in self.seen if request.writes]
