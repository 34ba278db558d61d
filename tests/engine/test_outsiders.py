"""Components that say as little as the contract allows get the safe behaviour."""

import multiprocessing
import runpy
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pytest
from attrs import frozen

import levada_engine
from levada.contract import Reader, Receipt, StateKeeper, Writer
from levada.errors import LevadaError
from levada.options import option
from levada_devkit.conformance.suite import standing_in
from tests.devkit.helper import blocks
from tests.engine.support import into_sqlite, rows

GUIDE = Path(__file__).parents[2] / "docs/plugins.md"
TOPICS, BOXES, STATES, DOWN = {}, {}, {}, set()


@frozen
class Topic(Reader):
    topic: str = option(help="Its name.")

    def read(self, context, split):
        yield [{"n": n} for n in TOPICS[self.topic] if n >= int(split.since or 0)]


class Filling:
    def __init__(self, writer):
        self.writer, self.numbers, self.states = writer, [], {}

    def commit(self):
        if (box := self.writer.box) in DOWN:
            raise LevadaError(f"{box} is down.")
        is_kept = self.writer.appends or (self.writer.keeps_state and not self.numbers)
        BOXES[box] = (BOXES.get(box, []) if is_kept else []) + self.numbers
        STATES.update(self.states)
        if "reply" in DOWN:
            raise TimeoutError("no reply")
        return Receipt(details={"files": 1})

    def abort(self):
        pass


@frozen
class Box(Writer):
    box: str = option(help="Its name.")
    appends: bool = option(True, help="Or else it replaces.")

    def begin(self, context):
        return Filling(self)

    def write(self, transaction, stream):
        transaction.numbers += [record for batch in stream for record in batch[0].to_pylist()]


@frozen
class Overwritten(Box):
    overwrites = True


@frozen
class Unstreamed(Box):
    streaming = False

    def write(self, transaction, stream):
        for batch in stream:
            BOXES.setdefault(self.box, []).extend(batch[0].to_pylist())
            if "reply" in DOWN:
                raise LevadaError("no reply")


@frozen
class Keeper(Box, StateKeeper):
    def read_state(self, context, table, key):
        return STATES.get(key)

    def write_state(self, transaction, table, key, state):
        transaction.states[key] = state


@pytest.fixture(autouse=True)
def _installed():
    for each in (TOPICS, BOXES, STATES, DOWN):
        each.clear()
    with ExitStack() as stack:
        for cls in (Topic, Box, Overwritten, Unstreamed, Keeper):
            stack.enter_context(standing_in(cls.kind, cls.__name__.lower(), cls))
        yield


def run(source, *targets, **request):
    steps = [source | {"name": "in"}]
    steps += [target | {"name": f"out{n}", "from": "in"} for n, target in enumerate(targets)]
    return levada_engine.run({"name": "job", "steps": steps}, check=False, **request)


def topic(name="a", incremental=False):
    return {"read": "topic", "topic": name, "incremental": incremental and {"field": "n"}}


SECOND = {"write": "box", "box": "second"}


def test_each_topic_has_a_cursor_of_its_own():
    TOPICS.update(a=[10, 11], b=[1, 2])
    for name in "abab":
        assert run(topic(name, incremental=True), into_sqlite(mode="append")).error is None
    assert rows("SELECT n FROM t") == [(10,), (11,), (1,), (2,)]


@pytest.mark.parametrize("first", [into_sqlite(mode="append"), {"write": "box", "box": "first"}])
def test_the_guides_reader_gives_two_targets_each_line_once(first):
    Path("levada_log.py").write_text(blocks(GUIDE, "python")[0])
    Path("server.log").write_text("a\nb\nc\n")
    job = {"read": "log", "path": "server.log"}, first, SECOND
    with standing_in("reader", "log", runpy.run_path("levada_log.py")["LogReader"]):
        DOWN.add("second")
        assert run(*job).steps[1].outcome == "committed"
        DOWN.clear()
        assert run(*job).error is None
    held = BOXES.get("first") or [line for (line,) in rows("SELECT line FROM t")]
    assert held == BOXES["second"] == ["a", "b", "c"]


def test_a_writer_that_overwrites_gets_all_of_an_incremental_source():
    for numbers in ([1, 2], [1, 2, 3], [1, 2, 3]):
        TOPICS["a"] = numbers
        target = {"write": "overwritten", "box": "first", "appends": False}
        assert run(topic(incremental=True), target).error is None
        assert BOXES["first"] == numbers


@pytest.mark.parametrize("writer", ["box", "keeper"])
def test_a_rerun_takes_nothing_away_from_a_writer_that_replaces_without_saying_so(writer):
    job = topic(), {"write": writer, "box": "first", "appends": False}, SECOND
    TOPICS["a"] = [1, 2]
    DOWN.add("second")
    run(*job)
    DOWN.clear()
    TOPICS["a"] = [1, 2, 3]
    assert "has delivered other records to out0" in run(*job).error
    assert BOXES == {"first": [1, 2]}
    TOPICS["a"] = [1, 2]
    assert run(*job).error is None
    assert BOXES == {"first": [1, 2], "second": [1, 2]}


@pytest.mark.parametrize("writer", ["box", "unstreamed"])
def test_what_a_silent_writer_may_have_delivered_stays_in_doubt(writer):
    job = topic(incremental=True), {"write": writer, "box": "first"}
    TOPICS["a"] = [1, 2]
    DOWN.add("reply")
    assert run(*job).in_doubt == 2
    DOWN.clear()
    TOPICS["a"] = [1, 2, 3]
    for _ in range(2):
        report = run(*job)
        assert (report.status, report.in_doubt, BOXES["first"]) == ("failed", 2, [1, 2, 3])


def test_a_writers_own_details_do_not_steer_a_resume():
    TOPICS["a"] = [1]
    DOWN.add("second")
    run(*(job := (topic(), {"write": "box", "box": "first"}, SECOND)))
    DOWN.clear()
    assert run(*job, resume=True).error is None
    assert BOXES == {"first": [1], "second": [1]}


def test_a_failure_in_a_process_pool_arrives_with_its_report():
    Path("in.jsonl").write_text('{"n": 1}\n{"n":')
    job = {"steps": [{"read": "json", "path": "in.jsonl"}, {"write": "csv", "path": "out.csv"}]}
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        error = pool.submit(levada_engine.run, job).exception()
    assert isinstance(error, levada_engine.RunFailed) and error.exit_code == 1
    assert "in.jsonl" in str(error) and error.report.steps[1].outcome == "unchanged"
