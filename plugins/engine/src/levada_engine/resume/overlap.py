"""What an unfinished delta has sent for one selection is not sent again for another.

Its feed tells only once it has finished. Until then, such records move from its log to the other's.
"""

from collections.abc import Callable, Iterator
from contextlib import closing

import pyarrow as pa

from levada.errors import LevadaError
from levada_engine.resume.loads import BUSY, Load, log_of
from levada_engine.resume.model import LoadLog, LoadName
from levada_engine.running.context import Busy, Scope, StepContext
from levada_engine.running.scratch import Scratch
from levada_engine.state import index
from levada_engine.state.index import Flags
from levada_engine.state.model import HEAD, head_of


def overlapping(load: Load) -> Iterator[tuple[str, LoadLog]]:
    """The other unfinished deltas of this source, for this account."""
    for key in head_of(load.shelf.get(HEAD)).loads if load.name.feeds else ():
        log = None if load.stands_for(key) else log_of(load.shelf, key)
        name = log and log.name
        is_alike = name and name.feeds == load.name.feeds
        if log and name and is_alike and not load.name.login.is_anothers(name.login):
            yield key, log


def take_arrivals(
    load: Load,
    unsent: Callable[..., Scratch],
    own: Scratch,
    scope: Scope,
    context: StepContext,
) -> Iterator[Flags]:
    """The rows that each other load has delivered.

    `unsent(*fields)` gives digests as another log has them, null for a row that has arrived.
    """
    for key, log in overlapping(load):
        due = unsent(*log.fields)
        doubted = (digests for each in log.doubts for digests in load.digests(each.segments))
        is_doubted = any(index.match(due, doubted, context.scratch))
        rows = index.match(due, load.digests(log.arrived), context.scratch)
        if not (is_doubted or any(rows)):
            continue
        with closing(Load(load.shelf, key, LoadName(), scope, context)) as other:
            other.open("" if context.dry_run else scope.owner, lambda _: False, start_over=False)
            if other.log.arrived != log.arrived:
                raise Busy(BUSY)
            if is_doubted:
                raise LevadaError(
                    f"run {log.run} has left some of these records in doubt, for another "
                    "selection. Run that one again, or look at the target and say "
                    f"`levada resolve {log.run} --delivered`, or `--resend`."
                )
            if not context.dry_run:
                load.add(rows.chosen(own))
                _remove(other, rows.chosen(due), context)
        yield rows


def _remove(load: Load, digests: Iterator[pa.Array], context: StepContext) -> None:
    arrived = context.scratch()
    for each in load.digests(load.log.arrived):
        arrived.add(each)
    gone = index.match(arrived, digests, context.scratch)
    kept = Flags(b"\1" * len(gone)).unless(gone)
    load.log.arrived = index.write_all(load.shelf, kept.chosen(arrived))
    load.save()
