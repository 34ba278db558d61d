"""One kill: load old records, kill the load of new ones, and check before and after recovery."""

import json
import os
import signal
import subprocess
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import levada_engine
from levada.errors import JobError
from levada_engine.resume.resolving import resolve
from tests import forked
from tests.conftest import LEVADA
from tests.e2e import dying
from tests.e2e.places import PAGE, TARGETS, api

AT_COMMIT = ("before commit", "after commit", "after settling", "before finish", "after telling")
ELSEWHERE = (
    "before start",
    "after start",
    "after staging",
    "before cleaning",
    "after cleaning",
    "after finish",
)


class Kill(NamedTuple):
    target: str
    mode: str
    source: str  # csv or api
    moment: str | float  # Around a call, or after so many seconds.
    recovery: str  # resume or rerun
    nth: int = 1

    def __str__(self):
        return " - ".join(map(str, self))


def random_kill(rng, target, mode, seconds):
    """Half come at any moment of a process that takes about `seconds`, and half around a call."""
    own = [f"{side} {call}" for call in TARGETS[target].calls for side in ("before", "after")]
    moment = rng.choice([*AT_COMMIT, *ELSEWHERE, *own, *own])
    many = moment in own and (
        target in ("parts", "rest", "rest mirror", "data set", "s3 data set") or "steps" in mode
    )
    many |= target == "several" and moment.split()[1] in ("commit", "settling")
    return Kill(
        target,
        mode,
        rng.choice(["csv", "api"]),
        rng.choice([moment, round(seconds * rng.random() ** 0.4, 3)]),
        rng.choice(["resume", "rerun"]),
        rng.randint(1, 12 if target == "rest mirror" else 3) if many else 1,
    )


def in_process(*flags):
    try:
        report = levada_engine.run("job.json", check=False, resume="--resume" in flags)
    except JobError as error:
        return 2, {"error": str(error)}
    return report.exit_code, report.to_dict()


def as_command(*flags):
    done = subprocess.run([LEVADA, "run", "job.json", "--json", *flags], capture_output=True)
    return done.returncode, json.loads(done.stdout)


def killed(moment, nth, *arguments):
    """False if the command ended first."""
    if isinstance(moment, str):
        code = forked.exit_code(dying.command, moment, nth, *arguments)
    else:
        with subprocess.Popen([LEVADA, *arguments], stderr=subprocess.DEVNULL) as process:
            with suppress(subprocess.TimeoutExpired):
                process.wait(moment)
            process.kill()
        code = process.returncode
    assert code in (0, -signal.SIGKILL)
    return code != 0


def spools():
    return list(Path(os.environ["LEVADA_HOME"]).glob("spool/*"))


def last_run():
    with levada_engine.Journal() as journal:
        return journal.run("last")


def had_ended(earlier_id):
    """A kill can still hit a command that has reported its success, and has only to exit."""
    with levada_engine.Journal() as journal, suppress(JobError):
        run = journal.run("last")
        is_new = run["id"] != earlier_id and run["status"] == "succeeded"
        return is_new and not journal.is_unfinished(run)
    return False


class Trial:
    """Works in the current folder, with the journal in LEVADA_HOME."""

    def __init__(self, kill, services, server, run):
        self.kill, self.api, self.run = kill, server, run
        self.target = TARGETS[kill.target](services, server)
        self.delta, self.expected, self.offered = "delta" in kill.mode, [], 0
        source = server.reader if kill.source == "api" else {"read": "csv", "path": "in/*.csv"}
        if self.delta:
            source["incremental"] = {"field": "seq"} if kill.source == "api" else True
        steps = [source, *self.target.steps(kill.mode)]
        Path("job.json").write_text(json.dumps({"steps": steps}))
        Path("in").mkdir()

    def offer(self, name, ids):
        """Puts records in the source, and works out what the target should hold after a load."""
        rows, mode = [(number, name) for number in ids], self.kill.mode
        records = [{"id": n, "v": v, "seq": seq} for seq, (n, v) in enumerate(rows, self.offered)]
        self.offered += len(rows)
        self.api.records = (self.api.records if self.delta else []) + records
        lines = "".join("{id},{v},{seq}\n".format(**record) for record in records)
        Path("in", f"{name if self.delta else 'all'}.csv").write_text("id,v,seq\n" + lines)
        both = rows if mode in ("replace", "mirror", "history") else self.expected + rows
        self.expected = sorted(dict(both).items() if "upsert" in mode or "_by" in mode else both)

    def carry_out(self):
        kill, target = self.kill, self.target
        page = getattr(target, "page", PAGE)
        if kill.mode != "new":
            self.offer("old", range(8 * page))
            assert in_process()[0] == 0
        old, before = self.expected, kill.mode != "new" and last_run()["id"]
        self.offer("new", range(6 * page, 12 * page))
        if not killed(kill.moment, kill.nth, "run", "job.json"):
            assert sorted(target.rows()) == self.expected
            return ""
        if isinstance(kill.moment, float) and had_ended(before):
            assert sorted(target.rows()) == self.expected
            return ""
        time.sleep(0.05)  # A server may still be acting on the last thing that it was sent.
        self.check_after_kill(old, sorted(target.rows()))
        if self.delta:
            self.offer("late", range(20 * PAGE, 21 * PAGE))
        return self.recover()

    def check_after_kill(self, old, found):
        if found == old:
            return
        outcomes = {step["outcome"] for step in last_run()["report"]["steps"][1:]}
        if found == self.expected:
            assert "unchanged" not in outcomes
        else:
            assert not self.target.is_atomic(self.kill.mode), "neither old nor new"
            assert "in doubt" in outcomes

    def recover(self):
        code, report = self.run("--resume") if self.kill.recovery == "resume" else self.run()
        # A run that never reached the journal, or whose files have changed, is run anew.
        refused = code == 2 and self.kill.recovery == "resume"
        if refused:
            assert "nothing to resume" in report["error"] or self.delta, report["error"]
        if refused or (self.delta and self.kill.recovery == "resume" and code == 0):
            code, report = self.run()
        found, way = sorted(self.target.rows()), "refused" if refused else "finished"
        if code == 1 and "without a key" in self.kill.mode:
            assert not Counter(found) - Counter(self.expected)
            assert len(self.expected) - len(found) <= report["in_doubt"] == PAGE
            resolve(report["run"], delivered=found == self.expected)
            code, report = self.run()
            found, way = sorted(self.target.rows()), "resolved"
        assert code == 0, report["error"]
        assert found == self.expected, f"{len(found)} rows for {len(self.expected)}"
        assert self.target.leftovers() + spools() == []
        return way


def recovery_from(kill, services, run=in_process):
    """`finished`, `refused` (to resume) or `resolved`; empty if the command ended first."""
    with api() as server:
        return Trial(kill, services, server, run).carry_out()


def attempt(kill, services, run=in_process):
    return bool(recovery_from(kill, services, run))
