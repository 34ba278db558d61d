"""What a call does about an earlier run, and the reason that it gives."""

from itertools import product
from typing import get_args

import pytest

from levada_engine import Facts, LastRun, decide
from levada_engine.resume.decision import Asked, Input

HALFWAY = LastRun("R", "unfinished", left="api partly written", would_double=True)
DONE = LastRun("R", "succeeded", left="t committed", would_double=True)
TABLE = [
    ("run", None, {}, "new", "No run"),
    ("run", DONE, {}, "new", "No run"),
    ("run", HALFWAY, {}, "finish", "left api partly written"),
    ("run", HALFWAY, {"status": "running"}, "new", "No run"),
    ("run", HALFWAY, {"would_double": False}, "new", "doubles nothing"),
    ("run", HALFWAY, {"same_params": False}, "new", "other parameters"),
    ("run", HALFWAY, {"same_dates": False}, "new", "or dates"),
    ("run", HALFWAY, {"same_job": False}, "finish", "finishes it"),
    ("run", HALFWAY, {"same_job": False, "is_logged": True}, "new", "the job has changed"),
    ("run", HALFWAY, {"same_account": False, "is_logged": True}, "new", "credential"),
    ("start over", None, {}, "new", "starts over"),
    ("start over", HALFWAY, {}, "new", "left api partly written"),
    ("resume", None, {}, "look", "its targets may know"),
    ("resume", HALFWAY, {}, "replay", "what it has read"),
    ("resume", HALFWAY, {"status": "running"}, "wait", "still going"),
    ("resume", HALFWAY, {"superseded_by": "S"}, "refuse", "run S has succeeded"),
    ("resume", HALFWAY, {"same_job": False}, "refuse", "Without --resume"),
    ("resume", HALFWAY, {"same_params": False}, "refuse", "parameters"),
    ("resume", HALFWAY, {"input": "changed"}, "refuse", "input has changed"),
    ("resume", HALFWAY, {"input": "changed", "is_delivered": True}, "replay", "goes on"),
    ("resume", HALFWAY, {"input": "touched"}, "finish", "may have changed"),
    ("resume", HALFWAY, {"same_credentials": False}, "finish", "credential"),
    ("resume", HALFWAY, {"same_account": False}, "finish", "credential"),
    ("resume", HALFWAY, {"replayable": False}, "finish", "no spool"),
    ("resume", DONE, {}, "refuse", "nothing to resume"),
    ("resume", DONE, {"would_double": False}, "new", "doubles nothing"),
    ("resume", DONE, {"input": "same", "is_delivered": True}, "nothing", "already"),
    ("resume", DONE, {"input": "same"}, "new", "doubles nothing"),
    ("resume", DONE, {"input": "changed"}, "new", "other records"),
    ("resume", DONE, {"same_dates": False}, "new", "other records"),
    ("retry", None, {}, "new", "No run"),
    ("retry", DONE, {}, "nothing", "already"),
    ("retry", HALFWAY, {}, "replay", "what it has read"),
    ("retry", HALFWAY, {"hit_reject_limit": True}, "finish", "finishes it"),
    ("retry", HALFWAY, {"input": "changed"}, "finish", "finishes it"),
    ("retry", HALFWAY, {"same_job": False}, "finish", "finishes it"),
]


@pytest.mark.parametrize(("asked", "last", "changes", "action", "words"), TABLE)
def test_each_decision_says_why(asked, last, changes, action, words):
    decision = decide(Facts(asked, last and last._replace(**changes)))
    assert decision.action == action
    assert words in decision.why and decision.why.endswith(".")


def test_only_a_resume_of_the_same_job_and_account_replays_a_spool():
    flags = [name for name, value in LastRun._field_defaults.items() if isinstance(value, bool)]
    replays = 0
    for asked, found, *values in product(get_args(Asked), get_args(Input), *[(0, 1)] * len(flags)):
        last = HALFWAY._replace(input=found, **dict(zip(flags, values, strict=True)))
        if decide(Facts(asked, last)).action == "replay":
            assert asked in ("resume", "retry")
            assert (
                last.same_job and last.same_params and last.same_credentials and last.same_account
            )
            replays += 1
    assert replays
