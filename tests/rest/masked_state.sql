BEGIN TRANSACTION;
CREATE TABLE attempts (
        run TEXT NOT NULL, number INTEGER NOT NULL, started REAL NOT NULL, ended REAL,
        status TEXT NOT NULL, error TEXT, PRIMARY KEY (run, number));
CREATE TABLE rejects (
        run TEXT NOT NULL, step TEXT NOT NULL, "table" TEXT NOT NULL, position TEXT NOT NULL,
        reason TEXT NOT NULL, raw TEXT);
CREATE TABLE runs (
        number INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT NOT NULL UNIQUE, job TEXT NOT NULL,
        kind TEXT NOT NULL, parent TEXT, fingerprint TEXT NOT NULL, status TEXT NOT NULL,
        started REAL NOT NULL, seconds REAL NOT NULL DEFAULT 0, cancel INTEGER NOT NULL DEFAULT 0,
        read INTEGER NOT NULL DEFAULT 0, written INTEGER NOT NULL DEFAULT 0,
        rejected INTEGER NOT NULL DEFAULT 0, filtered INTEGER NOT NULL DEFAULT 0,
        in_doubt INTEGER NOT NULL DEFAULT 0, request TEXT NOT NULL, report TEXT NOT NULL);
CREATE TABLE state (key TEXT PRIMARY KEY, value TEXT NOT NULL);
INSERT INTO "state" VALUES('53f4c92e4378ed9a3dd243351c9ceb16','{"cursor": "2", "value": "2", "field": "id", "floor": "2", "seen": "btzs8fdYKuM5G5Dp"}');
INSERT INTO "state" VALUES('010987941136179cc824fbb6e899a1ae','{"cursor": "2", "value": "2", "field": "id", "floor": "2", "seen": "btzs8fdYKuM5G5Dp"}');
INSERT INTO "state" VALUES('a1f45140661e0eff04d01010df229761','{"cursor": "2", "value": "2", "field": "id", "floor": "2", "seen": "btzs8fdYKuM5G5Dp"}');
INSERT INTO "state" VALUES('9a9b774e225725dc1fb33c4abd5f8983','{"cursor": "2", "value": "2", "field": "id", "floor": "2", "seen": "btzs8fdYKuM5G5Dp"}');
INSERT INTO "state" VALUES('4fac829ead8abcad2de31b402bb6b593','{"cursor": "2", "value": "2", "field": "id", "floor": "2", "seen": "btzs8fdYKuM5G5Dp"}');
INSERT INTO "state" VALUES('e05c65f7c91613d062d40f18733b3e6f','{"files": {"http://api.test/a.json?jwt=k3y7Fq92xz": "ebbba0e3c8e1580a2ded14c00d3df8938fae7f36614c4fc3f9dc72bd31bfd1d0"}}');
INSERT INTO "state" VALUES('51cfe0ad525a4c4e4a011efef6f08a6b','{"files": {"http://api.test/hooks/k3y7Fq92xz?code=k3y7Fq92xz": "ebbba0e3c8e1580a2ded14c00d3df8938fae7f36614c4fc3f9dc72bd31bfd1d0"}}');
CREATE INDEX runs_by_job ON runs (job, number);
CREATE INDEX runs_by_job_status ON runs (job, status, number);
CREATE INDEX runs_by_status ON runs (status, number);
CREATE INDEX runs_by_parent ON runs (parent) WHERE parent IS NOT NULL;
CREATE INDEX runs_by_start ON runs (started);
CREATE INDEX rejects_by_run ON rejects (run);
DELETE FROM "sqlite_sequence";
COMMIT;
PRAGMA user_version = 1;
