"""A rerun of a load without a spool, whose commit went through unanswered."""

import random

import pyarrow.parquet as pq
import pytest

from levada.errors import InDoubt, JobError
from levada_engine.running.flow import Flow
from levada_engine.running.targets import Target
from tests.sql.helper import LENIENT, ok, run, source
from tests.sql.test_overlap import NOTE, ROWS, orders, seen  # noqa: F401


def past_the_commit(monkeypatch, *steps):
    committing = Target.commit

    def unanswered(target):
        committing(target)
        raise InDoubt("no reply.")

    with monkeypatch.context() as patch:
        patch.setattr(Target, "commit", unanswered)
        assert run(*steps, job=LENIENT).status == "failed"


@pytest.mark.parametrize("is_filled", [False, True])
def test_a_run_that_ends_just_past_its_commit_doubles_nothing(lite, monkeypatch, is_filled):
    writer = lite.writer(mode="append")
    lite.sql(f'CREATE TABLE t (id INTEGER CHECK (id != 7), "{NOTE}" TEXT, price REAL)')
    if is_filled:
        ok(run(orders(name="earlier.csv"), writer, job=LENIENT))
    past_the_commit(monkeypatch, orders(), writer)
    with open("in.csv", "a") as file:
        file.write(f"{ROWS},new,1.5\n")
    report = ok(run({"read": "csv", "path": "in.csv"}, writer, job=LENIENT))
    assert (report.written, report.rejected) == (ROWS, 1)
    assert len(lite.rows()) == (ROWS - 1) * (1 + is_filled) + 1


@pytest.mark.parametrize("is_mended", [False, True])
def test_a_bad_cell_under_a_declared_type_makes_no_other_record_new(lite, monkeypatch, is_mended):
    def file(has_bad_cells):
        rows = '1,"2,50",13/02/2026,TRUE, 4\n' + "2,x,x,x,x\n" * has_bad_cells
        types = {"price": "decimal", "day": "date", "paid": "boolean", "count": "integer"}
        return source(f"id,price,day,paid,count\n{rows}") | {"types": types}

    monkeypatch.setattr(Flow, "may_be_direct", lambda *_: False)
    past_the_commit(monkeypatch, file(is_mended), lite.writer(mode="append"))
    ok(run(file(not is_mended), lite.writer(mode="append"), job=LENIENT))
    assert lite.rows(columns="id") == [(1,)]


@pytest.mark.parametrize("target", ["postgres", "data set"])
def test_a_target_that_is_as_it_was_left_tells_what_arrived(
    new_database,
    monkeypatch,
    seen,  # noqa: F811
    target,
):
    def line(row, price="2.5", name="Zoë"):
        day, some = f"2026-01-{row % 28 + 1:02}", "x" * (row % 2)
        return f"{row % 100},{name},{price},{row % 2 == 0},{day},{day} 10:00:00.5Z,,{some}"

    def save(lines):
        return source("\n".join(["id,Name,price,paid,day,at,none,some", *lines, ""]))

    db = target != "data set" and new_database(target)
    writer = db.writer() if db else {"write": "parquet", "path": "out/"}
    lines, writer = [line(row % 110) for row in range(ROWS)], writer | {"mode": "append"}
    past_the_commit(monkeypatch, save(lines), writer)
    assert not seen["spools"]
    # A download that broke off.
    assert run(save([*lines[:20], line(0, "n/a")]), writer).status == "failed"
    # Gone, changed, once more, and what gives two columns other types.
    lines[:4] = [line(1, name="Zoe"), line(2, "2.50"), line(3, "2.6"), line(9), line(5, "n/a")]
    random.Random(0).shuffle(lines)
    report = ok(run(save(lines), writer, job=LENIENT))
    assert report.rejected == 1
    assert (len(db.rows()) if db else len(pq.read_table("out"))) == ROWS + 3


@pytest.mark.parametrize("edited", ["by the job", "by the table", "by someone else"])
def test_a_row_that_the_target_has_changed_is_not_sent_again(pg, monkeypatch, edited):
    edit, writer = "UPDATE t SET price = 9 WHERE id = 3", pg.writer(mode="append")
    if edited == "by the table":
        pg.sql(f'CREATE TABLE t (id int, "{NOTE}" char(40), price numeric)')
    writer |= {"after_sql": f"{edit} AND price < 9"} if edited == "by the job" else {}
    past_the_commit(monkeypatch, orders(), writer)
    if edited == "by someone else":
        pg.sql("UPDATE t SET id = 7 - id WHERE id IN (3, 4)")  # It keeps every count and sum.
        with pytest.raises(JobError, match="cannot be told which records are new"):
            run(orders("3.5"), writer, job=LENIENT)
    else:
        ok(run(orders("3.5"), writer, job=LENIENT))
    assert len(pg.rows()) == ROWS + (edited != "by someone else")


@pytest.mark.parametrize(
    "step",
    [
        {"transform": "explode", "field": "n"},
        {"transform": "sql", "query": "SELECT unnest([1, 2, 3]) AS n FROM json"},
    ],
)
def test_a_rerun_past_the_commit_knows_rejects_without_a_position(lite, monkeypatch, step):
    lite.sql("CREATE TABLE t (n INTEGER CHECK (n != 2))")
    steps = [source([{"n": [1, 2, 3]}]), step, lite.writer(mode="append")]
    past_the_commit(monkeypatch, *steps)
    report = ok(run(*steps, job=LENIENT))
    assert (report.written, report.rejected, lite.rows()) == (2, 1, [(1,), (3,)])
