"""The journal's format versions."""

# Each entry takes the journal to the next format version. Released entries never change.
MIGRATIONS = (
    """
    CREATE TABLE runs (
        number INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT NOT NULL UNIQUE, job TEXT NOT NULL,
        kind TEXT NOT NULL, parent TEXT, fingerprint TEXT NOT NULL, status TEXT NOT NULL,
        started REAL NOT NULL, seconds REAL NOT NULL DEFAULT 0, cancel INTEGER NOT NULL DEFAULT 0,
        read INTEGER NOT NULL DEFAULT 0, written INTEGER NOT NULL DEFAULT 0,
        rejected INTEGER NOT NULL DEFAULT 0, filtered INTEGER NOT NULL DEFAULT 0,
        in_doubt INTEGER NOT NULL DEFAULT 0, request TEXT NOT NULL, report TEXT NOT NULL);
    CREATE INDEX runs_by_job ON runs (job, number);
    CREATE INDEX runs_by_job_status ON runs (job, status, number);
    CREATE INDEX runs_by_status ON runs (status, number);
    CREATE INDEX runs_by_parent ON runs (parent) WHERE parent IS NOT NULL;
    CREATE INDEX runs_by_start ON runs (started);
    CREATE TABLE attempts (
        run TEXT NOT NULL, number INTEGER NOT NULL, started REAL NOT NULL, ended REAL,
        status TEXT NOT NULL, error TEXT, PRIMARY KEY (run, number));
    CREATE TABLE rejects (
        run TEXT NOT NULL, step TEXT NOT NULL, "table" TEXT NOT NULL, position TEXT NOT NULL,
        reason TEXT NOT NULL, raw TEXT);
    CREATE INDEX rejects_by_run ON rejects (run);
    CREATE TABLE state (key TEXT PRIMARY KEY, value TEXT NOT NULL)
    """,
    """
    ALTER TABLE runs ADD COLUMN format INTEGER NOT NULL DEFAULT 1;
    CREATE INDEX runs_by_fingerprint ON runs (fingerprint, number)
    """,
    "ALTER TABLE runs ADD COLUMN deleted INTEGER NOT NULL DEFAULT 0",
)
