"""A quick set of histories. `python -m tests.bench.histories` runs more."""

import pytest

from tests.simulation.drawing import Fault, simulate

# For each rule, the jobs that depend on it, so that few histories are needed.
NARROWED = {
    "state with the target": {"modes": ["append"], "targets": ["files"]},
    "compare-and-swap": {"modes": ["append"], "targets": ["files"], "runs": ["run_with_rival"]},
    "feed by selection": {"modes": ["append"], "targets": ["sqlite"]},
    "watermark": {"modes": ["append"], "targets": ["sqlite"], "runs": ["run"]},
    "delta is not the whole": {"modes": ["replace_by"], "targets": ["sqlite"]},
    "delivery set": {"modes": ["full append"], "targets": ["rest"], "runs": ["run_refused"]},
}


def test_every_target_holds_what_the_model_does(services):
    simulate(services, 12, seed_number=1)
    assert all(services.tally[each] for each in ("kills", "failures", "races", "lost homes"))


@pytest.mark.parametrize("rule", NARROWED)
def test_it_notices_a_rule_that_is_switched_off(services, rule):
    with pytest.raises(Fault, match=r"doubled|missing|again|stale|nothing was new"):
        simulate(services, 100, 1, rule, **{"sources": ["sqlite", "rest"]} | NARROWED[rule])
