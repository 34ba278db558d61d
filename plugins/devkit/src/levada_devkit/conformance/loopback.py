"""An HTTP server on this machine, whose replies a function makes."""

import ssl
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

import httpx

MAX_REQUESTS = 300  # Ends a client that would go on for ever.
Answer = Callable[[httpx.Request], httpx.Response]


class Server(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self, answer: Answer, tls: ssl.SSLContext | None) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.requests: list[httpx.Request] = []
        self._answer, self._lock = answer, threading.Lock()

    def answer(self, request: httpx.Request) -> httpx.Response:
        with self._lock:
            self.requests.append(request)
            if len(self.requests) > MAX_REQUESTS:
                return httpx.Response(409, text=f"more than {MAX_REQUESTS} requests came")
            try:
                return self._answer(request)
            except Exception as error:
                return httpx.Response(409, text=f"the suite's server raised {error!r}")


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Server

    def handle(self) -> None:
        with suppress(OSError):
            super().handle()

    def _serve(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        headers = [(name.encode(), text.encode("latin-1")) for name, text in self.headers.items()]
        url = self.server.url + self.path
        reply = self.server.answer(httpx.Request(self.command, url, headers=headers, content=body))
        self.send_response(reply.status_code)
        reply.headers["Content-Length"] = str(len(reply.content))
        for name, text in reply.headers.multi_items():
            self.send_header(name, text)
        self.end_headers()
        self.wfile.write(reply.content)

    do_GET = do_POST = do_PUT = do_PATCH = _serve

    def log_message(self, *_: Any) -> None:
        pass


@contextmanager
def serving(answer: Answer, tls: ssl.SSLContext | None = None) -> Iterator[Server]:
    """The server has its `url`, and the `requests` so far. `answer` gets one at a time."""
    with Server(answer, tls) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
