"""A quick set of histories. `python -m tests.bench.histories` runs more."""

import pytest

from tests.simulation.drawing import Fault, replay, simulate
from tests.simulation.machines import Moment
from tests.simulation.setups import CAPTURED, DELETING, LAKES, Setup

# For each rule, the jobs that depend on it, so that few histories are needed.
NARROWED = {
    "state with the target": {"modes": ["append"], "targets": ["files"]},
    "feed by selection": {"modes": ["append"], "targets": ["sqlite"]},
    "watermark": {"modes": ["append"], "targets": ["sqlite"], "runs": ["run"]},
    "delta is not the whole": {"modes": ["replace_by"], "targets": ["sqlite"]},
    "delivery set": {"modes": ["full append"], "targets": ["rest"], "runs": ["run_refused"]},
}


def test_every_target_holds_what_the_model_does(services):
    simulate(services, 12, seed_number=1)
    assert all(services.tally[each] for each in ("kills", "failures", "races", "lost homes"))


def test_so_do_mirrors_and_histories(services):
    simulate(services, 4, seed_number=1, modes=DELETING)


def test_so_does_a_mirrored_api(services):
    simulate(services, 1, 1, modes=["mirror"], sources=["sqlite"], targets=["rest mirror"])


def test_so_do_captured_changes(services):
    simulate(
        services, 2, seed_number=1, nights=3, runs=["run_killed", "run_with_rival"], **CAPTURED
    )


def test_so_does_every_table_format(services):
    simulate(services, 3, seed_number=1, sources=["sqlite", "csv"], targets=LAKES)


@pytest.mark.parametrize("rule", NARROWED)
def test_it_notices_a_rule_that_is_switched_off(services, rule):
    with pytest.raises(Fault, match=r"doubled|missing|again|stale|nothing was new"):
        simulate(services, 100, 1, rule, **{"sources": ["sqlite", "rest"]} | NARROWED[rule])


def test_it_notices_that_compare_and_swap_is_off(services):
    """Few histories have a race that only this rule decides, so one is spelt out."""
    setup = Setup("append", "sqlite", ("files",), "instant", "id", False, "source", "folder", False)
    night = [
        ("insert", "north", 3, 0),
        ("run_with_rival", "all", Moment("before", "staging", 1), False),
    ]
    replay(services, setup, night * 2)
    with pytest.raises(AssertionError, match="doubled"):
        replay(services, setup, night * 2, without="compare-and-swap")
