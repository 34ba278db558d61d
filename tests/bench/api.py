"""The benchmark's API, in a process of its own: pre-rendered pages, and a sink that counts."""

import json
import sys
import threading
import time
from contextlib import suppress
from functools import lru_cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

PAGES = 200


def rendered(lines, size, count, cursors=True):
    pages = []
    for number in range(count):
        following = b'"c%d"' % (number + 1) if number + 1 < count else b"null"
        records = b",".join(lines[number * size : (number + 1) * size])
        pages.append(b'{"data":[%s]%s}' % (records, b',"next":' + following if cursors else b""))
    return pages


@lru_cache(1)
def pages_of(name, size):
    lines = Path(name).read_bytes().splitlines()
    return rendered(lines, size, len(lines) // size)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(ConnectionError):  # A client drops the pages that it asked for ahead.
            super().handle()

    def do_GET(self):
        url, server = urlsplit(self.path), self.server
        query = dict(parse_qsl(url.query))
        if url.path == "/cursor":
            self.reply(server.by_cursor[int(query.get("cursor", "c0")[1:])])
        elif url.path.endswith("/cursor"):
            _, name, size, _ = url.path.split("/")
            self.reply(pages_of(name, int(size))[int(query.get("cursor", "c0")[1:])])
        elif url.path == "/count":
            count = sum(len(json.loads(body)) for body in server.received)
            server.received.clear()
            self.reply(b"%d" % count)
        elif url.path == "/numbered":
            time.sleep(0.05)
            number = int(query.get("page", 1))
            self.reply(server.by_number[number - 1] if number <= PAGES else b'{"data":[]}')
        else:  # Decoded only now, so that the sink takes no time from the client.
            records = [record for body in server.received for record in json.loads(body)]
            server.received.clear()
            sums = [sum(int(record[name]) for record in records) for name in ("id", "qty")]
            notes = sum(bool(record.get("note")) for record in records)
            self.reply(json.dumps([len(records), *sums, notes]).encode())

    def do_POST(self):
        self.server.received.append(self.rfile.read(int(self.headers["Content-Length"])))
        time.sleep(0 if self.path == "/quick" else 0.02)
        self.reply(b"{}")

    def reply(self, body):
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def main():
    lines = Path(sys.argv[1]).read_bytes().splitlines()
    size = len(lines) // PAGES
    ThreadingHTTPServer.request_queue_size = 64
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.by_cursor, server.received = rendered(lines, size, PAGES), []
    server.by_number = rendered(lines, size // 10, PAGES, cursors=False)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    print(f"http://127.0.0.1:{server.server_port}", flush=True)
    sys.stdin.read()  # Ends with the benchmark.


if __name__ == "__main__":
    main()
