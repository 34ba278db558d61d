"""Runs the installed command, and sends it SIGKILL around a real call.

python dying.py "after commit" 1 run job.yaml
"""

import itertools
import os
import pkgutil
import runpy
import signal
import sys
from pathlib import Path

CALLS = {
    "start": "levada_engine.journal:Journal.start",
    "checkpoint": "levada_engine.running.spool:Spool.checkpoint",
    "staging": "levada_engine.running.targets:Target.stage",
    "commit": "levada_engine.running.targets:Target.commit",
    "settling": "levada_engine.running.targets:Target.settle",
    "publishing": "levada_toolkit.files.staged:Staged.publish",
    "placing": "levada_toolkit.datasets.log:Log._create",
    "removing": "levada_toolkit.datasets.log:Log._remove",
    "logging": "levada_toolkit.datasets.log:Log.commit_load",
    "transaction": "levada_sql.load.session:Session.checkpoint",
    "transfer": "levada_sql.load.transfer:Transfer.send",
    "session": "levada_sql.load.session:Session.commit",
    "table": "levada_toolkit.lakes.state:State.save",
    "log": "levada_delta.log:Log.append",
    "catalog": "levada_iceberg.catalog:Catalog.commit",
    "request": "levada_rest.write.sending:Send._attempt",
    "reply": "levada_rest.write.sending:Send._outcome",
    "cleaning": "levada_engine.running.context:Scope.close",
    "finish": "levada_engine.journal:Journal.finish",
    "telling": "levada_engine.commands.shutdown:Shutdown.tell",
}


def arm(moment, nth):
    side, name = moment.split()
    owner, _, method = CALLS[name].rpartition(".")
    owner, calls = pkgutil.resolve_name(owner), itertools.count(1)
    real = getattr(owner, method)

    def fatal(*arguments, **keywords):
        due = next(calls) == nth
        result = None if due and side == "before" else real(*arguments, **keywords)
        if due:
            os.kill(os.getpid(), signal.SIGKILL)
        return result

    setattr(owner, method, fatal)


def command(moment, nth, *arguments):
    arm(moment, int(nth))
    sys.argv[:] = [str(Path(sys.executable).with_name("levada")), *arguments]
    runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    command(*sys.argv[1:])
