import json
import sqlite3
import threading
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit


def lines(path="out.jsonl"):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def rows(statement, path="out.db"):
    with closing(sqlite3.connect(path)) as db, db:
        return db.execute(statement).fetchall()


def mapping(read, *more, write=None, **settings):
    target = write or {"write": "json", "path": "out.jsonl"}
    return {"steps": [read, *more, target], **settings}


def into_sqlite(**options):
    return {"write": "sql", "url": "sqlite:///out.db", "table": "t"} | options


@contextmanager
def api(answer):
    """`answer(query)` gives a body or a status. Yields the URL and the requests so far."""
    seen = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            query = dict(parse_qsl(urlsplit(self.path).query))
            seen.append(query | {"path": urlsplit(self.path).path, "headers": self.headers})
            reply = answer(query)
            body = json.dumps(reply).encode()
            self.send_response(reply if isinstance(reply, int) else 200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", seen
        finally:
            server.shutdown()


def paged(url, **options):
    paginate = {"type": "cursor", "cursor_path": "next", "cursor_param": "page"}
    return {"read": "rest", "url": url, "records": "data", "paginate": paginate} | options


def page(query, last=9):
    number = int(query.get("page", 1))
    return {"data": [{"id": number}], "next": number + 1 if number < last else None}
