"""Loaded into the 0.1.0 program by make.py, to note what it hashes and to stop it on cue."""

import hashlib
import itertools
import json
import os
import pkgutil
import signal

CALLS = {
    "commit": "levada_engine.running.targets:Target.commit",
    "batch": "levada_sql.session:Session.checkpoint",
    "page": "levada_engine.running.spool:Spool.checkpoint",
    "request": "levada_rest.sending:Send._attempt",
    "file": "levada_files.staging:StagedFile.publish",
}
sha256 = hashlib.sha256


def noting_sha256(data=b"", **options):
    with open(os.environ["HASHED_TEXTS"], "a", encoding="utf-8") as log:
        log.write(json.dumps(bytes(data).decode(errors="replace")) + "\n")
    return sha256(data, **options)


def arm(action, name, nth):
    """The nth call either ends in SIGKILL (`kill`), or does not happen and raises (`fail`)."""
    owner, _, method = CALLS[name].rpartition(".")
    owner, calls = pkgutil.resolve_name(owner), itertools.count(1)
    real = getattr(owner, method)

    def faulty(*arguments, **keywords):
        due = next(calls) == int(nth)
        if due and action == "fail":
            raise pkgutil.resolve_name("levada.errors:LevadaError")("no space left on device.")
        result = real(*arguments, **keywords)
        if due:
            os.kill(os.getpid(), signal.SIGKILL)
        return result

    setattr(owner, method, faulty)


hashlib.sha256 = noting_sha256
if fault := os.environ.get("FAULT"):
    arm(*fault.split())
