"""Job files, and an API whose replies a test can hold back or spoil."""

import json
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

import levada_engine
from levada_engine import Journal


def put(name, text):
    path = Path(name).absolute()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text if isinstance(text, str) else json.dumps(text, indent=1))
    return path


def mapping(name, source, target, **more):
    """A path stands for a CSV step."""
    steps = [
        {verb: "csv", "path": step} if isinstance(step, str) else step
        for verb, step in (("read", source), ("write", target))
    ]
    steps = [step | {"name": name} for step, name in zip(steps, ("in", "out"), strict=True)]
    return put(name, {"steps": steps, **more})


def workflow(*tasks, file="flow.yaml", **more):
    return put(file, {**more, "workflow": list(tasks)})


def run(file="flow.yaml", params=None, **request):
    return levada_engine.run(file, params, check=False, **request)


def statuses(report):
    return [(task["name"], task["status"]) for task in report.details["tasks"]]


def outcomes(report):
    return {step.name: step.outcome for step in report.steps if step.outcome}


def recorded(run="last"):
    with Journal() as journal:
        return journal.run(run)


def stored_in(folder):
    return b"".join(path.read_bytes() for path in Path(folder).rglob("*") if path.is_file())


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return found


class Api(ThreadingHTTPServer):
    """A GET echoes its query as one record. `before` may wait, or return a status or records."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.got, self.posted, self.headers = [], [], []
        self.released = threading.Event()
        self.before = lambda data: None

    def reader(self, **query):
        return {"read": "rest", "url": self.url, "query": query, "retries": 0}

    def writer(self, **options):
        return {"write": "rest", "url": self.url, "retries": 0, **options}

    def hold(self):
        self.released.wait(60)


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.answer(dict(parse_qsl(urlsplit(self.path).query)), self.server.got)

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.answer(json.loads(body), self.server.posted)

    def answer(self, data, log):
        log.append(data)
        self.server.headers.append(self.headers)
        chosen = self.server.before(data)
        body = json.dumps(chosen if isinstance(chosen, list) else [data]).encode()
        with suppress(OSError):
            self.send_response(chosen if isinstance(chosen, int) else 200)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextmanager
def serving():
    with Api() as api:
        threading.Thread(target=api.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield api
        finally:
            api.released.set()
            api.shutdown()
