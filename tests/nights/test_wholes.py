"""A delta is not the whole."""

import pytest

from tests.nights.places import records, refusal, run

FIRST = records((1, 1, "monday"), (2, 2, "monday"), (3, 3, "monday"))
THEN = FIRST + records((4, 4, "monday"))


def test_replace_by_gets_the_whole_of_a_day(source, target):
    for held, written in ((FIRST, 3), (THEN, 4), (THEN, 0)):
        source.hold(held)
        writer = target.writer("replace") | {"replace_by": ["v"]}
        assert run(source.reader(), writer).written == written
    assert len(target.values()) == 4


@pytest.mark.parametrize(
    ("transform", "is_full", "expected"),
    [
        ({"query": "SELECT 1 AS id, sum(u)::bigint AS v FROM a", "from": "a"}, None, [10]),
        ({"query": "SELECT id, b.v FROM a JOIN b USING (id)"}, False, ["other"]),
        ({"transform": "union"}, True, ["monday"] * 3 + ["other"]),
    ],
    ids=["sum", "join", "union"],
)
def test_what_needs_all_rows_is_upserted_whole_and_never_appended(
    place, source, target, transform, is_full, expected
):
    (other := place("sqlite")).hold(records((4, 1, "other")))
    second = other.reader(name="b") | ({"incremental": False} if is_full else {})
    steps = [source.reader(name="a"), *[second] * (is_full is not None)]
    steps.append({"transform": "sql", "from": ["a", "b"]} | transform)
    for held in (FIRST, THEN):
        source.hold(held)
        run(*steps, target.writer("upsert"))
    assert target.values() == expected
    assert "each run would append" in refusal(*steps, target.writer() | {"table": "appended"})


def test_dedupe_knows_the_records_of_earlier_nights(source, target):
    for held in (FIRST, THEN + records((5, 5, "tuesday"))):
        source.hold(held)
        run(source.reader(), {"transform": "dedupe", "keys": ["v"]}, target.writer())
    assert target.values() == ["monday", "tuesday"]


def test_two_records_of_one_id_both_count_if_a_second_read_has_both(serve, target):
    pages = [[{"id": 1, "u": 1, "v": "a", "day": 1}], [{"id": 1, "u": 2, "v": "b", "day": 1}]]
    server = serve(lambda asked: {"data": pages[more := len(asked.query)], "next": [7, None][more]})
    paginate = {"type": "cursor", "cursor_path": "next", "cursor_param": "after"}
    reader = {"read": "rest", "url": server.url, "records": "data", "paginate": paginate}
    writer = target.writer("replace") | {"replace_by": ["day"]}
    assert run(reader | {"incremental": {"field": "u"}}, writer).read == 2
    assert target.values() == ["a", "b"]
