"""Gathers the channels of one call, and tells each at most once how the call ended."""

import threading
import time
from collections.abc import Collection
from concurrent.futures import Future, wait
from contextlib import suppress
from contextvars import ContextVar
from pathlib import Path
from typing import TYPE_CHECKING, Any

from attrs import evolve

from levada.errors import JobError, LevadaError, Problem
from levada.secrets import redact
from levada_engine.jobs.document import located
from levada_engine.jobs.mapping import placeholders_for
from levada_engine.journal import Journal
from levada_engine.report import Report
from levada_engine.request import Request
from levada_toolkit.logs import log, working_for
from levada_toolkit.threads import in_background

if TYPE_CHECKING:
    from levada_engine.alerts.channels import Channel

DEADLINE_SECONDS, HURRIED_SECONDS = 10.0, 3.0
KILLED = "its process was killed before it could finish."
current = ContextVar["Alerts | None"]("alerts", default=None)


class Alerts:
    """A workflow's tasks and a session's mapping add their channels to those of their caller."""

    def __init__(self, events: Collection[str] = ("success", "failure", "rejects")) -> None:
        self._events = events  # Those that it tells of.
        self.channels: dict[str, Channel] = {}
        self.job = ""
        self.session: str | None = None
        self.written: dict[str | None, Any] = {}  # By file. An alert may quote these.
        self._telling = threading.Lock()
        self._told: Report | None = None
        self.has_looked = False
        self._earlier: Future[list[str]] | None = None

    def gather(self, data: dict[str, Any], request: Request) -> Request:
        """From a job file, before anything else in it is judged."""
        self.written[request.file] = data
        if "session" not in data and not self.job:
            self.job, self.session = _name_of(data, request), request.session
        if not data.get("notify"):
            return request
        from levada_engine.alerts.channels import channels_in

        placeholders = placeholders_for({"params": data.get("params")}, evolve(request, now=None))
        placeholders.problems = problems = list[Problem]()
        for channel in channels_in(placeholders.fill(data["notify"], ("notify",)), problems):
            known = self.channels.get(channel.url, channel)
            self.channels[channel.url] = channel._replace(on=channel.on | known.on)
        if problems:
            raise JobError(*located(problems, data))
        # A parameter that only an alert uses is no mistake.
        used = {name: request.params[name] for name in placeholders.used & request.params.keys()}
        own = {k: v for k, v in request.params.items() if k not in used or "session" in data}
        return evolve(request, params=own, inherited=request.inherited | used)

    def describe(self) -> list[str]:
        return [
            f"Alerts go to {channel.name}, on {' and '.join(sorted(channel.on))}."
            for channel in self.channels.values()
        ]

    def tell_of_kills(self) -> None:
        """As a run begins, since whatever killed the last one may kill this one too."""
        if self.has_looked or not self.channels:
            return
        self.has_looked = True
        with Journal() as journal:
            if killed := journal.killed(self.job):
                report = Report.from_dict(journal.run(killed[0][0])["report"])
                report.status, report.exit_code = "failed", 137
                report.error = KILLED + f" So were {len(killed) - 1} before it." * (len(killed) > 1)
                self._earlier = in_background(lambda: self._tell_of(report, killed))

    def _tell_of(self, report: Report, attempts: list[tuple[str, int]]) -> list[str]:
        if not (failures := self._send(report, DEADLINE_SECONDS)):
            with suppress(LevadaError), Journal() as journal:
                journal.explain(attempts, KILLED)
        return failures

    def tell(self, report: Report) -> Report:
        """The report that was told, by whichever thread came first, with any new warnings."""
        with self._telling:
            if self._told is None:
                self._told = report
                seconds = HURRIED_SECONDS if report.exit_code == 130 else DEADLINE_SECONDS
                with suppress(KeyboardInterrupt):  # It cannot change what the run did.
                    failures = self._send(report, seconds)
                    if self._earlier and wait([self._earlier], seconds).done:
                        failures += self._earlier.result()
                    report.warnings += dict.fromkeys(failures)
                    self._record(report, bool(failures))
            return self._told

    def tell_of_error(self, error: BaseException, request: Request) -> None:
        """Of a call that ends without a report."""
        is_stopped = isinstance(error, KeyboardInterrupt)
        why = str(error) if isinstance(error, LevadaError) else type(error).__name__
        report = Report(job=self.job or request.file or "job", status="failed")
        report.error = "the run was interrupted." if is_stopped else why
        report.exit_code = 130 if is_stopped else getattr(error, "exit_code", 1)
        for warning in self.tell(report).warnings:
            log.warning("Warning: %s", warning)

    def _record(self, report: Report, has_warnings: bool) -> None:
        if not (report.run and self.channels and (has_warnings or report.exit_code == 130)):
            return
        with suppress(LevadaError), Journal() as journal:
            journal.save(report)
            if report.exit_code == 130:  # The process may leave before the journal hears of it.
                journal.explain([(report.run, len(journal.run(report.run)["attempts"]))], "stopped")

    def _send(self, report: Report, seconds: float) -> list[str]:
        """What went wrong, for each channel that did not take it in time."""
        events = {"success" if report.status == "succeeded" else "failure"}
        events |= {"rejects"} if report.rejected else set()
        events.intersection_update(self._events)
        if not (due := [each for each in self.channels.values() if each.on & events]):
            return []
        from levada_engine.alerts.message import message_of

        text, data = message_of(report, self.written.values())
        sending = [
            in_background(lambda to=channel.listener: to.send(text, data, seconds))  # type: ignore[misc]
            for channel in due
        ]
        deadline, failures = time.monotonic() + seconds, []
        for channel, future in zip(due, sending, strict=True):
            try:
                future.result(max(deadline - time.monotonic(), 0))
                with working_for(report.run):
                    log.info("Told %s.", channel.name)
            except Exception as error:
                why = str(error).rstrip(".") or f"no answer in {seconds:g} s"
                failures.append(redact(f"The alert to {channel.name} was not delivered: {why}."))
        return failures


def _name_of(data: dict[str, Any], request: Request) -> str:
    """As the journal knows it. The job itself may be too flawed to say."""
    name = data.get("name")
    if isinstance(name, str) and "steps" in data and ("${" in name or "(%" in name):
        with suppress(JobError):
            name = placeholders_for(data, request).fill(name)
    fallback = "workflow" if "workflow" in data else "job"
    return str(redact(name or (str(Path(request.file).resolve()) if request.file else fallback)))
