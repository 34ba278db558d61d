"""What the cases of paths.py are made of."""

import os
import shutil
import sys
from functools import partial
from itertools import islice
from pathlib import Path

from tests.bench.contenders import job
from tests.bench.data import orders
from tests.bench.measure import ROOT, measure
from tests.bench.race import Race

ROWS = 300_000
CSV = {"read": "csv", "path": "in.csv"}


def bare(*arguments):
    return [sys.executable, ROOT / "tests/bench/bare.py", *arguments]


def put(source, name="in.csv"):
    Path(name).unlink(missing_ok=True)
    os.link(source, name)


def fill_inbox(rows, files):
    """The orders, in so many files."""
    shutil.rmtree("inbox", ignore_errors=True)
    os.mkdir("inbox")
    with open(orders(rows, "csv"), "rb") as lines:
        header = next(lines)
        for number in range(files):
            part = islice(lines, -(-rows // files))
            Path(f"inbox/{number:04}.csv").write_bytes(header + b"".join(part))


def case(steps, floor, new_target, found, expected, nights=()):
    """`steps` and `floor` are functions of a target.

    Each of `nights` sets the source up. A contender loads all but the last before it is timed.
    """

    def by_command(target):
        return job(*steps(target))

    def by_api(target):
        return [sys.executable, ROOT / "tests/bench/with_api.py", by_command(target)[-1]]

    def prepared(name):
        target = new_target()
        for number, set_up in enumerate(nights):
            if number:
                measure(commands[name](target))
            set_up()
        return target

    commands = {"levada": by_command, "api": by_api, "floor": floor}
    return Race(commands, prepared, found, expected)


def inputs(*paths):
    """Nights on which in.csv is each of these."""
    return [partial(put, path) for path in paths]
