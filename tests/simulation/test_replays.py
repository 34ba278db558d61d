"""Short histories, each of which has gone wrong in a way that the quick set seldom draws."""

import pytest

from tests.simulation.drawing import replay
from tests.simulation.machines import Moment
from tests.simulation.setups import Setup
from tests.simulation.world import DAY, YEAR_2062

PLAIN = Setup("append", "rest", ("rest",), "instant", "oldest", True, "source", "home", False)
NORTH, SOUTH, LATER = ("insert", "north", 5, 0), ("insert", "south", 2, 0), ("pass_time", 60, 0)
ALL, STOPPED = ("run", "all"), ("run_refused", "all", 2, False, 400)
UNSETTLED = ("run_failing", "all", Moment("before", "commit", 1))
HISTORIES = {
    "an unfinished selection overlaps the next": ({}, [NORTH, SOUTH, STOPPED, ("run", "north")]),
    "so does its doubt": ({}, [NORTH, ("run_refused", "north", 2, True, 502)]),
    "a second attempt is killed after its commit, and the job is edited": (
        {"mode": "full append", "source": "sqlite", "targets": ("sqlite",)},
        [
            NORTH,
            *(("run_killed", "all", Moment(side, "commit", 1)) for side in ("before", "after")),
            ("edit", "filter"),
        ],
    ),
    "an equal record follows one that a filter had from another feed": (
        {"selects_by": "filter", "keyed": False, "targets": ("sqlite",)},
        [NORTH, ALL, ("run", "north"), ("insert_equal",), ("run", "north")],
    ),
    "overlapping feeds move to another host": (
        {},
        [NORTH, ALL, NORTH, ("run", "north"), ("edit", "host")],
    ),
    "an adopted feed without a cursor overlaps another": (
        {"source": "sqlite"},
        [
            ("set_machine_clock", -3 * DAY),
            SOUTH,
            ("run", "south"),
            SOUTH,
            ALL,
            ("edit", "filter"),
            ("run", "south"),
        ],
    ),
    "a postdated record is corrected between two pages": (
        {"mode": "upsert", "order": "newest"},
        [("insert", "north", 5, YEAR_2062), ("run_while_updating", "all", [1])],
    ),
    "a record comes twice into a replaced group": (
        {"mode": "replace_by", "targets": ("sqlite",)},
        [NORTH, LATER, ("run_while_updating", "all", [4])],
    ),
    "a record without keys comes twice into a sum": (
        {"mode": "sum", "targets": ("sqlite",), "keyed": False},
        [NORTH, LATER, ("run_while_updating", "all", [4])],
    ),
    "a postdated record comes twice into a replaced group": (
        {"mode": "replace_by", "targets": ("sqlite",), "order": "newest", "keyed": False},
        [NORTH, LATER, ("insert", "north", 4, YEAR_2062), ("run_while_updating", "all", [0])],
    ),
    "the records of an upsert's doubt are gone": (
        {"mode": "upsert", "cursor": "id"},
        [NORTH, ("run_refused", "all", 1, False, 502), ("reset_source",)],
    ),
    "the only id begins again, with some of its old values": (
        {"cursor": "id", "keyed": False},
        [("insert", "north", 1, 0), ALL, ("reset_source",), ("insert", "north", 1, 0)],
    ),
    "steps are renamed after a kill that followed the commit": (
        {"mode": "full append", "source": "csv", "selects_by": "nothing", "targets": ("sqlite",)},
        [NORTH, ("run_killed", "all", Moment("after", "commit", 1)), ("edit", "names")],
    ),
    "ids begin again just as a named feed is edited": (
        {"cursor": "id", "source": "csv", "selects_by": "nothing", "targets": ("sqlite",)},
        [*[NORTH, ALL, ("reset_source",)] * 2, ("edit", "filter"), SOUTH],
    ),
    "an unfinished upsert is edited": (
        {"mode": "upsert", "source": "csv", "selects_by": "filter"},
        [NORTH, ALL, ("insert", "north", 1, 0), UNSETTLED, ("edit", "filter"), ("delete", 0)],
    ),
    "an edit is undone after it has finished the load": (
        {"mode": "full append", "state": "folder"},
        [NORTH, STOPPED, ("edit", "names"), ALL, ("edit", "names")],
    ),
    "a job is edited when only one of its targets has state": (
        {"source": "csv", "targets": ("files", "sqlite"), "selects_by": "nothing"},
        [SOUTH, ("run_killed", "all", Moment("after", "commit", 1)), ("edit", "filter"), ALL],
    ),
    "a file is renamed and edited": (
        {"source": "files", "order": "id", "selects_by": "nothing", "targets": ("sqlite",)},
        [NORTH, ALL, ("disturb_files", "rename"), LATER, ("update", 0), SOUTH],
    ),
    "a job is edited after its file was written": (
        {"mode": "full append", "targets": ("rest", "files")},
        [NORTH, ("run_failing", "all", Moment("before", "settling", 2)), ("edit", "filter")],
    ),
}


@pytest.mark.parametrize("name", HISTORIES)
def test_a_history_ends_as_the_model_does(services, name):
    setup, events = HISTORIES[name]
    before = services.tally["successes"]
    replay(services, PLAIN._replace(**setup), [*events, ("end",)])
    assert services.tally["successes"] > before
