import json
import os
import signal
import sqlite3
import subprocess
import time
from contextlib import closing
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import levada_engine
from levada.errors import JobError
from tests.bench.measure import LEVADA
from tests.singer.helper import calls, entry, play, record, schema, state

JSON = {"write": "json", "path": "{table}.jsonl", "overwrite": True}
BOTH = [entry("a"), entry("b")]


def sql(mode="append", file="out.db"):
    return {"write": "sql", "url": f"sqlite:///{file}", "mode": mode}


def run(options, *targets, errors=None, request=None, **more):
    steps = [{"name": "tap", "read": "singer"} | options | more]
    steps += [target | {"from": "tap"} for target in targets or [sql()]]
    job = {"name": "job", "steps": steps, "errors": errors or {}}
    return levada_engine.run(job, check=False, **request or {})


def night(options, *targets, **more):
    report = run(options, *targets, incremental=True, **more)
    assert report.status == "succeeded", report.error
    return report


def query(statement, file="out.db"):
    with closing(sqlite3.connect(file)) as database, database:
        return [row if row[1:] else row[0] for row in database.execute(statement)]


def lines(table):
    text = Path(f"{table}.jsonl").read_text("utf-8")
    return [json.loads(line, parse_float=Decimal) for line in text.splitlines()]


def selected(call):
    streams = call["catalog"]["streams"]
    return [each["stream"] for each in streams if each["metadata"][0]["metadata"]["selected"]]


def is_gone(call):
    stat = Path(f"/proc/{call['pid']}/stat")
    has_ended = not stat.exists() or ") Z " in stat.read_text()
    return has_ended and not os.path.exists(os.path.dirname(call["path"]))


def test_interleaved_streams_become_tables_in_one_run_of_the_tap():
    output = [schema("a"), schema("b", ["x", "id"]), schema("c"), schema("empty", id={})]
    for number in range(3000):
        output += [record("a", id=number), record("b", id=1, x=number), record("c", id=number)]
    catalog = [entry("a", id={}), entry("b", ["x", "id"]), entry("c"), entry("empty")]
    report = run(play(output, catalog), sql("upsert"), streams=["b", "a", "empty"])
    assert (report.error, report.written) == (None, 6000)
    assert query("SELECT name FROM pragma_table_info('b') WHERE pk ORDER BY pk") == ["x", "id"]
    assert query("SELECT id FROM a") == query("SELECT x FROM b") == list(range(3000))
    assert query("SELECT count(*) FROM empty") == [0]
    (call,) = calls()
    assert selected(call) == ["a", "b", "empty"] and call["modes"] == [0o600, 0o700]
    field = call["catalog"]["streams"][0]["metadata"][1]
    assert field == {"breadcrumb": ["properties", "id"], "metadata": {"selected": True}}
    assert is_gone(call)


def test_declared_types_and_exact_numbers():
    def of(kind, **more):
        return {"type": ["null", kind], **more}

    declared = {
        "id": of("integer"),
        "price": of("number"),
        "whole": of("number"),
        "quoted": of("string", format="singer.decimal"),
        "code": of("string"),
        "at": {"anyOf": [of("string", format="date-time"), {"type": "null"}]},
        "flag": of("boolean"),
        "day": of("string", format="date"),
        "count": of("integer"),
    }
    fields = '"id": 9007199254740993, "price": 0.1234567890123456789012, "whole": 3, "flag": null, '
    fields += '"quoted": "1.50", "code": "2026-01-02", "at": "2026-01-02T03:04:05.678+02:00"'
    output = [
        schema("a", **declared),
        f'{{"type": "RECORD", "stream": "a", "record": {{{fields}}}}}',
    ]
    assert run(play(output), {"write": "parquet", "path": "a.parquet"}).error is None
    (found,) = (table := pq.read_table("a.parquet")).to_pylist()
    exact = [
        9007199254740993,
        Decimal("0.1234567890123456789012"),
        3,
        Decimal("1.50"),
        "2026-01-02",
    ]
    assert list(found.values())[:5] == exact
    assert found["at"].isoformat() == "2026-01-02T01:04:05.678000+00:00"
    assert pa.types.is_decimal(table.schema.field("whole").type)
    assert table.schema.types[-3:] == [pa.bool_(), pa.date32(), pa.int64()]


def test_a_schema_that_changes_or_is_broken_loses_nothing():
    first = {"id": {"type": "integer"}, "any": {}, "at": {"type": "string", "format": "date-time"}}
    records = [
        {"id": 1, "any": {"k": [1]}, "at": ""},
        {"id": "two", "any": "x", "at": None, "undeclared": True},
        {"id": 3, "any": 5, "more": "é\u2028"},
    ]
    one, two, three = (record("a", **each) for each in records)
    version = {"type": "ACTIVATE_VERSION", "stream": "a", "version": 1}
    output = [version, schema("a", **first), one, "\r\n", two, {"type": "METRIC"}]
    output += [schema("a", **first, more={"type": "string"}), three | {"type": "record"}]
    output += [record("a", id=4, any=float("nan")), version]
    assert run(play(output), JSON).error is None
    nulls = dict.fromkeys(["at", "undeclared", "more"])
    assert lines("a") == [nulls | each for each in [*records, {"id": 4, "any": "NaN"}]]


def test_what_is_no_record_is_a_reject():
    output = [schema("a"), record("a", id=1), record("a", id="\ud800"), record("a") | {"record": 5}]
    report = run(play(output), JSON, errors={"max_rejects": 2})
    assert (report.written, report.rejected) == (1, 2)
    assert [each["position"] for each in levada_engine.rejects()] == ["a, record 2", "a, record 3"]


def test_streams_are_known_by_id_or_name():
    catalog = [entry("t") | {"tap_stream_id": name} for name in ("x-t", "y-t")]
    catalog += [entry("u") | {"tap_stream_id": "x-u"}]
    options = play([schema("y-t"), record("y-t", id=1), record("u", id=2)], catalog)
    assert run(options, JSON, streams=["y-t", "u"]).error is None
    assert (lines("y-t"), lines("u")) == ([{"id": 1}], [{"id": 2}])
    assert "Name one of x-t, y-t" in run(options, streams="t").error
    assert 'no stream "x-v"' in run(options, streams="x-v").error


def test_taps_of_other_habits():
    output = [schema("a"), record("a", id=1), schema("b"), record("b", id=2)]
    assert run(play(output, catalog=[]), JSON).written == 2
    assert run(play(output, catalog=[]), JSON, catalog_flag="none", streams="b").written == 1
    metadata = {"a": {"replication-key": "id"}}
    assert run(play(output, BOTH), JSON, catalog_flag="properties", metadata=metadata).written == 2
    *others, call = calls()
    assert not any("catalog" in each for each in [*others, call])
    told = call["properties"]["streams"][0]
    assert told["replication_key"] == "id" and told["schema"]["selected"]
    assert told["metadata"][0]["metadata"]["replication-method"] == "INCREMENTAL"


GOOD = [schema("a"), *(record("a", id=number) for number in range(2, 502)), state(a=501)]


def test_a_failure_keeps_the_rows_and_the_state():
    night(play([schema("a"), record("a", id=1), state(a=1)]))
    for output, more, said in [
        (GOOD, {"exit": 1}, "exited with 1"),
        (GOOD[:9], {"exit": 3}, "exited with 3"),
        ([*GOOD, '{"type": "RECORD", "stream": "a", "record": {"id'], {}, "middle of a line"),
        (["Connecting\n", *GOOD], {}, 'no Singer message, "Connecting"'),
        ([*GOOD, record("z", id=1)], {}, 'records of "z"'),
        ([*GOOD, {"type": "BATCH", "stream": "a"}], {}, "batch_config"),
        (GOOD, {"sleep": 60}, "has stalled"),
    ]:
        limit = {"timeout_seconds": 1} if "sleep" in more else {}
        report = run(play(output, log="CRITICAL last words", **more), incremental=True, **limit)
        assert report.exit_code == 1 and said in report.error and "last words" in report.error
        assert is_gone(calls()[-1])
    night(play(GOOD))
    assert calls()[0]["state"] == state(a=1)["value"]
    assert query("SELECT id FROM a") == list(range(1, 502))


def test_a_tap_that_says_nothing_or_is_missing_fails():
    assert "catalog_flag: properties" in run(play([state()])).error
    assert "no catalog" in run(play(["usage: tap\n"], catalog=[])).error
    with pytest.raises(JobError, match="no program"):
        run({"tap": "echo hello"})


@pytest.mark.parametrize("mode", ["append", "upsert"])
def test_a_series_of_nights(mode):
    def source(count):
        records = [record(name, n, id=n) for n in range(1, count + 1) for name in "ab"]
        return play([schema("a"), schema("b"), *records, state(a=count, b=count)], BOTH)

    night(source(2), sql(mode), streams="a")
    night(source(3), sql(mode))  # A new stream must not get the state of the other.
    assert [(selected(c), "state" in c) for c in calls()[1:]] == [(["a"], True), (["b"], False)]
    night(source(4), sql(mode), request={"dry_run": True})
    night(source(5), sql(mode))
    assert [call["state"] for call in calls()] == [state(a=3, b=3)["value"]] * 2
    query("DROP TABLE b")
    night(source(5), sql(mode))
    night(source(6), sql(mode), sql(mode, "second.db"))
    for file in ("out.db", "second.db"):
        assert query("SELECT id FROM a", file) == query("SELECT id FROM b", file) == [*range(1, 7)]


def test_equal_records_without_keys_are_two_if_the_tap_goes_on_from_a_position():
    catalog = [entry("clicks", []), entry("whole", [])]
    for at in (1, 2):
        output = [
            schema("clicks", []),
            record("clicks", x=1),
            record("whole", x=1),
            state(clicks=at),
        ]
        night(play(output, catalog))
    assert (query("SELECT x FROM clicks"), query("SELECT x FROM whole")) == ([1, 1], [1])


def test_a_key_that_returns_to_an_earlier_value_is_appended_again():
    others = [record("a", id=n, v="same") for n in range(2, 40)]
    target = {"write": "json", "path": "a-(%now|%H%M%S%f%).jsonl"}
    for values, written in ("A", 39), ("B", 1), ("B", 0), ("A", 1), ("AC", 1), ("ACD", 1), ("D", 0):
        output = [schema("a"), *others, *(record("a", id=1, v=v) for v in values), state(a=1)]
        assert night(play(output), target).written == written, values


def test_a_resumed_run_commits_the_state_that_belongs_to_its_rows():
    query("CREATE TABLE a (id INTEGER CHECK (id < 0))")
    assert run(play(GOOD), incremental=True).status == "failed"
    query("DROP TABLE a")
    later = play([schema("a"), record("a", id=502), state(a=502)])
    assert night(later, request={"resume": "last"}).written == 500
    night(later)
    assert [call.get("state") for call in calls()] == [None, state(a=501)["value"]]


def test_the_config_is_in_no_message_and_no_state():
    def step(token, **more):
        onward = {"type": "STATE", "value": {"next": f"/orders?t={token}"}}
        options = play([schema("a"), record("a", id=1), onward], **more)
        secrets = {
            "credentials": {"blob": token},
            "url": "db://me:hush-hush@host",
            "dsn": "odd-näme",
        }
        return options | {"config": options["config"] | secrets}

    error = run(step("first-token", exit=1), incremental=True).error
    assert "<config.dsn>" in error and not any(s in error for s in ("-token", "hush", "odd-n"))
    night(step("first-token"))
    night(step("first-token", rotate={"refresh_token": "rotated"}))
    night(step("first-token"))
    last = calls()[-1]
    assert last["state"] == {"next": "/orders?t=first-token"}
    assert last["config"]["refresh_token"] == "rotated"
    kept = [Path("out.db"), *Path(os.environ["LEVADA_HOME"]).rglob("*")]
    stored = b"".join(path.read_bytes() for path in kept if path.is_file())
    assert b"first-token" not in stored and b"rotated" not in stored
    assert b"odd-n" not in Path("out.db").read_bytes()
    assert "from the start" in night(step("other-token")).notes[0]
    assert "state" not in calls()[0] and query("SELECT id FROM a") == [1]


def test_a_kill_leaves_neither_the_tap_nor_its_config():
    options = play(GOOD, sleep=60)
    Path("config.json").write_text(json.dumps(options["config"]))
    step = {"read": "singer"} | options | {"config": "config.json"}
    Path("job.json").write_text(json.dumps({"steps": [step, JSON]}))
    with subprocess.Popen([LEVADA, "run", "job.json"]) as process:
        while not (Path("play.json.calls").exists() and Path("play.json.calls").read_text()):
            assert process.poll() is None
            time.sleep(0.02)
        process.send_signal(signal.SIGKILL)
    (call,) = calls()
    while not is_gone(call):
        time.sleep(0.02)
    assert not Path("a.jsonl").exists()


def test_a_catalog_may_have_null_for_its_metadata():
    items = [None, *({"breadcrumb": at, "metadata": None} for at in ([], ["properties", "id"]))]
    catalog = [entry("a", id={}) | {"metadata": items}, entry("b") | {"metadata": None}]
    catalog.append(entry("c") | {"schema": None})
    assert run(play([record(name, id=1) for name in "abc"], catalog), JSON).written == 3


def test_a_mirror_keeps_a_stream_that_the_tap_passes_over():
    catalog, first = [entry("a"), entry("b")], [schema("a"), record("a", id=1)]
    run(play([*first, schema("b"), record("b", id=1)], catalog), sql("mirror"))
    report = run(play(first, catalog), sql("mirror"))
    assert (report.status, report.deleted) == ("succeeded", 0)
    assert "printed nothing of b" in report.warnings[0]
    assert run(play([*first, schema("b")], catalog), sql("mirror")).deleted == 1


def test_a_mirror_deletes_what_a_new_version_lacks_once_the_tap_has_succeeded():
    def tap(version, *ids, **more):
        activate = {"type": "ACTIVATE_VERSION", "stream": "a", "version": version}
        records = (record("a", id=n) | {"version": version} for n in ids)
        return play([schema("a"), activate, *records, activate, state(a=1)], **more)

    night(tap(7, 1, 2, 3), sql("mirror"))
    assert run(tap(8, 1, 3, exit=1), sql("mirror"), incremental=True).status == "failed"
    assert query("SELECT id FROM a") == [1, 2, 3]
    assert night(tap(8, 1, 3), sql("mirror")).deleted == 1
    assert "cannot list its keys" in run(tap(8, 4), sql("mirror"), incremental=True).error
    assert query("SELECT id FROM a") == [1, 3]
    assert night(tap(9), sql("mirror")).deleted == 2
    assert run(tap(9, 5), sql("mirror")).written == 1
    cursor = {"a": {"replication-method": "INCREMENTAL"}}
    refused = run(tap(9), sql("mirror"), incremental=True, metadata=cursor)
    assert "cannot list its keys" in refused.error
