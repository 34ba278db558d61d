"""Change capture between two PostgreSQL servers: whole processes, each result checked.

python -m tests.bench.capture [backlog] [follow] [large] [kills] [restarts] [--scale 0.1]
"""

import argparse
import os
import random
import signal
import statistics
import subprocess
import tempfile
import time
from contextlib import closing
from pathlib import Path

from tests import servers
from tests.bench.measure import LEVADA, compile_levada, measure, median
from tests.capture.bank import RUN, Bank, following, until


def show(case, figure, goal=""):
    print(f"| {case} | {figure} | {goal} |", flush=True)


def retire():
    measure([LEVADA, "state", "reset", "job.json"])


def by_subscription(bank, url, newest):
    with closing(bank.target_server.connect(url)) as db:
        started = time.perf_counter()
        db.execute("ALTER SUBSCRIPTION own ENABLE")
        while db.execute("SELECT max(id) FROM pgbench_history").fetchone()[0] != newest:
            time.sleep(0.02)
        return time.perf_counter() - started


def backlog(source, target, arguments):
    count, ours, theirs = int(200_000 * arguments.scale), [], []
    for _ in range(arguments.runs):
        bank = Bank(source, target, accounts=1_000_000 if arguments.scale >= 1 else 100_000)
        bank.create(target, url := target.database())
        source.sql(bank.source, "CREATE PUBLICATION own FOR ALL TABLES")
        target.sql(url, f"CREATE SUBSCRIPTION own CONNECTION '{bank.source}' PUBLICATION own")
        measure(RUN)
        syncing = "SELECT FROM pg_subscription_rel WHERE srsubstate NOT IN ('r', 's')"
        while target.sql(url, syncing):
            time.sleep(0.1)
        target.sql(url, "ALTER SUBSCRIPTION own DISABLE")
        name = bank.source.rpartition("/")[2]
        source.sql(bank.source, f"ALTER DATABASE {name} SET synchronous_commit = off")
        assert bank.pgbench("-Mprepared", f"-t{count}").wait() == 0
        for each in (url, bank.target):
            target.sql(each, "VACUUM ANALYZE", "CHECKPOINT")
        source.sql(bank.source, "VACUUM ANALYZE", "CHECKPOINT")
        ours.append(measure(RUN))
        theirs.append(by_subscription(bank, url, count))
        assert bank.is_equal() and bank.digests(target, url) == bank.digests(source, bank.source)
        target.sql(url, "DROP SUBSCRIPTION own")
        retire()
    own, other = median(ours), statistics.median(theirs)
    figures = f"{own.seconds:.2f} s, {own.cpu_seconds:.2f} s of CPU, {own.peak_mb:.0f} MB"
    show(f"Backlog of {count:,} transactions", figures)
    show("The same by a subscription", f"{other:.2f} s; ratio {own.seconds / other:.2f}", "1.0")


def megabytes(process):
    pages = int(Path(f"/proc/{process.pid}/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE") / 2**20


def follow(source, target, arguments):
    bank, seconds, lags, sizes = Bank(source, target), max(60 * arguments.scale, 10), [], []
    measure(RUN)
    newest = "SELECT localtimestamp - mtime FROM pgbench_history ORDER BY id DESC LIMIT 1"
    with following() as process:
        with bank.trading(500), closing(target.connect(bank.target)) as db:
            until(lambda: db.execute(newest).fetchone())
            time.sleep(2)
            deadline = time.monotonic() + seconds
            while time.monotonic() < deadline:
                lags.append(db.execute(newest).fetchone()[0].total_seconds())
                sizes.append(megabytes(process))
                time.sleep(0.05)
        until(bank.is_equal)
        process.send_signal(signal.SIGTERM)
        assert process.wait() == 0
    rate = "SELECT count(*) / extract(epoch FROM max(mtime) - min(mtime)) FROM pgbench_history"
    show(
        f"`--follow` under {source.sql(bank.source, rate)[0][0]:.0f} transactions a second",
        f"{statistics.median(lags):.2f} s behind, at most {max(lags):.2f} s; "
        f"{sizes[len(sizes) // 4]:.0f} MB, then {sizes[-1]:.0f} MB",
        "Under 2 s",
    )
    retire()


def large(source, target, arguments):
    bank, rows = Bank(source, target), int(5_000_000 * arguments.scale)
    measure(RUN)
    filling = "INSERT INTO pgbench_history SELECT 1, 1, n, 0, now() FROM generate_series(1, {}) n"
    source.sql(bank.source, filling.format(rows))
    timing = measure(RUN)
    assert bank.is_equal()
    ((spilled,),) = source.sql(
        bank.source, "SELECT sum(spill_bytes) FROM pg_stat_replication_slots"
    )
    figures = (
        f"{timing.seconds:.2f} s, {timing.peak_mb:.0f} MB; {spilled} bytes spilled at the source"
    )
    show(f"One transaction of {rows:,} rows", figures, "Under 400 MB")
    retire()


def kills(source, target, arguments):
    rng, count = random.Random(20), int(100 * arguments.scale)
    for mode in ("mirror", "history"):
        bank = Bank(source, target, 20_000, mode)
        with bank.trading(300):
            for number in range(count):
                with following("--every", "0"):
                    time.sleep(rng.uniform(0.3, 2.5))
                bank.require_whole_transactions()
                if number % 10 == 9:
                    source.sql(
                        bank.source, f"ALTER TABLE pgbench_tellers ADD c{number} int DEFAULT 1"
                    )
        subprocess.run(RUN, check=True, capture_output=True)
        assert bank.is_equal() and len(bank.slots()) == 1
        assert "Error" not in Path("said.txt").read_text(), Path("said.txt").read_text()
        if mode == "history":  # Each transaction is a version, of all the tables at once.
            ((wrong,),) = target.sql(
                bank.target,
                "SELECT count(*) FROM (SELECT _valid_from, sum(sum(delta)) OVER (ORDER BY "
                "_valid_from) AS total FROM pgbench_history GROUP BY 1) AS h JOIN pgbench_branches "
                "USING (_valid_from) WHERE total <> bbalance",
            )
            assert wrong == 0, wrong
        show(f"{count} kills under pgbench, {mode}", "only whole transactions; equal at the end")
        retire()


def restarts(source, target, arguments):
    bank, count = Bank(source, target, 2000), max(int(40 * arguments.scale), 4)
    measure(RUN)
    with following() as process:
        for number in range(count):
            how = signal.SIGQUIT if number % 4 < 2 else signal.SIGINT  # A crash, or a shutdown.
            with bank.trading(100):
                time.sleep(1.5)
                with (source, target)[number % 2].stopped(how):
                    time.sleep(1)
            bank.require_whole_transactions()
            until(bank.is_equal)
        process.send_signal(signal.SIGTERM)
        assert process.wait() == 0
    show(f"`--follow` through {count} restarts of either server", "equal after each")
    retire()


def main():
    cases = {case.__name__: case for case in (backlog, follow, large, kills, restarts)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"of: {', '.join(cases)}")
    parser.add_argument("--scale", type=float, default=1, help="multiplies rows and time")
    parser.add_argument("--runs", type=int, default=3)
    arguments = parser.parse_args()
    compile_levada()
    print("| Case | Result | Goal |\n|---|---|---|")
    with (
        servers.postgres(True, ["wal_level=logical"]) as source,
        servers.postgres(True, ["wal_retrieve_retry_interval=10ms"]) as target,
        tempfile.TemporaryDirectory() as folder,
    ):
        os.chdir(folder)
        os.environ["LEVADA_HOME"] = os.path.abspath("home")
        for name in arguments.cases or cases:
            cases[name](source, target, arguments)


if __name__ == "__main__":
    main()
