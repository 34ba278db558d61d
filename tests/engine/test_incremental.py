import json
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import levada_engine
from levada.errors import JobError
from levada.secrets import conceal
from levada_engine import run
from tests.engine.support import api, into_sqlite, lines, mapping, page, paged, rows


def job(mode="append", **incremental):
    read = {"read": "json", "path": "in.jsonl", "incremental": {"field": "at"} | incremental}
    return mapping(read, write=into_sqlite(mode=mode))


@pytest.mark.parametrize(
    "cursors",
    [
        (9, 10, 11),
        (0.5, 1, 1.25),
        ("9", "10", "11"),
        ("2026-01-31", "2026-02-01", "2026-02-02"),
        (
            "2026-03-01T09:00:00+02:00",
            "2026-03-01T08:00:00.123456Z",
            "2026-03-01T08:00:00.123457001Z",
        ),
        ("01HA", "01HB", "01HC"),
    ],
)
def test_ties_are_delivered_once_and_older_records_not_again(save, cursors):
    old, tie, new = cursors
    records = [{"id": "a", "at": old}, {"id": "b", "at": tie}]
    save("in.jsonl", records)
    assert run(job()).written == 2
    assert run(job()).written == 0
    rows("ALTER TABLE t DROP COLUMN at")
    records += [{"id": "b", "at": tie}, {"id": "c", "at": tie, "extra": 1}, {"id": "d", "at": new}]
    save("in.jsonl", records)
    report = run(job())
    assert (report.read, report.written, report.filtered) == (5, 3, 2)
    assert rows("SELECT group_concat(id, '') FROM t") == [("abbcd",)]


@settings(max_examples=10, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.lists(st.integers(-3, 2), max_size=4), min_size=2, max_size=4))
def test_records_that_arrive_within_the_lookback_are_delivered_once(save, arrivals):
    Path("out.db").unlink(missing_ok=True)
    records = [{"id": 0, "at": 100}]
    for offsets in arrivals:
        newest = max(record["at"] for record in records)
        records += [
            {"id": len(records) + n, "at": newest + offset} for n, offset in enumerate(offsets)
        ]
        save("in.jsonl", records)
        run(job(lookback="3"))
    assert rows("SELECT id FROM t ORDER BY id") == [(record["id"],) for record in records]


def test_the_api_is_asked_from_the_cursor_as_it_spelt_it_minus_the_lookback():
    with api(lambda query: [{"at": "2026-03-01 01:00:00.500+05:30"}]) as (url, seen):
        incremental = {"field": "at", "param": "since", "lookback": "2h", "start": "2026-01-01"}
        read = {"read": "rest", "url": url, "incremental": incremental}
        written = [run(mapping(read, write=into_sqlite(mode="append"))).written for _ in range(2)]
    assert written == [1, 0]
    assert [request["since"] for request in seen] == ["2026-01-01", "2026-02-28 23:00:00.500+05:30"]


def test_state_stays_put_after_a_failure_or_a_short_read(save):
    save("in.jsonl", [{"at": 1}])
    run(job())
    save("in.jsonl", [{"at": 2}, {"at": None}])
    assert 'in.jsonl, line 2: the cursor "at" is null' in run(job(), check=False).error
    assert run(job() | {"errors": {"max_rejects": 1}}).written == 1
    with api(page) as (url, seen):
        read = paged(url, incremental={"field": "id", "param": "since"})
        read["paginate"]["max_pages"] = 2
        for _ in range(2):
            report = run(mapping(read, write=into_sqlite(table="u", mode="upsert", keys=["id"])))
    assert report.steps[0].cut_short
    assert not any("since" in request for request in seen)


def test_another_jobs_secret_does_not_move_the_state(save):
    save("in.jsonl", [{"at": 1}])
    run(job())
    conceal("out.db")
    conceal("in.jsonl")
    assert run(job()).written == 0


def test_an_emptied_table_or_another_target_starts_over(save):
    save("in.jsonl", [{"at": 1}])
    run(job())
    trial = job()
    trial["steps"][1]["table"] = "trial"
    assert run(trial).written == 1
    rows("DELETE FROM t")
    assert run(job()).written == 1


def test_what_would_lose_or_double_history_is_refused(save):
    save("in.jsonl", [{"at": 1}])
    for target in (into_sqlite(mode="replace"), {"write": "csv", "path": "out.csv"}):
        with pytest.raises(JobError, match="incremental"):
            run(mapping(job()["steps"][0], write=target))
    run(job())
    assert run(job(), full_refresh=True, check=False).status == "failed"
    assert rows("SELECT count(*) FROM t") == [(1,)]


def test_a_cursor_with_no_clear_order_is_refused(save):
    save("in.jsonl", [{"at": "Mon, 02 Feb 2026"}])
    assert "order" in run(job(), check=False).error


def test_new_and_changed_files_are_loaded_once_into_dated_files(save):
    read = {"read": "csv", "path": "in/*.csv", "incremental": True}
    files = mapping(read, write={"write": "json", "path": "(%now|date%).jsonl"})
    save("in/b.csv", "n\n1\n")
    run(files, now="2026-01-01")
    assert run(files, now="2026-01-02").written == 0
    save("in/a.csv", "n\n2\n")
    run(files, now="2026-01-03")
    save("in/b.csv", "n\n33\n")
    run(files, now="2026-01-04")
    assert [lines(path) for path in sorted(Path().glob("*.jsonl"))] == [
        [{"n": n}] for n in (1, 2, 33)
    ]


def test_a_second_run_on_the_same_state_is_refused_at_once():
    second = []

    def answer(query):
        second.append(None) if second else second.append(run(same, check=False))
        return [{"at": 1}]

    with api(answer) as (url, _):
        read = {"read": "rest", "url": url, "incremental": {"field": "at"}}
        same = mapping(read, write=into_sqlite(mode="append"))
        assert run(same).written == 1
    assert (second[0].exit_code, "another run" in second[0].error) == (1, True)


def test_state_can_be_shown_set_and_reset(levada, save):
    save("in.jsonl", [{"at": number} for number in (1, 2, 3)])
    file = save("job.yaml", levada_engine.to_yaml(job()))
    run(file)
    assert json.loads(levada("state", "show", file).stdout)["cursor"] == "3"
    levada("state", "set", file, "2")
    assert run(file).written == 2
    levada("state", "reset", file)
    assert run(file).written == 3


@pytest.mark.parametrize(
    ("first", "then"),
    [({"field": "id"}, {"field": "seq"}), ({"field": "id"}, True), (True, {"field": "id"})],
)
def test_a_state_does_not_pass_for_that_of_another_cursor(save, first, then):
    def load(incremental):
        source = {"read": "csv", "path": "in.csv", "incremental": incremental}
        return run(mapping(source, write=into_sqlite(mode="append")), check=False)

    save("in.csv", "id,seq\n100,1\n")
    assert load(first).written == 1
    save("in.csv", "id,seq\n100,1\n101,2\n")
    assert "`levada state adopt FILE`" in load(then).error
    assert rows("SELECT id FROM t") == [(100,)]
