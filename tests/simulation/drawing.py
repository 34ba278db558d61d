"""Draws histories, by Hypothesis."""

from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test

from tests.simulation.history import History
from tests.simulation.machines import STAGES, Moment
from tests.simulation.setups import DELETING, setups
from tests.simulation.world import DAY, HOUR, MINUTE, YEAR_2062


def _one_of(*values):
    return st.sampled_from(values)


def _event(name, *arguments):
    return st.tuples(st.just(name), *arguments)


_REGION, _SELECTED = _one_of("north", "south"), _one_of("all", "all", "north", "south")
_WHICH, _NTH = _one_of(0, 0, 1, 2, 5, 11), _one_of(1, 1, 2, 3)
_MOMENT = st.builds(Moment, _one_of("after", "before"), _one_of(*STAGES, "commit", "commit"), _NTH)
_BEFORE_COMMIT = st.builds(
    Moment, st.just("before"), _one_of("staging", "state", "commit", "request"), _one_of(1, 1, 2)
)
_INSERT = _event("insert", _REGION, st.integers(1, 5), _one_of(0, 0, 0, 0, 0, 3 * HOUR, YEAR_2062))
_TIME = _event(
    "pass_time",
    _one_of(1, MINUTE, 10 * MINUTE, HOUR, DAY, 40 * DAY, -5 * MINUTE),
    _one_of(0, 0, 5000),
)
_EDIT = _event("edit", _one_of("file", "names", "layout", "host", "filter"))
_CHANGES = [
    *[_INSERT, _TIME] * 3,
    *[_event("update", _WHICH), _event("begin", _REGION), _EDIT, _event("lose_home")] * 2,
    _event("commit"),
    _event("insert_equal"),
    _event("delete", _WHICH),
    _event("reset_source"),
    _event("disturb_files", _one_of("touch", "rename")),
    _event("set_machine_clock", _one_of(0, HOUR, -HOUR, 3 * DAY, -3 * DAY)),
]
_RUNS = [
    *[("run", _SELECTED, st.booleans())] * 3,
    *[("run_killed", _SELECTED, _MOMENT)] * 3,
    ("run_twice", _SELECTED),
    ("run_failing", _SELECTED, _MOMENT.map(lambda m: m._replace(side="before"))),
    ("run_refused", _SELECTED, _NTH, st.just(False), _one_of(400, 429, 502)),
    ("run_refused", _SELECTED, _NTH, st.just(True), st.just(502)),
    ("run_while_updating", _SELECTED, st.lists(_WHICH, min_size=1, max_size=3)),
    ("run_with_rival", _SELECTED, _BEFORE_COMMIT, st.booleans()),
]


def _weighted(strategies):
    """`one_of` would take each of them once."""
    return st.sampled_from(strategies).flatmap(lambda chosen: chosen)


class Fault(AssertionError):
    """With the setup and the events that `replay` takes."""


def replay(services, setup, events, without=""):
    with History(setup, services, without) as history:
        for name, *arguments in events:
            getattr(history, name)(*arguments)


def simulate(services, histories, seed_number, without="", nights=5, runs=(), **narrowed):
    """Raises Fault at the first history that goes wrong. `runs` and `narrowed` restrict them."""
    kinds = [_event(*each) for each in _RUNS if each[0] in (runs or each[:1])]
    deletes = [_event("delete", _WHICH)] * 5 * bool({*narrowed.get("modes", ())} & {*DELETING})
    some = st.lists(_weighted(_CHANGES + deletes), min_size=2, max_size=6)

    class Nights(RuleBasedStateMachine):
        history = None

        @initialize(setup=setups(**narrowed), first=_INSERT)
        def start(self, setup, first):
            self.history, self.events, self.is_sound = History(setup, services, without), [], True
            self.happen(first)

        @rule(changes=some, run=_weighted(kinds))
        def night(self, changes, run):
            self.happen(*changes, run)

        def happen(self, *events):
            for event in events:
                self.events.append(event)
                try:
                    getattr(self.history, event[0])(*event[1:])
                except Exception as error:
                    self.is_sound = False
                    faults.append(Fault(error, self.history.setup, self.events))
                    raise _Stop from error

        def teardown(self):
            if self.history:
                with self.history:
                    if self.is_sound:
                        self.happen(("end",))
                        services.tally["histories"] += 1

    faults = []
    how = settings(
        max_examples=histories,
        stateful_step_count=nights,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
        deadline=None,
        database=None,
        derandomize=False,
    )
    try:
        run_state_machine_as_test(seed(seed_number)(Nights), settings=how)
    except _Stop as stop:
        raise faults[0] from stop.__cause__


class _Stop(BaseException):
    """Passes Hypothesis, which would want a race or a kill to end the same way twice."""
