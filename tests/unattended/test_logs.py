import json
import logging
from pathlib import Path

import pytest

import levada_engine
from levada.secrets import conceal
from tests.rest.server import Reply, in_turn

TOKEN = "s3cret-t0ken"


def shop(serve):
    first, second = {"data": [{"id": 1, "v": "PRIVATE"}], "next": "b"}, {"data": [{"id": 2}]}
    return serve(in_turn(Reply({"echo": "PRIVATE"}, 503), first, second))


def copy(levada, api, *flags, code=0):
    options = ["-r", "paginate={type: cursor, cursor_path: next}", "-r", f"query.api_key={TOKEN}"]
    return levada("copy", f"{api.url}/orders", "out.db", *options, *flags, code=code)


def test_v_shows_steps_pages_and_retries(serve, levada):
    said = copy(levada, shop(serve), "-v").stderr
    for part in ("began", "HTTP 503. Retrying in", "orders: Page 2: 2 records", "committed (2"):
        assert part in said
    assert "GET" not in said and "PRIVATE" not in said


def test_json_has_each_request_and_statement_and_nothing_else(serve, levada):
    done = copy(levada, shop(serve), "-vv", "--log-format", "json", "--json")
    lines = list(map(json.loads, done.stderr.splitlines()))
    assert {line["run"] for line in lines} == {done.report["run"]}
    requests = [line for line in lines if line.get("kind") == "request"]
    assert [(r["step"], r["status"]) for r in requests] == [("orders", s) for s in (503, 200, 200)]
    statements = [line for line in lines if line.get("kind") == "statement"]
    assert all(line["seconds"] >= 0 for line in requests + statements)
    assert {"CREATE", "LOAD", "COMMIT:"} <= {line["message"].split()[0] for line in statements}
    assert [line["step"] for line in lines if "committed (2" in line["message"]] == ["sql"]
    assert TOKEN not in done.stderr and "PRIVATE" not in done.stderr


@pytest.mark.parametrize(
    ("arguments", "code"), [(["-r", "types.id=integer"], 1), (["-r", "x=1"], 2), (["--x"], 2)]
)
def test_a_failure_is_json_too(levada, arguments, code):
    said = levada("copy", "bad.csv", "a.jsonl", *arguments, "--log-format=json", code=code).stderr
    assert "error" in [json.loads(line)["level"] for line in said.splitlines()]
    assert "PRIVATE" not in said


def test_a_record_s_value_in_a_url_or_statement_is_not_logged(serve, caplog):
    caplog.set_level(logging.DEBUG, "levada")
    Path("a.db").touch()
    query = r"""SELECT 'PRIV''ATE' AS name, 1 AS "o'clock", 'PRIV' a, 'C:\' b, 'PRIV' c"""
    source = {"read": "sql", "url": "sqlite:///a.db", "query": query}
    api = serve(Reply(status=201))
    levada_engine.run({"steps": [source, {"write": "rest", "url": api.url + "/people/{name}"}]})
    assert "/people/{name}: 201" in caplog.text and "SELECT ? AS name" in caplog.text
    assert "PRIV" not in caplog.text


def test_duckdb_s_reading_is_logged(caplog):
    levada_engine.write([{"name": "PRIVATE"}], "a.duckdb", table="t")
    caplog.set_level(logging.DEBUG, "levada")
    levada_engine.read("a.duckdb", table="t").read_all()
    assert 'SELECT "name" FROM "t"' in caplog.text


def test_a_library_s_logger_is_masked(caplog):
    levada_engine.run({"steps": [{"read": "csv", "path": "in.csv"}, {"write": "csv", "path": "o"}]})
    conceal(TOKEN)
    try:
        raise ValueError(TOKEN)
    except ValueError:
        logging.getLogger("library").exception("sent %s", {"key": TOKEN})
    assert "ValueError: ***" in caplog.text and TOKEN not in caplog.text
