"""Simulates histories of runs, and prints any that goes wrong as a call that replays it.

python -m tests.bench.histories 10000 [--seed 1] [--without watermark] [--target delta]
    [--mode mirror] [--capture]
"""

import argparse
import itertools
import signal
import sys

from tests.simulation.drawing import Fault, simulate
from tests.simulation.history import Services
from tests.simulation.setups import CAPTURED, LAKES, TARGETS
from tests.simulation.switches import RULES

SHORT, LONG = (80, 5), (5, 40)  # Histories for one seed, and their nights.


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("histories", type=int)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--without", choices=RULES, default="", help="a rule to switch off")
    parser.add_argument(
        "--target", action="append", choices=(*LAKES, "rest mirror"), help="in place of the usual"
    )
    parser.add_argument("--mode", action="append", choices=TARGETS)
    parser.add_argument("--capture", action="store_true", help="read PostgreSQL's log")
    options = parser.parse_args()
    narrowed = {"targets": options.target} | (CAPTURED if options.capture else {})
    narrowed |= {"modes": options.mode} if options.mode else {}
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that its servers stop.
    with Services() as services:
        tally = services.tally
        for seed in itertools.count(options.seed * 1_000_000):
            if (left := options.histories - tally["histories"] - tally["faults"]) <= 0:
                break
            try:
                count, nights = LONG if seed % 4 == 3 else SHORT
                simulate(services, min(left, count), seed, options.without, nights, **narrowed)
            except Fault as fault:
                tally["faults"] += 1
                print("FAULT {!r}\nreplay(services, {}, {})".format(*fault.args), flush=True)
                if options.without:
                    break
            print(dict(tally), file=sys.stderr, flush=True)
    print(dict(tally))
    return bool(tally["faults"])


if __name__ == "__main__":
    sys.exit(main())
