"""Works out from its spools what a run has delivered without logging it.

A lone transaction logs nothing, as hashing every record would slow every load for the sake of a
kill just after the commit. Nor did journal format 1.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from attrs import evolve

from levada.errors import JobError, LevadaError
from levada.secrets import redact
from levada_engine.jobs.mapping import Job
from levada_engine.journal import Journal, Run
from levada_engine.report import Report, StepReport
from levada_engine.resume.facts import input_since, is_held
from levada_engine.resume.loads import Load, log_of
from levada_engine.resume.model import Doubt, LoadName
from levada_engine.resume.planning import load_of, reference
from levada_engine.resume.tracking import Tracker, record_digests
from levada_engine.running.context import Scope, StepContext
from levada_engine.running.delivery import Delivery
from levada_engine.running.flow import Flow
from levada_engine.running.ledger import Ledger, source_json
from levada_engine.running.pruning import remove_records
from levada_engine.running.records import Records, Spooled
from levada_engine.running.scratch import Scratch
from levada_engine.state import index
from levada_engine.state.index import Flags
from levada_engine.state.planning import changing, own_shelf
from levada_engine.state.read_back import held_among, read_back, tallied_among
from levada_engine.state.shelves import ScratchShelf
from levada_engine.state.tally import Tallied
from levada_toolkit.columns import POSITION


def _may_be_unlogged(step: StepReport, job: Job) -> bool:
    if step.name not in job.steps or job.steps[step.name].kind != "writer":
        return False
    writer = job.steps[step.name].component
    if not step.touched or writer.repeatable or writer.rerun_takes == "all":
        return False
    if step.loads and not (writer.streaming and writer.keeps_state):
        return False
    state_moved = step.outcome == "committed" or (writer.keeps_state and writer.streaming)
    return not (step.is_delta and state_moved)


def _has_logs(step: StepReport, context: StepContext) -> bool:
    """A target keeps the log of only its last finished load."""

    def is_kept(table: str, key: str) -> bool:
        writer = context.definition.variants.get(table, context.definition.component)
        shelf = None if "/" in key else own_shelf(writer, context, table)
        return shelf is None or log_of(shelf, key) is not None

    with context.attributing():
        return any(is_kept(*each) for each in step.loads.items())


def recover(job: Job, run: Run, report: Report, journal: Journal) -> None:
    """Logs such deliveries, and names the logs in `report`, which is that run's."""
    if not (steps := [step for step in report.steps if _may_be_unlogged(step, job)]):
        return
    then = evolve(job.at(report.now), request=evolve(job.request, dry_run=True))
    # Format 1 noted no credentials, so a source that has some may have been another account's.
    is_sure = all(
        step.login == job.logins[step.name].digest
        for step in report.steps
        if step.kind == "reader" and step.name in job.steps
    )
    scope, dry_run = Scope(then, run["id"], journal), job.request.dry_run
    with (
        closing(scope),
        closing(ledger := Ledger(scope, None)),
        closing(Flow(scope, ledger)) as flow,
    ):
        flow.recovering = True
        for step in steps:
            context = scope.contexts[step.name]
            writer = context.definition.component
            if step.where and redact(context.report.where) != redact(step.where):
                continue  # It is another target now.
            link, make = context.definition.sources[0], partial(load_of, context.definition)
            if _has_logs(step, context):
                for table, found in _tallied_anew(context, scope, flow, dry_run):
                    logged = partial(make, table, scope, flow, is_sure=is_sure)
                    step.loads[table] = _persist(found, logged, job, journal)
                continue
            committed = is_held(step, context)
            would_show = writer.keeps_state and (writer.streaming or step.outcome == "committed")
            if would_show and not committed:
                step.outcome, step.written = "unchanged", 0
                continue
            for table in flow.tables(link):
                with context.attributing():
                    records = flow.keep(step.name, table, flow.records(link, table))
                    is_reread = flow.reread.intersection(flow.origins(link, table))
                    if not is_reread or input_since(report, then, run["format"] == 1) == "same":
                        rejects = journal.rejects(run["id"], step.name)
                        own = [each for each in rejects if committed and each["table"] == table]
                        taken = _without(records, own, ledger, bool(flow.positionless))
                        if taken is None:
                            raise JobError(_unknown(run["id"], step))
                        found = _delivered(step, table, committed, taken, scope, flow, ledger)
                    elif committed and flow.may_be_direct(link.step, table):
                        found = _held(step, table, records, scope, flow, dry_run)
                    else:
                        raise JobError(_unknown(run["id"], step))
                logged = partial(make, table, scope, flow, is_sure=is_sure)
                step.loads[table] = _persist(found, logged, job, journal)
            journal.save(report, durable=True)


def _without(
    records: Spooled, rejects: Sequence[Mapping[str, Any]], ledger: Ledger, is_positionless: bool
) -> Records | None:
    """A target's rejects have not arrived. None if they are not found among the records."""
    if not rejects:
        return records
    positions = ledger.positions_of([each["position"] for each in rejects])
    taken = Flags.of(pc.invert(pc.is_in(batch[POSITION], positions)) for batch in records)
    if is_positionless or taken.count(0) != len(rejects):  # Rows may share a position.
        left = Counter(each["raw"] for each in rejects)

        def is_taken(raw: str) -> bool:
            left[raw] -= (is_rejected := left[raw] > 0)
            return not is_rejected

        texts = (redact(source_json(batch).to_pylist()) for batch in records)
        taken = Flags.of(
            pa.array([raw not in left or is_taken(raw) for raw in raws], pa.bool_())
            for raws in texts
        )
    return records.only(taken.mask) if taken.count(0) == len(rejects) else None


def _unknown(run: str, step: StepReport) -> str:
    leave = ", or leave that target as it is with --resume" * (step.outcome == "committed")
    return (
        f"run {run} left {step.left}, and which records those were can no longer be told. "
        f"Undo any edit of the job{leave}. Or look at the target; --start-over then delivers "
        "every record anew."
    )


def _held(
    step: StepReport, table: str, records: Spooled, scope: Scope, flow: Flow, dry_run: bool
) -> Load:
    """A table that passed by without a spool went into an empty one, which therefore tells.

    That is sure if it is as it was left, or has every record, or no row but those of records.
    """
    context = scope.contexts[step.name]
    held, found = _tallied(table, records, context, flow, dry_run)
    if found is None:
        found = held_among(records, held, context) if held.rows else Flags(records.rows or 0)
        if 0 in found and not found.count(1) == held.rows == step.tables.get(table):
            raise JobError(
                f"run {scope.run} left {step.left}, and its source or target has changed since, "
                "so it cannot be told which records are new. --resume ends that run as it is; "
                "--start-over delivers every record anew."
            )
    return _log_of(records.only(found.mask), scope, context)


def _tally_path(table: str, context: StepContext, flow: Flow) -> Path:
    return flow.tally_path(flow.leading_to(context.definition.sources[0].step)[0].step, table)


def _tallied(
    table: str, records: Spooled, context: StepContext, flow: Flow, dry_run: bool
) -> tuple[Scratch, Flags | None]:
    """The target's rows, and which records are among them if it is as it was left."""
    writer = context.definition.variants.get(table, context.definition.component)
    context.dry_run = dry_run  # The writer may have to put the rest of its commit in place.
    held = read_back(writer, table, context)
    context.dry_run = True
    tally = Tallied.saved(_tally_path(table, context, flow))
    return held, tallied_among(records, held, tally, writer.form, context) if tally else None


def _tallied_anew(
    context: StepContext, scope: Scope, flow: Flow, dry_run: bool
) -> Iterator[tuple[str, Load]]:
    """A log made from the target lacks the records that the source had lost, and may have again."""
    if not any(scope.path.glob("*.tally")):
        return
    remove_records(scope.run)
    for table in flow.tables(link := context.definition.sources[0]):
        if _tally_path(table, context, flow).exists():
            with context.attributing():
                records = flow.keep(context.step, table, flow.records(link, table))
                found = _tallied(table, records, context, flow, dry_run)[1]
            if found is not None:
                yield table, _log_of(records.only(found.mask), scope, context)


def _log_of(arrived: Records, scope: Scope, context: StepContext) -> Load:
    load = Load(ScratchShelf(context.scratch()), "", LoadName(), scope, context)
    load.add(map(record_digests, arrived))
    return load


def _delivered(
    step: StepReport,
    table: str,
    committed: bool,
    records: Records,
    scope: Scope,
    flow: Flow,
    ledger: Ledger,
) -> Load:
    context = scope.contexts[step.name]
    definition = context.definition
    writer = definition.variants.get(table, definition.component)
    load = Load(ScratchShelf(context.scratch()), "", LoadName(), scope, context)
    if committed or not writer.itemized:
        digests = map(record_digests, records)
        load.add(digests) if committed else load.doubt(digests)
        return load
    # In a dry run of the old one's id, a writer tells what its own log of format 1 says.
    context.load, keep = "delta", partial(flow.keep, step.name, table)
    stream = Delivery(table, records, keep, writer, context, ledger, [], False)
    Tracker(load, writer, scope, context).attach(stream)
    transaction = writer.begin(context)
    try:
        writer.write(transaction, stream)
    finally:
        transaction.abort()
    if step.written and not load.has_records and len(flow.tables(definition.sources[0])) == 1:
        raise JobError(_unknown(scope.run, step))
    return load


def _persist(found: Load, make: Callable[..., Load], job: Job, journal: Journal) -> str:
    def into(load: Load) -> str:
        with changing(load.shelf, job, journal):
            load.open("", lambda _: False, start_over=True)
            copy = partial(index.write_all, load.shelf)
            load.log.arrived = copy(found.digests(found.log.arrived))
            load.log.doubts = [
                Doubt(d.key, copy(found.digests(d.segments))) for d in found.log.doubts
            ]
            load.save()
        return reference(load)

    try:
        return into(make())
    except LevadaError:
        return into(make(in_store=True))
