"""An API under a new host name may be the old one, which must not get its records again."""

import re

from levada.errors import JobError
from levada.secrets import redact
from levada_engine.jobs.graph import Step
from levada_engine.jobs.mapping import Job, digest
from levada_engine.resume.loads import log_of, segments_of
from levada_engine.resume.planning import load_of
from levada_engine.running.context import Scope
from levada_engine.running.flow import Flow
from levada_engine.running.looking import looking
from levada_engine.state.model import HEAD, Signature, head_of
from levada_engine.state.planning import FORMER, may_move, route_of, store_shelf
from levada_engine.state.shelves import Shelf, StoreShelf
from levada_engine.state.signature import signature_of

_ADDRESSES = "addresses"  # By the name of its shelf, each that a step has sent to; the last, last.
_HOST = re.compile(r"^\w+://(\[.*?\]|[^/:?#]*)")


class Move:
    """Another port, path, credential, parameter, profile or session is another target."""

    def __init__(self, step: Step, table: str, scope: Scope, flow: Flow) -> None:
        self._step, self._table, self._scope, self._flow = step, table, scope, flow
        job, self._context = scope.job, scope.contexts[step.name]
        target, request = job.timeless.steps[step.name], job.request
        place = _HOST.sub("", target.variants.get(table, target.component).identity())
        name = "" if "://" in job.name else job.name  # A copy is named by its addresses.
        sender = digest(name, step.name, request.profile, request.session, request.bind)
        self._own = store_shelf(scope, step, table)
        self._note = self._shelf(digest(_ADDRESSES, sender, place.replace("{table}", table)))
        self._addresses: dict[str, str] = dict(self._note.get(_ADDRESSES) or ())

    def _shelf(self, name: str) -> StoreShelf:
        return StoreShelf(self._scope.store, self._context, name)

    def _feeds(self, shelf: Shelf) -> list[Signature]:
        scope, flow, job = self._scope, self._flow, self._scope.job
        origins = flow.origins(self._step.sources[0], self._table)
        sources = (source for origin in origins for source in flow.incremental(*origin))
        routes = (route_of(job.timeless, scope, flow, s, self._step, self._table) for s in sources)
        own = {(d.source, d.params) for d in (signature_of(r, job).digests for r in routes)}
        found = (feed.signature for feed in head_of(shelf.get(HEAD)).feeds.values())
        return [each for each in found if (each.digests.source, each.digests.params) in own]

    def _is_unfinished(self, shelf: Shelf) -> bool:
        own = load_of(self._step, self._table, self._scope, self._flow).name
        logs = (log_of(shelf, key) for key in head_of(shelf.get(HEAD)).loads)
        names = (log.name for log in logs if log and log.name and segments_of(log))
        wanted = own.call, own.source, own.login.digest
        return any((name.call, name.source, name.login.digest) == wanted for name in names)

    def _former(self) -> str | None:
        """The shelf of an address that has some of these records, if this one has none."""
        last_first, login = list(self._addresses)[::-1], self._scope.job.logins[self._step.name]
        if not last_first or last_first[0] == self._own.name:
            return None
        if self._feeds(self._own) or self._is_unfinished(self._own):
            return None
        for name in last_first:
            if any(each.login.digest == login.digest for each in self._feeds(self._shelf(name))):
                return name
        return last_first[0] if self._is_unfinished(self._shelf(last_first[0])) else None

    def check(self) -> None:
        request, where = self._scope.job.request, redact(self._context.report.where)
        if not (request.start_over or request.full_refresh) and (former := self._former()):
            same = "`levada state adopt FILE`" if request.file else "a run with the old address"
            raise JobError(
                f"this job has sent records to {self._addresses[former]}. If {where} is the same "
                f"API, {same} goes on from there. If it is another, run once with --start-over."
            )
        if list(self._addresses)[-1:] != [self._own.name] and not request.dry_run:
            others = [[name, at] for name, at in self._addresses.items() if name != self._own.name]
            self._note.swap(_ADDRESSES, lambda _: [*others, [self._own.name, where]])

    def adopt(self) -> bool:
        if not (former := self._former()):
            return False
        if (head := head_of(self._own.get(HEAD))).feeds or head.loads:
            raise JobError(
                f"{self._context.report.where} has the state of another job, so it cannot take "
                f"that of {self._addresses[former]}. Use `levada state set`."
            )
        self._own.swap(FORMER, lambda _: former)
        return True


def adopt_addresses(job: Job) -> bool:
    """Whether a target has got the state of its former address."""
    has_moved = False
    with looking(job) as (scope, flow, _):
        for step in (s for s in job.steps.values() if s.kind == "writer" and s.component.itemized):
            for table in flow.tables(step.sources[0]):
                if may_move(step.variants.get(table, step.component)):
                    has_moved |= Move(step, table, scope, flow).adopt()
    return has_moved
