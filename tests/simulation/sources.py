"""Each kind of source shows the world's records, and gives the options that read them."""

import itertools
import json
import os
import sqlite3
from contextlib import closing

from tests.simulation.world import FIELDS

PAGE = 3
WHERE = "(region = ${region} or ${region} = 'all')"


class Source:
    names_its_transactions = has_been_read = False

    def __init__(self, world, folder, services):
        self.world, self.setup, self.folder, self.services = world, world.setup, folder, services
        self.incremental = {"field": "id" if self.setup.cursor == "id" else "changed"}
        self.answer = lambda: (True, 200)  # An API asks this before each page but the first.

    def show(self):
        """Before a run."""

    def begin(self, record):
        pass

    def commit(self, record):
        pass

    def disturb(self, how):
        """Changes no record."""

    def close(self):
        pass


class Sqlite(Source):
    def reader(self, edits):
        options = {"read": "sql", "url": self.url(edits)}
        if self.setup.selects_by == "filter":
            return options | {"table": "source"}
        where = WHERE + " and id > 0" * ("filter" in edits)
        gap = "\n  " if "layout" in edits else " "
        return options | {"query": gap.join(["select *", "from source", "where", where])}

    def url(self, edits):
        return f"sqlite:///{self.folder}/source.db"

    def _values(self):
        world = self.world
        return [world.values_of(record) for record in sorted(world.records, key=world.in_order)]

    def show(self):
        kind = "integer" if self.setup.cursor in ("id", "unix") else "text"
        with closing(sqlite3.connect(self.folder / "source.db")) as db, db:
            db.execute("pragma synchronous = off")
            db.execute(f"create table if not exists source ({_columns(kind)})")
            db.execute("delete from source")
            db.executemany("insert into source values (?, ?, ?, ?, ?, ?)", self._values())


def _columns(cursor):
    return f"id integer, name text, v integer, region text, day integer, changed {cursor}"


class Postgres(Sqlite):
    """Its uncommitted records are in real transactions."""

    names_its_transactions = True
    _INSERT = "insert into source values (%s, %s, %s, %s, %s, %s)"

    def __init__(self, *arguments):
        super().__init__(*arguments)
        kinds = {"instant": "timestamptz", "zoneless": "timestamp", "date": "date"}
        self._url, self._db = self.services.emptied("source")
        self._db.execute(
            f"create table source ({_columns(kinds.get(self.setup.cursor, 'bigint'))})"
        )
        self._open = {}

    def url(self, edits):
        return self._url.replace("127.0.0.1", "localhost") if "host" in edits else self._url

    def show(self):
        with self._db.transaction():
            self._db.execute("delete from source")
            self._db.cursor().executemany(self._INSERT, self._values())

    def begin(self, record):
        db = self._open[record] = self.services.postgresql.connect(self._url)
        db.execute("begin")
        db.execute(self._INSERT, self.world.values_of(record))

    def commit(self, record):
        with closing(self._open.pop(record)) as db:
            db.execute("commit")

    def close(self):
        for db in self._open.values():
            db.close()


class Capture(Postgres):
    """Read by its log, which gets only what has changed."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.incremental = True
        self._db.execute("alter table source add primary key (id)")

    def reader(self, edits):
        return {"read": "sql", "url": self.url(edits), "table": "source", "capture": True}

    def show(self):
        rows = self._values()
        with self._db.transaction():
            self._db.execute("delete from source where id <> all(%s)", [[row[0] for row in rows]])
            self._db.cursor().executemany(
                f"{self._INSERT} on conflict (id) do update set v = excluded.v "
                "where source.v <> excluded.v",
                rows,
            )

    def begin(self, record):
        if self.has_been_read:  # A first run would wait for it.
            super().begin(record)

    def commit(self, record):
        if record in self._open:
            super().commit(record)

    def disturb(self, how):
        rewrite = "alter table source alter day type integer using day + 0"
        if not self._open:
            self._db.execute("truncate source" if how == "touch" else rewrite)

    def close(self):
        super().close()
        for (name,) in self._db.execute("select pubname from pg_publication").fetchall():
            self._db.execute(f"drop publication {name}")
        self._db.execute("select pg_drop_replication_slot(slot_name) from pg_replication_slots")


class Rest(Source):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.services.api.routes["/source"] = self._page
        self.services.api.clock = lambda: self.world.now
        self.incremental["param"] = "since"

    def reader(self, edits):
        query = {"region": "${region}"} | ({"status": "any"} if "filter" in edits else {})
        host = "localhost" if "host" in edits else "127.0.0.1"
        return {
            "read": "rest",
            "url": f"http://{host}:{self.services.api.server_port}/source",
            "query": query if self.setup.selects_by == "source" else {},
            "records": "data",
            "paginate": {"type": "cursor", "cursor_path": "next", "cursor_param": "after"},
            "retries": 0,
            "timeout_seconds": 50 if "layout" in edits else 60,
        }

    def _page(self, query, *_):
        if "after" in query and (status := self.answer()[1]) != 200:
            return status, {}
        world, since, after = self.world, query.get("since"), json.loads(query.get("after", "[]"))
        found = [
            record
            for record in sorted(world.records, key=world.in_order)
            if query.get("region", "all") in ("all", record.region)
            and world.in_order(record) > tuple(after)
            and (not since or (cursor := world.cursor_of(record)) >= type(cursor)(since))
        ]
        data = [dict(zip(FIELDS, world.values_of(r), strict=True)) for r in found[:PAGE]]
        last = json.dumps(world.in_order(found[PAGE - 1])) if found[PAGE:] else None
        return 200, {"data": data, "next": last}


class Csv(Source):
    """One file that is written anew, and read by a cursor."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        (self.folder / "in").mkdir()
        self._times = itertools.count(10**9)

    def reader(self, edits):
        types = {"name": "text"} if "filter" in edits else {}
        return {"read": "csv", "path": f"{self.folder}/in/*.csv", "types": types}

    def show(self):
        self._write("all", sorted(self.world.records, key=self.world.in_order))

    def _write(self, name, records):
        lines = [FIELDS, *map(self.world.values_of, records)]
        text = "".join(",".join(map(str, line)) + "\n" for line in lines)
        if not (path := self.folder / "in" / f"{name}.csv").exists() or path.read_text() != text:
            path.write_text(text)
            self._touch(path)

    def _touch(self, path):
        os.utime(path, (time := next(self._times), time))


class Files(Csv):
    """Files that grow, are edited, touched and renamed, and are read by `incremental: true`."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.incremental, self._names = True, {}

    def reader(self, edits):
        return super().reader(edits) | ({"similar_files": "same"} if "similar" in edits else {})

    def show(self):
        for file in {0, *self._names, *(record.file for record in self.world.records)}:
            name = self._names.setdefault(file, str(file))
            self._write(name, [record for record in self.world.records if record.file == file])

    def disturb(self, how):
        if self._names:
            path = self.folder / "in" / f"{self._names[file := max(self._names)]}.csv"
            if how == "touch" or not self.setup.renames:
                self._touch(path)
            else:
                self._names[file] += "r"
                path.rename(path.with_stem(self._names[file]))


SOURCES = {"sqlite": Sqlite, "postgresql": Postgres, "rest": Rest, "csv": Csv, "files": Files}
SOURCES["capture"] = Capture
