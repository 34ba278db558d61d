"""An API with accounts, each with its own records to give and its own store."""

import json
import threading
from base64 import b64decode
from collections import defaultdict
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Accounts(ThreadingHTTPServer):
    """The last letter of a credential or of X-Tenant names the account."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/items"
        self.records, self.stored = defaultdict(list), defaultdict(list)
        self.keys, self.lock = set(), threading.Lock()
        self.fail(0)

    def fail(self, nth, status=429):
        """The nth POST from now on. One that gets a 502 has been stored."""
        self.countdown, self.status = nth, status

    def ids(self, account=""):
        return "".join(sorted(str(record["id"]) for record in self.stored[account]))

    def reader(self, **options):
        return {"read": "rest", "url": self.url, "retries": 0} | options

    def writer(self, **options):
        return {"write": "rest", "url": self.url, "retries": 0} | options


class Handler(BaseHTTPRequestHandler):
    @property
    def account(self):
        kind, _, login = self.headers.get("Authorization", "").partition(" ")
        login = b64decode(login).decode().rstrip(":") if kind == "Basic" else login
        return (self.headers["X-Tenant"] or self.headers["X-Api-Key"] or login)[-1:]

    def do_GET(self):
        self.reply(200, self.server.records[self.account])

    def do_POST(self):
        api, key = self.server, self.headers["Key"] or object()
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        with api.lock:
            api.countdown -= 1
            status = 200 if api.countdown else api.status
            if status in (200, 502) and key not in api.keys:
                api.keys.add(key)
                api.stored[self.account] += body if isinstance(body, list) else [body]
        self.reply(status, {})

    do_PUT = do_POST

    def reply(self, status, data):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body := json.dumps(data).encode())))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextmanager
def accounts():
    with Accounts() as api:
        threading.Thread(target=api.serve_forever, args=[0.005], daemon=True).start()
        try:
            yield api
        finally:
            api.shutdown()


def bearer(token):
    return {"auth": {"type": "bearer", "token": token}}
