"""Carries out a call, here or in a process that can be killed, and makes it meet a fault."""

import itertools
import os
import pkgutil
import signal
from contextlib import ExitStack
from datetime import datetime
from typing import NamedTuple
from unittest.mock import patch

import levada_engine
from levada.errors import JobError, LevadaError
from levada_engine.resume.resolving import resolve
from levada_engine.state import editing
from tests import forked
from tests.e2e.dying import CALLS
from tests.simulation.switches import switched_off

STAGES = {name: CALLS[name] for name in ("staging", "commit", "settling", "publishing", "request")}
STAGES |= {
    "placing": CALLS["placing"],
    "reading": "levada_engine.running.spool:Spool.checkpoint",
    "state": "levada_engine.running.targets:Target.stage_state",
    "store": "levada_engine.state.shelves:StoreShelf.swap",
    "folder": "levada_toolkit.files.state_folder:StateFolder.swap",
}


class Moment(NamedTuple):
    side: str  # before or after
    stage: str
    nth: int


class Call(NamedTuple):
    file: str
    region: str
    home: str
    clock: int  # The machine's.
    resume: bool = False
    without: str = ""  # A rule that is switched off.


class Ending(NamedTuple):
    code: int | None  # None if it was killed.
    error: str = ""
    report: levada_engine.Report | None = None


def fail():
    raise LevadaError("the simulation made this fail.")


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def _meeting(moment, action):
    owner, _, method = STAGES[moment.stage].rpartition(".")
    owner, calls = pkgutil.resolve_name(owner), itertools.count(1)
    real = getattr(owner, method)

    def wrapped(*arguments, **keywords):
        due = next(calls) == moment.nth
        if due and moment.side == "before":
            action()
        result = real(*arguments, **keywords)
        if due and moment.side == "after":
            action()
        return result

    return patch.object(owner, method, wrapped)


def _machine(call):
    class Clock(datetime):
        @classmethod
        def now(cls, zone=None):
            return datetime.fromtimestamp(call.clock, zone)

    os.environ["LEVADA_HOME"] = call.home
    stack = ExitStack()
    stack.enter_context(patch("levada_engine.running.source.datetime", Clock))
    # Every owner is taken for dead at once, so compare-and-swap alone must keep runs apart.
    stack.enter_context(patch("levada_engine.resume.loads.LEASE_SECONDS", 0))
    stack.enter_context(switched_off(call.without))
    return stack


def run(call, moment=None, action=None):
    with _machine(call) as stack:
        if moment:
            stack.enter_context(_meeting(moment, action))
        params = {"region": call.region}
        try:
            report = levada_engine.run(call.file, params, check=False, resume=call.resume)
        except LevadaError as error:
            return Ending(2 if isinstance(error, JobError) else 1, str(error))
    if report.exit_code == 130:  # It is the simulation that is to stop.
        raise KeyboardInterrupt
    return Ending(report.exit_code, report.error or "", report)


def adopt(call):
    with _machine(call):
        request = levada_engine.Request(file=call.file, params={"region": call.region})
        editing.job_states(levada_engine.load_mapping(request), None, editing.adopt)


def settle(call, run_id, delivered):
    with _machine(call):
        resolve(run_id, delivered)


def _send_ending(pipe, *arguments):
    pipe.send(run(*arguments))


class Elsewhere:
    """A call in a process of its own, forked from one that has imported everything."""

    def __init__(self, *arguments):
        self._pipe, theirs = forked.context.Pipe(duplex=False)
        with theirs:
            self._process = forked.start(_send_ending, theirs, *arguments)

    def wait(self, seconds):
        return self._pipe.poll(seconds)

    def ending(self):
        with self._pipe:
            assert self.wait(90), "the run hangs"
            try:
                return self._pipe.recv()
            except EOFError:
                self._process.join()
                assert self._process.exitcode == -signal.SIGKILL
                return Ending(None)
            finally:
                self._process.join()
