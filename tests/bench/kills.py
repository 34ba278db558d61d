"""Kills real runs, and checks each target after the kill and after recovery.

python -m tests.bench.kills 500 [--seed 1] [--target sqlite]
"""

import argparse
import itertools
import os
import random
import sys
import tempfile
import time
import traceback
from collections import Counter
from contextlib import chdir
from pathlib import Path

from tests.e2e.places import TARGETS, Services
from tests.e2e.trial import as_command, attempt, in_process, random_kill
from tests.servers import shared_servers


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kills", type=int)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--target", action="append", choices=TARGETS)
    options = parser.parse_args()
    rng, kills, faults = random.Random(options.seed), Counter(), 0
    cases = [(name, mode) for name in options.target or TARGETS for mode in TARGETS[name].modes]
    seconds = dict.fromkeys(TARGETS, 0.6)  # How long a whole command last took.

    def timed(*flags):
        started = time.monotonic()
        ending = as_command(*flags)
        seconds[target] = time.monotonic() - started
        return ending

    with shared_servers, Services() as services:
        for target, mode in itertools.cycle(cases):
            if kills.total() == options.kills:
                break
            kill = random_kill(rng, target, mode, seconds[target])
            recovery = timed if rng.random() < 0.15 else in_process  # Which is far cheaper.
            with tempfile.TemporaryDirectory() as folder, chdir(folder):
                os.environ["LEVADA_HOME"] = str(Path(folder, "home"))
                try:
                    kills[target] += attempt(kill, services, recovery)
                except AssertionError:
                    kills[target], faults = kills[target] + 1, faults + 1
                    print(f"FAULT {kill}\n{traceback.format_exc(-1)}", flush=True)
            print(kills.total(), kill, file=sys.stderr)
    print(f"{kills.total()} kills, {faults} faults:", dict(kills))
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main())
