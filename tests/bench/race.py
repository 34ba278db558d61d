"""The loop of every benchmark: the contenders take turns, and each result is checked."""

import argparse
import json
import os
import sys
from collections.abc import Callable
from fnmatch import fnmatch
from typing import NamedTuple

from tests.bench.measure import ROOT, Timing, measure, median
from tests.bench.track import new_track

_SAVED = ROOT / ".tools/bench/seconds.json"
_ENOUGH_SECONDS = 6  # Another contender is not run again once it has taken so long in all.


class Race(NamedTuple):
    commands: dict[str, Callable]  # From a target to the command. Levada's is named `levada`.
    target: Callable  # From a contender's name to a new target.
    found: Callable  # From a target to what it holds.
    expected: object
    goal: float | None = None


class Result(NamedTuple):
    goal: float | None
    levada: Timing
    others: dict[str, float]  # Their seconds.
    saved: set[str]  # The others whose seconds are from an earlier call.
    runnable: list[int]  # Samples of how many of Levada's threads could run.
    round_trips: int

    def seconds(self, name):
        mark = "*" * (name in self.saved)
        return f"{self.others[name]:.2f}{mark}" if name in self.others else ""

    def costs(self):
        """The cells of COSTS."""
        shares = (f"{self.runnable.count(n) / len(self.runnable):.0%}" for n in (1, 0))
        return [*shares, f"{self.levada.cpu_seconds:.2f}", f"{self.levada.peak_mb:.0f}"]


COSTS = ("Serial", "Waiting", "CPU s", "Peak MB")


def lap(track, race, name, runnable=None):
    target = race.target(name)
    command = race.commands[name](target)
    settings = {} if name == "levada" else track.peer_settings
    os.sync()
    track.round_trips()
    timing = measure(command, settings, runnable=runnable)
    trips = track.round_trips()
    if (found := race.found(target)) != race.expected:
        sys.exit(f"{name} delivered {found}, not {race.expected}.")
    return timing, trips


def run(track, race, others, runs, is_sampled=False):
    """Sampling takes time from the process, so it has a run of its own."""
    runnable, timings = [], {name: [] for name in ("levada", *others)}
    if is_sampled:
        lap(track, race, "levada", runnable)
    for _ in range(runs):
        for name, taken in timings.items():
            if name == "levada":
                timing, trips = lap(track, race, name)
                taken.append(timing)
            elif sum(each.seconds for each in taken) < _ENOUGH_SECONDS:
                taken.append(lap(track, race, name)[0])
    ours = median(timings.pop("levada"))
    seconds = {name: median(taken).seconds for name, taken in timings.items()}
    return Result(race.goal, ours, seconds, set(), runnable, trips)


def _with_saved(key, result):
    everything = json.loads(_SAVED.read_text()) if _SAVED.exists() else {}
    others = everything[key] = everything.get(key, {}) | result.others
    _SAVED.parent.mkdir(parents=True, exist_ok=True)
    _SAVED.write_text(json.dumps(everything, indent=1))
    return result._replace(others=others, saved=set(others) - set(result.others))


def print_row(*cells):
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def print_header(*titles):
    print_row(*titles)
    print("|---" * len(titles) + "|")


def parser_of(description, races, runs=3):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("names", nargs="*", help=f"patterns of: {', '.join(races)}")
    parser.add_argument("--runs", type=int, default=runs)
    parser.add_argument("--scale", type=float, default=1, help="multiplies the rows")
    parser.add_argument(
        "--without",
        default="",
        metavar="NAME,...",
        help="contenders not to run, or `others`; their last seconds are shown, with a *",
    )
    return parser


def results(table, races, arguments, is_sampled=True):
    """Each chosen name and its result. `races` has a function from the track to each race."""
    left_out = {"levada", *arguments.without.split(",")}
    with new_track(arguments.scale) as track:
        for name, make in races.items():
            if any(fnmatch(name, pattern) for pattern in arguments.names or "*"):
                race = make(track)
                others = [n for n in race.commands if not left_out & {n, "others"}]
                result = run(track, race, others, arguments.runs, is_sampled)
                yield name, _with_saved(f"{table} {name} x{arguments.scale:g}", result)


def print_beside_others(table, description, races):
    """The ratio and the goal are Levada's time over the fastest other's."""
    arguments = parser_of(description, races).parse_args()
    print_header("Workload", "Levada", "Others", "Ratio", "Goal", *COSTS)
    for name, result in results(table, races, arguments):
        ours, fastest = result.levada.seconds, min(result.others.values(), default=None)
        others = "; ".join(f"{other} {result.seconds(other)}" for other in result.others)
        ratio = f"{ours / fastest:.2f}" if fastest else ""
        print_row(name, f"{ours:.2f}", others, ratio, result.goal or "", *result.costs())
