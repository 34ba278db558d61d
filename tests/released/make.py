"""Makes `stored/` by running the jobs in `jobs/` with Levada 0.1.0.

    python -m tests.released.make PATH/TO/levada

It needs PostgreSQL and MariaDB with their dump programs. All that it keeps is as 0.1.0 wrote it,
except that the folder and the servers' addresses become `<folder>`, `<api>` and so on. 0.1.0 also
stores SHA-256 digests of texts that hold these places. Those texts are noted as it hashes them, so
that restore.py can make the digests of any other place without knowing how they are composed.
"""

import json
import os
import re
import shutil
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from hashlib import sha256
from pathlib import Path
from urllib.parse import urlsplit

from levada_devkit.conformance import serving
from tests import servers
from tests.released import world
from tests.released.restore import DIGEST, DIGEST_START
from tests.released.world import HERE, STORED, Api, Database, files_in, write

FOLDER = Path("/tmp/levada-0.1.0")
JOBS, HOME = FOLDER / "jobs", FOLDER / "home"
KINDS = ("reader", "writer", "auth", "paginator", "storage", "transform")
KILLED = -9


class Program:
    def __init__(self, path):
        self._path = os.path.abspath(path)
        plugins = world.install(FOLDER / "site", [HERE / "plugins/levada-ledger"])
        self._variables = world.VARIABLES | {
            "LEVADA_HOME": str(HOME),
            "HASHED_TEXTS": str(FOLDER / "hashed.jsonl"),
            "PYTHONPATH": f"{HERE / 'tracing'}{os.pathsep}{plugins}",
            "PYTHONDONTWRITEBYTECODE": "1",
        }

    def __call__(self, *arguments, code=0, cwd=JOBS, **variables):
        command, env = [self._path, *arguments], self._variables | variables
        done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, encoding="utf-8")
        assert done.returncode == code, (arguments, done.returncode, done.stderr)
        return done.stdout


def create_tables(databases):
    for engine, database in databases.items():
        moment = "timestamptz" if engine == "postgresql" else "datetime"
        database.sql(
            "CREATE TABLE orders (id integer PRIMARY KEY, region varchar(10), "
            f"amount decimal(10, 2), updated_at {moment}, note text)"
        )
        database.add_orders(world.ORDERS)
    databases["sqlite"].sql(
        "CREATE TABLE days (id integer, day text)",
        "CREATE TABLE failed_halfway (id integer, name text)",
    )


def run_each_kind_of_job(levada):
    for job in ("mapping.yaml", "mapping.json", "session.yaml", "workflow.yaml"):
        levada("run", job)
    levada("run", "strict.yaml", code=1)
    levada("run", "dataworks.json", "-p", "bizdate=20250301")
    target = ("sqlite:///shop.db", "--table", "saved", "--mode", "upsert", "--key", "id")
    levada("copy", "contacts.csv", *target, "-r", "types.name=text", "--save", "saved.yaml")


def run_incremental_jobs(levada):
    calls = [(target, []) for target in ("file", "api")]
    calls += [(mode, ["--profile", e]) for e in world.ENGINES for mode in ("append", "upsert")]
    for target, profile in calls:
        levada("run", f"orders_{target}.yaml", *profile)
        levada("run", f"one_region_{target}.yaml", "-p", "region=north", *profile)
        for region in ("north", "south"):
            levada("run", f"two_regions_{target}.yaml", "-p", f"region={region}", *profile)
        if target != "upsert":
            levada("run", f"inbox_{target}.yaml", *profile)
    levada("run", "tickets.yaml")
    levada("run", "ledger.yaml")


def leave_runs_unfinished(levada, api, sqlite):
    statuses = {"throttled": 429, "batches": 503, "throttled_delta": 503, "throttled_table": 429}
    statuses |= {"doubt": 502, "doubt_with_key": 502, "doubt_delta": 502}
    for job, status in (statuses | {"refused": 422, "two_tasks": 403}).items():
        api.trouble = (5, status)
        levada("run", f"{job}.yaml", code=1)
    api.trouble = None
    sqlite.sql(
        "CREATE TRIGGER closed BEFORE INSERT ON failed_halfway WHEN new.id = 5 "
        "BEGIN SELECT raise(ABORT, 'closed for stocktaking'); END"
    )
    levada("run", "failed_halfway.yaml", code=1)
    sqlite.sql("DROP TRIGGER closed")
    for job in ("two_targets.yaml", "two_targets_delta.yaml"):
        levada("run", job, code=1, FAULT="fail file 1")
    for engine in world.ENGINES:
        for job, fault in (("killed_halfway", "batch 2"), ("killed_committing", "commit 1")):
            levada("run", f"{job}.yaml", "--profile", engine, code=KILLED, FAULT=f"kill {fault}")
    api.page_seconds = 1  # Pages that come faster share a checkpoint.
    levada("run", "killed_reading.yaml", code=KILLED, FAULT="kill page 2")
    levada("run", "killed_sending.yaml", code=KILLED, FAULT="kill request 5")


def history(levada):
    """Asked of a copy, so that the journal has not yet noticed the last kill."""
    home = {"LEVADA_HOME": str(shutil.copytree(HOME, FOLDER / "copy"))}
    runs = json.loads(levada("runs", "--json", "--limit", "1000", **home))
    for run in runs:
        run["rejects"] = list(map(json.loads, levada("rejects", run["run"], **home).splitlines()))
    return runs


def dump_sqlite(path):
    with closing(sqlite3.connect(path)) as connection:
        names = ("user_version", "journal_mode")
        settings = [
            f"PRAGMA {n} = {connection.execute(f'PRAGMA {n}').fetchone()[0]};" for n in names
        ]
        return "\n".join([*connection.iterdump(), *settings, ""])


def dump_server(url):
    parts = urlsplit(url)
    if parts.scheme == "postgresql":
        command = ["pg_dump", "--inserts", "--no-owner", url]
    else:
        command = ["mariadb-dump", "--no-defaults", "--compact", "--skip-extended-insert"]
        command += ["--skip-ssl", f"-h{parts.hostname}", f"-P{parts.port}", f"-u{parts.username}"]
        command += [f"-p{parts.password}", parts.path[1:]]
    lines = subprocess.check_output(command, encoding="utf-8").splitlines()
    # Without comments, and without settings that an older server or a plain client lacks.
    noise = ("--", "/*", "\\", "SET ", "SELECT pg_catalog")
    return "".join(f"{line}\n" for line in lines if line and not line.startswith(noise))


def collect_files():
    """Text by name, or bytes for a spool. SQLite files become dumps."""
    found, given = {}, files_in(HERE / "jobs")
    for name, path in files_in(FOLDER).items():
        own = name.startswith(("home/", "jobs/")) and name.removeprefix("jobs/") not in given
        if own and name.endswith(".db"):
            found[f"{name}.sql"] = dump_sqlite(path)
        elif own and not name.endswith((".db-wal", ".db-shm")):
            content = path.read_bytes()
            found[name] = content if name.endswith(".arrow") else content.decode()
    return found


def digests_of(places, stored):
    """The texts whose digests are stored and depend on a place, in the order they were hashed."""
    texts = dict.fromkeys(
        map(json.loads, (FOLDER / "hashed.jsonl").read_text("utf-8").splitlines())
    )
    marks, moving = list(places.values()), {}
    for text in texts:
        if any(mark in text for mark in marks):
            marks.append(start := sha256(text.encode()).hexdigest()[:DIGEST_START])
            moving[start] = text
    needed = {found[:DIGEST_START] for found in re.findall(DIGEST, stored)}
    for start, text in reversed(moving.items()):
        if start in needed:
            needed |= {found[:DIGEST_START] for found in re.findall(DIGEST, text)}
    return {start: text for start, text in moving.items() if start in needed}


def store(files, places):
    for name, content in files.items():
        if isinstance(content, str):
            for label, place in places.items():
                content = content.replace(place, f"<{label}>")
        write(STORED / name, content if isinstance(content, bytes) else content.encode())


def as_json(data):
    return json.dumps(data, indent=1) + "\n"


def make(levada, api, address, databases):
    assert "levada-engine 0.1.0" in levada("plugins", cwd=FOLDER), "This is not Levada 0.1.0."
    places = {"folder": str(FOLDER), "api": address}
    places |= {engine: databases[engine].url.partition("@")[2] for engine in world.ENGINES[1:]}
    world.copy_jobs(JOBS, places)
    write(HOME / "connections.yaml", f"crm: {{base_url: 'http://{address}'}}\n".encode())
    create_tables(databases)
    started = time.time()
    run_each_kind_of_job(levada)
    run_incremental_jobs(levada)
    leave_runs_unfinished(levada, api, databases["sqlite"])
    times = {"started": started, "ended": time.time()}
    files = {"history.json": as_json(history(levada)), "api.json": as_json(api.state())}
    files |= collect_files()
    files |= {f"{engine}.sql": dump_server(databases[engine].url) for engine in world.ENGINES[1:]}
    stored = "\n".join([*files, *(each for each in files.values() if isinstance(each, str))])
    files["making.json"] = as_json(times | {"digests": digests_of(places, stored)})
    shutil.rmtree(STORED, ignore_errors=True)
    store(files, places)
    (scaffolds := STORED / "scaffolds").mkdir()
    for kind in KINDS:
        levada("new-plugin", f"old-{kind}", "--kind", kind, cwd=scaffolds)


def main(program):
    FOLDER.mkdir(mode=0o700)
    try:
        with servers.postgres() as pg, servers.mariadb() as my, serving(api := Api()) as served:
            databases = {
                "sqlite": Database(JOBS / "shop.db"),
                "postgresql": Database(pg.database(), pg),
                "mariadb": Database(my.database(), my),
            }
            make(Program(program), api, urlsplit(served.url).netloc, databases)
    finally:
        shutil.rmtree(FOLDER)


if __name__ == "__main__":
    main(*sys.argv[1:])
