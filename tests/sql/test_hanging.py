"""Servers that stop answering, behind a relay on loopback."""

import select
import socket
import threading
from contextlib import contextmanager

import pytest

from tests.sql.helper import failure, run


@contextmanager
def relay(port, trigger):
    """Passes traffic on until a client sends `trigger`, and from then on swallows it."""
    stopping = threading.Event()

    def serve(listener):
        peers, silent = {}, False
        while not stopping.is_set():
            for ready in select.select([listener, *peers], [], [], 0.05)[0]:
                if ready is listener:
                    near, far = listener.accept()[0], socket.create_connection(("127.0.0.1", port))
                    peers |= {near: far, far: near}
                elif ready in peers and not (data := ready.recv(65536)):
                    for end in (peers[ready], ready):
                        del peers[end]
                        end.close()
                elif ready in peers and not (silent := silent or trigger in data):
                    peers[ready].sendall(data)
        for end in peers:
            end.close()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=serve, args=(listener,))
        thread.start()
        try:
            yield listener.getsockname()[1]
        finally:
            stopping.set()
            thread.join()


@pytest.mark.parametrize("engine", ["postgres", "mysql"])
@pytest.mark.parametrize("moment", ["login", "read", "write"])
def test_a_silent_server_is_given_up_on(new_database, monkeypatch, engine, moment):
    monkeypatch.setattr(f"levada_sql.engines.{engine}.connection.GRACE_SECONDS", 0.1)
    monkeypatch.setattr("levada_sql.engines.postgres.receiving.GRACE_SECONDS", 0.1)
    db = new_database(engine)
    db.sql("CREATE TABLE t (n integer)", "INSERT INTO t VALUES (1)")
    trigger = {"login": b"", "read": b"12345", "write": b"DELETE FROM"}[moment]
    with relay(db.server.port, trigger) as port:
        clear = "?ssl-mode=DISABLED" * (engine == "mysql")  # So that the relay sees the trigger.
        url = db.url.replace(f":{db.server.port}/", f":{port}/") + clear
        options = {"url": url, "timeout_seconds": 1}
        if moment == "read":
            out = {"write": "json", "path": "out.jsonl"}
            assert failure(run(db.reader(where="n < 12345", **options), out))
        else:
            assert failure(db.load("n\n2\n", mode="replace", **options))
    assert db.rows() == [(1,)]
