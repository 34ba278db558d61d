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
    """
    ALTER TABLE runs ADD COLUMN is_stale INTEGER NOT NULL DEFAULT 0;
    CREATE INDEX runs_stale ON runs (number) WHERE is_stale;
    CREATE INDEX runs_by_name ON runs (
        coalesce(json_extract(request, '$.session'), job), status, number);
    CREATE INDEX runs_of_no_task ON runs (status, number) WHERE parent IS NULL;
    CREATE TABLE latest (number INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE);
    INSERT INTO latest SELECT max(number), coalesce(json_extract(request, '$.session'), job)
        FROM runs NOT INDEXED WHERE parent IS NULL AND NOT json_extract(request, '$.dry_run')
        GROUP BY 2;
    CREATE TABLE log (
        run TEXT NOT NULL, time REAL NOT NULL, level TEXT NOT NULL, step TEXT,
        message TEXT NOT NULL);
    CREATE INDEX log_by_run ON log (run);
    CREATE TABLE folded (id TEXT NOT NULL UNIQUE, started REAL NOT NULL);
    CREATE TRIGGER run_removed AFTER DELETE ON runs BEGIN
        DELETE FROM latest WHERE number = old.number;
        DELETE FROM log WHERE run = old.id;
    END;
    DROP INDEX rejects_by_run;
    CREATE INDEX rejects_in_order ON rejects (run, printf('%s %4d%s%12s', "table",
        length(rtrim(position, '0123456789')), rtrim(position, '0123456789'),
        substr(position, length(rtrim(position, '0123456789')) + 1)))
    """,
    "CREATE INDEX runs_by_params ON runs (job, json_extract(report, '$.params'), number)",
)
