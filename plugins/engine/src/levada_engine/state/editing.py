"""`levada state`: shows a job's feeds, and changes them by hand."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from levada.errors import JobError, LevadaError
from levada.secrets import redact
from levada.shape import Incremental
from levada_engine.jobs.mapping import Job
from levada_engine.journal import Journal
from levada_engine.report import Position
from levada_engine.resume.moves import adopt_addresses
from levada_engine.running.checks import check_connections
from levada_engine.running.looking import looking
from levada_engine.state.by_log import LogIncrement, audience_of, subscribers
from levada_engine.state.cursor import Cursor, is_time, point
from levada_engine.state.feeds import FeedState
from levada_engine.state.increment import Increment
from levada_engine.state.model import HEAD, Mark, Progress
from levada_engine.state.planning import Delta, changing
from levada_toolkit.capture import CaptureReader

Edit = Callable[[FeedState], None]
Found = tuple[Delta, tuple[str, str], FeedState]  # With its source step and table.


def reset(feed: FeedState) -> None:
    feed.progress = Progress(trusted=True, emptied=True)


def adopt(feed: FeedState) -> None:
    progress = feed.progress
    progress.trusted = True
    if progress.indexed_from and not feed.upserts:
        progress.start = progress.start or Mark(progress.indexed_from, progress.indexed_from)


def _adoptable(found: list[Found]) -> list[Found]:
    """A feed without a past stays new, as in a target whose commit a killed run did not reach."""
    feeds = [feed for _, _, feed in found if feed.route.reader.incremental]
    new = [feed for feed in feeds if not (feed.saved or feed.upgraded)]
    if new and new == feeds:
        raise JobError(f'"{new[0].name}" has no earlier feed to take over.')
    begun = {delta for delta, _, feed in found if feed.saved or feed.upgraded}
    return [each for each in found if each[0] in begun and each[2] not in new]


def setting(value: str) -> Edit:
    def edit(feed: FeedState) -> None:
        reader = feed.route.reader
        if not isinstance(reader.incremental, Incremental):
            raise JobError(f'"{feed.name}" follows no field, so it has no cursor to set.')
        start = Cursor(reader, reader.incremental).mark(value)
        saved = feed.progress.cursor if feed.progress.field == reader.incremental.field else None
        if saved and _kind(saved.value) not in ("text", _kind(start.value)):
            raise JobError(f'"{value}" cannot be compared with the cursor "{saved.cursor}".')
        feed.progress = Progress(reader.incremental.field, start, trusted=True, emptied=True)
        feed.target.foreign = True

    return edit


def _kind(value: str) -> str:
    return "time" if is_time(value) else "text" if isinstance(point(value), str) else "number"


def job_states(
    job: Job,
    table: str | None = None,
    edit: Edit | None = None,
    single: bool = False,
    may_lack: bool = False,
) -> list[dict[str, Any]]:
    """Each feed's state, after an `edit`, which may be for a `single` source table only."""
    if edit is adopt and adopt_addresses(job):
        edit, may_lack = None, True
    try:
        return _states(job, table, edit, single, may_lack)
    except LevadaError as error:
        if edit is reset and table is None and (slots := list(_cancel_unreachable(job))):
            raise LevadaError(
                f"{error}\nThe state stays, but {', '.join(slots)} has been dropped, so the source "
                "keeps no more log for this job. To run it again, use `--full-refresh`."
            ) from error
        raise


def _cancel_unreachable(job: Job) -> Iterator[str]:
    """A job is often retired after its tables or its target. The log must not pile up for ever."""
    readers = {name: step.component for name, step in job.steps.items()}
    logs = {n: r for n, r in readers.items() if isinstance(r, CaptureReader) and r.gives_changes}
    if not logs:
        return
    with looking(job) as (scope, _, _):
        with suppress(LevadaError):
            check_connections(scope)
            return  # The cause is another, such as a run that is at work.
        for name, reader in logs.items():
            with suppress(LevadaError), (context := scope.contexts[name]).attributing():
                subscription = reader.subscribe(context, [], None, audience_of(job, name))
                if (found := subscription.describe(None))["slot_status"] != "missing":
                    subscription.cancel()
                    yield f'the slot "{found["slot"]}"'


def _states(
    job: Job, table: str | None, edit: Edit | None, single: bool, may_lack: bool
) -> list[dict[str, Any]]:
    with looking(job) as (scope, flow, ledger):
        found: list[Found] = []
        for step in (step for step in job.steps.values() if step.kind == "writer"):
            for name in flow.tables(step.sources[0]):
                if any(flow.incremental(*each) for each in flow.origins(step.sources[0], name)):
                    (delta := Delta(step, name, scope, flow, ledger)).open(lock=bool(edit))
                    found += [(delta, s, f) for s, f in delta.feeds.items() if table in (None, *s)]
        found = [each for each in found if each[2].route.reader.incremental or not single]
        if not (found or may_lack):
            raise JobError("the job has no incremental table" + (f' "{table}".' if table else "."))
        if single and len(tables := dict.fromkeys(source[1] for _, source, _ in found)) > 1:
            raise JobError(f"choose a table with --table: {', '.join(tables)}.")
        found = _adoptable(found) if edit is adopt else found
        edited = {feed for _, _, feed in found} if edit is reset else set()
        for subscriber in subscribers(flow.increments.values()):
            if all(edited.issuperset(each.feeds) for each in subscriber.tables):
                subscriber.subscription.cancel()
        for delta in dict.fromkeys(delta for delta, _, _ in found) if edit else ():
            delta.state.feeds = [feed for own, _, feed in found if own is delta]
            for feed in delta.state.feeds:
                if edit is not adopt or feed.route.reader.incremental or feed.saved:
                    edit(feed)  # type: ignore[misc]
            with changing(delta.shelf, job, scope.journal):
                delta.state.stage()
            if single:
                _require_kept(delta, job, scope.journal)
        if edit not in (None, adopt):
            starts = {
                source[1]: _start_of(feed)
                for _, source, feed in found
                if feed.route.reader.incremental
            }
            scope.journal.note_cursors(job.name, redact(job.params), starts)
        shown = {
            (*source, feed.context.step): _shown(source, feed, flow.increments[source])
            for _, source, feed in found[::-1]
        }
        return [state for state in list(shown.values())[::-1] if state]


def _start_of(feed: FeedState) -> Position:
    start = feed.progress.start
    return Position(cursor=f"set to {start.cursor}" if start else "reset", time=None)


def _require_kept(delta: Delta, job: Job, journal: Journal) -> None:
    """A Delta or Iceberg table has nowhere to keep state until it exists."""
    with changing(delta.shelf, job, journal):
        if delta.shelf.get(HEAD) is None:
            raise JobError("the target can keep no state yet. Set `incremental.start` instead.")


def _shown(source: tuple[str, str], feed: FeedState, increment: Increment) -> dict[str, Any] | None:
    progress = feed.progress
    if not feed.route.reader.incremental:
        return None
    state: dict[str, Any] = {
        "step": source[0],
        "table": source[1],
        "target": feed.context.report.where,
    }
    if isinstance(increment, LogIncrement):
        state |= increment.shown(feed)
    elif progress.bookmark:
        state["bookmark"] = progress.bookmark
    elif progress.files:
        state["files"] = {name: file.version for name, file in progress.files.items()}
    else:
        cursor, watermark = progress.cursor or progress.start, progress.watermark or progress.start
        state |= {"cursor": cursor and cursor.cursor, "watermark": watermark and watermark.cursor}
    saved = feed.saved.signature if feed.saved and not progress.trusted else feed.signature
    return state | {"selection": {"source": saved.source, **saved.filters, "params": saved.params}}
