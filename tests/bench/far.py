"""Races of small tables whose databases are 20 ms away."""

import json
from functools import partial
from pathlib import Path

from tests.bench import contenders
from tests.bench.data import CHECK, orders, totals
from tests.bench.measure import LEVADA, ROOT, measure
from tests.bench.race import Race
from tests.bench.track import columns_for, drop

ROWS = 1000
DUMP = 'set -o pipefail; pg_dump "$0" | psql -q -v ON_ERROR_STOP=1 "$1"'


def _names(track):
    return [f"orders_{number}" for number in range(track.rows(100))]


def _source(track, kind):
    def fill():
        server, (first, *rest) = getattr(track, kind), _names(track)
        url, columns = server.database(), f"{columns_for(server)}, PRIMARY KEY (id)"
        server.sql(url, *(f"CREATE TABLE {name} ({columns})" for name in (first, *rest)))
        copy = [LEVADA, "copy", orders(ROWS, "csv"), url, "--table", first]
        measure([*copy, "-w", "remember=false"])
        server.sql(url, *(f"INSERT INTO {name} SELECT * FROM {first}" for name in rest), "SELECT 1")
        return url

    return track.far(track.once(("tables", kind), fill))


def _race(track, kind, names, commands, goal=None):
    """Each command is given its target's distant URL."""

    def found(target):
        server = getattr(track, kind)
        rows = server.sql(target, " UNION ALL ".join(map(CHECK.format, names)))
        drop(server, target)
        return {tuple(map(int, row)) for row in rows}

    def from_afar(command, target):
        return command(track.far(target))

    commands = {name: partial(from_afar, command) for name, command in commands.items()}
    return Race(commands, lambda _: track.target(kind), found, {totals(ROWS)}, goal)


def _by_sling(source, names, target):
    job = {
        "source": f"{source}?sslmode=disable",
        "target": f"{target}?sslmode=disable",
        "defaults": {"mode": "full-refresh", "object": "public.{stream_table}"},
        "streams": {f"public.{name}": None for name in names},
    }
    Path("sling.yaml").write_text(json.dumps(job))
    command = contenders.sling(source, target)
    return [*command[: command.index("run") + 1], "-r", "sling.yaml"]


def _by_dlt(source, target):
    return [
        contenders.dlt(source, target)[0],
        ROOT / "tests/bench/with_dlt.py",
        source,
        target,
        "all",
    ]


def tables(kind, goal, track):
    source, names = _source(track, kind), _names(track)
    commands = {"levada": lambda target: [LEVADA, "copy", source, target]}
    if kind == "postgresql":
        commands["pg_dump"] = lambda target: ["bash", "-c", DUMP, source, target]
        commands["dlt"] = partial(_by_dlt, source)
        commands["sling"] = partial(_by_sling, source, names)
    return _race(track, kind, names, commands, goal)


def one_file(kind, goal, track):
    tools = ("levada", "dlt", "sling") if goal else ("levada", "floor")
    commands = {name: partial(contenders.CONTENDERS[name], orders(ROWS, "csv")) for name in tools}
    return _race(track, kind, ["orders"], commands, goal)


def unchanged(kind, track):
    """An incremental run that finds nothing new."""

    def second_night(target):
        reader = {"read": "sql", "url": source, "tables": "*", "incremental": {"field": "updated"}}
        measure(
            command := contenders.job(reader, {"write": "sql", "url": target, "mode": "upsert"})
        )
        return command

    source = _source(track, kind)
    return _race(track, kind, _names(track), {"levada": second_night})
