"""Times whole processes."""

import compileall
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import nullcontext
from pathlib import Path
from typing import NamedTuple

from tests.bench.serial import sampling

ROOT = Path(__file__).parents[2]
LEVADA = str(Path(sys.executable).with_name("levada"))


class Timing(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_mb: float


def compile_levada():
    """An installed package has its bytecode, as the peers do."""
    for folder in ("kernel", "plugins", "contrib"):
        compileall.compile_dir(ROOT / folder, quiet=2)


def measure(command, env=None, killed=False, runnable=None):
    """A child's peak memory starts from its parent's, so the caller should stay small.

    A list given as `runnable` gets samples of how many of the child's threads could run.
    """
    with tempfile.TemporaryFile("w+") as log:
        started = time.perf_counter()
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=os.environ | (env or {})
        )
        with nullcontext() if runnable is None else sampling(process.pid, runnable):
            _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        if status != signal.SIGKILL * killed:
            log.seek(0)
            raise RuntimeError(f"{command[0]} failed:\n{log.read()[-3000:]}")
    return Timing(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def median(timings):
    return Timing(*map(statistics.median, zip(*timings, strict=True)))


def duckdb_command(statement):
    code = "import sys, duckdb; print(duckdb.execute(sys.argv[1]).fetchall())"
    return [sys.executable, "-c", code, f"SET enable_progress_bar = false; {statement}"]


def duckdb(statement):
    """The rows of a statement as text, from a process of its own."""
    return subprocess.check_output(duckdb_command(statement), text=True).strip()
