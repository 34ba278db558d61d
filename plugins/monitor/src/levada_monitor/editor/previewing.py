"""Reads the first rows of a source, and counts the rest. It runs in a child of the monitor."""

import re
import signal
from _thread import interrupt_main
from contextlib import AbstractContextManager, ExitStack, suppress
from threading import TIMEOUT_MAX, Timer
from time import monotonic
from typing import Any, TypeVar

from levada.errors import Interrupted, LevadaError
from levada.secrets import MASK, redact
from levada_analyze.profile import profile_table
from levada_engine import parse, sample
from levada_monitor.masking import with_texts
from levada_toolkit.text import literal

T = TypeVar("T")
ROWS_READ, ROWS_SHOWN, CHARACTERS_SHOWN = 1000, 10, 200
SECONDS_TO_READ, SECONDS_TO_COUNT, SECONDS_TO_COUNT_ALL = 15, 3, 45
_PAGING = re.compile(r"Found how (.+) pages\.(.*)\n\s*(paginate: .*)")
_TOTAL = re.compile(r".+ says that it has ([\d,]+) records\.")


def preview(job: dict[str, Any], may_repeat: bool, count_all: bool) -> dict[str, Any]:
    """The first rows of the job's only step, a profile of their columns, and their number."""
    with ExitStack() as stack:
        seconds = SECONDS_TO_READ if may_repeat else None
        samples = _within(seconds, stack, sample(job, limit=ROWS_READ, form="text"))
        if samples is None:  # As of an API with small, slow pages.
            samples = stack.enter_context(sample(job, limit=ROWS_SHOWN, form="text"))
        tables = [_table(name, records) for name, records in samples.items()]
        notes = next(iter(samples.values())).remarks if samples else []
    if len(tables) == 1 and (stated := next(filter(None, map(_TOTAL.fullmatch, notes)), None)):
        tables[0] |= {"total": int(stated[1].replace(",", "")), "is_stated": True}
        notes.remove(stated[0])
    deadline = monotonic() + (SECONDS_TO_COUNT_ALL if count_all else SECONDS_TO_COUNT * may_repeat)
    for table in sorted(tables, key=lambda table: table["rows"]):
        if table["total"] is None and (left := deadline - monotonic()) > 0:
            table["total"] = _count(job, table["name"], left)
    paging = [_paging(found) for found in map(_PAGING.fullmatch, notes) if found]
    notes = [note for note in notes if not _PAGING.fullmatch(note)]
    return {"tables": tables, "notes": notes, "paging": paging}


def _table(name: str, records: Any) -> dict[str, Any]:
    rows: list[dict[str, str | None]] = []
    for batch in records:
        rows += batch.slice(0, ROWS_SHOWN - len(rows)).to_pylist()
    cells = [[c and redact(c)[:CHARACTERS_SHOWN] for c in row.values()] for row in rows]
    table = {"name": name, "header": records.schema.names, "cells": cells}
    return table | {"total": _total(records)} | profile_table(records.in_form("typed"))


def _total(records: Any) -> int | None:
    return None if records.report.steps[0].cut_short else int(records.rows)


def _paging(found: re.Match[str]) -> dict[str, Any]:
    # An API's names must not become placeholders in the job.
    block = with_texts(parse(found[3])["paginate"], lambda _, text: literal(text))
    return {"address": found[1], "advice": found[2], "block": block, "fits": MASK not in found[3]}


def _count(job: dict[str, Any], table: str, seconds: float) -> int | None:
    """None if that takes longer, or fails further on."""
    with suppress(LevadaError), ExitStack() as stack:
        if samples := _within(seconds, stack, sample(job, table=table)):
            return _total(samples[table])
    return None


def _within(
    seconds: float | None, stack: ExitStack, reading: AbstractContextManager[T]
) -> T | None:
    """Stops a reading that takes longer, as Ctrl-C would."""
    timer = Timer(seconds or TIMEOUT_MAX, interrupt_main, [signal.SIGTERM])
    timer.start()
    try:
        return stack.enter_context(reading)
    except (KeyboardInterrupt, Interrupted):
        if timer.finished.wait(1):
            return None
        raise  # The monitor has given up.
    finally:
        timer.cancel()
