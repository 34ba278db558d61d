"""Transforms in whole mappings."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.transform.jobs import SPELLINGS, Run, source, step

EXAMPLES = Path(__file__).parents[2] / "docs/examples/transforms"


def job(*steps):
    Path("job.json").write_text(json.dumps({"steps": steps}))
    return "job.json"


def test_the_examples(levada):
    shutil.copytree(EXAMPLES, ".", dirs_exist_ok=True)
    levada("run", "order-lines.yaml", anew=True)
    assert Path("lines.csv").read_text() == (
        "order_id,customer,sku,qty,price,total,country\n"
        "1,007,A,2,1.50,3.00,PT\n1,007,B,1,10.00,10.00,PT\n3,012,B,3,10.00,30.00,IE\n"
    )
    reject = json.loads(Path("rejects.jsonl").read_text())
    assert reject["reason"] == "breaks the rule qty > 0"
    assert reject["position"].endswith("orders.jsonl, line 3")
    levada("run", "totals.yaml")
    assert Path("totals.csv").read_text() == "country,total\nIE,30.00\nPT,13.00\n"


def test_branches_of_one_source_meet_again():
    run = Run(
        SPELLINGS,
        step("filter", name="late", from_="a", where="id > 1"),
        step("filter", name="early", from_="a", where="id = 1"),
        step("union", from_=["late", "early"]),
        step("sql", name="ranks", from_="a", query="select id, -id as rank from a"),
        step("lookup", from_="union", with_="ranks", keys=["id"]),
        step("select", fields=["price", "rank"]),
    )
    assert (run.text, run.report.read) == ("price,rank\n2.125,-2\n3,-3\n1.50,-1\n", 3)


@pytest.mark.parametrize(
    ("fields", "where", "message"),
    [
        (None, "qty >", "syntax error"),
        (["qty", "day"], "qti > 1", 'Did you mean "qty"'),
        ([{"name": "qty", "type": "text"}], "qty > 1", "Cannot compare"),
        (["qty", "day"], "qty > 1 and year(day) = 2026", None),
    ],
)
def test_check_needs_no_data(levada, fields, where, message):
    reader = {"read": "csv", "path": "absent.csv", "fields": fields}
    file = job(reader, step("filter", where=where), {"write": "csv", "path": "out.csv"})
    done = levada("check", file, code=2 if message else 0)
    assert not message or message in done.stderr


def test_duckdb_is_imported_only_for_sql():
    file = job(
        source("b", "id,x\n1,y\n"),
        source("a", SPELLINGS),
        step("cast", types={"id": "integer"}),
        step("lookup", with_="b", keys=["id"]),
        {"write": "csv", "path": "out.csv"},
    )
    code = f"import sys, levada_engine; levada_engine.run({file!r}); print('duckdb' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


@pytest.mark.parametrize("table", ["valid.rejects", '"valid.rejects"', "rejects"])
def test_sql_reads_a_part_of_a_step(table):
    run = Run(
        SPELLINGS,
        step("validate", name="valid", rules=["id > 2"]),
        step(
            "sql",
            from_=["valid", "valid.rejects"],
            query=f"select reason, count(*) n from {table} group by all",
        ),
        max_rejects=0,
    )
    assert run.text == "reason,n\nbreaks the rule id > 2,2\n"
