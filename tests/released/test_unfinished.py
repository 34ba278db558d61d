"""What 0.1.0 left half done is finished, with nothing lost or doubled."""

import json

import pytest

from tests.released.world import ENGINES, STORED, ids_in

CONTACTS, ORDERS = [1, 2, 3, 4, 5, 6, 7], [1, 2, 3, 4, 5, 6, 7, 8]
either_way = pytest.mark.parametrize("resume", [False, True], ids=["rerun", "resume"])


@either_way
@pytest.mark.parametrize(
    ("job", "sent"),
    [("throttled", 4), ("batches", 4), ("doubt_with_key", 5), ("killed_sending", 5)],
)
def test_a_file_is_sent_to_its_end(job, sent, resume, upgrade):
    old = upgrade()
    assert old.ids(job) == CONTACTS[:sent]
    old.run(job, resume=resume)
    assert old.ids(job) == CONTACTS


def test_the_call_after_that_is_a_new_load(upgrade):
    old = upgrade()
    old.run("throttled")
    old.run("throttled")
    assert old.ids("throttled") == sorted(CONTACTS * 2)


def test_a_touched_file_is_sent_to_its_end(upgrade):
    old = upgrade()
    (old.jobs / "contacts.csv").touch()
    old.run("throttled")
    assert old.ids("throttled") == CONTACTS


def test_a_refused_record_is_sent_once_it_is_mended(upgrade):
    old = upgrade()
    assert old.ids("refused") == CONTACTS[:4]
    (old.jobs / "misspelt.csv").write_bytes((old.jobs / "contacts.csv").read_bytes())
    old.run("refused")
    assert old.ids("refused") == CONTACTS
    assert {"id": 5, "name": "Omar"} in old.api.received["refused"]


@either_way
def test_a_table_is_sent_to_its_end(resume, upgrade):
    old = upgrade()
    assert old.ids("throttled_table") == ORDERS[:4]
    old.run("throttled_table", resume=resume)
    assert old.ids("throttled_table") == ORDERS


@either_way
def test_a_delta_is_sent_to_its_end_and_the_next_follows(resume, upgrade):
    old = upgrade()
    assert old.ids("throttled_delta") == ORDERS[:4]
    old.database.add_orders({9: ("north", "10:30"), 10: ("south", "11:00")})
    old.run("throttled_delta", resume=resume)
    assert old.ids("throttled_delta") == [*ORDERS, 9, 10]
    assert old.run("throttled_delta").written == 0


@either_way
@pytest.mark.parametrize(("job", "ids"), [("doubt", CONTACTS), ("doubt_delta", ORDERS)])
def test_a_record_in_doubt_is_listed_and_not_sent_again(job, ids, resume, upgrade):
    old = upgrade()
    assert old.ids(job) == ids[:5]  # The fifth has arrived, but 0.1.0 could not know.
    assert old.run(job, resume=resume, check=False).in_doubt == 1
    assert old.ids(job) == ids


def test_new_records_pass_one_in_doubt(upgrade):
    old = upgrade()
    old.database.add_orders({9: ("north", "11:00")})
    old.run("doubt_delta", check=False)
    assert old.ids("doubt_delta") == [*ORDERS, 9]


@pytest.mark.parametrize("answer", ["--delivered", "--resend"])
def test_a_doubt_is_resolved(answer, upgrade, levada):
    old = upgrade()
    if answer == "--resend":
        old.api.received["doubt"].pop()
    history = json.loads((STORED / "history.json").read_bytes())
    (run,) = (run["run"] for run in history if run["job"].endswith("/doubt.yaml"))
    levada("resolve", run, answer)
    assert old.run("doubt").in_doubt == 0
    assert old.ids("doubt") == CONTACTS


@either_way
@pytest.mark.parametrize(
    ("engine", "job"), [(None, "failed_halfway"), *((e, "killed_halfway") for e in ENGINES)]
)
def test_commit_every_goes_on_after_its_last_commit(engine, job, resume, upgrade):
    old = upgrade(engine)
    assert old.ids(job) == CONTACTS[:4]
    old.run(job, resume=resume)
    assert old.ids(job) == CONTACTS


@either_way
@pytest.mark.parametrize("engine", ENGINES)
def test_a_commit_that_the_journal_never_heard_of_is_not_repeated(engine, resume, upgrade):
    old = upgrade(engine)
    assert old.ids("killed_committing") == CONTACTS
    old.run("killed_committing", resume=resume)
    assert old.ids("killed_committing") == CONTACTS


@either_way
def test_a_killed_read_is_finished(resume, upgrade):
    old = upgrade()
    old.run("killed_reading", resume=resume)
    assert ids_in([old.jobs / "out/killed_reading.csv"]) == CONTACTS


@either_way
def test_only_the_target_that_failed_is_written(resume, upgrade):
    old = upgrade()
    second = old.jobs / "out/two_targets.csv"
    assert old.ids("two_targets") == CONTACTS and not second.exists()
    old.run("two_targets", resume=resume)
    assert old.ids("two_targets") == ids_in([second]) == CONTACTS


@either_way
def test_two_targets_with_different_cursors_come_level(resume, upgrade):
    old, job = upgrade(), "two_targets_delta"
    assert old.database.ids(job) == ORDERS and not list(old.jobs.glob(f"out/{job}-*"))
    old.database.add_orders({9: ("north", "10:30")})
    old.run(job, resume=resume)
    if resume:
        old.run(job)
    assert old.database.ids(job) == ids_in(old.jobs.glob(f"out/{job}-*.csv")) == [*ORDERS, 9]


@either_way
def test_a_workflow_repeats_no_task(resume, upgrade):
    old = upgrade()
    assert (old.ids("first_task"), old.ids("second_task")) == (CONTACTS, CONTACTS[:4])
    old.run("two_tasks", resume=resume)
    assert old.ids("first_task") == old.ids("second_task") == CONTACTS
