"""Puts `stored/` back, as if 0.1.0 had run in this folder, with these servers, a day ago."""

import json
import re
import sqlite3
import time
from contextlib import closing
from datetime import UTC, datetime, timedelta
from hashlib import sha256

from tests.released.world import STORED, copy_jobs, files_in, fill, write

AGE_SECONDS = 86_400
DIGEST_START = 12  # 0.1.0 cuts its digests to several lengths, of which this is the least.
DIGEST = r"[0-9a-f]{12,64}"


class Relocation:
    """Rewrites a stored text for other places and another time."""

    def __init__(self, places):
        making = json.loads((STORED / "making.json").read_bytes())
        self.places, self._started, self._ended = places, making["started"], making["ended"]
        self._shift = time.time() - AGE_SECONDS - self._ended
        self._digests = {}
        for start, text in making["digests"].items():
            self._digests[start] = sha256(self._moved(text).encode()).hexdigest()

    def __call__(self, text):
        text = re.sub(r"\b\d{10}\.\d+\b", lambda found: repr(float(found[0]) + self._shift), text)
        text = re.sub(r'(?<="now": ")[^"]+', self._shifted_moment, text)
        for moment in (self._started, self._ended):  # `_levada_state.saved`
            text = text.replace(_day(moment), _day(moment + self._shift))
        # A spool notes when the machine was started, and trusts less of itself after a restart.
        booted = time.time() - time.monotonic()
        text = re.sub(r'(?<=\["attempt", 0, )[\d.]+', repr(booted), text)
        return self._moved(text)

    def _moved(self, text):
        def digest(found):
            return self._digests.get(found[0][:DIGEST_START], found[0])[: len(found[0])]

        return fill(re.sub(DIGEST, digest, text), self.places)

    def _shifted_moment(self, found):
        return (datetime.fromisoformat(found[0]) + timedelta(seconds=self._shift)).isoformat()

    def read(self, name):
        return self((STORED / name).read_bytes().decode())


def _day(moment):
    return f"'{datetime.fromtimestamp(moment, UTC):%Y-%m-%d}'"


def restore_files(folder, relocation):
    """Makes `home` and `jobs` in the folder."""
    copy_jobs(folder / "jobs", relocation.places)
    for name, stored in files_in(STORED).items():
        if not name.startswith(("home/", "jobs/")):
            continue
        path = folder / relocation(name).removesuffix(".sql")
        if name.endswith(".sql"):
            write(path, b"")
            with closing(sqlite3.connect(path)) as connection:
                connection.executescript(f"PRAGMA synchronous = OFF; {relocation.read(name)}")
        elif name.endswith(".arrow"):
            write(path, stored.read_bytes())
        else:
            write(path, relocation.read(name).encode())


def restore_database(database, engine, relocation):
    database.sql(*filter(None, relocation.read(f"{engine}.sql").split(";\n")))
