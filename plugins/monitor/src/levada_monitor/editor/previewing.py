"""Reads the first rows of a source, and counts the rest. It runs in a child of the monitor."""

import re
import signal
from _thread import interrupt_main
from contextlib import suppress
from threading import Timer
from time import monotonic
from typing import Any

from levada.errors import LevadaError
from levada.secrets import MASK, redact
from levada_analyze.profile import profile_table
from levada_engine import parse, sample
from levada_monitor.masking import with_texts
from levada_toolkit.text import literal

ROWS_READ, ROWS_SHOWN, CHARACTERS_SHOWN = 1000, 10, 200
_PAGING = re.compile(r"Found how (.+) pages\.(.*)\n\s*(paginate: .*)")
_TOTAL = re.compile(r".+ says that it has ([\d,]+) records\.")


def preview(job: dict[str, Any], seconds_to_count: float) -> dict[str, Any]:
    """The first rows of the job's only step, a profile of their columns, and their number."""
    tables, notes = [], list[str]()
    with sample(job, limit=ROWS_READ, form="text") as samples:
        for name, records in samples.items():
            rows: list[dict[str, str | None]] = []
            for batch in records:
                rows += batch.slice(0, ROWS_SHOWN - len(rows)).to_pylist()
            cells = [[c and redact(c)[:CHARACTERS_SHOWN] for c in row.values()] for row in rows]
            table = {"name": name, "header": records.schema.names, "cells": cells}
            is_whole = not records.report.steps[0].cut_short
            table["total"] = records.rows if is_whole else None
            tables.append(table | profile_table(records.in_form("typed")))
            notes = records.remarks
    if len(tables) == 1 and (stated := next(filter(None, map(_TOTAL.fullmatch, notes)), None)):
        tables[0] |= {"total": int(stated[1].replace(",", "")), "is_stated": True}
        notes.remove(stated[0])
    deadline = monotonic() + seconds_to_count
    for table in sorted(tables, key=lambda table: table["rows"]):
        if table["total"] is None and (left := deadline - monotonic()) > 0:
            table["total"] = _count(job, table["name"], left)
    paging = [_paging(found) for found in map(_PAGING.fullmatch, notes) if found]
    notes = [note for note in notes if not _PAGING.fullmatch(note)]
    return {"tables": tables, "notes": notes, "paging": paging}


def _paging(found: re.Match[str]) -> dict[str, Any]:
    # An API's names must not become placeholders in the job.
    block = with_texts(parse(found[3])["paginate"], lambda _, text: literal(text))
    return {"address": found[1], "advice": found[2], "block": block, "fits": MASK not in found[3]}


def _count(job: dict[str, Any], table: str, seconds: float) -> int | None:
    """None if that takes longer, or fails further on."""
    timer = Timer(seconds, interrupt_main, [signal.SIGTERM])
    with suppress(KeyboardInterrupt, LevadaError):
        timer.start()
        try:
            with sample(job, table=table) as samples:
                timer.cancel()
                return None if samples[table].report.steps[0].cut_short else samples[table].rows
        finally:
            timer.cancel()
    return None
