"""A loopback API whose behaviour is one function."""

import json
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import parse_qsl, urlsplit


class Request(NamedTuple):
    method: str
    target: str
    headers: object
    body: bytes
    time: float

    @property
    def path(self):
        return urlsplit(self.target).path

    @property
    def query(self):
        return dict(parse_qsl(urlsplit(self.target).query, keep_blank_values=True))

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def form(self):
        return dict(parse_qsl(self.body.decode()))


class Reply(NamedTuple):
    body: object = b""
    status: int = 200
    headers: dict = {}


class Raw(NamedTuple):
    """Bytes for the socket."""

    chunks: object = ()
    closes: bool = True


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(OSError):
            super().handle()

    def do_GET(self):
        api = self.server
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = Request(self.command, self.path, self.headers, body, time.monotonic())
        with api.lock:
            api.requests.append(request)
            api.active += 1
            api.most_active = max(api.most_active, api.active)
        try:
            reply = api.answer(request)
        finally:
            with api.lock:
                api.active -= 1
        if isinstance(reply, Raw):
            self.close_connection = reply.closes
            for chunk in reply.chunks:
                self.wfile.write(chunk)
            return
        body, status, headers = reply if isinstance(reply, Reply) else Reply(reply)
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in ({"Content-Type": "application/json"} | headers).items():
            self.send_header(name, value)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_PUT = do_PATCH = do_DELETE = do_OPTIONS = do_CONNECT = do_GET

    def log_message(self, *_):
        pass


class Api(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self, answer, tls=None):
        super().__init__(("127.0.0.1", 0), Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"http{'s' if tls else ''}://127.0.0.1:{self.server_port}"
        self.answer = answer if callable(answer) else lambda _: answer
        self.requests, self.lock, self.active, self.most_active = [], threading.Lock(), 0, 0
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()

    def at(self, path):
        return [request for request in self.requests if request.path == path]


def rows(*ids):
    return [{"id": each} for each in ids]


def in_turn(*replies):
    """Gives these replies in order, and then the last one for ever."""
    left = list(replies)
    return lambda _: left.pop(0) if left[1:] else left[0]


def numbered(*pages, past=()):
    def answer(request):
        index = int(request.query["page"]) - 1
        return (
            pages[index] if index < len(pages) else past if isinstance(past, Reply) else list(past)
        )

    return answer
