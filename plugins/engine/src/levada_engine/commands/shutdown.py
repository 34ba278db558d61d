"""How a command that runs a job ends: soon after a signal, and with its run's exit code."""

import atexit
import json
import os
import shutil
import signal
import socket
import threading
import time
from contextlib import suppress
from typing import TYPE_CHECKING

from levada_engine.commands.output import say, summary

if TYPE_CHECKING:
    from levada_engine.alerts.telling import Alerts
    from levada_engine.folders import Lock
    from levada_engine.report import Report

GRACE_SECONDS = 1.3
_TELLING_SECONDS = 0.3
_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class Shutdown:
    """A signal unwinds the run. If a driver or an upload holds that up, the process just leaves:
    a run is as safe against that as against a kill."""

    def __init__(self, as_json: bool) -> None:
        from levada_engine import folders

        self.report: Report | None = None  # The last one seen.
        self.alerts: Alerts | None = None
        self.signalled = threading.Event()
        self._as_json, self._code = as_json, 130
        self._telling = threading.Lock()
        self._unreported = folders.unreported = dict[str, folders.Lock]()
        # Python's own handlers wait for the main thread to return from C. This socket does not.
        self._signals, self._wakeup = socket.socketpair()
        self._wakeup.setblocking(False)
        signal.set_wakeup_fd(self._wakeup.fileno())
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        threading.Thread(target=self._watch, daemon=True).start()
        atexit.register(self._leave)

    def tell(self, report: "Report", lines: list[str] | None = None) -> None:
        """A closed pipe cannot change what the run did, so it does not change the exit code."""
        if threading.current_thread() is threading.main_thread():
            for number in _SIGNALS:
                signal.signal(number, lambda *_: None)
        if not self._telling.acquire(blocking=False):
            time.sleep(_TELLING_SECONDS)  # Lets the other thread finish.
            return
        from levada_toolkit.logs import working_for

        self._code = report.exit_code
        with suppress(OSError), working_for(report.run):
            for line in lines or summary(as_logged(report, self.alerts)):
                say(line)
        with suppress(OSError):
            last = json.dumps(report.to_dict(), default=str) + "\n" if self._as_json else ""
            print(last, end="", flush=True)

    def _watch(self) -> None:
        while self._signals.recv(1)[0] not in _SIGNALS:
            pass
        self.signalled.set()
        time.sleep(GRACE_SECONDS)
        report = self.given_up()
        if self.alerts:
            from levada_engine.observing import close_observers

            report = self.alerts.tell(report)
            close_observers()
        # Its pipe may be full.
        last_words = threading.Thread(target=self.tell, args=[report], daemon=True)
        last_words.start()
        last_words.join(_TELLING_SECONDS)
        self._leave()
        os._exit(self._code)

    def given_up(self) -> "Report":
        from levada_engine.report import Report

        report = Report.from_dict(self.report.to_dict()) if self.report else Report()
        if report.status == "running":
            report.status, report.exit_code = "failed", 130
            report.error = "the run was interrupted."
            for step in report.steps:
                step.in_doubt = step.passed if step.outcome == "in doubt" else step.in_doubt
            report.add_up()
        return report

    def _leave(self) -> None:
        """Skips Python's teardown, which crashes if a thread is still inside a native library."""
        if self._telling.locked():
            for run, lock in self._unreported.items() if self._code == 0 else ():
                _forget(run, lock)
            os._exit(self._code)


def as_logged(report: "Report", alerts: "Alerts | None") -> "Report":
    """A JSON log is shipped elsewhere, so it gets no value that an error quotes."""
    from levada_engine.commands.logs import is_json

    if not is_json():
        return report
    from levada_engine.alerts.values import without_values

    return without_values(report, alerts.written.values() if alerts else ())


def _forget(run: str, lock: "Lock") -> None:
    """Nothing slow may follow the lock's removal, or a kill there would pass for a success."""
    from levada_engine.folders import spool_of

    with suppress(OSError):
        for path in spool_of(run).glob("*.arrow"):
            os.open(path, os.O_RDONLY)  # The room of an open file is freed only by the exit.
    lock.unlink()
    shutil.rmtree(spool_of(run), ignore_errors=True)
