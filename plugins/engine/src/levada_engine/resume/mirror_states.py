"""`levada state` for a mirrored API: how many records it holds, and sending them all again."""

from contextlib import closing
from typing import Any

from msgspec.structs import replace

from levada_engine.jobs.mapping import Job
from levada_engine.resume.holdings import LastingLoad
from levada_engine.resume.planning import is_replica, lasting_load
from levada_engine.running.looking import looking


def mirror_states(job: Job, table: str | None, resets: bool) -> list[dict[str, Any]]:
    steps = [s for s in job.steps.values() if s.kind == "writer" and is_replica(s.component)]
    if not steps:
        return []
    found = []
    with looking(job) as (scope, flow, _):
        for step in steps:
            for name in (each for each in flow.tables(step.sources[0]) if table in (None, each)):
                with closing(lasting_load(step, name, scope)) as load:
                    load.open(scope.owner if resets else "", lambda _: False, start_over=False)
                    where = scope.contexts[step.name].report.where
                    found.append({"step": step.name, "table": name, "target": where})
                    found[-1] |= _counts(load, resets)
    return found


def _counts(load: LastingLoad, resets: bool) -> dict[str, Any]:
    """A reset keeps the ids, as without them every record would be created a second time."""
    last = {entry.key: entry for entry in load.entries()}
    held = [entry for entry in last.values() if entry.digest is not None and not entry.doubt]
    if resets and held:
        held = [replace(entry, digest="") for entry in held]
        load.change(lambda: load.note(held))
    due = sum(not entry.digest for entry in held)
    there = sum(entry.address is not None for entry in held)
    return {"mirrored": there, "to_send_again": due, "in_doubt": load.in_doubt}
