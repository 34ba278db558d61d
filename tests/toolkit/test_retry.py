import pytest

from levada.errors import LevadaError
from levada_toolkit.retry import Transient, retrying


def failing(*errors):
    left = list(errors)

    def attempt():
        if left:
            raise left.pop(0)
        return "done"

    return attempt


def test_pauses_grow_and_vary():
    pauses = []
    for _ in range(2):
        assert retrying(failing(*[Transient("busy")] * 4), retries=4, sleep=pauses.append) == "done"
    assert pauses[:4] == sorted(pauses[:4]) != pauses[4:]


def test_an_asked_pause_is_kept_and_a_free_failure_uses_no_retry():
    pauses = []
    attempt = failing(Transient("busy", 7), Transient("busy", 8, free=True))
    assert retrying(attempt, retries=1, sleep=pauses.append) == "done"
    assert pauses == [7, 8]


def test_the_last_failure_counts_the_attempts():
    with pytest.raises(LevadaError, match=r"^second \(2 attempts\)\.$"):
        retrying(failing(Transient("first"), Transient("second")), retries=1)


def test_other_errors_are_retried_only_if_picked_and_stay_as_they_are():
    pauses = []
    attempt = failing(LevadaError("busy"), LevadaError("busy"), LevadaError("wrong"))
    for expected in ("busy", "wrong"):
        with pytest.raises(LevadaError, match=f"^{expected}$"):
            retrying(attempt, retries=1, sleep=pauses.append, also=lambda e: str(e) == "busy")
    assert len(pauses) == 1
