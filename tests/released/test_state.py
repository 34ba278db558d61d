"""Incremental jobs go on from the state that 0.1.0 left, in its journal and in `_levada_state`."""

import json
import os
from hashlib import sha256
from pathlib import Path

import pytest

import levada_engine
from levada_engine.jobs.shorthand import copy_job, source_step, target_step
from tests.released.world import ENGINES, FILE_TIME, Database

FIRST_NIGHT = [1, 2, 3, 4, 5, 6, 7, 8]
NORTH, SOUTH = {"region": "north"}, {"region": "south"}
# The first shares the cursor's time; the second is behind it, but ahead of the north's newest.
NEW = {
    9: ("north", "10:30"),
    10: ("north", "10:15"),
    11: ("south", "11:00"),
    12: ("north", "11:30"),
}
IN_JOURNAL = [(None, "file"), (None, "api")]
IN_TABLE = [(engine, mode) for engine in ENGINES for mode in ("append", "upsert")]
# Each database and each mode, for what does not depend on how the state is stored.
IN_SOME = [("sqlite", "upsert"), ("postgresql", "append"), ("mariadb", "append")]


@pytest.mark.parametrize(("engine", "target"), IN_JOURNAL + IN_TABLE)
def test_a_cursor_gives_ties_and_late_records_once(engine, target, upgrade):
    old, job = upgrade(engine), f"orders_{target}"
    assert old.ids(job) == FIRST_NIGHT
    old.database.add_orders(NEW)
    assert old.run(job).written == 4
    assert old.run(job).written == 0
    assert old.ids(job) == [*FIRST_NIGHT, 9, 10, 11, 12]


@pytest.mark.parametrize(("engine", "target"), IN_JOURNAL + IN_SOME)
def test_an_unchanged_source_gives_nothing(engine, target, upgrade):
    old, job = upgrade(engine), f"orders_{target}"
    assert old.run(job).written == 0
    assert old.ids(job) == FIRST_NIGHT


def test_a_column_that_the_source_has_gained_doubles_nothing(upgrade):
    old = upgrade("sqlite")
    old.database.sql("ALTER TABLE orders ADD COLUMN channel text DEFAULT 'web'")
    assert old.run("orders_append").written == 0


def test_an_upsert_gives_such_a_column_to_its_older_rows(upgrade):
    old = upgrade("sqlite")
    old.database.sql("ALTER TABLE orders ADD COLUMN channel text DEFAULT 'web'")
    assert [old.run("orders_upsert").written for _ in range(2)] == [len(FIRST_NIGHT), 0]


@pytest.mark.parametrize("engine", ENGINES)
def test_a_tables_state_needs_no_journal(engine, upgrade):
    old = upgrade(engine)
    old.lose_home()
    old.database.add_orders(NEW)
    old.database.sql(
        "UPDATE orders SET note = 'paid', updated_at = '2025-03-01 12:00' WHERE id = 1"
    )
    assert old.run("orders_upsert").written == old.run("orders_append").written == 5
    assert old.ids("orders_append") == [1, *FIRST_NIGHT, 9, 10, 11, 12]
    rows = "SELECT id, region, note FROM {} ORDER BY id"
    assert old.database.sql(rows.format("orders_upsert")) == old.database.sql(rows.format("orders"))


@pytest.mark.parametrize(("engine", "target"), IN_JOURNAL + [(e, "append") for e in ENGINES])
def test_only_new_files_are_loaded(engine, target, upgrade):
    old, job = upgrade(engine), f"inbox_{target}"
    (old.jobs / "inbox/wednesday.csv").write_text("id,name\n4,Omar\n")
    os.utime(old.jobs / "inbox/wednesday.csv", (FILE_TIME + 60, FILE_TIME + 60))
    assert old.run(job).written == 1
    assert old.run(job).written == 0
    assert old.ids(job) == [1, 2, 3, 4]


@pytest.mark.parametrize(("then", "table"), [("t", "t"), (None, "**")])
def test_a_copy_goes_on_whose_step_was_named_after_a_wildcard(then, table):
    """The table has lost the first file's row, so only the state shows that it was loaded."""
    here, database = Path.cwd(), Database(Path("d.db"))
    Path("in/day").mkdir(parents=True)
    for number in (1, 2):
        Path(f"in/day/{number}.csv").write_text(f"id\n{number}\n")
        os.utime(f"in/day/{number}.csv", (FILE_TIME, FILE_TIME))
    ends = [f"{here}/in/**/*.csv", f"sqlite:///{here}/d.db {then or ''}".strip(), then, "**"]
    named = ["copy in/**/*.csv to sqlite:///d.db", ["**", "**"], ends]
    key = sha256(json.dumps(named).encode()).hexdigest()[:32]
    state = json.dumps({"files": {f"{here}/in/day/1.csv": f"5-{FILE_TIME * 10**9}"}})
    row = (sha256(f"{table}\0{key}".encode()).hexdigest(), table, key, state, "2025-03-01")
    database.sql(
        f'CREATE TABLE "{table}" AS SELECT 0 AS id',
        "CREATE TABLE _levada_state (id text PRIMARY KEY, target, name, state, saved)",
        f"INSERT INTO _levada_state VALUES {row}",
    )
    source = source_step("in/**/*.csv", {"incremental": True})
    job = copy_job(source, target_step("sqlite:///d.db", {"table": table, "mode": "append"}))
    assert [levada_engine.run(job).written for _ in range(2)] == [1, 0]
    assert database.ids(f'"{table}"') == [0, 2]


def test_an_api_is_read_on_with_the_rotated_token(upgrade):
    old = upgrade()
    old.api.tickets |= {4: "10:00", 5: "11:00"}
    assert old.run("tickets").written == 2
    assert old.ids("tickets") == [1, 2, 3, 4, 5]
    assert old.api.refreshes == 2


def test_state_shows_the_cursor(upgrade, levada):
    shown = levada("state", "show", upgrade().jobs / "orders_api.yaml").stdout
    assert json.loads(shown)["cursor"].replace("T", " ").startswith("2025-03-01 10:30:00")


@pytest.mark.parametrize(("engine", "target"), IN_JOURNAL + IN_SOME)
def test_a_selection_goes_on_for_the_region_that_it_ran_for(engine, target, upgrade):
    old, job = upgrade(engine), f"one_region_{target}"
    assert old.ids(job) == [1, 3, 4, 6]
    old.database.add_orders(NEW)
    old.run(job, params=NORTH)
    assert old.run(job, params=NORTH).written == 0
    assert old.ids(job) == [1, 3, 4, 6, 9, 10, 12]


@pytest.mark.parametrize(("engine", "target"), IN_JOURNAL + IN_SOME)
def test_another_region_gets_its_older_rows(engine, target, upgrade):
    old, job = upgrade(engine), f"one_region_{target}"
    old.database.add_orders(NEW)
    for region in (SOUTH, NORTH):
        old.run(job, params=region)
    assert old.ids(job) == [*FIRST_NIGHT, 9, 10, 11, 12]


@pytest.mark.parametrize(("engine", "target"), IN_SOME)
def test_two_regions_go_on_and_double_nothing(engine, target, upgrade):
    old, job = upgrade(engine), f"two_regions_{target}"
    old.database.add_orders({9: ("north", "11:00"), 10: ("south", "11:30")})
    for region in (NORTH, SOUTH):
        old.run(job, params=region)
    # 0.1.0 has passed over order 2. The next test asks for it.
    assert [id_ for id_ in old.ids(job) if id_ != 2] == [1, 3, 4, 5, 6, 7, 8, 9, 10]


@pytest.mark.parametrize(("engine", "target"), IN_JOURNAL + IN_TABLE)
def test_what_two_regions_have_skipped_arrives(engine, target, upgrade):
    old, job = upgrade(engine), f"two_regions_{target}"
    old.database.add_orders(NEW)
    for region in (NORTH, SOUTH):
        old.run(job, params=region)
    # Only a table can say what it has. Elsewhere a repeat is the price of losing nothing.
    arrived = old.ids(job) if engine else sorted(set(old.ids(job)))
    assert arrived == [*FIRST_NIGHT, 9, 10, 11, 12]
    assert [old.run(job, params=region).written for region in (NORTH, SOUTH)] == [0, 0]
