import json
from pathlib import Path

from levada_engine.jobs.loading import load_mapping
from levada_engine.request import Request
from levada_engine.state.editing import job_states
from tests.sql.helper import Database, ok, run

LOG = {"write": "json", "path": "log/{table}-{uuid}.jsonl"}
# Text that does not compress, and so is stored apart from its row.
LARGE = "(SELECT string_agg(md5(n::text || {}), '') FROM generate_series(1, 200) AS n)"


class Source(Database):
    def reader(self, **options):
        return super().reader(**{"capture": True, **options})

    def slots(self):
        return self.sql(
            "SELECT slot_name, confirmed_flush_lsn - '0/0' FROM pg_replication_slots "
            "WHERE database = current_database()"
        )

    def publications(self):
        return self.sql("SELECT pubname FROM pg_publication")

    def position(self):
        return self.sql("SELECT pg_current_wal_lsn() - '0/0'")[0][0]

    def steps(self, target, reading=None, **options):
        table = None if "tables" in (reading or {}) else "t"
        writing = target.writer(**{"mode": "mirror", "table": table, **options})
        return self.reader(**reading or {}), writing

    def mirror(self, target, reading=None, **options):
        return ok(run(*self.steps(target, reading, **options)))

    def log(self, **options):
        """The records of the files that one more run adds."""
        before = set(Path("log").glob("*.jsonl"))
        ok(run(self.reader(**options), LOG))
        return self.logged(before)

    def logged(self, before=frozenset()):
        files = sorted(set(Path("log").glob("*.jsonl")) - before)
        lines = (line for file in files for line in file.read_text().split("\n") if line)
        return [json.loads(line, parse_float=str) for line in lines]


def changes(records, *names):
    return [(record["_levada_change"], *(record[name] for name in names)) for record in records]


def states(steps, edit=None, table=None):
    job = {"name": "test", "steps": list(steps)}
    return job_states(load_mapping(Request(job=job)), table, edit)


def texts(db, table="t"):
    """Each row as the server spells it."""
    return sorted(row for (row,) in db.sql(f'SELECT r::text FROM "{table}" AS r'))
