"""Carries out one order of the monitor, in a process that alone is given its passwords.

The order comes pickled on standard input, as JSON would lose how each value was written.
"""

import os
import pickle
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from levada.errors import LevadaError
from levada.secrets import conceal, redact
from levada_engine import Request, execute
from levada_monitor.forecast import forecast

ROWS_READ, ROWS_SHOWN, CHARACTERS_SHOWN = 1000, 10, 200


def run(request: Request, agreed: str | None, started: Callable[[object], None]) -> None:
    """`started` gets the run's id, again and again; or the forecast, if that was not agreed to."""
    found = forecast(request)
    if found and not (found.is_possible and agreed in (None, found.gist)):
        started(found)
        return
    started(execute(request, lambda report: started(report.run)).run)


def preview(job: dict[str, Any]) -> dict[str, Any]:
    """The first rows of the job's last step, and a profile of their columns."""
    from levada_analyze.profile import profile_table
    from levada_engine import sample

    found, notes = [], []
    with sample(job, limit=ROWS_READ, form="text") as tables:
        for name, records in tables.items():
            rows: list[dict[str, str | None]] = []
            for batch in records:
                rows += batch.slice(0, ROWS_SHOWN - len(rows)).to_pylist()
            cells = [[c and redact(c)[:CHARACTERS_SHOWN] for c in row.values()] for row in rows]
            profile = profile_table(records.in_form("typed"))
            found.append({"name": name, "header": records.schema.names, "cells": cells} | profile)
            report = records.report
            rejected = [f"{report.rejected:,} rejected, first {records.first_reject}"]
            notes = report.notes + report.warnings + rejected * bool(report.rejected)
    return {"tables": found, "notes": notes, "limit": ROWS_READ}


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
            run(subject[0], subject[1], answer)
        elif task == "forecast":
            answer(forecast(subject))
        else:
            answer(redact(preview(subject)))
    except Exception as error:
        answer(LevadaError(redact(str(error) if isinstance(error, LevadaError) else repr(error))))


if __name__ == "__main__":
    main()
