"""An API on loopback. Its sources and targets are functions, by their path."""

import json
import threading
from contextlib import contextmanager
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit


class Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def do_GET(self):
        url = urlsplit(self.path)
        body = self.rfile.read(int(self.headers["Content-Length"] or 0))
        with self.server.lock:
            status, reply = self.server.routes[url.path](
                dict(parse_qsl(url.query)), body and json.loads(body), self.headers
            )
        self.send_response(status)
        self.send_header("Content-Length", str(len(reply := json.dumps(reply).encode())))
        self.end_headers()
        self.wfile.write(reply)

    do_POST = do_PUT = do_DELETE = do_GET

    def date_time_string(self, timestamp=None):
        return formatdate(self.server.clock(), usegmt=True)

    def log_message(self, *_):
        pass


@contextmanager
def serving():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.routes, server.clock, server.lock = {}, None, threading.Lock()
        server.handle_error = lambda *_: None  # Its clients are killed in mid-sentence.
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
