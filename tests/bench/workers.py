"""Times a latency-bound workflow on one worker and on two, and checks what it wrote.

python -m tests.bench.workers [--slices 48] [--latency 1] [--threads 2] [--runs 3]

The goal is 1.7 times as fast on two.
"""

import argparse
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from tests.conftest import LEVADA
from tests.dask.cluster import Cluster
from tests.workflow.support import mapping, serving, workflow


def timed(flow, cluster, slices):
    started = time.perf_counter()
    command = [LEVADA, "run", flow, "--worker", cluster.address]
    done = subprocess.run(command, capture_output=True, text=True)
    seconds = time.perf_counter() - started
    assert done.returncode == 0, done.stderr
    for number in range(slices):
        written = flow.with_name(f"{number}.csv")
        assert written.read_text() == f"n\n{number}\n"
        written.unlink()
    return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--slices", type=int, default=48)
    parser.add_argument("--latency", type=float, default=1, help="Seconds for each slice's page.")
    parser.add_argument("--threads", type=int, default=2, help="Of each worker.")
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name, serving() as api, Cluster(Path(name)) as cluster:
        folder = Path(name)
        os.environ["LEVADA_HOME"] = str(folder / "caller")
        api.before = lambda _: time.sleep(options.latency)
        mapping(folder / "get.yaml", api.reader(n="${item}"), "${item}.csv")
        task = {"run": "get.yaml", "for_each": list(range(options.slices))}
        flow = workflow(task, file=folder / "flow.yaml")
        medians = []
        for workers in (1, 2):
            cluster.join(f"worker-{workers}", options.threads)
            times = [timed(flow, cluster, options.slices) for _ in range(options.runs)]
            medians.append(statistics.median(times))
            print(f"{workers} of 2 workers: {medians[-1]:.2f} s", flush=True)
    print(f"Two are {medians[0] / medians[1]:.2f} times as fast as one.")


if __name__ == "__main__":
    main()
