"""A small shop's API on loopback: a login, cursor paging and nested JSON."""

import json
import secrets
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import parse_qsl, urlsplit

ORDERS = 250
PAGE_SIZE = 50
_CUSTOMERS = (
    ("Café Miradouro", "Funchal", "9000-018"),
    ("Harbour Books", "Boston", "02110"),
    ("Blumen am Markt", "Dresden", "01067"),
)
_OPENING = datetime(2026, 3, 1, 8, tzinfo=UTC)


def order(number: int) -> dict[str, Any]:
    name, city, postcode = _CUSTOMERS[number % len(_CUSTOMERS)]
    quantity = number % 4 + 1
    return {
        "id": number,
        "placed_at": (_OPENING + timedelta(minutes=37 * number)).isoformat(),
        "total": quantity * 12.25,
        "customer": {"name": name, "address": {"city": city, "postcode": postcode}},
        "items": [{"sku": f"A{number % 7}", "qty": quantity}],
    }


class _Shop(ThreadingHTTPServer):
    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.password, self.token = secrets.token_hex(12), secrets.token_hex(12)


class _Handler(BaseHTTPRequestHandler):
    server: _Shop

    def do_POST(self) -> None:
        sent = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path == "/login" and sent == {"user": "demo", "password": self.server.password}:
            return self._answer(200, {"token": self.server.token})
        return self._answer(401, {"error": "wrong user or password"})

    def do_GET(self) -> None:
        if self.headers["Authorization"] != f"Bearer {self.server.token}":
            return self._answer(401, {"error": "log in first"})
        after = int(dict(parse_qsl(urlsplit(self.path).query)).get("cursor", 0))
        last = min(after + PAGE_SIZE, ORDERS)
        orders = [order(number) for number in range(after + 1, last + 1)]
        following = str(last) if last < ORDERS else None
        return self._answer(200, {"data": orders, "next": following, "total": ORDERS})

    def _answer(self, status: int, document: object) -> None:
        body = json.dumps(document).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        pass


@contextmanager
def serving() -> Iterator[dict[str, str]]:
    """Runs the API, and gives the parameters that the job needs to reach it."""
    with _Shop() as shop:
        threading.Thread(target=shop.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield {"api": f"http://127.0.0.1:{shop.server_port}", "password": shop.password}
        finally:
            shop.shutdown()
