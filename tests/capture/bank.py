"""pgbench's bank as a source. Its four sums are equal after every whole transaction."""

import json
import signal
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

from tests.bench.measure import LEVADA

SUMS = {"accounts": "abalance", "tellers": "tbalance", "branches": "bbalance", "history": "delta"}
RUN = [LEVADA, "run", "job.json"]


class Bank:
    def __init__(self, server, target_server, accounts=100_000, mode="mirror"):
        self.server, self.target_server, self._accounts = server, target_server, accounts
        self.source, self.target = server.database(), target_server.database()
        self._current = "WHERE _valid_to IS NULL" * (mode == "history")
        self.create(server, self.source)
        server.sql(
            self.source,
            f"INSERT INTO pgbench_accounts SELECT generate_series(1, {accounts}), 1, 0, ''",
            "INSERT INTO pgbench_tellers SELECT n, 1, 0 FROM generate_series(1, 10) n",
            "INSERT INTO pgbench_branches VALUES (1, 0)",
            "VACUUM ANALYZE",
        )
        reading = {"read": "sql", "url": self.source, "tables": "pgbench_*", "capture": True}
        writing = {"write": "sql", "url": self.target, "mode": mode}
        Path("job.json").write_text(json.dumps({"steps": [reading, writing]}))
        script = [server.programs / "pgbench", "--show-script=tpcb-like"]
        text = subprocess.run(script, capture_output=True, text=True).stderr
        Path("bank.sql").write_text(text.replace("100000 * :scale", str(accounts)))

    @staticmethod
    def create(server, url):
        subprocess.run(
            [server.programs / "pgbench", "-iIdtp", url], check=True, capture_output=True
        )
        server.sql(url, "ALTER TABLE pgbench_history ADD id bigserial PRIMARY KEY")

    def pgbench(self, *options):
        command = [self.server.programs / "pgbench", "-nf", "bank.sql", *options, self.source]
        return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)

    @contextmanager
    def trading(self, rate):
        with running(self.pgbench("-c2", "-T3600", f"-R{rate}")):
            yield

    def require_whole_transactions(self):
        """One statement sees one state of the target."""
        if self.target_server.sql(self.target, "SELECT to_regclass('pgbench_history')")[0][0]:
            sums = (
                f"(SELECT coalesce(sum({column}), 0) FROM pgbench_{name} {self._current})"
                for name, column in SUMS.items()
            )
            (found,) = self.target_server.sql(self.target, f"SELECT {', '.join(sums)}")
            assert len(set(found)) == 1, found

    def digests(self, server, url, where=""):
        keys = {"accounts": "aid", "tellers": "tid", "branches": "bid", "history": "id, mtime"}
        return [
            server.sql(
                url,
                f"SELECT count(*), sum(hashtext(row({keys[name]}, {column})::text)) "
                f"FROM pgbench_{name} {where}",
            )
            for name, column in SUMS.items()
        ]

    def is_equal(self):
        found = self.digests(self.target_server, self.target, self._current)
        return found == self.digests(self.server, self.source)

    def slots(self):
        own = "SELECT slot_name FROM pg_replication_slots WHERE database = current_database()"
        return self.server.sql(self.source, own)


@contextmanager
def running(process):
    try:
        yield process
    finally:
        process.send_signal(signal.SIGKILL)
        process.wait()


def following(*options):
    with open("said.txt", "a") as said, open("report.json", "w") as report:
        command = [*RUN, "--follow", "--json", *options]
        return running(subprocess.Popen(command, stdout=report, stderr=said))


def until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, Path("said.txt").read_text()
        time.sleep(0.05)
