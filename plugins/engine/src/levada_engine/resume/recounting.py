"""Corrects a report that its run could not: after a kill, or once doubts are resolved."""

from contextlib import suppress

from attrs import evolve

from levada_engine.journal import Journal, Run
from levada_engine.report import COUNTS, Report


def recount(journal: Journal) -> None:
    """Each run that has died since the last call."""
    for run in map(journal.run, journal.stale_runs()):
        report = Report.from_dict(run["report"])
        # Such as a store that is out of reach. No list of runs is to fail for that.
        with suppress(Exception):
            if report.tasks:
                _take_tasks(run, report, journal)
            elif any(step.is_halfway and step.loads for step in report.steps):
                from levada_engine.resume.stored_logs import count_by_logs

                count_by_logs(run, report, journal)
        journal.correct(report)


def recount_workflows(changed: Run, journal: Journal) -> None:
    """Those that a run is, holds or is a task of."""
    while changed["parent"] and (parent := journal.find(changed["parent"])):
        changed = parent
    for run in map(journal.run, reversed(journal.family(changed["id"]))):
        if (report := Report.from_dict(run["report"])).tasks:
            _take_tasks(run, report, journal)
            journal.correct(report)


def _take_tasks(workflow: Run, report: Report, journal: Journal) -> None:
    """A task's own run knows better than the workflow's last look at it."""
    steps = {step.name: step for step in report.steps}
    entries = {
        entry["name"] + ("" if entry["slice"] is None else f"[{entry['slice']}]"): entry
        for entry in report.tasks
    }
    for run in map(journal.run, journal.tasks(workflow["id"])):
        label = str(run["request"].get("task")).removeprefix(f"{workflow['request'].get('task')}/")
        if not (entry := entries.get(label)):
            continue
        own = Report.from_dict(run["report"])
        for step in own.steps:
            name, sources = f"{label}/{step.name}", [f"{label}/{each}" for each in step.sources]
            steps[name] = evolve(step, name=name, sources=sources)
        entry |= {name: getattr(own, name) for name in COUNTS} | {"run": run["id"]}
        entry["written"] += sum(step.written_before for step in own.steps)
        if entry["status"] in ("pending", "running"):
            last = {k: v for k, v in run["attempts"][-1].items() if k not in ("run", "number")}
            entry["attempts"] = [*(each for each in entry["attempts"] if each["ended"]), last]
            entry["status"] = "succeeded" if run["status"] == "succeeded" else "failed"
    report.steps = list(steps.values())
    report.add_up()
