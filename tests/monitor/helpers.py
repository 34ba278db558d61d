import json
import re
import subprocess
import sys
import threading
import time
from base64 import b64decode
from contextlib import contextmanager
from html.parser import HTMLParser
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, unquote_plus, urlsplit

LEVADA = str(Path(sys.executable).with_name("levada"))
TOKEN = "t0ken-of-the-shop"
PASSWORD = "!Bang99 #@/:%41"
ORDERS = "id,qty,note\n1,2,first\n2,many,<img src=x onerror=alert(1)>\n3,9,third\n4,1,fourth\n"
MAPPING = """\
name: orders
params: {min_qty: 2}
steps:
  - {name: orders, read: csv, path: orders.csv, types: {qty: integer}}
  - {name: large, transform: filter, where: "qty >= ${min_qty}"}
  - {name: export, write: csv, path: out.csv}
errors: {max_rejects: 5}
"""
COPY = "steps:\n  - {read: csv, path: orders.csv}\n  - {write: json, path: copy.jsonl}\n"


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def status(page):
    return page.locator("h1 .badge")


def field(page, name):
    return page.locator(f"[id='{name}']")


def fill(page, prefix, **values):
    for key, value in values.items():
        field(page, f"{prefix}.{key}").fill(value)


def open_more(page, owner):
    field(page, f"more-{owner}").locator("> summary").click()


def fits(page):
    """Whether nothing has to be scrolled sideways, but for a graph or a sample of records."""
    boxes = "[document.documentElement, ...document.querySelectorAll('.scroll:has(.stacked)')]"
    return page.evaluate(f"{boxes}.every((box) => box.scrollWidth <= box.clientWidth)")


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def lines_of(name):
    return [json.loads(line) for line in Path(name).read_text().splitlines()]


def eventually(condition):
    deadline = time.monotonic() + 60
    while not (found := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.05)
    return found


def holding(secret, *folders):
    files = (path for folder in folders for path in Path(folder).rglob("*") if path.is_file())
    return [path for path in files if secret.encode() in path.read_bytes()]


@contextmanager
def started(*arguments):
    """The installed `levada monitor`, and the address that it prints."""
    command = [LEVADA, "monitor", "--port", "0", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().rstrip("\n")
        finally:
            process.terminate()


def sign_in(client, address):
    """Gives an httpx client the cookie, and as its base the root under which that holds."""
    root = re.search(r'data-root="([^"]+)"', client.get(address).raise_for_status().text)[1]
    client.base_url = address.partition("/?")[0] + root


class Shop(ThreadingHTTPServer):
    """Needs TOKEN. While `gate` is clear, /slow goes on giving pages."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url, self.gate = f"http://127.0.0.1:{self.server_port}", threading.Event()
        self.heard = []

    def handle_error(self, *_):
        pass  # Tests kill their clients.


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.heard.append(str(self.headers))
        url = urlsplit(self.path)
        page, status = int(dict(parse_qsl(url.query)).get("cursor", 0)), 200
        if self.headers["Authorization"] != f"Bearer {TOKEN}":
            status, reply = 401, {"error": "who are you?"}
        elif url.path == "/slow":
            ended = self.server.gate.wait(0.05)
            reply = {"data": [{"id": page}], "next": None if ended else page + 1}
        elif url.path == "/v1/paged":
            rows = [{"id": n, "note": "x"} for n in range(page, min(page + 400, 1500))]
            reply = {"data": rows, "next_cursor": str(page + 400) if page < 1200 else None}
            reply["total"] = 1500
        else:
            name, cities = url.path.strip("/"), ["Faro", "Porto", "Faro"]
            rows = [{"id": n, name: f"<b>{n}</b>", "at": {"city": c}} for n, c in enumerate(cities)]
            reply = {"data": rows}
        self._send(status, reply)

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.path == "/oauth":
            login = b64decode(self.headers.get("Authorization", "").removeprefix("Basic "))
            is_known = unquote_plus(login.decode()) == f"ana:{PASSWORD}" and b"client_cred" in body
        else:
            is_known = json.loads(body) == {"email": "ana", "password": PASSWORD}
        reply = {"access_token" if self.path == "/oauth" else "token": TOKEN}
        self._send(*(200, reply) if is_known else (401, {"error": "who are you?"}))

    def _send(self, status, reply):
        body = json.dumps(reply).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def slow_job(shop):
    return f"""\
name: slow
steps:
  - read: rest
    url: {shop.url}/slow
    auth: {{type: bearer, token: "${{env:SHOP_TOKEN}}"}}
    records: data
    paginate: {{type: cursor, cursor_path: next, cursor_param: cursor}}
  - {{write: json, path: slow.jsonl}}
"""


class Form(HTMLParser):
    """The values that a browser would send for a page's inputs."""

    def __init__(self, html):
        super().__init__()
        self.values, self._select, self._textarea = {}, None, None
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        given = dict(attributes)
        if tag == "input" and (given.get("type") != "checkbox" or "checked" in given):
            self.values[given["name"]] = given.get("value", "")
        elif tag == "select":
            self._select = given["name"]
            self.values[self._select] = ""
        elif tag == "option" and "selected" in given:
            self.values[self._select] = given["value"]
        elif tag == "textarea":
            self._textarea = given["name"]
            self.values[self._textarea] = ""

    def handle_data(self, data):
        if self._textarea:
            self.values[self._textarea] = data.removeprefix("\n").replace("\n", "\r\n")

    def handle_endtag(self, tag):
        self._textarea = None


def press(client, page, action="", **typed):
    """Sends the job form. In a name, __ stands for a dot."""
    values, typed = Form(page.text).values, {k.replace("__", "."): v for k, v in typed.items()}
    assert typed.keys() <= values.keys()
    sent = {name: value for name, value in (values | typed).items() if value is not None}
    return client.post("/draft", data=sent | {"action": action})
