"""`run --follow`: a job in rounds, each of which is a run like any other."""

import gc
import re
import signal
import time
from contextlib import suppress

from attrs import evolve

from levada.errors import Interrupted, JobError, LevadaError
from levada.secrets import redact
from levada_engine import folders
from levada_engine.alerts.telling import Alerts
from levada_engine.commands.output import say, summary
from levada_engine.commands.shutdown import Shutdown, as_logged
from levada_engine.dispatch import execute
from levada_engine.jobs.loading import load_mapping
from levada_engine.journal.folding import FoldingJournal, summed
from levada_engine.report import Report
from levada_engine.request import Request

_TRIES = 4  # Failures in a row while every end answers, after which waiting will not help.
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.5, 5.0
_TELLING_SECONDS = 60


class Follower:
    def __init__(self, shutdown: Shutdown, request: Request, every: float) -> None:
        self._shutdown, self._every = shutdown, every
        self._request = evolve(request, follows=True)
        self._total: Report | None = None  # Of the rounds that have succeeded.
        self._last: Report | None = None
        self._alerts = Alerts()
        self._said: set[str] = set()
        self._told = time.monotonic()
        self._failures = self._refusals = 0
        self._is_overdue = False  # Whether a round has had one more tick since a signal.

    def run(self) -> Report:
        """Until a signal, or a failure that is no outage."""
        request, stopping = self._request, self._shutdown.signalled
        for flag, is_given in {"dry-run": request.dry_run, "now": request.now}.items():
            if is_given:
                raise JobError(f"--follow and --{flag} exclude each other.")
        load_mapping(request)
        folders.unreported = None  # No round doubles anything, whoever has heard of the last.
        for number in (signal.SIGINT, signal.SIGTERM):  # A short round may as well finish.
            signal.signal(number, lambda *_: None)
        while not stopping.is_set():
            started, report = time.monotonic(), self._round()
            if report.status == "succeeded":
                self._succeeded(report)
                stopping.wait(started + self._every - time.monotonic())
            elif report.exit_code == Interrupted.exit_code or stopping.is_set():
                break
            elif self._is_hopeless(report):
                return self._ending(report)
            else:
                pause = _FIRST_PAUSE_SECONDS * 2 ** min(self._failures - 1, 10)
                stopping.wait(min(pause, _LONGEST_PAUSE_SECONDS))
        is_clean = self._total and not (self._last and self._last.in_doubt)
        return self._ending((self._total if is_clean else self._last) or self._shutdown.given_up())

    def _round(self) -> Report:
        is_new_outage = self._total and not self._failures
        self._alerts = Alerts(events={"rejects", *["failure"] * bool(is_new_outage)})
        self._alerts.has_looked = self._last is not None
        try:
            report = execute(self._request, self._watch, alerts=self._alerts)
        except LevadaError as error:
            if isinstance(error, JobError) and not self._total:
                raise
            report = Report(status="failed", error=redact(str(error)), exit_code=error.exit_code)
        if self._last and self._last.run and report.run:
            with suppress(LevadaError), FoldingJournal() as journal:
                journal.fold(self._last.run, report)
        gc.collect()  # The command has set a threshold that would let many rounds' garbage pile up.
        if not self._last:
            gc.freeze()  # Mostly modules, which no later collection need walk.
        self._last = report
        return report

    def _watch(self, report: Report) -> None:
        self._shutdown.report = self._total or report
        if self._is_overdue:
            raise Interrupted
        self._is_overdue = self._shutdown.signalled.is_set()

    def _succeeded(self, report: Report) -> None:
        is_news = self._failures or not self._total or report.rejected
        self._total = self._shutdown.report = summed(self._total, report) if self._total else report
        self._request = evolve(self._request, full_refresh=False, start_over=False, resume=False)
        self._failures = self._refusals = 0
        remarks = {re.sub(r"[\d,]+", "", each) for each in report.notes + report.warnings}
        if is_news or remarks - self._said:
            self._say(summary(as_logged(report, self._alerts)))
        elif time.monotonic() - self._told > _TELLING_SECONDS and report.read:
            self._say([f"So far: read {self._total.read:,}, written {self._total.written:,}."])
        self._said = remarks if is_news else self._said | remarks

    def _say(self, lines: list[str]) -> None:
        self._told = time.monotonic()
        with suppress(OSError):
            for line in lines:
                say(line)

    def _is_hopeless(self, report: Report) -> bool:
        """An outage is told from any other failure by trying the connections."""
        self._failures += 1
        if report.exit_code == JobError.exit_code:
            return True
        try:
            execute(evolve(self._request, action="connect"))
            self._refusals += 1
        except LevadaError:
            if not (self._total or self._has_begun(report)):
                return True
            self._refusals = 0
        if self._refusals < _TRIES and (error := str(report.error)) not in self._said:
            self._said = {error}
            self._say([f"Error: {as_logged(report, self._alerts).error}", "Trying again."])
        return self._refusals >= _TRIES

    def _has_begun(self, report: Report) -> bool:
        """Otherwise the job has never been seen to work."""
        return bool(report.read) or self._failures > 1

    def _ending(self, report: Report) -> Report:
        if self._total and report is not self._total:
            report = summed(self._total, report)
        alerts = self._shutdown.alerts = Alerts(events={"success", "failure"})
        alerts.channels, alerts.written = self._alerts.channels, self._alerts.written
        # Without its id, or the counts of all rounds could be stored as those of the last.
        return evolve(alerts.tell(evolve(report, run=None, notes=[])), run=report.run)
