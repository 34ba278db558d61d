"""Carries out one order of the monitor, in a process that alone is given its passwords.

The order comes pickled on standard input, as JSON would lose how each value was written.
"""

import os
import pickle
import signal
import sys
from collections.abc import Callable
from contextlib import suppress

from levada.errors import LevadaError
from levada.secrets import conceal, redact
from levada_engine import Request, execute
from levada_monitor.forecast import forecast
from levada_toolkit.logs import message_of


def run(
    started: Callable[[object], None], request: Request, agreed: str | None, adopts: bool
) -> None:
    """`started` gets the run's id, again and again; or the forecast, if that was not agreed to."""
    found = forecast(request)
    if found and not (found.is_possible and agreed in (None, found.gist)):
        started(found)
        return
    if adopts:
        from levada_engine import job_state

        job_state(request, "adopt")
    started(execute(request, lambda report: started(report.run)).run)


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sys.setswitchinterval(0.0005)  # As `levada run` does, for threads that wait on Arrow.
    task, subject, variables, secrets = pickle.load(sys.stdin.buffer)
    pipe = [os.fdopen(os.dup(1), "wb")]
    os.dup2(2, 1)  # What a plugin prints must not get into the answer.

    def answer(result: object) -> None:
        """Only the first counts, and the monitor may have ended meanwhile."""
        with suppress(IndexError, OSError), pipe.pop() as file:
            pickle.dump(result, file)

    try:
        os.environ.update(variables)
        for secret in secrets:
            conceal(secret)
        if task == "run":
            run(answer, *subject)
        elif task == "resolve":
            from levada_engine import resolve

            answer(resolve(*subject))
        elif task == "state":
            from levada_monitor.states import states_after

            answer(states_after(*subject))
        elif task == "forecast":
            answer(forecast(subject))
        elif task == "check":
            from levada_monitor.jobs.folder import check

            answer(check(subject).problems)
        else:
            from levada_monitor.editor.previewing import preview

            answer(redact(preview(*subject)))
    except Exception as error:
        answer(LevadaError(redact(message_of(error))))


if __name__ == "__main__":
    main()
