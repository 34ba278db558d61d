"""Lakes, deletes, `diff`, transforms and late types beside their contenders, all checked."""

import os
import shutil
from functools import partial
from pathlib import Path

from tests.bench import lakes, transforms
from tests.bench.contenders import environment, levada
from tests.bench.data import COLUMNS, changed, orders, totals, with_late_value
from tests.bench.measure import LEVADA, ROOT, measure
from tests.bench.race import Race, print_beside_others

NAMES = [part.split()[0] for part in COLUMNS.replace("12, 2", "").split(",")]
ALL, THEIRS, OURS = (", ".join(alias + name for name in NAMES) for alias in ("", "t.", "s."))
STAGE = (
    f"BEGIN; CREATE TEMP TABLE s ({COLUMNS});\n\\copy s FROM 'orders.csv' CSV HEADER\nANALYZE s;"
)
BY_HAND = {
    "mirror": f"""{STAGE}
        DELETE FROM orders t WHERE NOT EXISTS (SELECT FROM s WHERE s.id = t.id);
        MERGE INTO orders t USING s ON s.id = t.id
        WHEN MATCHED AND ({THEIRS}) IS DISTINCT FROM ({OURS}) THEN UPDATE SET ({ALL}) = ({OURS})
        WHEN NOT MATCHED THEN INSERT VALUES ({OURS}); COMMIT;""",
    "history": f"""{STAGE}
        UPDATE orders t SET _valid_to = now() WHERE _valid_to IS NULL AND NOT EXISTS
            (SELECT FROM s WHERE s.id = t.id AND ({THEIRS}) IS NOT DISTINCT FROM ({OURS}));
        INSERT INTO orders SELECT *, now() FROM s WHERE NOT EXISTS
            (SELECT FROM orders t WHERE s.id = t.id AND _valid_to IS NULL); COMMIT;""",
}
ENDS = {
    "mirror": "PRIMARY KEY (id)",
    "history": "_valid_from timestamptz, _valid_to timestamptz, PRIMARY KEY (id, _valid_from)",
}


def deleting(mode, track, rows=1_000_000, is_far=False):
    """A CSV onto its table in PostgreSQL. Of the rows, 1% have changed and 1% are gone."""
    server, rows, way = track.postgresql, track.rows(rows), track.far if is_far else str
    later, expected = changed(rows)

    def ours(url):
        return [*levada("orders.csv", way(url)), "--mode", mode, "--key", "id"]

    def by_hand(url):
        Path("by_hand.sql").write_text(BY_HAND[mode])
        return ["psql", way(url), "-q", "-v", "ON_ERROR_STOP=1", "-f", "by_hand.sql"]

    def target(_):
        server.sql(url := server.database(), f"CREATE TABLE orders ({COLUMNS}, {ENDS[mode]})")
        shutil.copy(orders(rows, "csv"), "orders.csv")
        measure(ours(url))
        server.sql(url, "VACUUM ANALYZE orders", "CHECKPOINT")
        shutil.copy(later, "orders.csv")
        return url

    check = "SELECT count(*), sum(id), sum(qty), count(note) FROM {}"
    check += " WHERE _valid_to IS NULL" * (mode == "history")
    found = partial(track.found, "postgresql", check=check)
    return Race({"levada": ours, "psql": by_hand}, target, found, expected, 1.0)


def comparing(track):
    """`diff` fails unless the tables are equal. The contender is Levada's copy of one."""
    source = track.filled("postgresql", rows := track.rows(1_000_000))
    options = ["--source-table=orders", "--key=id"]
    return Race(
        {
            "levada": lambda target: [LEVADA, "diff", source, target, *options],
            "copy": partial(levada, source),
        },
        lambda name: track.copy_of(source) if name == "levada" else track.target("postgresql"),
        partial(track.found, "postgresql"),
        totals(rows),
        1.5,
    )


def into_lake(kind, track):
    source = orders(rows := track.rows(1_000_000), "csv")

    def by_dlt(_):
        python = environment("dlt-lakes") / "bin/python"
        return [python, ROOT / "tests/bench/with_dlt.py", source, kind]

    return Race(
        {"levada": lambda _: lakes.copy(source, kind), "dlt": by_dlt},
        lambda _: track.target(kind),
        partial(track.found, "parquet"),
        totals(rows),
        0.5,
    )


def starting_over(change, kind, track):
    """The contender is 0.1.0, which reads all first. LEVADA_RELEASED is its `levada` command."""
    source, expected = with_late_value(track.rows(1_000_000), change)
    commands = {"levada": partial(levada, source)}
    if released := os.environ.get("LEVADA_RELEASED"):
        home = f"LEVADA_HOME={Path('released').absolute()}"
        commands["0.1.0"] = lambda target: ["env", home, released, *levada(source, target)[1:]]
    return Race(commands, lambda _: track.target(kind), partial(track.found, kind), expected, 1.5)


RACES = {
    "csv-delta": partial(into_lake, "delta"),
    "csv-iceberg": partial(into_lake, "iceberg"),
    "mirror-postgresql": partial(deleting, "mirror"),
    "history-postgresql": partial(deleting, "history"),
    "diff-postgresql": comparing,
    "filter-derive-lookup": transforms.enriching,
    "join-sort": transforms.sorting,
    **{
        f"late-scale-{kind}": partial(starting_over, "scale", kind)
        for kind in ("parquet", "postgresql", "mariadb", "sqlite")
    },
    "late-several-parquet": partial(starting_over, "several", "parquet"),
    "late-field-parquet": partial(starting_over, "field", "parquet"),
}

if __name__ == "__main__":
    print_beside_others("goals", __doc__, RACES)
